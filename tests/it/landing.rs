//! A task starts anywhere, lands what it has changed and nothing else, and is never dropped with an
//! only copy.

use std::fs;

use crate::rig::*;
use crate::tasks::{folder_of, repository, task};

const SUBMODULE: &str =
    "git init -q ../lib; echo one > ../lib/g; git -C ../lib add g; git -C ../lib commit -qm one
    git -c protocol.file.allow=always submodule -q add ../lib; git commit -qm lib";
const RENAMES: &str = "?rename,?renameat,?renameat2";

/// The user does something, the task does something, the user does more, and after a landing a
/// script must print this.
#[test]
fn a_task_lands_what_it_has_changed_and_nothing_else() {
    let cases = [
        (
            "echo A=1 > local",
            "echo local >> .gitignore",
            "",
            "cat local; tail -1 .gitignore",
            "A=1\nlocal\n",
        ),
        (
            r"echo '* text=auto' > .gitattributes; printf 'a\r\nb\r\n' > c
              git add .; git commit -qm c",
            "sed -i s/b/B/ c",
            "",
            "cat c",
            "a\r\nB\r\n",
        ),
        (
            &format!("{SUBMODULE}; echo two >> lib/g; git -C lib commit -qam two"),
            "cat lib/g > seen; git -C lib log --format=%s >> seen",
            "",
            "cat seen",
            "one\ntwo\ntwo\none\n",
        ),
        (
            "mkdir in out; echo a > in/a; echo b > out/b; git add .; git commit -qm two; \
             git sparse-checkout set in",
            "git status --short > in/a; mkdir out; echo c > out/c; chmod 600 f",
            "",
            "ls out; cat in/a; stat -c %a f",
            "c\n M in/a\n600\n",
        ),
        (
            r"printf 'a\nb\n' > c",
            "sed -i s/b/B/ c",
            r"printf 'a\r\nb\r\n' > c",
            "cat c",
            "a\r\nB\r\n",
        ),
        (
            "mkdir .git/git-crypt; echo k > .git/git-crypt/key",
            "cp $(git rev-parse --git-dir)/git-crypt/key seen",
            "",
            "cat seen",
            "k\n",
        ),
        ("git branch crab", "git branch --show-current > made", "", "cat made", "crab-t\n"),
        (
            "git config filter.x.smudge 'cat $(git rev-parse --git-dir)/key -'
             git config filter.x.required true
             git config filter.x.clean 'cat $(git rev-parse --git-dir)/key -'
             : > .git/key; echo 'f filter=x' > .gitattributes",
            "echo 13 >> f",
            "",
            "tail -1 f",
            "13\n",
        ),
        ("echo A=1 > .env; echo .env > .worktreeinclude", "cp .env seen", "", "cat seen", "A=1\n"),
        ("echo a > built; git add -f built", "echo b >> built", "", "cat built", "a\nb\n"),
        (
            "",
            "sed -i s/^2$/two/ f; echo x > made",
            "sed -i s/^2$/two/ f; git commit -qam two; git revert --no-edit HEAD",
            "sed -n 2p f; cat made",
            "2\nx\n",
        ),
    ];
    for (before, work, meanwhile, check, expected) in cases {
        let project = repository();
        project.shell(before);
        task(&project, "t", work);
        project.shell(meanwhile);
        project.ok(&["land", "t"]);
        assert_eq!(project.shell(check), expected, "{work}");
        project.ok(&["drop", "t"]);
    }
}

#[test]
fn what_the_setup_changes_does_not_land() {
    let project = repository();
    project.configure("model = 'chat/m'\n[worktree]\nsetup = 'sed -i 1s/1/port/ f; echo x > own'");
    task(&project, "t", "echo 13 >> f");
    project.ok(&["land", "t"]);
    assert_eq!(project.shell("head -1 f; tail -1 f; ls"), "1\n13\nf\n");
}

#[test]
fn what_a_task_has_merged_does_not_land_and_its_changes_to_that_do() {
    let project = repository();
    task(&project, "t", "true");
    project.shell(
        "sed -i s/^11$/kept/ f; git commit -qam kept; sed -i s/^2$/gone/ f; \
         echo x > new; git add .; git commit -qm gone",
    );
    task(&project, "t", "git merge -q main; sed -i s/kept/changed/ f");
    project.shell("git revert --no-edit HEAD");
    project.ok(&["land", "t"]);
    assert_eq!(project.shell("sed -n '2p;11p' f; ls"), "2\nchanged\nf\n");
}

#[test]
fn a_landing_that_git_has_taken_back_lands_again_and_a_later_change_lands_on_it() {
    let project = repository();
    task(&project, "t", "sed -i s/^2$/two/ f");
    project.shell("git switch -qc wrong");
    project.ok(&["land", "t"]);
    project.shell("git checkout -- .; git switch -q main");
    project.crab(&["drop", "t"]).exits(1);
    project.ok(&["land", "t"]);
    task(&project, "t", "sed -i s/two/second/ f");
    project.ok(&["land", "t"]);
    assert_eq!(project.shell("sed -n 2p f"), "second\n");
}

#[test]
fn the_old_name_stays_if_the_new_one_cannot_be_written() {
    let project = repository();
    project.shell("seq 200000 > big");
    task(&project, "t", "mv big moved");
    // A limit on the size of files fails writes as a full disk does.
    let limited = "trap '' XFSZ; ulimit -f 500; exec \"$0\" land t";
    let mut command = project.command_for("bash", &["-c", limited, env!("CARGO_BIN_EXE_crab")]);
    assert_has(Ran::of(command.spawn().unwrap()).exits(1).stderr, "cannot write moved");
    assert_eq!(project.shell("ls"), "big\nf\n");
    project.ok(&["land", "t"]);
    assert_eq!(project.shell("ls"), "f\nmoved\n");
}

#[test]
fn a_task_in_a_submodule_has_its_files_and_lands_in_its_tree() {
    let project = repository();
    project.shell(SUBMODULE);
    project.server.then([Reply::bash("ls > seen")]);
    project.crab_in("lib", &["run", "--worktree", "t", "--mode", "auto", "go"]).exits(0);
    project.crab_in(folder_of(&project, "t").to_str().unwrap(), &["land", "t"]).exits(0);
    assert_eq!(project.read("lib/seen").unwrap(), "g\nseen\n");
    project.crab_in("lib", &["drop", "t"]).exits(0);
}

#[test]
fn no_untracked_file_enters_gits_objects() {
    let project = repository();
    project.write("untracked", "wombat\n");
    task(&project, "t", "echo more >> untracked");
    project.ok(&["land", "t"]);
    assert!(!project.shell("git cat-file --batch-all-objects --batch | cat -v").contains("wombat"));
    assert_eq!(
        project.shell("git for-each-ref --format '%(refname)'"),
        "refs/heads/crab/t\nrefs/heads/main\n"
    );
}

#[test]
fn a_task_that_cannot_have_every_file_leaves_nothing() {
    let project = repository();
    project.shell("echo x > closed; chmod 0 closed");
    let ran = project.unprivileged(&["run", "--worktree", "t", "go"]);
    assert_has(ran.exits(1).stderr, "cannot copy closed");
    let left = "git -c safe.directory='*' branch --format '%(refname)'; ls -A ~/.crab/worktrees";
    assert_eq!(project.shell(left), "refs/heads/main\n");
}

#[test]
fn a_tasks_server_and_its_diff_are_in_its_own_tree() {
    let project = repository();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/rig/mcp-server.sh");
    project.configure(&format!(
        "model = 'chat/m'\n[mcp_servers.a]\ncommand = 'bash'\nargs = ['{script}', 'scribble']"
    ));
    project.server.then([Reply::call("mcp__a__scribble", json!({}))]);
    let terminal = project.workbench(&["--mode", "auto"]);
    terminal.enter("/task draw");
    project.server.request(1);
    project.write("f", "the user's\n");
    assert!(
        folder_of(&project, "draw").join("scribbled").exists()
            && project.read("scribbled").is_none()
    );

    project.shell("git add f; git commit -qm moved");
    terminal.wait_for("done ·");
    terminal.press("\x1b1");
    terminal.wait_for("┏ Sessions");
    terminal.press(&format!("{DOWN}\r"));
    terminal.wait_for("Conversation · draw");
    terminal.enter("/diff");
    terminal.wait_for("since HEAD · hunk 1/1 · scribbled");
}

#[test]
fn requests_are_routed_while_a_task_is_being_made() {
    let mut project = repository();
    let real = project.shell("command -v git");
    let waits = format!(
        "#!/bin/sh\ncase \"$*\" in *'worktree add'*) touch ~/asked; until [ -e ~/go ]; \
         do sleep 0.02; done;; esac\nexec {} \"$@\"",
        real.trim()
    );
    project.write_at_home("waits", waits);
    project.shell("install -D ~/waits ~/bin/git");
    let path =
        format!("{}:{}", project.outside("home/bin").display(), std::env::var("PATH").unwrap());
    project.variables.push(("PATH", path));
    project.server.then([Reply::text("Still here.")]);
    let terminal = project.workbench(&[]);
    terminal.enter("/task slow");
    assert!(eventually(|| project.outside("home/asked").exists()));
    terminal.enter("hello");
    terminal.wait_for("Still here.");
    project.write_at_home("go", "");
    terminal.wait_for("started 1 task");
    project.server.request(1);
}

#[test]
fn what_cannot_land_is_named_and_holds_up_a_drop() {
    let project = repository();
    project.shell(&format!("{SUBMODULE}; printf 'notes\\nnode_modules\\n' >> .gitignore"));
    for (name, work, file) in [
        ("notes", "mkdir notes; echo x > notes/plan.md", "notes/plan.md"),
        ("inner", "echo two >> lib/g", "lib/g"),
        ("large", "truncate -s 33M big", "big"),
    ] {
        task(&project, name, &format!("{work}; echo x > {name}.txt"));
        assert_has(project.ok(&["land", name]).stderr, &format!("{file} is left out"));
        assert!(project.read(&format!("{name}.txt")).is_some());
        assert_has(project.crab(&["drop", name]).exits(1).stderr, file);
        let copy = project.root.join(file);
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(folder_of(&project, name).join(file), copy).unwrap();
        project.ok(&["drop", name]);
    }
    task(&project, "stashed", "cd lib; git stash -q");
    project.write("lib/g", "one\n");
    assert_has(project.crab(&["drop", "stashed"]).exits(1).stderr, "a repository of its own");
    task(&project, "tools", "mkdir -p node_modules/a; echo x > node_modules/a/index.js");
    project.ok(&["drop", "tools"]);
}

#[test]
fn a_change_that_a_clean_filter_hides_lands() {
    let project = repository();
    project.shell("git config filter.x.clean 'sed /local/d'; echo 'f filter=x' > .gitattributes");
    task(&project, "t", "echo local >> f");
    project.crab(&["drop", "t"]).exits(1);
    project.ok(&["land", "t"]);
    assert_eq!(project.shell("tail -1 f"), "local\n");
}

#[test]
fn a_dropped_name_is_never_taken_for_the_end_of_an_id() {
    let project = repository();
    task(&project, "other", "echo x > made");
    let id = project.session_id();
    for name in [&id[id.len() - 1..], &id[id.len() - 4..]] {
        task(&project, name, "true");
        project.ok(&["drop", "--force", name]);
        assert_has(project.crab(&["drop", "--force", name]).exits(1).stderr, "there is no task");
    }
    assert!(folder_of(&project, "other").join("made").exists());
}

#[test]
fn a_backup_never_takes_a_task_from_an_original_that_has_moved() {
    let project = repository();
    task(&project, "t", "echo x > made");
    project.shell("cp -a . ../backup; mv ../project ../moved; mkdir ../project");
    assert_has(project.crab_in("../backup", &["drop", "--force", "t"]).exits(1).stderr, "no task");
    project.crab_in("../moved", &["land", "t"]).exits(0);
    assert_eq!(project.read("../moved/made").unwrap(), "x\n");
}

/// strace kills crab as it enters its Nth call of one kind.
#[test]
#[ignore = "needs strace"]
fn a_drop_that_is_killed_at_any_step_is_finished_or_not_begun() {
    let project = repository();
    project.shell("mkdir d; echo a > d/a; echo b > d/b");
    let mut kills = 0;
    for call in ["rename", "renameat", "unlink", "unlinkat", "rmdir"] {
        for n in 1.. {
            let folder = task(&project, "t", "true");
            let kill = format!("inject=?{call}:signal=KILL:when={n}");
            let arguments =
                ["-o", "/dev/null", "-e", &kill, env!("CARGO_BIN_EXE_crab"), "drop", "t"];
            let ran = Ran::of(project.command_for("strace", &arguments).spawn().unwrap());
            if project.crab(&["land", "t"]).code == Some(0) {
                project.ok(&["drop", "t"]);
            }
            assert!(!folder.parent().unwrap().exists());
            assert_eq!(project.shell("cat d/*; git branch"), "a\nb\n* main\n");
            if ran.code.is_some() {
                break;
            }
            kills += 1;
        }
    }
    assert!(kills > 5, "{kills}");
}

#[test]
fn a_repository_within_a_task_commits_through_the_starters_filter() {
    let clone = "git init -q lib; echo one > lib/g; git -C lib add g; git -C lib commit -qm one";
    for (inner, attributes) in [
        (SUBMODULE, "echo 'g filter=x' > .gitattributes"),
        (clone, "echo 'g filter=x' > .git/info/attributes"),
        (clone, "echo 'g filter=x' > .gitattributes; echo .gitattributes > .git/info/exclude"),
    ] {
        let project = repository();
        project.shell(&format!(
            r#"{inner}; cd lib; {attributes}; own=$(git rev-parse --git-dir)
            mkdir $own/git-crypt; echo s/secret/hidden/ > $own/git-crypt/key
            git config filter.x.clean 'sed -f "$(git rev-parse --git-dir)/git-crypt/key"'
            printf '#!/bin/sh\necho hooked > "$1"' > $own/hooks/commit-msg
            chmod +x $own/hooks/commit-msg; echo secret > g"#
        ));
        let folder = task(&project, "t", "cd lib; git commit -qam work");
        let shown = format!("cd {folder:?}/lib; cat g; git show HEAD:g; git log -1 --format=%s");
        assert_eq!(project.shell(&shown), "secret\nhidden\nhooked\n", "{attributes}");
        project.ok(&["drop", "--force", "t"]);
        project.shell("cd lib; test -s $(git rev-parse --git-dir)/git-crypt/key");
    }
}

fn last_word(said: &str) -> &str {
    said.split_whitespace().last().unwrap()
}

#[test]
fn a_drop_keeps_what_only_commits_or_the_index_have() {
    let project = repository();
    project.shell(SUBMODULE);
    let add = "echo precious > n; git add n";
    let commit = format!("{add}; git commit -qm n");
    let detached = format!("git checkout -q --detach; {commit}; git checkout -q -");
    for (work, is_deleted_by_hand) in [
        (format!("{commit}; git rm -q n; git commit -qm gone"), false),
        (format!("{commit}; git reset -q --hard HEAD^"), false),
        (format!("{add}; rm n"), false),
        (format!("cd lib; {commit}; git checkout -q HEAD^"), false),
        (format!("cd lib; {add}; rm n"), false),
        (detached.clone(), false),
        (detached, true),
    ] {
        let folder = task(&project, "t", &work);
        if is_deleted_by_hand {
            fs::remove_dir_all(folder).unwrap();
        }
        let said = project.ok(&["drop", "t"]).stdout;
        assert_has(&said, "only its commits or its index had");
        let kept = format!("find {} -type f | xargs cat", last_word(&said));
        assert_eq!(project.shell(&kept), "precious\n", "{work}");
        assert_eq!(project.shell("git for-each-ref --format '%(refname)'"), "refs/heads/main\n");
    }
}

#[test]
fn work_that_was_committed_in_steps_is_dropped_without_a_word() {
    let project = repository();
    task(&project, "t", "true");
    project.shell("echo theirs > other; git add other; git commit -qm other");
    let work = "echo a > n; git add n; git commit -qm a; echo b >> n; git commit -qa --amend -m b
        echo 13 >> f; git commit -qam c; git rebase -q main; sed -i 1d f; git commit -qam d
        echo c > m; git add m; git commit -qm e; git mv m moved; echo 14 >> f; git add f";
    task(&project, "t", work);
    project.ok(&["land", "t"]);
    assert_eq!(last_word(&project.ok(&["drop", "t"]).stdout), "stays");
}

#[test]
fn what_a_killed_landing_wrote_is_noted_by_the_next() {
    let project = repository();
    task(&project, "t", "sed -i s/^2$/two/ f; echo x > made");
    project.shell("sed -i 's/^2$/two/; s/^11$/mine/' f; echo x > made");
    assert_has(project.ok(&["land", "t"]).stdout, "nothing to land");
    project.shell("sed -i s/two/second/ f; echo y > made");
    assert_has(project.ok(&["land", "t"]).stdout, "nothing to land");
    let said = project.ok(&["drop", "t"]).stdout;
    assert_eq!(project.shell(&format!("ls {}", last_word(&said))), "f\nmade\n");
}

#[test]
fn even_a_forced_drop_keeps_what_was_written_over_with_its_modes_and_links() {
    let project = repository();
    task(&project, "t", "echo x > run; chmod 750 run; ln -s f link");
    project.ok(&["land", "t"]);
    project.shell("echo y > run; ln -sf run link");
    task(&project, "t", "echo x > unlanded");
    let said = project.ok(&["drop", "--force", "t"]).stdout;
    assert_has(&said, "the task's version of the files that you have changed since is in");
    let kept = format!("cd {}; ls; stat -c %a . run; readlink link", last_word(&said));
    assert_eq!(project.shell(&kept), "link\nrun\n700\n750\nf\n");
}

/// Has strace kill crab as it enters the first of these calls that passes the `filter` options.
fn is_killed(project: &Project, calls: &str, filter: &[&str], command: &str) -> bool {
    let kill = format!("inject={calls}:signal=KILL:when=1");
    // `-b` lets go of the programs that crab starts, so that only crab's own threads count.
    let options = ["-f", "-b", "execve", "-o", "/dev/null", "-e", &kill];
    let arguments = [&options, filter, &[env!("CARGO_BIN_EXE_crab"), command, "t"]].concat();
    Ran::of(project.command_for("strace", &arguments).spawn().unwrap()).code.is_none()
}

#[test]
#[ignore = "needs strace"]
fn a_landing_that_is_killed_leaves_no_temporary_file_for_long() {
    let project = repository();
    let temporaries = "ls -A | grep -c '^.crab-.*tmp' || true";
    project.write(".crab-backup", "the user's\n");
    task(&project, "t", "echo 13 >> f; echo x > made");
    // This comes once the new content is written, and before it has its name.
    assert!(is_killed(&project, "fchown", &[], "land"));
    assert_eq!(project.shell(temporaries), "0\n");
    let replaced = project.root.join("f");
    assert!(is_killed(&project, RENAMES, &["-P", replaced.to_str().unwrap()], "land"));
    assert_eq!(project.shell(temporaries), "1\n");
    project.ok(&["land", "t"]);
    assert_eq!(project.shell(temporaries), "0\n");
    assert_eq!(project.shell("tail -1 f; cat made .crab-backup"), "13\nx\nthe user's\n");
}

#[test]
#[ignore = "needs strace"]
fn the_drop_after_one_that_was_killed_says_where_the_copies_are() {
    for is_finished_by_another in [false, true] {
        let project = repository();
        let folder = task(&project, "t", "echo x > made");
        project.ok(&["land", "t"]);
        project.write("made", "y\n");
        // It is out of use by the time that its folder is renamed.
        assert!(is_killed(&project, RENAMES, &["-P", folder.to_str().unwrap()], "drop"));
        if is_finished_by_another {
            project.crab(&["land", "t"]).exits(1);
        }
        let ran = project.crab(&["drop", "t"]).exits(is_finished_by_another.into());
        let said = ran.stdout + &ran.stderr;
        assert_eq!(project.shell(&format!("cat {}/made", last_word(&said))), "x\n");
    }
}
