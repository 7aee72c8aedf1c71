//! Sheets that look inside requests: one whole, its first difference, and what fills the window.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::change::{self, Text};
use crate::log::{self, Body, CallPurpose, Prefix, Record, Replay, request};
use crate::project::{Attachments, Project};
use crate::text::figures::{count, percent};
use crate::tui::effect::Effect;
use crate::tui::look::Role;
use crate::tui::overlay::Overlay;
use crate::tui::session::SessionView;
use crate::tui::widgets::Paragraph;

const CONTEXT_LINES: usize = 3;
const MOST_CHANGED_LINES: usize = 40;
const BAR_WIDTH: usize = 24;

pub fn request(view: &SessionView, project: &Project, n: u64) -> Effect {
    from_log(view, project, format!("Request {n}, as it was sent"), move |records, attachments| {
        // The body is broken before each message and tool, which changes no byte.
        let body = request::rebuild(records, n, attachments)?;
        Ok(body.split_inclusive("},").map(|piece| Paragraph::new(Role::Text, piece)).collect())
    })
}

pub fn difference(view: &SessionView, project: &Project, n: u64) -> Effect {
    from_log(
        view,
        project,
        format!("Request {n}: its first difference from the one before"),
        move |records, attachments| {
            let previous = records.iter().rev().find_map(|record| match &record.body {
                Body::CallStart(start) if start.n < n && start.purpose == CallPurpose::Reply => {
                    Some(start.n)
                }
                _ => None,
            });
            let previous = previous.context("the first request has none before it")?;
            let [old, new] = [previous, n].map(|n| {
                request::rebuild(records, n, attachments).and_then(|body| as_cached(&body))
            });
            Ok(first_difference(&*old?, &*new?, previous))
        },
    )
}

pub fn context(view: &SessionView, project: &Project, prefix: Arc<Prefix>) -> Effect {
    let counted = view.trace.last_counted().and_then(|call| call.usage.prompt);
    let window = view.status.model.as_ref().and_then(|model| model.window);
    from_log(view, project, "What fills the window".into(), move |records, _| {
        let parts = request::parts(&prefix, &Replay::of(records));
        let total: usize = parts.values().sum();
        let row = |(part, &bytes): (&String, &usize)| {
            let figures = format!(
                "{:>11} bytes {:>4} ",
                count(Some(bytes as u64)),
                percent(bytes as u64, total as u64)
            );
            let bar =
                format!("{:<BAR_WIDTH$} ", "█".repeat((bytes * BAR_WIDTH).div_ceil(total.max(1))));
            Paragraph::new(Role::Text, part).led_by(Role::Text, figures).led_by(Role::Key, bar)
        };
        let counted = counted
            .map(|tokens| format!(" The provider last counted {} tokens.", count(Some(tokens))));
        let window = window.map(|tokens| format!(" The window holds {}.", count(Some(tokens))));
        let closing = format!(
            "{} bytes in all.{}{}",
            count(Some(total as u64)),
            counted.unwrap_or_default(),
            window.unwrap_or_default()
        );
        Ok(parts
            .iter()
            .map(row)
            .chain([Paragraph::new(Role::Muted, closing).after_gap()])
            .collect())
    })
}

fn from_log<F>(view: &SessionView, project: &Project, title: String, make: F) -> Effect
where
    F: FnOnce(&[Arc<Record>], &Attachments) -> Result<Vec<Paragraph>> + Send + Sync + 'static,
{
    let log = view.has_log().then(|| project.log_of(&view.id));
    let attachments = project.attachments();
    Effect::background(move || {
        let read = log.map(|log| log::read(&log)).transpose();
        let made =
            read.and_then(|contents| make(&contents.unwrap_or_default().records, &attachments));
        made.map_or_else(Effect::flash_error, |paragraphs| Overlay::sheet(title, paragraphs).into())
    })
}

/// Returns a body as lines, in the order in which a cache reads it, without the markers that move.
fn as_cached(body: &str) -> Result<Arc<Text>> {
    fn flatten(path: &str, value: &Value, lines: &mut String) {
        match value {
            Value::Object(fields) => {
                for (key, value) in fields.iter().filter(|(key, _)| *key != "cache_control") {
                    flatten(format!("{path}.{key}").trim_start_matches('.'), value, lines);
                }
            }
            Value::Array(items) => {
                for item in items.iter() {
                    flatten(path, item, lines);
                }
            }
            Value::String(text) => {
                for line in text.split('\n') {
                    *lines += &format!("{path}: {line}\n");
                }
            }
            other => *lines += &format!("{path}: {other}\n"),
        }
    }
    let mut lines = String::new();
    flatten("", &serde_json::from_str(body)?, &mut lines);
    Ok(Text::new(lines))
}

fn first_difference(old: &Text, new: &Text, previous: u64) -> Vec<Paragraph> {
    let first = if new.bytes.starts_with(&old.bytes) {
        Some(change::Block {
            old: old.line_count()..old.line_count(),
            new: old.line_count()..new.line_count(),
            is_conflict: false,
        })
    } else {
        change::blocks(old, new).into_iter().next()
    };
    let Some(block) = first.filter(|_| old != new) else {
        return vec![Paragraph::new(
            Role::Heading,
            format!("It is the same as request {previous}."),
        )];
    };
    let verdict = if block.old.start == old.line_count() {
        "It only adds to"
    } else {
        "From here on, the cache has nothing from"
    };
    let rows = |text: &Text, lines: std::ops::Range<usize>, sign: &str, role| -> Vec<Paragraph> {
        let row = |line| {
            Paragraph::new(role, String::from_utf8_lossy(text.line(line)).trim_end_matches('\n'))
                .led_by(role, sign)
        };
        lines.take(MOST_CHANGED_LINES).map(row).collect()
    };
    let heading = vec![Paragraph::new(Role::Heading, format!("{verdict} request {previous}."))];
    let context = rows(
        old,
        block.old.start.saturating_sub(CONTEXT_LINES)..block.old.start,
        "  ",
        Role::Muted,
    );
    [
        heading,
        context,
        rows(old, block.old, "- ", Role::DiffRemoved),
        rows(new, block.new, "+ ", Role::DiffAdded),
    ]
    .into_iter()
    .flatten()
    .collect()
}
