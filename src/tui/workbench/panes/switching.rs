//! Which session the panes show, and where the events of the others go.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Error;

use super::Panes;
use crate::log::{Outcome, parent_of};
use crate::project::Project;
use crate::protocol::{EventKind, HostOp, Level, Notice, SessionId};
use crate::remote::Hosting;
use crate::tui::effect::Effect;
use crate::tui::input::{Action, Keymap};
use crate::tui::look::Pane;
use crate::tui::prompt::give_back;
use crate::tui::session::SessionView;

impl Panes {
    /// Returns an open session's view or, for no session, the one that shows.
    pub fn view_of(&mut self, session: Option<&str>) -> Option<&mut SessionView> {
        let mut all = [&mut self.view].into_iter().chain(&mut self.roster.others);
        all.find(|view| session.is_none_or(|id| view.id == id))
    }

    pub fn view_or_shown(&mut self, session: Option<&SessionId>) -> &mut SessionView {
        self.roster
            .others
            .iter_mut()
            .find(|view| Some(&view.id) == session)
            .unwrap_or(&mut self.view)
    }

    /// A session that has moved to another host keeps its place and its draft.
    pub fn on_opened(
        &mut self,
        id: SessionId,
        event: EventKind,
        hosting: Hosting,
        project: &Project,
    ) {
        let EventKind::Opened { records, is_whole, status } = event else { return };
        let mut view = SessionView::new(id, project, &records, is_whole);
        view.status = status;
        view.hosting = hosting;
        view.foreign = self.roster.foreign_name(project);
        let Some(earlier) = self.view_of(Some(&view.id)) else { return self.roster.add(view) };
        view.draft = std::mem::take(&mut earlier.draft);
        view.work_sent = std::mem::take(&mut earlier.work_sent);
        view.opened = earlier.opened;
        view.last_shown = earlier.last_shown;
        for text in std::mem::replace(earlier, view).review.typed_texts() {
            self.prompt.keep(text);
        }
    }

    pub fn on_event(&mut self, session: Option<&str>, event: EventKind, keymap: &Keymap) -> Effect {
        let question =
            |view: &SessionView| view.review.question.as_ref().map(|question| question.id);
        let asked = question(&self.view);
        if let Some(id) = session
            && let EventKind::Status(status) = &event
            && status.busy_since.is_some()
        {
            self.roster.attended.remove(id);
        }
        let effect = match (session, event) {
            (Some(id), EventKind::Closed { problem }) => match self.view_of(Some(id)) {
                Some(view) if view.hosting == Hosting::Elsewhere => {
                    self.on_closed_elsewhere(id, problem, keymap)
                }
                _ => self.on_closed(id, problem),
            },
            (_, event) => self.view_of(session).map(|view| view.on_event(event, keymap)).into(),
        };
        if question(&self.view) != asked {
            self.on_other_question();
        }
        effect
    }

    /// Shows another open session. One that is left for a new or a stored session is closed, if it
    /// is at rest.
    pub fn show_session(&mut self, id: &str) -> Effect {
        self.set_focus(Pane::Conversation);
        let Some(mut next) = self.roster.take(id) else { return Effect::None };
        let is_replaced = next.last_shown.is_none()
            && next.status.task.is_none()
            && parent_of(id).is_none()
            && next.hosting == Hosting::Own
            && !next.status.is_at_work();
        self.view.draft = self.prompt.swap_draft(std::mem::take(&mut next.draft));
        self.prompt.completion.place.project = next.project();
        next.review.mark_changed();
        if next.foreign.is_some() && next.last_shown.is_none() {
            let place = next.project().home().abbreviate(&next.status.cwd);
            let text = format!("this session is another project's, and works in {place}");
            next.conversation.notice(&Notice { level: Level::Info, text });
            self.roster.way_back.get_or_insert((self.view.id.clone(), Pane::Conversation));
        }
        let mut left = std::mem::replace(&mut self.view, next);
        left.last_shown = Some(Instant::now());
        self.view.last_shown = Some(Instant::now());
        self.on_other_question();
        let closes = is_replaced
            && left.is_at_rest()
            && parent_of(&left.id).is_none()
            && left.hosting == Hosting::Own;
        // The history is saved now, so that another process which deletes that session finds its
        // prompts.
        let save = Effect::request(self.prompt.save(self.prompt.draft_at_start.clone()));
        if closes {
            self.roster.count_closed(&left);
            save.and(Effect::request_about(left.id, HostOp::Close))
        } else if left.hosting == Hosting::Resting
            && left.draft.text().is_empty()
            && left.status.task.is_none()
        {
            self.roster.count_closed(&left);
            self.keep_typing_of(&left);
            save
        } else {
            self.roster.add(left);
            save
        }
    }

    /// Texts go to the draft of the session that they came from.
    pub fn give_back(&mut self, session: Option<&SessionId>, texts: Vec<String>) {
        match self.roster.others.iter_mut().find(|view| Some(&view.id) == session) {
            Some(view) => give_back(&mut view.draft, texts),
            None => self.prompt.give_back(texts),
        }
    }

    /// Puts what the user has typed in a session that is going into the history.
    pub fn keep_typing_of(&mut self, view: &SessionView) {
        for text in view.review.typed_texts().into_iter().chain([view.draft.unfolded()]) {
            self.prompt.keep(text);
        }
    }

    /// A session that the user has been in stays, and is opened here when it is next used.
    fn on_closed_elsewhere(
        &mut self,
        id: &str,
        problem: Option<String>,
        keymap: &Keymap,
    ) -> Effect {
        let is_shown = id == self.view.id;
        let is_wanted = |view: &&mut SessionView| {
            parent_of(id).is_none() && view.has_log() && (is_shown || !view.draft.text().is_empty())
        };
        let Some(view) = self.view_of(Some(id)).filter(is_wanted) else {
            // With no log, what it has said would go with it.
            let unlogged = self.view_of(Some(id)).filter(|view| is_shown && !view.has_log());
            let notices =
                unlogged.map(|view| view.conversation.notices.clone()).unwrap_or_default();
            let last = notices.last().map(|(_, notice)| Effect::Notice(notice.clone()));
            return self.on_closed(id, None).and(last);
        };
        if let Some(text) = problem.filter(|_| view.status.is_at_work()) {
            view.progress.last_outcome = Some(Outcome::Interrupted);
            view.conversation
                .notice(&Notice { level: Level::Warning, text: text + "; /retry goes on" });
        }
        view.rest(keymap)
    }

    /// A task that no host has open has been dropped, so no event will say so.
    pub fn forget_resting_task(&mut self, name: &str) -> Effect {
        let is_it = |view: &&SessionView| {
            let task = view.status.task.as_ref().filter(|task| task.name == name);
            view.hosting == Hosting::Resting && task.is_some_and(|task| !task.root.exists())
        };
        let gone = self.roster.with(&self.view).into_iter().find(is_it).map(|view| view.id.clone());
        gone.map(|id| self.on_closed(&id, None)).into()
    }

    /// If the session that shows has closed, the user goes to its parent, or to where they last
    /// were.
    fn on_closed(&mut self, id: &str, problem: Option<String>) -> Effect {
        let complain = |name: String| {
            Effect::from(
                problem.as_ref().map(|it| Effect::complain(Error::msg(format!("{name}{it}")))),
            )
        };
        let mut switch = Effect::None;
        self.roster.listed.retain(|row| row.id != id);
        if id == self.view.id {
            let mut candidates =
                parent_of(id).map(String::from).into_iter().chain(self.roster.latest_first());
            let Some(next) = candidates.find(|id| self.roster.others.iter().any(|it| it.id == *id))
            else {
                Arc::make_mut(&mut self.view.status).task = None;
                Arc::make_mut(&mut self.view.status).busy_since = None;
                return Effect::open(HostOp::Open(None), complain(String::new()));
            };
            switch = self.show_session(&next);
        }
        let Some(closed) = self.roster.take(id) else { return Effect::None };
        self.roster.count_closed(&closed);
        self.keep_typing_of(&closed);
        switch.and(complain(format!("{}: ", closed.name())))
    }

    /// Goes to the oldest question, or past the one that has the focus. With none it goes to a
    /// finished task, and then back.
    pub(super) fn go_to_next_question(&mut self) -> Effect {
        let waiting = self.roster.waiting(&self.view);
        let at = waiting
            .iter()
            .position(|view| view.id == self.view.id)
            .filter(|_| self.focus == Pane::Review);
        if at.is_some() && waiting.len() == 1 && !self.roster.finished(&self.view).is_empty() {
            return Effect::flash("finished tasks come after this; answer it first");
        }
        let next =
            waiting.get(at.map_or(0, |at| (at + 1) % waiting.len())).map(|view| view.id.clone());
        if next.is_none()
            && let Some(task) = self.roster.finished(&self.view).into_iter().next()
        {
            if task.has_work {
                return Effect::OnTask(Action::Land, task.id);
            }
            self.roster.attended.insert(task.id.clone());
            self.roster.way_back.get_or_insert((self.view.id.clone(), self.focus));
            if task.is_open {
                return Effect::Switch(task.id);
            }
            return Effect::open(HostOp::Open(Some(task.id)), Effect::None);
        }
        let (session, pane) = match next {
            Some(next) => {
                self.roster.way_back.get_or_insert((self.view.id.clone(), self.focus));
                (next, Pane::Review)
            }
            None if let Some(way_back) = self.roster.way_back.take() => way_back,
            None => return Effect::flash("nothing is waiting"),
        };
        Effect::Switch(session).and(Effect::Focus(pane))
    }
}
