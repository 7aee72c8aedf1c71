//! Finding sessions again: the browser, search, forks and exports.

use std::fs;

use crate::rig::*;

const TO_SESSIONS: &str = "\x1b[Z";

fn three_sessions() -> Project {
    let project = Project::playing([
        Reply::bash("echo 'src/foo-bar.rs: say(\"hi\")'"),
        Reply::text("重试逻辑已修复"),
        Reply::text("Costly.").usage([900_000, 0, 0, 0]),
    ]);
    for prompt in ["Retry on 429", "Port the Parser", "Flaky test"] {
        project.ok(&["run", "--mode", "auto", prompt]);
    }
    project
}

fn titles(project: &Project, arguments: &[&str]) -> Vec<String> {
    let listed = project.ok(&[&["sessions", "--json"], arguments].concat()).json();
    listed
        .as_array()
        .unwrap()
        .iter()
        .map(|session| session["title"].as_str().unwrap().into())
        .collect()
}

#[test]
fn text_is_found_as_it_was_typed() {
    let project = three_sessions();
    assert_eq!(titles(&project, &[]), ["Flaky test", "Port the Parser", "Retry on 429"]);
    for query in ["src/foo-bar.rs", "say(\"hi\")", "逻辑已", "修复", "ON 429", "(\""] {
        assert_eq!(titles(&project, &[query]), ["Retry on 429"], "{query}");
    }
    for query in ["parser OR flaky", "NEAR(a b)", "%%%", "*", "429 zz"] {
        assert_eq!(titles(&project, &[query]), [""; 0], "{query}");
    }
    project.ok(&["run", "--continue", "appended later"]);
    assert_has(project.ok(&["sessions", "LATER"]).stdout, "… appended later");
}

#[test]
fn the_index_is_only_a_cache_and_a_damaged_log_hides_no_other() {
    let project = three_sessions();
    titles(&project, &["parser"]);
    project
        .write_in_store("search-1.sqlite", "not a database, though long enough to be read as one");
    project.write_in_store("sessions/broken.jsonl", b"\xff\n{\n");
    assert_eq!(titles(&project, &["parser"]), ["Port the Parser"]);
    let listed = project.ok(&["sessions", "--json"]).json();
    assert_eq!(
        (listed.as_array().unwrap().len(), &listed[0]["damage"]),
        (4, &json!("a line of its log is damaged"))
    );
}

#[test]
fn the_browser_previews_sorts_and_searches_while_a_turn_runs() {
    let project = three_sessions();
    project.server.then([Reply::text("Still going").stalling()]);
    let terminal = project.workbench(&["mine"]);
    terminal.wait_for("● mine");
    terminal.press(&format!("{TO_SESSIONS}{DOWN}{DOWN}"));
    assert_has(terminal.wait_for("Costly."), "Preview");
    terminal.press("sg");
    terminal.wait_for("Sessions · dearest");
    terminal.wait_for("▸ Port the Parser");
    terminal.press("/foo-bar");
    terminal.wait_for("▸ Retry on 429");
    terminal.wait_for("✓ bash echo");
    terminal.press(&format!("{ESC}{ESC}"));
    assert_has(terminal.wait_for("Still"), "Esc abort");

    project.ok(&["run", "From elsewhere"]);
    terminal.wait_for("From elsewhere");
}

#[test]
fn a_search_opens_the_session_at_its_hit() {
    let long: String = (1..=200).map(|n| format!("line {n}\n")).collect();
    let project = Project::playing([Reply::text("A needle."), Reply::text(&long)]);
    project.ok(&["run", "one"]);
    project.ok(&["run", "--continue", "two"]);
    let terminal = project.workbench(&[]);
    terminal.press(&format!("{TO_SESSIONS}/needle"));
    terminal.wait_for("│ A needle.");
    terminal.press("\r");
    assert!(!terminal.wait_for("┃ A needle.").contains("line 200"));
}

#[test]
fn a_search_finds_everything_though_its_index_cannot_be_opened() {
    let project = three_sessions();
    let index = project.store().join("search-1.sqlite");
    std::fs::remove_file(&index).ok();
    std::fs::create_dir(index).unwrap();
    let terminal = project.workbench(&[]);
    terminal.wait_for("Flaky test");
    terminal.press(&format!("{TO_SESSIONS}/parser"));
    terminal.wait_until_gone("Flaky test");
    terminal.wait_for("▸ Port the Parser");
}

#[test]
fn renaming_and_archiving_do_not_change_which_session_is_the_latest() {
    let project = three_sessions();
    let terminal = project.workbench(&[]);
    terminal.wait_for("Port the Parser");
    terminal.press(&format!("{TO_SESSIONS}{DOWN}r\x15Renamed\r"));
    terminal.wait_for("▸ Renamed");
    terminal.press("a");
    terminal.wait_until_gone("Renamed");
    assert_eq!(titles(&project, &[]), ["Flaky test", "Retry on 429"]);
    assert_eq!(titles(&project, &["--archived"]), ["Flaky test", "Renamed", "Retry on 429"]);
}

#[test]
fn an_archived_session_is_not_the_latest_until_it_is_resumed() {
    let project = three_sessions();
    let id = project.ok(&["sessions", "--json"]).json()[0]["id"].as_str().unwrap().to_string();
    let mut terminal = project.workbench(&[]);
    terminal.wait_for("Flaky test");
    terminal.press(&format!("{TO_SESSIONS}a"));
    terminal.wait_until_gone("Flaky test");
    terminal.quit();
    assert_has(project.ok(&["export"]).stdout, "# Port the Parser");
    project.ok(&["run", "--resume", &id[id.len() - 8..id.len() - 1], "again"]);
    assert_eq!(titles(&project, &[])[0], "Flaky test");
}

#[test]
fn a_fork_of_an_open_session_stands_alone_and_counts_no_call_twice() {
    let project = Project::playing([Reply::text("One."), Reply::text("Two.")]);
    project.ok(&["run", "first"]);
    project.ok(&["run", "--continue", "second"]);
    let parent = project.logs().remove(0);
    let mut holder = project.workbench(&["--continue"]);
    let mut terminal = project.workbench(&[]);
    terminal.wait_for("first");
    terminal.press(&format!("{TO_SESSIONS}f"));
    terminal.wait_for("before 2. second");
    terminal.press(&format!("{DOWN}\r"));
    terminal.wait_for("┃ One.");
    terminal.enter(" try");
    let prompt = "<note>The user is there now, and can answer.</note>\n\nsecond try";
    assert_eq!(project.server.request(2).ending(2), ["One.", prompt]);
    terminal.wait_for_answer("Done.");
    terminal.quit();
    holder.quit();

    let spent = || project.query("SELECT count(*), count(DISTINCT session_id) FROM calls");
    assert_eq!(
        (spent(), &project.ok(&["sessions", "--json"]).json()[0]["cost_usd"]),
        (vec!["3|2".into()], &json!(0.003))
    );
    assert_has(project.ok(&["sessions"]).stdout, "↳ first");
    fs::remove_file(project.store().join("metrics.sqlite")).unwrap();
    project.ok(&["audit", "--repair"]);
    assert_eq!(spent(), ["3|2"]);
    fs::remove_file(parent).unwrap();
    project.ok(&["run", "--continue", "third"]);
    project.ok(&["audit"]);
}

#[test]
fn an_export_has_diffs_and_costs_and_keeps_text_as_text() {
    let nasty = "</pre><script>alert(1)</script>\n```\n\x1b[2J";
    let key = "sk-test-0123456789abcdef";
    let mut project =
        Project::playing([Reply { text: nasty.into(), ..Reply::bash("echo '<b>new' > a") }]);
    project.variables.push(("TEST_KEY", key.into()));
    project.write("a", format!("old {key}\n"));
    project.ok(&["run", "--mode", "auto", nasty]);
    project.ok(&["export", "-o", "page.html"]);
    let page = project.read("page.html").unwrap();
    let markdown = project.ok(&["export"]).stdout;
    assert!(
        page.contains("<del>-old [redacted key]</del><ins>+&lt;b&gt;new</ins>")
            && !page.contains("<script"),
        "{page}"
    );
    assert_has(&markdown, "-old [redacted key]\n+<b>new");
    let is_html = |event| {
        matches!(event, pulldown_cmark::Event::Html(_) | pulldown_cmark::Event::InlineHtml(_))
    };
    assert!(!pulldown_cmark::Parser::new(&markdown).any(is_html), "{markdown}");
    assert!([page, markdown].iter().all(|text| text.contains("$0.0060") && !text.contains('\x1b')));
}

#[test]
fn an_export_names_changes_that_its_text_cannot_show() {
    let line = r"printf 'p\nq\n' > ends; printf 'caf\350\n' > latin; printf 'b\r\n' > kept";
    let project = Project::playing([Reply::bash(line)]);
    project.write("ends", "p\r\nq\r\n");
    project.write("latin", b"caf\xe9\n");
    project.write("kept", "a\r\n");
    project.ok(&["run", "--mode", "auto", "convert"]);
    let page = project.ok(&["export"]).stdout;
    assert_has(&page, "ends  +2 −2  (line endings differ)\n");
    assert_has(&page, "latin  +1 −1  (not UTF-8; a patch has its bytes)\n");
    assert_has(&page, "kept  +1 −1\n");
}

#[test]
fn an_export_goes_through_a_link_and_leaves_it_one() {
    let project = Project::playing([]);
    project.ok(&["run", "hello"]);
    project.write("real.md", "x".repeat(10_000));
    std::os::unix::fs::symlink("real.md", project.root.join("link.md")).unwrap();
    project.ok(&["export", "-o", "link.md"]);
    assert!(project.root.join("link.md").is_symlink());
    assert_eq!(project.read("real.md").unwrap().trim(), project.ok(&["export"]).stdout.trim());
}
