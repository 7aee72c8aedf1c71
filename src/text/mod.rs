//! How crab writes figures and outside text, the same on the screen and on the command line.

pub mod encoded;
pub mod encoded_path;
pub mod figures;
pub mod printable;
pub mod wrap;

use std::borrow::Borrow;
use std::time::Duration;

use serde_json::Value;
use sha2::{Digest, Sha256};
use similar::TextDiff;

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Hands over each string in `value`, at any depth and in order. Keys are left out.
pub fn visit_strings(value: &Value, take: &mut impl FnMut(&str)) {
    match value {
        Value::String(text) => take(text),
        Value::Array(items) => {
            for item in items {
                visit_strings(item, take);
            }
        }
        Value::Object(fields) => {
            for field in fields.values() {
                visit_strings(field, take);
            }
        }
        _ => {}
    }
}

/// The start of `text`, on one line and within `limit` characters.
pub fn excerpt(text: &str, limit: usize) -> String {
    let mut excerpt = String::new();
    let mut length = 0;
    for word in text.split_whitespace() {
        if length > 0 {
            excerpt.push(' ');
            length += 1;
        }
        // One word may be megabytes long, and no character takes over four bytes.
        let word = &word[..word.ceil_char_boundary(limit.saturating_add(1).saturating_mul(4))];
        excerpt += word;
        length += word.chars().count();
        if length > limit {
            let end = excerpt.char_indices().nth_back(length - limit - 1).map_or(0, |(at, _)| at);
            excerpt.truncate(end);
            excerpt.push('…');
            break;
        }
    }
    excerpt
}

/// Compares lines, or words. Every diff goes through here, since each other type of item would add
/// 100 KB of code. Past its time limit, a diff is coarser but still exact.
pub fn compare<'a>(old: &[&'a [u8]], new: &[&'a [u8]]) -> TextDiff<'a, 'a, [u8]> {
    let mut config = TextDiff::configure();
    config.timeout(Duration::from_millis(300)).newline_terminated(true).diff_slices(old, new)
}

pub struct Word<'a> {
    pub text: &'a str,
    pub is_quoted: bool,
}

/// Quotes group words. Unlike in a shell, `#`, `\` and an apostrophe are just text.
pub fn words(text: &str) -> Vec<Word<'_>> {
    let mut words = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        let quoted = rest.strip_prefix(['"', '\'']).and_then(|inside| inside.split_once(first));
        let (text, after) = quoted.or(rest.split_once(char::is_whitespace)).unwrap_or((rest, ""));
        words.push(Word { text, is_quoted: quoted.is_some() });
        rest = after.trim_start();
    }
    words
}

/// The first `most` of `names`, and how many more there are.
pub fn first_few(names: &[impl Borrow<str>], most: usize) -> String {
    let (named, rest) = names.split_at(most.min(names.len()));
    match rest.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

/// The candidate that `typed` is a slip or two away from.
pub fn likely_meant<'a>(
    typed: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let distances =
        candidates.into_iter().map(|candidate| (strsim::osa_distance(typed, candidate), candidate));
    distances
        .min()
        .filter(|(distance, _)| *distance <= typed.len() / 5)
        .map(|(_, candidate)| candidate)
}

/// Returns the name and the argument of `/name argument`. A path such as `/etc/hosts` is no
/// command.
pub fn as_command(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix('/')?;
    let (name, argument) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (!name.contains('/')).then_some((name, argument.trim()))
}

/// Whether a line in the prompt's history went into one of these texts.
pub fn was_typed(line: &str, typed: &[String]) -> bool {
    let text = as_command(line).map_or(line.trim_start_matches('!'), |(_, argument)| argument);
    !text.trim().is_empty() && typed.iter().any(|typed| typed.contains(text.trim()))
}

/// Holds a page of the manual to what the code generates, or rewrites it if that is asked for.
#[cfg(test)]
pub fn assert_generated(path: &str, page: &str) {
    let file = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    if std::env::var("INSTA_UPDATE").is_ok_and(|update| update == "always") {
        std::fs::write(&file, page).unwrap();
    }
    assert!(
        std::fs::read_to_string(file).unwrap() == page,
        "{path} is out of date; run `INSTA_UPDATE=always cargo test`"
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_is_one_bounded_line() {
        assert_eq!(excerpt("  one\n\ttwo  ", 7), "one two");
        assert_eq!(excerpt("héllo wörld", 7), "héllo w…");
    }
}
