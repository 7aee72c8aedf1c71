use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use super::*;

/// Returns a project with a task that waits for a review, in a host with no terminal.
fn asking() -> Project {
    let project = repository();
    project.server.then([Reply::write("a", "a\n")]);
    project.ok(&["task", "--mode", "ask", "asker"]);
    wait_for_state(&project, "asker", "needs_you");
    project
}

fn answer_the_asker(project: &Project) {
    let terminal = project.workbench(&[]);
    terminal.wait_for("1 waiting");
    terminal.press(F3);
    terminal.answer("y", "Done.");
    assert!(folder_of(project, "asker").join("a").exists());
}

#[test]
fn a_bad_message_closes_its_connection_and_nothing_else() {
    let project = asking();
    let join = "{\"join\":{\"protocol\":1}}\n";
    let detach = r#"{"id":1,"session":"","op":{"Host":"Interrupt"}}"#;
    for message in [
        b"hello\n".to_vec(),
        b"\xff\xfe\n".to_vec(),
        b"{\"join\":{\"protocol\":0}}\n".to_vec(),
        format!("{join}{{}}\n").into(),
        format!("{join}{}\n", "[".repeat(100_000)).into(),
        format!("{join}{detach}\n").into(),
    ] {
        let (mut stream, _) = connect(&sockets(&project)[0]).unwrap();
        stream.get_mut().write_all(&message).unwrap();
        stream.read_to_end(&mut Vec::new()).ok();
    }
    answer_the_asker(&project);
}

#[test]
fn a_client_that_stops_reading_holds_nobody_up() {
    let project = asking();
    let (mut stream, _) = connect(&sockets(&project)[0]).unwrap();
    stream.get_mut().write_all(b"{\"join\":{\"protocol\":1}}\n").unwrap();
    project.server.then([Reply::text(&format!("{}\nDone.", "many words\n\n".repeat(30_000)))]);
    answer_the_asker(&project);
    wait_for_state(&project, "asker", "ready");
    assert!(eventually(|| hosts(&project).is_empty()));
}

#[test]
fn a_stale_socket_is_removed_and_a_host_whose_socket_is_removed_ends() {
    let project = asking();
    let socket = sockets(&project).remove(0);
    let stale = socket.with_extension("old.sock");
    drop(UnixListener::bind(&stale).unwrap());
    assert_eq!(agents(&project).len(), 1);
    assert!(!stale.exists());
    let pid = hosts(&project)[0].to_string();
    fs::remove_file(socket).unwrap();
    assert!(eventually(|| has_ended(&pid)));
    wait_for_state(&project, "asker", "interrupted");
}

#[test]
fn a_host_of_another_version_is_listed_and_can_be_stopped_but_is_not_joined() {
    let project = asking();
    let socket = sockets(&project).remove(0);
    let (_, mut hello) = connect(&socket).unwrap();
    signal_hosts(&project, Signal::TERM);
    hello["protocol"] = 999.into();
    hello["novelty"] = true.into();
    let held = fs::File::open(&project.logs()[0]).unwrap();
    held.lock().unwrap();
    let listener = UnixListener::bind(&socket).unwrap();
    let host = std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut greeting = String::new();
            writeln!(stream, "{hello}").ok();
            BufReader::new(&stream).read_line(&mut greeting).ok();
            if greeting.contains("stop") {
                return greeting;
            }
        }
        unreachable!()
    });
    assert_has(project.ok(&["agents"]).stdout, "needs you (another version)");
    let terminal = project.workbench(&[]);
    terminal.wait_for("waiting for you: asker");
    terminal.enter(&format!("/resume {}", project.session_id()));
    terminal.wait_for("another version of crab has that session");
    project.ok(&["stop", "asker"]);
    assert_has(host.join().unwrap(), &project.session_id());
}

#[test]
fn a_very_long_home_path_has_its_sockets_too() {
    let mut project = repository();
    let home = project.outside(&"long-name/".repeat(30));
    fs::create_dir_all(home.parent().unwrap()).unwrap();
    fs::rename(&project.home, &home).unwrap();
    project.variables.push(("CRAB_HOME", home.display().to_string()));
    project.home = home;
    project.server.then([Reply::write("a", "a\n")]);
    project.ok(&["task", "--mode", "ask", "asker"]);
    wait_for_state(&project, "asker", "needs_you");
    answer_the_asker(&project);
}

#[test]
fn each_agent_has_its_own_shells_environment_and_outlasts_its_binary() {
    let mut project = repository();
    let copy = project.outside("crab");
    project.shell(&format!("cp {} {}", project.program.display(), copy.display()));
    let original = std::mem::replace(&mut project.program, copy.clone());
    for name in ["first", "second"] {
        project.server.when(name, [held_by(&project, name), Reply::bash("echo $WHO > who")]);
        project.variables.push(("WHO", name.into()));
        project.ok(&["task", "--mode", "auto", name]);
    }
    fs::remove_file(&copy).unwrap();
    fs::write(&copy, "no program").unwrap();
    project.program = original;
    for name in ["first", "second"] {
        release(&project, name);
        wait_for_state(&project, name, "ready");
        assert_eq!(fs::read_to_string(folder_of(&project, name).join("who")).unwrap().trim(), name);
    }
    wait_for_no_host(&project);
}

#[test]
#[ignore = "needs python3"]
fn neither_another_user_nor_a_confined_command_can_connect() {
    let project = asking();
    let socket = sockets(&project).remove(0);
    assert_eq!(socket.parent().unwrap().metadata().unwrap().permissions().mode() & 0o777, 0o700);
    let greet = |first: &str| {
        format!(
            "python3 -c \"import ctypes, os, socket; {first}; s = socket.socket(socket.AF_UNIX); \
             s.connect('{}'); print('heard', len(s.recv(1)))\"",
            socket.display()
        )
    };
    assert_eq!(project.shell(&greet("pass")), "heard 1\n");
    if cfg!(target_os = "linux") {
        // A partial sandbox starts with this, and cannot hide the socket.
        assert_eq!(project.shell(&greet("ctypes.CDLL(None).prctl(38, 1, 0, 0, 0)")), "heard 0\n");
    }
    if rustix::process::getuid().is_root() {
        project.shell(&format!(
            "chmod a+rx .. ../home ../home/.crab ../home/.crab/run; chmod a+rw {}",
            socket.display()
        ));
        assert_eq!(project.shell(&greet("os.setuid(65534)")), "heard 0\n");
    }
    if crate::sandbox::outside(&project).is_some() {
        project.configure_with_sandbox("model = 'chat/m'");
        project.server.then([Reply::bash(&greet("print('started')"))]);
        project.ok(&["run", "--sandbox", "--mode", "auto", "go"]);
        let result = project.tool_ends("/result/text").remove(0);
        assert!(result.contains("started") && !result.contains("heard 1"), "{result}");
    }
}
