//! Lays the panes out and draws them.

use cursive::Vec2;

use super::Panes;
use crate::text::wrap;
use crate::tui::effect::Effect;
use crate::tui::look::{Area, Canvas, Needs, Pane, Role};

const SEARCH_LABEL: &str = " find › ";
const SHORTEST_PLACE: usize = 8;

impl Panes {
    pub fn layout(&mut self, body: Area, last_row: Area) -> Effect {
        self.was_drawn_deaf = self.is_deaf();
        let review = &mut self.view.review;
        let has_question = review.question.is_some();
        let is_in_use = has_question || (self.focus == Pane::Review && review.has_changes());
        let review_rows = is_in_use.then(|| review.rows_wanted(body));
        let needs = Needs { review_rows, has_several_agents: self.roster.is_in_use(&self.view) };
        self.arrangement.place(body, last_row, self.focus, needs);
        // The sessions may have taken some of the width that the question was wrapped for.
        if let Some(&(_, area)) = self.arrangement.areas.iter().find(|it| it.0 == Pane::Review)
            && is_in_use
        {
            let rows = self.view.review.rows_wanted(Area { width: area.width, ..body });
            let needs = Needs { review_rows: Some(rows), ..needs };
            self.arrangement.place(body, last_row, self.focus, needs);
        }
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
            Pane::Sessions => list.draw(frame(&list.title()), is_focused, &self.view.id),
            Pane::Conversation if self.browser.preview.is_some() => text.draw(frame("Preview")),
            Pane::Conversation => {
                let parts = [
                    Some("Conversation"),
                    name.as_deref(),
                    view.reading.as_ref().map(|_| "transcript"),
                ];
                let title = parts.into_iter().flatten().collect::<Vec<_>>().join(" · ");
                let inside = frame(&title);
                let room = canvas.area.width.saturating_sub(wrap::width(&title) + 8);
                if room >= SHORTEST_PLACE {
                    let place = format!(" {} ", wrap::clip(&view.place(), room));
                    canvas.print(
                        canvas.area.width - 1 - wrap::width(&place),
                        0,
                        &place,
                        Role::Text,
                    );
                }
                text.draw(inside);
                if text.paragraphs.is_empty() {
                    canvas.at(text.area()).placeholder("Say what you want done.");
                }
                self.prompt.draw(inside, &view.status, text.has_more_below());
            }
            Pane::Trace => {
                view.trace.draw(frame("Trace"), is_focused, view.status.model.as_deref())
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
