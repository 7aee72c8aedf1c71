//! What the workbench does with the news of other hosts.

use super::Workbench;
use crate::protocol::{Event, EventKind};
use crate::remote::{AgentRow, AgentState, Holder, Hosting, Hub, News};
use crate::text::first_few;
use crate::tui::effect::Effect;
use crate::tui::input::{Action, Scope};

const MOST_NAMED: usize = 5;

impl Workbench {
    pub fn use_hub(&mut self, hub: Hub) {
        self.link.hub = Some(hub);
    }

    /// Returns whether the screen may have changed.
    pub fn on_news(&mut self, news: News) -> bool {
        match news {
            News::Joined(hosting, project, Event { session: Some(id), kind }) => {
                self.panes.on_opened(id, kind, hosting, &project);
                true
            }
            News::Joined(..) => false,
            News::Event(event) => {
                // The workbench's own host may have opened it since.
                let is_own =
                    event.session.as_ref().is_some_and(|id| self.link.own_sessions.contains(id));
                let is_reply = matches!(event.kind, EventKind::Reply { .. });
                (is_reply || !is_own) && self.take_event(event)
            }
            News::Surveyed(mut rows) => {
                // Scripts and editors answer for their own sessions, and workbenches are joined.
                rows.retain(|row| {
                    row.is_task || !matches!(row.holder, Holder::Other | Holder::Workbench)
                });
                let has_changed = !rows.is_empty() || !self.panes.roster.listed.is_empty();
                let is_first = !std::mem::replace(&mut self.has_surveyed, true);
                if is_first && let Some(account) = self.account_of(&rows) {
                    self.carry_out(None, Effect::tell(account));
                }
                self.panes.roster.set_listed(rows, &self.panes.view);
                has_changed
            }
        }
    }

    /// Returns whether the screen may have changed.
    pub fn on_event(&mut self, event: Event) -> bool {
        let Some(id) = &event.session else { return self.take_event(event) };
        match &event.kind {
            EventKind::Opened { .. } => {
                self.link.own_sessions.insert(id.clone());
                self.panes.on_opened(id.clone(), event.kind, Hosting::Own, &self.place.project);
                return true;
            }
            EventKind::Closed { .. } => {
                self.link.own_sessions.remove(id);
            }
            _ => {}
        }
        // Another host may have opened it since.
        let is_elsewhere =
            self.panes.view_of(Some(id)).is_some_and(|it| it.hosting != Hosting::Own);
        let is_reply = matches!(event.kind, EventKind::Reply { .. });
        (is_reply || !is_elsewhere) && self.take_event(event)
    }

    /// Says what has become of the agents that have no terminal.
    fn account_of(&self, rows: &[AgentRow]) -> Option<String> {
        let key = |action| self.appearance.keymap.key(Scope::Prompt, action);
        let hint = |action, what: &str| {
            key(action).map(|key| format!("; {key} {what}")).unwrap_or_default()
        };
        let mut lines = Vec::new();
        for (state, label, way_on) in [
            (AgentState::NeedsYou, "waiting for you", hint(Action::NextQuestion, "goes there")),
            (AgentState::Ready, "done", hint(Action::ShowSessions, "lists them")),
            (AgentState::Failed, "failed", String::new()),
            (AgentState::Interrupted, "interrupted", hint(Action::GoOn, "goes on with all")),
            (AgentState::Idle, "stopped", String::new()),
            (AgentState::Working, "still at work", String::new()),
        ] {
            let mut names = Vec::new();
            for row in rows.iter().filter(|row| row.state == state) {
                let is_attended = matches!(row.holder, Holder::Workbench | Holder::Other);
                if !is_attended && row.id != self.panes.view.id {
                    names.push(self.panes.roster.name_of(row));
                }
            }
            if !names.is_empty() {
                lines.push(format!("{label}: {}{way_on}", first_few(&names, MOST_NAMED)));
            }
        }
        (!lines.is_empty()).then(|| lines.join("\n"))
    }
}
