//! Listens to the user during a turn: for an answer, or for a change that cannot wait.

use std::time::Duration;

use anyhow::Result;
use chrono::Utc;
use rust_decimal::Decimal;
use tokio::time::timeout;

use super::{Agent, Answer, Command, Question, Subject};

impl Agent {
    /// `None` if the turn is aborted first.
    pub(super) async fn ask(&mut self, subject: Subject) -> Result<Option<Answer>> {
        self.questions_asked += 1;
        let id = self.questions_asked;
        self.bus.status(|status| status.question = Some(Question { id, subject }.into()));
        let mut spent_on_warmth = Some(Decimal::ZERO);
        let answer = loop {
            let refresh_at = spent_on_warmth.and_then(|spent| self.keep_warm_time(spent));
            let refresh_in = refresh_at.map(|at| (at - Utc::now()).to_std().unwrap_or_default());
            let command = self.cancel.run_until_cancelled(self.commands.recv());
            match timeout(refresh_in.unwrap_or(Duration::MAX), command).await.map(Option::flatten) {
                Ok(Some(Command::Answer { question, answer })) if question == id => {
                    break Ok(Some(answer));
                }
                Ok(Some(other)) => self.take_mid_turn(other),
                Ok(None) => {
                    self.cancel.cancel();
                    break Ok(None);
                }
                // One that fails or misses is the last of this wait.
                Err(_) => match self.keep_warm().await {
                    Ok(cost) => {
                        spent_on_warmth =
                            spent_on_warmth.zip(cost).map(|(spent, cost)| spent + cost)
                    }
                    Err(log_failure) => break Err(log_failure),
                },
            }
        };
        self.bus.status(|status| status.question = None);
        answer
    }

    pub(super) fn take_waiting_commands(&mut self) {
        while let Ok(command) = self.commands.try_recv() {
            self.take_mid_turn(command);
        }
    }

    /// A change of mode or rules applies at once, and an answer that comes too late is dropped.
    pub(super) fn take_mid_turn(&mut self, command: Command) {
        match command {
            Command::SetMode(mode) => self.gate.mode = mode,
            Command::AddRule(permission) => {
                let added = self.add_rule(permission);
                self.report(added);
            }
            Command::RemoveRule(permission) => {
                let removed = self.remove_rule(&permission);
                self.report(removed);
            }
            Command::Yield(is_wanted) => self.should_yield = is_wanted,
            Command::Answer { .. } => {}
            other => self.deferred.push_back(other),
        }
    }
}
