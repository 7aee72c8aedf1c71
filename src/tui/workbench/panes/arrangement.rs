//! Where the panes are on the screen, and the keys that move, size and hide them.

use cursive::Vec2;

use crate::config::Home;
use crate::text::wrap;
use crate::tui::effect::{Effect, LatestJob};
use crate::tui::input::Action;
use crate::tui::look::{Area, Layout, Needs, Pane};

const SHOWN_BY: [(Pane, Action); 4] = [
    (Pane::Conversation, Action::Leave),
    (Pane::Sessions, Action::ShowSessions),
    (Pane::Trace, Action::ShowTrace),
    (Pane::Review, Action::ShowReview),
];

pub struct Arrangement {
    layout: Layout,
    home: Home,
    saving: LatestJob,
    pub(super) areas: Vec<(Pane, Area)>,
    /// Where a question hides the conversation, the model's last words go here.
    pub(super) words_area: Area,
    pub(super) last_row: Area,
}

/// What an action has done to the arrangement.
pub(super) enum Arranged {
    Resized,
    Focus(Pane),
    /// The pane with the focus has gone, and this action shows it again.
    Hidden {
        way_back: Option<Action>,
    },
}

impl Arrangement {
    pub fn load(home: &Home) -> Self {
        Self {
            layout: Layout::load(home),
            home: home.clone(),
            saving: LatestJob::default(),
            areas: Vec::new(),
            words_area: Area::default(),
            last_row: Area::default(),
        }
    }

    pub(super) fn layout(&self) -> Layout {
        let mut layout = self.layout.clone();
        layout.is_zoomed = false;
        layout
    }

    /// Keeps the user's choices for the next run, if they are no longer the `earlier` ones.
    pub(super) fn save_changes(&self, earlier: &Layout) -> Effect {
        let layout = self.layout();
        if layout == *earlier {
            return Effect::None;
        }
        let home = self.home.clone();
        self.saving.run(move || layout.save(&home).err().map(Effect::flash_error).into())
    }

    pub fn pane_at(&self, point: Vec2) -> Option<(Pane, Area)> {
        self.areas.iter().copied().find(|(_, area)| area.contains(point))
    }

    pub fn shows(&self, pane: Pane) -> bool {
        self.areas.iter().any(|(shown, _)| *shown == pane)
    }

    pub(super) fn unzoom(&mut self) {
        self.layout.is_zoomed = false;
    }

    pub(super) fn place(&mut self, body: Area, last_row: Area, focus: Pane, needs: Needs) {
        self.areas = self.layout.arrange(body, focus, needs);
        self.words_area = Area::default();
        self.last_row = last_row;
    }

    /// Does nothing unless the review pane is the only one that shows.
    pub(super) fn make_room_for(&mut self, words: &str) {
        let [(Pane::Review, area)] = &mut self.areas[..] else { return };
        let rows = wrap::rows(words, 0, area.inner().width).count();
        let (above, below) = area.split_top(rows.min(area.height / 7));
        self.words_area = above;
        *area = below;
    }

    /// Returns `None` unless the action is one that moves the focus or the panes.
    pub(super) fn act(&mut self, action: Action, focus: Pane) -> Option<Arranged> {
        if let Some(&(pane, _)) = SHOWN_BY.iter().find(|(_, shows)| *shows == action) {
            self.layout.hidden.retain(|&hidden| hidden != pane);
            return Some(Arranged::Focus(pane));
        }
        match action {
            Action::NextPane => return Some(Arranged::Focus(self.layout.step(focus, 1))),
            Action::PreviousPane => return Some(Arranged::Focus(self.layout.step(focus, -1))),
            Action::Zoom => self.layout.is_zoomed ^= true,
            Action::Hide if focus == Pane::Conversation => self.layout.hidden.clear(),
            Action::Hide => {
                self.layout.hidden.push(focus);
                let shown_by = SHOWN_BY.iter().find(|(pane, _)| *pane == focus);
                return Some(Arranged::Hidden { way_back: shown_by.map(|&(_, action)| action) });
            }
            Action::Wider => self.layout.widen(focus, 1),
            Action::Narrower => self.layout.widen(focus, -1),
            Action::Taller => self.layout.heighten(focus, 1),
            Action::Shorter => self.layout.heighten(focus, -1),
            _ => return None,
        }
        Some(Arranged::Resized)
    }
}
