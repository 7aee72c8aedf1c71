//! Measures and wraps outside text, grapheme by grapheme, exactly as it will be drawn.

use std::borrow::Cow;
use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::printable::{code_point, stand_in};

const TAB: &str = "    ";
/// After a digit, this makes the emoji of a key.
const KEYCAP: &str = "\u{fe0f}\u{20e3}";
/// cursive cannot draw a wider grapheme, and terminals disagree long before that.
const WIDEST_GRAPHEME: usize = 5;

/// A grapheme as it is drawn.
pub struct Glyph<'a> {
    pub offset: usize,
    pub source: &'a str,
    pub shown: Cow<'a, str>,
    pub width: usize,
}

pub fn glyphs(text: &str) -> impl Iterator<Item = Glyph<'_>> {
    let mut offset = 0;
    std::iter::from_fn(move || {
        let rest = &text[offset..];
        // Printable ASCII before more ASCII is a grapheme by itself, and is most of all text.
        let glyph = match rest.as_bytes() {
            [b' '..=b'~'] | [b' '..=b'~', ..0x80, ..] => {
                Glyph { offset, source: &rest[..1], shown: rest[..1].into(), width: 1 }
            }
            // So is a border's line, which is most of the rest.
            [0xe2, 0x94, _] | [0xe2, 0x94, _, ..0x80, ..] | [0xe2, 0x94, _, 0xe2, 0x94, ..] => {
                Glyph { offset, source: &rest[..3], shown: rest[..3].into(), width: 1 }
            }
            _ => glyph(offset, rest.graphemes(true).next()?),
        };
        offset += glyph.source.len();
        Some(glyph)
    })
}

fn glyph(offset: usize, source: &str) -> Glyph<'_> {
    let shown: Cow<str> = if source == "\t" {
        TAB.into()
    } else if source.chars().any(|character| stand_in(character).is_some()) {
        source
            .chars()
            .map(|c| stand_in(c).unwrap_or_else(|| code_point(c).into()))
            .collect::<String>()
            .into()
    } else if let Some((first, rest)) =
        source.split_at_checked(1).filter(|(_, rest)| rest.contains(is_hidden_after_ascii))
        && !(rest == KEYCAP && "0123456789#*".contains(first))
    {
        [first.to_string()]
            .into_iter()
            .chain(rest.chars().map(code_point))
            .collect::<String>()
            .into()
    } else {
        match source.width() {
            0 => source.chars().map(code_point).collect(),
            1..=WIDEST_GRAPHEME => source.into(),
            _ => "\u{fffd}".into(),
        }
    };
    Glyph { offset, source, width: shown.width(), shown }
}

/// Joiners, selectors and tags shape other scripts and emoji, but only hide in ASCII.
fn is_hidden_after_ascii(character: char) -> bool {
    matches!(
        character,
        '\u{34f}' | '\u{200c}'..='\u{200d}' | '\u{fe00}'..='\u{fe0f}' | '\u{e0000}'..='\u{e0fff}'
    )
}

pub fn width(text: &str) -> usize {
    glyphs(text).map(|glyph| glyph.width).sum()
}

/// `text`, ending in `…` if it does not fit.
pub fn clip(text: &str, room: usize) -> String {
    let length = fitting(text, room);
    format!("{}{}", &text[..length], if length < text.len() && room > 0 { "…" } else { "" })
}

/// How many bytes fit: all of them, or else those that leave a cell for an ellipsis.
pub fn fitting(text: &str, room: usize) -> usize {
    let mut used = 0;
    let mut with_ellipsis = 0;
    for glyph in glyphs(text) {
        used += glyph.width;
        if used > room {
            return with_ellipsis;
        } else if used < room {
            with_ellipsis = glyph.offset + glyph.source.len();
        }
    }
    text.len()
}

/// The rows of `text` from the byte `from` on, broken at newlines and, where it can be, at spaces.
/// Together with the newlines they cover the text, so nothing is hidden.
pub fn rows(text: &str, from: usize, width: usize) -> impl Iterator<Item = Range<usize>> {
    let mut next = Some(from);
    std::iter::from_fn(move || {
        let start = next?;
        let (length, advance) = first_row(&text[start..], width);
        next = advance.map(|advance| start + advance);
        Some(start..start + length)
    })
}

/// The row's length in bytes, and where the next one starts, if there is one.
fn first_row(text: &str, width: usize) -> (usize, Option<usize>) {
    let mut used = 0;
    let mut after_space = None;
    let mut has_word = false;
    for Glyph { offset, source, width: cells, .. } in glyphs(text) {
        if source.ends_with('\n') {
            return (offset, Some(offset + source.len()));
        }
        used += cells;
        if used > width && offset > 0 {
            // One space may hang past the edge, so that the next row starts with its word.
            let end = if source == " " && used == width + 1 {
                offset + 1
            } else {
                after_space.unwrap_or(offset)
            };
            return (end, Some(end));
        }
        if source == " " && has_word {
            after_space = Some(offset + 1);
        }
        has_word |= !source.trim().is_empty();
    }
    (text.len(), None)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wrapped(text: &str, width: usize) -> Vec<&str> {
        rows(text, 0, width).map(|row| &text[row]).collect()
    }

    #[test]
    fn rows_break_at_words_and_lose_nothing() {
        assert_eq!(
            wrapped("one two three\r\n\n  abcdefghi", 7),
            ["one two ", "three", "", "  abcde", "fghi"]
        );
        assert_eq!(wrapped("日本語\n", 5), ["日本", "語", ""]);
        assert_eq!(wrapped("日本", 0), ["日", "本"]);
    }

    #[test]
    fn the_quick_ways_give_what_the_general_one_would() {
        for first in (' '..='~').chain('\u{2500}'..='\u{253f}') {
            for rest in ["", "a", "─", "\u{301}", "\u{fe0f}", "\u{20e3}", "\u{200d}a"] {
                let text = format!("{first}{rest}");
                let quick = glyphs(&text).next().unwrap();
                let general = glyph(0, text.graphemes(true).next().unwrap());
                assert_eq!((quick.shown, quick.width), (general.shown, general.width));
            }
        }
    }

    #[test]
    fn nothing_is_invisible_or_too_wide_to_draw() {
        let shown = |text| glyphs(text).map(|glyph| glyph.shown).collect::<String>();
        assert_eq!(shown("\u{301}e\u{301}\x1b\u{202e}👩‍💻"), "<U+0301>e\u{301}␛<U+202E>👩‍💻");
        assert_eq!(shown("a\u{200d}b\u{e0041}"), "a<U+200D>b<U+E0041>");
        assert_eq!(shown("1\u{fe0f}\u{20e3} 1\u{fe0f}"), "1\u{fe0f}\u{20e3} 1<U+FE0F>");
        assert_eq!(shown("ᄀᄀᄀ"), "\u{fffd}");
        assert_eq!([clip("abcd", 4), clip("abcde", 4), clip("日本語", 4)], ["abcd", "abc…", "日…"]);
    }
}
