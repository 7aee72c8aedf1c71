//! Where the panes go, as a function of the terminal's size and the user's choices.

use anyhow::Result;
use cursive::Vec2;
use serde::{Deserialize, Serialize};

use crate::config::Home;
use crate::sys::write_private;

/// From this width on there is a column beside the conversation, and from the next one each side.
const WIDE: usize = 120;
const WIDEST: usize = 160;
const SIDE_WIDTH: usize = 40;
const SESSIONS_WIDTH: usize = 26;
const BROWSING_WIDTH: usize = 42;
const NARROWEST_CONVERSATION: usize = 30;
const LOWEST_PANE: usize = 4;

/// How the user has changed the usual layout.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Layout {
    #[serde(skip)]
    pub is_zoomed: bool,
    /// Never the conversation.
    pub hidden: Vec<Pane>,
    more_for_sessions: isize,
    more_for_side: isize,
    more_for_trace: isize,
}

/// What the panes have to show just now.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    /// The review pane is in use, and has about this many rows to show.
    pub review_rows: Option<usize>,
    pub has_several_agents: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Pane {
    Sessions,
    Conversation,
    Trace,
    Review,
}

/// Unlike cursive's `Rect`, it can be empty.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Area {
    pub x: usize,
    pub y: usize,
    pub width: usize,
    pub height: usize,
}

impl Pane {
    const ORDER: [Self; 4] = [Self::Sessions, Self::Conversation, Self::Trace, Self::Review];
}

impl Area {
    pub fn of(size: Vec2) -> Self {
        Self { x: 0, y: 0, width: size.x, height: size.y }
    }

    /// What is inside a border and its margin.
    pub fn inner(self) -> Self {
        let width = self.width.saturating_sub(4);
        let height = self.height.saturating_sub(2);
        Self { x: self.x + 2, y: self.y + 1, width, height }
    }

    pub fn contains(self, point: Vec2) -> bool {
        (self.x..self.x + self.width).contains(&point.x)
            && (self.y..self.y + self.height).contains(&point.y)
    }

    /// Where the nearest point inside is, from the top left corner.
    pub fn nearest(self, point: Vec2) -> Vec2 {
        point
            .saturating_sub((self.x, self.y))
            .or_min((self.width.saturating_sub(1), self.height.saturating_sub(1)))
    }

    pub fn split_top(self, height: usize) -> (Self, Self) {
        let height = height.min(self.height);
        (Self { height, ..self }, Self { y: self.y + height, height: self.height - height, ..self })
    }

    pub fn split_bottom(self, height: usize) -> (Self, Self) {
        self.split_top(self.height.saturating_sub(height))
    }

    pub fn split_left(self, width: usize) -> (Self, Self) {
        let width = width.min(self.width);
        (Self { width, ..self }, Self { x: self.x + width, width: self.width - width, ..self })
    }

    pub fn centred(self, width: usize, height: usize) -> Self {
        let width = width.min(self.width);
        let height = height.min(self.height);
        Self {
            x: self.x + (self.width - width) / 2,
            y: self.y + (self.height - height) / 2,
            width,
            height,
        }
    }
}

impl Layout {
    /// The panes that show. The focused one always does, and so does a review that is in use.
    pub fn arrange(&self, area: Area, focus: Pane, needs: Needs) -> Vec<(Pane, Area)> {
        let review_rows = needs.review_rows.filter(|_| focus != Pane::Sessions);
        let mut areas = [Area::default(); 4];
        let mut rest = area;
        if self.is_zoomed || area.width < WIDE {
            let is_short =
                |&rows: &usize| rows + 2 * LOWEST_PANE <= area.height && focus != Pane::Trace;
            let Some(rows) = review_rows.filter(is_short).filter(|_| !self.is_zoomed) else {
                return vec![(focus, area)];
            };
            let (conversation, review) = area.split_bottom(rows);
            return vec![(Pane::Conversation, conversation), (Pane::Review, review)];
        }
        let shows = |pane| pane == focus || !self.is_hidden(pane);
        let is_widest = area.width >= WIDEST;
        if is_widest && shows(Pane::Sessions) {
            let usual = if focus == Pane::Sessions { BROWSING_WIDTH } else { SESSIONS_WIDTH };
            let width =
                usual.saturating_add_signed(self.more_for_sessions).clamp(8, area.width / 2);
            (areas[Pane::Sessions as usize], rest) = area.split_left(width);
        }
        // A review grows under the conversation, so that no text changes its width.
        if let Some(rows) = review_rows {
            let most = area.height - self.height_above(area, 2);
            (rest, areas[Pane::Review as usize]) = rest.split_bottom(rows.min(most));
        }

        let lower = if is_widest || focus == Pane::Review && review_rows.is_none() {
            Some(Pane::Review).filter(|&pane| shows(pane))
        } else {
            let is_wanted = needs.has_several_agents || focus == Pane::Sessions;
            Some(Pane::Sessions).filter(|&pane| shows(pane) && is_wanted)
        };
        let mut width = 0;
        if shows(Pane::Trace) || lower.is_some() {
            let usual =
                if is_widest { area.width * 3 / 10 } else { SIDE_WIDTH + (area.width - WIDE) / 4 };
            let wanted =
                usual.saturating_add_signed(self.more_for_side).max(NARROWEST_CONVERSATION);
            width = wanted.min(rest.width - NARROWEST_CONVERSATION);
        }
        let (conversation, side) = rest.split_left(rest.width - width);
        areas[Pane::Conversation as usize] = conversation;
        let lower = lower.filter(|&pane| pane != Pane::Review || review_rows.is_none());
        let trace_rows = match lower {
            _ if !shows(Pane::Trace) => 0,
            None => side.height,
            Some(Pane::Sessions) if focus != Pane::Trace && side.height < 20 => 0,
            Some(Pane::Sessions) => self.height_above(side, 2),
            Some(_) => self.height_above(side, 3),
        };
        let (trace, below) = side.split_top(trace_rows);
        areas[Pane::Trace as usize] = trace;
        match lower {
            Some(pane) => areas[pane as usize] = below,
            None if trace_rows == 0 => areas[Pane::Conversation as usize] = rest,
            None => {}
        }
        let panes = Pane::ORDER.into_iter().zip(areas);
        panes.filter(|(_, area)| area.width > 0 && area.height > 0).collect()
    }

    /// Returns the rows for the upper of two panes, which usually has so many fifths.
    fn height_above(&self, area: Area, fifths: usize) -> usize {
        let wanted = (area.height * fifths / 5).saturating_add_signed(self.more_for_trace);
        wanted.min(area.height.saturating_sub(LOWEST_PANE)).max(LOWEST_PANE.min(area.height / 2))
    }

    /// A file that cannot be read is as good as none, since only a few keys have made it.
    pub fn load(home: &Home) -> Self {
        let bytes = std::fs::read(home.layout_file()).unwrap_or_default();
        let mut layout: Self = serde_json::from_slice(&bytes).unwrap_or_default();
        layout.hidden.retain(|&pane| pane != Pane::Conversation);
        layout.widen(Pane::Sessions, 0);
        layout.widen(Pane::Trace, 0);
        layout.heighten(Pane::Trace, 0);
        layout
    }

    pub fn save(&self, home: &Home) -> Result<()> {
        write_private(&home.layout_file(), &serde_json::to_vec(self)?)
    }

    pub fn is_hidden(&self, pane: Pane) -> bool {
        self.hidden.contains(&pane)
    }

    /// The next pane that is not hidden, in either direction.
    pub fn step(&self, from: Pane, by: isize) -> Pane {
        let at = |steps: isize| {
            Pane::ORDER
                [(from as isize + by * steps).rem_euclid(Pane::ORDER.len() as isize) as usize]
        };
        (1..).map(at).find(|&pane| !self.is_hidden(pane)).unwrap_or(from)
    }

    pub fn widen(&mut self, pane: Pane, steps: isize) {
        let columns = steps * 4;
        match pane {
            Pane::Sessions => {
                self.more_for_sessions = (self.more_for_sessions + columns).clamp(-8, 40)
            }
            Pane::Conversation => self.widen(Pane::Trace, -steps),
            Pane::Trace | Pane::Review => {
                self.more_for_side = (self.more_for_side + columns).clamp(-32, 80)
            }
        }
    }

    pub fn heighten(&mut self, pane: Pane, steps: isize) {
        let rows = if pane == Pane::Review { -2 * steps } else { 2 * steps };
        self.more_for_trace = (self.more_for_trace + rows).clamp(-30, 30);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all_needs() -> Vec<Needs> {
        let rows = [None, Some(9), Some(usize::MAX / 2)];
        let with =
            |has_several_agents| rows.map(|review_rows| Needs { review_rows, has_several_agents });
        [with(false), with(true)].concat()
    }

    fn assert_fills(layout: &Layout, size: (usize, usize)) {
        for focus in Pane::ORDER {
            for needs in all_needs() {
                let panes = layout.arrange(Area::of(size.into()), focus, needs);
                let cells: usize = panes.iter().map(|(_, area)| area.width * area.height).sum();
                assert_eq!(cells, size.0 * size.1, "{size:?} {panes:?}");
                let shows = |wanted| panes.iter().any(|(pane, _)| *pane == wanted);
                assert!(shows(focus) && (size.0 < WIDE || shows(Pane::Conversation)), "{panes:?}");
            }
        }
    }

    #[test]
    fn however_they_are_hidden_or_resized_the_panes_fill_the_screen_and_show_the_focus() {
        for width in 0..260 {
            assert_fills(&Layout::default(), (width, 40));
        }
        for pane in Pane::ORDER {
            for steps in [-99, 99] {
                let hidden = [Pane::Trace, Pane::Sessions, Pane::Review][..pane as usize].into();
                let mut layout = Layout { hidden, ..Layout::default() };
                layout.widen(pane, steps);
                layout.heighten(pane, steps);
                for size in [(WIDE, 9), (WIDE, 40), (WIDEST, 9)] {
                    assert_fills(&layout, size);
                }
            }
        }
    }

    #[test]
    fn at_120_columns_the_conversation_has_76_a_review_all_and_a_question_its_own_rows() {
        for needs in all_needs() {
            let panes =
                Layout::default().arrange(Area::of((120, 34).into()), Pane::Conversation, needs);
            let area_of = |wanted| panes.iter().find(|(pane, _)| *pane == wanted).map(|it| it.1);
            assert_eq!(area_of(Pane::Conversation).unwrap().inner().width, 76);
            let review = area_of(Pane::Review).map(|area| (area.width, area.height));
            assert_eq!(review, needs.review_rows.map(|rows| (120, rows.min(21))));
        }
    }
}
