//! The way to brush-parser. It recurses and backtracks, so it is given nothing that could nest
//! deeply. It also panics on some lines, such as `cat 7777777777<a`, and those count as not parsed.

use std::cell::Cell;
use std::panic::{self, UnwindSafe};
use std::sync::Once;

use brush_parser::ast::Program;
use brush_parser::word::{self, WordPieceWithSource};
use brush_parser::{ParserOptions, parse_tokens, uncached_tokenize_str};

const LONGEST_LINE: usize = 50_000;
const MOST_SUBSTITUTIONS: usize = 16;
const MOST_OPENERS: usize = 10;

pub fn program(text: &str) -> Option<Program> {
    let substitutions: usize =
        ["$(", "${", "$["].map(|opener| text.matches(opener).count()).iter().sum();
    if text.len() > LONGEST_LINE
        || substitutions > MOST_SUBSTITUTIONS
        || !names_its_here_documents(text)
    {
        return None;
    }
    surviving_panics(|| {
        let tokens = uncached_tokenize_str(text, &options().tokenizer_options()).ok()?;
        is_shallow(tokens.iter().map(|token| token.to_str()))
            .then(|| parse_tokens(&tokens, &options()).ok())?
    })
}

pub fn word(written: &str) -> Option<Vec<WordPieceWithSource>> {
    let is_shallow =
        !written.contains('$') || written.matches(['(', '[', '{']).count() <= MOST_OPENERS;
    is_shallow.then(|| surviving_panics(|| word::parse(written, &options()).ok()))?
}

/// The hook that was there, such as the one that gives the terminal back, hears only of other
/// panics.
fn surviving_panics<T>(parse: impl FnOnce() -> Option<T> + UnwindSafe) -> Option<T> {
    thread_local!(static IS_PARSING: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_PARSING.get() {
                report(panic);
            }
        }));
    });
    IS_PARSING.set(true);
    let parsed = panic::catch_unwind(parse);
    IS_PARSING.set(false);
    parsed.ok()?
}

/// The tokenizer never returns from a here-document whose end it takes to be blank.
fn names_its_here_documents(text: &str) -> bool {
    let joined = text.replace("\\\n", "");
    [text, &joined].iter().all(|text| {
        text.match_indices("<<").all(|(at, _)| {
            let before = &text[..at];
            let after = &text[at + 2..];
            let is_here_string = after.starts_with('<')
                && !after.starts_with("<<")
                && !before.ends_with(['<', '\\']);
            let after = after.strip_prefix('-').unwrap_or(after);
            let name = if before.contains('$') { after } else { after.trim_start_matches(' ') };
            let name = name.strip_prefix(['\'', '"', '\\']).unwrap_or(name);
            is_here_string || name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        })
    })
}

/// It counts all that opens, since a word such as `fi` need not close anything.
fn is_shallow<'a>(tokens: impl Iterator<Item = &'a str>) -> bool {
    const OPENERS: [&str; 11] =
        ["(", "{", "[[", "!", "if", "case", "for", "while", "until", "coproc", "function"];
    tokens.filter(|token| OPENERS.contains(token)).count() <= MOST_OPENERS
}

/// As in `bash -c`.
fn options() -> ParserOptions {
    ParserOptions { enable_extended_globbing: false, ..ParserOptions::default() }
}
