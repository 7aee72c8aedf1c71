//! Checks the budgets before each model call.

use std::sync::{Arc, Mutex};

use chrono::Utc;
use rust_decimal::Decimal;
use tokio_util::sync::CancellationToken;

use super::{Questions, Shared};
use crate::config::{Budgets, ModelName, lock};
use crate::ledger::Spending;
use crate::protocol::{Answer, Publisher, Subject};
use crate::session::{CallEnd, Outcome, Totals, parent_of};
use crate::text::figures::{dollars, exact_dollars};

const SESSION: &str = "this session";

pub struct Budget {
    shared: Arc<Shared>,
    publisher: Publisher,
    pub purse: Purse,
    /// The user knows that these models' spending is not counted.
    warned_of: Vec<ModelName>,
}

/// What a session and its subagents have spent together, against the session's budget.
#[derive(Clone, Default)]
pub struct Purse {
    spent: Arc<Mutex<Totals>>,
    /// The user has let spending go past the budget, up to this amount.
    raised_to: Arc<Mutex<Option<Decimal>>>,
}

impl Purse {
    pub fn fill(&self, spent: Totals) {
        *lock(&self.spent) = spent;
    }

    pub fn pay(&self, call: &CallEnd) {
        lock(&self.spent).add_call(call);
    }
}

/// A period whose budget is used up.
struct Overrun {
    period: String,
    budget: Decimal,
    spent: Decimal,
    /// Some calls have no price, so more may have been spent.
    is_floor: bool,
}

impl Budget {
    pub fn new(shared: Arc<Shared>, publisher: Publisher, purse: Purse) -> Self {
        Self { shared, publisher, purse, warned_of: Vec::new() }
    }

    /// Returns the outcome with which the turn must end, if it may not make another call.
    pub async fn check(
        &mut self,
        questions: &mut Questions,
        cancel: &CancellationToken,
    ) -> Option<Outcome> {
        for Overrun { period, budget, spent, is_floor } in self.overruns(cancel).await {
            let (limit, so_far) = (exact_dollars(budget), dollars(Some(spent)));
            let floor = if is_floor { "at least " } else { "" };

            let reached =
                format!("the budget of {limit} for {period} is used up: {floor}{so_far} spent");
            // A subagent just stops, and its parent is asked before its own next call.
            if parent_of(&self.publisher.session).is_some() {
                return Some(Outcome::OverBudget);
            }
            if !self.shared.settings.attended {
                self.publisher.warn(format!(
                    "{reached}; raise it with --budget, or under [budget] in config.toml"
                ));
                return Some(Outcome::OverBudget);
            }
            let text = format!("{reached}. Go on, and ask again after {limit} more?");
            match questions.ask(Subject::GoOn { heading: "Over budget".into(), text }, cancel).await
            {
                Some(Answer::Yes) if period == SESSION => {
                    *lock(&self.purse.raised_to) = Some(spent + budget)
                }
                Some(Answer::Yes) => {
                    _ = lock(&self.shared.raised_budgets).insert(period, spent + budget)
                }
                Some(_) => return Some(Outcome::OverBudget),
                None => return Some(Outcome::Aborted),
            }
        }
        None
    }

    pub async fn is_used_up(&self, cancel: &CancellationToken) -> bool {
        !self.overruns(cancel).await.is_empty()
    }

    /// Says once for each model that a budget cannot count its calls.
    pub fn warn_of_unpriced(&mut self, model: &ModelName) {
        let Budgets { session, day, month } = self.shared.settings.config.budget;
        if session.or(day).or(month).is_some() && !self.warned_of.contains(model) {
            self.publisher.warn(format!("the budget cannot be enforced while calls to {model} are unpriced; see `crab pricing {model}`"));
            self.warned_of.push(model.clone());
        }
    }

    async fn overruns(&self, cancel: &CancellationToken) -> Vec<Overrun> {
        let (budgets, session) = (self.shared.settings.config.budget, *lock(&self.purse.spent));
        let mut periods =
            vec![(SESSION.to_string(), budgets.session, session.at_least(), session.floor)];
        if budgets.day.or(budgets.month).is_some() {
            match cancel.run_until_cancelled(self.shared.books.spending()).await {
                Some(Ok(Spending { today, month })) => periods.extend([
                    (
                        Utc::now().format("the day %F").to_string(),
                        budgets.day,
                        today.at_least(),
                        today.floor,
                    ),
                    (
                        Utc::now().format("the month %Y-%m").to_string(),
                        budgets.month,
                        month.at_least(),
                        month.floor,
                    ),
                ]),
                Some(Err(error)) => self
                    .publisher
                    .warn(format!("the day's and month's budgets cannot be enforced: {error:#}")),
                None => {}
            }
        }
        let overrun = |(period, budget, spent, floor): (
            String,
            Option<Decimal>,
            Option<Decimal>,
            Option<Decimal>,
        )| {
            let raised = if period == SESSION {
                *lock(&self.purse.raised_to)
            } else {
                lock(&self.shared.raised_budgets).get(&period).copied()
            };
            let (budget, spent, is_floor) = (budget?, spent.unwrap_or_default(), floor.is_some());
            (spent >= raised.unwrap_or(budget)).then_some(Overrun {
                period,
                budget,
                spent,
                is_floor,
            })
        };
        periods.into_iter().filter_map(overrun).collect()
    }
}
