use anyhow::{Context as _, Result, ensure};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use serde_json::Value;

use super::given::Given;
use super::{Action, Context, Plan, Tool, arguments};
use crate::config::{ToolFacts, ToolKind};
use crate::gate::{Access, Opening};
use crate::message::{ToolCall, ToolSpec};
use crate::output::Output;
use crate::project::{Project, with_home};
use crate::protocol::Job;
use crate::shell::{DEFAULT_TIMEOUT_SECONDS, ShellCommand, may_start_background};

/// These many words of a line are taken for files, which the command may show a part of.
const MOST_WORDS_LOOKED_AT: usize = 100;

/// These say how to run a command, and mean nothing to a patch that was sent as one.
pub const SHELL_ONLY: [&str; 7] = [
    "timeout",
    "timeout_ms",
    "timeout_seconds",
    "background",
    "run_in_background",
    "sandbox_permissions",
    "unconfined",
];

pub struct Bash;

impl Tool for Bash {
    fn facts(&self) -> ToolFacts {
        ToolFacts { name: "bash", kind: ToolKind::Shell, subject: "command" }
    }

    fn spec(&self) -> ToolSpec {
        let description = format!(
            "Run a command in a fresh bash in the working directory, with no terminal or input. \
         It is killed after `timeout_seconds`; with none, it becomes a job after \
         {DEFAULT_TIMEOUT_SECONDS} s. \
         Set `background` for a server or watcher. The rest is only for a sandbox."
        );
        let parameters = [
            ("command", "string"),
            ("timeout_seconds?", "integer"),
            ("background?", "boolean"),
            ("readable?", "string"),
            ("writable?", "string"),
            ("unconfined?", "boolean"),
        ];
        arguments::spec(self.facts().name, description, &parameters)
    }

    fn take_up(&self, given: &mut Given, context: &Context) -> Result<()> {
        take_up_line(given)?;
        given.take_up_timeout()?;
        given.rename(&["run_in_background", "is_background"], "background")?;
        let escapes = ["dangerously_disable_sandbox", "with_escalated_permissions"];
        given.rename(&escapes, "unconfined")?;
        if given.take("sandbox_permissions").is_some_and(|it| it == "require_escalated") {
            given.set("unconfined", true);
        }
        // As a `cd`, the folder is seen by rules, hooks and the user, and needs nothing of its own.
        let named = given.take("workdir").unwrap_or("".into());
        let named = with_home(named.as_str().context("`workdir` must be a path")?);
        let folder = context.moved_to.as_ref().map_or(named.clone(), |start| start.join(named));
        let place = context.project.locate(&folder.to_string_lossy());
        if let Some(line) = given.text("command")
            && place.path != context.project.cwd
        {
            ensure!(place.path.is_dir(), "there is no folder {}, so this did not run", place.shown);
            given.set("command", in_folder(line, &place.shown));
        }
        Ok(())
    }

    fn plan(&self, call: &ToolCall, context: &Context) -> Result<Plan> {
        let command: ShellCommand = arguments::parse(call)?;
        if let Some(job) =
            context.shell.jobs.stopped_by(&command.line, &context.shell.output_files.session_id)
        {
            return Ok(Plan::Action(Box::new(StopJob(job))));
        }
        Ok(Plan::Action(Box::new(command)))
    }
}

/// Leaves the command as one line of shell, and its folder as `workdir`.
pub fn take_up_line(given: &mut Given) -> Result<()> {
    given.rename(&["cmd", "script"], "command")?;
    given.rename(&["cwd", "directory", "working_directory", "dir_path"], "workdir")?;
    // These only tell another agent's shell how to start, and how soon and how much to report.
    given.pass_over(&["login", "yield_time_ms", "max_output_tokens", "prefix_rule"]);
    if given.text("shell").is_some_and(is_shell) {
        given.take("shell");
    }
    if given.get("tty").is_some_and(|it| it == false) {
        given.take("tty");
    }
    let Some(list @ Value::Array(_)) = given.get("command") else { return Ok(()) };
    let words: Vec<String> =
        serde_json::from_value(list.clone()).context("`command` must be a line of shell")?;
    let line = match &words[..] {
        [shell, flag, line] if is_shell(shell) && matches!(&**flag, "-c" | "-lc") => line.clone(),
        [line] => line.clone(),
        _ => words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" "),
    };
    given.set("command", line);
    Ok(())
}

fn is_shell(program: &str) -> bool {
    matches!(program.rsplit('/').next(), Some("bash" | "sh"))
}

fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./:=@%+,".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', "'\\''"))
}

/// No part of the line runs unless the `cd` has worked.
fn in_folder(line: &str, folder: &str) -> String {
    let folder =
        quoted(&if folder.starts_with('-') { format!("./{folder}") } else { folder.into() });
    if may_start_background(line) || line.contains([';', '\n']) || line.contains("||") {
        format!("cd {folder} && {{ {line}\n}}")
    } else {
        format!("cd {folder} && {line}")
    }
}

impl Action for ShellCommand {
    fn access(&self) -> Access<'_> {
        if self.unconfined { Access::Unconfined(&self.line) } else { Access::Command(&self.line) }
    }

    fn openings(&self, project: &Project) -> Vec<Opening> {
        let locate = |path: &Option<String>| {
            path.as_deref().filter(|path| !path.is_empty()).map(|path| project.locate(path).path)
        };
        let reading = locate(&self.readable).map(Opening::Read);
        reading.into_iter().chain(locate(&self.writable).map(Opening::Write)).collect()
    }

    fn question(&self) -> (String, String) {
        let manner = if self.background { " in the background" } else { "" };
        (format!("Run this command{manner}?"), self.line.clone())
    }

    fn program(&self) -> Option<&str> {
        Some(&self.line)
    }

    fn run<'a>(&'a self, context: &'a Context) -> LocalBoxFuture<'a, Result<Output>> {
        let words = self.line.split(|c: char| c.is_whitespace() || "\"';&|<>()=".contains(c));
        for word in words.filter(|word| !word.is_empty()).take(MOST_WORDS_LOOKED_AT) {
            context.look_at(&context.project.locate(word).path);
        }
        let running = context.shell.run(self, &context.cancel, &*context.show_output);
        async move {
            let output = running.await;
            (context.show_output)(String::new());
            output
        }
        .boxed_local()
    }
}

struct StopJob(Job);

impl Action for StopJob {
    fn access(&self) -> Access<'_> {
        Access::OwnJob
    }

    fn question(&self) -> (String, String) {
        ("Stop this job?".into(), self.0.command.clone())
    }

    fn run<'a>(&'a self, context: &'a Context) -> LocalBoxFuture<'a, Result<Output>> {
        let stopped = context.shell.jobs.stop(self.0.id);
        stopped.map(|()| Ok(Output::ok("Stopped.", "stopped"))).boxed_local()
    }
}
