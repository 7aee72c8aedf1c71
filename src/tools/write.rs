use anyhow::Result;
use bstr::ByteSlice;
use serde::Deserialize;

use super::given::Given;
use super::{Context, FileEdit, Means, Plan, Tool, arguments};
use crate::change::Location;
use crate::config::{ToolFacts, ToolKind};
use crate::message::{ToolCall, ToolSpec};
use crate::secrets::Secrets;
use crate::sys::BYTE_ORDER_MARK;

pub struct Write;

impl Tool for Write {
    fn facts(&self) -> ToolFacts {
        ToolFacts { name: "write", kind: ToolKind::Edit, subject: "path" }
    }

    fn spec(&self) -> ToolSpec {
        let description =
            "Create a file, with its folders, or replace all of one. For part of a file use edit.";
        arguments::spec(
            self.facts().name,
            description,
            &[("path", "string"), ("content", "string")],
        )
    }

    fn is_offered(&self, means: Means) -> bool {
        !means.writes_patches
    }

    fn take_up(&self, given: &mut Given, context: &Context) -> Result<()> {
        given.take_up_path(context.moved_to.as_deref())?;
        given.rename(&["contents", "file_text", "text"], "content")
    }

    fn plan(&self, call: &ToolCall, _: &Context) -> Result<Plan> {
        Ok(Plan::Edit(Box::new(arguments::parse::<WholeFile>(call)?)))
    }
}

#[derive(Deserialize)]
pub struct WholeFile {
    pub path: String,
    pub content: String,
}

impl FileEdit for WholeFile {
    fn path(&self) -> &str {
        &self.path
    }

    fn is_blind(&self) -> bool {
        true
    }

    /// The model sees neither a byte-order mark nor CRs, so a file keeps those that it has.
    fn rewrite(&self, _: &Location, current: Option<&[u8]>, _: &Secrets) -> Result<Vec<u8>> {
        let current = current.unwrap_or_default();
        let content = self.content.as_bytes();
        let needs_mark =
            current.starts_with(BYTE_ORDER_MARK) && !content.starts_with(BYTE_ORDER_MARK);
        let is_mostly_crlf =
            current.find_iter("\r\n").count() * 2 > current.find_iter("\n").count();
        let ending = if is_mostly_crlf && !content.contains(&b'\r') { "\r\n" } else { "\n" };
        Ok([if needs_mark { BYTE_ORDER_MARK } else { b"" }, &content.replace("\n", ending)]
            .concat())
    }
}
