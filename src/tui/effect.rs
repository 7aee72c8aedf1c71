//! What a pane, an overlay or a background job wants done. Only the workbench carries it out, and
//! always for the session that it came from.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use tokio::sync::mpsc::UnboundedSender;

use super::browser::Browser;
use super::input::Action;
use super::look::{Appearance, Pane};
use super::overlay::Overlay;
use super::prompt::PromptBox;
use super::session::SessionView;
use crate::protocol::{HostOp, Level, Notice, Op, SessionId};
use crate::sys::lock;

/// Hands the result of a background job to the part that started it.
pub type Delivery<T> = Box<dyn FnOnce(&mut T) -> Effect + Send + Sync>;
type Job = Box<dyn FnOnce() -> Effect + Send + Sync>;

#[derive(Default)]
pub enum Effect {
    #[default]
    None,
    All(Vec<Effect>),
    Request(Op),
    /// Sends a request about another session than the effect's own.
    RequestAbout(SessionId, Op),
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
    Background(Job),
    ToView(Delivery<SessionView>),
    ToBrowser(Delivery<Browser>),
    ToPrompt(Delivery<PromptBox>),
}

/// What the workbench leaves to the loop, which alone holds the terminal.
pub enum TerminalJob {
    Quit,
    Redraw,
    Copy(String),
    /// Copies the cells that the mouse has selected, which are known once they are drawn.
    CopyCells,
    /// Lends the terminal to a job that blocks until it is free again.
    Lend(Job),
}

/// Takes effects from other threads to the workbench.
pub type EffectSender = UnboundedSender<(Option<SessionId>, Effect)>;

/// Runs background jobs of which only the latest matters, such as previews. One runs at a time and
/// one waits, so that a burst of keys does not load as many copies of the same thing at once.
#[derive(Default)]
pub struct Latest(Arc<Mutex<Lane>>);

#[derive(Default)]
struct Lane {
    is_running: bool,
    waiting: Option<Job>,
}

impl Effect {
    pub fn request(op: impl Into<Op>) -> Self {
        Self::Request(op.into())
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

    pub fn to_view(deliver: impl FnOnce(&mut SessionView) -> Self + Send + Sync + 'static) -> Self {
        Self::ToView(Box::new(deliver))
    }

    pub fn to_browser(deliver: impl FnOnce(&mut Browser) -> Self + Send + Sync + 'static) -> Self {
        Self::ToBrowser(Box::new(deliver))
    }

    pub fn to_prompt(deliver: impl FnOnce(&mut PromptBox) -> Self + Send + Sync + 'static) -> Self {
        Self::ToPrompt(Box::new(deliver))
    }

    /// Drops the effect, but gives back any prompt or shell line that it would have sent.
    pub fn unsent(self) -> Self {
        match self {
            Self::All(effects) => effects.into_iter().rev().map(Self::unsent).collect(),
            Self::Request(Op::Work(work)) => Self::give_back(work.as_typed()),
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

impl Latest {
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
