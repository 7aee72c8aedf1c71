//! Quitting: the question before it, the end of all work, and what is left to say afterwards.

use super::Workbench;
use super::panes::Panes;
use crate::protocol::{Control, HostOp, RequestId};
use crate::remote::{Holder, Hosting};
use crate::text::first_few;
use crate::tui::effect::{Effect, TerminalJob};
use crate::tui::input::Action;
use crate::tui::overlay::{Overlay, OverlayPurpose};
use crate::tui::session::SessionView;

const GOES_ON: &str =
    "Work goes on in the background. `crab` joins it, and `crab stop --all` ends it.";

/// What is left of the workbench when it closes.
pub struct Leftovers {
    pub draft: Option<String>,
    /// This request keeps the draft for the next run.
    pub saving: RequestId,
    pub way_back: Vec<String>,
}

impl Workbench {
    /// Aborts the work of every session in this process. What was not sent comes back to its draft.
    pub fn stop_work(&mut self, is_by_signal: bool) {
        let unsent = self.link.give_up();
        self.carry_out(None, unsent);
        if is_by_signal {
            self.link.tell_hosts_here(HostOp::Interrupt);
        }
        for view in self.panes.roster.with(&self.panes.view).into_iter().filter(|it| it.is_here()) {
            self.link.send(&view.id, Control::TakeBack(usize::MAX));
            self.link.send(&view.id, Control::Abort);
        }
    }

    pub fn is_busy_here(&self) -> bool {
        self.panes.roster.with(&self.panes.view).iter().any(|view| view.is_here() && view.is_busy())
    }

    pub fn has_work_to_leave(&self) -> bool {
        let views = self.panes.roster.with(&self.panes.view);
        let has_work = views.iter().any(|view| view.is_here() && is_at_work(view));
        !self.is_demo && (has_work || self.link.is_starting_tasks())
    }

    /// Returns the request that has the host go on without the terminal.
    pub fn detach(&mut self) -> RequestId {
        self.link.tell_hosts_here(HostOp::Detach)
    }

    /// Has the hosts of these sessions keep their drafts and their half-made reviews.
    fn leave_unsent(&mut self, goes_on: impl Fn(&SessionView) -> bool) {
        let Panes { view: shown, prompt, roster, .. } = &mut self.panes;
        let shown_id = shown.id.clone();
        for view in roster.others.iter_mut().chain([shown]) {
            if !goes_on(view) || !is_at_work(view) {
                continue;
            }
            // The review may be answered elsewhere meanwhile, and the comments must outlast that.
            for text in view.review.typed_texts() {
                prompt.keep(text);
            }
            let mut unsent = view.review.take_unsent();
            let draft = if view.id == shown_id {
                prompt.take()
            } else {
                std::mem::take(&mut view.draft).unfolded()
            };
            unsent.texts.push(draft);
            unsent.texts.retain(|text| !text.trim().is_empty());
            self.link.send(&view.id, Control::KeepUnsent(unsent));
        }
    }

    /// Returns the sessions whose work quitting would cut short.
    pub(super) fn working_here(&self) -> Vec<&SessionView> {
        let mut working = self.panes.roster.with(&self.panes.view);
        working.retain(|view| {
            view.is_here()
                && view.is_busy()
                && !view.status.is_aborting
                && view.status.agent_name.is_none()
        });
        working
    }

    pub(super) fn ask_before_quitting(&self) -> Option<Overlay> {
        let working = self.working_here();
        if working.is_empty() {
            return None;
        }
        let names = first_few(&working.iter().map(|view| view.name()).collect::<Vec<_>>(), 5);
        let stop = Effect::Terminal(TerminalJob::Quit);
        let mut answers = vec![(Action::Reject, "Go on working", Effect::None)];
        if self.is_demo {
            answers.insert(0, (Action::Accept, "Stop it and quit", stop));
        } else {
            let leave = Effect::Terminal(TerminalJob::Leave);
            answers
                .insert(0, (Action::Accept, "Leave it running, for the next crab to join", leave));
            answers.insert(1, (Action::Quit, "Stop it and quit; it can be resumed", stop));
        }
        let question = Overlay::confirmation("Quit now?", answers);
        Some(
            question
                .with_lead(format!("Still at work: {names}."))
                .with_purpose(OverlayPurpose::Quit),
        )
    }

    /// `goes_on` says whether the hosts here are about to be detached.
    pub fn close(&mut self, goes_on: bool) -> Leftovers {
        let unsent = self.link.give_up();
        self.carry_out(None, unsent);
        let way_back = if goes_on { vec![GOES_ON.into()] } else { self.way_back() };
        self.leave_unsent(|view| if view.is_here() { goes_on } else { view.status.is_detached });
        for view in std::mem::take(&mut self.panes.roster.others) {
            // The roster will list these, so their drafts can wait there.
            let is_listed = view.status.task.is_some() || view.hosting != Hosting::Own;
            let text = view.draft.unfolded();
            if is_listed && view.has_log() && !text.trim().is_empty() {
                self.link
                    .send(&view.id, HostOp::SaveDraft { root: view.project().main_root, text });
            }
            self.panes.keep_typing_of(&view);
        }
        let Panes { view, prompt, .. } = &mut self.panes;
        let unsent = view.review.typed_texts().into_iter().chain(prompt.cleared.take());
        prompt.give_back(unsent);
        let draft = Some(prompt.take()).filter(|draft| !draft.trim().is_empty());
        let kept = draft.clone().filter(|_| !self.wants_tour).unwrap_or_default();
        let saving = self.link.send(&view.id, prompt.save(kept));
        Leftovers { draft, saving, way_back }
    }

    fn way_back(&self) -> Vec<String> {
        let Panes { view, roster, .. } = &self.panes;
        let mut lines = Vec::new();
        if view.has_log() && view.foreign.is_none() {
            lines.push(format!("Cost {}. To go on: crab --resume {}", view.cost(), view.id));
        }
        let total = roster.total(view);
        if total.calls > view.trace.totals.calls {
            lines.push(format!("With the other agents, it has cost {}.", total.cost_text()));
        }
        let own = roster.with(view).into_iter().filter(|view| view.hosting == Hosting::Own);
        let unlanded = own.filter(|view| !view.status.is_landed);
        let tasks = unlanded.filter_map(|view| view.status.task.as_ref());
        let mut names: Vec<&str> = tasks.map(|task| &*task.name).collect();
        for row in roster.unjoined(view).filter(|row| row.is_task) {
            if row.holder == Holder::Nobody && roster.foreign_name(&row.project).is_none() {
                names.push(&row.name);
            }
        }
        names.sort();
        names.dedup();
        if !names.is_empty() {
            let names = names.join(", ");
            lines.push(format!(
                "These tasks keep their work trees, for `crab land` or `crab drop`: {names}"
            ));
        }
        if roster.with(view).iter().any(|it| it.status.is_detached && it.status.is_at_work()) {
            lines.push(GOES_ON.into());
        }
        lines
    }
}

fn is_at_work(view: &SessionView) -> bool {
    view.is_busy() || view.status.is_at_work()
}
