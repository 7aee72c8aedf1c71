//! Checks the budgets before each model call.

use std::collections::HashMap;

use anyhow::{Context, Result};
use chrono::Utc;
use rust_decimal::Decimal;

use super::model::NO_MODEL;
use super::{Agent, Answer, Subject};
use crate::config::{Budgets, ModelName};
use crate::pricing::Unpriced;
use crate::session::{CallEnd, Outcome};
use crate::text::figures::{dollars, exact_dollars};

const SESSION: &str = "this session";

#[derive(Default)]
pub struct Allowances {
    /// By period: how far the user has let spending go past its budget.
    raised: HashMap<String, Decimal>,
    /// Models whose spending the user knows is not counted.
    warned_of: Vec<ModelName>,
}

impl Allowances {
    pub fn start_session(&mut self) {
        self.raised.remove(SESSION);
    }
}

impl Agent {
    /// The outcome with which the turn must end, if it may not make another call.
    pub(super) async fn stop_for_budget(&mut self) -> Result<Option<Outcome>> {
        let profile = &self.selection.as_ref().context(NO_MODEL)?.connection.profile;
        if self.prices.entry_for(&profile.name, None, Utc::now()).is_none()
            && !profile.provider.free
            && self.journal.state.totals.cost.is_none()
        {
            self.warn_of_blind_budget(profile.name.clone());
        }
        for (period, budget, spent, is_floor) in self.budgets_in_force().await {
            if spent < self.allowances.raised.get(&period).copied().unwrap_or(budget) {
                continue;
            }
            let (limit, so_far) = (exact_dollars(budget), dollars(Some(spent)));
            let so_far = if is_floor { format!("at least {so_far}") } else { so_far };
            let reached = format!("the budget of {limit} for {period} is used up: {so_far} spent");
            if !self.attended {
                self.warn([format!(
                    "{reached}; raise it with --budget, or under [budget] in config.toml"
                )]);
                return Ok(Some(Outcome::OverBudget));
            }
            let text = format!("{reached}. Go on, and ask again after {limit} more?");
            match self.ask(Subject::GoOn { heading: "Over budget", text }).await? {
                Some(Answer::Yes) => drop(self.allowances.raised.insert(period, spent + budget)),
                Some(_) => return Ok(Some(Outcome::OverBudget)),
                None => return Ok(Some(Outcome::Aborted)),
            }
        }
        Ok(None)
    }

    pub(super) async fn is_over_budget(&self) -> bool {
        self.budgets_in_force().await.iter().any(|(period, budget, spent, _)| {
            spent >= self.allowances.raised.get(period).unwrap_or(budget)
        })
    }

    pub(super) fn warn_if_budget_is_blind(&mut self, call: &CallEnd) {
        let was_cut_short =
            call.outcome != Outcome::Ok && call.bill.unpriced == Some(Unpriced::UsageUnknown);
        if call.bill.cost_usd.is_none() && !was_cut_short {
            self.warn_of_blind_budget(call.model.clone());
        }
    }

    fn warn_of_blind_budget(&mut self, model: ModelName) {
        let Budgets { session, day, month } = self.config.budget;
        if session.or(day).or(month).is_some() && !self.allowances.warned_of.contains(&model) {
            self.warn([format!("the budget cannot be enforced while calls to {model} are unpriced; see `crab pricing {model}`")]);
            self.allowances.warned_of.push(model);
        }
    }

    /// Each period that has a budget, with that budget and what has been spent, and whether that is only a floor.
    async fn budgets_in_force(&self) -> Vec<(String, Decimal, Decimal, bool)> {
        let Budgets { session, day, month } = self.config.budget;
        let totals = self.journal.state.totals;
        let mut periods = vec![(SESSION.to_string(), session, totals.at_least(), totals.floor)];
        if day.or(month).is_some() {
            match self.cancel.run_until_cancelled(self.journal.books.spending()).await {
                Some(Ok(spending)) => periods.extend([
                    (
                        Utc::now().format("the day %F").to_string(),
                        day,
                        spending.today.at_least(),
                        spending.today.floor,
                    ),
                    (
                        Utc::now().format("the month %Y-%m").to_string(),
                        month,
                        spending.month.at_least(),
                        spending.month.floor,
                    ),
                ]),
                Some(Err(error)) => self
                    .warn([format!("the day's and month's budgets cannot be enforced: {error:#}")]),
                None => {}
            }
        }
        periods
            .into_iter()
            .filter_map(|(period, budget, spent, floor)| {
                Some((period, budget?, spent.unwrap_or_default(), floor.is_some()))
            })
            .collect()
    }
}
