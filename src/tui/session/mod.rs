//! One session as the panes show it. Nothing else turns records into pane contents, so a live
//! session, a preview and a paged history all look the same.

mod conversation;
mod paging;
mod progress;
mod reading;
mod review;
mod trace;

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use uuid::Uuid;

use super::effect::{Effect, Latest};
use super::input::{Action, Keymap};
use super::look::{Area, Pane, code_marks};
use super::terminal::external;
use super::widgets::Editor;
use crate::change::Review;
use crate::checkpoints::{NetChange, NetChangeCache};
use crate::log::{
    self, Body, ChangeSelection, Outcome, Record, TAIL_RECORDS, Timeline, Totals, Transcript,
};
use crate::message::Channel;
use crate::project::{self, Project};
use crate::protocol::{
    EventKind, Level, Notice, Question, RequestId, Restore, SessionId, Status, Subject, Work,
    as_prose,
};
use crate::sys::lock;
use crate::text::{excerpt, figures};
use conversation::Conversation;
use paging::{GROWTH, Paging};
use progress::Progress;
pub use reading::{Reading, copy, report_copy};
use review::ReviewPane;
pub use review::{ChangesScope, Reach};
use trace::Trace;
pub use trace::describe_call;

/// A preview shows the last so many records, or as many on each side of a search's hit.
const PREVIEWED_RECORDS: usize = 1_000;
const LONGEST_NAME: usize = 24;
const PLAN_OFFER: &str =
    "if that is the plan, send an empty prompt to start on it; or say what to change";

pub struct SessionView {
    pub id: SessionId,
    pub status: Arc<Status>,
    pub conversation: Conversation,
    pub trace: Trace,
    pub review: ReviewPane,
    pub timeline: Timeline,
    pub reading: Option<Reading>,
    /// The session counts as busy from the moment that work is sent, before its status says so.
    pub work_sent: HashSet<RequestId>,
    pub progress: Progress,
    /// The session's draft is kept here while another session has the prompt box.
    pub draft: Editor,
    pub opened: Instant,
    pub last_shown: Option<Instant>,
    /// The changes are loaded only for a session that shows.
    pub has_stale_changes: bool,
    /// Until the whole log has been replayed, the totals are only those of the records that show.
    pub is_replayed: bool,
    project: Project,
    transcript: Transcript,
    paging: Paging,
    loading_changes: Latest,
    counting_lines: Latest,
    changes_cache: Arc<Mutex<NetChangeCache>>,
}

impl SessionView {
    /// The records are the end of the session's log, or all of it.
    pub fn new(id: SessionId, project: &Project, records: &[Arc<Record>], is_whole: bool) -> Self {
        let mut view = Self {
            id,
            status: Arc::default(),
            conversation: Conversation::new(is_whole),
            trace: Trace::default(),
            review: ReviewPane::default(),
            timeline: Timeline::default(),
            reading: None,
            work_sent: HashSet::new(),
            progress: Progress::new(),
            draft: Editor::default(),
            opened: Instant::now(),
            last_shown: None,
            has_stale_changes: false,
            counting_lines: Latest::default(),
            is_replayed: is_whole,
            project: project.clone(),
            transcript: if is_whole { Transcript::default() } else { Transcript::midway() },
            paging: Paging::default(),
            loading_changes: Latest::default(),
            changes_cache: Arc::default(),
        };
        for record in records.iter() {
            view.apply(record);
        }
        view
    }

    /// Reads a stored session, around the record `hit` if there is one. This blocks.
    pub fn preview(id: SessionId, project: &Project, hit: Option<Uuid>) -> Result<Self> {
        let mut timeline = Timeline::default();
        let mut totals = Totals::default();
        let mut shown = VecDeque::new();
        let mut has_hit = false;
        log::visit(&project.log_of(&id), 0..u64::MAX, |record, _| {
            timeline.apply(&record);
            totals.add_with_subagents(&record.body);
            has_hit |= Some(record.id) == hit;
            if shown.len() < PREVIEWED_RECORDS * (1 + usize::from(has_hit)) {
                shown.push_back(Arc::new(record));
            }
            if !has_hit && shown.len() == PREVIEWED_RECORDS {
                shown.pop_front();
            }
        })?;
        let is_whole = shown.len() + 1 < PREVIEWED_RECORDS;
        let mut view = Self::new(id, project, shown.make_contiguous(), is_whole);
        view.trace.totals = totals;
        view.is_replayed = true;
        view.review.scope = ChangesScope::Session;
        hit.into_iter().for_each(|record| _ = view.conversation.scroll_to(record));
        let changes =
            NetChange::of(project, timeline.all.iter().map(|it| &it.checkpoint))?.changes();
        // A preview does without the colours that this would load.
        view.review
            .show_changes(timeline.has_changes().then_some(changes), ChangeSelection::Nothing);
        Ok(view)
    }

    pub fn on_event(&mut self, event: EventKind, keymap: &Keymap) -> Effect {
        match event {
            EventKind::Replayed { totals, timeline } => {
                self.trace.totals = totals;
                self.timeline = Timeline::clone(&timeline);
                self.is_replayed = true;
                let remember = Effect::to_prompt(move |prompt| {
                    for it in &timeline.prompts {
                        prompt.remember(&as_prose(&it.content.text));
                    }
                    Effect::None
                });
                self.has_stale_changes = true;
                self.status.agent_name.is_none().then_some(remember).into()
            }
            EventKind::Record(record) => {
                let is_rewound = |prompt: Uuid| record.body == Body::Rewind { to: prompt };
                let rewound = self.timeline.prompts.iter().rfind(|prompt| is_rewound(prompt.id));
                let rewound =
                    Effect::give_back(rewound.map(|prompt| as_prose(&prompt.content.text)));
                self.apply(&record);
                self.has_stale_changes |= matches!(record.body, Body::Changes(_) | Body::Commit(_));
                // What one call did is of no more interest once something else has changed.
                if matches!(
                    (&record.body, &self.review.scope),
                    (Body::Changes(_), ChangesScope::Call(_))
                ) {
                    self.review.scope = ChangesScope::LastTurn;
                }
                rewound
            }
            EventKind::Delta { channel, offset, text } => {
                let arguments = if channel == Channel::Arguments { offset + text.len() } else { 0 };
                self.progress.last_output = (Instant::now(), arguments);
                self.conversation.stream(channel, offset, &text);
                Effect::None
            }
            EventKind::Status(status) => self.on_status(status),
            EventKind::Question(question) => self.on_question(question, keymap),
            EventKind::Notice(notice) => {
                if notice.level == Level::Error && self.is_busy() {
                    self.progress.last_outcome = Some(Outcome::Error(notice.text.clone()));
                }
                self.conversation.notice(&notice);
                Effect::None
            }
            EventKind::Returned(texts) => Effect::GiveBack(texts),
            EventKind::Reply { request, .. } => {
                self.work_sent.remove(&request);
                Effect::None
            }
            EventKind::Opened { .. } | EventKind::Closed { .. } => Effect::None,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.status.busy_since.is_some() || !self.work_sent.is_empty()
    }

    /// Returns the session's own work tree, as far as reading and naming its files goes.
    pub fn project(&self) -> Project {
        let mut project = self.project.clone();
        project.root.clone_from(&self.status.root);
        project.cwd.clone_from(&self.status.cwd);
        project
    }

    /// Returns a few words by which the user tells this session from the others.
    pub fn name(&self) -> String {
        let title = excerpt(&self.progress.title, LONGEST_NAME);
        match (&self.status.agent_name, &self.status.task) {
            (Some(name), _) if name.is_empty() => format!("subagent: {title}"),
            (Some(name), _) => format!("{name}: {title}"),
            (_, Some(task)) => task.name.clone(),
            _ if title.is_empty() => "new session".into(),
            _ => title,
        }
    }

    /// Nothing would be lost if a session like this were closed, and later resumed.
    pub fn is_at_rest(&self) -> bool {
        let status = &self.status;
        let has_work = self.is_busy()
            || status.question.is_some()
            || !status.jobs.is_empty()
            || status.task.is_some();
        let is_in_use = !self.draft.text().is_empty() || self.conversation.text.has_more_below();
        !has_work && !is_in_use && self.review.typed_texts().is_empty()
    }

    /// Counts the lines that the session has changed, if it has changed any since they were last
    /// counted.
    pub fn count_lines(&mut self) -> Effect {
        let all = &self.timeline.all;
        if std::mem::replace(&mut self.progress.counted_checkpoints, all.len()) == all.len() {
            return Effect::None;
        }
        let project = self.project();
        let checkpoints = all.clone();
        self.counting_lines.run(move || {
            // The Changes pane reports a store that cannot be read.
            let changes = NetChange::of(&project, checkpoints.iter().map(|it| &it.checkpoint))
                .map(NetChange::changes);
            let files =
                changes.iter().flat_map(|review| &review.files).filter(|file| !file.is_binary());
            let lines = files
                .flat_map(|file| file.blocks.iter())
                .fold([0, 0], |[added, removed], block| {
                    [added + block.new.len(), removed + block.old.len()]
                });
            Effect::to_view(move |view| {
                view.progress.lines = lines;
                Effect::None
            })
        })
    }

    pub fn has_log(&self) -> bool {
        self.paging.last.is_some()
    }

    pub fn cost(&self) -> String {
        if self.is_replayed { self.trace.totals.cost_text() } else { figures::UNKNOWN.into() }
    }

    /// Returns an effect that goes to the review pane, with these changes in it.
    pub fn show_changes(scope: ChangesScope) -> Effect {
        Effect::to_view(|view| {
            if view.review.has_marks() {
                return Effect::flash("apply your marks first, or take them back")
                    .and(Effect::Focus(Pane::Review));
            }
            view.review.scope = scope;
            view.load_changes().and(Effect::Focus(Pane::Review))
        })
    }

    /// Loads the changes in the review pane's scope.
    pub fn load_changes(&mut self) -> Effect {
        self.has_stale_changes = false;
        let scope = self.review.scope.clone();
        let project = self.project();
        let cache = self.changes_cache.clone();
        let selection = match scope {
            ChangesScope::LastTurn => self.timeline.last_turn(),
            ChangesScope::Session => self.timeline.whole_session(),
            ChangesScope::Call(call) => ChangeSelection::Call(call),
            ChangesScope::Since(_) | ChangesScope::MainBranch => ChangeSelection::Nothing,
        };
        let checkpoints = self.timeline.select(selection);
        self.loading_changes.run(move || {
            // git is to be asked about the session's own work tree.
            let project =
                if scope.is_of_git() { project.work_tree_at(&project.root) } else { project };
            let shown = match &scope {
                ChangesScope::MainBranch => project
                    .repository
                    .as_ref()
                    .and_then(project::main_branch)
                    .map_or(scope.clone(), ChangesScope::Since),
                _ => scope.clone(),
            };
            let changes = match &shown {
                ChangesScope::Since(branch) => project::changes_since(&project, branch),
                ChangesScope::MainBranch => {
                    Err(anyhow!("there is no main branch here; /diff BRANCH names one"))
                }
                _ => lock(&cache).changes(&project, checkpoints.iter().map(|it| &it.checkpoint)),
            };
            let changes = changes.unwrap_or_else(|error| Review {
                remarks: vec![format!("{error:#}")],
                ..Review::default()
            });
            Effect::to_view(move |view| {
                if view.review.scope != scope {
                    return Effect::None;
                }
                let has_any = view.timeline.has_changes() || shown.is_of_git();
                view.review.scope = shown;
                view.review.show_changes(has_any.then_some(changes), selection)
            })
        })
    }

    /// Lays the conversation out, and has the code that has come into view coloured.
    pub fn layout_conversation(&mut self, area: Area) -> Effect {
        let color = |(at, language, code): (usize, String, String)| {
            Effect::background(move || {
                let marks = code_marks(&language, &code);
                Effect::to_view(move |view| {
                    view.conversation.color(at, &code, marks);
                    Effect::None
                })
            })
        };
        self.conversation.layout(area).into_iter().map(color).collect()
    }

    /// Returns `None` unless the action is one for the transcript.
    pub fn act_in_transcript(&mut self, action: Action, focus: Pane) -> Option<Effect> {
        Some(match action {
            Action::Transcript if self.reading.is_some() => {
                self.stop_reading();
                Effect::None
            }
            Action::Transcript => {
                self.start_reading(Reading::default());
                Effect::None
            }
            Action::Details => {
                self.conversation.toggle_all();
                Effect::None
            }
            Action::PreviousPrompt | Action::NextPrompt => {
                self.conversation.jump_to_prompt(action == Action::PreviousPrompt);
                Effect::None
            }
            Action::Find if !self.reading.as_ref().is_some_and(Reading::is_searching) => {
                self.find("")
            }
            Action::CallChanges | Action::UndoCall => match self.conversation.selected_call() {
                Some(call) if self.timeline.by_call.of(call).is_empty() => {
                    Effect::flash("that call changed no file that has a checkpoint")
                }
                Some(call) if action == Action::UndoCall => {
                    Effect::request(Work::Restore(Restore::Call(call)))
                        .and(Effect::Focus(Pane::Conversation))
                }
                Some(call) => Self::show_changes(ChangesScope::Call(call)),
                None => Effect::flash("select a tool call that has ended"),
            },
            Action::Copy => copy(self.conversation.text_to_copy()),
            Action::Pager => self.with_whole_session(|view| {
                let text = view.conversation.plain_text();
                Effect::lend_terminal(move || {
                    external::page(&text).err().map(Effect::flash_error).into()
                })
            }),
            Action::Top if !self.conversation.is_whole && focus == Pane::Trace => self
                .with_whole_session(|view| {
                    view.trace.act(Action::Top);
                    Effect::None
                }),
            Action::Top if !self.conversation.is_whole && focus == Pane::Conversation => self
                .with_whole_session(|view| {
                    view.conversation.travel(Action::Top);
                    Effect::None
                }),
            _ => self.reading.as_mut()?.act(action, &mut self.conversation)?,
        })
    }

    /// With no text to find, this opens the field for some.
    pub fn find(&mut self, text: &str) -> Effect {
        self.start_reading(Reading::search_for(text));
        let search = |view: &mut Self| -> Effect {
            view.reading.as_mut().map(|it| it.search_afresh(&mut view.conversation)).into()
        };
        search(self).and((!self.conversation.is_whole).then(|| self.with_whole_session(search)))
    }

    pub fn stop_reading(&mut self) {
        if self.reading.take().is_some() {
            self.conversation.select(None);
            self.conversation.text.marked = None;
        }
    }

    /// Shows the record in which a search of the sessions has found its text.
    pub fn show_hit(&mut self, record: Uuid) -> Effect {
        self.with_whole_session(move |view| {
            let is_hidden = !view.conversation.scroll_to(record);
            Effect::Flash(
                is_hidden.then(|| "the match is in a title, or in a part that was rewound".into()),
            )
        })
    }

    /// Reads further back if the user has reached the top, and lets old records go if they are at
    /// the end. It is called after each frame, when it is known what is in view.
    pub fn page(&mut self, focus: Pane) -> Effect {
        let is_at_top =
            self.conversation.is_at_top() || (focus == Pane::Trace && self.trace.is_at_top());
        if is_at_top && !self.conversation.is_whole {
            self.load_pages(self.paging.held.max(TAIL_RECORDS) * GROWTH)
        } else {
            (focus != Pane::Trace).then(|| self.let_old_records_go()).into()
        }
    }

    pub fn let_old_records_go(&mut self) -> Effect {
        let is_looking_back = self.reading.is_some() || self.conversation.text.has_more_below();
        (self.paging.holds_too_many() && !is_looking_back)
            .then(|| self.load_pages(TAIL_RECORDS))
            .into()
    }

    fn apply(&mut self, record: &Arc<Record>) {
        let entry = self.transcript.apply(record);
        self.conversation.apply(record.id, entry.as_ref());
        self.trace.apply(record);
        self.timeline.apply(record);
        self.paging.note(record);
        if let Some(entry) = &entry {
            self.progress.apply(entry);
        }
    }

    fn on_status(&mut self, status: Arc<Status>) -> Effect {
        let earlier = std::mem::replace(&mut self.status, status.clone());
        if earlier.output != status.output && !status.output.is_empty() {
            self.conversation.show_output(&status.output);
        }
        if status.busy_since.is_some() && earlier.busy_since.is_none() {
            self.progress.last_outcome.take_if(|outcome| *outcome != Outcome::Ok);
        }
        for job in status.ended_jobs.iter().filter(|job| !earlier.ended_jobs.contains(job)) {
            self.conversation.end_job(job);
        }
        if status.has_plan && !earlier.has_plan {
            self.conversation.notice(&Notice { level: Level::Info, text: PLAN_OFFER.into() });
        }
        self.review.show_checks(&status.checks);
        Effect::None
    }

    fn on_question(&mut self, question: Option<Arc<Question>>, keymap: &Keymap) -> Effect {
        if self.review.is_showing(&question) {
            return Effect::None;
        }
        if let Some(Question { subject, .. }) = question.as_deref() {
            let has_all_edits = matches!(subject, Subject::Review(_, it) if it.remarks.is_empty());
            self.conversation.mark_next_call_waiting(has_all_edits);
        }
        self.review.ask(question, keymap)
    }

    fn start_reading(&mut self, reading: Reading) {
        if self.reading.replace(reading).is_none() {
            self.conversation.select_last_in_view();
        }
    }

    /// Calls `then` at once if the panes hold the whole session, and else when they do.
    fn with_whole_session(
        &mut self,
        then: impl FnOnce(&mut Self) -> Effect + Send + Sync + 'static,
    ) -> Effect {
        let loading =
            Effect::from((!self.conversation.is_whole).then(|| self.load_pages(usize::MAX)));
        match self.paging.waiting() {
            Some(waiting) => {
                waiting.push(Box::new(then));
                loading
            }
            None => then(self),
        }
    }

    /// Makes the panes afresh from the last `count` records, in the background.
    fn load_pages(&mut self, count: usize) -> Effect {
        let Some(last) = self.paging.start_loading() else { return Effect::None };
        let id = self.id.clone();
        let project = self.project.clone();
        let notices = self.conversation.notices.clone();
        Effect::background(move || {
            let pages = Self::read_back(id, &project, count, last, &notices);
            Effect::to_view(move |view| view.turn_to(pages, last, notices.len()))
        })
    }

    /// This stops after the record `last`, since the log may be ahead of the workbench.
    fn read_back(
        id: SessionId,
        project: &Project,
        count: usize,
        last: Uuid,
        notices: &[(Option<Uuid>, Notice)],
    ) -> Result<Self> {
        let log = project.log_of(&id);
        let tail = log::read_tail(&log, count)?;
        let Some(end) = tail.records.iter().rposition(|record| record.id == last) else {
            ensure!(tail.start > 0, "{} has lost records that crab wrote to it", log.display());
            return Self::read_back(id, project, count.saturating_mul(GROWTH), last, notices);
        };
        let mut pages = Self::new(id, project, &[], tail.start == 0);
        let by_record: HashMap<_, _> =
            notices.chunk_by(|a, b| a.0 == b.0).map(|run| (run[0].0, run)).collect();
        let before_first = (tail.start == 0).then_some(None);
        for record in before_first.into_iter().chain(tail.records[..=end].iter().map(Some)) {
            if let Some(record) = record {
                pages.apply(record);
            }
            let following =
                by_record.get(&record.map(|record| record.id)).copied().unwrap_or_default();
            for (_, notice) in following.iter() {
                pages.conversation.notice(notice);
            }
        }
        Ok(pages)
    }

    fn turn_to(&mut self, pages: Result<Self>, last: Uuid, notices_had: usize) -> Effect {
        let Some(loading) = self.paging.finish_loading(last, pages.is_ok()) else {
            return Effect::None;
        };
        let turned = pages.map(|mut pages| {
            for record in &loading.records {
                pages.apply(record);
            }
            pages.conversation.take_over_from(&mut self.conversation, notices_had);
            for job in self.status.ended_jobs.iter() {
                pages.conversation.mark_job(job);
            }
            pages.trace.take_over_from(&self.trace);
            self.conversation = pages.conversation;
            self.transcript = pages.transcript;
            self.trace = pages.trace;
            self.paging = pages.paging;
        });
        let waited: Effect =
            loading.waiting.into_iter().map(|then| self.with_whole_session(then)).collect();
        waited.and(turned.err().map(Effect::complain))
    }
}
