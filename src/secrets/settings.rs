//! Reads the secrets out of a file of settings. It goes by `NAME = VALUE` and its like on each
//! line, so one reader serves `.env`, INI, TOML, YAML, JSON and XML, and files that are not quite
//! any of them.

use std::collections::HashSet;

use super::finder::Known;
use super::names::{Naming, is_distinctive, looks_generated, stands_for_another};
use super::shapes::{password_in, start_of_name};

/// A short secret is known by this much of its line before it.
const LONGEST_LEAD: usize = 60;
/// A shorter word would be found in most lines.
const SHORTEST_WORD: usize = 3;
const SHORTEST_UNNAMED: usize = 24;
const LONGEST_VALUE: usize = 8_000;

/// What a file's name says of its content.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileKind {
    /// It is made to hold secrets, so a value that looks generated is one whatever its name.
    Secrets,
    /// Each line ends in a password, after a colon.
    PostgresPasswords,
    Settings,
}

/// The secrets of one file, or of the environment.
#[derive(Default)]
pub struct Reading {
    /// Each has what stands before it on its line.
    secrets: Vec<(String, String)>,
    /// A password that is also the user's or the database's name must not be masked as those.
    ordinary: HashSet<String>,
    /// A secret goes on in the next line.
    open: Option<OpenValue>,
}

#[derive(Clone, Copy)]
enum OpenValue {
    /// It ends at this quote.
    Quoted(char),
    /// It is a block of YAML, which ends at a line that is indented no further than this.
    Block(usize),
}

impl Reading {
    pub fn of(text: &str, kind: FileKind) -> Self {
        let mut reading = Self::default();
        let whole = text.trim();
        let is_one_word = !whole.trim_end_matches('=').contains([' ', '\n', '\r', '=', ':']);
        if kind == FileKind::Secrets && is_one_word && !stands_for_another(whole) {
            reading.add("", whole);
        }
        for line in text.split(['\n', '\r']) {
            let indent = line.len() - line.trim_start().len();
            if !reading.read_rest_of_value(line.trim(), indent) {
                reading.read_line(line.trim(), kind);
                if let Some(OpenValue::Block(own)) = &mut reading.open {
                    *own = indent;
                }
            }
        }
        reading
    }

    /// Returns whether the line is part of a secret that has started above it.
    fn read_rest_of_value(&mut self, line: &str, indent: usize) -> bool {
        let piece = match self.open {
            Some(OpenValue::Quoted(quote)) => match line.split_once(quote) {
                // A quote that was never closed must not swallow the settings after it.
                _ if starts_a_setting(line) => None,
                Some((piece, _)) => self.open.take().map(|_| piece),
                None => Some(line),
            },
            Some(OpenValue::Block(own)) => (line.is_empty() || indent > own).then_some(line),
            None => None,
        };
        match piece {
            // Such a line is in every key, the tracked ones too.
            Some(piece) if piece.starts_with("-----") => {}
            Some(piece) if is_distinctive(piece) => self.add("", piece),
            Some(piece) if !piece.is_empty() => self.secrets.push(("\n".into(), piece.into())),
            Some(_) => {}
            None => self.open = None,
        }
        piece.is_some()
    }

    pub fn read_variable(&mut self, name: &str, value: &str) {
        let line = format!("{name}={value}");
        let naming = Naming::of(name);
        if naming == Naming::Secret && value.contains('\n') {
            let lines = value.lines().map(str::trim);
            for line in lines.filter(|line| is_distinctive(line) && !line.starts_with("-----")) {
                self.add("", line);
            }
        } else if naming.makes_secret(value) && !value.contains('\n') {
            self.add(&line[..=name.len()], value);
        } else {
            self.ordinary.insert(value.into());
            // One variable may hold a whole address or a piece of JSON.
            self.read_line(&line, FileKind::Settings);
        }
    }

    pub fn into_known(self) -> Vec<(String, Known)> {
        let mut known = Vec::new();
        for (lead, value) in self.secrets {
            if is_distinctive(&value) && !self.ordinary.contains(&value) {
                known.push((value, Known::Kept));
                continue;
            }
            if !lead.is_empty() {
                known.push((format!("{lead}{value}"), Known::InLine(lead.len())));
            }
            if value.len() >= SHORTEST_WORD {
                known.push((value, Known::Word));
            }
        }
        known
    }

    fn add(&mut self, lead: &str, value: &str) {
        if !value.is_empty() && value.len() <= LONGEST_VALUE {
            let lead = &lead[lead.ceil_char_boundary(lead.len().saturating_sub(LONGEST_LEAD))..];
            self.secrets.push((lead.into(), value.into()));
        }
    }

    fn read_line(&mut self, line: &str, kind: FileKind) {
        if kind == FileKind::PostgresPasswords {
            if let Some(password) = line.splitn(5, ':').nth(4) {
                self.add(&line[..line.len() - password.len()], password);
            }
            return;
        }
        self.read_urls(line);
        if kind == FileKind::Secrets {
            self.read_netrc(line);
        }
        let mut read_until = 0;
        for (at, separator) in line.match_indices(['=', ':', '>', ',']) {
            let before = line[..at].trim_end_matches([' ', '\t', '"', '\'', ']']);
            let name = &before[start_of_name(before.as_bytes(), before.len())..];
            if at < read_until || name.is_empty() || line[at..].starts_with("://") {
                continue;
            }
            let Some((start, value)) = value_after(line, at, separator) else { continue };
            let naming = Naming::of(name);
            if naming == Naming::Secret {
                self.open = open_value(line[at + 1..].trim_start(), separator);
            }
            let is_unnamed_token = kind == FileKind::Secrets
                && naming == Naming::Silent
                && value.len() >= SHORTEST_UNNAMED
                && !value.trim_end_matches('=').contains('=')
                && value.contains(char::is_uppercase)
                && value.contains(char::is_lowercase)
                && Naming::Doubtful.makes_secret(value);
            if naming.makes_secret(value) || is_unnamed_token {
                self.add(&line[..start], value);
                read_until = start + value.len();
            } else if let Some(token) =
                value.strip_prefix("Bearer ").filter(|it| looks_generated(it))
            {
                self.add("", token);
            } else if value.len() < LONGEST_LEAD {
                self.ordinary.insert(value.into());
            }
        }
    }

    fn read_urls(&mut self, line: &str) {
        for (at, sign) in line.match_indices("://") {
            let start = at + sign.len();
            let rest = &line[start..line.floor_char_boundary(start + LONGEST_VALUE)];
            let rest = rest.split([' ', '\t', '"', '\'']).next().unwrap_or_default();
            let Some(password) = password_in(rest.as_bytes()) else { continue };
            let others = [&rest[..password.start], &rest[password.end..]];
            self.ordinary
                .extend(others.iter().flat_map(|it| it.split([':', '@', '/'])).map(String::from));
            let written = &rest[password.clone()];
            self.add(&line[at..start + password.start], written);
            let decoded = percent_encoding::percent_decode_str(written).decode_utf8_lossy();
            if decoded != written {
                self.add("", &decoded);
            }
        }
    }

    fn read_netrc(&mut self, line: &str) {
        let is_entry =
            ["machine ", "default ", "login ", "password"].iter().any(|it| line.starts_with(it));
        let rest = line.split_once("password").filter(|_| is_entry).map(|(_, rest)| rest);
        if let Some(rest) = rest.filter(|rest| rest.starts_with([' ', '\t']))
            && let Some(word) =
                rest.split_whitespace().next().filter(|it| !it.starts_with(['=', ':']))
        {
            self.add(&line[..line.len() - rest.trim_start().len()], word);
        }
    }
}

fn open_value(rest: &str, separator: &str) -> Option<OpenValue> {
    let first = rest.chars().next()?;
    let is_block = "|>".contains(first) && rest[1..].chars().all(|c| "+-123456789".contains(c));
    let is_unclosed = "\"'`".contains(first) && rest.matches(first).count() % 2 == 1;
    if is_block && separator == ":" {
        Some(OpenValue::Block(0))
    } else {
        (is_unclosed && separator == "=").then_some(OpenValue::Quoted(first))
    }
}

/// The last line of a key may end in `=`, but has nothing after that.
fn starts_a_setting(line: &str) -> bool {
    line.split_once('=').is_some_and(|(name, value)| {
        let is_name =
            name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
        is_name && !value.trim_matches(['=', '"', '\'']).is_empty()
    })
}

/// Returns the value that follows a separator, without its quotes or a comment, and where it
/// starts.
fn value_after<'a>(line: &'a str, at: usize, separator: &str) -> Option<(usize, &'a str)> {
    let rest = line[at + 1..].trim_start_matches(['>', '=']).trim_start();
    let start = line.len() - rest.len();
    let rest = &rest[..rest.floor_char_boundary(LONGEST_VALUE)];
    if let Some(quote) = rest.chars().next().filter(|c| "\"'`".contains(*c)) {
        let inside = &rest[1..];
        let mut ends = inside.match_indices(quote).map(|(end, _)| end);
        let end = ends.find(|&end| !inside[..end].ends_with('\\')).unwrap_or(inside.len());
        // A comma parts a name from its value only in a call, as in `define('DB_PASSWORD', 'x')`.
        let is_list = separator == "," && !line.contains("define");
        return (!is_list).then_some((start + 1, &inside[..end]));
    }
    let value = match separator {
        "," => return None,
        ">" => rest.split_once("</")?.0,
        _ if rest.starts_with(['{', '[', '#']) && rest.contains([' ', '"']) => return None,
        // The setting is part of a quoted text, such as a connection string in JSON.
        _ if line[..at].matches('"').count() % 2 == 1 => {
            rest.split('"').next()?.trim_end_matches([',', ';'])
        }
        _ => rest.split(" #").next()?.split("\t#").next()?.trim_end_matches([',', ';']),
    };
    // Where several settings share a line, each ends at the next one's name.
    let next_setting = value.match_indices([' ', ';', '&']).map(|(end, _)| end).find(|&end| {
        let (name, _) = value[end + 1..].split_once('=').unwrap_or_default();
        name.len() > 2 && name.chars().all(|c| c.is_ascii_alphabetic() || "_ ".contains(c))
    });
    Some((start, value[..next_setting.unwrap_or(value.len())].trim_end()))
}
