use anyhow::Result;
use futures::FutureExt;
use futures::future::LocalBoxFuture;

use super::{Action, Context, Plan, Tool, arguments};
use crate::config::{ToolFacts, ToolKind};
use crate::gate::{Access, Opening};
use crate::message::{ToolCall, ToolSpec};
use crate::output::Output;
use crate::project::Project;
use crate::protocol::Job;
use crate::shell::{DEFAULT_TIMEOUT_SECONDS, ShellCommand};

/// These many words of a line are taken for files, which the command may show a part of.
const MOST_WORDS_LOOKED_AT: usize = 100;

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

    fn plan(&self, call: &ToolCall, context: &Context) -> Result<Plan> {
        let command: ShellCommand = arguments::parse(call, &self.spec())?;
        if let Some(job) =
            context.shell.jobs.stopped_by(&command.line, &context.shell.output_files.session_id)
        {
            return Ok(Plan::Action(Box::new(StopJob(job))));
        }
        Ok(Plan::Action(Box::new(command)))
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
