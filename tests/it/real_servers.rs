//! The official reference server, and servers made with the official Python SDK. `.ci/run` installs
//! both.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use crate::rig::*;

const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/python/bin/python");
const SDK_SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/rig/sdk_server.py");
const REFERENCE_SERVER: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/target/node/node_modules/.bin/mcp-server-everything");

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

fn use_server(project: &Project, table: &str) {
    project.configure(&format!("model = 'chat/m'\nmode = 'auto'\n[mcp_servers.s]\n{table}"));
}

fn over_http(project: &Project, kind: &str) -> Running {
    let mut child =
        Command::new(PYTHON).args([SDK_SERVER, kind]).stdout(Stdio::piped()).spawn().unwrap();
    let url = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    use_server(project, &format!("url = '{url}'"));
    Running(child)
}

/// A server that is slow to start on a busy machine would miss the first prompt.
fn workbench_once_ready(project: &Project) -> Terminal {
    let terminal = project.workbench(&[]);
    terminal.press("/mcp__s");
    terminal.wait_for("▸ /mcp__s__");
    terminal.press("\x15");
    terminal.wait_until_gone("/mcp__s");
    terminal
}

fn call(tool: &str, arguments: Value) -> Reply {
    Reply::call(&format!("mcp__s__{tool}"), arguments)
}

#[test]
#[ignore = "needs the Python SDK"]
fn prompts_resources_and_questions_work_with_both_handshakes() {
    for is_modern in [false, true] {
        let project = Project::playing([
            call("book", json!({})),
            call("read_resource", json!({}))
                .and_call("mcp__s__read_resource", json!({"uri": "menu://today"}))
                .and_call("mcp__s__grow", json!({})),
            Reply::text("Booked."),
        ]);
        use_server(&project, &format!("command = '{PYTHON}'\nargs = ['{SDK_SERVER}', 'stdio']"));
        let _server = is_modern.then(|| over_http(&project, "modern"));
        let terminal = workbench_once_ready(&project);
        terminal.enter("/mcp__s__greet Ada very warmly");
        for (typed, next) in [("many", "not a whole number"), ("3", "Room")] {
            terminal.wait_for("Which table?");
            terminal.answer("y", "┏ The server s asks");
            terminal.enter(typed);
            terminal.wait_for(next);
        }
        terminal.answer("y", "▸ front");
        terminal.press(&format!("{DOWN}\r"));
        terminal.wait_for("It is optional.");
        terminal.answer("y", "▸ (leave it out)");
        terminal.press("\r");
        terminal.wait_for_answer("Booked.");
        assert!(project.server.request(0).last().ends_with("Greet Ada very warmly."));
        assert_has(&project.server.request(0).raw, "Book early.");
        assert_eq!(
            project.tool_ends("/result/text"),
            ["3 in the back", "menu://today  menu\n", "menu://today:\nSoup.", "growing"]
        );

        terminal.enter("/reload");
        terminal.wait_for("reloaded the tool mcp__s__grown");
        terminal.press("see @menu");
        terminal.wait_for("▸ @s:menu://today");
        terminal.press("\t");
        terminal.wait_for("› see @s:menu://today");
        terminal.enter("please");
        assert_has(project.server.request(3).last(), "Soup.");
        terminal.wait_for_answer("Done.");
        terminal.enter("/mcp__s__greet ");
        terminal.wait_for("needs its argument `name`");
    }
}

#[test]
#[ignore = "needs the Python SDK"]
fn a_sign_in_is_kept_privately_and_renewed() {
    let mut project = Project::playing([]);
    let _server = over_http(&project, "oauth");
    project
        .variables
        .push(("BROWSER", format!("{PYTHON} {}", project.outside("browser.py").display())));
    project
        .write("../browser.py", "import sys, urllib.request\nurllib.request.urlopen(sys.argv[1])");
    assert_has(project.ok(&["run", "go"]).stderr, "crab mcp login s");

    project.ok(&["mcp", "login", "s"]);
    let file = project.home.join("oauth").read_dir().unwrap().next().unwrap().unwrap().path();
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    for _ in 0..2 {
        project.server.then([call("expire", json!({})), call("expire", json!({}))]);
        project.ok(&["run", "go"]);
        assert_eq!(project.tool_ends("/result/text"), ["expired [redacted key]"; 2]);
    }

    project.ok(&["mcp", "logout", "s"]);
    let terminal = project.workbench(&[]);
    terminal.wait_for("wants you to sign in");
    terminal.enter("/mcp login s");
    terminal.wait_for("you are signed in to s");
    project.server.then([call("book", json!({})), Reply::text("Declined.")]);
    terminal.enter("go");
    terminal.wait_for("Which table?");
    terminal.answer("n", "Declined.");
}

#[test]
#[ignore = "needs the reference server"]
fn the_reference_server_s_tools_prompts_resources_and_questions_work() {
    let project = Project::playing([
        call("get-structured-content", json!({"location": "Chicago"}))
            .and_call("mcp__s__trigger-elicitation-request", json!({})),
        Reply::text("Tried."),
    ]);
    use_server(&project, &format!("command = '{REFERENCE_SERVER}'"));
    let terminal = workbench_once_ready(&project);
    terminal.enter("/mcp__s__args-prompt Oslo");
    terminal.wait_for("The server s asks");
    terminal.answer("n", "Tried.");
    assert_has(project.server.request(0).last(), "Oslo");
    assert_has(&project.server.request(0).raw, "# From the MCP server s");
    let results = project.tool_ends("/result/text");
    assert!(
        results[0].matches("humidity").count() == 1 && results[1].contains("decline"),
        "{results:?}"
    );
    terminal.wait_for("ready ·");
    terminal.enter("see @s:demo://resource/dynamic/text/7 please");
    assert_has(project.server.request(2).last(), "Resource 7");
}
