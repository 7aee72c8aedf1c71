//! One tool call on its way through the pipeline: its plan, and the hooks before and after it.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::anyhow;

use super::permissions::BY_HOOK;
use super::toolbox::Toolbox;
use super::{Pipeline, Settled};
use crate::agent::halt::Flow;
use crate::config::HookEvent;
use crate::gate::Access;
use crate::hook::{Details, Reaction, ToolUse};
use crate::log::{Body, Outcome, Topic};
use crate::message::{Content, Flaw, ToolCall};
use crate::output::Output;
use crate::text::excerpt;
use crate::tools::{Context, EditPart, Plan};

/// Providers refuse an empty result.
const NO_RESULT: &str = "[A hook of the user's took out all of the result.]";
const WITHHELD: &str =
    "This ran, but the user aborted the turn before their hooks had seen its result.";
const LONGEST_QUOTED_ARGUMENTS: usize = 1_000;

pub struct PendingCall {
    /// This is in crab's own names, and has any arguments from a hook.
    pub as_run: ToolCall,
    /// It is one part of this call, which changes several files or places.
    pub whole: Option<Arc<ToolCall>>,
    can_be_rewritten: bool,
    pub of_hooks: Reaction,
    /// The call is about this file or folder.
    path: Option<PathBuf>,
    is_new_file: bool,
}

pub struct Planned {
    pub call: PendingCall,
    /// The error is what has become of a call that goes no further.
    pub plan: Result<Plan, Settled>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum BatchKind {
    Edits,
    Overlapping,
}

impl Planned {
    /// Returns the call's parts, of which most calls have one.
    pub fn all(call: &ToolCall, toolbox: &Toolbox, context: &Context) -> Vec<Self> {
        let planned = Self::new(call, toolbox, context);
        let Ok(Plan::Parts(parts)) = planned.plan else { return vec![planned] };
        let whole = Arc::new(planned.call.as_run);
        let of_part = |EditPart { seen_as, is_exact, edit }| {
            let mut part = Self::of(seen_as, Ok(Plan::Edit(edit)), context);
            part.call.whole = Some(whole.clone());
            part.call.can_be_rewritten = is_exact;
            part
        };
        parts.into_iter().map(of_part).collect()
    }

    fn new(call: &ToolCall, toolbox: &Toolbox, context: &Context) -> Self {
        let translated = toolbox.translate(call, context);
        let as_run = translated.as_ref().unwrap_or(call).clone();
        Self::of(as_run, translated.and_then(|call| toolbox.plan(&call, context)), context)
    }

    fn of(as_run: ToolCall, plan: anyhow::Result<Plan>, context: &Context) -> Self {
        let path = match plan.as_ref().ok().and_then(Plan::access) {
            Some(Access::Edit(path) | Access::Read { path, .. }) => {
                Some(context.project.locate(path).path)
            }
            _ => None,
        };
        let call = PendingCall {
            as_run,
            whole: None,
            can_be_rewritten: true,
            of_hooks: Reaction::default(),
            is_new_file: path.as_ref().is_some_and(|path| !path.exists()),
            path,
        };
        Self { call, plan: plan.map_err(Settled::from) }
    }

    pub fn batch_kind(&self) -> Option<BatchKind> {
        match self.plan.as_ref().ok()? {
            Plan::Edit(_) | Plan::Parts(_) => Some(BatchKind::Edits),
            Plan::Action(action) => action.overlaps().then_some(BatchKind::Overlapping),
        }
    }
}

impl PendingCall {
    pub fn start(&self) -> Body {
        let call = self.whole.as_deref().unwrap_or(&self.as_run);
        Body::ToolStart { call_id: call.id.clone(), name: call.name.clone() }
    }

    fn details(&self, output: Option<&Output>) -> Details {
        Details::Tool(ToolUse {
            tool: self.as_run.name.clone(),
            part_of: self.whole.as_ref().map(|whole| whole.name.clone()),
            call_id: self.as_run.id.clone(),
            arguments: self.as_run.parsed_or_raw_arguments(),
            path: self.path.as_ref().map(|path| path.display().to_string()),
            is_new_file: self.is_new_file,
            result: output.map(|output| output.content.text.clone()),
        })
    }
}

impl Pipeline<'_> {
    /// Arguments that a hook changes are parsed and planned again.
    pub(super) async fn pass_hooks(
        &mut self,
        mut planned: Planned,
        context: &Context,
    ) -> Flow<Planned> {
        let event = HookEvent::BeforeTool;
        let access = match &planned.plan {
            Ok(plan) if self.hooks.listen_for(event) => plan.access(),
            _ => return Ok(planned),
        };
        let details = planned.call.details(None);
        let of_hooks = self.hooks.fire(event, details, access, self.journal, self.files).await?;
        if of_hooks.blocks() {
            let text = format!("A hook of the user's blocked this. {}", of_hooks.reason);
            let mut output = Output::stopped(Outcome::Denied, text.trim_end());
            output.headline = "blocked by a hook".into();
            planned.plan = Err(Settled { output, decided_by: Some(BY_HOOK.into()) });
        } else if let Some(arguments) = &of_hooks.arguments
            && *arguments != planned.call.as_run.parsed_or_raw_arguments()
        {
            if !planned.call.can_be_rewritten {
                let error = anyhow!(
                    "a hook of the user's wants to rewrite this, which it can do only to a file \
                     that is added, or updated in one part"
                );
                planned.plan = Err(error.into());
                return Ok(planned);
            }
            let whole = planned.call.whole;
            let changed = ToolCall { arguments: arguments.to_string(), ..planned.call.as_run };
            let name = &changed.name;
            let quoted =
                excerpt(&context.secrets.mask(&changed.arguments), LONGEST_QUOTED_ARGUMENTS);
            let text = format!("A hook of the user's changed your call of {name} to: {quoted}");
            self.journal.tell_model(Topic::Hook, text)?;
            planned = Planned::new(&changed, self.toolbox, context);
            planned.call.whole = whole;
        }
        planned.call.of_hooks = of_hooks;
        Ok(planned)
    }

    /// If the call has run, this gives the model the instructions for its file, and runs the hooks.
    pub(super) async fn follow_up(
        &mut self,
        call: &PendingCall,
        output: &mut Output,
        context: &Context,
    ) -> Flow<Reaction> {
        let has_run = self.journal.state.running_tools.contains_key(&call.as_run.id);
        let event = match output.outcome {
            Outcome::Ok | Outcome::PartlyApplied if has_run => HookEvent::AfterTool,
            Outcome::Error(_) if has_run => HookEvent::ToolFailed,
            _ => return Ok(Reaction::default()),
        };
        if event == HookEvent::AfterTool
            && let Some(file) = call.path.as_ref().filter(|path| path.is_file())
        {
            self.guidance.give_for(file, self.journal)?;
        }
        if !self.hooks.listen_for(event) {
            return Ok(Reaction::default());
        }
        let plan = self.toolbox.plan(&call.as_run, context).ok();
        let details = call.details(Some(output));
        let access = plan.as_ref().and_then(Plan::access);
        let could_be_replaced = self.hooks.would_wait_for(event, details.clone(), access);
        let mut of_hooks =
            self.hooks.fire(event, details, access, self.journal, self.files).await?;
        if could_be_replaced && self.live.is_aborted() && output.wrote.is_empty() {
            of_hooks.result.get_or_insert(WITHHELD.into());
        }
        if let Some(text) = of_hooks.result.take() {
            *output.content = Content::text(if text.is_empty() { NO_RESULT } else { &text });
            // The model has not seen the file as it is, and must not write back what it has seen.
            if output.wrote.is_empty()
                && let Some(seen) = output.seen.first_mut()
            {
                seen.flaw = Some(Flaw::Masked);
            }
        }
        Ok(of_hooks)
    }
}
