//! What the model can do. A tool says what a call would touch, and then does it. It never logs and
//! never asks: the pipeline in `agent/calls/` does both, in the same way for every tool.

mod agent;
pub mod arguments;
mod ask;
mod bash;
mod edit;
mod fetch;
mod filter;
mod given;
mod glob;
mod grep;
mod patch;
mod read;
mod reading;
mod registry;
#[cfg(test)]
mod tests;
mod wait;
mod walk;
mod web_search;
mod write;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use futures::future::LocalBoxFuture;
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;

use crate::change::Location;
use crate::config::ToolFacts;
use crate::gate::{Access, Opening, PathRules};
use crate::log::Outcome;
use crate::message::{ToolCall, ToolSpec};
use crate::output::Output;
use crate::project::{Project, SecretFiles};
use crate::protocol::Form;
use crate::provider::WebFindings;
use crate::secrets::Secrets;
use crate::shell::Shell;
pub use agent::Subagents;
use given::Given;
pub use reading::{CLIPPED_LINE_MARK, contents};
pub use registry::Registry;

/// The order is part of the cached prefix, so a new tool goes last.
pub const BUILT_IN: &[&dyn Tool] = &[
    &read::Read,
    &write::Write,
    &edit::Edit,
    &bash::Bash,
    &grep::Grep,
    &glob::Glob,
    &agent::Agent,
    &fetch::Fetch,
    &wait::Wait,
    &patch::ApplyPatch,
    &web_search::WebSearch,
    &ask::Ask,
];

pub trait Tool: Send + Sync {
    fn facts(&self) -> ToolFacts;

    /// Returns the description and the arguments that the model is shown.
    fn spec(&self) -> ToolSpec;

    fn is_offered(&self, _: Means) -> bool {
        true
    }

    /// Returns the names and JSON types of arguments that it takes, but does not show.
    fn unlisted(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    /// Rewrites the arguments that models have learned from other agents' tools.
    fn take_up(&self, _: &mut Given, _: &Context) -> Result<()> {
        Ok(())
    }

    /// Reads a call's arguments and says what it would do. Nothing may change yet.
    fn plan(&self, call: &ToolCall, context: &Context) -> Result<Plan>;
}

/// What a session's model and its front end can do, which decides the tools on offer.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Means {
    pub writes_patches: bool,
    pub can_search: bool,
    pub can_ask: bool,
}

pub enum Plan {
    Edit(Box<dyn FileEdit>),
    /// These edits are made all together, or not at all.
    Parts(Vec<EditPart>),
    Action(Box<dyn Action>),
}

pub struct EditPart {
    /// Hooks and rules take it for this call of `edit` or `write`.
    pub seen_as: ToolCall,
    /// That call would do just the same, so a hook may rewrite it.
    pub is_exact: bool,
    pub edit: Box<dyn FileEdit>,
}

impl Plan {
    /// Parts have none together, since each is judged by itself.
    pub fn access(&self) -> Option<Access<'_>> {
        match self {
            Self::Edit(edit) => Some(Access::Edit(edit.path())),
            Self::Parts(_) => None,
            Self::Action(action) => Some(action.access()),
        }
    }
}

pub enum FileFate<'a> {
    Changed,
    Removed,
    /// It is new, and starts from that file's content and mode.
    MovedFrom(&'a Location),
}

/// A call that proposes a file's new content. The pipeline has it reviewed, and writes it.
pub trait FileEdit: Send {
    fn path(&self) -> &str;

    /// Says whether it replaces text that it does not quote.
    fn is_blind(&self) -> bool;

    fn fate(&self) -> FileFate<'_> {
        FileFate::Changed
    }

    fn rewrite(&self, at: &Location, current: Option<&[u8]>, secrets: &Secrets) -> Result<Vec<u8>>;
}

/// A call that does its own work, once the gate has let it through.
pub trait Action {
    fn access(&self) -> Access<'_>;

    /// Returns what to ask the user, and all of the call that they must see to answer.
    fn question(&self) -> (String, String);

    /// An action that may change files returns its command line, and is then checkpointed.
    fn program(&self) -> Option<&str> {
        None
    }

    /// A command returns what it wants opened to it, if it runs in the sandbox.
    fn openings(&self, _: &Project) -> Vec<Opening> {
        Vec::new()
    }

    /// Consecutive actions that only wait on something else, and change nothing here, run side by
    /// side.
    fn overlaps(&self) -> bool {
        false
    }

    /// Does the work, and returns soon after the context is cancelled.
    fn run<'a>(&'a self, context: &'a Context) -> LocalBoxFuture<'a, Result<Output>>;
}

/// A running call's question for the user.
pub struct Inquiry {
    pub heading: String,
    pub text: String,
    pub form: Form,
    /// This is dropped if the user declines.
    pub answer: oneshot::Sender<String>,
}

/// A running call's search of the web, which is a call to the model.
pub struct WebQuery {
    pub query: String,
    /// This is dropped at an abort.
    pub answer: oneshot::Sender<Result<WebFindings>>,
}

/// Something more that a running call has found it must do, such as following a redirect.
pub struct FurtherAccess {
    pub tool: &'static str,
    pub action: Box<dyn Action + Send>,
    /// This is given what to tell the model, if the call may not go on.
    pub stopped: oneshot::Sender<Option<Output>>,
}

/// All that a tool can reach of its session.
#[derive(Clone)]
pub struct Context {
    pub project: Project,
    /// The working directory has been renamed or removed, and this folder stands for it.
    pub moved_to: Option<PathBuf>,
    pub means: Means,
    /// What searches and listings must leave out.
    pub unreadable: PathRules,
    pub secrets: Secrets,
    pub secret_files: SecretFiles,
    pub shell: Shell,
    /// Shows the user the end of what a running call has printed.
    pub show_output: Arc<dyn Fn(String) + Send + Sync>,
    pub subagents: Option<Arc<dyn Subagents>>,
    pub ask_gate: Option<Arc<dyn Fn(FurtherAccess) + Send + Sync>>,
    /// With nobody there to answer, there is none.
    pub ask_user: Option<Arc<dyn Fn(Inquiry) + Send + Sync>>,
    pub search_web: Option<Arc<dyn Fn(WebQuery) + Send + Sync>>,
    /// The user has said something, which waits for the call to end.
    pub has_queue: watch::Receiver<bool>,
    pub cancel: CancellationToken,
}

impl Context {
    /// Learns the secrets in a file of which a part is about to be shown.
    pub fn look_at(&self, path: &Path) {
        self.secret_files.look_at(path, &self.secrets);
    }

    /// Has the gate judge a further access, and ask the user if it must.
    pub async fn admit(
        &self,
        tool: &'static str,
        action: Box<dyn Action + Send>,
    ) -> Result<(), Output> {
        let (stopped, verdict) = oneshot::channel();
        for (ask, access) in self.ask_gate.iter().zip([FurtherAccess { tool, action, stopped }]) {
            ask(access);
        }
        let aborted =
            |_| Output::stopped(Outcome::Aborted, "The user aborted the turn while this ran.");
        verdict.await.map_err(aborted)?.map_or(Ok(()), Err)
    }
}

#[cfg(any(test, fuzzing))]
mod plain {
    use super::*;
    use crate::shell::{Jobs, Launcher, OutputFiles};

    impl Context {
        /// Returns a context with no rules, keys or sandbox in it.
        pub fn plain(project: &Project) -> Self {
            let shell = Shell {
                launcher: Launcher {
                    cwd: project.cwd.clone(),
                    hidden_variables: Vec::new(),
                    variables: Default::default(),
                },
                confinement: None,
                jobs: Jobs::default(),
                output_files: OutputFiles::new(project.clone(), Secrets::default(), String::new()),
                patience: Shell::USUAL_PATIENCE,
                wakes_model: false,
            };
            Self {
                project: project.clone(),
                unreadable: Default::default(),
                secrets: Secrets::default(),
                secret_files: SecretFiles::new(project),
                shell,
                show_output: Arc::new(drop),
                subagents: Default::default(),
                moved_to: None,
                means: Means::default(),
                search_web: None,
                ask_user: None,
                ask_gate: None,
                has_queue: watch::channel(false).1,
                cancel: Default::default(),
            }
        }
    }
}
