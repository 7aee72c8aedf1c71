//! `crab sessions`: lists this project's sessions, searches their text, or deletes one.

use std::process::ExitCode;

use anyhow::Result;
use chrono::Local;
use clap::builder::NonEmptyStringValueParser;
use serde_json::{Value, json};

use super::{output, project};
use crate::history::{self, Hit, MOST_HITS, SessionIndex, StoredSession};
use crate::log;
use crate::project::Project;
use crate::text::figures::{UNKNOWN, plural, to_float};
use crate::text::wrap;

#[derive(clap::Args)]
pub struct Arguments {
    /// Words that must all be in one prompt, reply, tool call or result
    query: Vec<String>,
    /// List archived sessions too; a search always includes them
    #[arg(long)]
    archived: bool,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
    /// Delete a session and all its text, for good; its cost stays in the ledger
    #[arg(long, value_name = "SESSION", exclusive = true)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    delete: Option<String>,
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    let project = project()?;
    if let Some(wanted) = &arguments.delete {
        let deleted = history::delete(&project, &log::find(&project, Some(wanted))?)?;
        output::paragraph(&deleted.describe())?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut index = SessionIndex::open(&project)?;
    let query = arguments.query.join(" ");
    let found: Vec<(&StoredSession, Option<Hit>)> = if query.trim().is_empty() {
        index
            .entries
            .iter()
            .filter(|entry| arguments.archived || !entry.summary.is_archived)
            .map(|entry| (entry, None))
            .collect()
    } else {
        let mut is_announced = false;
        let indexed = index.index_text(|left| {
            if left > 0 && !std::mem::replace(&mut is_announced, true) {
                output::progress("indexing the sessions, which is needed only once");
            }
        });
        if let Err(error) = indexed {
            output::complain("note", &format!("searches are slower without their index: {error}"));
        }
        index.search(&query)?.into_iter().map(|(entry, hit)| (entry, Some(hit))).collect()
    };
    if found.len() == MOST_HITS && !query.trim().is_empty() {
        output::complain(
            "note",
            &format!("these are the newest {MOST_HITS}; more words narrow the search"),
        );
    }
    if arguments.json {
        let trees = project.work_trees();
        output::json(&found.iter().map(|found| as_json(found, &trees)).collect::<Value>())?;
    } else if found.is_empty() {
        output::line("No sessions found.")?;
    } else {
        let fit = |text: String| wrap::clip(&text, output::terminal_width().unwrap_or(usize::MAX));
        for line in found.iter().flat_map(as_lines) {
            output::line(&fit(line))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn as_json(
    (StoredSession { listing, summary, .. }, hit): &(&StoredSession, Option<Hit>),
    work_trees: &[Project],
) -> Value {
    let is_own = |tree: &&Project| {
        tree.work_tree == summary.work_tree
            && summary.task.as_ref().is_none_or(|task| task.stage(tree).is_some())
    };
    let linked = work_trees.iter().filter(|tree| tree.work_tree.is_linked()).find(is_own);
    json!({
        "id": listing.id,
        "log": listing.path.to_string_lossy(),
        "title": summary.title,
        "modified": summary.last_used,
        "model": summary.model,
        "turns": summary.turns,
        "cost_usd": to_float(summary.totals.cost),
        "at_least_usd": to_float(summary.totals.at_least()),
        "unpriced_calls": summary.totals.unpriced_calls,
        "archived": summary.is_archived,
        "forked_from": summary.forked_from,
        "worktree": linked.map(|tree| tree.root.to_string_lossy()),
        "parent": log::parent_of(&listing.id),
        "source": summary.source,
        "cost_with_subagents_usd": to_float(summary.totals_with_subagents.cost),
        "damage": summary.damage,
        "snippet": hit.as_ref().map(|hit| &hit.snippet),
    })
}

fn as_lines(
    (StoredSession { listing, summary, .. }, hit): &(&StoredSession, Option<Hit>),
) -> Vec<String> {
    let model = summary.model.as_ref().map_or(UNKNOWN.into(), ToString::to_string);
    let totals = summary.totals_with_subagents;
    let modified = summary.last_used.with_timezone(&Local).format("%F %R");
    let turns = plural(summary.turns, "turn");
    let mut lines = vec![
        format!(
            "{}  {}{}",
            listing.id,
            summary.heading(),
            if summary.is_archived { " (archived)" } else { "" }
        ),
        format!(
            "  {modified} · {model} · {turns} · {} · hit {}",
            totals.cost_text(),
            totals.hit_rate()
        ),
    ];
    lines.extend(summary.task.iter().map(|task| format!("  task {}", task.name)));
    lines.extend(summary.damage.iter().map(|damage| format!("  ✗ {damage}")));
    lines.extend(hit.iter().map(|hit| format!("  … {}", hit.snippet)));
    lines
}
