//! A command's output in bounded memory: its head and tail, and the rest in a file.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use super::job_log::JobLog;
use super::output_files::OutputFiles;
use super::text_stream::TextStream;
use crate::message::OMITTED;
use crate::output::MAX_OUTPUT_BYTES;
use crate::secrets::Author;
use crate::text::figures;

const HEAD_BYTES: usize = MAX_OUTPUT_BYTES / 3;
const TAIL_BYTES: usize = MAX_OUTPUT_BYTES - HEAD_BYTES;
const LATEST_BYTES: usize = 4_000;
const MAX_FILE_BYTES: u64 = OutputFiles::MAX_FILE_BYTES;

pub struct Capture {
    stream: TextStream,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    total: u64,
    files: OutputFiles,
    /// Made once there is more output than the model is sent.
    file: Option<io::Result<(File, PathBuf)>>,
}

impl Capture {
    pub fn new(files: OutputFiles, author: Author) -> Self {
        Self {
            stream: TextStream::new(&files.secrets, author),
            head: Vec::new(),
            tail: VecDeque::new(),
            total: 0,
            files,
            file: None,
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let text = self.stream.push(bytes);
        self.keep(text.as_bytes());
    }

    fn keep(&mut self, bytes: &[u8]) {
        if self.file.is_none() && self.total as usize + bytes.len() > MAX_OUTPUT_BYTES {
            self.file = Some(self.start_file());
        }
        let room = MAX_FILE_BYTES.saturating_sub(self.total) as usize;
        if let Some(Ok((file, _))) = &mut self.file
            && let Err(error) = file.write_all(&bytes[..bytes.len().min(room)])
        {
            self.file = Some(Err(error));
        }
        self.total += bytes.len() as u64;
        let (head, tail) = bytes.split_at(bytes.len().min(HEAD_BYTES - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend(tail);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
    }

    pub fn latest(&self) -> String {
        let kept = self.head.iter().chain(&self.tail);
        clean(
            &kept
                .skip((self.head.len() + self.tail.len()).saturating_sub(LATEST_BYTES))
                .copied()
                .collect::<Vec<_>>(),
        )
    }

    /// The rest of the output goes on in a file, after what there has been so far.
    pub fn into_job_log(mut self) -> io::Result<JobLog> {
        let (file, path) = self.file.take().unwrap_or_else(|| self.start_file())?;
        Ok(JobLog::new(file, path, self.total.min(MAX_FILE_BYTES), self.stream))
    }

    fn start_file(&mut self) -> io::Result<(File, PathBuf)> {
        let (mut file, path) = self.files.create()?;
        file.write_all(&[&self.head, &*self.tail.make_contiguous()].concat())?;
        Ok((file, path))
    }

    pub fn text(&mut self) -> String {
        let rest = self.stream.finish();
        self.keep(rest.as_bytes());
        let tail = self.tail.make_contiguous();
        let omitted = self.total - (self.head.len() + tail.len()) as u64;
        if omitted == 0 {
            return clean(&[&self.head, &*tail].concat());
        }
        let rest = match &self.file {
            Some(Ok((_, path))) if self.total > MAX_FILE_BYTES => {
                format!("The first {} are in {}", figures::size(MAX_FILE_BYTES), path.display())
            }
            Some(Ok((_, path))) => format!("The whole output is in {}", path.display()),
            Some(Err(error)) => format!("They could not be saved: {error}"),
            None => String::new(),
        };
        format!("{}\n[{omitted}{OMITTED}{rest}]\n{}", clean(&self.head), clean(tail))
    }
}

/// Text as a terminal would leave it: with only the last state of a progress bar.
pub(super) fn clean(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    let lines = text
        .split('\n')
        .map(|line| line.rsplit('\r').find(|state| !state.is_empty()).unwrap_or(""));
    lines.collect::<Vec<_>>().join("\n")
}
