//! Finds the versions of files that only a task's commits or its index have.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use bstr::ByteSlice;

use crate::change::Text;
use crate::project::git::{Conversion, Git, GitEntry, Repository};
use crate::project::on_disk::read_version;
use crate::text::sha256;

/// One repository's part in a task: the task's own, or one within that.
pub struct Past {
    pub repository: Repository,
    /// These name the commits that go with the task, as do their reflogs.
    pub refs: Vec<String>,
    /// These arguments of `git rev-list` name the commits that stay.
    pub staying: Vec<String>,
    /// The repository's folder in the task's tree and in the receiving one.
    pub trees: [PathBuf; 2],
}

impl Past {
    /// Calls `keep` with each version that has a line which neither tree has in that file, nor a
    /// commit that stays. So a file that has only grown from commit to commit has none.
    pub fn find_only_copies(
        &self,
        mut keep: impl FnMut(&Path, &GitEntry, &Text) -> Result<()>,
    ) -> Result<()> {
        let git = Git::of(&self.repository);
        let tips = self.tips(&git);
        let commits = self.list(&git, &[], &tips)?;
        let objects = self.list(&git, &["--objects", "--no-object-names"], &tips)?;
        let mut going: HashSet<String> =
            objects.lines().map(|id| id.to_str_lossy().into()).collect();
        let command = ["diff-tree", "-r", "-m", "--root", "--stdin", "--no-commit-id"];
        let mut changes = git.changes(&command, &commits)?;
        let head = git.tree_of(git.head().as_deref())?;
        for (path, change) in git.changes(&["diff-index", "--cached", &head], b"")? {
            going.insert(change[1].blob.clone());
            changes.push((path, change));
        }

        let mut by_path = BTreeMap::<PathBuf, Vec<GitEntry>>::new();
        for (path, change) in changes {
            // A tree that was made by hand can name a path outside itself.
            if !path.components().all(|part| matches!(part, Component::Normal(_))) {
                continue;
            }
            let entries = by_path.entry(path).or_default();
            for entry in change {
                if !entry.is_absent() && !entry.is_submodule() && !entries.contains(&entry) {
                    entries.push(entry);
                }
            }
        }
        by_path.retain(|_, entries| entries.iter().any(|entry| going.contains(&entry.blob)));
        let paths: Vec<PathBuf> = by_path.keys().cloned().collect();
        let conversion = Conversion::of(&git, &paths, by_path.values().flatten())?;
        // A file that was renamed is whole under another of these names.
        let mut whole = HashSet::new();
        for path in &paths {
            whole.extend(self.in_trees(path).iter().map(|text| sha256(&text.bytes)));
        }

        for (path, entries) in &by_path {
            let mut elsewhere = self.in_trees(path);
            for entry in entries.iter().filter(|entry| !going.contains(&entry.blob)) {
                elsewhere.extend(conversion.checked_out(path, entry).ok().flatten());
            }
            let lines: HashSet<&[u8]> = elsewhere.iter().flat_map(|it| it.bytes.lines()).collect();
            for entry in entries.iter().filter(|entry| going.contains(&entry.blob)) {
                let text = match conversion.checked_out(path, entry) {
                    Ok(Some(text)) => text,
                    // It is very large, or its filter fails.
                    _ => Text::new(git.feed(&["cat-file", "blob", &entry.blob], b"")?),
                };
                let has_more = text.is_binary || text.bytes.lines().any(|it| !lines.contains(it));
                if has_more && !whole.contains(&sha256(&text.bytes)) {
                    keep(path, entry, &text)?;
                }
            }
        }
        Ok(())
    }

    /// Returns the id of every commit that the refs have been at, one to a line.
    fn tips(&self, git: &Git) -> Vec<u8> {
        let mut tips = Vec::new();
        for name in &self.refs {
            // Either fails for a ref that is not there, which then has nothing to lose.
            for option in ["--max-count=1", "--walk-reflogs"] {
                tips.extend(git.feed(&["rev-list", option, name, "--"], b"").unwrap_or_default());
            }
        }
        // git does not show HEAD's reflog while HEAD is on a branch with no commit.
        let log = fs::read(self.repository.own.join("logs/HEAD")).unwrap_or_default();
        for id in log.lines().filter_map(|line| line.split_str(" ").nth(1)) {
            if !id.is_empty() && id.iter().all(u8::is_ascii_hexdigit) {
                tips.extend([id, b"\n"].concat());
            }
        }
        tips
    }

    /// Lists what the tips lead to, and no commit that stays does.
    fn list(&self, git: &Git, options: &[&str], tips: &[u8]) -> Result<Vec<u8>> {
        let mut command = vec!["rev-list", "--ignore-missing"];
        command.extend(options);
        command.extend(["--stdin", "--not"]);
        command.extend(self.staying.iter().map(String::as_str));
        command.push("--");
        git.feed(&command, tips)
    }

    fn in_trees(&self, path: &Path) -> Vec<Arc<Text>> {
        self.trees.iter().filter_map(|tree| read_version(&tree.join(path)).ok()?).collect()
    }
}

/// git remembers a work tree's HEAD and index even after its folder has been deleted by hand.
pub fn remembered_at(root: &Path, main: &Repository) -> Option<Repository> {
    for entry in fs::read_dir(main.common.join("worktrees")).ok()?.flatten() {
        let link = fs::read(entry.path().join("gitdir")).unwrap_or_default();
        if Path::new(OsStr::from_bytes(link.trim_ascii_end())) == root.join(".git") {
            return Some(Repository { own: entry.path(), ..main.clone() });
        }
    }
    None
}
