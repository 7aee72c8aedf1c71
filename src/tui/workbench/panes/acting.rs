//! Takes an action, typed text or a click to the pane that it is for.

use cursive::Vec2;

use super::Panes;
use super::arrangement::Arranged;
use crate::protocol::Control;
use crate::tui::commands::inspecting;
use crate::tui::effect::Effect;
use crate::tui::input::{Action, Keymap, Scope};
use crate::tui::look::Pane;
use crate::tui::overlay::Overlay;
use crate::tui::session::describe_call;

impl Panes {
    pub fn insert(&mut self, text: &str) -> Effect {
        match (self.focus, &mut self.view.reading) {
            (_, Some(reading)) => reading.insert(text, &mut self.view.conversation),
            (Pane::Sessions, _) => self.browser.insert(text),
            (Pane::Review, _) => {
                self.view.review.insert(text);
                Effect::None
            }
            _ => {
                self.question_focus.is_expected = false;
                self.prompt.editor.insert(text);
                Effect::None
            }
        }
    }

    pub fn act(&mut self, action: Action, keymap: &Keymap) -> Effect {
        if self.focus == Pane::Review && self.view.review.is_commenting() {
            let action = if action == Action::NormalMode { Action::Back } else { action };
            return self.view.review.act(action, self.view.status.mode);
        }
        if self.is_in_prompt() && self.prompt.completion.act(action, &mut self.prompt.editor) {
            return Effect::None;
        }
        if let Some(effect) =
            self.view.act_in_transcript(action, self.focus).or_else(|| self.arrange(action, keymap))
        {
            return effect;
        }
        match action {
            Action::Back if self.browser.list.field.is_some() => {
                self.browser.close_field();
                Effect::None
            }
            Action::Back if self.back_aborts() => Effect::request(Control::Abort),
            Action::Back => {
                if self.view.reading.is_none() {
                    self.arrangement.unzoom();
                }
                Effect::Focus(Pane::Conversation)
            }
            Action::Interrupt if self.view.is_busy() && !self.view.status.is_aborting => {
                Effect::request(Control::Abort)
            }
            Action::Interrupt if self.prompt.cleared.is_some() => Effect::Quit,
            Action::Interrupt => {
                self.prompt.cleared = Some(self.prompt.take());
                Effect::flash("press again to quit")
            }
            Action::NextQuestion => self.go_to_next_question(),
            Action::Send => self.prompt.send(&self.view.status),
            Action::SendNow => {
                let draft = (!self.prompt.is_empty()).then(|| self.prompt.send(&self.view.status));
                Effect::from(draft)
                    .and(self.view.is_busy().then(|| Effect::request(Control::SendNow)))
            }
            Action::CycleMode | Action::GoOn | Action::Palette => {
                Effect::Command(action, String::new())
            }
            _ if action.is_command() => Effect::Command(action, String::new()),
            _ => self.act_in_focused_pane(action),
        }
    }

    pub fn scroll_at(&mut self, point: Vec2, action: Action) {
        match self.arrangement.pane_at(point).map(|(pane, _)| pane) {
            Some(Pane::Sessions) => self.browser.list.act(if action == Action::ScrollUp {
                Action::Up
            } else {
                Action::Down
            }),
            Some(Pane::Conversation) => self.on_screen().conversation.text.act(action),
            Some(Pane::Trace) => self.on_screen().trace.act(action),
            Some(Pane::Review) => self.on_screen().review.scroll(action),
            None => {}
        }
    }

    /// `paragraph` is the one of the transcript that the click was on, if any.
    pub fn click(&mut self, point: Vec2, paragraph: Option<usize>) -> Effect {
        let Some((pane, area)) = self.arrangement.pane_at(point) else { return Effect::None };
        let is_chosen = match pane {
            Pane::Sessions => self.browser.list.select_at(point),
            _ if self.browser.preview.is_some() => false,
            Pane::Trace => self.view.trace.select_row(point.y.saturating_sub(area.inner().y)),
            Pane::Conversation => {
                let item =
                    paragraph.and_then(|paragraph| self.view.conversation.item_at(paragraph));
                if let Some(item) = item {
                    self.view.conversation.toggle(Some(item));
                }
                false
            }
            Pane::Review => false,
        };
        Effect::Focus(pane)
            .and((is_chosen && self.focus == pane).then_some(Effect::Act(Action::Choose)))
    }

    fn act_in_focused_pane(&mut self, action: Action) -> Effect {
        let view = &mut self.view;
        match (self.focus, action, view.trace.selected()) {
            (Pane::Conversation, ..)
                if action.distance(9).is_some_and(|rows| rows.unsigned_abs() > 1) =>
            {
                view.conversation.text.act(action);
                Effect::None
            }
            (Pane::Conversation, Action::History | Action::EditPrompt, _) => {
                self.prompt.act(action, &view.status)
            }
            (Pane::Conversation, ..) if view.reading.is_some() => Effect::None,
            (Pane::Conversation, ..) => self.prompt.act(action, &view.status),
            (Pane::Trace, Action::Choose, Some(call)) => {
                let owner =
                    view.trace.selected_subagent().map(|id| format!(" of the subagent {id}"));
                Overlay::lines(
                    format!("Call {}{}", call.n, owner.unwrap_or_default()),
                    describe_call(call),
                )
                .into()
            }
            (Pane::Trace, Action::ShowRequest | Action::ShowDifference, _)
                if view.trace.selected_subagent().is_some() =>
            {
                Effect::flash("that request is in the subagent's own session")
            }
            (Pane::Trace, Action::ShowRequest, Some(call)) => {
                inspecting::request(view, &view.project(), call.n)
            }
            (Pane::Trace, Action::ShowDifference, Some(call)) => {
                inspecting::difference(view, &view.project(), call.n)
            }
            (Pane::Trace, ..) => {
                view.trace.act(action);
                Effect::None
            }
            (Pane::Sessions, ..) => self.browser.act(action, &view.id),
            (Pane::Review, ..) => view.review.act(action, view.status.mode),
        }
    }

    /// Returns `None` unless the action is one that moves the focus or the panes.
    fn arrange(&mut self, action: Action, keymap: &Keymap) -> Option<Effect> {
        let has_question = self.view.review.question.is_some();
        if action == Action::NextPane && self.focus == Pane::Conversation && has_question {
            self.set_focus(Pane::Review);
            return Some(Effect::None);
        }
        let earlier = self.arrangement.layout();
        let arranged = self.arrangement.act(action, self.focus)?;
        let saving = self.arrangement.save_changes(&earlier);
        match arranged {
            Arranged::Resized => {}
            Arranged::Focus(pane) => self.set_focus(pane),
            Arranged::Hidden { way_back } => {
                self.set_focus(Pane::Conversation);
                let key = way_back.and_then(|action| keymap.key(Scope::Prompt, action));
                return Some(
                    Effect::Flash(key.map(|key| format!("{key} brings the pane back"))).and(saving),
                );
            }
        }
        Some(saving)
    }
}
