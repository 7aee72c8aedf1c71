//! What is true of a session now, and is not in its log.

use std::path::PathBuf;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::job::Job;
use crate::change::{Finding, Marks, Problem};
use crate::config::{Mode, ModelName};
use crate::log::CheckVerdict;
use crate::pricing::PriceVersion;
use crate::project::Task;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    /// The session works in this folder, in the work tree at this root.
    #[serde(with = "crate::text::encoded_path")]
    pub cwd: PathBuf,
    #[serde(with = "crate::text::encoded_path")]
    pub root: PathBuf,
    pub task: Option<Arc<Task>>,
    /// A subagent has this name, which is empty if it is unnamed.
    pub agent_name: Option<String>,
    pub model: Option<Arc<ModelFacts>>,
    /// This is the price of the model that answers, with its windows and tiers.
    pub price: Option<Arc<PriceVersion>>,
    pub mode: Mode,
    /// If commands run in a sandbox, this says so in a few words.
    pub sandbox: Option<String>,
    /// The sandbox holds in `auto` mode too.
    pub is_sandbox_forced: bool,
    /// The session has this budget in place of the one in the settings.
    pub budget: Option<Decimal>,
    /// The work under way began at this time. With none, the session is idle.
    pub busy_since: Option<DateTime<Utc>>,
    pub is_aborting: bool,
    pub activity: Activity,
    /// These prompts and shell lines wait for the work under way. Each is as it would be typed.
    pub queue: Arc<[String]>,
    /// The question with this id waits. It has come in an event of its own.
    pub question: Option<u64>,
    /// This is what the language servers make of the review that waits.
    pub checks: Arc<[Check]>,
    /// This is what the project's checks make of it, once they have been started.
    pub review_checks: Option<Arc<ReviewChecks>>,
    /// This is of the review that waits, or else of what is written.
    pub second_reading: Option<Arc<SecondReading>>,
    /// All of this task's change is in the tree that it started from.
    pub is_landed: bool,
    /// This is the end of what the running command has printed.
    pub output: Arc<str>,
    pub jobs: Arc<[Job]>,
    pub ended_jobs: Arc<[Job]>,
    /// These are the MCP servers' prompts and resources, each as it is typed and with a
    /// description.
    pub server_offers: Arc<[(String, String)]>,
    /// The last turn gave its answer in plan mode, and nothing has been sent since.
    pub has_plan: bool,
    /// Its host has no terminal any more.
    pub is_detached: bool,
    /// The host keeps a draft or a review's marks, which a workbench has left with it.
    pub has_unsent: bool,
}

/// What a user has typed or decided in a session, and has not sent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Unsent {
    pub texts: Vec<String>,
    /// These are for the review with this id.
    pub marks: Option<(u64, Marks)>,
}

impl Status {
    /// Says whether the session has a turn, a question or a job.
    pub fn is_at_work(&self) -> bool {
        self.busy_since.is_some() || self.question.is_some() || !self.jobs.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReviewChecks {
    /// There is none while they run.
    pub verdict: Option<CheckVerdict>,
    /// The review changes tests, or the checks' own files.
    pub changes_checks: bool,
    /// These are the failures as a model is told of them, and on the lines that they name.
    pub report: String,
    pub marks: Vec<Check>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecondReading {
    /// It is of all that has changed since this branch.
    pub base: Option<String>,
    /// There are none while the model reads.
    pub findings: Option<Vec<Finding>>,
    pub cost: String,
}

/// One language server's or one check's verdict on one file of a review.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub file: usize,
    pub server: String,
    /// There is none while the server is at work. The error says why it is not known.
    pub problems: Option<Result<Vec<Problem>, String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelFacts {
    pub name: ModelName,
    pub effort: Option<String>,
    pub efforts: Vec<String>,
    pub window: Option<u64>,
    pub cache_seconds: Option<u32>,
    pub cache_minimum: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Activity {
    #[default]
    Idle,
    CheckingOut,
    SettingUp,
    AwaitingServers,
    Calling,
    Retrying {
        at: DateTime<Utc>,
    },
    RunningTool,
    RunningHook,
    Checking,
    Reading,
    Committing,
    /// This many of a reversal's files are written.
    Writing {
        done: usize,
        total: usize,
    },
}
