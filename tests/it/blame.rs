//! Who wrote a line.

use crate::rig::*;
use crate::tasks::repository;

fn prompts(project: &Project, file: &str) -> String {
    let lines = project.ok(&["blame", file, "--json"]).json();
    let prompt = |line: &Value| {
        line["prompt"]
            .as_str()
            .unwrap_or(if line["unknown"] == true { "?" } else { "-" })
            .to_string()
    };
    lines.as_array().unwrap().iter().map(prompt).collect()
}

fn turn(project: &Project, arguments: &[&str], reply: Reply) {
    project.server.then([reply]);
    project.ok(&[&["run", "--mode", "auto"], arguments].concat());
}

#[test]
fn a_line_is_followed_through_moves_renames_stashes_and_landings() {
    let project = repository();
    project.write("g", "user one\nuser two\nuser three\n");
    turn(
        &project,
        &["A"],
        Reply::default().and_edit("g", "user two\n", "by the first\nuser two\n"),
    );
    turn(&project, &["--model", "anthropic/m", "B"], Reply::bash("echo by the second >> g"));
    assert_eq!(prompts(&project, "g"), "-A--B");
    let line = &project.ok(&["blame", "g", "--json"]).json()[4];
    assert_eq!(
        (&line["line"], &line["model"], &line["session_id"]),
        (&json!(5), &json!("anthropic/m"), &project.ok(&["sessions", "--json"]).json()[0]["id"])
    );

    project.write(
        "g",
        "    by the second\nnew by the user\nuser one\nby the first\nuser two\nuser three\n",
    );
    assert_eq!(prompts(&project, "g"), "B--A--");
    turn(
        &project,
        &["C"],
        Reply::bash("git stash -uq")
            .and_call("bash", json!({"command": "git stash pop -q"}))
            .and_call("bash", json!({"command": "mv g h"})),
    );
    assert_eq!(prompts(&project, "h"), "B--A--");
    project.shell("git add .; git commit -qm more; git mv h i; echo again by the user >> i");
    assert_eq!(prompts(&project, "i"), "B--A---");
    turn(&project, &["--worktree", "t", "D"], Reply::bash("echo by the task >> i"));
    project.shell("sed -i 1d i");
    project.ok(&["land", "t"]);
    assert_eq!(prompts(&project, "i"), "--A---D");
    assert_eq!(prompts(&project, ".gitignore"), "--");

    project.shell(&format!("rm {STORE}/checkpoints.sqlite*"));
    assert_eq!(prompts(&project, "i"), "???????");
    assert_has(project.ok(&["blame", "i"]).stdout, "not known");
    assert_has(project.crab(&["blame", "absent"]).exits(1).stderr, "there is no file absent");
}

#[test]
fn a_prompt_s_lines_have_one_header_wherever_they_are() {
    let project = repository();
    turn(&project, &["number them"], Reply::bash("sed -i '1s/$/a/; 3s/$/b/; 5s/$/c/' f"));
    let shown = project.ok(&["blame", "f"]).stdout;
    assert_eq!(shown.matches("number them").count(), 1, "{shown}");
    assert_has(shown, "[1]  1  1a\n     2  2\n[1]  3  3b\n");
}

#[test]
fn a_key_on_a_line_leads_to_its_prompt() {
    let project = repository();
    turn(
        &project,
        &["the old prompt"],
        Reply { text: "I write it now.".into(), ..Reply::write("a", "a line\n") },
    );
    let terminal = project.workbench(&[]);
    terminal.enter("/diff");
    terminal.wait_for("+ a line");
    terminal.answer("jb", "› the old prompt");
    terminal.press("\r");
    terminal.wait_for("I write it now.");
}
