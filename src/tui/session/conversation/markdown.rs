//! Markdown as paragraphs for a terminal. HTML in it is text like any other.

use std::ops::Range;

use pulldown_cmark::{Alignment, CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::text::wrap;
use crate::tui::look::{Role, Span};
use crate::tui::widgets::{Paragraph, Table};

/// Nesting beyond this adds no more indentation.
const DEEPEST_GUTTER: usize = 8;

#[derive(Default)]
pub struct Rendered {
    pub paragraphs: Vec<Paragraph>,
    /// Where the last top-level block starts. More text can change nothing before it.
    pub last_block_offset: usize,
    pub last_block_paragraph: usize,
    /// Which of the paragraphs are code blocks.
    pub code: Vec<usize>,
}

#[derive(Default)]
struct Renderer {
    rendered: Rendered,
    current: Option<Paragraph>,
    /// One for each quote and list item that is open.
    gutter: Vec<Span>,
    /// The next number of each open list, if it has numbers.
    lists: Vec<Option<u64>>,
    styles: Vec<Role>,
    links: Vec<String>,
    table: Option<Table>,
    wants_gap: bool,
}

pub fn render(source: &str) -> Rendered {
    let mut renderer = Renderer::default();
    let mut depth = 0_usize;
    for (event, range) in Parser::new_ext(source, Options::ENABLE_TABLES).into_offset_iter() {
        // A line that is still coming may yet turn out to belong to the block before it.
        if depth == 0 && source[range.start..].contains('\n') {
            renderer.rendered.last_block_offset =
                source[..range.start].rfind('\n').map_or(0, |at| at + 1);
            renderer.rendered.last_block_paragraph = renderer.rendered.paragraphs.len();
        }
        renderer.wants_gap |= depth == 0;
        depth = depth + usize::from(matches!(event, Event::Start(_)))
            - usize::from(matches!(event, Event::End(_)));
        match event {
            Event::Start(Tag::Emphasis) | Event::End(TagEnd::Emphasis)
                if is_in_a_name(source, &range) =>
            {
                renderer.write(None, &source[range][..1])
            }
            Event::Start(Tag::Strong) | Event::End(TagEnd::Strong)
                if is_in_a_name(source, &range) =>
            {
                renderer.write(None, &source[range][..2])
            }
            event => renderer.take(event),
        }
    }
    renderer.rendered
}

/// Models write `pkg/__init__.py`, `src/*/x/*.rs` and `2*3*4` with no backticks, and mean no
/// emphasis by them.
fn is_in_a_name(source: &str, marked: &Range<usize>) -> bool {
    let before = &source[..marked.start];
    let text = &source[marked.clone()];
    let after = &source[marked.end..];
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    let is_dunder =
        text.starts_with("__") && text.chars().all(|c| c == '_' || c.is_ascii_lowercase());
    let is_extension =
        |text: &str| text.strip_prefix('.').is_some_and(|rest| rest.starts_with(is_plain));
    let inside = text.trim_matches(['*', '_']);
    let is_in_path = is_extension(after)
        || is_extension(inside)
        || inside.starts_with('/')
        || inside.ends_with('/')
        || before.ends_with('/');
    let is_in_word =
        !text.contains(' ') && before.ends_with(is_plain) && after.starts_with(is_plain);
    is_dunder || is_in_word || (is_in_path && !text.starts_with("**"))
}

impl Renderer {
    fn take(&mut self, event: Event) {
        match event {
            Event::Start(tag) => self.start(tag),
            Event::End(tag) => self.end(tag),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                self.write(None, &text)
            }
            Event::Code(code) => self.write(Some(Role::MarkupCode), &code),
            // Models mean their line breaks.
            Event::SoftBreak | Event::HardBreak => self.write(None, "\n"),
            Event::Rule => {
                self.write(Some(Role::Muted), "────────");
                self.close();
            }
            _ => {}
        }
    }

    fn start(&mut self, tag: Tag) {
        if !matches!(tag, Tag::Emphasis | Tag::Strong | Tag::Link { .. } | Tag::Image { .. }) {
            self.close();
        }
        match tag {
            Tag::Heading { .. } => self.styles.push(Role::MarkupHeading),
            Tag::Emphasis => self.styles.push(Role::MarkupItalic),
            Tag::Strong => self.styles.push(Role::MarkupBold),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                self.styles.push(Role::MarkupLink);
                self.links.push(dest_url.into());
            }
            Tag::BlockQuote(_) => self.gutter.push((Role::MarkupQuote, "│ ".into())),
            Tag::List(first) => self.lists.push(first),
            Tag::Item => {
                let number = self
                    .lists
                    .last_mut()
                    .and_then(Option::as_mut)
                    .map(|next| std::mem::replace(next, *next + 1));
                self.gutter.push((
                    Role::Muted,
                    number.map_or("• ".into(), |number| format!("{number}. ")),
                ));
            }
            Tag::CodeBlock(kind) => {
                self.gutter.push((Role::Border, "│ ".into()));
                self.rendered.code.push(self.rendered.paragraphs.len());
                self.paragraph();
                if let CodeBlockKind::Fenced(info) = kind {
                    self.paragraph().language = info
                        .split([' ', ','])
                        .next()
                        .filter(|name| !name.is_empty())
                        .map(String::from);
                }
            }
            Tag::Table(alignments) => {
                let is_right_aligned =
                    alignments.iter().map(|it| *it == Alignment::Right).collect();
                self.table = Some(Table { is_right_aligned, rows: Vec::new() })
            }
            Tag::TableHead | Tag::TableRow => {
                if let Some(table) = &mut self.table {
                    table.rows.push(Vec::new());
                }
            }
            Tag::TableCell => {
                for row in self.table.iter_mut().flat_map(|table| table.rows.last_mut()) {
                    row.push(String::new());
                }
            }
            _ => {}
        }
    }

    fn end(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Emphasis | TagEnd::Strong => {
                self.styles.truncate(self.styles.len().saturating_sub(1))
            }
            TagEnd::Link | TagEnd::Image => {
                self.styles.pop();
                // The address always shows, so that a link cannot pass for another.
                let is_its_own_text = |url: &String| {
                    self.current.as_ref().is_some_and(|paragraph| paragraph.text().ends_with(url))
                };
                if let Some(url) = self.links.pop().filter(|url| !is_its_own_text(url)) {
                    self.write(Some(Role::Muted), &format!(" ({url})"));
                }
            }
            TagEnd::Table => {
                if let Some(table) = self.table.take() {
                    self.paragraph().show_table(table);
                }
                self.close();
            }
            TagEnd::Item
                if self.gutter.last().is_some_and(|(_, marker)| !marker.trim().is_empty()) =>
            {
                self.paragraph();
                self.close();
                self.gutter.pop();
            }
            block => {
                self.close();
                match block {
                    TagEnd::Heading(_) => self.styles.clear(),
                    TagEnd::BlockQuote(_) | TagEnd::Item | TagEnd::CodeBlock => {
                        self.gutter.pop();
                    }
                    TagEnd::List(_) => self.lists.truncate(self.lists.len().saturating_sub(1)),
                    _ => self.wants_gap |= block == TagEnd::Paragraph,
                }
            }
        }
    }

    fn write(&mut self, role: Option<Role>, text: &str) {
        match self.table.as_mut().and_then(|table| table.rows.last_mut()?.last_mut()) {
            Some(cell) => cell.push_str(text),
            None => {
                let roles: Vec<Role> = self.styles.iter().copied().chain(role).collect();
                self.paragraph().append(roles, text);
            }
        }
    }

    /// An item's marker goes to its first paragraph, and later ones are only indented.
    fn paragraph(&mut self) -> &mut Paragraph {
        self.current.get_or_insert_with(|| {
            let mut paragraph = Paragraph::default();
            paragraph.gutter = self.gutter.iter().take(DEEPEST_GUTTER).cloned().collect();
            paragraph.has_gap_above = std::mem::take(&mut self.wants_gap);
            for (_, marker) in self.gutter.iter_mut().filter(|(_, marker)| !marker.starts_with('│'))
            {
                *marker = " ".repeat(wrap::width(marker));
            }
            paragraph
        })
    }

    fn close(&mut self) {
        if let Some(mut paragraph) = self.current.take() {
            paragraph.write_at(paragraph.text().trim_end().len(), "");
            self.rendered.paragraphs.push(paragraph);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = "# Title\nSome *soft*\nlines, `code` and [a link](http://x) <b>\n\n\
        1. one\n   - nested\n2.\n3. three\n\n> quoted\n\n```rust\nfn a() {}\n\n// b\n```\n\n\
        | name | n |\n|---|--:|\n| 日本 | 12 |\n\n---\nend";

    fn shown(paragraphs: &[Paragraph]) -> String {
        let line = |p: &Paragraph| {
            let gutter: String = p.gutter.iter().map(|(_, text)| &**text).collect();
            format!("{}{gutter}{}\n", if p.has_gap_above { "\n" } else { "" }, p.text())
        };
        paragraphs.iter().map(line).collect()
    }

    #[test]
    fn each_kind_of_block_has_its_form() {
        assert_eq!(
            shown(&render(SAMPLE).paragraphs),
            "\nTitle\n\nSome soft\nlines, code and a link (http://x) <b>\n\n1. \
             one\n   • nested\n2. \n3. three\n\n│ quoted\n\n│ fn a() {}\n\n// b\n\nname   n\n\
             ────  ──\n日本  12\n\n────────\n\nend\n"
        );
    }

    #[test]
    fn names_keep_their_underscores_and_stars() {
        let names =
            "pkg/__init__.py, __main__, a/_b_/c, src/*/x/*.rs, 2*3*4, src/*.py and tests/*.py";
        assert_eq!(render(names).paragraphs[0].text(), names);
        assert_eq!(
            render("_a_, __b c__, **d**. *e*/**f** **/undo**").paragraphs[0].text(),
            "a, b c, d. e/f /undo"
        );
    }

    #[test]
    fn cells_wrap_in_their_columns() {
        let table = &mut render("|key|does|n|\n|-|-|-:|\n|y|accepts this hunk and goes on|12|")
            .paragraphs[0];
        assert_eq!(table.height(24), 6);
        assert_eq!(
            table.text(),
            "key  does              n\n───  ───────────────  ──\n\
             y    accepts this     12\n     hunk and goes\n     on"
        );
    }

    #[test]
    fn rendering_only_the_last_block_again_gives_the_same_as_rendering_it_all() {
        let mut settled = String::new();
        let mut offset = 0;
        for end in (0..=SAMPLE.len()).filter(|&end| SAMPLE.is_char_boundary(end)) {
            let rendered = render(&SAMPLE[offset..end]);
            assert_eq!(
                settled.clone() + &shown(&rendered.paragraphs),
                shown(&render(&SAMPLE[..end]).paragraphs),
                "at {end}"
            );
            settled += &shown(&rendered.paragraphs[..rendered.last_block_paragraph]);
            offset += rendered.last_block_offset;
        }
    }
}
