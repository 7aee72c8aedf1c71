//! A newcomer's first minute: the connect screen, the tour and `crab doctor`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::rig::*;

#[test]
fn a_local_server_is_found_and_the_first_prompt_is_kept() {
    let mut project = Project::playing([]);
    project.configure("# My settings.");
    project.variables.push(("DEEPSEEK_API_KEY", "sk-found-0123456789".into()));
    let terminal = project.workbench(&["my words"]);
    terminal.wait_for("key from DEEPSEEK_API_KEY");
    terminal.press("chat/m");
    terminal.wait_for("▸ chat/m");
    terminal.press("\r");
    terminal.wait_for("the model is now chat/m");
    terminal.press("\r");
    assert!(project.server.request(0).last().ends_with("my words"));
    let config = fs::read_to_string(project.home.join("config.toml")).unwrap();
    assert!(config.contains("model = \"chat/m\"") && config.contains("# My settings."), "{config}");
}

#[test]
fn a_new_key_is_hidden_stored_privately_and_used() {
    let project = Project::playing([]);
    project.configure(&format!(
        "model = 'deepseek/deepseek-flash'\n[providers.deepseek]\nbase_url = '{}'",
        project.server.url
    ));
    let terminal = project.workbench(&[]);
    terminal.wait_for("no API key for deepseek");
    terminal.press("key deepseek");
    terminal.wait_for("▸ Enter a key for deepseek");
    terminal.press("\r");
    terminal.paste("sk-new-0123456789\n");
    assert!(!terminal.wait_for("•••••").contains("sk-new"));
    terminal.press("\r");
    terminal.wait_for("the model is now deepseek/deepseek-flash");
    terminal.enter("hi");
    assert_has(project.server.request(0).head, "bearer sk-new-0123456789\r\n");
    assert_eq!(
        project.home.join("keys/deepseek").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
}

#[test]
fn the_tour_runs_for_real_and_leaves_nothing_behind() {
    let mut project = Project::playing([]);
    project.configure("");
    let temporary = project.outside("tmp");
    fs::create_dir(&temporary).unwrap();
    project.variables.push(("TMPDIR", temporary.display().to_string()));
    let mut terminal = project.workbench(&[]);
    terminal.enter("tour");
    assert_has(terminal.wait_for("hunk 1/3"), "SCRIPTED DEMO");
    terminal.answer("yycToo loud\rn", "your comment: “Too loud”");
    terminal.let_the_tour_run_its_test();
    terminal.answer("y", "To see a miss");
    terminal.wait_for_answer("deleted notes.txt");
    terminal.enter("/undo");
    terminal.answer("dA", "notes.txt (brought back)");
    terminal.enter("/effort high");
    terminal.enter("hello");
    terminal.wait_for_answer("effort changed");
    terminal.press("\x04");
    terminal.wait_for("Take the tour");
    terminal.quit();
    assert!(!project.root.join(".crab").exists() && !project.home.join("projects").exists());
    assert_eq!(fs::read_dir(temporary).unwrap().count(), 0);
}

#[test]
fn the_connect_screen_is_usable_on_a_tiny_terminal() {
    let project = Project::playing([]);
    project.configure("");
    Terminal::open(&project, &[], (40, 10)).wait_for("▸ ");
}

#[test]
fn the_doctor_checks_each_thing_without_a_billed_call() {
    let project = Project::playing([]);
    let report = project.ok(&["doctor"]).stdout;
    for line in
        ["✓ config", "✓ key", "✓ endpoint", "✓ model", "✓ window   64,000", "✓ price", "! terminal"]
    {
        assert_has(&report, line);
    }
    project.write("AGENTS.md", "x".repeat(1_000_001));
    let report = project.ok(&["doctor", "--model", "chat/other"]).stdout;
    assert_has(&report, "AGENTS.md is over the limit");
    assert!(report.contains("does not list other") && report.contains("! price"), "{report}");
    assert_has(
        project.crab(&["doctor", "--model", "xai/grok-4.7"]).exits(1).stdout,
        "✗ key      no API key for xai; set XAI_API_KEY",
    );
    assert!(project.server.requests().is_empty());
}

#[test]
fn completions_load_in_bash_and_offer_the_subcommands() {
    let project = Project::playing([]);
    let line = concat!(
        r#"source <("$0" completions bash); COMP_WORDS=(crab met); COMP_CWORD=1; "#,
        r#"_crab crab met crab; echo "${COMPREPLY[@]}""#,
    );
    let ran = Ran::of(
        project.command_for("bash", &["-c", line, env!("CARGO_BIN_EXE_crab")]).spawn().unwrap(),
    );
    assert_eq!(ran.stdout, "metrics\n");
}
