//! Lets an action through or stops it: by the gate if it can say, and otherwise by asking the user.

use anyhow::Result;

use super::Settled;
use crate::agent::permissions::{BY_USER, Clearance};
use crate::agent::session::Session;
use crate::config::{Rule, Source};
use crate::gate::Access;
use crate::hook::{Decision, Reaction};
use crate::log::Outcome;
use crate::output::Output;
use crate::protocol::{Answer, Approval, Subject};
use crate::tools::Action;

/// This is who has let the action through, or what has become of it instead.
type Admission = Result<String, Settled>;

/// Returns `None` if the turn is aborted first.
pub async fn admit(
    session: &mut Session,
    tool: &str,
    action: &dyn Action,
    of_hooks: &Reaction,
) -> Result<Option<Admission>> {
    match session.permissions.judge(tool, action.access(), of_hooks.decision) {
        Clearance::Granted { by } => Ok(Some(Ok(by))),
        Clearance::Denied { by, output } => Ok(Some(Err(Settled { output, decided_by: Some(by) }))),
        Clearance::NeedsApproval(rules) => {
            Petition::new(action, rules, of_hooks).put(session).await
        }
    }
}

/// A question for the user, with the rules that would spare it the next time.
struct Petition<'a> {
    action: &'a dyn Action,
    approval: Approval,
    rules: Vec<Rule>,
}

impl<'a> Petition<'a> {
    /// `rules` is `None` if an ask rule covers the action, since no allow rule could then spare it.
    fn new(action: &'a dyn Action, rules: Option<Vec<Rule>>, of_hooks: &Reaction) -> Self {
        let (question, text) = action.question();
        let question = match (of_hooks.decision, &rules) {
            (Some(Decision::Ask), _) => {
                format!("A hook wants you asked. {}\n{question}", of_hooks.reason)
            }
            (_, None) => format!("An ask rule covers this.\n{question}"),
            _ => question,
        };
        // Only a shell line can be remembered without a rule.
        let is_command = matches!(action.access(), Access::Command(_));
        let can_be_remembered = rules.as_ref().is_some_and(|rules| is_command || !rules.is_empty());
        let rules = rules.unwrap_or_default();
        let written: Vec<String> = rules.iter().map(ToString::to_string).collect();
        let rule_to_edit = can_be_remembered.then(|| match written.is_empty() {
            true => format!("bash({})", text.lines().next().unwrap_or_default()),
            false => written.join("\n"),
        });
        let approval = Approval { question, text, rules: written, can_be_remembered, rule_to_edit };
        Self { action, approval, rules }
    }

    /// Asks again for as long as the rules that the user writes cannot be read.
    async fn put(self, session: &mut Session) -> Result<Option<Admission>> {
        let mut asked = self.approval.clone();
        let (rules, source) = loop {
            match session.ask(Subject::Call(asked)).await? {
                Some(Answer::Yes) => return Ok(Some(Ok(BY_USER.into()))),
                Some(Answer::No { reason }) => return Ok(Some(Err(refusal(&reason)))),
                Some(Answer::Remember(source)) => break (self.rules, source),
                Some(Answer::Text(edited)) if self.approval.can_be_remembered => {
                    match rules_in(&edited) {
                        Ok(rules) => break (rules, Source::Session),
                        Err(problem) => asked = self.with_problem(&problem, edited),
                    }
                }
                _ => return Ok(None),
            }
        };
        Ok(Some(Ok(session.permissions.remember(self.action.access(), rules, source))))
    }

    fn with_problem(&self, problem: &str, edited: String) -> Approval {
        let question = format!("{problem}\n{}", self.approval.question);
        Approval { question, rule_to_edit: Some(edited), ..self.approval.clone() }
    }
}

fn rules_in(text: &str) -> Result<Vec<Rule>, String> {
    text.lines().map(str::trim).filter(|line| !line.is_empty()).map(str::parse).collect()
}

fn refusal(reason: &str) -> Settled {
    let output = match reason.trim() {
        "" => Output::stopped(Outcome::Refused, "The user refused this call."),
        reason => Output {
            summary: format!("refused: {reason}"),
            ..Output::stopped(
                Outcome::Refused,
                format!("The user refused this call, and says: {reason}"),
            )
        },
    };
    Settled { output, decided_by: Some(BY_USER.into()) }
}
