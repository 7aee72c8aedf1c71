//! What a running call needs the pipeline to do for it: log, ask the user or the gate, or search.

use std::pin::pin;
use std::sync::Arc;

use anyhow::anyhow;
use futures::future::maybe_done;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::Pipeline;
use super::admission::Admission;
use crate::agent::halt::{Flow, Halt, unless_aborted};
use crate::agent::subagents::Delegator;
use crate::hook::Reaction;
use crate::log::Body;
use crate::protocol::{Answer, Ask};
use crate::tools::{Context, FurtherAccess, Inquiry, WebQuery};

pub enum Errand {
    /// A subagent's calls and changes are logged here too.
    Record(Body),
    Question(Inquiry),
    Access(FurtherAccess),
    Search(WebQuery),
}

pub struct Errands {
    sender: UnboundedSender<Errand>,
    receiver: UnboundedReceiver<Errand>,
}

impl Default for Errands {
    fn default() -> Self {
        let (sender, receiver) = unbounded_channel();
        Self { sender, receiver }
    }
}

impl Pipeline<'_> {
    /// Returns a context whose errands are run during [`Self::attending`].
    pub fn context(&self) -> Context {
        let mut context = self.toolbox.context();
        context.subagents = Some(Arc::new(Delegator {
            shared: self.shared.clone(),
            project: context.project.clone(),
            parent: self.live.session().clone(),
            errands: self.errands.sender.clone(),
            cancel: context.cancel.clone(),
        }));
        let errands = self.errands.sender.clone();
        context.ask_gate = Some(Arc::new(move |access| {
            errands.send(Errand::Access(access)).ok();
        }));
        let errands = self.errands.sender.clone();
        context.search_web = Some(Arc::new(move |query| {
            errands.send(Errand::Search(query)).ok();
        }));
        if self.options.is_attended {
            let errands = self.errands.sender.clone();
            context.ask_user = Some(Arc::new(move |inquiry| {
                errands.send(Errand::Question(inquiry)).ok();
            }));
        }
        context
    }

    /// Waits for the work, and runs its errands meanwhile. The work notices an abort by itself.
    pub async fn attending<T>(&mut self, work: impl Future<Output = T>) -> Flow<T> {
        let mut work = pin!(maybe_done(work));
        let result = loop {
            tokio::select! {
                biased;
                Some(errand) = self.errands.receiver.recv() => {
                    unless_aborted(self.run_errand(errand).await)?;
                }
                Some(waiting) = self.ways_out.next() => {
                    // The question may be a job's, and must not hold up a command that is running.
                    let mut asking = pin!(waiting.ask(self.user, self.journal));
                    tokio::select! {
                        asked = &mut asking => asked?,
                        () = &mut work => asking.await?,
                    }
                }
                () = &mut work => {}
            }
            if let Some(result) = work.as_mut().take_output() {
                break result;
            }
        };
        while let Ok(errand) = self.errands.receiver.try_recv() {
            unless_aborted(self.run_errand(errand).await)?;
        }
        Ok(result)
    }

    async fn run_errand(&mut self, errand: Errand) -> Flow {
        match errand {
            Errand::Record(body) => {
                if let Body::Changes(changes) = &body {
                    self.files.count_as_own(&changes.checkpoint);
                }
                self.journal.record(body)?;
            }
            Errand::Access(FurtherAccess { tool, action, stopped }) => {
                let output = match self.admit(tool, &*action, &Reaction::default()).await? {
                    Admission::Granted { .. } => None,
                    Admission::Stopped(settled) => Some(settled.output),
                };
                stopped.send(output).ok();
            }
            Errand::Search(WebQuery { query, answer }) => {
                let findings = match self.model.search(query, self.journal, self.user).await {
                    Err(Halt::NoReply { advice, .. }) => {
                        Err(anyhow!("the search failed: {advice}"))
                    }
                    searched => Ok(searched?),
                };
                answer.send(findings).ok();
            }
            Errand::Question(Inquiry { heading, text, form, answer }) => {
                let ask = Ask { heading, text, form };
                if let Answer::Text(given) = self.user.ask(ask, self.journal).await? {
                    answer.send(given).ok();
                }
            }
        }
        Ok(())
    }
}
