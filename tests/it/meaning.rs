//! A call does what the model meant, or does not run.

use serde_json::{Value, json};

use crate::rig::{Project, Reply, assert_has};

/// Makes each call in a reply of its own, and returns what the model was told of each.
pub fn results(project: &Project, calls: &[(&str, Value)]) -> Vec<String> {
    project.server.then(calls.iter().map(|(name, fields)| Reply::call(name, fields.clone())));
    project.ok(&["run", "--mode", "auto", "go"]);
    project.tool_ends("/result/text")
}

fn result(project: &Project, name: &str, arguments: Value) -> String {
    results(project, &[(name, arguments)]).pop().unwrap()
}

#[test]
fn other_agents_names_are_taken_and_cost_no_bytes() {
    let project = Project::playing([]);
    project.write("sub dir/a", "one\n");
    let cases = [
        ("Write", json!({"file_path": "f", "content": "a b c\n"}), "Created f"),
        ("edit", json!({"filePath": "f", "oldString": "a", "newString": "x"}), "Changed f"),
        ("edit", json!({"path": "f", "edits": [{"oldText": "b", "newText": "y"}]}), "Changed f"),
        ("Read", json!({"file_path": "f", "limit": 1.0}), "1\tx y c"),
        ("Bash", json!({"command": "echo hi", "description": "Greet", "timeout": 9000}), "hi"),
        ("bash", json!({"command": "echo ho", "timeout_seconds": 30.0}), "ho"),
        ("bash", json!({"command": "sleep 60", "timeout": 1000}), "timed out after 1 s"),
        ("bash", json!({"command": "sleep 60", "timeout": 1}), "timed out after 1 s"),
        ("shell", json!({"command": ["bash", "-lc", "cat a"], "workdir": "sub dir"}), "one"),
        ("exec_command", json!({"cmd": ["echo", "it's $HOME"]}), "it's $HOME"),
        ("bash", json!({"command": "false; cat a # it", "cwd": "sub dir"}), "one"),
        ("bash", json!({"command": "touch ran", "workdir": "no"}), "there is no folder no"),
        ("bash", json!({"command": "touch ran", "env": {"A": "1"}}), "does not take `env`"),
        ("read", json!({"path": "f", "file_path": "g"}), "give only one"),
    ];
    let told = results(&project, &cases.clone().map(|(name, fields, _)| (name, fields)));
    for (told, (.., expected)) in told.iter().zip(cases) {
        assert_has(told, expected);
    }
    assert_eq!((told.len(), project.read("ran")), (14, None));
    let tools = project.server.request(0).body["tools"].to_string();
    assert!(!["workdir", "file_path", "edits"].iter().any(|name| tools.contains(name)), "{tools}");
}

#[test]
fn rules_and_hooks_see_the_call_that_was_meant() {
    let project = Project::playing([]);
    project.write("sub/kept", "secret\n");
    project.configure(
        "model = 'chat/m'\n[permissions]\ndeny = ['bash(touch *)', 'read(sub/kept)']\n\
         [[hooks]]\nevent = 'before_tool'\ncommand = 'cat >> seen <<< \"$(cat)\"'",
    );
    let told = results(
        &project,
        &[
            ("shell", json!({"cmd": ["touch", "ran"], "workdir": "sub"})),
            ("Read", json!({"filePath": "sub/kept"})),
            ("Grep", json!({"pattern": "secret", "include": "sub/*"})),
        ],
    );
    assert!(told[0].starts_with("Denied") && told[1].starts_with("Denied"), "{told:?}");
    assert!(told[2].starts_with("Found 0") && told[2].contains("rules hide"), "{told:?}");
    let seen = project.read("seen").unwrap();
    assert_has(&seen, r#"{"command":"cd sub && touch ran"}"#);
    assert_has(&seen, r#"{"path":"sub/kept"}"#);
}

#[test]
fn a_list_of_edits_is_made_whole_or_not_at_all() {
    let project = Project::playing([]);
    project.write("f", "a b\n");
    let edits =
        json!([{"old_string": "a", "new_string": "x"}, {"old_string": "q", "new_string": ""}]);
    let told = result(&project, "MultiEdit", json!({"file_path": "f", "edits": edits}));
    assert_has(told, "None of this call's changes was made");
    assert_eq!(project.read("f").unwrap(), "a b\n");
}

#[test]
fn each_of_a_list_of_edits_is_told_its_own_lines_even_among_lines_that_repeat() {
    let project = Project::playing([]);
    let function = |name: &str| format!("function {name}() {{\n\treturn {name};\n}}\n\n");
    project.write("f", format!("'use strict';\n\n{}", ["a", "b", "c"].map(function).concat()));
    let edits = json!([
        {"old_string": "'use strict';\n", "new_string": "'use strict';\n\nvar b;\n"},
        {"old_string": function("b"), "new_string": ""},
    ]);
    let told = result(&project, "MultiEdit", json!({"file_path": "f", "edits": edits}));
    assert_eq!(told, "Changed f (+2 −0).\nChanged f (+0 −4).");
}

#[test]
fn a_command_that_comes_as_words_is_shown_as_a_line() {
    let project = Project::playing([Reply::call("shell", json!({"command": ["echo", "hi"]}))]);
    assert_has(project.ok(&["run", "--mode", "auto", "go"]).stderr, "✓ bash echo hi ");
}

#[test]
fn searches_take_their_usual_options_and_reach_what_they_name() {
    let project = Project::playing([]);
    project.write(".gitignore", "node_modules/\n");
    project.write("node_modules/dep/i.js", "needle\n");
    project.write("node_modules/dep/lib/deep.js", "needle\n");
    project.write("src/a.py", "above\nNeedle\nbelow\nneedle\n");
    project.write("src/a.pyi", "needle\n");
    project.write("min.txt", format!("{}pin{}", "é".repeat(3_000), "y".repeat(3_000)));
    let grep = |mut fields: Value| {
        fields["pattern"] = fields.get("pattern").cloned().unwrap_or("needle".into());
        ("grep", fields)
    };
    let cases = [
        (grep(json!({"glob": "!*.pyi"})), "src/a.py:4:needle\n"),
        (
            grep(json!({"-i": true, "glob": "*.py", "head_limit": 9})),
            "src/a.py:2:Needle\nsrc/a.py:4:needle\n",
        ),
        (
            grep(json!({"pattern": "Needle", "-B": 1, "-n": true})),
            "src/a.py-1-above\nsrc/a.py:2:Needle\n",
        ),
        (grep(json!({"pattern": "Needle", "-A": "1"})), "src/a.py:2:Needle\nsrc/a.py-3-below\n"),
        (grep(json!({"type": "py", "output_mode": "files_with_matches"})), "src/a.py\nsrc/a.pyi\n"),
        (grep(json!({"-i": true, "output_mode": "count"})), "src/a.py:2\nsrc/a.pyi:1\n"),
        (grep(json!({"path": "src", "glob": "src/*.pyi"})), "src/a.pyi:1:needle\n"),
        (grep(json!({"glob": "*.js,*.pyi"})), "src/a.pyi:1:needle\n"),
        (
            grep(json!({"pattern": "ow\\nne", "multiline": true})),
            "src/a.py:3:below\nsrc/a.py:4:needle\n",
        ),
        (("glob", json!({"pattern": "node_modules/dep/*.js"})), "node_modules/dep/i.js\n"),
        (("read", json!({"path": "node_modules/dep"})), "i.js (ignored)\nlib/ (ignored)\n"),
        (("read", json!({"path": "src"})), "a.py\na.pyi\n"),
    ];
    let (calls, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    assert_eq!(results(&project, &calls), expected);
    let late = result(&project, "grep", json!({"pattern": "pin"}));
    assert!(late.starts_with("min.txt:1:…éé") && late.contains("épiny") && late.len() < 500);
}

#[test]
fn a_search_that_finds_nothing_says_why() {
    let project = Project::playing([]);
    project.write(".gitignore", "dist/\n");
    project.write("dist/a.js", "made\n");
    project.write("a.py", "call(it)\n");
    project.write("b.bin", "call\0");
    let cases = [
        (json!({"pattern": "made"}), "These are ignored; give one as `path` to search it: dist"),
        (json!({"pattern": "made"}), "Searched 2 files. Passed over 1 binary file."),
        (json!({"pattern": "CALL"}), "There are matches with `ignore_case`"),
        (json!({"pattern": "call(it)"}), "as plain text"),
        (json!({"pattern": "call\\|other"}), "written as `|`"),
        (json!({"pattern": "call", "glob": "*.ts"}), "`*.ts` leaves out 3 files"),
    ];
    let told = results(&project, &cases.clone().map(|(fields, _)| ("grep", fields)));
    for (at, (_, expected)) in cases.iter().enumerate() {
        assert_has(&told[at], expected);
    }
}

#[test]
fn an_editor_that_a_git_line_names_is_used_and_the_users_own_never_is() {
    let mut project = Project::playing([]);
    project.shell(
        "git init -q; git config user.name T; git config user.email t@example.com
         git config core.editor 'touch opened;'; git config sequence.editor 'touch opened;'
         for n in 1 2 3 4 5; do echo $n > $n; git add $n; git commit -qm $n; done",
    );
    project.variables.push(("GIT_EDITOR", "touch opened;".into()));
    let lines = [
        "git -c sequence.editor='sed -i.bak 1s/pick/drop/' rebase -qi HEAD~1",
        "git -c core.editor='sed -i.bak 1s/pick/drop/' rebase -qi HEAD~1",
        "EDITOR='sed -i.bak 1s/3/three/' git commit -q --amend",
        "git rebase -qi HEAD~1 && git commit -q --amend && git log --format=%s",
    ];
    let told = results(&project, &lines.map(|line| ("bash", json!({"command": line}))));
    assert_eq!((&*told[3], project.read("opened")), ("three\n2\n1", None));
}

#[test]
fn calls_follow_a_working_directory_that_has_been_renamed() {
    for sandbox in ["false", "true"] {
        let project = Project::playing([
            Reply::bash("mv ../old ../new"),
            Reply::bash("cat a"),
            Reply::write("b", "two\n"),
            Reply::bash("cd .. && rm -r new"),
            Reply::bash("pwd"),
        ]);
        project
            .configure_with_sandbox(&format!("model = 'chat/m'\n[sandbox]\nenabled = {sandbox}"));
        project.write("old/a", "one\n");
        project.crab_in("old", &["run", "--mode", "auto", "go"]).exits(0);
        let told = project.tool_ends("/result/text");
        assert_eq!([&told[1], &told[4]], ["one", project.root.to_str().unwrap()]);
        assert_has(&told[2], "new/b");
        assert_has(project.server.request(1).last(), "/new, since");
    }
}

#[test]
fn commands_still_run_when_the_whole_project_has_been_renamed() {
    let project = Project::playing([Reply::bash("mv ../project ../renamed"), Reply::bash("cat a")]);
    project.write("a", "one\n");
    project.ok(&["run", "--mode", "auto", "go"]);
    assert_has(project.server.request(1).last(), "/renamed, since");
    assert_eq!(project.server.request(2).last(), "one");
}

#[test]
fn a_shed_result_keeps_its_end_and_its_file() {
    let project = Project::playing([Reply::bash("seq 100000; exit 3")]);
    project.ok(&["run", "--mode", "auto", "go"]);
    project.ok(&["run", "--continue", "more"]);
    let terminal = project.workbench(&["--continue"]);
    terminal.wait_for_answer("Done.");
    terminal.enter("/compact");
    terminal.wait_for("shed old output");
    terminal.enter("last");
    let sent = project.server.request(3).raw;
    assert_has(&sent, "to save room. The whole output is in /");
    assert_has(&sent, "100000\\n[exit status 3]");
    assert!(!sent.contains("again"), "{sent}");
    project.ok(&["audit"]);
}

#[test]
fn a_subagent_that_ends_with_no_text_is_known_by_its_last_words() {
    let findings = Reply { text: "It is in a.rs.".into(), ..Reply::read("a.rs") };
    let task = json!({"description": "Find", "prompt": "where?", "subagent_type": "Explore"});
    let project = Project::playing([Reply::call("Task", task), findings, Reply::text("")]);
    project.ok(&["run", "go"]);
    assert_eq!(project.server.requests().pop().unwrap().last(), "It is in a.rs.");
}
