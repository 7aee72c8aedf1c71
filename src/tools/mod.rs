//! What the model can do. A tool says what a call would touch, and then does it. It never logs and
//! never asks: the pipeline in `agent/calls/` does both, in the same way for every tool.

mod agent;
pub mod arguments;
mod bash;
mod edit;
mod fetch;
mod glob;
mod grep;
mod read;
mod reading;
mod registry;
#[cfg(test)]
mod tests;
mod wait;
mod walk;
mod write;

use std::path::Path;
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
use crate::secrets::Secrets;
use crate::shell::Shell;
pub use agent::Subagents;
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
];

pub trait Tool: Send + Sync {
    fn facts(&self) -> ToolFacts;

    /// Returns the description and the arguments that the model is shown.
    fn spec(&self) -> ToolSpec;

    /// Reads a call's arguments and says what it would do. Nothing may change yet.
    fn plan(&self, call: &ToolCall, context: &Context) -> Result<Plan>;
}

pub enum Plan {
    Edit(Box<dyn FileEdit>),
    Action(Box<dyn Action>),
}

impl Plan {
    pub fn access(&self) -> Access<'_> {
        match self {
            Self::Edit(edit) => Access::Edit(edit.path()),
            Self::Action(action) => action.access(),
        }
    }
}

/// A call that proposes a file's new content. The pipeline has it reviewed, and writes it.
pub trait FileEdit: Send {
    fn path(&self) -> &str;

    /// Says whether it replaces text that it does not quote.
    fn is_blind(&self) -> bool;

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
    /// With none, any text will do.
    pub choices: Vec<String>,
    /// This is dropped if the user declines.
    pub answer: oneshot::Sender<String>,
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
                ask_user: None,
                ask_gate: None,
                has_queue: watch::channel(false).1,
                cancel: Default::default(),
            }
        }
    }
}
