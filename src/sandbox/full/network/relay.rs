//! Passes connections between the enclosure's network and the machine's.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::sandbox::full::Enclosure;

pub const LOCALHOST: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
const BACKLOG: u32 = 1024;
/// When crab has run out of descriptors, it waits this long for some to be closed.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(50);

/// Dropping it closes its listeners and all of their connections.
pub struct Relay {
    _stop: DropGuard,
}

impl Relay {
    pub fn serve<F: Future<Output = Result<()>> + Send + 'static>(
        listeners: Vec<TcpListener>,
        take: impl Fn(TcpStream) -> F + Send + Sync + 'static,
    ) -> Self {
        let stop = CancellationToken::new();
        let take = Arc::new(take);
        for listener in listeners {
            let take = take.clone();
            let own_stop = stop.clone();
            tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
                loop {
                    match listener.accept().await {
                        Ok((stream, _)) => {
                            tokio::spawn(own_stop.clone().run_until_cancelled_owned(take(stream)));
                        }
                        Err(_) => tokio::time::sleep(PAUSE_AFTER_FAILURE).await,
                    }
                }
            }));
        }
        Self { _stop: stop.drop_guard() }
    }
}

pub async fn join(mut one: TcpStream, mut other: TcpStream) -> Result<()> {
    one.set_nodelay(true)?;
    other.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut one, &mut other).await?;
    Ok(())
}

pub fn listen_inside(enclosure: &Enclosure, host: IpAddr, port: u16) -> Result<TcpListener> {
    let socket = enclosure.socket(host.is_ipv6())?;
    socket.set_reuseaddr(true)?;
    socket.bind((host, port).into())?;
    Ok(socket.listen(BACKLOG)?)
}

/// Says whether something in the enclosure listens on the port, without disturbing it.
pub fn is_taken_inside(enclosure: &Enclosure, port: u16) -> bool {
    LOCALHOST.into_iter().any(|host| {
        let Ok(socket) = enclosure.socket(host.is_ipv6()) else { return false };
        let bound = socket.set_reuseaddr(true).and_then(|()| socket.bind((host, port).into()));
        bound.is_err_and(|error| error.kind() == std::io::ErrorKind::AddrInUse)
    })
}

pub async fn connect_inside(enclosure: &Arc<Enclosure>, port: u16) -> Result<TcpStream> {
    let mut connected = None;
    for host in LOCALHOST {
        if connected.is_none() {
            let enclosure = enclosure.clone();
            let socket = tokio::task::spawn_blocking(move || enclosure.socket(host.is_ipv6()));
            connected = socket.await??.connect((host, port).into()).await.ok();
        }
    }
    connected.with_context(|| format!("nothing in the sandbox listens on port {port}"))
}

pub async fn connect_to_machine(port: u16) -> Result<TcpStream> {
    Ok(TcpStream::connect(&LOCALHOST.map(|host| (host, port).into())[..]).await?)
}
