//! The slash commands.

use std::collections::HashSet;
use std::path::PathBuf;

use chrono::Utc;
use clap::ValueEnum;
use uuid::Uuid;

use super::choosing::Choice;
use super::overlay::Overlay;
use super::{Errand, Workbench};
use crate::agent::{Command, Restore};
use crate::config::Mode;
use crate::ledger::Spending;
use crate::text::excerpt;
use crate::text::figures::{dollars, plural};
use crate::tui::actions::Action;
use crate::tui::keymap::KEYMAPS;
use crate::tui::layout::Pane;
use crate::tui::panes::describe_call;
use crate::tui::theme::THEMES;
use crate::tui::widgets::Item;

const BUSY: &str = "a turn is running; let it finish or abort it first";
const DEFAULT_EFFORT: &str = "default";

impl Workbench {
    pub(super) fn restore(&mut self, what: Restore) {
        if self.turn.is_some() {
            self.flash = Some(BUSY.into());
        } else {
            self.start_work(None, |cancel| Command::Restore { what, cancel });
        }
    }

    fn pick_prompt(&mut self) {
        let prompts = self.timeline.prompts.iter().enumerate().rev().map(|(at, prompt)| {
            let steps = self.timeline.since(prompt.id).unwrap_or_default();
            let files: HashSet<_> = steps
                .iter()
                .flat_map(|changes| &changes.checkpoint.files)
                .map(|file| &file.path)
                .collect();
            Item {
                label: format!("{}. {}", at + 1, excerpt(&prompt.content.text, 100)),
                detail: format!("{} touched since", plural(files.len() as u64, "file")),
                value: Choice::RewindTo(prompt.id),
            }
        });
        self.overlay = Some(Overlay::picker("Go back to just before", prompts.collect()));
    }

    pub(super) fn pick_rewind(&mut self, prompt: Uuid) {
        let item = |(label, detail, files, conversation): (&str, &str, bool, bool)| Item {
            label: label.into(),
            detail: detail.into(),
            value: Choice::Restore(Restore::Rewind { prompt, files, conversation }),
        };
        let choices = [
            ("both", "files and conversation", true, true),
            ("files", "the conversation stays", true, false),
            ("conversation", "the files stay", false, true),
        ];
        self.overlay = Some(Overlay::picker("Rewind", choices.map(item).into()));
    }

    pub(super) fn run_command(&mut self, action: Action, argument: &str) {
        match (action, argument) {
            (Action::Quit, _) => self.errand = Some(Errand::Quit),
            (Action::Help, _) => self.show_help(),
            (Action::Find, text) => self.find(text),
            (Action::Copy | Action::Pager, _) => _ = self.act_in_transcript(action),
            (Action::Mouse, _) => {
                self.wants_mouse ^= true;
                self.flash = Some(
                    if self.wants_mouse {
                        "crab has the mouse"
                    } else {
                        "the terminal has the mouse"
                    }
                    .into(),
                );
            }
            (Action::Theme, name) => self.pick_appearance(&THEMES, name),
            (Action::Keymap, name) => self.pick_appearance(&KEYMAPS, name),
            (Action::Permissions, argument) => self.permissions(argument),
            (Action::Jobs, _) => self.list_jobs(),
            (Action::Servers, _) => self.list_servers(),
            (Action::Cost, _) => self.show_cost(),
            (Action::NewSession, _) => self.open_session(None),
            (Action::Retry | Action::Rewind | Action::Compact, _) if self.turn.is_some() => {
                self.flash = Some(BUSY.into())
            }
            (Action::Compact, focus) => self.start_work(None, |cancel| Command::Compact {
                focus: (!focus.is_empty()).then(|| focus.into()),
                cancel,
            }),
            (Action::Uncompact, _) => self.command(Command::UndoCompaction),
            (Action::Reload, _) => self.command(Command::Reload),
            (Action::Context, _) => self.show_context(),
            (Action::Undo, _) => self.restore(Restore::Undo),
            (Action::Redo, _) => self.restore(Restore::Redo),
            (Action::Rewind, _) => self.pick_prompt(),
            (Action::Retry, _) => self.start_turn(None),
            (Action::Model | Action::Connect, _) if self.is_demo => {
                self.flash = Some("the tour has only its script".into())
            }
            (Action::Connect, _) => self.open_connect(None),
            (Action::Model, name) => match name.parse() {
                Ok(name) => self.choose(Choice::Model(name)),
                Err(_) => self.open_models(name),
            },
            (Action::Effort, "") => self.pick_effort(),
            (Action::Effort, level) => {
                self.choose(Choice::Effort((level != DEFAULT_EFFORT).then(|| level.into())))
            }
            (Action::Mode, name) => match Mode::from_str(name, true) {
                Ok(mode) => self.choose(Choice::Mode(mode)),
                Err(_) => self.pick_mode(),
            },
            _ => {}
        }
    }

    pub(super) fn open_session(&mut self, path: Option<PathBuf>) {
        if self.turn.is_some() {
            self.flash = Some(BUSY.into());
        } else {
            self.command(Command::Open(path));
            self.set_focus(Pane::Conversation);
        }
    }

    pub(super) fn show_call(&mut self) {
        if let Some(call) = self.trace.selected() {
            self.overlay = Some(Overlay::lines(format!("Call {}", call.n), describe_call(call)));
        }
    }

    fn pick_effort(&mut self) {
        let levels =
            self.status.profile.iter().flat_map(|profile| &profile.efforts).cloned().map(Some);
        let item = |level: Option<String>| Item {
            label: level.clone().unwrap_or(DEFAULT_EFFORT.into()),
            detail: if level == self.status.effort { "now" } else { "" }.into(),
            value: Choice::Effort(level),
        };
        self.overlay = Some(Overlay::picker(
            "Reasoning effort",
            [None].into_iter().chain(levels).map(item).collect(),
        ));
    }

    fn show_cost(&self) {
        let ledger_file = self.project.ledger_file();
        let read = move || Spending::read(&ledger_file, Utc::now().date_naive());
        self.in_background(read, |workbench, spending| {
            let (session, budget) = (workbench.trace.totals, workbench.status.config.budget);
            let line = |period: &str, cost: String, calls, limit| {
                let limit = Option::map(limit, |limit| {
                    format!(", of a budget of {}", dollars(Some(limit)))
                });
                format!(
                    "{period:<18}{cost} in {}{}",
                    plural(calls, "call"),
                    limit.unwrap_or_default()
                )
            };
            let mut lines =
                vec![line("This session", session.cost_text(), session.calls, budget.session)];
            match spending {
                Ok(Spending { today, month }) => lines.extend([
                    line("Today (UTC)", today.cost_text(), today.calls, budget.day),
                    line("This month (UTC)", month.cost_text(), month.calls, budget.month),
                ]),
                Err(error) => lines.push(format!("{error:#}")),
            }
            workbench.overlay = Some(Overlay::lines("Cost in this project".into(), lines));
        });
    }
}
