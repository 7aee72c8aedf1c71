//! Writes the ledger on a thread of its own, so that a lock on it never holds up a turn.

use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result};
use rusqlite::TransactionBehavior;
use tokio::sync::oneshot;

use super::spending::Spending;
use super::{Ledger, rows};
use crate::log::{Body, Record};
use crate::project::{Project, Store};

pub struct Bookkeeper(mpsc::Sender<Job>);

/// Whose spending counts.
#[derive(Clone, Copy, PartialEq, Eq, Hash, strum::Display)]
pub enum BudgetReach {
    #[strum(to_string = "in this project")]
    ThisProject,
    #[strum(to_string = "in all projects")]
    AllProjects,
}

enum Job {
    Book(Posting),
    Spending(BudgetReach, oneshot::Sender<Result<Spending>>),
    Flush(oneshot::Sender<()>),
}

enum Posting {
    Record { session_id: String, record: Arc<Record>, log_length: u64 },
    Log { session_id: String, path: PathBuf, length: u64, calls: u64 },
}

impl Bookkeeper {
    /// `complain` is told when the ledger starts to fail.
    pub fn start(project: Project, complain: impl Fn(String) + Send + 'static) -> Self {
        let (jobs, inbox) = mpsc::channel();
        let writer = LedgerWriter {
            path: project.ledger_file(),
            project,
            checked: Vec::new(),
            ledger: None,
            backlog: Vec::new(),
            is_failing: false,
        };
        std::thread::spawn(move || writer.work(&inbox, complain));
        Self(jobs)
    }

    pub fn book(&self, session_id: &str, record: &Arc<Record>, log_length: u64) {
        if matches!(
            record.body,
            Body::TurnStart { .. } | Body::CallEnd(_) | Body::ToolEnd(_) | Body::TurnEnd(_)
        ) {
            self.send(Job::Book(Posting::Record {
                session_id: session_id.into(),
                record: record.clone(),
                log_length,
            }));
        }
    }

    /// `calls` is how many of its own the log holds.
    pub fn catch_up(&self, session_id: &str, log: &Path, length: u64, calls: u64) {
        self.send(Job::Book(Posting::Log {
            session_id: session_id.into(),
            path: log.into(),
            length,
            calls,
        }));
    }

    /// Counts everything booked before it was asked.
    pub async fn spending(&self, reach: BudgetReach) -> Result<Spending> {
        let (answer, answered) = oneshot::channel();
        self.send(Job::Spending(reach, answer));
        answered.await?
    }

    /// Returns once everything has been written, or has failed to be.
    pub async fn flush(&self) {
        let (answer, answered) = oneshot::channel();
        self.send(Job::Flush(answer));
        answered.await.ok();
    }

    fn send(&self, job: Job) {
        self.0.send(job).ok();
    }
}

struct LedgerWriter {
    path: PathBuf,
    project: Project,
    /// The logs of these stores have been checked for calls that their ledgers lack.
    checked: Vec<Store>,
    ledger: Option<Ledger>,
    /// What has failed stays here, and is tried again with the next entry.
    backlog: Vec<Posting>,
    is_failing: bool,
}

impl LedgerWriter {
    fn work(mut self, inbox: &mpsc::Receiver<Job>, complain: impl Fn(String)) {
        while let Ok(first) = inbox.recv() {
            let mut questions = Vec::new();
            for job in [first].into_iter().chain(inbox.try_iter()) {
                match job {
                    Job::Book(entry) => self.backlog.push(entry),
                    question => questions.push(question),
                }
            }
            let written = self.write_backlog();
            if let Err(error) = &written
                && !self.is_failing
            {
                let cause = error.chain().nth(1).map(ToString::to_string).unwrap_or_default();
                complain(format!(
                    "{error}: {cause}. Nothing is lost: the session log has every call, \
                     to be booked later"
                ));
            }
            self.is_failing = written.is_err();
            for question in questions {
                match question {
                    Job::Spending(reach, answer) => drop(answer.send(self.spending(reach))),
                    Job::Flush(answer) => drop(answer.send(())),
                    Job::Book(_) => {}
                }
            }
        }
    }

    fn write_backlog(&mut self) -> Result<()> {
        let Some(last) = self.backlog.last() else { return Ok(()) };
        let is_mid_turn = match last {
            Posting::Record { record, .. } => !matches!(record.body, Body::TurnEnd(_)),
            _ => false,
        };
        let mut ledger = self.ledger.take().map_or_else(|| Ledger::open(&self.path), Ok)?;
        let mut write = || {
            let transaction =
                ledger.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            for entry in &self.backlog {
                match entry {
                    Posting::Record { session_id, record, log_length } => {
                        rows::book(&transaction, session_id, record)?;
                        rows::mark_booked(&transaction, session_id, *log_length)?;
                    }
                    Posting::Log { session_id, path, length, calls } => {
                        if path.exists()
                            && !rows::is_booked(&transaction, session_id, *length, *calls)?
                        {
                            rows::catch_up(&transaction, session_id, path)?;
                        }
                    }
                }
            }
            anyhow::Ok(transaction.commit()?)
        };
        write().with_context(|| format!("cannot write the ledger {}", self.path.display()))?;
        self.backlog.clear();
        // Closed between turns, so that a ledger which is deleted or rebuilt is found afresh.
        self.ledger = is_mid_turn.then_some(ledger);
        Ok(())
    }

    fn spending(&mut self, reach: BudgetReach) -> Result<Spending> {
        anyhow::ensure!(!self.is_failing, "the ledger {} cannot be written", self.path.display());
        let stores = match reach {
            BudgetReach::ThisProject => vec![self.project.store.clone()],
            BudgetReach::AllProjects => Store::all(self.project.home()),
        };
        Spending::read(&stores, |store| {
            if !self.checked.contains(store) {
                // One unreadable log is no reason to stop enforcing a budget.
                Ledger::catch_up(store).ok();
                self.checked.push(store.clone());
            }
        })
    }
}
