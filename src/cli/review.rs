//! `crab review`: a second reader's findings, for scripts and CI.

use std::process::ExitCode;

use anyhow::{Result, bail};
use rust_decimal::Decimal;

use super::session_flags::SessionFlags;
use super::{ABORTED, block_on, output, project};
use crate::bus::Client;
use crate::change::Finding;
use crate::config::{Home, Mode, ModelName, parse_dollars};
use crate::host::{self, HostSetup};
use crate::log::Outcome;
use crate::protocol::{Control, EventKind, Level, Reply, Work};
use crate::tui::Signals;

#[derive(clap::Args)]
pub struct Arguments {
    /// Review all since this branch or commit, uncommitted work included [default: the main branch]
    #[arg(long, value_name = "REF")]
    base: Option<String>,
    /// Print a JSON array of path, line, severity and text
    #[arg(long)]
    json: bool,
    /// The model to use, in place of review_model
    #[arg(long, short, value_name = "PROVIDER/MODEL")]
    model: Option<ModelName>,
    /// Stop before a call once the review has cost this much
    #[arg(long, value_name = "USD", value_parser = parse_dollars)]
    budget: Option<Decimal>,
}

pub fn main(Arguments { base, json, model, budget }: Arguments) -> Result<ExitCode> {
    let home = Home::locate()?;
    let project = project()?;
    anyhow::ensure!(project.repository.is_some(), "this folder is in no git repository");
    let mut config = project.config(&home)?;
    config.review_model = model.or(config.review_model);
    let flags = SessionFlags::for_task(config.review_model.clone(), Some(Mode::Plan), budget);
    let (setup, problem) = flags.set_up_in(project, home, config, false)?;
    problem.map_or(Ok(()), Err)?;
    let Some(findings) = block_on(read(setup, base))? else { return Ok(ExitCode::from(ABORTED)) };
    if json {
        output::json(&findings)?;
    } else {
        for finding in findings {
            output::paragraph(&finding.describe())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns `None` if it is aborted.
async fn read(setup: HostSetup, base: Option<String>) -> Result<Option<Vec<Finding>>> {
    let mut signals = Signals::listen()?;
    let Client { session, requests, mut events } = host::start(setup);
    let reading = requests.send(&session, Work::Review { base });
    let on_signal = requests.downgrade();
    let own_session = session.clone();
    tokio::spawn(async move {
        signals.next().await;
        on_signal.send(&own_session, Control::Abort);
    });
    let mut requests = Some(requests);
    let mut findings = Vec::new();
    let mut ending = None;
    while let Some(event) = events.next().await {
        match event.kind {
            EventKind::Status(ref status) if let Some(reading) = &status.second_reading => {
                findings = reading.findings.clone().unwrap_or_default();
            }
            EventKind::Notice(it) if it.level == Level::Info => output::progress(&it.text),
            EventKind::Notice(it) if it.level == Level::Warning => {
                output::complain("warning", &it.text)
            }
            EventKind::Reply { request, reply } if request == reading => {
                ending = requests.take().and(Some(reply));
            }
            _ => {}
        }
    }
    match ending {
        Some(Ok(Reply::Ended(Outcome::Ok))) => Ok(Some(findings)),
        Some(Ok(Reply::Ended(Outcome::Aborted))) => Ok(None),
        Some(Ok(Reply::Ended(Outcome::Error(why))) | Err(why)) => bail!(why),
        _ => bail!("the review was stopped"),
    }
}
