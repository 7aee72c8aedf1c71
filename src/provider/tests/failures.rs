use std::time::Duration;

use http::{HeaderMap, StatusCode};
use serde_json::json;

use super::*;
use crate::provider::failure::{Failure, FailureKind};

fn failure(status: u16, headers: &[(&'static str, &str)], body: &str) -> Failure {
    let headers =
        headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
    Failure::from_response(
        StatusCode::from_u16(status).unwrap(),
        &HeaderMap::from_iter(headers),
        body,
    )
}

#[test]
fn errors_are_told_apart() {
    use FailureKind::*;
    for (status, error, cause) in [
        (
            429,
            json!({"message": "Rate limit reached: maximum context length per minute"}),
            Temporary,
        ),
        (529, json!({"type": "overloaded_error"}), Temporary),
        (429, json!({"code": "insufficient_quota"}), Credit),
        (429, json!({"code": "project_spend_limit_exceeded"}), Credit),
        (429, json!({"type": "exceeded_current_quota_error"}), Credit),
        (429, json!({"code": "1308"}), Credit),
        (400, json!({"message": "Your credit balance is too low"}), Credit),
        (402, json!({}), Credit),
        (401, json!({}), Key),
        (400, json!({"message": "API key not valid."}), Key),
        (400, json!({"message": "prompt is too long: 9 > 8"}), Overflow),
        (413, json!({}), Overflow),
        (
            400,
            json!({
                "message": "The input (9 tokens) is longer \
                    than the model's context length (8 tokens).",
            }),
            Overflow,
        ),
        (400, json!({"message": "Input is too long for requested model."}), Overflow),
        (
            400,
            json!({
                "message": "Input length 9 exceeds the maximum allowed input length of 8 tokens.",
            }),
            Overflow,
        ),
        (400, json!({"message": "invalid params, context window exceeds limit (2013)"}), Overflow),
        (
            429,
            json!({
                "code": "insufficient_quota",
                "message": "You exceeded your current quota. See \
                    https://example.com/error-code#token-limit",
            }),
            Temporary,
        ),
        (403, json!({"code": "bio_policy"}), Policy),
        (403, json!({"code": "data_residency_mismatch"}), Policy),
        (500, json!({"code": "misalignment_policy_violation", "message": "rate limit"}), Policy),
        (500, json!({"message": "image input is not supported"}), Permanent),
        (400, json!({"message": "bad"}), Permanent),
        (404, json!({}), NotFound),
    ] {
        let failure = failure(status, &[], &json!({"error": error}).to_string());
        assert_eq!(failure.cause, cause, "{status} {error}");
        assert_eq!(failure.delay(0).is_some(), cause == Temporary);
    }
}

#[test]
fn the_providers_own_words_are_kept() {
    for (body, words) in [
        (r#"[{"error":{"code":400,"message":"Gemini says"}}]"#, "Gemini says"),
        (r#"{"object":"error","message":"Mistral says"}"#, "Mistral says"),
        (r#"{"error":"Ollama says"}"#, "Ollama says"),
        (r#"{"error":{"message":"Upstream","metadata":{"raw":"why"}}}"#, "Upstream: why"),
        ("<html><style>p{}</style><h1>Bad\nGateway</h1></html>", "Bad Gateway"),
    ] {
        assert_eq!(failure(400, &[], body).message, format!("HTTP 400: {words}"));
    }
}

#[test]
fn waits_follow_the_provider_within_bounds() {
    let wait = |headers, body| failure(429, headers, body).delay(0).map(|wait| wait.as_millis());
    assert_eq!(wait(&[("retry-after-ms", "250"), ("retry-after", "9")], ""), Some(250));
    assert_eq!(wait(&[("retry-after", "1.5")], ""), Some(1_500));
    assert_eq!(wait(&[("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT")], ""), Some(0));
    assert_eq!(wait(&[("retry-after", "-3")], ""), Some(500));
    assert_eq!(wait(&[], r#"[{"error":{"details":[{"retryDelay":"7s"}]}}]"#), Some(7_000));
    for (words, milliseconds) in
        [("6s.", 6_000), ("250ms", 250), ("1m2.5s", 62_500), ("2 seconds", 2_000)]
    {
        let frame = json!({
            "code": "rate_limit_exceeded",
            "message": format!("Please try again in {words}"),
        });
        assert_eq!(Failure::in_stream(&frame).delay(0), Some(Duration::from_millis(milliseconds)));
    }
    assert_eq!(wait(&[("retry-after", "3600")], ""), None);
    assert_eq!(wait(&[("x-should-retry", "false")], ""), None);
    assert_eq!(failure(402, &[("retry-after", "1")], "").cause, FailureKind::Temporary);
    assert_eq!(
        [2, 200].map(|made| failure(500, &[], "").delay(made)),
        [2, 8].map(|s| Some(Duration::from_secs(s)))
    );
}

#[test]
fn failures_behind_a_200_are_named() {
    for (wire, body, cause, words) in [
        (
            Wire::Chat,
            "data: {\"error\":{\"code\":502,\"message\":\"upstream died\"}}\n\n",
            FailureKind::Temporary,
            "upstream died",
        ),
        (
            Wire::Chat,
            "data: {}\n\nerror: {\"code\":400,\"message\":\"no slot\"}\n\n",
            FailureKind::Permanent,
            "no slot",
        ),
        (
            Wire::Anthropic,
            "event: error\ndata: \
             {\"type\":\"error\",\"error\":{\"type\":\"overloaded_error\",\
             \"message\":\"Overloaded\"}}\n\n",
            FailureKind::Temporary,
            "Overloaded",
        ),
        (
            Wire::Responses,
            "data: {\"type\":\"error\",\"code\":\"insufficient_quota\",\"message\":\"pay up\"}\n\n",
            FailureKind::Credit,
            "pay up",
        ),
        (
            Wire::Chat,
            "{\n \"error\": {\"type\": \"invalid_request_error\", \"message\": \
             \"no such model\"}\n}",
            FailureKind::Permanent,
            "no such model",
        ),
        (
            Wire::Chat,
            "{\"greeting\":\"Hello\"}",
            FailureKind::Permanent,
            "plain JSON, not an event stream (check base_url and any proxy): \
             {\"greeting\":\"Hello\"}",
        ),
        (
            Wire::Chat,
            "<html><title>Sign in to the Wi-Fi</title></html>",
            FailureKind::Permanent,
            "Sign in to the Wi-Fi",
        ),
        (Wire::Chat, "", FailureKind::Temporary, "ended before the reply did"),
    ] {
        let failure = read_chunks(wire, [body.as_bytes()]).ending.unwrap_err();
        assert!(failure.cause == cause && failure.message.ends_with(words), "{failure:?}");
    }
}
