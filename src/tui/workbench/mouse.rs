//! The mouse: a click focuses and selects, the wheel scrolls what is under it, and a drag copies.

use std::ops::Range;
use std::sync::Mutex;

use cursive::Vec2;
use terminput::{MouseButton, MouseEvent, MouseEventKind, ScrollDirection};

use super::panes::Panes;
use crate::sys::lock;
use crate::tui::effect::{Effect, TerminalJob};
use crate::tui::input::Action;
use crate::tui::look::{Area, Canvas, Pane};
use crate::tui::overlay::{Overlay, OverlayContent};
use crate::tui::session::copy;
use crate::tui::widgets::{Scrollback, Spot};

pub struct Mouse {
    /// Otherwise the mouse is left to the terminal.
    pub is_wanted: bool,
    drag: Option<Drag>,
}

/// A drag lasts from a press of the button until the next key or press.
struct Drag {
    /// It stays within this area.
    area: Area,
    from: Vec2,
    to: Vec2,
    /// It began here in the transcript, which is selected as text rather than as cells.
    spots: Option<Range<Spot>>,
    /// This is the text of the cells, as they were last drawn.
    cells: Mutex<String>,
}

impl Mouse {
    pub fn new(is_wanted: bool) -> Self {
        Self { is_wanted, drag: None }
    }

    pub(super) fn toggle(&mut self) -> Effect {
        self.is_wanted ^= true;
        Effect::flash(if self.is_wanted {
            "crab has the mouse"
        } else {
            "the terminal has the mouse"
        })
    }

    pub(super) fn on_event(
        &mut self,
        event: MouseEvent,
        panes: &mut Panes,
        overlay: Option<&mut Overlay>,
    ) -> Effect {
        let point = Vec2::new(event.column.into(), event.row.into());
        let wheel = match event.kind {
            MouseEventKind::Scroll(ScrollDirection::Up) => Some(Action::ScrollUp),
            MouseEventKind::Scroll(ScrollDirection::Down) => Some(Action::ScrollDown),
            _ => None,
        };
        match event.kind {
            _ if let Some(wheel) = wheel.filter(|_| overlay.is_some()) => Effect::Act(wheel),
            _ if let Some(wheel) = wheel => {
                panes.scroll_at(point, wheel);
                Effect::None
            }
            MouseEventKind::Down(MouseButton::Left) => {
                self.start_drag(point, panes, overlay.map(|overlay| overlay.area));
                Effect::Flash(None)
            }
            MouseEventKind::Drag(MouseButton::Left) => {
                self.drag_to(point, transcript(panes));
                Effect::None
            }
            MouseEventKind::Up(MouseButton::Left) => {
                match self.drag.take_if(|drag| drag.from == drag.to) {
                    Some(_) if let Some(overlay) = overlay => match &mut overlay.content {
                        OverlayContent::Picker(picker) => {
                            picker.select_at(point).then_some(Effect::Act(Action::Choose)).into()
                        }
                        _ => Effect::None,
                    },
                    Some(click) => panes
                        .click(point, click.spots.filter(|it| !it.is_empty()).map(|it| it.start.0)),
                    None => match &self.drag {
                        Some(Drag { spots: None, .. }) => Effect::Terminal(TerminalJob::CopyCells),
                        Some(_) => copy(transcript(panes).marked_text()),
                        None => Effect::None,
                    },
                }
            }
            _ => Effect::None,
        }
    }

    pub(super) fn take_cells(&mut self) -> String {
        self.drag.take().and_then(|drag| drag.cells.into_inner().ok()).unwrap_or_default()
    }

    pub(super) fn end_drag(&mut self, panes: &mut Panes) {
        if self.drag.take().is_some_and(|drag| drag.spots.is_some()) {
            transcript(panes).marked = None;
        }
    }

    pub(super) fn draw(&self, canvas: Canvas) {
        if let Some(drag) =
            self.drag.as_ref().filter(|drag| drag.spots.is_none() && drag.from != drag.to)
        {
            let mut ends = [drag.from, drag.to].map(|end| drag.area.nearest(end));
            ends.sort_by_key(|end| (end.y, end.x));
            *lock(&drag.cells) = canvas.at(drag.area).mark(ends[0], ends[1]);
        }
    }

    fn start_drag(&mut self, point: Vec2, panes: &mut Panes, overlay: Option<Area>) {
        self.end_drag(panes);
        let (pane, area) = panes.arrangement.pane_at(point).unzip();
        let text = transcript(panes);
        let is_in_transcript =
            overlay.is_none() && pane == Some(Pane::Conversation) && text.area().contains(point);
        let spots = text.spots_at(point).filter(|_| is_in_transcript);
        let start = |area: Area| Drag {
            area: area.inner(),
            from: point,
            to: point,
            spots,
            cells: Mutex::default(),
        };
        self.drag = overlay.or(area).map(start);
    }

    fn drag_to(&mut self, point: Vec2, text: &mut Scrollback) {
        let Some(drag) = &mut self.drag else { return };
        drag.to = point;
        let Some(first) = &drag.spots else { return };
        match text.area() {
            area if point.y < area.y => text.act(Action::Up),
            area if point.y >= area.y + area.height => text.act(Action::Down),
            _ => {}
        }
        text.marked =
            text.spots_at(point).map(|last| first.start.min(last.start)..first.end.max(last.end));
    }
}

fn transcript(panes: &mut Panes) -> &mut Scrollback {
    &mut panes.on_screen().conversation.text
}
