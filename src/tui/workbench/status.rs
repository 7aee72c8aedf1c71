//! The status line: what is going on, in which mode, and at what cost.

use std::time::{Duration, Instant};

use chrono::Utc;

use super::Workbench;
use crate::agent::Activity;
use crate::config::Mode;
use crate::pricing::Period;
use crate::text::{figures, wrap};
use crate::tui::canvas::{Canvas, Span};
use crate::tui::theme::Role;

const SEPARATOR: &str = " · ";
const NOTABLE_SILENCE: Duration = Duration::from_secs(5);

impl Workbench {
    pub(super) fn draw_status(&self, canvas: Canvas) {
        let mut parts = self.status_parts();
        let width = |parts: &[(u8, Span)]| {
            parts
                .iter()
                .map(|(_, (_, text))| wrap::width(text) + wrap::width(SEPARATOR))
                .sum::<usize>()
        };
        while width(&parts) > canvas.area.width + 2
            && let Some(at) =
                (0..parts.len()).filter(|&at| parts[at].0 > 0).max_by_key(|&at| parts[at].0)
        {
            parts.remove(at);
        }
        let mut x = 1;
        for (place, (_, (role, text))) in parts.iter().enumerate() {
            x = canvas.print(x, 0, if place == 0 { "" } else { SEPARATOR }, Role::Muted);
            x = canvas.print(x, 0, text, *role);
        }
    }

    /// Each with how soon it is dropped on a narrow terminal; 0 is never.
    fn status_parts(&self) -> Vec<(u8, Span)> {
        let mut parts =
            Vec::from_iter(self.is_demo.then(|| (0, (Role::Warning, "SCRIPTED DEMO".into()))));
        parts.push((0, self.state()));
        let mode_role = if self.mode == Mode::Auto { Role::Warning } else { Role::Text };
        parts.push((2, (mode_role, self.mode.to_string())));
        parts.extend(
            self.status
                .sandbox
                .as_ref()
                .map(|sandbox| (2, (Role::Success, sandbox.summary().into()))),
        );
        let Some(profile) = &self.status.profile else {
            parts.push((0, (Role::Warning, "no model: /connect".into())));
            return parts;
        };
        parts.push((1, (Role::Text, profile.name.id.clone())));
        parts.extend(
            self.status.effort.as_ref().map(|effort| (5, (Role::Text, format!("effort {effort}")))),
        );
        let last = self.trace.last_counted().filter(|call| call.model == profile.name);
        let prompt = last.and_then(|call| call.usage.prompt);
        parts.extend(prompt.map(|prompt| (4, context_use(prompt, profile.window))));
        let served = last.and_then(|call| call.served_model.as_deref());
        if let Some(price) = self
            .status
            .prices
            .price_now(&profile.name, served, Utc::now(), prompt.unwrap_or(0))
            .filter(|_| !profile.provider.free)
        {
            parts.extend(
                (price.period == Some(Period::Valley))
                    .then(|| (3, (Role::Success, "valley rate".into()))),
            );
            parts.extend(price.tier.map(|_| (3, (Role::Warning, "long-prompt rate".into()))));
        }
        let totals = self.trace.totals;
        parts.push((
            0,
            (
                if totals.unpriced_calls > 0 { Role::CostUnpriced } else { Role::Cost },
                self.session_cost(),
            ),
        ));
        parts.extend(
            (totals.calls > 0 && self.is_replayed)
                .then(|| (6, (Role::Text, format!("hit {}", totals.hit_rate())))),
        );
        parts
    }

    pub(super) fn session_cost(&self) -> String {
        if self.is_replayed { self.trace.totals.cost_text() } else { figures::UNKNOWN.into() }
    }

    fn state(&self) -> Span {
        let Some(turn) = &self.turn else { return (Role::Success, "ready".into()) };
        let silence = turn.last_output.elapsed();
        let doing = match self.status.activity {
            _ if self.review.question.is_some() => return (Role::BorderWaiting, "review".into()),
            Activity::Retrying { at } => {
                let seconds = at.saturating_duration_since(Instant::now()).as_secs_f64().ceil();
                return (Role::Warning, format!("retrying in {seconds} s"));
            }
            Activity::Calling if silence >= NOTABLE_SILENCE => {
                return (Role::Warning, format!("model silent for {} s", silence.as_secs()));
            }
            Activity::Calling if turn.argument_bytes > 0 => {
                format!("writing a call, {},", figures::size(turn.argument_bytes as u64))
            }
            Activity::AwaitingServers => "waiting for MCP servers".into(),
            Activity::Writing { done, total } => {
                let [done, total] = [done, total].map(|files| figures::count(Some(files as u64)));
                format!("restoring {done} of {total} files,")
            }
            Activity::RunningTool => "running".into(),
            Activity::Calling | Activity::Idle => "working".into(),
        };
        (Role::Key, format!("{doing} {} s", turn.started.elapsed().as_secs()))
    }
}

fn context_use(prompt: u64, window: Option<u64>) -> Span {
    let Some(window) = window else {
        return (
            Role::Text,
            format!("context {}, window unknown", figures::short_count(Some(prompt))),
        );
    };
    let role = match prompt as f64 / window as f64 {
        0.9.. => Role::Error,
        0.7.. => Role::Warning,
        _ => Role::Text,
    };
    (role, format!("context {} used", figures::percent(prompt, window)))
}
