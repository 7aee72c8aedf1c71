//! Server-sent events from eventsource-client, over reqwest.

use bytes::Bytes;
use eventsource_client::{Client, ClientBuilder, Error, ReconnectOptions, SSE};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, future};
use http::HeaderMap;
use launchdarkly_sdk_transport::{ByteStream, HttpTransport, ResponseFuture, TransportError};
use reqwest::Url;
use sync_wrapper::{SyncFuture, SyncStream};

use super::client::{by_way_of_proxy, http_client, root_cause};
use super::failure::{Failure, FailureKind};
use super::lines::{LineFilter, MAX_PAGE_BYTES};

pub enum Frame {
    Headers(Vec<(String, String)>),
    Data(String),
}

pub type Frames = BoxStream<'static, Result<Frame, Failure>>;

/// Posts `body` once. Retrying is the agent's job, because each attempt is logged.
pub fn post(url: Url, headers: HeaderMap, body: String) -> Frames {
    events(&shown(&url), body, Transport { url, headers })
}

fn events(url: &str, body: String, transport: impl HttpTransport) -> Frames {
    let builder = match ClientBuilder::for_url(url) {
        Ok(builder) => builder,
        Err(error) => return stream::iter([Err(unwrap_failure(error))]).boxed(),
    };
    let client = builder
        .method("POST".into())
        .body(body)
        .reconnect(ReconnectOptions::reconnect(false).build())
        .redirect_limit(0)
        .build_with_transport(transport);
    let frames = client.stream().filter_map(|event| {
        future::ready(match event {
            Ok(SSE::Event(event)) => Some(Ok(Frame::Data(event.data))),
            Ok(SSE::Connected(connection)) => {
                let response = connection.response();
                let pair =
                    |name: &str| Some((name.into(), response.get_header_value(name).ok()??.into()));
                Some(Ok(Frame::Headers(
                    response.get_header_keys().into_iter().filter_map(pair).collect(),
                )))
            }
            // Whether the reply is whole is for the wire's own end marker to say.
            Ok(SSE::Comment(_)) | Err(Error::Eof | Error::UnexpectedEof) => None,
            Err(error) => Some(Err(unwrap_failure(error))),
        })
    });
    frames.boxed()
}

pub async fn get(url: Url, headers: HeaderMap, limit: usize) -> Result<String, Failure> {
    let response = send(http_client(&url)?.get(url.clone()).headers(headers), &url).await?;
    Ok(read_up_to(response, limit).await)
}

/// A URL without the parts that may hold a key.
pub fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

#[derive(Clone)]
struct Transport {
    url: Url,
    headers: HeaderMap,
}

impl HttpTransport for Transport {
    fn request(&self, request: http::Request<Option<Bytes>>) -> ResponseFuture {
        let Self { url, headers } = self.clone();
        let respond = async move {
            let (head, body) = request.into_parts();
            let request =
                http_client(&url)?.post(url.clone()).headers(head.headers).headers(headers);
            let response = send(request.body(body.unwrap_or_default()), &url).await?;
            let headers = response.headers().clone();
            let body: ByteStream = Box::pin(SyncStream::new(filtered(response)));
            let mut response = http::Response::new(body);
            *response.headers_mut() = headers;
            Ok::<_, Failure>(response)
        };
        Box::pin(SyncFuture::new(async { respond.await.map_err(TransportError::new) }))
    }
}

fn filtered(response: reqwest::Response) -> impl Stream<Item = Result<Bytes, TransportError>> {
    stream::unfold(Some((response, LineFilter::default())), |state| async {
        let (mut response, mut filter) = state?;
        let (lines, more) = match response.chunk().await {
            Ok(Some(chunk)) => (filter.push(&chunk), true),
            Ok(None) => (filter.finish(), false),
            Err(error) => {
                let problem = format!("the connection was cut: {}", root_cause(&error));
                (Err(Failure::new(FailureKind::Temporary, problem)), false)
            }
        };
        let state = (more && lines.is_ok()).then_some((response, filter));
        Some((lines.map(Bytes::from).map_err(TransportError::new), state))
    })
}

async fn send(request: reqwest::RequestBuilder, url: &Url) -> Result<reqwest::Response, Failure> {
    let response = request.send().await.map_err(|error| {
        let url = shown(url) + &by_way_of_proxy(url);
        let cause = root_cause(&error);
        if !error.is_connect() {
            return Failure::new(FailureKind::Temporary, format!("no reply from {url}: {cause}"));
        }
        let advice = "check that the server is running and that base_url is right";
        let kind = if cause.contains("certificate") {
            FailureKind::Permanent
        } else {
            FailureKind::Temporary
        };
        Failure::refusal(kind, format!("cannot connect to {url}: {cause}; {advice}"))
    })?;
    if response.status().is_success() {
        return Ok(response);
    }
    let status = response.status();
    let headers = response.headers().clone();
    let mut failure =
        Failure::from_response(status, &headers, &read_up_to(response, MAX_PAGE_BYTES).await);
    // These may well be the proxy's own words.
    if matches!(status.as_u16(), 403 | 407 | 502..=504) {
        failure.message = failure.message.replacen(':', &format!("{}:", by_way_of_proxy(url)), 1);
    }
    Err(failure)
}

async fn read_up_to(mut response: reqwest::Response, limit: usize) -> String {
    let mut body = Vec::new();
    while body.len() < limit
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    String::from_utf8_lossy(&body).into_owned()
}

fn unwrap_failure(error: Error) -> Failure {
    let own = match &error {
        Error::Transport(error) => error.inner().downcast_ref().cloned(),
        _ => None,
    };
    own.unwrap_or_else(|| {
        Failure::new(FailureKind::Permanent, format!("unreadable stream: {error}"))
    })
}

/// The events in lines that have already been received and filtered.
#[cfg(test)]
pub fn replay(lines: Vec<Result<String, Failure>>) -> Frames {
    #[derive(Clone)]
    struct Received(Vec<Result<String, Failure>>);

    impl HttpTransport for Received {
        fn request(&self, _: http::Request<Option<Bytes>>) -> ResponseFuture {
            let chunks =
                self.0.clone().into_iter().map(|l| l.map(Bytes::from).map_err(TransportError::new));
            Box::pin(future::ok(http::Response::new(Box::pin(stream::iter(chunks)) as ByteStream)))
        }
    }
    events("http://replay", String::new(), Received(lines))
}
