//! Scrolling text of any length. Only the paragraphs in view are ever wrapped or drawn.

use std::ops::Range;

use cursive::Vec2;

use super::paragraph::Paragraph;
use crate::tui::input::Action;
use crate::tui::look::{Area, Canvas, Role};

/// A paragraph, and a byte in it.
pub type Spot = (usize, usize);

/// A paragraph, and a row of it, counting the gap above it as one.
type RowPosition = (usize, usize);

#[derive(Default)]
pub struct Scrollback {
    pub paragraphs: Vec<Paragraph>,
    /// A selection, or a search's match.
    pub marked: Option<Range<Spot>>,
    /// The paragraphs that have a bar in the margin.
    pub flagged: Range<usize>,
    /// The top row, as a paragraph and a byte in it, which holds across a resize. With none, the
    /// view follows the end.
    pub anchor: Option<(usize, Option<usize>)>,
    area: Area,
    visible: Vec<RowPosition>,
}

impl Scrollback {
    pub fn from_top(paragraphs: Vec<Paragraph>) -> Self {
        Self { paragraphs, anchor: Some((0, None)), ..Self::default() }
    }

    pub fn push(&mut self, paragraph: Paragraph) -> usize {
        self.paragraphs.push(paragraph);
        self.paragraphs.len() - 1
    }

    /// Returns the places of the new paragraphs.
    pub fn replace(&mut self, old: Range<usize>, new: Vec<Paragraph>) -> Range<usize> {
        let places = old.start..old.start + new.len();
        self.paragraphs.splice(old, new);
        self.visible.clear();
        places
    }

    /// A key may come between a change to the text and the next frame, so this lays it out first.
    pub fn visible_paragraphs(&mut self) -> Range<usize> {
        self.restore_layout();
        self.visible
            .first()
            .zip(self.visible.last())
            .map_or(0..0, |(first, last)| first.0..last.0 + 1)
    }

    pub fn shows_any_of(&self, paragraphs: &Range<usize>) -> bool {
        self.visible
            .iter()
            .any(|&(at, row)| paragraphs.contains(&at) && self.paragraphs[at].row(row).is_some())
    }

    pub fn truncate(&mut self, length: usize) {
        self.paragraphs.truncate(length);
        self.anchor = None;
        self.visible.clear();
        self.marked = None;
        self.flagged = 0..0;
    }

    pub fn scroll_to(&mut self, paragraph: usize) {
        self.anchor = Some((paragraph, None));
    }

    /// Scrolls only if `spot` is out of view, and then leaves a little room above it.
    pub fn reveal(&mut self, (paragraph, offset): Spot) {
        self.layout(self.area);
        let Some(place) = self.place_of(paragraph, Some(offset)) else { return };
        if !self.visible.contains(&place) {
            self.anchor = Some((paragraph, Some(offset)));
            self.scroll(-(self.area.height as isize / 4));
        }
    }

    /// Keeps the top row where it is, whatever grows below it.
    pub fn hold(&mut self) {
        self.restore_layout();
        self.anchor = self.visible.first().map(|&place| self.anchor_at(place));
    }

    /// The text under the nearest point in view, as the spots before and after it.
    pub fn spots_at(&self, point: Vec2) -> Option<Range<Spot>> {
        let point = self.area.nearest(point);
        let (&(paragraph, row), column) = match self.visible.get(point.y) {
            Some(place) => (place, point.x),
            None => (self.visible.last()?, usize::MAX),
        };
        let bytes = self.paragraphs[paragraph].bytes_at(row, column);
        Some((paragraph, bytes.start)..(paragraph, bytes.end))
    }

    /// As it was written: with neither gutters nor the breaks that wrapping made.
    pub fn marked_text(&self) -> Option<String> {
        let marked = self.marked.as_ref()?;
        let mut text = String::new();
        for at in marked.start.0..=marked.end.0 {
            let Some(paragraph) = self.paragraphs.get(at).filter(|paragraph| paragraph.shows())
            else {
                continue;
            };
            if at > marked.start.0 {
                text += if paragraph.has_gap_above { "\n\n" } else { "\n" };
            }
            let part = part_of(marked, at);
            let whole = paragraph.text();
            text +=
                &whole[whole.floor_char_boundary(part.start)..whole.floor_char_boundary(part.end)];
        }
        Some(text)
    }

    pub fn area(&self) -> Area {
        self.area
    }

    pub fn follow(&mut self) {
        self.anchor = None;
    }

    pub fn height_up_to(&mut self, width: usize, most: usize) -> usize {
        self.paragraphs
            .iter_mut()
            .take(most)
            .map(|paragraph| paragraph.height(width))
            .sum::<usize>()
            .min(most)
    }

    pub fn has_more_above(&self) -> bool {
        self.visible.first().is_some_and(|&(paragraph, row)| {
            row > 0 || self.paragraphs[..paragraph].iter().rev().any(Paragraph::shows)
        })
    }

    pub fn has_more_below(&self) -> bool {
        let Some(&(paragraph, row)) = self.visible.last() else { return false };
        self.paragraphs[paragraph].row(row + 1).is_some()
            || self.paragraphs[paragraph + 1..].iter().any(Paragraph::shows)
    }

    pub fn layout(&mut self, area: Area) {
        self.area = area;
        let top = self.anchor.and_then(|(paragraph, offset)| self.place_of(paragraph, offset));
        let mut visible: Vec<RowPosition> =
            std::iter::successors(top, |&place| self.below(place)).take(area.height).collect();
        if visible.len() < area.height {
            let last = self.above((self.paragraphs.len(), 0));
            visible =
                std::iter::successors(last, |&place| self.above(place)).take(area.height).collect();
            visible.reverse();
        }
        self.visible = visible;
    }

    pub fn act(&mut self, action: Action) {
        match action {
            Action::Top => self.scroll_to(0),
            Action::Bottom => self.follow(),
            _ => {
                if let Some(rows) = action.distance(self.area.height) {
                    self.scroll(rows);
                }
            }
        }
    }

    fn restore_layout(&mut self) {
        if self.visible.is_empty() && self.area.height > 0 {
            self.layout(self.area);
        }
    }

    fn scroll(&mut self, rows: isize) {
        self.layout(self.area);
        let top = self.visible.first().copied();
        let step =
            |&place: &RowPosition| if rows < 0 { self.above(place) } else { self.below(place) };
        let top = std::iter::successors(top, step).take(rows.unsigned_abs() + 1).last();
        self.anchor = top.map(|top| self.anchor_at(top));
        self.layout(self.area);
        if !self.has_more_below() {
            self.follow();
        }
    }

    fn anchor_at(&self, (paragraph, row): RowPosition) -> (usize, Option<usize>) {
        (paragraph, self.paragraphs[paragraph].row(row).map(|row| row.start))
    }

    pub fn draw(&self, canvas: Canvas) {
        let canvas = canvas.at(self.area);
        for (y, &(paragraph, row)) in self.visible.iter().enumerate() {
            let marked = self.marked.as_ref().map_or(0..0, |marked| part_of(marked, paragraph));
            self.paragraphs[paragraph].draw_marked_line(&canvas, y, row, marked);
            if self.flagged.contains(&paragraph)
                && (row > 0
                    || paragraph > self.flagged.start
                    || !self.paragraphs[paragraph].has_gap_above)
            {
                let margin = Area { x: self.area.x.saturating_sub(1), ..self.area };
                canvas.at(margin).print(0, y, "▌", Role::Key);
            }
        }
    }

    fn place_of(&mut self, index: usize, offset: Option<usize>) -> Option<RowPosition> {
        let paragraph = self.paragraphs.get_mut(index)?;
        if paragraph.height(self.area.width) == 0 {
            return self.below((index, 0));
        }
        Some((index, offset.map_or(0, |offset| paragraph.row_of(offset))))
    }

    fn below(&mut self, (index, row): RowPosition) -> Option<RowPosition> {
        let width = self.area.width;
        if row + 1 < self.paragraphs[index].height(width) {
            return Some((index, row + 1));
        }
        (index + 1..self.paragraphs.len())
            .find(|&next| self.paragraphs[next].height(width) > 0)
            .map(|next| (next, 0))
    }

    fn above(&mut self, (index, row): RowPosition) -> Option<RowPosition> {
        let width = self.area.width;
        let last_row_of = |earlier: usize| {
            Some((earlier, self.paragraphs[earlier].height(width).checked_sub(1)?))
        };
        row.checked_sub(1)
            .map(|row| (index, row))
            .or_else(|| (0..index).rev().find_map(last_row_of))
    }
}

fn part_of(marked: &Range<Spot>, paragraph: usize) -> Range<usize> {
    let within = |spot: Spot| spot.clamp((paragraph, 0), (paragraph, usize::MAX)).1;
    within(marked.start)..within(marked.end)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(scrollback: &mut Scrollback, width: usize) -> Vec<String> {
        scrollback.layout(Area { width, height: 2, ..Area::default() });
        let text = |&(index, row): &RowPosition| {
            let paragraph = &scrollback.paragraphs[index];
            paragraph.text()[paragraph.row(row).unwrap().clone()].trim().to_string()
        };
        scrollback.visible.iter().map(text).collect()
    }

    #[test]
    fn only_what_shows_is_wrapped() {
        let mut scrollback = Scrollback::default();
        scrollback
            .paragraphs
            .extend((0..10_000).map(|n| Paragraph::new(Role::Text, n.to_string())));
        assert_eq!(shown(&mut scrollback, 20), ["9998", "9999"]);
        assert!(
            scrollback.paragraphs.iter().filter(|paragraph| paragraph.row(0).is_some()).count()
                <= 3
        );
    }

    #[test]
    fn what_is_in_view_is_known_between_a_change_and_the_next_frame() {
        let paragraph = |text: &str| Paragraph::new(Role::Text, text);
        let mut scrollback = Scrollback::default();
        scrollback.paragraphs.extend(["a", "b", "c"].map(paragraph));
        shown(&mut scrollback, 5);
        scrollback.replace(3..3, vec![paragraph("d")]);
        assert_eq!(scrollback.visible_paragraphs(), 2..4);
    }

    #[test]
    fn a_scrolled_view_holds_its_place_through_new_text_and_a_resize() {
        let mut scrollback = Scrollback::default();
        scrollback.push(Paragraph::new(Role::Text, "aa bb cc dd ee ff gg hh"));
        assert_eq!(shown(&mut scrollback, 5), ["ee ff", "gg hh"]);
        scrollback.act(Action::Up);
        scrollback.paragraphs[0].write_at(23, "h ii");
        assert_eq!(shown(&mut scrollback, 5), ["cc dd", "ee ff"]);
        assert_eq!(shown(&mut scrollback, 2), ["cc", "dd"]);
        scrollback.act(Action::Bottom);
        assert_eq!(shown(&mut scrollback, 5), ["hhh", "ii"]);
    }
}
