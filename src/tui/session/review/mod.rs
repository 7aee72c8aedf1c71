//! Where the agent's questions wait. With none, it shows what has been changed so far.

mod cells;
mod colors;
mod decide;
mod diff_view;
mod key_reach;
mod landing;
mod line;
mod question;
mod rows;
mod scope;
#[cfg(test)]
mod tests;
mod verdicts;
mod writing;

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::message::ViewMessage;
use crate::change::{Finding, Marks, Review};
use crate::config::Mode;
use crate::log::ChangeSelection;
use crate::protocol::{
    Answer, Control, Deferred, Purpose, Question, ReviewChecks, SecondReading, Subject, Unsent,
};
use crate::tui::effect::Effect;
use crate::tui::input::{Action, Keymap, clock};
use crate::tui::look::{Area, Canvas, Pane, Role};
use crate::tui::terminal::external;
use crate::tui::widgets::Scrollback;
use colors::Coloring;
pub use colors::ReviewColors;
use decide::DiffResponse;
use diff_view::DiffView;
pub use key_reach::KeyReach;
use question::QuestionView;
pub use scope::ChangesScope;

/// A key this soon after the pane has changed was meant for what it showed before.
const DEAF_FOR: Duration = Duration::from_millis(250);

const NOTHING: &str = "Nothing is waiting here. Edits and commands that need your approval show \
     here, and then what has changed.";

#[derive(Default)]
pub struct ReviewPane {
    pub question: Option<Arc<Question>>,
    /// This shows a question that is no review.
    asked: QuestionView,
    pending: Option<DiffView>,
    /// This is what has already been written, by these checkpoints.
    changes: Option<DiffView>,
    selection: ChangeSelection,
    pub scope: ChangesScope,
    /// The agent was last told that these blocks of the waiting review are refused, by file.
    told_refused: Vec<(usize, Range<usize>)>,
    of_project: Option<Arc<ReviewChecks>>,
    reading: Option<Arc<SecondReading>>,
    /// These are the reading's findings that the user has yet to dismiss or send on.
    findings: Vec<Finding>,
    /// A task's last words stand above its diff.
    lead: Scrollback,
    changed_at: Option<Instant>,
    coloring_pending: Coloring,
    coloring_changes: Coloring,
}

impl ReviewPane {
    /// Shows another question or none, or a newer revision of the review that is showing.
    pub fn ask(&mut self, question: Option<Arc<Question>>, keymap: &Keymap) -> Effect {
        let earlier = std::mem::replace(&mut self.question, question.clone());
        self.mark_changed();
        self.told_refused.clear();
        if let Some(Question { id, subject: Subject::Review(_, latest) }) = question.as_deref()
            && earlier.is_some_and(|earlier| earlier.id == *id)
        {
            let Some(diff) = &mut self.pending else { return Effect::None };
            diff.revise(latest);
            if diff.review.is_decided() && !diff.is_commenting() {
                return self.submit_pending();
            }
            return self.coloring_pending.start(&diff.review).and(self.have_rest_checked());
        }
        let unsent = Effect::give_back(self.pending.take().and_then(|diff| diff.typed_text()));
        match question.as_ref().map(|it| &it.subject) {
            Some(Subject::Ask(ask)) => {
                self.asked = QuestionView::new(ask, keymap);
                unsent
            }
            Some(Subject::Review(_, review)) => {
                self.pending = Some(DiffView::new(Review::clone(review), false));
                self.asked = QuestionView::default();
                self.lead = self.task().map(landing::lead_of).unwrap_or_default();
                unsent.and(self.coloring_pending.start(review))
            }
            Some(Subject::Buffers(_)) | None => unsent,
        }
    }

    /// Shows what these checkpoints have changed, unless the user is at work on what shows now.
    pub fn show_changes(&mut self, changes: Option<Review>, selection: ChangeSelection) -> Effect {
        if self.changes.as_ref().is_some_and(DiffView::is_touched) {
            return Effect::None;
        }
        self.changes = changes.map(|it| DiffView::new(it, true));
        self.selection = selection;
        self.place_findings();
        if self.shows_changes() {
            self.mark_changed();
        }
        self.changes.as_ref().map(|diff| self.coloring_changes.start(&diff.review)).into()
    }

    pub fn add_colors(&mut self, colors: &ReviewColors) {
        for diff in self.pending.iter_mut().chain(&mut self.changes) {
            diff.add_colors(colors.among(&diff.review.files));
        }
    }

    /// A subscriber that has lagged is sent the waiting question again.
    pub fn is_showing(&self, question: &Option<Arc<Question>>) -> bool {
        self.question.as_ref().map(Arc::as_ptr) == question.as_ref().map(Arc::as_ptr)
    }

    pub fn has_marks(&self) -> bool {
        self.changes.as_ref().is_some_and(DiffView::is_touched)
    }

    /// Tells the agent which hunks are refused by now, if a language server would want to know.
    fn have_rest_checked(&mut self) -> Option<Effect> {
        let question = self.question.as_ref()?.id;
        let diff = self.pending.as_ref()?;
        let hunks = diff
            .review
            .files
            .iter()
            .enumerate()
            .flat_map(|(at, file)| file.hunks.iter().map(move |hunk| (at, hunk)));
        let refused: Vec<_> = hunks
            .filter(|(_, hunk)| hunk.accepted == Some(false))
            .map(|(at, hunk)| (at, hunk.blocks.clone()))
            .collect();
        if refused == self.told_refused {
            return None;
        }
        self.told_refused = refused;
        Some(Effect::request(Control::CheckRest { question, marks: Marks::of(&diff.review) }))
    }

    pub fn has_changes(&self) -> bool {
        self.changes.is_some()
    }

    /// Returns the comments that have not been sent, for when the pane is about to go.
    pub fn typed_texts(&self) -> Vec<String> {
        self.changes.iter().chain(&self.pending).filter_map(DiffView::typed_text).collect()
    }

    /// Returns what has been decided of the waiting review, and any comment that is half written.
    pub fn take_unsent(&mut self) -> Unsent {
        let touched = self.pending.take_if(|diff| diff.has_marks());
        let Some((diff, question)) = touched.zip(self.question.as_ref()) else {
            return Unsent::default();
        };
        let texts = diff.comment.iter().map(|editor| editor.text().into()).collect();
        Unsent { texts, marks: Some((question.id, Marks::of(&diff.review))) }
    }

    /// Goes on with a review from where another workbench has left it, if that one still waits.
    pub fn take_up(&mut self, question: u64, marks: Marks) {
        if self.question.as_ref().is_some_and(|waiting| waiting.id == question)
            && let Some(diff) = self.pending.as_mut().filter(|diff| !diff.is_touched())
            && let Ok(marked) = marks.put_on(diff.review.clone())
        {
            diff.take_up(marked);
        }
    }

    pub fn act(&mut self, action: Action, mode: Mode) -> Effect {
        if self.is_deaf() && !self.is_commenting() && action.distance(1).is_none() {
            return Effect::None;
        }
        let showed_changes = self.shows_changes();
        let is_of_git = self.scope.is_of_git();
        let is_commenting = self.is_commenting();
        let response = match (self.diff_mut(), action) {
            (diff, Action::ChangesScope)
                if showed_changes && diff.as_ref().is_none_or(|diff| !diff.is_touched()) =>
            {
                return Effect::ToView(ViewMessage::ShowNextChanges);
            }
            (Some(_), Action::Reject | Action::RejectFile | Action::RejectAll)
                if showed_changes && is_of_git && !is_commenting =>
            {
                return Effect::flash(
                    "these are not all crab's changes, so they cannot be reverted here",
                );
            }
            (Some(_), Action::RunChecks) if !is_commenting => return self.run_checks(),
            (Some(_), Action::SendFailure) if !is_commenting => return self.send_failure(),
            (Some(_), Action::LandAsCommit | Action::KeepAsBranch | Action::DropReviewed)
                if !is_commenting =>
            {
                return self.act_on_task(action);
            }
            (Some(diff), Action::SendBack) if !is_commenting && !showed_changes => diff.send_back(),
            (Some(diff), _) => diff.act(action),
            (None, _) => return self.act_on_question(action),
        };
        if showed_changes != self.shows_changes() {
            self.mark_changed();
        }
        match response {
            DiffResponse::None => self.have_rest_checked().into(),
            DiffResponse::Blame(file, text, line) => {
                Effect::ToView(ViewMessage::Blame { file, text, line })
            }
            DiffResponse::Settled(finding) => {
                self.settle_finding(finding);
                Effect::None
            }
            DiffResponse::Explain(why) => Effect::flash(why),
            DiffResponse::Edit(at) => self.open_editor(at).into(),
            DiffResponse::Done if showed_changes => self.submit_changes().into(),
            DiffResponse::Done => {
                let is_proposal =
                    matches!(self.subject(), Some(Subject::Review(Purpose::Proposal, _)));
                let stops_asking =
                    action == Action::AcceptAlways && is_proposal && mode == Mode::Ask;
                let set_mode = stops_asking.then(|| Effect::request(Control::SetMode(Mode::Edits)));
                Effect::from(set_mode).and(self.submit_pending())
            }
        }
    }

    pub fn set_bookmark(&mut self) {
        if let Some(diff) = self.diff_mut() {
            diff.set_bookmark();
        }
    }

    pub fn go_back_to_bookmark(&mut self) -> Effect {
        if let Some(diff) = self.diff_mut() {
            diff.go_back_to_bookmark();
        }
        self.have_rest_checked().into()
    }

    pub fn insert(&mut self, text: &str) {
        if let Some(diff) = self.diff_mut() {
            diff.insert(text);
        }
    }

    pub fn subject(&self) -> Option<&Subject> {
        self.question.as_ref().map(|question| &question.subject)
    }

    fn act_on_question(&mut self, action: Action) -> Effect {
        match self.question.as_deref() {
            Some(Question { id, subject: Subject::Ask(ask) }) => self.asked.act(action, *id, ask),
            _ => Effect::None,
        }
    }

    fn open_editor(&self, file: usize) -> Option<Effect> {
        let question = self.question.as_ref()?.id;
        let seen = self.pending.as_ref()?.review.files[file].clone();
        let line = self.pending.as_ref()?.line_in_draft() + 1;
        Some(Effect::lend_terminal(move || {
            match external::edit(&seen.location.path, &seen.draft(), Some(line)) {
                Ok(text) if text == seen.draft() => Effect::flash("the editor changed nothing"),
                Ok(text) => Effect::request(Control::EditFile {
                    question,
                    file,
                    revision: seen.revision,
                    text,
                }),
                Err(error) => Effect::flash_error(error),
            }
        }))
    }

    fn submit_pending(&mut self) -> Effect {
        let Some(diff) = self.pending.take() else { return Effect::None };
        let Some(question) = &self.question else { return Effect::None };
        let answer = Answer::Reviewed(Marks::of(&diff.review));
        Effect::request(Control::Answer { question: question.id, answer })
    }

    fn submit_changes(&mut self) -> Option<Effect> {
        let marks = Marks::of(&self.changes.take()?.review);
        let revert = Effect::request(Deferred::Revert { marks, changes: self.selection });
        Some(
            revert
                .and(Effect::Focus(Pane::Conversation))
                .and(Effect::ToView(ViewMessage::ReloadChanges)),
        )
    }

    pub fn mark_changed(&mut self) {
        self.changed_at = Some(clock::now());
    }

    pub fn is_deaf(&self) -> bool {
        self.answerable_from().is_some_and(|from| from > clock::now())
    }

    pub fn answerable_from(&self) -> Option<Instant> {
        self.changed_at.map(|at| at + DEAF_FOR)
    }

    /// A question does not displace a comment that is being written.
    fn shows_changes(&self) -> bool {
        self.question.is_none() || self.changes.as_ref().is_some_and(DiffView::is_commenting)
    }

    fn shows_lead(&self) -> bool {
        self.task().is_some() && !self.shows_changes()
    }

    pub fn diff(&self) -> Option<&DiffView> {
        if self.shows_changes() { self.changes.as_ref() } else { self.pending.as_ref() }
    }

    fn diff_mut(&mut self) -> Option<&mut DiffView> {
        if self.shows_changes() { self.changes.as_mut() } else { self.pending.as_mut() }
    }

    pub fn is_commenting(&self) -> bool {
        self.diff().is_some_and(DiffView::is_commenting)
    }

    pub fn title(&self) -> String {
        let scope = &self.scope;
        let subject = if self.shows_changes() { None } else { self.subject() };
        match (self.diff(), subject) {
            (Some(diff), Some(Subject::Review(purpose, _))) => {
                format!(
                    "{purpose} · {}{}{}",
                    self.verdicts(),
                    diff.problem_count(),
                    diff.position()
                )
            }
            (Some(diff), _) => {
                format!("Changes · {scope} · {}{}", self.verdicts(), diff.position())
            }
            (None, Some(_)) if self.asked.text.has_more_below() => {
                "Review · a question · ↓ more below".into()
            }
            (None, Some(_)) => "Review · a question".into(),
            (None, None) => "Review".into(),
        }
    }

    pub fn scroll(&mut self, action: Action) {
        self.asked.text.act(action);
        if let Some(diff) = self.diff_mut()
            && !diff.is_commenting()
        {
            diff.act(action);
        }
    }

    /// A question takes only the rows that it needs, with its frame. A diff takes all that it gets.
    pub fn rows_wanted(&mut self, room: Area) -> usize {
        if self.shows_changes() || !matches!(self.subject(), Some(Subject::Ask(_))) {
            return room.height;
        }
        self.asked.text.height_up_to(room.inner().width, room.height) + 2
    }

    pub fn layout(&mut self, area: Area) {
        self.asked.text.layout(area);
        let most = if self.shows_lead() { area.height / 4 } else { 0 };
        let rows = self.lead.height_up_to(area.width, most).min(most);
        let (above, rest) = area.split_top(rows + usize::from(rows > 0));
        self.lead.layout(above.split_top(rows).0);
        if let Some(diff) = self.diff_mut() {
            diff.layout(rest);
        }
    }

    pub fn draw(&self, canvas: Canvas, is_focused: bool) {
        if self.shows_lead() && self.lead.area().height > 0 {
            self.lead.draw(canvas);
            let row = self.lead.area().height;
            canvas.rule(row, ["─"; 3], Role::Border);
            if self.lead.has_more_below() {
                canvas.print(1, row, " more in the task's conversation ", Role::Muted);
            }
        }
        match (self.diff(), &self.question) {
            (Some(diff), _) => diff.draw(canvas, is_focused),
            (None, Some(_)) => self.asked.text.draw(canvas),
            (None, None) => canvas.placeholder(NOTHING),
        }
    }
}
