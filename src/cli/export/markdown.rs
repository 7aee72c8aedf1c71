use pulldown_cmark::{Event, Options, Parser, Tag};

use super::Part;
use crate::text::printable::printable;

const MOST_PASSES: usize = 40;

pub fn document(parts: &[Part]) -> String {
    let part = |part: &Part| match part {
        Part::Title(title) => format!("# {}", escaped(title)),
        Part::Prompt(text) => format!("## You\n\n{}", fenced("text", text)),
        Part::Reply(text) => inert_quote(text),
        Part::Tool { heading, output } => {
            format!("{}\n\n{}", escaped(heading), fenced("text", output))
        }
        Part::Diff(diff) => fenced("diff", diff),
        Part::Aside(text) => format!("*{}*", escaped(text.trim())),
    };
    parts.iter().map(|each| part(each) + "\n\n").collect()
}

fn escaped(text: &str) -> String {
    let escape = |character: char| match character {
        '\n' | '\r' => " ".into(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '&' | '#' | '|' | '~' => {
            format!("\\{character}")
        }
        _ => character.to_string(),
    };
    text.chars().map(escape).collect()
}

fn fenced(language: &str, text: &str) -> String {
    let longest_run = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}", text.trim_end())
}

/// A reply is Markdown already, but whatever a viewer would run or fetch must show as it was
/// written. It is quoted, so that a fence which it leaves open ends with it.
fn inert_quote(reply: &str) -> String {
    // Quoting changes what a tab means, so the text is judged just as it will be read.
    let mut quote = printable(reply.trim())
        .lines()
        .map(|line| format!("> {line}"))
        .collect::<Vec<_>>()
        .join("\n");
    // Escaping HTML turns what was in it into Markdown, and viewers differ on tables.
    for _ in 0..MOST_PASSES {
        let inert = made_inert(&made_inert(&quote, Options::empty()), Options::ENABLE_TABLES);
        if inert == quote {
            return quote;
        }
        quote = inert;
    }
    fenced("text", reply)
}

fn made_inert(text: &str, options: Options) -> String {
    let parser = Parser::new_ext(text, options);
    // A definition would bring to life a link or an image in any other reply.
    if let Some(start) = parser.reference_definitions().iter().map(|(_, it)| it.span.start).min() {
        let (before, after) = text.split_at(start);
        return format!("{before}{}", after.replacen('[', "\\[", 1));
    }
    let mut safe = String::new();
    let mut copied = 0;
    for (event, range) in parser.into_offset_iter() {
        let source = &text[range.clone()];
        let inert = match event {
            _ if range.start < copied => continue,
            Event::Html(_) | Event::InlineHtml(_) => source.replace('<', "&lt;"),
            Event::Start(Tag::Link { dest_url, .. })
                if ["http://", "https://"].iter().any(|scheme| dest_url.starts_with(scheme)) =>
            {
                continue;
            }
            Event::Start(Tag::Link { .. } | Tag::Image { .. }) => escaped(source),
            _ => continue,
        };
        safe.extend([&text[copied..range.start], &inert]);
        copied = range.end;
    }
    safe + &text[copied..]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn only_web_links_stay_live() {
        let reply =
            "![a](http://a) [b](javascript:b) [![c](http://c)](https://d) ![e]\n\n[e]: http://e";
        let inert = inert_quote(reply);
        let live = Parser::new(&inert).filter_map(|event| match event {
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                Some(dest_url.to_string())
            }
            _ => None,
        });
        assert_eq!(live.collect::<Vec<_>>(), ["https://d"], "{inert}");
    }

    #[test]
    fn no_reply_brings_html_or_an_image_to_life() {
        let pieces = [
            "\t",
            "  ",
            "\n",
            "\r",
            "\n\n",
            "- ",
            "> ",
            "`",
            "```",
            "|",
            "|-|\n",
            "\\",
            "<b>",
            "<div>\n",
            "![a]",
            "(http://a)",
            "[a]: http://a",
            "a",
        ];
        let reply = prop::collection::vec(prop::sample::select(pieces.to_vec()), 1..12)
            .prop_map(|it| it.concat());
        let runs = ProptestConfig {
            cases: 3_000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        };
        proptest!(runs, |(first in reply.clone(), second in reply)| {
            let page = printable(&document(&[Part::Reply(first), Part::Reply(second)]));
            for options in [Options::empty(), Options::ENABLE_TABLES] {
                let is_live = |event| match event {
                    Event::Start(tag) => matches!(tag, Tag::Image { .. }),
                    other => matches!(other, Event::Html(_) | Event::InlineHtml(_)),
                };
                prop_assert!(!Parser::new_ext(&page, options).any(is_live), "{page:?}");
            }
        });
    }
}
