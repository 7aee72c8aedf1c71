//! `crab export`: a session as a document, with its diffs and costs.

mod diffs;
mod html;
mod markdown;

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{output, project};
use crate::config::Home;
use crate::history::Summary;
use crate::log::{self, Body, CallEnd, Record, Remark, RemarkTopic, Transcript, TranscriptEntry};
use crate::secrets::Author;
use crate::text::figures::{count, plural};
use crate::text::printable::printable;
use diffs::Diffs;

#[derive(clap::Args)]
pub struct Arguments {
    /// A session's id or either end of it [default: the newest]
    session: Option<String>,
    /// [default: html or patch for a file that ends in that, else markdown]
    #[arg(long)]
    format: Option<Format>,
    /// Write to this file instead of stdout
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    #[value(alias = "md")]
    Markdown,
    /// One page that needs nothing else
    Html,
    /// What the session changed, for `git apply`
    Patch,
}

/// What a document is made of. Every string in one is text, never markup.
#[derive(Serialize, Deserialize)]
enum Part {
    Title(String),
    Prompt(String),
    Reply(String),
    Tool { heading: String, output: String },
    Diff(String),
    Aside(String),
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    let project = project()?;
    let home = Home::locate()?;
    let listing = log::find(&project, arguments.session.as_deref())?;
    let contents = log::read(&listing.path)?;
    if let Some(warning) = contents.warning(&listing.path) {
        output::complain("warning", &warning);
    }
    let used = contents.records.iter().filter_map(|record| match &record.body {
        Body::Model(choice) => Some(&*choice.model.provider),
        _ => None,
    });
    let diffs = Diffs::new(&project, &home, &used.collect::<Vec<_>>())?;
    diffs.learn_from(&contents.records)?;
    let ending =
        arguments.output.as_ref().and_then(|path| Some(path.extension()?.to_str()?.to_lowercase()));
    let parts = || parts(&listing.id, &contents.records, &diffs);
    let as_text = |document: String| format!("{}\n", printable(document.trim_end())).into_bytes();
    let document = match (arguments.format, ending.as_deref()) {
        (Some(Format::Html), _) | (None, Some("html" | "htm")) => {
            as_text(html::document(&parts()?))
        }
        (Some(Format::Patch), _) | (None, Some("patch")) => diffs.patch(&contents.records)?,
        _ => as_text(markdown::document(&parts()?)),
    };
    match arguments.output {
        Some(path) => {
            // Written through, not replaced, since it may be a link or a device.
            let file =
                File::options().write(true).create(true).truncate(true).mode(0o600).open(&path);
            file.and_then(|mut file| file.write_all(&document))
                .with_context(|| format!("cannot write {}", path.display()))?
        }
        None if io::stdout().is_terminal() => {
            output::line(String::from_utf8_lossy(&document).trim_end())?
        }
        None => io::stdout().write_all(&document)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn parts(id: &str, records: &[Arc<Record>], diffs: &Diffs) -> Result<Vec<Part>> {
    let mut parts = Vec::new();
    let mut summary = Summary::default();
    let mut transcript = Transcript::default();
    for record in records {
        summary.apply(record);
        if let Some(entry) = transcript.apply(record) {
            add_parts(&mut parts, entry, diffs);
        }
    }
    let turns = plural(summary.turns, "turn");
    let totals = summary.totals_with_subagents;
    let overview =
        format!("Session {id} · {turns} · hit {} · {}", totals.hit_rate(), totals.cost_text());
    let parts: Vec<Part> =
        [Part::Title(summary.heading()), Part::Aside(overview)].into_iter().chain(parts).collect();
    Ok(diffs.secrets.mask_fields(parts, Author::Other)?)
}

fn add_parts(parts: &mut Vec<Part>, entry: TranscriptEntry, diffs: &Diffs) {
    match entry {
        TranscriptEntry::Prompt(prompt) => {
            parts.push(Part::Prompt(prompt.text.clone()));
            for name in prompt.attachment_names() {
                parts.push(Part::Aside(format!("With {name}")));
            }
        }
        TranscriptEntry::Reply(reply) => {
            let text = reply.text();
            if !text.trim().is_empty() {
                parts.push(Part::Reply(text));
            }
            parts.push(bill_of(reply.call));
        }
        TranscriptEntry::SideCall(call) => parts.push(bill_of(call)),
        TranscriptEntry::ToolEnded(tool) => {
            let end = tool.end;
            let subject = tool.subject();
            let heading =
                format!("{} {} {subject} · {}", end.outcome.glyph(), end.name, end.summary);
            parts.push(Part::Tool { heading, output: end.result.text.clone() });
        }
        TranscriptEntry::LineEnded { line, .. } => parts.push(Part::Tool {
            heading: format!("{} !{}  {}", line.outcome.glyph(), line.command, line.summary),
            output: line.result.text.clone(),
        }),
        TranscriptEntry::Changes(changes) => {
            let diff = diffs.of(changes.checkpoint);
            if !diff.is_empty() {
                parts.push(Part::Diff(diff));
            }
        }
        TranscriptEntry::Remark(Remark { topic: RemarkTopic::Commit, text }) => {
            parts.push(Part::Aside(text))
        }
        TranscriptEntry::Compaction(compaction) => parts.push(Part::Aside(compaction.describe())),
        TranscriptEntry::Rewind { .. } => {
            parts.push(Part::Aside("The conversation was rewound here.".into()))
        }
        TranscriptEntry::TurnEnded(end) => {
            if let Some(remark) = end.remark() {
                parts.push(Part::Aside(remark));
            }
        }
        _ => {}
    }
}

fn bill_of(CallEnd { n, model, usage, bill, .. }: &CallEnd) -> Part {
    let prompt = count(usage.prompt);
    let read = count(usage.cache_read);
    let written = count(usage.cache_write);
    let out = count(usage.completion);
    let cost = bill.cost_text(usage);
    Part::Aside(format!(
        "Call {n} · {model} · prompt {prompt} · cr {read} · cw {written} · out {out} · {cost}"
    ))
}
