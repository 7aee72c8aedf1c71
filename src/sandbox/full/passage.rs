//! One command's ways out: what it has been let through, what it has been refused, and the wait
//! while the user is asked.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::blocks::{Block, Blocks};
use crate::gate::{Opening, Verdict};
use crate::sandbox::{Approver, Leave, WayOut};
use crate::sys::lock;

pub struct Passage {
    pub approver: Arc<dyn Approver>,
    pub blocks: Mutex<Blocks>,
    /// This is cancelled once the command has returned, if its processes go on.
    pub is_job: CancellationToken,
    /// This is cancelled once all of its processes have ended.
    pub ended: CancellationToken,
    /// It is held during a question, so that connections made at once bring one question.
    answers: tokio::sync::Mutex<Vec<(Opening, Leave)>>,
    /// This is the time spent on questions so far, and the start of the one that waits.
    waiting: Mutex<(Duration, Option<Instant>)>,
}

impl Passage {
    pub fn new(approver: Arc<dyn Approver>) -> Self {
        Self {
            approver,
            blocks: Mutex::default(),
            is_job: CancellationToken::new(),
            ended: CancellationToken::new(),
            answers: tokio::sync::Mutex::default(),
            waiting: Mutex::default(),
        }
    }

    /// Waits for leave. The error says why there is none, and the model is told that too.
    pub async fn pass(&self, opening: Opening, heading: String) -> Result<(), String> {
        let mut leave = self.by_rule(&opening).ok();
        if leave.is_none() {
            leave = Some(self.ask(&opening, heading).await);
        }
        let Some(Leave::Refused(why)) = leave else { return Ok(()) };
        self.block(Block::Refused(opening, why.clone()));
        Err(why)
    }

    pub fn block(&self, block: Block) {
        lock(&self.blocks).add(block);
    }

    pub fn time_spent_asking(&self) -> Duration {
        let (earlier, since) = *lock(&self.waiting);
        earlier + since.map(|since| since.elapsed()).unwrap_or_default()
    }

    /// Fails if the user must be asked, and then says whether an ask rule insists on that.
    fn by_rule(&self, opening: &Opening) -> Result<Leave, bool> {
        match self.approver.judge(opening) {
            Verdict::Allow(_) => Ok(Leave::ByRule),
            Verdict::Deny { why, .. } => Ok(Leave::Refused(why)),
            Verdict::Ask(rules) => Err(rules.is_empty()),
        }
    }

    async fn ask(&self, opening: &Opening, heading: String) -> Leave {
        let mut answers = self.answers.lock().await;
        // The answer to the last question may have made a rule.
        let is_insisted_on = match self.by_rule(opening) {
            Ok(leave) => return leave,
            Err(is_insisted_on) => is_insisted_on,
        };
        // One install reaches several hosts, and one removal may lose many files.
        let covers = |(asked, leave): &&(Opening, Leave)| match (asked, opening) {
            _ if asked == opening => true,
            (Opening::Host(_), Opening::Host(_)) => *leave == Leave::Once && !is_insisted_on,
            (Opening::Loss(_), Opening::Loss(_)) => true,
            _ => false,
        };
        if let Some((_, leave)) = answers.iter().find(covers) {
            return leave.clone();
        }
        let (answer, answered) = oneshot::channel();
        let needless = self.ended.clone();
        lock(&self.waiting).1 = Some(Instant::now());
        self.approver.ask(WayOut { opening: opening.clone(), heading, needless, answer });
        let leave = answered.await.unwrap_or(Leave::Refused("The user gave no answer.".into()));
        let waited = self.time_spent_asking();
        *lock(&self.waiting) = (waited, None);
        answers.push((opening.clone(), leave.clone()));
        leave
    }
}
