//! What the host does with stored sessions: forking, deleting and importing them.

use anyhow::{Result, anyhow};
use uuid::Uuid;

use super::{Host, Next};
use crate::agent::{Settings, Shared};
use crate::bus::Responder;
use crate::config::Peer;
use crate::import::{self, ImportRequest};
use crate::pricing::Table;
use crate::project::{Project, SavedPrompts, SecretFiles};
use crate::protocol::{Reply, SessionId};
use crate::{history, log};

impl Host {
    /// The copy is then opened like the session that has asked for it.
    pub(super) fn fork(
        &mut self,
        parent: SessionId,
        before: Option<Uuid>,
        like: SessionId,
        responder: Responder,
    ) {
        let project = self.shared.settings.project.clone();
        self.background.spawn_blocking(move || match copy_log(&project, &parent, before) {
            Ok(session) => Next::Open { session, like, responder },
            Err(error) => Next::reply(responder, Err(error)),
        });
    }

    pub(super) async fn delete(&mut self, id: SessionId, responder: Responder) {
        if self.sessions.is_busy(&id) {
            responder.reply(Err(anyhow!("that session is working; abort it first")));
            return;
        }
        self.sessions.close(&id);
        let log = self.sessions.stored_log(&id).await;
        let project = self.shared.settings.project.clone();
        self.change_off_thread(responder, move || {
            let deleted = history::delete(&project, &log?)?;
            Ok(Reply::Deleted { account: deleted.describe(), typed: deleted.typed })
        });
    }
}

pub fn import(shared: &Shared, session: &str) -> Result<Reply> {
    let Settings { home, project, config, .. } = &shared.settings;
    let publisher = shared.bus.publisher(session);
    let (prices, _) = &Table::load(home, config);
    let secrets = &shared.secrets;
    SecretFiles::new(project).read_all(secrets);
    let request = ImportRequest { project, home, config, prices, secrets, peers: &Peer::ALL };
    publisher.tell("importing; the sessions join the list as they are read");
    let account = import::import(&request, |_, _| {})?;
    for warning in account.warnings() {
        publisher.warn(warning);
    }
    publisher.tell(account.lines().join("\n"));
    Ok(Reply::Done)
}

pub fn offer_import(shared: &Shared, session: &str) -> Result<Reply> {
    if let Some(offer) = import::offer(&shared.settings.project, &shared.settings.home) {
        shared.bus.publisher(session).tell(offer);
    }
    Ok(Reply::Done)
}

pub fn save_prompts(
    shared: &Shared,
    mut prompts: SavedPrompts,
    draft_at_start: &str,
) -> Result<()> {
    for text in prompts.history.iter_mut().chain([&mut prompts.draft]) {
        *text = shared.secrets.mask(text);
    }
    prompts.save(&shared.settings.project, draft_at_start)
}

/// A fork of a task's session is in that task, unless the task has gone.
fn copy_log(project: &Project, parent: &str, before: Option<Uuid>) -> Result<SessionId> {
    let log = log::find(project, Some(parent))?.path;
    let in_task = log::task_of(&log).and_then(|task| Some((task.project(project).ok()?, task)));
    let (own, task) = in_task.unzip();
    log::fork(&log, before, &own.as_ref().unwrap_or(project).work_tree, task.as_ref())
}
