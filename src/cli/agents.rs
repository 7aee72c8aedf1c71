//! `crab agents` and `crab stop`: the agents of all projects.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use serde_json::{Value, json};

use super::grid::Grid;
use super::output;
use crate::config::Home;
use crate::project::Project;
use crate::remote::{AgentRow, Holder, RunFolder, Survey};
use crate::text::figures::{plural, to_float};
use crate::text::first_few;

const STOPPING_TIME: Duration = Duration::from_secs(30);
const SHORTEST_PART_OF_ID: usize = 4;

#[derive(clap::Args)]
pub struct List {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Stop {
    /// A task's name, or a session's id or either end of that
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    session: Option<String>,
    /// Stop the work of every crab on this machine
    #[arg(long)]
    all: bool,
}

pub fn list(arguments: List) -> Result<ExitCode> {
    let home = Home::locate()?;
    let Survey { mut rows, silent_hosts } = Survey::take(&home);
    rows.retain(|row| row.is_task || row.holder != Holder::Nobody);
    if silent_hosts > 0 {
        output::complain("warning", &silence_of(silent_hosts));
    }
    if arguments.json {
        output::json(&rows.iter().map(as_json).collect::<Vec<_>>())?;
    } else if rows.is_empty() && silent_hosts == 0 {
        output::paragraph("No session is open, and no task waits to be landed.")?;
    } else {
        let mut grid = Grid::new(&[
            ("name", 0),
            ("project", 0),
            ("state", 0),
            ("checks", 1),
            ("cost", 1),
            ("session", 2),
        ]);
        for row in rows {
            let version =
                if row.holder == Holder::OtherVersion { " (another version)" } else { "" };
            let state = row.state.to_string().replace('_', " ") + version;
            let checks = row.checks.map(|verdict| verdict.to_string()).unwrap_or_default();
            grid.row([
                row.name,
                home.abbreviate(&row.project.main_root),
                state,
                checks,
                row.totals.cost_text(),
                row.id,
            ]);
        }
        grid.print()?;
    }
    Ok(ExitCode::SUCCESS)
}

fn as_json(row: &AgentRow) -> Value {
    let cost = (row.totals.unpriced_calls == 0).then(|| row.totals.cost.unwrap_or_default());
    json!({
        "id": row.id,
        "name": row.name,
        "project": row.project.main_root.to_string_lossy(),
        "state": row.state.to_string(),
        "checks": row.checks.map(|verdict| verdict.to_string()),
        "cost_usd": to_float(cost),
    })
}

pub fn stop(arguments: Stop) -> Result<ExitCode> {
    let home = Home::locate()?;
    let chosen = arguments.session.map(|wanted| choose(&wanted, &home)).transpose()?;
    let session = chosen.as_ref().map(|row| &*row.id);
    let (mut hosts, silent_hosts) = RunFolder::of(&home).greet_all();
    hosts.retain(|host| session.is_none_or(|session| host.hello.has(session)));
    let open = hosts.iter().flat_map(|host| &host.hello.sessions);
    let working = open.filter(|it| it.is_at_work && session.is_none_or(|session| session == it.id));
    let count = working.count() as u64;
    for host in &mut hosts {
        // One that has just ended has stopped too.
        host.ask_to_stop(session).ok();
    }
    for host in &mut hosts {
        let pid = host.hello.pid;
        ensure!(
            host.has_stopped_within(STOPPING_TIME),
            "the crab with process id {pid} has not stopped yet"
        );
    }
    let is_out_of_reach =
        chosen.as_ref().is_some_and(|row| hosts.is_empty() && row.holder == Holder::Other);
    ensure!(silent_hosts == 0 || !(arguments.all || is_out_of_reach), silence_of(silent_hosts));
    ensure!(!is_out_of_reach, "the crab that has that session cannot be reached from here");
    output::paragraph(&match chosen {
        Some(row) if count == 0 => format!("{} was not at work", row.name),
        Some(row) => format!("stopped {}", row.name),
        None => format!("stopped {}", plural(count, "session")),
    })?;
    Ok(ExitCode::SUCCESS)
}

/// A task's name in this project comes before the same name in another, and a name before an id.
fn choose(wanted: &str, home: &Home) -> Result<AgentRow> {
    let rows = Survey::take(home).rows;
    let here = Project::here(home).ok().map(|project| project.main_root);
    let is_named = |row: &AgentRow| {
        row.is_task
            && (row.name == wanted || format!("{}/{}", row.project.name(), row.name) == wanted)
    };
    let is_named_here =
        |row: &AgentRow| is_named(row) && Some(&row.project.main_root) == here.as_ref();
    let has_id = |row: &AgentRow| {
        let random_part = row.id.rsplit('-').next().unwrap_or_default();
        let fits = row.id.starts_with(wanted)
            || row.id.ends_with(wanted)
            || random_part.starts_with(wanted);
        fits && wanted.len() >= SHORTEST_PART_OF_ID
    };
    let tests: [&dyn Fn(&AgentRow) -> bool; 3] = [&is_named_here, &is_named, &has_id];
    for fits in tests {
        match &rows.iter().filter(|row| fits(row)).collect::<Vec<_>>()[..] {
            [] => {}
            [only] => return Ok(AgentRow::clone(only)),
            several => {
                let place =
                    |row: &&AgentRow| format!("{} in {}", row.id, row.project.main_root.display());
                let ids: Vec<String> = several.iter().map(place).collect();
                bail!("`{wanted}` fits several agents: {}", first_few(&ids, 5));
            }
        }
    }
    bail!("there is no agent `{wanted}`; `crab agents` lists them")
}

fn silence_of(hosts: usize) -> String {
    format!("{} did not answer, and may be suspended", plural(hosts as u64, "crab"))
}
