//! Where confinement cannot be full, crab asks as it would without it. It needs no privileges.

use std::process::Command;

use rustix::process::{Gid, Uid};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use super::ways_out::Service;
use super::*;

const NOBODY: u32 = 65_534;

/// A system call, and if only some of its uses are meant, an argument's place and its value.
type Use = (libc::c_long, Option<(u8, u64)>);
const USER_NAMESPACES: Use = (libc::SYS_unshare, Some((0, libc::CLONE_NEWUSER as u64)));

/// What `start` starts is refused this use, as are all of its children.
fn denying<T: Send>((call, only): Use, start: impl FnOnce() -> T + Send) -> T {
    let rule = |(place, value)| {
        let is_it = SeccompCondition::new(place, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, value);
        SeccompRule::new(vec![is_it.unwrap()]).unwrap()
    };
    let rules = [(call, Vec::from_iter(only.map(rule)))].into();
    let refusal = SeccompAction::Errno(libc::EPERM as u32);
    let machine = env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refusal, machine).unwrap();
    let program: BpfProgram = filter.try_into().unwrap();
    on_own_thread(|| {
        seccompiler::apply_filter(&program).unwrap();
        start()
    })
}

/// Filters and ids belong to a thread, so the other tests keep theirs.
fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap())
}

#[test]
fn without_any_one_mechanism_commands_ask_and_the_user_is_told_why_once() {
    let listening =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    for (denied, why) in [
        (USER_NAMESPACES, "user namespaces are refused"),
        ((libc::SYS_unshare, Some((0, libc::CLONE_NEWNET as u64))), "network namespaces are"),
        ((libc::SYS_mount, None), "mounts in a user namespace are refused"),
        ((libc::SYS_mount, Some((3, libc::MS_NOSUID))), "takes overlayfs"),
        ((libc::SYS_landlock_create_ruleset, None), "needs Landlock"),
        ((libc::SYS_seccomp, Some((1, listening))), "seccomp's user notification"),
        ((libc::SYS_process_vm_readv, None), "may not read their memory"),
    ] {
        let Some(project) = confining("") else { return };
        assert_has(one_line(&denying(denied, || project.crab(&["doctor"])).stdout), why);
        let terminal = denying(denied, || start(&project, "edits", &["touch one", "touch two"]));
        terminal.wait_for("Run this command?");
        assert_eq!(project.read("one"), None);
        terminal.answer("y", "bash(touch two)");
        terminal.answer("y", "Done.");
        assert_eq!(terminal.screen().matches("cannot be confined").count(), 1, "{why}");
        assert!(!project.server.request(0).body["messages"].to_string().contains("sandbox"));
    }
}

#[test]
fn a_forced_sandbox_makes_do_with_landlock_and_does_not_start_without_it() {
    let project = Project::playing([]);
    let Some(outside) = outside(&project) else { return };
    let folder = outside.path().display();
    let service = Service::start();
    fs::create_dir(outside.path().join("cache")).unwrap();
    let lines = [
        format!("touch a && mv a b && echo > /dev/null && rm $(mktemp) && touch {folder}/cache/a"),
        format!("touch {folder}/a"),
        format!("ln -sfn {folder} link && touch link/a"),
        format!("exec 3<>/dev/tcp/127.0.0.1/{}", service.port),
    ];
    for network in [false, true] {
        project.configure_with_sandbox(&format!(
            "model = 'chat/m'\n[sandbox]\nenabled = true\n\
             network = {network}\nwritable = ['{folder}/cache']"
        ));
        project.server.then(lines.iter().map(|line| Reply::bash(line)));
        let ran = denying(USER_NAMESPACES, || project.ok(&["run", "--mode", "edits", "go"]));
        assert_has(one_line(&ran.stderr), "The sandbox is only partial");
        let report = one_line(&denying(USER_NAMESPACES, || project.crab(&["doctor"])).stdout);
        let succeeded: Vec<bool> =
            project.outcomes("tool_call").iter().map(|outcome| outcome == "ok").collect();
        assert_eq!(succeeded, [true, false, false, !report.contains("Blocked: TCP")], "{report}");
        assert!(!outside.path().join("a").exists());
        assert_has(&project.tool_ends("/result/text")[1], "It ran in a sandbox");
    }
    let ran = denying((libc::SYS_landlock_create_ruleset, None), || project.crab(&["run", "go"]));
    assert_has(ran.exits(1).stderr, "no Landlock");
}

#[test]
#[ignore = "needs python3"]
fn with_landlock_alone_git_and_terminals_work_and_no_kind_of_socket_gets_out() {
    let project = Project::playing([]);
    let Some(outside) = outside(&project) else { return };
    let main = outside.path().join("main");
    let port = Service::start().port;
    let main = main.display();
    let linked = project.outside("linked");
    project.shell(&format!(
        "git init -q {main}; cd {main}; git commit -q --allow-empty -m a; git worktree add -q {}",
        linked.display()
    ));
    let python = |code: &str| format!("/usr/bin/env python3 -c 'import os, socket; {code}'");
    let lines = [
        "echo 1 > a && git add a && git commit -m b".into(),
        python("a, b = os.openpty(); os.write(b, b\"x\"); open(os.ttyname(b), \"w\")"),
        format!("touch {main}/.git/hooks/pre-commit"),
        format!("echo >> {main}/.git/crab-id"),
        python(&format!("socket.socket(2, 1, 262).connect((\"127.0.0.1\", {port}))")),
        python(&format!(
            "socket.socket().sendto(b\"x\", socket.MSG_FASTOPEN, (\"127.0.0.1\", {port}))"
        )),
    ];
    project.server.then(lines.iter().map(|line| Reply::bash(line)));
    let arguments = ["run", "--json", "--sandbox", "--mode", "auto", "go"];
    let ran = denying(USER_NAMESPACES, || project.crab_in("../linked", &arguments));
    let ends = ran.json_lines().into_iter().filter(|record| record["type"] == "tool_end");
    let is_blocked: Vec<bool> = ends.map(|end| end["outcome"] != "ok").collect();
    assert_eq!(is_blocked[..4], [false, false, true, true], "{}", ran.stderr);
    let report = denying(USER_NAMESPACES, || project.crab(&["doctor", "--sandbox"])).stdout;
    let is_named =
        report.split_once("cannot block").is_some_and(|(_, open)| open.contains("MPTCP"));
    assert!(is_named || is_blocked[4..] == [true, true], "{report}");
}

#[test]
fn it_is_full_for_an_ordinary_user() {
    let service = Service::start();
    let Some(mut project) = confining(&format!("[sandbox]\nports = [{}]", service.port)) else {
        return;
    };
    project.write(".gitignore", "notes\n");
    project.write("notes", "only copy\n");
    project.write_at_home(".ssh/key", "hush-hush\n");
    project.write_at_home(".cargo/old", "old\n");
    let mut user = rustix::process::getuid();
    if user.is_root() {
        user = Uid::from_raw(NOBODY);
        // By another program, so that no thread here has the copy open for writing.
        Command::new("cp").arg(&project.program).arg(project.outside("crab")).status().unwrap();
        project.program = project.outside("crab");
        let owner = format!("{NOBODY}:{NOBODY}");
        Command::new("chown").args(["-R", &owner]).arg(project.outside("")).status().unwrap();
    }
    let line = format!(
        "id -u; rm notes; echo new > ~/.cargo/old; cat ~/.cargo/old ~/.ssh/key; touch .git/a; \
         exec 3<>/dev/tcp/127.0.0.1/{}",
        service.port
    );
    let terminal = on_own_thread(|| {
        if rustix::process::getuid().is_root() {
            rustix::thread::set_thread_groups(&[]).unwrap();
            rustix::thread::set_thread_gid(Gid::from_raw(NOBODY)).unwrap();
            rustix::thread::set_thread_uid(user).unwrap();
        }
        start(&project, "ask", &[&line])
    });
    terminal.wait_for_answer("Done.");
    let result = project.server.request(1).last();
    assert!(result.starts_with(&format!("{}\nnew\n", user.as_raw())), "{result}");
    assert!(!result.contains("hush-hush") && !result.contains("exit status"), "{result}");
    assert_eq!(
        (project.read("../home/.cargo/old").unwrap().as_str(), project.read(".git/a")),
        ("old\n", None)
    );
    terminal.enter("/undo");
    terminal.answer("A", "restored");
    assert_eq!(project.read("notes").unwrap(), "only copy\n");
}
