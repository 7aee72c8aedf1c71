//! Quitting: the question before it, the end of all work, and what is left to say afterwards.

use super::Workbench;
use super::panes::Panes;
use crate::protocol::{Control, RequestId};
use crate::text::first_few;
use crate::tui::effect::{Effect, TerminalJob};
use crate::tui::overlay::{Overlay, OverlayPurpose};
use crate::tui::widgets::PickerItem;

/// What is left of the workbench when it closes.
pub struct Leftovers {
    pub draft: Option<String>,
    /// This request keeps the draft for the next run.
    pub saving: RequestId,
    pub way_back: Vec<String>,
}

impl Workbench {
    /// Aborts the work under way in every session. What was not sent comes back to its draft.
    pub fn stop_work(&mut self) {
        let unsent = self.link.give_up();
        self.carry_out(None, unsent);
        for view in self.panes.roster.with(&self.panes.view) {
            self.link.send(&view.id, Control::TakeBack(usize::MAX));
            self.link.send(&view.id, Control::Abort);
        }
    }

    pub(super) fn ask_before_quitting(&self) -> Option<Overlay> {
        let mut working = self.panes.roster.with(&self.panes.view);
        working.retain(|view| {
            view.is_busy() && !view.status.is_aborting && view.status.agent_name.is_none()
        });
        if working.is_empty() {
            return None;
        }
        let names = first_few(&working.iter().map(|view| view.name()).collect::<Vec<_>>(), 5);
        let items = vec![
            PickerItem::new("Go on working", "", Effect::None),
            PickerItem::new("Abort and quit", "", Effect::Terminal(TerminalJob::Quit)),
        ];
        let lead =
            format!("Still at work: {names}. All can be resumed later. Quitting again confirms.");
        Some(Overlay::picker("Quit now?", items).with_lead(lead).with_purpose(OverlayPurpose::Quit))
    }

    pub fn close(&mut self) -> Leftovers {
        let way_back = self.way_back();
        for view in std::mem::take(&mut self.panes.roster.others) {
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
        if view.has_log() {
            lines.push(format!("Cost {}. To go on: crab --resume {}", view.cost(), view.id));
        }
        let total = roster.total(view);
        if total.calls > view.trace.totals.calls {
            lines.push(format!("All the sessions of this run have cost {}.", total.cost_text()));
        }
        let tasks = roster.with(view).into_iter().filter_map(|view| view.status.task.as_ref());
        let mut names: Vec<&str> = tasks.map(|task| &*task.name).collect();
        names.sort();
        names.dedup();
        if !names.is_empty() {
            let names = names.join(", ");
            lines.push(format!(
                "These tasks keep their work trees, for `crab land` or `crab drop`: {names}"
            ));
        }
        lines
    }
}
