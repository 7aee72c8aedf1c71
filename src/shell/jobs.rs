//! Commands that go on in the background, with their output in a file that the model can read.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{Stream, stream};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::describe;
use super::output_files::OutputFiles;
use super::process::Process;
use super::text_stream::TextStream;
use crate::log::{Outcome, parent_of};
use crate::protocol::{Job, JobEnding};
use crate::secrets::Author;
use crate::sys::lock;
use crate::text::excerpt;

/// What a command leaves running for less than this is not worth a mention.
const STRAY_GRACE: Duration = Duration::from_millis(500);
const MOST_ENDED_JOBS: usize = 20;

/// The jobs of one work tree. Each session there has a clone.
#[derive(Clone, Default)]
pub struct Jobs {
    /// These are the jobs that run, and the last few that have ended.
    all: watch::Sender<Vec<(Job, CancellationToken)>>,
    /// What models have yet to be told, each with the session that started the job.
    endings: Arc<Mutex<Vec<(String, String)>>>,
    /// Each job's thread holds a receiver of this until it has finished.
    threads: watch::Sender<()>,
    stop_all: CancellationToken,
}

/// A full file starts again, so that the latest output is always there.
struct JobLog {
    file: File,
    length: u64,
    stream: TextStream,
}

impl Jobs {
    /// Takes over a running process. A stray is what a command that has returned left running.
    pub fn adopt(
        &self,
        mut process: Process,
        command: &str,
        files: &OutputFiles,
        is_stray: bool,
    ) -> io::Result<Job> {
        let (file, output) = files.create()?;
        let stream = TextStream::new(&files.secrets, Author::of_command(command));
        let mut log = JobLog { file, length: 0, stream };
        let session = parent_of(&files.session_id).unwrap_or(&files.session_id).into();
        let job =
            Job { id: process.group.id(), command: command.into(), output, session, ending: None };
        let jobs = self.clone();
        let own = job.clone();
        let session = files.session_id.clone();
        let stop = self.stop_all.child_token();
        let thread = self.threads.subscribe();
        if !is_stray {
            self.all.send_modify(|all| all.push((job.clone(), stop.clone())));
        }
        let follow = async move {
            let to_the_end = async {
                let status = process.wait(|bytes| log.push(bytes)).await;
                if is_stray {
                    tokio::time::sleep(STRAY_GRACE).await;
                    if process.group.has_members() {
                        jobs.all.send_modify(|all| all.push((own.clone(), stop.clone())));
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
            let ended =
                ending.unwrap_or(JobEnding { outcome: Outcome::Aborted, text: "stopped".into() });
            let ending = &ended.text;
            log.push(format!("\n[{ending}]\n").as_bytes());
            let command = excerpt(&own.command, 80);
            let output = own.output.display();
            let mut note =
                format!("The job `{command}` has ended ({ending}). Its output is in {output}");
            if let Some(confined) = process.confined() {
                for block in confined.blocks(&own.command, "", ended.outcome.is_error()) {
                    note += &format!("\n{block}");
                }
            }
            if !is_stray {
                lock(&jobs.endings).push((session, note));
            }
            jobs.all.send_if_modified(|all| {
                let Some(at) = all.iter().position(|(job, _)| *job == own) else { return false };
                all[at].0.ending = Some(ended);
                let mut ended = all.iter().enumerate().filter(|(_, (job, _))| job.ending.is_some());
                if let Some((oldest, _)) = ended.nth_back(MOST_ENDED_JOBS) {
                    all.remove(oldest);
                }
                true
            });
            drop((process, thread));
        };
        // Writing the job's output blocks, so it stays off the runtime's workers.
        tokio::task::spawn_blocking(move || Handle::current().block_on(follow));
        Ok(job)
    }

    /// Yields a session's jobs now, and again each time that any job changes.
    pub fn watch(&self, session: String) -> impl Stream<Item = Vec<Job>> + use<> {
        let mut all = self.all.subscribe();
        all.mark_changed();
        stream::unfold((all, session), async |(mut all, session)| {
            all.changed().await.ok()?;
            let jobs = all
                .borrow_and_update()
                .iter()
                .map(|(job, _)| job)
                .filter(|job| job.session == session)
                .cloned()
                .collect();
            Some((jobs, (all, session)))
        })
    }

    pub fn stopped_by(&self, line: &str, session: &str) -> Option<Job> {
        let is_own = |job: &Job| {
            job.session == parent_of(session).unwrap_or(session) && job.ending.is_none()
        };
        self.all
            .borrow()
            .iter()
            .map(|(job, _)| job)
            .find(|job| is_own(job) && job.stop_line() == line.trim())
            .cloned()
    }

    pub async fn stop(&self, id: i32) {
        let is_it = |(job, _): &(Job, CancellationToken)| job.id == id && job.ending.is_none();
        for (_, stop) in self.all.borrow().iter().filter(|it| is_it(it)) {
            stop.cancel();
        }
        self.all.subscribe().wait_for(|all| !all.iter().any(is_it)).await.ok();
    }

    /// Returns a note for each of the session's jobs that has ended since this was last asked.
    pub fn take_endings(&self, session_id: &str) -> Vec<String> {
        let mut endings = lock(&self.endings);
        endings.extract_if(.., |(owner, _)| owner == session_id).map(|(_, note)| note).collect()
    }

    pub async fn shut_down(&self) {
        self.stop_all.cancel();
        self.threads.closed().await;
    }
}

impl JobLog {
    /// A full disk must not stop the job.
    fn push(&mut self, bytes: &[u8]) {
        let mut text: Vec<u8> = self.stream.push(bytes).into();
        if self.length + text.len() as u64 > OutputFiles::MAX_FILE_BYTES {
            self.file.set_len(0).and_then(|()| self.file.rewind()).ok();
            text.splice(..0, *b"[earlier output was dropped]\n");
            self.length = 0;
        }
        self.length += text.len() as u64;
        self.file.write_all(&text).ok();
    }
}
