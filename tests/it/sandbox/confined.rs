//! What a confined command can and cannot touch.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;

use super::*;

const CREDENTIALS: [&str; 14] = [
    ".ssh/id_ed25519",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".git-credentials",
    ".pgpass",
    ".config/gh/hosts.yml",
    ".kube/config",
    ".docker/config.json",
    ".cargo/credentials.toml",
    ".aws/credentials",
    ".claude/.credentials.json",
    ".crab/keys/other",
    ".m2/settings-security.xml",
];

fn names_in(folder: &Path) -> Vec<String> {
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
    let paths = entries.map(|entry| entry.path().strip_prefix(folder).unwrap().to_owned());
    // crab's own marks are no placeholders.
    paths.map(|path| path.display().to_string()).filter(|name| !name.contains("crab")).collect()
}

#[test]
fn by_default_a_command_runs_unasked_is_told_of_once_and_leaves_nothing_in_the_project() {
    let Some(project) = confining("") else { return };
    project.shell("git init -q");
    let before = names_in(&project.root);
    let texts =
        results(&project, "ask", &["ls -A; id -u", "f=$(mktemp); echo $f > $f; cat $f; rm $f"]);
    assert_eq!(texts[0], format!(".crab\n.git\n{}", rustix::process::getuid().as_raw()));
    assert_has(&texts[1], "/tmp");
    assert_eq!(names_in(&project.root), before);
    assert_eq!(project.tool_ends("/decided_by"), ["mode ask, in the sandbox"; 2]);
    let requests = project.server.requests();
    for request in [&requests[0], &requests[2]] {
        let messages = request.body["messages"].as_array().unwrap();
        let has_note = |message: &Value| message.to_string().contains("Commands run in a sandbox");
        assert_eq!(messages.iter().filter(|it| has_note(it)).count(), 1);
        assert!(!has_note(&messages[0]), "the note is in the cached prefix");
    }
    project.server.assert_each_request_extends_the_last();
}

#[test]
fn credentials_and_the_users_other_files_cannot_be_read() {
    for opened in ["", "[sandbox]\nreadable = ['~']"] {
        let Some(project) = confining(opened) else { return };
        for name in CREDENTIALS {
            project.write_at_home(name, "_authToken=hush-hush\n");
        }
        project.write_at_home("Documents/notes.txt", "a diary\n");
        project.write_at_home(".gitconfig", "[user]\nname = Me\n[http]\nextraHeader = hush-hush\n");
        project.write(".env", "GREETING=hello\n");
        symlink(project.outside("home/.ssh"), project.root.join("keys")).unwrap();
        let all = CREDENTIALS.map(|name| format!("~/{name}")).join(" ");
        let moving = format!("mv {0} {0}.moved", project.outside("").display());
        let texts = check(
            &project,
            "edits",
            &[
                (&format!("cat {all} keys/*"), false),
                ("grep -rs hush- ~ $NPM_CONFIG_USERCONFIG", false),
                ("cat ~/Documents/notes.txt", !opened.is_empty()),
                ("grep name ~/.gitconfig && grep hello .env", true),
                // The next command would find the home folder where it is not looked for.
                (&moving.replace("/ ", " ").replace("/.moved", ".moved"), false),
            ],
        );
        assert!(!texts.concat().contains("hush-hush"), "{texts:?}");
        assert_has(&texts[0], "The sandbox blocked access to");
        assert_has(&texts[4], "busy");
    }
}

#[test]
fn only_the_project_and_temporary_folders_can_be_written() {
    let Some(project) = confining("[[hooks]]\nevent = 'session_end'\ncommand = 'sh tools/end.sh'")
    else {
        return;
    };
    let Some(outside) = outside(&project) else { return };
    project.shell("git init -q; git init -q inner/clone; mkdir tools .claude; : > tools/end.sh");
    project.write(".claude/settings.json", "{}");
    project.write_at_home(".bashrc", "");
    let settings = project.read(".git/config");
    let texts = check(
        &project,
        "edits",
        &[
            ("mkdir a && echo 1 > a/b && mv a c && ln c/b d && chmod +x d && rm -r c d", true),
            ("sh -c 'echo x >> .gi''t/config'", false),
            ("touch .git/hooks/pre-commit", false),
            ("touch .git/commondir", false),
            ("mv .git old", false),
            ("touch .crab/config.toml", false),
            ("echo x >> inner/clone/.git/config", false),
            ("mv inner moved", false),
            ("echo x >> tools/end.sh", false),
            ("mv tools moved", false),
            ("echo x > new && mv new .claude/settings.json", false),
            ("echo x >> ~/.bashrc", false),
            (&format!("touch {}/a", outside.path().display()), false),
            (&format!("chmod 777 {}", outside.path().display()), false),
            ("git status --short && git -C inner/clone status --short", true),
        ],
    );
    assert_has(&texts[2], "blocked writing .git/hooks/pre-commit. It is protected");
    assert_eq!(project.read(".git/config"), settings);
    assert_eq!(project.read("../home/.bashrc").unwrap(), "");
    assert_eq!(outside.path().read_dir().unwrap().count(), 0);
}

#[test]
fn deny_rules_bind_whatever_a_script_does() {
    let rules =
        "[permissions]\ndeny = ['read(*.key)', 'read(private/)', 'edit(vendor/)', 'edit(*.lock)']";
    let Some(project) = confining(rules) else { return };
    project.write(".gitignore", "local\ndist\n");
    for name in ["a.key", "local/deep/b.key", "dist/c.key", "private/d"] {
        project.write(name, "hush-hush\n");
    }
    project.write("vendor/lib", "theirs\n");
    project.write("all.sh", "find . -type f -exec cat {} +; echo mine > vendor/lib; : > new.lock");
    let texts = results(&project, "edits", &["sh all.sh"]);
    assert!(texts[0].contains("theirs") && !texts[0].contains("hush-hush"), "{}", texts[0]);
    assert_eq!(project.read("vendor/lib").unwrap(), "theirs\n");
    assert_eq!(project.read("new.lock"), None);
    assert_has(&texts[0], "Commands may not change new.lock");
}

#[test]
fn toolchains_under_the_home_folder_work_and_a_planted_link_opens_nothing() {
    let Some(mut project) = confining("") else { return };
    for (name, script) in [
        (".manager/shims/shimmed", "exec ~/.manager/versions/1/bin/real"),
        (".manager/versions/1/bin/real", "cat ~/.tool-versions"),
        ("apps/linked/bin/linked", "cat ~/apps/linked/share/data"),
    ] {
        project.write_at_home(name, format!("#!/bin/sh\n{script}\n"));
        let mode = fs::Permissions::from_mode(0o755);
        fs::set_permissions(project.outside("home").join(name), mode).unwrap();
    }
    for name in [".tool-versions", "apps/linked/share/data", ".local/share/mail", "Documents/a"] {
        project.write_at_home(name, "text\n");
    }
    project.shell("mkdir ~/.local/bin; ln -s ~/apps/linked/bin/linked ~/.local/bin");
    let home = project.outside("home");
    let path = format!(
        "{0}/.manager/shims:{0}/.local/bin:{1}/bin:/usr/bin:/bin",
        home.display(),
        project.root.display()
    );
    project.variables.push(("PATH", path));
    check(
        &project,
        "edits",
        &[
            ("shimmed && linked", true),
            ("touch ~/.manager/shims/new", false),
            ("cat ~/.local/share/mail", false),
            ("ln -s ~/Documents bin", true),
            ("cat bin/a", false),
        ],
    );
}

#[test]
fn package_caches_work_and_what_is_put_there_never_reaches_the_user() {
    let Some(project) = confining("") else { return };
    project.write_at_home(".cargo/registry/old", "the user's\n");
    project.write_at_home(".cache/pip/old", "the user's\n");
    project.write_at_home(".cache/browser/history", "private\n");
    let before = names_in(&project.outside("home"));
    let writing = "mkdir -p ~/.npm/a ~/.cache/unknown && \
        cat ~/.cargo/registry/old ~/.cache/pip/old && \
        echo new | tee ~/.cargo/registry/old ~/.cache/pip/new ~/.npm/a/new ~/.cache/unknown/new";
    check(&project, "ask", &[(writing, true), ("cat ~/.cache/browser/history", false)]);
    // A later crab has the same layers.
    let reading = "cat ~/.cargo/registry/old ~/.cache/pip/new ~/.npm/a/new ~/.cache/unknown/new";
    assert_eq!(results(&project, "ask", &[reading]), ["new\nnew\nnew\nnew"]);
    assert_eq!(project.read("../home/.cargo/registry/old").unwrap(), "the user's\n");
    assert_eq!(names_in(&project.outside("home")), before);
}

#[test]
fn commands_see_and_signal_only_each_other_and_none_outlives_crab() {
    let Some(project) = confining("") else { return };
    let own = std::process::id();
    let held = project.outside("held");
    let socket = project.outside("service");
    let _service = UnixListener::bind(&socket).unwrap();
    let daemon = format!("setsid flock {} sleep 1000 >/dev/null 2>&1 &", held.display());
    let is_held = format!("until ! flock -n {} true; do sleep 0.02; done", held.display());
    let texts = check(
        &project,
        "edits",
        &[
            (&format!("kill -0 {own} || test -e /proc/{own}"), false),
            (&format!("test -S {}", socket.display()), false),
            ("cat /proc/1/environ || ls /proc/1/root/", false),
            ("sleep 1000 & echo $! > pid", true),
            ("kill $(cat pid)", true),
            (&format!("{daemon} {is_held}"), true),
            ("kill -9 $$", false),
        ],
    );
    assert_has(&texts[6], "signal: 9");
    assert!(eventually(|| fs::File::open(&held).unwrap().try_lock().is_ok()));
}

#[test]
fn plan_mode_and_subagents_run_tests_unasked_and_change_nothing() {
    let Some(project) = confining("") else { return };
    project.write(".gitignore", "/target\n");
    project.write("target/old", "old\n");
    project.write("source", "old\n");
    let before = names_in(&project.root);
    let build = "cp source target/new && echo new > target/old && cat target/*";
    let cases =
        [(build, true), ("echo new > source", false), ("touch a", false), ("rm source", false)];
    let texts = check(&project, "plan", &cases);
    assert_eq!(texts[0], "old\nnew");
    assert_has(&texts[1], "Commands may only read here");

    let own = [Reply::bash(build), Reply::bash("echo new > source"), Reply::text("Seen.")];
    project.server.when("look into it", own);
    project.server.then([Reply::call("agent", json!({"prompt": "look into it"}))]);
    project.workbench(&["--mode", "auto", "go"]).wait_for_answer("Done.");
    let requests = project.server.requests();
    assert!(requests.iter().any(|request| request.last().contains("Commands may only read here")));
    assert_eq!(names_in(&project.root), before);
    assert_eq!(["source", "target/old"].map(|name| project.read(name).unwrap()), ["old\n"; 2]);
}

#[test]
fn a_task_reads_its_repository_and_not_the_tree_that_it_came_from() {
    let Some(project) = confining("") else { return };
    project.shell("git init -q; echo 1 > a; git add a; git commit -qm first");
    let main = project.root.display();
    project.server.then([
        Reply::bash("echo 2 > a && git diff --stat && git log --oneline"),
        Reply::bash(&format!("cat {main}/a || touch {main}/b || echo x > .git")),
    ]);
    project.workbench(&["--worktree", "side", "--mode", "edits", "go"]).wait_for_answer("Done.");
    assert_has(project.server.request(1).last(), "first");
    assert_has(project.server.request(2).last(), "exit status 1");
    assert_eq!((project.read("a").unwrap().as_str(), project.read("b")), ("1\n", None));
}

#[test]
fn a_forced_sandbox_holds_in_a_script_and_gives_git_all_but_its_hooks_and_settings() {
    let Some(project) = confining("[permissions]\nallow = ['bash']") else { return };
    project
        .shell("git init -q; git commit -q --allow-empty -m first; git worktree add -q ../linked");
    for folder in ["", "../linked"] {
        let hooks = project.root.join(".git/hooks");
        project.server.then([
            Reply::bash("echo 1 > a && git add a && git commit -qm second"),
            Reply::bash("git config core.fsmonitor stub"),
            Reply::bash(&format!("git add a; touch {}/pre-commit", hooks.display())),
            Reply::bash("git add a; touch $(git rev-parse --git-dir)/config.worktree"),
            Reply::bash("mkdir .husky && touch .husky/pre-commit"),
            Reply::call("bash", json!({"command": "touch out", "unconfined": true})),
        ]);
        let ran = project.crab_in(folder, &["run", "--json", "--sandbox", "--mode", "auto", "go"]);
        let ends = ran.json_lines().into_iter().filter(|record| record["type"] == "tool_end");
        let succeeded: Vec<bool> = ends.map(|end| end["outcome"] == "ok").collect();
        assert_eq!(succeeded, [true, false, false, false, true, false], "{}", ran.stdout);
        assert!(!project.root.join(folder).join(".husky").exists());
        assert!(!project.root.join(folder).join("out").exists());
    }
}

#[test]
fn without_the_option_a_script_is_as_it_was() {
    let Some(project) = confining("") else { return };
    project.server.then([Reply::bash("touch a")]);
    project.ok(&["run", "--mode", "edits", "go"]);
    assert_eq!(outcomes(&project), ["denied"]);
    assert!(!project.server.request(0).body["messages"].to_string().contains("sandbox"));
}

#[test]
fn claude_codes_sandbox_settings_are_taken() {
    let Some(project) = confining("") else { return };
    let settings = json!({"sandbox": {
        "enabled": true,
        "excludedCommands": ["head"],
        "allowUnsandboxedCommands": false,
        "enableWeakerNestedSandbox": true,
        "network": {"allowedDomains": ["*.registry.example"]},
        "filesystem": {
            "allowWrite": ["~/out"],
            "allowRead": ["~/sdk"],
            "denyRead": ["~/sdk/licence"],
        },
    }});
    project.write_at_home(".claude/settings.json", settings.to_string());
    for name in ["out/a", "sdk/a", "sdk/licence", "other"] {
        project.write_at_home(name, "text\n");
    }
    assert_has(project.ok(&["trust", "--yes"]).stdout, "allow fetch(*.registry.example)");
    let lines = ["cp ~/sdk/a ~/out/b", "cat ~/sdk/licence", "cat ~/other", "head ~/other"];
    project.server.then(lines.map(Reply::bash));
    project.server.then([Reply::call("bash", json!({"command": "true", "unconfined": true}))]);
    project.ok(&["run", "--mode", "auto", "go"]);
    assert_eq!(outcomes(&project), ["ok", "error", "error", "ok", "denied"]);
    assert_has(project.crab(&["doctor"]).stdout, "sandbox.enableWeakerNestedSandbox");
}
