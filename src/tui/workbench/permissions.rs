//! The mode, the rules, the answers to a question about a call, and the offer to start on a plan.

use clap::ValueEnum;

use super::Workbench;
use super::choosing::Choice;
use super::overlay::Overlay;
use crate::agent::{Answer, Approval, Command, Level, Notice, Subject};
use crate::config::{Effect, Mode, Permission, Source};
use crate::tui::actions::Action;
use crate::tui::panes::Outgoing;
use crate::tui::widgets::Item;

const USAGE: &str = "/permissions allow RULE and /permissions deny RULE save one for this project, such as bash(cargo test *) or read(.env).";

impl Workbench {
    /// The status line shows it at once, and the agent has it before its next tool call.
    pub(super) fn set_mode(&mut self, mode: Mode) {
        self.mode = mode;
        self.command(Command::SetMode(mode));
    }

    /// No key leads to `auto`.
    pub(super) fn cycle_mode(&mut self) {
        self.set_mode(match self.mode {
            Mode::Plan => Mode::Ask,
            Mode::Ask => Mode::Edits,
            Mode::Edits | Mode::Auto => Mode::Plan,
        });
        self.flash = Some(format!("{}: {}", self.mode, describe(self.mode)));
    }

    pub(super) fn pick_mode(&mut self) {
        let item = |&mode: &Mode| Item {
            label: mode.to_string(),
            detail: describe(mode),
            value: Choice::Mode(mode),
        };
        self.overlay =
            Some(Overlay::picker("Mode", Mode::value_variants().iter().map(item).collect()));
    }

    pub(super) fn offer_plan(&mut self) {
        self.has_plan = true;
        let text =
            "if that is the plan, send an empty prompt to start on it; or say what to change"
                .into();
        self.conversation.notice(&Notice { level: Level::Info, text });
    }

    pub(super) fn pick_start_of_work(&mut self) {
        let item = |mode: Mode| Item {
            label: format!("Start in {mode} mode"),
            detail: describe(mode),
            value: Choice::StartWork(mode),
        };
        self.overlay =
            Some(Overlay::picker("Carry out the plan", [Mode::Ask, Mode::Edits].map(item).into()));
    }

    pub(super) fn start_on_plan(&mut self, mode: Mode) {
        self.set_mode(mode);
        self.enqueue(Outgoing::Prompt("Carry out the plan.".into()));
    }

    pub(super) fn permissions(&mut self, argument: &str) {
        if argument.is_empty() {
            return self.list_rules();
        }
        let (effect, rule) = argument.split_once(char::is_whitespace).unwrap_or((argument, ""));
        match (effect.parse::<Effect>(), rule.parse()) {
            (Ok(effect), Ok(rule)) => {
                self.command(Command::AddRule(Permission { effect, rule, source: Source::Saved }))
            }
            (Ok(_), Err(problem)) => self.complain(&anyhow::Error::msg::<String>(problem)),
            (Err(_), _) => self.complain(&anyhow::Error::msg(USAGE)),
        }
    }

    pub(super) fn approval(&self) -> Option<&Approval> {
        if let Subject::Call(approval) = &self.review.question.as_ref()?.subject {
            Some(approval)
        } else {
            None
        }
    }

    pub(super) fn act_on_question(&mut self, action: Action) {
        let can_remember = self.approval().filter(|approval| approval.can_be_remembered);
        match action {
            Action::Accept => self.answer(Answer::Yes),
            Action::Reject => self.answer(Answer::No { reason: String::new() }),
            Action::AllowForSession if can_remember.is_some() => {
                self.answer(Answer::Remember(Source::Session))
            }
            Action::AllowAlways
                if can_remember.is_some_and(|approval| !approval.rules.is_empty()) =>
            {
                self.answer(Answer::Remember(Source::Saved))
            }
            Action::RefuseWithReason if self.approval().is_some() => {
                self.overlay = Some(Overlay::reason())
            }
            _ => self.review.text.act(action),
        }
    }

    fn list_rules(&mut self) {
        let sandbox = self
            .status
            .sandbox
            .as_ref()
            .map_or("There is no sandbox.".into(), |sandbox| sandbox.describe());
        let files = self.status.config.project_files.iter().map(|file| {
            format!(
                " {} is {}trusted.",
                file.name,
                if file.is_trusted == Some(true) { "" } else { "not " }
            )
        });
        let lead = format!("{sandbox}{}\n{USAGE}", files.collect::<String>());
        let mode = Item {
            label: format!("mode {}", self.mode),
            detail: describe(self.mode),
            value: Choice::Action(Action::Mode),
        };
        let rules = self.status.rules.iter().map(|permission| Item {
            label: permission.to_string(),
            detail: permission.source.to_string(),
            value: Choice::Rule(permission.clone()),
        });
        self.overlay = Some(
            Overlay::picker("Permissions", [mode].into_iter().chain(rules).collect())
                .with_lead(lead),
        );
    }

    pub(super) fn offer_to_remove(&mut self, permission: Permission) {
        let item = Item {
            label: format!("Remove {permission}"),
            detail: String::new(),
            value: Choice::RemoveRule(permission),
        };
        self.overlay = Some(Overlay::picker("Permissions", vec![item]));
    }
}

fn describe(mode: Mode) -> String {
    mode.to_possible_value()
        .and_then(|value| Some(value.get_help()?.to_string()))
        .unwrap_or_default()
}
