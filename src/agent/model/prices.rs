//! Keeps the price table up to date with `pricing.toml`.

use std::sync::{Arc, Mutex};

use tokio::sync::watch;

use crate::agent::options::Settings;
use crate::bus::Bus;
use crate::config::{Config, Home};
use crate::pricing::Table;
use crate::protocol::Level;
use crate::sys::{FileWatch, create_private_folder, lock};

pub struct Prices {
    table: watch::Sender<Arc<Table>>,
    /// The settings say which providers resell, and at what factor.
    config: Mutex<Arc<Config>>,
    home: Home,
    watch: Option<FileWatch>,
    bus: Bus,
}

impl Prices {
    pub fn load(Settings { home, config, attended, .. }: &Settings, bus: Bus) -> Self {
        let watch = attended.then(|| {
            create_private_folder(home.folder()).ok();
            FileWatch::new(&[home.pricing_file()])
        });
        if let Some(Err(error)) = &watch {
            bus.notice(Level::Warning, &format!("edits to pricing.toml need a restart: {error}"));
        }
        let (table, warnings) = Table::load(home, config);
        for warning in warnings.iter() {
            bus.notice(Level::Warning, warning);
        }
        let table = watch::Sender::new(table.into());
        let watch = watch.and_then(Result::ok);
        Self { table, config: config.clone().into(), home: home.clone(), watch, bus }
    }

    pub fn table(&self) -> Arc<Table> {
        self.table.borrow().clone()
    }

    /// Waits until the file has been edited. Cancelling the wait loses nothing.
    pub async fn edited(&self) {
        FileWatch::change_in(self.watch.as_ref()).await
    }

    /// An edit applies to later calls only. One that breaks the file leaves the old prices in
    /// force.
    pub fn take_up_edits(&self) {
        if !self.watch.as_ref().is_some_and(FileWatch::take_change) {
            return;
        }
        let warnings = match Table::try_load(&self.home, &lock(&self.config)) {
            Ok((table, warnings)) => {
                let text = "pricing.toml has changed; its prices apply from the next call";
                self.table.send_replace(table.into());
                self.bus.notice(Level::Info, text);
                warnings
            }
            Err(error) => vec![format!("{error:#}; the earlier prices stay in force")],
        };
        for warning in warnings.iter() {
            self.bus.notice(Level::Warning, warning);
        }
    }

    pub fn take_up_resellers(&self, config: Config) {
        self.table.send_replace(Table::clone(&self.table()).with_resellers(&config).into());
        *lock(&self.config) = config.into();
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Table>> {
        self.table.subscribe()
    }
}
