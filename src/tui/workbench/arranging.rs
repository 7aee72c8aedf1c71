//! Moves the focus, and hides, zooms and resizes the panes.

use super::Workbench;
use crate::tui::actions::Action;
use crate::tui::keymap::Scope;
use crate::tui::layout::Pane;

impl Workbench {
    /// Returns whether the action was one that moves the focus or the panes.
    pub(super) fn act_on_layout(&mut self, action: Action) -> bool {
        let mut show = |pane| {
            self.layout.hidden.retain(|&hidden| hidden != pane);
            self.set_focus(pane);
        };
        match action {
            Action::Leave => show(Pane::Conversation),
            Action::ShowSessions => show(Pane::Sessions),
            Action::ShowTrace => show(Pane::Trace),
            Action::ShowReview => show(Pane::Review),
            Action::NextPane
                if self.focus == Pane::Conversation && self.review.question.is_some() =>
            {
                self.set_focus(Pane::Review)
            }
            Action::NextPane => self.set_focus(self.layout.step(self.focus, 1)),
            Action::PreviousPane => self.set_focus(self.layout.step(self.focus, -1)),
            Action::Zoom => self.layout.is_zoomed ^= true,
            Action::Hide if self.focus == Pane::Conversation => self.layout.hidden.clear(),
            Action::Hide => {
                let way_back = [
                    (Pane::Sessions, Action::ShowSessions),
                    (Pane::Trace, Action::ShowTrace),
                    (Pane::Review, Action::ShowReview),
                ];
                let key = way_back
                    .iter()
                    .find(|(pane, _)| *pane == self.focus)
                    .and_then(|&(_, action)| self.appearance.keymap.key(Scope::Prompt, action));
                self.flash = key.map(|key| format!("{key} brings the pane back"));
                self.layout.hidden.push(self.focus);
                self.set_focus(Pane::Conversation);
            }
            Action::Wider | Action::Narrower => {
                self.layout.widen(self.focus, if action == Action::Wider { 1 } else { -1 })
            }
            Action::Taller | Action::Shorter => {
                self.layout.heighten(self.focus, if action == Action::Taller { 1 } else { -1 })
            }
            _ => return false,
        }
        true
    }
}
