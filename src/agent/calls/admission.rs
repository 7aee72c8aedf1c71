//! Lets an action through or stops it: by the gate if it can say, and otherwise by asking the user.

use super::permissions::{BY_USER, Clearance};
use super::{Pipeline, Settled};
use crate::agent::halt::{Flow, Halt};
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

impl Pipeline<'_> {
    pub(super) async fn admit(
        &mut self,
        tool: &str,
        action: &dyn Action,
        of_hooks: &Reaction,
    ) -> Flow<Admission> {
        match self.permissions.judge(tool, action.access(), of_hooks.decision) {
            Clearance::Granted { by } => Ok(Admission::Granted { by }),
            Clearance::Denied { by, output } => {
                Ok(Admission::Stopped(Settled { output, decided_by: Some(by) }))
            }
            Clearance::NeedsApproval(rules) => self.ask_permission(action, rules, of_hooks).await,
        }
    }

    /// `rules` would spare the question the next time. There are none if an ask rule or a hook
    /// insists on it. It is asked again while the rules that the user writes cannot be read.
    async fn ask_permission(
        &mut self,
        action: &dyn Action,
        rules: Option<Vec<Rule>>,
        of_hooks: &Reaction,
    ) -> Flow<Admission> {
        let (question, text) = action.question();
        let question = match (of_hooks.decision, &rules) {
            (Some(Decision::Ask), _) => {
                format!("A hook wants you asked. {}\n{question}", of_hooks.reason)
            }
            (_, None) => format!("An ask rule covers this.\n{question}"),
            _ => question,
        };
        let mut remembering = ways_to_remember(action.access(), rules.as_deref(), &text);
        let mut heading = question.clone();
        let (rules, source) = loop {
            let ask =
                Ask { heading, text: text.clone(), form: Form::Permission(remembering.clone()) };
            match self.user.ask(ask, self.journal).await? {
                Answer::Yes => return Ok(Admission::Granted { by: BY_USER.into() }),
                Answer::No { reason } => return Ok(Admission::Stopped(refusal(&reason))),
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
        Ok(Admission::Granted { by: self.permissions.remember(action.access(), rules, source) })
    }
}

fn ways_to_remember(access: Access, rules: Option<&[Rule]>, text: &str) -> Remembering {
    let Some(rules) = rules else { return Remembering::default() };
    let rules: Vec<String> = rules.iter().map(ToString::to_string).collect();
    let rule_to_edit = if !rules.is_empty() {
        rules.join("\n")
    } else if matches!(access, Access::Command(_)) {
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
