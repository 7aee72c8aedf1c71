use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use serde::Deserialize;

use super::given::Given;
use super::{Action, Context, Plan, Tool, arguments};
use crate::config::{ToolFacts, ToolKind};
use crate::gate::Access;
use crate::log::Outcome;
use crate::message::{ToolCall, ToolSpec};
use crate::output::Output;
use crate::protocol::Job;
use crate::shell::{JobReport, MAX_TIMEOUT_SECONDS, describe_job};

/// A server never ends, and nobody may be there to say so.
const USUAL_SECONDS: u64 = 1_800;

pub struct Wait;

#[derive(Deserialize)]
struct Waiting {
    job: Option<i64>,
    timeout_seconds: Option<u64>,
}

impl Tool for Wait {
    fn facts(&self) -> ToolFacts {
        ToolFacts { name: "wait", kind: ToolKind::Other, subject: "job" }
    }

    fn spec(&self) -> ToolSpec {
        let description = "Wait, at no cost, until a job ends or the user speaks.";
        let parameters = [("job?", "integer"), ("timeout_seconds?", "integer")];
        arguments::spec(self.facts().name, description, &parameters)
    }

    fn take_up(&self, given: &mut Given, _: &Context) -> Result<()> {
        given.rename(&["job_id", "id", "pid"], "job")?;
        given.take_up_timeout()
    }

    fn plan(&self, call: &ToolCall, _: &Context) -> Result<Plan> {
        Ok(Plan::Action(Box::new(arguments::parse::<Waiting>(call)?)))
    }
}

impl Action for Waiting {
    fn access(&self) -> Access<'_> {
        Access::Harmless("a wait")
    }

    fn question(&self) -> (String, String) {
        ("Wait for a job?".into(), String::new())
    }

    fn run<'a>(&'a self, context: &'a Context) -> LocalBoxFuture<'a, Result<Output>> {
        self.wait(context).boxed_local()
    }
}

impl Waiting {
    async fn wait(&self, context: &Context) -> Result<Output> {
        let jobs = &context.shell.jobs;
        let session = &context.shell.output_files.session_id;
        let ids = self.choose(context)?;
        let seconds = self.timeout_seconds.filter(|&it| it > 0).unwrap_or(USUAL_SECONDS);
        let seconds = seconds.min(MAX_TIMEOUT_SECONDS);
        let mut has_queue = context.has_queue.clone();
        let interruption = tokio::select! {
            biased;
            () = context.cancel.cancelled() => {
                return Ok(Output::stopped(Outcome::Aborted, "The user aborted the wait."));
            }
            () = jobs.end_of_any(&ids), if !ids.is_empty() => None,
            () = std::future::ready(()), if ids.is_empty() => None,
            Ok(_) = has_queue.wait_for(|&has_queue| has_queue) => {
                Some("the user has spoken".into())
            }
            () = tokio::time::sleep(Duration::from_secs(seconds)) => {
                Some(format!("{seconds} s have passed"))
            }
        };

        let reports = jobs.take_reports(session);
        let mut texts: Vec<String> = reports.iter().map(JobReport::text).collect();
        let mut awaited = jobs.of(session);
        awaited.retain(|job| ids.contains(&job.id));
        for job in &awaited {
            let is_reported = reports.iter().any(|report| report.job.id == job.id);
            if !is_reported && (job.ending.is_some() || interruption.is_some()) {
                texts.push(describe_job(job));
            }
        }
        let mut ended = reports.iter().map(|report| &report.job).chain(&awaited);
        let ending = ended.find_map(|job| job.ending.as_ref());
        let mut headline = ending.map(|ending| ending.text.clone()).unwrap_or_default();
        if let Some(why) = interruption {
            texts.insert(0, format!("The wait is over: {why}."));
            headline = why;
        }
        Ok(Output::ok(texts.join("\n\n"), headline))
    }

    /// Returns the jobs to wait for. There are none if one has just ended.
    fn choose(&self, context: &Context) -> Result<Vec<i32>> {
        let session = &context.shell.output_files.session_id;
        let all = context.shell.jobs.of(session);
        let running = all.iter().filter(|job| job.ending.is_none());
        let running: Vec<i32> = running.map(|job| job.id).collect();
        // A model may give the number with the sign that it has in the line that stops the job.
        let Some(wanted) = self.job.map(i64::unsigned_abs) else {
            if context.shell.jobs.has_news_for(session) {
                return Ok(Vec::new());
            }
            ensure!(!running.is_empty(), "no job is running");
            return Ok(running);
        };
        match all.iter().find(|job: &&Job| job.id as u64 == wanted) {
            Some(job) => Ok(vec![job.id]),
            None => bail!("there is no job {wanted}; those that run are {running:?}"),
        }
    }
}
