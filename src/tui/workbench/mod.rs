//! The root view. It hands keys and events to its parts, and carries out the effects that they
//! return.

mod attention;
mod closing;
mod drawing;
mod effects;
mod elsewhere;
mod footer;
mod input;
mod key_run;
mod keys;
mod link;
mod mouse;
mod panes;
mod replies;
mod roster;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Instant;

use cursive::Vec2;
use terminput::MouseEvent;

use super::commands::{appearance, connect};
use super::effect::{Asker, Effect, EffectSender, TerminalJob};
use super::input::{Action, Scope, clock};
use super::look::{Appearance, Area, Pane};
use super::overlay::{Overlay, OverlayPurpose};
use super::session::{SessionView, report_copy};
use super::{Opening, Place};
use crate::bus::Requester;
use crate::protocol::{Control, Event, EventKind, HostOp, RequestId, Work};
use crate::remote::Hosting;
use attention::Attention;
pub use closing::Leftovers;
use key_run::KeyRun;
use keys::Keys;
use link::Link;
use mouse::Mouse;
use panes::Panes;
pub use roster::Roster;

pub struct Workbench {
    place: Place,
    appearance: Appearance,
    link: Link,
    effects_out: EffectSender,
    panes: Panes,
    overlay: Option<Overlay>,
    keys: Keys,
    run: KeyRun,
    pub mouse: Mouse,
    flash: Option<String>,
    attention: Attention,
    terminal_job: Option<TerminalJob>,
    screen: Area,
    is_demo: bool,
    has_drawn: bool,
    has_surveyed: bool,
    pub wants_tour: bool,
}

impl Workbench {
    pub fn new(
        place: Place,
        appearance: Appearance,
        view: SessionView,
        requests: Requester,
        effects_out: EffectSender,
    ) -> Self {
        Self {
            link: Link::new(requests, view.id.clone()),
            panes: Panes::new(view, &place, effects_out.clone()),
            mouse: Mouse::new(place.config.mouse),
            overlay: None,
            keys: Keys::default(),
            run: KeyRun::default(),
            flash: None,
            attention: Attention::default(),
            terminal_job: None,
            screen: Area::default(),
            is_demo: false,
            has_drawn: false,
            has_surveyed: false,
            wants_tour: false,
            place,
            appearance,
            effects_out,
        }
    }

    pub fn open(&mut self, Opening { prompt, problem, shows_sessions, joins, is_demo }: Opening) {
        self.is_demo = is_demo;
        if let Some(problem) = self.appearance.problem.take() {
            self.carry_out(None, Effect::UseAppearance(Err(problem).into()));
        }
        self.panes.prompt.completion.place.project = self.panes.view.project();
        if prompt.is_none() && self.panes.view.status.task.is_some() {
            self.carry_out(None, Effect::request(Work::Prepare));
        }
        if let Some(session) = joins {
            let prompt =
                prompt.map(|text| Effect::give_back(Some(text)).and(Effect::Act(Action::Send)));
            self.carry_out(None, Effect::open(HostOp::Open(Some(session)), prompt.into()));
            return self.panes.prompt.give_back([self.panes.prompt.draft_at_start.clone()]);
        }
        self.panes.prompt.give_back(prompt);
        let has_model = self.panes.view.status.model.is_some();
        self.carry_out(
            None,
            if has_model { Effect::Act(Action::Send) } else { connect::open(problem) },
        );
        self.panes.prompt.give_back([self.panes.prompt.draft_at_start.clone()]);
        if shows_sessions {
            self.panes.set_focus(Pane::Sessions);
        }
    }

    pub fn awaits(&self, request: RequestId) -> bool {
        self.link.awaits(request)
    }

    pub fn on_mouse(&mut self, event: MouseEvent) {
        let effect = self.mouse.on_event(event, &mut self.panes, self.overlay.as_mut());
        self.carry_out(None, effect);
    }

    pub fn selected_cells(&mut self) -> String {
        let cells = self.mouse.take_cells();
        self.carry_out(None, report_copy(&cells));
        cells
    }

    /// Returns whether the screen may have changed. The stream of a session that does not show
    /// costs no frame.
    fn take_event(&mut self, Event { session, kind }: Event) -> bool {
        let shown = self.panes.view.id.clone();
        let is_unseen = match (&kind, self.panes.view_of(session.as_deref())) {
            (_, Some(view)) if view.id == shown => false,
            (EventKind::Status(status), Some(view)) => {
                status.output != view.status.output && !status.output.is_empty()
            }
            (kind, _) => matches!(kind, EventKind::Delta { .. }),
        };
        let reply = if let EventKind::Reply { request, reply } = &kind {
            Some((*request, reply.clone()))
        } else {
            None
        };
        if let EventKind::Question(question) = &kind
            && session.as_ref().is_none_or(|id| *id == shown)
            && !self.panes.view.review.is_showing(question)
        {
            self.undo_the_run();
        }
        // What follows from a session's end is for the one that shows by then.
        let owner = session.clone().filter(|_| !matches!(kind, EventKind::Closed { .. }));
        let effect = self.panes.on_event(session.as_deref(), kind, &self.appearance.keymap);
        self.carry_out(owner.as_ref(), effect);
        if let Some((request, reply)) = reply {
            self.on_reply(request, reply);
        }
        // An overlay that was about one session must not act on another.
        self.overlay.take_if(|_| self.panes.view.id != shown);
        !is_unseen
    }

    /// Does what was waiting for the right moment. It is called after everything that happens.
    pub fn settle(&mut self) -> Option<TerminalJob> {
        let effect = self.panes.settle(self.overlay.is_some(), self.keys.last_press);
        self.carry_out(None, effect);
        // The work that the user was asked about has ended by itself.
        let is_quitting =
            self.overlay.as_ref().is_some_and(|it| it.purpose == OverlayPurpose::Quit);
        if is_quitting && self.working_here().is_empty() {
            return Some(TerminalJob::Quit);
        }
        if self.panes.view.status.has_unsent {
            Arc::make_mut(&mut self.panes.view.status).has_unsent = false;
            let shown = self.panes.view.id.clone();
            self.carry_out(Some(&shown), Effect::ask(Asker::Unsent, Control::TakeUnsent));
        }
        if self.panes.roster.is_in_use(&self.panes.view) {
            let views = self.panes.roster.others.iter_mut().chain([&mut self.panes.view]);
            let counting: Vec<_> =
                views.map(|view| (view.id.clone(), view.count_lines())).collect();
            for (session, effect) in counting {
                self.carry_out(Some(&session), effect);
            }
        }
        self.terminal_job.take()
    }

    pub fn after_frame(&mut self) {
        // On a small machine, all of this would hold up the first frame.
        if !std::mem::replace(&mut self.has_drawn, true) {
            self.panes.browser.start_listing();
            self.link.look();
            tokio::spawn(appearance::follow_files(
                self.place.home.clone(),
                self.effects_out.clone(),
            ));
            if self.place.config.other_agents && !self.is_demo {
                self.carry_out(None, Effect::request(HostOp::OfferImport));
            }
        }
        let effect = self.panes.view.page(self.panes.focus);
        self.carry_out(None, effect);
        let others = self.panes.roster.others.iter_mut();
        let paging: Vec<_> =
            others.map(|view| (view.id.clone(), view.let_old_records_go())).collect();
        for (session, effect) in paging {
            self.carry_out(Some(&session), effect);
        }
    }

    /// Returns what has just happened that wants the user. Another terminal calls for its own.
    pub fn take_call_for_user(&mut self, is_watched: bool) -> Option<String> {
        let others = self.panes.roster.others.iter();
        let own = others.filter(|it| it.hosting != Hosting::Elsewhere || it.status.is_detached);
        self.attention.update(own.chain([&self.panes.view]), is_watched)
    }

    /// The user may have changed the branch in another window.
    pub fn on_return(&mut self) {
        self.panes.view.is_branch_stale = true;
    }

    pub fn title(&self) -> String {
        format!("{} · {}", self.attention.title(), self.panes.view.place())
    }

    /// Returns when the screen next changes by itself.
    pub fn next_tick(&self) -> Option<Instant> {
        self.panes
            .next_tick(self.overlay.is_some(), self.keys.last_press)
            .into_iter()
            .chain(self.run.ends_at().and_then(clock::when_it_shows))
            .min()
    }

    /// Returns where the terminal's own cursor belongs, if text is being typed.
    pub fn cursor(&self) -> Option<Vec2> {
        self.overlay.as_ref().map_or_else(|| self.panes.cursor(), Overlay::cursor)
    }

    pub fn scrolling_area(&mut self) -> Area {
        self.panes.on_screen().conversation.text.area()
    }

    /// Returns the innermost table of keys that applies now.
    fn scope(&self) -> Scope {
        self.overlay.as_ref().map_or_else(|| self.panes.scope(), Overlay::scope)
    }

    fn is_in_prompt(&self) -> bool {
        self.overlay.is_none() && self.panes.is_in_prompt()
    }
}
