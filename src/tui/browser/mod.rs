//! The session browser: it lists, searches and previews the stored sessions, and asks for them to
//! be opened, forked, labelled or deleted.

mod list;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use tokio::task::spawn_blocking;
use uuid::Uuid;

use super::effect::{Effect, EffectSender, Latest};
use super::input::Action;
use super::overlay::Overlay;
use super::session::SessionView;
use super::widgets::{Editor, Item};
use crate::history::{SessionIndex, StoredSession};
use crate::log::{self, Timeline};
use crate::project::Project;
use crate::protocol::{Deferred, HostOp, Label, SessionId, as_prose};
use crate::sys::FileWatch;
use crate::text::excerpt;
use list::Field;
pub use list::{RosterRow, Sessions};

/// A busy session appends many times a second, and the list need not follow each.
const LISTING_PAUSE: Duration = Duration::from_millis(500);

pub struct Browser {
    pub list: Sessions,
    /// Another session shows in panes of its own, so that the open one goes on undisturbed.
    pub preview: Option<SessionView>,
    /// The preview is, or is about to be, of this session at this length, and of any hit in it.
    previewed: Option<(SessionId, u64, Option<Uuid>)>,
    project: Project,
    effects_out: EffectSender,
    previewing: Latest,
    searching: Latest,
}

impl Browser {
    pub fn new(project: Project, effects_out: EffectSender) -> Self {
        let (list, preview, previewed, previewing, searching) = Default::default();
        Self { list, preview, previewed, project, effects_out, previewing, searching }
    }

    pub fn start_listing(&self) {
        tokio::spawn(keep_listing(self.project.clone(), self.effects_out.clone()));
    }

    /// `shown` is the session that the workbench shows.
    pub fn act(&mut self, action: Action, shown: &str) -> Effect {
        let selected = self.list.selected().cloned();
        let label = |entry: StoredSession, label| {
            Effect::RequestAbout(entry.listing.id, Deferred::Label(label).into())
        };
        match (action, &mut self.list.field, selected) {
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
                let show_hit = Effect::from(
                    hit.map(|hit| Effect::to_view(move |view| view.show_hit(hit.record))),
                );
                if entry.listing.id == shown || self.list.live(&entry.listing.id).is_some() {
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
                (self.list.unindexed == 0).then(|| self.index()).into()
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
        let wanted = selected.map(|(StoredSession { listing, .. }, hit)| {
            (listing.id.clone(), listing.length, hit.as_ref().map(|hit| hit.record))
        });
        if std::mem::replace(&mut self.previewed, wanted.clone()) == wanted {
            return Effect::None;
        }
        let Some((id, _, hit)) = wanted.clone() else {
            self.preview = None;
            return Effect::None;
        };
        let project = self.project.clone();
        self.previewing.run(move || {
            let preview = SessionView::preview(id, &project, hit);
            Effect::to_browser(move |browser| {
                if browser.previewed != wanted {
                    return Effect::None;
                }
                let failure;
                (browser.preview, failure) =
                    preview.map_or_else(|error| (None, Some(error)), |it| (Some(it), None));
                failure.map(Effect::flash_error).into()
            })
        })
    }

    /// What is being searched for is looked up again as more becomes searchable.
    fn index(&self) -> Effect {
        let project = self.project.clone();
        let effects_out = self.effects_out.clone();
        let report = |left| {
            Effect::to_browser(move |browser| {
                browser.list.unindexed = left;
                browser.search()
            })
        };
        Effect::background(move || {
            let progress = |left| drop(effects_out.send((None, report(left))));
            let indexed =
                SessionIndex::open(&project).and_then(|mut index| index.index_text(progress));
            let stop = Effect::to_browser(|browser| {
                browser.list.unindexed = 0;
                Effect::None
            });
            stop.and(indexed.err().map(Effect::complain))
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
            Effect::to_browser(move |browser| {
                if browser.list.query() != Some(&query) {
                    return Effect::None;
                }
                let (hits, effect) = hits.map_or_else(
                    |error| (Vec::new(), Effect::flash_error(error)),
                    |it| (it, Effect::None),
                );
                browser.list.set_hits(Some(hits));
                effect
            })
        })
    }
}

/// Keeps the list up to date as any process writes, for as long as the workbench is open.
async fn keep_listing(project: Project, effects_out: EffectSender) -> Option<()> {
    let mut watch = None;
    let mut has_folder = false;
    loop {
        let folder = project.sessions_folder();
        let project = project.clone();
        let list = move || {
            // A watch that was set before the folder existed does not see into it.
            if !has_folder {
                has_folder = folder.exists();
                let above = folder.ancestors().take(4).map(PathBuf::from);
                watch = FileWatch::new(&Vec::from_iter(above.chain([folder.join("*")]))).ok();
            }
            let entries = SessionIndex::open(&project).map(|index| index.entries);
            (watch, has_folder, !has_folder && project.sessions_folder().exists(), entries)
        };
        let (is_watch_stale, entries);
        (watch, has_folder, is_watch_stale, entries) = spawn_blocking(list).await.ok()?;
        let show = |entries| {
            Effect::to_browser(|browser| {
                browser.list.set_all(entries);
                Effect::None
            })
        };
        effects_out.send((None, entries.map_or_else(Effect::complain, show))).ok()?;
        tokio::time::sleep(LISTING_PAUSE).await;
        if !is_watch_stale {
            watch.as_ref()?.changed().await;
            watch.as_ref()?.take_change();
        }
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
        Item::new(label, "", fork(Some(prompt.id), Some(as_prose(&prompt.content.text))))
    });
    Ok(Overlay::picker(
        "Fork",
        [Item::new("at its end", "", fork(None, None))].into_iter().chain(prompts).collect(),
    ))
}

fn offer_to_delete(StoredSession { listing, summary, .. }: StoredSession) -> Overlay {
    let delete = Effect::request(HostOp::Delete(listing.id));
    let items = vec![Item::new("Keep it", "", Effect::None), Item::new("Delete it", "", delete)];
    let lead = format!(
        "{}\nIts log, output and checkpoints go for good. Its cost stays in the ledger.",
        summary.heading()
    );
    Overlay::picker("Delete this session?", items).with_lead(lead)
}
