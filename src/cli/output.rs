//! Printing for people and for pipes.

use std::io::{self, IsTerminal, Write};

use serde::Serialize;

use crate::text::printable::{printable, stand_in};
use crate::text::wrap;

/// A line on stdout, with any control codes in it made visible.
pub fn line(text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(text))
}

/// Prose, wrapped at words if it goes to a terminal.
pub fn paragraph(text: &str) -> io::Result<()> {
    let Some(width) = terminal_width() else { return line(text) };
    for row in wrap::rows(text, 0, width) {
        line(text[row].trim_end())?;
    }
    Ok(())
}

pub fn json(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", inert_json(value)?)
}

/// JSON may hold characters raw that command a terminal. Escaped, they read back the same.
pub fn inert_json(value: &impl Serialize) -> io::Result<String> {
    let json = serde_json::to_string(value)?;
    if json.is_ascii() && !json.contains('\x7f') {
        return Ok(json);
    }
    let inert = |character: char| match stand_in(character) {
        Some(_) => format!("\\u{:04x}", u32::from(character)),
        None => character.into(),
    };
    Ok(json.chars().map(inert).collect())
}

/// A line on stderr. If nobody reads that, there is nowhere left to say so.
pub fn progress(text: &str) {
    writeln!(io::stderr(), "{}", printable(text)).ok();
}

pub fn complain(label: &str, text: &str) {
    progress(&format!("{label}: {text}"));
}

pub fn terminal_width() -> Option<usize> {
    terminal_size().map(|(columns, _)| columns)
}

/// Returns its columns and its rows.
pub fn terminal_size() -> Option<(usize, usize)> {
    let (columns, rows) = io::stdout().is_terminal().then(crossterm::terminal::size)?.ok()?;
    (columns > 0).then_some((columns.into(), rows.into()))
}
