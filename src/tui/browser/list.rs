//! The roster: the live sessions, and then the stored ones, to sort, search and pick from.

use std::cmp::Reverse;

use chrono::{DateTime, Local, Utc};
use cursive::Vec2;

use super::listing::{TaskState, TaskStates};
use crate::history::{Hit, StoredSession};
use crate::log::parent_of;
use crate::project::Project;
use crate::text::figures::plural;
use crate::text::wrap;
use crate::tui::input::Action;
use crate::tui::look::{Area, Canvas, Role, Span};
use crate::tui::widgets::{Editor, ListCursor};

/// From this width on, a session gets a third row for its model and its turns.
const ROOMY: usize = 34;

#[derive(Default)]
pub struct SessionList {
    pub field: Option<(Field, Editor)>,
    pub order: Order,
    pub shows_archived: bool,
    all: Vec<StoredSession>,
    task_states: TaskStates,
    /// This is empty while there is only one session, and that is no task.
    live: Vec<RosterRow>,
    /// While there is a search, what it has found.
    hits: Option<Vec<(StoredSession, Hit)>>,
    rows: Vec<(StoredSession, Option<Hit>)>,
    list_cursor: ListCursor,
    field_area: Area,
    area: Area,
}

/// What the roster shows of an agent.
pub struct RosterRow {
    pub id: String,
    pub name: String,
    pub state: Span,
    pub doing: String,
    /// These are the lines changed, the hit rate and the cost.
    pub figures: [String; 3],
    /// The workbench has joined it, or hosts it.
    pub is_open: bool,
    /// It belongs to this project, and not to the workbench's.
    pub foreign: Option<Project>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    Search,
    Rename,
}

#[derive(Clone, Copy, Default, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Order {
    #[default]
    Newest,
    Dearest,
    Longest,
}

impl Field {
    fn label(self) -> &'static str {
        if self == Self::Search { "find › " } else { "name › " }
    }
}

impl RosterRow {
    fn draw(&self, canvas: &Canvas, y: usize, room: usize) {
        let (role, state) = &self.state;
        let [lines, hit, cost] = &self.figures;
        let x = canvas.print(2, y, state, *role);
        let doing =
            if self.doing.is_empty() { String::new() } else { format!(" · {}", self.doing) };
        canvas.print(x, y, &wrap::clip(&doing, room.saturating_sub(state.len())), Role::Muted);
        let changed = if lines.is_empty() { String::new() } else { format!("{lines} lines · ") };
        let forms = [
            format!("{changed}{cost} · {hit} cached"),
            format!("{changed}{cost}"),
            format!("{lines} {cost}").trim_start().into(),
        ];
        let fitting = forms.iter().find(|form| wrap::width(form) <= room).unwrap_or(cost);
        canvas.print(2, y + 1, fitting, Role::Muted);
    }
}

impl SessionList {
    pub fn set_all(&mut self, all: Vec<StoredSession>, task_states: TaskStates) {
        self.all = all;
        self.task_states = task_states;
        self.arrange();
    }

    pub fn set_live(&mut self, live: Vec<RosterRow>) {
        let earlier = std::mem::replace(&mut self.live, live);
        if !earlier.iter().map(|it| &it.id).eq(self.live.iter().map(|it| &it.id)) {
            self.arrange();
        }
    }

    pub fn live(&self, id: &str) -> Option<&RosterRow> {
        self.live.iter().find(|live| live.id == id)
    }

    /// Returns the latest stored session of the task with this name.
    pub fn session_of_task(&self, name: &str) -> Option<&str> {
        self.all.iter().find(|entry| entry.is_of_task(name)).map(|entry| &*entry.listing.id)
    }

    pub fn set_hits(&mut self, hits: Option<Vec<(StoredSession, Hit)>>) {
        self.hits = hits;
        self.list_cursor.index = 0;
        self.arrange();
    }

    pub fn query(&self) -> Option<&str> {
        self.field
            .as_ref()
            .filter(|(field, _)| *field == Field::Search)
            .map(|(_, editor)| editor.text().trim())
            .filter(|query| !query.is_empty())
    }

    pub fn selected(&self) -> Option<&(StoredSession, Option<Hit>)> {
        self.rows.get(self.list_cursor.index)
    }

    pub fn title(&self) -> String {
        let order =
            if self.order == Order::Newest { String::new() } else { format!(" · {}", self.order) };
        format!("Sessions{order}{}", if self.shows_archived { " · all" } else { "" })
    }

    pub fn act(&mut self, action: Action) {
        match action {
            Action::Sort => {
                self.order = [Order::Dearest, Order::Longest, Order::Newest][self.order as usize]
            }
            Action::ShowArchived => self.shows_archived ^= true,
            _ => {
                self.list_cursor.act(action, self.rows.len());
                return;
            }
        }
        self.arrange();
    }

    /// Returns whether it was selected already.
    pub fn select_at(&mut self, point: Vec2) -> bool {
        let earlier = self.list_cursor.index;
        self.area.contains(point)
            && self.list_cursor.select_row((point.y - self.area.y) / self.rows_each())
            && earlier == self.list_cursor.index
    }

    pub fn layout(&mut self, area: Area) {
        (self.field_area, self.area) = area.split_top(usize::from(self.field.is_some()));
        if let Some((field, editor)) = &mut self.field {
            editor.layout(area.width.saturating_sub(wrap::width(field.label())), 1);
        }
        self.list_cursor.layout(self.rows.len(), (self.area.height / self.rows_each()).max(1));
    }

    pub fn cursor(&self) -> Option<Vec2> {
        self.field.as_ref().map(|(field, editor)| {
            editor.cursor() + (self.field_area.x + wrap::width(field.label()), self.field_area.y)
        })
    }

    pub fn draw(&self, canvas: Canvas, is_focused: bool, open_session: &str) {
        if let Some((field, editor)) = &self.field {
            let x = canvas.at(self.field_area).print(0, 0, field.label(), Role::User);
            editor.draw(canvas.at(self.field_area.split_left(x).1));
        }
        let canvas = canvas.at(self.area);
        let room = self.area.width.saturating_sub(2);
        if self.rows.is_empty() {
            canvas.placeholder(if self.hits.is_some() { "Nothing found." } else { "None yet." });
        }
        for (y, at) in (0..).step_by(self.rows_each()).zip(self.list_cursor.visible()) {
            let (StoredSession { listing, summary, .. }, hit) = &self.rows[at];
            let is_open = listing.id == open_session;
            let (marker, role) = match &summary.damage {
                _ if is_focused && at == self.list_cursor.index => ("▸", Role::Selection),
                Some(_) => ("✗", Role::Error),
                _ if is_open => ("●", Role::Heading),
                _ => (" ", if summary.is_archived { Role::Muted } else { Role::Text }),
            };
            let indent = if parent_of(&listing.id).is_some() { "└ " } else { "" };
            if let Some(live) = self.live(&listing.id).filter(|_| hit.is_none()) {
                let name = wrap::clip(&format!("{indent}{}", live.name), room);
                canvas.print(0, y, &format!("{marker} {name}"), role);
                live.draw(&canvas, y + 1, room);
                continue;
            }
            let mut lead = indent.to_string();
            if let Some(task) = summary.task.as_ref().filter(|_| indent.is_empty()) {
                let state = match self.task_states.get(&task.id) {
                    Some(TaskState::Landed) => " (landed)",
                    Some(TaskState::Dropped) => " (dropped)",
                    None => "",
                };
                lead = format!("{}{state}: ", task.name);
            }
            let title = &format!("{lead}{}", summary.heading());
            canvas.print(0, y, &format!("{marker} {}", wrap::clip(title, room)), role);
            // The status line has the open session's figures.
            let mut figures = when(summary.last_used);
            if !is_open {
                let totals = &summary.totals_with_subagents;
                figures += &format!(" · {}", totals.cost_text());
                let with_hits = format!("{figures} · {} cached", totals.hit_rate());
                if wrap::width(&with_hits) <= room {
                    figures = with_hits;
                }
            }
            canvas.print(2, y + 1, &wrap::clip(&figures, room), Role::Muted);
            let model = summary.model.as_ref().map_or("", |model| &model.id);
            let archived = if summary.is_archived { "archived · " } else { "" };
            let (third, role) = match (hit, &summary.damage) {
                (Some(hit), _) => (hit.snippet.clone(), Role::Warning),
                (_, Some(damage)) => (damage.clone(), Role::Error),
                _ => {
                    (format!("{archived}{} · {model}", plural(summary.turns, "turn")), Role::Muted)
                }
            };
            if self.rows_each() > 2 {
                canvas.print(2, y + 2, &wrap::clip(&third, room), role);
            }
        }
    }

    fn rows_each(&self) -> usize {
        2 + usize::from(self.area.width >= ROOMY || !self.live.is_empty())
    }

    fn is_dropped(&self, entry: &StoredSession) -> bool {
        let state = entry.summary.task.as_ref().and_then(|task| self.task_states.get(&task.id));
        state == Some(&TaskState::Dropped)
    }

    /// Puts the live sessions first, and each subagent under its parent. Subagents that have ended
    /// and tasks that were dropped unlanded are listed along with the archived sessions.
    fn group(&mut self) {
        let mut rows = std::mem::take(&mut self.rows);
        rows.retain(|(entry, _)| self.live(&entry.listing.id).is_none());
        let live = self.live.iter().map(|live| {
            let listed = self.all.iter().find(|entry| entry.listing.id == live.id).cloned();
            (
                listed
                    .unwrap_or_else(|| StoredSession::unlisted(live.id.clone(), live.name.clone())),
                None,
            )
        });
        let (mut subagents, mut others): (Vec<_>, Vec<_>) =
            live.chain(rows).partition(|(entry, _)| parent_of(&entry.listing.id).is_some());
        if !self.shows_archived {
            subagents.retain(|(entry, _)| self.live(&entry.listing.id).is_some());
            others.retain(|(entry, _)| {
                self.live(&entry.listing.id).is_some() || !self.is_dropped(entry)
            });
        }
        for row in others {
            let own: Vec<_> = subagents
                .extract_if(.., |(it, _)| parent_of(&it.listing.id) == Some(&row.0.listing.id))
                .collect();
            self.rows.extend([row].into_iter().chain(own));
        }
    }

    /// A cursor that has been moved stays on its session.
    fn arrange(&mut self) {
        let moved_to = self
            .selected()
            .filter(|_| self.list_cursor.index > 0)
            .map(|(entry, _)| entry.listing.id.clone());
        self.rows = match &self.hits {
            Some(hits) => {
                hits.iter().map(|(entry, hit)| (entry.clone(), Some(hit.clone()))).collect()
            }
            None => self
                .all
                .iter()
                .filter(|entry| self.shows_archived || !entry.summary.is_archived)
                .map(|entry| (entry.clone(), None))
                .collect(),
        };
        match self.order {
            Order::Newest => {}
            Order::Dearest => self
                .rows
                .sort_by_key(|(entry, _)| Reverse(entry.summary.totals_with_subagents.cost)),
            Order::Longest => self.rows.sort_by_key(|(entry, _)| Reverse(entry.summary.turns)),
        }
        if self.hits.is_none() {
            self.group();
        }
        let stays =
            self.rows.iter().position(|(entry, _)| Some(&entry.listing.id) == moved_to.as_ref());
        self.list_cursor.index =
            stays.unwrap_or(self.list_cursor.index).min(self.rows.len().saturating_sub(1));
    }
}

/// Nothing like "5 min ago", which would need a timer to stay true.
fn when(time: DateTime<Utc>) -> String {
    let time = time.with_timezone(&Local);
    let now = Local::now();
    let format = match (now.date_naive() - time.date_naive()).num_days() {
        0 => "%H:%M",
        1..7 => "%a %H:%M",
        7..330 => "%-d %b",
        _ => "%F",
    };
    time.format(format).to_string()
}
