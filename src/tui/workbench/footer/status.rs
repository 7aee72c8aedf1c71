//! The status line: what is going on, in which mode, and at what cost.

use std::time::Duration;

use chrono::Utc;

use crate::config::Mode;
use crate::log::CallEnd;
use crate::pricing::Period;
use crate::protocol::Activity;
use crate::text::{figures, wrap};
use crate::tui::look::{Canvas, Pane, Role, Span};
use crate::tui::session::SessionView;
use crate::tui::workbench::panes::Panes;
use crate::tui::workbench::roster::Roster;

const SEPARATOR: &str = " · ";
/// Below this width, words give way to figures.
const ROOMY: usize = 100;
const NOTABLE_SILENCE: Duration = Duration::from_secs(5);

pub fn draw(canvas: Canvas, panes: &Panes, is_demo: bool) {
    let mut parts = parts(&panes.view, &panes.roster, is_demo);
    if !panes.arrangement.shows(Pane::Trace)
        && let Some(call) = panes.view.trace.last_call()
    {
        parts.push((1, (Role::Muted, summary_of(call, canvas.area.width))));
    }
    let mut by_need = Vec::from_iter(0..parts.len());
    by_need.sort_by_key(|&at| parts[at].0);
    let mut room = canvas.area.width + 2;
    let mut shown = Vec::new();
    for at in by_need {
        let (rank, (_, text)) = &parts[at];
        let width = wrap::width(text) + wrap::width(SEPARATOR);
        if *rank == 0 || width <= room {
            room = room.saturating_sub(width);
            shown.push(at);
        }
    }
    shown.sort_unstable();
    let mut x = 1;
    for (place, (_, (role, text))) in shown.into_iter().map(|at| &parts[at]).enumerate() {
        x = canvas.print(x, 0, if place == 0 { "" } else { SEPARATOR }, Role::Muted);
        x = canvas.print(x, 0, text, *role);
    }
}

/// Each part comes with how soon it is dropped on a narrow terminal, where 0 is never.
fn parts(view: &SessionView, roster: &Roster, is_demo: bool) -> Vec<(u8, Span)> {
    let mut parts = Vec::from_iter(is_demo.then(|| (0, (Role::Warning, "SCRIPTED DEMO".into()))));
    parts.push((0, state(view)));
    let has_others = !roster.others.is_empty();
    let finished = roster.finished(view).len();
    let waiting = roster.waiting(view).len() + finished;
    if finished > 0 || (has_others && waiting > 0) {
        parts.push((0, (Role::BorderWaiting, format!("{waiting} waiting"))));
    }
    let mode_role = if view.status.mode == Mode::Auto { Role::Warning } else { Role::Text };
    parts.push((2, (mode_role, format!("{} mode", view.status.mode))));
    if let Some(sandbox) = &view.status.sandbox
        && (view.status.mode != Mode::Auto || view.status.is_sandbox_forced)
    {
        parts.push((4, (Role::Success, sandbox.clone())));
    }
    let Some(model) = &view.status.model else {
        parts.push((0, (Role::Warning, "no model: /connect".into())));
        return parts;
    };
    parts.push((3, (Role::Text, model.name.id.clone())));
    if let Some(effort) = &model.effort {
        parts.push((5, (Role::Text, format!("effort {effort}"))));
    }
    let last = view.trace.last_counted().filter(|call| call.model == model.name);
    let prompt = last.and_then(|call| call.usage.prompt);
    if let Some(prompt) = prompt {
        parts.push((4, context_use(prompt, model.window)));
    }
    if let Some(version) = &view.status.price {
        let price = version.price(&model.name.id, Utc::now(), prompt.unwrap_or(0));
        if price.period == Some(Period::Valley) {
            parts.push((3, (Role::Success, "valley rate".into())));
        }
        if price.tier.is_some() {
            parts.push((3, (Role::Warning, "long-prompt rate".into())));
        }
    }
    let totals = view.trace.totals;
    parts.push((
        0,
        (if totals.unpriced_calls > 0 { Role::CostUnpriced } else { Role::Cost }, view.cost()),
    ));
    if has_others || roster.unjoined(view).next().is_some() {
        parts.push((2, (Role::Cost, format!("total {}", roster.total(view).cost_text()))));
    }
    if totals.calls > 0 && view.is_replayed {
        parts.push((6, (Role::Text, format!("cache hit {}", totals.hit_rate()))));
    }
    parts
}

/// This stands in for the trace while that is out of view.
fn summary_of(call: &CallEnd, width: usize) -> String {
    let usage = &call.usage;
    let cached = usage.cache_read.zip(usage.prompt).map(|(read, all)| figures::percent(read, all));
    format!(
        "{} {} in, {} cached, {}",
        if width < ROOMY { "last" } else { "last call" },
        figures::short_count(usage.prompt),
        cached.as_deref().unwrap_or(figures::UNKNOWN),
        call.bill.cost_text(usage)
    )
}

fn state(view: &SessionView) -> Span {
    if !view.is_busy() && view.review.question.is_none() {
        return (Role::Success, "ready".into());
    }
    let silence = view.progress.last_output.0.elapsed();
    let argument_bytes = view.progress.last_output.1;
    let doing = match view.status.activity {
        _ if view.review.question.is_some() => return (Role::BorderWaiting, "needs you".into()),
        Activity::Retrying { at } => {
            let seconds = (at - Utc::now()).as_seconds_f64().max(0.0).ceil();
            return (Role::Warning, format!("retrying in {seconds} s"));
        }
        Activity::Calling if silence >= NOTABLE_SILENCE => {
            return (Role::Warning, format!("model silent for {} s", silence.as_secs()));
        }
        Activity::Calling if argument_bytes > 0 => {
            format!("writing a call, {},", figures::size(argument_bytes as u64))
        }
        Activity::CheckingOut => "checking out".into(),
        Activity::Checking => "running checks".into(),
        Activity::Reading => "second reader".into(),
        Activity::Committing => "committing".into(),
        Activity::RunningHook => "running a hook".into(),
        Activity::SettingUp => "setting up".into(),
        Activity::AwaitingServers => "waiting for MCP servers".into(),
        Activity::Writing { done, total } => {
            let [done, total] = [done, total].map(|files| figures::count(Some(files as u64)));
            format!("restoring {done} of {total} files,")
        }
        Activity::RunningTool => "running".into(),
        Activity::Calling | Activity::Idle => "working".into(),
    };
    (
        Role::Key,
        format!(
            "{doing} {} s",
            view.status.busy_since.map_or(0, |since| (Utc::now() - since).num_seconds().max(0))
        ),
    )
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
