//! Language servers: the real ones that `.ci/run` installs, and ones that misbehave.

use crate::rig::*;

const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/python/bin");
const NODE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/node/node_modules/.bin");

fn with_servers(script: impl IntoIterator<Item = Reply>) -> Project {
    let mut project = Project::playing(script);
    project.variables.push(("PATH", format!("{PYTHON}:{NODE}:{}", std::env::var("PATH").unwrap())));
    project
}

#[test]
#[ignore = "needs language servers"]
fn each_server_marks_a_new_problem_before_it_is_written_and_no_longer_once_its_hunk_is_refused() {
    let gap = "\n".repeat(9);
    let python = format!("print(old_mistake)\nfirst = 1\n{gap}last = 2\n");
    for (server, file, text) in [
        ("ruff", "a.py", python.clone()),
        ("ty", "a.py", python.clone()),
        ("pyright", "a.py", python),
        (
            "typescript",
            "a.ts",
            format!(
                "export const a = old_mistake;\nexport const first = 1;\n\
                 {gap}export const last = 2;\n"
            ),
        ),
        ("clangd", "a.c", format!("int a = old_mistake;\nint first = 1;\n{gap}int last = 2;\n")),
    ] {
        let project = with_servers([Reply::default()
            .and_edit(file, "= 1", "= wrong_name")
            .and_edit(file, "= 2", "= 3")]);
        project.configure(&format!("model = 'chat/m'\n[language_servers.{server}]"));
        project.write(file, &text);
        let terminal = project.workbench(&["go"]);
        let screen = terminal.wait_for(&format!("{server}: 1 new"));
        assert!(screen.contains("Review · 1 problem") && screen.contains("line 2"), "{screen}");
        assert_eq!(project.read(file).unwrap(), text);
        terminal.answer("n", &format!("{server}: nothing new"));
        terminal.press("u");
        terminal.wait_for(&format!("{server}: 1 new"));
        terminal.press("A");
        let told = project.server.request(1).last().to_string();
        assert!(
            told.contains(&format!("New error at line 2 ({server})"))
                && told.contains("wrong_name")
                && !told.contains("old_mistake"),
            "{told}"
        );
    }
}

#[test]
#[ignore = "needs language servers"]
fn a_server_on_the_path_is_offered_once_and_sees_other_proposed_and_written_files() {
    let uses = "from made import one\nfrom lib import two\n\nprint(one, two)\n";
    let project = with_servers([Reply::write("first.py", "x = 1\n"), Reply::text("One.")]);
    project.write("lib.py", "zero = 0\n");
    let mut terminal = project.workbench(&["go"]);
    terminal.wait_for("/diagnostics can have ruff");
    terminal.answer("y", "One.");
    terminal.enter("/diagnostics");
    terminal.wait_for("Turn ty on");
    terminal.enter("Turn ty");
    terminal.wait_for("ty is on");
    project.server.then([
        Reply::write("first.py", "x = 2\n"),
        Reply::write("lib.py", "two = 2\n")
            .and_call("write", json!({"path": "app.py", "content": uses})),
        Reply::text("Two."),
    ]);
    terminal.enter("again");
    terminal.wait_for("ty: nothing new");
    project.write("made.py", "one = 1\n");
    terminal.answer("y", "app.py");
    assert!(
        eventually(|| terminal.screen().matches("ty: nothing new").count() == 2),
        "{}",
        terminal.screen()
    );
    terminal.answer("n", "ty: 1 new");
    terminal.press("n");
    terminal.wait_for_answer("Two.");
    terminal.quit();
}

#[test]
fn a_server_that_hangs_crashes_or_babbles_gives_unknown_and_holds_nothing_up() {
    let project = Project::playing([Reply::write("a.x", "text\n")]);
    let servers = [
        ("hangs", "exec sleep 1000"),
        ("crashes", "echo no licence >&2; exit 1"),
        ("babbles", "exec yes"),
    ];
    let tables = servers.map(|(name, line)| {
        format!(
            "[language_servers.{name}]\ncommand = 'sh'\n\
         args = ['-c', '{line}']\nextensions = ['.x']\n"
        )
    });
    project.configure(&format!(
        "model = 'chat/m'\n{}[language_servers.absent]\n\
         command = 'no-such-program'\nextensions = ['x']",
        tables.concat()
    ));
    let terminal = Terminal::open(&project, &["go"], (500, 40));
    for verdict in [
        "hangs: checking",
        "crashes: unknown",
        "does not speak the protocol",
        "cannot run no-such-program",
    ] {
        terminal.wait_for(verdict);
    }
    terminal.answer("y", "Done.");
    assert_eq!(project.server.request(1).last().matches("[Not checked by").count(), 4);
}
