//! The session browser's work: listing, searching, forking and labelling.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use uuid::Uuid;

use super::Workbench;
use super::choosing::Choice;
use super::latest::Latest;
use super::overlay::Overlay;
use crate::agent::{Command, Level, Notice};
use crate::config::FileWatch;
use crate::session::{self, Body, Entry, Index, Listing, Log, Timeline};
use crate::storage::{self, Deleted};
use crate::text::excerpt;
use crate::tui::actions::Action;
use crate::tui::layout::Pane;
use crate::tui::panes::{Field, as_prose};
use crate::tui::widgets::{Editor, Item};

/// A busy session appends many times a second, and the list need not follow each.
const LISTING_PAUSE: Duration = Duration::from_millis(500);

impl Workbench {
    /// Keeps the list up to date as any process writes, for as long as the workbench is open.
    pub(super) fn watch_sessions(&self) {
        let (project, updates) = (self.project.clone(), self.updates.clone());
        let paths = [
            project.store.folder(),
            project.sessions_folder(),
            project.sessions_folder().join("*"),
        ];
        tokio::spawn(async move {
            let (mut watch, mut has_folder) = (None, false);
            loop {
                if !has_folder {
                    (has_folder, watch) = (paths[1].exists(), FileWatch::new(&paths).ok());
                }
                let project = project.clone();
                let Ok(index) = tokio::task::spawn_blocking(move || {
                    Index::open(&project).map(|index| index.entries)
                })
                .await
                else {
                    return;
                };
                let update = move |workbench: &mut Self| match index {
                    Ok(entries) => workbench.sessions.set_all(entries),
                    Err(error) => workbench.complain(&error),
                };
                let (Ok(()), Some(watch)) = (updates.send(Box::new(update)), &watch) else {
                    return;
                };
                tokio::time::sleep(LISTING_PAUSE).await;
                watch.changed().await;
                watch.take_change();
            }
        });
    }

    pub(super) fn act_in_sessions(&mut self, action: Action) {
        let selected = self.sessions.selected().cloned();
        match (action, &mut self.sessions.field, selected) {
            (Action::PageUp | Action::PageDown, ..) if self.preview.is_some() => {
                self.preview.iter_mut().for_each(|preview| preview.conversation.text.act(action));
            }
            (Action::Choose, Some((Field::Rename, editor)), Some((entry, _))) => {
                let text = editor.text().trim().to_string();
                self.sessions.field = None;
                if !text.is_empty() {
                    self.label(entry.listing.path, Body::Title { text });
                }
            }
            (Action::Choose, _, Some((entry, hit))) => {
                self.opening_at = hit.map(|hit| (entry.listing.id.clone(), hit.record));
                if entry.listing.id == self.session_id {
                    self.show_hit();
                    return self.set_focus(Pane::Conversation);
                }
                self.open_session(Some(entry.listing.path));
            }
            (_, Some((Field::Rename, editor)), _) => _ = editor.act(action),
            (_, Some((_, editor)), _) if action.distance(1).is_none() => {
                editor.act(action);
                self.search();
            }
            (Action::Search, field, _) => {
                *field = Some((Field::Search, Editor::default()));
                self.index_sessions();
            }
            (Action::Rename, field, Some((entry, _))) => {
                field.insert((Field::Rename, Editor::default())).1.insert(&entry.summary.title)
            }
            (Action::Archive, _, Some((entry, _))) => self
                .label(entry.listing.path, Body::Archive { archived: !entry.summary.is_archived }),
            (Action::Fork, _, Some((entry, _))) => self.pick_fork_point(entry.listing.path),
            (Action::DeleteSession, _, Some((entry, _))) => self.offer_to_delete(entry),
            _ => self.sessions.act(action),
        }
    }

    pub(super) fn show_hit(&mut self) {
        if let Some((_, record)) =
            self.opening_at.take_if(|(session_id, _)| *session_id == self.session_id)
        {
            self.with_whole_session(move |workbench| {
                workbench.flash = (!workbench.conversation.scroll_to(record))
                    .then(|| "the match is in a title, or in a part that was rewound".into())
            });
        }
    }

    pub(super) fn type_in_sessions(&mut self, text: &str) {
        self.sessions
            .field
            .iter_mut()
            .for_each(|(_, editor)| editor.insert(&text.replace('\n', " ")));
        self.search();
    }

    pub(super) fn close_sessions_field(&mut self) {
        if self.sessions.field.take().is_some_and(|(field, _)| field == Field::Search) {
            self.sessions.set_hits(None);
        }
    }

    /// The prompt that it is forked before goes back into the editor.
    pub(super) fn fork(&mut self, parent: PathBuf, before: Option<(Uuid, String)>) {
        let (prompt, text) = before.unzip();
        let work_tree = self.project.work_tree.clone();
        self.in_background(
            move || session::fork(&parent, prompt, &work_tree),
            move |workbench, forked| match forked {
                Ok(log) => {
                    workbench.prompt.give_back(text.as_deref().map(as_prose));
                    workbench.open_session(Some(log));
                }
                Err(error) => workbench.complain(&error),
            },
        );
    }

    fn offer_to_delete(&mut self, Entry { listing, summary, .. }: Entry) {
        if listing.id == self.session_id {
            return self.flash = Some("this session is open; leave it first, with /new".into());
        }
        let item = |label: &str, value| Item { label: label.into(), detail: String::new(), value };
        let items = vec![
            item("Keep it", Choice::Nothing),
            item("Delete it", Choice::DeleteSession(listing)),
        ];
        let lead = format!(
            "{}\nIts log, output and checkpoints go for good. Its cost stays in the ledger.",
            summary.heading()
        );
        self.overlay = Some(Overlay::picker("Delete this session?", items).with_lead(lead));
    }

    pub(super) fn delete_session(&self, log: Listing) {
        let project = self.project.clone();
        self.in_background(
            move || storage::delete(&project, &log),
            |workbench, deleted: Result<Deleted>| match deleted {
                Ok(deleted) => {
                    workbench.prompt.forget(|text| deleted.was_typed(text));
                    let text = deleted.describe();
                    workbench.flash = Some(text.clone());
                    workbench.conversation.notice(&Notice { level: Level::Info, text });
                }
                Err(error) => {
                    workbench.flash = Some(format!("{error:#}"));
                    workbench.complain(&error);
                }
            },
        );
    }

    fn pick_fork_point(&self, log: PathBuf) {
        self.in_background(
            move || session::read(&log).map(|contents| (log, contents.records)),
            |workbench, read| {
                let Ok((log, records)) = read.inspect_err(|error| workbench.complain(error)) else {
                    return;
                };
                let mut timeline = Timeline::default();
                records.iter().for_each(|record| timeline.apply(record));
                let item = |label, before| Item {
                    label,
                    detail: String::new(),
                    value: Choice::Fork(log.clone(), before),
                };
                let prompts = timeline.prompts.iter().enumerate().rev().map(|(at, prompt)| {
                    item(
                        format!("before {}. {}", at + 1, excerpt(&prompt.content.text, 100)),
                        Some((prompt.id, prompt.content.text.clone())),
                    )
                });
                workbench.overlay = Some(Overlay::picker(
                    "Fork",
                    [item("at its end".into(), None)].into_iter().chain(prompts).collect(),
                ));
            },
        );
    }

    /// What is being searched for is looked up again as more becomes searchable.
    fn index_sessions(&mut self) {
        if self.sessions.unindexed > 0 {
            return;
        }
        let (project, updates) = (self.project.clone(), self.updates.clone());
        let progress = move |left| {
            drop(updates.send(Box::new(move |workbench: &mut Self| {
                workbench.sessions.unindexed = left;
                workbench.search();
            })))
        };
        self.in_background(
            move || Index::open(&project)?.index_text(progress),
            |workbench, indexed| {
                workbench.sessions.unindexed = 0;
                indexed.unwrap_or_else(|error| workbench.complain(&error));
            },
        );
    }

    fn search(&mut self) {
        let Some(query) = self.sessions.query().map(String::from) else {
            if self.sessions.field.as_ref().is_some_and(|(field, _)| *field == Field::Search) {
                self.sessions.set_hits(None);
            }
            return;
        };
        let (project, asked) = (self.project.clone(), query.clone());
        let find = move || -> Result<Vec<_>> {
            Ok(Index::open(&project)?
                .search(&query)?
                .into_iter()
                .map(|(entry, hit)| (entry.clone(), hit))
                .collect())
        };
        Latest::run(
            self,
            |it| &mut it.lanes.search,
            find,
            move |workbench, hits| {
                if workbench.sessions.query() == Some(&asked) {
                    let hits = hits
                        .inspect_err(|error| workbench.flash = Some(format!("{error:#}")))
                        .unwrap_or_default();
                    workbench.sessions.set_hits(Some(hits));
                }
            },
        );
    }

    fn label(&self, log: PathBuf, label: Body) {
        if log.file_stem().is_some_and(|id| *id == *self.session_id) {
            return self.command(Command::Label(label));
        }
        self.in_background(
            move || Log::label(&log, label),
            |workbench, labelled| {
                workbench.flash = labelled.err().map(|error| format!("{error:#}"));
            },
        );
    }
}
