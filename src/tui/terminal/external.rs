//! Opens text in the user's own editor or pager. Both block until the program exits.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::sys::private_scratch;
use crate::text::printable::printable;
use crate::text::words;

/// The line counts from 1.
pub fn edit(path: &Path, text: &[u8], line: Option<usize>) -> Result<Vec<u8>> {
    open(&["VISUAL", "EDITOR"], "vi", path, text, line).context("nothing is changed")
}

pub fn page(text: &str) -> Result<()> {
    open(&["PAGER"], "less +G", "transcript.txt".as_ref(), printable(text).as_bytes(), None)
        .map(drop)
}

/// The copy has the file's own name, for the program to go by. Returns what it then holds.
fn open(
    variables: &[&str],
    default: &str,
    path: &Path,
    text: &[u8],
    line: Option<usize>,
) -> Result<Vec<u8>> {
    let chosen = variables
        .iter()
        .find_map(|name| env::var(name).ok().filter(|program| !program.trim().is_empty()));
    let program = chosen.unwrap_or_else(|| default.into());
    let folder = private_scratch()?;
    let copy = folder.path().join(path.file_name().unwrap_or("file".as_ref()));
    fs::write(&copy, text)?;
    // Through the shell, since the variable may hold arguments, as in `code --wait`.
    let status = Command::new("sh")
        .args(["-c", &format!("{program} {}", arguments(&program, line)), "sh"])
        .arg(&copy)
        .status()?;
    ensure!(status.success(), "`{program}` failed ({status}); set {}", variables.join(" or "));
    fs::read(&copy).with_context(|| format!("`{program}` left no file"))
}

/// An editor that is not known gets only the file, since it might take anything else for one.
fn arguments(program: &str, line: Option<usize>) -> String {
    let first = words(program).first().map_or("", |word| word.text);
    match (first.rsplit('/').next().unwrap_or_default(), line) {
        (
            "vi" | "vim" | "nvim" | "gvim" | "mvim" | "nano" | "pico" | "emacs" | "emacsclient"
            | "micro" | "kak" | "joe" | "mg" | "gedit",
            Some(line),
        ) => format!("+{line} \"$1\""),
        ("code" | "code-insiders" | "codium" | "cursor", Some(line)) => {
            format!("--goto \"$1:{line}\"")
        }
        ("hx" | "helix" | "subl" | "zed", Some(line)) => format!("\"$1:{line}\""),
        ("idea" | "pycharm" | "kate", Some(line)) => format!("--line {line} \"$1\""),
        _ => "\"$1\"".into(),
    }
}
