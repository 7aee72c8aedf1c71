//! The HTTP clients, which last as long as the process so that their connections do.

use std::error::Error as _;
use std::sync::OnceLock;
use std::time::Duration;

use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use reqwest::{Client, Url, redirect};

use super::failure::{Failure, FailureKind};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// There is a client for each mix of being local and of going round the proxy.
type Clients = [OnceLock<reqwest::Result<Client>>; 4];

pub fn http_client(url: &Url) -> Result<&'static Client, Failure> {
    static CLIENTS: Clients = [const { OnceLock::new() }; 4];
    client_among(&CLIENTS, url, builder)
}

/// Returns a client that leaves every redirect to its caller.
pub fn page_client(url: &Url) -> Result<&'static Client, Failure> {
    static CLIENTS: Clients = [const { OnceLock::new() }; 4];
    client_among(&CLIENTS, url, || builder().redirect(redirect::Policy::none()))
}

fn client_among(
    clients: &'static Clients,
    url: &Url,
    builder: fn() -> reqwest::ClientBuilder,
) -> Result<&'static Client, Failure> {
    let is_local = is_plain_and_local(url);
    let is_direct = bypasses_proxy(url);
    let builder = || if is_direct { builder().no_proxy() } else { builder() };
    let without_certificates = || builder().tls_certs_only([]).build();
    let client = clients[usize::from(is_local) * 2 + usize::from(is_direct)].get_or_init(|| {
        if is_local {
            // Reading the system's certificates would be a large part of starting.
            without_certificates()
        } else {
            // A machine that has none can still reach a model on its own network.
            builder().build().or_else(|_| without_certificates())
        }
    });
    client.as_ref().map_err(|error| {
        Failure::refusal(
            FailureKind::Permanent,
            format!("cannot set up HTTP: {}", root_cause(error)),
        )
    })
}

/// Words that name the proxy which a request to `url` goes through, if there is one.
pub fn by_way_of_proxy(url: &Url) -> String {
    let address = proxy_for(url)
        .and_then(|proxy| Some(proxy.uri().authority()?.as_str().rsplit('@').next()?.to_string()));
    address.map(|address| format!(" through the proxy {address}")).unwrap_or_default()
}

/// Returns the proxy that the environment has for this address.
pub fn proxy_for(url: &Url) -> Option<Intercept> {
    Matcher::from_env().intercept(&url.as_str().parse().ok()?).filter(|_| !bypasses_proxy(url))
}

/// reqwest knows neither a port in `NO_PROXY`, nor that `*` also stands for addresses.
fn bypasses_proxy(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    let with_port = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
    let lists = ["NO_PROXY", "no_proxy"].map(|name| std::env::var(name).unwrap_or_default());
    lists
        .iter()
        .flat_map(|list| list.split([',', ' ']))
        .any(|entry| ["*", host, &with_port].contains(&entry))
}

pub fn root_cause(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.last().map_or("the request failed".into(), ToString::to_string)
}

fn is_plain_and_local(url: &Url) -> bool {
    url.scheme() == "http" && matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"))
}

fn builder() -> reqwest::ClientBuilder {
    #[expect(deprecated, reason = "the alternative, aws-lc, adds minutes to every clean build")]
    rustls::crypto::ring::default_provider().install_default().ok();
    Client::builder()
        .user_agent(concat!("crab/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(redirect::Policy::custom(within_origin))
}

/// Only 307 and 308 keep a POST a POST.
fn within_origin(attempt: redirect::Attempt) -> redirect::Action {
    let same_origin = attempt.previous().iter().all(|url| url.origin() == attempt.url().origin());
    let keeps_method = matches!(attempt.status().as_u16(), 307 | 308);
    if same_origin && keeps_method && attempt.previous().len() < 5 {
        attempt.follow()
    } else {
        attempt.stop()
    }
}
