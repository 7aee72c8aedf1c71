//! Opens text in the user's own editor or pager. Both block until the program exits.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::text::printable::printable;

pub fn edit(path: &Path, text: &[u8]) -> Result<Vec<u8>> {
    open(&["VISUAL", "EDITOR"], "vi", path, text).context("nothing is changed")
}

pub fn page(text: &str) -> Result<()> {
    open(&["PAGER"], "less +G", "transcript.txt".as_ref(), printable(text).as_bytes()).map(drop)
}

/// The copy has the file's own name, for the program to go by. Returns what it then holds.
fn open(variables: &[&str], default: &str, path: &Path, text: &[u8]) -> Result<Vec<u8>> {
    let chosen = variables
        .iter()
        .find_map(|name| env::var(name).ok().filter(|program| !program.trim().is_empty()));
    let program = chosen.unwrap_or_else(|| default.into());
    let folder = tempfile::Builder::new().prefix("crab-").tempdir()?;
    let copy = folder.path().join(path.file_name().unwrap_or("file".as_ref()));
    fs::write(&copy, text)?;
    // Through the shell, since the variable may hold arguments, as in `code --wait`.
    let status =
        Command::new("sh").args(["-c", &format!("{program} \"$1\""), "sh"]).arg(&copy).status()?;
    ensure!(status.success(), "`{program}` failed ({status}); set {}", variables.join(" or "));
    fs::read(&copy).with_context(|| format!("`{program}` left no file"))
}
