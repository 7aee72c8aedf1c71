//! Language servers: the real ones that `.ci/run` installs, and ones that misbehave.

use crate::rig::*;

const TARGET: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target");
const PROGRAMS: [&str; 4] =
    ["python/bin", "node/node_modules/.bin", "node/classic/node_modules/.bin", "conda/bin"];
const GO_MODULE: &str = "module m\n\ngo 1.21\n";

fn with_servers(script: impl IntoIterator<Item = Reply>) -> Project {
    let mut project = Project::playing(script);
    let folders = PROGRAMS.map(|folder| format!("{TARGET}/{folder}")).join(":");
    project.variables.push(("PATH", format!("{folders}:{}", std::env::var("PATH").unwrap())));
    project
}

/// Accepts the proposal once it has this verdict, and returns what the model is then told.
#[track_caller]
fn accept(project: &Project, terminal: &Terminal, verdict: &str) -> String {
    terminal.wait_for(verdict);
    let next = project.server.requests().len();
    terminal.wait_for_review();
    terminal.press("A");
    terminal.skip(1_000);
    project.server.request(next).last()
}

/// Makes an environment with one package, and returns its `site-packages`. Whatever starts its
/// interpreter leaves the file `ran`.
fn make_environment(project: &Project) -> String {
    project.shell("python3 -m venv --without-pip .venv");
    let packages = project.shell("echo .venv/lib/*/site-packages").trim().to_string();
    project.write(&format!("{packages}/installed.py"), "one = 1\n");
    project.write("parts/editable.py", "two = 2\n");
    let root = project.root.display();
    let lines = format!("{root}/parts\nimport os; open('{root}/ran', 'w').close()\n");
    project.write(&format!("{packages}/own.pth"), lines);
    packages
}

#[test]
#[ignore = "needs language servers"]
fn each_server_marks_a_new_problem_before_it_is_written_and_no_longer_once_its_hunk_is_refused() {
    let gap = "\n".repeat(9);
    let python = format!("print(old_mistake)\nfirst = 1\n{gap}last = 2\n");
    let script = format!(
        "export const a = old_mistake;\nexport const first = 1;\n{gap}export const last = 2;\n"
    );
    let go = format!("package m; var A = old_mistake\nvar First = 1\n{gap}var Last = 2\n");
    for (server, file, text) in [
        ("ruff", "a.py", python.clone()),
        ("ty", "a.py", python.clone()),
        ("pyright", "a.py", python),
        ("typescript", "a.ts", script.clone()),
        ("typescript-language-server", "a.ts", script),
        ("gopls", "a.go", go),
        ("clangd", "a.c", format!("int a = old_mistake;\nint first = 1;\n{gap}int last = 2;\n")),
    ] {
        let project = with_servers([Reply::default()
            .and_edit(file, "= 1", "= wrong_name")
            .and_edit(file, "= 2", "= 3")]);
        project.configure(&format!("model = 'chat/m'\n[language_servers.{server}]"));
        project.write(file, &text);
        project.write("go.mod", GO_MODULE);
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
#[ignore = "needs language servers"]
fn an_error_is_found_after_clean_edits_and_after_a_look_at_another_file() {
    let server = "typescript-language-server";
    let edit = |file, old, new| Reply::default().and_edit(file, old, new);
    let project = with_servers([
        edit("a.ts", "1", "2"),
        edit("a.ts", "2", "3"),
        edit("b.ts", "1", "2"),
        edit("a.ts", "3", "wrong_name"),
    ]);
    project.configure(&format!("model = 'chat/m'\n[language_servers.{server}]"));
    for file in ["a.ts", "b.ts"] {
        project.write(file, format!("export const {} = 1;\n", &file[..1]));
    }
    let terminal = project.workbench(&["go"]);
    for proposed in ["a = 2", "a = 3", "b = 2"] {
        terminal.wait_for(proposed);
        let told = accept(&project, &terminal, &format!("{server}: nothing new"));
        assert!(!told.contains(server), "{told}");
    }
    let told = accept(&project, &terminal, &format!("{server}: 1 new"));
    assert_has(told, "Cannot find name 'wrong_name'");
}

#[test]
#[ignore = "needs language servers"]
fn rust_analyzer_finds_an_unknown_function_and_calls_nothing_clean() {
    let project = with_servers([
        Reply::default().and_edit("src/main.rs", "{}", "{ missing(); }"),
        Reply::default().and_edit("src/main.rs", "missing", "std::missing"),
    ]);
    let table = "[language_servers.rust-analyzer]\ncommand = '/usr/bin/rust-analyzer'";
    project.configure(&format!("model = 'chat/m'\n{table}"));
    project.write("Cargo.toml", "[package]\nname = 'm'\nedition = '2021'\n");
    project.write("src/main.rs", "fn main() {}\n");
    let terminal = project.workbench(&["go"]);
    let told = accept(&project, &terminal, "rust-analyzer: 1 new");
    assert_has(told, "New error at line 1 (rust-analyzer)");
    let told = accept(&project, &terminal, "rust-analyzer: unknown, it leaves many errors");
    assert_has(told, "[Not checked by rust-analyzer.]");
}

#[test]
#[ignore = "needs language servers"]
fn a_file_that_a_server_passes_over_is_not_clean() {
    let python = "print(1)\n";
    let go = "//go:build never\n\npackage m\n\nvar A = 1\n";
    for (server, settings_file, settings, file, text) in [
        ("ruff", "ruff.toml", "exclude = ['made']", "made/a.py", python),
        ("ty", "ty.toml", "[src]\nexclude = ['made']", "made/a.py", python),
        ("pyright", "pyrightconfig.json", r#"{"ignore": ["made"]}"#, "made/a.py", python),
        ("gopls", "go.mod", GO_MODULE, "a.go", go),
    ] {
        let project = with_servers([Reply::default().and_edit(file, "1", "wrong_name")]);
        project.write(file, text);
        project.configure(&format!("model = 'chat/m'\n[language_servers.{server}]"));
        project.write(settings_file, settings);
        let terminal = project.workbench(&["go"]);
        let unchecked = format!("{server}: unknown, it ");
        // Until it has loaded the module, gopls may check such a file by itself.
        let has_checked = || server == "gopls" && terminal.screen().contains("gopls: 1 new");
        assert!(eventually(|| has_checked() || terminal.screen().contains(&unchecked)));
        if has_checked() {
            assert_has(terminal.screen(), "undefined: wrong_name");
            continue;
        }
        let told = accept(&project, &terminal, &unchecked);
        assert_has(told, &format!("[Not checked by {server}.]"));
    }
}

#[test]
#[ignore = "needs language servers"]
fn an_environment_that_is_not_activated_is_read_and_not_run() {
    for server in ["pyright", "ty"] {
        let uses = "import editable\nimport installed\n\nprint(installed.one, editable.two)\n";
        let project = with_servers([Reply::write("a.py", uses), Reply::text("One.")]);
        project.configure(&format!("model = 'chat/m'\n[language_servers.{server}]"));
        let packages = make_environment(&project);
        let terminal = project.workbench(&["go"]);
        accept(&project, &terminal, &format!("{server}: nothing new"));
        terminal.wait_for_answer("One.");

        project.write(&format!("{packages}/later.py"), "three = 3\n");
        project.server.then([Reply::write("b.py", "import later\n\nprint(later.four)\n")]);
        terminal.enter("again");
        assert_has(accept(&project, &terminal, &format!("{server}: 1 new")), "four");
        assert_eq!(project.read("ran"), None);
    }
}

#[test]
#[ignore = "needs language servers"]
fn a_server_inside_the_project_is_offered_and_runs_only_once_it_is_turned_on() {
    for (server, program, real) in [
        ("ruff", "ruff", "python/bin"),
        ("pyright", "pyright-langserver", "node/node_modules/.bin"),
    ] {
        let mut project = Project::playing([Reply::write("a.py", "x = 1\n"), Reply::text("One.")]);
        project.configure(&format!("model = 'chat/m'\n[language_servers.{server}]"));
        make_environment(&project);
        let script = format!("#!/bin/sh\ntouch ran\nexec {TARGET}/{real}/{program} \"$@\"\n");
        project.write(&format!(".venv/bin/{program}"), script);
        project.shell(&format!("chmod +x .venv/bin/{program}"));
        project.variables.push(("PATH", format!("{TARGET}/conda/bin:/usr/bin:/bin")));
        let name = format!("{server} in .venv");
        let terminal = project.workbench(&["go"]);
        terminal.wait_for(&format!("/diagnostics can have {name}"));
        accept(&project, &terminal, &format!("cannot run {program}"));
        terminal.wait_for_answer("One.");
        terminal.enter("/diagnostics");
        terminal.wait_for(&format!("Turn {name} on"));
        assert_eq!(project.read("ran"), None);
        terminal.enter(&format!("Turn {name}"));
        terminal.wait_for(&format!("{name} is on"));

        let uses = "import installed\n\nprint(installed.one, wrong_name)\n";
        project.server.then([Reply::write("b.py", uses)]);
        terminal.enter("again");
        let told = accept(&project, &terminal, &format!("{name}: 1 new"));
        assert!(told.contains("wrong_name") && !told.contains("Not checked"), "{told}");
    }
}

#[test]
fn a_list_that_may_be_for_an_earlier_text_is_not_taken_for_clean() {
    let project = Project::playing([Reply::write("a.x", "text\n")]);
    let script = format!("{}/tests/it/rig/vague-server.sh", env!("CARGO_MANIFEST_DIR"));
    project.configure(&format!(
        "model = 'chat/m'\n[language_servers.vague]\n\
         command = 'bash'\nargs = ['{script}']\nextensions = ['x']"
    ));
    let terminal = project.workbench(&["go"]);
    let told = accept(&project, &terminal, "vague: unknown, it does not say which text");
    assert_has(told, "[Not checked by vague.]");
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
