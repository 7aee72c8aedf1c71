//! A connection to a host in another process.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{SinkExt, StreamExt};
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::spawn_blocking;
use tokio_util::codec::{FramedRead, FramedWrite, LinesCodec};

use super::hub::{Report, Source};
use super::wire::{FromHost, Greeting, Hello, PROTOCOL};
use super::{joining, sockets};
use crate::bus::Snapshot;
use crate::config::Home;
use crate::project::Project;
use crate::protocol::{Event, EventKind, Level, Notice, Request, RequestId, SessionId};
use crate::sys::lock;

const GONE: &str = "the crab that had this session has gone";
/// A connection that has lasted this long was sound, so it is made again if it breaks.
const SOUND_AFTER: Duration = Duration::from_secs(5);
/// A longer line is read on another thread.
const LONG_LINE: usize = 100_000;

struct Peer {
    socket: PathBuf,
    home: Home,
    reports: UnboundedSender<Report>,
    joined: Mutex<HashSet<SessionId>>,
    unanswered: Mutex<HashMap<RequestId, SessionId>>,
}

/// The connection lasts until the sender is dropped, or the host goes. Each request gets a reply.
pub fn connect(
    socket: PathBuf,
    home: Home,
    reports: UnboundedSender<Report>,
) -> UnboundedSender<Request> {
    let (requests, mut requested) = unbounded_channel();
    let peer =
        Peer { socket, home, reports, joined: Mutex::default(), unanswered: Mutex::default() };
    tokio::spawn(async move {
        let started = Instant::now();
        peer.talk(&mut requested).await.ok();
        requested.close();
        while let Ok(Request { id, session, .. }) = requested.try_recv() {
            lock(&peer.unanswered).insert(id, session);
        }
        for (request, session) in lock(&peer.unanswered).drain() {
            peer.report(session, EventKind::Reply { request, reply: Err(GONE.into()) });
        }
        for session in lock(&peer.joined).drain() {
            peer.report(session, EventKind::Closed { problem: Some(GONE.into()) });
        }
        let is_worth_retrying = started.elapsed() > SOUND_AFTER;
        peer.reports.send(Report::HungUp { socket: peer.socket, is_worth_retrying }).ok();
    });
    requests
}

impl Peer {
    async fn talk(&self, requests: &mut UnboundedReceiver<Request>) -> Result<()> {
        let socket = self.socket.clone();
        let stream = spawn_blocking(move || sockets::connect(&socket)).await??;
        stream.set_nonblocking(true)?;
        let (reader, writer) = UnixStream::from_std(stream)?.into_split();
        // Each goes on while the other waits, or two full buffers would hold up both ends.
        tokio::select! {
            read = self.read(FramedRead::new(reader, LinesCodec::new())) => read,
            written = self.write(FramedWrite::new(writer, LinesCodec::new()), requests) => written,
        }
    }

    async fn write(
        &self,
        mut lines: FramedWrite<OwnedWriteHalf, LinesCodec>,
        requests: &mut UnboundedReceiver<Request>,
    ) -> Result<()> {
        lines.send(serde_json::to_string(&Greeting::Join { protocol: PROTOCOL })?).await?;
        while let Some(request) = requests.recv().await {
            lock(&self.unanswered).insert(request.id, request.session.clone());
            lines.send(serde_json::to_string(&request)?).await?;
        }
        Ok(())
    }

    async fn read(&self, mut lines: FramedRead<OwnedReadHalf, LinesCodec>) -> Result<()> {
        let hello: Hello = parse(lines.next().await.context(GONE)??).await?;
        ensure!(hello.is_joinable(), "it cannot be joined");
        let home = self.home.clone();
        let project = spawn_blocking(move || Project::rooted_at(&hello.root, &home)).await?;
        while let Some(line) = lines.next().await {
            match parse(line?).await? {
                FromHost::Joined(session, snapshot) => {
                    if let Err(error) = self.join(&session, snapshot, &project).await {
                        let text = format!("cannot join the session {session}: {error:#}");
                        let kind = EventKind::Notice(Notice { level: Level::Error, text });
                        self.reports
                            .send(Report::Event(self.source(), Event { session: None, kind }))
                            .ok();
                    }
                }
                FromHost::Event(Event { session: Some(session), kind }) => {
                    match &kind {
                        EventKind::Reply { request, .. } => {
                            drop(lock(&self.unanswered).remove(request))
                        }
                        EventKind::Closed { .. } => drop(lock(&self.joined).remove(&session)),
                        _ => {}
                    }
                    self.report(session, kind);
                }
                FromHost::Event(_) => {}
            }
        }
        Ok(())
    }

    /// The end of the log is shown before the rest is read, as it is when a session is resumed.
    async fn join(&self, session: &str, snapshot: Snapshot, project: &Project) -> Result<()> {
        let last = snapshot.last_record;
        let log = project.log_of(session);
        let events = spawn_blocking(move || joining::opening(&log, snapshot)).await??;
        lock(&self.joined).insert(session.into());
        self.reports
            .send(Report::Placed(self.source(), session.into(), project.clone().into()))
            .ok();
        for kind in events {
            self.report(session.into(), kind);
        }
        let log = project.log_of(session);
        self.report(session.into(), spawn_blocking(move || joining::replayed(&log, last)).await??);
        Ok(())
    }

    fn report(&self, session: SessionId, kind: EventKind) {
        self.reports
            .send(Report::Event(self.source(), Event { session: Some(session), kind }))
            .ok();
    }

    fn source(&self) -> Source {
        Source::Peer(self.socket.clone())
    }
}

async fn parse<T: DeserializeOwned + Send + 'static>(line: String) -> Result<T> {
    if line.len() < LONG_LINE {
        return Ok(serde_json::from_str(&line)?);
    }
    Ok(spawn_blocking(move || serde_json::from_str(&line)).await??)
}
