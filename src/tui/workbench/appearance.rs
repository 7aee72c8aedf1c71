//! Switches the theme and the keymap, and takes them up again whenever one is saved.

use anyhow::Result;

use super::Workbench;
use super::choosing::Choice;
use super::overlay::Overlay;
use crate::agent::{Level, Notice};
use crate::config::{Config, FileWatch, create_private_folder};
use crate::tui::Appearance;
use crate::tui::appearance::AppearanceKind;
use crate::tui::keymap::KEYMAPS;
use crate::tui::theme::THEMES;
use crate::tui::widgets::Item;

impl Workbench {
    pub(super) fn watch_appearance(&self) {
        let (home, updates) = (self.home.clone(), self.updates.clone());
        let folders = [THEMES, KEYMAPS].map(|kind| kind.folder(&home));
        let paths = [
            &folders.each_ref().map(|folder| folder.join("*"))[..],
            &folders,
            &[home.config_file()],
        ]
        .concat();
        tokio::spawn(async move {
            create_private_folder(home.folder()).ok();
            let mut watch = FileWatch::new(&paths);
            while let Ok(current) = &watch {
                current.changed().await;
                // Made afresh, since the change may be that a folder is now there.
                watch = FileWatch::new(&paths);
                if updates.send(Box::new(Self::reload_appearance)).is_err() {
                    return;
                }
            }
        });
    }

    pub(super) fn pick_appearance(&mut self, kind: &'static AppearanceKind, name: &str) {
        let home = self.home.clone();
        if !name.is_empty() {
            return self.store_appearance(kind, name.into());
        }
        self.in_background(
            move || kind.names(&home),
            move |workbench, names| {
                let item = |name: String| Item {
                    label: name.clone(),
                    detail: String::new(),
                    value: Choice::Appearance(kind, name),
                };
                workbench.overlay = Some(Overlay::picker(
                    &format!("Pick a {}", kind.setting),
                    names.into_iter().map(item).collect(),
                ));
            },
        );
    }

    /// One that does not load is not stored.
    pub(super) fn store_appearance(&self, kind: &'static AppearanceKind, name: String) {
        let home = self.home.clone();
        let store = move || -> Result<_> {
            let mut config = Config::load(&home)?;
            *if kind.setting == THEMES.setting { &mut config.theme } else { &mut config.keymap } =
                name.clone();
            let appearance = Appearance::load(&config, &home)?;
            home.store_setting(kind.setting, &name).map(|()| appearance)
        };
        self.in_background(store, Self::use_appearance);
    }

    fn reload_appearance(&mut self) {
        let home = self.home.clone();
        self.in_background(
            move || Appearance::load(&Config::load(&home)?, &home),
            Self::use_appearance,
        );
    }

    pub(super) fn use_appearance(&mut self, loaded: Result<Appearance>) {
        if std::mem::replace(&mut self.has_bad_appearance, loaded.is_err()) && loaded.is_ok() {
            self.conversation.notice(&Notice {
                level: Level::Info,
                text: "the theme and the keys are taken up".into(),
            });
        }
        match loaded {
            Ok(appearance) => {
                (self.appearance, self.prompt.is_in_normal_mode) = (appearance, false)
            }
            Err(error) => self.complain(&error.context("the theme and the keys stay as they were")),
        }
    }
}
