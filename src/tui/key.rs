//! Keys, as they are pressed and as they are written.

use std::fmt;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

const MODIFIERS: [(&str, KeyModifiers); 3] = [
    ("Ctrl+", KeyModifiers::CONTROL),
    ("Alt+", KeyModifiers::ALT),
    ("Shift+", KeyModifiers::SHIFT),
];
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
    /// The character that this key types, if it types one.
    pub fn character(self) -> Option<char> {
        self.code.as_char().filter(|_| self.modifiers.is_empty())
    }

    /// The character that arrives as this key in a paste that is not bracketed.
    pub fn as_pasted(self) -> Option<char> {
        self.character()
            .or_else(|| ['\r', '\n', '\t'].into_iter().find(|&control| self == control.into()))
    }

    /// The key that most terminals cannot tell this one from.
    pub fn twin(self) -> Option<&'static str> {
        match self.code.as_char().filter(|_| self.modifiers == KeyModifiers::CONTROL)? {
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
            (text, modifiers) = (&text[name.len()..], modifiers | *modifier);
        }
        let named = NAMED_KEYS
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(text))
            .map(|&(_, code)| code);
        let function = || Some(KeyCode::F(text.strip_prefix(['f', 'F'])?.parse().ok()?));
        let character = || {
            let character: char = text.parse().ok()?;
            Some(KeyCode::Char(if modifiers.contains(KeyModifiers::CONTROL) {
                character.to_ascii_lowercase()
            } else {
                character
            }))
        };
        Some(KeyEvent::new(named.or_else(function).or_else(character)?, modifiers).into())
    }
}

impl From<KeyEvent> for Key {
    /// Terminals differ over whether a capital comes with Shift, so it never does here.
    fn from(KeyEvent { code, modifiers, .. }: KeyEvent) -> Self {
        let modifiers =
            modifiers & (KeyModifiers::CONTROL | KeyModifiers::ALT | KeyModifiers::SHIFT);
        match code {
            KeyCode::BackTab => {
                Self { code: KeyCode::Tab, modifiers: modifiers | KeyModifiers::SHIFT }
            }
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
            '\n' => (KeyCode::Char('j'), KeyModifiers::CONTROL),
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
            (None, code) => write!(f, "{code}"),
        }
    }
}

/// Keys that are pressed one after another.
pub fn spell(keys: &[Key]) -> String {
    keys.iter().map(Key::to_string).collect::<Vec<_>>().join(" ")
}
