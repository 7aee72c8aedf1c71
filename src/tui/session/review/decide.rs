//! What each key does to a review.

use std::sync::Arc;

use super::diff_view::{BeforeDecision, Bookmark, CONTEXT_LINES, DiffView};
use super::rows::{self, Change, RowKind, Side};
use crate::change::{Comment, FileReview, Hunk, Location, Review, Text};
use crate::tui::input::Action;

const CONTEXT_STEP: usize = 10;

/// What the pane has to do about a key.
#[derive(Debug, PartialEq)]
pub enum DiffResponse {
    None,
    /// Every hunk is decided.
    Done,
    Edit(usize),
    /// This finding has been dismissed, or has become a comment.
    Settled(usize),
    Explain(&'static str),
    /// The user asks who wrote this line of this version of a file.
    Blame(Location, Arc<Text>, usize),
}

impl DiffView {
    pub fn act(&mut self, action: Action) -> DiffResponse {
        let (file, hunk) = self.current();
        match action {
            _ if self.is_commenting() => return self.act_in_writing(action),
            Action::MoreContext => self.set_context(self.context + CONTEXT_STEP),
            Action::LessContext => {
                self.set_context(self.context.saturating_sub(CONTEXT_STEP).max(CONTEXT_LINES))
            }
            Action::SideBySide => self.wants_side_by_side = Some(!self.is_side_by_side),
            _ if action.distance(1).is_some() => self.scroll(action),
            _ if self.review.files.is_empty() => {}
            Action::NextHunk => self.go_to((file, hunk + 1)),
            Action::PreviousHunk => self.go_to(
                self.places().take_while(|&place| place < (file, hunk)).last().unwrap_or_default(),
            ),
            Action::NextFile => self.go_to((file + 1, 0)),
            Action::PreviousFile => self.go_to((file.saturating_sub(1), 0)),
            Action::Comment => self.start_comment(),
            Action::NextFinding if self.go_to_next_finding() => {}
            Action::NextFinding => return DiffResponse::Explain("there is no finding"),
            Action::Dismiss => {
                let elsewhere = DiffResponse::Explain("move to a finding first");
                return self.finding().map_or(elsewhere, DiffResponse::Settled);
            }
            Action::Choose if self.is_all_known() => {
                self.review.decide_rest(true);
                return DiffResponse::Done;
            }
            Action::Blame => return self.blame(),
            Action::Edit if self.is_written || self.review.is_written => {
                return DiffResponse::Explain("this is on disk already; open the file itself");
            }
            Action::Edit if self.review.files[file].is_binary() => {
                return DiffResponse::Explain("a binary file cannot be edited");
            }
            Action::Edit => return DiffResponse::Edit(file),
            Action::TakeBack => return self.take_back(),
            Action::Choose if self.is_written && self.is_touched() => {
                self.review.decide_rest(true);
                return DiffResponse::Done;
            }
            _ => return self.decide(action),
        }
        DiffResponse::None
    }

    /// Whether the action would send the review.
    pub fn is_ended_by(&self, action: Action) -> bool {
        let current = self.current();
        let mut open = self.places_to_visit(current);
        match action {
            _ if self.is_written => action == Action::Choose,
            Action::Choose => self.is_all_known(),
            Action::Accept | Action::Reject => open.all(|place| place == current),
            Action::AcceptFile | Action::RejectFile => open.all(|(file, _)| file == current.0),
            _ => matches!(
                action,
                Action::AcceptAll
                    | Action::RejectAll
                    | Action::AcceptAlways
                    | Action::SendFailure
                    | Action::SendBack
            ),
        }
    }

    pub fn set_bookmark(&mut self) {
        self.bookmark = Some(Bookmark {
            hunks: self.review.files.iter().map(|file| file.hunks.clone()).collect(),
            earlier: self.earlier.clone(),
            current: self.current(),
            context: self.context,
            wants_side_by_side: self.wants_side_by_side,
        });
    }

    pub fn go_back_to_bookmark(&mut self) {
        let Some(bookmark) = self.bookmark.take() else { return };
        for (file, hunks) in self.review.files.iter_mut().zip(bookmark.hunks) {
            file.hunks = hunks;
        }
        self.earlier = bookmark.earlier;
        self.context = bookmark.context;
        self.wants_side_by_side = bookmark.wants_side_by_side;
        self.rebuild();
        if self.current() != bookmark.current {
            self.go_to(bookmark.current);
        }
    }

    pub fn insert(&mut self, text: &str) {
        if let Some(editor) = &mut self.comment {
            editor.insert(text);
        }
    }

    /// Whether the user has work in it that replacing it would lose.
    pub fn is_touched(&self) -> bool {
        !self.earlier.is_empty() || !self.review.comments.is_empty() || self.is_commenting()
    }

    /// Takes the same review with decisions in it, and goes to the first hunk that has none.
    pub fn take_up(&mut self, marked: Review) {
        self.review = marked;
        self.rebuild();
        let first_open = self.open_places().next();
        self.go_to(first_open.unwrap_or_default());
    }

    /// Refuses all that is undecided, with a comment on the first line that a check has marked.
    pub fn refuse_rest_with(&mut self, text: String) {
        let marked = self.checks.iter().rev().find_map(|check| {
            Some((check.file, check.problems.as_ref()?.as_ref().ok()?.first()?.line))
        });
        let (file, line) = marked.unwrap_or_default();
        if let Some(file) = self.review.files.get(file) {
            let path = file.location.shown.clone();
            self.review.comments.push(Comment { path, line: line + 1, quote: None, text });
        }
        self.review.decide_rest(false);
    }

    /// Whether anything has been decided or said, here or in a workbench before this one.
    pub fn has_marks(&self) -> bool {
        let mut hunks = self.review.files.iter().flat_map(|file| &file.hunks);
        self.is_touched() || hunks.any(|hunk| hunk.accepted.is_some())
    }

    /// All that the user has typed here, for when the review ends without being sent.
    pub fn typed_text(&self) -> Option<String> {
        let saved = self
            .review
            .comments
            .iter()
            .map(|comment| format!("{}:{}: {}", comment.path, comment.line, comment.text));
        let texts: Vec<String> =
            saved.chain(self.comment.iter().map(|editor| editor.text().into())).collect();
        Some(texts.join("\n")).filter(|text| !text.trim().is_empty())
    }

    /// Takes the files that have a newer revision. Whatever is the same keeps its decision.
    pub fn revise(&mut self, latest: &Review) {
        let is_newer = |&at: &usize| latest.files[at].revision != self.review.files[at].revision;
        let revised: Vec<usize> = (0..latest.files.len()).filter(is_newer).collect();
        let Some(&first) = revised.first() else { return };
        let (file, hunk) = self.current();
        let start_of = |file: &FileReview, hunk: &Hunk| {
            file.blocks_of(hunk).first().map_or(0, |it| it.old.start)
        };
        let was_at =
            self.review.files.get(file).and_then(|it| Some(start_of(it, it.hunks.get(hunk)?)));
        for at in revised {
            let earlier = std::mem::replace(&mut self.review.files[at], latest.files[at].clone());
            self.review.files[at].keep_decisions_of(&earlier);
        }
        self.earlier.clear();
        self.bookmark = None;
        self.rebuild();
        let own = &self.review.files[first];
        let open = || own.hunks.iter().enumerate().filter(|(_, hunk)| hunk.accepted.is_none());
        let near = open().min_by_key(|(_, hunk)| {
            start_of(own, hunk).abs_diff(was_at.filter(|_| file == first).unwrap_or(0))
        });
        let hunk = near.map_or(0, |(at, _)| at);
        if !self.is_commenting() {
            self.go_to((first, hunk));
        }
    }

    /// Returns where the cursor's line is in the text that an editor gets, from 0.
    pub fn line_in_draft(&self) -> usize {
        let Some(row) = self.rows.get(self.cursor.0) else { return 0 };
        let mut file = self.review.files[row.file].clone();
        let line = rows::line_of(&file, row);
        file.decide_rest(true);
        file.line_in_outcome(line)
    }

    fn decide(&mut self, action: Action) -> DiffResponse {
        let (at, hunk) = self.current();
        let is_for_all =
            matches!(action, Action::AcceptAll | Action::RejectAll | Action::AcceptAlways);
        let affected = if is_for_all { 0..self.review.files.len() } else { at..at + 1 };
        let hunks_before = affected.map(|at| (at, self.review.files[at].hunks.clone())).collect();
        let accept = matches!(
            action,
            Action::Accept | Action::AcceptFile | Action::AcceptAll | Action::AcceptAlways
        );
        let file = &mut self.review.files[at];
        match action {
            Action::Accept | Action::Reject => {
                if let Some(hunk) = file.hunks.get_mut(hunk) {
                    hunk.decide(accept);
                }
            }
            Action::AcceptFile | Action::RejectFile => file.decide_rest(accept),
            Action::AcceptAll | Action::RejectAll | Action::AcceptAlways => {
                self.review.decide_rest(accept)
            }
            Action::Split if hunk < file.hunks.len() && file.split(hunk) => {}
            Action::Split => {
                return DiffResponse::Explain(
                    "this hunk has no unchanged line to split at; edit it instead",
                );
            }
            _ => return DiffResponse::None,
        }
        self.earlier.push(BeforeDecision { hunks: hunks_before, current: (at, hunk) });
        self.rebuild();
        let open = || self.places_to_visit((at, hunk));
        let next = open().find(|&place| place >= (at, hunk)).or_else(|| open().next());
        match next {
            Some(next) => self.go_to(next),
            // No single key destroys what is on disk.
            None if self.is_written => {}
            None => {
                self.review.decide_rest(true);
                return DiffResponse::Done;
            }
        }
        DiffResponse::None
    }

    fn blame(&self) -> DiffResponse {
        let row = self.rows[self.cursor.0];
        let file = &self.review.files[row.file];
        let is_on_disk = self.is_written || self.review.is_written || self.review.is_against_head;
        let (version, line) = match row.kind {
            RowKind::Change(Change { new: Some(new), shows: Side::New | Side::Both, .. })
            | RowKind::Same { new, .. }
                if is_on_disk =>
            {
                (&file.after, new)
            }
            RowKind::Change(Change { old: Some(old), shows: Side::Old | Side::Both, .. })
            | RowKind::Same { old, .. } => (&file.before, old),
            RowKind::Change(_) => {
                return DiffResponse::Explain("this line has not been written yet");
            }
            _ => return DiffResponse::Explain("move to a line first"),
        };
        version.clone().map_or(DiffResponse::None, |text| {
            DiffResponse::Blame(file.location.clone(), text, line)
        })
    }

    fn take_back(&mut self) -> DiffResponse {
        let Some(BeforeDecision { hunks, current }) = self.earlier.pop() else {
            return DiffResponse::Explain("there is no decision to take back");
        };
        for (at, hunks) in hunks {
            self.review.files[at].hunks = hunks;
        }
        self.rebuild();
        self.go_to(current);
        DiffResponse::None
    }

    fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        self.review
            .files
            .iter()
            .enumerate()
            .flat_map(|(at, file)| (0..file.hunks.len()).map(move |hunk| (at, hunk)))
    }

    pub(super) fn open_places(&self) -> impl Iterator<Item = (usize, usize)> {
        self.places().filter(|&(file, hunk)| self.review.files[file].hunks[hunk].accepted.is_none())
    }

    /// Hunks that the user has accepted earlier are passed over, unless they are going through
    /// those.
    fn places_to_visit(&self, from: (usize, usize)) -> impl Iterator<Item = (usize, usize)> {
        self.open_places().filter(move |&place| self.is_known(from) || !self.is_known(place))
    }

    pub(super) fn is_known(&self, (file, hunk): (usize, usize)) -> bool {
        let file = self.review.files.get(file);
        file.is_some_and(|file| {
            file.hunks.get(hunk).is_some_and(|it| file.was_accepted_earlier(it))
        })
    }

    /// Whether all that is undecided has been accepted earlier.
    pub fn is_all_known(&self) -> bool {
        self.open_places().next().is_some() && self.open_places().all(|it| self.is_known(it))
    }

    fn set_context(&mut self, lines: usize) {
        self.context = lines;
        self.rebuild();
    }
}
