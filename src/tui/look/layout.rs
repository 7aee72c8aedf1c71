//! Where the panes go, as a function of the terminal's size and the user's choices.

use cursive::Vec2;

const WIDE: usize = 120;
const SESSIONS_WIDTH: usize = 26;
const BROWSING_WIDTH: usize = 42;
const NARROWEST_CONVERSATION: usize = 30;
const LOWEST_PANE: usize = 4;

/// How the user has changed the usual layout.
#[derive(Default)]
pub struct Layout {
    pub is_zoomed: bool,
    /// Never the conversation.
    pub hidden: Vec<Pane>,
    more_for_sessions: isize,
    more_for_side: isize,
    more_for_trace: isize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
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
    pub fn arrange(&self, area: Area, focus: Pane, review_is_in_use: bool) -> Vec<(Pane, Area)> {
        if self.is_zoomed || area.width < WIDE {
            return vec![(focus, area)];
        }
        let shows = |pane| {
            pane == focus || !self.is_hidden(pane) || (pane == Pane::Review && review_is_in_use)
        };
        let sessions_width = match focus {
            Pane::Sessions => BROWSING_WIDTH,
            _ => SESSIONS_WIDTH,
        }
        .saturating_add_signed(self.more_for_sessions)
        .min(area.width / 2);
        let most_for_side = area.width
            - NARROWEST_CONVERSATION
            - if focus == Pane::Sessions { sessions_width } else { 0 };
        let side_width = if shows(Pane::Trace) || shows(Pane::Review) {
            (area.width * 3 / 10)
                .max(44)
                .saturating_add_signed(self.more_for_side)
                .max(NARROWEST_CONVERSATION)
        } else {
            0
        };
        let (left, side) = area.split_left(area.width - side_width.min(most_for_side));
        let has_room =
            focus == Pane::Sessions || left.width >= sessions_width + NARROWEST_CONVERSATION + 10;
        let (sessions, conversation) =
            left.split_left(if shows(Pane::Sessions) && has_room { sessions_width } else { 0 });
        let height_above = |fifths: usize| {
            let wanted = (area.height * fifths / 5).saturating_add_signed(self.more_for_trace);
            wanted
                .min(area.height.saturating_sub(LOWEST_PANE))
                .max(LOWEST_PANE.min(area.height / 2))
        };
        // A review that is in use grows under the conversation, so that no text changes its width.
        let (conversation, trace, review) = if review_is_in_use && focus != Pane::Sessions {
            let (above, review) = area.split_left(sessions.width).1.split_top(height_above(2));
            let (conversation, trace) =
                above.split_left(if shows(Pane::Trace) { conversation.width } else { above.width });
            (conversation, trace, review)
        } else {
            let (trace, review) = side.split_top(match (shows(Pane::Trace), shows(Pane::Review)) {
                (false, _) => 0,
                (_, false) => area.height,
                _ => height_above(3),
            });
            (conversation, trace, review)
        };
        let panes = Pane::ORDER.into_iter().zip([sessions, conversation, trace, review]);
        panes.filter(|(_, area)| area.width > 0 && area.height > 0).collect()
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

    #[test]
    fn the_panes_fill_the_screen_and_include_the_focused_one() {
        for (width, focus, pending) in (0..260)
            .flat_map(|w| Pane::ORDER.into_iter().flat_map(move |f| [(w, f, true), (w, f, false)]))
        {
            let panes = Layout::default().arrange(Area::of((width, 40).into()), focus, pending);
            assert_eq!(
                panes.iter().map(|(_, area)| area.width * area.height).sum::<usize>(),
                width * 40
            );
            assert!(panes.iter().any(|(pane, _)| *pane == focus), "{width} {focus:?}");
            assert!(pending || panes.len() == if width < WIDE { 1 } else { 4 });
        }
    }

    #[test]
    fn however_they_are_hidden_or_resized_the_panes_fill_the_screen() {
        for (pane, steps) in Pane::ORDER.into_iter().flat_map(|pane| [(pane, -99), (pane, 99)]) {
            let mut layout =
                Layout { hidden: vec![Pane::Trace, Pane::Sessions], ..Layout::default() };
            layout.hidden.truncate(pane as usize);
            layout.widen(pane, steps);
            layout.heighten(pane, steps);
            for (focus, pending) in
                Pane::ORDER.into_iter().flat_map(|focus| [(focus, true), (focus, false)])
            {
                let panes = layout.arrange(Area::of((WIDE, 9).into()), focus, pending);
                assert_eq!(
                    panes.iter().map(|(_, area)| area.width * area.height).sum::<usize>(),
                    WIDE * 9
                );
                assert!(
                    [focus, Pane::Conversation]
                        .iter()
                        .all(|wanted| panes.iter().any(|(pane, _)| pane == wanted))
                );
            }
        }
    }

    #[test]
    fn a_pending_review_has_room_for_code_and_changes_no_other_width() {
        let widths = |is_pending| {
            let panes = Layout::default().arrange(
                Area::of((120, 40).into()),
                Pane::Conversation,
                is_pending,
            );
            panes.iter().map(|(_, area)| area.width).collect::<Vec<_>>()
        };
        assert_eq!([widths(false), widths(true)], [[26, 50, 44, 44], [26, 50, 44, 94]]);
    }
}
