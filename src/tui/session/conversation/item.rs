//! The things in a transcript that can be selected, copied and folded.

use std::ops::Range;
use std::sync::Arc;

use super::call_row::CallRow;
use crate::log::reasoning_in;
use crate::message::{Block, Content, visible_text};
use crate::text::excerpt;
use crate::text::figures::plural;
use crate::tui::look::Role;
use crate::tui::widgets::Paragraph;

const FOLDED_PROMPT_LINES: usize = 12;
const FOLDED_PROMPT_BYTES: usize = 2_000;

pub struct ConversationItem {
    pub paragraphs: Range<usize>,
    pub content: ItemContent,
    pub is_open: bool,
}

pub enum ItemContent {
    Prompt(Arc<Content>),
    Reasoning(Arc<[Block]>),
    Reply(Arc<[Block]>),
    /// A block inside the reply before it.
    Code,
    Call(Box<CallRow>),
}

impl ItemContent {
    /// As many paragraphs open as folded. `None` for what does not fold.
    pub fn render(&self, is_open: bool) -> Option<Vec<Paragraph>> {
        match self {
            Self::Prompt(prompt) => Some(vec![render_prompt(prompt, is_open)]),
            Self::Reasoning(blocks) => {
                Some(vec![render_reasoning(reasoning_in(blocks).trim(), is_open)])
            }
            Self::Call(call) => Some(vec![call.heading(), call.body(is_open)]),
            Self::Reply(_) | Self::Code => None,
        }
    }

    /// What a copy of it holds, if that is not just what shows.
    pub fn source(&self) -> Option<String> {
        match self {
            Self::Prompt(prompt) => Some(prompt.text.clone()),
            Self::Reasoning(blocks) => Some(reasoning_in(blocks).trim().into()),
            Self::Reply(blocks) => Some(visible_text(blocks)),
            Self::Call(call) => Some(call.output.text.clone()),
            Self::Code => None,
        }
    }
}

fn render_prompt(prompt: &Content, is_open: bool) -> Paragraph {
    let text = prompt.text.trim_end();
    let line_end =
        text.match_indices('\n').nth(FOLDED_PROMPT_LINES - 1).map_or(usize::MAX, |(at, _)| at);
    let (shown, rest) = text.split_at(if is_open {
        text.len()
    } else {
        text.floor_char_boundary(line_end.min(FOLDED_PROMPT_BYTES))
    });
    let more = (!rest.is_empty())
        .then(|| format!("\n▸ {} more", plural(rest.trim_start().lines().count() as u64, "line")));
    let attached = prompt.attachment_names().map(|name| format!("\n+ {name}"));
    Paragraph::new(Role::User, shown)
        .with_suffix(Role::Muted, &more.into_iter().chain(attached).collect::<String>())
        .led_by(Role::User, "› ")
        .after_gap()
}

fn render_reasoning(text: &str, is_open: bool) -> Paragraph {
    let (glyph, text) = if is_open { ("▾ ", text.into()) } else { ("▸ ", excerpt(text, 300)) };
    let mut paragraph =
        Paragraph::new(Role::Reasoning, text).led_by(Role::Muted, glyph).after_gap();
    paragraph.one_row_keeping = (!is_open).then_some(0);
    paragraph
}
