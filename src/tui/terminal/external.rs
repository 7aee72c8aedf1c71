//! Opens text in the user's own editor or pager. Both block until the program exits.

use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::signals::HANG_UP;
use crate::sys::private_scratch;
use crate::text::printable::printable;
use crate::text::words;

const EDITOR: Program = Program { variables: &["VISUAL", "EDITOR"], default: "vi" };
const PAGER: Program = Program { variables: &["PAGER"], default: "less +G" };

struct Program {
    variables: &'static [&'static str],
    default: &'static str,
}

/// The line counts from 1.
pub fn edit(path: &Path, text: &[u8], line: Option<usize>) -> Result<Vec<u8>> {
    open(&EDITOR, path, text, line, |status| status.success()).context("nothing is changed")
}

/// What has been saved counts even if the terminal is closed on the editor, since it sends nothing.
pub fn edit_draft(text: &str) -> Result<Vec<u8>> {
    let counts = |status: ExitStatus| {
        let is_hung_up = status.signal() == Some(HANG_UP.into())
            || status.code() == Some(128 + i32::from(HANG_UP));
        status.success() || is_hung_up || !io::stdin().is_terminal()
    };
    open(&EDITOR, "prompt.md".as_ref(), text.as_bytes(), None, counts).context("nothing is changed")
}

pub fn page(text: &str) -> Result<()> {
    let text = printable(text);
    open(&PAGER, "transcript.txt".as_ref(), text.as_bytes(), None, |status| status.success())
        .map(drop)
}

/// The copy has the file's own name, for the program to go by. Returns what it then holds.
fn open(
    Program { variables, default }: &Program,
    path: &Path,
    text: &[u8],
    line: Option<usize>,
    counts: impl Fn(ExitStatus) -> bool,
) -> Result<Vec<u8>> {
    let chosen = variables
        .iter()
        .find_map(|name| env::var(name).ok().filter(|program| !program.trim().is_empty()));
    let program = chosen.unwrap_or_else(|| default.to_string());
    let folder = private_scratch()?;
    let copy = folder.path().join(path.file_name().unwrap_or("file".as_ref()));
    fs::write(&copy, text)?;
    // Through the shell, since the variable may hold arguments, as in `code --wait`.
    let status = Command::new("sh")
        .args(["-c", &format!("{program} {}", arguments(&program, line)), "sh"])
        .arg(&copy)
        .status()?;
    ensure!(counts(status), "`{program}` failed ({status}); set {}", variables.join(" or "));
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
