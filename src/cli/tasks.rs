//! `crab land`, `crab update` and `crab drop`: what becomes of a task's work tree.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::NonEmptyStringValueParser;

use super::session_flags::SessionFlags;
use super::{block_on, output, project, run};
use crate::agent::{Settings, Workplace};
use crate::bus::Client;
use crate::config::{Home, Mode};
use crate::host::{self, HostSetup};
use crate::log::{self, Body, Log, Outcome, StoredLog, Topic};
use crate::project::{DropCheck, Dropped, Project, Task};
use crate::protocol::{Deferred, EventKind, LandingOrder, Level, Work};
use crate::tools::Registry;

const SHORTEST_PART_OF_ID: usize = 4;

#[derive(clap::Args)]
pub struct Land {
    /// The task's name, or its session's id or either end of that
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    session: String,
    /// Land it as one commit, with this message
    #[arg(long, value_name = "MESSAGE", value_parser = commit_message)]
    commit: Option<String>,
    /// Land it without running the checks
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub struct Update {
    /// The task's name, or its session's id or either end of that
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    session: String,
}

#[derive(clap::Args)]
pub struct Drop {
    /// The task's name, or its session's id or either end of that
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    session: String,
    /// Drop it even if it has changes that are not landed
    #[arg(long)]
    force: bool,
}

pub fn land(arguments: Land) -> Result<ExitCode> {
    let home = Home::locate()?;
    let here = project()?;
    Task::finish_drops(&here);
    let (task, log) = find(&here, &arguments.session)?;
    let is_mid_turn = |log: &StoredLog| {
        let last = log::backwards(&log.path).next();
        Log::is_held(&log.path)
            && last.is_some_and(|it| it.turn.is_some() && !matches!(it.body, Body::TurnEnd(_)))
    };
    ensure!(
        !log.as_ref().is_some_and(is_mid_turn),
        "the task {} is still working; let it finish or abort it first",
        task.name
    );
    let outcome = log.as_ref().and_then(|log| log::last_outcome(&log.path));
    if let Some(outcome) = outcome.filter(|outcome| *outcome != Outcome::Ok) {
        let text = format!("the work of {} may be half done: its last turn ended as", task.name);
        output::complain("warning", &format!("{text} {outcome}"));
    }
    let project = task.receiver(&here)?;
    let mut config = project.config(&home)?;
    // No model is called, so no server need be started.
    config.mcp_servers.clear();
    let workplace = Workplace::new(project.clone(), &config, Default::default())?;
    let config = Arc::new(config);
    let settings = Settings {
        home,
        project,
        config,
        system: None,
        attended: false,
        front_end: Default::default(),
    };
    let order = LandingOrder {
        task,
        task_session: log.map(|log| log.id).unwrap_or_default(),
        is_forced: arguments.force,
        message: arguments.commit,
        wants_reader: false,
    };
    block_on(async {
        let setup = HostSetup {
            settings,
            registry: Registry::default(),
            workplace,
            model: None,
            resumed: None,
            mode: None,
        };
        let Client { session, requests, mut events } = host::start(setup);
        let is_for_commit = order.message.is_some();
        let landing = requests.send(&session, Deferred::Land(order.into()));
        let mut requests = Some(requests);
        let mut failure = None;
        while let Some(event) = events.next().await {
            match &event.kind {
                EventKind::Notice(notice) if notice.level == Level::Info => {
                    output::paragraph(&notice.text)?
                }
                EventKind::Notice(notice) => output::complain("warning", &notice.text),
                EventKind::Record(record) if let Body::Changes(changes) = &record.body => {
                    if let Some(warning) = changes.checkpoint.warning() {
                        output::complain("warning", &warning);
                    }
                }
                EventKind::Record(it)
                    if let Body::Note { topic: Topic::Landing, text } = &it.body =>
                {
                    output::paragraph(text.lines().next().unwrap_or_default())?;
                    if !is_for_commit {
                        output::progress(&format!(
                            "/undo in `crab --resume {session}` takes that back"
                        ));
                    }
                }
                EventKind::Record(record) if let Body::Commit(commit) = &record.body => {
                    output::paragraph(&commit.describe())?
                }
                EventKind::Reply { request, reply } if *request == landing => {
                    failure = requests.take().and(reply.clone().err())
                }
                _ => {}
            }
        }
        failure.map_or(Ok(ExitCode::SUCCESS), |failure| bail!(failure))
    })
}

pub fn update(arguments: Update) -> Result<ExitCode> {
    let home = Home::locate()?;
    let project = project()?;
    let (task, log) = find(&project, &arguments.session)?;
    ensure!(
        !log.as_ref().is_some_and(|log| Log::is_held(&log.path)),
        "the task {} is open in another crab; /update does it there",
        task.name
    );
    let config = project.config(&home)?;
    // Nobody is there to review an edit, and the landing does that.
    let kept = task.settings(&project).map(|kept| kept.mode);
    let mode = kept.filter(|&mode| mode == Mode::Auto).unwrap_or(Mode::Edits);
    let flags = SessionFlags::in_task(task.name, log.map(|log| log.id), mode);
    let (setup, problem) = flags.set_up_in(project, home, config, false)?;
    problem.map_or(Ok(()), Err)?;
    run::carry_out(setup, Work::Update { comments: None })
}

fn commit_message(given: &str) -> Result<String, &'static str> {
    if given.trim().is_empty() { Err("a commit needs a message") } else { Ok(given.into()) }
}

pub fn drop(arguments: Drop) -> Result<ExitCode> {
    let project = project()?;
    let name = &arguments.session;
    let finished = Task::finish_drops(&project);
    for dropped in finished.iter().filter(|it| it.has_copies() || it.name() == name) {
        tell_dropped(dropped)?;
    }
    if finished.iter().any(|dropped| dropped.name() == name) {
        return Ok(ExitCode::SUCCESS);
    }
    // Another command may have finished its drop, with no word of the copies.
    if Task::find(name, &project).is_none()
        && let Some(dropped) = Dropped::last_with_copies(name, &project)
    {
        bail!("there is no task `{name}` any more; its log stays{}", dropped.places());
    }
    let (task, _) = find(&project, name)?;
    let check = if arguments.force {
        DropCheck::Safe(task.prepare_forced_drop(&project))
    } else {
        task.prepare_drop(&project)?
    };
    match check {
        DropCheck::Loses(loss) => bail!(
            "the task {} has {loss}; land or copy what you want from {}, \
             or pass --force to discard it",
            task.name,
            task.root.display()
        ),
        DropCheck::Safe(dropped) => {
            host::remove_task(&task, &project)?;
            tell_dropped(&dropped)
        }
    }
}

fn tell_dropped(dropped: &Dropped) -> Result<ExitCode> {
    output::paragraph(&dropped.describe())?;
    Ok(ExitCode::SUCCESS)
}

/// A task that was killed as it started may have no session.
fn find(project: &Project, wanted: &str) -> Result<(Task, Option<StoredLog>)> {
    if let Some(task) = Task::find(wanted, project) {
        let logs = log::list(&project.sessions_folder()).into_iter();
        let log = logs.rev().find(|log| {
            log::parent_of(&log.id).is_none() && log::task_of(&log.path).as_ref() == Some(&task)
        });
        return Ok((task, log));
    }
    let names: Vec<String> = Task::all(project).into_iter().map(|task| task.name).collect();
    let known = if names.is_empty() {
        String::new()
    } else {
        format!(" (the tasks are {})", names.join(", "))
    };
    ensure!(
        !wanted.contains('/') || wanted.ends_with(".jsonl"),
        "this takes a task of the project that it runs in; -C names another"
    );
    // A name must never be taken for the end of another task's id.
    let logs = log::list(&project.sessions_folder());
    let was_a_name =
        logs.iter().any(|log| log::task_of(&log.path).is_some_and(|it| it.name == wanted));
    ensure!(!was_a_name, "there is no task `{wanted}` any more{known}");
    ensure!(wanted.len() >= SHORTEST_PART_OF_ID, "there is no task `{wanted}`{known}");
    let log = log::find(project, Some(wanted))
        .with_context(|| format!("there is no task `{wanted}`{known}"))?;
    Ok((host::task_of(&log)?, Some(log)))
}
