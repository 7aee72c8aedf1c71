//! A style as far as the terminal can show it, and the codes that change one into another.

use std::fmt::Write as _;

use cursive::style::{Color, ConcreteEffects, ConcreteStyle, Effect};

use super::backend::ColorSupport;

const EFFECT_CODES: [(Effect, u8); 5] = [
    (Effect::Bold, 1),
    (Effect::Dim, 2),
    (Effect::Italic, 3),
    (Effect::Underline, 4),
    (Effect::Reverse, 7),
];

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Pen {
    effects: ConcreteEffects,
    /// These are for the text and for its background.
    inks: [Option<Ink>; 2],
}

#[derive(Clone, Copy, PartialEq)]
enum Ink {
    Named(u8),
    Indexed(u8),
    Exact(u8, u8, u8),
}

impl Pen {
    pub fn new(style: ConcreteStyle, colors: ColorSupport) -> Self {
        let ink = |color| match (color, colors) {
            (Color::TerminalDefault | Color::RgbLowRes(..), _) | (_, ColorSupport::None) => None,
            (Color::Dark(color), _) => Some(Ink::Named(color as u8)),
            (Color::Light(color), _) => Some(Ink::Named(60 + color as u8)),
            (Color::Rgb(r, g, b), ColorSupport::True) => Some(Ink::Exact(r, g, b)),
            (Color::Rgb(r, g, b), _) => {
                Some(Ink::Indexed(anstyle_lossy::rgb_to_xterm((r, g, b).into()).0))
            }
        };
        Self { effects: style.effects, inks: [style.color.front, style.color.back].map(ink) }
    }

    pub fn shows_on_space(self) -> bool {
        self.inks[1].is_some() || !self.effects.is_disjoint(Effect::Underline | Effect::Reverse)
    }

    /// Whatever must end is ended by starting afresh, since bold and dim share the code that ends
    /// them.
    pub fn write_after(self, earlier: Self, text: &mut String) {
        let only_adds = self.effects.is_superset(earlier.effects)
            && self
                .inks
                .iter()
                .zip(earlier.inks)
                .all(|(own, earlier)| own.is_some() || earlier.is_none());
        let earlier = if only_adds { earlier } else { Self::default() };
        text.push_str(if only_adds || self == earlier { "\x1b[" } else { "\x1b[0;" });
        for (_, code) in EFFECT_CODES
            .iter()
            .filter(|(effect, _)| (self.effects - earlier.effects).contains(*effect))
        {
            write!(text, "{code};").ok();
        }
        for ((ink, earlier), base) in self.inks.into_iter().zip(earlier.inks).zip([30, 40]) {
            match ink.filter(|_| ink != earlier) {
                None => Ok(()),
                Some(Ink::Named(color)) => write!(text, "{};", base + color),
                Some(Ink::Indexed(color)) => write!(text, "{};5;{color};", base + 8),
                Some(Ink::Exact(r, g, b)) => write!(text, "{};2;{r};{g};{b};", base + 8),
            }
            .ok();
        }
        text.truncate(text.trim_end_matches(';').len());
        text.push('m');
    }
}
