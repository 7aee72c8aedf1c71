//! The workbench as cursive's root view: the panes, any overlay, and the footer.

use cursive::{Printer, Vec2, View};

use super::Workbench;
use super::footer::hints::Hints;
use super::footer::status;
use super::panes::Panes;
use crate::tui::look::{Area, Canvas};

/// The status line and the hints take a row each.
const FOOTER_ROWS: usize = 2;

impl View for Workbench {
    fn required_size(&mut self, available: Vec2) -> Vec2 {
        available
    }

    fn layout(&mut self, size: Vec2) {
        self.screen = Area::of(size);
        self.appearance.theme.take_up_background();
        let (body, footer) = self.screen.split_bottom(FOOTER_ROWS);
        let prompt_area = self.panes.prompt.area;
        let effect = self.panes.layout(body, footer.split_bottom(1).1);
        self.is_only_prompt_stale &= self.panes.prompt.area == prompt_area;
        self.carry_out(None, effect);
        if let Some(overlay) = &mut self.overlay {
            overlay.layout(body, &self.appearance.keymap);
        }
    }

    fn draw(&self, printer: &Printer) {
        let canvas = Canvas::new(printer, &self.appearance.theme);
        let (status_row, last_row) = self.screen.split_bottom(FOOTER_ROWS).1.split_top(1);
        let rest_of_last_row = if self.is_only_prompt_stale {
            let Panes { prompt, view, .. } = &self.panes;
            for it in [prompt.area, status_row, last_row] {
                canvas.at(it).clear();
            }
            prompt.draw(canvas, &view.status, view.conversation.text.has_more_below());
            last_row
        } else {
            canvas.clear_screen();
            self.panes.draw(canvas, self.overlay.is_none())
        };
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
