//! The mouse: a click focuses and selects, the wheel scrolls what is under it, and a drag copies.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use crossterm::event::{MouseButton, MouseEvent, MouseEventKind};
use cursive::Vec2;

use super::overlay::Kind;
use super::{Errand, Workbench};
use crate::tui::actions::Action;
use crate::tui::canvas::Canvas;
use crate::tui::layout::{Area, Pane};
use crate::tui::widgets::{Scrollback, Spot};

/// From a press of the button until the next key or press.
pub struct Drag {
    /// What it stays within.
    area: Area,
    from: Vec2,
    to: Vec2,
    /// Where it began in the transcript, which is selected as text rather than as cells.
    spots: Option<Range<Spot>>,
    /// The text of the cells, as they were last drawn.
    cells: Mutex<String>,
}

impl Drag {
    pub fn draw(&self, canvas: Canvas) {
        if self.spots.is_none() && self.from != self.to {
            let mut ends = [self.from, self.to].map(|end| self.area.nearest(end));
            ends.sort_by_key(|end| (end.y, end.x));
            *self.cells.lock().unwrap_or_else(PoisonError::into_inner) =
                canvas.at(self.area).mark(ends[0], ends[1]);
        }
    }
}

impl Workbench {
    pub fn on_mouse(&mut self, event: MouseEvent) {
        let point = Vec2::new(event.column.into(), event.row.into());
        match event.kind {
            MouseEventKind::ScrollUp => self.turn_wheel(point, Action::ScrollUp),
            MouseEventKind::ScrollDown => self.turn_wheel(point, Action::ScrollDown),
            MouseEventKind::Down(MouseButton::Left) => self.start_drag(point),
            MouseEventKind::Drag(MouseButton::Left) => self.drag_to(point),
            MouseEventKind::Up(MouseButton::Left) => match &self.drag {
                Some(drag) if drag.from == drag.to => self.click(point),
                Some(Drag { spots: None, .. }) => self.errand = Some(Errand::CopyCells),
                Some(_) => {
                    let text = self.shown_transcript().marked_text();
                    self.copy(text);
                }
                None => {}
            },
            _ => {}
        }
    }

    pub fn selected_cells(&mut self) -> String {
        let cells =
            self.drag.take().and_then(|drag| drag.cells.into_inner().ok()).unwrap_or_default();
        self.report_copy(&cells);
        cells
    }

    pub(super) fn end_drag(&mut self) {
        if self.drag.take().is_some_and(|drag| drag.spots.is_some()) {
            self.shown_transcript().marked = None;
        }
    }

    fn pane_at(&self, point: Vec2) -> Option<(Pane, Area)> {
        self.panes.iter().copied().find(|(_, area)| area.contains(point))
    }

    fn shown_transcript(&mut self) -> &mut Scrollback {
        &mut self
            .preview
            .as_mut()
            .map_or(&mut self.conversation, |preview| &mut preview.conversation)
            .text
    }

    fn turn_wheel(&mut self, point: Vec2, action: Action) {
        match self.pane_at(point).map(|(pane, _)| pane) {
            _ if self.overlay.is_some() => self.act_in_overlay(action),
            Some(Pane::Conversation) => self.shown_transcript().act(action),
            Some(Pane::Sessions) => self.sessions.act(if action == Action::ScrollUp {
                Action::Up
            } else {
                Action::Down
            }),
            Some(Pane::Trace) => self
                .preview
                .as_mut()
                .map_or(&mut self.trace, |preview| &mut preview.trace)
                .act(action),
            Some(Pane::Review) => self
                .preview
                .as_mut()
                .map_or(&mut self.review, |preview| &mut preview.review)
                .scroll(action),
            None => {}
        }
    }

    fn start_drag(&mut self, point: Vec2) {
        self.end_drag();
        self.flash = None;
        let area = self
            .overlay
            .as_ref()
            .map(|overlay| overlay.area)
            .or(self.pane_at(point).map(|(_, area)| area));
        let is_in_transcript = self.overlay.is_none()
            && self.pane_at(point).is_some_and(|(pane, _)| pane == Pane::Conversation)
            && self.shown_transcript().area().contains(point);
        let spots = self.shown_transcript().spots_at(point).filter(|_| is_in_transcript);
        self.drag = area.map(|area| Drag {
            area: area.inner(),
            from: point,
            to: point,
            spots,
            cells: Mutex::default(),
        });
    }

    fn drag_to(&mut self, point: Vec2) {
        let Some(drag) = &mut self.drag else { return };
        drag.to = point;
        let Some(first) = drag.spots.clone() else { return };
        let text = self.shown_transcript();
        match text.area() {
            area if point.y < area.y => text.act(Action::Up),
            area if point.y >= area.y + area.height => text.act(Action::Down),
            _ => {}
        }
        text.marked =
            text.spots_at(point).map(|last| first.start.min(last.start)..first.end.max(last.end));
    }

    fn click(&mut self, point: Vec2) {
        let pressed = self.drag.take().and_then(|drag| drag.spots);
        if let Some(overlay) = &mut self.overlay {
            if let Kind::Picker(picker) = &mut overlay.kind
                && picker.select_at(point)
            {
                self.act_in_overlay(Action::Choose);
            }
            return;
        }
        let Some((pane, area)) = self.pane_at(point) else { return };
        let had_focus = self.focus == pane;
        let is_chosen = match pane {
            _ if self.preview.is_some() && pane != Pane::Sessions => false,
            Pane::Sessions => self.sessions.select_at(point),
            Pane::Trace => self.trace.select_row(point.y.saturating_sub(area.inner().y)),
            Pane::Conversation => {
                let item = pressed
                    .filter(|spots| !spots.is_empty())
                    .and_then(|spots| self.conversation.item_at(spots.start.0));
                item.into_iter().for_each(|item| self.conversation.toggle(Some(item)));
                false
            }
            Pane::Review => false,
        };
        self.set_focus(pane);
        if is_chosen && had_focus {
            self.act(Action::Choose);
        }
    }
}
