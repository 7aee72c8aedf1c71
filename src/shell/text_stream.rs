//! Turns a process's bytes into text as they arrive: decoded, without escape codes, and masked.

use anstream::adapter::StripStr;
use encoding_rs::Decoder;

use crate::secrets::{Author, Secrets, StreamMask};

pub struct TextStream {
    decoder: Decoder,
    stripper: StripStr,
    mask: StreamMask,
}

impl TextStream {
    pub fn new(secrets: &Secrets, author: Author) -> Self {
        let decoder = encoding_rs::UTF_8.new_decoder_without_bom_handling();
        Self { decoder, stripper: StripStr::new(), mask: secrets.stream(author) }
    }

    pub fn push(&mut self, bytes: &[u8]) -> String {
        let plain = self.plain(bytes, false);
        self.mask.push(&plain)
    }

    /// The text that was being held back. The stream then starts afresh.
    pub fn finish(&mut self) -> String {
        let plain = self.plain(&[], true);
        self.decoder = encoding_rs::UTF_8.new_decoder_without_bom_handling();
        self.mask.push(&plain) + &self.mask.finish()
    }

    /// The codes go before the masking, because `grep --color` puts them in the middle of a key.
    fn plain(&mut self, bytes: &[u8], is_last: bool) -> String {
        let mut text = String::with_capacity(bytes.len() * 3 + 16);
        _ = self.decoder.decode_to_string(bytes, &mut text, is_last);
        let plain = self.stripper.strip_next(&text).collect();
        // A code that is never closed must not swallow all that follows it.
        if text.rsplit_once('\n').is_some_and(|(_, last_line)| !last_line.contains('\x1b')) {
            self.stripper = StripStr::new();
        }
        plain
    }
}
