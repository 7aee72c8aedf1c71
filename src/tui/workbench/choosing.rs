//! The keys of an overlay, and what follows from each thing that can be picked in one.

use std::path::PathBuf;

use uuid::Uuid;

use super::connect::{CONNECT, MODELS};
use super::overlay::{Kind, Overlay};
use super::{Errand, Workbench};
use crate::agent::{Answer, Command, Restore};
use crate::config::{Mode, ModelName, Permission};
use crate::session::Listing;
use crate::tools::Job;
use crate::tui::actions::Action;
use crate::tui::appearance::AppearanceKind;
use crate::tui::layout::Pane;

#[derive(Clone)]
pub enum Choice {
    Model(ModelName),
    /// Also makes it the default, with the address at which its server was found.
    Connect(ModelName, Option<String>),
    EnterKey(String),
    Tour,
    Action(Action),
    Prompt(String),
    Effort(Option<String>),
    Mode(Mode),
    StartWork(Mode),
    Rule(Permission),
    RemoveRule(Permission),
    ShowJob(Job),
    StopJob(Job),
    Appearance(&'static AppearanceKind, String),
    RewindTo(Uuid),
    /// A log, and the prompt in it to fork before.
    Fork(PathBuf, Option<(Uuid, String)>),
    Restore(Restore),
    DeleteSession(Listing),
    Nothing,
}

impl Workbench {
    pub(super) fn act_in_overlay(&mut self, action: Action) {
        let Some(mut overlay) = self.overlay.take() else { return };
        match (&mut overlay.kind, action) {
            (_, Action::Back | Action::Interrupt | Action::Leave)
            | (Kind::Sheet(_), Action::Choose | Action::Help) => return,
            (Kind::Sheet(text), _) => text.act(action),
            (Kind::Picker(picker), Action::Choose) => {
                // A model that is in no list can be typed in full.
                let lists_models = [MODELS, CONNECT].contains(&overlay.title.as_str());
                let typed =
                    || picker.query().parse().ok().filter(|_| lists_models).map(Choice::Model);
                if let Some(choice) =
                    picker.selected().map(|item| item.value.clone()).or_else(typed)
                {
                    return self.choose(choice);
                }
            }
            (Kind::Picker(picker), _) => picker.act(action),
            (Kind::KeyField { provider, key }, Action::Choose) if !key.is_empty() => {
                return self.store_key(provider.clone(), key.clone());
            }
            (Kind::KeyField { key, .. }, Action::DeleteLeft) => drop(key.pop()),
            (Kind::KeyField { key, .. }, Action::CutToLineStart | Action::CutWordLeft) => {
                key.clear()
            }
            (Kind::KeyField { .. }, _) => {}
            (Kind::Reason(editor), Action::Choose) => {
                return self.answer(Answer::No { reason: editor.text().into() });
            }
            (Kind::Reason(editor), _) => _ = editor.act(action),
        }
        self.overlay = Some(overlay);
    }

    pub(super) fn choose(&mut self, choice: Choice) {
        if self.turn.is_some()
            && matches!(choice, Choice::Model(_) | Choice::Connect(..) | Choice::Effort(_))
        {
            self.flash = Some("it takes effect when this turn ends".into());
        }
        match choice {
            Choice::Model(name) => self.command(Command::SetModel(name)),
            Choice::Effort(effort) => self.command(Command::SetEffort(effort)),
            Choice::Mode(mode) => self.set_mode(mode),
            Choice::StartWork(mode) => self.start_on_plan(mode),
            Choice::Rule(permission) => self.offer_to_remove(permission),
            Choice::RemoveRule(permission) => self.command(Command::RemoveRule(permission)),
            Choice::ShowJob(job) => self.show_job(job),
            Choice::StopJob(job) => job.stop.cancel(),
            Choice::Connect(name, base_url) => self.connect(name, base_url),
            Choice::EnterKey(provider) => {
                let lead = format!(
                    "Paste your key. It is kept in {}, which only you can read.",
                    self.home.key_file(&provider).display()
                );
                self.overlay = Some(Overlay::key_field(provider).with_lead(lead));
            }
            Choice::Action(action) if action.is_command() => self.run_command(action, ""),
            Choice::Action(action) => self.act(action),
            Choice::Appearance(kind, name) => self.store_appearance(kind, name),
            Choice::Prompt(text) => {
                self.flash = (!self.prompt.is_empty())
                    .then(|| "your draft is now the latest of the earlier prompts".into());
                self.prompt.show(text);
                self.set_focus(Pane::Conversation);
            }
            Choice::RewindTo(prompt) => self.pick_rewind(prompt),
            Choice::Restore(what) => self.restore(what),
            Choice::Fork(log, before) => self.fork(log, before),
            Choice::DeleteSession(log) => self.delete_session(log),
            Choice::Nothing => {}
            Choice::Tour => (self.wants_tour, self.errand) = (true, Some(Errand::Quit)),
        }
    }
}
