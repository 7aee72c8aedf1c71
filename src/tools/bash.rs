use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group, setsid};
use serde::Deserialize;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::Output;
use super::capture::Capture;
use crate::message::ToolSpec;
use crate::session::Outcome;
use crate::text::figures;
use crate::workspace::Project;

const DEFAULT_TIMEOUT_SECONDS: u64 = 120;
const MAX_TIMEOUT_SECONDS: u64 = 86_400;
const SHOWING_GAP: Duration = Duration::from_millis(80);
/// More than a pipe holds, so this much is all that an ended command can have left unread.
const MAX_UNREAD_BYTES: usize = 1 << 20;

/// Nobody is there to page, edit or type a password.
const NO_INTERACTION: [(&str, &str); 8] = [
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("EDITOR", "true"),
    ("VISUAL", "true"),
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
];

pub fn spec() -> ToolSpec {
    let description = format!(
        "Run a command in a fresh bash in the working directory, with no terminal or input. \
         It is killed after `timeout_seconds` (default {DEFAULT_TIMEOUT_SECONDS}). \
         Set `background` for a server or watcher."
    );
    let parameters =
        [("command", "string"), ("timeout_seconds?", "integer"), ("background?", "boolean")];
    super::spec("bash", description, &parameters)
}

#[derive(Deserialize)]
pub struct Bash {
    pub command: String,
    timeout_seconds: Option<u64>,
    #[serde(default)]
    pub background: bool,
}

/// Runs commands, and ends the background ones when it is shut down.
pub struct Shell {
    project: Project,
    /// The variables that hold providers' keys.
    pub hidden_variables: Vec<String>,
    jobs: JoinSet<()>,
}

/// Dropping it ends the command and all that it started, unless the command has exited.
struct Process {
    child: Child,
    output: pipe::Receiver,
}

impl Bash {
    /// For a command whose user is watching it.
    pub fn unhurried(command: &str) -> Self {
        Self {
            command: command.into(),
            timeout_seconds: Some(MAX_TIMEOUT_SECONDS),
            background: false,
        }
    }
}

impl Shell {
    pub fn new(project: Project) -> Self {
        Self { project, hidden_variables: Vec::new(), jobs: JoinSet::new() }
    }

    /// `show` is given the end of the output as it grows.
    pub async fn run(
        &mut self,
        bash: &Bash,
        cancel: &CancellationToken,
        show: impl Fn(String),
    ) -> Result<Output> {
        let mut process = self.spawn(&bash.command).context("cannot start bash")?;
        if bash.background {
            return self.detach(process);
        }
        let seconds = bash.timeout_seconds.filter(|&seconds| seconds > 0);
        let seconds = seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).min(MAX_TIMEOUT_SECONDS);
        let (started, mut capture) = (Instant::now(), Capture::new(self.output_file()));
        let outcome = tokio::select! {
            status = process.wait(&mut capture, |capture| show(capture.latest())) => match status? {
                status if status.success() => Outcome::Ok,
                status => Outcome::Error(status.code().map_or(status.to_string(), |code| format!("exit status {code}"))),
            },
            () = tokio::time::sleep(Duration::from_secs(seconds)) => Outcome::Error(format!("timed out after {seconds} s")),
            () = cancel.cancelled() => Outcome::Aborted,
        };
        process.drain(&mut capture);
        let mut text = capture.into_text().trim_end().to_string();
        let (summary, ending) = match &outcome {
            Outcome::Ok => (
                figures::duration(started.elapsed().as_millis() as u64),
                text.is_empty().then_some("exit status 0, no output"),
            ),
            Outcome::Error(error) => (error.clone(), Some(error.as_str())),
            other => (other.to_string(), Some("aborted by the user")),
        };
        if let Some(ending) = ending {
            text += &format!("{}[{ending}]", if text.is_empty() { "" } else { "\n" });
        }
        Ok(Output { outcome, ..Output::ok(text, summary) })
    }

    pub async fn shut_down(&mut self) {
        self.jobs.shutdown().await;
    }

    fn detach(&mut self, mut process: Process) -> Result<Output> {
        let (path, group) = (self.output_file(), process.child.id().unwrap_or_default());
        let mut capture =
            Capture::to_file(path.clone()).context("cannot store the job's output")?;
        self.jobs.spawn(async move {
            if let Ok(status) = process.wait(&mut capture, |_| {}).await {
                process.drain(&mut capture);
                capture.push(format!("\n[{status}]\n").as_bytes());
            }
        });
        let text = format!(
            "Started. Its output goes to {}. Stop it with: kill -- -{group}",
            path.display()
        );
        Ok(Output::ok(text, "in the background"))
    }

    fn spawn(&self, line: &str) -> io::Result<Process> {
        // One pipe for both streams keeps them in the order in which they were written.
        let (reader, writer) = io::pipe()?;
        let mut command = Command::new("bash");
        command.args(["-c", "--", line]).current_dir(&self.project.cwd).envs(NO_INTERACTION);
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        for name in &self.hidden_variables {
            command.env_remove(name);
        }
        // SAFETY: `setsid` is a bare system call, which is safe between fork and exec. A session
        // of its own gives the command a group to kill, and no terminal to read or draw on.
        unsafe { command.pre_exec(|| Ok(setsid().map(drop)?)) };
        let output = pipe::Receiver::from_owned_fd(OwnedFd::from(reader))?;
        Ok(Process { child: command.spawn()?, output })
    }

    fn output_file(&self) -> PathBuf {
        self.project.state_folder().join(format!("output/{}.txt", Uuid::now_v7()))
    }
}

impl Process {
    /// Returns when the command does, even if something that it started still holds the pipe.
    async fn wait(
        &mut self,
        capture: &mut Capture,
        show: impl Fn(&Capture),
    ) -> io::Result<ExitStatus> {
        let (mut buffer, mut is_open, mut show_at) = (vec![0; 1 << 16], true, None);
        loop {
            tokio::select! {
                status = self.child.wait() => return status,
                read = self.output.read(&mut buffer), if is_open => match read? {
                    0 => is_open = false,
                    length => {
                        capture.push(&buffer[..length]);
                        show_at.get_or_insert_with(|| Instant::now() + SHOWING_GAP);
                    }
                },
                () = sleep_until(show_at.unwrap_or_else(Instant::now)), if show_at.is_some() => {
                    show_at = None;
                    show(capture);
                }
            }
        }
    }

    /// Reads directly, since tokio may not have heard yet that the pipe has something.
    fn drain(self, capture: &mut Capture) {
        let (mut buffer, mut drained) = (vec![0; 1 << 16], 0);
        while drained < MAX_UNREAD_BYTES
            && let Ok(length @ 1..) = rustix::io::read(&self.output, &mut buffer[..])
        {
            capture.push(&buffer[..length]);
            drained += length;
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(group) = self.child.id().and_then(|id| Pid::from_raw(id as i32)) {
            kill_process_group(group, Signal::KILL).ok();
        }
    }
}
