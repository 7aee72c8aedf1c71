//! The two lines at the bottom: what is going on, and which keys apply.

use std::time::{Duration, Instant};

use chrono::Utc;

use super::Workbench;

use crate::agent::{Activity, Subject};
use crate::config::Mode;
use crate::pricing::Period;
use crate::text::{figures, wrap};
use crate::tui::actions::Action;
use crate::tui::canvas::{Canvas, Span};
use crate::tui::key::spell;
use crate::tui::keymap::Scope;
use crate::tui::layout::Pane;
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
            Activity::RunningTool => "running".into(),
            Activity::Calling | Activity::Idle => "working".into(),
        };
        (Role::Key, format!("{doing} {} s", turn.started.elapsed().as_secs()))
    }

    pub(super) fn draw_hints(&self, canvas: Canvas) {
        if let Some(flash) = &self.flash {
            canvas.print(1, 0, flash, Role::Warning);
            return;
        }
        let mut x = 1;
        for (key, label) in self.hints() {
            if x + wrap::width(&key) + 1 + label.len() > canvas.area.width {
                break;
            }
            x = canvas.print(x, 0, &key, Role::Key);
            x = canvas.print(x + 1, 0, &label, Role::Muted) + 2;
        }
    }

    fn hints(&self) -> Vec<(String, String)> {
        let (keymap, scope) = (&self.appearance.keymap, self.scope());
        if !self.pending_keys.is_empty() {
            let going_on =
                keymap.in_force(scope).filter(|(keys, _)| keys.starts_with(&self.pending_keys));
            return going_on.map(|(keys, actions)| (spell(keys), Action::names(actions))).collect();
        }
        let key = |(action, label)| Some((keymap.key(scope, action)?, String::from(label)));
        let mut hints: Vec<_> = self.hinted_actions().into_iter().filter_map(key).collect();
        if scope == Scope::EmptyPrompt && self.turn.is_none() {
            let signs = [("/", "commands"), ("@", "files"), ("!", "shell")];
            hints.splice(
                hints.len().min(2)..hints.len().min(2),
                signs.map(|(sign, label)| (sign.into(), label.into())),
            );
        }
        hints
    }

    fn hinted_actions(&self) -> Vec<(Action, &'static str)> {
        use Action::*;
        let has_back = self.appearance.keymap.key(self.scope(), Back).is_some();
        let back = (
            if has_back { Back } else { Interrupt },
            if self.back_aborts() { "abort" } else { "back" },
        );
        let anywhere = [(Help, "keys"), back, (Zoom, "zoom"), (NextPane, "next pane")];
        let own = match (
            &self.overlay,
            self.focus,
            self.review.question.as_ref().map(|question| &question.subject),
        ) {
            (Some(overlay), ..) if overlay.takes_text() => {
                return vec![(Choose, "choose"), (Back, "close")];
            }
            (Some(_), ..) => return vec![(Back, "close"), (Down, "scroll")],
            (_, Pane::Conversation, _) if self.scope() == Scope::Editor => {
                return vec![(Up, "earlier"), (Down, "later"), (Choose, "done")];
            }
            (_, Pane::Conversation, None) if self.reading.is_some() => vec![
                (Down, "move"),
                (Fold, "unfold"),
                (Copy, "copy"),
                (Find, "find"),
                (FindEarlier, "again"),
                (Pager, "pager"),
            ],
            (_, Pane::Conversation, _) if self.prompt.completion.selected().is_some() => {
                return vec![(NextPane, "complete"), (Down, "move"), (Back, "close")];
            }
            (_, Pane::Conversation, None) if self.prompt.editor.text().starts_with('!') => {
                return vec![(Send, "run it in the shell, and show the model its output")];
            }
            (_, Pane::Conversation, Some(_)) => {
                return vec![(NextPane, "answer the waiting question"), back];
            }
            (_, Pane::Conversation, None) if self.turn.is_some() => {
                let queue =
                    if self.prompt.queue.is_empty() { (Send, "queue") } else { (Up, "take back") };
                return vec![
                    back,
                    queue,
                    (Details, "details"),
                    (PageUp, "scroll"),
                    (NextPane, "next pane"),
                ];
            }
            (_, Pane::Conversation, None) if self.has_plan && self.prompt.is_empty() => {
                return vec![(Send, "start on the plan"), (Help, "help"), (CycleMode, "mode")];
            }
            (_, Pane::Conversation, None) => {
                return vec![
                    (Send, "send"),
                    (Help, "help"),
                    (Newline, "new line"),
                    (NextPane, "next pane"),
                    (CycleMode, "mode"),
                    (Transcript, "transcript"),
                    (Quit, "quit"),
                ];
            }
            (_, Pane::Review, _) if self.review.is_commenting() => {
                return vec![(Send, "save"), (Back, "cancel")];
            }
            (_, Pane::Review, Some(Subject::Review(..))) => vec![
                (Accept, "accept"),
                (Reject, "reject"),
                (AcceptAll, "accept all"),
                (Comment, "comment"),
                (Edit, "edit"),
                (Split, "split"),
                (TakeBack, "take back"),
            ],
            (_, Pane::Review, None) if self.review.changes.is_some() => vec![
                (Reject, "mark to revert"),
                (Comment, "comment"),
                (Choose, "apply and send"),
                (NextHunk, "next hunk"),
                (ChangesScope, "turn or session"),
            ],
            (_, Pane::Review, Some(Subject::Budget(_))) => {
                vec![(Accept, "go on"), (Reject, "stop")]
            }
            (_, Pane::Review, Some(_)) => vec![(Accept, "allow"), (Reject, "refuse")],
            (_, Pane::Review, None) => Vec::new(),
            (_, Pane::Trace, _) => vec![
                (Choose, "arithmetic"),
                (ShowRequest, "request"),
                (ShowDifference, "first difference"),
                (Down, "move"),
            ],
            (_, Pane::Sessions, _) if self.sessions.field.is_some() => {
                return vec![(Choose, "choose"), (Back, "close")];
            }
            (_, Pane::Sessions, _) => vec![
                (Choose, "resume"),
                (Search, "search"),
                (Fork, "fork"),
                (Rename, "rename"),
                (Archive, "archive"),
                (Sort, "sort"),
            ],
        };
        [own, anywhere.into()].concat()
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
