//! Both ends of the process that makes a commit. It is crab's own program, and it outlives the crab
//! that starts it.
//!
//! The order is a line on its input, and the end of that input interrupts it.

use std::io::{self, BufRead};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, anyhow};
use tokio::io::AsyncWriteExt;
use tokio_util::sync::CancellationToken;

use crate::commit::{CommitReport, Order};
use crate::config::Home;
use crate::project::Project;
use crate::shell::Launcher;

/// With this as its only argument, crab is that process.
pub const COMMIT_ARGUMENT: &str = "--make-commit";
/// On Linux this is the running program even after an upgrade has replaced its file.
const RUNNING_PROGRAM: &str = "/proc/self/exe";

pub async fn run(
    order: &Order,
    launcher: &Launcher,
    cancel: &CancellationToken,
) -> Result<CommitReport> {
    let program = if Path::new(RUNNING_PROGRAM).exists() {
        RUNNING_PROGRAM.into()
    } else {
        std::env::current_exe()?
    };
    let mut child = launcher
        .command(&program.to_string_lossy())
        .arg(COMMIT_ARGUMENT)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .context("cannot start the commit")?;
    let mut input = child.stdin.take().context("the commit's process has no input")?;
    input.write_all(format!("{}\n", serde_json::to_string(order)?).as_bytes()).await?;
    let mut ending = std::pin::pin!(child.wait_with_output());
    let output = match cancel.run_until_cancelled(&mut ending).await {
        Some(output) => output,
        None => {
            drop(input);
            ending.await
        }
    };
    let answer: Result<CommitReport, String> = serde_json::from_slice(&output?.stdout)
        .context("the commit's process was killed; `git log` shows whether there is a commit")?;
    answer.map_err(|error| anyhow!(error))
}

pub fn serve_commit() -> Result<()> {
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line)?;
    let order: Order = serde_json::from_str(&line)?;
    let listener = std::thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink()));
    let carry_out = || {
        let repository =
            Project::here(&Home::locate()?)?.repository.context("git's folder has gone")?;
        order.carry_out(&repository, &|| listener.is_finished())
    };
    let answer = carry_out().map_err(|error| format!("{error:#}"));
    Ok(serde_json::to_writer(io::stdout(), &answer)?)
}
