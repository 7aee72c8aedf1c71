//! Commands that go on in the background, with their output in a file that the model can read.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::process::Process;
use super::{OutputFiles, TextStream};
use crate::text::excerpt;

/// What a command leaves running for less than this is not worth a mention.
const STRAY_GRACE: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub struct Job {
    /// Its process group.
    pub id: i32,
    pub command: String,
    pub output: PathBuf,
    pub stop: CancellationToken,
}

#[derive(Default)]
pub struct Jobs {
    pub running: watch::Sender<Vec<Job>>,
    /// Each gives what the model should be told of its end.
    tasks: JoinSet<Option<String>>,
    stop_all: CancellationToken,
}

/// A full file starts again, so that the latest output is always there.
struct JobLog {
    file: File,
    length: u64,
    stream: TextStream,
}

impl Job {
    /// It is real shell, but crab knows it and needs no approval to carry it out.
    pub fn stop_line(&self) -> String {
        format!("kill -- -{}", self.id)
    }
}

impl Jobs {
    /// A stray is what a command that has returned left running.
    pub fn adopt(
        &mut self,
        mut process: Process,
        command: &str,
        files: &OutputFiles,
        is_stray: bool,
    ) -> io::Result<Job> {
        let (file, output) = files.create()?;
        let mut log = JobLog { file, length: 0, stream: TextStream::new(&files.secrets) };
        let job = Job {
            id: process.group.id(),
            command: command.into(),
            output,
            stop: self.stop_all.child_token(),
        };
        let (running, own) = (self.running.clone(), job.clone());
        if !is_stray {
            running.send_modify(|jobs| jobs.push(job.clone()));
        }
        self.tasks.spawn(async move {
            let to_the_end = async {
                let status = process.wait(|bytes| log.push(bytes)).await;
                if is_stray {
                    tokio::time::sleep(STRAY_GRACE).await;
                    running.send_if_modified(|jobs| {
                        process.group.has_members().then(|| jobs.push(own.clone())).is_some()
                    });
                }
                process.wait_for_strays(|bytes| log.push(bytes)).await;
                status.map_or_else(|error| error.to_string(), super::describe)
            };
            let ending = own.stop.run_until_cancelled(to_the_end).await;
            if ending.is_none() {
                process.group.stop().await;
            }
            process.drain(|bytes| log.push(bytes));
            let ending = ending.unwrap_or("stopped".into());
            log.push(format!("\n[{ending}]\n").as_bytes());
            running
                .send_if_modified(|jobs| jobs.extract_if(.., |job| job.id == own.id).count() > 0);
            (!is_stray).then(|| {
                format!(
                    "The job `{}` has ended ({ending}). Its output is in {}",
                    excerpt(&own.command, 80),
                    own.output.display()
                )
            })
        });
        Ok(job)
    }

    pub fn stopped_by(&self, line: &str) -> Option<Job> {
        self.running.borrow().iter().find(|job| job.stop_line() == line.trim()).cloned()
    }

    pub async fn stop(&self, job: &Job) {
        job.stop.cancel();
        self.running
            .subscribe()
            .wait_for(|jobs| jobs.iter().all(|other| other.id != job.id))
            .await
            .ok();
    }

    /// For the model: what has ended since this was last asked.
    pub fn take_endings(&mut self) -> Vec<String> {
        std::iter::from_fn(|| self.tasks.try_join_next()).flatten().flatten().collect()
    }

    pub async fn shut_down(&mut self) {
        self.stop_all.cancel();
        while self.tasks.join_next().await.is_some() {}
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
