//! A row for each model call, under gauges of the cache and the window.

mod details;
mod gauges;

use std::sync::Arc;

use chrono::{DateTime, Utc};

use crate::log::{Body, CallEnd, CallPurpose, Outcome, Record, Totals};
use crate::message::Usage;
use crate::protocol::{ModelFacts, SessionId};
use crate::text::figures::{count, short_count};
use crate::text::wrap;
use crate::tui::input::Action;
use crate::tui::look::{Area, Canvas, Role};
use crate::tui::widgets::ListCursor;
pub use details::describe_call;
use gauges::GAUGE_ROWS;

/// From this width on, there is a column for the output.
const ROOMY: usize = 42;

#[derive(Default)]
pub struct Trace {
    pub totals: Totals,
    rows: Vec<TraceRow>,
    /// The number of the call that is under way.
    in_flight: Option<u64>,
    /// The latest reply that was counted, unless the history has been cut since.
    counted: Option<Arc<CallEnd>>,
    cache_used_at: DateTime<Utc>,
    list_cursor: ListCursor,
    gauge_rows: usize,
}

enum TraceRow {
    Call(Arc<CallEnd>),
    SubagentCall(Arc<CallEnd>, SessionId),
    Miss(Arc<CallEnd>),
    Compaction(String),
}

impl Trace {
    pub fn apply(&mut self, record: &Record) {
        self.totals.add_with_subagents(&record.body);
        let is_following = self.list_cursor.index + 1 >= self.rows.len();
        match &record.body {
            Body::CallStart(start) => self.in_flight = Some(start.n),
            Body::CallEnd(call) => {
                self.in_flight = None;
                self.rows.push(TraceRow::Call(call.clone()));
                if call.miss.is_some() {
                    self.rows.push(TraceRow::Miss(call.clone()));
                }
                if call.usage.prompt.is_some()
                    && !matches!(call.purpose, CallPurpose::Summary | CallPurpose::Search)
                {
                    self.cache_used_at = call.sent_at;
                    self.counted = if call.purpose == CallPurpose::Reply {
                        Some(call.clone())
                    } else {
                        self.counted.take()
                    };
                }
            }
            Body::SubagentCall { call, session_id } => {
                self.rows.push(TraceRow::SubagentCall(call.clone(), session_id.clone()))
            }
            Body::Compaction(compaction) => {
                self.rows.push(TraceRow::Compaction(compaction.describe()));
                self.counted = None;
            }
            Body::CompactionUndone | Body::Rewind { .. } => self.counted = None,
            _ => return,
        }
        if is_following {
            self.list_cursor.index =
                (self.rows.len() + usize::from(self.in_flight.is_some())).saturating_sub(1);
        }
    }

    pub fn is_at_top(&self) -> bool {
        self.list_cursor.index == 0
    }

    /// Carries on from one that holds more or less of the same session, and ends in the same way.
    pub fn take_over_from(&mut self, old: &Self) {
        self.totals = old.totals;
        self.list_cursor.index =
            (self.rows.len() + old.list_cursor.index).saturating_sub(old.rows.len());
    }

    pub fn selected(&self) -> Option<&CallEnd> {
        match self.rows.get(self.list_cursor.index)? {
            TraceRow::Call(call) | TraceRow::SubagentCall(call, _) | TraceRow::Miss(call) => {
                Some(call)
            }
            TraceRow::Compaction(_) => None,
        }
    }

    /// A subagent's request is in its own log, so it cannot be shown from this one.
    pub fn selected_subagent(&self) -> Option<&str> {
        match self.rows.get(self.list_cursor.index)? {
            TraceRow::SubagentCall(_, session) => Some(session),
            _ => None,
        }
    }

    pub fn last_counted(&self) -> Option<&CallEnd> {
        self.counted.as_deref()
    }

    pub fn last_call(&self) -> Option<&CallEnd> {
        self.rows.iter().rev().find_map(|row| match row {
            TraceRow::Call(call) | TraceRow::SubagentCall(call, _) => Some(&**call),
            _ => None,
        })
    }

    pub fn act(&mut self, action: Action) {
        self.list_cursor.act(action, self.rows.len());
    }

    /// Counts from the top of the pane, and returns whether it was selected already.
    pub fn select_row(&mut self, y: usize) -> bool {
        let earlier = self.list_cursor.index;
        y.checked_sub(self.gauge_rows + 1).is_some_and(|row| self.list_cursor.select_row(row))
            && earlier == self.list_cursor.index
    }

    pub fn layout(&mut self, area: Area) {
        self.gauge_rows =
            if self.totals.calls > 0 && area.height >= 2 * GAUGE_ROWS { GAUGE_ROWS } else { 0 };
        self.list_cursor.layout(
            self.rows.len() + usize::from(self.in_flight.is_some()),
            area.height.saturating_sub(self.gauge_rows + 1),
        );
    }

    pub fn draw(&self, canvas: Canvas, is_focused: bool, model: Option<&ModelFacts>) {
        let (gauges, table) = canvas.area.split_top(self.gauge_rows);
        self.draw_gauges(canvas.at(gauges), model);
        let canvas = canvas.at(table);
        draw_columns(
            &canvas,
            0,
            "",
            ["#", "prompt", "cached", "written", "out", "cost"],
            [Role::Muted; 2],
        );
        for (y, at) in (1..).zip(self.list_cursor.visible()) {
            let is_selected = is_focused && at == self.list_cursor.index;
            let remark = |text: &str, end: &str, role| {
                let text = wrap::clip(text, table.width.saturating_sub(2 + wrap::width(end)));
                canvas.print(
                    0,
                    y,
                    &format!("{} {text}{end}", if is_selected { "▸" } else { " " }),
                    if is_selected { Role::Selection } else { role },
                );
            };
            match self.rows.get(at) {
                None => draw_columns(
                    &canvas,
                    y,
                    "",
                    [&count(self.in_flight), "…", "", "", "", ""],
                    [Role::Muted; 2],
                ),
                Some(TraceRow::Call(call)) => {
                    draw_call(&canvas, y, call, &call.n.to_string(), is_selected)
                }
                Some(TraceRow::SubagentCall(call, _)) => {
                    draw_call(&canvas, y, call, &format!("↳{}", call.n), is_selected)
                }
                Some(TraceRow::Compaction(text)) => remark(text, "", Role::Key),
                Some(TraceRow::Miss(call)) => {
                    if let Some(miss) = &call.miss {
                        remark(&miss.detail, &miss.describe()[miss.detail.len()..], Role::Warning);
                    }
                }
            }
        }
    }
}

fn draw_call(canvas: &Canvas, y: usize, call: &CallEnd, number: &str, is_selected: bool) {
    let Usage { prompt, cache_read, cache_write, completion, .. } = call.usage;
    let [prompt, read, written, output] =
        [prompt, cache_read, cache_write, completion].map(short_count);
    let (marker, roles) = match (&call.outcome, call.purpose) {
        _ if is_selected => ("▸", [Role::Selection; 2]),
        (Outcome::Ok, _) if !call.bill.modes.is_empty() => ("!", [Role::Warning; 2]),
        (Outcome::Ok, CallPurpose::Summary) => ("Σ", [Role::Muted; 2]),
        (Outcome::Ok, CallPurpose::Search) => ("@", [Role::Muted, Role::Cost]),
        (Outcome::Ok, CallPurpose::KeepWarm) => ("~", [Role::Muted; 2]),
        (Outcome::Ok, _) => (
            "",
            [
                Role::Text,
                if call.bill.cost_usd.is_some() { Role::Cost } else { Role::CostUnpriced },
            ],
        ),
        (outcome, _) => (outcome.glyph(), [Role::Muted; 2]),
    };
    draw_columns(
        canvas,
        y,
        marker,
        [number, &prompt, &read, &written, &output, &call.bill.cost_text(&call.usage)],
        roles,
    );
}

fn draw_columns(
    canvas: &Canvas,
    y: usize,
    marker: &str,
    [n, prompt, read, written, output, cost]: [&str; 6],
    [role, cost_role]: [Role; 2],
) {
    let output = if canvas.area.width >= ROOMY { format!("{output:>6}") } else { String::new() };
    let x = canvas.print(
        0,
        y,
        &format!("{marker:1}{n:>3}{prompt:>7}{read:>7}{written:>8}{output}"),
        role,
    );
    canvas.print(x, y, &format!(" {cost:>9}"), cost_role);
}
