//! What is fixed when a host starts, and when one of its sessions opens.

use std::sync::Arc;

use super::turn::ReplySchema;
use crate::config::{Config, Home, Limits};
use crate::log::parent_of;
use crate::project::Project;
use crate::setup::NamedAgent;

/// What the settings files and the command line have asked for.
pub struct Settings {
    pub home: Home,
    pub project: Project,
    pub config: Arc<Config>,
    /// This text is added to the system prompt.
    pub system: Option<String>,
    /// Someone is there to answer questions.
    pub attended: bool,
    pub front_end: FrontEnd,
}

/// What only some front ends ask of every turn.
#[derive(Default)]
pub struct FrontEnd {
    /// A turn ends after this many replies, even if the model has more to do.
    pub most_steps: Option<u32>,
    /// A turn's last reply must satisfy this.
    pub reply_schema: Option<Arc<ReplySchema>>,
    /// The front end is an editor, which is asked about its buffers before any edit is written.
    pub has_buffers: bool,
    /// The front end can ask only for a tool's permission, which its user may have it give unseen.
    pub stops_at_limits: bool,
    /// The sessions go on between prompts and without a terminal, and other workbenches can join
    /// them.
    pub goes_on: bool,
    /// The command line puts these on every session.
    pub limits: Limits,
}

impl FrontEnd {
    /// Says whether the end of a job starts a turn in this session.
    pub fn wakes(&self, session: &str) -> bool {
        self.goes_on && parent_of(session).is_none()
    }
}

pub struct SessionOptions {
    pub config: Arc<Config>,
    pub role: SessionRole,
    /// Questions wait for an answer. With nobody there, each is a denial.
    pub is_attended: bool,
    /// A person can be asked to let a turn go on past its budget, or round in circles.
    pub can_lift_limits: bool,
    pub has_buffers: bool,
    pub most_steps: Option<u32>,
    pub reply_schema: Option<Arc<ReplySchema>>,
}

pub enum SessionRole {
    Main,
    /// An unnamed subagent has no definition.
    Subagent(Option<NamedAgent>),
}

impl SessionOptions {
    pub fn new(settings: &Settings, role: SessionRole) -> Self {
        let front_end = &settings.front_end;
        let is_main = matches!(role, SessionRole::Main);
        Self {
            config: settings.config.clone(),
            role,
            is_attended: settings.attended,
            can_lift_limits: settings.attended && !front_end.stops_at_limits,
            has_buffers: front_end.has_buffers,
            most_steps: front_end.most_steps,
            // A subagent answers to its parent, and not to the script.
            reply_schema: front_end.reply_schema.clone().filter(|_| is_main),
        }
    }

    pub fn is_main(&self) -> bool {
        matches!(self.role, SessionRole::Main)
    }

    pub fn named_agent(&self) -> Option<&NamedAgent> {
        match &self.role {
            SessionRole::Main => None,
            SessionRole::Subagent(agent) => agent.as_ref(),
        }
    }
}
