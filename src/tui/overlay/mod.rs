//! What opens over the panes: a sheet to read, a list to pick from, or a field for a key.

mod confirmation;

use std::sync::atomic::{AtomicU64, Ordering};

use cursive::Vec2;

use super::effect::{Asker, Effect};
use super::input::{Action, Keymap, Scope};
use super::look::{Area, Canvas, Role};
use super::widgets::{Editor, Paragraph, Picker, PickerItem, Scrollback};
use crate::protocol::{Answer, Control, Deferred, HostOp};
use crate::text::wrap;
use confirmation::Confirmation;

const WIDTH: usize = 96;

pub struct Overlay {
    pub id: OverlayId,
    pub purpose: OverlayPurpose,
    title: String,
    /// The lead is wrapped above the rest.
    lead: String,

    pub content: OverlayContent,
    pub area: Area,
    /// This is what is left inside the frame, below the lead.
    field: Area,
    cursor: Option<Vec2>,
}

/// Tells an overlay from one like it that was opened later.
#[derive(Clone, Copy, PartialEq)]
pub struct OverlayId(u64);

#[derive(Clone, Copy, PartialEq)]
pub enum OverlayPurpose {
    Plain,
    /// Quitting again confirms it.
    Quit,
    /// The model that is picked becomes the default.
    Connect,
    /// The model that is picked is this session's.
    Models,
    /// What is typed is the answer to this question, and picks none of its choices.
    OpenChoice(u64),
}

pub enum OverlayContent {
    Sheet(Scrollback),
    Picker(Picker<Effect>),
    Confirmation(Confirmation),
    KeyField {
        provider: String,
        key: String,
    },
    /// The user types here, and the function makes that the answer to this question.
    Answer(u64, fn(String) -> Answer, Editor),
}

impl Overlay {
    fn new(title: String, content: OverlayContent) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: OverlayId(NEXT_ID.fetch_add(1, Ordering::Relaxed)),
            purpose: OverlayPurpose::Plain,
            title,
            lead: String::new(),
            content,
            area: Area::default(),
            field: Area::default(),
            cursor: None,
        }
    }

    pub fn sheet(title: String, paragraphs: Vec<Paragraph>) -> Self {
        Self::new(title, OverlayContent::Sheet(Scrollback::from_top(paragraphs)))
    }

    pub fn lines(title: String, lines: Vec<String>) -> Self {
        Self::sheet(title, lines.into_iter().map(|line| Paragraph::new(Role::Text, line)).collect())
    }

    pub fn picker(title: &str, items: Vec<PickerItem<Effect>>) -> Self {
        Self::new(title.into(), OverlayContent::Picker(Picker::new(items)))
    }

    pub fn confirmation(title: &str, answers: Vec<(Action, &'static str, Effect)>) -> Self {
        Self::new(title.into(), OverlayContent::Confirmation(Confirmation::new(answers)))
    }

    pub fn yes_or_no(title: &str, [yes, no]: [&'static str; 2], effect: Effect) -> Self {
        Self::confirmation(
            title,
            vec![(Action::Accept, yes, effect), (Action::Reject, no, Effect::None)],
        )
    }

    pub fn reason(question: u64) -> Self {
        Self::new(
            "Refuse, and tell the model why".into(),
            OverlayContent::Answer(question, |reason| Answer::No { reason }, Editor::default()),
        )
    }

    pub fn input(question: u64, title: &str, choices: &[String]) -> Self {
        if choices.is_empty() {
            Self::new(
                title.into(),
                OverlayContent::Answer(question, Answer::Text, Editor::default()),
            )
        } else {
            Self::picker(title, answer_items(question, choices))
        }
    }

    /// The last of its choices leads to a field for the user's own words.
    pub fn choice(question: u64, title: &str, text: &str, choices: &[String]) -> Self {
        let own_words = Self::input(question, title, &[]).with_lead(text.into());
        let mut items = answer_items(question, choices);
        items.push(PickerItem::new("Something else…", "", Effect::from(own_words)));
        let picker = Self::picker(title, items).with_lead(text.into());
        picker.with_purpose(OverlayPurpose::OpenChoice(question))
    }

    pub fn revision(question: u64, title: &str, text: &str) -> Self {
        let mut editor = Editor::default();
        editor.insert(text);
        Self::new(title.into(), OverlayContent::Answer(question, Answer::Text, editor))
    }

    pub fn key_field(provider: String) -> Self {
        Self::new(
            format!("Key for {provider}"),
            OverlayContent::KeyField { provider, key: String::new() },
        )
    }

    pub fn with_lead(self, lead: String) -> Self {
        Self { lead, ..self }
    }

    pub fn with_purpose(self, purpose: OverlayPurpose) -> Self {
        Self { purpose, ..self }
    }

    pub fn scope(&self) -> Scope {
        match self.content {
            OverlayContent::Sheet(_) => Scope::Panes,
            OverlayContent::Confirmation(_) => Scope::Question,
            _ => Scope::Editor,
        }
    }

    pub fn insert(&mut self, text: &str) {
        if let OverlayPurpose::OpenChoice(question) = self.purpose {
            self.content = OverlayContent::Answer(question, Answer::Text, Editor::default());
            self.purpose = OverlayPurpose::Plain;
        }
        match &mut self.content {
            OverlayContent::Sheet(_) | OverlayContent::Confirmation(_) => {}
            OverlayContent::Picker(picker) => picker.insert(text),
            OverlayContent::KeyField { key, .. } => key.push_str(text.trim()),
            OverlayContent::Answer(.., editor) => editor.insert(text),
        }
    }

    /// An overlay that stays open returns itself, to be shown again.
    pub fn act(mut self, action: Action) -> Effect {
        match (&mut self.content, action) {
            (_, Action::Back | Action::Interrupt | Action::Leave)
            | (OverlayContent::Sheet(_), Action::Choose | Action::Help) => return Effect::None,
            (OverlayContent::Confirmation(question), _) => {
                if let Some(effect) = question.act(action) {
                    return effect;
                }
            }
            (OverlayContent::Sheet(text), _) => text.act(action),
            (OverlayContent::Picker(picker), Action::Choose) => {
                // A model that is in no list can be typed in full.
                let takes_any_model =
                    matches!(self.purpose, OverlayPurpose::Connect | OverlayPurpose::Models);
                let typed = picker.query().parse().ok().filter(|_| takes_any_model);
                let typed = typed.map(|model| Effect::request(Deferred::SetModel(model)));
                if let Some(chosen) = picker.selected_value().map(std::mem::take).or(typed) {
                    return chosen;
                }
            }
            (OverlayContent::Picker(picker), _) => picker.act(action),
            (OverlayContent::KeyField { provider, key }, Action::Choose) if !key.is_empty() => {
                return Effect::ask(
                    Asker::KeyField,
                    HostOp::StoreKey { provider: provider.clone(), key: key.clone() },
                );
            }
            (OverlayContent::KeyField { key, .. }, Action::DeleteLeft) => {
                key.pop();
            }
            (
                OverlayContent::KeyField { key, .. },
                Action::CutToLineStart | Action::CutWordLeft,
            ) => key.clear(),
            (OverlayContent::KeyField { .. }, _) => {}
            (OverlayContent::Answer(question, as_answer, editor), Action::Choose) => {
                let answer = as_answer(editor.text().into());
                return Effect::request(Control::Answer { question: *question, answer });
            }
            (OverlayContent::Answer(.., editor), _) => {
                editor.act(action);
            }
        }
        self.into()
    }

    pub fn cursor(&self) -> Option<Vec2> {
        self.cursor
    }

    pub fn layout(&mut self, screen: Area, keymap: &Keymap) {
        let width = screen.centred(WIDTH, 0).inner().width;
        let lead_rows =
            if self.lead.is_empty() { 0 } else { wrap::rows(&self.lead, 0, width).count() + 1 };
        let rows = match &mut self.content {
            OverlayContent::Sheet(text) => text.height_up_to(width, screen.height),
            OverlayContent::Picker(picker) => picker.rows_wanted().max(3),
            OverlayContent::Confirmation(question) => question.layout(keymap),
            OverlayContent::KeyField { .. } => 1,
            OverlayContent::Answer(.., editor) => {
                editor.layout(width, screen.height.saturating_sub(2).max(1))
            }
        };
        self.area = screen.centred(WIDTH, lead_rows + rows + 2);
        let (_, body) = self
            .area
            .inner()
            .split_top(lead_rows.min(self.area.inner().height.saturating_sub(rows.min(6))));
        self.field = body;
        self.cursor = match &mut self.content {
            OverlayContent::Sheet(text) => {
                text.layout(body);
                None
            }
            OverlayContent::Picker(picker) => {
                picker.layout(body);
                Some(picker.cursor())
            }
            OverlayContent::Confirmation(_) => None,
            OverlayContent::Answer(.., editor) => Some(editor.cursor() + (body.x, body.y)),
            OverlayContent::KeyField { key, .. } => {
                Some(Vec2::new(body.x + (key.len() + 2).min(body.width), body.y))
            }
        };
    }

    pub fn draw(&self, canvas: Canvas) {
        canvas.at(self.area).clear();
        let inside = canvas.at(self.area).frame(&self.title, Role::BorderFocused, true);
        let (lead, body) = inside.area.split_top(self.field.y.saturating_sub(inside.area.y));
        canvas.at(lead).wrapped(&self.lead, Role::Text);
        match &self.content {
            OverlayContent::Sheet(text) => text.draw(canvas),
            OverlayContent::Picker(picker) => picker.draw(canvas),
            OverlayContent::Confirmation(question) => question.draw(canvas.at(body)),
            OverlayContent::Answer(.., editor) => editor.draw(canvas.at(body)),
            OverlayContent::KeyField { key, .. } => {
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

fn answer_items(question: u64, choices: &[String]) -> Vec<PickerItem<Effect>> {
    let item = |choice: &String| {
        let answer = Answer::Text(choice.clone());
        PickerItem::new(choice, "", Effect::request(Control::Answer { question, answer }))
    };
    choices.iter().map(item).collect()
}
