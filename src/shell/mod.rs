//! Runs command lines, in the foreground or as jobs.

mod capture;
mod command;
mod group;
mod jobs;
mod output_files;
mod process;
pub mod script;
mod text_stream;

use std::process::ExitStatus;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::log::Outcome;
use crate::output::{Detail, Output};
use crate::sandbox::Confinement;
use crate::secrets::Author;
use crate::sys::lock;
use crate::text::figures;
pub use capture::Capture;
pub use command::{DEFAULT_TIMEOUT_SECONDS, ShellCommand};
pub use group::{Group, Launcher};
pub use jobs::Jobs;
pub use output_files::OutputFiles;
use process::Process;
pub use process::read_for_ever;
pub use text_stream::TextStream;

const SHOWING_GAP: Duration = Duration::from_millis(80);

#[derive(Clone)]
pub struct Shell {
    pub launcher: Launcher,
    /// The pipeline sets this for one command.
    pub confinement: Option<Confinement>,
    pub jobs: Jobs,
    pub output_files: OutputFiles,
}

impl Shell {
    /// `show` is given the end of the output as it grows.
    pub async fn run(
        &self,
        command: &ShellCommand,
        cancel: &CancellationToken,
        show: impl Fn(String),
    ) -> Result<Output> {
        let mut process = Process::spawn(&command.line, &self.launcher, self.confinement.as_ref())
            .context("cannot start bash")?;
        if command.background {
            if let Some(confined) = process.confined() {
                confined.go_on_as_job();
            }
            let job = self
                .jobs
                .adopt(process, &command.line, &self.output_files, false)
                .context("cannot store the job's output")?;
            let text = format!(
                "Started. Read its output in {}. Stop it with exactly: {}",
                job.output.display(),
                job.stop_line()
            );
            return Ok(Output { details: vec![Detail::Job(job.id)], ..Output::ok(text, "") });
        }
        let started = Instant::now();
        let author = Author::of_command(&command.line);
        let capture = Mutex::new(Capture::new(self.output_files.clone(), author));
        let has_grown = Notify::new();
        let captured = || lock(&capture);
        let keep_showing = async {
            loop {
                has_grown.notified().await;
                tokio::time::sleep(SHOWING_GAP).await;
                show(captured().latest());
            }
        };
        let take = |bytes: &[u8]| {
            captured().push(bytes);
            has_grown.notify_one();
        };
        let time_limit = process.time_limit(command.timeout());
        let (outcome, has_exited) = tokio::select! {
            status = process.wait(take) => match status? {
                status if status.success() => (Outcome::Ok, true),
                status => (Outcome::Error(describe(status)), true),
            },
            () = time_limit => {
                let seconds = command.timeout().as_secs();
                (Outcome::Error(format!("timed out after {seconds} s")), false)
            }
            () = cancel.cancelled() => (Outcome::Aborted, false),
            never = keep_showing => never,
        };
        if !has_exited {
            process.group.stop().await;
        }
        process.drain(take);
        let text = captured().text();
        let mut blocks = Vec::new();
        if let Some(confined) = process.confined() {
            confined.go_on_as_job();
            blocks = confined.blocks(&command.line, &text, outcome.is_error());
        }
        if has_exited && process.group.has_members() {
            // If there is nowhere to keep its output, it is ended instead.
            self.jobs.adopt(process, &command.line, &self.output_files, true).ok();
        }
        let mut output = conclude(text.trim_end().into(), outcome, started.elapsed());
        if !blocks.is_empty() {
            output.details.push(Detail::Blocked);
        }
        Ok(Output { footnotes: blocks, ..output })
    }
}

fn conclude(mut text: String, outcome: Outcome, elapsed: Duration) -> Output {
    let (summary, ending) = match &outcome {
        Outcome::Ok => (
            figures::duration(elapsed.as_millis() as u64),
            text.is_empty().then_some("exit status 0, no output"),
        ),
        Outcome::Error(error) => (error.clone(), Some(error.as_str())),
        other => (other.to_string(), Some("aborted by the user")),
    };
    if let Some(ending) = ending {
        text += &format!("{}[{ending}]", if text.is_empty() { "" } else { "\n" });
    }
    Output { outcome, ..Output::ok(text, summary) }
}

pub fn describe(status: ExitStatus) -> String {
    status.code().map_or(status.to_string(), |code| format!("exit status {code}"))
}
