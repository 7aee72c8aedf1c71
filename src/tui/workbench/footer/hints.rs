//! The last line of the screen: the keys that apply now.

use crate::protocol::{Ask, Form, Purpose, Subject};
use crate::text::wrap;
use crate::tui::input::{Action, Key, Keymap, Scope, spell};
use crate::tui::look::{Canvas, Pane, Role};
use crate::tui::overlay::Overlay;
use crate::tui::workbench::panes::Panes;

pub struct Hints<'a> {
    pub panes: &'a Panes,
    pub overlay: Option<&'a Overlay>,
    pub keymap: &'a Keymap,
    pub scope: Scope,
    /// These keys are the start of a longer binding.
    pub pending_keys: &'a [Key],
    /// The last key does these once it is clear that no word is being typed.
    pub held: &'a [Action],
    pub flash: Option<&'a str>,
}

impl Hints<'_> {
    pub fn draw(&self, canvas: Canvas) {
        if !self.held.is_empty() {
            canvas.print(1, 0, &format!("▸ {}", Action::names(self.held)), Role::Success);
            return;
        }
        if let Some(flash) = self.flash {
            canvas.print(1, 0, flash, Role::Warning);
            return;
        }
        let mut x = 1;
        for (key, label) in self.hints() {
            if x + wrap::width(&key) + 1 + label.len() > canvas.area.width {
                break;
            }
            // The keys are dim for the moment in which they would be ignored.
            x = canvas.print(
                x,
                0,
                &key,
                if self.panes.is_deaf() { Role::Muted } else { Role::Key },
            );
            x = canvas.print(x + 1, 0, &label, Role::Muted) + 2;
        }
    }

    fn hints(&self) -> Vec<(String, String)> {
        let keymap = self.keymap;
        let scope = self.scope;
        if !self.pending_keys.is_empty() {
            let going_on =
                keymap.in_force(scope).filter(|(keys, _)| keys.starts_with(self.pending_keys));
            return going_on.map(|(keys, actions)| (spell(keys), Action::names(actions))).collect();
        }
        let key = |(action, label)| Some((keymap.key(scope, action)?, String::from(label)));
        let mut actions = self.hinted_actions();
        let has_findings = self.panes.view.review.diff().is_some_and(|it| it.has_findings());
        if has_findings
            && scope == Scope::Review
            && actions.iter().all(|it| it.0 != Action::Dismiss)
        {
            actions.insert(0, (Action::NextFinding, "next finding"));
        }
        let mut hints: Vec<_> = actions.into_iter().filter_map(key).collect();
        if scope == Scope::EmptyPrompt && !self.panes.view.is_busy() {
            let signs = [("/", "commands"), ("@", "files"), ("!", "shell")];
            hints.splice(
                hints.len().min(2)..hints.len().min(2),
                signs.map(|(sign, label)| (sign.into(), label.into())),
            );
        }
        let Panes { view, roster, .. } = self.panes;
        let next = match roster.waiting(view)[..] {
            _ if self.overlay.is_some() => None,
            [] if !roster.finished(view).is_empty() => Some("next waiting"),
            [] => roster.way_back.as_ref().filter(|(id, _)| *id != view.id).map(|_| "back"),
            [only] if only.id == view.id => None,
            _ => Some("next waiting"),
        };
        let at = if self.panes.focus == Pane::Review { hints.len().min(2) } else { 0 };
        hints.splice(at..at, next.and_then(|label| key((Action::NextQuestion, label))));
        hints
    }

    fn hinted_actions(&self) -> Vec<(Action, &'static str)> {
        use Action::*;
        let Panes { view, prompt, browser, focus, .. } = self.panes;
        let has_back = self.keymap.key(self.scope, Back).is_some();
        let back = (
            if has_back { Back } else { Interrupt },
            if self.panes.back_aborts() { "abort" } else { "back" },
        );
        let anywhere = [(Help, "keys"), back, (Zoom, "zoom"), (NextPane, "next pane")];
        let own = match (&self.overlay, *focus, view.review.subject()) {
            (Some(_), ..) if self.scope == Scope::Editor => {
                return vec![(Choose, "choose"), (Back, "close")];
            }
            (Some(_), ..) if self.scope == Scope::Question => return vec![(Back, "close")],
            (Some(_), ..) => return vec![(Back, "close"), (Down, "scroll")],
            (_, Pane::Conversation, _) if self.scope == Scope::Editor => {
                return vec![(Up, "earlier"), (Down, "later"), (Choose, "done")];
            }
            (_, Pane::Conversation, None)
                if view.reading.is_some()
                    && view
                        .conversation
                        .selected_call()
                        .is_some_and(|call| !view.timeline.by_call.of(call).is_empty()) =>
            {
                vec![
                    (Down, "move"),
                    (Fold, "unfold"),
                    (CallChanges, "its changes"),
                    (UndoCall, "undo it"),
                    (Copy, "copy"),
                ]
            }
            (_, Pane::Conversation, None) if view.reading.is_some() => vec![
                (Down, "move"),
                (Fold, "unfold"),
                (Copy, "copy"),
                (Find, "find"),
                (FindEarlier, "again"),
                (Pager, "pager"),
            ],
            (_, Pane::Conversation, _) if prompt.completion.selected().is_some() => {
                return vec![(NextPane, "complete"), (Down, "move"), (Back, "close")];
            }
            (_, Pane::Conversation, None) if prompt.editor.text().starts_with('!') => {
                return vec![(Send, "run it in the shell, and show the model its output")];
            }
            (_, Pane::Conversation, Some(_)) => {
                return vec![(NextPane, "answer the waiting question"), back];
            }
            (_, Pane::Conversation, None) if view.is_busy() => {
                let [queue, more] = if view.status.queue.is_empty() {
                    [(Send, "queue"), (Details, "details")]
                } else {
                    [(Up, "take back"), (SendNow, "stop and send now")]
                };
                return vec![back, queue, more, (PageUp, "scroll"), (NextPane, "next pane")];
            }
            (_, Pane::Conversation, None) if view.status.has_plan && prompt.is_empty() => {
                return vec![(Send, "start on the plan"), (Help, "help"), (CycleMode, "mode")];
            }
            (_, Pane::Conversation, None) => {
                return vec![
                    (Send, "send"),
                    (Help, "help"),
                    (Newline, "new line"),
                    (NextPane, "next pane"),
                    (CycleMode, "mode"),
                    (Transcript, "transcript"),
                    (Quit, "quit"),
                ];
            }
            (_, Pane::Review, _) if view.review.is_commenting() => {
                let label = view.review.diff().map_or("save", |diff| diff.writing.verb());
                return vec![(Send, label), (Back, "cancel")];
            }
            (_, Pane::Review, _) if view.review.diff().is_some_and(|it| it.finding().is_some()) => {
                vec![(Comment, "send it on"), (Dismiss, "dismiss"), (NextFinding, "next finding")]
            }
            (_, Pane::Review, Some(Subject::Review(Purpose::Land(_), review))) => {
                let mut hints = vec![
                    (AcceptAll, "land all"),
                    (LandAsCommit, "commit"),
                    (KeepAsBranch, "branch"),
                    (SendBack, "send back"),
                    (DropReviewed, "drop"),
                    (Accept, "accept"),
                    (Reject, "refuse"),
                    (Comment, "comment"),
                    (SecondReader, "second reader"),
                ];
                if review.files.iter().any(|file| file.has_conflict()) {
                    hints.insert(0, (Update, "have its agent merge"));
                } else if view.review.has_failed_checks() {
                    hints.insert(0, (SendFailure, "send the failure"));
                }
                hints
            }
            (_, Pane::Review, _) if view.review.diff().is_some_and(|it| it.is_all_known()) => vec![
                (Choose, "go on"),
                (Accept, "accept"),
                (Reject, "refuse"),
                (NextHunk, "next hunk"),
            ],
            (_, Pane::Review, Some(Subject::Review(..))) if view.review.has_failed_checks() => {
                vec![
                    (Accept, "accept"),
                    (Reject, "refuse"),
                    (SendFailure, "send the failure"),
                    (RunChecks, "check again"),
                    (Comment, "comment"),
                ]
            }
            (_, Pane::Review, Some(Subject::Review(_, review))) if review.is_written => vec![
                (Accept, "accept"),
                (Reject, "put back"),
                (AcceptAll, "accept all"),
                (Comment, "comment"),
                (Split, "split"),
            ],
            (_, Pane::Review, Some(Subject::Review(..))) => vec![
                (Accept, "accept"),
                (Reject, "refuse"),
                (AcceptAll, "accept all"),
                (Comment, "comment"),
                (Edit, "edit"),
                (Split, "split"),
                (TakeBack, "take back"),
                (RunChecks, "run checks"),
                (SecondReader, "second reader"),
            ],
            (_, Pane::Review, None) if view.review.scope.is_of_git() => vec![
                (Comment, "comment"),
                (Choose, "send"),
                (NextHunk, "next hunk"),
                (ChangesScope, "scope"),
                (Blame, "blame"),
            ],
            (_, Pane::Review, None) if view.review.has_changes() => vec![
                (Reject, "mark to revert"),
                (Comment, "comment"),
                (Choose, "apply and send"),
                (NextHunk, "next hunk"),
                (ChangesScope, "scope"),
                (Blame, "blame"),
            ],
            (_, Pane::Review, Some(Subject::Ask(Ask { form: Form::GoOn, .. }))) => {
                vec![(Accept, "go on"), (Reject, "stop")]
            }
            (_, Pane::Review, Some(Subject::Ask(Ask { form: Form::Offer, .. }))) => {
                vec![(Accept, "yes"), (Reject, "no")]
            }
            (_, Pane::Review, Some(Subject::Ask(Ask { form: Form::Draft, .. }))) => vec![
                (Accept, "commit"),
                (RefuseWithReason, "change"),
                (Edit, "editor"),
                (Reject, "cancel"),
            ],
            (
                _,
                Pane::Review,
                Some(Subject::Ask(Ask { form: Form::Input { .. } | Form::Choice { .. }, .. })),
            ) => {
                vec![(Accept, "answer"), (Reject, "decline")]
            }
            (_, Pane::Review, Some(_)) => vec![(Accept, "allow"), (Reject, "refuse")],
            (_, Pane::Review, None) => Vec::new(),
            (_, Pane::Trace, _) => vec![
                (Choose, "arithmetic"),
                (ShowRequest, "request"),
                (ShowDifference, "first difference"),
                (Down, "move"),
            ],
            (_, Pane::Sessions, _) if browser.list.field.is_some() => {
                return vec![(Choose, "choose"), (Back, "close")];
            }
            (_, Pane::Sessions, _)
                if browser
                    .list
                    .selected()
                    .is_some_and(|(it, _)| browser.list.live(&it.listing.id).is_some()) =>
            {
                vec![
                    (Choose, "switch"),
                    (Land, "land"),
                    (Update, "update"),
                    (Drop, "drop"),
                    (Search, "search"),
                    (Rename, "rename"),
                ]
            }
            (_, Pane::Sessions, _) => vec![
                (Choose, "resume"),
                (Search, "search"),
                (Fork, "fork"),
                (Rename, "rename"),
                (Archive, "archive"),
                (Sort, "sort"),
                (DeleteSession, "delete"),
            ],
        };
        [own, anywhere.into()].concat()
    }
}
