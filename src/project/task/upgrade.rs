//! Makes a base for a task of format 2, which had a tree in git for one.

use std::path::Path;
use std::time::SystemTime;

use anyhow::Result;

use super::base::{BaseWriter, Kept, Role};
use crate::change::Text;
use crate::project::git::{Git, Repository, path_list};
use crate::project::on_disk::{mode_of, read_version_here};
use crate::sys::private_scratch;

/// `tree` names the old base, and `ready_at` is when the task's set-up ended.
pub fn base_from_git(
    own: &Repository,
    tree: &str,
    ready_at: SystemTime,
    path: &Path,
) -> Result<()> {
    let git = Git::of(own);
    let scratch = private_scratch()?;
    let mut entries = git.entries_of(tree)?;
    // These lie outside a sparse checkout, and were never in the task.
    for (name, flags) in git.flagged()? {
        if flags.skips_work_tree && own.work_tree.join(&name).symlink_metadata().is_err() {
            entries.remove(&name);
        }
    }
    // The task's files came from such a checkout, with its filters and line endings.
    let checkout = scratch.path().join("files");
    let in_tree = git.with_index(scratch.path().join("index"));
    in_tree.run(&["read-tree", tree])?;
    let prefix = format!("--prefix={}/", checkout.display());
    in_tree.feed(&["checkout-index", "-z", "--stdin", &prefix], &path_list(entries.keys()))?;

    let writer = BaseWriter::new(path, ready_at)?;
    for (name, entry) in entries {
        if entry.is_submodule() {
            let commit = Kept::Whole(Some(Text::new(entry.blob)));
            writer.add(&name, Role::Repository, 0, 0, &commit)?;
            continue;
        }
        // git knows only whether a file is executable.
        let now = mode_of(&own.work_tree.join(&name)).unwrap_or(0o644);
        let mode = match (entry.is_executable(), now & 0o100 != 0) {
            (true, false) => now | (now & 0o444) >> 2,
            (false, true) => now & !0o111,
            _ => now,
        };
        let kept = read_version_here(&checkout.join(&name)).map_or(Kept::Unknown, Kept::of);
        writer.add(&name, Role::File, mode, 0, &kept)?;
    }
    writer.finish()
}
