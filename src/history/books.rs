//! The ledgers of one project or of many, with what their logs add: names, titles and fates.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;

use super::fates::Fates;
use super::index::SessionIndex;
use crate::config::Peer;
use crate::ledger::{self, Booking, Days, Grouping, Ledger, MetricsReport, Whose};
use crate::project::{Part, Site, Store};

/// The session was another agent's, or its log has been deleted.
const UNKNOWN: &str = "unknown";

pub struct Books {
    /// These hold each call once.
    pub ledgers: Vec<Ledger>,
    stores: Vec<Store>,
    /// This has the place of each session's store.
    places: HashMap<String, usize>,
}

impl Books {
    /// This blocks. It fails only for the first store, and warns of any other that is left out.
    pub fn open(stores: Vec<Store>, days: Days, warn: &mut dyn FnMut(String)) -> Result<Self> {
        let mut ledgers = Vec::new();
        let mut places = HashMap::new();
        for (at, store) in stores.iter().enumerate() {
            let caught_up = Ledger::catch_up(store);
            match Ledger::read(&store.path(Part::Ledger)) {
                Err(error) if at == 0 => return Err(error),
                Err(error) => warn(format!("{error:#}; that project is left out")),
                Ok(ledger) => {
                    if let Err(error) = caught_up {
                        warn(format!("the totals may leave calls out: {error:#}"));
                    }
                    if let Some(ledger) = ledger.as_ref().filter(|_| stores.len() > 1) {
                        for session in ledger.sessions(days)? {
                            places.entry(session).or_insert(at);
                        }
                    }
                    ledgers.extend(ledger);
                }
            }
        }
        Ok(Self { ledgers: ledger::without_repeats(ledgers, days)?, stores, places })
    }

    pub fn report(&self, grouping: Grouping, days: Days, whose: Whose) -> Result<MetricsReport> {
        let mut report = self.empty_report(grouping, days, whose);
        for ledger in &self.ledgers {
            report.add_ledger(ledger)?;
        }
        if grouping == Grouping::Session {
            for index in self.stores_in_use().filter_map(|it| SessionIndex::of(it.1).ok()) {
                for session in index.entries {
                    report.titles.insert(session.listing.id, session.summary.heading());
                }
            }
        }
        Ok(report)
    }

    fn empty_report(&self, grouping: Grouping, days: Days, whose: Whose) -> MetricsReport {
        let mut report = MetricsReport { whose, ..MetricsReport::new(grouping, days) };
        let places = self.places.clone();
        let place_of = move |call: &Booking| places.get(call.session).copied().unwrap_or(0);
        if grouping == Grouping::Project {
            let names = self.project_names();
            report.group_of = Arc::new(move |call| names[place_of(call)].clone());
        } else if grouping == Grouping::Outcome {
            let fates = self.stores_in_use().map(|(at, store)| (at, Fates::of(store)));
            let fates: HashMap<_, _> = fates.collect();
            report.group_of = Arc::new(move |call| {
                let own =
                    fates.get(&place_of(call)).filter(|_| Peer::of_model(call.model).is_none());
                let fate = own.and_then(|fates| fates.of(call.session, call.turn));
                fate.map_or(UNKNOWN.into(), |fate| fate.to_string())
            });
        }
        report
    }

    fn stores_in_use(&self) -> impl Iterator<Item = (usize, &Store)> {
        let all = self.stores.iter().enumerate();
        all.filter(|(at, _)| *at == 0 || self.places.values().any(|place| place == at))
    }

    /// A project goes by its folder's name, or by its whole path if another has that name too.
    fn project_names(&self) -> Vec<String> {
        let root_of = |store: &Store| {
            let sites = Site::all_of(store).into_iter();
            let original = sites.min_by_key(|site| !site.tree_id().is_empty());
            original.map_or(store.name().into(), |site| site.root)
        };
        let roots: Vec<_> = self.stores.iter().map(root_of).collect();
        let mut names = Vec::new();
        for root in &roots {
            let is_shared =
                roots.iter().filter(|it| it.file_name() == root.file_name()).count() > 1;
            let name = root.file_name().filter(|_| !is_shared).unwrap_or(root.as_os_str());
            names.push(name.to_string_lossy().into());
        }
        names
    }
}
