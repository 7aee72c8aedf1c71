//! One session's agent. Its inbox takes requests at any time. The agent itself does one piece of work
//! after another, on a thread of its own, so that its file work holds up no other session.

mod attaching;
mod attribution;
mod budget;
mod cache;
mod caller;
mod compaction;
mod draft;
mod edits;
mod inbox;
mod journal;
mod model;
mod permissions;
mod pipeline;
mod prefix;
mod prices;
mod questions;
mod recorder;
mod repeats;
mod restore;
mod review_report;
mod session;
mod shared;
mod turn;
mod waiting_review;
mod window;

use std::sync::Arc;

use anyhow::{Result, ensure};
use caller::Caller;
use compaction::Trigger;
use inbox::{Assignment, Ending, Inbox};
use journal::Journal;
pub use model::{CurrentModel, Model};
use permissions::Permissions;
use prefix::PrefixSources;
use questions::Questions;
use recorder::Recorder;
use restore::{Restorer, UndoOffers};
use session::Session;
pub use shared::{Settings, Shared};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use turn::Turn;
use window::Window;

use crate::protocol::{Activity, Chore, Op, Publisher, Responder, Work};
use crate::session::{Body, Log, Outcome, ShellLine};
use crate::tools::{Action, Command, Jobs, Output, Sandbox};
use crate::workspace::Project;

/// The folder that a session works in, with what the sessions there have in common.
#[derive(Clone)]
pub struct Workplace {
    pub project: Project,
    pub sandbox: Option<Sandbox>,
    pub jobs: Jobs,
}

pub struct Setup {
    pub shared: Arc<Shared>,
    pub workplace: Workplace,
    pub publisher: Publisher,
    pub log: Log,
    pub model: Option<Model>,
    /// A stored session then goes on with the model that it last had, and not with `model`.
    pub follows_logged_model: bool,
}

/// Dropping `inbox` aborts the session's work and closes it.
pub struct Handle {
    pub inbox: mpsc::UnboundedSender<(Op, Responder)>,
    pub model: CurrentModel,
    pub task: JoinHandle<()>,
}

struct Agent {
    session: Session,
    sources: PrefixSources,
    window: Window,
    recorder: Recorder,
    undo_offers: UndoOffers,
}

pub fn spawn(setup: Setup) -> Handle {
    let Setup { shared, workplace, publisher, log, model, follows_logged_model } = setup;
    let model = CurrentModel::new(shared.clone(), publisher.clone(), model);
    let permissions = Permissions::new(shared.clone(), publisher.clone(), &workplace.project);
    let (assignments, assigned) = mpsc::unbounded_channel();
    let (endings, ended) = mpsc::unbounded_channel();
    let (answers, answered) = mpsc::unbounded_channel();
    let inbox = Inbox::new(&shared, &publisher, &permissions, &workplace, assignments, answers);
    let agent = Agent {
        sources: PrefixSources::default(),
        window: Window::default(),
        recorder: Recorder::new(workplace.project.clone()),
        undo_offers: UndoOffers::new(),
        session: Session {
            journal: Journal::new(log, &shared, &workplace.project, &publisher),
            caller: Caller::new(shared.clone(), publisher.clone(), model.clone()),
            questions: Questions::new(publisher.clone(), answered),
            cancel: CancellationToken::new(),
            shared,
            workplace,
            publisher,
            permissions,
        },
    };
    let thread = tokio::task::spawn_blocking(move || {
        tokio::runtime::Handle::current().block_on(agent.serve(
            follows_logged_model,
            assigned,
            endings,
        ))
    });
    let (requests, requested) = mpsc::unbounded_channel();
    Handle { inbox: requests, model, task: tokio::spawn(inbox.serve(requested, ended, thread)) }
}

impl Agent {
    /// Fails only if the session cannot be opened.
    async fn serve(
        mut self,
        follows_logged_model: bool,
        mut assignments: mpsc::UnboundedReceiver<Assignment>,
        endings: mpsc::UnboundedSender<Ending>,
    ) -> Result<()> {
        self.open(follows_logged_model).await?;
        let mut prices = self.session.shared.prices.subscribe();
        loop {
            tokio::select! {
                biased;
                assignment = assignments.recv() => match assignment {
                    Some(Assignment::Work(work, cancel)) => {
                        self.session.cancel = cancel;
                        endings.send(self.work(work).await).ok();
                    }
                    Some(Assignment::Chore(chore, responder)) => {
                        self.session.cancel = CancellationToken::new();
                        responder.finish(self.do_chore(chore).await);
                    }
                    None => return Ok(()),
                },
                () = self.sources.changed() => self.sources.announce_change_on_disk(&self.session),
                Ok(()) = prices.changed() => {}
            }
            self.session.caller.publish_price(&self.session.journal);
            self.session.publisher.show(Activity::Idle);
        }
    }

    async fn open(&mut self, follows_logged_model: bool) -> Result<()> {
        let session = &mut self.session;
        session.journal.replay()?;
        match session.journal.close_what_a_crash_left() {
            Err(error) if session.shared.settings.attended => session.publisher.complain(&error),
            // With nobody there to see it fail, no prompt may go to a session that is in doubt.
            closed => closed?,
        }
        session.caller.model.announce();
        if follows_logged_model && let Err(error) = session.return_to_logged_model().await {
            session.publisher.complain(&error);
        }
        session.caller.publish_price(&session.journal);
        self.sources.load(session);
        self.sources.announce_change_since_logged(session);
        Ok(())
    }

    async fn work(&mut self, work: Work) -> Ending {
        let Self { session, sources, window, recorder, undo_offers } = self;
        let earlier_prompts = session.journal.state.timeline.prompts.len();
        let ended = match work {
            Work::Prompt(prompt) => {
                Turn { session, sources, window, recorder }.run(Some(prompt)).await
            }
            Work::Retry => Turn { session, sources, window, recorder }.run(None).await,
            Work::Shell(line) => self.run_users_line(line).await.map(Ending::from),
            Work::Compact { focus } => self.compact(focus).await.map(Ending::from),
            Work::Restore(what) => Restorer { session, recorder }
                .restore(what, undo_offers)
                .await
                .map(|()| Outcome::Ok.into()),
        };
        ended.unwrap_or_else(|error| {
            self.session.publisher.complain(&error);
            let is_unsent = self.session.journal.state.timeline.prompts.len() <= earlier_prompts;
            Ending { is_unsent, ..Outcome::Error(format!("{error:#}")).into() }
        })
    }

    async fn do_chore(&mut self, chore: Chore) -> Result<()> {
        let session = &mut self.session;
        match chore {
            Chore::Revert { marks, checkpoints } => {
                Restorer { session, recorder: &mut self.recorder }.revert(marks, &checkpoints).await
            }
            Chore::UndoCompaction => self.window.undo_compaction(session),
            Chore::Label(label) => session.journal.record(label.into()).map(drop),
            Chore::Reload => {
                self.sources.reload(session).await;
                Ok(())
            }
            Chore::SetModel(name) => session.set_model(name).await,
            Chore::SetEffort(effort) => session.set_effort(effort),
        }
    }

    /// The user's own command needs no approval and no sandbox, and is no change of the model's to undo.
    async fn run_users_line(&mut self, command: String) -> Result<Outcome> {
        let (mut context, session) = (self.session.context(), &mut self.session);
        context.shell.sandbox = None;
        context.project.store.prepare()?;
        session.journal.record(Body::ShellStart { command: command.clone() })?;
        session.publisher.show(Activity::RunningTool);
        let output = Command::unhurried(&command).run(&context).await;
        let Output { outcome, content, summary, .. } =
            output.unwrap_or_else(|error| Output::error(&error));
        let line = ShellLine { command, outcome: outcome.clone(), result: content.into(), summary };
        session.journal.record(Body::Shell(line.into())).map(|_| outcome)
    }

    /// `/compact` gets a turn of its own, so that its cost has a row.
    async fn compact(&mut self, focus: Option<String>) -> Result<Outcome> {
        let session = &mut self.session;
        ensure!(session.journal.state.history.len() > 1, "there is nothing to compact yet");
        session.start_turn()?;
        let outcome = match self.window.compact(session, Trigger::User { focus }).await {
            Ok(compacted) => compacted.err().unwrap_or(Outcome::Ok),
            Err(error) => Outcome::Error(format!("{error:#}")),
        };
        session.journal.end_turn(outcome.clone()).map(|()| outcome)
    }
}
