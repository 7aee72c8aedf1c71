//! `crab sessions`: lists this project's sessions, or searches their text.

use std::process::ExitCode;

use anyhow::Result;
use serde_json::{Value, json};

use super::output;
use crate::session::{Entry, Hit, Index, MOST_HITS};
use crate::text::figures::{UNKNOWN, plural, to_float};
use crate::text::wrap;
use crate::workspace::Project;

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
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    let (mut index, query) = (Index::open(&Project::here()?)?, arguments.query.join(" "));
    let found: Vec<(&Entry, Option<Hit>)> = if query.trim().is_empty() {
        index
            .entries
            .iter()
            .filter(|entry| arguments.archived || !entry.summary.is_archived)
            .map(|entry| (entry, None))
            .collect()
    } else {
        let mut is_announced = false;
        index.index_text(|left| {
            if left > 0 && !std::mem::replace(&mut is_announced, true) {
                output::progress("indexing the sessions, which is needed only once");
            }
        })?;
        index.search(&query)?.into_iter().map(|(entry, hit)| (entry, Some(hit))).collect()
    };
    if found.len() == MOST_HITS && !query.trim().is_empty() {
        output::complain(
            "note",
            &format!("these are the newest {MOST_HITS}; more words narrow the search"),
        );
    }
    if arguments.json {
        output::json(&found.iter().map(as_json).collect::<Value>())?;
    } else if found.is_empty() {
        output::line("No sessions found.")?;
    } else {
        let fit = |text: String| wrap::clip(&text, output::terminal_width().unwrap_or(usize::MAX));
        found.iter().flat_map(as_lines).try_for_each(|line| output::line(&fit(line)))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn as_json((Entry { listing, summary, .. }, hit): &(&Entry, Option<Hit>)) -> Value {
    json!({
        "id": listing.id,
        "title": summary.title,
        "modified": listing.modified,
        "model": summary.model,
        "turns": summary.turns,
        "cost_usd": to_float(summary.totals.cost),
        "unpriced_calls": summary.totals.unpriced_calls,
        "archived": summary.is_archived,
        "forked_from": summary.forked_from,
        "damage": summary.damage,
        "snippet": hit.as_ref().map(|hit| &hit.snippet),
    })
}

fn as_lines((Entry { listing, summary, .. }, hit): &(&Entry, Option<Hit>)) -> Vec<String> {
    let (model, totals) =
        (summary.model.as_ref().map_or(UNKNOWN.into(), ToString::to_string), summary.totals);
    let (modified, turns) = (listing.modified.format("%F %R UTC"), plural(summary.turns, "turn"));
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
    lines.extend(summary.damage.iter().map(|damage| format!("  ✗ {damage}")));
    lines.extend(hit.iter().map(|hit| format!("  … {}", hit.snippet)));
    lines
}
