//! Sending the prompt, and what waits in the queue while the agent works.

use std::time::Instant;

use tokio_util::sync::CancellationToken;

use super::Workbench;
use crate::agent::{Command, MAX_PROMPT_BYTES, Prompt};
use crate::config::Mode;
use crate::message::Stop;
use crate::session::{Body, Outcome};
use crate::tui::actions::Action;
use crate::tui::panes::{Outgoing, as_prose};
use crate::workspace::as_command;

/// A turn, a restore or a shell line: something that Esc aborts.
pub struct Turn {
    pub cancel: CancellationToken,
    pub started: Instant,
    /// What was typed, until the log has it.
    pub unlogged: Option<String>,
    went_well: bool,
    has_answered: bool,
    pub last_output: Instant,
    /// How much of a tool call's arguments has streamed.
    pub argument_bytes: usize,
}

impl Workbench {
    pub(super) fn send(&mut self) {
        // What a folded paste starts with is never a command.
        let (typed, text) = (self.prompt.editor.text().to_string(), self.prompt.editor.unfolded());
        let outgoing = if text.len() > MAX_PROMPT_BYTES {
            return self.refuse_as_too_long();
        } else if self.prompt.editor.before_cursor().ends_with('\\') {
            self.prompt.act(Action::DeleteLeft);
            return self.prompt.act(Action::Newline);
        } else if typed.is_empty() && self.has_plan {
            return self.pick_start_of_work();
        } else if typed.trim_start_matches('!').trim().is_empty() {
            return self.conversation.text.follow();
        } else if typed.starts_with('!') {
            Outgoing::Shell(text[1..].trim().into())
        } else if let Some((name, argument)) = as_command(&typed).and(as_command(&text)) {
            if let Some(action) = Action::for_command(name) {
                self.prompt.take();
                return self.run_command(action, argument);
            }
            let custom = self.custom_commands.iter().find(|command| command.name == name);
            match custom.map(|command| command.expand(argument)) {
                Some(Ok(prompt)) => Outgoing::Prompt(prompt),
                Some(Err(error)) => return self.complain(&error),
                None => {
                    return self.flash = Some(format!(
                        "there is no /{name}; see /help, or start with a space to send it as text"
                    ));
                }
            }
        } else {
            Outgoing::Prompt(text)
        };
        if self.status.profile.is_none() && matches!(outgoing, Outgoing::Prompt(_)) {
            return self.open_connect(None);
        }
        self.prompt.take();
        self.prompt.is_in_normal_mode = false;
        self.enqueue(outgoing);
    }

    pub(super) fn enqueue(&mut self, outgoing: Outgoing) {
        self.conversation.text.follow();
        self.prompt.queue.push_back(outgoing);
        if self.turn.is_none() {
            self.send_next();
        }
    }

    /// Keeps the agent told whether anything is waiting for its next step.
    pub(super) fn ask_to_yield(&mut self) {
        let is_wanted = !self.prompt.queue.is_empty();
        if std::mem::replace(&mut self.has_asked_to_yield, is_wanted) != is_wanted {
            self.command(Command::Yield(is_wanted));
        }
    }

    pub(super) fn follow_turn(&mut self, body: &Body) {
        let Some(turn) = &mut self.turn else { return };
        match body {
            Body::User(_) => turn.unlogged = None,
            Body::Shell(line) => {
                (turn.unlogged, turn.went_well) = (None, line.outcome != Outcome::Aborted)
            }
            Body::CallStart(_) => (turn.last_output, turn.argument_bytes) = (Instant::now(), 0),
            Body::TurnEnd(end) => {
                turn.went_well = end.outcome == Outcome::Ok;
                turn.has_answered = end.stop == Some(Stop::EndTurn);
            }
            _ => {}
        }
    }

    pub(super) fn finish_turn(&mut self) {
        match self.turn.take() {
            Some(turn) if turn.went_well && !turn.cancel.is_cancelled() => {
                self.send_next();
                if turn.has_answered && self.turn.is_none() && self.mode == Mode::Plan {
                    self.offer_plan();
                }
            }
            Some(turn) => self.prompt.give_back(turn.unlogged),
            None => {}
        }
    }

    pub(super) fn start_turn(&mut self, prompt: Option<String>) {
        let typed = prompt.clone().map(Prompt::typed);
        self.start_work(prompt.as_deref().map(as_prose), |cancel| Command::Turn {
            prompt: typed,
            cancel,
        });
    }

    pub(super) fn start_work(
        &mut self,
        unlogged: Option<String>,
        command: impl FnOnce(CancellationToken) -> Command,
    ) {
        let (cancel, now) = (CancellationToken::new(), Instant::now());
        self.has_plan = false;
        self.ask_to_yield();
        self.command(command(cancel.clone()));
        self.turn = Some(Turn {
            cancel,
            started: now,
            unlogged,
            went_well: false,
            has_answered: false,
            last_output: now,
            argument_bytes: 0,
        });
    }

    /// Prompts in a row go as one.
    fn send_next(&mut self) {
        let queue = &mut self.prompt.queue;
        match queue.pop_front() {
            Some(Outgoing::Prompt(mut text)) => {
                while let Some(next) =
                    queue.pop_front_if(|next| matches!(next, Outgoing::Prompt(_)))
                {
                    text.extend(["\n\n", &next.as_typed()]);
                }
                self.start_turn(Some(text));
            }
            Some(Outgoing::Shell(line)) => {
                self.conversation.start_users_line(&line);
                self.start_work(Some(format!("!{line}")), |cancel| Command::Shell { line, cancel });
            }
            None if self.status.has_yielded => self.start_turn(None),
            None => {}
        }
    }
}
