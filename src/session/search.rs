//! Finds sessions by their text. Every word must be in one record, as typed but for its case.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};

use anyhow::Result;
use bstr::ByteSlice;
use rusqlite::OptionalExtension;
use serde_json::Value;
use uuid::Uuid;

use super::index::{Entry, Index};
use super::{Body, Record, reader};
use crate::message::Block;
use crate::text::excerpt;

/// A text's row id is its session's number, and then this many bits of its offset in the log.
pub(super) const OFFSET_BITS: u32 = 40;
pub const MOST_HITS: usize = 50;
const SHORTEST_INDEXED: usize = 3;
const MOST_TRIGRAMS: usize = 40;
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
        Body::Title { text } => Some(text.clone()),
        _ => None,
    }
}

impl Index {
    /// One hit for each of the newest sessions that match, in the order of the list.
    pub fn search(&self, query: &str) -> Result<Vec<(&Entry, Hit)>> {
        let words: Vec<String> = query.split_whitespace().map(str::to_lowercase).collect();
        let mut terms = Vec::new();
        for word in query.split_whitespace() {
            if word.chars().count() >= SHORTEST_INDEXED {
                terms.push(quoted(word));
            } else if let Some(trigrams) = self.trigrams_starting(&word.to_lowercase())? {
                if trigrams.is_empty() {
                    return Ok(Vec::new());
                }
                terms.push(format!(
                    "({})",
                    trigrams.iter().map(|trigram| quoted(trigram)).collect::<Vec<_>>().join(" OR ")
                ));
            }
        }
        let expression = terms.join(" AND ");
        if expression.is_empty() {
            return Ok(self
                .entries
                .iter()
                .filter_map(|entry| Some((entry, scan(entry, &words)?)))
                .take(MOST_HITS)
                .collect());
        }
        let mut without_hit: HashMap<i64, &Entry> =
            self.entries.iter().map(|entry| (entry.number, entry)).collect();
        let mut statement = self
            .connection
            .prepare("SELECT rowid FROM texts WHERE texts MATCH ? ORDER BY rowid DESC")?;
        let (mut rows, mut hits) = (statement.query([expression])?, Vec::new());
        while hits.len() < MOST_HITS
            && let Some(row) = rows.next()?
        {
            let row: i64 = row.get(0)?;
            let (number, offset) = (row >> OFFSET_BITS, row & ((1 << OFFSET_BITS) - 1));
            let Some(&entry) = without_hit.get(&number) else { continue };
            let line = lines_from(entry, offset as u64).and_then(|mut lines| lines.next());
            if let Some(hit) = line.and_then(|line| hit_in(&line, &words)) {
                without_hit.remove(&number);
                hits.push((entry, hit));
            }
        }
        hits.sort_by_key(|(entry, _)| std::cmp::Reverse(entry.summary.last_used));
        Ok(hits)
    }

    /// For a word that is shorter than a trigram, as many Chinese ones are. `None` if there are many.
    fn trigrams_starting(&self, word: &str) -> Result<Option<Vec<String>>> {
        let mut next =
            self.connection.prepare_cached("SELECT term FROM trigrams WHERE term >= ? LIMIT 1")?;
        let (mut trigrams, mut from) = (Vec::new(), word.to_string());
        while let Some(trigram) =
            next.query_row([&from], |row| row.get::<_, String>(0)).optional()?
            && trigram.starts_with(word)
        {
            if trigrams.len() == MOST_TRIGRAMS {
                return Ok(None);
            }
            from = format!("{trigram}\u{1}");
            trigrams.push(trigram);
        }
        Ok(Some(trigrams))
    }
}

fn quoted(word: &str) -> String {
    format!("\"{}\"", word.replace('"', "\"\""))
}

/// For words so short and so common that the logs soon give enough hits.
fn scan(entry: &Entry, words: &[String]) -> Option<Hit> {
    let escaped = Value::from(words.first()?.as_str()).to_string();
    let wanted = &escaped[1..escaped.len() - 1];
    let is_caseless = wanted.to_uppercase() == wanted;
    lines_from(entry, 0)?
        .filter(|line| !is_caseless || line.contains_str(wanted))
        .find_map(|line| hit_in(&line, words))
}

fn lines_from(entry: &Entry, offset: u64) -> Option<impl Iterator<Item = Vec<u8>>> {
    let mut file = File::open(&entry.listing.path).ok()?;
    file.seek(SeekFrom::Start(offset)).ok()?;
    Some(BufReader::new(file).split(b'\n').map_while(Result::ok))
}

fn hit_in(line: &[u8], words: &[String]) -> Option<Hit> {
    let record = reader::parse(line).ok()??;
    let text = searchable_text(&record)?;
    let lower = text.to_lowercase();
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
