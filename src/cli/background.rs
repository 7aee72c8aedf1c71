//! `crab task`: starts a task, and leaves its host running without the terminal.

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use rust_decimal::Decimal;
use tokio::signal::unix::{SignalKind, signal};

use super::session_flags::SessionFlags;
use super::{bad_usage, block_on, output, project};
use crate::bus::{Client, Subscription};
use crate::config::{Home, Mode, ModelName, parse_dollars};
use crate::host::{self, HostSetup};
use crate::log::Body;
use crate::project::{Task, check_name};
use crate::protocol::{EventKind, HostOp, Level, RequestId, TaskOrder};
use crate::sys::foreground;

#[derive(clap::Args)]
pub struct Arguments {
    /// What to do
    prompt: String,
    /// The task's name; with none, it is named after the prompt
    #[arg(long, value_parser = check_name)]
    name: Option<String>,
    /// The model to use
    #[arg(long, short, value_name = "PROVIDER/MODEL")]
    model: Option<ModelName>,
    /// What may happen without asking; edits, where your settings say ask
    #[arg(long)]
    mode: Option<Mode>,
    /// Ask before a call once the task has cost this much
    #[arg(long, value_name = "USD", value_parser = parse_dollars)]
    budget: Option<Decimal>,
}

pub fn main(Arguments { prompt, name, model, mode, budget }: Arguments) -> Result<ExitCode> {
    if prompt.trim().is_empty() {
        return Ok(bad_usage("give a prompt, as in `crab task \"fix the failing test\"`"));
    }
    foreground::split_off().context("cannot start a process")?;
    let home = Home::locate()?;
    let project = project()?;
    if let Some(name) = &name {
        ensure!(Task::find(name, &project).is_none(), "there is a task {name} already");
    }
    let config = project.config(&home)?;
    let flags = SessionFlags::for_task(model, mode, budget);
    let (setup, problem) = flags.set_up_to_go_on(project, home, config)?;
    problem.map_or(Ok(()), Err)?;
    block_on(start(
        setup,
        HostOp::StartTasks(TaskOrder { prompt, name, mode, ..TaskOrder::default() }),
    ))
}

async fn start(setup: HostSetup, start: HostOp) -> Result<ExitCode> {
    // The terminal may close at any moment, and that is no reason to stop.
    let _hang_ups = signal(SignalKind::hangup())?;
    let Client { requests, mut events, .. } = host::start_empty(setup);
    // The host is kept by the first request, until the task's work keeps it.
    let asked = [requests.send("", start), requests.send("", HostOp::Detach)];
    let started = follow_start(&mut events, asked).await;
    let mut requests = Some(requests);
    match &started {
        Ok(name) => {
            output::line(name).ok();
            output::progress(
                "it goes on in the background; `crab` shows it, and `crab stop` ends it",
            );
            foreground::leave_terminal(0);
        }
        Err(_) => requests = None,
    }
    while events.next().await.is_some() {}
    drop(requests);
    started.map(|_| ExitCode::SUCCESS)
}

/// Returns the task's name once it has its copy of the files, so that later edits here are not in
/// it.
async fn follow_start(events: &mut Subscription, asked: [RequestId; 2]) -> Result<String> {
    let mut name = String::new();
    while let Some(event) = events.next().await {
        match event.kind {
            EventKind::Opened { ref status, .. } if let Some(task) = &status.task => {
                name.clone_from(&task.name)
            }
            EventKind::Reply { request, reply: Err(why) } if asked.contains(&request) => bail!(why),
            EventKind::Notice(notice) if notice.level == Level::Error => bail!(notice.text),
            EventKind::Notice(notice) if notice.level == Level::Warning => {
                output::complain("warning", &notice.text)
            }
            EventKind::Record(it)
                if matches!(it.body, Body::TurnStart { .. } | Body::ShellStart { .. }) =>
            {
                return Ok(name);
            }
            EventKind::Closed { problem: Some(problem) } => bail!(problem),
            _ => {}
        }
    }
    bail!("the task was stopped before it had started")
}
