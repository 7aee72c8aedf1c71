//! A row for each model call, under gauges of the cache and the window.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, TimeDelta, Utc};

use crate::agent::resend_costs;
use crate::message::Usage;
use crate::provider::Profile;
use crate::session::{Body, CallEnd, CallPurpose, Outcome, Record, Totals};
use crate::text::figures::{self, count, dollars, short_count};
use crate::text::wrap;
use crate::tui::actions::Action;
use crate::tui::canvas::{Canvas, Span};
use crate::tui::layout::Area;
use crate::tui::theme::Role;
use crate::tui::widgets::Selection;

/// From this width on, there is a column for the output.
const ROOMY: usize = 44;
const GAUGE_ROWS: usize = 3;
const WIDEST_GAUGE: usize = 16;
/// A gauge's label, and the figure after it.
const BESIDE_GAUGE: usize = 27;
const SPARKS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// Above this many, the countdown goes by minutes.
const COUNTED_SECONDS: i64 = 300;

#[derive(Default)]
pub struct Trace {
    pub totals: Totals,
    rows: Vec<Row>,
    /// The number of the call that is under way.
    in_flight: Option<u64>,
    /// The latest reply that was counted, unless the history has been cut since.
    counted: Option<Arc<CallEnd>>,
    cache_used_at: DateTime<Utc>,
    selection: Selection,
    gauge_rows: usize,
}

enum Row {
    Call(Arc<CallEnd>),
    Miss(Arc<CallEnd>),
    Compaction(String),
}

impl Trace {
    pub fn apply(&mut self, record: &Record) {
        self.totals.add(&record.body);
        let is_following = self.selection.index + 1 >= self.rows.len();
        match &record.body {
            Body::CallStart(start) => self.in_flight = Some(start.n),
            Body::CallEnd(call) => {
                self.in_flight = None;
                self.rows.push(Row::Call(call.clone()));
                self.rows.extend(call.miss.as_ref().map(|_| Row::Miss(call.clone())));
                if call.usage.prompt.is_some() && call.purpose != CallPurpose::Summary {
                    self.cache_used_at = call.sent_at;
                    self.counted = if call.purpose == CallPurpose::Reply {
                        Some(call.clone())
                    } else {
                        self.counted.take()
                    };
                }
            }
            Body::Compaction(compaction) => {
                self.rows.push(Row::Compaction(compaction.describe()));
                self.counted = None;
            }
            Body::CompactionUndone | Body::Rewind { .. } => self.counted = None,
            _ => return,
        }
        if is_following {
            self.selection.index =
                (self.rows.len() + usize::from(self.in_flight.is_some())).saturating_sub(1);
        }
    }

    pub fn is_at_top(&self) -> bool {
        self.selection.index == 0
    }

    /// Carries on from one that holds more or less of the same session, and ends in the same way.
    pub fn take_over_from(&mut self, old: &Self) {
        self.totals = old.totals;
        self.selection.index =
            (self.rows.len() + old.selection.index).saturating_sub(old.rows.len());
    }

    pub fn selected(&self) -> Option<&CallEnd> {
        match self.rows.get(self.selection.index)? {
            Row::Call(call) | Row::Miss(call) => Some(call),
            Row::Compaction(_) => None,
        }
    }

    pub fn last_counted(&self) -> Option<&CallEnd> {
        self.counted.as_deref()
    }

    pub fn title(&self) -> String {
        match self.totals.calls {
            0 => "Trace".into(),
            _ => format!("Trace · hit {} · {}", self.totals.hit_rate(), self.totals.cost_text()),
        }
    }

    /// When the countdown next shows another figure.
    pub fn next_tick(&self, profile: &Profile) -> Option<Instant> {
        let left = self.cache_time_left(profile)?.to_std().ok()?;
        let step = if left.as_secs() > COUNTED_SECONDS as u64 { 60_000 } else { 1_000 };
        Some(Instant::now() + Duration::from_millis(left.as_millis() as u64 % step + 1))
    }

    pub fn act(&mut self, action: Action) {
        self.selection.act(action, self.rows.len());
    }

    /// Counts from the top of the pane, and returns whether it was selected already.
    pub fn select_row(&mut self, y: usize) -> bool {
        let earlier = self.selection.index;
        y.checked_sub(self.gauge_rows + 1).is_some_and(|row| self.selection.select_row(row))
            && earlier == self.selection.index
    }

    pub fn layout(&mut self, area: Area) {
        self.gauge_rows =
            if self.totals.calls > 0 && area.height >= 2 * GAUGE_ROWS { GAUGE_ROWS } else { 0 };
        self.selection.layout(
            self.rows.len() + usize::from(self.in_flight.is_some()),
            area.height.saturating_sub(self.gauge_rows + 1),
        );
    }

    pub fn draw(&self, canvas: Canvas, is_focused: bool, profile: Option<&Profile>) {
        let (gauges, table) = canvas.area.split_top(self.gauge_rows);
        let width = gauges.width.saturating_sub(BESIDE_GAUGE).clamp(1, WIDEST_GAUGE);
        for (y, spans) in [
            self.hit_gauge(width),
            self.context_gauge(profile, width),
            self.cache_gauge(profile, width),
        ]
        .iter()
        .enumerate()
        {
            // A figure that is cut short would read as another.
            let mut used = 0;
            let fitting = spans
                .iter()
                .take_while(|(_, text)| {
                    used += wrap::width(text);
                    used <= gauges.width
                })
                .count();
            canvas.at(gauges).print_spans(0, y, &spans[..fitting]);
        }
        let canvas = canvas.at(table);
        draw_columns(&canvas, 0, "", ["#", "prompt", "cr", "cw", "out", "cost"], [Role::Muted; 2]);
        for (y, at) in (1..).zip(self.selection.visible()) {
            let is_selected = is_focused && at == self.selection.index;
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
                Some(Row::Call(call)) => draw_call(&canvas, y, call, is_selected),
                Some(Row::Compaction(text)) => remark(text, "", Role::Key),
                Some(Row::Miss(call)) => call.miss.iter().for_each(|miss| {
                    remark(&miss.detail, &miss.describe()[miss.detail.len()..], Role::Warning);
                }),
            }
        }
    }

    fn hit_gauge(&self, width: usize) -> Vec<Span> {
        let calls = self
            .rows
            .iter()
            .rev()
            .filter_map(|row| if let Row::Call(call) = row { Some(call) } else { None });
        let spark = |call: &Arc<CallEnd>| {
            let eighths =
                call.usage.cache_read?.saturating_mul(8).checked_div(call.usage.prompt?)?;
            Some(SPARKS[eighths.min(7) as usize])
        };
        let sparks: Vec<char> = calls.take(width).map(|call| spark(call).unwrap_or('·')).collect();
        let sparks = format!("{:<width$}", sparks.iter().rev().collect::<String>());
        vec![
            (Role::Muted, "hit     ".into()),
            (Role::Success, sparks),
            (Role::Text, format!(" saved {}", dollars(self.totals.saved))),
        ]
    }

    fn context_gauge(&self, profile: Option<&Profile>, width: usize) -> Vec<Span> {
        let (prompt, window) = (
            self.last_counted().and_then(|call| call.usage.prompt),
            profile.and_then(|profile| profile.window),
        );
        let filled = prompt.zip(window).map_or(0, |(prompt, window)| {
            (prompt.min(window) as f64 / window as f64 * width as f64).ceil() as usize
        });
        vec![
            (Role::Muted, "context ".into()),
            (Role::Key, "█".repeat(filled)),
            (Role::Muted, "░".repeat(width - filled)),
            (Role::Text, format!(" {} of {}", short_count(prompt), short_count(window))),
        ]
    }

    fn cache_gauge(&self, profile: Option<&Profile>, width: usize) -> Vec<Span> {
        let (role, state) = match profile
            .and_then(|profile| self.cache_time_left(profile))
            .map(|left| left.num_milliseconds().div_euclid(1_000))
        {
            None => (Role::Muted, figures::UNKNOWN.into()),
            Some(..0) => (Role::Warning, "expired".into()),
            Some(left @ ..=COUNTED_SECONDS) => {
                (Role::Success, format!("warm {}:{:02}", left / 60, left % 60))
            }
            Some(left) => (Role::Success, format!("warm {} min", left / 60)),
        };
        let cold = self
            .last_counted()
            .and_then(resend_costs)
            .map(|[_, cold]| format!(" cold send {}", dollars(Some(cold))));
        vec![
            (Role::Muted, "cache   ".into()),
            (role, format!("{state:<width$}")),
            (Role::Text, cold.unwrap_or_default()),
        ]
    }

    fn cache_time_left(&self, profile: &Profile) -> Option<TimeDelta> {
        let is_cached = |call: &&CallEnd| {
            call.model == profile.name && call.usage.prompt >= profile.cache_minimum
        };
        self.last_counted().filter(is_cached)?;
        Some(TimeDelta::seconds(profile.cache_seconds?.into()) - (Utc::now() - self.cache_used_at))
    }
}

fn draw_call(canvas: &Canvas, y: usize, call: &CallEnd, is_selected: bool) {
    let Usage { prompt, cache_read, cache_write, completion, .. } = call.usage;
    let [prompt, read, written, output] =
        [prompt, cache_read, cache_write, completion].map(short_count);
    let (marker, roles) = match (&call.outcome, call.purpose) {
        _ if is_selected => ("▸", [Role::Selection; 2]),
        (Outcome::Ok, _) if !call.bill.modes.is_empty() => ("!", [Role::Warning; 2]),
        (Outcome::Ok, CallPurpose::Summary) => ("Σ", [Role::Muted; 2]),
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
        [&call.n.to_string(), &prompt, &read, &written, &output, &dollars(call.bill.cost_usd)],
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
        &format!("{marker:1}{n:>3}{prompt:>7}{read:>7}{written:>7}{output}"),
        role,
    );
    canvas.print(x, y, &format!(" {cost:>9}"), cost_role);
}

/// A call's counts, speed and arithmetic.
pub fn describe_call(call: &CallEnd) -> Vec<String> {
    let CallEnd { usage, bill, .. } = call;
    let answered =
        call.other_model().map(|served| format!(", answered by {served}")).unwrap_or_default();
    let time =
        |milliseconds: Option<u64>| milliseconds.map_or(figures::UNKNOWN.into(), figures::duration);
    let streaming =
        call.duration_ms.zip(call.first_token_ms).and_then(|(all, first)| all.checked_sub(first));
    let speed = usage
        .completion
        .zip(streaming)
        .and_then(|(tokens, ms)| tokens.saturating_mul(1_000).checked_div(ms));
    let [prompt, read, written, completion] =
        [usage.prompt, usage.cache_read, usage.cache_write, usage.completion].map(count);
    let mut lines = vec![
        format!(
            "{}{answered}, at {}: {}",
            call.model,
            call.sent_at.format("%F %T UTC"),
            call.outcome
        ),
        format!(
            "prompt {prompt} · cache_read {read} · cache_write {written} · completion {completion}"
        ),
        format!(
            "first token {} · in all {} · {} tokens a second",
            time(call.first_token_ms),
            time(call.duration_ms),
            count(speed)
        ),
        " ".into(),
    ];
    lines.extend(bill.explain(usage));
    lines.extend(call.miss.iter().map(|miss| {
        format!("Missed {} cached tokens: {}", count(Some(miss.tokens)), miss.describe())
    }));
    lines.extend(
        bill.saving(usage)
            .map(|saving| format!("Saved by the cache: {}", figures::dollars(Some(saving)))),
    );
    lines
}
