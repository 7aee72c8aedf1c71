//! What would have to be laid over the work tree for it to hold a commit, and nothing else.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use bstr::ByteSlice;

use crate::change::{LaidFile, Text, Version};
use crate::project::{Conversion, Git, Project, is_folder, read_version, uncommitted_paths};

/// `hunks` are the files in which the commit differs from HEAD. Ignored files stay.
pub fn as_committed(project: &Project, hunks: &[LaidFile]) -> Result<Vec<LaidFile>> {
    let git = Git::of(project.repository.as_ref().context("git's folder has gone")?);
    let mut files = BTreeMap::<PathBuf, Option<&LaidFile>>::new();
    files.extend(uncommitted_paths(&git)?.into_iter().map(|path| (path, None)));
    for file in hunks {
        files.insert(file.path.strip_prefix(&project.root)?.into(), Some(file));
    }
    let mut in_head = git.entries_of(&git.tree_of(git.head().as_deref())?)?;
    in_head.retain(|path, _| files.contains_key(path));
    let paths = Vec::from_iter(files.keys().cloned());
    let conversion = Conversion::of(&git, &paths, in_head.values())?;

    let mut laid = Vec::new();
    for (name, reviewed) in files {
        let path = project.root.join(&name);
        let entry = in_head.get(&name);
        if reviewed.is_none() && entry.is_none() {
            // An untracked folder is a repository of its own.
            if !is_folder(&path) {
                laid.push(LaidFile { path, version: None, mode: None });
            }
            continue;
        }
        let failure = || format!("{} cannot be shown as it is committed", name.display());
        let on_disk = read_version(&path).with_context(failure)?;
        let pair = conversion.to_compare(&name, entry, &on_disk).with_context(failure)?;
        let wanted = reviewed.map_or(&pair.tracked, |file| &file.version);
        if *wanted == pair.now {
            continue;
        }
        let version = match entry {
            Some(entry) if reviewed.is_none() => conversion.checked_out(&name, entry)?,
            _ => wanted.clone(),
        };
        let of_head = entry.map(|entry| if entry.is_executable() { 0o755 } else { 0o644 });
        let mode = reviewed.and_then(|file| file.mode).or(of_head);
        laid.push(LaidFile { path, version: with_endings_of(&on_disk, version), mode });
    }
    Ok(laid)
}

fn with_endings_of(on_disk: &Version, version: Version) -> Version {
    let text = version?;
    if Text::of(on_disk).is_all_crlf && text.goes_by_line() && !text.bytes.contains(&b'\r') {
        return Some(Text::new(text.bytes.replace("\n", "\r\n")));
    }
    Some(text)
}
