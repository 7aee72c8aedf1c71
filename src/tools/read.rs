use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use serde::Deserialize;

use super::{Look, Output, Sight, clipped_line};
use crate::message::ToolSpec;
use crate::session::Seen;
use crate::text::figures;
use crate::workspace::{Attachments, Location, files};

const MAX_LINES: usize = 2_000;
const MAX_BYTES: usize = 50_000;
const MAX_LINE_BYTES: usize = 2_000;

pub fn spec() -> ToolSpec {
    let description = format!(
        "Read a text file, with line numbers, or an image. Gives at most {MAX_LINES} lines, from line `offset`."
    );
    super::spec(
        "read",
        description,
        &[("path", "string"), ("offset?", "integer"), ("limit?", "integer")],
    )
}

#[derive(Default, Deserialize)]
pub struct Read {
    path: String,
    offset: Option<usize>,
    limit: Option<usize>,
}

impl Look for Read {
    fn path(&self) -> &str {
        &self.path
    }

    fn run(&self, at: &Location, sight: &Sight) -> Result<Output> {
        let name = &at.shown;
        ensure!(!at.path.is_dir(), "{name} is a folder; list it with glob");
        let bytes = files::read(&at.path).with_context(|| format!("cannot read {name}"))?;
        let bytes = bytes.with_context(|| format!("there is no file {name}"))?;
        let size = figures::size(bytes.len() as u64);
        let mut output = if Attachments::media_type(&bytes).is_some() {
            let mut output = Output::ok(format!("The image {name}."), format!("image, {size}"));
            output.content.images.push(sight.project.attachments().store(name, &bytes)?);
            output
        } else {
            ensure!(!files::is_binary(&bytes), "{name} is a binary file of {size}");
            self.numbered_lines(bytes.strip_prefix(files::BYTE_ORDER_MARK).unwrap_or(&bytes))?
        };
        output.seen = Some(Seen::of(&at.path, &bytes));
        Ok(output)
    }
}

impl Read {
    fn numbered_lines(&self, bytes: &[u8]) -> Result<Output> {
        let total = bytes.lines().count();
        if total == 0 {
            return Ok(Output::ok("(The file is empty.)", "empty"));
        }
        let first = self.offset.unwrap_or(1).max(1);
        ensure!(
            first <= total,
            "offset {first} is past the end: the file has {}",
            figures::plural(total as u64, "line")
        );
        let limit = self.limit.filter(|&limit| limit > 0).unwrap_or(MAX_LINES).min(MAX_LINES);
        let (mut text, mut next) = (String::new(), first);
        for line in bytes.lines().skip(first - 1).take(limit) {
            if text.len() >= MAX_BYTES {
                break;
            }
            text += &format!("{next}\t{}\n", clipped_line(line, MAX_LINE_BYTES));
            next += 1;
        }
        if next <= total {
            text +=
                &format!("[Lines {first}-{} of {total}. Read on with offset {next}.]", next - 1);
        }
        Ok(Output::ok(text, figures::plural((next - first) as u64, "line")))
    }
}
