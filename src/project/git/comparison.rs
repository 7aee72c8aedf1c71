//! The work tree against a commit, and a change as a patch.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;

use super::Repository;
use super::conversion::Conversion;
use super::plumbing::{Git, paths_in};
use crate::change::{FileReview, Review};
use crate::project::Project;
use crate::project::on_disk::{mode_of, read_version};
use crate::sys::{self, private_scratch};

const MOST_FILES: usize = 2_000;

/// Returns the branch that work here is most likely to be merged into.
pub fn main_branch(repository: &Repository) -> Option<String> {
    let git = Git::of(repository);
    let of_remote =
        git.run(&["rev-parse", "--abbrev-ref", "--verify", "refs/remotes/origin/HEAD"]).ok();
    of_remote.or_else(|| {
        ["main", "master"]
            .map(String::from)
            .into_iter()
            .find(|name| git.run(&["rev-parse", "--verify", name]).is_ok())
    })
}

/// Returns how the work tree differs from where it parted from a branch, untracked files included.
pub fn changes_since(project: &Project, branch: &str) -> Result<Review> {
    let repository = project.repository.as_ref().context("this folder is in no git repository")?;
    let git = Git::of(repository);
    let commit = git
        .run(&["rev-parse", "--verify", "--end-of-options", &format!("{branch}^{{commit}}")])
        .ok();
    ensure!(commit.is_some() || branch == "HEAD", "there is no branch or commit `{branch}`");
    let base = commit.map(|commit| git.run(&["merge-base", &commit, "HEAD"]).unwrap_or(commit));
    let mut paths = paths_since(&git, base.as_deref())?;
    let mut remarks = Vec::from_iter(
        (paths.len() > MOST_FILES)
            .then(|| format!("only the first {MOST_FILES} of {} files are compared", paths.len())),
    );
    paths.truncate(MOST_FILES);
    let mut in_base = git.entries_of(&git.tree_of(base.as_deref())?)?;
    in_base.retain(|path, _| paths.binary_search(path).is_ok());
    let conversion = Conversion::of(&git, &paths, in_base.values())?;
    let mut files = Vec::new();
    for path in &paths {
        let file = project.root.join(path);
        let entry = in_base.get(path);
        let is_executable = !file.is_symlink() && mode_of(&file).is_some_and(|it| it & 0o100 != 0);
        let mode = entry
            .filter(|entry| entry.is_executable() != is_executable)
            .map(|_| if is_executable { 0o755 } else { 0o644 });
        let versions = read_version(&file).map_err(Into::into);
        match versions.and_then(|on_disk| conversion.to_compare(path, entry, &on_disk)) {
            Ok(pair) => {
                files.push(
                    FileReview::new(project.place(file), pair.tracked, pair.now).with_mode(mode),
                );
            }
            Err(error) => remarks.push(format!("{} is left out: {error:#}", path.display())),
        }
    }
    Ok(Review { remarks, ..Review::of(files) })
}

/// Returns the files that may not be as in HEAD, untracked ones included.
pub fn uncommitted_paths(git: &Git) -> Result<Vec<PathBuf>> {
    paths_since(git, git.head().as_deref())
}

fn paths_since(git: &Git, commit: Option<&str>) -> Result<Vec<PathBuf>> {
    let changed = match commit {
        Some(id) => git.feed(
            &["diff-index", "--name-only", "-z", "--no-renames", "--ignore-submodules", id, "--"],
            b"",
        )?,
        None => git.feed(&["ls-files", "-z"], b"")?,
    };
    let untracked = git.feed(&["ls-files", "-z", "--others", "--exclude-standard"], b"")?;
    let mut paths = paths_in(&[changed, untracked].concat());
    paths.sort();
    paths.dedup();
    Ok(paths)
}

/// Returns a patch that `git apply` takes at the root. Each file comes with whether it was and is
/// executable.
pub fn patch<'a>(
    project: &Project,
    files: impl Iterator<Item = (&'a FileReview, [bool; 2])>,
) -> Result<Vec<u8>> {
    let scratch = private_scratch()?;
    for side in ["a", "b"] {
        fs::create_dir(scratch.path().join(side))?;
    }
    for (file, modes) in files {
        let name = file.location.path.strip_prefix(&project.root)?;
        for ((side, version), is_executable) in
            [("a", &file.before), ("b", &file.after)].into_iter().zip(modes)
        {
            if let Some(text) = version {
                let copy = scratch.path().join(side).join(name);
                let mode = if is_executable { 0o700 } else { 0o600 };
                sys::replace_with_mode(&copy, &text.bytes, text.is_link, mode)?;
            }
        }
    }
    let mut git = Command::new("git");
    git.args([
        "diff",
        "--no-index",
        "--binary",
        "--no-prefix",
        "--no-renames",
        "--no-ext-diff",
        "--no-textconv",
        "--no-color",
        "a",
        "b",
    ]);
    git.current_dir(scratch.path())
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .env_remove("GIT_DIR");
    let output =
        git.stdin(Stdio::null()).output().context("a patch needs git, which cannot be run")?;
    ensure!(
        matches!(output.status.code(), Some(0 | 1)),
        "git diff failed: {}",
        output.stderr.trim().as_bstr()
    );
    Ok(output.stdout)
}
