use anyhow::Result;
use bstr::ByteSlice;
use serde::Deserialize;

use super::Change;
use crate::config::Secrets;
use crate::message::ToolSpec;
use crate::workspace::Location;
use crate::workspace::files::BYTE_ORDER_MARK;

pub fn spec() -> ToolSpec {
    let description =
        "Create a file, with its folders, or replace all of one. For part of a file use edit.";
    super::spec("write", description, &[("path", "string"), ("content", "string")])
}

#[derive(Deserialize)]
pub struct Write {
    path: String,
    content: String,
}

impl Change for Write {
    fn path(&self) -> &str {
        &self.path
    }

    fn is_blind(&self) -> bool {
        true
    }

    /// The model sees neither a byte-order mark nor CRs, so a file keeps those that it has.
    fn rewrite(&self, _: &Location, current: Option<&[u8]>, _: &Secrets) -> Result<Vec<u8>> {
        let (current, content) = (current.unwrap_or_default(), self.content.as_bytes());
        let needs_mark =
            current.starts_with(BYTE_ORDER_MARK) && !content.starts_with(BYTE_ORDER_MARK);
        let is_mostly_crlf =
            current.find_iter("\r\n").count() * 2 > current.find_iter("\n").count();
        let ending = if is_mostly_crlf && !content.contains(&b'\r') { "\r\n" } else { "\n" };
        Ok([if needs_mark { BYTE_ORDER_MARK } else { b"" }, &content.replace("\n", ending)]
            .concat())
    }
}
