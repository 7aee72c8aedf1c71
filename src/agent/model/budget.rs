//! Checks the budgets before each model call.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use chrono::{Datelike, NaiveDate, Utc};
use rust_decimal::Decimal;
use tokio_util::sync::CancellationToken;

use crate::agent::shared::Shared;
use crate::agent::user::Questions;
use crate::bus::Publisher;
use crate::ledger::{Reach, Spending};
use crate::log::{CallEnd, Outcome, Replay, Totals, parent_of};
use crate::pricing::{Call, Unpriced};
use crate::protocol::{Answer, Subject};
use crate::provider::Profile;
use crate::sys::lock;
use crate::text::figures::{dollars, exact_dollars};

pub struct Budget {
    shared: Arc<Shared>,
    publisher: Publisher,
    pub purse: Purse,
    of_session: Option<Decimal>,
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

/// What a budget covers.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Period {
    Session,
    Day(NaiveDate, Reach),
    /// The date is the month's first.
    Month(NaiveDate, Reach),
}

/// A budget, and how much of it has gone.
struct Account {
    period: Period,
    budget: Decimal,
    spent: Option<Decimal>,
    /// Some calls have no price, so more may have been spent.
    is_floor: bool,
}

impl Budget {
    /// `of_session` holds in place of the settings' budget for a session.
    pub fn new(
        shared: Arc<Shared>,
        publisher: Publisher,
        purse: Purse,
        of_session: Option<Decimal>,
    ) -> Self {
        let of_session = of_session.or(shared.settings.config.budget.session);
        Self { shared, publisher, purse, of_session }
    }

    /// Returns the outcome with which the turn must end, if it may not make another call.
    pub async fn check(
        &mut self,
        model: &Profile,
        state: &Replay,
        questions: &mut Questions,
        cancel: &CancellationToken,
    ) -> Option<Outcome> {
        if let Some(why) = self.why_uncountable(model, state) {
            let name = &model.name;
            return self.stop(format!(
                "a budget is set, and it cannot count calls to {name}: {why}. If they cost nothing, set free = true under [providers.{}] in config.toml",
                name.provider
            ));
        }
        let overruns = match cancel.run_until_cancelled(self.overruns()).await {
            Some(Ok(overruns)) => overruns,
            Some(Err(error)) => {
                return self.stop(format!("the budget cannot be checked: {error:#}"));
            }
            None => return Some(Outcome::Aborted),
        };
        for overrun in overruns {
            // A subagent just stops, and its parent is asked before its own next call.
            if parent_of(&self.publisher.session).is_some() {
                return Some(Outcome::OverBudget);
            }
            let reached = overrun.describe();
            if !self.shared.settings.can_lift_limits() {
                let flag =
                    if overrun.period == Period::Session { "with --budget, or " } else { "" };
                return self
                    .stop(format!("{reached}; raise it {flag}under [budget] in config.toml"));
            }
            let more = exact_dollars(overrun.budget);
            let text = format!("{reached}. Go on, and ask again after {more} more?");
            let question = Subject::GoOn { heading: "Over budget".into(), text };
            match questions.ask(question, cancel).await {
                Some(Answer::Yes) => self.raise(&overrun),
                Some(_) => return Some(Outcome::OverBudget),
                None => return Some(Outcome::Aborted),
            }
        }
        None
    }

    /// Says whether a call that nobody has asked for may be made.
    pub async fn has_room(&self, cancel: &CancellationToken) -> bool {
        matches!(cancel.run_until_cancelled(self.overruns()).await, Some(Ok(none)) if none.is_empty())
    }

    fn stop(&self, why: String) -> Option<Outcome> {
        self.publisher.warn(why);
        Some(Outcome::OverBudget)
    }

    fn raise(&self, overrun: &Account) {
        let limit = overrun.spent.unwrap_or_default() + overrun.budget;
        match overrun.period {
            Period::Session => *lock(&self.purse.raised_to) = Some(limit),
            period => _ = lock(&self.shared.raised_budgets).insert(period, limit),
        }
    }

    /// A call that has no price would never use a budget up.
    fn why_uncountable(&self, model: &Profile, state: &Replay) -> Option<Unpriced> {
        let config = &self.shared.settings.config;
        let is_set = self.of_session.is_some()
            || config.budget.has_period()
            || config.project_budget.has_period();
        if !is_set || model.provider.free {
            return None;
        }
        let table = self.shared.prices.table();
        if table.entry_for(&model.name, None, Utc::now()).is_none() {
            return Some(match table.lacks_factor(&model.name.provider) {
                true => Unpriced::NoFactor(model.name.provider.clone()),
                false => Unpriced::NoPrice(model.name.id.clone()),
            });
        }
        // The last reply shows what the table cannot: another model may answer, or one that sends no counts.
        let in_this_turn = state.turn.as_ref().and_then(|turn| turn.last_reply.as_ref());
        let last = in_this_turn.or(state.counted.as_ref().map(|counted| &counted.end))?;
        if last.model != model.name || last.outcome != Outcome::Ok || last.bill.cost_usd.is_some() {
            return None;
        }
        let again = table.bill(&Call {
            asked: &last.model,
            served: last.served_model.as_deref(),
            sent_at: Utc::now(),
            usage: last.usage,
            modes: &last.bill.modes,
            provider_cost: None,
        });
        // No price can mend bad counts, so those stop only the turn that has had them.
        let is_of_counts =
            matches!(again.unpriced, Some(Unpriced::UsageUnknown | Unpriced::Contradictory));
        again.unpriced.filter(|_| in_this_turn.is_some() || !is_of_counts)
    }

    async fn overruns(&self) -> Result<Vec<Account>> {
        let mut accounts = self.accounts().await?;
        accounts.retain(|account| {
            let raised = match account.period {
                Period::Session => *lock(&self.purse.raised_to),
                period => lock(&self.shared.raised_budgets).get(&period).copied(),
            };
            account.spent.unwrap_or_default() >= raised.unwrap_or(account.budget)
        });
        Ok(accounts)
    }

    async fn accounts(&self) -> Result<Vec<Account>> {
        let mut accounts = Vec::new();
        let mut open = |period, budget: Option<Decimal>, spent, floor: Option<Decimal>| {
            if let Some(budget) = budget {
                accounts.push(Account { period, budget, spent, is_floor: floor.is_some() });
            }
        };
        let session = *lock(&self.purse.spent);
        open(Period::Session, self.of_session, session.at_least(), session.floor);
        let config = &self.shared.settings.config;
        for (reach, budgets) in
            [(Reach::AllProjects, config.budget), (Reach::ThisProject, config.project_budget)]
        {
            if budgets.has_period() {
                let Spending { day, today, month } = self.shared.books.spending(reach).await?;
                let first = day.with_day(1).unwrap_or(day);
                open(Period::Day(day, reach), budgets.day, today.at_least(), today.floor);
                open(Period::Month(first, reach), budgets.month, month.at_least(), month.floor);
            }
        }
        Ok(accounts)
    }
}

impl Account {
    fn describe(&self) -> String {
        let period = match self.period {
            Period::Session => "this session".into(),
            Period::Day(day, reach) => format!("the day {day} {reach}"),
            Period::Month(first, reach) => format!("the month {} {reach}", first.format("%Y-%m")),
        };
        let floor = if self.is_floor { "at least " } else { "" };
        let spent = dollars(Some(self.spent.unwrap_or_default()));
        format!(
            "the budget of {} for {period} is used up: {floor}{spent} spent",
            exact_dollars(self.budget)
        )
    }
}
