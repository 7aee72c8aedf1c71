//! Gets leave for a connection that a command wants of its proxy, and makes it.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use http::HeaderValue;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::SocksV5;
use hyper_util::client::proxy::matcher::Intercept;
use reqwest::Url;
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::OnceCell;
use tower_service::Service;

use super::relay::{self, LOCALHOST};
use crate::gate::Opening;
use crate::provider::proxy_for;
use crate::sandbox::full::Enclosure;
use crate::sandbox::full::blocks::Block;
use crate::sandbox::full::passage::Passage;
use crate::sys::lock;

const NAME_LIFETIME: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Router {
    pub enclosure: Arc<Enclosure>,
    pub passage: Arc<Passage>,
    pub names: Arc<Names>,
}

/// The addresses that one command's hosts have had lately. An installer opens hundreds of
/// connections at once, and a resolver may stall under as many lookups.
#[derive(Default)]
pub struct Names(Mutex<HashMap<String, (Instant, Lookup)>>);

type Lookup = Arc<OnceCell<Vec<IpAddr>>>;

impl Names {
    async fn addresses_of(&self, host: &str) -> Result<Vec<IpAddr>> {
        let lookup = {
            let mut known = lock(&self.0);
            known.retain(|_, (asked, _)| asked.elapsed() < NAME_LIFETIME);
            known.entry(host.into()).or_insert((Instant::now(), Lookup::default())).1.clone()
        };
        let look_up = async || {
            anyhow::Ok(lookup_host((host, 0)).await?.map(|it| it.ip().to_canonical()).collect())
        };
        lookup.get_or_try_init(look_up).await.cloned()
    }
}

pub enum Route {
    ToHost(TcpStream),
    /// It leads to the HTTP proxy that crab was given, which may want this authorization.
    ToProxy(TcpStream, Option<HeaderValue>),
    /// With the reason.
    Refused(String),
}

pub async fn ask_for_port(passage: &Passage, port: u16) -> Result<(), String> {
    let heading = format!("Let this command connect to port {port} of this machine?");
    passage.pass(Opening::Port(port), heading).await
}

impl Router {
    /// No name is looked up before there is leave, since a lookup can carry data out.
    pub async fn route(&self, url: &Url) -> Result<Route> {
        let host = url.host_str().context("the address has no host")?;
        let port = url.port_or_known_default().context("the address has no port")?;
        let mut literal =
            host.trim_matches(['[', ']']).parse().ok().map(|it: IpAddr| it.to_canonical());
        if host == "localhost" || literal.is_some_and(|address| address.is_unspecified()) {
            literal = Some(LOCALHOST[0]);
        }
        if literal.is_some_and(|it| it.is_loopback()) && self.enclosure.loopback.is_own_port(port) {
            return Ok(Route::ToHost(relay::connect_inside(&self.enclosure, port).await?));
        }
        let leave = match literal {
            Some(address) if LOCALHOST.contains(&address) => {
                match ask_for_port(&self.passage, port).await {
                    Ok(()) => return Ok(Route::ToHost(relay::connect_to_machine(port).await?)),
                    refused => refused,
                }
            }
            Some(address) if is_private(address) || is_near(address) => {
                self.ask_for_private(host, (address, port).into()).await
            }
            _ => {
                let heading = format!(
                    "Let this command connect to {}? A yes covers the other public hosts that it \
                     goes on to, and a rule only this one.",
                    url.authority()
                );
                self.passage.pass(Opening::Host(url.clone()), heading).await
            }
        };
        match (leave, proxy_for(url), literal) {
            (Err(why), ..) => Ok(Route::Refused(why)),
            (_, Some(proxy), _) => through(&proxy, url).await,
            (_, _, Some(address)) => Ok(Route::ToHost(connect((address, port).into()).await?)),
            _ => self.by_name(url, host, port).await,
        }
    }

    /// Whoever owns a name chooses its address, so leave for the name covers no private one.
    async fn by_name(&self, url: &Url, host: &str, port: u16) -> Result<Route> {
        let mut outcome = Err(anyhow!("{host} has no address"));
        for address in self.names.addresses_of(host).await? {
            let plain = SocketAddr::new(address, port);
            if is_near(plain.ip()) {
                let why = format!("It leads to {}, which no name is let through to.", plain.ip());
                self.passage.block(Block::Refused(Opening::Host(url.clone()), why.clone()));
                return Ok(Route::Refused(why));
            }
            if is_private(plain.ip())
                && let Err(why) = self.ask_for_private(host, plain).await
            {
                return Ok(Route::Refused(why));
            }
            outcome = connect(plain).await.map(Route::ToHost);
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    async fn ask_for_private(&self, host: &str, address: SocketAddr) -> Result<(), String> {
        let heading =
            format!("{host} is on a private network. Let this command connect to {address}?");
        self.passage.pass(Opening::PrivateAddress(address), heading).await
    }
}

async fn connect(address: SocketAddr) -> Result<TcpStream> {
    let connecting = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address));
    Ok(connecting.await.with_context(|| format!("{address} does not answer"))??)
}

async fn through(proxy: &Intercept, url: &Url) -> Result<Route> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    match proxy.uri().scheme_str().unwrap_or_default() {
        "http" => {
            let stream = connector.call(proxy.uri().clone()).await?.into_inner();
            Ok(Route::ToProxy(stream, proxy.basic_auth().cloned()))
        }
        "socks5" | "socks5h" => {
            let mut socks = SocksV5::new(proxy.uri().clone(), connector);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.into(), password.into());
            }
            Ok(Route::ToHost(socks.call(url.as_str().parse()?).await?.into_inner()))
        }
        other => {
            bail!("confined commands can go through an http or a socks5 proxy, but not {other}")
        }
    }
}

/// Says whether the address is one of this machine's, or on its link, as a cloud's metadata is.
fn is_near(address: IpAddr) -> bool {
    let is_on_link = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    is_on_link || address.is_loopback() || UdpSocket::bind((address, 0)).is_ok()
}

fn is_private(address: IpAddr) -> bool {
    match address {
        // The second range is for carriers, and private networks such as Tailscale's use it.
        IpAddr::V4(address) => {
            address.is_private() || matches!(address.octets(), [100, 64..128, ..])
        }
        IpAddr::V6(address) => address.is_unique_local(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_public_address_is_covered_by_leave_for_a_name() {
        for (address, near, private) in [
            ("127.0.0.9", true, false),
            ("::1", true, false),
            ("169.254.1.1", true, false),
            ("fe80::1", true, false),
            ("10.9.8.7", false, true),
            ("100.100.1.1", false, true),
            ("fd12::1", false, true),
            ("198.51.100.7", false, false),
        ] {
            let address = address.parse().unwrap();
            assert_eq!((is_near(address), is_private(address)), (near, private), "{address}");
        }
    }
}
