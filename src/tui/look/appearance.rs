//! The theme and the keymap in force: a built-in one, with any file of the user's laid over it.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Deserialize;
use toml::Spanned;

use super::theme::{THEMES, Theme};
use crate::config::{Config, Home, UserFile};
use crate::tui::input::{KEYMAPS, Keymap};
use crate::tui::terminal::ColorSupport;

pub const EXTENDS: &str = "extends";

pub struct Appearance {
    pub theme: Theme,
    pub keymap: Keymap,
    /// The files have been changed since, in a way that does not load.
    pub is_outdated: bool,
    /// These are the defaults and not what was asked for, for this reason.
    pub problem: Option<anyhow::Error>,
}

/// All the themes, or all the keymaps.
pub struct AppearanceKind {
    /// The key in `config.toml` that picks one.
    pub setting: &'static str,
    /// Names and texts. The first lies under all the others.
    pub built_in: &'static [(&'static str, &'static str)],
}

impl Appearance {
    pub fn load(config: &Config, home: &Home) -> Result<Self> {
        Ok(Self {
            theme: Theme::load(&THEMES.layers(&config.theme, home)?, ColorSupport::of_terminal())?,
            keymap: Keymap::load(&KEYMAPS.layers(&config.keymap, home)?)?,
            problem: None,
            is_outdated: false,
        })
    }

    pub fn load_or_default(config: &Config, home: &Home) -> Result<Self> {
        Self::load(config, home).or_else(|problem| {
            let layers =
                |kind: &AppearanceKind| kind.embedded(kind.built_in[0].0).unwrap_or_default();
            Ok(Self {
                theme: Theme::load(&layers(&THEMES), ColorSupport::of_terminal())?,
                keymap: Keymap::load(&layers(&KEYMAPS))?,
                problem: Some(problem),
                is_outdated: false,
            })
        })
    }
}

impl AppearanceKind {
    pub fn folder(&self, home: &Home) -> PathBuf {
        home.folder().join(format!("{}s", self.setting))
    }

    pub fn names(&self, home: &Home) -> Vec<String> {
        let files = self.folder(home).read_dir().into_iter().flatten().flatten();
        let mut own: Vec<String> = files
            .filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".toml")?.into()))
            .filter(|name: &String| self.embedded(name).is_none())
            .collect();
        own.sort();
        self.built_in.iter().map(|(name, _)| name.to_string()).chain(own).collect()
    }

    /// The files that make up `name`, from the bottom up.
    pub fn layers(&self, name: &str, home: &Home) -> Result<Vec<UserFile>> {
        let path = self.folder(home).join(format!("{name}.toml"));
        match UserFile::read(&path)? {
            Some(own) => self.under(own, name),
            None => self.embedded(name).with_context(|| {
                let setting = self.setting;
                let path = path.display();
                format!(
                    "the {setting} `{name}` is not built in, and there is no {path}; {}",
                    self.choices()
                )
            }),
        }
    }

    /// Unless it says otherwise, a user's file extends the built-in one of its name, or the
    /// default.
    pub fn under(&self, own: UserFile, name: &str) -> Result<Vec<UserFile>> {
        #[derive(Deserialize)]
        struct Head {
            extends: Option<Spanned<String>>,
        }
        let mut layers = match own.parse_toml::<Head>()?.extends {
            Some(base) => self.embedded(base.as_ref()).with_context(|| {
                let problem =
                    format!("there is no built-in {} `{base}`; {}", self.setting, self.choices());
                own.locate(base.span().start, problem)
            })?,
            None => self
                .embedded(name)
                .or_else(|| self.embedded(self.built_in[0].0))
                .unwrap_or_default(),
        };
        layers.push(own);
        Ok(layers)
    }

    fn embedded(&self, name: &str) -> Option<Vec<UserFile>> {
        let at = self.built_in.iter().position(|(known, _)| *known == name)?;
        let places = [0].into_iter().chain((at > 0).then_some(at));
        Some(
            places.map(|at| UserFile::embedded(self.built_in[at].0, self.built_in[at].1)).collect(),
        )
    }

    fn choices(&self) -> String {
        let names: Vec<&str> = self.built_in.iter().map(|(name, _)| *name).collect();
        format!("built in are {}", names.join(", "))
    }
}
