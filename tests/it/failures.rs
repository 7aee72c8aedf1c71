//! Providers that fail, settings that are wrong, and keys that must not leak.

use std::fs;
use std::net::TcpListener;

use crate::rig::*;

const KEY: &str = "sk-test-0123456789abcdef";
const AT_ONCE: &str = "retry-after-ms: 1\r\n";

#[test]
fn a_passing_failure_is_retried_and_every_attempt_is_booked() {
    for wire in WIRES {
        let cut = Reply { cut_after: Some(3), ..Reply::bash("touch marker") };
        let project = Project::on(wire, [Reply::error(429, AT_ONCE, "Slow down"), cut]);
        assert_has(
            project.ok(&["run", "--mode", "auto", "go"]).stderr,
            "HTTP 429: Slow down (retry 1 of 3 in 1 ms)",
        );
        assert_eq!(
            project.query("SELECT cost_usd, unpriced FROM calls ORDER BY n"),
            ["0|", "|usage_unknown", "0.003|"]
        );
        assert_eq!(project.server.request(0).raw, project.server.request(2).raw);
        assert_eq!(project.read("marker"), None);
    }
}

#[test]
fn retries_are_bounded_and_never_for_what_cannot_pass() {
    for (status, message, attempts) in [
        (503, "Down", 4),
        (401, "Bad key", 1),
        (400, "Bad request", 1),
        (429, "insufficient_quota", 1),
    ] {
        let project = Project::playing(vec![Reply::error(status, AT_ONCE, message); 9]);
        assert_has(
            project.crab(&["run", "go"]).exits(1).stderr,
            &format!("error: HTTP {status}: {message}"),
        );
        assert_eq!(project.server.requests().len(), attempts);
        assert!(
            project.outcomes("turn_end")[0]
                .starts_with(&format!("error: HTTP {status}: {message}"))
        );
    }
}

#[test]
fn keep_alives_do_not_keep_a_dead_stream_going() {
    let project = Project::playing([Reply::text("One word").stalling()]);
    project.configure("model = 'chat/m'\nstall_timeout_seconds = 1\nmax_retries = 0");
    let ran = project.crab(&["run", "go"]).exits(1);
    assert_eq!(ran.stdout, "One \n");
    assert_has(ran.stderr, "the model sent nothing for 1.0 s");
}

#[test]
fn stale_reasoning_is_dropped_on_request_from_then_on() {
    let project = Project::on(
        "anthropic",
        [Reply::error(400, "", "it is bound to a different conversation")],
    );
    project.ok(&["run", "go"]);
    project.ok(&["run", "--continue", "more"]);
    let drops = |n| {
        let request = project.server.request(n);
        request.raw.contains("drop_block")
            && request.head.contains("anthropic-beta: thinking-binding-controls")
    };
    assert_eq!([0, 1, 2].map(drops), [false, true, true]);
}

#[test]
fn a_redirect_is_followed_only_within_the_origin() {
    let elsewhere = Server::playing([]);
    let redirect = |to: &str| Reply::error(307, &format!("location: {to}/v2/messages\r\n"), "");
    let mut project = Project::on("anthropic", [redirect(""), redirect(&elsewhere.url)]);
    project.variables.push(("TEST_KEY", KEY.into()));
    assert_has(project.crab(&["run", "go"]).exits(1).stderr, "will not send the key");
    assert_has(project.server.request(1).head, &format!("x-api-key: {KEY}"));
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn https_works_only_with_a_certificate_that_the_system_trusts() {
    let mut project = Project::playing([]);
    project.server = Server::over_tls([Reply::text("Over TLS.")]);
    project.configure("model = 'chat/m'");
    assert_has(project.crab(&["run", "go"]).exits(1).stderr, "certificate");
    assert_eq!((project.outcomes("model_call").len(), project.server.requests().len()), (1, 0));

    // Elsewhere the system's certificates are not in files.
    if cfg!(target_os = "linux") {
        let authority = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/rig/tls/authority.pem");
        project.variables.push(("SSL_CERT_FILE", authority.into()));
        assert_eq!(project.ok(&["run", "go"]).stdout, "Over TLS.\n");
    } else {
        cannot_test("only Linux can be told to trust the test's certificate");
    }
}

#[test]
fn no_key_reaches_a_command_the_model_the_log_or_the_ledger() {
    let leak = Reply {
        text: format!("It is {KEY}"),
        ..Reply::bash(&format!("echo {KEY}"))
            .and_call("bash", json!({"command": "echo \"[$TEST_KEY]\"; cat ../key"}))
    };
    let mut project = Project::playing([leak, Reply::error(401, "", &format!("Wrong key {KEY}"))]);
    project.variables.push(("TEST_KEY", KEY.into()));
    fs::write(project.outside("key"), KEY).unwrap();
    let ran = project.crab(&["run", "--mode", "auto", &format!("Use {KEY}")]).exits(1);
    assert_has(&ran.stderr, "Wrong key [redacted key] (check the key from TEST_KEY)");
    assert_eq!(project.server.request(1).last(), "[]\n[redacted key]");
    let stored = [project.logs().remove(0), project.root.join(".crab/metrics.sqlite")];
    let stored = stored.map(|path| String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned());
    assert!(
        stored
            .iter()
            .chain([&ran.stdout, &ran.stderr, &project.server.request(1).raw])
            .all(|text| !text.contains(KEY))
    );
}

#[test]
fn a_key_command_extra_headers_and_a_proxy_are_used() {
    let mut project = Project::playing([]);
    project.variables.push(("http_proxy", project.server.url.clone()));
    let provider = "[providers.far]\nbase_url = 'http://model.invalid/v1'\n\
         context_window = 32000\nheaders.X-Team = 'blue'";
    project.configure(&format!(
        "model = 'far/m'\n{provider}\napi_key_command = 'echo {KEY}; echo a note'"
    ));
    project.ok(&["run", "go"]);
    for expected in [
        "post http://model.invalid/v1/chat/completions",
        &format!("authorization: bearer {KEY}\r\n"),
        "x-team: blue",
    ] {
        assert_has(project.server.request(0).head, expected);
    }
    project.configure(&format!(
        "model = 'far/m'\n{provider}\napi_key_command = 'echo locked >&2; exit 1'"
    ));
    assert_has(
        project.crab(&["run", "go"]).exits(1).stderr,
        "api_key_command of far failed: exit status: 1 locked",
    );
}

#[test]
fn bad_input_gets_a_message_that_says_what_to_do() {
    let project = Project::playing([]);
    let closed_port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let unreachable = format!(
        "model = 'gone/m'\nmax_retries = 0\n[providers.gone]\nbase_url = 'http://{closed_port}'"
    );
    for (settings, expected) in [
        ("", "pass --model PROVIDER/MODEL"),
        ("model = 'deepseek/deepseek-flash'", "set DEEPSEEK_API_KEY"),
        ("model = 'nope/m'", "add [providers.nope] to config.toml"),
        ("model = 'chat/m'\nmode = ask", "config.toml, line 2"),
        ("model = 'chat/m'\neffort = 'extreme'", "it takes none, low"),
    ] {
        project.configure(settings);
        assert_has(project.crab(&["run", "go"]).exits(1).stderr, expected);
    }
    assert!(!project.root.join(".crab").exists());
    project.configure(&unreachable);
    assert_has(
        project.crab(&["run", "my words"]).exits(1).stderr,
        "check that the server is running",
    );
    assert_has(fs::read_to_string(&project.logs()[0]).unwrap(), "my words");
    assert_has(project.crab(&[]).exits(1).stderr, "needs a terminal");
    project.crab(&["run", "--mode", "wild", "go"]).exits(2);
    assert_has(project.crab(&["metric"]).exits(2).stderr, "did you mean `crab metrics`?");
}

#[test]
fn settings_read_the_same_however_they_were_saved() {
    let project = Project::playing([]);
    for name in ["config.toml", "pricing.toml"] {
        let text = fs::read_to_string(project.home.join(name)).unwrap().replace('\n', "\r\n");
        let bytes = match name {
            "config.toml" => format!("\u{feff}{text}").into_bytes(),
            _ => format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        };
        fs::write(project.home.join(name), bytes).unwrap();
    }
    assert!(!project.ok(&["run", "go"]).stderr.contains("warning"));
    assert_eq!(project.query("SELECT cost_usd FROM calls"), ["0.003"]);
}

fn failed_response(code: &str, message: &str) -> Reply {
    Reply::event(json!({
        "type": "response.failed",
        "response": {"error": {"code": code, "message": message}},
    }))
}

#[test]
fn a_wait_that_is_asked_for_in_a_stream_is_kept() {
    let project = Project::on(
        "responses",
        [failed_response("rate_limit_exceeded", "Please try again in 20ms.")],
    );
    assert_has(project.ok(&["run", "go"]).stderr, "(retry 1 of 3 in 20 ms)");
}

#[test]
fn what_a_policy_forbids_is_never_sent_again() {
    for code in ["bio_policy", "misalignment_policy_violation", "data_residency_mismatch"] {
        let forbidden =
            Reply::raw(403, "", json!({"error": {"code": code, "message": "Not here."}}));
        for reply in [failed_response(code, "Not here."), forbidden] {
            let project = Project::on("responses", [reply]);
            assert_has(project.crab(&["run", "go"]).exits(1).stderr, "Not here.\n");
            assert_eq!(project.server.requests().len(), 1);
        }
    }
}

#[test]
fn a_tool_call_that_the_provider_throws_out_is_tried_again() {
    let reason = "function_call_filter: MALFORMED_FUNCTION_CALL";
    let project = Project::playing([Reply::event(
        json!({"choices": [{"delta": {}, "finish_reason": reason}]}),
    )]);
    assert_eq!(project.ok(&["run", "go"]).stdout, "Done.\n");
}

#[test]
fn a_cold_models_small_window_is_learned_within_the_turn() {
    let project = Project::playing([]);
    let url = &project.server.url;
    project.configure(&format!(
        "model = 'cold/m'\n[providers.cold]\npreset = 'ollama'\nbase_url = '{url}/cold'"
    ));
    assert_has(project.ok(&["run", "go"]).stderr, "4,096");
}

#[test]
fn reasoning_in_tags_is_not_the_answer() {
    let project =
        Project::playing([Reply::text("<think>Let me see. </think>\n\nUse <think> tags.")]);
    assert_eq!(project.ok(&["run", "go"]).stdout, "Use <think> tags.\n");
}

#[test]
fn no_proxy_is_obeyed_and_a_proxy_that_fails_is_named() {
    let mut project = Project::playing([]);
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    project.configure("model = 'chat/m'\nmax_retries = 0");
    project.variables.push(("http_proxy", format!("http://me:password@{closed}")));
    assert_has(
        project.crab(&["run", "go"]).exits(1).stderr,
        &format!("through the proxy {closed}"),
    );
    for list in ["*", &project.server.url.replace("http://", "localhost, ")] {
        project.variables.push(("NO_PROXY", list.into()));
        project.ok(&["run", "go"]);
    }
}

#[test]
fn a_whole_reply_in_place_of_a_stream_is_understood() {
    let arguments = json!({"path": "a"});
    let usage = json!({"input_tokens": 1_000, "output_tokens": 100});
    let call =
        |id| json!({"id": id, "function": {"name": "read", "arguments": arguments.to_string()}});
    let bodies = [
        json!({
            "choices": [
                {
                    "message": {"content": "Hi.", "tool_calls": [call("a"), call("b")]},
                    "finish_reason": "tool_calls",
                },
            ],
            "usage": {"prompt_tokens": 1_000, "completion_tokens": 100},
        }),
        json!({
            "type": "message",
            "content": [
                {"type": "text", "text": "Hi."},
                {"type": "tool_use", "id": "a", "name": "read", "input": arguments},
            ],
            "stop_reason": "tool_use",
            "usage": usage,
        }),
        json!({
            "object": "response",
            "status": "completed",
            "error": null,
            "usage": usage,
            "output": [
                {
                    "type": "message",
                    "role": "assistant",
                    "content": [{"type": "output_text", "text": "Hi."}],
                },
                {
                    "type": "function_call",
                    "call_id": "a",
                    "name": "read",
                    "arguments": arguments.to_string(),
                },
            ],
        }),
    ];
    for (wire, body) in WIRES.into_iter().zip(bodies) {
        let project = Project::on(
            wire,
            [Reply::raw(200, "content-type: application/json\r\n", format!("{body:#}"))],
        );
        project.write("a", "wombat");
        assert_eq!(project.ok(&["run", "go"]).stdout, "Hi.\nDone.\n", "{wire}");
        assert_has(project.server.request(1).last(), "wombat");
        assert_eq!(project.ok(&["metrics", "--json"]).json()["total"]["cost_usd"], 0.006);
    }
}

#[test]
fn a_model_on_a_later_page_of_the_list_is_found() {
    let project = Project::playing([]);
    let url = &project.server.url;
    project.configure(&format!("model = 'far/m'\n[providers.far]\nbase_url = '{url}/paged'"));
    assert_has(project.ok(&["doctor"]).stdout, "far/m is listed");
}
