//! What ordinary programs do with sockets, threads and terminals, which other sandboxes break.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixListener;

use super::*;

const ORDINARY: &str = r#"
import asyncio, multiprocessing, os, socket, tempfile
server = socket.create_server(("127.0.0.1", 0))
socket.create_connection(("localhost", server.getsockname()[1]))
socket.getaddrinfo("localhost", 1, socket.AF_INET, flags=socket.AI_ADDRCONFIG)
with tempfile.TemporaryDirectory() as folder:
    own = socket.create_server(folder + "/socket", family=socket.AF_UNIX)
    socket.socket(socket.AF_UNIX).connect(folder + "/socket")
if __name__ == "__main__":
    with multiprocessing.Manager() as manager, multiprocessing.Pool(2) as pool:
        assert list(manager.list(pool.map(abs, [-1]))) == [1]
assert asyncio.run(asyncio.to_thread(abs, -1)) == 1
open(os.ttyname(os.openpty()[1]), "w")
"#;

/// A version manager's shim would look for its versions in the scratch home folder.
fn python() -> String {
    let asking = ["-c", "import sys; print(sys.executable, end='')"];
    let found = std::process::Command::new("python3").args(asking).output().unwrap();
    String::from_utf8(found.stdout).unwrap()
}

fn with_python(settings: &str) -> Option<Project> {
    let mut project = confining(settings)?;
    let folder = PathBuf::from(python());
    project.variables.push(("PATH", format!("{}:/usr/bin:/bin", folder.parent()?.display())));
    Some(project)
}

#[test]
#[ignore = "needs python3"]
fn a_tests_own_servers_sockets_processes_and_threads_work() {
    let Some(project) = with_python("") else { return };
    project.write("ordinary.py", ORDINARY);
    for mode in ["ask", "plan"] {
        check(&project, mode, &[("python3 ordinary.py", true)]);
    }
}

#[test]
#[ignore = "needs python3"]
fn the_next_command_reaches_a_jobs_server_and_the_users_browser_does_after_one_answer() {
    let Some(project) = with_python("") else { return };
    project.write("page", "hello\n");
    let log = project.outside("server.log");
    let log = log.display();
    let get = format!(
        "until port=$(grep -om1 ':[0-9]*/)' {log}); do sleep 0.02; done; python3 -c \
         \"from urllib.request import urlopen; \
         print(urlopen('http://localhost${{port%)}}page').read())\""
    );
    project.server.then([job(&format!("python3 -u -m http.server -b 127.0.0.1 0 > {log}"))]);
    let terminal = start(&project, "ask", &[&get]);
    terminal.wait_for_answer("Done.");
    assert_has(&project.tool_ends("/result/text")[1], "hello");

    let screen = terminal.wait_for("http://localhost:");
    let address = regex::Regex::new(r"http://(localhost:[0-9]+)").unwrap();
    let visit = || {
        let mut browser = TcpStream::connect(&address.captures(&screen).unwrap()[1]).unwrap();
        browser.write_all(b"GET /page HTTP/1.0\r\n\r\n").unwrap();
        browser
    };
    let first = visit();
    terminal.wait_for("to your browser");
    terminal.answer("y", "ready ·");
    for mut browser in [first, visit()] {
        let mut page = String::new();
        browser.read_to_string(&mut page).unwrap();
        assert_has(page, "hello");
    }
}

#[test]
#[ignore = "needs python3"]
fn a_socket_of_the_machines_is_closed_until_it_is_opened_even_if_it_is_new() {
    let Some(project) = with_python("") else { return };
    let signals = Signals::of(&project);
    let socket = project.outside("database");
    let connect =
        format!("python3 -c 'import socket; socket.socket(1).connect(\"{}\")'", socket.display());
    project.server.then([
        Reply::bash(&format!("{}; {connect}", signals.pause("a"))),
        Reply::bash(&connect),
        Reply::call("bash", json!({"command": connect, "writable": socket})),
    ]);
    let terminal = project.workbench(&["go"]);
    signals.wait_for("a");
    let _database = UnixListener::bind(&socket).unwrap();
    signals.release("a");
    terminal.wait_for("read and change");
    terminal.answer("y", "Done.");
    assert_eq!(outcomes(&project), ["error", "error", "ok"]);
    assert_has(&project.tool_ends("/result/text")[1], "blocked the socket");
}
