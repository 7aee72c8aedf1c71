//! The project's checks: on a task, on a review's hunks, and on a landing.

use crate::rig::*;
use crate::sandbox::confining;
use crate::tasks::{repository, task};

/// It fails on any line of the `txt` files that says `bad`, and names that line.
const CHECK: &str = "[[checks]]\nname = 'words'\ncommand = '! grep -Hn bad *.txt'";

fn runs(project: &Project) -> Vec<Value> {
    project.records().into_iter().filter(|record| record["type"] == "checks").collect()
}

fn verdict_of_the_task(project: &Project) -> Value {
    project.ok(&["agents", "--json"]).json()[0]["checks"].clone()
}

#[test]
fn a_failure_goes_back_to_a_tasks_agent_up_to_three_times() {
    let project = repository();
    project.configure(&format!("model = 'chat/m'\n{CHECK}"));
    let says_done = Reply::text("The tests pass.");
    project.server.then([Reply::bash("echo bad > a.txt"), says_done.clone()]);
    project.server.then([Reply::bash("echo good > a.txt"), says_done]);
    let arguments = ["run", "--worktree", "t", "--mode", "auto", "go"];
    assert_has(project.ok(&arguments).stderr, "checks passed: ✓ words");
    assert_has(project.server.request(2).last(), "The check `words` fails");
    assert_has(project.server.request(2).last(), "a.txt:1:bad");
    assert_eq!(verdict_of_the_task(&project), "passed");
    assert_ne!(runs(&project)[0]["content"], runs(&project)[1]["content"]);

    project.server.then([Reply::bash("echo bad > a.txt")]);
    project.ok(&[&arguments[..], &["--continue"]].concat());
    assert_eq!((project.server.requests().len(), runs(&project).len()), (4 + 5, 2 + 4));
    assert_eq!(verdict_of_the_task(&project), "failed");
    // A mere question starts no more rounds.
    project.ok(&[&arguments[..], &["--continue"]].concat());
    assert_eq!(project.server.requests().len(), 10);
    project.ok(&["audit"]);
}

#[test]
fn a_check_that_hangs_floods_or_cannot_start_has_not_passed() {
    let project = Project::playing([]);
    let checks = [("hangs", "sleep 1000"), ("floods", "yes"), ("absent", "no-such-program")].map(
        |(name, line)| {
            format!("[[checks]]\nname = '{name}'\ncommand = '{line}'\ntimeout_seconds = 1\n")
        },
    );
    project.configure(&format!("model = 'chat/m'\n{}", checks.concat()));
    let terminal = project.workbench(&[]);
    terminal.enter("/check");
    assert!(eventually(|| !project.logs().is_empty() && !runs(&project).is_empty()));
    for result in runs(&project)[0]["results"].as_array().unwrap() {
        assert_has(&result["outcome"], "error");
    }
}

#[test]
fn check_offers_what_the_files_suggest_and_a_pass_is_reused_for_the_same_content() {
    let mut project = Project::playing([]);
    project.write("Makefile", "test:\n");
    project.write("../bin/make", "#!/bin/sh\necho ran >> ../log\n");
    project.shell("chmod +x ../bin/make");
    let path = format!("{}:{}", project.outside("bin").display(), std::env::var("PATH").unwrap());
    project.variables.push(("PATH", path));
    let terminal = project.workbench(&[]);
    terminal.enter("/check");
    terminal.wait_for("tests: make test");
    terminal.answer("y", "checks passed");
    terminal.wait_for_answer("checks passed: ✓ tests");
    assert_has(project.read(".crab/config.toml").unwrap(), "command = \"make test\"");
    for (count, ran) in [(2, "ran\n"), (3, "ran\nran\n")] {
        terminal.enter("/check");
        assert!(eventually(|| runs(&project).len() == count));
        assert_eq!(project.read("../log").unwrap(), ran);
        project.write("new", "1");
        terminal.wait_for("ready ·");
    }
}

#[test]
fn a_projects_checks_do_not_run_until_they_are_trusted() {
    let project = repository();
    project.write(".crab/config.toml", "[[checks]]\nname = 'a'\ncommand = 'touch ran'");
    assert!(!task(&project, "t", "echo 1 > a").join("ran").exists());
}

#[test]
fn a_review_is_checked_with_the_hunks_that_are_not_refused_and_nothing_is_written() {
    let writes = "[[checks]]\nname = 'writes'\ncommand = 'echo 1 | tee kept.txt made'";
    let Some(project) = confining(&format!("{CHECK}\n{writes}")) else { return };
    project.write("kept.txt", "good\n");
    let second = json!({"path": "tests/b.txt", "content": "good\n"});
    project.server.then([Reply::write("a.txt", "good\nbad\n").and_call("write", second)]);
    let terminal = project.workbench(&["go"]);
    terminal.answer("r", "checks failed, tests changed · 1 problem");
    terminal.wait_for("✗ a.txt:2:bad");
    terminal.answer("n", "checks stale");
    terminal.answer("r", "Review · checks passed");
    assert_eq!(project.shell("cat kept.txt; ls"), "good\nkept.txt\n");
    terminal.answer("y", "Done.");
    assert_eq!(runs(&project).len(), 2);
    assert_eq!(terminal.screen().matches("of the review failed").count(), 1);
}

#[test]
fn two_changes_that_pass_alone_and_fail_together_are_caught_at_the_landing() {
    let check = "[[checks]]\nname = 'one'\ncommand = 'test $(ls *.txt | wc -l) = 1'";
    let Some(project) = confining(check) else { return };
    project.write("old.txt", "1\n");
    project.shell("git init -q; git add .; git commit -qm first");
    for name in ["a", "b"] {
        task(&project, name, &format!("rm old.txt; echo {name} > {name}.txt"));
    }
    assert_has(project.ok(&["land", "a"]).stdout, "checks of the review passed");
    assert_has(project.crab(&["land", "b"]).exits(1).stderr, "checks of the review failed: ✗ one");
    assert_eq!(project.read("b.txt"), None);

    let mut terminal = project.workbench(&[]);
    terminal.wait_for("done: b");
    terminal.enter("/land b");
    terminal.wait_for("Land b · checks failed");
    terminal.answer("R", "your comments have gone to the task b");
    assert_has(project.server.request(4).last(), "The check `one` fails");
    terminal.wait_for("checks passed");
    terminal.quit();
    project.ok(&["land", "b", "--force"]);
    assert!(project.read("b.txt").is_some());
}
