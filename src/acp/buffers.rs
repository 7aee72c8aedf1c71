//! Finds out which files the editor holds unsaved.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use agent_client_protocol_schema::v1::{ReadTextFileRequest, ReadTextFileResponse};
use bstr::ByteSlice;

use super::peer::Peer;
use crate::change::{Location, Text, Version};
use crate::protocol::Answer;
use crate::sys::lock;
use crate::text::sha256;

#[derive(Clone, Default)]
pub struct Buffers {
    /// Each is a file and the hash of a text that it has had on disk. An editor takes a moment to
    /// reload.
    once_saved: Arc<Mutex<HashSet<(PathBuf, String)>>>,
}

impl Buffers {
    /// A file that the editor cannot read is one that it does not hold.
    pub async fn check(
        self,
        peer: Peer,
        session: String,
        files: Vec<(Location, Version)>,
    ) -> Answer {
        let mut unsaved = Vec::new();
        for (location, on_disk) in files {
            let on_disk = &Text::of(&on_disk).bytes;
            let key = |text: &[u8]| (location.path.clone(), fingerprint(text, on_disk.is_utf8()));
            lock(&self.once_saved).insert(key(on_disk));
            let request = ReadTextFileRequest::new(session.clone(), &location.path);
            let held = peer.ask::<ReadTextFileResponse>("fs/read_text_file", request).await;
            if held.is_some_and(|it| !lock(&self.once_saved).contains(&key(it.content.as_bytes())))
            {
                unsaved.push(location);
            }
        }
        Answer::Unsaved(unsaved)
    }
}

/// Editors drop a byte-order mark and the last newline, change line endings, and guess at other
/// encodings.
fn fingerprint(text: &[u8], is_utf8: bool) -> String {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let kept = text.iter().filter(|&&byte| byte != b'\r' && (is_utf8 || byte.is_ascii()));
    let text: Vec<u8> = kept.copied().collect();
    sha256(text.strip_suffix(b"\n").unwrap_or(&text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_an_editor_does_on_loading_is_no_change() {
        assert_eq!(fingerprint("\u{feff}a\r\nb\r\n".as_bytes(), true), fingerprint(b"a\nb", true));
        assert_eq!(fingerprint(b"caf\xe9", false), fingerprint("café".as_bytes(), false));
        assert_ne!(fingerprint("cafè".as_bytes(), true), fingerprint("café".as_bytes(), true));
        assert_ne!(fingerprint(b"a\n\n", true), fingerprint(b"a\n", true));
    }
}
