//! Reads a log, keeping every whole record whatever has happened to the lines around it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, ensure};
use bstr::{ByteSlice, Finder};
use serde::Deserialize;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::record::{Body, FORMAT, Record};
use crate::sys::BYTE_ORDER_MARK;

/// How much of a session is shown at first: some twenty calls, which fill the panes.
pub const TAIL_RECORDS: usize = 100;
const FIRST_BLOCK_BYTES: usize = 1 << 14;
/// A record's ids, its time and its type take less than this.
const HEAD_BYTES: usize = 256;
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

/// The records of the last `count` lines, however long the log is.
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
            for newline in block.rfind_iter("\n") {
                newlines += 1;
                if newlines > count {
                    return Ok(start + newline as u64 + 1);
                }
            }
            end = start;
        }
        Ok(0)
    };
    read_range(path, start().with_context(|| format!("cannot read {}", path.display()))?..u64::MAX)
}

/// The same, but it stops after the record `last`, since the log may be ahead of its reader.
pub fn read_tail_until(path: &Path, count: usize, last: Uuid) -> Result<LogContents> {
    let mut tail = read_tail(path, count)?;
    let Some(end) = tail.records.iter().rposition(|record| record.id == last) else {
        ensure!(tail.start > 0, "{} has lost records that crab wrote to it", path.display());
        return read_tail_until(path, count.saturating_mul(4), last);
    };
    tail.records.truncate(end + 1);
    Ok(tail)
}

/// The records from the last to the first, read only as far as they are asked for.
pub fn backwards(path: &Path) -> impl Iterator<Item = Record> + use<> {
    backwards_within(path, 0..u64::MAX, |_| true)
}

/// Passes over, without parsing them, the lines that cannot be of these types. A turn may be
/// thousands of lines long.
pub fn backwards_among(path: &Path, types: &[&str]) -> impl Iterator<Item = Record> + use<> {
    let finders: Vec<_> =
        types.iter().map(|it| Finder::new(&format!("\"{it}\"")).into_owned()).collect();
    backwards_within(path, 0..u64::MAX, move |line| {
        let part = type_in(line).unwrap_or(line);
        finders.iter().any(|it| it.find(part).is_some())
    })
}

/// Returns the line's type in its quotes, if that comes before anything nested, as crab writes it.
fn type_in(line: &[u8]) -> Option<&[u8]> {
    let head = line.strip_prefix(b"{")?;
    let head = &head[..head.len().min(HEAD_BYTES)];
    static KEY: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#","type":"#));
    let (before, rest) = head.split_at(KEY.find(head)?);
    let after = &rest[KEY.needle().len()..];
    let end = after.get(1..)?.find_byte(b'"')? + 2;
    before.find_byteset(b"{[").is_none().then(|| &after[..end])
}

/// `bytes` must start at the start of a line.
pub fn backwards_within<F: Fn(&[u8]) -> bool>(
    path: &Path,
    bytes: Range<u64>,
    may_be_wanted: F,
) -> impl Iterator<Item = Record> + use<F> {
    let file = File::open(path).ok();
    let length = file.as_ref().and_then(|file| file.metadata().ok()).map_or(0, |it| it.len());
    let mut unread = length.min(bytes.end).saturating_sub(bytes.start);
    let mut held = Vec::new();
    std::iter::from_fn(move || {
        while unread > 0 || !held.is_empty() {
            let newline = held.rfind_byte(b'\n');
            if newline.is_none() && unread > 0 {
                // Each read is as large as what is held, so that a long line is not copied over
                // and over.
                let length = (held.len().max(FIRST_BLOCK_BYTES) as u64).min(unread);
                let mut block = Vec::with_capacity(length as usize + held.len());
                block.resize(length as usize, 0);
                unread -= length;
                file.as_ref()?.read_exact_at(&mut block, bytes.start + unread).ok()?;
                block.append(&mut held);
                held = block;
                continue;
            }
            let line = &held[newline.map_or(0, |at| at + 1)..];
            let record = if may_be_wanted(line) { parse(line).ok().flatten() } else { None };
            held.truncate(newline.unwrap_or(0));
            if record.is_some() {
                return record;
            }
        }
        None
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
fn parse(line: &[u8]) -> Result<Option<Record>> {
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
    use serde_json::json;
    use tempfile::NamedTempFile;

    use super::*;
    use crate::checkpoints::{Checkpoint, FileChange};
    use crate::log::record::{ChangeCause, Changes};

    fn line(title: &str) -> String {
        serde_json::to_string(&Record::sample("title", json!({"text": title}))).unwrap() + "\n"
    }

    fn log_of(bytes: impl AsRef<[u8]>) -> NamedTempFile {
        let log = NamedTempFile::new().unwrap();
        std::fs::write(&log, bytes).unwrap();
        log
    }

    #[test]
    fn a_type_is_found_wherever_a_line_has_it_and_not_in_its_text() {
        let written = Record::sample("title", json!({"text": "reordered"}));
        let reordered = json!({
            "id": written.id,
            "more": {"a": 1, "type": "other"},
            "text": "reordered",
            "ts": written.ts,
            "type": "title",
        });
        let log = log_of(line("\"archive\"") + &reordered.to_string() + "\r\n");
        let titles = backwards_among(log.path(), &["title"]).map(|record| title(&record));
        assert_eq!(Vec::from_iter(titles), ["reordered", "\"archive\""]);
        assert_eq!(backwards_among(log.path(), &["archive"]).count(), 0);
    }

    fn title(record: &Record) -> String {
        let Body::Title { text } = &record.body else { panic!("{record:?} is no title") };
        text.clone()
    }

    fn titles(contents: &LogContents) -> Vec<String> {
        contents.records.iter().map(|record| title(record)).collect()
    }

    #[test]
    fn damaged_lines_are_named_and_the_records_around_them_kept() {
        let bytes = [
            BYTE_ORDER_MARK,
            line("a").as_bytes(),
            b"\0\0\xff\n",
            b" \r\n",
            line("b").replace('\n', "\r\n").as_bytes(),
            line("lost").replace("title", "unheard_of").as_bytes(),
            line("c").as_bytes(),
        ]
        .concat();
        let log = log_of(&bytes);
        let contents = read(log.path()).unwrap();
        assert_eq!(titles(&contents), ["a", "b", "c"]);
        assert_eq!(contents.damaged_lines, [2, 5]);
        assert_eq!(contents.fragment, 0);
        assert_eq!(contents.end, bytes.len() as u64);
        assert_eq!(
            contents.warning(Path::new("log")).unwrap(),
            "log: line 2 and 1 more are damaged or cut short, and were skipped"
        );
        let from_the_end: Vec<String> = backwards(log.path()).map(|it| title(&it)).collect();
        assert_eq!(from_the_end, ["c", "b", "a"]);
    }

    #[test]
    fn a_last_line_is_a_fragment_until_its_record_is_whole() {
        let last = line("b");
        for length in 1..last.len() - 1 {
            let contents = read(log_of(line("a") + &last[..length]).path()).unwrap();
            assert_eq!(titles(&contents), ["a"]);
            assert_eq!(contents.fragment, length as u64);
        }
        let contents = read(log_of(line("a") + last.trim_end()).path()).unwrap();
        assert_eq!(titles(&contents), ["a", "b"]);
        assert_eq!(contents.warning(Path::new("log")), None);
    }

    #[test]
    fn a_newer_format_is_refused_even_if_its_header_cannot_be_read() {
        let newer = FORMAT + 1;
        let readable = Record::sample("continued", json!({"format": newer}));
        for header in [json!(readable), json!({"format": newer, "kind": "new"})] {
            let error = read(log_of(format!("{}{header}\n", line("a"))).path()).unwrap_err();
            assert!(format!("{error:#}").contains("a newer crab wrote it"), "{error:#}");
        }
    }

    #[test]
    fn a_tail_starts_at_a_whole_line_and_meets_what_lies_before_it() {
        let all: Vec<String> = (0..300).map(|n| format!("{n:01000}")).collect();
        let log = log_of(all.iter().map(|title| line(title)).collect::<String>());
        let tail = read_tail(log.path(), 100).unwrap();
        assert_eq!(tail.records.len(), 100);
        assert_eq!(tail.warning(log.path()), None);
        let head = read_range(log.path(), 0..tail.start).unwrap();
        assert_eq!([titles(&head), titles(&tail)].concat(), all);
    }

    #[test]
    fn reading_backwards_takes_lines_longer_than_a_block() {
        let long = "x".repeat(5 * FIRST_BLOCK_BYTES);
        let log = log_of(line("a") + &line(&long) + &line("c"));
        let from_the_end: Vec<String> = backwards(log.path()).map(|it| title(&it)).collect();
        assert_eq!(from_the_end, ["c", &long, "a"]);
    }

    #[test]
    fn a_record_of_very_many_files_is_read_whole_or_skimmed() {
        let record_of = |count| {
            let files = (0..count).map(|n| FileChange::new(format!("f{n}"), None, None)).collect();
            let checkpoint = Checkpoint { files, command: Some("mv".into()), ..Default::default() };
            let cause = ChangeCause::Tool;
            let changes = Changes {
                cause,
                work_tree: None,
                undoes: None,
                landed: None,
                is_accepted: false,
                checkpoint,
            };
            Record::new(None, Body::Changes(changes.into()))
        };
        let record = record_of(10_000);
        let line = serde_json::to_vec(&record).unwrap();
        assert_eq!(parse_long_list(&line, FileLists::Kept), Some(record));
        assert_eq!(parse_long_list(&line, FileLists::MayBeEmpty).unwrap().body, record_of(0).body);
    }
}
