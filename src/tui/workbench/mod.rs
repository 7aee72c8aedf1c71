//! The root view. It hands keys and events to its parts, and carries out the effects that they
//! return.

mod footer;
mod input;
mod key_run;
mod keys;
mod link;
mod mouse;
mod panes;
mod roster;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use cursive::{Printer, Vec2, View};
use rustix::process::{Signal, kill_current_process_group};
use terminput::MouseEvent;

use super::commands::{
    self, Situation, appearance, connect, inspecting, permissions, processes, setup, tasks,
};
use super::effect::{Effect, EffectSender, TerminalJob};
use super::input::{Action, Scope, clock};
use super::look::{Appearance, Area, Canvas, Pane};
use super::overlay::{Kind, Overlay};
use super::session::{SessionView, report_copy};
use super::widgets::Item;
use super::{Opening, Place};
use crate::bus::Requester;
use crate::protocol::{
    BUSY, Control, Deferred, Event, EventKind, HostOp, Level, Notice, Op, Reply, RequestId,
    SessionId, Work,
};
use crate::text::figures::plural;
use crate::text::{first_few, was_typed};
use footer::hints::Hints;
use footer::status;
use key_run::KeyRun;
use keys::Keys;
use link::Link;
use mouse::Mouse;
use panes::Panes;
pub use roster::Roster;

/// The status line and the hints take a row each.
const FOOTER_ROWS: usize = 2;
const QUIT_TITLE: &str = "Quit now?";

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
    /// What is typed after this, while a session opens, is meant for that session.
    draft_at_opening: Option<String>,
    terminal_job: Option<TerminalJob>,
    screen: Area,
    is_demo: bool,
    has_drawn: bool,
    /// Since the last frame there has only been typing, so the rest of the screen can stay as it
    /// is.
    pub is_only_prompt_stale: bool,
    pub wants_tour: bool,
}

/// What is left of the workbench when it closes.
pub struct Leftovers {
    pub draft: Option<String>,
    /// This request keeps the draft for the next run.
    pub saving: RequestId,
    pub way_back: Vec<String>,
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
            panes: Panes::new(view, &place, effects_out.clone()),
            mouse: Mouse::new(place.config.mouse),
            link: Link::new(requests),
            overlay: None,
            keys: Keys::default(),
            run: KeyRun::default(),
            flash: None,
            draft_at_opening: None,
            terminal_job: None,
            screen: Area::default(),
            is_demo: false,
            has_drawn: false,
            is_only_prompt_stale: false,
            wants_tour: false,
            place,
            appearance,
            effects_out,
        }
    }

    pub fn open(&mut self, Opening { prompt, problem, shows_sessions, is_demo }: Opening) {
        self.is_demo = is_demo;
        if let Some(problem) = self.appearance.problem.take() {
            self.carry_out(None, Effect::UseAppearance(Err(problem).into()));
        }
        self.panes.prompt.completion.place.project = self.panes.view.project();
        if prompt.is_none() && self.panes.view.status.task.is_some() {
            self.carry_out(None, Effect::request(Work::Prepare));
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

    /// Aborts the work under way in every session. What was not sent comes back to its draft.
    pub fn stop_work(&mut self) {
        let unsent = self.link.give_up();
        self.carry_out(None, unsent);
        for view in self.panes.roster.with(&self.panes.view) {
            self.link.send(&view.id, Control::TakeBack(usize::MAX));
            self.link.send(&view.id, Control::Abort);
        }
    }

    pub fn is_any_busy(&self) -> bool {
        self.panes.roster.others.iter().chain([&self.panes.view]).any(SessionView::is_busy)
    }

    pub fn close(&mut self) -> Leftovers {
        let total = self.panes.roster.total(&self.panes.view);
        let in_all = (total.calls > self.panes.view.trace.totals.calls)
            .then(|| format!("All the sessions of this run have cost {}.", total.cost_text()));
        let others = std::mem::take(&mut self.panes.roster.others);
        for view in others.iter() {
            self.panes.keep_typing_of(view);
        }
        let mut tasks: Vec<String> = others
            .iter()
            .filter_map(|view| Some(view.status.task.as_ref()?.name.clone()))
            .collect();
        let Panes { view, prompt, .. } = &mut self.panes;
        tasks.extend(view.status.task.iter().map(|task| task.name.clone()));
        tasks.sort();
        tasks.dedup();
        let tasks = (!tasks.is_empty()).then(|| {
            format!(
                "These tasks keep their work trees, for `crab land` or `crab drop`: {}",
                tasks.join(", ")
            )
        });
        let unsent = view.review.typed_texts().into_iter().chain(prompt.cleared.take());
        prompt.give_back(unsent);
        let draft = Some(prompt.take()).filter(|draft| !draft.trim().is_empty());
        let kept = draft.clone().filter(|_| !self.wants_tour).unwrap_or_default();
        let way_back = view
            .has_log()
            .then(|| format!("Cost {}. To go on: crab --resume {}", view.cost(), view.id));
        Leftovers {
            draft,
            saving: self.link.send(&view.id, prompt.save(kept)),
            way_back: way_back.into_iter().chain(in_all).chain(tasks).collect(),
        }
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
    pub fn on_event(&mut self, Event { session, kind }: Event) -> bool {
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
        if let Some((request, reply)) = reply
            && let Some(held) = self.link.take_reply(request, reply.is_err())
        {
            let effect = self.on_reply(reply).and(held);
            self.carry_out(None, effect);
        }
        // An overlay that was about one session must not act on another.
        self.overlay.take_if(|it| self.panes.view.id != shown && !matches!(it.kind, Kind::Race(_)));
        !is_unseen
    }

    /// Carries out an effect for a session, or else for the one that shows.
    pub fn carry_out(&mut self, session: Option<&SessionId>, effect: Effect) {
        let next = match effect {
            Effect::None => return,
            Effect::All(effects) => {
                return effects.into_iter().for_each(|it| self.carry_out(session, it));
            }
            Effect::Request(op) if session.is_none() && self.link.is_opening() => {
                return self.link.hold(Effect::Request(op));
            }
            Effect::Request(op) => self.request(session.unwrap_or(&self.panes.view.id).clone(), op),
            Effect::RequestAbout(other, op) => self.request(other, op),
            open @ Effect::Open { .. } if self.link.is_opening() => return self.link.hold(open),
            Effect::Open { about, op, then } => {
                self.link.open(about.as_ref().unwrap_or(&self.panes.view.id), op, *then);
                self.panes.roster.way_back = None;
                self.draft_at_opening = Some(self.panes.prompt.editor.unfolded());
                Effect::Focus(Pane::Conversation)
            }
            Effect::Switch(session) => self.panes.show_session(&session),
            Effect::Quit => {
                self.ask_before_quitting().map_or(Effect::Terminal(TerminalJob::Quit), Effect::from)
            }
            Effect::Act(action) => self.act(action),
            Effect::Command(action, argument) => {
                commands::run_command(action, &argument, &self.situation())
            }
            Effect::Focus(pane) => return self.panes.set_focus(pane),
            Effect::Show(overlay) => return self.overlay = Some(*overlay),
            Effect::Flash(text) => return self.flash = text,
            Effect::Notice(notice) => {
                return self.panes.view_or_shown(session).conversation.notice(&notice);
            }
            Effect::GiveBack(texts) => return self.panes.give_back(session, texts),
            Effect::UseAppearance(loaded) => self.use_appearance(*loaded),
            Effect::Terminal(job) => return self.terminal_job = Some(job),
            Effect::ToggleMouse => self.mouse.toggle(),
            Effect::TakeTour => {
                self.wants_tour = true;
                Effect::Terminal(TerminalJob::Quit)
            }
            Effect::Background(job) => {
                let effects_out = self.effects_out.clone();
                let session = session.unwrap_or(&self.panes.view.id).clone();
                return drop(tokio::task::spawn_blocking(move || {
                    effects_out.send((Some(session), job())).ok()
                }));
            }
            Effect::ToView(deliver) => {
                self.panes.view_of(session.map(|id| &**id)).map(deliver).into()
            }
            Effect::ToBrowser(deliver) => deliver(&mut self.panes.browser),
            Effect::ToPrompt(deliver) => deliver(&mut self.panes.prompt),
        };
        self.carry_out(session, next);
    }

    /// Does what was waiting for the right moment. It is called after everything that happens.
    pub fn settle(&mut self) -> Option<TerminalJob> {
        let effect = self.panes.settle(self.overlay.is_some(), self.keys.last_press);
        self.carry_out(None, effect);
        if self.panes.roster.is_in_use(&self.panes.view) {
            let views = self.panes.roster.others.iter_mut().chain([&mut self.panes.view]);
            let counting: Vec<_> =
                views.map(|view| (view.id.clone(), view.count_lines())).collect();
            for (session, effect) in counting {
                self.carry_out(Some(&session), effect);
            }
        }
        if let Some(Overlay { kind: Kind::Race(board), .. }) = &mut self.overlay {
            board.update(self.panes.roster.racers(&self.panes.view), &self.panes.view.id);
        }
        self.terminal_job.take()
    }

    pub fn after_frame(&mut self) {
        self.is_only_prompt_stale = true;
        // On a small machine, all of this would hold up the first frame.
        if !std::mem::replace(&mut self.has_drawn, true) {
            self.panes.browser.start_listing();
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

    /// Returns the number of questions, less that of the sessions at work. It goes up when the user
    /// is wanted.
    pub fn calls_for_user(&self) -> isize {
        let weight = |view: &SessionView| match (&view.status.question, &view.status.agent_name) {
            (Some(_), _) => 1,
            (_, None) if view.is_busy() => -1,
            _ => 0,
        };
        self.panes.roster.others.iter().chain([&self.panes.view]).map(weight).sum()
    }

    /// Returns when the screen next changes by itself.
    pub fn next_tick(&self) -> Option<Instant> {
        let has_clock =
            matches!(self.overlay, Some(Overlay { kind: Kind::Race(_), .. })) && self.is_any_busy();
        let race_clock = has_clock.then(|| Instant::now() + Duration::from_secs(1));
        self.panes
            .next_tick(self.overlay.is_some(), self.keys.last_press)
            .into_iter()
            .chain(race_clock)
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

    fn situation(&self) -> Situation<'_> {
        let Panes { view, prompt, roster, browser, .. } = &self.panes;
        let keymap = &self.appearance.keymap;
        Situation {
            view,
            prompt,
            roster,
            list: &browser.list,
            place: &self.place,
            keymap,
            scope: self.scope(),
            is_demo: self.is_demo,
        }
    }

    fn act(&mut self, action: Action) -> Effect {
        match action {
            Action::Redraw => Effect::Terminal(TerminalJob::Redraw),
            Action::Suspend => Effect::lend_terminal(|| {
                Effect::Flash(
                    kill_current_process_group(Signal::TSTP).err().map(|error| error.to_string()),
                )
            }),
            Action::Quit if self.overlay.as_ref().is_some_and(|it| it.title == QUIT_TITLE) => {
                Effect::Terminal(TerminalJob::Quit)
            }
            Action::Quit if self.overlay.is_some() => Effect::Quit,
            _ => match self.overlay.take() {
                Some(overlay) => overlay.act(action),
                None => self.panes.act(action, &self.appearance.keymap),
            },
        }
    }

    fn request(&mut self, session: SessionId, op: Op) -> Effect {
        let Some(view) = self.panes.view_of(Some(&session)) else {
            self.link.send(&session, op);
            return Effect::None;
        };
        let mut remark = None;
        match &op {
            Op::Work(_)
            | Op::Deferred(_)
            | Op::Control(Control::SetMode(_) | Control::NextMode)
                if view.status.agent_name.is_some() =>
            {
                return Effect::flash(
                    "a subagent takes its orders from its parent; you can answer it or abort it",
                )
                .and(Effect::Request(op).unsent());
            }
            Op::Work(work) if view.is_busy() && work.as_typed().is_none() => {
                return Effect::flash(BUSY);
            }
            Op::Work(_) => {
                view.work_sent.insert(self.link.send(&session, op));
                return Effect::None;
            }
            Op::Deferred(
                Deferred::SetModel(_) | Deferred::SetEffort(_) | Deferred::Revert { .. },
            )
            | Op::Host(HostOp::Connect { .. }) => {
                remark =
                    view.is_busy().then(|| Effect::flash("it takes effect when this turn ends"))
            }
            // The next key may come before the status does, and must find these changed.
            Op::Control(Control::SetMode(mode)) => Arc::make_mut(&mut view.status).mode = *mode,
            Op::Control(Control::NextMode) => {
                Arc::make_mut(&mut view.status).mode = view.status.mode.next()
            }
            Op::Control(Control::Abort) => Arc::make_mut(&mut view.status).is_aborting = true,
            _ => {}
        }
        self.link.send(&session, op);
        remark.into()
    }

    fn on_reply(&mut self, reply: Result<Reply, String>) -> Effect {
        let Place { home, config, .. } = &self.place;
        let view = &self.panes.view;
        match reply {
            Ok(Reply::Done | Reply::Ended(_) | Reply::TooLate) => Effect::None,
            Ok(Reply::Opened(session)) => {
                let prompt = &mut self.panes.prompt;
                let is_typed =
                    self.draft_at_opening.take().is_some_and(|it| it != prompt.editor.unfolded());
                let typed = is_typed.then(|| prompt.take());
                let effect = self.panes.show_session(&session);
                self.panes.prompt.give_back(typed);
                effect
            }
            Ok(Reply::Started(sessions)) => {
                let started =
                    self.panes.roster.others.iter().filter(|view| sessions.contains(&view.id));
                let names =
                    first_few(&started.map(SessionView::name).collect::<Vec<_>>(), usize::MAX);
                let count = plural(sessions.len() as u64, "task");
                if sessions.len() > 1 {
                    self.panes.roster.race = sessions;
                }
                Effect::tell(format!("started {count}: {names}"))
            }
            Ok(Reply::Dropped(dropped)) => Effect::tell(dropped.describe()),
            Ok(Reply::Unlanded { session, name, loss }) => {
                tasks::offer_to_discard(session, &name, &loss).into()
            }
            Ok(Reply::Prefix(prefix)) => inspecting::context(view, &self.place.project, prefix),
            Ok(Reply::Deleted { account, typed }) => {
                self.panes.prompt.forget(|text| was_typed(text, &typed));
                Effect::flash(&account).and(Effect::tell(account))
            }
            Ok(Reply::Rules { rules, sandbox }) => {
                permissions::list(rules, sandbox, view.status.mode, config).into()
            }
            Ok(Reply::Servers(servers)) => {
                processes::servers(servers, view.trace.totals.calls > 0, &config.warnings).into()
            }
            Ok(Reply::Setup(inventory)) => setup::sheet(inventory).into(),
            Ok(Reply::LanguageServers { found, configured }) => {
                processes::language_servers(found, &configured).into()
            }
            Ok(Reply::NeedsModel) => connect::open(None),
            Ok(reply @ (Reply::Accounts(_) | Reply::Models { .. })) => {
                self.overlay.as_mut().map(|it| connect::offer(it, reply, &view.status, home)).into()
            }
            Err(text) => {
                // A preview may be covering the conversation.
                let flash = (self.panes.focus == Pane::Sessions).then(|| Effect::flash(&text));
                self.overlay
                    .take_if(|it| matches!(&it.kind, Kind::Race(board) if board.is_empty()));
                Effect::Notice(Notice { level: Level::Error, text }).and(flash)
            }
        }
    }

    fn ask_before_quitting(&self) -> Option<Overlay> {
        let mut working = self.panes.roster.with(&self.panes.view);
        working.retain(|view| {
            view.is_busy() && !view.status.is_aborting && view.status.agent_name.is_none()
        });
        let names = first_few(&working.iter().map(|view| view.name()).collect::<Vec<_>>(), 5);
        let items = vec![
            Item::new("Go on working", "", Effect::None),
            Item::new("Abort and quit", "", Effect::Terminal(TerminalJob::Quit)),
        ];
        let lead =
            format!("Still at work: {names}. All can be resumed later. Quitting again confirms.");
        (!working.is_empty()).then(|| Overlay::picker(QUIT_TITLE, items).with_lead(lead))
    }

    fn use_appearance(&mut self, loaded: Result<Appearance>) -> Effect {
        match loaded {
            Ok(appearance) => {
                self.panes.prompt.is_in_normal_mode = false;
                let earlier = std::mem::replace(&mut self.appearance, appearance);
                earlier
                    .is_outdated
                    .then(|| Effect::tell("the theme and the keys are taken up"))
                    .into()
            }
            Err(error) => {
                self.appearance.is_outdated = true;
                Effect::complain(error.context("the theme and the keys stay as they were"))
            }
        }
    }
}

impl View for Workbench {
    fn required_size(&mut self, available: Vec2) -> Vec2 {
        available
    }

    fn layout(&mut self, size: Vec2) {
        self.screen = Area::of(size);
        let (body, footer) = self.screen.split_bottom(FOOTER_ROWS);
        let prompt_area = self.panes.prompt.area;
        let effect = self.panes.layout(body, footer.split_bottom(1).1);
        self.is_only_prompt_stale &= self.panes.prompt.area == prompt_area;
        self.carry_out(None, effect);
        if let Some(overlay) = &mut self.overlay {
            overlay.layout(body);
        }
    }

    fn draw(&self, printer: &Printer) {
        let canvas = Canvas::new(printer, &self.appearance.theme);
        let (status_row, last_row) = self.screen.split_bottom(FOOTER_ROWS).1.split_top(1);
        let rest_of_last_row = if self.is_only_prompt_stale {
            let Panes { prompt, view, .. } = &self.panes;
            for it in [prompt.area, status_row, last_row] {
                canvas.at(it).clear();
            }
            prompt.draw(canvas, &view.status, view.conversation.text.has_more_below());
            last_row
        } else {
            canvas.clear_screen();
            self.panes.draw(canvas, self.overlay.is_none())
        };
        if let Some(overlay) = &self.overlay {
            overlay.draw(canvas);
        }
        self.mouse.draw(canvas);
        status::draw(canvas.at(status_row), &self.panes.view, &self.panes.roster, self.is_demo);
        let hints = Hints {
            panes: &self.panes,
            overlay: self.overlay.as_ref(),
            keymap: &self.appearance.keymap,
            scope: self.scope(),
            pending_keys: &self.keys.pending,
            held: self.run.held(),
            flash: self.flash.as_deref(),
        };
        hints.draw(canvas.at(rest_of_last_row));
    }
}
