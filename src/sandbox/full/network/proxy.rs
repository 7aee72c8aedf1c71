//! One command's HTTP proxy, which is its way to other hosts.

use std::ffi::OsString;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use http::HeaderValue;
use reqwest::Url;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::relay::{self, LOCALHOST, Relay};
use super::routing::{Route, Router};
use crate::sandbox::full::Enclosure;
use crate::sandbox::full::passage::Passage;

const MAX_HEAD_BYTES: usize = 65_536;
const MOST_HEADERS: usize = 200;
const NOT_BY_PROXY: &str = "localhost,127.0.0.1,::1,0.0.0.0,.localhost";
/// These are about the connection to this proxy, and are not passed on.
const OWN_HEADERS: [&str; 4] =
    ["connection", "keep-alive", "proxy-authorization", "proxy-connection"];

pub struct Proxy {
    port: u16,
    _relay: Relay,
}

/// The start of a request.
struct Head {
    method: String,
    target: String,
    /// Each is a whole line, with its ending.
    headers: Vec<u8>,
    is_upgrade: bool,
    /// These bytes came after it.
    rest: Vec<u8>,
}

impl Proxy {
    pub fn open(enclosure: &Arc<Enclosure>, passage: &Arc<Passage>) -> Result<Self> {
        let listener = relay::listen_inside(enclosure, LOCALHOST[0], 0)?;
        let port = listener.local_addr()?.port();
        let router = Router {
            enclosure: enclosure.clone(),
            passage: passage.clone(),
            names: Arc::default(),
        };
        let relay = Relay::serve(vec![listener], move |client| serve(client, router.clone()));
        Ok(Self { port, _relay: relay })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn variables(&self) -> Vec<(OsString, OsString)> {
        let own = format!("http://127.0.0.1:{}", self.port);
        let mut variables = vec![("NODE_USE_ENV_PROXY".into(), "1".into())];
        for (name, value) in [
            ("http_proxy", &*own),
            ("https_proxy", &own),
            ("all_proxy", &own),
            ("no_proxy", NOT_BY_PROXY),
        ] {
            variables.push((name.into(), value.into()));
            variables.push((name.to_uppercase().into(), value.into()));
        }
        variables
    }
}

async fn serve(mut client: TcpStream, router: Router) -> Result<()> {
    let routed = async {
        let head = Head::read(&mut client).await?;
        anyhow::Ok((router.route(&head.origin()?).await?, head))
    };
    let (mut server, opening) = match routed.await {
        Err(error) => return fail(client, "502 Bad Gateway", &format!("{error:#}")).await,
        Ok((Route::Refused(why), _)) => return fail(client, "403 Forbidden", &why).await,
        Ok((Route::ToProxy(server, authorization), head)) => {
            (server, head.passed_on(&head.target, authorization))
        }
        Ok((Route::ToHost(server), head)) if head.is_tunnel() => {
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            (server, head.rest)
        }
        Ok((Route::ToHost(server), head)) => (server, head.passed_on(head.path(), None)),
    };
    server.write_all(&opening).await?;
    relay::join(client, server).await
}

async fn fail(mut client: TcpStream, status: &str, why: &str) -> Result<()> {
    let body = format!("crab's sandbox: {why}\n");
    let length = body.len();
    let reply =
        format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}");
    Ok(client.write_all(reply.as_bytes()).await?)
}

impl Head {
    async fn read(client: &mut TcpStream) -> Result<Self> {
        let mut bytes = Vec::with_capacity(4096);
        loop {
            ensure!(client.read_buf(&mut bytes).await? > 0, "the request has ended early");
            if let Some(head) = Self::parse(&bytes)? {
                return Ok(head);
            }
            ensure!(bytes.len() < MAX_HEAD_BYTES, "the request's headers are too long");
        }
    }

    /// Returns `None` if there is more of it to come.
    fn parse(bytes: &[u8]) -> Result<Option<Self>> {
        let mut room = [httparse::EMPTY_HEADER; MOST_HEADERS];
        let mut request = httparse::Request::new(&mut room);
        let httparse::Status::Complete(length) = request.parse(bytes)? else { return Ok(None) };
        let mut headers = Vec::new();
        for header in request.headers.iter() {
            if !OWN_HEADERS.iter().any(|own| header.name.eq_ignore_ascii_case(own)) {
                headers.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
            }
        }
        Ok(Some(Self {
            method: request.method.unwrap_or_default().into(),
            target: request.path.unwrap_or_default().into(),
            headers,
            is_upgrade: request.headers.iter().any(|it| it.name.eq_ignore_ascii_case("upgrade")),
            rest: bytes[length..].into(),
        }))
    }

    fn is_tunnel(&self) -> bool {
        self.method == "CONNECT"
    }

    /// Returns the address without its path.
    fn origin(&self) -> Result<Url> {
        let scheme = if self.is_tunnel() { "https://" } else { "" };
        let url = Url::parse(&format!("{scheme}{}", self.target)).context("it names no host")?;
        ensure!(self.is_tunnel() || url.scheme() == "http", "https needs a CONNECT");
        // A proxy further on must not be able to read another host out of it.
        let authority = self.target.trim_start_matches("http://").split('/').next();
        ensure!(!authority.unwrap_or_default().contains(['@', '\\', '#']), "its host is unclear");
        Ok(url.origin().ascii_serialization().parse()?)
    }

    fn path(&self) -> &str {
        let after_scheme = self.target.split_once("://").map_or("", |(_, rest)| rest);
        after_scheme.find('/').map_or("/", |start| &after_scheme[start..])
    }

    /// A plain connection is closed after one request, since the next may be for another host.
    fn passed_on(&self, target: &str, authorization: Option<HeaderValue>) -> Vec<u8> {
        let mut bytes = format!("{} {target} HTTP/1.1\r\n", self.method).into_bytes();
        bytes.extend(&self.headers);
        if let Some(authorization) = authorization {
            bytes.extend([b"Proxy-Authorization: ", authorization.as_bytes(), b"\r\n"].concat());
        }
        if self.is_upgrade {
            bytes.extend(b"Connection: upgrade, close\r\n");
        } else if !self.is_tunnel() {
            bytes.extend(b"Connection: close\r\n");
        }
        [&bytes[..], b"\r\n", &self.rest].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn head(text: &str) -> Head {
        Head::parse(text.as_bytes()).unwrap().unwrap()
    }

    #[test]
    fn a_request_is_passed_on_for_one_host_only() {
        let plain = head(
            "POST http://A.example:81/a?b HTTP/1.1\r\nHost: a\r\n\
             Proxy-Connection: keep-alive\r\n\r\nhi",
        );
        assert_eq!(plain.origin().unwrap().as_str(), "http://a.example:81/");
        assert_eq!(
            String::from_utf8(plain.passed_on(plain.path(), None)).unwrap(),
            "POST /a?b HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\nhi"
        );
        let tunnel = head("CONNECT [fd00::1]:22 HTTP/1.1\r\n\r\n");
        assert_eq!(tunnel.origin().unwrap().as_str(), "https://[fd00::1]:22/");
        for unclear in ["GET /a", "GET ftp://a.example/", r"CONNECT a.example\@b.example:443"] {
            assert!(head(&format!("{unclear} HTTP/1.1\r\n\r\n")).origin().is_err(), "{unclear}");
        }
        assert!(Head::parse(b"GET http://a.example/ HTTP/1.1\r\nHo").unwrap().is_none());
    }
}
