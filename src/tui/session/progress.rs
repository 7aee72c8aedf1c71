//! How a session is getting on, in the few words and figures that the roster shows.

use std::time::Instant;

use crate::log::{CheckVerdict, Outcome, Remark, RemarkTopic, TranscriptEntry};
use crate::protocol::{Activity, Ask, Form, Status, Subject};
use crate::text::excerpt;
use crate::tui::look::{Role, Span};

const LONGEST_TEXT: usize = 400;

pub struct Progress {
    pub last_words: String,
    /// This is the end of what the model has last said in this turn.
    pub closing_words: String,
    pub last_outcome: Option<Outcome>,
    checks: Option<CheckVerdict>,
    /// This many lines were added and removed.
    pub lines: [usize; 2],

    /// The model last sent something then, and had sent this much of a tool call's arguments.
    pub last_output: (Instant, usize),
    /// These are the last reply's tool calls that have not ended.
    open_calls: Vec<String>,
}

impl Progress {
    pub fn new() -> Self {
        Self {
            last_words: String::new(),
            closing_words: String::new(),
            last_outcome: None,
            checks: None,
            lines: [0, 0],

            last_output: (Instant::now(), 0),
            open_calls: Vec::new(),
        }
    }

    pub fn apply(&mut self, entry: &TranscriptEntry) {
        match entry {
            TranscriptEntry::CallStarted(_) => self.last_output = (Instant::now(), 0),
            TranscriptEntry::Reply(reply) => {
                self.open_calls =
                    reply.tool_calls().map(|it| format!("{} {}", it.name, it.subject())).collect();
                let text = reply.text();
                let words = excerpt(&text, LONGEST_TEXT);
                if !words.is_empty() {
                    let end = &text
                        [text.floor_char_boundary(text.len().saturating_sub(2 * LONGEST_TEXT))..];
                    self.closing_words = excerpt(end, usize::MAX);
                    self.last_words = words;
                }
            }
            TranscriptEntry::LineStarted { command, .. } => {
                self.open_calls = vec![format!("!{}", excerpt(command, LONGEST_TEXT))]
            }
            TranscriptEntry::ToolEnded(_) if !self.open_calls.is_empty() => {
                self.open_calls.remove(0);
            }
            TranscriptEntry::Remark(Remark {
                topic: RemarkTopic::Checks { verdict, is_of_review: false },
                ..
            }) => self.checks = Some(*verdict),
            TranscriptEntry::Remark(Remark { topic: RemarkTopic::Update, .. }) => {
                self.checks = self.checks.and(Some(CheckVerdict::Stale))
            }
            TranscriptEntry::Changes(changes) if changes.checkpoint.is_change() => {
                self.checks = self.checks.and(Some(CheckVerdict::Stale))
            }
            TranscriptEntry::TurnEnded(end) => {
                self.closing_words.clear();
                self.last_outcome = Some(end.outcome.clone());
            }
            _ => {}
        }
    }

    /// Returns the session's state in a word or two, and what it is doing or last did.
    pub fn state(
        &self,
        status: &Status,
        waiting: Option<&Subject>,
        is_busy: bool,
    ) -> (Span, String) {
        let call = || self.open_calls.first().cloned().unwrap_or_default();
        let (role, state, doing) = match (waiting, &self.last_outcome) {
            (Some(Subject::Ask(Ask { form: Form::Permission(_), .. })), _) => {
                (Role::BorderWaiting, "needs you", call())
            }
            (Some(Subject::Ask(Ask { form: Form::Choice { .. }, text, .. })), _) => {
                (Role::BorderWaiting, "needs you", excerpt(text, 160))
            }
            (Some(Subject::Review(purpose, _)), _) => {
                (Role::BorderWaiting, "needs you", purpose.to_string().to_lowercase())
            }
            (Some(Subject::Ask(Ask { heading, .. })), _) => {
                (Role::BorderWaiting, "needs you", heading.to_lowercase())
            }
            _ if is_busy => {
                let doing = match status.activity {
                    Activity::CheckingOut => "checking out".into(),
                    Activity::Checking => "checks".into(),
                    Activity::Reading => "second reader".into(),
                    Activity::Committing => "committing".into(),
                    Activity::RunningHook => "a hook".into(),
                    Activity::SettingUp => "setting up".into(),
                    Activity::AwaitingServers => "waiting for servers".into(),
                    Activity::Retrying { .. } => "retrying".into(),
                    Activity::RunningTool => call(),
                    Activity::Writing { .. } => "restoring files".into(),
                    Activity::Calling | Activity::Idle => "thinking".into(),
                };
                (Role::Key, "working", doing)
            }
            _ if status.is_landed => (Role::Muted, "landed", String::new()),
            (_, None) => (Role::Muted, "ready", String::new()),
            (_, Some(Outcome::Ok)) => match self.checks {
                None => (Role::Success, "done", self.last_words.clone()),
                Some(CheckVerdict::Passed) => (Role::Success, "done", "checks passed".into()),
                Some(verdict) => (Role::Warning, "done", format!("checks {verdict}")),
            },
            (_, Some(Outcome::Aborted)) => (Role::Warning, "stopped", String::new()),
            (_, Some(Outcome::Interrupted)) => (Role::Warning, "interrupted", String::new()),
            (_, Some(Outcome::Error(why))) => (Role::Error, "failed", excerpt(why, LONGEST_TEXT)),
            (_, Some(other)) => (Role::Error, "failed", other.to_string().replace('_', " ")),
        };
        ((role, state.into()), doing)
    }

    pub fn tally(&self) -> String {
        format!("+{} −{}", self.lines[0], self.lines[1])
    }
}
