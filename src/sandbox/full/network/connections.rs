//! What one command connects to and listens on, other than through its proxy.

use std::collections::HashMap;
use std::net::{SocketAddr, TcpListener as PlainListener};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::Result;
use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::net::SocketType;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_blocking;

use super::Proxy;
use super::loopback::machine_listens_on;
use super::relay::{self, LOCALHOST, Relay};
use super::routing::ask_for_port;
use crate::gate::Opening;
use crate::sandbox::full::Enclosure;
use crate::sandbox::full::blocks::Block;
use crate::sandbox::full::passage::Passage;
use crate::sandbox::full::watcher::{Address, Caller, Hold};
use crate::sys::lock;

const NAME_SERVER: u16 = 53;
/// A server that has gone again by then was a test's.
const TIME_TO_STAY: Duration = Duration::from_millis(300);
/// No more than this many ports of one job are offered to the user's browser at once.
const MOST_OFFERED: usize = 5;

pub struct Connections {
    enclosure: Arc<Enclosure>,
    passage: Arc<Passage>,
    /// With the machine's own network, there is none.
    proxy: Option<Proxy>,
    /// The user has opened these paths, with any socket in them.
    opened: Vec<PathBuf>,
    listened_on: Mutex<Vec<u16>>,
    /// These lead from the enclosure to the machine, by their ports.
    bridges: Mutex<HashMap<u16, Arc<Relay>>>,
    /// These lead from the machine to the command's servers, by the servers' ports.
    offers: Arc<Mutex<HashMap<u16, Relay>>>,
}

impl Connections {
    pub fn new(
        enclosure: &Arc<Enclosure>,
        passage: &Arc<Passage>,
        proxy: Option<Proxy>,
        opened: Vec<PathBuf>,
    ) -> Self {
        Self {
            enclosure: enclosure.clone(),
            passage: passage.clone(),
            proxy,
            opened,
            listened_on: Mutex::default(),
            bridges: Mutex::default(),
            offers: Arc::default(),
        }
    }

    pub fn before_connect(&self, socket: i32, to: &Address, caller: &Caller) -> Result<(), Hold> {
        match to {
            Address::Internet(address) => self.before_internet(socket, *address, caller),
            Address::File(path) => {
                let Some(target) = caller.locate(path, true)? else { return Ok(()) };
                let is_open = lock(&self.enclosure.loopback.own_sockets).contains(&target.path)
                    || self.opened.iter().any(|opened| target.path.starts_with(opened));
                // A socket that the view masks looks like a device.
                if is_open
                    || !matches!(target.kind(), Some(FileType::Socket | FileType::CharacterDevice))
                {
                    return Ok(());
                }
                self.passage.block(Block::Socket(target.path));
                Err(Errno::CONNREFUSED.into())
            }
            Address::Other => Ok(()),
        }
    }

    pub fn before_bind(&self, address: &Address, caller: &Caller) -> Result<(), Hold> {
        if let Address::File(path) = address
            && let Some(target) = caller.locate(path, false)?.filter(|it| it.found.is_none())
        {
            lock(&self.enclosure.loopback.own_sockets).insert(target.path);
        }
        Ok(())
    }

    pub fn before_listen(&self, socket: i32, caller: &Caller) {
        let address = caller.descriptor(socket).map(|it| PlainListener::from(it).local_addr());
        let Ok(Ok(address)) = address else { return };
        let port = address.port();
        if port == 0 || self.proxy.is_none() {
            return;
        }
        lock(&self.listened_on).push(port);
        lock(&self.enclosure.loopback.own_ports).push(port);
        if self.passage.approver.is_attended() {
            let offer =
                Offer { enclosure: self.enclosure.clone(), passage: self.passage.clone(), port };
            let offering = offer.make(Arc::downgrade(&self.offers));
            tokio::spawn(self.passage.ended.clone().run_until_cancelled_owned(offering));
        }
    }

    /// Leads the enclosure's port to the machine's, if the command may have that.
    pub async fn bridge(&self, port: u16) -> Result<(), Errno> {
        ask_for_port(&self.passage, port).await.map_err(|_| Errno::CONNREFUSED)?;
        let enclosure = self.enclosure.clone();
        let open = move || {
            let mut bridges = lock(&enclosure.loopback.bridges);
            let bridge = bridges.get(&port).and_then(Weak::upgrade).unwrap_or_else(|| {
                let listen = |host| relay::listen_inside(&enclosure, host, port).ok();
                let listeners = LOCALHOST.into_iter().filter_map(listen).collect();
                Arc::new(Relay::serve(listeners, move |inside| async move {
                    relay::join(inside, relay::connect_to_machine(port).await?).await
                }))
            });
            bridges.insert(port, Arc::downgrade(&bridge));
            bridge
        };
        let bridge = spawn_blocking(open).await.map_err(|_| Errno::CONNREFUSED)?;
        lock(&self.bridges).insert(port, bridge);
        Ok(())
    }

    fn before_internet(&self, socket: i32, to: SocketAddr, caller: &Caller) -> Result<(), Hold> {
        let Some(proxy) = &self.proxy else { return Ok(()) };
        let port = to.port();
        let is_stream = || {
            let kind = caller.descriptor(socket).and_then(rustix::net::sockopt::socket_type);
            kind == Ok(SocketType::STREAM)
        };
        let is_local = to.ip().is_loopback() || to.ip().is_unspecified();
        if port == NAME_SERVER || (!is_local && is_stream()) {
            self.passage.block(Block::Direct(to));
            return Ok(());
        }
        let is_inside = port == proxy.port()
            || self.enclosure.loopback.is_own_port(port)
            || lock(&self.bridges).contains_key(&port);
        if is_local && !is_inside && is_stream() && machine_listens_on(port) {
            return Err(Hold::Port(port));
        }
        Ok(())
    }
}

impl Drop for Connections {
    fn drop(&mut self) {
        let mut own_ports = lock(&self.enclosure.loopback.own_ports);
        for port in lock(&self.listened_on).iter() {
            if let Some(at) = own_ports.iter().position(|own| own == port) {
                own_ports.swap_remove(at);
            }
        }
    }
}

/// A job's server, which the user may want to see. They are asked only once something connects.
#[derive(Clone)]
struct Offer {
    enclosure: Arc<Enclosure>,
    passage: Arc<Passage>,
    port: u16,
}

impl Offer {
    async fn make(self, offers: Weak<Mutex<HashMap<u16, Relay>>>) -> Result<()> {
        self.passage.is_job.cancelled().await;
        tokio::time::sleep(TIME_TO_STAY).await;
        spawn_blocking(move || {
            let Some(offers) = offers.upgrade() else { return Ok(()) };
            let mut offers = lock(&offers);
            offers.retain(|&port, _| relay::is_taken_inside(&self.enclosure, port));
            if offers.len() < MOST_OFFERED
                && !offers.contains_key(&self.port)
                && relay::is_taken_inside(&self.enclosure, self.port)
            {
                offers.insert(self.port, self.listen()?);
            }
            Ok(())
        })
        .await?
    }

    /// It has the server's own port if that is free, since pages link to themselves by it.
    fn listen(&self) -> Result<Relay> {
        let port = self.port;
        let wanted = if machine_listens_on(port) { 0 } else { port };
        let bind = |port: u16| PlainListener::bind((LOCALHOST[0], port));
        let listener = bind(wanted).or_else(|_| bind(0))?;
        listener.set_nonblocking(true)?;
        let outside = listener.local_addr()?.port();
        self.passage.approver.tell(format!(
            "a job serves port {port} in the sandbox; visit http://localhost:{outside} to open it"
        ));
        let offer = self.clone();
        let listeners = vec![TcpListener::from_std(listener)?];
        Ok(Relay::serve(listeners, move |visitor| offer.clone().admit(visitor)))
    }

    async fn admit(self, visitor: TcpStream) -> Result<()> {
        let port = self.port;
        let visited = &self.enclosure.loopback.visited_ports;
        if !lock(visited).contains(&port) {
            let heading =
                format!("Open this job's port {port} to your browser, and to this machine?");
            self.passage.pass(Opening::Visit(port), heading).await.map_err(anyhow::Error::msg)?;
            lock(visited).insert(port);
        }
        relay::join(visitor, relay::connect_inside(&self.enclosure, port).await?).await
    }
}
