//! Names a failed call in the provider's own words, and says whether to try again.

use std::time::Duration;

use chrono::{DateTime, Utc};
use http::{HeaderMap, StatusCode};
use serde_json::Value;

use crate::config::{Key, Secrets};
use crate::text::excerpt;

const FIRST_BACK_OFF: Duration = Duration::from_millis(500);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(8);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(120);

const LONGEST_MESSAGE: usize = 680;
const OUT_OF_CREDIT: [&str; 10] = [
    "insufficient_quota",
    "credit_balance_exhausted",
    "spend_limit",
    "spend limit",
    "credit balance is too low",
    "billing_error",
    "exceeded_current_quota_error",
    "arrearage",
    "insufficient balance",
    "available credits",
];
const OUT_OF_CREDIT_CODES: [&str; 2] = ["1113", "1308"];
const OVERFLOW: [&str; 15] = [
    "prompt is too long",
    "prompt too long",
    "prompt exceeds max length",
    "exceeds the context",
    "context_length_exceeded",
    "context_window_exceeded",
    "maximum context length",
    "input token count",
    "maximum prompt length is",
    "reduce the length of the messages",
    "exceeded model token limit",
    "range of input length should be",
    "exceeds the available context size",
    "greater than the context length",
    "longer than the context length",
];
const RATE_LIMIT: [&str; 3] = ["rate limit", "rate_limit", "too many requests"];
const BAD_KEY: [&str; 4] =
    ["authentication_error", "invalid_api_key", "valid api key", "api key not valid"];
const BAD_REQUEST: [&str; 4] =
    ["invalid_request", "invalid_prompt", "not_found", "permission_error"];
const IMAGES: [&str; 3] = ["image", "vision", "multimodal"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Temporary,
    Key,
    Credit,
    Overflow,
    /// Signed reasoning no longer matches what precedes it.
    StaleReasoning,
    Images,
    Permanent,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub cause: Cause,
    pub message: String,
    pub retry_after: Option<Duration>,
    /// The model never started, so the call is known to have cost nothing.
    pub refused: bool,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

impl Failure {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, message: message.into(), retry_after: None, refused: false }
    }

    pub fn refusal(cause: Cause, message: impl Into<String>) -> Self {
        Self { refused: true, ..Self::new(cause, message) }
    }

    /// A stop reason that means the reply failed.
    pub fn stopped(cause: Cause, reason: &str) -> Self {
        Self::new(cause, format!("the provider stopped with `{reason}`"))
    }

    pub fn from_response(status: StatusCode, headers: &HeaderMap, body: &str) -> Self {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let json = serde_json::from_str(body).unwrap_or(Value::Null);
        let retry_after = retry_after(header("retry-after-ms"), header("retry-after"), &json);
        let cause = match (classify(Some(status.as_u16()), &json, body), header("x-should-retry")) {
            (Cause::Credit, _) if status == 402 && retry_after.is_some() => Cause::Temporary,
            (Cause::Temporary, Some("false")) => Cause::Permanent,
            (Cause::Permanent, Some("true")) => Cause::Temporary,
            (cause, _) => cause,
        };
        let words = match header("location").filter(|_| status.is_redirection()) {
            Some(target) => format!(
                "redirected to {}, where crab will not send the key; change base_url if you trust it",
                target.split('?').next().unwrap_or(target)
            ),
            None => words(&json, body),
        };
        Self { retry_after, ..Self::refusal(cause, format!("HTTP {}: {words}", status.as_u16())) }
    }

    /// An error that arrives after the status 200.
    pub fn in_stream(frame: &Value) -> Self {
        let text = frame.get("error").unwrap_or(frame).to_string();
        let status = error_of(frame)["code"].as_u64().filter(|code| (400..600).contains(code));
        let cause = classify(status.map(|code| code as u16), frame, &text);
        Self::new(cause, words(frame, &text))
    }

    /// A reply with the status 200 that is no event stream.
    pub fn not_a_stream(body: &str) -> Self {
        let json = serde_json::from_str(body).unwrap_or(Value::Null);
        if error_of(&json)["message"].is_string() || error_of(&json).is_string() {
            return Self::in_stream(&json);
        }
        let kind = if json.is_null() { "a page" } else { "plain JSON" };
        let said = ["/choices/0/message/content", "/content/0/text", "/output/0/content/0/text"];
        let said = said.iter().find_map(|at| json.pointer(at)?.as_str()).unwrap_or(body);
        let problem = format!(
            "the server sent {kind}, not an event stream (check base_url and any proxy): {}",
            words(&Value::Null, said)
        );
        Self::new(Cause::Permanent, problem)
    }

    /// With its message masked, and only then cut to a line.
    pub fn fit_to_show(mut self, key: Option<&Key>, secrets: &Secrets) -> Self {
        key.inspect(|key| Secrets::mask_echo(&key.secret, &mut self.message));
        Self { message: excerpt(&secrets.mask(&self.message), LONGEST_MESSAGE), ..self }
    }

    /// How long to wait before the next attempt, if there should be one.
    pub fn delay(&self, retries_made: u8) -> Option<Duration> {
        let back_off = (FIRST_BACK_OFF * (1 << retries_made.min(8))).min(LONGEST_BACK_OFF);
        let delay = self.retry_after.unwrap_or(back_off);
        (self.cause == Cause::Temporary && delay <= LONGEST_RETRY_AFTER).then_some(delay)
    }
}

/// Gemini wraps its error in an array, and Mistral does not wrap it at all.
fn error_of(body: &Value) -> &Value {
    let body = body.get(0).unwrap_or(body);
    body.get("error").filter(|error| !error.is_null()).unwrap_or(body)
}

fn classify(status: Option<u16>, json: &Value, body: &str) -> Cause {
    let body = body.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| body.contains(phrase));
    let code = error_of(json)["code"].to_string();
    let code = code.trim_matches('"');
    let is_bad_request = matches!(status, Some(400 | 404 | 415 | 422));
    match status {
        Some(402) => Cause::Credit,
        _ if says(&OUT_OF_CREDIT) || OUT_OF_CREDIT_CODES.contains(&code) => Cause::Credit,
        Some(401 | 403) => Cause::Key,
        Some(408 | 409 | 429) => Cause::Temporary,
        _ if says(&RATE_LIMIT) && !is_bad_request => Cause::Temporary,
        Some(413) => Cause::Overflow,
        _ if says(&OVERFLOW) || code == "1261" => Cause::Overflow,
        _ if says(&BAD_KEY) => Cause::Key,
        _ if says(&["bound to a different conversation"]) => Cause::StaleReasoning,
        // llama.cpp refuses an image with a 500.
        _ if says(&IMAGES) && (is_bad_request || says(&["not supported"])) => Cause::Images,
        Some(500..) => Cause::Temporary,
        None if !says(&BAD_REQUEST) => Cause::Temporary,
        _ => Cause::Permanent,
    }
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

fn retry_after(milliseconds: Option<&str>, header: Option<&str>, body: &Value) -> Option<Duration> {
    let seconds = |text: &str| Duration::try_from_secs_f64(text.trim().parse().ok()?).ok();
    let date = |text: &str| {
        let until = DateTime::parse_from_rfc2822(text).ok()?.to_utc() - Utc::now();
        Some(until.to_std().unwrap_or_default())
    };
    let details = error_of(body)["details"].as_array().into_iter().flatten();
    let mut in_body = details.filter_map(|detail| detail["retryDelay"].as_str()?.strip_suffix('s'));
    (milliseconds.and_then(seconds).map(|delay| delay / 1_000))
        .or_else(|| header.and_then(|text| seconds(text).or_else(|| date(text))))
        .or_else(|| in_body.find_map(seconds))
}
