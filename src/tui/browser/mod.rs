//! The session browser: it lists, searches and previews the stored sessions, and asks for them to
//! be opened, forked, labelled or deleted.

mod list;
mod listing;

use anyhow::{Context, Result};

use uuid::Uuid;

use super::effect::{Asker, Effect, EffectSender, LatestJob};
use super::input::Action;
use super::overlay::Overlay;
use super::session::{SessionView, ViewMessage};
use super::widgets::{Editor, PickerItem};
use crate::history::{Hit, SessionIndex, StoredSession};
use crate::log::{self, Timeline};
use crate::project::Project;
use crate::protocol::{Deferred, HostOp, Label, SessionId, as_prose};
use crate::text::excerpt;
use list::Field;
pub use list::{RosterRow, SessionList};

pub struct Browser {
    pub list: SessionList,
    /// Another session shows in panes of its own, so that the open one goes on undisturbed.
    pub preview: Option<SessionView>,
    /// This is what the preview shows, or is about to.
    previewed: Option<PreviewOf>,
    project: Project,
    effects_out: EffectSender,
    previewing: LatestJob,
    searching: LatestJob,
    indexing: LatestJob,
}

#[derive(Clone, PartialEq)]
pub struct PreviewOf {
    session: SessionId,
    /// The log had this length, so one that grows is previewed again.
    length: u64,
    hit: Option<Uuid>,
}

/// What a background job has found.
pub enum BrowserMessage {
    Listed(Vec<StoredSession>, listing::TaskStates),
    Previewed(PreviewOf, Box<Result<SessionView>>),
    Found { query: String, hits: Result<Vec<(StoredSession, Hit)>> },
}

impl Browser {
    pub fn new(project: Project, effects_out: EffectSender) -> Self {
        Self {
            list: SessionList::default(),
            preview: None,
            previewed: None,
            project,
            effects_out,
            previewing: LatestJob::default(),
            searching: LatestJob::default(),
            indexing: LatestJob::default(),
        }
    }

    pub fn on_message(&mut self, message: BrowserMessage) -> Effect {
        match message {
            BrowserMessage::Listed(sessions, tasks) => self.list.set_all(sessions, tasks),
            BrowserMessage::Previewed(of, _) if self.previewed.as_ref() != Some(&of) => {}
            BrowserMessage::Previewed(_, preview) => match *preview {
                Ok(preview) => self.preview = Some(preview),
                Err(error) => {
                    self.preview = None;
                    return Effect::flash_error(error);
                }
            },
            BrowserMessage::Found { query, .. } if self.list.query() != Some(&query) => {}
            BrowserMessage::Found { hits: Ok(hits), .. } => self.list.set_hits(Some(hits)),
            BrowserMessage::Found { hits: Err(error), .. } => {
                self.list.set_hits(Some(Vec::new()));
                return Effect::flash_error(error);
            }
        }
        Effect::None
    }

    pub fn start_listing(&self) {
        tokio::spawn(listing::keep_up(self.project.clone(), self.effects_out.clone()));
    }

    /// `shown` is the session that the workbench shows.
    pub fn act(&mut self, action: Action, shown: &str) -> Effect {
        let selected = self.list.selected().cloned();
        let label = |entry: StoredSession, label| {
            Effect::request_about(entry.listing.id, Deferred::Label(label))
        };
        let row = selected.as_ref().and_then(|(entry, _)| self.list.live(&entry.listing.id));
        let is_open = row.is_some_and(|row| row.is_open);
        let is_foreign = row.is_some_and(|row| row.foreign.is_some());
        match (action, &mut self.list.field, selected) {
            (Action::Fork | Action::DeleteSession, None, _) if is_foreign => {
                Effect::flash("that session is another project's; start crab there for this")
            }
            (Action::PageUp | Action::PageDown, ..) if let Some(preview) = &mut self.preview => {
                preview.conversation.text.act(action);
                Effect::None
            }
            (Action::Choose, Some((Field::Rename, editor)), Some((entry, _))) => {
                let text = editor.text().trim().to_string();
                self.list.field = None;
                (!text.is_empty()).then(|| label(entry, Label::Title(text))).into()
            }
            (Action::Choose, _, Some((entry, hit))) => {
                let show_hit =
                    Effect::from(hit.map(|hit| Effect::ToView(ViewMessage::ShowHit(hit.record))));
                if entry.listing.id == shown || is_open {
                    return Effect::Switch(entry.listing.id).and(show_hit);
                }
                Effect::open(HostOp::Open(Some(entry.listing.id)), show_hit)
            }
            (_, Some((Field::Rename, editor)), _) => {
                editor.act(action);
                Effect::None
            }
            (_, Some((_, editor)), _) if action.distance(1).is_none() => {
                editor.act(action);
                self.search()
            }
            (Action::Search, field, _) => {
                *field = Some((Field::Search, Editor::default()));
                self.index()
            }
            (Action::Rename, field, Some((entry, _))) => {
                field.insert((Field::Rename, Editor::default())).1.insert(&entry.summary.title);
                Effect::None
            }
            (Action::Archive, _, Some((entry, _))) => {
                let archived = !entry.summary.is_archived;
                label(entry, Label::Archived(archived))
            }
            (Action::Fork, _, Some((entry, _))) => Effect::background(|| {
                fork_points(entry).map_or_else(Effect::complain, Effect::from)
            }),
            (Action::DeleteSession, _, Some((entry, _))) if entry.listing.id == shown => {
                Effect::flash("this session is open; leave it first, with /new")
            }
            (Action::DeleteSession, _, Some((entry, _))) => offer_to_delete(entry).into(),
            _ => {
                self.list.act(action);
                Effect::None
            }
        }
    }

    pub fn insert(&mut self, text: &str) -> Effect {
        if let Some((_, editor)) = &mut self.list.field {
            editor.insert(&text.replace('\n', " "));
        }
        self.search()
    }

    pub fn close_field(&mut self) {
        if self.list.field.take().is_some_and(|(field, _)| field == Field::Search) {
            self.list.set_hits(None);
        }
    }

    /// Previews the selected session for as long as the browser has the focus.
    pub fn follow_selection(&mut self, is_focused: bool, shown: &str) -> Effect {
        if !is_focused {
            self.close_field();
        }
        let selected =
            self.list.selected().filter(|(entry, _)| is_focused && entry.listing.id != shown);
        let wanted = selected.map(|(StoredSession { listing, .. }, hit)| PreviewOf {
            session: listing.id.clone(),
            length: listing.length,
            hit: hit.as_ref().map(|hit| hit.record),
        });
        if std::mem::replace(&mut self.previewed, wanted.clone()) == wanted {
            return Effect::None;
        }
        let Some(wanted) = wanted else {
            self.preview = None;
            return Effect::None;
        };
        let foreign = self.list.live(&wanted.session).and_then(|row| row.foreign.as_ref());
        let project = foreign.unwrap_or(&self.project).clone();
        self.previewing.run(move || {
            let preview = SessionView::preview(wanted.session.clone(), &project, wanted.hit);
            Effect::ToBrowser(BrowserMessage::Previewed(wanted, preview.into()))
        })
    }

    fn index(&self) -> Effect {
        let project = self.project.clone();
        self.indexing.run(move || {
            let indexed = SessionIndex::open(&project).and_then(|mut it| it.index_text(drop));
            indexed
                .context("searches are slower without their index")
                .err()
                .map(Effect::complain)
                .into()
        })
    }

    fn search(&mut self) -> Effect {
        let Some(query) = self.list.query().map(String::from) else {
            if matches!(self.list.field, Some((Field::Search, _))) {
                self.list.set_hits(None);
            }
            return Effect::None;
        };
        let project = self.project.clone();
        self.searching.run(move || {
            let hits = SessionIndex::open(&project).and_then(|index| {
                Ok(index
                    .search(&query)?
                    .into_iter()
                    .map(|(entry, hit)| (entry.clone(), hit))
                    .collect())
            });
            Effect::ToBrowser(BrowserMessage::Found { query, hits })
        })
    }
}

/// The prompt that a session is forked before goes back into the editor.
fn fork_points(StoredSession { listing, .. }: StoredSession) -> Result<Overlay> {
    let mut timeline = Timeline::default();
    log::visit(&listing.path, 0..u64::MAX, |record, _| timeline.apply(&record))?;
    let fork = |before, text| {
        Effect::open(HostOp::Fork { parent: listing.id.clone(), before }, Effect::give_back(text))
    };
    let prompts = timeline.prompts.iter().enumerate().rev().map(|(at, prompt)| {
        let label = format!("before {}. {}", at + 1, excerpt(&prompt.content.text, 100));
        PickerItem::new(label, "", fork(Some(prompt.id), Some(as_prose(&prompt.content.text))))
    });
    Ok(Overlay::picker(
        "Fork",
        [PickerItem::new("at its end", "", fork(None, None))].into_iter().chain(prompts).collect(),
    ))
}

fn offer_to_delete(StoredSession { listing, summary, .. }: StoredSession) -> Overlay {
    let delete = Effect::ask(Asker::Deletion, HostOp::Delete(listing.id));
    let lead = format!(
        "{}\nIts log, output and checkpoints go for good. Its cost stays in the ledger.",
        summary.heading()
    );
    Overlay::yes_or_no("Delete this session?", ["Delete it", "Keep it"], delete).with_lead(lead)
}
