//! The host's socket, and who may connect to it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use tokio::net::{UnixListener, UnixStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::connection::Connection;
use crate::agent::Shared;
use crate::bus::{Bus, WeakRequester};
use crate::remote::{RunFolder, SocketFile};

/// Clients get this long to take the last events.
const PARTING_TIME: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);

pub struct Listener {
    file: SocketFile,
    connections: TaskTracker,
    closing: CancellationToken,
}

/// What each connection has of its host.
#[derive(Clone)]
pub struct Reception {
    pub bus: Bus,
    pub host: WeakRequester,
    pub root: PathBuf,
    pub can_be_joined: bool,
    pub closing: CancellationToken,
}

impl Listener {
    pub fn start(shared: &Shared) -> Result<Self> {
        let (listener, file) = RunFolder::of(&shared.settings.home).listen()?;
        listener.set_nonblocking(true)?;
        let reception = Reception {
            bus: shared.bus.clone(),
            host: shared.host.clone(),
            root: shared.settings.project.main_root.clone(),
            can_be_joined: shared.settings.front_end.goes_on,
            closing: CancellationToken::new(),
        };
        let closing = reception.closing.clone();
        let connections = TaskTracker::new();
        tokio::spawn(accept(UnixListener::from_std(listener)?, reception, connections.clone()));
        Ok(Self { file, connections, closing })
    }

    pub fn path(&self) -> &Path {
        &self.file.0
    }

    pub async fn close(self) {
        drop(self.file);
        self.closing.cancel();
        self.connections.close();
        tokio::time::timeout(PARTING_TIME, self.connections.wait()).await.ok();
    }
}

async fn accept(listener: UnixListener, reception: Reception, connections: TaskTracker) {
    while let Some(accepted) = reception.closing.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, _)) if is_the_user(&stream) => {
                // Whatever goes wrong ends that connection, and nothing else.
                connections.spawn(Connection::serve(stream, reception.clone()));
            }
            Ok(_) => {}
            // It has run out of descriptors, and would otherwise spin.
            Err(_) => tokio::time::sleep(PAUSE_AFTER_FAILURE).await,
        }
    }
}

/// A full sandbox hides the socket. A partial one cannot, so a process that is more restricted than
/// this one is turned away, as is one that cannot be looked at.
fn is_the_user(stream: &UnixStream) -> bool {
    let Ok(peer) = stream.peer_cred() else { return false };
    if peer.uid() != rustix::process::geteuid().as_raw() {
        return false;
    }
    let Some(own) = restrictions_of("self") else { return true };
    let theirs = peer.pid().and_then(|pid| restrictions_of(&pid.to_string()));
    theirs.is_some_and(|theirs| theirs.iter().zip(own).all(|(theirs, own)| *theirs <= own))
}

/// Returns whether a process is barred from gaining privileges, and how many filters it has.
fn restrictions_of(process: &str) -> Option<[u32; 2]> {
    let status = std::fs::read(format!("/proc/{process}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    Some(["NoNewPrivs:", "Seccomp_filters:"].map(|name| {
        let value = status.lines().find_map(|line| line.strip_prefix(name));
        value.and_then(|value| value.trim().parse().ok()).unwrap_or(0)
    }))
}
