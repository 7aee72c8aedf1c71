//! A provider's own search. The replies are written from the types in the vendors' SDKs.

use serde_json::{Value, json};

use crate::rig::{Project, Reply, WIRES, assert_has};

const PAGE: &str = "https://example.com/news";

fn searching(wire: &str, replies: impl IntoIterator<Item = Reply>, settings: &str) -> Project {
    let mut project = Project::on(wire, [Reply::call("WebSearch", json!({"query": "crab news"}))]);
    project.server.then(replies);
    project.provider_settings = "web_search = true\nweb_search_price = 10".into();
    project.configure(&format!("model = '{wire}/m'\n{settings}"));
    project
}

fn of_anthropic(blocks: &[(Value, Vec<Value>)], stop: &str, searches: u64) -> Reply {
    let usage = json!({"input_tokens": 0});
    let mut events = vec![json!({"type": "message_start", "message": {"usage": usage}})];
    for (index, (block, deltas)) in blocks.iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        for delta in deltas {
            events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
        }
    }
    let usage = json!({"output_tokens": 0, "server_tool_use": {"web_search_requests": searches}});
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}));
    events.push(json!({"type": "message_stop"}));
    Reply::events(&events)
}

fn search_and_result(content: &Value) -> [(Value, Vec<Value>); 2] {
    let start = json!({"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}});
    let input = [r#"{"query":"#, r#" "crab"}"#].map(|part| json!({"partial_json": part}));
    let result = json!({"type": "web_search_tool_result", "tool_use_id": "s1", "content": content});
    [(start, input.into()), (result, Vec::new())]
}

fn of_openai(tool_usage: &Value) -> Reply {
    let step = |action| json!({"type": "web_search_call", "action": {"type": action}});
    let citation = json!({"type": "url_citation", "url": PAGE, "title": "News"});
    let content = json!([{"type": "output_text", "text": "It is out.", "annotations": [citation]}]);
    let items = [step("search"), step("open_page"), json!({"type": "message", "content": content})];
    let mut events = Vec::new();
    for (index, item) in items.into_iter().enumerate() {
        events.push(
            json!({"type": "response.output_item.done", "output_index": index, "item": item}),
        );
    }
    let usage = json!({"input_tokens": 0, "output_tokens": 0});
    let response = json!({"usage": usage, "tool_usage": tool_usage});
    events.push(json!({"type": "response.completed", "response": response}));
    Reply::events(&events)
}

fn search_costs(project: &Project) -> Vec<String> {
    project.query("SELECT searches || ' ' || cost_exact FROM calls WHERE purpose = 'search'")
}

#[test]
fn anthropic_searches_in_a_side_call_that_goes_on_after_a_pause() {
    let found = json!([{"url": PAGE, "title": "News", "encrypted_content": "sealed"}]);
    let deltas =
        vec![json!({"citation": {"url": PAGE, "title": "News"}}), json!({"text": "It is out."})];
    let answer = of_anthropic(&[(json!({"type": "text"}), deltas)], "end_turn", 1);
    let paused = of_anthropic(&search_and_result(&found), "pause_turn", 2);
    let project = searching("anthropic", [paused, answer], "");
    project.ok(&["run", "--mode", "auto", "my private prompt"]);

    let [first, side, resumed, last] = &project.server.requests()[..] else { panic!() };
    assert_eq!(side.body["tools"][0]["type"], "web_search_20250305");
    assert!(side.last() == "crab news" && !side.raw.contains("private"));
    let sent_back = &resumed.body["messages"][1]["content"];
    assert_eq!(
        (&sent_back[0]["input"], &sent_back[1]["content"]),
        (&json!({"query": "crab"}), &found)
    );
    assert_eq!(last.last(), format!("It is out.\n\nSources:\n- News <{PAGE}>"));
    assert!(last.pieces().starts_with(&first.pieces()) && !last.raw.contains("sealed"));
    assert_eq!(search_costs(&project), ["2 0.02", "1 0.01"]);
    project.ok(&["audit"]);
    for wire in WIRES {
        project.ok(&["run", "--continue", "--model", &format!("{wire}/m"), "more"]);
    }
}

#[test]
fn openai_is_charged_for_searches_and_not_for_opening_a_page() {
    let stated = json!({"web_search": {"num_requests": 3}});
    for (tool_usage, booked) in [(stated, "3 0.03"), (Value::Null, "1 0.01")] {
        let project = searching("responses", [of_openai(&tool_usage)], "");
        project.ok(&["run", "--mode", "auto", "go"]);
        assert_eq!(project.server.request(1).body["tools"], json!([{"type": "web_search"}]));
        assert_has(project.server.request(2).last(), &format!("News <{PAGE}>"));
        assert_eq!(search_costs(&project), [booked]);
        project.ok(&["audit"]);
        project.ledger().execute("UPDATE calls SET searches = 9 WHERE searches > 0", []).unwrap();
        assert_has(project.crab(&["audit"]).exits(1).stdout, "its rates give $0.09");
    }
}

#[test]
fn a_search_that_fails_or_never_happens_is_an_error_for_the_model() {
    let error = json!({"type": "web_search_tool_result_error", "error_code": "unavailable"});
    for (reply, expected) in [
        (of_anthropic(&search_and_result(&error), "end_turn", 0), "failed: unavailable"),
        (Reply::text("From memory."), "made no search"),
        (Reply::error(400, "", "web search is not enabled"), "is not enabled"),
    ] {
        let project = searching("anthropic", [reply], "");
        project.ok(&["run", "--mode", "auto", "go"]);
        assert_has(project.server.request(2).last(), expected);
    }
}

#[test]
fn a_search_is_gated_like_a_fetch_and_counts_against_the_budget() {
    for (mode, settings) in [("edits", ""), ("auto", "[permissions]\ndeny = ['fetch']")] {
        let project = searching("responses", [], settings);
        project.crab(&["run", "--mode", mode, "go"]);
        assert_eq!(project.tool_ends("/outcome"), ["denied"]);
    }
    let costly = of_openai(&json!({"web_search": {"num_requests": 500}}));
    let settings = "[permissions]\nallow = ['web_search']\n[budget]\nsession = 1";
    let project = searching("responses", [costly], settings);
    project.crab(&["run", "go"]);
    assert_eq!(project.query("SELECT outcome FROM turns"), ["over_budget"]);
    assert_eq!(project.server.requests().len(), 2);
}

#[test]
fn a_search_that_has_no_price_still_counts_with_its_tokens() {
    let usage = json!({"input_tokens": 1_000, "server_tool_use": {"web_search_requests": 1}});
    let output = json!({"output_tokens": 100});
    let search = Reply::events(&[
        json!({"type": "message_start", "message": {"usage": usage}}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": output}),
        json!({"type": "message_stop"}),
    ]);
    let mut project = searching("anthropic", [search], "");
    project.provider_settings = "web_search = true".into();
    project.configure("model = 'anthropic/m'");
    project.ok(&["run", "--mode", "auto", "go"]);
    let total = &project.ok(&["metrics", "--json"]).json()["total"];
    assert_eq!((&total["unpriced_calls"], &total["at_least_usd"]), (&json!(1), &json!(0.009)));
}

#[test]
fn a_wire_with_no_search_is_offered_none() {
    let project = searching("chat", [], "");
    project.ok(&["run", "--mode", "auto", "go"]);
    assert!(!project.server.request(0).raw.contains("web_search"));
    assert_has(project.server.request(1).last(), "has no web search");
}
