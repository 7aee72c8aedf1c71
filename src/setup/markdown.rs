//! Finds the parts of a Markdown text that are not its prose.

use std::ops::Range;

use pulldown_cmark::{Event, Parser, Tag};

/// Returns where the code spans and the code blocks are.
pub fn code(text: &str) -> Vec<Range<usize>> {
    let events = Parser::new(text).into_offset_iter();
    let code = events
        .filter(|(event, _)| matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_))));
    code.map(|(_, place)| place).collect()
}

pub fn is_in(places: &[Range<usize>], at: usize) -> bool {
    let next = places.partition_point(|place| place.end <= at);
    places.get(next).is_some_and(|place| place.contains(&at))
}

pub fn without_comments(text: &str) -> String {
    let code = code(text);
    let mut kept = String::new();
    let mut from = 0;
    for (start, _) in text.match_indices("<!--") {
        if start >= from && !is_in(&code, start) {
            let Some(length) = text[start..].find("-->") else { break };
            kept += &text[from..start];
            from = start + length + "-->".len();
        }
    }
    kept + &text[from..]
}

/// Returns each `@path` outside code, where `\ ` is a space in the path.
pub fn imports(text: &str) -> Vec<String> {
    let code = code(text);
    let starts_word = |at: usize| {
        text[..at].chars().next_back().is_none_or(|c| c.is_whitespace() || "(*".contains(c))
    };
    let path = |(at, _): (usize, &str)| {
        let rest = text[at + 1..text.floor_char_boundary(at + 1_024)].replace("\\ ", "\0");
        let word = rest.split(|c: char| c.is_whitespace() || c == '#').next()?;
        Some(word.trim_end_matches([',', '.', ';', ':', '!', '?', ')', '*']).replace('\0', " "))
            .filter(|path| !path.is_empty())
    };
    text.match_indices('@')
        .filter(|&(at, _)| starts_word(at) && !is_in(&code, at))
        .filter_map(path)
        .collect()
}

/// Returns the first paragraph that is no heading or, failing that, the whole text.
pub fn first_paragraph(text: &str) -> &str {
    let mut events = Parser::new(text).into_offset_iter();
    events
        .find(|(event, _)| *event == Event::Start(Tag::Paragraph))
        .map_or(text, |(_, place)| &text[place])
        .trim()
}
