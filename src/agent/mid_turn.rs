//! Listens to the user during a turn: for an answer, or for a change that cannot wait.

use std::time::Duration;

use anyhow::Result;
use chrono::Utc;
use futures::FutureExt;
use rust_decimal::Decimal;
use tokio::sync::mpsc;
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
                Err(_) => match self.keep_warm_until_answered(id).await {
                    Ok((_, Some(answer))) => break Ok(Some(answer)),
                    Ok((cost, None)) => {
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

    /// The answer ends the call, so that it never has to wait. Also returns the call's cost, if it hit the cache.
    async fn keep_warm_until_answered(
        &mut self,
        id: u64,
    ) -> Result<(Option<Decimal>, Option<Answer>)> {
        let (turn, call) = (self.cancel.clone(), self.cancel.child_token());
        let mut commands = std::mem::replace(&mut self.commands, mpsc::unbounded_channel().1);
        let (mut answer, mut others) = (None, Vec::new());
        self.cancel = call.clone();
        let listening = call.run_until_cancelled(async {
            while let Some(command) = commands.recv().await {
                match command {
                    Command::Answer { question, answer: given } if question == id => {
                        answer = Some(given)
                    }
                    other => others.push(other),
                }
                if answer.is_some() {
                    break;
                }
            }
            call.cancel();
        });
        let (cost, _) = tokio::join!(self.keep_warm().inspect(|_| call.cancel()), listening);
        (self.cancel, self.commands) = (turn, commands);
        others.into_iter().for_each(|command| self.take_mid_turn(command));
        Ok((cost?, answer))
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
