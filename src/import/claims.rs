//! Gives each call to one log, however many files repeat it. The ledger remembers those of other
//! sessions.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use anyhow::Result;
use uuid::Uuid;

use crate::ledger::Ledger;
use crate::log::parent_of;
use crate::message::Usage;

pub struct Claims {
    pub ledger: Ledger,
    /// These sessions have a call for which a larger count has since been met.
    pub undercounted: HashSet<String>,
    larger_counts: HashMap<Uuid, Usage>,
    /// These are the calls of the family that is being read, each with its log and its tokens.
    unbooked: HashMap<Uuid, (Rc<str>, u64)>,
}

pub enum Claim {
    /// The call is this log's, with the largest counts that are known for it.
    Own(Usage),
    CopyFrom(String),
    Repeat,
}

impl Claims {
    pub fn new(ledger: Ledger) -> Self {
        Self {
            ledger,
            undercounted: HashSet::new(),
            larger_counts: HashMap::new(),
            unbooked: HashMap::new(),
        }
    }

    pub fn start_family(&mut self) {
        self.unbooked.clear();
    }

    /// Returns the log that has the call, if that is another one.
    pub fn other_owner(&self, call: Uuid, log: &str) -> Result<Option<String>> {
        let unbooked = self.unbooked.get(&call).map(|(owner, _)| owner.to_string());
        Ok(unbooked
            .or(self.ledger.booking_of(call)?.map(|(owner, _)| owner))
            .filter(|owner| owner != log))
    }

    pub fn claim(&mut self, call: Uuid, log: &Rc<str>, usage: Usage) -> Result<Claim> {
        let (owner, counted) = match (self.unbooked.get(&call), self.ledger.booking_of(call)?) {
            (Some((owner, counted)), _) => (owner.to_string(), *counted),
            (None, Some((owner, booked))) if *owner != **log => (owner, tokens(&booked)),
            (None, booked) => {
                let known = booked
                    .map(|(_, usage)| usage)
                    .into_iter()
                    .chain(self.larger_counts.get(&call).copied());
                let usage = known.chain([usage]).max_by_key(tokens).unwrap_or(usage);
                self.unbooked.insert(call, (log.clone(), tokens(&usage)));
                return Ok(Claim::Own(usage));
            }
        };
        if tokens(&usage) > counted.max(self.larger_counts.get(&call).map_or(0, tokens)) {
            self.larger_counts.insert(call, usage);
            self.undercounted.insert(parent_of(&owner).unwrap_or(&owner).into());
        }
        Ok(if *owner == **log { Claim::Repeat } else { Claim::CopyFrom(owner) })
    }
}

fn tokens(usage: &Usage) -> u64 {
    usage.prompt.unwrap_or(0).saturating_add(usage.completion.unwrap_or(0))
}
