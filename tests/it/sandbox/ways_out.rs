//! Each way out of the sandbox is a question, or a rule.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use super::*;

/// A server on this machine, which answers each request with `served`.
pub struct Service {
    pub port: u16,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Service {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let heads = Arc::new(Mutex::new(Vec::new()));
        let seen = heads.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                seen.lock().unwrap().push(head.join("\n"));
                stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 7\r\n\r\nserved\n").ok();
            }
        });
        Self { port, heads }
    }

    pub fn heads(&self) -> Vec<String> {
        self.heads.lock().unwrap().clone()
    }

    /// Makes it the proxy that crab is given, so that no name is ever looked up.
    fn stand_in_for_the_web(&self, project: &mut Project) {
        for name in ["HTTP_PROXY", "HTTPS_PROXY"] {
            project.variables.push((name, format!("http://me:word@127.0.0.1:{}", self.port)));
        }
        project.variables.push(("NO_PROXY", "127.0.0.1".into()));
    }
}

/// Returns a shell line that sends a request's first line to a port, and succeeds if it is served.
fn send(port: &str, request: &str) -> String {
    format!(
        "(exec 3<>/dev/tcp/127.0.0.1/{port} && \
         printf '{request} HTTP/1.1\\r\\n\\r\\n' >&3 && grep served <&3)"
    )
}

fn by_proxy(request: &str) -> String {
    send("${HTTP_PROXY##*:}", request)
}

#[test]
fn a_new_host_waits_for_one_answer_which_covers_the_command_or_becomes_a_rule() {
    let Some(mut project) = confining("[permissions]\ndeny = ['fetch(bad.example)']") else {
        return;
    };
    let web = Service::start();
    web.stand_in_for_the_web(&mut project);
    let [a, b, c, bad] = [
        "GET http://a.example/x",
        "CONNECT b.example:443",
        "GET http://c.example/",
        "GET http://bad.example/",
    ]
    .map(by_proxy);
    let install = format!("{a} && {b} && ! {bad} && ! env | grep me:word");
    project.server.then([Reply::bash(&install)]);
    let terminal = start(&project, "ask", &[&b, &format!("{b} && {c}"), &b]);
    terminal.wait_for("connect to a.example?");
    assert_eq!(web.heads().len(), 0);
    terminal.answer("y", "connect to b.example?");
    terminal.answer("A", "connect to c.example?");
    terminal.answer("n", "Done.");
    assert_eq!(outcomes(&project), ["ok", "ok", "error", "ok"]);
    let texts = project.tool_ends("/result/text");
    assert_has(&texts[0], "blocked a connection to bad.example. Denied: the user's rule");
    assert_has(&texts[2], "blocked a connection to c.example. The user refused");
    assert_has(&project.tool_ends("/decided_by")[3], "b.example: rule allow fetch(b.example)");
    let heads = web.heads();
    assert_has(
        &heads[0],
        "GET http://a.example/x HTTP/1.1\nProxy-Authorization: Basic bWU6d29yZA==",
    );
    assert_eq!(heads.len(), 5);
    drop(terminal);
    check(&project, "ask", &[(&b, true)]);
}

#[test]
fn a_jobs_question_comes_between_turns_and_goes_when_the_job_does() {
    let Some(mut project) = confining("") else { return };
    let web = Service::start();
    web.stand_in_for_the_web(&mut project);
    let signals = Signals::of(&project);
    let [a, b] = ["GET http://a.example/", "GET http://b.example/"].map(by_proxy);
    let line = format!("{}; {a}; {b} & {}; kill 0", signals.pause("a"), signals.pause("b"));
    project.server.then([job(&line)]);
    let terminal = project.workbench(&["go"]);
    terminal.wait_for_answer("Done.");
    signals.release("a");
    terminal.wait_for("connect to a.example?");
    terminal.answer("a", "connect to b.example?");
    signals.release("b");
    terminal.wait_until_gone("connect to b.example?");
    assert_eq!(web.heads().len(), 1);
}

#[test]
fn a_port_of_this_machine_is_closed_until_it_is_opened() {
    let database = Service::start();
    let listed = Service::start();
    let Some(project) = confining(&format!("[sandbox]\nports = [{}]", listed.port)) else { return };
    let [to_database, to_listed] =
        [&database, &listed].map(|it| send(&it.port.to_string(), "GET /"));
    let round_the_back = by_proxy(&format!("GET http://localhost:{}/", database.port));
    let terminal =
        start(&project, "ask", &[&to_listed, &to_database, &round_the_back, &to_database]);
    terminal.wait_for(&format!("port {} of this machine?", database.port));
    terminal.wait_for_review();
    terminal.press("n");
    terminal.skip(1_000);
    terminal.wait_for("limited by the sandbox");
    terminal.wait_for(&format!("fetch(localhost:{})", database.port));
    assert_eq!(database.heads().len(), 0);
    terminal.answer("a", "Done.");
    assert_eq!(outcomes(&project), ["ok", "error", "ok", "ok"]);
    assert_eq!(database.heads().len(), 2);
}

#[test]
fn with_nobody_to_ask_a_forced_sandbox_opens_nothing_and_an_allowed_name_no_local_address() {
    let Some(project) = confining("[permissions]\nallow = ['fetch']") else { return };
    let service = Service::start();
    let port = service.port;
    let hosts = fs::read_to_string("/etc/hosts").unwrap_or_default();
    let local = hosts.lines().filter(|line| line.starts_with("127.") || line.starts_with("::1"));
    let mut names = local.flat_map(|line| line.split_whitespace().skip(1));
    let Some(name) = names.find(|name| *name != "localhost") else {
        return cannot_test("/etc/hosts has no second name for loopback");
    };
    let by_name = by_proxy(&format!("GET http://{name}:{port}/"));
    let lines = [send(&port.to_string(), "GET /"), by_name];
    project.server.then(lines.iter().map(|line| Reply::bash(line)));
    project.ok(&["run", "--sandbox", "--mode", "auto", "go"]);
    let texts = project.tool_ends("/result/text");
    assert_has(&texts[0], &format!("the rule fetch(localhost:{port}) would"));
    assert_has(&texts[1], "It leads to");
    assert_eq!(service.heads().len(), 0);
}

#[test]
fn with_network_set_commands_have_the_machines_own() {
    let Some(project) = confining("[sandbox]\nnetwork = true") else { return };
    let service = Service::start();
    check(
        &project,
        "ask",
        &[(&send(&service.port.to_string(), "GET /"), true), ("ls ~/.crab", false)],
    );
}

#[test]
fn a_folder_is_opened_with_one_answer_and_what_is_changed_there_can_be_undone() {
    let Some(project) = confining("") else { return };
    project.write_at_home("sdk/a", "one\n");
    project.write_at_home("data/b", "two\n");
    project.server.then([
        Reply::bash("cat ~/sdk/a"),
        Reply::call("bash", json!({"command": "cat ~/sdk/a", "readable": "~/sdk"})),
        Reply::call("bash", json!({"command": "cp ~/sdk/a ~/data/b", "writable": "~/data"})),
        Reply::bash("cat ~/data/b"),
        Reply::call("bash", json!({"command": "ls ~/.crab", "readable": "~/.crab"})),
        Reply::call("bash", json!({"command": "touch .git/a", "writable": ".git"})),
    ]);
    let terminal = project.workbench(&["go"]);
    terminal.wait_for("Let this command read /");
    terminal.answer("a", "read and change");
    terminal.answer("y", "Done.");
    assert_eq!(outcomes(&project), ["error", "ok", "ok", "error", "denied", "denied"]);
    assert_has(&project.tool_ends("/result/text")[0], "name it in `readable`");
    assert_eq!(project.read("../home/data/b").unwrap(), "one\n");
    terminal.wait_for_answer("Done.");
    terminal.enter("/undo");
    terminal.answer("A", "restored");
    assert_eq!(project.read("../home/data/b").unwrap(), "two\n");
}

#[test]
fn unconfined_and_a_git_command_that_writes_ask_as_any_command_did() {
    let Some(project) = confining("") else { return };
    project.shell("git init -q; echo 1 > a");
    project.server.then([
        Reply::call("bash", json!({"command": "touch ~/made", "unconfined": true})),
        Reply::bash("git add a"),
    ]);
    let terminal = project.workbench(&["go"]);
    assert_has(terminal.wait_for("It runs outside the sandbox"), "ask mode · sandbox");
    assert_eq!(project.read("../home/made"), None);
    terminal.answer("y", "bash(git add");
    terminal.answer("y", "Done.");
    assert!(project.read("../home/made").is_some());
    assert_eq!(project.shell("git ls-files"), "a\n");
}
