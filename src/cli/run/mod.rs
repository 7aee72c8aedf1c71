//! `crab run`: one turn, with the model's text on stdout and progress on stderr.

mod printer;

use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, poll};

use super::session_flags::SessionFlags;
use super::{ABORTED, bad_usage, block_on, output, project};
use crate::agent::{ReplySchema, Settings};
use crate::bus::Client;
use crate::config::{Home, Rule, RuleSource, Rules, SERVER_TOOL_PREFIX};
use crate::host::{self, HostSetup};
use crate::log::Outcome;
use crate::project::Task;
use crate::protocol::{
    Control, EventKind, Invocation, Level, MAX_PROMPT_BYTES, Prompt, Reply, Work,
};
use crate::setup::Survey;
use crate::text::{as_command, figures};
use crate::tui::Signals;
use printer::{OutputForm, Printer};

const SILENT_INPUT_NOTICE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Arguments {
    /// What to do. Piped input is added to it
    prompt: Option<String>,
    /// Attach an image; may be repeated
    #[arg(long, value_name = "FILE")]
    image: Vec<String>,
    /// Print the log's records instead of the model's text
    #[arg(long)]
    json: bool,
    /// Print only the last reply, and nothing if the turn fails
    #[arg(long = "final", conflicts_with = "json")]
    only_last_reply: bool,
    /// Print only JSON that satisfies this JSON Schema, asking up to five times
    #[arg(long, value_name = "FILE")]
    output_schema: Option<PathBuf>,
    /// Allow what this rule covers, such as 'bash(cargo test *)'; may be repeated
    #[arg(long, value_name = "RULE")]
    allow: Vec<Rule>,
    /// Deny what this rule covers; may be repeated
    #[arg(long, value_name = "RULE")]
    deny: Vec<Rule>,
    /// Stop after this many replies of the model, with status 1 if it has more to do
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_steps: Option<u32>,
    #[command(flatten)]
    session: SessionFlags,
}

pub fn main(mut arguments: Arguments) -> Result<ExitCode> {
    if arguments.session.wants_the_list() {
        return Ok(bad_usage("--resume needs a session here; `crab sessions` lists them"));
    }
    let typed = arguments.prompt.unwrap_or_default();
    let piped = piped_input()?;
    if typed.trim().is_empty() && piped.is_empty() {
        return Ok(bad_usage(
            "give a prompt, as in `crab run \"fix the failing test\"`, or pipe one in",
        ));
    }
    let schema =
        arguments.output_schema.as_deref().map(ReplySchema::read).transpose()?.map(Arc::new);
    let home = Home::locate()?;
    let project = project()?;
    let mut config = project.config(&home)?;
    let rules = Rules { allow: arguments.allow, ..Rules::default() };
    arguments.session.denied = arguments.deny;
    config.rules.extend(rules.from(RuleSource::File("the command line".into())));
    let (mut setup, problem) = arguments.session.set_up_in(project, home, config, false)?;
    if let Some(problem) = problem {
        return Err(problem);
    }
    setup.settings.front_end.most_steps = arguments.max_steps;
    setup.settings.front_end.reply_schema = schema.clone();
    let Settings { home, config, .. } = &setup.settings;
    let is_known = |(name, _): &(&str, &str)| {
        name.starts_with(SERVER_TOOL_PREFIX)
            || Survey::new(&setup.settings.project, home, config)
                .commands()
                .iter()
                .any(|it| it.is_called(name))
    };
    let command = as_command(&typed).filter(is_known);
    let mut prompt =
        if command.is_some() { Prompt::default() } else { Prompt::typed(typed.clone()) };
    let parts = [std::mem::take(&mut prompt.text), piped];
    prompt.text =
        parts.into_iter().filter(|part| !part.trim().is_empty()).collect::<Vec<_>>().join("\n\n");
    for image in arguments.image {
        let at = setup.settings.project.locate(&image);
        ensure!(at.path.exists(), "there is no file {image}");
        // An ignored image is not in a task's work tree.
        prompt.paths.push(if setup.workplace.task.is_some() {
            at.path.to_string_lossy().into()
        } else {
            image
        });
    }
    let work = match command {
        Some((name, arguments)) => Work::Command(Invocation {
            name: name.into(),
            arguments: arguments.into(),
            rest: prompt,
        }),
        None => Work::Prompt(prompt),
    };
    let form = if arguments.json {
        OutputForm::Records
    } else if arguments.only_last_reply || schema.is_some() {
        OutputForm::LastReply(schema)
    } else {
        OutputForm::Stream
    };
    block_on(run(setup, work, form))
}

/// Does other work than a prompt, and prints it as a run's.
pub fn carry_out(setup: HostSetup, work: Work) -> Result<ExitCode> {
    block_on(run(setup, work, OutputForm::Stream))
}

fn piped_input() -> Result<String> {
    let stdin = io::stdin();
    if stdin.is_terminal() {
        return Ok(String::new());
    }
    if poll(&mut [PollFd::new(&stdin, PollFlags::IN)], SILENT_INPUT_NOTICE.try_into().ok().as_ref())
        == Ok(0)
    {
        output::progress("waiting for piped input; if there is none, add </dev/null");
    }
    let mut bytes = Vec::new();
    stdin
        .take(MAX_PROMPT_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .context("cannot read the piped input")?;
    ensure!(
        bytes.len() <= MAX_PROMPT_BYTES,
        "the piped input is over the limit of {}",
        figures::size(MAX_PROMPT_BYTES as u64)
    );
    let (text, _, is_garbled) = encoding_rs::UTF_8.decode(&bytes);
    if is_garbled {
        output::complain(
            "warning",
            "the piped input is not UTF-8, so some of its letters are garbled",
        );
    }
    Ok(text.trim_end().into())
}

async fn run(setup: HostSetup, work: Work, form: OutputForm) -> Result<ExitCode> {
    let mut signals = Signals::listen()?;
    let task = setup.workplace.task.clone();
    let Client { session, requests, mut events } = host::start(setup);
    let turn = requests.send(&session, work);
    let mut printer = Printer::new(form, session.clone());
    // This thread may be stuck writing to a pipe that nobody reads, so another one listens for
    // signals.
    let on_signal = requests.downgrade();
    let own_session = session.clone();
    tokio::spawn(async move {
        signals.next().await;
        on_signal.send(&own_session, Control::Abort);
        signals.next().await;
        std::process::exit(ABORTED.into());
    });
    let mut requests = Some(requests);
    let mut printed = Ok(());
    let mut outcome = None;
    while let Some(event) = events.next().await {
        let is_subagents = event.session.as_ref().is_some_and(|it| *it != session);
        let is_warning = matches!(&event.kind, EventKind::Notice(it) if it.level != Level::Info);
        match event.kind {
            // With no more requests to come, the host ends its jobs and writes up the ledger.
            EventKind::Reply { request, reply } if request == turn => {
                requests = None;
                outcome = reply.ok();
            }
            // Of a subagent's events, only what the user should be warned of is shown.
            _ if is_subagents && !is_warning => {}
            kind if printed.is_ok() => {
                printed = printer.show(kind);
                if printed.is_err() {
                    requests = None;
                }
            }
            _ => {}
        }
    }
    drop(requests);
    printed.and_then(|()| printer.finish())?;
    if let Some(Task { name, root, .. }) = task {
        output::progress(&format!(
            "the work is in {}; `crab land {name}` brings it here",
            root.display()
        ));
    }
    Ok(match outcome {
        Some(Reply::Ended(Outcome::Ok)) if !printer.is_unfinished => ExitCode::SUCCESS,
        Some(Reply::Ended(Outcome::Aborted)) => ExitCode::from(ABORTED),
        _ => ExitCode::FAILURE,
    })
}
