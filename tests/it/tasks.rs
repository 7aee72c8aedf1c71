//! Tasks from the shell: their start, their landing and their end, in real repositories.

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use proptest::prelude::Rng;

use crate::rig::*;

const LINES: &str = "1\n2\n3\n4\n5\n6\n7\n8\n9\n10\n11\n12\n";

pub fn repository() -> Project {
    let project = Project::playing([]);
    project.write("f", LINES);
    project.write(".gitignore", ".env\nbuilt\n");
    project.shell("git init -q; git add .; git commit -qm first");
    project
}

/// Runs a command as a task's whole work, and returns the task's folder.
pub fn task(project: &Project, name: &str, command: &str) -> PathBuf {
    project.server.then([Reply::bash(command), Reply::text("Did it.")]);
    project.ok(&["run", "--worktree", name, "--mode", "auto", "go"]);
    folder_of(project, name)
}

pub fn folder_of(project: &Project, name: &str) -> PathBuf {
    fs::read_dir(project.home.join("worktrees")).unwrap().next().unwrap().unwrap().path().join(name)
}

/// Returns every file's name, kind, executable bit and content.
fn listing(project: &Project, folder: &std::path::Path) -> String {
    let find = r"find . -name .git -prune -o -name .crab -prune -o";
    project.shell(&format!(
        r"cd '{}'; ({find} -printf '%p %y %l\n'; {find} -type f -perm -100 -print
        {find} -type f -exec cksum {{}} +) | sort | cat -v",
        folder.display()
    ))
}

#[test]
fn a_task_starts_from_the_tree_as_it_is_and_leaves_that_alone() {
    let project = repository();
    project.configure(
        "model = 'chat/m'\n[worktree]\ncopy = ['.env', 'absent']\nsetup = 'cat .env > built'",
    );
    project.shell(
        "echo staged > s; git add s; echo unstaged >> f; echo new > untracked; \
         echo A=1 > .env; echo Be terse. > AGENTS.md",
    );
    let state = || {
        project
            .shell("git status --porcelain; git stash list; git rev-parse HEAD; cksum .git/index")
    };
    project.shell("git status");
    let before = state();
    project.server.then([Reply::bash(
        "git branch --show-current; git status --porcelain; \
         cat built s untracked; tail -1 f; echo x > made",
    )]);
    let ran = project.ok(&["run", "--worktree", "one", "--mode", "auto", "go"]);
    assert_has(&ran.stderr, "`absent`: no ignored file matches it");
    assert_has(
        project.server.request(1).last(),
        "crab/one\n M f\n?? AGENTS.md\n?? s\n?? untracked\nA=1\nstaged\nnew\nunstaged",
    );
    assert_has(&project.server.request(0).raw, "Be terse.");
    assert_eq!((state(), project.read("made")), (before, None));

    let session = &project.ok(&["sessions", "--json"]).json()[0];
    assert_eq!(
        (&session["worktree"], &session["parent"]),
        (&json!(folder_of(&project, "one")), &Value::Null)
    );
    assert_has(project.crab(&["run", "--continue", "again"]).exits(1).stderr, "no session yet");
    project.server.then([Reply::bash("echo y >> made")]);
    project.ok(&["run", "--resume", session["id"].as_str().unwrap(), "--mode", "auto", "more"]);
    project.ok(&["land", session["id"].as_str().unwrap()]);
    assert_eq!(project.read("made").unwrap(), "x\ny\n");
    assert_eq!(project.read("built"), None);
    project.ok(&["audit"]);
}

#[test]
fn without_git_or_a_commit_or_a_free_name_there_is_no_task() {
    let project = Project::playing([]);
    let refusal =
        |name: &str, code| project.crab(&["run", "--worktree", name, "go"]).exits(code).stderr;
    assert_has(refusal("t", 1), "has none yet");
    assert_has(refusal("../t", 2), "cannot name a folder");
    project.shell("git commit -q --allow-empty -m first; git branch crab/t");
    assert_has(refusal("t", 1), "is no task's");
    assert_eq!(project.shell("git branch --format '%(refname:short)'"), "crab/t\nmain\n");
    fs::remove_dir_all(project.root.join(".git")).unwrap();
    fs::remove_dir_all(project.root.join(".crab")).unwrap();
    assert_has(refusal("t", 1), "needs a git repository");
    assert!(project.server.requests().is_empty());
}

#[test]
fn every_kind_of_change_lands_unstaged_and_only_once() {
    let project = repository();
    project.shell(
        r"mkdir -p old/deep becomes-file; echo a > old/deep/a
        echo b > becomes-file/b; echo c > becomes-folder
        printf 'x\0y' > binary; echo d > tool; echo e > plain; chmod +x plain
        ln -s f link; ln -s f unlinked
        echo '*.bat text eol=crlf' > .gitattributes
        printf 'one\r\ntwo\r\n' > run.bat; git add .; git commit -qm more",
    );
    let folder = task(
        &project,
        "all",
        r#"git mv old new; rm -r becomes-file becomes-folder; echo f > becomes-file
        mkdir becomes-folder; echo g > becomes-folder/g
        git commit -qam part; printf 'z\0' >> binary; chmod +x tool; chmod -x plain
        ln -sf tool link; rm unlinked; echo h > unlinked
        printf 'three\r\n' >> run.bat; : > empty; echo i > "$(printf 'odd \n\377')"
        echo j > new.sh; chmod +x new.sh"#,
    );
    project.ok(&["land", "all"]);
    assert_eq!(listing(&project, &project.root), listing(&project, &folder));
    assert_eq!(
        project.shell("git diff --cached --name-only; git log --format=%s"),
        "more\nfirst\n"
    );

    project.write("new.sh", "the user's now\n");
    assert_has(project.ok(&["land", "all"]).stdout, "nothing to land");
    let said = project.ok(&["drop", "all"]).stdout;
    let copies = std::path::Path::new(said.split_whitespace().last().unwrap());
    assert_eq!(project.shell(&format!("cd {copies:?}; ls; cat new.sh")), "new.sh\nj\n");
    assert!(!folder.exists());
    assert_eq!(
        project.shell("git for-each-ref --format '%(refname)'; git worktree list | wc -l"),
        "refs/heads/main\n1\n"
    );
    project.ok(&["audit"]);
}

#[test]
fn of_two_tasks_on_the_same_lines_the_second_writes_nothing() {
    let project = repository();
    task(&project, "first", "sed -i s/^2$/first/ f");
    task(&project, "second", "sed -i s/^2$/second/ f; echo x > other");
    task(&project, "third", "sed -i s/^11$/third/ f");
    project.ok(&["land", "first"]);
    assert_has(project.crab(&["land", "second"]).exits(1).stderr, "f has changed here too");
    project.ok(&["land", "third"]);
    let merged = LINES.replace("\n2\n", "\nfirst\n").replace("11", "third");
    assert_eq!((project.read("f"), project.read("other")), (Some(merged), None));
    assert_has(project.crab(&["drop", "second"]).exits(1).stderr, "unlanded changes in 2 files");
    project.ok(&["drop", "second", "--force"]);
    project.ok(&["audit"]);
}

#[test]
fn a_landing_that_is_undone_can_be_landed_again() {
    let project = repository();
    task(&project, "t", "echo x > made");
    project.ok(&["land", "t"]);
    let mut terminal = project.workbench(&["--continue"]);
    terminal.enter("/undo");
    terminal.answer("A", "restored 1 file");
    terminal.quit();
    assert_eq!(project.read("made"), None);
    project.crab(&["drop", "t"]).exits(1);
    project.ok(&["land", "t"]);
    assert_eq!(project.read("made").unwrap(), "x\n");
}

#[test]
fn a_task_whose_work_tree_has_gone_never_falls_back_to_the_main_one() {
    let project = repository();
    let folder = task(&project, "t", "echo x > made; git add made; git commit -qm kept");
    let id = project.ok(&["sessions", "--json"]).json()[0]["id"].as_str().unwrap().to_string();
    project.server.then([Reply::bash(&format!("rm -rf '{}'", folder.display()))
        .and_call("write", json!({"path": "late", "content": ""}))]);
    let resume = || project.crab(&["run", "--resume", &id, "--mode", "auto", "go"]).exits(1).stderr;
    assert_has(resume(), "has gone");
    assert_has(resume(), "has gone");
    assert!(!folder.join("late").exists() && project.read("late").is_none());
    assert_has(project.crab(&["land", &id]).exits(1).stderr, "on the branch crab/t");
    project.crab(&["drop", &id]).exits(1);
    project.ok(&["drop", &id, "--force"]);
    // A new task of the same name is not the old session's.
    task(&project, "t", "echo y > other");
    assert_has(resume(), "has been dropped");
    project.crab(&["drop", &id, "--force"]).exits(1);
    project.ok(&["land", "t"]);
    project.ok(&["audit"]);
}

#[test]
fn a_setup_that_fails_sends_nothing() {
    let project = repository();
    project.configure("model = 'chat/m'\n[worktree]\nsetup = 'echo no network; exit 3'");
    let stderr = project.crab(&["run", "--worktree", "t", "go"]).exits(1).stderr;
    assert_has(&stderr, "no network");
    assert_has(&stderr, "setup failed (exit status 3)");
    assert!(project.server.requests().is_empty());
    project.ok(&["run", "--worktree", "t", "--continue", "go"]);
}

#[test]
fn a_kill_during_a_start_or_a_landing_loses_nothing() {
    let project = repository();
    let mut random = random();
    project.configure("model = 'chat/m'\nmode = 'auto'\n[worktree]\nsetup = 'echo x > built'");
    let mut kill = |arguments: &[&str], within: std::time::Duration| {
        let mut child = project.spawn(arguments);
        std::thread::sleep(within.mul_f64(f64::from(random.next_u32()) / f64::from(u32::MAX)));
        child.kill().unwrap();
        // Any git that it had started holds the pipe or the lock for a moment longer.
        child.wait_with_output().unwrap();
        assert!(eventually(|| !project
            .shell("ps -eo args e")
            .contains(&format!("GIT_DIR={}", project.root.display()))));
    };
    let started = Instant::now();
    project.ok(&["run", "--worktree", "timed", "go"]);
    let whole_start = started.elapsed();
    for trial in 0..trials(6) {
        let name = format!("t{trial}");
        project.write("uncommitted", &name);
        kill(&["run", "--worktree", &name, "go"], whole_start);
        let folder = task(
            &project,
            &name,
            &format!("test -e built && for n in 1 2 3 4 5; do cat uncommitted > {name}-$n; done"),
        );
        kill(&["land", &name], whole_start);
        project.ok(&["land", &name]);
        assert_eq!(project.read(&format!("{name}-5")), Some(name.clone()));
        fs::remove_file(folder.join("built")).unwrap();
        assert_eq!(listing(&project, &project.root), listing(&project, &folder));
        project.ok(&["drop", &name]);
    }
    project.ok(&["audit"]);
}

#[test]
fn what_cannot_land_is_not_dropped_unasked() {
    let project = repository();
    project.configure("model = 'chat/m'\n[worktree]\ncopy = ['.env']");
    project.write(".env", "A=1\n");
    task(&project, "edited", "echo B=2 >> .env");
    task(&project, "nested", "git init -q lib; git -C lib commit -q --allow-empty -m x");
    task(&project, "built", "echo x > built");
    assert_has(
        project.crab(&["drop", "edited"]).exits(1).stderr,
        ".env is left out: git ignores it",
    );
    assert_has(project.crab(&["drop", "nested"]).exits(1).stderr, "it is a repository of its own");
    project.ok(&["drop", "built"]);
    assert_has(project.crab(&["land", "zzz"]).exits(1).stderr, "the tasks are edited, nested");
}
