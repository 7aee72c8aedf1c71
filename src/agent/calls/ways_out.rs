//! The questions that confined commands have while they run. A job may have one at any time, so
//! they wait here for the session's agent.

use std::sync::{Arc, Mutex};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::admission::{Admission, PermissionQuestion};
use super::permissions::{BY_USER, Clearance, Permissions};
use crate::agent::halt::{Flow, unless_aborted};
use crate::agent::journal::Journal;
use crate::agent::live::Live;
use crate::agent::user::User;
use crate::config::ToolKind;
use crate::gate::{Access, Opening, Verdict};
use crate::sandbox::{Approver, Leave, WayOut};
use crate::sys::lock;

/// Where a session's commands, and its subagents', send their questions.
#[derive(Clone)]
pub struct WayOutSender {
    sender: UnboundedSender<WaitingWayOut>,
    live: Live,
}

pub struct WaysOut {
    pub sender: WayOutSender,
    receiver: UnboundedReceiver<WaitingWayOut>,
}

pub struct WaitingWayOut {
    way_out: WayOut,
    of: CommandApprover,
}

/// Stands for the session to one of its commands.
#[derive(Clone)]
pub struct CommandApprover {
    to: WayOutSender,
    permissions: Permissions,
    line: String,
    may_ask: bool,
    /// These are the rules and the answers that have let the command out.
    grounds: Arc<Mutex<Vec<String>>>,
}

impl WaysOut {
    pub fn new(live: &Live) -> Self {
        let (sender, receiver) = unbounded_channel();
        Self { sender: WayOutSender { sender, live: live.clone() }, receiver }
    }

    pub async fn next(&mut self) -> Option<WaitingWayOut> {
        self.receiver.recv().await
    }

    /// Puts to the user all that wait by now.
    pub async fn ask_all(&mut self, user: &mut User, journal: &mut Journal) -> Flow {
        while let Ok(waiting) = self.receiver.try_recv() {
            waiting.ask(user, journal).await?;
        }
        Ok(())
    }
}

impl WaitingWayOut {
    /// After an abort the command is told that there was no answer.
    pub async fn ask(self, user: &mut User, journal: &mut Journal) -> Flow {
        let Self { way_out: WayOut { opening, heading, needless, answer }, of } = self;
        let question = PermissionQuestion {
            permissions: &of.permissions,
            access: Access::Opening(&opening),
            heading,
            text: of.line.clone(),
            needless,
        };
        let leave = match unless_aborted(question.settle(user, journal).await)? {
            None | Some(None) => return Ok(()),
            Some(Some(Admission::Stopped(settled))) => Leave::Refused(settled.output.content.text),
            Some(Some(Admission::Granted { by })) => {
                of.add_ground(&opening, &by);
                if by == BY_USER { Leave::Once } else { Leave::ByRule }
            }
        };
        answer.send(leave).ok();
        Ok(())
    }
}

impl CommandApprover {
    pub fn new(to: &WayOutSender, permissions: &Permissions, line: &str) -> Self {
        Self {
            to: to.clone(),
            permissions: permissions.clone(),
            line: line.into(),
            may_ask: true,
            grounds: Arc::default(),
        }
    }

    /// Only the rules let the command out, since it may run while another question waits.
    pub fn without_questions(self) -> Self {
        Self { may_ask: false, ..self }
    }

    pub fn grounds(&self) -> Vec<String> {
        lock(&self.grounds).clone()
    }

    pub fn add_ground(&self, opening: &Opening, by: &str) {
        let ground = format!("{opening}: {by}");
        let mut grounds = lock(&self.grounds);
        if !grounds.contains(&ground) {
            grounds.push(ground);
        }
    }
}

impl Approver for CommandApprover {
    fn judge(&self, opening: &Opening) -> Verdict {
        let tool = ToolKind::Shell.tool();
        match self.permissions.judge(tool, Access::Opening(opening), None) {
            Clearance::Granted { by } => {
                self.add_ground(opening, &by);
                Verdict::Allow(by)
            }
            Clearance::NeedsApproval(rules) => Verdict::Ask(rules.unwrap_or_default()),
            Clearance::Denied { by, output } => Verdict::Deny { by, why: output.content.text },
        }
    }

    fn ask(&self, way_out: WayOut) {
        if self.may_ask {
            self.to.sender.send(WaitingWayOut { way_out, of: self.clone() }).ok();
        } else {
            let why = "A check asks no questions, so this needs a rule of the user's.";
            way_out.answer.send(Leave::Refused(why.into())).ok();
        }
    }

    fn tell(&self, text: String) {
        self.to.live.tell(text);
    }

    fn is_attended(&self) -> bool {
        self.may_ask && self.permissions.is_attended()
    }
}
