//! Styles, named by what they mean.

use std::collections::HashMap;
use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use cursive::style::{BaseColor, Color, ColorStyle, ConcreteEffects, Effect, Style};
use strum::{EnumIter, IntoEnumIterator, IntoStaticStr};
use toml::Spanned;

use super::appearance::{AppearanceKind, EXTENDS};
use crate::config::UserFile;
use crate::tui::terminal::{ColorSupport, abilities};

pub const THEMES: AppearanceKind = AppearanceKind {
    setting: "theme",
    built_in: &[
        ("default", include_str!("../../../themes/default.toml")),
        ("dark", include_str!("../../../themes/dark.toml")),
        ("light", include_str!("../../../themes/light.toml")),
        ("high-contrast", include_str!("../../../themes/high-contrast.toml")),
        ("colour-blind", include_str!("../../../themes/colour-blind.toml")),
    ],
};
const COLORS: [&str; 8] = ["black", "red", "green", "yellow", "blue", "magenta", "cyan", "white"];
const EFFECTS: [(&str, Effect); 5] = [
    ("bold", Effect::Bold),
    ("dim", Effect::Dim),
    ("italic", Effect::Italic),
    ("underline", Effect::Underline),
    ("reverse", Effect::Reverse),
];

/// A theme file writes `DiffAdded` as `"diff.added"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    #[default]
    Text,
    Muted,
    Heading,
    Selection,
    Key,
    Border,
    BorderFocused,
    BorderWaiting,
    User,
    Reasoning,
    Success,
    Warning,
    Error,
    Cost,
    CostUnpriced,
    MarkupHeading,
    MarkupBold,
    MarkupItalic,
    MarkupCode,
    MarkupLink,
    MarkupQuote,
    DiffFile,
    DiffHunk,
    DiffContext,
    DiffAdded,
    DiffRemoved,
    DiffEmphasis,
    DiffEmphasisAdded,
    DiffEmphasisRemoved,
    SyntaxComment,
    SyntaxKeyword,
    SyntaxString,
    SyntaxConstant,
    SyntaxFunction,
    SyntaxType,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Look {
    front: Option<Color>,
    back: Option<Color>,
    effects: ConcreteEffects,
}

/// A look for each role, in their order.
pub struct Theme(Vec<Look>);

impl Role {
    pub fn is_syntax(self) -> bool {
        self as usize >= Self::SyntaxComment as usize
    }

    fn name(self) -> &'static str {
        static NAMES: LazyLock<Vec<String>> = LazyLock::new(|| {
            Role::iter().map(|role| <&str>::from(role).replace('_', ".")).collect()
        });
        &NAMES[self as usize]
    }

    /// Says whether this is its name, or a parent's.
    fn is_styled_by(self, name: &str) -> bool {
        self.name().strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }
}

impl Theme {
    /// A role takes the topmost file's style for it or for its nearest parent.
    pub fn load(files: &[UserFile], colors: ColorSupport) -> Result<Self> {
        let layers =
            files.iter().rev().map(|file| parse(file, colors)).collect::<Result<Vec<_>>>()?;
        let look = |role: Role| {
            let name = role.name();
            let names = || std::iter::successors(Some(name), |name| Some(name.rsplit_once('.')?.0));
            layers
                .iter()
                .find_map(|looks| names().find_map(|name| looks.get(name)))
                .copied()
                .unwrap_or_default()
        };
        Ok(Self(Role::iter().map(look).collect()))
    }

    /// Once the terminal has said what its background is, changed lines get a tint that suits it,
    /// unless the theme has colours of its own for them.
    pub fn take_up_background(&mut self) {
        let plain = |color| Look { front: Some(Color::Dark(color)), ..Look::default() };
        let Some(background) = abilities::background() else { return };
        if self.has_background()
            || self.0[Role::DiffAdded as usize] != plain(BaseColor::Green)
            || self.0[Role::DiffRemoved as usize] != plain(BaseColor::Red)
        {
            return;
        }
        let is_dark = background.iter().map(|&level| u32::from(level)).sum::<u32>() < 384;
        // Of 256 colours, the nearest to a faint tint would be a grey.
        let [added, more_added, removed, more_removed] =
            match (ColorSupport::of_terminal(), is_dark) {
                (ColorSupport::True, true) => [0x15301e, 0x1f5a30, 0x3a1c20, 0x702830],
                (ColorSupport::True, false) => [0xe2f5e4, 0xb0e6b9, 0xfde6e6, 0xf9c0c0],
                (_, true) => [0x005f00, 0x008700, 0x5f0000, 0xaf0000],
                (_, false) => [0xd7ffd7, 0xafffaf, 0xffd7d7, 0xffafaf],
            };
        for (role, tint) in [
            (Role::DiffAdded, added),
            (Role::DiffEmphasisAdded, more_added),
            (Role::DiffRemoved, removed),
            (Role::DiffEmphasisRemoved, more_removed),
        ] {
            let [_, red, green, blue] = u32::to_be_bytes(tint);
            self.0[role as usize] =
                Look { back: Some(Color::Rgb(red, green, blue)), ..Look::default() };
        }
        self.0[Role::DiffContext as usize] = Look::default();
    }

    /// Syntax colours would compete with red and green. So a removed line has none, and an added
    /// one has them only on a tint.
    pub fn shows_syntax_on(&self, role: Role) -> bool {
        match role {
            Role::DiffRemoved => false,
            Role::DiffAdded => self.0[role as usize].back.is_some(),
            _ => true,
        }
    }

    pub fn has_background(&self) -> bool {
        self.0[Role::Text as usize].back.is_some()
    }

    /// Later roles are laid over earlier ones, and all of them over `text`.
    pub fn style(&self, roles: impl IntoIterator<Item = Role>) -> Style {
        let layers =
            roles.into_iter().filter(|&role| role != Role::Text).map(|role| self.0[role as usize]);
        let look = layers.fold(self.0[Role::Text as usize], |under, over| Look {
            front: over.front.or(under.front),
            back: over.back.or(under.back),
            effects: under.effects | over.effects,
        });
        let [front, back] =
            [look.front, look.back].map(|color| color.unwrap_or(Color::TerminalDefault));
        look.effects.iter().fold(ColorStyle::new(front, back).into(), Style::combine)
    }
}

/// Of a style's alternatives it keeps the first that the terminal can show, if there is one.
fn parse(file: &UserFile, colors: ColorSupport) -> Result<HashMap<String, Look>> {
    let can_show = |look: &Look| {
        let is_rgb =
            [look.front, look.back].iter().any(|color| matches!(color, Some(Color::Rgb(..))));
        !is_rgb || matches!(colors, ColorSupport::Indexed | ColorSupport::True)
    };
    let mut looks = HashMap::new();
    for (name, written) in
        file.parse_toml_without::<HashMap<String, Spanned<String>>>(&[EXTENDS])?
    {
        let fail = |problem| anyhow!(file.locate(written.span().start, problem));
        if !Role::iter().any(|role| role.is_styled_by(&name)) {
            return Err(fail(format!("there is no style `{name}`")));
        }
        let alternatives: Result<Vec<Look>, _> = written.as_ref().split('|').map(look).collect();
        let alternatives =
            alternatives.map_err(|word| fail(format!("`{word}` is no colour or effect")))?;
        if let Some(look) = alternatives.into_iter().find(can_show) {
            looks.insert(name, look);
        }
    }
    Ok(looks)
}

/// Reads `red bold on #202020`. Fails with the word that it does not know.
fn look(written: &str) -> Result<Look, &str> {
    let mut look = Look::default();
    let mut words = written.split_whitespace();
    while let Some(word) = words.next() {
        match EFFECTS.iter().find(|(name, _)| *name == word) {
            Some(&(_, effect)) => look.effects |= effect,
            None if word == "on" => look.back = Some(color(words.next().ok_or(word)?)?),
            None => look.front = Some(color(word)?),
        }
    }
    Ok(look)
}

fn color(word: &str) -> Result<Color, &str> {
    let base =
        |name| COLORS.iter().position(|&color| color == name).map(|at| BaseColor::from(at as u8));
    let rgb = |digits| match hex::decode(digits).ok()?[..] {
        [red, green, blue] => Some(Color::Rgb(red, green, blue)),
        _ => None,
    };
    (base(word).map(Color::Dark))
        .or_else(|| base(word.strip_prefix("bright-")?).map(Color::Light))
        .or_else(|| rgb(word.strip_prefix('#')?))
        .or((word == "default").then_some(Color::TerminalDefault))
        .ok_or(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: &str) -> Result<Theme> {
        Theme::load(
            &THEMES.under(UserFile::embedded("mine.toml", text), "mine")?,
            ColorSupport::True,
        )
    }

    #[test]
    fn sixteen_colours_take_the_alternative_or_else_the_terminals_own() {
        let files = THEMES.under(UserFile::embedded("mine.toml", ""), "colour-blind").unwrap();
        let theme = Theme::load(&files, ColorSupport::Sixteen).unwrap();
        assert_eq!(theme.0[Role::DiffAdded as usize].front, Some(Color::Light(BaseColor::Blue)));
        assert_eq!(
            theme.0[Role::Selection as usize].effects,
            ConcreteEffects::only(Effect::Reverse)
        );
        assert!(!theme.has_background());
    }

    #[test]
    fn a_partial_theme_falls_back_to_parents_and_then_to_the_default() {
        let theme = load("syntax = '#010203 on bright-red'").unwrap();
        let Look { front, back, .. } = theme.0[Role::SyntaxString as usize];
        assert_eq!((front, back), (Some(Color::Rgb(1, 2, 3)), Some(Color::Light(BaseColor::Red))));
        assert_eq!(theme.0[Role::Error as usize].front, Some(Color::Dark(BaseColor::Red)));
    }

    #[test]
    fn every_built_in_theme_keeps_its_text_readable() {
        let luminance = |color| {
            let Some(Color::Rgb(r, g, b)) = color else {
                panic!("{color:?} depends on the terminal")
            };
            let [r, g, b] = [r, g, b].map(|level| (f64::from(level) / 255.0).powf(2.2));
            0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05
        };
        for (name, text) in &THEMES.built_in[1..] {
            let looks = load(text).unwrap().0;
            let pairs = Role::iter().map(|role| (role, Role::Text)).chain(
                Role::iter()
                    .filter(|role| role.name().starts_with("syntax"))
                    .map(|role| (role, Role::DiffAdded)),
            );
            for (role, under) in pairs.filter(|(role, _)| *role != Role::Border) {
                let [own, under, text] = [role, under, Role::Text].map(|role| looks[role as usize]);
                let ratio = luminance(own.front.or(text.front))
                    / luminance(own.back.or(under.back).or(text.back));
                assert!(
                    ratio.max(1.0 / ratio) >= 4.5,
                    "{name}: {role:?} has a contrast of {ratio}"
                );
            }
        }
    }

    #[test]
    fn mistakes_are_named_with_their_line() {
        let error = |text| load(text).err().unwrap().to_string();
        assert_eq!(
            error("\nuser = '#aéaaa'"),
            "mine.toml, line 2: `#aéaaa` is no colour or effect"
        );
        assert_eq!(error("usr = 'red'"), "mine.toml, line 1: there is no style `usr`");
    }
}
