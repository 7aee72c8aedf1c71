//! Subagents: what they see, what they may do, and what they cost.

use rustix::process::{Pid, Signal, kill_process};

use crate::rig::*;

fn delegating(prompts: &[&str]) -> Reply {
    prompts
        .iter()
        .fold(Reply::default(), |reply, prompt| reply.and_call("agent", json!({"prompt": prompt})))
}

fn results(project: &Project) -> Vec<String> {
    let log =
        project.logs().into_iter().find(|log| !log.to_string_lossy().contains("_sub")).unwrap();
    let records = std::fs::read_to_string(log).unwrap();
    let records = records.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    records.filter_map(|record| Some(record["result"]["text"].as_str()?.to_string())).collect()
}

#[test]
fn a_subagent_has_the_prefix_and_no_history_and_its_cost_rolls_up() {
    for wire in WIRES {
        let project = Project::on(
            wire,
            [delegating(&["find it"]), Reply::read("f"), Reply::text("It is in f.")],
        );
        project.write("f", "much to read");
        project.write("AGENTS.md", "House rules.");
        let ran = project.ok(&["run", "the user's own words"]);
        assert_eq!(ran.stdout, "Done.\n");
        assert_has(ran.stderr, "4 calls · hit 0% · cost $0.012");
        let [parent, child, _, last] = &project.server.requests()[..] else { panic!() };
        for part in ["/tools", "/system", "/instructions", "/prompt_cache_key"] {
            assert_eq!(parent.body.pointer(part), child.body.pointer(part), "{wire} {part}");
        }
        assert!(child.raw.contains("House rules.") && !child.raw.contains("own words"));
        assert!(last.raw.contains("It is in f.") && !last.raw.contains("much to read"));

        assert_eq!(
            (project.trace("subagent_call").len(), &project.trace("turn_end")[0]["cost_usd"]),
            (2, &json!(0.012))
        );
        let by_session = project.ok(&["metrics", "--by", "session", "--csv"]).stdout;
        assert!(by_session.contains("0.012") && !by_session.contains("_sub"), "{by_session}");
        let sessions = project.ok(&["sessions", "--json"]).json();
        assert_eq!(sessions[1]["parent"], sessions[0]["id"]);
        project.ok(&["run", "--continue", "more"]);
        assert_has(&project.server.request(4).raw, "own words");
        project.ok(&["audit"]);
        project.ok(&["sessions", "--delete", sessions[0]["id"].as_str().unwrap()]);
        assert_eq!(project.stored_files_with("much to read"), Vec::<std::path::PathBuf>::new());
    }
}

#[test]
fn an_unnamed_subagent_changes_nothing_even_in_auto_mode() {
    let tries = Reply::write("a", "")
        .and_call("bash", json!({"command": "touch b"}))
        .and_call("agent", json!({"prompt": "x"}))
        .and_call("bash", json!({"command": "cat f"}));
    let project = Project::playing([delegating(&["try"]), tries]);
    project.configure("model = 'chat/m'\n[permissions]\nallow = ['bash(touch *)']");
    project.write("f", "readable");
    project.ok(&["run", "--mode", "auto", "go"]);
    assert_eq!((project.read("a"), project.read("b")), (None, None));
    let told = project.server.request(2).ending(4);
    for (result, expected) in
        told.iter().zip(["may not change", "only reads", "cannot start subagents", "readable"])
    {
        assert_has(result, expected);
    }
}

#[test]
fn a_named_agent_has_its_text_tools_and_model_and_no_more_rights_than_its_parent() {
    let call = |name: &str| Reply::call("agent", json!({"prompt": "job", "name": name}));
    let project = Project::playing([
        call("fixer"),
        Reply::write("a", "x").and_call("grep", json!({"pattern": "x"})),
        Reply::text("Tried."),
        call("secret"),
        call("nobody"),
    ]);
    project.configure("model = 'chat/m'\n[permissions]\ndeny = ['agent(sec*)']");
    project.write(
        ".crab/agents/fixer.md",
        "\u{feff}---\r\ndescription: Fixes: things\r\ntools: \
         Read, Write\r\nmodel: chat/other\r\n---\r\nBe careful.\r\n",
    );
    project.write(".crab/agents/secret.md", "Hidden.");
    project.write(".crab/agents/broken.md", "---\ntools: [raed]\n---\nText.");
    assert_has(
        project.ok(&["run", "--mode", "plan", "go"]).stderr,
        "broken.md is left out: there is no tool `raed`",
    );
    let parent = project.server.request(0);
    let child = project.server.request(2);
    assert_has(&parent.raw, "- fixer: Fixes: things");
    assert_eq!(
        (&child.body["messages"][0], &child.body["model"]),
        (&parent.body["messages"][0], &json!("other"))
    );
    assert_has(&child.body["messages"][1], "Be careful.");
    assert_has(&child.ending(2)[0], "plan mode");
    assert_has(&child.ending(2)[1], "list of tools");
    let results = results(&project);
    assert_has(&results[1], "deny agent(sec*)");
    assert_has(&results[2], "there is no agent `nobody`; leave the name out, or use fixer");
}

#[test]
fn a_subagent_s_edit_waits_in_the_queue_and_its_parent_can_undo_it() {
    let project = Project::playing([
        Reply::call("agent", json!({"prompt": "job", "name": "fixer"})),
        Reply::write("a", "x\n"),
        Reply::text("Wrote it."),
        Reply::text("All done."),
    ]);
    project.write(".crab/agents/fixer.md", "Fix things.");
    let terminal = project.workbench(&["go"]);
    terminal.wait_for("1 waiting");
    terminal.press(F3);
    terminal.wait_for("fixer: job · Review");
    terminal.answer("y", "All done.");
    assert!(!terminal.wait_for("ready ·").contains("another session"));
    terminal.enter("/undo");
    terminal.answer("A", "restored 1 file");
    assert_eq!(project.read("a"), None);
}

#[test]
fn four_run_side_by_side_and_an_abort_or_a_kill_stops_them_all() {
    for signal in [Signal::INT, Signal::KILL] {
        let project =
            Project::playing([delegating(&["job 1", "job 2", "job 3", "job 4", "job 5"])]);
        project.server.when("job 1", [Reply::read("f")]);
        project
            .server
            .when("job", std::iter::repeat_n(Reply::text("On it, and then some.").stalling(), 5));
        let child = project.spawn(&["run", "go"]);
        project.server.request(5);
        kill_process(Pid::from_child(&child), signal).unwrap();
        Ran::of(child);
        assert_eq!(project.server.requests().len(), 6);
        let calls = || {
            let total = project.ok(&["metrics", "--json"]).json()["total"].clone();
            [total["calls"].clone(), total["unpriced_calls"].clone()]
        };
        assert_eq!(calls(), [6, 4]);
        project.ok(&["audit"]);
        project.ok(&["run", "--continue", "again"]);
        assert_eq!(calls(), [7, 4]);
        assert_eq!(project.trace("subagent_call").len(), 5);
        assert_eq!(results(&project).len(), 5);
        assert!(project.trace("subagent_call").iter().any(|call| call["outcome"] == "ok"));
        project.ok(&["audit"]);
    }
}

#[test]
fn a_failed_subagent_is_an_error_result_and_results_keep_their_order() {
    let project = Project::playing([delegating(&["slow job", "bad job", "quick job"])]);
    project.server.when("slow job", [Reply::read("f"), Reply::read("g"), Reply::text("Slow.")]);
    project.server.when("bad job", [Reply::error(400, "", "no such thing")]);
    project.server.when("quick job", [Reply::text("Quick.")]);
    project.ok(&["run", "go"]);
    let results = results(&project);
    assert_eq!([&results[0], &results[2]], ["Slow.", "Quick."]);
    assert!(
        results[1].starts_with("Error: the subagent failed")
            && results[1].contains("no such thing")
    );
}

#[test]
fn a_session_s_budget_covers_its_subagents() {
    let project = Project::playing([delegating(&["job 1", "job 2"])]);
    project
        .server
        .when("job", (0..40).map(|n| Reply::call("glob", json!({"pattern": n.to_string()}))));
    assert_has(project.crab(&["run", "--budget", "0.02", "go"]).exits(1).stderr, "is used up");
    // Seven calls use it up, and one more may be in flight by then.
    let calls = project.server.requests().len();
    assert!((7..=8).contains(&calls), "{calls}");
    project.crab(&["run", "--continue", "--budget", "0.02", "go"]).exits(1);
    assert_eq!(project.server.requests().len(), calls);
}
