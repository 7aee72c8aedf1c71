//! One tool call on its way through the pipeline: its plan, and the hooks before and after it.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::Settled;
use crate::agent::files::Recorder;
use crate::agent::permissions::BY_HOOK;
use crate::agent::session::Session;
use crate::agent::{context, hooks};
use crate::config::{HookEvent, SERVER_TOOL_PREFIX};
use crate::gate::Access;
use crate::hook::{Details, Reaction, ToolUse};
use crate::log::{Body, Outcome};
use crate::mcp::{LOOKUP_TOOLS, Servers};
use crate::message::{Content, Flaw, ToolCall, ToolSpec};
use crate::output::Output;
use crate::secrets::Secrets;
use crate::text::excerpt;
use crate::tools::{Context, Plan};

/// Providers refuse an empty result.
const NO_RESULT: &str = "[A hook of the user's took out all of the result.]";

pub struct Call {
    /// This has the real name of a tool that was looked up, and any arguments that a hook has changed.
    pub as_run: ToolCall,
    pub of_hooks: Reaction,
    /// The call is about this file or folder.
    path: Option<PathBuf>,
    is_new_file: bool,
}

pub struct Planned {
    pub call: Call,
    /// The error is what has become of a call that goes no further.
    pub plan: Result<Plan, Settled>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum BatchKind {
    Edits,
    Overlapping,
}

impl Planned {
    pub fn new(call: &ToolCall, session: &Session, context: &Context) -> Self {
        let resolved = Servers::resolve(call);
        let as_run = resolved.as_ref().unwrap_or(call).clone();
        let plan = resolved.and_then(|call| plan(&call, session, context));
        let path = match plan.as_ref().map(Plan::access) {
            Ok(Access::Edit(path) | Access::Read { path, .. }) => {
                Some(context.project.locate(path).path)
            }
            _ => None,
        };
        let is_new_file = path.as_ref().is_some_and(|path| !path.exists());
        Self {
            call: Call { as_run, of_hooks: Reaction::default(), path, is_new_file },
            plan: plan.map_err(Settled::from),
        }
    }

    pub fn batch_kind(&self) -> Option<BatchKind> {
        match self.plan.as_ref().ok()? {
            Plan::Edit(_) => Some(BatchKind::Edits),
            Plan::Action(action) => action.overlaps().then_some(BatchKind::Overlapping),
        }
    }

    /// Arguments that a hook changes are parsed and planned again.
    pub async fn pass_hooks(
        mut self,
        session: &mut Session,
        recorder: &mut Recorder,
        context: &Context,
    ) -> Result<Self> {
        let (Ok(plan), true) = (&self.plan, session.hooks.listen_for(HookEvent::BeforeTool)) else {
            return Ok(self);
        };
        let of_hooks = hooks::fire(
            session,
            recorder,
            HookEvent::BeforeTool,
            self.call.details(None),
            Some(plan.access()),
        )
        .await?;
        if of_hooks.blocks() {
            let output = Output::stopped(
                Outcome::Denied,
                format!("A hook of the user's blocked this. {}", of_hooks.reason).trim_end(),
            );
            self.plan = Err(Settled {
                output: Output { summary: "blocked by a hook".into(), ..output },
                decided_by: Some(BY_HOOK.into()),
            });
        } else if let Some(arguments) = of_hooks
            .arguments
            .as_ref()
            .filter(|&it| *it != self.call.as_run.parsed_or_raw_arguments())
        {
            let changed = ToolCall { arguments: arguments.to_string(), ..self.call.as_run };
            let text = format!(
                "A hook of the user's changed your call of {} to: {}",
                changed.name,
                excerpt(&context.secrets.mask(&changed.arguments), 1_000)
            );
            session.journal.record(Body::Note { topic: "hook".into(), text })?;
            self = Self::new(&changed, session, context);
        }
        self.call.of_hooks = of_hooks;
        Ok(self)
    }
}

impl Call {
    pub fn start(&self) -> Body {
        Body::ToolStart { call_id: self.as_run.id.clone(), name: self.as_run.name.clone() }
    }

    /// If the call has run, this gives the model the instructions for its file, and runs the hooks.
    pub async fn follow_up(
        &self,
        output: &mut Output,
        session: &mut Session,
        recorder: &mut Recorder,
        context: &Context,
    ) -> Result<Reaction> {
        let has_run = session.journal.state.running_tools.contains_key(&self.as_run.id);
        let event = match output.outcome {
            Outcome::Ok | Outcome::PartlyApplied if has_run => HookEvent::AfterTool,
            Outcome::Error(_) if has_run => HookEvent::ToolFailed,
            _ => return Ok(Reaction::default()),
        };
        if let Some(file) =
            self.path.as_ref().filter(|path| event == HookEvent::AfterTool && path.is_file())
        {
            context::give_for(file, session)?;
        }
        if !session.hooks.listen_for(event) {
            return Ok(Reaction::default());
        }
        let plan = plan(&self.as_run, session, context).ok();
        let details = self.details(Some(output));
        let access = plan.as_ref().map(Plan::access);
        let could_be_replaced = session.hooks.would_wait_for(event, details.clone(), access);
        let mut of_hooks = hooks::fire(session, recorder, event, details, access).await?;
        if could_be_replaced && session.cancel.is_cancelled() && output.wrote.is_none() {
            let withheld =
                "This ran, but the user aborted the turn before their hooks had seen its result.";
            of_hooks.result.get_or_insert(withheld.into());
        }
        if let Some(text) = of_hooks.result.take() {
            *output.content = Content::text(if text.is_empty() { NO_RESULT } else { &text });
            // The model has not seen the file as it is, and must not write it back from what it has seen.
            if let Some(seen) = output.seen.as_mut().filter(|_| output.wrote.is_none()) {
                seen.flaw = Some(Flaw::Masked);
            }
        }
        Ok(of_hooks)
    }

    fn details(&self, output: Option<&Output>) -> Details {
        Details::Tool(ToolUse {
            tool: self.as_run.name.clone(),
            call_id: self.as_run.id.clone(),
            arguments: self.as_run.parsed_or_raw_arguments(),
            path: self.path.as_ref().map(|path| path.display().to_string()),
            is_new_file: self.is_new_file,
            result: output.map(|output| output.content.text.clone()),
        })
    }
}

fn plan(call: &ToolCall, session: &Session, context: &Context) -> Result<Plan> {
    // There is no telling where a program would put it.
    ensure!(
        !(call.runs_a_program()
            && context.secrets.has_masked()
            && call.arguments.contains(Secrets::MASK)),
        "{} stands for a key that you cannot see, so this did not run; have the command take the key from where it is",
        Secrets::MASK
    );
    if !call.name.starts_with(SERVER_TOOL_PREFIX) {
        return session.shared.registry.plan(call, context);
    }
    // Unless the prefix lets the model look tools up, it can call only those that are in it.
    let offers = |tool: &ToolSpec| tool.name == call.name || LOOKUP_TOOLS.contains(&&*tool.name);
    let is_offered = session.publisher.status().prefix.tools.iter().any(offers);
    ensure!(is_offered, "there is no tool `{}`", excerpt(&call.name, 80));
    session.shared.servers.plan(call)
}
