//! A command's text, with its places for arguments and for the output of shell lines.

use std::ops::Range;

use super::markdown;
use crate::text::words;

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(String),
    /// This line is run, and its output takes its place.
    Shell(String),
}

#[derive(Clone)]
pub struct Template {
    text: String,
    code: Vec<Range<usize>>,
    /// This number names the first argument.
    first: usize,
    /// In crab's own files, a place that has no argument is left empty.
    is_foreign: bool,
}

impl Template {
    /// Arguments count from 1, except in another agent's file that uses `$0`.
    pub fn new(text: String, is_foreign: bool) -> Self {
        let mut template = Self { code: markdown::code(&text), text, first: 1, is_foreign };
        let is_zero = |(at, _): (usize, &str)| {
            !template.is_code(at)
                && !template.text[..at].ends_with('\\')
                && number(&template.text[at + 1..]).is_some()
        };
        template.first =
            usize::from(!(is_foreign && template.text.match_indices("$0").any(is_zero)));
        template
    }

    /// A template with no place for the arguments is followed by them. They are never taken for a
    /// shell line.
    pub fn fill(&self, arguments: &str) -> Vec<Piece> {
        let mut pieces = Vec::new();
        let mut from = 0;
        let mut is_filled = false;
        let mut fill = |place| self.fill_in(place, arguments, &mut is_filled);
        for (whole, line) in self.shell_lines() {
            pieces.extend([
                Piece::Text(fill(from..whole.start)),
                Piece::Shell(fill(line).trim().into()),
            ]);
            from = whole.end;
        }
        let rest = fill(from..self.text.len());
        pieces.push(Piece::Text(if is_filled || arguments.is_empty() {
            rest
        } else {
            format!("{rest}\n\n{arguments}")
        }));
        pieces
    }

    /// Returns where each `` !`line` `` and each block that opens with ```` ```! ```` is, and where
    /// its command is.
    fn shell_lines(&self) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        self.code.iter().filter_map(|&Range { start, end }| {
            let before = &self.text[..start];
            let code = self.text[start..end].trim_end();
            let ticks = code.len() - code.trim_start_matches('`').len();
            let inside = start + ticks..start + code.trim_end_matches('`').len();
            let starts_word =
                |before: &str| !before.ends_with(|c: char| c.is_alphanumeric() || c == '\\');
            match before.strip_suffix('!') {
                _ if ticks == 0 || inside.is_empty() => None,
                Some(before) if starts_word(before) => {
                    Some((start - 1..start + code.len(), inside))
                }
                _ if ticks >= 3 && code[ticks..].starts_with("!\n") => {
                    Some((start..start + code.len(), inside.start + 1..inside.end))
                }
                _ => None,
            }
        })
    }

    fn fill_in(&self, place: Range<usize>, arguments: &str, is_filled: &mut bool) -> String {
        let words = words(arguments);
        let mut filled = String::new();
        let mut from = place.start;
        for (at, _) in
            self.text[place.clone()].match_indices('$').map(|(at, it)| (place.start + at, it))
        {
            filled += &self.text[from..at];
            let rest = &self.text[at + 1..place.end];
            let word = |index: usize| words.get(index).map(|word| word.text);
            let missing = (!self.is_foreign).then_some("");
            let indexed = rest
                .strip_prefix("ARGUMENTS[")
                .and_then(|it| it.split_once(']'))
                .and_then(|(index, _)| Some((index.parse().ok()?, index.len())));
            let filling = match (indexed, number(rest).and_then(|it| it.checked_sub(self.first))) {
                _ if self.text[place.start..at].ends_with('\\') => filled.pop().and(None),
                (Some((index, digits)), _) => {
                    word(index).or(missing).map(|word| (word, "ARGUMENTS[]".len() + digits))
                }
                _ if rest.starts_with("ARGUMENTS") => Some((arguments, "ARGUMENTS".len())),
                (_, Some(index)) => {
                    word(index).or(missing.filter(|_| !self.is_code(at))).map(|word| (word, 1))
                }
                _ => None,
            };
            *is_filled |= filling.is_some();
            let (value, length) = filling.unwrap_or(("$", 0));
            filled += value;
            from = at + 1 + length;
        }
        filled + &self.text[from..place.end]
    }

    /// A program for awk is code even where it has no backticks.
    fn is_code(&self, at: usize) -> bool {
        let before = &self.text[self.text.floor_char_boundary(at.saturating_sub(200))..at];
        let after = &self.text[at..];
        let is_in_braces =
            before.rsplit_once("'{").is_some_and(|(_, inside)| !inside.contains(['}', '\n']))
                && after.lines().next().is_some_and(|line| line.contains("}'"));
        markdown::is_in(&self.code, at) || is_in_braces
    }
}

/// Returns the digit that starts the text, unless it is the start of a price.
fn number(text: &str) -> Option<usize> {
    match text.as_bytes() {
        [_, b'0'..=b'9', ..] | [_, b'.' | b',', b'0'..=b'9', ..] => None,
        [digit @ b'0'..=b'9', ..] => Some(usize::from(digit - b'0')),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_are_filled_in_once() {
        for (template, is_foreign, arguments, expected) in [
            ("Fix $1 in $2$3.", false, "#12 'my file'", "Fix #12 in my file."),
            ("Fix $1 for $5, $ARGUMENTS[3]", true, "it", "Fix it for $5, $ARGUMENTS[3]"),
            ("Say: $ARGUMENTS", false, "don't use $1", "Say: don't use $1"),
            ("$2, $1", false, r"C:\dir 'a #1'", r"a #1, C:\dir"),
            (
                r"Under $1.50 or $20, awk \$1 $HOME",
                false,
                "now",
                "Under $1.50 or $20, awk $1 $HOME\n\nnow",
            ),
            ("$0 then $1, $9 and $ARGUMENTS[1]", true, "a b", "a then b, $9 and b"),
            ("$0 then $1", false, "a b", "$0 then a"),
            ("For $0.50, `echo $0` and $1", true, "a b", "For $0.50, `echo $0` and a"),
            (
                "Run `awk '{print $1}'` or awk '{print $2}'.",
                true,
                "",
                "Run `awk '{print $1}'` or awk '{print $2}'.",
            ),
            ("```\necho $1 $2\n```", true, "a", "```\necho a $2\n```"),
            ("State: !`cat $1`. Wow!`no` and `!`", true, "f", "State: <cat f>. Wow!`no` and `!`"),
            ("A\n```!\nls\npwd\n```\nB $1", true, "'!`rm x`'", "A\n<ls\npwd>\nB !`rm x`"),
            ("```\n!`ls`\n```", true, "", "```\n!`ls`\n```"),
        ] {
            let show = |piece| match piece {
                Piece::Text(text) => text,
                Piece::Shell(line) => format!("<{line}>"),
            };
            let pieces = Template::new(template.into(), is_foreign).fill(arguments);
            assert_eq!(pieces.into_iter().map(show).collect::<String>(), expected);
        }
    }
}
