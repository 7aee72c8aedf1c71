//! Runs git for crab's own ends, with none of the user's hooks.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;

use super::Repository;

/// None of this is the user's own use of git, and the repository's settings must not start a
/// monitor.
const SETTINGS: [&str; 5] = [
    "core.fsmonitor=",
    "core.hooksPath=/dev/null",
    "core.safecrlf=false",
    "core.splitIndex=false",
    "submodule.recurse=false",
];
const NO_FILE: &str = "000000";

#[derive(Clone)]
pub struct Git {
    repository: Repository,
    /// This index is used in place of the work tree's own, which is the user's.
    index: Option<PathBuf>,
    /// New objects go here, and so never into the repository.
    objects: Option<PathBuf>,
}

/// A file as an index or a tree has it.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct GitEntry {
    pub mode: String,
    pub blob: String,
}

/// What the user has told git to overlook in a file.
#[derive(Clone, Copy)]
pub struct Flags {
    pub skips_work_tree: bool,
    pub is_assumed_unchanged: bool,
}

impl Git {
    pub fn of(repository: &Repository) -> Self {
        Self { repository: repository.clone(), index: None, objects: None }
    }

    pub fn with_index(&self, index: PathBuf) -> Self {
        Self { index: Some(index), ..self.clone() }
    }

    /// Returns a git with a copy of the user's index, which still knows which files are unchanged.
    pub fn with_copied_index(&self, copy: PathBuf) -> Result<Self> {
        let own = self.repository.own.join("index");
        if let Ok(written) = own.metadata().and_then(|index| index.modified()) {
            fs::copy(own, &copy)?;
            // git looks closely at files that are as new as the index, so the copy must be no
            // newer.
            File::options().write(true).open(&copy)?.set_modified(written)?;
        }
        Ok(self.with_index(copy))
    }

    /// Returns a git that reads the repository's objects, and writes new ones into a scratch
    /// folder.
    pub fn with_scratch_objects(&self, folder: PathBuf) -> Result<Self> {
        fs::create_dir_all(folder.join("info"))?;
        let real = self.repository.common.join("objects");
        fs::write(folder.join("info/alternates"), real.as_os_str().as_bytes())?;
        Ok(Self { objects: Some(folder), ..self.clone() })
    }

    pub fn work_tree(&self) -> &Path {
        &self.repository.work_tree
    }

    /// Returns what the command printed, without its last line ending.
    pub fn run(&self, arguments: &[impl AsRef<OsStr>]) -> Result<String> {
        Ok(self.feed(arguments, b"")?.trim_end().to_str_lossy().into())
    }

    pub fn feed(&self, arguments: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Vec<u8>> {
        let Output { status, stdout, stderr } = self.output(arguments, input)?;
        let name = arguments[0].as_ref().display();
        ensure!(status.success(), "git {name} failed: {}", stderr.trim().as_bstr());
        Ok(stdout)
    }

    pub fn head(&self) -> Option<String> {
        self.run(&["rev-parse", "--verify", "HEAD^{commit}"]).ok()
    }

    /// Returns a commit's tree, or with no commit the empty one.
    pub fn tree_of(&self, commit: Option<&str>) -> Result<String> {
        match commit {
            Some(commit) => self.run(&["rev-parse", "--verify", &format!("{commit}^{{tree}}")]),
            None => self.run(&["hash-object", "-t", "tree", "--stdin"]),
        }
    }

    pub fn tracked(&self) -> Result<HashSet<PathBuf>> {
        Ok(paths_in(&self.feed(&["ls-files", "-z"], b"")?).into_iter().collect())
    }

    pub fn flagged(&self) -> Result<HashMap<PathBuf, Flags>> {
        let mut flagged = HashMap::new();
        for line in self.feed(&["ls-files", "-z", "-v"], b"")?.split(|&byte| byte == 0) {
            if let [tag @ (b'S' | b's' | b'h'), b' ', path @ ..] = line {
                let flags =
                    Flags { skips_work_tree: *tag != b'h', is_assumed_unchanged: *tag != b'S' };
                flagged.insert(OsStr::from_bytes(path).into(), flags);
            }
        }
        Ok(flagged)
    }

    /// Gives the files entries in the index, and stores nothing of their content.
    pub fn intend_to_add(&self, paths: &[PathBuf]) -> Result<()> {
        let literal: Vec<u8> = paths
            .iter()
            .flat_map(|path| [b":(literal)", path.as_os_str().as_bytes(), b"\0"].concat())
            .collect();
        let command =
            ["add", "-N", "-f", "--sparse", "--pathspec-from-file=-", "--pathspec-file-nul"];
        if paths.is_empty() { Ok(()) } else { self.feed(&command, &literal).map(drop) }
    }

    pub fn entries_of(&self, tree: &str) -> Result<HashMap<PathBuf, GitEntry>> {
        let listing = self.feed(&["ls-tree", "-r", "-z", "--full-tree", tree], b"")?;
        let entry = |line: &[u8]| {
            let (fields, path) = line.split_once_str("\t")?;
            let mut fields = fields.to_str().ok()?.split(' ');
            let entry = GitEntry { mode: fields.next()?.into(), blob: fields.nth(1)?.into() };
            Some((OsStr::from_bytes(path).into(), entry))
        };
        Ok(listing.split(|&byte| byte == 0).filter_map(entry).collect())
    }

    /// Runs one of git's `diff-` commands, and returns each changed path's entries before and
    /// after.
    pub fn changes(&self, command: &[&str], input: &[u8]) -> Result<Vec<(PathBuf, [GitEntry; 2])>> {
        let command = [&command[..1], &["-z", "--no-renames"], &command[1..]].concat();
        let listing = self.feed(&command, input)?;
        let fields: Vec<&[u8]> = listing.split(|&byte| byte == 0).collect();
        let change = |pair: &[&[u8]]| {
            let words: Vec<&str> = pair[0].to_str().ok()?.strip_prefix(':')?.split(' ').collect();
            let side = |at: usize| {
                Some(GitEntry {
                    mode: words.get(at)?.to_string(),
                    blob: words.get(at + 2)?.to_string(),
                })
            };
            Some((OsStr::from_bytes(pair[1]).into(), [side(0)?, side(1)?]))
        };
        let changes: Option<Vec<_>> = fields.chunks_exact(2).map(change).collect();
        changes.context("git's list of changes cannot be read")
    }

    /// Puts these entries into the index, and keeps the flags that their files had.
    pub fn set_entries(&self, entries: &[(PathBuf, GitEntry)]) -> Result<()> {
        let flagged = self.flagged()?;
        let mut lines = Vec::new();
        // Removals go first, since a file may be taking the place of a folder.
        for is_absent in [true, false] {
            for (path, entry) in entries.iter().filter(|(_, it)| it.is_absent() == is_absent) {
                lines.extend(format!("{} {}\t", entry.mode, entry.blob).as_bytes());
                lines.extend(path_list([path]));
            }
        }
        self.feed(&["update-index", "--replace", "-z", "--index-info"], &lines)?;
        for (path, _) in entries.iter().filter(|(_, entry)| !entry.is_absent()) {
            let Some(flags) = flagged.get(path) else { continue };
            for (option, is_set) in [
                ("--skip-worktree", flags.skips_work_tree),
                ("--assume-unchanged", flags.is_assumed_unchanged),
            ] {
                if is_set {
                    self.feed(&["update-index", option, "-z", "--stdin"], &path_list([path]))?;
                }
            }
        }
        Ok(())
    }

    pub fn output(&self, arguments: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Output> {
        let mut command = self.command();
        if !input.is_empty() {
            // A file never blocks its writer, however much git prints meanwhile.
            let mut file = tempfile::tempfile()?;
            file.write_all(input).and_then(|()| file.rewind())?;
            command.stdin(file);
        }
        command.args(arguments).output().context("this needs git, which cannot be run")
    }

    pub(super) fn command(&self) -> Command {
        let Repository { work_tree, own, common } = &self.repository;
        let mut command = Command::new("git");
        command
            .args(SETTINGS.iter().flat_map(|setting| ["-c", setting]))
            .current_dir(work_tree)
            .envs([("GIT_DIR", own), ("GIT_WORK_TREE", work_tree)])
            .env_remove("GIT_COMMON_DIR")
            .envs((own != common).then_some(("GIT_COMMON_DIR", common)))
            .env_remove("GIT_INDEX_FILE")
            .envs(self.index.iter().map(|index| ("GIT_INDEX_FILE", index)))
            .envs(self.objects.iter().map(|folder| ("GIT_OBJECT_DIRECTORY", folder)))
            .envs([("GIT_TERMINAL_PROMPT", "0"), ("GIT_OPTIONAL_LOCKS", "0")])
            .stdin(Stdio::null());
        command
    }
}

impl GitEntry {
    /// `id` is any object's, and says how long they are in this repository.
    pub fn absent(id: &str) -> Self {
        Self { mode: NO_FILE.into(), blob: "0".repeat(id.len()) }
    }

    pub fn file_mode(is_link: bool, is_executable: bool) -> &'static str {
        match (is_link, is_executable) {
            (true, _) => "120000",
            (_, true) => "100755",
            _ => "100644",
        }
    }

    pub fn is_absent(&self) -> bool {
        self.mode == NO_FILE
    }

    pub fn is_link(&self) -> bool {
        self.mode == Self::file_mode(true, false)
    }

    pub fn is_executable(&self) -> bool {
        self.mode == Self::file_mode(false, true)
    }

    pub fn is_submodule(&self) -> bool {
        self.mode == "160000"
    }
}

/// Returns paths as git reads them with `-z --stdin`.
pub fn path_list(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Vec<u8> {
    paths
        .into_iter()
        .flat_map(|path| [path.as_ref().as_os_str().as_bytes(), b"\0"].concat())
        .collect()
}

/// Returns the paths that git has printed with `-z`.
pub fn paths_in(listing: &[u8]) -> Vec<PathBuf> {
    listing
        .split(|&byte| byte == 0)
        .filter(|path| !path.is_empty())
        .map(|path| OsStr::from_bytes(path).into())
        .collect()
}
