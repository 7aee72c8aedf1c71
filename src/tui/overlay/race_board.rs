//! The tasks of a race, side by side.

use chrono::Utc;

use super::Overlay;
use crate::protocol::SessionId;
use crate::text::figures::{self, plural};
use crate::text::wrap;
use crate::tui::commands::tasks;
use crate::tui::effect::Effect;
use crate::tui::input::Action;
use crate::tui::look::{Canvas, Role, Span};
use crate::tui::session::{ChangesScope, SessionView, ViewMessage};
use crate::tui::widgets::PickerItem;

const NARROWEST_COLUMN: usize = 24;
const WIDEST_COLUMN: usize = 48;

#[derive(Default)]
pub struct RaceBoard {
    racers: Vec<Racer>,
    /// Until the user moves, the racer that they are in is selected, or one that has been landed,
    /// or the first.
    moved_to: Option<usize>,
}

struct Racer {
    id: SessionId,
    name: String,
    facts: [Span; 5],
    last_words: String,
    is_landed: bool,
}

impl RaceBoard {
    pub const ROWS: usize = 15;

    /// Each session comes with whether it has been landed.
    pub fn update<'a>(
        &mut self,
        racers: impl Iterator<Item = (&'a SessionView, bool)>,
        shown: &SessionId,
    ) {
        let racer = |(view, is_landed): (&SessionView, bool)| {
            let progress = &view.progress;
            let totals = view.trace.totals;
            let (state, doing) =
                progress.state(&view.status, view.review.subject(), view.is_busy());
            let running = view
                .status
                .busy_since
                .map_or(0, |since| (Utc::now() - since).num_seconds().max(0) as u64);
            let time = figures::duration(progress.worked_ms + running * 1_000);
            let facts = [
                (
                    Role::Text,
                    view.status
                        .model
                        .as_ref()
                        .map_or(figures::UNKNOWN.into(), |model| model.name.to_string()),
                ),
                if is_landed { (Role::Success, "landed".into()) } else { state },
                (Role::Cost, view.cost()),
                (Role::Text, format!("{time} · {}", plural(totals.calls, "call"))),
                (Role::Text, format!("{} lines", progress.tally())),
            ];
            let last_words = if doing.is_empty() { progress.last_words.clone() } else { doing };
            Racer { id: view.id.clone(), name: view.name(), facts, last_words, is_landed }
        };
        self.racers = racers.map(racer).collect();
        self.moved_to =
            self.moved_to.or_else(|| self.racers.iter().position(|racer| racer.id == *shown));
    }

    pub fn is_empty(&self) -> bool {
        self.racers.is_empty()
    }

    pub fn width_wanted(&self) -> usize {
        self.racers.len() * WIDEST_COLUMN
    }

    /// Returns `None` if the board stays open.
    pub fn act(&mut self, action: Action) -> Option<Effect> {
        let at = self.selected();
        let last = self.racers.len().checked_sub(1)?;
        let Racer { id, name, .. } = &self.racers[at];
        match action {
            Action::Choose => {
                return Some(
                    Effect::Switch(id.clone())
                        .and(Effect::ToView(ViewMessage::ShowChanges(ChangesScope::Session))),
                );
            }
            Action::Land => {
                let way_back =
                    Effect::tell("/race shows the race again, where you can drop the rest");
                return Some(Effect::Command(Action::Land, name.clone()).and(way_back));
            }
            Action::Drop => return Some(self.offer_to_drop(at).into()),
            Action::NextQuestion => return Some(Effect::Act(action)),
            Action::NextPane => self.moved_to = Some((at + 1) % (last + 1)),
            _ => self.moved_to = Some(at.saturating_add_signed(action.distance(1)?).min(last)),
        }
        None
    }

    pub fn draw(&self, canvas: Canvas) {
        if self.racers.is_empty() {
            canvas.placeholder("Starting the tasks.");
            return;
        }
        let columns = (canvas.area.width / NARROWEST_COLUMN).clamp(1, self.racers.len());
        let width = canvas.area.width / columns;
        let first = (self.selected() + 1).saturating_sub(columns);
        for (column, (at, racer)) in
            self.racers.iter().enumerate().skip(first).take(columns).enumerate()
        {
            let area =
                canvas.area.split_left(column * width).1.split_left(width.saturating_sub(2)).0;
            let (marker, role) =
                if at == self.selected() { ("▸ ", Role::Selection) } else { ("", Role::Heading) };
            let place = if columns < self.racers.len() {
                format!("{}/{} ", at + 1, self.racers.len())
            } else {
                String::new()
            };
            let heading = (role, format!("{marker}{place}{}", racer.name));
            for (y, (role, text)) in [&heading].into_iter().chain(&racer.facts).enumerate() {
                canvas.at(area).print(0, y, &wrap::clip(text, area.width), *role);
            }
            canvas
                .at(area.split_top(racer.facts.len() + 2).1)
                .wrapped(&racer.last_words, Role::Muted);
        }
    }

    fn selected(&self) -> usize {
        let chosen = self.moved_to.or_else(|| self.racers.iter().position(|racer| racer.is_landed));
        chosen.unwrap_or(0).min(self.racers.len().saturating_sub(1))
    }

    fn offer_to_drop(&self, kept: usize) -> Overlay {
        let drop_all_but = |kept: Option<usize>| -> Effect {
            let others = self.racers.iter().enumerate().filter(|(at, _)| Some(*at) != kept);
            others.map(|(_, racer)| tasks::drop_by_force(racer.id.clone())).collect()
        };
        let items = vec![
            PickerItem::new("Keep them", "", Overlay::race()),
            PickerItem::new(
                format!("Drop all but {}", self.racers[kept].name),
                "",
                drop_all_but(Some(kept)),
            ),
            PickerItem::new("Drop all", "", drop_all_but(None)),
        ];
        let lead =
            "Their work trees and branches go, with all that has not been landed. Their logs stay.";
        Overlay::picker("Drop the rest?", items).with_lead(lead.into())
    }
}
