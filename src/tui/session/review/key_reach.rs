//! What a key would do at the review pane, known before it acts.

use super::ReviewPane;
use crate::tui::input::Action;

/// How far the effect of a key at the pane would go.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeyReach {
    Unbound,
    /// It comes too soon after the pane has changed.
    Ignored,
    /// Going back to the bookmark undoes it.
    Undoable,
    /// It moves the focus, opens something or changes the panes.
    Elsewhere,
    /// It answers.
    Final,
}

impl ReviewPane {
    pub fn reach_of(&self, actions: &[Action]) -> KeyReach {
        use Action::*;
        let reach = |&action: &Action| match action {
            _ if action.distance(1).is_some() => KeyReach::Undoable,
            NextHunk | PreviousHunk | NextFile | PreviousFile | MoreContext | LessContext
            | SideBySide | Split | TakeBack | NextFinding => KeyReach::Undoable,
            // These spend money, or cannot be taken back.
            SecondReader | Update | SendBack | DropReviewed | Dismiss => KeyReach::Final,
            Accept | Reject | AcceptFile | RejectFile | AcceptAll | RejectAll | AcceptAlways
            | AllowForSession | AllowAlways | SendFailure | Choose => match self.diff() {
                _ if self.is_deaf() => KeyReach::Ignored,
                // What several actions come to is not worked out in advance.
                Some(diff) if actions.len() == 1 && !diff.is_ended_by(action) => KeyReach::Undoable,
                _ => KeyReach::Final,
            },
            _ => KeyReach::Elsewhere,
        };
        actions.iter().map(reach).max().unwrap_or(KeyReach::Unbound)
    }
}
