//! What goes into the prefix, and a cache that explains itself.

use std::fs;
use std::path::Path;

use crate::rig::*;

fn put(folder: &Path, path: &str, text: &str) {
    fs::create_dir_all(folder.join(path).parent().unwrap()).unwrap();
    fs::write(folder.join(path), text).unwrap();
}

fn cold(text: &str) -> Reply {
    Reply::text(text).usage([10_000, 0, 10_000, 0])
}

#[test]
fn instructions_run_from_the_home_folder_down_to_the_working_directory() {
    let project = Project::playing([]);
    put(&project.home, "AGENTS.md", "rule-home");
    for (path, text) in [
        ("AGENTS.md", "rule-root"),
        ("CLAUDE.md", "rule-beside"),
        ("a/CLAUDE.md", "rule-a"),
        ("a/b/AGENTS.md", "rule-last"),
        ("a/c/AGENTS.md", "hidden"),
    ] {
        put(&project.root, path, text);
    }
    Ran::of(project.command(&["run", "hi"]).current_dir(project.root.join("a/b")).spawn().unwrap())
        .exits(0);
    let sent = project.server.request(0).raw;
    let places = ["rule-home", "rule-root", "rule-beside", "rule-a", "rule-last"]
        .map(|rule| sent.find(rule).unwrap());
    assert!(places.is_sorted() && !sent.contains("hidden"));
}

#[test]
fn skills_send_their_front_matter_and_their_bodies_are_read_without_a_question() {
    let project = Project::playing([]);
    let home = project.home.parent().unwrap();
    put(
        &project.root,
        ".crab/skills/bom/SKILL.md",
        "\u{feff}---\r\nname: bom\r\ndescription: Saved on Windows\r\n---\r\nthe body",
    );
    put(
        &project.root,
        ".claude/skills/loose/SKILL.md",
        "---\ndescription: Use when: asked\nargument-hint: [a] [b]\nallowed-tools: [Read]\n---\n",
    );
    put(
        &project.root,
        ".agents/skills/broken/SKILL.md",
        "---\nlicense: MIT\ndescription: a\nname: b: c\n---\n",
    );
    put(
        home,
        ".agents/skills/far/SKILL.md",
        "---\nname: far\ndescription: >\n  Two\n  lines\n---\nthe body",
    );
    put(home, ".claude/skills/bom/SKILL.md", "---\ndescription: shadowed\n---\n");
    put(home, ".agents/notes", "private");
    let read = |path: &str| json!({"path": home.join(path)});
    project.server.then([Reply::call("read", read(".agents/skills/far/SKILL.md"))
        .and_call("read", read(".agents/skills/far/../../notes"))]);
    assert_has(project.ok(&["run", "hi"]).stderr, "broken/SKILL.md, line 4");
    let system =
        project.server.request(0).body["messages"][0]["content"].as_str().unwrap().to_string();
    let listed = format!(
        "- bom: Saved on Windows (.crab/skills/bom/SKILL.md)\n- loose: Use when: \
         asked (.claude/skills/loose/SKILL.md)\n- far: Two lines \
         ({}/.agents/skills/far/SKILL.md)",
        home.display()
    );
    assert!(system.ends_with(&listed), "{system}");
    assert_eq!(project.outcomes("tool_call"), ["ok", "denied"]);
}

#[test]
fn a_new_day_is_appended_and_leaves_the_prefix_alone() {
    let mut project = Project::playing([]);
    for (zone, arguments) in
        [("WEST+12", &["run", "hi"][..]), ("EAST-12", &["run", "--continue", "hi"])]
    {
        project.variables = vec![("TZ", zone.into())];
        project.ok(arguments);
    }
    assert_has(project.server.request(1).last(), "Date: ");
    project.server.assert_each_request_extends_the_last();
}

#[test]
fn a_miss_is_explained_from_the_log_and_priced() {
    let mut project = Project::on(
        "anthropic",
        [cold("First."), Reply::text("Hit.").usage([10_100, 10_000, 100, 0])],
    );
    let again = |project: &Project, more: &[&str]| {
        project.server.then([cold("Again.")]);
        project.ok(&[&["run", "--continue", "hi"], more].concat());
    };
    project.ok(&["run", "hi"]);
    project.ok(&["run", "--continue", "hi"]);
    again(&project, &[]);
    project.write("AGENTS.md", "New.");
    again(&project, &[]);
    again(&project, &["--effort", "high"]);
    again(&project, &["--model", "chat/m"]);
    project.provider_settings = "cache.minimum = 20_000".into();
    project.configure("");
    again(&project, &[]);
    project.provider_settings = "cache.seconds = 1".into();
    project.configure("");
    std::thread::sleep(std::time::Duration::from_millis(1_100));
    again(&project, &[]);
    let calls = project.trace("model_call");
    let causes: Value = calls.iter().map(|call| call["miss"]["cause"].clone()).collect();
    assert_eq!(
        causes,
        json!([
            null,
            null,
            "provider_missed",
            "prefix_changed",
            "effort_changed",
            "model_changed",
            "below_minimum",
            "expired"
        ])
    );
    assert_has(project.ok(&["trace"]).stdout, "miss: prefix changed: AGENTS.md  +$0.0230");
    assert_eq!(
        project.ok(&["metrics", "--json"]).json()["misses"][0],
        json!({"cause": "below_minimum", "calls": 1, "tokens": 10_000, "extra_cost_usd": 0.023})
    );
    assert_has(project.ok(&["metrics"]).stdout, "provider missed");
}

#[test]
fn no_miss_is_reported_without_cache_counts() {
    let frame = json!({
        "choices": [{"delta": {"content": "Hi."}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 9_000, "completion_tokens": 1},
    });
    let project = Project::playing(vec![
        Reply {
            raw: Some((200, String::new(), format!("data: {frame}"))),
            ..Reply::default()
        };
        2
    ]);
    project.ok(&["run", "hi"]);
    project.ok(&["run", "--continue", "--system", "Changed.", "hi"]);
    assert_eq!(project.trace("model_call")[1]["miss"], Value::Null);
}

#[test]
fn a_changed_file_waits_for_reload_and_the_trace_shows_what_it_cost() {
    let project = Project::on(
        "anthropic",
        [cold("First."), Reply::text("Second.").usage([10_000, 10_000, 0, 0]), cold("Third.")],
    );
    project.write("AGENTS.md", "Use tabs.");
    let terminal = project.workbench(&["hi"]);
    terminal.wait_for("cold send $0.0250");
    terminal.wait_for("warm 4:");
    project.write("AGENTS.md", "Use spaces.");
    terminal.wait_for("changed on disk: AGENTS.md. /reload takes that up");
    put(&project.root, ".claude/skills/new/SKILL.md", "---\ndescription: New\n---\n");
    terminal.wait_for("changed on disk: AGENTS.md, the skills");
    terminal.enter("again");
    assert_has(project.server.request(1).raw, "Use tabs.");
    terminal.wait_for("Second.");
    terminal.enter("/reload");
    assert_has(terminal.wait_for("reloaded AGENTS.md"), "$0.0230 more");
    terminal.enter("more");
    let screen = terminal.wait_for("prefix changed: AGENTS.md");
    assert!(
        screen.contains("+$0.0230") && screen.contains("▁█▁") && screen.contains("10.0k of 64.0k"),
        "{screen}"
    );

    terminal.press("\td");
    let screen = terminal.wait_for("the cache has nothing from request 2");
    assert!(
        screen.contains("- system.text: Use tabs.")
            && screen.contains("+ system.text: Use spaces."),
        "{screen}"
    );
    terminal.press(&format!("{ESC}r"));
    terminal.wait_for("{\"model\":\"m\",\"stream\":true");
    terminal.press(&format!("{ESC}{ESC}/context\r"));
    let screen = terminal.wait_for("What fills the window");
    assert!(
        ["the base prompt", "the skills", "the tools", "replies", " bytes "]
            .iter()
            .all(|part| screen.contains(part)),
        "{screen}"
    );
}

#[test]
fn the_long_lifetime_is_asked_for_where_there_is_one() {
    let project = Project::playing([cold("Hi.")]);
    let openai =
        format!("[providers.openai]\nbase_url = '{}'\napi_key_optional = true", project.server.url);
    project.configure(&format!("cache.long_lifetime = true\n{openai}"));
    for model in ["anthropic/claude-sonnet-5-6", "openai/gpt-6.2-sol", "openai/gpt-5.5"] {
        project.ok(&["run", "--model", model, "hi"]);
    }
    assert_eq!(project.server.request(0).body["system"][0]["cache_control"]["ttl"], "1h");
    assert_eq!(project.query("SELECT cost_usd FROM calls ORDER BY ts LIMIT 1"), ["0.04"]);
    assert_eq!(
        [1, 2].map(|n| project.server.request(n).body["prompt_cache_options"]["ttl"].clone()),
        [json!("12h"), Value::Null]
    );
}

#[test]
fn the_cache_is_kept_warm_during_a_question_up_to_the_cap_and_outside_the_history() {
    let refresh = Reply::text("discarded").usage([10_000, 10_000, 0, 0]);
    let mut project = Project::on(
        "anthropic",
        [Reply::bash("touch a").usage([10_000, 0, 10_000, 0]), refresh.clone(), refresh],
    );
    project.provider_settings = "cache.seconds = 2".into();
    project.configure("model = 'anthropic/m'\ncache.keep_warm_usd = 0.005");
    let terminal = project.workbench(&["go"]);
    assert_eq!(
        (project.server.request(2).pieces(), &project.server.request(2).body["max_tokens"]),
        (project.server.request(0).pieces(), &json!(16))
    );
    terminal.wait_for("expired");
    terminal.press("y");
    terminal.wait_for_answer("Done.");
    assert!(!project.server.request(3).raw.contains("discarded"));
    assert!(eventually(|| project.query("SELECT purpose FROM calls ORDER BY n")
        == ["reply", "keep_warm", "keep_warm", "reply"]));
    project.ok(&["audit"]);
}

#[test]
fn an_answer_does_not_wait_for_a_call_that_keeps_the_cache_warm() {
    let first = Reply::bash("touch a").usage([10_000, 0, 10_000, 0]);
    let mut project = Project::on("anthropic", [first, Reply::text("never ends").stalling()]);
    project.provider_settings = "cache.seconds = 2".into();
    project.configure("model = 'anthropic/m'\ncache.keep_warm_usd = 0.005");
    let terminal = project.workbench(&["go"]);
    project.server.request(1);
    terminal.answer("y", "Done.");
    assert_eq!(project.outcomes("model_call"), ["ok", "aborted", "ok"]);
}
