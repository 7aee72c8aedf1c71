//! One session as the panes show it. Nothing else turns records into pane contents, so a live
//! session, a preview and a paged history all look the same.

mod changes;
mod conversation;
mod message;
mod paging;
mod preview;
mod progress;
mod reading;
mod review;
mod trace;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use uuid::Uuid;

use super::effect::Effect;
use super::input::Keymap;
use super::look::{Area, code_marks};
use super::prompt::PromptMessage;
use super::widgets::Editor;
use crate::log::{Body, Outcome, Record, Timeline, Transcript};
use crate::message::Channel;
use crate::project::{Project, Repository};
use crate::protocol::{
    EventKind, Level, Notice, Question, RequestId, SessionId, Status, Subject, as_prose,
};
use crate::remote::Hosting;
use crate::text::{excerpt, figures};
use changes::ChangesLoader;
use conversation::Conversation;
pub use message::ViewMessage;
use paging::Paging;
use progress::Progress;
use reading::Reading;
pub use reading::{copy, report_copy};
use review::ReviewPane;
pub use review::{ChangesScope, KeyReach};
use trace::Trace;
pub use trace::describe_call;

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
    pub changes: ChangesLoader,
    /// Until the whole log has been replayed, the totals are only those of the records that show.
    pub is_replayed: bool,
    pub hosting: Hosting,
    /// A session of another project than the workbench's has that project's name.
    pub foreign: Option<String>,
    branch: Option<String>,
    /// A command may have changed the branch since it was read.
    pub is_branch_stale: bool,
    project: Project,
    transcript: Transcript,
    paging: Paging,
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
            changes: ChangesLoader::default(),
            is_replayed: is_whole,
            hosting: Hosting::Own,
            foreign: None,
            branch: None,
            is_branch_stale: true,
            project: project.clone(),
            transcript: if is_whole { Transcript::default() } else { Transcript::midway() },
            paging: Paging::default(),
        };
        for record in records.iter() {
            view.apply(record);
        }
        view
    }

    pub fn on_event(&mut self, event: EventKind, keymap: &Keymap) -> Effect {
        match event {
            EventKind::Replayed { totals, timeline } => {
                self.trace.totals = totals;
                self.timeline = Timeline::clone(&timeline);
                self.is_replayed = true;
                let remember = Effect::ToPrompt(PromptMessage::Remember(timeline));
                self.changes.is_stale = true;
                (self.status.agent_name.is_none() && self.hosting == Hosting::Own)
                    .then_some(remember)
                    .into()
            }
            EventKind::Record(record) => {
                let is_rewound = |prompt: Uuid| record.body == Body::Rewind { to: prompt };
                let rewound = self.timeline.prompts.iter().rfind(|prompt| is_rewound(prompt.id));
                let rewound =
                    Effect::give_back(rewound.map(|prompt| as_prose(&prompt.content.text)));
                self.apply(&record);
                self.changes.is_stale |= matches!(record.body, Body::Changes(_) | Body::Commit(_));
                self.is_branch_stale |= match &record.body {
                    Body::Changes(changes) => changes.checkpoint.head.is_some(),
                    body => matches!(body, Body::TurnEnd(_) | Body::Shell(_)),
                };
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

    /// Returns its project and branch.
    pub fn place(&self) -> String {
        let project = self.foreign.clone().unwrap_or_else(|| self.project.name());
        self.branch.as_ref().map_or(project.clone(), |branch| format!("{project} on {branch}"))
    }

    pub fn look_at_branch(&mut self) -> Effect {
        if !std::mem::take(&mut self.is_branch_stale) {
            return Effect::None;
        }
        let root = self.status.root.clone();
        Effect::background(move || {
            Effect::ToView(ViewMessage::Branch(Repository::at(&root).and_then(|it| it.branch())))
        })
    }

    /// Returns a few words by which the user tells this session from the others.
    pub fn name(&self) -> String {
        let title = excerpt(&self.timeline.title, LONGEST_NAME);
        let name = match (&self.status.agent_name, &self.status.task) {
            (Some(name), _) if name.is_empty() => format!("subagent: {title}"),
            (Some(name), _) => format!("{name}: {title}"),
            (_, Some(task)) => task.name.clone(),
            _ if title.is_empty() => "new session".into(),
            _ => title,
        };
        match &self.foreign {
            Some(project) if self.status.agent_name.is_none() => format!("{project}/{name}"),
            _ => name,
        }
    }

    /// Says whether it runs in this process, and so ends or is left running with it.
    pub fn is_here(&self) -> bool {
        matches!(self.hosting, Hosting::Own | Hosting::Guest)
    }

    /// Another host has closed it, and it stays on the screen.
    pub fn rest(&mut self, keymap: &Keymap) -> Effect {
        self.hosting = Hosting::Resting;
        self.work_sent.clear();
        let Status { cwd, root, task, model, price, mode, budget, .. } =
            Status::clone(&self.status);
        self.status = Status {
            cwd,
            root,
            task,
            model,
            price,
            mode,
            budget,
            has_unsent: true,
            ..Status::default()
        }
        .into();
        self.on_question(None, keymap)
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
        if self.changes.has_counted(&self.timeline) {
            return Effect::None;
        }
        self.changes.count_lines(&self.timeline, self.project())
    }

    /// Loads the changes in the review pane's scope.
    pub fn load_changes(&mut self) -> Effect {
        self.changes.load(self.review.scope.clone(), &self.timeline, self.project())
    }

    pub fn has_log(&self) -> bool {
        self.paging.last.is_some()
    }

    pub fn cost(&self) -> String {
        if self.is_replayed { self.trace.totals.cost_text() } else { figures::UNKNOWN.into() }
    }

    /// Lays the conversation out, and has the code that has come into view coloured.
    pub fn layout_conversation(&mut self, area: Area) -> Effect {
        let color = |(at, language, code): (usize, String, String)| {
            Effect::background(move || {
                let marks = code_marks(&language, &code);
                Effect::ToView(ViewMessage::CodeColored { paragraph: at, code, marks })
            })
        };
        self.conversation.layout(area).into_iter().map(color).collect()
    }

    fn apply(&mut self, record: &Arc<Record>) {
        let entry = self.transcript.apply(record);
        self.conversation.apply(record.id, entry.as_ref());
        self.trace.apply(record);
        self.timeline.apply(record);
        self.paging.note(record);
        // What a fork has copied is no outcome of its own.
        if matches!(record.body, Body::Session { .. }) {
            self.progress.last_outcome = None;
        }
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
        self.review.show_checks(&status);
        if self.review.show_reading(&status.second_reading) && status.question.is_none() {
            let base = status.second_reading.as_ref().and_then(|it| it.base.clone());
            self.review.scope = base.map_or(ChangesScope::Session, ChangesScope::Since);
            self.changes.is_stale = true;
            let findings = status.second_reading.as_ref().and_then(|it| it.findings.as_ref());
            if findings.is_some_and(|findings| !findings.is_empty()) {
                return Effect::flash("the findings are on their lines in the review pane");
            }
        }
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
}
