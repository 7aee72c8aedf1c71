//! `crab run`: one turn, with the model's text on stdout and progress on stderr.

use std::io::{self, IsTerminal, Read, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, poll};

use super::{ABORTED, SessionOptions, bad_usage, block_on, output};
use crate::config::SERVER_TOOL_PREFIX;
use crate::host::{self, Settings, Setup};
use crate::message::{ToolCall, tool_calls, visible_text};
use crate::pricing::Unpriced;
use crate::protocol::{
    Activity, Client, Control, EventKind, Invocation, Level, MAX_PROMPT_BYTES, Prompt, Reply, Work,
};
use crate::provider::Channel;
use crate::session::{Body, CallPurpose, Outcome, Record, Totals};
use crate::text::figures::{self, plural};
use crate::text::printable::printable;
use crate::tui::Signals;
use crate::workspace::{Survey, Task, as_command};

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
    #[command(flatten)]
    session: SessionOptions,
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    let typed = arguments.prompt.unwrap_or_default();
    let piped = piped_input()?;
    if typed.trim().is_empty() && piped.is_empty() {
        return Ok(bad_usage(
            "give a prompt, as in `crab run \"fix the failing test\"`, or pipe one in",
        ));
    }
    let (setup, problem) = arguments.session.set_up(false)?;
    problem.map_or(Ok(()), Err)?;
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
    block_on(run(setup, work, arguments.json))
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

async fn run(setup: Setup, work: Work, json: bool) -> Result<ExitCode> {
    let mut signals = Signals::listen()?;
    let task = setup.workplace.task.clone();
    let Client { session, requests, mut events } = host::start(setup);
    let turn = requests.send(&session, work);
    let mut printer = Printer { json, session_id: session.clone(), ..Printer::default() };
    // This thread may be stuck writing to a pipe that nobody reads, so another one listens for signals.
    let (on_signal, own_session) = (requests.downgrade(), session.clone());
    tokio::spawn(async move {
        signals.next().await;
        on_signal.send(&own_session, Control::Abort);
        signals.next().await;
        std::process::exit(ABORTED.into());
    });
    let (mut requests, mut printed, mut outcome) = (Some(requests), Ok(()), None);
    while let Some(event) = events.next().await {
        match event.kind {
            // With no more requests to come, the host ends its jobs and writes up the ledger.
            EventKind::Reply { request, reply } if request == turn => {
                (requests, outcome) = (None, reply.ok())
            }
            // Of a subagent's events, only what the user should be warned of is shown.
            ref kind
                if event.session.as_ref().is_some_and(|it| *it != session)
                    && !matches!(kind, EventKind::Notice(notice) if notice.level != Level::Info) => {
            }
            kind if printed.is_ok() => {
                printed = printer.show(kind).inspect_err(|_| requests = None)
            }
            _ => {}
        }
    }
    drop(requests);
    printed?;
    if let Some(Task { name, root, .. }) = task {
        output::progress(&format!(
            "the work is in {}; `crab land {name}` brings it here",
            root.display()
        ));
    }
    Ok(match outcome {
        Some(Reply::Ended(Outcome::Ok)) => ExitCode::SUCCESS,
        Some(Reply::Ended(Outcome::Aborted)) => ExitCode::from(ABORTED),
        _ => ExitCode::FAILURE,
    })
}

#[derive(Default)]
struct Printer {
    json: bool,
    session_id: String,

    /// This much of the current reply is on stdout.
    printed: usize,
    purpose: CallPurpose,
    activity: Activity,
    calls: Vec<ToolCall>,
    totals: Totals,
    /// This is the last warning about a change, which the next command would often repeat.
    warned_of: Option<String>,
    /// This is why the first unpriced call had no price.
    unpriced: Option<Unpriced>,
}

impl Printer {
    fn show(&mut self, event: EventKind) -> io::Result<()> {
        match event {
            EventKind::Record(record) => return self.record(&record),
            EventKind::Delta { channel: Channel::Text, offset, text }
                if !self.json && self.purpose == CallPurpose::Reply =>
            {
                return self.text(offset, &text);
            }
            EventKind::Notice(notice) => {
                let label = match notice.level {
                    Level::Error => "error",
                    Level::Warning => "warning",
                    Level::Info => "note",
                };
                output::complain(label, &notice.text);
            }
            EventKind::Status(status) => {
                let earlier = std::mem::replace(&mut self.activity, status.activity);
                if status.activity == Activity::CheckingOut && earlier != status.activity {
                    output::progress(&format!("checking out {}", status.root.display()));
                }
            }
            EventKind::Closed { problem: Some(problem) } => output::complain("error", &problem),
            _ => {}
        }
        Ok(())
    }

    fn record(&mut self, record: &Record) -> io::Result<()> {
        if self.json {
            output::json(record)?;
        }
        self.totals.add_with_subagents(&record.body);
        match &record.body {
            Body::TurnStart { .. } => self.totals = Totals::default(),
            Body::CallStart(start) => self.purpose = start.purpose,
            Body::Changes(changes) => {
                let warning = changes
                    .checkpoint
                    .warning()
                    .filter(|text| self.warned_of.as_ref() != Some(text));
                warning.iter().for_each(|warning| output::complain("warning", warning));
                self.warned_of = warning.or(self.warned_of.take());
            }
            Body::Mend { model, mend } => {
                output::complain("warning", &format!("{model} {}", mend.describe()))
            }
            Body::ShellStart { command } if record.turn.is_some() => {
                output::progress(&format!("! {command}"))
            }
            Body::ShellStart { command } => output::progress(&format!("setting up: {command}")),
            Body::Hook(run) => run.describe().iter().for_each(|text| {
                output::complain(if run.outcome.is_error() { "warning" } else { "note" }, text)
            }),
            Body::Shell(line) if line.outcome.is_error() => output::progress(&line.result.text),
            Body::Compaction(compaction) => output::progress(&compaction.describe()),
            Body::CallEnd(call) if call.purpose == CallPurpose::Reply => {
                let text = visible_text(&call.content);
                if !self.json {
                    self.text(0, &text)?;
                }
                if std::mem::take(&mut self.printed) > 0 && !text.ends_with('\n') {
                    output::line("")?;
                }
                self.calls = tool_calls(&call.content).cloned().collect();
                if call.outcome == Outcome::Ok && text.is_empty() && self.calls.is_empty() {
                    output::complain("warning", "the model's reply was empty");
                }
                self.unpriced = self.unpriced.take().or(call
                    .bill
                    .unpriced
                    .clone()
                    .filter(|_| call.bill.cost_usd.is_none()));
            }
            Body::ToolEnd(tool) => {
                let subject =
                    self.calls.iter().find(|call| call.id == tool.call_id).map(ToolCall::subject);
                output::progress(&format!(
                    "{} {} {}  {}",
                    tool.outcome.glyph(),
                    tool.name,
                    subject.unwrap_or_default(),
                    tool.summary
                ));
            }
            Body::TurnEnd(end) => {
                if let Some(remark) = end.remark() {
                    output::complain(
                        if end.outcome.is_error() { "error" } else { "warning" },
                        &remark,
                    );
                }
                if end.outcome != Outcome::Interrupted {
                    let (calls, totals) =
                        (plural(end.calls.max(self.totals.calls), "call"), self.totals);
                    output::progress(&format!(
                        "{calls} · hit {} · cost {} · session {}",
                        totals.hit_rate(),
                        totals.cost_text(),
                        self.session_id
                    ));
                }
                self.unpriced.take().inspect(|why| output::complain("unpriced", &why.to_string()));
            }
            _ => {}
        }
        Ok(())
    }

    /// Prints the part of `text`, which starts `offset` bytes into the reply, that is new.
    fn text(&mut self, offset: usize, text: &str) -> io::Result<()> {
        let new = text.get(self.printed.saturating_sub(offset)..).unwrap_or_default();
        self.printed += new.len();
        let mut stdout = io::stdout().lock();
        // A pipe gets the text as it is, so that `crab run … > file` keeps every byte.
        let shown = if stdout.is_terminal() { &printable(new) } else { new };
        stdout.write_all(shown.as_bytes())?;
        stdout.flush()
    }
}
