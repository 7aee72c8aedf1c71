//! Reads a log, keeping every whole record whatever has happened to the lines around it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bstr::{ByteSlice, Finder};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::record::{Body, FORMAT, Record};
use crate::sys::BYTE_ORDER_MARK;

/// How much of a session is shown at first: some fifty calls.
pub const TAIL_RECORDS: usize = 200;
const FIRST_BLOCK_BYTES: usize = 1 << 14;
const BLOCK_BYTES: usize = 1 << 16;

const LONG_LINE_BYTES: usize = 1 << 18;

#[derive(Clone, Copy, PartialEq)]
enum FileLists {
    Kept,
    MayBeEmpty,
}

#[derive(Debug, Default)]
pub struct LogContents {
    pub records: Vec<Arc<Record>>,

    /// The numbers of lines that are no record, such as one that a crash cut short.
    pub damaged_lines: Vec<usize>,
    /// Where the reading started.
    pub start: u64,
    /// How far the file was read.
    pub end: u64,
    /// The length of a last line that has no newline and is no record, or not yet.
    pub fragment: u64,
}

impl LogContents {
    pub fn warning(&self, path: &Path) -> Option<String> {
        let first = self.damaged_lines.first()?;
        let others = match self.damaged_lines.len() - 1 {
            0 => "is damaged or cut short, and was".into(),
            more => format!("and {more} more are damaged or cut short, and were"),
        };
        Some(format!("{}: line {first} {others} skipped", path.display()))
    }
}

pub fn read(path: &Path) -> Result<LogContents> {
    read_range(path, 0..u64::MAX)
}

/// `bytes` must start at the start of a line.
pub fn read_range(path: &Path, bytes: Range<u64>) -> Result<LogContents> {
    let mut records = Vec::new();
    let contents = visit(path, bytes, |record, _| records.push(Arc::new(record)))?;
    Ok(LogContents { records, ..contents })
}

/// The last `count` records, or somewhat more, however long the log is.
pub fn read_tail(path: &Path, count: usize) -> Result<LogContents> {
    let start = || -> io::Result<u64> {
        let file = File::open(path)?;
        let mut block = vec![0; BLOCK_BYTES];
        let mut end = file.metadata()?.len();
        let mut newlines = 0;
        while end > 0 {
            let start = end.saturating_sub(BLOCK_BYTES as u64);
            let block = &mut block[..(end - start) as usize];
            file.read_exact_at(block, start)?;
            newlines += block.find_iter("\n").count();
            match block.find_byte(b'\n') {
                Some(first) if newlines > count && start > 0 => {
                    return Ok(start + first as u64 + 1);
                }
                _ => end = start,
            }
        }
        Ok(0)
    };
    read_range(path, start().with_context(|| format!("cannot read {}", path.display()))?..u64::MAX)
}

/// The records from the last to the first, read only as far as they are asked for.
pub fn backwards(path: &Path) -> impl Iterator<Item = Record> + use<> {
    lines_backwards(path).filter_map(|line| parse(&line).ok()?)
}

/// Passes over, without parsing them, the lines that cannot be of these types. A turn may be
/// thousands of lines long.
pub fn backwards_among(path: &Path, types: &[&str]) -> impl Iterator<Item = Record> + use<> {
    let finders: Vec<_> =
        types.iter().map(|it| Finder::new(&format!("\"{it}\"")).into_owned()).collect();
    let may_be_wanted = move |line: &Vec<u8>| finders.iter().any(|it| it.find(line).is_some());
    lines_backwards(path).filter(may_be_wanted).filter_map(|line| parse(&line).ok()?)
}

fn lines_backwards(path: &Path) -> impl Iterator<Item = Vec<u8>> + use<> {
    let file = File::open(path).ok();
    let mut unread = file.as_ref().and_then(|file| file.metadata().ok()).map_or(0, |it| it.len());
    let mut held = Vec::new();
    std::iter::from_fn(move || {
        while unread > 0 && held.rfind_byte(b'\n').is_none() {
            // Each read is as large as what is held, so that a long line is not copied over and
            // over.
            let mut block =
                vec![0; (held.len().max(FIRST_BLOCK_BYTES) as u64).min(unread) as usize];
            unread -= block.len() as u64;
            file.as_ref()?.read_exact_at(&mut block, unread).ok()?;
            block.append(&mut held);
            held = block;
        }
        let newline = held.rfind_byte(b'\n');
        (!held.is_empty()).then(|| held.split_off(newline.unwrap_or(0)))
    })
}

/// Gives each record and its offset to `take`, and keeps none.
pub fn visit(path: &Path, bytes: Range<u64>, take: impl FnMut(Record, u64)) -> Result<LogContents> {
    visit_lines(path, bytes, FileLists::Kept, take)
}

/// The same, for a reader that has no use for the files that a record lists.
pub fn skim(path: &Path, bytes: Range<u64>, take: impl FnMut(Record, u64)) -> Result<LogContents> {
    visit_lines(path, bytes, FileLists::MayBeEmpty, take)
}

fn visit_lines(
    path: &Path,
    bytes: Range<u64>,
    lists: FileLists,
    mut take: impl FnMut(Record, u64),
) -> Result<LogContents> {
    let mut read = || -> Result<LogContents> {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(bytes.start))?;
        let mut lines = BufReader::with_capacity(BLOCK_BYTES, file.take(bytes.end - bytes.start));
        let mut contents =
            LogContents { start: bytes.start, end: bytes.start, ..LogContents::default() };
        let mut line = Vec::new();
        for number in 1.. {
            line.clear();
            if lines.read_until(b'\n', &mut line)? == 0 {
                break;
            }
            contents.end += line.len() as u64;
            match parse_line(&line, lists)? {
                Some(record) => take(record, contents.end - line.len() as u64),
                None if line.trim_ascii().is_empty() => {}
                None => {
                    contents.damaged_lines.push(number);
                    contents.fragment = if line.ends_with(b"\n") { 0 } else { line.len() as u64 };
                }
            }
        }
        Ok(contents)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Fails only for the header of a newer format.
pub fn parse(line: &[u8]) -> Result<Option<Record>> {
    parse_line(line, FileLists::Kept)
}

fn parse_line(line: &[u8], lists: FileLists) -> Result<Option<Record>> {
    #[derive(Deserialize)]
    struct AnyHeader {
        format: u64,
    }
    let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
    let record = parse_long_list(line, lists).or_else(|| serde_json::from_slice(line).ok());
    let format = match &record {
        Some(record) => record.body.format().map_or(0, u64::from),
        None => serde_json::from_slice::<AnyHeader>(line).map_or(0, |header| header.format),
    };
    ensure!(
        format <= FORMAT.into(),
        "a newer crab wrote it (format {format}, and this one reads up to {FORMAT}); upgrade crab"
    );
    Ok(record)
}

/// Reads a record of very many files, with the list apart. To find a record's type, serde would
/// first make a tree of all of it, at ten times the size.
fn parse_long_list(line: &[u8], lists: FileLists) -> Option<Record> {
    if line.len() < LONG_LINE_BYTES {
        return None;
    }
    let mut fields: BTreeMap<&str, &RawValue> = serde_json::from_slice(line).ok()?;
    let name = match serde_json::from_str(fields.get("type")?.get()).ok()? {
        "changes" => "files",
        "review" => "hunks",
        _ => return None,
    };
    let list = fields.insert(name, serde_json::from_str("[]").ok()?)?.get();
    let mut record: Record = serde_json::from_str(&serde_json::to_string(&fields).ok()?).ok()?;
    match &mut record.body {
        _ if lists == FileLists::MayBeEmpty => {}
        Body::Changes(changes) => {
            Arc::make_mut(changes).checkpoint.files = serde_json::from_str(list).ok()?
        }
        Body::Review(decisions) => {
            Arc::make_mut(decisions).hunks = serde_json::from_str(list).ok()?
        }
        _ => {}
    }
    Some(record)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checkpoints::{Checkpoint, FileChange};
    use crate::log::record::{ChangeCause, Changes};

    #[test]
    fn a_record_of_very_many_files_is_read_whole_or_skimmed() {
        let record_of = |count| {
            let files = (0..count).map(|n| FileChange::new(format!("f{n}"), None, None)).collect();
            let checkpoint = Checkpoint { files, command: Some("mv".into()), ..Default::default() };
            let cause = ChangeCause::Tool;
            let changes =
                Changes { cause, work_tree: None, undoes: None, landed: None, checkpoint };
            Record::new(None, Body::Changes(changes.into()))
        };
        let record = record_of(10_000);
        let line = serde_json::to_vec(&record).unwrap();
        assert_eq!(parse_long_list(&line, FileLists::Kept), Some(record));
        assert_eq!(parse_long_list(&line, FileLists::MayBeEmpty).unwrap().body, record_of(0).body);
    }
}
