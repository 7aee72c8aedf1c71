//! The review of a finished task: what stands above its diff, and the ways to end it.

use super::ReviewPane;
use super::writing::Writing;
use crate::change::Destination;
use crate::protocol::{Control, Purpose, Subject, TaskReport};
use crate::tui::effect::Effect;
use crate::tui::input::Action;
use crate::tui::look::Role;
use crate::tui::widgets::{Paragraph, Scrollback};

impl ReviewPane {
    pub fn task(&self) -> Option<&TaskReport> {
        if let Subject::Review(Purpose::Land(task), _) = self.subject()? {
            Some(task)
        } else {
            None
        }
    }

    pub(super) fn act_on_task(&mut self, action: Action) -> Effect {
        let Some((task, diff)) = self.task().cloned().zip(self.pending.as_mut()) else {
            return Effect::flash("this is no review of a task");
        };
        match action {
            Action::LandAsCommit if !diff.review.conflicted_names().is_empty() => {
                return Effect::flash("it has a conflict; /update has its agent resolve that");
            }
            Action::LandAsCommit => diff.start_writing(Writing::Commit, &task.as_commit_message()),
            Action::KeepAsBranch => diff.start_writing(Writing::Branch, &task.as_commit_message()),
            _ => {
                let drop = Effect::OnTask(Action::Drop, task.session);
                return Effect::request(Control::Abort).and(drop);
            }
        }
        Effect::None
    }

    pub fn ask_for_update(&mut self) -> Effect {
        if let Some(diff) = &mut self.pending {
            diff.review.destination = Destination::Update;
        }
        self.submit_pending()
    }
}

pub fn lead_of(task: &TaskReport) -> Scrollback {
    let checks = task.checks.map(|verdict| format!(" · checks {verdict} in its own tree"));
    let facts = format!("Cost {}{}", task.cost, checks.unwrap_or_default());
    let mut paragraphs = vec![Paragraph::new(Role::Muted, facts)];
    for line in task.last_words.lines().filter(|line| !line.trim().is_empty()) {
        paragraphs.push(Paragraph::new(Role::Text, line));
    }
    Scrollback::from_top(paragraphs)
}
