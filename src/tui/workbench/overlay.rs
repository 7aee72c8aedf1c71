//! What opens over the panes: a sheet to read, a list to pick from, or a field for a key.

use std::path::PathBuf;

use cursive::Vec2;
use uuid::Uuid;

use super::connect::{CONNECT, MODELS};
use super::{Errand, Workbench};
use crate::agent::{Answer, Command, Restore};
use crate::config::{Mode, ModelName, Permission};
use crate::text::wrap;
use crate::tools::Job;
use crate::tui::actions::Action;
use crate::tui::appearance::Shelf;
use crate::tui::canvas::Canvas;
use crate::tui::layout::{Area, Pane};
use crate::tui::theme::Role;
use crate::tui::widgets::{Editor, Item, Paragraph, Picker, Scrollback};

const WIDTH: usize = 96;

pub struct Overlay {
    pub title: String,
    /// Wrapped above the rest.
    pub lead: String,
    pub kind: Kind,
    pub area: Area,
    cursor: Option<Vec2>,
}

pub enum Kind {
    Sheet(Scrollback),
    Picker(Picker<Choice>),
    KeyField {
        provider: String,
        key: String,
    },
    /// Why a call is refused.
    Reason(Editor),
}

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
    Appearance(&'static Shelf, String),
    RewindTo(Uuid),
    /// A log, and the prompt in it to fork before.
    Fork(PathBuf, Option<(Uuid, String)>),
    Restore(Restore),
}

impl Overlay {
    fn new(title: String, kind: Kind) -> Self {
        Self { title, lead: String::new(), kind, area: Area::default(), cursor: None }
    }

    pub fn sheet(title: String, paragraphs: Vec<Paragraph>) -> Self {
        Self::new(title, Kind::Sheet(Scrollback::from_top(paragraphs)))
    }

    pub fn lines(title: String, lines: Vec<String>) -> Self {
        Self::sheet(title, lines.into_iter().map(|line| Paragraph::new(Role::Text, line)).collect())
    }

    pub fn picker(title: &str, items: Vec<Item<Choice>>) -> Self {
        Self::new(title.into(), Kind::Picker(Picker::new(items)))
    }

    pub fn reason() -> Self {
        Self::new("Refuse, and tell the model why".into(), Kind::Reason(Editor::default()))
    }

    pub fn with_lead(self, lead: String) -> Self {
        Self { lead, ..self }
    }

    pub fn takes_text(&self) -> bool {
        !matches!(self.kind, Kind::Sheet(_))
    }

    pub fn insert(&mut self, text: &str) {
        match &mut self.kind {
            Kind::Sheet(_) => {}
            Kind::Picker(picker) => picker.insert(text),
            Kind::KeyField { key, .. } => key.push_str(text.trim()),
            Kind::Reason(editor) => editor.insert(text),
        }
    }

    pub fn cursor(&self) -> Option<Vec2> {
        self.cursor
    }

    pub fn layout(&mut self, screen: Area) {
        let width = screen.centred(WIDTH, 0).inner().width;
        let lead_rows =
            if self.lead.is_empty() { 0 } else { wrap::rows(&self.lead, 0, width).count() + 1 };
        let rows = match &mut self.kind {
            Kind::Sheet(text) => text.height_up_to(width, screen.height),
            Kind::Picker(picker) => picker.rows_wanted().max(3),
            Kind::KeyField { .. } => 1,
            Kind::Reason(editor) => editor.layout(width, screen.height.saturating_sub(2).max(1)),
        };
        self.area = screen.centred(WIDTH, lead_rows + rows + 2);
        let (_, body) = self
            .area
            .inner()
            .split_top(lead_rows.min(self.area.inner().height.saturating_sub(rows.min(6))));
        self.cursor = match &mut self.kind {
            Kind::Sheet(text) => {
                text.layout(body);
                None
            }
            Kind::Picker(picker) => {
                picker.layout(body);
                Some(picker.cursor())
            }
            Kind::Reason(editor) => Some(editor.cursor() + (body.x, body.y)),
            Kind::KeyField { key, .. } => {
                Some(Vec2::new(body.x + (key.len() + 2).min(body.width), body.y))
            }
        };
    }

    pub fn draw(&self, canvas: Canvas) {
        canvas.at(self.area).clear();
        let inside = canvas.at(self.area).frame(&self.title, Role::BorderFocused, true);
        let lead_rows = self.cursor.map_or(0, |cursor| cursor.y.saturating_sub(inside.area.y));
        let (lead, body) = inside.area.split_top(lead_rows);
        canvas.at(lead).wrapped(&self.lead, Role::Text);
        match &self.kind {
            Kind::Sheet(text) => text.draw(canvas),
            Kind::Picker(picker) => picker.draw(canvas),
            Kind::Reason(editor) => editor.draw(inside),
            Kind::KeyField { key, .. } => {
                canvas.at(body).print(
                    0,
                    0,
                    &format!("› {}", "•".repeat(key.len().min(WIDTH))),
                    Role::User,
                );
            }
        }
    }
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
                let title = format!("Key for {provider}");
                self.overlay = Some(
                    Overlay::new(title, Kind::KeyField { provider, key: String::new() })
                        .with_lead(lead),
                );
            }
            Choice::Action(action) if action.is_command() => self.run_command(action, ""),
            Choice::Action(action) => self.act(action),
            Choice::Appearance(shelf, name) => self.store_appearance(shelf, name),
            Choice::Prompt(text) => {
                self.flash = (!self.prompt.is_empty())
                    .then(|| "your draft is now the latest of the earlier prompts".into());
                self.prompt.show(text);
                self.set_focus(Pane::Conversation);
            }
            Choice::RewindTo(prompt) => self.pick_rewind(prompt),
            Choice::Restore(what) => self.restore(what),
            Choice::Fork(log, before) => self.fork(log, before),
            Choice::Tour => (self.wants_tour, self.errand) = (true, Some(Errand::Quit)),
        }
    }
}
