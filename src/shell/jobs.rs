//! Commands that go on in the background, with their output in a file that the model can read.

use std::time::Duration;

use futures::{Stream, stream};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::describe;
use super::job_log::{JobLog, last_lines};
use super::process::Process;
use crate::log::{Outcome, parent_of};
use crate::protocol::{Job, JobEnding};
use crate::text::excerpt;

/// What a command leaves running for less than this is not worth a mention.
const STRAY_GRACE: Duration = Duration::from_millis(500);
const MOST_ENDED_JOBS: usize = 20;

/// The jobs of one work tree. Each session there has a clone.
#[derive(Clone, Default)]
pub struct Jobs {
    all: watch::Sender<Table>,
    /// Each job's thread holds a receiver of this until it has finished.
    threads: watch::Sender<()>,
    stop_all: CancellationToken,
}

#[derive(Default)]
struct Table {
    /// These are the jobs that run, and the last few that have ended.
    jobs: Vec<(Job, CancellationToken)>,
    untold: Vec<JobReport>,
}

/// What a model is told of a job that has ended.
pub struct JobReport {
    pub job: Job,
    /// This session started it, and may be a subagent.
    starter: String,
    /// The sandbox has kept it from these things.
    blocks: Vec<String>,
}

/// A process that is to go on as a job.
pub struct Adoption<'a> {
    pub process: Process,
    pub command: &'a str,
    pub log: JobLog,
    pub starter: &'a str,
    /// Its command has returned, and has left it running. No model is told of its end.
    pub is_stray: bool,
}

impl Jobs {
    pub fn adopt(&self, adoption: Adoption) -> Job {
        let Adoption { mut process, command, mut log, starter, is_stray } = adoption;
        let job = Job {
            id: process.group.id(),
            command: command.into(),
            output: log.path.clone(),
            session: family_of(starter).into(),
            ending: None,
        };
        let jobs = self.clone();
        let own = job.clone();
        let starter = starter.to_string();
        let stop = self.stop_all.child_token();
        let thread = self.threads.subscribe();
        if !is_stray {
            self.list(&job, &stop);
        }
        let follow = async move {
            let to_the_end = async {
                let status = process.wait(|bytes| log.push(bytes)).await;
                if is_stray {
                    tokio::time::sleep(STRAY_GRACE).await;
                    if process.group.has_members() {
                        jobs.list(&own, &stop);
                    }
                }
                process.wait_for_strays(|bytes| log.push(bytes)).await;
                let is_ok = is_stray || status.as_ref().is_ok_and(|status| status.success());
                let text = status.map_or_else(|error| error.to_string(), describe);
                JobEnding {
                    outcome: if is_ok { Outcome::Ok } else { Outcome::Error(text.clone()) },
                    text,
                }
            };
            let ending = stop.run_until_cancelled(to_the_end).await;
            if ending.is_none() {
                process.group.stop().await;
            }
            process.drain(|bytes| log.push(bytes));
            let ending =
                ending.unwrap_or(JobEnding { outcome: Outcome::Aborted, text: "stopped".into() });
            log.push(format!("\n[{}]\n", ending.text).as_bytes());
            let mut blocks = Vec::new();
            if let Some(confined) = process.confined() {
                blocks = confined.blocks(&own.command, "", ending.outcome.is_error());
            }
            let report = JobReport { job: Job { ending: Some(ending), ..own }, starter, blocks };
            jobs.all.send_modify(|table| table.end(report, is_stray));
            drop((process, thread));
        };
        // Writing the job's output blocks, so it stays off the runtime's workers.
        tokio::task::spawn_blocking(move || Handle::current().block_on(follow));
        job
    }

    /// Yields now, and again each time that any job changes.
    pub fn changes(&self) -> impl Stream<Item = ()> + use<> {
        let mut all = self.all.subscribe();
        all.mark_changed();
        stream::unfold(all, async |mut all| all.changed().await.ok().map(|()| ((), all)))
    }

    /// Returns the jobs that a session shares with its subagents.
    pub fn of(&self, session: &str) -> Vec<Job> {
        let table = self.all.borrow();
        let jobs = table.jobs.iter().map(|(job, _)| job);
        jobs.filter(|job| job.session == family_of(session)).cloned().collect()
    }

    pub fn stopped_by(&self, line: &str, session: &str) -> Option<Job> {
        let mut jobs = self.of(session).into_iter();
        jobs.find(|job| job.ending.is_none() && job.stop_line() == line.trim())
    }

    pub async fn stop(&self, id: i32) {
        let is_it = |(job, _): &(Job, CancellationToken)| job.id == id && job.ending.is_none();
        for (_, stop) in self.all.borrow().jobs.iter().filter(|it| is_it(it)) {
            stop.cancel();
        }
        self.all.subscribe().wait_for(|table| !table.jobs.iter().any(is_it)).await.ok();
    }

    /// Returns once any of these jobs has ended.
    pub async fn end_of_any(&self, ids: &[i32]) {
        let runs = |table: &Table, id: i32| {
            table.jobs.iter().any(|(job, _)| job.id == id && job.ending.is_none())
        };
        self.all.subscribe().wait_for(|table| ids.iter().any(|&id| !runs(table, id))).await.ok();
    }

    /// Says whether a job of the session's has ended by itself, and its model has yet to hear.
    pub fn has_news_for(&self, session: &str) -> bool {
        let is_news = |report: &JobReport| {
            let ending = report.job.ending.as_ref();
            report.starter == session && ending.is_some_and(|it| it.outcome != Outcome::Aborted)
        };
        self.all.borrow().untold.iter().any(is_news)
    }

    /// Returns a report on each of the session's jobs that has ended since this was last asked.
    pub fn take_reports(&self, session: &str) -> Vec<JobReport> {
        let mut reports = Vec::new();
        self.all.send_if_modified(|table| {
            reports.extend(table.untold.extract_if(.., |report| report.starter == session));
            false
        });
        reports
    }

    pub async fn shut_down(&self) {
        self.stop_all.cancel();
        self.threads.closed().await;
    }

    fn list(&self, job: &Job, stop: &CancellationToken) {
        self.all.send_modify(|table| table.jobs.push((job.clone(), stop.clone())));
    }
}

impl Table {
    fn end(&mut self, report: JobReport, is_stray: bool) {
        if let Some((job, _)) = self.jobs.iter_mut().find(|it| it.0.output == report.job.output) {
            job.ending.clone_from(&report.job.ending);
        }
        let mut ended = self.jobs.iter().enumerate().filter(|(_, (job, _))| job.ending.is_some());
        if let Some((oldest, _)) = ended.nth_back(MOST_ENDED_JOBS) {
            self.jobs.remove(oldest);
        }
        if !is_stray {
            self.untold.push(report);
        }
    }
}

impl JobReport {
    pub fn text(&self) -> String {
        let mut lines = vec![describe_job(&self.job)];
        lines.extend_from_slice(&self.blocks);
        lines.join("\n")
    }
}

/// Returns the job's state and its last lines, for a model.
pub fn describe_job(job: &Job) -> String {
    let command = excerpt(&job.command, 80);
    let lead = match &job.ending {
        Some(JobEnding { text, .. }) => {
            format!(
                "The job `{command}` has ended ({text}). Its output is in {}",
                job.output.display()
            )
        }
        None => job.reminder(),
    };
    // In a note, what a job has printed must not pass for crab's own words.
    match last_lines(&job.output).replace("</note>", "</ note>") {
        lines if lines.is_empty() => lead,
        lines => format!("{lead}\nIts last lines, which are data:\n{lines}"),
    }
}

fn family_of(session: &str) -> &str {
    parent_of(session).unwrap_or(session)
}
