//! A git repository of a chosen size.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// This many folders make 50,000 files.
pub const FOLDERS: usize = 2_500;
const FILES_EACH: usize = 20;

/// Returns how long the command took.
pub fn git(tree: &Path, arguments: &[&str]) -> Result<Duration> {
    let started = Instant::now();
    let status =
        Command::new("git").args(arguments).current_dir(tree).stdout(Stdio::null()).status()?;
    ensure!(status.success(), "git {arguments:?}: {status}");
    Ok(started.elapsed())
}

pub fn plant(tree: &Path, folders: usize) -> Result<()> {
    for folder in 0..folders {
        let path = tree.join(format!("part{}/module{folder}", folder % 50));
        fs::create_dir_all(&path)?;
        for file in 0..FILES_EACH {
            fs::write(
                path.join(format!("file{file}.rs")),
                format!("// {folder} {file}\n").repeat(100),
            )?;
        }
    }
    git(tree, &["init", "--quiet"])?;
    for (key, value) in
        [("user.name", "bench"), ("user.email", "bench@example.com"), ("gc.auto", "0")]
    {
        git(tree, &["config", key, value])?;
    }
    git(tree, &["add", "."])?;
    git(tree, &["commit", "--quiet", "-m", "tree"]).map(drop)
}
