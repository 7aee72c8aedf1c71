//! What opens over the panes: a sheet to read, a list to pick from, or a field for a key.

mod race_board;

use cursive::Vec2;

use super::effect::Effect;
use super::input::{Action, Scope};
use super::look::{Area, Canvas, Role};
use super::widgets::{Editor, Item, Paragraph, Picker, Scrollback};
use crate::protocol::{Answer, Control, Deferred, HostOp};
use crate::text::wrap;
use race_board::RaceBoard;

const WIDTH: usize = 96;

pub struct Overlay {
    pub title: String,
    /// The lead is wrapped above the rest.
    lead: String,
    /// A model that is in no list can be typed in full.
    pub takes_any_model: bool,
    pub kind: Kind,
    pub area: Area,
    /// This is what is left inside the frame, below the lead.
    field: Area,
    cursor: Option<Vec2>,
}

pub enum Kind {
    Sheet(Scrollback),
    Picker(Picker<Effect>),
    Race(RaceBoard),
    KeyField {
        provider: String,
        key: String,
    },
    /// The user types here, and the function makes that the answer to this question.
    Answer(u64, fn(String) -> Answer, Editor),
}

impl Overlay {
    fn new(title: String, kind: Kind) -> Self {
        Self {
            title,
            lead: String::new(),
            takes_any_model: false,
            kind,
            area: Area::default(),
            field: Area::default(),
            cursor: None,
        }
    }

    pub fn sheet(title: String, paragraphs: Vec<Paragraph>) -> Self {
        Self::new(title, Kind::Sheet(Scrollback::from_top(paragraphs)))
    }

    pub fn lines(title: String, lines: Vec<String>) -> Self {
        Self::sheet(title, lines.into_iter().map(|line| Paragraph::new(Role::Text, line)).collect())
    }

    pub fn picker(title: &str, items: Vec<Item<Effect>>) -> Self {
        Self::new(title.into(), Kind::Picker(Picker::new(items)))
    }

    pub fn reason(question: u64) -> Self {
        Self::new(
            "Refuse, and tell the model why".into(),
            Kind::Answer(question, |reason| Answer::No { reason }, Editor::default()),
        )
    }

    pub fn input(question: u64, title: &str, choices: &[String]) -> Self {
        let item = |choice: &String| {
            Item::new(
                choice,
                "",
                Effect::request(Control::Answer { question, answer: Answer::Text(choice.clone()) }),
            )
        };
        if choices.is_empty() {
            Self::new(title.into(), Kind::Answer(question, Answer::Text, Editor::default()))
        } else {
            Self::picker(title, choices.iter().map(item).collect())
        }
    }

    pub fn revision(question: u64, title: &str, text: &str) -> Self {
        let mut editor = Editor::default();
        editor.insert(text);
        Self::new(title.into(), Kind::Answer(question, Answer::Text, editor))
    }

    pub fn race() -> Self {
        Self::new("Race".into(), Kind::Race(RaceBoard::default()))
    }

    pub fn key_field(provider: String) -> Self {
        Self::new(format!("Key for {provider}"), Kind::KeyField { provider, key: String::new() })
    }

    pub fn with_lead(self, lead: String) -> Self {
        Self { lead, ..self }
    }

    pub fn scope(&self) -> Scope {
        match self.kind {
            Kind::Sheet(_) => Scope::Panes,
            Kind::Race(_) => Scope::Race,
            _ => Scope::Editor,
        }
    }

    pub fn insert(&mut self, text: &str) {
        match &mut self.kind {
            Kind::Sheet(_) | Kind::Race(_) => {}
            Kind::Picker(picker) => picker.insert(text),
            Kind::KeyField { key, .. } => key.push_str(text.trim()),
            Kind::Answer(.., editor) => editor.insert(text),
        }
    }

    /// An overlay that stays open returns itself, to be shown again.
    pub fn act(mut self, action: Action) -> Effect {
        match (&mut self.kind, action) {
            (_, Action::Back | Action::Interrupt | Action::Leave)
            | (Kind::Sheet(_), Action::Choose | Action::Help) => return Effect::None,
            (Kind::Sheet(text), _) => text.act(action),
            (Kind::Race(board), _) => {
                if let Some(effect) = board.act(action) {
                    return effect;
                }
            }
            (Kind::Picker(picker), Action::Choose) => {
                let typed = picker.query().parse().ok().filter(|_| self.takes_any_model);
                let typed = typed.map(|model| Effect::request(Deferred::SetModel(model)));
                if let Some(chosen) = picker.selected_value().map(std::mem::take).or(typed) {
                    return chosen;
                }
            }
            (Kind::Picker(picker), _) => picker.act(action),
            (Kind::KeyField { provider, key }, Action::Choose) if !key.is_empty() => {
                return Effect::request(HostOp::StoreKey {
                    provider: provider.clone(),
                    key: key.clone(),
                });
            }
            (Kind::KeyField { key, .. }, Action::DeleteLeft) => drop(key.pop()),
            (Kind::KeyField { key, .. }, Action::CutToLineStart | Action::CutWordLeft) => {
                key.clear()
            }
            (Kind::KeyField { .. }, _) => {}
            (Kind::Answer(question, as_answer, editor), Action::Choose) => {
                let answer = as_answer(editor.text().into());
                return Effect::request(Control::Answer { question: *question, answer });
            }
            (Kind::Answer(.., editor), _) => _ = editor.act(action),
        }
        self.into()
    }

    pub fn cursor(&self) -> Option<Vec2> {
        self.cursor
    }

    pub fn layout(&mut self, screen: Area) {
        let most = if let Kind::Race(board) = &self.kind {
            board.width_wanted().max(WIDTH)
        } else {
            WIDTH
        };
        let width = screen.centred(most, 0).inner().width;
        let lead_rows =
            if self.lead.is_empty() { 0 } else { wrap::rows(&self.lead, 0, width).count() + 1 };
        let rows = match &mut self.kind {
            Kind::Sheet(text) => text.height_up_to(width, screen.height),
            Kind::Picker(picker) => picker.rows_wanted().max(3),
            Kind::Race(_) => RaceBoard::ROWS,
            Kind::KeyField { .. } => 1,
            Kind::Answer(.., editor) => {
                editor.layout(width, screen.height.saturating_sub(2).max(1))
            }
        };
        self.area = screen.centred(most, lead_rows + rows + 2);
        let (_, body) = self
            .area
            .inner()
            .split_top(lead_rows.min(self.area.inner().height.saturating_sub(rows.min(6))));
        self.field = body;
        self.cursor = match &mut self.kind {
            Kind::Sheet(text) => {
                text.layout(body);
                None
            }
            Kind::Race(_) => None,
            Kind::Picker(picker) => {
                picker.layout(body);
                Some(picker.cursor())
            }
            Kind::Answer(.., editor) => Some(editor.cursor() + (body.x, body.y)),
            Kind::KeyField { key, .. } => {
                Some(Vec2::new(body.x + (key.len() + 2).min(body.width), body.y))
            }
        };
    }

    pub fn draw(&self, canvas: Canvas) {
        canvas.at(self.area).clear();
        let inside = canvas.at(self.area).frame(&self.title, Role::BorderFocused, true);
        let (lead, body) = inside.area.split_top(self.field.y.saturating_sub(inside.area.y));
        canvas.at(lead).wrapped(&self.lead, Role::Text);
        match &self.kind {
            Kind::Sheet(text) => text.draw(canvas),
            Kind::Race(board) => board.draw(inside),
            Kind::Picker(picker) => picker.draw(canvas),
            Kind::Answer(.., editor) => editor.draw(canvas.at(body)),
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
