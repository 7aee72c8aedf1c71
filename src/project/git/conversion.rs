//! Turns a file's bytes into what `git add` would store, and back. git does that in the real work
//! tree, where its filters find their scripts and keys.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use tempfile::TempDir;

use super::plumbing::{Git, GitEntry, path_list};
use crate::change::{Text, Version};
use crate::sys::{MAX_FILE_BYTES, private_scratch};
use crate::text::sha256;

const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";

pub struct Conversion {
    /// The user's uncommitted files pass through this git, so its objects are in the scratch
    /// folder.
    git: Git,
    attributes: HashMap<PathBuf, Attributes>,
    blobs: HashMap<String, Vec<u8>>,
    /// A filter can be slow, and a file's history has most of its versions twice.
    converted: RefCell<HashMap<(PathBuf, String), Arc<Text>>>,
    _scratch: TempDir,
}

pub struct Pair {
    pub tracked: Version,
    pub now: Version,
    /// Both are as in the tree, since nobody could review what git stores, as with git-crypt and
    /// LFS.
    pub is_opaque: bool,
}

#[derive(Clone, Copy, Default)]
struct Attributes {
    /// More than its line endings may change.
    is_filtered: bool,
    /// Its line endings are converted even if git has it with CRLF already.
    is_text: bool,
}

impl Conversion {
    /// Gets ready for these paths, and reads these entries' blobs.
    pub fn of<'a>(
        git: &Git,
        paths: &[PathBuf],
        entries: impl Iterator<Item = &'a GitEntry>,
    ) -> Result<Self> {
        let scratch = private_scratch()?;
        let git = git.with_scratch_objects(scratch.path().join("objects"))?;
        Ok(Self {
            attributes: attributes_of(&git, paths)?,
            blobs: read_blobs(&git, entries)?,
            converted: RefCell::default(),
            git,
            _scratch: scratch,
        })
    }

    /// Returns an entry's content as git has it.
    pub fn stored(&self, entry: &GitEntry) -> Result<Version> {
        if entry.is_absent() {
            return Ok(None);
        }
        ensure!(!entry.is_submodule(), "it is a repository of its own");
        let bytes = self.blobs.get(&entry.blob).context("git's copy is too large, or missing")?;
        Ok(Some(if entry.is_link() { Text::link(bytes.clone()) } else { Text::new(bytes.clone()) }))
    }

    /// Returns an entry's content once any filter has given it back.
    pub fn checked_out(&self, path: &Path, entry: &GitEntry) -> Result<Version> {
        let stored = self.stored(entry)?;
        if stored.is_none() || entry.is_link() || !self.is_filtered(path) {
            return Ok(stored);
        }
        let command =
            ["cat-file".into(), "--filters".into(), path_option(path), (&entry.blob).into()];
        Ok(Some(Text::new(self.git.feed(&command, b"")?)))
    }

    /// Returns what `git add` would store for this version, in a file that git now has as
    /// `tracked`.
    pub fn to_stored(&self, path: &Path, version: &Version, tracked: &Version) -> Result<Version> {
        let Some(text) = version.as_ref().filter(|text| !text.is_link) else {
            return Ok(version.clone());
        };
        let Attributes { is_filtered, is_text } = self.attributes(path);
        let keeps_crlf = !is_text && Text::of(tracked).bytes.contains_str("\r\n");
        if !is_filtered && (keeps_crlf || !text.bytes.contains_str("\r\n")) {
            return Ok(version.clone());
        }
        let key = (path.to_path_buf(), sha256(&text.bytes));
        if let Some(known) = self.converted.borrow().get(&key) {
            return Ok(Some(known.clone()));
        }
        let command = ["hash-object".into(), "-w".into(), "--stdin".into(), path_option(path)];
        let id = self.git.feed(&command, &text.bytes)?;
        let stored = Text::new(self.git.feed(&["cat-file", "blob", id.trim().to_str()?], b"")?);
        self.converted.borrow_mut().insert(key, stored.clone());
        Ok(Some(stored))
    }

    /// Returns a file as git has it and as it is on disk, in one form.
    pub fn to_compare(
        &self,
        path: &Path,
        entry: Option<&GitEntry>,
        on_disk: &Version,
    ) -> Result<Pair> {
        let tracked = entry.map_or(Ok(None), |entry| self.stored(entry))?;
        let now = self.to_stored(path, on_disk, &tracked)?;
        let says_nothing = |text: &Arc<Text>| text.is_binary || text.bytes.starts_with(LFS_POINTER);
        if !self.is_filtered(path) || !tracked.iter().chain(&now).any(says_nothing) {
            return Ok(Pair { tracked, now, is_opaque: false });
        }
        let tracked = match entry {
            Some(_) if now == tracked => on_disk.clone(),
            Some(entry) => self.checked_out(path, entry)?,
            None => None,
        };
        Ok(Pair { tracked, now: on_disk.clone(), is_opaque: true })
    }

    pub fn is_filtered(&self, path: &Path) -> bool {
        self.attributes(path).is_filtered
    }

    fn attributes(&self, path: &Path) -> Attributes {
        self.attributes.get(path).copied().unwrap_or_default()
    }
}

/// Stores these contents in the repository as they are, and returns their ids.
pub fn store_blobs(git: &Git, contents: &[&[u8]]) -> Result<Vec<String>> {
    let scratch = private_scratch()?;
    let mut names = Vec::new();
    for (number, bytes) in contents.iter().enumerate() {
        let file = scratch.path().join(number.to_string());
        fs::write(&file, bytes)?;
        names.extend([file.as_os_str().as_bytes(), b"\n"].concat());
    }
    let ids = git.feed(&["hash-object", "-w", "--no-filters", "--stdin-paths"], &names)?;
    Ok(ids.lines().map(|id| id.to_str_lossy().into()).collect())
}

fn path_option(path: &Path) -> OsString {
    [OsStr::new("--path="), path.as_os_str()].join(OsStr::new(""))
}

fn attributes_of(git: &Git, paths: &[PathBuf]) -> Result<HashMap<PathBuf, Attributes>> {
    let mut all = HashMap::<PathBuf, Attributes>::new();
    if paths.is_empty() {
        return Ok(all);
    }
    let names = ["filter", "ident", "working-tree-encoding", "text", "eol"];
    let listing =
        git.feed(&[&["check-attr", "-z", "--stdin"][..], &names].concat(), &path_list(paths))?;
    let fields: Vec<&[u8]> = listing.split(|&byte| byte == 0).collect();
    for answer in fields.chunks_exact(3 * names.len()) {
        let value = |at: usize| answer[3 * at + 2];
        let is_given = |at: usize| !matches!(value(at), b"unspecified" | b"unset");
        let attributes = Attributes {
            is_filtered: (0..3).any(is_given),
            is_text: value(3) == b"set" || (value(3) == b"unspecified" && is_given(4)),
        };
        all.insert(OsStr::from_bytes(answer[0]).into(), attributes);
    }
    Ok(all)
}

/// Leaves out any that is too large to review.
fn read_blobs<'a>(
    git: &Git,
    entries: impl Iterator<Item = &'a GitEntry>,
) -> Result<HashMap<String, Vec<u8>>> {
    let mut blobs = HashMap::new();
    let files = entries.filter(|entry| !entry.is_absent() && !entry.is_submodule());
    let ids: String = files.map(|entry| format!("{}\n", entry.blob)).collect();
    if ids.is_empty() {
        return Ok(blobs);
    }
    let mut small = String::new();
    for line in git.feed(&["cat-file", "--batch-check"], ids.as_bytes())?.lines() {
        if let Some((id, _)) = heading(line).filter(|(_, size)| *size as u64 <= MAX_FILE_BYTES) {
            small += &format!("{id}\n");
        }
    }
    let output = git.feed(&["cat-file", "--batch"], small.as_bytes())?;
    let mut rest = &output[..];
    while let Some((line, after)) = rest.split_once_str("\n") {
        let (id, size) = heading(line).context("git's objects cannot be read")?;
        blobs.insert(id.into(), after.get(..size).context("git's answer is cut short")?.to_vec());
        rest = after.get(size + 1..).unwrap_or_default();
    }
    Ok(blobs)
}

/// Reads `ID TYPE SIZE`.
fn heading(line: &[u8]) -> Option<(&str, usize)> {
    let mut words = line.to_str().ok()?.split(' ');
    Some((words.next()?, words.nth(1)?.parse().ok()?))
}
