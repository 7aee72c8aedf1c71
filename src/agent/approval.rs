//! Puts a call to the gate and, where it must, to the user, and keeps the rules that come of it.

use anyhow::{Result, ensure};

use super::{Agent, Answer, Approval, Level, Subject};
use crate::config::{Effect, Grants, Permission, Rule, Source};
use crate::gate::{Access, Verdict};
use crate::message::ToolCall;
use crate::session::Outcome;
use crate::tools::Output;

pub const BY_USER: &str = "user";

/// A call that does not run: who or what decided so, and what the model is told.
pub struct Denial {
    pub by: String,
    pub output: Box<Output>,
}

pub enum Clearance {
    Granted { by: String },
    NeedsApproval(Vec<Rule>),
}

impl Agent {
    /// With nobody to ask, a question is a denial.
    pub(super) fn judge(&self, access: Access) -> Result<Clearance, Denial> {
        let (by, why) = match self.gate.judge(access) {
            Verdict::Allow(by) => return Ok(Clearance::Granted { by }),
            Verdict::Ask(rules) if self.attended => return Ok(Clearance::NeedsApproval(rules)),
            Verdict::Ask(_) => (
                format!("mode {}", self.gate.mode),
                format!(
                    "this needs approval in {} mode, and nobody is there to give it",
                    self.gate.mode
                ),
            ),
            Verdict::Deny { by, why } => (by, why),
        };
        let output = Output {
            summary: format!("denied: {why}"),
            ..Output::stopped(Outcome::Denied, format!("Denied: {why}."))
        };
        Err(Denial { by, output: output.into() })
    }

    /// Says who allowed the call, or else logs why it does not run. `text` is all that the user must see.
    pub(super) async fn admit(
        &mut self,
        call: &ToolCall,
        access: Access<'_>,
        question: String,
        text: String,
    ) -> Result<Option<String>> {
        let denial = match self.judge(access) {
            Ok(Clearance::Granted { by }) => return Ok(Some(by)),
            Err(denial) => denial,
            Ok(Clearance::NeedsApproval(rules)) => {
                let approval =
                    Approval { question, text, rules: rules.clone(), can_be_remembered: true };
                match self.ask(Subject::Call(approval)).await? {
                    None => return Ok(None),
                    Some(Answer::Yes) => return Ok(Some(BY_USER.into())),
                    Some(Answer::Remember(source)) => {
                        return Ok(Some(self.remember(access, rules, source)));
                    }
                    Some(Answer::No { reason }) => {
                        Denial { by: BY_USER.into(), output: refusal(&reason).into() }
                    }
                    Some(Answer::Reviewed(_)) => {
                        Denial { by: BY_USER.into(), output: refusal("").into() }
                    }
                }
            }
        };
        self.journal.end_tool(call, *denial.output, Some(denial.by)).map(|()| None)
    }

    /// One that cannot be saved still holds until crab exits.
    pub(super) fn add_rule(&mut self, permission: Permission) -> Result<()> {
        if !self.gate.rules.contains(&permission) {
            self.gate.rules.push(permission.clone());
            self.publish_rules();
        }
        self.bus.notice(Level::Info, format!("{permission} ({})", permission.source));
        self.save_rule(&permission, true)
    }

    pub(super) fn remove_rule(&mut self, permission: &Permission) -> Result<()> {
        ensure!(
            !matches!(permission.source, Source::File(_)),
            "`{permission}` is in {}; take it out there, and start crab again",
            permission.source
        );
        self.gate.rules.retain(|kept| kept != permission);
        self.publish_rules();
        self.bus.notice(Level::Info, format!("removed: {permission}"));
        self.save_rule(permission, false)
    }

    pub(super) fn publish_rules(&self) {
        self.bus.status(|status| status.rules = self.gate.rules.as_slice().into());
    }

    /// Returns what the log should say of the answer.
    fn remember(&mut self, access: Access, rules: Vec<Rule>, source: Source) -> String {
        if let (Access::Command(line), []) = (access, &rules[..]) {
            self.gate.allow_line(line);
        }
        let mut by = format!("{BY_USER}, {source}");
        for rule in rules {
            by += &format!("; rule allow {rule}");
            let added =
                self.add_rule(Permission { effect: Effect::Allow, rule, source: source.clone() });
            self.report(added);
        }
        by
    }

    fn save_rule(
        &self,
        Permission { effect, rule, source }: &Permission,
        is_kept: bool,
    ) -> Result<()> {
        if *source != Source::Saved {
            return Ok(());
        }
        Grants::change(&self.home, &self.project.main_root, |grants| {
            let rules = grants.permissions.of(*effect);
            rules.retain(|other| other != rule);
            rules.extend(is_kept.then(|| rule.clone()));
        })
    }
}

fn refusal(reason: &str) -> Output {
    match reason.trim() {
        "" => Output::stopped(Outcome::Refused, "The user refused this call."),
        reason => Output {
            summary: format!("refused: {reason}"),
            ..Output::stopped(
                Outcome::Refused,
                format!("The user refused this call, and says: {reason}"),
            )
        },
    }
}
