//! What the tools that only read have in common.

use std::sync::Arc;

use anyhow::Result;
use futures::FutureExt;
use futures::future::LocalBoxFuture;

use super::{Action, Context, Plan, glob, read};
use crate::change::Location;
use crate::gate::Access;
use crate::log::Outcome;
use crate::message::ToolCall;
use crate::output::Output;
use crate::secrets::Secrets;

pub const CLIPPED_LINE_MARK: &str = "… [a line of ";

/// The arguments of a call that reads at or below one path.
pub trait Query: Send + Sync + 'static {
    fn path(&self) -> &str;

    /// This may block, and gives up soon after the context is cancelled.
    fn answer(&self, at: &Location, context: &Context) -> Result<Output>;
}

struct Reading {
    tool: String,
    at: Location,
    query: Arc<dyn Query>,
}

pub fn plan(call: &ToolCall, query: impl Query, context: &Context) -> Plan {
    let at = context.project.locate(query.path());
    Plan::Action(Box::new(Reading { tool: call.name.clone(), at, query: Arc::new(query) }))
}

impl Action for Reading {
    fn access(&self) -> Access<'_> {
        Access::Read { tool: &self.tool, path: self.query.path() }
    }

    fn question(&self) -> (String, String) {
        (format!("Let `{}` look outside the project?", self.tool), self.at.shown.clone())
    }

    fn run<'a>(&'a self, context: &'a Context) -> LocalBoxFuture<'a, Result<Output>> {
        let query = self.query.clone();
        let at = self.at.clone();
        let own = context.clone();
        let answering = tokio::task::spawn_blocking(move || query.answer(&at, &own));
        let finish = |answer| match answer {
            // A search that gave up has only part of its answer.
            Some(answer) if !context.cancel.is_cancelled() => {
                Result::map_err(answer, anyhow::Error::from)?
            }
            _ => Ok(Output::stopped(Outcome::Aborted, "The user aborted the turn while this ran.")),
        };
        context.cancel.run_until_cancelled(answering).map(finish).boxed_local()
    }
}

/// Returns a file as `read` gives it, or a folder as `glob` does.
pub fn contents(at: &Location, lines: Option<[usize; 2]>, context: &Context) -> Result<Output> {
    if at.path.is_dir() {
        glob::Listing::default().answer(at, context)
    } else {
        read::Lines::within(lines).answer(at, context)
    }
}

/// Returns one line of a file as text, masked and then cut to `limit` bytes.
pub fn clipped_line(line: &[u8], limit: usize, secrets: &Secrets) -> String {
    clipped_around(line, |_| None, limit, secrets)
}

/// The same, but what is kept of a long line is around the place that `find` gives in it.
pub fn clipped_around(
    line: &[u8],
    find: impl FnOnce(&[u8]) -> Option<usize>,
    limit: usize,
    secrets: &Secrets,
) -> String {
    let line = secrets.mask_bytes(line);
    if line.len() <= limit {
        return String::from_utf8_lossy(&line).into_owned();
    }
    let start = find(&line).filter(|&at| at > limit / 2).map_or(0, |at| at - limit / 4);
    let part = String::from_utf8_lossy(&line[start..line.len().min(start + limit + 4)]);
    let mut part = &part[..part.floor_char_boundary(limit)];
    let mut lead = "";
    if start > 0 {
        lead = "…";
        part = part.trim_start_matches(char::REPLACEMENT_CHARACTER);
    }
    format!("{lead}{part}{CLIPPED_LINE_MARK}{} bytes; see the rest with bash]", line.len())
}
