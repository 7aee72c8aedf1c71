//! Runs command lines, in the foreground or as jobs.

mod capture;
mod command;
mod group;
mod job_log;
mod jobs;
mod output_files;
mod process;
pub mod script;
mod text_stream;
#[cfg(target_os = "linux")]
mod unforked;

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
pub use command::{
    DEFAULT_TIMEOUT_SECONDS, MAX_TIMEOUT_SECONDS, ShellCommand, may_start_background,
};
pub use group::{Group, Launcher};
use jobs::Adoption;
pub use jobs::{JobReport, Jobs, describe_job};
pub use output_files::OutputFiles;
use process::Process;
pub use process::read_for_ever;
pub use text_stream::TextStream;

const SHOWING_GAP: Duration = Duration::from_millis(80);

/// A job that ends this soon has hardly started, and is reported as any command is.
const STARTING_TIME: Duration = Duration::from_millis(400);

#[derive(Clone)]
pub struct Shell {
    pub launcher: Launcher,
    /// The pipeline sets this for one command.
    pub confinement: Option<Confinement>,
    pub jobs: Jobs,
    pub output_files: OutputFiles,
    /// A command with no limit of its own becomes a job after this long.
    pub patience: Duration,
    /// The end of a job starts a turn, if none is running.
    pub wakes_model: bool,
}

/// Why the wait for a command is over.
enum Waited {
    Exited(ExitStatus),
    OutOfTime,
    Aborted,
}

impl Shell {
    pub const USUAL_PATIENCE: Duration = Duration::from_secs(DEFAULT_TIMEOUT_SECONDS);

    /// `show` is given the end of the output as it grows.
    pub async fn run(
        &self,
        command: &ShellCommand,
        cancel: &CancellationToken,
        show: impl Fn(String),
    ) -> Result<Output> {
        let mut process = Process::spawn(&command.line, &self.launcher, self.confinement.as_ref())
            .context("cannot start bash")?;
        let started = Instant::now();
        let timeout = command.timeout().filter(|_| !command.background);
        let mut limit = timeout.unwrap_or(self.patience);
        if command.background {
            process.go_on_as_job();
            limit = STARTING_TIME;
        }
        let mut capture = self.capture(command);
        let outcome = match follow(&mut process, &mut capture, limit, cancel, show).await? {
            Waited::Exited(_) if command.background && process.has_strays(&command.line) => None,
            Waited::Exited(status) if status.success() => Some((Outcome::Ok, true)),
            Waited::Exited(status) => Some((Outcome::Error(describe(status)), true)),
            Waited::OutOfTime if timeout.is_none() => None,
            Waited::OutOfTime => {
                Some((Outcome::Error(format!("timed out after {} s", limit.as_secs())), false))
            }
            Waited::Aborted => Some((Outcome::Aborted, false)),
        };
        let Some((outcome, has_exited)) = outcome else {
            return self.start_job(process, command, capture);
        };
        if !has_exited {
            process.group.stop().await;
        }
        process.drain(|bytes| capture.push(bytes));
        let text = capture.text();
        process.go_on_as_job();
        let mut blocks = Vec::new();
        if let Some(confined) = process.confined() {
            blocks = confined.blocks(&command.line, &text, outcome.is_error());
        }
        // If there is nowhere to keep its output, it is ended instead.
        if has_exited
            && process.has_strays(&command.line)
            && let Ok(log) = self.capture(command).into_job_log()
        {
            let starter = &self.output_files.session_id;
            self.jobs.adopt(Adoption {
                process,
                command: &command.line,
                log,
                starter,
                is_stray: true,
            });
        }
        let mut output = conclude(text.trim_end().into(), outcome, started.elapsed());
        if !blocks.is_empty() {
            output.details.push(Detail::Blocked);
        }
        Ok(Output { footnotes: blocks, ..output })
    }

    fn capture(&self, command: &ShellCommand) -> Capture {
        Capture::new(self.output_files.clone(), Author::of_command(&command.line))
    }

    fn start_job(
        &self,
        process: Process,
        command: &ShellCommand,
        capture: Capture,
    ) -> Result<Output> {
        let mut text = "Started.".to_string();
        if !command.background {
            let seconds = self.patience.as_secs();
            text = format!(
                "{}\nStill running after {seconds} s, so it goes on as a job.",
                capture.latest().trim_end()
            );
        }
        process.go_on_as_job();
        let log = capture.into_job_log().context("cannot store the job's output")?;
        let starter = &self.output_files.session_id;
        let job = self.jobs.adopt(Adoption {
            process,
            command: &command.line,
            log,
            starter,
            is_stray: false,
        });
        let way_on = if self.wakes_model {
            "Call `wait` for its end, or finish your turn and be woken then."
        } else {
            "Call `wait` if you need its result: nothing wakes you once you have finished."
        };
        let text = format!("{} {way_on} {}", text.trim_start(), job.handling());
        Ok(Output { details: vec![Detail::Job(job.id)], ..Output::ok(text, "") })
    }
}

/// Takes in the command's output for as long as it is waited for.
async fn follow(
    process: &mut Process,
    capture: &mut Capture,
    limit: Duration,
    cancel: &CancellationToken,
    show: impl Fn(String),
) -> Result<Waited> {
    let capture = Mutex::new(capture);
    let has_grown = Notify::new();
    let keep_showing = async {
        loop {
            has_grown.notified().await;
            tokio::time::sleep(SHOWING_GAP).await;
            show(lock(&capture).latest());
        }
    };
    let take = |bytes: &[u8]| {
        lock(&capture).push(bytes);
        has_grown.notify_one();
    };
    let time_limit = process.time_limit(limit);
    Ok(tokio::select! {
        status = process.wait(take) => Waited::Exited(status?),
        () = time_limit => Waited::OutOfTime,
        () = cancel.cancelled() => Waited::Aborted,
        never = keep_showing => never,
    })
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::project::Project;
    use crate::secrets::Secrets;

    #[tokio::test(flavor = "multi_thread")]
    async fn a_slow_command_becomes_a_job_unless_it_has_a_limit_of_its_own() {
        let scratch = tempfile::tempdir().unwrap();
        let project = Project::scratch(scratch.path());
        let shell = Shell {
            launcher: Launcher {
                cwd: project.cwd.clone(),
                hidden_variables: Vec::new(),
                variables: [].into(),
            },
            confinement: None,
            jobs: Jobs::default(),
            output_files: OutputFiles::new(project, Secrets::default(), "s".into()),
            patience: Duration::from_millis(100),
            wakes_model: true,
        };
        let line = "echo $PYTHONUNBUFFERED; until [ -e go ]; do sleep 0.02; done; echo late";
        let run = async |arguments| {
            let command: ShellCommand = serde_json::from_value(arguments).unwrap();
            shell.run(&command, &CancellationToken::new(), drop).await.unwrap()
        };
        let killed = run(json!({"command": line, "timeout_seconds": 1})).await;
        assert_eq!(killed.outcome, Outcome::Error("timed out after 1 s".into()));
        assert!(shell.jobs.of("s").is_empty());

        let job = run(json!({"command": line})).await.job().unwrap();
        std::fs::write(scratch.path().join("go"), "").unwrap();
        shell.jobs.end_of_any(&[job]).await;
        let report = shell.jobs.take_reports("s").remove(0).text();
        assert!(report.ends_with("1\nlate\n\n[exit status 0]"), "{report}");
    }
}
