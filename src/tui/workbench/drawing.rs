//! Lays the workbench out and draws it: the panes, any overlay, and the footer.

use std::cell::RefCell;

use cursive::Vec2;

use super::Workbench;
use super::footer::hints::Hints;
use super::footer::status;
use crate::tui::look::{Area, Canvas, Sketch};

/// The status line and the hints take a row each.
const FOOTER_ROWS: usize = 2;

impl Workbench {
    pub fn layout(&mut self, size: Vec2) {
        self.screen = Area::of(size);
        self.appearance.theme.take_up_background();
        let (body, footer) = self.screen.split_bottom(FOOTER_ROWS);
        let effect = self.panes.layout(body, footer.split_bottom(1).1);
        self.carry_out(None, effect);
        if let Some(overlay) = &mut self.overlay {
            overlay.layout(body, &self.appearance.keymap);
        }
    }

    pub fn draw(&self, sketch: &RefCell<Sketch>) {
        let canvas = Canvas::new(sketch, &self.appearance.theme);
        let (status_row, _) = self.screen.split_bottom(FOOTER_ROWS).1.split_top(1);
        if canvas.theme.has_background() {
            canvas.clear();
        }
        let rest_of_last_row = self.panes.draw(canvas, self.overlay.is_none());
        if let Some(overlay) = &self.overlay {
            overlay.draw(canvas);
        }
        self.mouse.draw(canvas);
        status::draw(canvas.at(status_row), &self.panes, self.is_demo);
        let hints = Hints {
            panes: &self.panes,
            overlay: self.overlay.as_ref(),
            keymap: &self.appearance.keymap,
            scope: self.scope(),
            pending_keys: &self.keys.pending,
            held: self.run.held(),
            flash: self.flash.as_deref(),
        };
        hints.draw(canvas.at(rest_of_last_row));
    }
}
