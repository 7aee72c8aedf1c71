//! MCP servers that are slow, noisy or broken, over both transports.

use crate::rig::*;

fn server(name: &str, tools: &str, more: &str) -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/rig/mcp-server.sh");
    format!("[mcp_servers.{name}]\ncommand = 'bash'\nargs = ['{script}', {tools}]\n{more}\n")
}

fn call(tool: &str) -> Reply {
    Reply::call(&format!("mcp__{tool}"), json!({}))
}

pub fn server_tools(request: &Request) -> Vec<String> {
    let tools = request.body["tools"].as_array().unwrap().iter();
    let names = tools.map(|tool| tool["function"]["name"].as_str().unwrap().to_string());
    names.filter(|name| name.starts_with("mcp__")).collect()
}

#[test]
fn the_order_of_the_tools_is_stable_and_a_server_that_is_down_keeps_its_place() {
    let project = Project::playing([
        Reply::text("One.").thinking("Hm."),
        Reply::text("Two.").thinking("Hm."),
    ]);
    let runs = [
        server("b", "'y', 'x'", "") + &server("a", "'z'", ""),
        server("a", "'z'", "") + &server("b", "'x', 'y'", ""),
        server("a", "'z'", "") + "[mcp_servers.b]\ncommand = 'no-such-program'",
    ];
    for (at, servers) in runs.iter().enumerate() {
        project.configure(&format!("model = 'chat/m'\n{servers}"));
        let ran = project.ok(&["run", if at == 0 { "--" } else { "--continue" }, "go"]);
        assert!(!ran.stderr.contains("prefix"), "{}", ran.stderr);
        assert_eq!(ran.stderr.contains("cannot run no-such-program"), at == 2);
    }
    assert_eq!(server_tools(&project.server.request(0)), ["mcp__a__z", "mcp__b__x", "mcp__b__y"]);
    project.server.assert_each_request_extends_the_last();
    project.ok(&["audit"]);
}

#[test]
fn calls_pass_the_gate_and_are_booked_and_no_failure_ends_the_turn() {
    let mut project = Project::playing(
        ["s__echo", "s__drop", "s__fail", "s__hang", "s__crash", "s__echo", "s__absent"].map(call),
    );
    project.variables.extend([("TEST_KEY", "sk-0123456789".into()), ("OWN", "hello".into())]);
    let settings = server(
        "s",
        "'echo', 'drop', 'fail', 'hang', 'crash'",
        "timeout_seconds = 2\nenv.WORD = '${OWN}${UNSET:-!}'",
    );
    project.configure(&format!(
        "model = 'chat/m'\n{settings}[permissions]\nallow = ['mcp__s']\ndeny = ['mcp__s__drop']"
    ));
    project.ok(&["run", "go"]);
    let expected = [
        "key absent, word hello!",
        "Denied",
        "no such page",
        "did not answer in 2 s",
        "out of luck",
        "word hello!",
        "there is no tool",
    ];
    for (result, expected) in project.tool_ends("/result/text").iter().zip(expected) {
        assert_has(result, expected);
    }
    assert_eq!(project.query("SELECT tool_calls, tool_errors FROM turns"), ["7|4"]);
    project.server.assert_each_request_extends_the_last();
}

#[test]
fn a_slow_server_delays_nothing_and_its_tools_ask_first() {
    let project = Project::playing([call("slow__echo"), call("slow__hang")]);
    project.configure(&format!(
        "model = 'chat/m'\n{}",
        server("slow", "'echo', 'hang'", "env.WAIT_FOR = 'go'")
    ));
    let terminal = project.workbench(&["/mcp"]);
    terminal.wait_for("slow  starting");
    terminal.enter(&format!("{ESC}hi"));
    terminal.wait_for("waiting for MCP servers");
    project.write("go", "");
    terminal.wait_for("always allow mcp__slow__echo");
    terminal.answer("y", "allow mcp__slow__hang");
    terminal.answer("y", "{}  running");
    terminal.press(ESC);
    terminal.wait_for("the turn was aborted");
    terminal.enter("/mcp");
    assert_has(terminal.wait_for("slow  ready"), "2 tools add 188 bytes to every request");
}

#[test]
fn a_server_is_reached_over_http_from_an_existing_file() {
    let mut project = Project::playing([]);
    project.variables.push(("TOKEN", "letmein".into()));
    let url = format!("{}/mcp", project.server.url);
    let servers = json!({
        "web": {"type": "http", "url": url, "headers": {"X-Token": "${TOKEN}"}},
        "shut": {"url": url},
    });
    project.write(".mcp.json", format!("\u{feff}{}", json!({"mcpServers": servers})));
    project.ok(&["trust", "--yes"]);
    assert_has(project.ok(&["run", "list"]).stderr, "the MCP server shut has failed");
    let [name] = &server_tools(&project.server.request(0))[..] else { panic!() };
    assert!(name.starts_with("mcp__web__say-it-"), "{name}");
    project.server.then([Reply::call(name, json!({"word": "hi"}))]);
    assert_has(
        project.ok(&["run", "--mode", "auto", "go"]).stderr,
        "web has failed: it no longer answers",
    );
    assert_eq!(project.server.request(2).last(), r#"{"word":"hi"}"#);
}

#[test]
fn both_handshakes_work_and_the_model_gets_instructions_and_structured_results() {
    let project = Project::playing([call("old__rows"), call("new__rows")]);
    let servers = server("old", "'rows'", "env.SAYS = 'Page through the rows.'")
        + &server("new", "'rows'", "env.MODERN = '1'");
    project.configure(&format!("model = 'chat/m'\nmode = 'auto'\n{servers}"));
    project.ok(&["run", "go"]);
    assert_has(&project.server.request(0).body["messages"][0], "Page through the rows.");
    assert_eq!(
        project.tool_ends("/result/text"),
        [r#"2 rows.
{"rows":["first","second"]}"#; 2]
    );
}

#[test]
fn a_new_tool_is_taken_up_by_reload_and_a_resumed_session_hears_of_no_miss() {
    let project =
        Project::playing([call("s__grow"), Reply::text("Grown."), Reply::text("Second.")]);
    project.configure(&format!(
        "model = 'chat/m'\nmode = 'auto'\n{}",
        server("s", "'grow'", "env.SAYS = 'Hello.'")
    ));
    let terminal = project.workbench(&["first prompt"]);
    terminal.wait_for_answer("Grown.");
    terminal.enter("/reload");
    terminal.wait_for("reloaded the tool mcp__s__grown");
    terminal.enter("again");
    terminal.wait_for_answer("Second.");
    assert_eq!(server_tools(&project.server.request(2)), ["mcp__s__grow", "mcp__s__grown"]);
    terminal.enter("/new");
    terminal.wait_until_gone("Second.");
    terminal.press("\x1b1");
    terminal.wait_for("first prompt");
    terminal.press("G\r");
    terminal.wait_for("┏ Conversation");
    terminal.enter("third");
    assert!(!terminal.wait_for_answer("Done.").contains("prefix has changed"));
    assert!(
        project.server.request(3).raw.contains("Second.")
            && project.server.request(3).body["tools"] == project.server.request(2).body["tools"]
    );
}

#[test]
fn many_tools_stay_out_of_the_prefix_and_are_still_judged_by_name() {
    let tools: Vec<String> =
        (0..200).map(|n| format!("'tool_{n}'")).chain(["'delete.page'".into()]).collect();
    for wire in WIRES {
        let by_name = |name: &str| json!({"name": name, "arguments": "{}"});
        let project = Project::playing([
            Reply::call("mcp__find", json!({"query": "tool_17"}))
                .and_call("mcp__find", json!({"query": "delete"})),
            Reply::call("mcp__call", by_name("mcp__big__tool_17"))
                .and_call("mcp__call", by_name("bash")),
            Reply::text("One."),
        ]);
        project.configure(&format!(
            "model = '{wire}/m'\nmode = 'auto'\n{}[permissions]\ndeny = ['mcp__big__delete_page']",
            server("big", &tools.join(","), "")
        ));
        project.ok(&["run", "go"]);
        let first = project.server.request(0);
        let results = project.tool_ends("/result/text");
        assert!(
            first.raw.len() < 6_000
                && first.raw.contains("- big")
                && !first.raw.contains("tool_17"),
            "{}",
            first.raw
        );
        assert!(results[0].starts_with(r#"{"name":"mcp__big__tool_17","#), "{results:?}");
        assert_eq!(
            (&*project.tool_ends("/name")[2], &*results[2]),
            ("mcp__big__tool_17", "key absent, word absent")
        );
        assert_has(&results[3], "must be a tool that mcp__find gave");
        let denied: Value = results[1].parse().unwrap();
        project.server.then([Reply::call("mcp__call", by_name(denied["name"].as_str().unwrap()))]);
        project.ok(&["run", "--continue", "go"]);
        assert_eq!(project.tool_ends("/outcome")[4], "denied");
        project.server.assert_each_request_extends_the_last();
        project.ok(&["audit"]);
    }
}
