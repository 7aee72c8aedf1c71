//! The three gauges above the calls: cache hits, the window, and the cache's lifetime.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{TimeDelta, Utc};

use super::{Trace, TraceRow};
use crate::log::CallEnd;
use crate::protocol::ModelFacts;
use crate::text::figures::{self, dollars, short_count};
use crate::text::wrap;
use crate::tui::look::{Canvas, Role, Span};

pub(super) const GAUGE_ROWS: usize = 3;
const WIDEST_GAUGE: usize = 16;
/// A gauge's label, and the figure after it.
const BESIDE_GAUGE: usize = 27;
const SPARKS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// Above this many, the countdown goes by minutes.
const COUNTED_SECONDS: i64 = 300;

impl Trace {
    /// When the countdown next shows another figure.
    pub fn next_tick(&self, model: &ModelFacts) -> Option<Instant> {
        let left = self.cache_time_left(model)?.to_std().ok()?;
        let step = if left.as_secs() > COUNTED_SECONDS as u64 { 60_000 } else { 1_000 };
        Some(Instant::now() + Duration::from_millis(left.as_millis() as u64 % step + 1))
    }

    pub(super) fn draw_gauges(&self, canvas: Canvas, model: Option<&ModelFacts>) {
        let room = canvas.area.width;
        let width = room.saturating_sub(BESIDE_GAUGE).clamp(1, WIDEST_GAUGE);
        let gauges = [
            self.hit_gauge(width),
            self.context_gauge(model, width),
            self.cache_gauge(model, width),
        ];
        for (y, spans) in gauges.iter().enumerate() {
            // A figure that is cut short would read as another.
            let mut used = 0;
            let fitting = spans.iter().take_while(|(_, text)| {
                used += wrap::width(text);
                used <= room
            });
            canvas.print_spans(0, y, &spans[..fitting.count()]);
        }
    }

    fn hit_gauge(&self, width: usize) -> Vec<Span> {
        let calls = self
            .rows
            .iter()
            .rev()
            .filter_map(|row| if let TraceRow::Call(call) = row { Some(call) } else { None });
        let spark = |call: &Arc<CallEnd>| {
            let eighths =
                call.usage.cache_read?.saturating_mul(8).checked_div(call.usage.prompt?)?;
            Some(SPARKS[eighths.min(7) as usize])
        };
        let sparks: Vec<char> = calls.take(width).map(|call| spark(call).unwrap_or('·')).collect();
        let sparks = format!("{:<width$}", sparks.iter().rev().collect::<String>());
        vec![
            (Role::Muted, "hits    ".into()),
            (Role::Success, sparks),
            (Role::Text, format!(" saved {}", dollars(self.totals.saved))),
        ]
    }

    fn context_gauge(&self, model: Option<&ModelFacts>, width: usize) -> Vec<Span> {
        let prompt = self.last_counted().and_then(|call| call.usage.prompt);
        let window = model.and_then(|model| model.window);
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

    fn cache_gauge(&self, model: Option<&ModelFacts>, width: usize) -> Vec<Span> {
        let (role, state) = match model
            .and_then(|model| self.cache_time_left(model))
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
            .and_then(CallEnd::resend_costs)
            .map(|[_, cold]| format!(" cold send {}", dollars(Some(cold))));
        vec![
            (Role::Muted, "cache   ".into()),
            (role, format!("{state:<width$}")),
            (Role::Text, cold.unwrap_or_default()),
        ]
    }

    fn cache_time_left(&self, model: &ModelFacts) -> Option<TimeDelta> {
        let is_cached =
            |call: &&CallEnd| call.model == model.name && call.usage.prompt >= model.cache_minimum;
        self.last_counted().filter(is_cached)?;
        Some(TimeDelta::seconds(model.cache_seconds?.into()) - (Utc::now() - self.cache_used_at))
    }
}
