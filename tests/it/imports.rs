//! `crab import`, on logs in the forms that the other agents write. `benches/peers/imports.py` runs
//! the real ones.

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, TimeDelta, Utc};

use crate::rig::*;

/// Another agent's log. Each line is a second after the one before.
#[derive(Clone)]
struct Theirs {
    lines: Vec<Value>,
    now: DateTime<Utc>,
    cwd: Value,
}

impl Theirs {
    fn new(project: &Project) -> Self {
        let midnight = Utc::now().date_naive().and_hms_opt(0, 0, 0).unwrap().and_utc();
        Self { lines: Vec::new(), now: midnight, cwd: json!(project.root) }
    }

    fn add(&mut self, mut line: Value) -> &mut Self {
        self.now += TimeDelta::seconds(1);
        line["timestamp"] = json!(self.now);
        self.lines.push(line);
        self
    }

    fn wait(&mut self, minutes: i64) -> &mut Self {
        self.now += TimeDelta::minutes(minutes);
        self
    }

    fn message(&mut self, kind: &str, message: Value) -> &mut Self {
        let parent = self.lines.last().map(|line| line["uuid"].clone());
        let uuid = format!("{}{message}", self.now);
        self.add(json!({
            "type": kind,
            "message": message,
            "uuid": uuid,
            "parentUuid": parent,
            "cwd": self.cwd,
            "sessionId": "a",
        }))
    }

    fn prompt(&mut self, text: &str) -> &mut Self {
        self.message("user", json!({"content": text}))
    }

    fn reply_with(&mut self, id: &str, block: Value, [fresh, read, output]: [u64; 3]) -> &mut Self {
        let usage = json!({
            "input_tokens": fresh,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": 0,
            "output_tokens": output,
        });
        self.message(
            "assistant",
            json!({"id": id, "model": "m", "content": [block], "usage": usage}),
        )
    }

    /// It costs $0.003.
    fn reply(&mut self, text: &str) -> &mut Self {
        self.reply_with(text, json!({"type": "text", "text": text}), [1_000, 0, 100])
    }

    fn uses(&mut self, id: &str, name: &str, input: Value, result: &str) -> &mut Self {
        self.reply_with(
            id,
            json!({"type": "tool_use", "id": name, "name": name, "input": input}),
            [1_000, 0, 100],
        );
        self.message(
            "user",
            json!({"content": [{"type": "tool_result", "tool_use_id": name, "content": result}]}),
        )
    }

    fn with(&mut self, key: &str, value: Value) -> &mut Self {
        self.lines.last_mut().unwrap()[key] = value;
        self
    }

    fn codex(&mut self, kind: &str, payload: Value) -> &mut Self {
        self.add(json!({"type": kind, "payload": payload}))
    }

    fn thread(&mut self, mut about: Value) -> &mut Self {
        about["cwd"] = self.cwd.clone();
        self.codex("session_meta", about).codex("turn_context", json!({"model": "m"}))
    }

    fn says(&mut self, role: &str, text: &str) -> &mut Self {
        self.codex(
            "response_item",
            json!({"type": "message", "role": role, "content": [{"text": text}]}),
        )
    }

    fn total(&mut self, calls: u64) -> &mut Self {
        let usage = |calls| {
            json!({
                "input_tokens": 1_000 * calls,
                "cached_input_tokens": 0,
                "output_tokens": 100 * calls,
            })
        };
        self.codex(
            "event_msg",
            json!({
                "type": "token_count",
                "info": {"total_token_usage": usage(calls), "last_token_usage": usage(1)},
            }),
        )
    }

    fn counted(&mut self, calls: u64) -> &mut Self {
        let usage = json!({"input_tokens": 1_000, "cached_input_tokens": 0, "output_tokens": 100});
        self.codex("token_usage_record", json!({"response_id": calls.to_string(), "usage": usage}))
            .total(calls)
    }

    fn text(&self) -> String {
        self.lines.iter().map(|line| format!("{line}\n")).collect()
    }

    fn save(&self, project: &Project, name: &str) {
        let path = if name.starts_with("rollout") {
            format!(".codex/sessions/2026/10/01/{name}")
        } else {
            claudes(project, name)
        };
        project.write_at_home(&path, self.text());
    }
}

fn claudes(project: &Project, name: &str) -> String {
    format!(
        ".claude/projects/{}/{name}",
        project.root.to_str().unwrap().replace(['/', '.', '_'], "-")
    )
}

/// Returns the calls, the prompt's tokens and the output's, once the audit has passed.
fn counts(project: &Project, source: &str) -> [u64; 3] {
    project.ok(&["audit"]);
    let total = &project.ok(&["metrics", "--source", source, "--json"]).json()["total"];
    ["calls", "prompt_tokens", "completion_tokens"].map(|key| total[key].as_u64().unwrap_or(0))
}

fn found(project: &Project, words: &str) -> Vec<Value> {
    project.ok(&["sessions", "--json", words]).json().as_array().unwrap().clone()
}

/// Resumes the newest session that has these words, and returns the request.
fn resume(project: &Project, words: &str, more: &[&str]) -> String {
    resume_by_id(project, &found(project, words)[0], more)
}

fn resume_by_id(project: &Project, session: &Value, more: &[&str]) -> String {
    project.ok(&[&["run", "--resume", session["id"].as_str().unwrap(), "go on"], more].concat());
    project.server.requests().pop().unwrap().pieces().iter().map(Value::to_string).collect()
}

#[test]
fn each_of_claude_codes_calls_counts_once_and_the_session_goes_on_from_its_compaction() {
    let project = Project::playing([]);
    let mut log = Theirs::new(&project);
    log.prompt("first").reply_with(
        "1",
        json!({"type": "thinking", "thinking": "Hm."}),
        [1_000, 0, 3],
    );
    log.uses("1", "Agent", json!({"prompt": "Count", "description": "x"}), "Three.")
        .reply("before the summary");
    let mut subagent = Theirs { lines: Vec::new(), ..log.clone() };
    subagent.prompt("Count").reply("Three plums.").save(&project, "a/subagents/agent-b.jsonl");
    let mut asides = Theirs { lines: Vec::new(), ..log.clone() };
    asides.add(json!({"attachment": {"source": "compact", "sent": {"model": "m"}}}));
    asides.add(json!({
        "attachment": {
            "source": "compact",
            "came": {"usage": {"input_tokens": 1_000, "output_tokens": 100}},
        },
    }));
    asides.save(&project, "a/subagents/model-calls/calls.jsonl.record");
    log.wait(1).prompt("The story so far.").with("isCompactSummary", json!(true));
    log.prompt("a sequel").uses("2", "Read", json!({"file_path": "f"}), "medlar");
    log.uses("2", "TodoWrite", json!({"todos": ["prune"]}), "Noted.")
        .reply("after the summary")
        .save(&project, "a.jsonl");
    log.prompt("in the fork").reply("forked").save(&project, "fork.jsonl");

    assert_has(project.ok(&["import"]).stdout, "Claude Code: 2 sessions · 7 calls · $0.021");
    assert_has(project.ok(&["import"]).stdout, "0 new sessions; 0 had grown, and 2 had not");
    assert_eq!([counts(&project, "claude"), counts(&project, "crab")], [[7, 7_000, 700], [0; 3]]);
    assert_eq!(
        project.query("SELECT count(*) FROM turns UNION ALL SELECT count(*) FROM tools"),
        ["4", "3"]
    );
    let fork = &found(&project, "forked")[0];
    let original = found(&project, "medlar").pop().unwrap();
    assert_eq!(
        [&fork["forked_from"], &fork["cost_usd"], &fork["source"]],
        [&original["id"], &json!(0.003), &json!("claude")]
    );
    assert_eq!(
        [&found(&project, "plums")[0]["parent"], &original["cost_with_subagents_usd"]],
        [&original["id"], &json!(0.018)]
    );
    assert_has(project.crab(&["run", "--continue", "go"]).exits(1).stderr, "imported");

    project.configure("model = 'chat/m'\n[budget]\nday = 0.01\nsession = 0.01");
    for model in [&[][..], &["--model", "anthropic/m"], &["--model", "responses/m"]] {
        let sent = resume_by_id(&project, &original, model);
        let places = ["The story so far.", "a sequel", "medlar", "prune", "after the summary"]
            .map(|text| sent.find(text));
        assert!(places[0].is_some() && places.is_sorted(), "{sent}");
        assert!(
            !["before the summary", "TodoWrite", "file_path"]
                .iter()
                .any(|text| sent.contains(text)),
            "{sent}"
        );
    }
    assert_eq!(project.trace("model_call").pop().unwrap()["n"], 8);
    assert_eq!([counts(&project, "crab")[0], counts(&project, "all")[0]], [3, 10]);
}

#[test]
fn a_session_that_grows_on_either_side_or_both_loses_nothing() {
    let project = Project::playing([Reply::text("crab's own")]);
    let mut log = Theirs::new(&project);
    log.prompt("first").reply_with("one", json!({"type": "text", "text": "Half"}), [1_000, 0, 1]);
    project.write_at_home(&claudes(&project, "a.jsonl"), log.text() + r#"{"type":"assis"#);
    assert!(!project.ok(&["import"]).stderr.contains("warning"));
    assert_eq!(found(&project, "Half").len(), 1);
    log.reply("one").prompt("second").reply("two").save(&project, "a.jsonl");
    project.ok(&["import", "claude"]);
    assert_eq!((counts(&project, "claude"), project.logs().len()), ([2, 2_000, 200], 1));

    resume(&project, "two", &[]);
    log.prompt("third").reply("three").save(&project, "a.jsonl");
    for _ in 0..2 {
        project.ok(&["import"]);
        assert_eq!(
            ([counts(&project, "claude")[0], counts(&project, "crab")[0]], project.logs().len()),
            ([3, 1], 2)
        );
    }
    assert_eq!(found(&project, "three")[0]["forked_from"], found(&project, "crab's own")[0]["id"]);
    assert_eq!(
        project.read(&format!("../home/{}", claudes(&project, "a.jsonl"))).unwrap(),
        log.text()
    );

    project.ok(&["sessions", "--delete", found(&project, "three")[0]["id"].as_str().unwrap()]);
    project.ok(&["import"]);
    assert_eq!((counts(&project, "claude")[0], found(&project, "three").len()), (3, 0));
}

#[test]
fn the_largest_count_of_a_call_holds_whichever_file_has_it() {
    let project = Project::playing([]);
    for (name, minutes, output) in [("a.jsonl", 0, 1), ("b.jsonl", 1, 100), ("c.jsonl", 2, 0)] {
        let mut log = Theirs::new(&project);
        log.wait(minutes)
            .prompt("first")
            .reply_with("one", json!({"type": "text", "text": "Hi"}), [1_000, 0, output])
            .save(&project, name);
    }
    project.ok(&["import"]);
    assert_eq!(counts(&project, "claude"), [1, 1_000, 100]);
}

#[test]
fn codexs_calls_count_once_in_new_logs_and_in_old_ones() {
    let project = Project::playing([]);
    let mut log = Theirs::new(&project);
    log.thread(json!({"id": "a"})).says("user", "<environment_context>").says("user", "first");
    log.codex(
        "response_item",
        json!({
            "type": "function_call",
            "name": "exec_command",
            "call_id": "1",
            "arguments": r#"{"cmd":"ls"}"#,
        }),
    );
    log.codex(
        "response_item",
        json!({
            "type": "custom_tool_call",
            "name": "apply_patch",
            "call_id": "2",
            "input": "+quince",
        }),
    )
    .counted(1);
    for id in ["1", "2"] {
        log.codex(
            "response_item",
            json!({"type": "function_call_output", "call_id": id, "output": "fine"}),
        );
    }
    log.says("assistant", "one").counted(2);
    let mut fork = Theirs { lines: Vec::new(), ..log.clone() };
    fork.thread(json!({"id": "f", "forked_from_id": "a"}))
        .says("user", "in the fork")
        .says("assistant", "forked")
        .counted(3)
        .save(&project, "rollout-f.jsonl");
    log.wait(1)
        .says("user", "after the fork")
        .says("assistant", "two")
        .counted(3)
        .save(&project, "rollout-a.jsonl");

    let mut old = Theirs::new(&project);
    old.thread(json!({"id": "o"}))
        .says("user", "old")
        .total(1)
        .says("assistant", "1")
        .total(1)
        .says("user", "more")
        .says("assistant", "2")
        .total(2)
        .save(&project, "rollout-o.jsonl");
    let mut subagent = Theirs::new(&project);
    subagent.wait(1).thread(json!({"id": "s", "parent_thread_id": "o"})).total(1).total(2);
    subagent
        .says("user", "Count")
        .says("assistant", "Three plums.")
        .total(3)
        .save(&project, "rollout-s.jsonl");

    project.ok(&["import"]);
    assert_eq!(counts(&project, "codex"), [7, 7_000, 700]);
    assert_eq!(found(&project, "plums")[0]["parent"], found(&project, "more")[0]["id"]);
    for wire in WIRES {
        let sent = resume(&project, "forked", &["--model", &format!("{wire}/m")]);
        for text in ["first", "+quince", "in the fork"].iter() {
            assert_has(&sent, text);
        }
        assert!(
            !["after the fork", "exec_command", "apply_patch", "environment_context"]
                .iter()
                .any(|text| sent.contains(text)),
            "{sent}"
        );
    }
}

#[test]
fn a_miss_has_a_cause_only_where_the_log_shows_one() {
    let project = Project::playing([]);
    let mut log = Theirs::new(&project);
    let text = json!({"type": "text", "text": "Hi"});
    for (id, minutes, read) in [("1", 0, 0), ("2", 1, 10_000), ("3", 2, 0), ("4", 20, 0)] {
        log.wait(minutes).prompt("go").reply_with(id, text.clone(), [10_000 - read, read, 0]);
    }
    log.save(&project, "a.jsonl");
    assert_has(project.ok(&["import"]).stdout, "Expired caches cost $0.018");
    assert_eq!(
        project.query("SELECT miss_cause FROM calls ORDER BY n"),
        ["", "", "unknown", "expired"]
    );
}

#[test]
fn what_was_rewound_is_paid_for_but_not_resumed_and_local_commands_are_no_prompts() {
    let project = Project::playing([]);
    let mut log = Theirs::new(&project);
    log.prompt("<command-name>/clear</command-name>")
        .prompt("<local-command-stdout></local-command-stdout>");
    let image = json!({"type": "image", "source": {"data": BASE64_STANDARD.encode(PNG)}});
    log.message("user", json!({"content": [{"type": "text", "text": "first"}, image]}))
        .reply("one");
    let fork_point = log.lines.last().unwrap()["uuid"].clone();
    log.prompt("a wrong turn").reply("two").prompt("a better one").with("parentUuid", fork_point);
    log.reply_with(
        "3",
        json!({"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "touch ran"}}),
        [1_000, 0, 100],
    )
    .save(&project, "a.jsonl");
    project.ok(&["import"]);
    assert_eq!(
        (counts(&project, "claude")[0], &found(&project, "wrong")[0]["title"]),
        (3, &json!("first"))
    );
    let sent = resume(&project, "better", &["--mode", "auto"]);
    assert!(
        sent.contains("a better one") && sent.contains("image/png") && !sent.contains("wrong"),
        "{sent}"
    );
    assert_eq!(project.read("ran"), None);
}

#[test]
fn bad_input_is_named_secrets_are_masked_and_other_projects_stay_out() {
    const KEY: &str = "sk-0123456789abcdefghij";
    let mut project = Project::playing([]);
    project.variables.push(("TEST_KEY", KEY.into()));
    assert_has(project.ok(&["import"]).stdout, "Found no sessions");
    let mut log = Theirs::new(&project);
    log.cwd = json!(project.root.join("a/removed/folder"));
    log.prompt(KEY).add(json!({"type": "novelty"})).uses(
        "1",
        "Bash",
        json!({"command": KEY}),
        &format!("{}{KEY}", "x".repeat(160)),
    );
    log.reply("cut HALF").with("sparkle", json!(1));
    let text = format!("\u{feff}{}not json\n", log.text().replace("HALF", r"\ud83d"))
        .replace('\n', "\r\n");
    project.write_at_home(&claudes(&project, "a.jsonl"), text);
    project.write_at_home(&claudes(&project, "junk.jsonl"), b"\xff\xfe\n");
    project.write_at_home(&claudes(&project, "cr.jsonl"), log.text().replace('\n', "\r"));
    project.write_at_home(".codex/sessions/rollout-z.jsonl.zst", "");
    let mut elsewhere = Theirs::new(&project);
    elsewhere.cwd = json!(format!("{}-2", project.root.display()));
    elsewhere.prompt("theirs").reply("other").save(&project, "b.jsonl");
    let told = project.ok(&["import"]).stderr;
    for text in [
        "junk.jsonl is skipped",
        "cr.jsonl is skipped",
        "compressed",
        "1 unknown record (novelty), 1 unknown field (sparkle), 1 damaged line",
    ] {
        assert_has(&told, text);
    }
    assert_eq!(counts(&project, "all")[0], 2);
    assert!(project.stored_files_with(&KEY[..9]).is_empty());
}

#[test]
fn a_session_is_found_by_the_id_that_it_had() {
    let project = Project::playing([]);
    let id = "3f2a1111-2222-4333-8444-555566667777";
    Theirs::new(&project).prompt("theirs").reply("so").save(&project, &format!("{id}.jsonl"));
    project.ok(&["import"]);
    assert_has(project.ok(&["export", id]).stdout, "theirs");
    project.ok(&["run", "--resume", &id[..8], "go on"]);
    assert_has(project.ok(&["export", &id[24..]]).stdout, "go on");
    assert_has(project.crab(&["export", "3f2a1112"]).exits(1).stderr, "there is no session");
}

#[test]
fn the_workbench_offers_an_import_once_and_resumes_what_it_brings() {
    let project = Project::playing([]);
    Theirs::new(&project).prompt("their prompt").reply("their reply").save(&project, "a.jsonl");
    let terminal = project.workbench(&[]);
    terminal.wait_for("1 session from Claude Code");
    terminal.press("/import\r");
    terminal.wait_for("Imported 1 new session");
    terminal.wait_for("their prompt");
    let terminal =
        project.workbench(&["--resume", found(&project, "their")[0]["id"].as_str().unwrap()]);
    terminal.wait_for("their reply");
    terminal.press("go on\r");
    terminal.wait_for("Done.");
    assert!(!terminal.screen().contains("/import"));
}

#[test]
fn a_rewind_is_followed_through_commands_and_a_queued_prompt_waits_for_the_results() {
    let project = Project::playing([]);
    let mut log = Theirs::new(&project);
    let typed = json!([
        {"type": "text", "text": "<system-reminder>Psst</system-reminder>"},
        {"type": "text", "text": "first"},
    ]);
    log.message("user", json!({"content": typed})).reply("one");
    let fork_point = log.lines.last().unwrap()["uuid"].clone();
    log.prompt("<command-name>/wrong</command-name>").reply("two");
    log.prompt("<command-name>/model</command-name>")
        .with("parentUuid", fork_point)
        .prompt("<local-command-stdout></local-command-stdout>");
    log.prompt("better").uses("3", "Bash", json!({"command": "ls"}), "medlar");
    let result = log.lines.pop().unwrap();
    log.add(json!({
        "type": "attachment",
        "uuid": "q",
        "attachment": {"type": "queued_command", "prompt": "also this"},
    }));
    log.add(result)
        .with("parentUuid", json!("q"))
        .reply("four")
        .prompt("last")
        .reply("five")
        .save(&project, "a.jsonl");
    project.ok(&["import"]);
    let sent = resume(&project, "medlar", &[]);
    let places =
        ["\"first", "better", "medlar", "also this", "four", "five"].map(|text| sent.rfind(text));
    assert!(places[0].is_some() && places.is_sorted() && !sent.contains("wrong"), "{sent}");
}

#[test]
fn a_price_that_is_added_later_is_taken_up() {
    let project = Project::playing([]);
    Theirs::new(&project).prompt("go").reply("one").save(&project, "a.jsonl");
    let prices = project.read("../home/.crab/pricing.toml").unwrap();
    project.write_at_home(".crab/pricing.toml", "");
    assert_has(project.ok(&["import"]).stdout, "no price for m");
    project.write_at_home(".crab/pricing.toml", prices);
    assert_has(project.ok(&["import"]).stdout, "$0.0030 at list prices");
    project.ok(&["audit"]);
}
