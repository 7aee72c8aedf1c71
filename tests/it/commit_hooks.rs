//! A commit is what was reviewed, whatever filters and hooks do.

use rustix::process::Signal;

use crate::rig::*;
use crate::tasks::repository;

const CHANGED_LINES: &str = "git show -M --format= | grep '^[+-][^+-]' || true";

/// The user has a line of their own at the end of `f`, and the session has done its work.
fn after_work(setup: &str, work: &str) -> (Project, Terminal) {
    let project = repository();
    project.shell(&format!("echo mine >> f\n{setup}"));
    project.server.then([Reply::bash(work)]);
    let terminal = project.workbench(&["--mode", "auto", "go"]);
    terminal.wait_for_answer("Done.");
    (project, terminal)
}

fn hook(name: &str, script: &str) -> String {
    format!("cat > ~/hook <<'END'\n#!/bin/sh\n{script}\nEND\ninstall -D ~/hook .git/hooks/{name}")
}

fn commit(terminal: &Terminal, outcome: &str) {
    terminal.enter("/commit Words");
    terminal.answer("A", outcome);
}

/// Each case has the user's setting, the session's work, the commit's lines, and git's status
/// afterwards.
#[test]
fn the_commit_has_what_git_would_store_of_the_sessions_work_alone() {
    let filter = "echo 'sed s/=.*/=/' > strip; git config filter.s.clean 'sh strip'; \
        echo 'c filter=s' > .gitattributes
        git add strip .gitattributes; git commit -qm filter";
    let crlf = concat!(
        r"echo '* text=auto' > .gitattributes; printf 'a\r\nb\r\n' > c; ",
        "git add c .gitattributes; git commit -qm c",
    );
    let cases = [
        (filter, "echo password=x > c", "+password=\n", " M f\n"),
        (crlf, "sed -i s/b/B/ c", "-b\n+B\n", " M f\n"),
        ("git update-index --skip-worktree f", "sed -i 1s/1/one/ f", "-1\n+one\n", ""),
        (&hook("pre-commit", "git add f"), "sed -i 1s/1/one/ f", "-1\n+one\n", " M f\n"),
        (
            &format!("echo x > notes\n{}", hook("pre-commit", "sed -i 's/ *$//' f; git add -A")),
            "sed -i 's/^12$/twelve /' f",
            "-12\n+twelve\n",
            " M f\n?? notes\n",
        ),
        ("git checkout -q f", "git mv f g; sed -i 1s/1/one/ g", "-1\n+one\n", ""),
        ("", "git mv f g; sed -i 1s/1/one/ g", "-1\n+one\n", " M g\n"),
        ("git add f", "git mv f g; sed -i 1s/1/one/ g", "-1\n+one\n", "M  g\n"),
    ];
    for (setup, work, lines, status) in cases {
        let (project, terminal) = after_work(setup, work);
        commit(&terminal, ": Words");
        assert_eq!(project.shell(CHANGED_LINES), lines, "{setup}");
        assert_eq!(project.shell("git status --porcelain"), status, "{setup}");
    }
}

#[test]
fn trying_again_commits_what_the_hook_has_fixed() {
    let script = "git diff --cached --check && exit; sed -i 's/ *$//' f; exit 1";
    let (project, terminal) = after_work(&hook("pre-commit", script), "sed -i 's/^12$/twelve /' f");
    commit(&terminal, "trailing whitespace");
    terminal.answer("y", "▸ Give the output");
    terminal.press(&format!("{DOWN}\r"));
    terminal.wait_for("committed 1 file");
    assert_eq!(project.shell(CHANGED_LINES), "-12\n+twelve\n");
}

#[test]
fn edits_that_a_hook_has_put_aside_come_back_after_esc_or_a_kill() {
    // A signal can miss a program that is just starting, and the trap runs only once that ends.
    let aside = "git diff > ~/patch; git checkout -q -- .; echo > ~/waiting
        for _ in $(seq 600); do sleep 0.1; done";
    let tidy = format!("trap 'sleep 0.5; git apply ~/patch; echo > ~/tidied; exit 1' INT; {aside}");
    for (script, is_killed) in [(&*tidy, false), (aside, false), (&*tidy, true)] {
        let (project, terminal) = after_work(&hook("pre-commit", script), "sed -i 1s/1/one/ f");
        let before = project.read("f");
        commit(&terminal, "committing");
        project.line_in("../home/waiting");
        if is_killed {
            terminal.signal(Signal::KILL);
        } else {
            terminal.press(ESC);
            terminal.wait_for("the commit was aborted");
        }
        if script == tidy {
            project.line_in("../home/tidied");
        }
        assert_eq!(project.read("f"), before, "{script}");
        assert_eq!(project.shell("git log --format=%s; git status --porcelain"), "first\n M f\n");
    }
}

#[test]
fn a_kill_in_a_post_commit_hook_leaves_nothing_staged() {
    let waits = hook("post-commit", "echo > ~/waiting; sleep 60");
    let (project, terminal) = after_work(&waits, "sed -i 1s/1/one/ f");
    commit(&terminal, "committing");
    project.line_in("../home/waiting");
    terminal.signal(Signal::KILL);
    assert!(eventually(|| project.shell("git --no-optional-locks status --porcelain") == " M f\n"));
    assert_eq!(project.shell(CHANGED_LINES), "-1\n+one\n");
}

#[test]
fn a_commit_of_the_users_during_a_hook_is_not_reported_as_crabs() {
    let waits = hook("pre-commit", "echo > ~/waiting; until [ -e ~/go ]; do sleep 0.02; done");
    let (project, terminal) = after_work(&waits, "echo x > made");
    commit(&terminal, "committing");
    project.line_in("../home/waiting");
    project.shell("git commit -qnam theirs; touch ~/go");
    terminal.wait_for("someone else has moved HEAD");
    terminal.wait_for("› /commit Words");
    assert!(project.records().iter().all(|record| record["type"] != "commit"));
}
