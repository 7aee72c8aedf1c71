//! Lays the workbench out and draws it.

use cursive::{Printer, Vec2, View};

use super::Workbench;
use crate::tui::canvas::Canvas;
use crate::tui::highlight::code_marks;
use crate::tui::layout::{Area, Pane};
use crate::tui::theme::Role;

/// The status line and the hints.
const FOOTER_ROWS: usize = 2;
const SEARCH_LABEL: &str = " find › ";

impl View for Workbench {
    fn required_size(&mut self, available: Vec2) -> Vec2 {
        available
    }

    fn layout(&mut self, size: Vec2) {
        self.screen = Area::of(size);
        let (body, _) = self.screen.split_bottom(FOOTER_ROWS);
        self.panes = self.layout.arrange(body, self.focus, self.review_is_in_use());
        for &(pane, area) in &self.panes {
            if let Some(preview) = &mut self.preview {
                match pane {
                    Pane::Sessions => self.sessions.layout(area.inner()),
                    Pane::Conversation => preview.conversation.text.layout(area.inner()),
                    Pane::Trace => preview.trace.layout(area.inner()),
                    Pane::Review => preview.review.layout(area.inner()),
                }
                continue;
            }
            match pane {
                Pane::Sessions => self.sessions.layout(area.inner()),
                Pane::Conversation => {
                    for (at, language, code) in
                        self.conversation.layout(self.prompt.layout(area.inner()))
                    {
                        self.in_background(
                            move || (code_marks(&language, &code), code),
                            move |workbench, (marks, code)| {
                                workbench.conversation.color(at, &code, marks)
                            },
                        );
                    }
                }
                Pane::Trace => self.trace.layout(area.inner()),
                Pane::Review => self.review.layout(area.inner()),
            }
        }
        self.overlay.iter_mut().for_each(|overlay| overlay.layout(body));
        let width = self.search_field().width;
        self.reading.iter_mut().for_each(|reading| _ = reading.query.layout(width, 1));
    }

    fn draw(&self, printer: &Printer) {
        let canvas = Canvas::new(printer, &self.appearance.theme);
        canvas.clear_screen();
        self.panes.iter().for_each(|&(pane, area)| self.draw_pane(pane, canvas.at(area)));
        self.overlay.iter().for_each(|overlay| overlay.draw(canvas));
        self.drag.iter().for_each(|drag| drag.draw(canvas));
        let (status, hints) = self.screen.split_bottom(FOOTER_ROWS).1.split_top(1);
        self.draw_status(canvas.at(status));
        match self.reading.as_ref().filter(|reading| reading.searching_from.is_some()) {
            Some(reading) => {
                canvas.at(hints).print(0, 0, SEARCH_LABEL, Role::User);
                reading.query.draw(canvas.at(self.search_field()));
                self.draw_hints(canvas.at(hints.split_left(hints.width / 2).1));
            }
            None => self.draw_hints(canvas.at(hints)),
        }
    }
}

impl Workbench {
    /// Where the terminal's own cursor belongs, if text is being typed.
    pub fn cursor(&self) -> Option<Vec2> {
        match &self.overlay {
            Some(overlay) => overlay.cursor(),
            None if self.focus == Pane::Review => self.review.diff()?.comment_cursor(),
            None if self.focus == Pane::Sessions => self.sessions.cursor(),
            None if self.is_in_prompt() => Some(self.prompt.cursor()),
            None => {
                let (reading, field) = (self.reading.as_ref()?, self.search_field());
                reading.searching_from.map(|_| reading.query.cursor() + (field.x, field.y))
            }
        }
    }

    fn search_field(&self) -> Area {
        let row = self.screen.split_bottom(1).1;
        row.split_left(row.width / 2).0.split_left(SEARCH_LABEL.chars().count()).1
    }

    fn review_is_in_use(&self) -> bool {
        self.review.question.is_some()
            || (self.focus == Pane::Review && self.review.changes.is_some())
    }

    fn draw_pane(&self, pane: Pane, canvas: Canvas) {
        let is_focused = pane == self.focus && self.overlay.is_none();
        let role = match pane {
            Pane::Review if self.review.question.is_some() => Role::BorderWaiting,
            _ if is_focused => Role::BorderFocused,
            _ => Role::Border,
        };
        let frame = |title: &str| canvas.frame(title, role, is_focused);
        let (trace, review) = self
            .preview
            .as_ref()
            .map_or((&self.trace, &self.review), |preview| (&preview.trace, &preview.review));
        match (pane, &self.preview) {
            (Pane::Sessions, _) => self.sessions.draw(
                frame(&self.sessions.title()),
                is_focused,
                &self.session_id,
                &self.session_cost(),
            ),
            (Pane::Conversation, Some(preview)) => preview.conversation.text.draw(frame("Preview")),
            (Pane::Conversation, None) => {
                let inside = frame(if self.reading.is_some() {
                    "Conversation · transcript"
                } else {
                    "Conversation"
                });
                self.conversation.text.draw(inside);
                if self.conversation.text.paragraphs.is_empty() {
                    let welcome = format!(
                        "Working in {}. Say what you want done.",
                        self.project.root.file_name().unwrap_or_default().display()
                    );
                    canvas.at(self.conversation.text.area()).placeholder(&welcome);
                }
                self.prompt.draw(inside, self.conversation.text.has_more_below());
            }
            (Pane::Trace, preview) => trace.draw(
                frame(&if self.is_replayed || preview.is_some() {
                    trace.title()
                } else {
                    "Trace".into()
                }),
                is_focused,
                self.status.profile.as_deref().filter(|_| preview.is_none()),
            ),
            (Pane::Review, _) => review.draw(frame(&review.title()), is_focused),
        }
    }
}
