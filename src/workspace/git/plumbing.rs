//! Runs git's plumbing, with none of the user's hooks.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;

use crate::config::private_scratch;
use crate::workspace::Repository;

#[derive(Clone)]
pub struct Git {
    repository: Repository,
    /// This index is used in place of the work tree's own, which is the user's.
    index: Option<PathBuf>,
}

impl Git {
    pub fn of(repository: &Repository) -> Self {
        Self { repository: repository.clone(), index: None }
    }

    /// Returns a git whose index and files are in a scratch folder.
    pub fn in_scratch(&self, scratch: &Path) -> Result<Self> {
        let repository = Repository { work_tree: scratch.join("files"), ..self.repository.clone() };
        fs::create_dir(&repository.work_tree)?;
        Ok(Self { repository, index: Some(scratch.join("index")) })
    }

    /// Returns a git with a copy of the user's index, which still knows which files are unchanged.
    pub fn with_copied_index(&self, copy: PathBuf) -> Result<Self> {
        let own = self.repository.own.join("index");
        if let Ok(written) = own.metadata().and_then(|index| index.modified()) {
            fs::copy(own, &copy)?;
            // git looks closely at files that are as new as the index, so the copy must be no newer.
            File::options().write(true).open(&copy)?.set_modified(written)?;
        }
        Ok(Self { index: Some(copy), ..self.clone() })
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

    /// Stores the work tree as it is now, without ignored files, and returns the id of that tree. If
    /// some files could not be stored, git's words about them come too.
    pub fn snapshot(&self) -> Result<(String, Option<String>)> {
        let scratch = private_scratch()?;
        let git = self.with_copied_index(scratch.path().join("index"))?;
        let added = git.output(&["add", "--all", "--ignore-errors"], b"")?;
        let complaint = added.stderr.trim().to_str_lossy();
        // With `--ignore-errors`, a status of 1 means that all the other files were added.
        ensure!(matches!(added.status.code(), Some(0 | 1)), "git add failed: {complaint}");
        Ok((git.run(&["write-tree"])?, (!added.status.success()).then(|| complaint.into())))
    }

    /// No hook or monitor runs, since none of this is the user's own use of git.
    pub(super) fn output(&self, arguments: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Output> {
        const SETTINGS: [&str; 6] = [
            "core.fsmonitor=",
            "core.hooksPath=/dev/null",
            "core.safecrlf=false",
            "core.splitIndex=false",
            "submodule.recurse=false",
            "checkout.workers=0",
        ];
        let Repository { work_tree, own, common } = &self.repository;
        let mut stdin = tempfile::tempfile()?;
        stdin.write_all(input).and_then(|()| stdin.rewind())?;
        Command::new("git")
            .args(SETTINGS.iter().flat_map(|setting| ["-c", setting]))
            .args(arguments)
            .current_dir(work_tree)
            .envs([("GIT_DIR", own), ("GIT_WORK_TREE", work_tree)])
            .env_remove("GIT_COMMON_DIR")
            .envs((own != common).then_some(("GIT_COMMON_DIR", common)))
            .env_remove("GIT_INDEX_FILE")
            .envs(self.index.iter().map(|index| ("GIT_INDEX_FILE", index)))
            .envs([("GIT_TERMINAL_PROMPT", "0"), ("GIT_OPTIONAL_LOCKS", "0")])
            .stdin(stdin)
            .output()
            .context("this needs git, which cannot be run")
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
