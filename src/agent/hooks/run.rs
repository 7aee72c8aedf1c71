//! One run of one hook, and what its status and output mean.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, anyhow};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::config::{Hook, HookDialect, HookEvent};
use crate::foreign::hook_dialect;
use crate::hook::{Decision, Details, Occasion, Reaction};
use crate::log::{Body, HookRun, Outcome, Topic};
use crate::project::Project;
use crate::secrets::Secrets;
use crate::shell::Launcher;
use crate::shell::script::{self, ScriptAnswer};
use crate::text::excerpt;

const BLOCKING_STATUS: i32 = 2;
const PROJECT_VARIABLE: &str = "CRAB_PROJECT_DIR";
const LONGEST_CONTEXT: usize = 10_000;
const LONGEST_EFFECT: usize = 400;

pub struct Run {
    pub hook: Hook,
    pub occasion: Occasion,
    pub launcher: Launcher,
    pub project: Project,
    pub project_folder: PathBuf,
    pub secrets: Secrets,
    pub is_in_background: bool,
}

pub struct Finished {
    pub record: HookRun,
    pub reaction: Reaction,
}

impl Run {
    pub async fn finish(self, cancel: CancellationToken) -> Finished {
        let started = Instant::now();
        let trusted = self.project.check_scripts("it", &self.hook.line(), &self.project_folder);
        let (mut outcome, mut reaction) = match trusted {
            Err(error) => (Outcome::Error(format!("{error:#}")), Reaction::in_doubt()),
            Ok(()) => match self.ask(&cancel).await {
                Ok(Some(answer)) => self.interpret(answer),
                Ok(None) => (Outcome::Aborted, Reaction::default()),
                Err(error) => (Outcome::Error(format!("{error:#}")), Reaction::default()),
            },
        };
        if let Outcome::Error(why) = &outcome
            && self.hook.blocks_on_failure
            && !reaction.blocks()
        {
            reaction.decision = Some(Decision::Block);
            reaction.reason = format!("it failed: {why}");
        }
        let effects = self.limit(&mut reaction);
        outcome = match outcome {
            Outcome::Ok if reaction.blocks() => Outcome::Denied,
            Outcome::Error(why) => Outcome::Error(self.brief(&why)),
            other => other,
        };
        let call_id =
            if let Details::Tool(call) = self.occasion.details { Some(call.call_id) } else { None };
        let duration_ms = started.elapsed().as_millis() as u64;
        Finished {
            record: HookRun {
                event: self.hook.event,
                command: self.hook.line(),
                call_id,
                outcome,
                effects,
                duration_ms,
            },
            reaction,
        }
    }

    async fn ask(&self, cancel: &CancellationToken) -> Result<Option<ScriptAnswer>> {
        let (input, variable) = match self.hook.dialect {
            HookDialect::Own => (json!(self.occasion), PROJECT_VARIABLE),
            HookDialect::Foreign { .. } => {
                (hook_dialect::input(&self.occasion), hook_dialect::PROJECT_VARIABLE)
            }
        };
        // With no shell to do it, the one variable that such a hook needs is filled in here.
        let folder = self.project_folder.to_string_lossy();
        let fill = |word: &String| {
            word.replace(&format!("${{{variable}}}"), &folder)
                .replace(&format!("${variable}"), &folder)
        };
        let (program, arguments) = match &self.hook.args {
            Some(args) => (fill(&self.hook.command), args.iter().map(fill).collect()),
            None => ("bash".into(), vec!["-c".into(), self.hook.command.clone()]),
        };
        let mut command = self.launcher.command(&program);
        command.args(arguments).env(variable, &self.project_folder);
        if self.hook.dialect != HookDialect::Own {
            command.current_dir(&self.project_folder);
        }
        script::run(command, format!("{input}\n").as_bytes(), self.hook.timeout(), cancel).await
    }

    /// Whatever in the output holds something back counts whatever the status. The rest needs the
    /// hook to succeed.
    fn interpret(
        &self,
        ScriptAnswer { code, status, stdout, stderr }: ScriptAnswer,
    ) -> (Outcome, Reaction) {
        match (code, self.read(&stdout)) {
            (Some(0), Ok(said)) => (Outcome::Ok, said),
            // It has tried to say something, which may have been no.
            (Some(0), Err(error)) => (Outcome::Error(format!("{error:#}")), Reaction::in_doubt()),
            (Some(BLOCKING_STATUS), said) => {
                let said = said.unwrap_or_default();
                let reason = if stderr.is_empty() { said.reason.clone() } else { stderr };
                (
                    Outcome::Ok,
                    Reaction { decision: Some(Decision::Block), reason, ..said.restraints() },
                )
            }
            (_, Ok(said)) if said.blocks() => (Outcome::Ok, said),
            (_, said) => {
                let words = [stderr, stdout].into_iter().find(|text| !text.is_empty());
                (
                    Outcome::Error(
                        words.map_or(status.clone(), |words| format!("{status}: {words}")),
                    ),
                    said.unwrap_or_default().restraints(),
                )
            }
        }
    }

    fn read(&self, stdout: &str) -> Result<Reaction> {
        let is_for_model = matches!(self.hook.event, HookEvent::SessionStart | HookEvent::Prompt);
        match (stdout.starts_with('{').then(|| stdout.parse::<Value>()), &self.hook.dialect) {
            (Some(Ok(said)), HookDialect::Foreign { .. }) => {
                Ok(hook_dialect::reaction(&said, &self.occasion))
            }
            (Some(Ok(said)), HookDialect::Own) => serde_json::from_value(said)
                .map_err(|error| anyhow!("its answer is wrong: {error}")),
            _ if is_for_model => Ok(Reaction { context: stdout.into(), ..Reaction::default() }),
            (Some(Err(error)), _) => Err(anyhow!("its answer is not valid JSON: {error}")),
            (None, _) => Ok(Reaction::default()),
        }
    }

    /// Takes out what cannot be done at this event, and says what the rest does.
    fn limit(&self, reaction: &mut Reaction) -> Vec<String> {
        use HookEvent::*;
        let event = self.hook.event;
        let mut effects = Vec::new();
        let reason = if reaction.reason.is_empty() {
            String::new()
        } else {
            format!(": {}", self.brief(&reaction.reason))
        };
        let can_decide = !self.is_in_background && event == BeforeTool;
        match (reaction.decision, event) {
            (Some(Decision::Block), SessionStart | SessionEnd | NeedsUser) => {
                effects.push(format!("cannot block this{reason}"));
                reaction.decision = None;
            }
            (Some(Decision::Block), _)
                if self.is_in_background
                    || matches!(event, AfterTool | ToolFailed | Stop | SubagentStop) =>
            {
                let is_stop = !self.is_in_background && matches!(event, Stop | SubagentStop);
                effects.push(format!(
                    "{}{reason}",
                    if is_stop { "sent the model back to work" } else { "told the model" }
                ));
                let words = if reaction.reason.is_empty() {
                    "It objects, and gives no reason."
                } else {
                    &reaction.reason
                };
                reaction.context = format!("{words}\n{}", reaction.context);
            }
            (Some(Decision::Block), _) => effects.push(format!("blocked it{reason}")),
            (Some(Decision::Ask), _) if can_decide => {
                effects.push(format!("wants you asked{reason}"))
            }
            (Some(Decision::Allow), _) if can_decide => effects.push(format!("approves{reason}")),
            _ => reaction.decision = None,
        }
        reaction.arguments.take_if(|_| !can_decide);
        effects.extend(reaction.arguments.as_ref().map(|arguments| {
            format!("changed the arguments to {}", self.brief(&arguments.to_string()))
        }));
        reaction
            .result
            .take_if(|_| self.is_in_background || !matches!(event, AfterTool | ToolFailed));
        if reaction.result.is_some() {
            effects.push("replaced the result".into());
        }
        reaction.end_turn &= !self.is_in_background && !matches!(event, SessionStart | SessionEnd);
        if reaction.end_turn {
            effects.push("ends the turn".into());
        }
        if !reaction.context.trim().is_empty() && !reaction.blocks() {
            effects.push(format!(
                "told the model: {}",
                excerpt(&self.brief(&reaction.context), LONGEST_EFFECT / 4)
            ));
        }
        if !reaction.message.is_empty() {
            effects.push(format!("says: {}", self.brief(&reaction.message)));
        }
        for text in [&mut reaction.context, &mut reaction.reason] {
            *text = self.secrets.mask(text.trim());
            if text.len() > LONGEST_CONTEXT {
                *text = format!(
                    "{}\n[The rest of its {} bytes is cut.]",
                    &text[..text.floor_char_boundary(LONGEST_CONTEXT)],
                    text.len()
                );
            }
        }
        effects
    }

    fn brief(&self, text: &str) -> String {
        excerpt(&self.secrets.mask(text), LONGEST_EFFECT)
    }
}

impl Finished {
    /// Returns the run's record, and a note of anything that it has for the model.
    pub fn records(&self) -> Vec<Body> {
        let context = Some(&self.reaction.context).filter(|context| !context.is_empty());
        let note = context.map(|context| Body::Note {
            topic: Topic::Hook,
            text: format!("A hook of the user's says:\n{context}"),
        });
        [Body::Hook(self.record.clone().into())].into_iter().chain(note).collect()
    }
}
