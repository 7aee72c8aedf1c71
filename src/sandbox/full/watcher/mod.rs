//! Hears each call that one command is stopped at, does what must come first, and lets it go on.
//!
//! This is accounting and not security: a program could change a path after it has been read. The
//! mounts and the namespaces are what confine it.

mod caller;
mod calls;
mod completions;
mod listener;
mod writes;

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Context, Result, ensure};
use rustix::io::Errno;
use tokio::runtime::Handle;

use super::network::Connections;
use super::passage::Passage;
use crate::checkpoints::{Notes, Unsaved};
use crate::gate::Opening;
use crate::sys::lock;
pub use caller::{Address, Caller};
use calls::{Call, FileCall};
pub use calls::{OPENING_CALLS, WATCHED_CALLS, WRITING_FLAGS};
use listener::{Listener, Stopped};
pub use writes::Writes;

pub struct Watcher {
    listener: Listener,
    /// This is the root of the command's view, once a process has shown it.
    root: OnceLock<OwnedFd>,
    writes: Mutex<Writes>,
    connections: Connections,
    notes: Arc<Mutex<Notes>>,
    passage: Arc<Passage>,
    runtime: Handle,
}

/// Why a call does not simply go on.
pub enum Hold {
    Fail(Errno),
    Unsaved(Unsaved),
    /// It is for this port of the machine.
    Port(u16),
}

impl From<Errno> for Hold {
    fn from(error: Errno) -> Self {
        Self::Fail(error)
    }
}

impl From<Unsaved> for Hold {
    fn from(unsaved: Unsaved) -> Self {
        Self::Unsaved(unsaved)
    }
}

impl Watcher {
    /// Starts a thread that lasts as long as any of the command's processes.
    pub fn start(
        listener: OwnedFd,
        writes: Writes,
        connections: Connections,
        notes: Arc<Mutex<Notes>>,
        passage: Arc<Passage>,
    ) -> Result<()> {
        let watcher = Arc::new(Self {
            listener: Listener::new(listener),
            root: OnceLock::new(),
            writes: writes.into(),
            connections,
            notes,
            passage,
            runtime: Handle::current(),
        });
        let own = Arc::downgrade(&watcher);
        lock(&watcher.notes).start(Box::new(move || {
            let watcher = own.upgrade().filter(|watcher| !watcher.listener.has_ended())?;
            Some(watcher.root.get().map(caller::open_files).unwrap_or_default())
        }));
        let thread = std::thread::Builder::new().name("watcher".into());
        thread.spawn(move || watcher.listen()).context("cannot start a thread")?;
        Ok(())
    }

    fn listen(self: Arc<Self>) {
        let _runtime = self.runtime.enter();
        loop {
            let completions = lock(&self.writes).completions();
            let Some(woken) = self.listener.wait(completions.as_deref()) else { break };
            if woken.has_completions {
                lock(&self.writes).take_completions();
            }
            if let Some(stopped) = woken.stopped {
                self.answer(stopped);
            }
        }
        self.passage.ended.cancel();
        lock(&self.notes).end();
    }

    fn answer(self: &Arc<Self>, stopped: Stopped) {
        match self.prepare_for(&stopped) {
            Ok(()) => self.listener.reply(&stopped, Ok(())),
            Err(Hold::Fail(error)) => self.listener.reply(&stopped, Err(error)),
            // The command's other processes go on while the user is asked.
            Err(Hold::Unsaved(unsaved)) => drop(tokio::spawn(self.clone().lose(stopped, unsaved))),
            Err(Hold::Port(port)) => {
                let watcher = self.clone();
                tokio::spawn(async move {
                    let bridged = watcher.connections.bridge(port).await;
                    watcher.listener.reply(&stopped, bridged);
                });
            }
        }
    }

    fn prepare_for(&self, stopped: &Stopped) -> Result<(), Hold> {
        let caller = Caller::new(stopped.thread, &self.root)?;
        match Call::of(stopped, &caller)? {
            Call::File(call) => lock(&self.writes).before(call, &caller),
            Call::Connect { socket, address } => {
                self.connections.before_connect(socket, &address, &caller)
            }
            Call::Bind(address) => self.connections.before_bind(&address, &caller),
            Call::Listen { socket } => {
                self.connections.before_listen(socket, &caller);
                Ok(())
            }
        }
    }

    async fn lose(self: Arc<Self>, stopped: Stopped, Unsaved { path, why }: Unsaved) {
        let heading = format!(
            "This command may be about to change or remove {}, which cannot be saved first: {why}. \
             Let it do that, and the same to any other such file?",
            lock(&self.writes).name_of(&path)
        );
        if self.passage.pass(Opening::Loss(path), heading).await.is_err() {
            return self.listener.reply(&stopped, Err(Errno::PERM));
        }
        tokio::task::spawn_blocking(move || {
            lock(&self.notes).allow_losses();
            self.answer(stopped);
        });
    }
}

/// Checks that a process which only opens `/dev/null` is heard, and can be looked into.
pub fn probe(listener: OwnedFd) -> Result<()> {
    let listener = Listener::new(listener);
    let root = OnceLock::new();
    let stopped = listener.wait(None).and_then(|woken| woken.stopped).context("none is heard")?;
    let caller = Caller::new(stopped.thread, &root)?;
    let Call::File(FileCall::Open { path, .. }) = Call::of(&stopped, &caller)? else {
        anyhow::bail!("another call is heard")
    };
    ensure!(path.path == std::path::Path::new("/dev/null"), "another path is heard");
    caller.descriptor(0)?;
    listener.reply(&stopped, Ok(()));
    Ok(())
}
