//! Connects the review pane to the agent, the disk and the user's editor.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, PoisonError};

use anyhow::Result;
use chrono::Utc;
use tokio_util::sync::CancellationToken;

use super::latest::Latest;
use super::{Borrower, Errand, Workbench};
use crate::agent::{Answer, Command, Level, Notice, comments_as_prompt};
use crate::config::{FileWatch, Mode, write_private};
use crate::text::first_few;
use crate::tui::actions::Action;
use crate::tui::keymap::Scope;
use crate::tui::layout::Pane;
use crate::tui::panes::Outgoing;
use crate::tui::panes::review::{Colors, DiffView, Effect};
use crate::workspace::{FileReview, Part, Text};

const MOST_NAMED_FILES: usize = 5;

impl Workbench {
    pub(super) fn show_question(&mut self) {
        let unsent = self.review.pending.as_ref().and_then(DiffView::typed_text);
        if unsent.is_some() {
            self.prompt.give_back(unsent);
        }
        self.review.ask(self.status.question.clone(), |action| {
            self.appearance.keymap.key(Scope::Question, action)
        });
        self.question_is_waiting = self.review.question.is_some();
        if self.focus == Pane::Review && !self.review.is_commenting() {
            self.focus = self.focus_before_question.unwrap_or(Pane::Conversation);
        }
        self.focus_before_question = None;
        self.color_pending();
        self.review_watch = self.review.pending.as_ref().map(|diff| {
            self.watch(diff.review.files.iter().map(|file| file.location.path.clone()).collect())
                .drop_guard()
        });
        if self.question_is_waiting {
            self.conversation.mark_next_call_waiting();
        }
    }

    pub(super) fn act_in_review(&mut self, action: Action) {
        let was_commenting = self.review.is_commenting();
        if self.review.is_deaf() && !was_commenting && action.distance(1).is_none() {
            return;
        }
        let shows_changes = self.review.shows_changes();
        let effect = match (self.review.diff_mut(), action) {
            (diff, Action::ChangesScope)
                if shows_changes && diff.as_ref().is_none_or(|diff| !diff.is_touched()) =>
            {
                self.review.shows_whole_session ^= true;
                return self.load_changes();
            }
            (Some(diff), _) => diff.act(action),
            (None, _) => return self.act_on_question(action),
        };
        if shows_changes != self.review.shows_changes() {
            self.review.mark_changed();
        }
        match effect {
            Effect::None => {}
            Effect::Explain(why) => self.flash = Some(why.into()),
            Effect::Edit(at) => {
                self.errand = self.review.diff().map(|diff| {
                    Errand::Lend(Borrower::FileEditor(diff.review.files[at].clone().into()))
                })
            }
            Effect::Done if shows_changes => self.submit_changes(),
            Effect::Done => {
                if action == Action::AcceptAlways
                    && self.review.asks_about_proposal()
                    && self.mode == Mode::Ask
                {
                    self.set_mode(Mode::Edits);
                }
                self.submit_pending();
            }
        }
    }

    /// `own` is what the user's editor left of `file`'s draft.
    pub fn on_edited(&mut self, file: FileReview, own: Result<Vec<u8>>) {
        match own {
            Ok(own) if own == file.draft() => {
                self.flash = Some("the editor changed nothing".into())
            }
            Ok(own) => {
                // A review can still be aborted, or its write fail, and this is the user's own work.
                let name = file.location.path.file_name().unwrap_or_default();
                let folder = format!("{}.{}", Utc::now().format("%Y%m%d-%H%M%S"), self.session_id);
                let copy = self.project.store.path(Part::Edits).join(folder).join(name);
                let keep = move || {
                    (write_private(&copy, &own).map(|()| copy), file.edited(Text::new(own)), file)
                };
                self.in_background(keep, |workbench, (copy, edited, file)| {
                    match copy {
                        Ok(copy) => {
                            let text = format!(
                                "a copy of your version is in {}",
                                workbench.project.place(copy).shown
                            );
                            workbench.conversation.notice(&Notice { level: Level::Info, text });
                        }
                        Err(error) => workbench.complain(&error),
                    }
                    workbench.replace_files(vec![(edited, file)]);
                });
            }
            Err(error) => self.flash = Some(format!("{error:#}")),
        }
    }

    /// Shows what the last turn, or the session, has changed, unless the user is at work on that.
    pub(super) fn load_changes(&mut self) {
        let steps = if self.review.shows_whole_session {
            self.timeline.all.clone()
        } else {
            self.timeline.last_turn()
        };
        let (project, cache) = (self.project.clone(), self.changes_cache.clone());
        let load = move || {
            let mut cache = cache.lock().unwrap_or_else(PoisonError::into_inner);
            let changes = cache.changes(&project, steps.iter().map(|changes| &changes.checkpoint));
            (changes, steps)
        };
        Latest::run(
            self,
            |it| &mut it.lanes.changes,
            load,
            move |workbench, (changes, steps)| {
                if workbench.review.changes.as_ref().is_some_and(DiffView::is_touched) {
                    return;
                }
                let changes =
                    changes.inspect_err(|error| workbench.complain(error)).unwrap_or_default();
                workbench.color(changes.files.clone(), |it| &mut it.lanes.colors_of_changes);
                workbench.changes_steps = steps;
                workbench.review.changes =
                    workbench.timeline.has_changes().then(|| DiffView::new(changes, true));
                if workbench.review.shows_changes() {
                    workbench.review.mark_changed();
                }
            },
        );
    }

    pub(super) fn answer(&self, answer: Answer) {
        if let Some(question) = &self.review.question {
            self.command(Command::Answer { question: question.id, answer });
        }
    }

    fn submit_pending(&mut self) {
        let Some(DiffView { review, .. }) = self.review.pending.take() else { return };
        // Comments on a reversal have no tool result to go back in.
        if let Some(comments) = comments_as_prompt(&review, &self.status.secrets)
            .filter(|_| !self.review.asks_about_proposal())
        {
            self.prompt.give_back(Some(comments));
        }
        self.answer(Answer::Reviewed(review));
    }

    fn submit_changes(&mut self) {
        let Some(DiffView { review, .. }) = self.review.changes.take() else { return };
        let comments = comments_as_prompt(&review, &self.status.secrets);
        if self.turn.is_some() {
            self.flash = Some("it takes effect when this turn ends".into());
        }
        self.command(Command::Revert { reviewed: review, steps: self.changes_steps.clone() });
        comments.into_iter().for_each(|comments| self.enqueue(Outgoing::Prompt(comments)));
        self.focus = Pane::Conversation;
        self.load_changes();
    }

    fn color_pending(&mut self) {
        let files = self.review.pending.as_ref().map(|diff| diff.review.files.clone());
        self.color(files.unwrap_or_default(), |it| &mut it.lanes.colors_of_pending);
    }

    fn color(&mut self, files: Vec<FileReview>, lane: fn(&mut Self) -> &mut Latest) {
        if !files.is_empty() {
            Latest::run(
                self,
                lane,
                move || Colors::of_files(&files),
                |workbench, colors| {
                    let diffs =
                        workbench.review.pending.iter_mut().chain(&mut workbench.review.changes);
                    diffs.for_each(|diff| diff.add_colors(colors.among(&diff.review.files)));
                },
            );
        }
    }

    /// Without a watch, the check at the moment of writing still keeps the user's change.
    fn watch(&self, paths: Vec<PathBuf>) -> CancellationToken {
        let (stop, updates) = (CancellationToken::new(), self.updates.clone());
        tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
            let watch = tokio::task::spawn_blocking(move || FileWatch::new(&paths)).await;
            let Ok(Ok(watch)) = watch else { return };
            while updates.send(Box::new(Self::rebase_changed_files)).is_ok() {
                watch.changed().await;
                watch.take_change();
            }
        }));
        stop
    }

    fn rebase_changed_files(&mut self) {
        let Some(files) = self.review.pending.as_ref().map(|diff| diff.review.files.clone()) else {
            return;
        };
        let rebase = |file: FileReview| {
            let current =
                Text::read(&file.location.path).ok().filter(|current| *current != file.before)?;
            Some((file.rebased(current), file))
        };
        let work = move || files.into_iter().filter_map(rebase).collect::<Vec<_>>();
        Latest::run(
            self,
            |it| &mut it.lanes.rebase,
            work,
            |workbench, rebased| {
                let names: Vec<&str> =
                    rebased.iter().map(|(_, old)| &*old.location.shown).collect();
                if !names.is_empty() && workbench.review.pending.is_some() {
                    let verb = if names.len() == 1 { "has" } else { "have" };
                    let names = first_few(&names, MOST_NAMED_FILES);
                    let text =
                        format!("{names} {verb} changed on disk; the review now keeps that change");
                    workbench.conversation.notice(&Notice { level: Level::Warning, text });
                    workbench.replace_files(rebased);
                }
            },
        );
    }

    /// Each new file comes with the one that it replaces. Does nothing if the review has ended meanwhile.
    fn replace_files(&mut self, files: Vec<(FileReview, FileReview)>) {
        let Some(diff) = &mut self.review.pending else { return };
        let mut by_path: HashMap<_, _> =
            files.into_iter().map(|pair| (pair.1.location.path.clone(), pair)).collect();
        let replacement = |(at, file): (usize, &FileReview)| {
            let (new, old) = by_path.remove(&file.location.path)?;
            let is_same_text =
                file.after.as_ref().map(Arc::as_ptr) == old.after.as_ref().map(Arc::as_ptr);
            // The user's own version replaces whatever is there, and is then merged in its turn.
            (is_same_text || new.before_editing != old.before_editing).then_some((at, new))
        };
        let replacements: Vec<_> =
            diff.review.files.iter().enumerate().filter_map(replacement).collect();
        if replacements.is_empty() {
            return;
        }
        diff.replace_files(replacements);
        let is_done = diff.review.is_decided() && !diff.is_commenting();
        self.review.mark_changed();
        if is_done {
            return self.submit_pending();
        }
        self.color_pending();
        self.rebase_changed_files();
    }
}
