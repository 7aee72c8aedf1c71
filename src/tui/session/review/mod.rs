//! Where the agent's questions wait. With none, it shows what has been changed so far.

mod cells;
mod colors;
mod decide;
mod diff_view;
mod line;
mod rows;
mod scope;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::SessionView;
use crate::change::{Marks, Review};
use crate::config::{Mode, RuleSource};
use crate::log::ChangeSelection;
use crate::protocol::{
    Answer, Ask, Check, Control, Deferred, Form, Purpose, Question, Remembering, Subject,
};
use crate::text::first_few;
use crate::tui::commands::blame;
use crate::tui::effect::{Effect, Latest};
use crate::tui::input::{Action, Keymap, Scope, clock};
use crate::tui::look::{Area, Canvas, Pane, Role};
use crate::tui::overlay::Overlay;
use crate::tui::terminal::external;
use crate::tui::widgets::{Paragraph, Scrollback};
use colors::Colors;
use decide::Response;
use diff_view::DiffView;
pub use scope::ChangesScope;

/// A key this soon after the pane has changed was meant for what it showed before.
const DEAF_FOR: Duration = Duration::from_millis(250);
/// The time for colouring runs out before this many are done.
const MOST_COLORED_FILES: usize = 2_000;
const NOTHING: &str = "Nothing is waiting here. Edits and commands that need your approval show \
     here, and then what has changed.";

/// How far the effect of a key at the pane would go.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Unbound,
    /// It comes too soon after the pane has changed.
    Ignored,
    /// Going back to the bookmark undoes it.
    Undoable,
    /// It moves the focus, opens something or changes the panes.
    Elsewhere,
    /// It answers.
    Final,
}

#[derive(Default)]
pub struct ReviewPane {
    pub question: Option<Arc<Question>>,
    /// This shows a question that is no review.
    text: Scrollback,
    pending: Option<DiffView>,
    /// This is what has already been written, by these checkpoints.
    changes: Option<DiffView>,
    selection: ChangeSelection,
    pub scope: ChangesScope,
    /// The agent was last told that these blocks of the waiting review are refused, by file.
    told_refused: Vec<(usize, Range<usize>)>,
    changed_at: Option<Instant>,
    coloring_pending: Latest,
    coloring_changes: Latest,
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
            return color(&diff.review, &self.coloring_pending).and(self.have_rest_checked());
        }
        let unsent = Effect::give_back(self.pending.take().and_then(|diff| diff.typed_text()));
        let Ask { heading, text: body, form } = match question.as_ref().map(|it| &it.subject) {
            Some(Subject::Ask(ask)) => ask,
            Some(Subject::Buffers(_)) => return unsent,
            Some(Subject::Review(_, review)) => {
                self.pending = Some(DiffView::new(Review::clone(review), false));
                self.text = Scrollback::default();
                return unsent.and(color(review, &self.coloring_pending));
            }
            None => return unsent,
        };
        let asked =
            [Paragraph::new(Role::Heading, heading), Paragraph::new(Role::Text, body).after_gap()];
        self.text = Scrollback::from_top(asked.into());
        let with_key = |(action, text)| Some((keymap.key(Scope::Question, action)?, text));
        for (at, (key, text)) in answers(form).into_iter().filter_map(with_key).enumerate() {
            let mut answer =
                Paragraph::new(Role::Muted, text).led_by(Role::Key, format!("{key}  "));
            answer.has_gap_above = at == 0;
            self.text.push(answer);
        }
        unsent
    }

    /// Shows what these checkpoints have changed, unless the user is at work on what shows now.
    pub fn show_changes(&mut self, changes: Option<Review>, selection: ChangeSelection) -> Effect {
        if self.changes.as_ref().is_some_and(DiffView::is_touched) {
            return Effect::None;
        }
        self.changes = changes.map(|it| DiffView::new(it, true));
        self.selection = selection;
        if self.shows_changes() {
            self.mark_changed();
        }
        self.changes.as_ref().map(|diff| color(&diff.review, &self.coloring_changes)).into()
    }

    pub fn show_checks(&mut self, checks: &Arc<[Check]>) {
        if let Some(diff) = &mut self.pending {
            diff.show_checks(checks);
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
        (std::mem::replace(&mut self.told_refused, refused) != self.told_refused).then(|| {
            Effect::request(Control::CheckRest { question, marks: Marks::of(&diff.review) })
        })
    }

    pub fn has_changes(&self) -> bool {
        self.changes.is_some()
    }

    /// Returns the comments that have not been sent, for when the pane is about to go.
    pub fn typed_texts(&self) -> Vec<String> {
        self.changes.iter().chain(&self.pending).filter_map(DiffView::typed_text).collect()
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
                return Effect::to_view(|view| {
                    SessionView::show_changes(
                        view.review.scope.next(view.project().repository.is_some()),
                    )
                });
            }
            (Some(_), Action::Reject | Action::RejectFile | Action::RejectAll)
                if showed_changes && is_of_git && !is_commenting =>
            {
                return Effect::flash(
                    "these are not all crab's changes, so they cannot be reverted here",
                );
            }
            (Some(diff), _) => diff.act(action),
            (None, _) => return self.act_on_question(action),
        };
        if showed_changes != self.shows_changes() {
            self.mark_changed();
        }
        match response {
            Response::None => self.have_rest_checked().into(),
            Response::Blame(file, text, line) => Effect::to_view(move |view| {
                let project = view.project();
                Effect::background(move || blame::show(&project, &file, text, line))
            }),
            Response::Explain(why) => Effect::flash(why),
            Response::Edit(at) => self.open_editor(at).into(),
            Response::Done if showed_changes => self.submit_changes().into(),
            Response::Done => {
                let is_proposal =
                    matches!(self.subject(), Some(Subject::Review(Purpose::Proposal, _)));
                let stops_asking =
                    action == Action::AcceptAlways && is_proposal && mode == Mode::Ask;
                let set_mode = stops_asking.then(|| Effect::request(Control::SetMode(Mode::Edits)));
                Effect::from(set_mode).and(self.submit_pending())
            }
        }
    }

    pub fn reach_of(&self, actions: &[Action]) -> Reach {
        use Action::*;
        let reach = |&action: &Action| match action {
            _ if action.distance(1).is_some() => Reach::Undoable,
            NextHunk | PreviousHunk | NextFile | PreviousFile | MoreContext | LessContext
            | SideBySide | Split | TakeBack => Reach::Undoable,
            Accept | Reject | AcceptFile | RejectFile | AcceptAll | RejectAll | AcceptAlways
            | AllowForSession | AllowAlways | Choose => match self.diff() {
                _ if self.is_deaf() => Reach::Ignored,
                // What several actions come to is not worked out in advance.
                Some(diff) if actions.len() == 1 && !diff.is_ended_by(action) => Reach::Undoable,
                _ => Reach::Final,
            },
            _ => Reach::Elsewhere,
        };
        actions.iter().map(reach).max().unwrap_or(Reach::Unbound)
    }

    pub fn set_bookmark(&mut self) {
        self.diff_mut().into_iter().for_each(DiffView::set_bookmark);
    }

    pub fn go_back_to_bookmark(&mut self) -> Effect {
        self.diff_mut().into_iter().for_each(DiffView::go_back_to_bookmark);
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
        let Some(Question { id, subject }) = self.question.as_deref() else { return Effect::None };
        let Subject::Ask(Ask { heading, text, form }) = subject else { return Effect::None };
        self.answer(match (action, form) {
            (Action::Accept, Form::Input { choices }) => {
                return Overlay::input(*id, heading, choices).with_lead(text.clone()).into();
            }
            (Action::RefuseWithReason, Form::Draft) => {
                return Overlay::revision(*id, "Change the text", text).into();
            }
            (Action::RefuseWithReason, Form::Permission(_)) => return Overlay::reason(*id).into(),
            (Action::Edit, Form::Draft) => return edit_draft(*id, text.clone()),
            (Action::Edit, Form::Permission(Remembering { rule_to_edit: Some(rule), .. })) => {
                return Overlay::revision(*id, "Run it, and for this session allow", rule).into();
            }
            (Action::Accept, _) => Answer::Yes,
            (Action::Reject, _) => Answer::No { reason: String::new() },
            (Action::AllowForSession, Form::Permission(ways)) if ways.is_possible => {
                Answer::Remember(RuleSource::Session)
            }
            (Action::AllowAlways, Form::Permission(ways)) if !ways.rules.is_empty() => {
                Answer::Remember(RuleSource::Saved)
            }
            _ => {
                return {
                    self.text.act(action);
                    Effect::None
                };
            }
        })
    }

    fn answer(&self, answer: Answer) -> Effect {
        self.question
            .as_ref()
            .map(|it| Effect::request(Control::Answer { question: it.id, answer }))
            .into()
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
        self.pending
            .take()
            .map(|diff| self.answer(Answer::Reviewed(Marks::of(&diff.review))))
            .into()
    }

    fn submit_changes(&mut self) -> Option<Effect> {
        let marks = Marks::of(&self.changes.take()?.review);
        let revert = Effect::request(Deferred::Revert { marks, changes: self.selection });
        Some(
            revert
                .and(Effect::Focus(Pane::Conversation))
                .and(Effect::to_view(SessionView::load_changes)),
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
        match (
            self.diff(),
            self.question
                .as_ref()
                .filter(|_| !self.shows_changes())
                .map(|question| &question.subject),
        ) {
            (Some(diff), Some(Subject::Review(purpose, _))) => {
                format!("{purpose} · {}{}", diff.problem_count(), diff.position())
            }
            (Some(diff), _) => format!("Changes · {scope} · {}", diff.position()),
            (None, Some(_)) if self.text.has_more_below() => {
                "Review · a question · ↓ more below".into()
            }
            (None, Some(_)) => "Review · a question".into(),
            (None, None) => "Review".into(),
        }
    }

    pub fn scroll(&mut self, action: Action) {
        self.text.act(action);
        self.diff_mut()
            .into_iter()
            .filter(|diff| !diff.is_commenting())
            .for_each(|diff| _ = diff.act(action));
    }

    pub fn layout(&mut self, area: Area) {
        self.text.layout(area);
        if let Some(diff) = self.diff_mut() {
            diff.layout(area);
        }
    }

    pub fn draw(&self, canvas: Canvas, is_focused: bool) {
        match (self.diff(), &self.question) {
            (Some(diff), _) => diff.draw(canvas, is_focused),
            (None, Some(_)) => self.text.draw(canvas),
            (None, None) => canvas.placeholder(NOTHING),
        }
    }
}

fn edit_draft(question: u64, text: String) -> Effect {
    Effect::lend_terminal(move || {
        match external::edit("COMMIT_EDITMSG".as_ref(), text.as_bytes(), None) {
            Ok(bytes) => {
                let edited =
                    encoding_rs::UTF_8.decode_with_bom_removal(&bytes).0.replace("\r\n", "\n");
                Effect::request(Control::Answer { question, answer: Answer::Text(edited) })
            }
            Err(error) => Effect::flash_error(error),
        }
    })
}

fn color(review: &Review, lane: &Latest) -> Effect {
    let files: Vec<_> = review.files.iter().take(MOST_COLORED_FILES).cloned().collect();
    lane.run(move || {
        let colors = Colors::of_files(&files);
        Effect::to_view(move |view| {
            let diffs = view.review.pending.iter_mut().chain(&mut view.review.changes);
            for diff in diffs {
                diff.add_colors(colors.among(&diff.review.files));
            }
            Effect::None
        })
    })
}

fn answers(form: &Form) -> Vec<(Action, String)> {
    match form {
        Form::Permission(ways) => permission_answers(ways),
        Form::GoOn => Vec::new(),
        Form::Draft => vec![
            (Action::Accept, "Commit".into()),
            (Action::RefuseWithReason, "Change it here".into()),
            (Action::Edit, "Open it in your editor".into()),
            (Action::Reject, "Cancel".into()),
        ],
        Form::Input { choices } => {
            let accept = match choices.len() {
                0 => "Answer".into(),
                _ => format!("Choose: {}", first_few(choices, 5)),
            };
            vec![(Action::Accept, accept), (Action::Reject, "Decline".into())]
        }
    }
}

/// Each answer says just what it would allow.
fn permission_answers(ways: &Remembering) -> Vec<(Action, String)> {
    let Remembering { rules, is_possible, rule_to_edit } = ways;
    let written = rules.join(", ");
    let mut answers = vec![(Action::Accept, "Yes, this once".into())];
    if !rules.is_empty() {
        answers
            .push((Action::AllowForSession, format!("Yes, and for this session allow {written}")));
        answers.push((
            Action::AllowAlways,
            format!("Yes, and in this project always allow {written}"),
        ));
    } else if *is_possible {
        answers.push((
            Action::AllowForSession,
            "Yes, and for this session allow exactly this line".into(),
        ));
    }
    answers.extend(
        rule_to_edit.iter().map(|_| (Action::Edit, "Yes, with a rule that you edit first".into())),
    );
    answers.extend([
        (Action::Reject, "No".into()),
        (Action::RefuseWithReason, "No, and tell the model why".into()),
    ]);
    answers
}
