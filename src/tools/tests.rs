use std::fs;

use tempfile::TempDir;

use serde_json::{Value, json};

use super::*;
use crate::log::Outcome;
use crate::output::Output;
use crate::shell::ShellCommand;

fn plan(context: &Context, name: &str, arguments: Value) -> Result<Plan> {
    let arguments = arguments.as_str().map_or(arguments.to_string(), String::from);
    let call = ToolCall { name: name.into(), arguments, ..ToolCall::default() };
    let registry = Registry::default();
    registry.plan(&registry.translate(&call, context)?, context)
}

async fn run(project: &Project, name: &str, arguments: Value) -> Output {
    let context = Context::plain(project);
    let Plan::Action(action) = plan(&context, name, arguments).unwrap() else { panic!() };
    action.run(&context).await.unwrap_or_else(|error| Output::error(&error))
}

fn project(files: &[(&str, &[u8])]) -> (TempDir, Project) {
    let scratch = tempfile::tempdir().unwrap();
    for (path, content) in files {
        crate::sys::write(&scratch.path().join(path), content).unwrap();
    }
    let project = Project::scratch(scratch.path());
    (scratch, project)
}

#[tokio::main]
async fn look(project: &Project, name: &str, arguments: Value) -> String {
    run(project, name, arguments).await.content.text
}

fn change(name: &str, file: &[u8], mut arguments: Value) -> Result<Vec<u8>> {
    arguments["path"] = "f".into();
    let (_scratch, project) = project(&[]);
    let Plan::Edit(edit) = plan(&Context::plain(&project), name, arguments)? else { panic!() };
    edit.rewrite(&project.locate("f"), Some(file), &Secrets::default())
}

fn edit(file: &[u8], old: &str, new: &str) -> Result<Vec<u8>> {
    change("edit", file, json!({"old_string": old, "new_string": new}))
}

async fn bash(arguments: Value) -> (TempDir, Output) {
    let (scratch, project) = project(&[]);
    (scratch, run(&project, "bash", arguments).await)
}

#[test]
fn bad_arguments_are_explained() {
    for (name, arguments, expected) in [
        ("read", json!("{\"path\": \"a"), "You sent:\n{\"path\": \"a"),
        ("read", json!("null"), "must be an object"),
        ("read", json!({}), "missing field `path`"),
        ("cat", json!({}), "the tools are read, write, edit, bash, grep, glob"),
    ] {
        let error =
            format!("{:#}", plan(&Context::plain(&project(&[]).1), name, arguments).err().unwrap());
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn read_is_bounded_and_says_how_to_go_on() {
    let long: String = (1..=2_500).map(|n| format!("line {n}\r\n")).collect();
    let (_scratch, project) =
        project(&[("long", long.as_bytes()), ("wide", &[b'x'; 90_000]), ("binary", b"a\0b")]);
    assert!(
        look(&project, "read", json!({"path": "long"}))
            .ends_with("2000\tline 2000\n[Lines 1-2000 of 2500. Read on with offset 2001.]")
    );
    assert_eq!(
        look(&project, "read", json!({"path": "long", "offset": "2500", "limit": null})),
        "2500\tline 2500\n"
    );
    assert!(
        look(&project, "read", json!({"path": "long", "offset": 2501})).contains("2,500 lines")
    );
    assert!(look(&project, "read", json!({"path": "wide"})).len() < 2_100);
    assert!(look(&project, "read", json!({"path": "binary"})).contains("binary file of 3 bytes"));
}

#[test]
fn searches_skip_what_is_ignored_and_stop_at_a_limit() {
    let many = "needle\n".repeat(300);
    let (_scratch, project) = project(&[
        (".gitignore", b"target/\n"),
        (".github/ci.rs", b"needle\r\n"),
        (".crab/log.rs", b"needle"),
        ("target/built.rs", b"needle"),
        ("src/deep/a.rs", b"hay\nneedle \xff"),
        ("src/many.txt", many.as_bytes()),
    ]);
    assert_eq!(
        look(&project, "glob", json!({"pattern": "*.rs"})),
        ".github/ci.rs\nsrc/deep/a.rs\n"
    );
    assert_eq!(look(&project, "glob", json!({"pattern": "src/*"})), "src/many.txt\n");
    assert_eq!(
        look(&project, "grep", json!({"pattern": "^needle$", "glob": "*.rs"})),
        ".github/ci.rs:1:needle\n"
    );
    assert_eq!(
        look(&project, "grep", json!({"pattern": "nee", "path": "src/deep/a.rs"})),
        "src/deep/a.rs:2:needle \u{fffd}\n"
    );
    assert!(
        look(&project, "grep", json!({"pattern": "needle"})).contains("Stopped after 200 matches")
    );
    assert!(look(&project, "grep", json!({"pattern": "("})).starts_with("Error: "));
}

#[test]
fn an_edit_changes_only_the_bytes_it_names() {
    let cases: [(&[u8], &str, &str, &[u8]); _] = [
        (b"a\r\nb\r\n", "a", "x\ny", b"x\r\ny\r\nb\r\n"),
        (b"a\r\nb\r\nc", "b\nc", "b\nc\nd", b"a\r\nb\r\nc\r\nd"),
        (b"a\r\nb\nc\r\n", "a\nb\nc\n", "a\nB\nc\n", b"a\r\nB\nc\r\n"),
        (b"a\r\nb\r\n", "a\n", "", b"b\r\n"),
        (b"a\r\nb\r\n", "a\r\n", "a\n", b"a\nb\r\n"),
        (b"\xef\xbb\xbfa\nb", "a", "x", b"\xef\xbb\xbfx\nb"),
        (b"caf\xe9 one", "one", "two", b"caf\xe9 two"),
        ("é".as_bytes(), "é", "è", "è".as_bytes()),
    ];
    for (file, old, new, expected) in cases {
        assert_eq!(edit(file, old, new).unwrap(), expected, "{old:?} to {new:?}");
    }
    let all = json!({"old_string": "a", "new_string": "b\n", "replace_all": true});
    assert_eq!(change("edit", b"a\r\na\n", all).unwrap(), b"b\r\n\r\nb\n\n");
}

#[test]
fn a_failed_match_shows_the_real_text() {
    let error = edit(b"all:\n\techo a\n", "all:\n    echo a", "x").unwrap_err().to_string();
    assert!(error.ends_with("The nearest text:\n1: \"all:\"\n2: \"\\techo a\""), "{error}");
    let error = edit(b"a = 1\nb\na = 2\n", "a =", "x").unwrap_err().to_string();
    assert!(error.contains("more than once") && error.ends_with("3: \"a = 2\""), "{error}");
    assert!(edit(b"aaa", "aa", "b").is_err(), "matches that overlap are ambiguous too");
}

#[test]
fn a_write_keeps_the_mark_and_the_line_endings() {
    for content in ["x\ny\n", "\u{feff}x\ny\n"] {
        let written = change("write", b"\xef\xbb\xbfa\r\n", json!({"content": content}));
        assert_eq!(written.unwrap(), b"\xef\xbb\xbfx\r\ny\r\n");
    }
}

#[tokio::test]
async fn a_command_gives_clean_text_in_order_and_its_status() {
    let command = r"cat; printf '\033[2J\033[31m10%%\r100%%\r\n'; echo err >&2; echo out; exit 3";
    let (_scratch, output) = bash(json!({"command": command})).await;
    assert_eq!(output.content.text, "100%\nerr\nout\n[exit status 3]");
    assert!(output.outcome.is_error());
}

#[tokio::test]
async fn long_output_keeps_its_ends_and_is_saved_whole() {
    let (_scratch, output) = bash(json!({"command": "seq 100000"})).await;
    let text = output.content.text;
    assert!(text.starts_with("1\n2\n") && text.ends_with("\n100000") && text.len() < 31_000);
    let path = text.split_once("The whole output is in ").unwrap().1.split_once(']').unwrap().0;
    assert_eq!(fs::read_to_string(path).unwrap().lines().count(), 100_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_timeout_keeps_the_output_and_a_stray_child_holds_nothing_up() {
    let (_scratch, output) =
        bash(json!({"command": "echo begun; sleep 60", "timeout_seconds": 1})).await;
    assert_eq!(output.content.text, "begun\n[timed out after 1 s]");
    let (_scratch, project) = project(&[]);
    let context = Context::plain(&project);
    let output = ShellCommand::unhurried("yes & echo").run(&context).await.unwrap();
    context.shell.jobs.shut_down().await;
    assert_eq!(output.outcome, Outcome::Ok);
}

fn patched(file: &[u8], lines: &str) -> Result<Vec<u8>> {
    let (_scratch, project) = project(&[]);
    let input = format!("*** Begin Patch\n*** Update File: f\n{lines}\n*** End Patch\n");
    let planned = plan(&Context::plain(&project), "apply_patch", json!({"input": input}))?;
    let Plan::Parts(parts) = planned else { panic!() };
    parts[0].edit.rewrite(&project.locate("f"), Some(file), &Secrets::default())
}

#[test]
fn a_patch_changes_only_the_lines_it_names() {
    let twice = b"def a():\n  x\ndef b():\n  x\n";
    let cases: [(&[u8], &str, &[u8]); _] = [
        (twice, "@@ def b():\n-  x\n+  y", b"def a():\n  x\ndef b():\n  y\n"),
        (twice, "@@ def b():\n def b():\n+  w", b"def a():\n  x\ndef b():\n  w\n  x\n"),
        (twice, "-  x\n+  1\n@@\n-  x\n+  2", b"def a():\n  1\ndef b():\n  2\n"),
        (twice, "@@\n-  x\n*** End of File", b"def a():\n  x\ndef b():\n"),
        (twice, "@@ def a\n+  w", b"def a():\n  w\n  x\ndef b():\n  x\n"),
        (b"a\n", "@@\n+b", b"a\nb\n"),
        (b"", "@@\n+b", b"b\n"),
        (b"a\nb", "@@ -1,2 +1,3 @@\n b\n+c", b"a\nb\nc"),
        (b"a\r\nb\nc\r\n", "-a\n+A\n b\n-c\n+C", b"A\r\nb\nC\r\n"),
        (b"\xef\xbb\xbfa  \n\nb\n", " a\n\n-b\n+c\n", b"\xef\xbb\xbfa  \n\nc\n"),
        (twice, "@@ -4 +4 @@\n-  x\n+  y", b"def a():\n  x\ndef b():\n  y\n"),
        (twice, "@@ -1 +1 @@ def b():\n-  x\n+  y", b"def a():\n  x\ndef b():\n  y\n"),
        (b"1\n2\n", "@@ -1,0 +2 @@\n+w", b"1\nw\n2\n"),
        (b"f:\n  v \ng:\n  v\n", "@@ f:\n-  v\n+  w", b"f:\n  w\ng:\n  v\n"),
        (b"f:\n  u\n  v\n", "@@ f:\n-  u\n@@ f:\n-  v\n+  w", b"f:\n  w\n"),
        (b"f(\n  a,\n):\n  v\n", "@@ f(\n-  v", b"f(\n  a,\n):\n"),
        (twice, "@@ def a():\n def b():\n-  x", b"def a():\n  x\ndef b():\n"),
        (b"a\nb", "-b\n\\ No newline at end of file\n+b", b"a\nb\n"),
        (b"a\nb\n", "-b\n+c\n\\ No newline at end of file", b"a\nc"),
        (b"a \na\n", "-a\n+b", b"a \nb\n"),
        (b"caf\xe9\nx\n", "-x\n+y", b"caf\xe9\ny\n"),
    ];
    for (file, lines, expected) in cases {
        assert_eq!(patched(file, lines).unwrap(), expected, "{lines:?}");
    }
    for (lines, expected) in [
        ("-x\n+y", "2: \"  x\""),
        ("@@ def c():\n-  x", "after @@ is not in f"),
        ("@@ def b():\n-  x\n@@\n-def a():", "part 2 are not in f after line 4"),
        ("x", "starts with a space"),
    ] {
        let error = patched(twice, lines).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    let cases: [(&[u8], &str, &str); _] = [
        (b"f:\n  r\ng:\n  y\n  r\n", "@@ g:\n-  y\n@@ f:\n-  r", "in the file's order"),
        (b"f:\n  u\ng:\n  v\n", "@@ f:\n-  v", "not under `f:` in f, but at line 4"),
        (b"\xff\xfea\0\n\0", "@@\n+c", "UTF-16"),
    ];
    for (file, lines, expected) in cases {
        let error = patched(file, lines).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
