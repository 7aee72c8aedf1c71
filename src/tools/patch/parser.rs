//! Reads a patch's text.

use std::iter::Peekable;

use anyhow::{Result, bail, ensure};

use crate::message::PATCH_HEADINGS;
use crate::text::excerpt;

pub const BEGIN: &str = "*** Begin Patch";
pub const END: &str = "*** End Patch";
const MOVE_TO: &str = "*** Move to:";
const END_OF_FILE: &str = "*** End of File";
const NO_NEWLINE: &str = "\\ No newline at end of file";
const MOST_FILES: usize = 1_000;

pub enum Section<'a> {
    Add { path: &'a str, content: String },
    Delete { path: &'a str },
    Update { path: &'a str, move_to: Option<&'a str>, chunks: Vec<Chunk> },
}

/// One part of an update.
#[derive(Default)]
pub struct Chunk {
    /// It comes at or after each of these lines in turn.
    pub anchors: Vec<String>,
    pub lines: Vec<(Sign, String)>,
    pub is_at_end: bool,
    /// A unified diff's heading has the number of its first old line, and may have a remark.
    pub line: Option<usize>,
    pub remark: Option<String>,
    /// It says whether the file is to end with a newline.
    pub has_last_newline: Option<bool>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sign {
    Kept,
    Removed,
    Added,
}

pub fn parse(text: &str) -> Result<Vec<Section<'_>>> {
    let mut lines = body_of(text)?.into_iter().peekable();
    let [add, delete, update] = PATCH_HEADINGS;
    let mut sections = Vec::new();
    while let Some(line) = lines.next() {
        if let Some(path) = path_after(add, line)? {
            sections.push(Section::Add { path, content: content_of(path, &mut lines)? });
        } else if let Some(path) = path_after(delete, line)? {
            sections.push(Section::Delete { path });
        } else if let Some(path) = path_after(update, line)? {
            let moving = lines.next_if(|line| line.starts_with(MOVE_TO));
            let move_to = path_after(MOVE_TO, moving.unwrap_or_default())?;
            let chunks = chunks_of(path, &mut lines)?;
            ensure!(move_to.is_some() || !chunks.is_empty(), "the update of {path} has no lines");
            sections.push(Section::Update { path, move_to, chunks });
        } else if !line.trim().is_empty() {
            bail!(
                "`{}` starts no file; write `{add} PATH`, `{delete} PATH` or `{update} PATH`",
                excerpt(line, 80)
            );
        }
        ensure!(sections.len() <= MOST_FILES, "a patch can have up to {MOST_FILES} files");
    }
    ensure!(!sections.is_empty(), "the patch names no file");
    Ok(sections)
}

/// Returns the lines between the markers. Some models put a fence or a here-document round those.
fn body_of(text: &str) -> Result<Vec<&str>> {
    let is_wrapping = |line: &&str| {
        let line = line.trim();
        line.is_empty() || line.starts_with("```") || line.contains("<<") || line == "EOF"
    };
    let mut lines: Vec<&str> = text.lines().skip_while(is_wrapping).collect();
    ensure!(lines.first().map(|it| it.trim()) == Some(BEGIN), "a patch starts with `{BEGIN}`");
    while lines.pop_if(|line| is_wrapping(&&**line)).is_some() {}
    ensure!(
        lines.pop().map(str::trim) == Some(END),
        "a patch ends with `{END}`, and this one may have been cut off"
    );
    lines.remove(0);
    Ok(lines)
}

fn path_after<'a>(heading: &str, line: &'a str) -> Result<Option<&'a str>> {
    let Some(path) = line.strip_prefix(heading).map(str::trim) else { return Ok(None) };
    ensure!(!path.is_empty(), "`{heading}` needs a path");
    Ok(Some(path))
}

/// Takes a file's lines, but for any blank ones that only part it from the next.
fn lines_of_file<'a>(lines: &mut Peekable<impl Iterator<Item = &'a str>>) -> Vec<&'a str> {
    let is_own = |line: &&str| !PATCH_HEADINGS.iter().any(|heading| line.starts_with(heading));
    let mut own: Vec<&str> = std::iter::from_fn(|| lines.next_if(is_own)).collect();
    while own.pop_if(|line| line.is_empty()).is_some() {}
    own
}

fn content_of<'a>(
    path: &str,
    lines: &mut Peekable<impl Iterator<Item = &'a str>>,
) -> Result<String> {
    let mut content = String::new();
    for line in lines_of_file(lines) {
        match line.strip_prefix('+') {
            Some(text) => content.extend([text, "\n"]),
            None if line.is_empty() => content.push('\n'),
            None if line == NO_NEWLINE => content.truncate(content.len().saturating_sub(1)),
            None if line.trim_end() == END_OF_FILE => {}
            None => bail!("each line of the new {path} starts with +, but not `{}`", brief(line)),
        }
    }
    Ok(content)
}

fn chunks_of<'a>(
    path: &str,
    lines: &mut Peekable<impl Iterator<Item = &'a str>>,
) -> Result<Vec<Chunk>> {
    let mut chunks = Vec::new();
    let mut chunk = Chunk::default();
    for line in lines_of_file(lines) {
        if let Some(heading) = line.strip_prefix("@@") {
            if !chunk.lines.is_empty() {
                chunks.push(std::mem::take(&mut chunk));
            }
            chunk.take_heading(heading);
        } else if line.trim_end() == END_OF_FILE {
            chunk.is_at_end = true;
        } else if line == NO_NEWLINE {
            let is_of_old_text = chunk.lines.last().is_some_and(|it| it.0 == Sign::Removed);
            chunk.has_last_newline = Some(is_of_old_text && chunk.has_last_newline != Some(false));
            chunk.is_at_end = true;
        } else {
            let sign = match line.bytes().next() {
                None | Some(b' ') => Sign::Kept,
                Some(b'-') => Sign::Removed,
                Some(b'+') => Sign::Added,
                _ => bail!(
                    "each line of the update of {path} starts with a space, - or +, but not `{}`",
                    brief(line)
                ),
            };
            chunk.lines.push((sign, line.get(1..).unwrap_or_default().into()));
        }
    }
    if !chunk.lines.is_empty() {
        chunks.push(chunk);
    }
    Ok(chunks)
}

impl Chunk {
    fn take_heading(&mut self, heading: &str) {
        let heading = heading.trim();
        let digits = heading.strip_prefix('-').and_then(|it| it.split([',', ' ']).next());
        if let Some(line) = digits.and_then(|digits| digits.parse().ok()) {
            let remark = heading.split_once("@@").map(|(_, remark)| remark.trim());
            self.line = Some(line);
            self.remark = remark.filter(|remark| !remark.is_empty()).map(String::from);
        } else {
            let anchor = heading.trim_end_matches("@@").trim_end();
            if !anchor.is_empty() {
                self.anchors.push(anchor.into());
            }
        }
    }
}

fn brief(line: &str) -> String {
    excerpt(line, 80)
}
