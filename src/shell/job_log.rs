//! The file with a job's output.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::capture::clean;
use super::output_files::OutputFiles;
use super::text_stream::TextStream;

const LAST_BYTES: u64 = 3_000;
const LAST_LINES: usize = 30;

/// A full file starts again, so that the latest output is always there.
pub struct JobLog {
    pub path: PathBuf,
    file: File,
    length: u64,
    stream: TextStream,
}

impl JobLog {
    pub fn new(file: File, path: PathBuf, length: u64, stream: TextStream) -> Self {
        Self { path, file, length, stream }
    }

    /// A full disk must not stop the job.
    pub fn push(&mut self, bytes: &[u8]) {
        let mut text: Vec<u8> = self.stream.push(bytes).into();
        if self.length + text.len() as u64 > OutputFiles::MAX_FILE_BYTES {
            self.file.set_len(0).and_then(|()| self.file.rewind()).ok();
            text.splice(..0, *b"[earlier output was dropped]\n");
            self.length = 0;
        }
        self.length += text.len() as u64;
        self.file.write_all(&text).ok();
    }
}

/// Returns the end of a job's output, which has been masked as it was written.
pub fn last_lines(output: &Path) -> String {
    let mut bytes = Vec::new();
    if let Ok(mut file) = File::open(output) {
        file.seek(SeekFrom::End(-(LAST_BYTES as i64))).ok();
        file.take(LAST_BYTES).read_to_end(&mut bytes).ok();
    }
    let text = clean(&bytes);
    let lines: Vec<&str> = text.trim().lines().collect();
    lines[lines.len().saturating_sub(LAST_LINES)..].join("\n")
}
