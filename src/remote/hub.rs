//! Stands for all other hosts to one workbench. It passes their events on, and takes each request
//! to the host that has its session. A session that nobody has is opened in this process: by the
//! workbench's own host or, if it is another project's, by a *guest* host for that project.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::future::OptionFuture;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};

use super::agents::{AgentRow, Survey};
use super::peer;
use super::sockets::RunFolder;
use super::wire::PROTOCOL;
use crate::bus::{Client, Requester, WeakRequester};
use crate::log::{self, Log};
use crate::project::{Project, Unseen};
use crate::protocol::{Control, Event, EventKind, HostOp, Op, Reply, Request, SessionId, Unsent};
use crate::sys::{FileWatch, create_private_folder};

/// A look wakes every host. On a small machine, the frame and the keys before it must go first.
const PAUSE: Duration = Duration::from_millis(20);

/// Starts a host with no session for another project.
pub type GuestOpener = Arc<dyn Fn(Project) -> Result<Client> + Send + Sync>;

/// Once this is dropped, the guests close their sessions unless they are detached. The news ends
/// when they have ended.
pub struct Hub(UnboundedSender<Order>);

pub enum News {
    /// The event is the session's `Opened`.
    Joined(Hosting, Box<Project>, Event),
    Event(Event),
    Surveyed(Vec<AgentRow>),
}

/// Where a session that a workbench shows is open.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hosting {
    Own,
    Guest,
    Elsewhere,
    /// Its host has closed it. It opens here when it is next used.
    Resting,
}

enum Order {
    Look,
    Pass(Request),
    TellGuests(HostOp),
}

/// A peer is known by its socket, and a guest by its project's root.
#[derive(Clone, PartialEq)]
pub(super) enum Source {
    Peer(PathBuf),
    Guest(PathBuf),
}

pub(super) enum Report {
    /// This session's events will come from there.
    Placed(Source, SessionId, Box<Project>),
    Event(Source, Event),
    HungUp {
        socket: PathBuf,
        is_worth_retrying: bool,
    },
    Surveyed(Survey),
}

struct Router {
    own: WeakRequester,
    project: Project,
    folder: RunFolder,
    opener: GuestOpener,
    news: UnboundedSender<News>,
    reports: UnboundedSender<Report>,
    watch: Option<FileWatch>,
    next_look: Option<Instant>,
    peers: HashMap<PathBuf, UnboundedSender<Request>>,
    guests: HashMap<PathBuf, Requester>,
    sources: HashMap<SessionId, Source>,
    projects: HashMap<SessionId, Project>,
    /// One survey runs at a time, and another may be due after it.
    surveys: u8,
    is_detached: bool,
}

impl Hub {
    /// It does nothing until it is told to look, or is given a request.
    pub fn start(
        own: WeakRequester,
        project: Project,
        opener: GuestOpener,
    ) -> (Self, UnboundedReceiver<News>) {
        let (orders, ordered) = unbounded_channel();
        let (news, heard) = unbounded_channel();
        let (reports, reported) = unbounded_channel();
        let router = Router {
            folder: RunFolder::of(project.home()),
            own,
            project,
            opener,
            news,
            reports,
            watch: None,
            next_look: None,
            peers: HashMap::new(),
            guests: HashMap::new(),
            sources: HashMap::new(),
            projects: HashMap::new(),
            surveys: 0,
            is_detached: false,
        };
        tokio::spawn(router.serve(ordered, reported));
        (Self(orders), heard)
    }

    /// Joins the hosts that are new, and lists all agents again.
    pub fn look(&self) {
        self.0.send(Order::Look).ok();
    }

    pub fn pass(&self, request: Request) {
        self.0.send(Order::Pass(request)).ok();
    }

    pub fn tell_guests(&self, op: HostOp) {
        self.0.send(Order::TellGuests(op)).ok();
    }
}

impl Router {
    async fn serve(
        mut self,
        mut orders: UnboundedReceiver<Order>,
        mut reports: UnboundedReceiver<Report>,
    ) {
        loop {
            tokio::select! {
                biased;
                order = orders.recv() => match order {
                    Some(order) => self.obey(order).await,
                    None => break,
                },
                Some(report) = reports.recv() => self.take(report).await,
                () = FileWatch::change_in(self.watch.as_ref()) => self.look().await,
                Some(()) = OptionFuture::from(self.next_look.map(sleep_until)) => self.look().await,
            }
        }
        self.peers.clear();
        self.watch = None;
        if !self.is_detached {
            self.guests.clear();
        }
        // Each guest and each connection has a sender too, until it has ended.
        self.reports = unbounded_channel().0;
        while reports.recv().await.is_some() {}
    }

    async fn obey(&mut self, order: Order) {
        match order {
            Order::Look => self.next_look = self.next_look.or(Some(Instant::now() + PAUSE)),
            Order::TellGuests(op) => {
                self.is_detached |= op == HostOp::Detach;
                for guest in self.guests.values() {
                    guest.send("", op.clone());
                }
            }
            Order::Pass(request) => {
                let id = request.id;
                let session = request.session.clone();
                if let Err(error) = self.route(request).await {
                    self.reply(id, session, Err(format!("{error:#}")));
                }
            }
        }
    }

    async fn take(&mut self, report: Report) {
        match report {
            Report::Placed(source, session, project) => {
                self.sources.insert(session.clone(), source);
                self.projects.insert(session, *project);
            }
            Report::Event(source, event) => self.pass_on(&source, event),
            Report::HungUp { socket, is_worth_retrying: true } => {
                self.peers.remove(&socket);
                self.look().await;
            }
            Report::HungUp { .. } => {}
            Report::Surveyed(Survey { rows, .. }) => {
                self.projects.extend(rows.iter().map(|row| (row.id.clone(), row.project.clone())));
                self.news.send(News::Surveyed(rows)).ok();
                if std::mem::take(&mut self.surveys) > 1 {
                    self.survey();
                }
            }
        }
    }

    fn pass_on(&mut self, source: &Source, event: Event) {
        let news = match (&event.session, &event.kind) {
            (None, _) | (_, EventKind::Reply { .. }) => News::Event(event),
            // Another host has opened it since.
            (Some(session), _) if self.sources.get(session) != Some(source) => return,
            (Some(session), EventKind::Opened { .. }) => {
                let is_guest = matches!(source, Source::Guest(_));
                let hosting = if is_guest { Hosting::Guest } else { Hosting::Elsewhere };
                News::Joined(hosting, self.project_of(session).into(), event)
            }
            (Some(session), EventKind::Closed { .. }) => {
                self.sources.remove(session);
                self.survey();
                News::Event(event)
            }
            _ => News::Event(event),
        };
        self.news.send(news).ok();
    }

    async fn look(&mut self) {
        self.next_look = None;
        let folder = self.folder.clone();
        let watch = self.watch.take();
        let list = move || {
            let watch = watch.or_else(|| {
                create_private_folder(&folder.0).ok()?;
                FileWatch::new(&[folder.0.canonicalize().ok()?.join("*")]).ok()
            });
            if let Some(watch) = &watch {
                watch.take_change();
            }
            (watch, folder.sockets())
        };
        let Ok((watch, sockets)) = spawn_blocking(list).await else { return };
        self.watch = watch;
        self.peers.retain(|socket, peer| sockets.contains(socket) || !peer.is_closed());
        for socket in sockets {
            if !self.peers.contains_key(&socket) {
                self.connect(socket);
            }
        }
        self.survey();
    }

    fn survey(&mut self) {
        self.surveys = self.surveys.saturating_add(1);
        if self.surveys == 1 {
            let home = self.project.home().clone();
            // The workbench's exit does not wait for this.
            let reports = self.reports.downgrade();
            spawn_blocking(move || {
                let survey = Survey::take(&home);
                reports.upgrade()?.send(Report::Surveyed(survey)).ok()
            });
        }
    }

    fn connect(&mut self, socket: PathBuf) {
        let peer = peer::connect(socket.clone(), self.project.home().clone(), self.reports.clone());
        self.peers.insert(socket, peer);
    }

    async fn route(&mut self, mut request: Request) -> Result<()> {
        let session = match &mut request.op {
            Op::Host(HostOp::Open(Some(session))) => session,
            _ => &mut request.session,
        };
        let project = self.project_of(session);
        let mut source = self.sources.get(session).cloned();
        if source.is_none() {
            let wanted = session.clone();
            let own_project = project.clone();
            if let Some((id, socket)) =
                spawn_blocking(move || find_holder(&wanted, &own_project)).await??
            {
                *session = id;
                source = Some(Source::Peer(socket));
            }
        }
        match source {
            Some(Source::Peer(socket)) => {
                if self.peers.get(&socket).is_none_or(UnboundedSender::is_closed) {
                    self.connect(socket.clone());
                }
                self.peers[&socket].send(request).ok().context("that session's crab has gone")?;
            }
            // Having been looked at is no reason to open it.
            None if request.op == Op::Control(Control::TakeUnsent) => {
                let session = request.session.clone();
                let texts = spawn_blocking(move || Unseen::take(&project.store, &session)).await?;
                self.reply(
                    request.id,
                    request.session,
                    Ok(Reply::Unsent(Unsent { texts, marks: None })),
                );
                self.survey();
            }
            None if project.main_root == self.project.main_root => {
                self.own.upgrade().context("crab is closing")?.pass(request);
            }
            _ => self.guest_for(project).await?.pass(request),
        }
        Ok(())
    }

    async fn guest_for(&mut self, project: Project) -> Result<Requester> {
        let root = project.main_root.clone();
        if let Some(guest) = self.guests.get(&root) {
            return Ok(guest.clone());
        }
        let opener = self.opener.clone();
        let own = project.clone();
        let opened = spawn_blocking(move || opener(own)).await?;
        let Client { requests, mut events, .. } =
            opened.with_context(|| format!("cannot work in {}", root.display()))?;
        let source = Source::Guest(root.clone());
        let reports = self.reports.clone();
        tokio::spawn(async move {
            while let Some(mut event) = events.next().await {
                match (&event.session, &mut event.kind) {
                    (Some(id), EventKind::Opened { .. }) => {
                        reports
                            .send(Report::Placed(
                                source.clone(),
                                id.clone(),
                                project.clone().into(),
                            ))
                            .ok();
                    }
                    (None, EventKind::Notice(it)) => {
                        it.text = format!("{}: {}", project.name(), it.text)
                    }
                    _ => {}
                }
                reports.send(Report::Event(source.clone(), event)).ok();
            }
        });
        self.guests.insert(root, requests.clone());
        Ok(requests)
    }

    fn project_of(&self, session: &str) -> Project {
        self.projects.get(session).unwrap_or(&self.project).clone()
    }

    fn reply(&self, request: u64, session: SessionId, reply: Result<Reply, String>) {
        let kind = EventKind::Reply { request, reply };
        self.news.send(News::Event(Event { session: Some(session), kind })).ok();
    }
}

/// Returns the session's whole id and its host's socket, if a host that can be joined has it.
fn find_holder(wanted: &str, project: &Project) -> Result<Option<(SessionId, PathBuf)>> {
    let Some(log) = log::find(project, Some(wanted)).ok().filter(|log| Log::is_held(&log.path))
    else {
        return Ok(None);
    };
    match RunFolder::of(project.home()).holder_of(&log.id) {
        Some(host) if host.hello.protocol != PROTOCOL => bail!(
            "another version of crab has that session, and is left to finish it; \
             `crab stop {}` ends that, and it can then go on here",
            log.id
        ),
        Some(host) if host.hello.is_joinable() => Ok(Some((log.id, host.socket))),
        _ => Ok(None),
    }
}
