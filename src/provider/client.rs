//! The HTTP clients, which last as long as the process so that their connections do.

use std::error::Error as _;
use std::sync::OnceLock;
use std::time::Duration;

use reqwest::{Client, Url, redirect};

use super::{Cause, Failure};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub fn http_client(url: &Url) -> Result<&'static Client, Failure> {
    static LOCAL: OnceLock<reqwest::Result<Client>> = OnceLock::new();
    static REMOTE: OnceLock<reqwest::Result<Client>> = OnceLock::new();
    let without_certificates = || builder().tls_certs_only([]).build();
    // Reading the system's certificates would be a large part of starting.
    let client = if is_plain_and_local(url) {
        LOCAL.get_or_init(without_certificates)
    } else {
        // A machine that has none can still reach a model on its own network.
        REMOTE.get_or_init(|| builder().build().or_else(|_| without_certificates()))
    };
    client.as_ref().map_err(|error| {
        Failure::refusal(Cause::Permanent, format!("cannot set up HTTP: {}", root_cause(error)))
    })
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
