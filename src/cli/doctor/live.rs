//! `crab doctor --live`: proves a provider with a few small calls, made as a session makes them.

use std::fs;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use chrono::Utc;

use super::Checklist;
use crate::agent::{FrontEnd, Model, Settings, Workplace};
use crate::bus::Client;
use crate::cli::{all_stores, output};
use crate::config::{Config, Home, Mode};
use crate::host::{self, HostSetup};
use crate::ledger::{Ledger, Spending};
use crate::log::{self, Body, CallEnd, Outcome, Record, Totals};
use crate::message::Usage;
use crate::pricing::Table;
use crate::project::Project;
use crate::protocol::{Control, Deferred, EventKind, Label, Level, Prompt, Reply, Work};
use crate::provider::{Connection, Profile};
use crate::sys::{private_scratch, write_private};
use crate::text::figures::{count, dollars, plural};
use crate::tools::Registry;
use crate::tui::Signals;

const PROMPT: &str = "Call read with path word.txt";
const MOST_CALLS: u64 = 4;
const OUTPUT_CAP: u64 = 2_000;
/// crab's own instructions and tools, and the few steps.
const UNPADDED_TOKENS: u64 = 1_500;
const USUAL_CACHE_MINIMUM: u64 = 1_024;

/// A throw-away session in a scratch project, so that nothing of the user's own project is sent.
struct Trial {
    client: Client,
    records: Vec<Arc<Record>>,
    warnings: Vec<String>,
}

pub async fn check(
    mut connection: Connection,
    config: &Config,
    home: &Home,
    project: &Project,
    checks: &mut Checklist,
) -> Result<()> {
    let is_free = connection.profile.provider.free;
    if !is_free && checks.require("budget", check_budgets(config, home, project)).is_none() {
        return Ok(());
    }
    let profile = &mut connection.profile;
    profile.limit_output(OUTPUT_CAP);
    // A prompt below the provider's minimum is never cached.
    let padding = if profile.provider.free {
        0
    } else {
        profile.cache_minimum.unwrap_or(0).max(USUAL_CACHE_MINIMUM)
    };
    output::paragraph(&announcement(profile, padding, &Table::load(home, config).0))?;

    let scratch = private_scratch()?;
    let scratch_home = Home::at(scratch.path().join("home"));
    let root = scratch.path().canonicalize()?.join("trial");
    write_private(&root.join("word.txt"), b"crab\n")?;
    if home.pricing_file().is_file() {
        write_private(&scratch_home.pricing_file(), &fs::read(home.pricing_file())?)?;
    }
    let scratch_project = Project::rooted_at(&root, &scratch_home);
    let effort = profile.efforts.first().filter(|_| profile.provider.efforts.is_some()).cloned();
    let mut own = Config::default();
    own.providers = config.providers.clone();
    own.max_retries = 0;
    own.mode = Mode::Ask;
    let lines = (0..padding / 6).map(|line| format!("Padding {line} for the cache.\n"));
    let workplace = Workplace::new(scratch_project.clone(), &own, Default::default())?;
    let settings = Settings {
        home: scratch_home,
        project: scratch_project.clone(),
        config: own.into(),
        system: Some(lines.collect()),
        attended: false,
        front_end: FrontEnd { most_steps: Some(1), ..FrontEnd::default() },
    };
    let registry = Registry::default();
    let model = Some(Model::new(connection, effort));
    let client =
        host::start(HostSetup { settings, registry, workplace, model, resumed: None, mode: None });
    let mut signals = Signals::listen()?;
    let requests = client.requests.downgrade();
    let session = client.session.clone();
    tokio::spawn(async move {
        signals.next().await;
        requests.send(&session, Control::Abort);
    });
    let mut trial = Trial { client, records: Vec::new(), warnings: Vec::new() };
    trial.run().await;
    trial.report(checks);
    trial.finish().await;
    checks.require("ledger", book(&scratch_project, project));
    Ok(())
}

fn announcement(profile: &Profile, padding: u64, prices: &Table) -> String {
    let prompt = UNPADDED_TOKENS + padding * 2;
    let usage = Usage {
        searches: None,
        prompt: Some(prompt * MOST_CALLS),
        completion: Some(OUTPUT_CAP * MOST_CALLS),
        cache_write: Some(prompt),
        ..Usage::default()
    };
    let cost = match prices.price_now(&profile.name, None, Utc::now(), prompt) {
        _ if profile.provider.free => "They are free".into(),
        Some(price) => {
            format!("They will cost no more than about {}", dollars(price.rates.known_part(&usage)))
        }
        None => "The model has no price here, so their cost is unknown".into(),
    };
    let name = &profile.name;
    let [prompt, output] = [prompt, OUTPUT_CAP].map(|tokens| count(Some(tokens)));
    format!(
        "Making 2 to {MOST_CALLS} calls to {name}, each of up to about {prompt} tokens in and \
         {output} out. {cost}.\n"
    )
}

impl Trial {
    async fn run(&mut self) {
        let mut prompt = Some(PROMPT);
        for _ in 0..MOST_CALLS {
            if !self.turn(prompt).await || (self.has_round_trip() && self.cache_read() != Some(0)) {
                return;
            }
            let has_result = self
                .records
                .iter()
                .rev()
                .nth(1)
                .is_some_and(|it| matches!(it.body, Body::ToolEnd(_)));
            prompt = (!has_result).then_some(PROMPT);
        }
    }

    /// Returns whether it went well.
    async fn turn(&mut self, prompt: Option<&str>) -> bool {
        let work = prompt.map_or(Work::Retry, |text| Work::Prompt(Prompt::typed(text.into())));
        self.client.requests.send(&self.client.session, work);
        while let Some(event) = self.client.events.next().await {
            match event.kind {
                EventKind::Record(record) => self.records.push(record),
                EventKind::Notice(notice) if notice.level != Level::Info => {
                    self.warnings.push(notice.text)
                }
                EventKind::Reply { reply: Ok(Reply::Done), .. } => {}
                EventKind::Reply { reply, .. } => {
                    return matches!(reply, Ok(Reply::Ended(Outcome::Ok | Outcome::OutOfSteps)));
                }
                _ => {}
            }
        }
        false
    }

    fn answered(records: &[Arc<Record>]) -> impl DoubleEndedIterator<Item = &CallEnd> {
        records.iter().filter_map(|record| match &record.body {
            Body::CallEnd(call) if call.outcome == Outcome::Ok => Some(&**call),
            _ => None,
        })
    }

    fn has_round_trip(&self) -> bool {
        let result = self.records.iter().position(|record| matches!(record.body, Body::ToolEnd(_)));
        result.is_some_and(|at| Self::answered(&self.records[at..]).next().is_some())
    }

    /// The most that a call after the first has read. `None` if the provider sends no such count.
    fn cache_read(&self) -> Option<u64> {
        Self::answered(&self.records).skip(1).filter_map(|call| call.usage.cache_read).max()
    }

    fn report(&self, checks: &mut Checklist) {
        let mut totals = Totals::default();
        for record in &self.records {
            totals.add(&record.body);
            match &record.body {
                Body::CallEnd(call) if call.outcome == Outcome::Ok => {
                    let served = call.served_model.as_deref().unwrap_or("an unnamed model");
                    checks.pass("call", format!("{served} answered: {}", call.raw_usage));
                }
                Body::Mend { model, mend } => {
                    checks.warn("call", format!("{model} {}", mend.describe()))
                }
                Body::TurnEnd(end) if !matches!(end.outcome, Outcome::Ok | Outcome::OutOfSteps) => {
                    checks.require::<()>("call", Err(anyhow!(end.remark().unwrap_or_default())));
                }
                _ => {}
            }
        }
        for warning in &self.warnings {
            checks.warn("call", warning);
        }
        let calls: Vec<_> = Self::answered(&self.records).collect();
        checks.verdict(
            "tools",
            self.has_round_trip(),
            "the model called a tool, and took its result",
            "no tool call went there and back",
        );
        let Some(last) = calls.last() else { return };
        match self.cache_read() {
            None => checks.warn("cache", "no count of cached tokens came, so hits cannot be shown"),
            read => checks.verdict(
                "cache",
                read > Some(0),
                &format!("{} tokens were read from it", count(read)),
                "no repeated prompt was read from it",
            ),
        }
        let is_counted =
            calls.iter().all(|call| call.usage.prompt.and(call.usage.completion).is_some());
        checks.verdict(
            "usage",
            is_counted,
            "every call came with its token counts",
            "a call came without its token counts",
        );
        match last.bill.unpriced.as_ref().filter(|_| last.bill.cost_usd.is_none()) {
            Some(why) => checks.warn("cost", why.to_string()),
            None => checks.pass(
                "cost",
                format!("{} for {}", totals.cost_text(), plural(totals.calls, "call")),
            ),
        }
    }

    /// The session is archived, so that `--continue` passes it over.
    async fn finish(self) {
        let Client { session, requests, mut events } = self.client;
        for label in [Label::Title("crab doctor --live".into()), Label::Archived(true)] {
            requests.send(&session, Deferred::Label(label));
        }
        drop(requests);
        while events.next().await.is_some() {}
    }
}

/// The trial runs in a project of its own, whose agent knows nothing of the user's budgets.
fn check_budgets(config: &Config, home: &Home, project: &Project) -> Result<()> {
    let reaches =
        [(config.budget, all_stores(home)), (config.project_budget, vec![project.store.clone()])];
    for (budgets, stores) in reaches.iter().filter(|(budgets, _)| budgets.has_period()) {
        let Spending { today, month, .. } = Spending::in_stores(stores)?;
        for (period, budget, sums) in [("day", budgets.day, today), ("month", budgets.month, month)]
        {
            let spent = sums.at_least().unwrap_or_default();
            anyhow::ensure!(
                budget.is_none_or(|budget| spent < budget),
                "the budget for the {period} is used up, so no call is made"
            );
        }
    }
    Ok(())
}

/// The calls were billed, so they belong in the project's own books.
fn book(scratch: &Project, project: &Project) -> Result<()> {
    project.prepare_store()?;
    for log in log::list(&scratch.sessions_folder()) {
        write_private(
            &project.sessions_folder().join(format!("{}.jsonl", log.id)),
            &fs::read(log.path)?,
        )?;
    }
    Ledger::catch_up(&project.store).map(drop)
}
