//! The field under a review, for a comment or for a commit's message.

use super::decide::DiffResponse;
use super::diff_view::DiffView;
use super::rows::{self, Row, RowKind};
use crate::change::{Comment, Destination};
use crate::tui::input::Action;
use crate::tui::widgets::Editor;

/// What the text in the field is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Writing {
    Comment,
    /// It is a comment, with which all of the change goes back.
    SendBack,
    Commit,
    Branch,
}

impl Writing {
    pub fn label(self) -> &'static str {
        match self {
            Self::Comment | Self::SendBack => "Comment › ",
            Self::Commit | Self::Branch => "Message › ",
        }
    }

    pub fn verb(self) -> &'static str {
        match self {
            Self::Comment => "save",
            Self::SendBack => "send it back",
            Self::Commit => "land and commit",
            Self::Branch => "keep as a branch",
        }
    }
}

impl DiffView {
    pub fn start_writing(&mut self, writing: Writing, text: &str) {
        self.writing = writing;
        self.comment.insert(Editor::default()).replace(text.into());
    }

    /// On a comment it edits that one, and on a finding it starts from its words.
    pub(super) fn start_comment(&mut self) {
        let text = match self.rows[self.cursor.0].kind {
            RowKind::Comment(at) => self.review.comments[at].text.clone(),
            RowKind::Finding(at) => self.findings[at].text.clone(),
            _ => String::new(),
        };
        self.start_writing(Writing::Comment, &text);
    }

    /// It asks for a comment if there is none, since the agent would not know what is wrong.
    pub fn send_back(&mut self) -> DiffResponse {
        if self.review.comments.is_empty() {
            self.start_writing(Writing::SendBack, "");
            return DiffResponse::None;
        }
        for hunk in self.review.files.iter_mut().flat_map(|file| &mut file.hunks) {
            hunk.decide(false);
        }
        DiffResponse::Done
    }

    pub(super) fn act_in_writing(&mut self, action: Action) -> DiffResponse {
        let Some(mut editor) = self.comment.take() else { return DiffResponse::None };
        let text = editor.unfolded().trim().to_string();
        match (action, self.writing) {
            (Action::Back | Action::Interrupt, _) => DiffResponse::None,
            (Action::Send, Writing::Comment) => self.save_comment(text),
            (Action::Send, _) if text.is_empty() => {
                self.comment = Some(editor);
                DiffResponse::Explain("write something first")
            }
            (Action::Send, Writing::SendBack) => {
                self.save_comment(text);
                self.send_back()
            }
            (Action::Send, Writing::Commit) => self.end_with(Destination::Commit(text)),
            (Action::Send, Writing::Branch) => self.end_with(Destination::Branch(text)),
            _ => {
                editor.act(action);
                self.comment = Some(editor);
                DiffResponse::None
            }
        }
    }

    fn end_with(&mut self, destination: Destination) -> DiffResponse {
        self.review.destination = destination;
        self.review.decide_rest(true);
        DiffResponse::Done
    }

    fn save_comment(&mut self, text: String) -> DiffResponse {
        let row = self.rows[self.cursor.0];
        let file = &self.review.files[row.file];
        let path = file.location.shown.clone();
        match (row.kind, self.writing) {
            (RowKind::Comment(at), _) if text.is_empty() => {
                self.review.comments.remove(at);
            }
            (RowKind::Comment(at), _) => self.review.comments[at].text = text,
            _ if text.is_empty() => {}
            (RowKind::Finding(at), Writing::Comment) => {
                let finding = &self.findings[at];
                let mut comment = Comment { path, line: finding.line.max(1), quote: None, text };
                if finding.path != comment.path {
                    comment.text =
                        format!("In {}:{}: {}", finding.path, finding.line, comment.text);
                    comment.line = 1;
                }
                self.review.comments.push(comment);
                return DiffResponse::Settled(at);
            }
            _ => {
                let (line, quote) = rows::anchor(file, &row)
                    .or_else(|| rows::anchor(file, &Row { kind: RowKind::Hunk, ..row }))
                    .unwrap_or_default();
                self.review.comments.push(Comment { path, line, quote, text });
            }
        }
        self.rebuild();
        DiffResponse::None
    }
}
