//! crab knows which changes are a confined command's, and saves what it is about to destroy.

use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;

use super::*;

fn numbered(changed: &[usize]) -> String {
    let line = |at| if changed.contains(&at) { format!("new {at}\n") } else { format!("{at}\n") };
    (1..=40).map(line).collect()
}

fn undo(terminal: &Terminal) {
    terminal.enter("/undo");
    terminal.wait_for("Undo");
    terminal.answer("A", "restored");
}

#[test]
fn in_ask_mode_a_commands_changes_are_reviewed_and_what_is_refused_is_put_back() {
    let Some(project) = confining("") else { return };
    project.write(".gitignore", "*.local\n");
    project.write("a", numbered(&[]));
    let line = "sed -i -e '2s/^/new /' -e '30s/^/new /' a; mkdir -p z __pycache__; \
        echo 1 | tee z/new b.local __pycache__/c.pyc";
    let terminal = start(&project, "ask", &[line]);
    let screen = terminal.wait_for("what you refuse is put back");
    assert_has(screen, "2 files");
    assert_eq!(project.server.requests().len(), 1);
    terminal.answer("y", "30");
    terminal.answer("n", "z/new");
    terminal.answer("n", "Done.");
    assert_eq!(project.read("a").unwrap(), numbered(&[2]));
    assert!(!project.root.join("z").exists());
    assert!(project.read("b.local").is_some() && project.read("__pycache__/c.pyc").is_some());
    assert_has(project.server.request(1).last(), "were refused, and are put back");
    assert_has(project.server.request(1).last(), "-new 30");

    terminal.wait_for_answer("Done.");
    undo(&terminal);
    assert_eq!((project.read("a").unwrap(), project.read("b.local")), (numbered(&[]), None));
}

#[test]
fn a_protected_file_that_a_command_makes_is_reviewed_in_any_mode_and_an_abort_removes_it() {
    let Some(project) = confining("") else { return };
    project.write(".gitignore", ".husky\n");
    let terminal = start(&project, "edits", &["mkdir .husky; echo stub | tee .husky/pre-commit a"]);
    assert_has(terminal.wait_for("what you refuse is put back"), "hunk 1/1");
    terminal.wait_for_review();
    terminal.press("\x03");
    terminal.wait_for("ready ·");
    assert_eq!(project.read(".husky/pre-commit"), None);
    assert_eq!(project.read("a").unwrap(), "stub\n");
}

#[test]
fn the_users_edits_during_a_command_are_never_undone_committed_or_blamed_on_it() {
    let Some(project) = confining("") else { return };
    for name in ["before", "after", "theirs"] {
        project.write(name, numbered(&[]));
    }
    project.shell("git init -q; git add .; git commit -qm first");
    let signals = Signals::of(&project);
    let line = format!(
        "sed -i '2s/^/new /' after; echo 1 > made; {}; sed -i '2s/^/new /' before",
        signals.pause("a")
    );
    let terminal = start(&project, "edits", &[&line]);
    signals.wait_for("a");
    project.write("before", numbered(&[30]));
    project.write("after", numbered(&[2, 30]));
    project.write("theirs", numbered(&[30]));
    project.write("their-new", "1\n");
    signals.release("a");
    terminal.wait_for_answer("Done.");
    assert_has(
        &project.tool_ends("/result/text")[0],
        "It changed after, changed before, created made]",
    );

    terminal.enter("/commit Two lines");
    terminal.wait_for("Commit");
    terminal.answer("A", "committed 3 files");
    assert_eq!(project.shell("git show HEAD:after HEAD:before"), numbered(&[2]).repeat(2));
    undo(&terminal);
    for name in ["before", "after", "theirs"] {
        assert_eq!(project.read(name).unwrap(), numbered(&[30]), "{name}");
    }
    assert_eq!((project.read("made"), project.read("their-new").is_some()), (None, true));
}

#[test]
fn whatever_is_destroyed_comes_back_ignored_or_not() {
    let Some(project) = confining("") else { return };
    project.write(".gitignore", "data\n*.sqlite\nbuild\n");
    let large = "row\n".repeat(1_000_000);
    let names = ["data/deep/notes", "dev.sqlite", "by-descriptor", "linked", "moved/in/a", "real"];
    for name in names {
        project.write(name, name);
    }
    project.write("data/large", &large);
    project.shell("ln -s real link; mkdir build");
    let inode = || project.root.join("moved/in/a").metadata().unwrap().ino();
    let first_inode = inode();
    let line = "cd data/deep && rm notes && cd ../.. && rm -r data && truncate -s 0 dev.sqlite && \
        exec 5< by-descriptor && echo x > /dev/fd/5 && ln linked build/b && echo x > build/b && \
        mv moved elsewhere && echo x > build/../link";
    let terminal = start(&project, "edits", &[line]);
    terminal.wait_for_answer("Done.");
    assert_eq!(outcomes(&project), ["ok"]);
    undo(&terminal);
    for name in names {
        assert_eq!(project.read(name).as_deref(), Some(name));
    }
    assert!(project.read("data/large") == Some(large));
    assert!(!project.root.join("elsewhere").exists());
    assert_eq!(inode(), first_inode);
}

#[test]
fn past_the_caps_the_command_waits_for_an_answer() {
    let Some(project) = confining("") else { return };
    project.write(".gitignore", "*.bin\n");
    for name in ["a.bin", "b.bin"] {
        fs::File::create(project.root.join(name)).unwrap().set_len(500_000_000).unwrap();
    }
    let own = "echo more >> a.bin && truncate -s 500M own.bin && rm own.bin";
    let terminal = start(&project, "edits", &[own, "rm a.bin b.bin", "rm b.bin a.bin"]);
    terminal.wait_for("remove a.bin");
    terminal.answer("n", "remove b.bin");
    assert!(project.root.join("a.bin").exists() && project.root.join("b.bin").exists());
    terminal.answer("y", "Done.");
    assert!(!project.root.join("a.bin").exists() && !project.root.join("b.bin").exists());
    assert_eq!(outcomes(&project), ["ok", "error", "ok"]);
    assert_has(&project.tool_ends("/result/text")[1], "blocked destroying a.bin, b.bin");
}

#[test]
fn a_jobs_changes_are_its_own_even_between_turns() {
    let Some(project) = confining("") else { return };
    project.write(".gitignore", "notes\n");
    project.write("notes", "only copy\n");
    let signals = Signals::of(&project);
    let line = format!(
        "{}; rm notes; exec 5> held; echo 1 >&5; mkdir .husky; {}; echo 2 >&5; {}",
        signals.pause("a"),
        signals.pause("b"),
        signals.pause("c")
    );
    project.server.then([job(&line)]);
    let terminal = project.workbench(&["go"]);
    terminal.wait_for_answer("Done.");
    signals.release("a");
    signals.wait_for("b");
    project.write("mine", "mine\n");
    assert!(!project.root.join(".husky").exists());

    project.server.then([Reply::text("Second.")]);
    terminal.enter("and now");
    assert_has(terminal.wait_for("what you refuse is put back"), "hunk 1/1");
    assert_eq!(project.server.requests().len(), 2);
    terminal.answer("y", "Second.");
    terminal.wait_for_answer("Second.");
    signals.release("b");
    signals.wait_for("c");
    terminal.enter("/undo");
    terminal.wait_for("held is left out: a job is writing it");
    terminal.answer("A", "restored");
    assert_eq!(project.read("notes").unwrap(), "only copy\n");
    assert!(project.read("held").is_some() && project.read("mine").is_some());
}

#[test]
fn what_a_command_destroyed_comes_back_after_crab_is_killed() {
    let Some(project) = confining("") else { return };
    project.write(".gitignore", "data\n");
    project.write("data/notes", "only copy\n");
    let signals = Signals::of(&project);
    let terminal = start(&project, "edits", &[&format!("rm -r data; {}", signals.pause("a"))]);
    signals.wait_for("a");
    terminal.signal(Signal::KILL);
    assert!(eventually(|| !terminal.is_running()));
    let terminal = project.workbench(&["--continue"]);
    terminal.wait_for("/undo has them");
    undo(&terminal);
    assert_eq!(project.read("data/notes").unwrap(), "only copy\n");
}

#[test]
fn a_file_that_the_user_saves_while_a_command_has_it_open_is_held() {
    let Some(project) = confining("") else { return };
    for name in ["in-place", "replaced", "untouched"] {
        project.write(name, "old\n");
    }
    let signals = Signals::of(&project);
    let opening = "echo cmd >> untouched; exec 3>> in-place 4>> replaced; echo cmd >&4";
    let terminal = start(&project, "edits", &[&format!("{opening}; {}", signals.pause("a"))]);
    signals.wait_for("a");
    project.shell("echo mine >> in-place; sed -i s/old/mine/ replaced");
    signals.release("a");
    terminal.wait_for_answer("Done.");
    terminal.enter("/undo");
    terminal.wait_for("a command kept these open");
    terminal.answer("A", "restored");
    assert_eq!(project.shell("cat in-place replaced untouched"), "old\nmine\nmine\ncmd\nold\n");
}

#[test]
fn neither_size_nor_its_own_ignore_rule_keeps_a_commands_file_from_the_review() {
    let Some(project) = confining("") else { return };
    project.write("grown", "old\n");
    let line = "echo '*' > .gitignore; echo 1 > new; head -c 3000000 /dev/zero > large; \
        head -c 40000000 /dev/zero > grown; mkdir .tool; echo '*' > .tool/.gitignore";
    let terminal = start(&project, "ask", &[line]);
    assert_has(terminal.wait_for("what you refuse is put back"), "3 files");
    let told = |text| assert_has(project.server.request(1).last(), text);
    terminal.answer("D", "Revert");
    terminal.answer("A", "Done.");
    told("too large to review or undo: grown");
    assert!(!project.server.request(1).last().contains("deleted grown"));
}
