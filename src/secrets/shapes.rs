//! Secrets that are known by their shape: vendors' tokens, passwords in URLs, private keys, and
//! values that are given a secret's name. Each shape has a fixed text, its *sign*, by which it is
//! looked for.

use std::ops::Range;

use bstr::ByteSlice;

use super::Secrets;
use super::names::{Naming, looks_generated, stands_for_another};

/// No shape is followed for longer than this from its sign.
pub const LONGEST_SHAPE: usize = 16_000;
const LONGEST_NAME: usize = 80;
const LONGEST_USER_INFO: usize = 400;
/// A key's header lines come before its body, and this many are passed over.
const MOST_LINES_WITHOUT_KEY: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// The sign starts a token that goes on for at least so many letters, digits and these other
    /// characters.
    Token(usize, &'static str),
    /// The same, for a sign that ordinary words have too.
    RandomToken(usize, &'static str),
    /// The sign is a label, and a long random word follows it.
    Labelled,
    /// The sign is the end of a name, and its `=`.
    Assignment,
    Url,
    PrivateKey,
}

/// The prefixes are those that the vendors document.
const TOKENS: &[(&str, Shape)] = &[
    ("sk-", Shape::RandomToken(20, "-_")),
    ("sk-ant- sk-proj- sk-or-", Shape::Token(20, "-_")),
    ("xai- pplx- gsk_ r8_ hf_", Shape::RandomToken(30, "")),
    ("sk_live_ sk_test_ rk_live_ rk_test_ whsec_", Shape::Token(16, "")),
    ("ghp_ gho_ ghu_ ghs_ ghr_ npm_", Shape::Token(30, "")),
    ("github_pat_ glpat- gldt- glrt- glptt- glsa_ dckr_pat_", Shape::Token(20, "-_")),
    ("xoxb- xoxp- xoxa- xoxr- xoxs- xoxe- xapp-", Shape::RandomToken(10, "-")),
    ("AKIA ASIA", Shape::Token(16, "")),
    ("AIza GOCSPX-", Shape::Token(28, "-_")),
    ("ya29. SG. hvs. dp.st. dp.pt.", Shape::RandomToken(24, "-_.")),
    ("pypi-Ag sntrys_ sntryu_ ATATT3 PMAK- tskey- sb_secret_", Shape::RandomToken(24, "-_=")),
    ("shpat_ shpss_ shpca_ dop_v1_ doo_v1_ lin_api_ ntn_ sbp_ dapi", Shape::RandomToken(32, "")),
    ("AGE-SECRET-KEY-1", Shape::Token(50, "")),
    ("eyJ", Shape::RandomToken(40, "-_.")),
    ("hooks.slack.com/services/ discord.com/api/webhooks/", Shape::RandomToken(24, "-_/")),
    ("Bearer bearer Basic SecretAccessKey secret_access_key SessionToken", Shape::Labelled),
    ("PASSWORD= PASSWD= PASS= PWD= SECRET= TOKEN= KEY=", Shape::Assignment),
    ("password= Password= pwd= Pwd= secret= token= Token= key= Key=", Shape::Assignment),
    ("://", Shape::Url),
];

pub struct Found {
    pub secret: Range<usize>,
    /// This is the secret with as much around it as makes it one. A file that git tracks may have
    /// the same.
    pub phrase: Range<usize>,
}

pub fn signs() -> impl Iterator<Item = (&'static str, Shape)> {
    let listed = TOKENS.iter().flat_map(|(signs, shape)| signs.split(' ').map(|it| (it, *shape)));
    listed.chain(["PRIVATE KEY-----", "PRIVATE KEY BLOCK-----"].map(|it| (it, Shape::PrivateKey)))
}

impl Found {
    fn alone(secret: Range<usize>) -> Self {
        Self { phrase: secret.clone(), secret }
    }
}

impl Shape {
    /// Returns the secrets that the sign at this place leads to.
    pub fn follow(self, text: &[u8], sign: Range<usize>) -> Vec<Found> {
        let text = &text[..text.len().min(sign.end + LONGEST_SHAPE)];
        let found = match self {
            Self::Token(shortest, others) => token(text, sign, shortest, others).map(Found::alone),
            Self::RandomToken(shortest, others) => {
                let place = token(text, sign.clone(), shortest, others);
                let is_jwt = text[sign.clone()] == *b"eyJ";
                let fits = |place: &Range<usize>| {
                    let rest = &text[sign.end..place.end];
                    is_random(rest) && (!is_jwt || rest.find_iter(".").count() >= 2)
                };
                place.filter(fits).map(Found::alone)
            }
            Self::Labelled => labelled(text, sign.end),
            Self::Assignment => assigned(text, sign.end - 1),
            Self::Url => in_url(text, sign),
            Self::PrivateKey => {
                return private_key(text, sign).0.into_iter().map(Found::alone).collect();
            }
        };
        Vec::from_iter(found)
    }

    /// Says whether more text could change what the sign at this place leads to.
    pub fn is_unfinished(self, text: &[u8], sign: Range<usize>) -> bool {
        let rest = &text[sign.end..];
        rest.len() < LONGEST_SHAPE
            && match self {
                Self::PrivateKey => private_key(text, sign).1,
                Self::Token(..) | Self::RandomToken(..) => {
                    !rest.iter().any(u8::is_ascii_whitespace)
                }
                _ => rest.find_byteset("\r\n").is_none(),
            }
    }
}

/// Returns where the name starts that ends at this place.
pub fn start_of_name(text: &[u8], end: usize) -> usize {
    let in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_-.".contains(byte);
    let start = end - text[..end].iter().rev().take(LONGEST_NAME).take_while(in_name).count();
    // In a quoted text, the `n` of a line's end is no part of it.
    if text[..start].ends_with(b"\\") && text[start..end].starts_with(b"n") {
        start + 1
    } else {
        start
    }
}

fn end_of_run(text: &[u8], start: usize, others: &str) -> usize {
    let is_in_run = |byte: &&u8| byte.is_ascii_alphanumeric() || others.as_bytes().contains(byte);
    start + text[start..].iter().take_while(is_in_run).count()
}

fn is_random(word: &[u8]) -> bool {
    let mut runs = word.split(|byte| !byte.is_ascii_alphanumeric()).filter(|run| run.len() >= 8);
    runs.any(|run| {
        let capitals = run.iter().filter(|byte| byte.is_ascii_uppercase()).count();
        run.iter().any(u8::is_ascii_digit) || (capitals * 4 > run.len() && capitals < run.len())
    })
}

fn token(text: &[u8], sign: Range<usize>, shortest: usize, others: &str) -> Option<Range<usize>> {
    let before = &text[..sign.start];
    let follows_escape = [b"\\n", b"\\t", b"\\r"].iter().any(|it| before.ends_with(*it));
    if before.last().is_some_and(u8::is_ascii_alphanumeric) && !follows_escape {
        return None;
    }
    let rest = text[sign.end..end_of_run(text, sign.end, others)].trim_end_with(|c| c == '.');
    (rest.len() >= shortest).then(|| sign.start..sign.end + rest.len())
}

fn labelled(text: &[u8], label_end: usize) -> Option<Found> {
    let gap =
        text[label_end..].iter().take(8).take_while(|byte| b" \t=:\"'".contains(byte)).count();
    let start = label_end + gap;
    let end = end_of_run(text, start, "-_.+/=~");
    let value = text[start..end].to_str().ok()?.trim_end_matches('.');
    (gap > 0 && value.len() >= 16 && looks_generated(value))
        .then(|| Found::alone(start..start + value.len()))
}

/// Takes `DB_PASSWORD=x` anywhere, and a name in small letters only in an address, since code has
/// those too.
fn assigned(text: &[u8], equals: usize) -> Option<Found> {
    let name_start = start_of_name(text, equals);
    let name = text[name_start..equals].to_str().ok()?;
    let is_in_address = text[..name_start].last().is_some_and(|byte| b"?&;".contains(byte));
    if !is_in_address && name.contains(char::is_lowercase) {
        return None;
    }
    let quote = text.get(equals + 1).filter(|byte| b"\"'".contains(byte));
    let start = equals + 1 + usize::from(quote.is_some());
    let is_end = |byte: &u8| match quote {
        Some(quote) => byte == quote || b"\r\n\\".contains(byte),
        None if is_in_address && b"&;#".contains(byte) => true,
        None => byte.is_ascii_whitespace() || b"\"'`\\".contains(byte),
    };
    let length = text[start..].iter().take_while(|byte| !is_end(byte)).count();
    let value = text[start..start + length].to_str().ok()?.trim_end_matches([';', ',']);
    let is_code = quote.is_none() && value.contains(['(', ')', '[']);
    let end = start + value.len();
    (!is_code && Naming::of(name).makes_secret(value))
        .then_some(Found { secret: start..end, phrase: name_start..end })
}

fn in_url(text: &[u8], sign: Range<usize>) -> Option<Found> {
    // Most addresses have no user, and a log may have one on every line.
    text[sign.end..text.len().min(sign.end + LONGEST_USER_INFO)].find_byte(b'@')?;
    let is_in_url = |byte: &&u8| !byte.is_ascii_whitespace() && !b"\"'`\\".contains(byte);
    let length = text[sign.end..].iter().take(LONGEST_USER_INFO).take_while(is_in_url).count();
    let rest = &text[sign.end..sign.end + length];
    let password = password_in(rest)?;
    let value = rest[password.clone()].to_str().ok()?;
    // Manuals are full of these.
    if ["password", "pass", "pwd", "token"].iter().any(|word| value.eq_ignore_ascii_case(word)) {
        return None;
    }
    let secret = sign.end + password.start..sign.end + password.end;
    Some(Found { phrase: sign.start..end_of_run(text, secret.end + 1, "-."), secret })
}

/// Returns the place of the password in what follows a URL's `://`. People seldom escape what is in
/// it.
pub fn password_in(rest: &[u8]) -> Option<Range<usize>> {
    let first_at = rest.find_byte(b'@')?;
    let host_end = rest[first_at..].find_byteset("/?#,").map_or(rest.len(), |at| first_at + at);
    let mut end = rest[..host_end].rfind_byte(b'@')?;
    // In `p@ss/word@db`, what looks like the host and a path is more of the password.
    if let Some(last_at) = rest.rfind_byte(b'@').filter(|&at| at > end)
        && rest[end..last_at].find_byteset(".:=,").is_none()
        && rest[last_at - 1] != b'/'
    {
        end = last_at;
    }
    let Some(colon) = rest[..end].find_byte(b':') else {
        // A token can take the place of the user.
        let user = rest[..end].to_str().ok()?;
        return (user.len() >= 20 && !user.contains('/') && looks_generated(user))
            .then_some(0..end);
    };
    let password = rest[colon + 1..end].to_str().ok()?;
    // `host:3000/@vite` has a port and a path.
    let has_port = password.split_once(['/', '?']).is_some_and(|(port, _)| {
        port.chars().all(|c| c.is_ascii_digit()) || stands_for_another(port)
    });
    let is_user_info = rest[..colon].find_byteset("/?#[").is_none() && !has_port;
    (is_user_info && !stands_for_another(password)).then_some(colon + 1..end)
}

/// Returns the lines of a key's body, and whether the text ends before the key does. Whatever has
/// been put before each line stays, such as its number or the name of its file.
fn private_key(text: &[u8], sign: Range<usize>) -> (Vec<Range<usize>>, bool) {
    let mut body = Vec::new();
    if !text[sign.start.saturating_sub(20)..sign.start].contains_str("BEGIN") {
        return (body, false);
    }
    let end_line = text[sign.end..].find("-----END").map(|at| sign.end + at);
    let text = &text[..end_line.unwrap_or(text.len())];
    let mut lines_without_key = 0;
    // The last line of the body may be of any length, so it is known only by what follows.
    let mut short_line = None;
    let mut line_start = sign.end;
    loop {
        let (line_end, next_start) = end_of_line(text, line_start);
        let mut words = words_in(text, line_start..line_end);
        let last_word = words.last().cloned();
        words.retain(|word| {
            word.len() >= 40 || (word.len() >= 16 && is_random(&text[word.clone()]))
        });
        let Some(next_start) = next_start else {
            let is_one_line = line_start == sign.end || !words.is_empty();
            body.extend(words);
            if end_line.is_some() {
                let last = if is_one_line { last_word } else { short_line };
                body.extend(last.filter(|word| !body.contains(word)));
            }
            return (body, end_line.is_none());
        };
        lines_without_key = if words.is_empty() { lines_without_key + 1 } else { 0 };
        if lines_without_key > MOST_LINES_WITHOUT_KEY {
            return (body, false);
        }
        short_line = last_word.filter(|_| lines_without_key == 1 || body.is_empty());
        body.extend(words);
        line_start = next_start;
    }
}

/// Returns where a line ends and where any next one starts. In a quoted text, lines end with `\n`.
fn end_of_line(text: &[u8], start: usize) -> (usize, Option<usize>) {
    for at in start..text.len() {
        if text[at] == b'\n' {
            return (at, Some(at + 1));
        } else if text[at..].starts_with(b"\\n") {
            return (at, Some(at + 2));
        }
    }
    (text.len(), None)
}

/// Returns the runs of base64 in a line, without the `+` that a diff puts before them.
fn words_in(text: &[u8], line: Range<usize>) -> Vec<Range<usize>> {
    let mut words = Vec::new();
    let mut at = line.start;
    while at < line.end {
        if text[at..].starts_with(Secrets::MASK.as_bytes()) {
            at += Secrets::MASK.len();
            continue;
        }
        let end = if text[at] == b'+' { at } else { end_of_run(&text[..line.end], at, "+/=") };
        if end > at + 1 {
            words.push(at..end);
        }
        at = end + 1;
    }
    words
}
