//! Keys, as they are pressed and as they are written.

use std::fmt;

use terminput::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

const MODIFIERS: [(&str, KeyModifiers); 3] =
    [("Ctrl+", KeyModifiers::CTRL), ("Alt+", KeyModifiers::ALT), ("Shift+", KeyModifiers::SHIFT)];
const NAMED_KEYS: [(&str, KeyCode); 14] = [
    ("Enter", KeyCode::Enter),
    ("Esc", KeyCode::Esc),
    ("Tab", KeyCode::Tab),
    ("Space", KeyCode::Char(' ')),
    ("Backspace", KeyCode::Backspace),
    ("Delete", KeyCode::Delete),
    ("Up", KeyCode::Up),
    ("Down", KeyCode::Down),
    ("Left", KeyCode::Left),
    ("Right", KeyCode::Right),
    ("Home", KeyCode::Home),
    ("End", KeyCode::End),
    ("PageUp", KeyCode::PageUp),
    ("PageDown", KeyCode::PageDown),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    code: KeyCode,
    modifiers: KeyModifiers,
}

impl Key {
    pub fn pressed_in(event: &Event) -> Option<Self> {
        // No binding has Cmd or its like, and without it Cmd+A would be `a`.
        let unknown = KeyModifiers::SUPER | KeyModifiers::HYPER | KeyModifiers::META;
        match *event {
            Event::Key(key) if key.modifiers.intersects(unknown) => None,
            Event::Key(key) if key.kind != KeyEventKind::Release => Some(key.into()),
            _ => None,
        }
    }

    /// The character that this key types, if it types one.
    pub fn character(self) -> Option<char> {
        self.character_with(KeyModifiers::NONE)
    }

    fn character_with(self, modifiers: KeyModifiers) -> Option<char> {
        match self.code {
            KeyCode::Char(character) if self.modifiers == modifiers => Some(character),
            _ => None,
        }
    }

    /// The character that arrives as this key in a paste that is not bracketed.
    pub fn as_pasted(self) -> Option<char> {
        self.character()
            .or_else(|| ['\r', '\n', '\t'].into_iter().find(|&control| self == control.into()))
    }

    /// The key that most terminals cannot tell this one from.
    pub fn twin(self) -> Option<&'static str> {
        match self.character_with(KeyModifiers::CTRL)? {
            'm' => Some("Enter"),
            'i' => Some("Tab"),
            '[' => Some("Esc"),
            _ => None,
        }
    }

    pub fn parse(mut text: &str) -> Option<Self> {
        let mut modifiers = KeyModifiers::NONE;
        while let Some((name, modifier)) = MODIFIERS.iter().find(|(name, _)| {
            text.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name))
        }) {
            text = &text[name.len()..];
            modifiers |= *modifier;
        }
        let named = NAMED_KEYS
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(text))
            .map(|&(_, code)| code);
        let function = || Some(KeyCode::F(text.strip_prefix(['f', 'F'])?.parse().ok()?));
        let character = || {
            let character: char = text.parse().ok()?;
            Some(KeyCode::Char(if modifiers.contains(KeyModifiers::CTRL) {
                character.to_ascii_lowercase()
            } else {
                character
            }))
        };
        Some(KeyEvent::new(named.or_else(function).or_else(character)?).modifiers(modifiers).into())
    }
}

impl From<KeyEvent> for Key {
    /// Terminals differ over whether a capital comes with Shift, so it never does here.
    fn from(KeyEvent { code, modifiers, .. }: KeyEvent) -> Self {
        let modifiers = modifiers & (KeyModifiers::CTRL | KeyModifiers::ALT | KeyModifiers::SHIFT);
        match code {
            KeyCode::Char(character) if modifiers.contains(KeyModifiers::SHIFT) => Self {
                code: KeyCode::Char(character.to_ascii_uppercase()),
                modifiers: modifiers - KeyModifiers::SHIFT,
            },
            code => Self { code, modifiers },
        }
    }
}

impl From<char> for Key {
    fn from(character: char) -> Self {
        let (code, modifiers) = match character {
            '\r' => (KeyCode::Enter, KeyModifiers::NONE),
            '\n' => (KeyCode::Char('j'), KeyModifiers::CTRL),
            '\t' => (KeyCode::Tab, KeyModifiers::NONE),
            _ => (KeyCode::Char(character), KeyModifiers::NONE),
        };
        Self { code, modifiers }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (name, _) in MODIFIERS.iter().filter(|(_, modifier)| self.modifiers.contains(*modifier))
        {
            f.write_str(name)?;
        }
        match (NAMED_KEYS.iter().find(|(_, code)| *code == self.code), self.code) {
            (Some((name, _)), _) => f.write_str(name),
            (None, KeyCode::Char(character)) if !self.modifiers.is_empty() => {
                write!(f, "{}", character.to_uppercase())
            }
            (None, KeyCode::Char(character)) => write!(f, "{character}"),
            (None, KeyCode::F(number)) => write!(f, "F{number}"),
            (None, code) => write!(f, "{code:?}"),
        }
    }
}

/// Keys that are pressed one after another.
pub fn spell(keys: &[Key]) -> String {
    keys.iter().map(Key::to_string).collect::<Vec<_>>().join(" ")
}
