//! What a pane, an overlay or a background job wants done. Only the workbench carries it out, and
//! always for the session that it came from.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use tokio::sync::mpsc::UnboundedSender;

use super::browser::BrowserMessage;
use super::input::Action;
use super::look::{Appearance, Pane};
use super::overlay::{Overlay, OverlayId};
use super::prompt::PromptMessage;
use super::session::ViewMessage;
use crate::protocol::{HostOp, Level, Notice, Op, SessionId};
use crate::sys::lock;

type BlockingJob = Box<dyn FnOnce() -> Effect + Send + Sync>;

#[derive(Default)]
pub enum Effect {
    #[default]
    None,
    All(Vec<Effect>),
    Request {
        op: Op,
        /// It is about this session, and not the effect's own.
        about: Option<SessionId>,
        asker: Asker,
    },
    /// Sends a request whose reply names a session, shows that one, and then carries out `then`.
    Open {
        about: Option<SessionId>,
        op: HostOp,
        then: Box<Effect>,
    },
    /// Shows a session that is open already.
    Switch(SessionId),
    /// Quits, or first asks if work is under way.
    Quit,
    Act(Action),
    /// Runs a slash command with this argument.
    Command(Action, String),
    /// Lands, updates, drops or reads the task of this session.
    OnTask(Action, SessionId),
    Focus(Pane),
    Show(Box<Overlay>),
    /// Shows the text in place of the hints until the next key.
    Flash(Option<String>),
    Notice(Notice),
    /// Puts these texts back in the prompt box.
    GiveBack(Vec<String>),
    UseAppearance(Box<Result<Appearance>>),
    Terminal(TerminalJob),
    ToggleMouse,
    TakeTour,
    /// Runs a job that may block on another thread, and then carries out what it returns.
    Background(BlockingJob),
    ToView(ViewMessage),
    ToBrowser(BrowserMessage),
    ToPrompt(PromptMessage),
}

/// Who waits for the reply to a request. A refusal is always told in the session that asked.
#[derive(Clone, Copy)]
pub enum Asker {
    /// The events that follow say all that there is to say.
    Nobody,
    /// The workbench waits to show the session that the reply names.
    Opening,
    /// A command waits to open a sheet or a list about the session.
    Sheet,
    TaskStart,
    TaskDrop,
    /// The session waits for the draft and the marks that its host has kept.
    Unsent,
    Deletion,
    KeyField,
    ModelList(OverlayId),
}

/// What the workbench leaves to the loop, which alone holds the terminal.
pub enum TerminalJob {
    Quit,
    /// Quits, and leaves the work running.
    Leave,
    Redraw,
    Copy(String),
    /// Copies the cells that the mouse has selected, which are known once they are drawn.
    CopyCells,
    /// Lends the terminal to a job that blocks until it is free again.
    Lend(BlockingJob),
}

/// Takes effects from other threads to the workbench.
pub type EffectSender = UnboundedSender<(Option<SessionId>, Effect)>;

/// Runs background jobs of which only the latest matters, such as previews. One runs at a time and
/// one waits, so that a burst of keys does not load as many copies of the same thing at once.
#[derive(Default)]
pub struct LatestJob(Arc<Mutex<Lane>>);

#[derive(Default)]
struct Lane {
    is_running: bool,
    waiting: Option<BlockingJob>,
}

impl Effect {
    pub fn request(op: impl Into<Op>) -> Self {
        Self::ask(Asker::Nobody, op)
    }

    pub fn request_about(session: SessionId, op: impl Into<Op>) -> Self {
        Self::Request { op: op.into(), about: Some(session), asker: Asker::Nobody }
    }

    /// Sends a request whose reply goes to `asker`.
    pub fn ask(asker: Asker, op: impl Into<Op>) -> Self {
        Self::Request { op: op.into(), about: None, asker }
    }

    pub fn open(op: HostOp, then: Self) -> Self {
        Self::Open { about: None, op, then: then.into() }
    }

    pub fn flash(text: impl Into<String>) -> Self {
        Self::Flash(Some(text.into()))
    }

    pub fn flash_error(error: anyhow::Error) -> Self {
        Self::flash(format!("{error:#}"))
    }

    pub fn tell(text: impl Into<String>) -> Self {
        Self::Notice(Notice { level: Level::Info, text: text.into() })
    }

    pub fn complain(error: anyhow::Error) -> Self {
        Self::Notice(Notice { level: Level::Error, text: format!("{error:#}") })
    }

    pub fn give_back(text: Option<String>) -> Self {
        Self::GiveBack(Vec::from_iter(text))
    }

    pub fn background(job: impl FnOnce() -> Self + Send + Sync + 'static) -> Self {
        Self::Background(Box::new(job))
    }

    pub fn lend_terminal(job: impl FnOnce() -> Self + Send + Sync + 'static) -> Self {
        Self::Terminal(TerminalJob::Lend(Box::new(job)))
    }

    /// Drops the effect, but gives back any prompt or shell line that it would have sent.
    pub fn unsent(self) -> Self {
        match self {
            Self::All(effects) => effects.into_iter().rev().map(Self::unsent).collect(),
            Self::Request { op: Op::Work(work), .. } => Self::give_back(work.as_typed()),
            _ => Self::None,
        }
    }

    pub fn and(self, next: impl Into<Self>) -> Self {
        match (self, next.into()) {
            (Self::None, only) | (only, Self::None) => only,
            (first, second) => Self::All(vec![first, second]),
        }
    }
}

impl From<Overlay> for Effect {
    fn from(overlay: Overlay) -> Self {
        Self::Show(overlay.into())
    }
}

impl From<Option<Effect>> for Effect {
    fn from(effect: Option<Self>) -> Self {
        effect.unwrap_or_default()
    }
}

impl FromIterator<Effect> for Effect {
    fn from_iter<I: IntoIterator<Item = Self>>(effects: I) -> Self {
        Self::All(effects.into_iter().collect())
    }
}

impl LatestJob {
    pub fn run(&self, job: impl FnOnce() -> Effect + Send + Sync + 'static) -> Effect {
        let mut lane = lock(&self.0);
        let shared = self.0.clone();
        lane.waiting = Some(Box::new(job));
        if std::mem::replace(&mut lane.is_running, true) {
            return Effect::None;
        }
        let next = move || {
            let mut lane = lock(&shared);
            lane.is_running = lane.waiting.is_some();
            lane.waiting.take()
        };
        Effect::background(move || std::iter::from_fn(next).map(|job| job()).last().into())
    }
}
