//! Where the agent's questions wait. With none, it shows what has been changed so far.

mod cells;
mod colors;
mod decide;
mod diff_view;
mod line;
mod rows;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use colors::Colors;
pub use decide::Effect;
pub use diff_view::DiffView;

use crate::agent::{Approval, Purpose, Question, Subject};
use crate::config::Rule;
use crate::tui::actions::Action;
use crate::tui::canvas::Canvas;
use crate::tui::layout::Area;
use crate::tui::theme::Role;
use crate::tui::widgets::{Paragraph, Scrollback};

/// A key this soon after the pane has changed was meant for what it showed before.
const DEAF_FOR: Duration = Duration::from_millis(250);
const NOTHING: &str = "Nothing is waiting. Edits and commands that need your approval show here, and then what has changed.";

#[derive(Default)]
pub struct ReviewPane {
    pub question: Option<Arc<Question>>,
    /// A question that is no review.
    pub text: Scrollback,
    pub pending: Option<DiffView>,
    /// What has already been written.
    pub changes: Option<DiffView>,
    pub shows_whole_session: bool,
    changed_at: Option<Instant>,
}

impl ReviewPane {
    /// `key` gives the key for an answer.
    pub fn ask(&mut self, question: Option<Arc<Question>>, key: impl Fn(Action) -> Option<String>) {
        (self.question, self.pending, self.text) = (question.clone(), None, Scrollback::default());
        self.mark_changed();
        let (heading, body) = match question.as_ref().map(|question| &question.subject) {
            Some(Subject::Call(approval)) => (&*approval.question, &approval.text),
            Some(Subject::GoOn { heading, text }) => (*heading, text),
            Some(Subject::Review(_, review)) => {
                return self.pending = Some(DiffView::new(review.clone(), false));
            }
            None => return,
        };
        self.text = Scrollback::from_top(vec![
            Paragraph::new(Role::Heading, heading),
            Paragraph::new(Role::Text, body).after_gap(),
        ]);
        if let Some(Subject::Call(approval)) = question.as_ref().map(|question| &question.subject) {
            let answers = answers(approval)
                .into_iter()
                .filter_map(|(action, text)| Some((key(action)?, text)));
            for (at, (key, text)) in answers.enumerate() {
                let mut answer =
                    Paragraph::new(Role::Muted, text).led_by(Role::Key, format!("{key}  "));
                answer.has_gap_above = at == 0;
                self.text.push(answer);
            }
        }
    }

    pub fn asks_about_proposal(&self) -> bool {
        self.question.as_ref().is_some_and(|question| {
            matches!(question.subject, Subject::Review(Purpose::Proposal, _))
        })
    }

    pub fn mark_changed(&mut self) {
        self.changed_at = Some(Instant::now());
    }

    pub fn answerable_from(&self) -> Option<Instant> {
        self.changed_at.map(|at| at + DEAF_FOR)
    }

    pub fn is_deaf(&self) -> bool {
        self.answerable_from().is_some_and(|from| from > Instant::now())
    }

    /// A question does not displace a comment that is being written.
    pub fn shows_changes(&self) -> bool {
        self.question.is_none() || self.changes.as_ref().is_some_and(DiffView::is_commenting)
    }

    pub fn diff(&self) -> Option<&DiffView> {
        if self.shows_changes() { self.changes.as_ref() } else { self.pending.as_ref() }
    }

    pub fn diff_mut(&mut self) -> Option<&mut DiffView> {
        if self.shows_changes() { self.changes.as_mut() } else { self.pending.as_mut() }
    }

    pub fn is_commenting(&self) -> bool {
        self.diff().is_some_and(DiffView::is_commenting)
    }

    pub fn title(&self) -> String {
        let scope = if self.shows_whole_session { "this session" } else { "last turn" };
        match (
            self.diff(),
            self.question
                .as_ref()
                .filter(|_| !self.shows_changes())
                .map(|question| &question.subject),
        ) {
            (Some(diff), Some(Subject::Review(purpose, _))) => {
                format!("{purpose} · {}", diff.position())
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
        self.diff_mut().into_iter().for_each(|diff| diff.layout(area));
    }

    pub fn draw(&self, canvas: Canvas, is_focused: bool) {
        match (self.diff(), &self.question) {
            (Some(diff), _) => diff.draw(canvas, is_focused),
            (None, Some(_)) => self.text.draw(canvas),
            (None, None) => canvas.placeholder(NOTHING),
        }
    }
}

/// Each says just what it would allow.
fn answers(Approval { rules, can_be_remembered, .. }: &Approval) -> Vec<(Action, String)> {
    let written = rules.iter().map(Rule::to_string).collect::<Vec<_>>().join(", ");
    let mut answers = vec![(Action::Accept, "Yes, this once".into())];
    if !rules.is_empty() {
        answers
            .push((Action::AllowForSession, format!("Yes, and for this session allow {written}")));
        answers.push((
            Action::AllowAlways,
            format!("Yes, and in this project always allow {written}"),
        ));
    } else if *can_be_remembered {
        answers.push((
            Action::AllowForSession,
            "Yes, and for this session allow exactly this line".into(),
        ));
    }
    answers.extend([
        (Action::Reject, "No".into()),
        (Action::RefuseWithReason, "No, and tell the model why".into()),
    ]);
    answers
}
