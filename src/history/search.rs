//! Finds sessions by their text. Every word must be in one record, as typed but for its case.

use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use regex::bytes::{Regex, RegexBuilder};
use serde_json::Value;
use uuid::Uuid;

use super::index::{SessionIndex, StoredSession};
use super::trigrams::{Trigrams, bits_of, lowered};
use crate::log::{self, Body, Record};
use crate::message::Block;
use crate::text::excerpt;

pub const MOST_HITS: usize = 50;
const SNIPPET_LEAD: usize = 12;
const SNIPPET_LENGTH: usize = 100;

#[derive(Clone, Debug)]
pub struct Hit {
    pub record: Uuid,
    pub snippet: String,
}

pub(super) fn searchable_text(record: &Record) -> Option<String> {
    let block = |block: &Block| match block {
        Block::Text { text, .. } => text.clone(),
        Block::Reasoning { .. } => String::new(),
        // The values themselves, not the JSON that escapes their quotes.
        Block::ToolCall(call) => match call.parse_arguments() {
            Ok(Value::Object(arguments)) => {
                arguments.values().filter_map(Value::as_str).collect::<Vec<_>>().join("\n")
            }
            _ => call.arguments.clone(),
        },
    };
    match &record.body {
        Body::User(content) => Some(content.text.clone()),
        Body::CallEnd(call) => Some(call.content.iter().map(block).collect::<Vec<_>>().join("\n")),
        Body::ToolEnd(tool) => Some(tool.result.text.clone()),
        Body::Shell(line) => Some(format!("{}\n{}", line.command, line.result.text)),
        Body::Compaction(compaction) => compaction.summary.clone(),
        Body::Title { text } => Some(text.clone()),
        _ => None,
    }
}

struct Query {
    words: Vec<String>,
    bits: Vec<usize>,
    /// A line can have a hit only if it has these, so few lines need be parsed.
    pieces: Vec<Regex>,
}

impl SessionIndex {
    /// One hit for each of the newest sessions that match, in the order of the list.
    pub fn search(&self, query: &str) -> Result<Vec<(&StoredSession, Hit)>> {
        let query = Query::new(query);
        let mut hits = Vec::new();
        let _one_snapshot = self.connection.unchecked_transaction()?;
        let mut blocks = self
            .connection
            .prepare("SELECT start, end, trigrams FROM blocks WHERE log = ? ORDER BY start")?;
        for entry in &self.entries {
            // The index only spares reading. What it lacks is read, so a busy one hides nothing.
            let mut stretches = Vec::new();
            let mut indexed = 0;
            let mut rows = blocks.query([entry.number])?;
            while let Some(row) = rows.next()? {
                let [start, end] = [row.get::<_, i64>(0)?, row.get(1)?].map(|it| it as u64);
                if Trigrams::has_all(row.get_ref(2)?.as_blob()?, &query.bits) {
                    stretches.push(start..end);
                }
                indexed = end;
            }
            if indexed < entry.listing.length {
                stretches.push(indexed..u64::MAX);
            }
            let mut newest_first = stretches.into_iter().rev();
            if let Some(hit) = newest_first.find_map(|it| query.last_hit(&entry.listing.path, it)) {
                hits.push((entry, hit));
            }
            if hits.len() == MOST_HITS {
                break;
            }
        }
        Ok(hits)
    }
}

impl Query {
    fn new(typed: &str) -> Self {
        let words: Vec<String> = typed.split_whitespace().map(lowered).collect();
        // JSON may escape any other character.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:(),;=".contains(c);
        let longest =
            words.iter().filter_map(|word| word.split(|c| !is_plain(c)).max_by_key(|it| it.len()));
        let pieces = longest.flat_map(|it| {
            RegexBuilder::new(&regex::escape(it)).case_insensitive(true).unicode(false).build()
        });
        Self {
            bits: words.iter().flat_map(|word| bits_of(word)).collect(),
            pieces: pieces.collect(),
            words,
        }
    }

    fn last_hit(&self, log: &Path, bytes: Range<u64>) -> Option<Hit> {
        let may_have_hit = |line: &[u8]| self.pieces.iter().all(|it| it.is_match(line));
        log::backwards_within(log, bytes, may_have_hit).find_map(|it| hit_in(&it, &self.words))
    }
}

fn hit_in(record: &Record, words: &[String]) -> Option<Hit> {
    let text = searchable_text(record)?;
    let lower = lowered(&text);
    let places: Vec<usize> = words.iter().map(|word| lower.find(word)).collect::<Option<_>>()?;
    // Lowering can change a text's length a little, and then the snippet starts a little off.
    let at = text.floor_char_boundary(*places.first()?);
    let start = text[..at]
        .char_indices()
        .rev()
        .take(SNIPPET_LEAD)
        .take_while(|&(_, c)| c != '\n')
        .last()
        .map_or(at, |(start, _)| start);
    Some(Hit { record: record.id, snippet: excerpt(&text[start..], SNIPPET_LENGTH) })
}
