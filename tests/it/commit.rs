//! `/commit`, the views against git, patches, and undoing one call.

use crate::rig::*;
use crate::tasks::repository;

fn working(replies: impl IntoIterator<Item = Reply>) -> (Project, Terminal) {
    let project = repository();
    project.shell(
        "git checkout -qb topic; echo earlier > e; git add e; git commit -qm 'feat: \
         earlier'; echo staged > s; git add s; echo mine >> f",
    );
    project.server.then(replies.into_iter().chain([Reply::text("Changed.")]));
    let terminal = project.workbench(&["--mode", "auto", "go"]);
    terminal.wait_for_answer("Changed.");
    (project, terminal)
}

#[test]
fn the_session_s_part_is_committed_with_a_drafted_message() {
    let (project, terminal) = working([
        Reply::bash(
            "sed -i 1s/1/one/ f; echo added >> f; echo x > tool; chmod +x tool; echo y > built",
        ),
        Reply::write(".env", "A=1"),
    ]);
    assert_has(
        project.server.request(0).last(),
        "Git branch: topic. Uncommitted before this session: f, s",
    );
    let tree = project.shell("cksum f s tool");
    project.server.then([Reply::text("```\nfeat: spell one\n```")]);
    terminal.enter("/commit");
    assert_has(terminal.wait_for("Commit · hunk 1/3"), ".env is left out: git ignores it");
    terminal.answer("yny", "Commit with this message?");
    let asked = project.server.request(3);
    assert!(
        asked.last().contains("feat: earlier")
            && asked.last().contains("+one")
            && !asked.last().contains("+added")
    );
    project.server.assert_each_request_extends_the_last();
    terminal.answer("c", "Change the text");
    terminal.enter(" #1");
    terminal.wait_until_gone("Change the text");
    terminal.wait_for("spell one #1");
    terminal.answer("y", "committed 2 files");
    assert_eq!(
        project.shell(
            "git log -1 --format=%s --summary; git show --format= f | grep \
         '^[+-][^+-]'; git status --porcelain"
        ),
        "feat: spell one #1\n\n create mode 100755 tool\n-1\n+one\n M f\nA  s\n"
    );
    assert_eq!(project.shell("cksum f s tool"), tree);

    terminal.wait_for("ready ·");
    terminal.enter("/commit The rest");
    terminal.wait_for("Commit · hunk 1/1");
    terminal.answer("y", ": The rest");
    assert_eq!(project.shell("git diff | grep '^[+-][^+-]'"), "+mine\n");
    terminal.wait_for("ready ·");
    terminal.enter("/commit");
    terminal.wait_for("no changes that are not committed");
    project.ok(&["audit"]);
}

#[test]
fn a_failing_hook_loses_nothing_and_the_model_can_be_told() {
    let (project, terminal) = working([Reply::write("a", "x\n")]);
    project.shell(
        "printf '#!/bin/sh\\ngit diff --cached --name-only; echo style is off >&2; \
         exit 1' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit",
    );
    let before = project.shell("git status --porcelain; git rev-parse HEAD");
    terminal.enter("/commit My words");
    terminal.answer("y", "style is off");
    terminal.answer("y", "▸ Give the output");
    terminal.press("\r");
    assert_has(project.server.request(2).last(), "a\nstyle is off");
    terminal.wait_for("› /commit My words");
    assert_eq!(project.shell("git status --porcelain; git rev-parse HEAD"), before);
}

#[test]
fn the_changes_show_against_head_and_a_branch_and_export_as_a_patch() {
    let (project, terminal) = working([Reply::bash(concat!(
        r"sed -i 1s/1/one/ f; printf 'a\0\351' > 'bin ary'; printf 'caf\351\r\n' > latin; ",
        "ln -s f link; rm e; chmod +x s",
    ))]);
    terminal.enter("/diff");
    terminal.wait_for("Changes · since HEAD · hunk 1/7");
    terminal.answer("n", "cannot be reverted here");
    terminal.press("t");
    terminal.wait_for("Changes · since main · hunk 1/6");
    terminal.press("q");
    terminal.wait_for("┏ Conversation");
    terminal.enter("/diff nowhere");
    terminal.wait_for("no branch or commit `nowhere`");

    project.ok(&["export", "-o", "../work.patch"]);
    let state = "cksum f s 'bin ary' latin; readlink link; test -x s; test ! -e e";
    let wanted = project.shell(state);
    project.shell(
        "git apply -R ../work.patch 2>/dev/null; test -e e; test ! -e latin; \
         grep -q mine f; git apply ../work.patch 2>/dev/null",
    );
    assert_eq!(project.shell(state), wanted);
}

#[test]
fn one_call_is_shown_and_undone_by_itself() {
    let edits = Reply::default()
        .and_edit("f", "1\n2\n3", "first\n2\n3")
        .and_edit("f", "4", "second")
        .and_call("write", json!({"path": "a", "content": "x\n"}));
    let (project, terminal) =
        working([edits, Reply::bash("rm e; sed -i /mine/d f"), Reply::bash("echo later >> a")]);
    let select = |up: usize| {
        terminal.press("\x14");
        terminal.wait_for("· transcript");
        terminal.press(&UP.repeat(up));
    };
    select(2);
    terminal.press("u");
    terminal.answer("A", "restored 2 files");
    assert_eq!(
        project.shell("cat e a; grep -c 'first\\|second\\|mine' f"),
        "earlier\nx\nlater\n3\n"
    );

    terminal.wait_for("ready ·");
    select(4);
    terminal.press("d");
    assert!(!terminal.wait_for("Changes · one call · hunk 1/1").contains("+ first"));
    terminal.wait_for("+ second");
    terminal.answer("n", "to be reverted");
    terminal.press("\r");
    terminal.wait_for("restored 1 file");
    assert!(project.read("f").unwrap().starts_with("first\n2\n3\n4\n"));
    terminal.enter("next");
    assert_has(project.server.request(4).last(), "The user undid your command `rm e;");
}

#[test]
fn keys_that_are_pressed_briskly_at_a_commit_are_no_word() {
    let project = repository();
    project.shell("git config user.name t; git config user.email t@example.com");
    project
        .server
        .then([Reply::write("a", "a\n").and_call("write", json!({"path": "b", "content": "b\n"}))]);
    let terminal = project.workbench(&["go"]);
    terminal.answer("A", "Done.");
    terminal.wait_for("ready ·");
    terminal.enter("/commit Add one");
    terminal.wait_for("Commit · hunk 1/2");
    terminal.wait_for_review();
    terminal.stop_clock();
    for (key, shown) in [("l", "hunk 2/2"), ("n", "✗ refused")] {
        terminal.press(key);
        terminal.wait_for(shown);
        terminal.skip(300);
    }
    terminal.press("\r");
    terminal.wait_for("committed");
    assert_eq!(project.shell("git show --format= --name-only"), "a\n");
}
