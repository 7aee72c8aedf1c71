//! A refusal that names its cause is mended once, and remembered.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::rig::*;

const CLAUDE: &str = "anthropic/claude-sonnet-5-6";

fn tool(name: &str, schema: Value) -> Value {
    json!({"name": name, "inputSchema": schema})
}

fn last_request(project: &Project) -> Request {
    project.server.requests().pop().unwrap()
}

/// Another turn needs no second try, and every request so far can be rebuilt.
#[track_caller]
fn assert_is_remembered(project: &Project) {
    let before = project.server.requests().len();
    project.ok(&["run", "--continue", "more"]);
    assert_eq!(project.server.requests().len(), before + 1);
    project.ok(&["audit"]);
}

#[test]
fn only_the_field_that_is_named_is_left_out() {
    for (model, error, gone, kept) in [
        (
            "openai/gpt-6.2-sol",
            json!({
                "param": "reasoning.summary",
                "message": "Your organization must be verified to generate reasoning summaries.",
            }),
            "/reasoning/summary",
            "/reasoning/effort",
        ),
        (
            "qwen/m",
            json!({"message": "Unrecognized request argument supplied: stream_options"}),
            "/stream_options",
            "/reasoning_effort",
        ),
        (
            "xai/m",
            json!({"message": "Unsupported parameter: 'prompt_cache_key'"}),
            "/prompt_cache_key",
            "/include",
        ),
    ] {
        let project = Project::with_strict_providers(model, Vec::new());
        project.server.then([Reply::raw(400, "", json!({"error": error}))]);
        assert_has(project.ok(&["run", "--effort", "low", "go"]).stderr, "so that is left out");
        assert_is_remembered(&project);
        let has = |n, pointer| project.server.request(n).body.pointer(pointer).is_some();
        assert_eq!([has(0, gone), has(2, gone), has(2, kept)], [true, false, true], "{model}");
    }
}

#[test]
fn the_output_cap_is_cut_to_fit() {
    let by_the_minute = "Request too large on tokens per minute (TPM): Limit 8000, \
         Requested 32900, please reduce your message size";
    for (status, words, most) in [
        (413, by_the_minute, 7_100),
        (
            400,
            "max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens",
            8_192,
        ),
    ] {
        let mut project = Project::playing([Reply::error(status, "", words)]);
        project.provider_settings = "max_output = 32000".into();
        project.configure("model = 'chat/m'");
        assert_has(project.ok(&["run", "go"]).stderr, "output cap");
        assert_is_remembered(&project);
        let cap = last_request(&project).body["max_tokens"].as_u64().unwrap();
        assert!((2_000..=most).contains(&cap), "{cap}");
    }
}

#[test]
fn a_schema_is_made_acceptable_and_a_tool_that_is_still_refused_is_left_out() {
    for provider in ["anthropic", "openai", "gemini", "moonshot"] {
        let either = json!({
            "anyOf": [{"properties": {"page": {"type": "string"}}}, {"properties": {"id": {}}}],
        });
        let bad = json!({"properties": {"turn": {"type": "quaternion"}}});
        let tools = vec![tool("either", either), tool("odd", bad), tool("plain", json!({}))];
        let project = Project::with_strict_providers(&format!("{provider}/m"), tools);
        assert_has(project.ok(&["run", "go"]).stderr, "refused the tool mcp__odd__odd");
        assert_is_remembered(&project);
        for kept in ["mcp__odd__either", r#""page""#, "mcp__odd__plain"] {
            assert_has(last_request(&project).raw, kept);
        }
    }
}

#[test]
fn a_provider_gets_no_more_tools_than_it_takes() {
    for (count, limit, is_cut) in [(150, "", false), (10, "max_tools = 12", true)] {
        let tools = (0..count).map(|n| tool(&format!("t{n}"), json!({}))).collect();
        let project = Project::with_strict_providers("groq/m", tools);
        let settings = project.read("../home/.crab/config.toml").unwrap();
        project.write_at_home(
            ".crab/config.toml",
            settings.replace("[providers.groq]", &format!("[providers.groq]\n{limit}")),
        );
        assert_eq!(project.ok(&["run", "go"]).stderr.contains("takes 12 tools"), is_cut);
        assert_eq!(project.server.requests().len(), 1);
    }
}

#[test]
fn an_errors_image_follows_the_results() {
    let project = Project::with_strict_providers(CLAUDE, vec![tool("shot", json!({}))]);
    let image =
        json!({"type": "image", "mimeType": "image/png", "data": BASE64_STANDARD.encode(PNG)});
    let failing = json!({"result": {"isError": true, "content": [image]}});
    project
        .server
        .then([Reply::call("mcp__odd__shot", failing).and_call("mcp__odd__shot", json!({}))]);
    project.ok(&["run", "go"]);
    assert_eq!(last_request(&project).pieces().last().unwrap()["type"], "image");
}

#[test]
fn only_the_image_that_is_refused_is_left_out() {
    for model in [CLAUDE, "openai/m", "gemini/m"] {
        let project = Project::with_strict_providers(model, Vec::new());
        let images = [
            ("old.png", png(1, 1)),
            ("half.png", PNG[..50].into()),
            ("with.png", png(1, 2)),
            ("new.png", png(1, 3)),
        ];
        for (name, bytes) in images.iter() {
            project.write(name, bytes);
        }
        let both = Reply::read("half.png").and_call("read", json!({"path": "with.png"}));
        project.server.then([
            Reply::read("old.png").thinking("Look."),
            both.thinking("Again."),
            Reply::read("new.png"),
        ]);
        assert_has(project.ok(&["run", "go"]).stderr, "refused an image, half.png");
        assert_is_remembered(&project);
        let sent = images.map(|(_, bytes)| {
            last_request(&project).raw.contains(&format!("{}\"", BASE64_STANDARD.encode(bytes)))
        });
        assert_eq!(sent, [true, false, true, true], "{model}");
    }
}

#[test]
fn of_too_many_images_the_newest_are_seen() {
    let project = Project::with_strict_providers(CLAUDE, Vec::new());
    for n in 0..27 {
        project.write(&format!("{n}.png"), png(2_500, n));
        project.server.then([Reply::read(&format!("{n}.png"))]);
    }
    project.ok(&["run", "go"]);
    assert_eq!(project.server.requests().len(), 29);
    assert_is_remembered(&project);
    let is_sent = |n| last_request(&project).raw.contains(&BASE64_STANDARD.encode(png(2_500, n)));
    assert_eq!([0, 12, 26].map(is_sent), [false, true, true]);
}

#[test]
fn mending_is_bounded_and_a_wrong_guess_is_not_kept() {
    let project = Project::with_strict_providers(
        "qwen/m",
        (0..40).map(|n| tool(&format!("t{n}"), json!({}))).collect(),
    );
    project.server.then(vec![Reply::error(400, "", "a schema is bad"); 99]);
    assert_has(project.crab(&["run", "go"]).exits(1).stderr, "a schema is bad");
    assert!(project.server.requests().len() <= 17);
    project.server.forget_script();
    project.ok(&["run", "--continue", "more"]);
    assert_eq!(last_request(&project).raw.matches("mcp__odd__").count(), 40);
}
