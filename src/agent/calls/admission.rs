//! Lets an action through or stops it: by the gate if it can say, and otherwise by asking the user.

use tokio_util::sync::CancellationToken;

use super::permissions::{BY_USER, Clearance, Permissions};
use super::{Pipeline, Settled};
use crate::agent::halt::{Flow, Halt};
use crate::agent::journal::Journal;
use crate::agent::user::User;
use crate::config::{Rule, RuleSource, ToolKind};
use crate::gate::Access;
use crate::hook::{Decision, Reaction};
use crate::log::Outcome;
use crate::output::Output;
use crate::protocol::{Answer, Ask, Form, Remembering};
use crate::tools::Action;

pub enum Admission {
    Granted { by: String },
    Stopped(Settled),
}

/// A question for the user, should the gate have one.
pub struct PermissionQuestion<'a> {
    pub permissions: &'a Permissions,
    pub access: Access<'a>,
    pub heading: String,
    /// This is all that the user must see to answer.
    pub text: String,
    /// The question is withdrawn once this is cancelled.
    pub needless: CancellationToken,
}

impl Pipeline<'_> {
    pub(super) async fn admit(
        &mut self,
        tool: &str,
        action: &dyn Action,
        of_hooks: &Reaction,
    ) -> Flow<Admission> {
        let access = action.access();
        let (mut heading, text) = action.question();
        let gate = self.permissions.gate();
        if access.line().is_some() && gate.has_sandbox() && !gate.runs_confined(access) {
            heading += " It runs outside the sandbox.";
        }
        let needless = CancellationToken::new();
        let question =
            PermissionQuestion { permissions: self.permissions, access, heading, text, needless };
        question.settle_for(tool, of_hooks, self.user, self.journal).await?.ok_or(Halt::Aborted)
    }
}

impl PermissionQuestion<'_> {
    /// Settles a question of a running command's, on which hooks have no say.
    pub async fn settle(self, user: &mut User, journal: &mut Journal) -> Flow<Option<Admission>> {
        self.settle_for(ToolKind::Shell.tool(), &Reaction::default(), user, journal).await
    }

    /// Returns `None` if the question has been withdrawn.
    async fn settle_for(
        mut self,
        tool: &str,
        of_hooks: &Reaction,
        user: &mut User,
        journal: &mut Journal,
    ) -> Flow<Option<Admission>> {
        let rules = match self.permissions.judge(tool, self.access, of_hooks.decision) {
            Clearance::Granted { by } => return Ok(Some(Admission::Granted { by })),
            Clearance::Denied { by, output } => {
                return Ok(Some(Admission::Stopped(Settled { output, decided_by: Some(by) })));
            }
            Clearance::NeedsApproval(rules) => rules,
        };
        if of_hooks.decision == Some(Decision::Ask) {
            self.heading = format!("A hook wants you asked. {}\n{}", of_hooks.reason, self.heading);
        } else if rules.is_none() {
            self.heading = format!("An ask rule covers this.\n{}", self.heading);
        }
        if rules.is_none() {
            return self.ask(rules, user, journal).await;
        }
        // An answer to the same question elsewhere settles this one too.
        let Self { permissions, access, .. } = self;
        let is_over = self.needless.child_token();
        self.needless = is_over.clone();
        let waiting = async {
            let by = is_over.run_until_cancelled(permissions.wait_for_rule(tool, access)).await;
            is_over.cancel();
            by
        };
        let asking = async {
            let admission = self.ask(rules, user, journal).await;
            is_over.cancel();
            admission
        };
        let (by, admission) = tokio::join!(waiting, asking);
        Ok(admission?.or(by.map(|by| Admission::Granted { by })))
    }

    /// `rules` would spare the question the next time. There are none if an ask rule or a hook
    /// insists on it. It is asked again while the rules that the user writes cannot be read.
    async fn ask(
        self,
        rules: Option<Vec<Rule>>,
        user: &mut User,
        journal: &mut Journal,
    ) -> Flow<Option<Admission>> {
        let Self { permissions, access, heading: question, text, needless } = self;
        let rules = rules.filter(|_| !permissions.gate().is_forbidden_escape(access));
        let mut remembering = ways_to_remember(access, rules.as_deref(), &text);
        let mut heading = question.clone();
        let (rules, source) = loop {
            let ask =
                Ask { heading, text: text.clone(), form: Form::Permission(remembering.clone()) };
            let Some(answer) = user.ask_until(ask, &needless, journal).await? else {
                return Ok(None);
            };
            match answer {
                Answer::Yes => return Ok(Some(Admission::Granted { by: BY_USER.into() })),
                Answer::No { reason } => return Ok(Some(Admission::Stopped(refusal(&reason)))),
                Answer::Remember(source) => break (rules.unwrap_or_default(), source),
                Answer::Text(edited) if remembering.is_possible => match rules_in(&edited) {
                    Ok(rules) => break (rules, RuleSource::Session),
                    Err(problem) => {
                        heading = format!("{problem}\n{question}");
                        remembering.rule_to_edit = Some(edited);
                    }
                },
                _ => return Err(Halt::Aborted),
            }
        };
        Ok(Some(Admission::Granted { by: permissions.remember(access, rules, source) }))
    }
}

fn ways_to_remember(access: Access, rules: Option<&[Rule]>, text: &str) -> Remembering {
    let Some(rules) = rules else { return Remembering::default() };
    let rules: Vec<String> = rules.iter().map(ToString::to_string).collect();
    let rule_to_edit = if !rules.is_empty() {
        rules.join("\n")
    } else if access.line().is_some() {
        // Only a shell line can be remembered without a rule.
        format!("{}({})", ToolKind::Shell.tool(), text.lines().next().unwrap_or_default())
    } else {
        return Remembering::default();
    };
    Remembering { is_possible: true, rules, rule_to_edit: Some(rule_to_edit) }
}

fn rules_in(text: &str) -> Result<Vec<Rule>, String> {
    text.lines().map(str::trim).filter(|line| !line.is_empty()).map(str::parse).collect()
}

fn refusal(reason: &str) -> Settled {
    let reason = reason.trim();
    let mut output = Output::stopped(Outcome::Refused, "The user refused this call.");
    if !reason.is_empty() {
        output.content.text = format!("The user refused this call, and says: {reason}");
        output.headline = format!("refused: {reason}");
    }
    Settled { output, decided_by: Some(BY_USER.into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_shell_line_is_remembered_without_a_rule_and_nothing_against_an_ask_rule() {
        let line = ways_to_remember(Access::Command("stub"), Some(&[]), "stub one\nstub two");
        assert_eq!(line.rule_to_edit.as_deref(), Some("bash(stub one)"));
        assert!(line.is_possible && line.rules.is_empty());
        assert!(!ways_to_remember(Access::Edit("f"), Some(&[]), "f").is_possible);
        assert!(!ways_to_remember(Access::Command("stub"), None, "stub").is_possible);
    }

    #[test]
    fn edited_rules_are_read_a_line_at_a_time_and_a_bad_one_is_named() {
        assert_eq!(rules_in(" read(a)\r\n\nbash(stub *)\n").unwrap().len(), 2);
        assert!(rules_in("read(a)\nnonsense").unwrap_err().contains("`nonsense`"));
    }
}
