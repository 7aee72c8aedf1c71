//! Keeps the price table up to date with `pricing.toml`.

use super::{Agent, Level};
use crate::config::{FileWatch, create_private_folder};
use crate::pricing::Table;

impl Agent {
    pub(super) fn load_prices(&mut self) {
        if self.attended {
            create_private_folder(self.home.folder()).ok();
            self.price_watch = FileWatch::new(&[self.home.pricing_file()])
                .inspect_err(|error| {
                    self.warn([format!("edits to pricing.toml need a restart: {error}")])
                })
                .ok();
        }
        let (prices, warnings) = Table::load(&self.home, &self.config);
        self.use_prices(prices, warnings);
    }

    /// An edit applies to later calls only. One that breaks the file leaves the old prices.
    pub(super) fn refresh_prices(&mut self) {
        if !self.price_watch.as_ref().is_some_and(FileWatch::take_change) {
            return;
        }
        match Table::try_load(&self.home, &self.config) {
            Ok((prices, warnings)) => {
                self.bus.notice(
                    Level::Info,
                    "pricing.toml has changed; its prices apply from the next call",
                );
                self.use_prices(prices, warnings);
            }
            Err(error) => self.warn([format!("{error:#}; the earlier prices stay in force")]),
        }
    }

    pub(super) fn use_prices(&mut self, prices: Table, warnings: Vec<String>) {
        self.prices = prices.into();
        self.bus.status(|status| status.prices = self.prices.clone());
        self.warn(warnings);
    }
}
