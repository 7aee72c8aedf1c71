//! Finds out how far commands can be confined, and tells the model and the user.

use std::sync::atomic::Ordering;

use super::Turn;
use crate::agent::halt::Flow;
use crate::gate::Enforcement;
use crate::log::Topic;

const FULL: &str = "Commands run in a sandbox. They can write the project (only read it in plan \
    mode), temporary folders and private layers over package caches, but not .git. Of the home \
    folder they see only toolchains. They share a loopback of their own, and other hosts wait for \
    the user. Run a git command that writes by itself. For more, give bash a `readable` or \
    `writable` path, or as a last resort `unconfined`; each asks the user.";
const PARTIAL: &str = "Commands run in a sandbox, and can write only the project and temporary \
    folders. For more, give bash a `writable` path or `unconfined`; each asks the user.";
const NO_MORE: &str = "Commands no longer run in a sandbox.";

impl Turn<'_> {
    /// Starts the probe, which then runs beside whatever else comes before the first call.
    pub(super) fn start_probe(&self) {
        let sandbox = self.workplace.sandbox.clone();
        if !sandbox.is_probed() && self.permissions.gate().wants_sandbox() {
            tokio::task::spawn_blocking(move || sandbox.probe().is_ok());
        }
    }

    pub(super) async fn note_sandbox(&mut self) -> Flow {
        let sandbox = self.workplace.sandbox.clone();
        if self.permissions.gate().wants_sandbox() {
            if !sandbox.is_probed() {
                let own = sandbox.clone();
                self.live.off_thread(move || own.probe().is_ok()).await?;
            }
            if sandbox.probe().is_err()
                && !self.shared.told_of_sandbox.swap(true, Ordering::Relaxed)
            {
                self.live.warn(sandbox.shortfall(self.permissions.gate().is_forced()));
            }
        }
        let gate = self.permissions.gate();
        let summary = sandbox.summary(gate.enforcement).filter(|_| gate.has_sandbox());
        if let Some(summary) = summary {
            self.live.change(|status| status.sandbox = Some(summary.into()));
        }
        let text = match summary {
            Some(_) if gate.enforcement == Enforcement::Full => FULL,
            Some(_) => PARTIAL,
            None if self.journal.state.notes.contains_key(&Topic::Sandbox) => NO_MORE,
            None => return Ok(()),
        };
        Ok(self.journal.keep_model_told(Topic::Sandbox, text.into())?)
    }
}
