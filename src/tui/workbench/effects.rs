//! Carries out what the workbench's parts want done.

use std::sync::Arc;

use anyhow::Result;
use rustix::process::{Signal, kill_current_process_group};

use super::Workbench;
use super::link::ReplyTo;
use super::panes::Panes;
use crate::protocol::{BUSY, Control, Deferred, HostOp, Op, SessionId, Work};
use crate::remote::Hosting;
use crate::tui::commands::{self, Situation};
use crate::tui::effect::{Effect, TerminalJob};
use crate::tui::input::Action;
use crate::tui::look::{Appearance, Pane};
use crate::tui::overlay::OverlayPurpose;

impl Workbench {
    /// Carries out an effect for a session, or else for the one that shows.
    pub fn carry_out(&mut self, session: Option<&SessionId>, mut effect: Effect) {
        while !matches!(effect, Effect::None) {
            effect = self.carry_out_one(session, effect);
        }
    }

    /// Returns the effect that follows from it.
    fn carry_out_one(&mut self, session: Option<&SessionId>, effect: Effect) -> Effect {
        let own = |workbench: &Self| session.unwrap_or(&workbench.panes.view.id).clone();
        match effect {
            Effect::None => {}
            Effect::All(effects) => {
                for effect in effects {
                    self.carry_out(session, effect);
                }
            }
            Effect::Request { about: None, .. } if session.is_none() && self.link.is_opening() => {
                self.link.hold(effect)
            }
            Effect::Request { op, about, asker } => {
                let about = about.unwrap_or_else(|| own(self));
                return self.request(&about, op, ReplyTo { asker, session: own(self) });
            }
            Effect::Open { .. } if self.link.is_opening() => self.link.hold(effect),
            Effect::Open { about, op, then } => {
                let shown = &self.panes.view.id;
                let draft = self.panes.prompt.editor.unfolded();
                self.link.open(about.as_ref().unwrap_or(shown), op, shown.clone(), *then, draft);
                self.panes.roster.way_back = None;
                self.panes.set_focus(Pane::Conversation);
            }
            Effect::Switch(session) => return self.panes.show_session(&session),
            Effect::Quit => match self.ask_before_quitting() {
                Some(question) => self.overlay = Some(question),
                None => self.terminal_job = Some(TerminalJob::Quit),
            },
            Effect::Act(action) => return self.act(action),
            Effect::Command(action, argument) => {
                return commands::run_command(action, &argument, &self.situation());
            }
            Effect::OnTask(action, task) => {
                if action != Action::Drop {
                    self.panes.roster.attended.insert(task.clone());
                }
                self.panes.question_focus.is_expected = action == Action::Land;
                return commands::tasks::act_on(action, task, &self.situation());
            }
            Effect::Focus(pane) => self.panes.set_focus(pane),
            Effect::Show(overlay) => self.overlay = Some(*overlay),
            Effect::Flash(text) => self.flash = text,
            Effect::Notice(notice) => {
                self.panes.view_or_shown(session).conversation.notice(&notice)
            }
            Effect::GiveBack(texts) => self.panes.give_back(session, texts),
            Effect::UseAppearance(loaded) => return self.use_appearance(*loaded),
            Effect::Terminal(job) => self.terminal_job = Some(job),
            Effect::ToggleMouse => return self.mouse.toggle(),
            Effect::TakeTour => {
                self.wants_tour = true;
                self.terminal_job = Some(TerminalJob::Quit);
            }
            Effect::Background(job) => {
                let effects_out = self.effects_out.clone();
                let session = own(self);
                tokio::task::spawn_blocking(move || effects_out.send((Some(session), job())).ok());
            }
            Effect::ToView(message) => {
                if let Some(view) = self.panes.view_of(session.map(String::as_str)) {
                    return view.on_message(message);
                }
            }
            Effect::ToBrowser(message) => return self.panes.browser.on_message(message),
            Effect::ToPrompt(message) => return self.panes.prompt.on_message(message),
        }
        Effect::None
    }

    fn request(&mut self, about: &str, op: Op, reply_to: ReplyTo) -> Effect {
        let Some(view) = self.panes.view_of(Some(about)) else {
            self.link.ask(about, op, reply_to);
            return Effect::None;
        };
        // The host that opens it again does not know the mode that the user sees.
        if view.hosting == Hosting::Resting && op.reopens() {
            self.link.send(about, Control::SetMode(view.status.mode));
        }
        let mut remark = Effect::None;
        match &op {
            Op::Work(_)
            | Op::Deferred(_)
            | Op::Control(Control::SetMode(_) | Control::NextMode)
                if view.status.agent_name.is_some() =>
            {
                let why =
                    "a subagent takes its orders from its parent; you can answer it or abort it";
                return Effect::flash(why).and(Effect::request(op).unsent());
            }
            Op::Work(work) if view.is_busy() && work.as_typed().is_none() => {
                return Effect::flash(BUSY);
            }
            Op::Work(work) => {
                let opens_review = matches!(work, Work::Commit { .. } | Work::Restore(_));
                view.work_sent.insert(self.link.ask(about, op, reply_to));
                if about == self.panes.view.id {
                    self.panes.question_focus.is_expected = opens_review;
                }
                return Effect::None;
            }
            Op::Deferred(
                Deferred::SetModel(_) | Deferred::SetEffort(_) | Deferred::Revert { .. },
            )
            | Op::Host(HostOp::Connect { .. })
                if view.is_busy() =>
            {
                remark = Effect::flash("it takes effect when this turn ends");
            }
            // The next key may come before the status does, and must find these changed.
            Op::Control(Control::SetMode(mode)) => Arc::make_mut(&mut view.status).mode = *mode,
            Op::Control(Control::NextMode) => {
                Arc::make_mut(&mut view.status).mode = view.status.mode.next();
            }
            Op::Control(Control::Abort) => Arc::make_mut(&mut view.status).is_aborting = true,
            _ => {}
        }
        self.link.ask(about, op, reply_to);
        remark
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
        let purpose = self.overlay.as_ref().map(|overlay| overlay.purpose);
        match action {
            Action::Redraw => Effect::Terminal(TerminalJob::Redraw),
            Action::Suspend => Effect::lend_terminal(|| {
                Effect::Flash(
                    kill_current_process_group(Signal::TSTP).err().map(|error| error.to_string()),
                )
            }),
            Action::Quit if purpose == Some(OverlayPurpose::Quit) => {
                Effect::Terminal(TerminalJob::Quit)
            }
            Action::Quit if self.overlay.is_some() => Effect::Quit,
            _ => match self.overlay.take() {
                Some(overlay) => overlay.act(action),
                None => self.panes.act(action, &self.appearance.keymap),
            },
        }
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
