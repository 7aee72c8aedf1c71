//! What other parts and background jobs tell a session's view.

use std::sync::Arc;

use uuid::Uuid;

use super::SessionView;
use super::changes::LoadedChanges;
use super::paging::{LoadedPages, WholeSessionStep};
use super::review::{ChangesScope, ReviewColors};
use crate::change::{Location, Text};
use crate::tui::commands::blame;
use crate::tui::effect::Effect;
use crate::tui::look::{Highlights, Pane};

pub enum ViewMessage {
    Branch(Option<String>),
    /// Scrolls the conversation to its end, and keeps it there.
    FollowConversation,
    Find(String),
    /// Shows the record in which a search of the sessions has found its text.
    ShowHit(Uuid),
    /// Goes to the review pane, with these changes in it.
    ShowChanges(ChangesScope),
    ShowNextChanges,
    /// Has the task under review take in the newer changes, with the comments so far.
    UpdateReviewedTask,
    ReloadChanges,
    /// Says who wrote this line of this version of a file.
    Blame {
        file: Location,
        text: Arc<Text>,
        line: usize,
    },
    ChangesLoaded(Box<LoadedChanges>),
    PagesLoaded(Box<LoadedPages>),
    LinesCounted {
        added: usize,
        removed: usize,
    },
    CodeColored {
        paragraph: usize,
        code: String,
        marks: Highlights,
    },
    ReviewColored(ReviewColors),
}

impl SessionView {
    pub fn on_message(&mut self, message: ViewMessage) -> Effect {
        match message {
            ViewMessage::Branch(name) => {
                self.branch = name;
                Effect::None
            }
            ViewMessage::FollowConversation => {
                self.conversation.text.follow();
                Effect::None
            }
            ViewMessage::Find(text) => self.find(&text),
            ViewMessage::ShowHit(record) => {
                self.with_whole_session(WholeSessionStep::ShowHit(record))
            }
            ViewMessage::ShowChanges(scope) => self.show_changes(scope),
            ViewMessage::ShowNextChanges => {
                let has_git = self.project.repository.is_some();
                self.show_changes(self.review.scope.next(has_git))
            }
            ViewMessage::UpdateReviewedTask => self.review.ask_for_update(),
            ViewMessage::ReloadChanges => self.load_changes(),
            ViewMessage::Blame { file, text, line } => {
                let project = self.project();
                Effect::background(move || blame::show(&project, &file, text, line))
            }
            ViewMessage::ChangesLoaded(loaded) => self.take_changes(*loaded),
            ViewMessage::PagesLoaded(loaded) => self.turn_to(*loaded),
            ViewMessage::LinesCounted { added, removed } => {
                self.progress.lines = [added, removed];
                Effect::None
            }
            ViewMessage::CodeColored { paragraph, code, marks } => {
                self.conversation.color(paragraph, &code, marks);
                Effect::None
            }
            ViewMessage::ReviewColored(colors) => {
                self.review.add_colors(&colors);
                Effect::None
            }
        }
    }

    pub(super) fn show_changes(&mut self, scope: ChangesScope) -> Effect {
        let effect = if self.review.has_marks() {
            Effect::flash("apply your marks first, or take them back")
        } else {
            self.review.scope = scope;
            self.load_changes()
        };
        effect.and(Effect::Focus(Pane::Review))
    }

    /// The user may have moved on to another scope meanwhile.
    fn take_changes(&mut self, loaded: LoadedChanges) -> Effect {
        if self.review.scope != loaded.asked_for {
            return Effect::None;
        }
        let has_any = self.timeline.has_changes() || loaded.scope.is_of_git();
        self.review.scope = loaded.scope;
        self.review.show_changes(has_any.then_some(loaded.changes), loaded.selection)
    }
}
