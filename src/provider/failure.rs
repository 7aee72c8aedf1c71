//! Names a failed call in the provider's own words, and says whether to try again.

use std::time::Duration;

use chrono::{DateTime, Utc};
use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::Value;

use super::refusals::{Objection, REFUSALS, search};
use crate::config::ApiKey;
use crate::secrets::Secrets;
use crate::text::excerpt;

const FIRST_BACK_OFF: Duration = Duration::from_millis(500);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(8);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(120);

const LONGEST_MESSAGE: usize = 680;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    Temporary,
    /// The provider has thrown out the model's own tool call, and another try may go better.
    BadCall,
    Key,
    Credit,
    Overflow,
    /// The provider's terms forbid the request.
    Policy,
    NotFound,
    Permanent,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub cause: FailureKind,
    pub message: String,
    pub retry_after: Option<Duration>,
    /// The model never started, so the call is known to have cost nothing.
    pub refused: bool,
    pub status: Option<u16>,
    pub(super) objection: Box<Objection>,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

impl Failure {
    pub fn new(cause: FailureKind, message: impl Into<String>) -> Self {
        Self {
            cause,
            message: message.into(),
            retry_after: None,
            refused: false,
            status: None,
            objection: Box::default(),
        }
    }

    pub fn refusal(cause: FailureKind, message: impl Into<String>) -> Self {
        Self { refused: true, ..Self::new(cause, message) }
    }

    /// A stop reason that means the reply failed.
    pub fn stopped(cause: FailureKind, reason: &str) -> Self {
        Self::new(cause, format!("the provider stopped with `{reason}`"))
    }

    pub fn from_response(status: StatusCode, headers: &HeaderMap, body: &str) -> Self {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let json = serde_json::from_str(body).unwrap_or(Value::Null);
        let failure = Self::of_error(Some(status.as_u16()), &json, body);
        let retry_after = wait_in_headers(header("retry-after-ms"), header("retry-after"))
            .or(failure.retry_after);
        let cause = match (failure.cause, header("x-should-retry")) {
            (FailureKind::Credit, _) if status == 402 && retry_after.is_some() => {
                FailureKind::Temporary
            }
            (FailureKind::Temporary, Some("false")) => FailureKind::Permanent,
            (FailureKind::Permanent | FailureKind::NotFound, Some("true")) => {
                FailureKind::Temporary
            }
            (cause, _) => cause,
        };
        let words = match header("location").filter(|_| status.is_redirection()) {
            Some(target) => format!(
                "redirected to {}, where crab will not send the key; \
                 change base_url if you trust it",
                target.split('?').next().unwrap_or(target)
            ),
            None => failure.message,
        };
        let message = format!("HTTP {}: {words}", status.as_u16());
        let refused = cause != FailureKind::BadCall;
        Self { cause, message, retry_after, refused, ..failure }
    }

    /// An error that arrives after the status 200.
    pub fn in_stream(frame: &Value) -> Self {
        let text = frame.get("error").unwrap_or(frame).to_string();
        let status = error_of(frame)["code"].as_u64().filter(|code| (400..600).contains(code));
        Self::of_error(status.map(|code| code as u16), frame, &text)
    }

    fn of_error(status: Option<u16>, json: &Value, body: &str) -> Self {
        let message = words(json, body);
        let param = error_of(json)["param"].as_str();
        let (cause, objection) = REFUSALS.read(status, &codes_in(json), param, &message);
        let retry_after = wait_in_body(json, &message);
        Self { status, retry_after, objection: objection.into(), ..Self::new(cause, message) }
    }

    /// A reply with the status 200 that is no event stream.
    pub fn not_a_stream(body: &str) -> Self {
        let json = serde_json::from_str(body).unwrap_or(Value::Null);
        if error_of(&json)["message"].is_string() || error_of(&json).is_string() {
            return Self::in_stream(&json);
        }
        let kind = if json.is_null() { "a page" } else { "plain JSON" };
        let problem = format!(
            "the server sent {kind}, not an event stream (check base_url and any proxy): {}",
            words(&Value::Null, body)
        );
        Self::new(FailureKind::Permanent, problem)
    }

    /// With its message masked, and only then cut to a line.
    pub fn fit_to_show(mut self, key: Option<&ApiKey>, secrets: &Secrets) -> Self {
        if let Some(key) = &key {
            Secrets::mask_echo(&key.secret, &mut self.message);
        }
        Self { message: excerpt(&secrets.mask(&self.message), LONGEST_MESSAGE), ..self }
    }

    /// How long to wait before the next attempt, if there should be one.
    pub fn delay(&self, retries_made: u8) -> Option<Duration> {
        let back_off = (FIRST_BACK_OFF * (1 << retries_made.min(8))).min(LONGEST_BACK_OFF);
        let delay = self.retry_after.unwrap_or(back_off);
        (matches!(self.cause, FailureKind::Temporary | FailureKind::BadCall)
            && delay <= LONGEST_RETRY_AFTER)
            .then_some(delay)
    }
}

/// Gemini wraps its error in an array, and Mistral does not wrap it at all.
fn error_of(body: &Value) -> &Value {
    let body = body.get(0).unwrap_or(body);
    body.get("error").filter(|error| !error.is_null()).unwrap_or(body)
}

fn codes_in(body: &Value) -> Vec<String> {
    let error = error_of(body);
    let places = [
        &error["code"],
        &error["type"],
        &error["status"],
        &error["details"]["error_code"],
        &error["innererror"]["code"],
    ];
    let given = places.into_iter().filter(|code| code.is_string() || code.is_number());
    let mut codes: Vec<String> =
        given.map(|code| code.to_string().trim_matches('"').into()).collect();
    // A gateway passes the upstream's error on as text.
    let upstream = error["metadata"]["raw"].as_str().and_then(|raw| serde_json::from_str(raw).ok());
    codes.extend(upstream.iter().flat_map(codes_in));
    codes
}

fn words(json: &Value, body: &str) -> String {
    let error = error_of(json);
    let message = [error, &error["message"], &error["detail"]].into_iter().find_map(Value::as_str);
    let words = match (message, error["metadata"]["raw"].as_str()) {
        (Some(message), Some(upstream)) => format!("{message}: {upstream}"),
        (Some(message), None) => message.into(),
        (None, _) if body.trim_start().starts_with('<') => without_markup(body),
        (None, _) if body.trim().is_empty() => "no reason given".into(),
        (None, _) => body.into(),
    };
    // It is cut later, once it has been masked.
    excerpt(&words, usize::MAX)
}

fn without_markup(html: &str) -> String {
    let is_code = |tag: &str| tag.starts_with("style") || tag.starts_with("script");
    let tagged = html.split('<').filter_map(|part| part.split_once('>'));
    tagged.filter(|(tag, _)| !is_code(tag)).flat_map(|(_, text)| [text, " "]).collect()
}

fn wait_in_headers(milliseconds: Option<&str>, header: Option<&str>) -> Option<Duration> {
    let date = |text: &str| {
        let until = DateTime::parse_from_rfc2822(text).ok()?.to_utc() - Utc::now();
        Some(until.to_std().unwrap_or_default())
    };
    (milliseconds.and_then(seconds).map(|delay| delay / 1_000))
        .or_else(|| header.and_then(|text| seconds(text).or_else(|| date(text))))
}

/// An error inside a stream has no headers, so its wait is in words: "try again in 1m2.5s".
fn wait_in_body(body: &Value, message: &str) -> Option<Duration> {
    let details = error_of(body)["details"].as_array().into_iter().flatten();
    let mut given = details.filter_map(|detail| detail["retryDelay"].as_str()?.strip_suffix('s'));
    given.find_map(seconds).or_else(|| {
        let pattern = concat!(
            r"(?:try again|retry) (?:in|after) ",
            r"(?:(\d+) ?h[a-z]* ?)?",
            r"(?:(\d+) ?m(?:inutes?)? ?)?",
            r"(?:([\d.]+) ?(?:(ms|millis)|s)[a-z]*|\.|$)",
        );
        let found = search(pattern, message)?;
        let part =
            |group| found.get(group).and_then(|it| seconds(str::from_utf8(it.as_bytes()).ok()?));
        let last = part(3).map(|wait| if found.get(4).is_some() { wait / 1_000 } else { wait });
        let parts = [
            part(1).map(|hours| hours.saturating_mul(3_600)),
            part(2).map(|minutes| minutes.saturating_mul(60)),
            last,
        ];
        parts.into_iter().flatten().reduce(Duration::saturating_add)
    })
}

fn seconds(text: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text.trim().parse().ok()?).ok()
}
