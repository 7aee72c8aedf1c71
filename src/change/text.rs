//! A file's bytes, addressed by line.

use std::ops::Range;
use std::sync::Arc;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

/// A file at one moment. `None` if it does not exist then.
pub type Version = Option<Arc<Text>>;

/// Lines end at LF alone and keep their endings, so they always add up to the bytes.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Content")]
pub struct Text {
    #[serde(with = "crate::text::encoded")]
    pub bytes: Vec<u8>,
    /// Where each line starts, and then the end.
    #[serde(skip)]
    bounds: Vec<usize>,
    #[serde(skip)]
    pub is_binary: bool,
    #[serde(skip)]
    pub is_all_crlf: bool,
    /// It is a symbolic link, and the bytes are its target.
    pub is_link: bool,
}

/// The part of a text from which the rest is worked out.
#[derive(Deserialize)]
struct Content {
    #[serde(with = "crate::text::encoded")]
    bytes: Vec<u8>,
    is_link: bool,
}

impl From<Content> for Text {
    fn from(Content { bytes, is_link }: Content) -> Self {
        let mut bounds: Vec<usize> =
            [0].into_iter().chain(bytes.find_iter("\n").map(|at| at + 1)).collect();
        let is_all_crlf =
            bounds.len() > 1 && bounds[1..].iter().all(|&end| bytes[..end].ends_with(b"\r\n"));
        if bounds.last() != Some(&bytes.len()) {
            bounds.push(bytes.len());
        }
        Self { is_binary: is_binary(&bytes), is_all_crlf, is_link, bytes, bounds }
    }
}

impl Text {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Arc<Self> {
        Arc::new(Content { bytes: bytes.into(), is_link: false }.into())
    }

    pub fn link(target: Vec<u8>) -> Arc<Self> {
        Arc::new(Content { bytes: target, is_link: true }.into())
    }

    /// A file that does not exist has no lines.
    pub fn of(version: &Version) -> &Self {
        static EMPTY: std::sync::LazyLock<Arc<Text>> = std::sync::LazyLock::new(|| Text::new(""));
        version.as_ref().unwrap_or(&EMPTY)
    }

    /// Whether it can be compared and merged line by line.
    pub fn goes_by_line(&self) -> bool {
        !self.is_binary && !self.is_link
    }

    pub fn line_count(&self) -> usize {
        self.bounds.len() - 1
    }

    pub fn line(&self, index: usize) -> &[u8] {
        self.span(index..index + 1)
    }

    pub fn span(&self, lines: Range<usize>) -> &[u8] {
        &self.bytes[self.bounds[lines.start]..self.bounds[lines.end]]
    }

    pub fn lines(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.line_count()).map(|index| self.line(index))
    }
}

pub fn is_binary(bytes: &[u8]) -> bool {
    bytes.iter().take(8_000).any(|&byte| byte == 0)
}
