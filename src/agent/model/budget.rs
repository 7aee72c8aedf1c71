//! Checks the budgets before each model call.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use chrono::{Datelike, NaiveDate, Utc};
use rust_decimal::Decimal;

use crate::agent::halt::{Flow, Halt};
use crate::agent::live::Live;
use crate::agent::options::SessionOptions;
use crate::agent::shared::Shared;
use crate::agent::user::User;
use crate::config::Limits;
use crate::ledger::{BudgetReach, Spending};
use crate::log::{CallEnd, Outcome, Replay, Totals};
use crate::pricing::{CallToBill, Unpriced};
use crate::protocol::{Answer, Ask, Form};
use crate::provider::Profile;
use crate::sys::lock;
use crate::text::figures::{dollars, exact_dollars};

#[derive(Clone)]
pub struct Budget {
    shared: Arc<Shared>,
    options: Arc<SessionOptions>,
    live: Live,
    pub spending: SessionSpending,
    of_session: Option<Decimal>,
}

/// What a session and its subagents have spent together, against the session's budget.
#[derive(Clone, Default)]
pub struct SessionSpending {
    spent: Arc<Mutex<Totals>>,
    /// The user has let spending go past the budget, up to this amount.
    raised_to: Arc<Mutex<Option<Decimal>>>,
}

impl SessionSpending {
    pub fn start_at(&self, spent: Totals) {
        *lock(&self.spent) = spent;
    }

    pub fn add(&self, call: &CallEnd) {
        lock(&self.spent).add_call(call);
    }
}

/// What a budget covers.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Period {
    Session,
    Day(NaiveDate, BudgetReach),
    /// The date is the month's first.
    Month(NaiveDate, BudgetReach),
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
    /// A budget in the session's limits holds in place of the one in the settings.
    pub fn new(
        shared: &Arc<Shared>,
        options: &Arc<SessionOptions>,
        live: &Live,
        spending: &SessionSpending,
        limits: &Limits,
    ) -> Self {
        Self {
            shared: shared.clone(),
            options: options.clone(),
            live: live.clone(),
            spending: spending.clone(),
            of_session: limits.budget_usd.or(options.config.budget.session),
        }
    }

    /// Halts the work if it may not make another call.
    pub async fn check(&self, model: &Profile, state: &Replay, user: &mut User) -> Flow {
        if let Some(why) = self.why_uncountable(model, state) {
            let name = &model.name;
            return self.stop(format!(
                "a budget is set, and it cannot count calls to {name}: {why}. \
                 If they cost nothing, set free = true under [providers.{}] in config.toml",
                name.provider
            ));
        }
        let overruns = match self.live.until_abort(self.overruns()).await? {
            Ok(overruns) => overruns,
            Err(error) => return self.stop(format!("the budget cannot be checked: {error:#}")),
        };
        for overrun in overruns {
            // A subagent just stops, and its parent is asked before its own next call.
            if !self.options.is_main() {
                return Err(Halt::OverBudget);
            }
            let reached = overrun.describe();
            if !self.options.can_lift_limits {
                let flag =
                    if overrun.period == Period::Session { "with --budget, or " } else { "" };
                let advice = format!("raise it {flag}under [budget] in config.toml");
                return self.stop(format!("{reached}; {advice}"));
            }
            let more = exact_dollars(overrun.budget);
            let text = format!("{reached}. Go on, and ask again after {more} more?");
            let ask = Ask { heading: "Over budget".into(), text, form: Form::GoOn };
            if user.ask_for_free(ask).await? != Answer::Yes {
                return Err(Halt::OverBudget);
            }
            self.raise(&overrun);
        }
        Ok(())
    }

    /// Says whether a call that nobody has asked for may be made.
    pub async fn has_room(&self) -> bool {
        self.overruns().await.is_ok_and(|overruns| overruns.is_empty())
    }

    fn stop(&self, why: String) -> Flow {
        self.live.warn(why);
        Err(Halt::OverBudget)
    }

    fn raise(&self, overrun: &Account) {
        let limit = overrun.spent.unwrap_or_default() + overrun.budget;
        match overrun.period {
            Period::Session => *lock(&self.spending.raised_to) = Some(limit),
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
            return Some(if table.lacks_factor(&model.name.provider) {
                Unpriced::NoFactor(model.name.provider.clone())
            } else {
                Unpriced::NoPrice(model.name.id.clone())
            });
        }
        // The last reply shows what the table cannot: another model may answer, or one that sends
        // no counts.
        let in_this_turn = state.turn.as_ref().and_then(|turn| turn.last_reply.as_ref());
        let last = in_this_turn.or(state.counted.as_ref().map(|counted| &counted.end))?;
        if last.model != model.name || last.outcome != Outcome::Ok || last.bill.cost_usd.is_some() {
            return None;
        }
        let again = table.bill(&CallToBill {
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
                Period::Session => *lock(&self.spending.raised_to),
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
        let session = *lock(&self.spending.spent);
        open(Period::Session, self.of_session, session.at_least(), session.floor);
        let config = &self.shared.settings.config;
        for (reach, budgets) in [
            (BudgetReach::AllProjects, config.budget),
            (BudgetReach::ThisProject, config.project_budget),
        ] {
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
