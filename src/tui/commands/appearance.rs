//! Switches the theme and the keymap, and takes them up again whenever one is saved.

use anyhow::Result;
use tokio::task::spawn_blocking;

use crate::config::{Config, Home};
use crate::sys::{FileWatch, create_private_folder};
use crate::tui::effect::{Effect, EffectSender};
use crate::tui::input::KEYMAPS;
use crate::tui::look::{Appearance, AppearanceKind, THEMES};
use crate::tui::overlay::Overlay;
use crate::tui::widgets::PickerItem;

/// Runs for as long as the workbench is open.
pub async fn follow_files(home: Home, effects_out: EffectSender) -> Option<()> {
    let mut has_changed = false;
    loop {
        let home = home.clone();
        let effects_out = effects_out.clone();
        let watch = move || {
            create_private_folder(home.folder()).ok();
            let folders = [THEMES, KEYMAPS].map(|kind| kind.folder(&home));
            let files = folders.each_ref().map(|folder| folder.join("*"));
            // The watch is made afresh each time, since the change may be that a folder is now
            // there.
            let watch = FileWatch::new(&[&files[..], &folders, &[home.config_file()]].concat());
            if has_changed {
                let loaded =
                    Config::load(&home).and_then(|config| Appearance::load(&config, &home));
                effects_out.send((None, Effect::UseAppearance(loaded.into()))).ok()?;
            }
            watch.ok()
        };
        spawn_blocking(watch).await.ok()??.changed().await;
        has_changed = true;
    }
}

/// With no name, this opens a list of them.
pub fn pick(kind: &'static AppearanceKind, name: Option<String>, home: Home) -> Effect {
    Effect::background(move || match name {
        Some(name) => Effect::UseAppearance(store(kind, &name, &home).into()),
        None => {
            let item = |name: String| {
                PickerItem::new(name.clone(), "", pick(kind, Some(name), home.clone()))
            };
            let items = kind.names(&home).into_iter().map(item).collect();
            Overlay::picker(&format!("Pick a {}", kind.setting), items).into()
        }
    })
}

/// A theme or keymap that does not load is not stored.
fn store(kind: &AppearanceKind, name: &str, home: &Home) -> Result<Appearance> {
    let mut config = Config::load(home)?;
    *if kind.setting == THEMES.setting { &mut config.theme } else { &mut config.keymap } =
        name.into();
    let appearance = Appearance::load(&config, home)?;
    home.store_setting(kind.setting, name).map(|()| appearance)
}
