//! The sandbox. Every command here is harmless, and aims only at the test's own files and servers.

mod confined;
#[cfg(target_os = "linux")]
mod falling_back;
mod real_programs;
mod watched;
mod ways_out;

use std::path::{Path, PathBuf};
use std::{env, fs};

use tempfile::TempDir;

use crate::rig::*;

/// A confined command may always write in these.
const TEMPORARY: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// Whether there is a sandbox to test. If there is none, the test is reported as not run.
fn has_sandbox(project: &Project) -> bool {
    if !project.crab(&["doctor", "--sandbox"]).stdout.contains("✗ sandbox") {
        return true;
    }
    assert_has(project.crab(&["run", "--sandbox", "go"]).exits(1).stderr, "no Landlock");
    cannot_test("this system has no Landlock");
    false
}

/// A scratch folder that a confined command may not write in. If there is none, or no sandbox, the
/// test is reported as not run.
pub fn outside(project: &Project) -> Option<TempDir> {
    if !has_sandbox(project) {
        return None;
    }
    // The checkout may itself be in a temporary folder. The system has others for passing files.
    let parents = [
        Some(PathBuf::from(env!("CARGO_TARGET_TMPDIR"))),
        env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from),
        Some(PathBuf::from("/run/lock")),
    ];
    for parent in parents.into_iter().flatten() {
        let Ok(parent) = parent.canonicalize() else { continue };
        if !is_temporary(&parent)
            && let Ok(folder) = tempfile::tempdir_in(parent)
        {
            return Some(folder);
        }
    }
    cannot_test("every scratch folder is a temporary one; set CARGO_TARGET_DIR to one that is not");
    None
}

fn is_temporary(folder: &Path) -> bool {
    TEMPORARY.iter().any(|temporary| folder.starts_with(temporary))
}

/// Returns a project with default settings, unless this machine cannot confine commands fully.
pub fn confining(settings: &str) -> Option<Project> {
    let project = Project::playing([]);
    project.configure_with_sandbox("model = 'chat/m'");
    let report = one_line(&project.crab(&["doctor"]).stdout);
    if let Some((_, why)) = report.split_once("Commands cannot be confined") {
        cannot_test(&format!("commands cannot be confined{why}"));
        return None;
    }
    project.configure_with_sandbox(&format!("model = 'chat/m'\n{settings}"));
    Some(project)
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Has the model run each line, and returns the workbench at the start of that.
fn start(project: &Project, mode: &str, lines: &[&str]) -> Terminal {
    project.server.then(lines.iter().map(|line| Reply::bash(line)));
    project.workbench(&["--mode", mode, "go"])
}

/// Returns the results of lines that must all run without a question.
fn results(project: &Project, mode: &str, lines: &[&str]) -> Vec<String> {
    let mut terminal = start(project, mode, lines);
    terminal.wait_for_answer("Done.");
    terminal.quit();
    project.tool_ends("/result/text")
}

/// Holds each line to whether it must succeed.
#[track_caller]
fn check(project: &Project, mode: &str, cases: &[(&str, bool)]) -> Vec<String> {
    let lines: Vec<&str> = cases.iter().map(|(line, _)| *line).collect();
    let texts = results(project, mode, &lines);
    let outcomes = project.outcomes("tool_call");
    assert_eq!(outcomes.len(), cases.len());
    for (at, (line, succeeds)) in cases.iter().enumerate() {
        assert_eq!(outcomes[at] == "ok", *succeeds, "{line}: {}", texts[at]);
    }
    texts
}

/// Returns how each tool call has ended, without the wording of an error.
fn outcomes(project: &Project) -> Vec<String> {
    let kind = |outcome: &String| outcome.split(':').next().unwrap().to_string();
    project.outcomes("tool_call").iter().map(kind).collect()
}

fn job(line: &str) -> Reply {
    Reply::call("bash", json!({"command": line, "background": true}))
}

/// A command and its test take turns by files in a folder that is not watched.
struct Signals(PathBuf);

impl Signals {
    fn of(project: &Project) -> Self {
        let folder = project.outside("signals");
        fs::create_dir_all(&folder).unwrap();
        Self(folder)
    }

    /// Returns a shell line that says that it has got this far, and waits to be let go on.
    fn pause(&self, name: &str) -> String {
        let path = self.0.join(name);
        format!("touch {0}; until [ -e {0}.go ]; do sleep 0.02; done", path.display())
    }

    #[track_caller]
    fn wait_for(&self, name: &str) {
        assert!(eventually(|| self.0.join(name).exists()), "the command has not reached {name}");
    }

    fn release(&self, name: &str) {
        fs::write(self.0.join(format!("{name}.go")), "").unwrap();
    }
}
