//! The prompt under the conversation: the draft, earlier prompts, and those that wait their turn.

use std::collections::{HashSet, VecDeque};

use cursive::Vec2;

use super::Completion;
use crate::text::{excerpt, wrap};
use crate::tui::actions::Action;
use crate::tui::canvas::Canvas;
use crate::tui::layout::Area;
use crate::tui::theme::Role;
use crate::tui::widgets::Editor;
use crate::workspace::as_command;

const MOST_ROWS: usize = 10;
const MOST_WAITING_ROWS: usize = 5;

#[derive(Default)]
pub struct PromptBox {
    pub editor: Editor,
    /// Sent while a turn was running.
    pub queue: VecDeque<Outgoing>,
    /// The commands that run in the background.
    pub jobs: Vec<String>,
    pub completion: Completion,
    /// In a modal keymap, letters move and cut.
    pub is_in_normal_mode: bool,
    /// What has been in the editor in this run, oldest first.
    pub taken: Vec<String>,
    history: Vec<String>,
    /// The place in `history` that shows, and the draft that it has displaced.
    recalled: Option<(usize, String)>,
    queue_area: Area,
    editor_area: Area,
}

pub enum Outgoing {
    Prompt(String),
    Shell(String),
}

impl Outgoing {
    pub fn as_typed(&self) -> String {
        match self {
            Self::Prompt(text) => as_prose(text),
            Self::Shell(line) => format!("!{line}"),
        }
    }
}

impl PromptBox {
    pub fn is_empty(&self) -> bool {
        self.editor.text().is_empty()
    }

    /// With its pastes unfolded, and meaning what it does now.
    pub fn draft(&self) -> String {
        let text = self.editor.unfolded();
        if is_prose(self.editor.text()) { as_prose(&text) } else { text }
    }

    /// Takes what shows out of the editor and into the history.
    pub fn take(&mut self) -> String {
        let text = self.draft();
        self.editor.replace(String::new());
        let displaced = self.recalled.take().map(|(_, displaced)| displaced);
        for text in displaced.iter().chain([&text]).filter(|text| !text.trim().is_empty()) {
            self.remember(text);
            self.taken.push(text.clone());
        }
        text
    }

    pub fn is_recalling(&self) -> bool {
        self.recalled.as_ref().is_some_and(|(at, _)| self.history[*at] == self.editor.text())
    }

    pub fn remember(&mut self, text: &str) {
        if !text.trim().is_empty() && self.history.last().is_none_or(|last| last != text) {
            self.history.push(text.into());
        }
    }

    pub fn forget(&mut self, is_unwanted: impl Fn(&str) -> bool) {
        self.recalled = None;
        self.history.retain(|text| !is_unwanted(text));
        self.taken.retain(|text| !is_unwanted(text));
    }

    /// Newest first, each once.
    pub fn history(&self) -> impl Iterator<Item = &String> {
        let mut seen = HashSet::new();
        self.history.iter().rev().filter(move |text| seen.insert(*text))
    }

    /// The draft that it displaces goes into the history.
    pub fn show(&mut self, text: String) {
        self.take();
        self.editor.replace(text);
    }

    /// Puts `unsent` and the queue back in the editor, ahead of the draft. Together they are prose.
    pub fn give_back(&mut self, unsent: Option<String>) {
        if unsent.is_some() || !self.queue.is_empty() {
            let texts =
                unsent.into_iter().chain(self.queue.drain(..).map(|queued| queued.as_typed()));
            let texts: Vec<String> =
                texts.chain([self.editor.text().into()]).filter(|text| !text.is_empty()).collect();
            self.editor.replace(if texts.len() > 1 {
                as_prose(&texts.join("\n"))
            } else {
                texts.concat()
            });
        }
    }

    pub fn act(&mut self, action: Action) {
        match action {
            Action::InsertMode => self.is_in_normal_mode = false,
            Action::NormalMode => {
                self.is_in_normal_mode = true;
                if !self.editor.is_at_line_start() {
                    self.editor.act(Action::CursorLeft);
                }
            }
            Action::Up | Action::Down if self.is_recalling() && self.editor.is_at_end() => {
                self.recall(action == Action::Up)
            }
            _ if self.editor.act(action) => {}
            Action::Up
                if self.is_empty()
                    && self.queue.iter().any(|queued| matches!(queued, Outgoing::Shell(_))) =>
            {
                self.editor
                    .replace(self.queue.pop_back().map(|last| last.as_typed()).unwrap_or_default())
            }
            Action::Up if !self.queue.is_empty() => self.give_back(None),
            Action::Up | Action::Down => self.recall(action == Action::Up),
            _ => {}
        }
    }

    fn recall(&mut self, earlier: bool) {
        let current = self.recalled.as_ref().map_or(self.history.len(), |(at, _)| *at);
        let Some(at) = current
            .checked_add_signed(if earlier { -1 } else { 1 })
            .filter(|&at| at <= self.history.len())
        else {
            return;
        };
        let draft = self.recalled.take().map_or_else(|| self.draft(), |(_, draft)| draft);
        self.editor.replace(self.history.get(at).unwrap_or(&draft).clone());
        self.recalled = (at < self.history.len()).then_some((at, draft));
    }

    /// Takes the bottom of `area`, and returns the rest.
    pub fn layout(&mut self, area: Area) -> Area {
        let rows =
            self.editor.layout(area.width.saturating_sub(2), (area.height / 2).clamp(1, MOST_ROWS));
        let (rest, editor_area) = area.split_bottom(rows);
        let rest = self.completion.layout(rest);
        let (rest, queue_area) = rest.split_bottom(
            (self.queue.len() + self.jobs.len()).min(MOST_WAITING_ROWS).min(area.height / 3) + 1,
        );
        (self.editor_area, self.queue_area) = (editor_area, queue_area);
        rest
    }

    pub fn cursor(&self) -> Vec2 {
        self.editor.cursor() + (self.editor_area.x + 2, self.editor_area.y)
    }

    pub fn draw(&self, canvas: Canvas, has_more_below: bool) {
        let queue = canvas.at(self.queue_area);
        queue.rule(0, ["─"; 3], Role::Border);
        if has_more_below {
            queue.print(1, 0, " ↓ more below ", Role::Warning);
        }
        let queued = self.queue.iter().map(|outgoing| ("queued", outgoing.as_typed()));
        for (y, (label, text)) in
            queued.chain(self.jobs.iter().map(|job| ("job", job.clone()))).enumerate()
        {
            let text = format!("{label}: {}", excerpt(&text, self.queue_area.width));
            queue.print(0, y + 1, &wrap::clip(&text, self.queue_area.width), Role::Muted);
        }
        if self.is_in_normal_mode {
            queue.print(self.queue_area.width.saturating_sub(9), 0, " normal ", Role::Key);
        }
        if let hidden @ 1.. =
            (self.queue.len() + self.jobs.len() + 1).saturating_sub(self.queue_area.height.max(1))
            && !has_more_below
        {
            queue.print(1, 0, &format!(" {hidden} more waiting "), Role::Muted);
        }
        self.completion.draw(canvas);
        canvas.at(self.editor_area).print(0, 0, "›", Role::User);
        self.editor.draw(canvas.at(self.editor_area.split_left(2).1));
    }
}

/// A prompt as it must be typed so as not to be taken for a command or a shell line.
pub fn as_prose(text: &str) -> String {
    format!("{}{text}", if is_prose(text) { "" } else { " " })
}

fn is_prose(typed: &str) -> bool {
    !typed.starts_with('!') && as_command(typed).is_none()
}
