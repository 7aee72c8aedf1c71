//! Lays the panes out and draws them.

use cursive::Vec2;

use super::Panes;
use crate::text::wrap;
use crate::tui::effect::Effect;
use crate::tui::look::{Area, Canvas, Pane, Role};

const SEARCH_LABEL: &str = " find › ";

impl Panes {
    pub fn layout(&mut self, body: Area, last_row: Area) -> Effect {
        self.was_drawn_deaf = self.is_deaf();
        let review = &self.view.review;
        let has_question = review.question.is_some();
        let review_is_in_use = has_question || (self.focus == Pane::Review && review.has_changes());
        self.arrangement.place(body, last_row, self.focus, review_is_in_use);
        let words = &self.view.progress.closing_words;
        if has_question && !words.is_empty() {
            self.arrangement.make_room_for(words);
        }
        let mut coloring = Effect::None;
        for (pane, area) in self.arrangement.areas.clone() {
            let inside = area.inner();
            match (pane, &mut self.browser.preview) {
                (Pane::Sessions, _) => self.browser.list.layout(inside),
                (Pane::Conversation, Some(preview)) => preview.conversation.text.layout(inside),
                (Pane::Conversation, None) => {
                    let above_prompt = self.prompt.layout(inside, &self.view.status);
                    coloring = self.view.layout_conversation(above_prompt);
                }
                (Pane::Trace, _) => self.on_screen().trace.layout(inside),
                (Pane::Review, _) => self.on_screen().review.layout(inside),
            }
        }
        let width = self.search_field().width;
        if let Some(reading) = &mut self.view.reading {
            reading.query.layout(width, 1);
        }
        coloring
    }

    /// Returns what is left of the last row.
    pub fn draw(&self, canvas: Canvas, has_keys: bool) -> Area {
        for &(pane, area) in &self.arrangement.areas {
            self.draw_pane(pane, canvas.at(area), has_keys && pane == self.focus);
        }
        if self.arrangement.words_area.height > 0 {
            self.draw_closing_words(canvas.at(self.arrangement.words_area));
        }
        let last_row = self.arrangement.last_row;
        let Some(reading) = self.view.reading.as_ref().filter(|it| it.is_searching()) else {
            return last_row;
        };
        canvas.at(last_row).print(0, 0, SEARCH_LABEL, Role::User);
        reading.query.draw(canvas.at(self.search_field()));
        last_row.split_left(last_row.width / 2).1
    }

    pub fn cursor(&self) -> Option<Vec2> {
        match (self.focus, &self.view.reading) {
            (_, Some(reading)) => {
                let field = self.search_field();
                reading.is_searching().then(|| reading.query.cursor() + (field.x, field.y))
            }
            (Pane::Conversation, _) => Some(self.prompt.cursor()),
            (Pane::Review, _) => self.view.review.diff()?.comment_cursor(),
            (Pane::Sessions, _) => self.browser.list.cursor(),
            (Pane::Trace, _) => None,
        }
    }

    fn draw_pane(&self, pane: Pane, canvas: Canvas, is_focused: bool) {
        let role = match pane {
            Pane::Review if self.view.review.question.is_some() => Role::BorderWaiting,
            _ if is_focused => Role::BorderFocused,
            _ => Role::Border,
        };
        let frame = |title: &str| canvas.frame(title, role, is_focused);
        let list = &self.browser.list;
        let view = self.browser.preview.as_ref().unwrap_or(&self.view);
        let text = &view.conversation.text;
        // Among several sessions, a pane says whose it is.
        let name = (self.roster.is_in_use(&self.view) && self.browser.preview.is_none())
            .then(|| view.name());
        match pane {
            Pane::Sessions => {
                list.draw(frame(&list.title()), is_focused, &self.view.id, &self.view.cost())
            }
            Pane::Conversation if self.browser.preview.is_some() => text.draw(frame("Preview")),
            Pane::Conversation => {
                let parts = [
                    Some("Conversation"),
                    name.as_deref(),
                    view.reading.as_ref().map(|_| "transcript"),
                ];
                let inside = frame(&parts.into_iter().flatten().collect::<Vec<_>>().join(" · "));
                text.draw(inside);
                if text.paragraphs.is_empty() {
                    let folder = view.status.root.file_name().unwrap_or_default().display();
                    canvas
                        .at(text.area())
                        .placeholder(&format!("Working in {folder}. Say what you want done."));
                }
                self.prompt.draw(inside, &view.status, text.has_more_below());
            }
            Pane::Trace => {
                let title = if view.is_replayed { view.trace.title() } else { "Trace".into() };
                view.trace.draw(frame(&title), is_focused, view.status.model.as_deref())
            }
            Pane::Review => {
                let owner = name.map(|name| format!("{name} · ")).unwrap_or_default();
                view.review.draw(frame(&(owner + &view.review.title())), is_focused)
            }
        }
    }

    fn draw_closing_words(&self, canvas: Canvas) {
        let words = &self.view.progress.closing_words;
        let rows: Vec<_> = wrap::rows(words, 0, canvas.area.inner().width).collect();
        let hidden = rows.len().saturating_sub(canvas.area.height);
        canvas.print(0, 0, if hidden > 0 { "…" } else { "" }, Role::Muted);
        for (y, row) in rows.into_iter().skip(hidden).enumerate() {
            canvas.print(2, y, &words[row], Role::Text);
        }
    }

    /// The field for a search of the transcript takes half of the screen's last row.
    fn search_field(&self) -> Area {
        let row = self.arrangement.last_row;
        let (half, _) = row.split_left(row.width / 2);
        half.split_left(SEARCH_LABEL.chars().count()).1
    }
}
