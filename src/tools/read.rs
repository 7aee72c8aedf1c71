use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use bstr::ByteSlice;
use encoding_rs::{Encoding, UTF_8};
use serde::Deserialize;

use super::given::Given;
use super::reading::{self, Query, clipped_line};
use super::walk::Results;
use super::{Context, Plan, Tool, arguments};
use crate::change::{Location, is_binary};
use crate::config::{ToolFacts, ToolKind};
use crate::foreign::with_folders;
use crate::message::{Flaw, Seen, ToolCall, ToolSpec};
use crate::output::Output;
use crate::project::{Attachments, Folder};
use crate::secrets::Secrets;
use crate::sys;
use crate::text::{figures, likely_meant};

const MAX_LINES: usize = 2_000;
const MOST_NEIGHBOURS: usize = 10_000;
const MOST_ENTRIES: usize = 500;
const MAX_BYTES: usize = 50_000;
const MAX_LINE_BYTES: usize = 2_000;

pub struct Read;

impl Tool for Read {
    fn facts(&self) -> ToolFacts {
        ToolFacts { name: "read", kind: ToolKind::Read, subject: "path" }
    }

    fn spec(&self) -> ToolSpec {
        let description = format!(
            "Read a text file, with line numbers, or an image. Gives at most {MAX_LINES} lines, \
             from line `offset`."
        );
        arguments::spec(
            self.facts().name,
            description,
            &[("path", "string"), ("offset?", "integer"), ("limit?", "integer")],
        )
    }

    fn take_up(&self, given: &mut Given, context: &Context) -> Result<()> {
        given.take_up_path(context.moved_to.as_deref())?;
        given.rename(&["start_line", "line_start"], "offset")?;
        if let Some(last) = given.get("end_line").and_then(|it| it.as_u64()) {
            let first = given.get("offset").and_then(|it| it.as_u64()).unwrap_or(1).max(1);
            ensure!(first <= last, "`end_line` comes before the first line");
            given.take("end_line");
            given.add("limit", (last - first + 1).into(), "end_line")?;
        }
        Ok(())
    }

    fn plan(&self, call: &ToolCall, context: &Context) -> Result<Plan> {
        Ok(reading::plan(call, arguments::parse::<Lines>(call)?, context))
    }
}

#[derive(Default, Deserialize)]
pub struct Lines {
    path: String,
    offset: Option<usize>,
    limit: Option<usize>,
}

impl Query for Lines {
    fn path(&self) -> &str {
        &self.path
    }

    fn answer(&self, at: &Location, context: &Context) -> Result<Output> {
        let name = &at.shown;
        if at.path.is_dir() {
            return self.entries(at, context);
        }
        let bytes = sys::read(&at.path).with_context(|| format!("cannot read {name}"))?;
        let bytes = bytes.with_context(|| match near_name(at, context) {
            Some(near) => format!("there is no file {name}, but there is {near}"),
            None => format!("there is no file {name}"),
        })?;
        context.look_at(&at.path);
        let size = figures::size(bytes.len() as u64);
        let seen = context.project.seen(&at.path, &bytes);
        if Attachments::media_type(&bytes).is_some() {
            let mut output = Output::ok(format!("The image {name}."), format!("image, {size}"));
            output.content.images.push(context.project.attachments().store(name, &bytes)?);
            return Ok(Output { seen: vec![seen], ..output });
        }
        if let Some((encoding, _)) = Encoding::for_bom(&bytes).filter(|(it, _)| *it != UTF_8)
            && let Some(text) = Some(encoding.decode(&bytes).0).filter(|text| !text.contains('\0'))
        {
            let seen = Seen { flaw: Some(Flaw::Undecodable), ..seen };
            let mut output = self.numbered_lines(text.as_bytes(), seen, &context.secrets)?;
            output.content.text +=
                &format!("[This file is {}, so change it only with a command.]", encoding.name());
            return Ok(output);
        }
        ensure!(!is_binary(&bytes), "{name} is a binary file of {size}");
        let text = bytes.strip_prefix(sys::BYTE_ORDER_MARK).unwrap_or(&bytes);
        if at.path.ends_with("SKILL.md")
            && let Ok(text) = text.to_str()
            && let filled = with_folders(text, &at.path, &context.project.root)
            && filled != text
        {
            let seen = Seen { flaw: Some(Flaw::FilledIn), ..seen };
            return self.numbered_lines(filled.as_bytes(), seen, &context.secrets);
        }
        self.numbered_lines(text, seen, &context.secrets)
    }
}

impl Lines {
    /// The lines count from 1, and both ends are included.
    pub fn within(lines: Option<[usize; 2]>) -> Self {
        let limit = lines.map(|[first, last]| last.saturating_sub(first).saturating_add(1));
        Self { offset: lines.map(|[first, _]| first), limit, ..Self::default() }
    }

    /// Lists one level of a folder.
    fn entries(&self, at: &Location, context: &Context) -> Result<Output> {
        let entries = Folder::at(&context.project, &at.path).entries();
        let limit = self.limit.filter(|&limit| limit > 0).unwrap_or(MOST_ENTRIES);
        let first = self.offset.unwrap_or(1).max(1);
        let mut results = Results::up_to(limit.min(MOST_ENTRIES)).after(first - 1);
        for entry in entries.with_context(|| format!("cannot list {}", at.shown))? {
            let slash = if entry.path.is_dir() { "/" } else { "" };
            let remark = if entry.is_ignored { " (ignored)" } else { "" };
            let is_hidden = context.unreadable.covering(&entry.path).is_some();
            if !is_hidden && !results.push(&format!("{}{slash}{remark}", entry.name.display())) {
                break;
            }
        }
        Ok(results.into_output("name", Vec::new))
    }

    fn numbered_lines(&self, bytes: &[u8], mut seen: Seen, secrets: &Secrets) -> Result<Output> {
        let total = bytes.lines().count();
        if total == 0 {
            return Ok(Output { seen: vec![seen], ..Output::ok("(The file is empty.)", "empty") });
        }
        let first = self.offset.unwrap_or(1).max(1);
        ensure!(
            first <= total,
            "offset {first} is past the end: the file has {}",
            figures::plural(total as u64, "line")
        );
        let limit = self.limit.filter(|&limit| limit > 0).unwrap_or(MAX_LINES).min(MAX_LINES);
        let mut text = String::new();
        let mut next = first;
        // A private key is known only as a whole.
        let masked = secrets.mask_bytes(bytes);
        for (line, shown) in bytes.lines().zip(masked.lines()).skip(first - 1).take(limit) {
            if text.len() >= MAX_BYTES {
                break;
            }
            text += &format!("{next}\t{}\n", clipped_line(shown, MAX_LINE_BYTES, secrets));
            seen.flaw = seen.flaw.or_else(|| flaw_in(line, shown));
            next += 1;
        }
        if !bytes.is_utf8() {
            text +=
                "[This file is not UTF-8, and each U+FFFD stands for bytes that you cannot see.]\n";
        }
        if next <= total {
            text +=
                &format!("[Lines {first}-{} of {total}. Read on with offset {next}.]", next - 1);
        }
        seen.lines = Some([first, next - 1, total]);
        let summary = figures::plural((next - first) as u64, "line");
        Ok(Output { seen: vec![seen], ..Output::ok(text, summary) })
    }
}

/// Returns a neighbour whose name looks much the same, and names any character in it that is hard
/// to see.
fn near_name(at: &Location, context: &Context) -> Option<String> {
    let plain = |name: &str| name.to_lowercase().replace(char::is_whitespace, " ");
    let entries = std::fs::read_dir(at.path.parent()?).ok()?.flatten().take(MOST_NEIGHBOURS);
    let readable = entries.filter(|entry| context.unreadable.covering(&entry.path()).is_none());
    let names: HashMap<String, String> =
        readable.flat_map(|it| it.file_name().into_string()).map(|it| (plain(&it), it)).collect();
    let near = &names
        [likely_meant(&plain(at.path.file_name()?.to_str()?), names.keys().map(String::as_str))?];
    let odd = near.chars().find(|c| c.is_whitespace() && *c != ' ');
    let remark = odd
        .map(|space| format!(", with U+{:04X} for a space", u32::from(space)))
        .unwrap_or_default();
    Some(Path::new(&at.shown).with_file_name(near).display().to_string() + &remark)
}

fn flaw_in(line: &[u8], shown: &[u8]) -> Option<Flaw> {
    if line != shown {
        Some(Flaw::Masked)
    } else if !line.is_utf8() {
        Some(Flaw::Undecodable)
    } else {
        (line.len() > MAX_LINE_BYTES).then_some(Flaw::Clipped)
    }
}
