//! The prompt under the conversation: the draft, earlier prompts, and those that wait their turn.

mod completion;

use std::collections::HashSet;
use std::sync::Arc;

use cursive::Vec2;

use super::Place;
use super::commands::{connect, permissions};
use super::effect::Effect;
use super::input::Action;
use super::look::{Area, Canvas, Pane, Role};
use super::overlay::Overlay;
use super::session::ViewMessage;
use super::terminal::external;
use super::widgets::{Editor, PickerItem};
use crate::log::Timeline;
use crate::project::SavedPrompts;
use crate::protocol::{
    Control, HostOp, Invocation, MAX_PROMPT_BYTES, Prompt, Status, Work, as_prose, is_prose,
};
use crate::text::{as_command, excerpt, figures, wrap};
use completion::{Completion, CompletionMessage};

/// A search looks at this much of each earlier prompt.
const SEARCHED_LENGTH: usize = 500;
const MOST_ROWS: usize = 10;
const MOST_WAITING_ROWS: usize = 5;

pub struct PromptBox {
    pub editor: Editor,
    pub completion: Completion,
    /// In a modal keymap's normal mode, letters move and cut.
    pub is_in_normal_mode: bool,
    /// The last key cleared this draft, and quits if it is repeated.
    pub cleared: Option<String>,
    /// The last run left this draft.
    pub draft_at_start: String,
    /// These have been in the editor since the history was last saved, the oldest first.
    taken: Vec<String>,
    history: Vec<String>,
    /// This is the place in `history` that shows, and the draft that it has displaced.
    recalled: Option<(usize, String)>,
    queue_area: Area,
    /// This is all that it draws on.
    pub area: Area,
    editor_area: Area,
}

/// What other parts and background jobs tell the prompt box.
pub enum PromptMessage {
    /// A resumed session's prompts join the history.
    Remember(Arc<Timeline>),
    /// This text goes in the editor, and the draft that it displaces into the history.
    Show(String),
    /// The user's own editor has made this of the draft.
    Edited(String),
    Completion(CompletionMessage),
}

impl PromptBox {
    pub fn new(place: &Place) -> Self {
        let SavedPrompts { draft, history } = SavedPrompts::load(&place.project);
        Self {
            editor: Editor::default(),
            completion: Completion::new(place.clone()),
            is_in_normal_mode: false,
            cleared: None,
            draft_at_start: draft,
            taken: Vec::new(),
            history,
            recalled: None,
            queue_area: Area::default(),
            area: Area::default(),
            editor_area: Area::default(),
        }
    }

    /// Returns the request that keeps the new history and this draft for the next run.
    pub fn save(&mut self, draft: String) -> HostOp {
        let prompts = SavedPrompts { draft, history: std::mem::take(&mut self.taken) };
        HostOp::SavePrompts { prompts, draft_at_start: self.draft_at_start.clone() }
    }

    /// Turns what has been typed into a prompt, a shell line or a command.
    pub fn send(&mut self, status: &Status) -> Effect {
        // What a folded paste starts with is never a command.
        let typed = self.editor.text().to_string();
        let text = self.editor.unfolded();
        let follow = Effect::ToView(ViewMessage::FollowConversation);
        let work = if text.len() > MAX_PROMPT_BYTES {
            return too_long();
        } else if self.editor.before_cursor().ends_with('\\') {
            return self.act(Action::DeleteLeft, status).and(self.act(Action::Newline, status));
        } else if typed.is_empty() && status.has_plan {
            return permissions::start_of_work().into();
        } else if typed.trim_start_matches('!').trim().is_empty() {
            return follow;
        } else if typed.starts_with('!') {
            Work::Shell(text[1..].trim().into())
        } else if let Some((name, argument)) = as_command(&typed).and(as_command(&text)) {
            match Action::for_command(name) {
                _ if self.completion.is_custom(name) => Work::Command(Invocation {
                    name: name.into(),
                    arguments: argument.into(),
                    rest: Prompt::default(),
                }),
                Some(action) => {
                    self.take();
                    return Effect::Command(action, argument.into());
                }
                // A prompt may well start with the path of a file in the root folder.
                None if !name.chars().all(|c| c.is_alphanumeric() || "-_:".contains(c)) => {
                    Work::Prompt(Prompt::typed(text))
                }
                None => {
                    return Effect::flash(format!(
                        "there is no /{name}; see /help, or start with a space to send it as text"
                    ));
                }
            }
        } else {
            Work::Prompt(Prompt::typed(text))
        };
        if status.model.is_none() && !matches!(work, Work::Shell(_)) {
            return connect::open(None);
        }
        self.take();
        self.is_in_normal_mode = false;
        follow.and(Effect::request(work))
    }

    pub fn is_empty(&self) -> bool {
        self.editor.text().is_empty()
    }

    /// Returns the draft with its pastes unfolded, and meaning what it does now.
    pub fn draft(&self) -> String {
        let text = self.editor.unfolded();
        if is_prose(self.editor.text()) { as_prose(&text) } else { text }
    }

    /// Takes what shows out of the editor and into the history.
    pub fn take(&mut self) -> String {
        let text = self.draft();
        self.editor.replace(String::new());
        let displaced = self.recalled.take().map(|(_, displaced)| displaced);
        for text in displaced.into_iter().chain([text.clone()]) {
            self.keep(text);
        }
        text
    }

    pub fn is_recalling(&self) -> bool {
        self.recalled.as_ref().is_some_and(|(at, _)| self.history[*at] == self.editor.text())
    }

    fn remember(&mut self, text: &str) {
        if !text.trim().is_empty() && self.history.last().is_none_or(|last| last != text) {
            self.history.push(text.into());
        }
    }

    pub fn forget(&mut self, is_unwanted: impl Fn(&str) -> bool) {
        self.recalled = None;
        self.history.retain(|text| !is_unwanted(text));
        self.taken.retain(|text| !is_unwanted(text));
    }

    pub fn on_message(&mut self, message: PromptMessage) -> Effect {
        match message {
            PromptMessage::Remember(timeline) => {
                for prompt in &timeline.prompts {
                    self.remember(&as_prose(&prompt.content.text));
                }
                Effect::None
            }
            PromptMessage::Show(text) => self.show(text),
            PromptMessage::Edited(text) => {
                self.editor.replace(text);
                Effect::None
            }
            PromptMessage::Completion(message) => self.completion.on_message(message),
        }
    }

    fn show(&mut self, text: String) -> Effect {
        let displaces = !self.take().is_empty();
        self.editor.replace(text);
        let remark =
            displaces.then(|| "your draft is now the latest of the earlier prompts".into());
        Effect::Flash(remark).and(Effect::Focus(Pane::Conversation))
    }

    pub fn give_back(&mut self, texts: impl IntoIterator<Item = String>) {
        give_back(&mut self.editor, texts);
    }

    /// Takes another session's draft, and returns the one that it had.
    pub fn swap_draft(&mut self, draft: Editor) -> Editor {
        if let Some((_, displaced)) = self.recalled.take() {
            self.keep(displaced);
        }
        std::mem::replace(&mut self.editor, draft)
    }

    /// Adds a text to the history, which is saved for the next run.
    pub fn keep(&mut self, text: String) {
        self.remember(&text);
        if !text.trim().is_empty() {
            self.taken.push(text);
        }
    }

    pub fn act(&mut self, action: Action, status: &Status) -> Effect {
        match action {
            Action::History => return self.pick_from_history().into(),
            Action::EditPrompt => return self.open_editor(),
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
            Action::Up if !status.queue.is_empty() => {
                // A shell line would turn into prose if it came back together with the rest.
                let is_one_by_one =
                    self.is_empty() && status.queue.iter().any(|typed| !is_prose(typed));
                return Effect::request(Control::TakeBack(if is_one_by_one {
                    1
                } else {
                    usize::MAX
                }));
            }
            Action::Up | Action::Down => self.recall(action == Action::Up),
            _ => {}
        }
        Effect::None
    }

    fn pick_from_history(&self) -> Overlay {
        let mut seen = HashSet::new();
        let newest_first = self.history.iter().rev().filter(|text| seen.insert(*text));
        let item = |text: &String| {
            PickerItem::new(
                excerpt(text, SEARCHED_LENGTH),
                "",
                Effect::ToPrompt(PromptMessage::Show(text.clone())),
            )
        };
        Overlay::picker("Earlier prompts", newest_first.map(item).collect())
    }

    fn open_editor(&self) -> Effect {
        let draft = self.draft();
        Effect::lend_terminal(move || match external::edit_draft(&draft) {
            Ok(bytes) if bytes.len() > MAX_PROMPT_BYTES => too_long(),
            Ok(bytes) => {
                let text =
                    encoding_rs::UTF_8.decode_with_bom_removal(&bytes).0.replace("\r\n", "\n");
                Effect::ToPrompt(PromptMessage::Edited(text.trim_end().into()))
            }
            Err(error) => Effect::flash_error(error),
        })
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
    pub fn layout(&mut self, area: Area, status: &Status) -> Area {
        let rows =
            self.editor.layout(area.width.saturating_sub(2), (area.height / 2).clamp(1, MOST_ROWS));
        let (rest, editor_area) = area.split_bottom(rows);
        let rest = self.completion.layout(rest);
        let (rest, queue_area) = rest.split_bottom(
            (status.queue.len() + status.jobs.len()).min(MOST_WAITING_ROWS).min(area.height / 3)
                + 1,
        );
        self.editor_area = editor_area;
        self.queue_area = queue_area;
        self.area = area.split_top(rest.height).1;
        rest
    }

    pub fn cursor(&self) -> Vec2 {
        self.editor.cursor() + (self.editor_area.x + 2, self.editor_area.y)
    }

    pub fn draw(&self, canvas: Canvas, status: &Status, has_more_below: bool) {
        let queue = canvas.at(self.queue_area);
        queue.rule(0, ["─"; 3], Role::Border);
        if has_more_below {
            queue.print(1, 0, " ↓ more below ", Role::Warning);
        }
        let queued = status.queue.iter().map(|typed| ("queued", typed));
        for (y, (label, text)) in
            queued.chain(status.jobs.iter().map(|job| ("job", &job.command))).enumerate()
        {
            let text = format!("{label}: {}", excerpt(text, self.queue_area.width));
            queue.print(0, y + 1, &wrap::clip(&text, self.queue_area.width), Role::Muted);
        }
        if self.is_in_normal_mode {
            queue.print(self.queue_area.width.saturating_sub(9), 0, " normal ", Role::Key);
        }
        if let hidden @ 1.. = (status.queue.len() + status.jobs.len() + 1)
            .saturating_sub(self.queue_area.height.max(1))
            && !has_more_below
        {
            queue.print(1, 0, &format!(" {hidden} more waiting "), Role::Muted);
        }
        self.completion.draw(canvas);
        canvas.at(self.editor_area).print(0, 0, "›", Role::User);
        self.editor.draw(canvas.at(self.editor_area.split_left(2).1));
    }
}

pub fn too_long() -> Effect {
    Effect::flash(format!(
        "not taken: a prompt is limited to {}",
        figures::size(MAX_PROMPT_BYTES as u64)
    ))
}

/// Puts texts back in an editor, ahead of its draft. Together they are prose.
pub fn give_back(editor: &mut Editor, texts: impl IntoIterator<Item = String>) {
    let mut texts: Vec<String> = texts.into_iter().filter(|text| !text.is_empty()).collect();
    if !texts.is_empty() {
        if !editor.text().is_empty() {
            texts.push(editor.text().into());
        }
        editor.replace(if texts.len() > 1 { as_prose(&texts.join("\n")) } else { texts.concat() });
    }
}
