//! The root view: it holds the panes and what they share. Each file here gives it one ability.

mod appearance;
mod arranging;
mod browsing;
mod choosing;
mod commands;
mod completing;
mod connect;
mod drafting;
mod errand;
mod events;
mod help;
mod hints;
mod input;
mod inspecting;
mod latest;
mod mouse;
mod overlay;
mod paging;
mod pasting;
mod permissions;
mod preview;
mod processes;
mod reading;
mod reviewing;
mod sending;
mod status;
mod view;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use completing::FileOffers;
use errand::Borrower;
pub use errand::Errand;
use latest::Lanes;
use mouse::Drag;
use overlay::Overlay;
use paging::Paging;
use preview::Preview;
use reading::Reading;
use sending::Turn;
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::sync::DropGuard;
use uuid::Uuid;

use super::key::Key;
use super::layout::{Area, Layout, Pane};
use super::panes::review::DiffView;
use super::panes::{Conversation, PromptBox, ReviewPane, Sessions, Trace};
use super::{Appearance, Ending, Opening};
use crate::agent::{Activity, Command, Level, Notice, Status};
use crate::config::{Home, Mode};
use crate::session::{Changes, Timeline};
use crate::text::excerpt;
use crate::workspace::checkpoints::NetChangeCache;
use crate::workspace::{CustomCommand, Project, custom_commands};

/// A question does not take the focus this soon after a key.
const TYPING_PAUSE: Duration = Duration::from_millis(500);

/// The result of work done off the UI thread.
pub type Update = Box<dyn FnOnce(&mut Workbench) + Send>;

pub struct Workbench {
    home: Home,
    project: Project,
    appearance: Appearance,
    commands: UnboundedSender<Command>,
    updates: UnboundedSender<Update>,
    status: Arc<Status>,
    session_id: String,
    has_log: bool,
    mode: Mode,
    /// The last turn ended in plan mode, and nothing has been sent since.
    has_plan: bool,
    turn: Option<Turn>,
    has_asked_to_yield: bool,
    pub wants_mouse: bool,
    is_demo: bool,
    has_bad_appearance: bool,
    wants_tour: bool,

    conversation: Conversation,
    reading: Option<Reading>,
    prompt: PromptBox,
    draft_at_start: String,
    custom_commands: Vec<CustomCommand>,
    file_offers: FileOffers,
    trace: Trace,
    review: ReviewPane,
    sessions: Sessions,
    overlay: Option<Overlay>,

    preview: Option<Preview>,
    /// What the preview is, or is about to be, of: a log, its length, and any hit in it.
    previewed: Option<(PathBuf, u64, Option<Uuid>)>,
    /// A session that is being resumed, and the record to show once it has opened.
    opening_at: Option<(String, Uuid)>,

    paging: Paging,
    /// Until it is, the totals are only those of the records that show.
    is_replayed: bool,
    timeline: Timeline,
    /// The steps whose changes the review pane shows, and its files as they were last loaded.
    changes_steps: Vec<Arc<Changes>>,
    changes_cache: Arc<Mutex<NetChangeCache>>,
    lanes: Lanes,
    /// Watches the files of a pending review.
    review_watch: Option<DropGuard>,

    focus: Pane,
    /// Where the focus was before a question took it.
    focus_before_question: Option<Pane>,
    /// A question has yet to be given the focus.
    question_is_waiting: bool,
    layout: Layout,
    drag: Option<Drag>,
    /// The start of a binding of several keys.
    pending_keys: Vec<Key>,
    last_key: Option<Instant>,
    /// Shown in place of the hints until the next key.
    flash: Option<String>,
    /// What the last key cleared, if that was the one that quits when it is repeated.
    cleared_draft: Option<String>,
    errand: Option<Errand>,
    screen: Area,
    panes: Vec<(Pane, Area)>,
}

impl Workbench {
    pub fn new(
        home: Home,
        project: Project,
        appearance: Appearance,
        status: Arc<Status>,
        commands: UnboundedSender<Command>,
        updates: UnboundedSender<Update>,
    ) -> Self {
        Self {
            home,
            project,
            appearance,
            commands,
            updates,
            wants_mouse: status.config.mouse,
            mode: status.config.mode,
            has_plan: false,
            status,
            session_id: String::new(),
            has_log: false,
            turn: None,
            has_asked_to_yield: false,
            is_demo: false,
            has_bad_appearance: false,
            wants_tour: false,
            conversation: Conversation::new(true),
            reading: None,
            prompt: PromptBox::default(),
            draft_at_start: String::new(),
            custom_commands: Vec::new(),
            file_offers: FileOffers::default(),
            trace: Trace::default(),
            review: ReviewPane::default(),
            preview: None,
            previewed: None,
            opening_at: None,
            paging: Paging::default(),
            is_replayed: false,
            timeline: Timeline::default(),
            changes_steps: Vec::new(),
            changes_cache: Arc::default(),
            lanes: Lanes::default(),
            review_watch: None,
            sessions: Sessions::default(),
            overlay: None,
            focus: Pane::Conversation,
            focus_before_question: None,
            question_is_waiting: false,
            layout: Layout::default(),
            drag: None,
            pending_keys: Vec::new(),
            last_key: None,
            flash: None,
            cleared_draft: None,
            errand: None,
            screen: Area::default(),
            panes: Vec::new(),
        }
    }

    pub fn open(&mut self, Opening { prompt, problem, is_demo }: Opening) {
        self.is_demo = is_demo;
        self.watch_sessions();
        self.watch_appearance();
        self.restore_prompts();
        self.custom_commands = custom_commands(&self.project, &self.home);
        self.prompt.give_back(prompt);
        if self.status.profile.is_none() {
            self.open_connect(problem);
        } else {
            self.send();
        }
        self.prompt.give_back(Some(self.draft_at_start.clone()).filter(|draft| !draft.is_empty()));
    }

    pub fn close(&mut self) -> Ending {
        let unlogged = self.turn.take().and_then(|turn| {
            turn.cancel.cancel();
            turn.unlogged
        });
        self.prompt.give_back(self.cleared_draft.take());
        self.prompt.give_back(unlogged);
        for diff in [&self.review.pending, &self.review.changes] {
            self.prompt.give_back(diff.as_ref().and_then(DiffView::typed_text));
        }
        let draft = Some(self.prompt.take()).filter(|draft| !draft.trim().is_empty());
        let saved =
            self.save_prompts(draft.as_deref().filter(|_| !self.wants_tour).unwrap_or_default());
        if self.wants_tour {
            return Ending::Tour { draft };
        }
        let unsent = draft.map(|draft| match saved {
            Ok(()) => format!("Not sent, and kept for next time: {}", excerpt(&draft, 60)),
            Err(_) => format!("Not sent:\n{draft}\n"),
        });
        let cost = self.session_cost();
        let way_back = self
            .has_log
            .then(|| format!("Cost {cost}. To go on: crab --resume {}", self.session_id));
        Ending::Quit { parting_words: unsent.into_iter().chain(way_back).collect(), signal: None }
    }

    /// Called after everything that happens, to do what was waiting for the right moment.
    pub fn settle(&mut self) -> Option<Errand> {
        if self.question_focus_time().is_some_and(|time| time <= Instant::now()) {
            self.focus_before_question.get_or_insert(self.focus);
            self.set_focus(Pane::Review);
        }
        if self.focus != Pane::Sessions {
            self.close_sessions_field();
        }
        if self.focus != Pane::Conversation {
            self.stop_reading();
        }
        self.offer_completions();
        self.ask_to_yield();
        self.preview_selection();
        self.errand.take()
    }

    pub fn needs_user(&self) -> bool {
        self.turn.is_none() || self.status.question.is_some()
    }

    /// When the screen next changes by itself. At rest, only the cache's countdown does.
    pub fn next_tick(&self) -> Option<Instant> {
        let shows_trace = self.panes.iter().any(|(pane, _)| *pane == Pane::Trace);
        let countdown = self
            .status
            .profile
            .as_ref()
            .filter(|_| shows_trace)
            .and_then(|profile| self.trace.next_tick(profile));
        countdown.into_iter().chain(self.next_tick_of_turn()).min()
    }

    fn next_tick_of_turn(&self) -> Option<Instant> {
        if self.review.question.is_some() {
            return self.question_focus_time();
        }
        let next_second = |from: Instant| from + Duration::from_secs(from.elapsed().as_secs() + 1);
        self.turn.as_ref().map(|turn| match self.status.activity {
            Activity::Retrying { .. } => Instant::now() + Duration::from_millis(250),
            _ => next_second(turn.started),
        })
    }

    /// A question never takes keys that were meant for the prompt.
    fn question_focus_time(&self) -> Option<Instant> {
        let is_free = self.question_is_waiting
            && self.prompt.is_empty()
            && self.overlay.is_none()
            && !self.review.is_commenting()
            && self.sessions.field.is_none()
            && self.reading.is_none();
        let answerable = self.review.answerable_from().filter(|_| is_free)?;
        Some(self.last_key.map_or(answerable, |key| answerable.max(key + TYPING_PAUSE)))
    }

    fn set_focus(&mut self, pane: Pane) {
        self.focus = pane;
        self.stop_reading();
        self.question_is_waiting &= pane != Pane::Review;
    }

    fn command(&self, command: Command) {
        // If the agent has gone, the loop is about to find out.
        self.commands.send(command).ok();
    }

    fn complain(&mut self, error: &anyhow::Error) {
        self.conversation.notice(&Notice { level: Level::Error, text: format!("{error:#}") });
    }

    /// Does `work`, which may block, on another thread, and then `finish` on this one.
    fn in_background<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
        finish: impl FnOnce(&mut Self, T) + Send + 'static,
    ) {
        let updates = self.updates.clone();
        tokio::task::spawn_blocking(move || {
            let result = work();
            updates.send(Box::new(move |workbench| finish(workbench, result))).ok();
        });
    }
}
