//! Finds out which files the editor holds unsaved.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use agent_client_protocol_schema::v1::{ReadTextFileRequest, ReadTextFileResponse};
use anyhow::Result;
use bstr::ByteSlice;

use super::peer::Peer;
use crate::change::{Location, Text, Version};
use crate::checkpoints::Contents;
use crate::log::{self, Body};
use crate::project::Project;
use crate::protocol::Answer;
use crate::sys::lock;
use crate::text::sha256;

#[derive(Clone)]
pub struct Buffers {
    project: Project,
    /// Each is a file and the hash of a text that it has had on disk. An editor takes a moment to
    /// reload, and some never do.
    once_saved: Arc<Mutex<HashSet<(PathBuf, String)>>>,
}

impl Buffers {
    pub fn new(project: Project) -> Self {
        Self { project, once_saved: Arc::default() }
    }

    /// A file that the editor cannot read is one that it does not hold.
    pub async fn check(
        self,
        peer: Peer,
        session: String,
        files: Vec<(Location, Version)>,
    ) -> Answer {
        let mut unsaved = Vec::new();
        for (location, on_disk) in files {
            let path = &location.path;
            let on_disk = &Text::of(&on_disk).bytes;
            let is_utf8 = on_disk.is_utf8();
            lock(&self.once_saved).insert((path.clone(), fingerprint(on_disk, is_utf8)));
            let request = ReadTextFileRequest::new(session.clone(), path);
            let held = peer.ask::<ReadTextFileResponse>("fs/read_text_file", request).await;
            let Some(held) = held else { continue };
            let key = (path.clone(), fingerprint(held.content.as_bytes(), is_utf8));
            if !lock(&self.once_saved).contains(&key) {
                let buffers = self.clone();
                let session = session.clone();
                let path = path.clone();
                let recalling = move || buffers.recall(&session, &path, is_utf8);
                tokio::task::spawn_blocking(recalling).await.ok();
            }
            if !lock(&self.once_saved).contains(&key) {
                unsaved.push(location);
            }
        }
        Answer::Unsaved(unsaved)
    }

    /// Learns what the file has held on either side of each of the session's checkpoints. A buffer
    /// that a command has left behind is stale, and has nothing to lose. This blocks.
    fn recall(&self, session: &str, path: &Path, is_utf8: bool) -> Result<()> {
        let name = self.project.name_of(path);
        let mut versions = Vec::new();
        log::visit(&self.project.log_of(session), 0..u64::MAX, |record, _| {
            let Body::Changes(changes) = record.body else { return };
            for file in changes.checkpoint.files.iter().filter(|file| file.path == name) {
                versions.extend([file.before.clone(), file.after.clone()]);
            }
        })?;
        if versions.is_empty() {
            return Ok(());
        }
        let contents = Contents::open(&self.project)?;
        for version in versions.iter().filter_map(|saved| contents.of(saved).ok()) {
            let hash = fingerprint(&Text::of(&version).bytes, is_utf8);
            lock(&self.once_saved).insert((path.into(), hash));
        }
        Ok(())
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
