//! A task from its start to a commit: handing off, setting up, the one review, and updates.

use crate::rig::*;
use crate::sandbox::confining;
use crate::tasks::{folder_of, repository, task};

fn with_author(project: Project) -> Project {
    project.shell("git config user.name t; git config user.email t@example.com");
    project
}

/// Runs a task from the workbench up to its place in the queue, and goes to its review.
fn review_of_a_task(project: &Project) -> Terminal {
    project.server.then([Reply::write("a", "one\n"), Reply::text("Add a.\nIt has one line.")]);
    let terminal = project.workbench(&[]);
    terminal.enter("/task t");
    terminal.wait_for("1 waiting");
    terminal.press(F3);
    terminal.wait_for("Land t");
    terminal
}

#[test]
fn a_plan_that_is_handed_off_becomes_a_commit_with_one_review() {
    let project = with_author(repository());
    project.configure("model = 'chat/m'\n[[checks]]\nname = 'words'\ncommand = '! grep -s bad a'");
    project.server.then([Reply::text("The plan is to write a."), Reply::write("a", "bad\n")]);
    project.server.then([Reply::text("Ready."), Reply::write("a", "good\n")]);
    project.server.then([Reply::text("**Add a good file.**\nIt passes now.")]);
    project.write("mine", "the user's\n");
    let mut terminal = project.workbench(&["--mode", "plan", "plan it"]);
    terminal.wait_for("start on the plan");
    terminal.press("\r");
    terminal.wait_for("Hand it to a task");
    terminal.press("Hand\r");
    terminal.wait_for("1 waiting");
    project.server.assert_each_request_extends_the_last();
    assert_eq!(project.read("a"), None);

    terminal.press(F3);
    assert_has(terminal.wait_for("Cost $0.0120 · checks passed"), "It passes now.");
    terminal.answer("C", "Message › Add a good file");
    terminal.press("\r");
    terminal.wait_for("committed 1 file");
    assert_has(terminal.wait_for("landed"), "total $0.0150");
    assert_eq!(
        project.shell("git log -1 --format=%B --name-only"),
        "Add a good file\n\nIt passes now.\n\n\na\n"
    );
    assert_eq!(project.shell("git status --short"), "?? mine\n");
    terminal.wait_until_gone("waiting");
    terminal.quit();
    project.ok(&["audit"]);
}

#[test]
fn a_handoff_has_none_of_its_starters_changes_to_undo_and_the_same_cache_key() {
    let project = Project::on("responses", [Reply::write("a", "mine\n"), Reply::text("Wrote.")]);
    project.shell("git init -q; git commit -qm first --allow-empty");
    let terminal = project.workbench(&["--mode", "edits", "go"]);
    terminal.wait_for_answer("Wrote.");
    terminal.enter("/handoff onward");
    terminal.wait_for("1 waiting");
    terminal.press(F3);
    terminal.wait_for("Conversation · onward");
    terminal.enter("/undo");
    terminal.wait_for("nothing to undo");
    assert!(folder_of(&project, "onward").join("a").exists());
    let key = |n| project.server.request(n).body["prompt_cache_key"].clone();
    assert_eq!(key(0), key(2));
}

#[test]
fn a_finished_task_can_be_kept_as_a_branch_which_has_nothing_of_the_users() {
    let project = with_author(repository());
    project.write("mine", "the user's\n");
    project.shell("git branch t");
    project.server.then([Reply::write("a", "one\n"), Reply::text("Add a.")]);
    project.ok(&["run", "--worktree", "u", "--mode", "edits", "go"]);
    let terminal = project.workbench(&[]);
    terminal.wait_for("1 waiting");
    terminal.press(F3);
    terminal.answer("B", "Message › Add a");
    terminal.press("\r");
    terminal.wait_for("is now the branch u");
    assert!(eventually(|| project.shell("git branch --list 'crab/*'").is_empty()));
    assert_eq!(project.shell("git log -1 --format=%s --name-only u"), "Add a\n\na\n");
    assert_eq!(project.shell("git status --short"), "?? mine\n");
}

#[test]
fn a_finished_task_can_be_sent_back_and_joins_the_queue_again_and_can_be_dropped() {
    let project = repository();
    let terminal = review_of_a_task(&project);
    terminal.answer("S", "Comment ›");
    terminal.enter("make it two");
    assert_has(project.server.request(2).last(), "make it two");
    terminal.wait_for("total $0.0090");
    terminal.wait_for("1 waiting");
    terminal.press(F3);
    terminal.answer("X", "Drop this task?");
    terminal.press("y");
    terminal.wait_for("dropped the work tree");
    assert_eq!(project.read("a"), None);
}

#[test]
fn an_agent_resolves_a_conflict_between_two_tasks() {
    let project = with_author(repository());
    task(&project, "one", "sed -i s/^3/first/ f; echo new > new");
    let second = task(&project, "two", "sed -i s/^3/second/ f");
    project.ok(&["land", "one", "--commit", "One"]);
    assert_has(project.crab(&["land", "two"]).exits(1).stderr, "crab update two");

    // Markers that the agent leaves never land.
    assert_has(project.crab(&["update", "two"]).exits(1).stderr, "conflicts are left in f");
    assert_has(project.server.request(4).last(), "this task\nsecond\n=======\nfirst\n");
    project.crab(&["land", "two"]).exits(1);
    project.server.then([Reply::bash("sed -i '/^[<=>]/d' f")]);
    project.ok(&["update", "two"]);
    assert_eq!(project.shell(&format!("git -C {} status --short", second.display())), " M f\n");
    project.ok(&["land", "two", "--commit", "Two"]);
    assert_has(project.shell("git show --format=%s -U1"), "2\n+second\n first\n");
    assert_eq!(project.shell("git status --short"), "");
    project.ok(&["drop", "two"]);
    project.ok(&["audit"]);
}

#[test]
fn a_comment_on_a_conflict_shows_the_agent_the_users_side() {
    let project = repository();
    task(&project, "t", "sed -i s/^3/agents/ f");
    project.shell("sed -i s/^3/users/ f");
    let terminal = project.workbench(&[]);
    terminal.wait_for("1 waiting");
    terminal.press(F3);
    terminal.wait_for("U have its agent merge");
    terminal.answer("S", "Comment ›");
    terminal.enter("keep both");
    let prompt = project.server.request(2).last();
    assert_has(&prompt, "keep both");
    assert_has(&prompt, "=======\nusers");
}

#[test]
fn a_commit_that_a_hook_refuses_can_be_made_again_and_one_with_the_users_lines_is_not_made() {
    let project = with_author(repository());
    task(&project, "t", "echo new > a");
    project.write(".git/hooks/pre-commit", "#!/bin/sh\necho not today; exit 1\n");
    project.shell("chmod +x .git/hooks/pre-commit");
    assert_has(project.crab(&["land", "t", "--commit", "A"]).exits(1).stderr, "not today");
    project.shell("rm .git/hooks/pre-commit");
    assert_has(project.ok(&["land", "t", "--commit", "A"]).stdout, "committed 1 file");

    project.shell("sed -i s/^3/users/ f");
    task(&project, "u", "sed -i 's/^users/users and agents/' f");
    assert_has(project.crab(&["land", "u", "--commit", "B"]).exits(1).stderr, "not committed");
    assert_eq!(project.shell("git log --format=%s"), "A\nfirst\n");
    project.crab(&["land", "u", "--commit", " "]).exits(2);
}

#[test]
fn the_first_task_offers_a_setup_line_once() {
    for (key, expected) in [("y", true), ("n", false)] {
        let mut project = repository();
        project.write("package-lock.json", "{}");
        project.write("../bin/npm", "#!/bin/sh\necho $1 > built\n");
        project.shell("chmod +x ../bin/npm");
        let path =
            format!("{}:{}", project.outside("bin").display(), std::env::var("PATH").unwrap());
        project.variables.push(("PATH", path));
        let terminal = project.workbench(&[]);
        terminal.enter("/race chat/one chat/two go");
        terminal.wait_for("1 waiting");
        terminal.press(F3);
        terminal.wait_for("npm ci");
        terminal.answer(key, "Done.");
        project.server.request(1);
        for name in ["one", "two"] {
            assert_eq!(folder_of(&project, name).join("built").exists(), expected);
        }
        assert_eq!(project.read(".crab/config.toml").is_some(), expected);
    }
}

#[test]
fn a_task_whose_stop_hook_never_lets_it_go_has_failed() {
    let project = repository();
    project
        .configure("model = 'chat/m'\n[[hooks]]\nevent = 'stop'\ncommand = 'echo no >&2; exit 2'");
    project.crab(&["run", "--worktree", "t", "go"]).exits(1);
    assert_eq!(project.ok(&["agents", "--json"]).json()[0]["state"], "failed");
}

#[test]
fn a_saved_rule_settles_the_same_question_in_another_host() {
    let project = repository();
    for name in ["left", "right"] {
        project.server.when(name, [Reply::bash("mkdir made")]);
        project.ok(&["task", "--name", name, name]);
    }
    let terminal = project.workbench(&[]);
    terminal.wait_for("2 waiting");
    terminal.press(F3);
    terminal.answer("A", "allow bash(mkdir");
    for name in ["left", "right"] {
        assert!(eventually(|| folder_of(&project, name).join("made").exists()));
    }
}

#[test]
fn a_commit_takes_an_earlier_sessions_edits_and_marks_those_that_were_accepted() {
    let project = with_author(repository());
    project.server.then([Reply::write("seen", "1\n"), Reply::text("First.")]);
    project.server.then([Reply::write("unseen", "2\n"), Reply::text("Second.")]);
    let terminal = project.workbench(&["go"]);
    terminal.answer("Y", "First.");
    terminal.wait_for("ready · edits");
    terminal.enter("more");
    terminal.wait_for_answer("Second.");
    terminal.enter("/new");
    terminal.wait_until_gone("Second.");
    terminal.enter("/commit Both");
    assert_eq!(terminal.wait_for("hunk 2/2 · unseen").matches("accepted earlier").count(), 1);
    terminal.answer("y", "committed 2 files");
}

#[test]
fn a_commit_is_checked_as_head_and_its_hunks_alone() {
    let check = "[[checks]]\nname = 'whole'\ncommand = 'test -e agents && cat mine kept'";
    let Some(project) = confining(check) else { return };
    project.write("kept", "committed text\n");
    project.shell("git init -q; git add .; git commit -qm first");
    let project = with_author(project);
    project.write("mine", "the user's\n");
    project.write("kept", "changed\n");
    project.server.then([Reply::write("agents", "1\n")]);
    let terminal = project.workbench(&["--mode", "edits", "go"]);
    terminal.wait_for_answer("Done.");
    terminal.enter("/check");
    terminal.wait_for_answer("checks passed");
    terminal.enter("/commit It");
    terminal.wait_for("Commit · checks failed");
    assert_has(terminal.wait_for("cat: mine: No such file"), "committed text");
    terminal.answer("y", "committed 1 file");
    assert_eq!(project.read("kept").unwrap(), "changed\n");
}

#[test]
fn the_changes_of_a_job_include_those_before_a_prompt_in_mid_turn() {
    let project = repository();
    let held = "until test -e ../go; do sleep 0.01; done";
    project.server.then([Reply::write("first", "1\n"), Reply::bash(held)]);
    project.server.then([Reply::write("second", "2\n")]);
    let terminal = project.workbench(&["--mode", "auto", "go"]);
    terminal.wait_for("until test");
    terminal.enter("and this");
    terminal.wait_for("queued: and this");
    project.write("../go", "");
    terminal.wait_for_answer("Done.");
    terminal.wait_for("hunk 1/2 · first");
}

#[test]
fn an_agent_that_tidies_up_with_git_does_not_take_the_users_uncommitted_work_with_it() {
    let project = repository();
    project.shell("sed -i s/^1$/users/ f; echo mine > untracked");
    task(&project, "t", "git checkout -- .; git clean -fdq; sed -i s/^5/agents/ f; echo a > a");
    let refusal = project.crab(&["land", "t"]).exits(1).stderr;
    assert_has(refusal, "took back your uncommitted work in f, untracked.");

    let terminal = project.workbench(&[]);
    terminal.enter("/land t");
    terminal.wait_for("Land t");
    terminal.answer("A", "landed 1 file from t");
    assert_eq!(project.shell("head -1 f; cat untracked a"), "users\nmine\na\n");
    drop(terminal);
    assert_has(project.ok(&["land", "t", "--force"]).stdout, "f, untracked (deleted)");
}

#[test]
fn an_update_has_the_agent_carry_its_change_over_to_a_file_that_the_user_has_moved() {
    let project = repository();
    task(&project, "t", "sed -i s/^3/agents/ f");
    project.shell("git mv f g");
    project.crab(&["land", "t"]).exits(1);
    project.server.then([Reply::bash("mv f g")]);
    project.ok(&["update", "t"]);
    assert_has(project.server.request(2).last(), "f: the user has deleted or moved it");
    project.ok(&["land", "t"]);
    assert_eq!(project.shell("ls; grep agents g"), "g\nagents\n");
}
