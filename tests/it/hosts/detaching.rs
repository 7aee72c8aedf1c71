use super::*;

#[test]
fn work_goes_on_after_a_hang_up_and_the_next_crab_has_it_with_the_draft() {
    let project = Project::playing([]);
    let called = project.outside("called");
    let hook = format!(
        "[[hooks]]\nevent = 'needs_user'\ncommand = 'sleep 0.2; cat > {}; echo >> {0}'",
        called.display()
    );
    project.configure(&format!("model = 'chat/m'\nmode = 'auto'\n{hook}"));
    project.server.then([held_by(&project, "a"), Reply::text("All finished.")]);
    let terminal = project.workbench(&["slow job"]);
    wait_until_held(&project, "a");
    terminal.press("half a thought");
    terminal.wait_for("› half a thought");
    hang_up(terminal);
    wait_for_state(&project, "slow job", "working");
    release(&project, "a");
    wait_for_no_host(&project);
    assert_has(project.line_in("../called"), "crab has finished");
    assert_eq!(project.outcomes("turn_end"), ["ok"]);

    let mut terminal = project.workbench(&[]);
    terminal.wait_for("done: slow job");
    terminal.enter(&format!("/resume {}", project.session_id()));
    assert_has(terminal.wait_for("› half a thought"), "All finished.");
    terminal.press("\x15");
    terminal.quit();
    assert_eq!(fs::read_dir(project.store().join("unseen")).unwrap().count(), 0);
}

#[test]
fn a_review_that_is_left_running_comes_back_with_its_marks() {
    let project = Project::playing([
        Reply::write("a", "a\n").and_call("write", json!({"path": "b", "content": "b\n"}))
    ]);
    let mut terminal = project.workbench(&["go"]);
    terminal.answer("n", "hunk 2/2");
    terminal.press("\x04");
    terminal.wait_for("Leave it running");
    terminal.press("y");
    assert_eq!(terminal.exit_status(), 0);
    terminal.wait_for("Work goes on in the background");
    wait_for_state(&project, "go", "needs_you");

    let mut terminal = project.workbench(&["-c"]);
    terminal.wait_for("hunk 2/2");
    terminal.answer("y", "Done.");
    assert_eq!((project.read("a"), project.read("b")), (None, Some("b\n".into())));
    // The old host has closed the session, so the next prompt opens it here.
    assert!(eventually(|| sockets(&project).len() == 1));
    project.server.then([Reply::text("Here now.")]);
    terminal.enter("more");
    assert_has(terminal.wait_for_answer("Here now."), "$0.009");
    terminal.quit();
    wait_for_no_host(&project);
    project.server.assert_each_request_extends_the_last();
    project.ok(&["audit"]);
}

#[test]
fn two_terminals_watch_one_stream_and_the_first_answer_wins() {
    let project =
        Project::playing([Reply::text("Streaming so far, and much more to come").stalling()]);
    let first = project.workbench(&["go"]);
    first.wait_for("Str");
    let second = project.workbench(&["-c"]);
    second.wait_for("Str");
    second.press(ESC);
    first.wait_for("ready ·");
    project.server.then([Reply::bash("echo ran >> log")]);
    second.enter("run it");
    for terminal in [&first, &second] {
        terminal.wait_for_review();
    }
    for terminal in [&first, &second] {
        terminal.press("y");
        terminal.skip(1_000);
    }
    for terminal in [&first, &second] {
        terminal.wait_for("Done.");
    }
    assert_eq!(project.read("log").unwrap(), "ran\n");
    assert_eq!(project.server.requests().len(), 3);
}

#[test]
fn tasks_of_two_projects_are_answered_and_landed_from_one_workbench() {
    let project = repository();
    project.shell("git clone -q . ../other");
    project.server.when("here", [Reply::write("a", "here\n")]);
    project.server.when("there", [Reply::write("a", "there\n")]);
    let started = project.ok(&["task", "--name", "same", "--mode", "edits", "here"]);
    assert_eq!(started.stdout, "same\n");
    project.crab_in("../other", &["task", "--mode", "ask", "--name", "same", "there"]).exits(0);
    wait_for_state(&project, "same", "ready");
    wait_for_state(&project, "same", "needs_you");

    let mut terminal = project.workbench(&[]);
    assert_has(terminal.wait_for("waiting for you: other/same"), "done: same");
    terminal.wait_for("2 waiting");
    terminal.press(F3);
    terminal.wait_for("other/same · Review");
    terminal.answer("y", "Done.");
    assert!(eventually(|| sockets(&project).len() == 1));
    terminal.enter("/land other/same");
    terminal.wait_for("Land same");
    terminal.answer("y", "landed 1 file");
    assert_eq!((project.read("a"), project.read("../other/a").unwrap()), (None, "there\n".into()));
    terminal.enter("/land same");
    terminal.wait_for("+ here");
    terminal.answer("y", "total $0.012");
    assert!(eventually(|| project.read("a").is_some_and(|text| text == "here\n")));
    terminal.wait_for("landed 1 file");
    terminal.quit();
    wait_for_no_host(&project);
    assert_eq!(agents(&project), [Value::Null; 0]);
}

#[test]
fn after_a_crash_or_a_reboot_one_key_goes_on_with_each_task_in_its_mode_and_limits() {
    let project = repository();
    for (name, signal) in [("crashed", Signal::KILL), ("rebooted", Signal::TERM)] {
        project.server.when(name, [held_by(&project, name), Reply::bash("touch went-on")]);
        project.ok(&["task", "--mode", "auto", "--budget", "5", name]);
        wait_until_held(&project, name);
        signal_hosts(&project, signal);
        wait_for_state(&project, name, "interrupted");
    }
    let terminal = project.workbench(&[]);
    terminal.wait_for("interrupted: crashed, rebooted; F5 goes on");
    terminal.press(F5);
    for name in ["crashed", "rebooted"] {
        wait_for_state(&project, name, "ready");
        assert!(folder_of(&project, name).join("went-on").exists());
    }
    let starts = project.records().into_iter().filter(|it| it["type"] == "turn_start");
    assert_eq!(Vec::from_iter(starts.map(|it| it["limits"]["budget_usd"].clone())), ["5", "5"]);
    project.ok(&["audit"]);
}

#[test]
fn stop_ends_one_agent_or_all_with_their_jobs_and_returns_once_they_have_stopped() {
    let project = repository();
    let job = format!("echo $$ > {}; exec sleep 1000", project.outside("pid").display());
    project
        .server
        .when("server", [Reply::call("bash", json!({"command": job, "background": true}))]);
    project.server.when("slow", [held_by(&project, "slow")]);
    project.server.when("script", [held_by(&project, "script")]);
    for name in ["server", "slow"] {
        project.ok(&["task", "--mode", "auto", name]);
    }
    let script = project.spawn(&["run", "--mode", "auto", "script"]);
    for name in ["slow", "script", "pid"] {
        wait_until_held(&project, name);
    }
    assert_eq!(project.ok(&["stop", "slow"]).stdout, "stopped slow\n");
    project.ok(&["drop", "slow"]);
    assert_has(project.crab(&["stop", "slow"]).exits(1).stderr, "there is no agent `slow`");
    assert_eq!(project.ok(&["stop", "--all"]).stdout, "stopped 2 sessions\n");
    assert!(has_ended(&project.line_in("../pid")));
    Ran::of(script).exits(130);
    wait_for_no_host(&project);
}

#[test]
fn with_nobody_there_a_budget_and_the_guard_against_repeats_hold_and_no_cache_is_kept_warm() {
    let mut project = repository();
    project.provider_settings = "cache.seconds = 1".into();
    project.configure("model = 'anthropic/m'\nmode = 'auto'\ncache.keep_warm_usd = 1");
    project.server.when("dear", vec![Reply::bash("true"); 3]);
    project.server.when("circling", vec![Reply::bash("false").usage([10_000, 0, 10_000, 0]); 20]);
    project.ok(&["task", "--budget", "0.004", "dear"]);
    project.ok(&["task", "circling"]);
    for name in ["dear", "circling"] {
        wait_for_state(&project, name, "needs_you");
    }
    let terminal = project.workbench(&["--resume", agents(&project)[1]["id"].as_str().unwrap()]);
    terminal.wait_for("expired");
    assert_eq!(project.server.requests().len(), 2 + 8);
}

#[test]
fn the_title_and_a_notice_say_who_needs_a_user_who_is_not_looking() {
    let project = Project::playing([]);
    project.server.then([Reply::write("a", "a\n")]);
    let terminal = project.workbench(&[]);
    terminal.press("\x1b[O");
    terminal.enter("a; b");
    let has_written =
        |text: &str| assert!(eventually(|| terminal.output().contains(text)), "no {text:?}");
    has_written("\x1b]9;crab: a  b needs you\x1b\\");
    has_written("\x1b]2;crab: a  b needs you · project on main\x1b\\");
    terminal.answer("y", "Done.");
    has_written("\x1b]2;crab: a  b has finished · project on main\x1b\\");
}

#[test]
fn a_task_that_cannot_start_says_why_and_leaves_no_host() {
    let project = Project::playing([]);
    assert_has(project.crab(&["task", "go"]).exits(1).stderr, "needs a commit to start from");
    assert!(sockets(&project).is_empty());
}

#[test]
fn another_projects_task_is_landed_in_the_users_mode_and_never_guessed_from_its_name() {
    let project = repository();
    for folder in ["x", "y"] {
        project.shell(&format!("git clone -q . ../{folder}/app"));
        project.server.when(&format!("in {folder}"), [Reply::bash(&format!("touch {folder}"))]);
        let arguments = ["task", "--name", "fix", "--mode", "auto", &format!("in {folder}")];
        project.crab_in(&format!("../{folder}/app"), &arguments).exits(0);
    }
    wait_for_no_host(&project);
    assert_has(project.crab(&["stop", "app/fix"]).exits(1).stderr, "/y/app");
    let terminal = project.workbench(&["--mode", "plan"]);
    terminal.wait_for("total $0.012");
    terminal.enter("/land app/fix");
    assert_has(terminal.wait_for("Pick a task to land"), "/y/app");
    terminal.press(&format!("{DOWN}\r"));
    terminal.answer("y", "landed 1 file");
    assert_has(terminal.wait_for("ready · 1 waiting · plan"), "this session is another project's");
    assert!(project.read("../y/app/y").is_some() && project.read("../x/app/x").is_none());
}

#[test]
fn a_draft_comes_back_from_a_task_that_was_not_showing_and_from_an_editor_that_was_open() {
    let mut project = repository();
    project
        .write("../editor", "echo ', and more' >> \"$1\"; echo $$ > ../editing; exec sleep 1000");
    project.variables.push(("EDITOR", format!("sh {}", project.outside("editor").display())));
    let id = || agents(&project)[0]["id"].as_str().unwrap().to_string();
    project.ok(&["task", "idle"]);
    wait_for_no_host(&project);
    let mut terminal = project.workbench(&[]);
    terminal.enter(&format!("/resume {}", id()));
    terminal.wait_for("Conversation · idle");
    terminal.press("for the task");
    terminal.wait_for("› for the task");
    terminal.press("\x1b1");
    terminal.wait_for("┏ Sessions");
    terminal.press("g\r");
    terminal.wait_for("Conversation · new session");
    terminal.press("my draft\x07");
    let editor = Pid::from_raw(project.line_in("../editing").parse().unwrap()).unwrap();
    terminal.signal(Signal::HUP);
    kill_process(editor, Signal::HUP).unwrap();
    assert_eq!(terminal.exit_status(), 129);

    let terminal = project.workbench(&[]);
    terminal.wait_for("› my draft, and more");
    terminal.press(&format!("\x15/resume {}\r", id()));
    terminal.wait_for("› for the task");
}

#[test]
fn a_task_with_only_a_job_left_is_ready_and_says_when_it_has_nothing_to_land() {
    let project = repository();
    project
        .server
        .then([Reply::call("bash", json!({"command": "sleep 1000", "background": true}))]);
    project.ok(&["task", "--mode", "auto", "serving"]);
    wait_for_state(&project, "serving", "ready");
    let terminal = project.workbench(&[]);
    terminal.wait_for("done: serving");
    terminal.enter("/land serving");
    terminal.wait_for("the task serving has nothing to land");
    project.ok(&["stop", "--all"]);
}
