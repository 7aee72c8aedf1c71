//! Cleans a response body into what eventsource-client can read without losing events.

use bstr::ByteSlice;
use serde_json::Value;

use super::accumulator::MAX_REPLY_BYTES;
use super::failure::{Failure, FailureKind};
use crate::text::figures;

const MAX_STREAM_BYTES: usize = 128_000_000;
pub const MAX_PAGE_BYTES: usize = 64_000;

/// Passes on whole, valid `data` lines and the blank lines that end their events.
#[derive(Default)]
pub struct LineFilter {
    partial: Vec<u8>,
    after_carriage_return: bool,
    /// Bytes of data in the event that is open.
    event_bytes: usize,
    total_bytes: usize,
    has_data: bool,
    /// What came instead of events, such as a proxy's page.
    other_text: String,
}

impl LineFilter {
    pub fn push(&mut self, mut chunk: &[u8]) -> Result<String, Failure> {
        self.total_bytes += chunk.len();
        let mut clean = String::new();
        while let Some(end) = chunk.find_byteset(b"\r\n") {
            let is_second_half = end == 0 && chunk[0] == b'\n' && self.after_carriage_return;
            if !is_second_half {
                self.partial.extend_from_slice(&chunk[..end]);
                self.end_line(&mut clean);
            }
            self.after_carriage_return = chunk[end] == b'\r';
            chunk = &chunk[end + 1..];
        }
        self.after_carriage_return &= chunk.is_empty();
        self.partial.extend_from_slice(chunk);
        let (part, limit) =
            if self.event_bytes + self.partial.len() + self.other_text.len() > MAX_REPLY_BYTES {
                ("an event", MAX_REPLY_BYTES)
            } else if self.total_bytes > MAX_STREAM_BYTES {
                ("the stream", MAX_STREAM_BYTES)
            } else if !self.has_data
                && self.other_text.len() > MAX_PAGE_BYTES
                && !self.other_text.starts_with('{')
            {
                return Err(Failure::not_a_stream(&self.other_text));
            } else {
                return Ok(clean);
            };
        let problem = format!("{part} is over the limit of {}", figures::size(limit as u64));
        Err(Failure::new(FailureKind::Permanent, problem))
    }

    /// Ends the last event, which servers often leave open and which may hold the usage.
    pub fn finish(&mut self) -> Result<String, Failure> {
        let mut clean = String::new();
        self.end_line(&mut clean);
        self.end_line(&mut clean);
        if self.has_data || self.other_text.trim().is_empty() {
            return Ok(clean);
        }
        // Some servers and proxies answer a request for a stream with the whole reply.
        let whole: Value = serde_json::from_str(&self.other_text).unwrap_or_default();
        let is_reply = whole["choices"][0]["message"].is_object()
            || whole["type"] == "message"
            || whole["output"].is_array();
        if is_reply && whole["error"].is_null() {
            Ok(format!("data: {whole}\n\n"))
        } else {
            Err(Failure::not_a_stream(&self.other_text))
        }
    }

    fn end_line(&mut self, clean: &mut String) {
        let line = String::from_utf8_lossy(&self.partial);
        let line = line.trim_start_matches('\u{feff}');
        if line.is_empty() {
            if std::mem::take(&mut self.event_bytes) > 0 {
                clean.push('\n');
            }
        } else if line.starts_with("data:") {
            clean.extend([line, "\n"]);
            self.event_bytes += line.len();
            self.has_data = true;
        } else if self.has_data {
            // An error written into the stream with no framing, or under a field of its own.
            let bare = line.strip_prefix("error:").map(|error| format!("{{\"error\":{error}}}"));
            if let Some(frame) = bare.or(line.starts_with("{\"error\"").then(|| line.into())) {
                clean.extend(["data: ", &frame, "\n\n"]);
            }
        } else if ![":", "event:", "id:", "retry:"].iter().any(|field| line.starts_with(field)) {
            self.other_text.extend([line, "\n"]);
        }
        self.partial.clear();
    }
}
