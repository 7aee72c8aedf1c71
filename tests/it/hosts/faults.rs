use proptest::prelude::Rng;

use super::*;

const STEPS: usize = 6;

fn steps() -> Vec<Reply> {
    (0..STEPS).map(|step| Reply::bash(&format!("echo {step} >> steps"))).collect()
}

/// The moment is chosen by how far the turn has got, so the same seed tries the same steps.
fn wait_for_step(project: &Project, earlier: usize, step: usize) {
    project.server.request(earlier + step);
}

#[test]
fn a_hang_up_at_any_moment_lets_the_turn_finish_and_leaves_no_process_or_socket() {
    let mut random = random();
    let project = Project::playing([]);
    for round in 0..trials(5) {
        let earlier = project.server.requests().len();
        project.server.then(steps());
        let terminal = project.workbench(&["--mode", "auto", "go"]);
        wait_for_step(&project, earlier, random.next_u32() as usize % STEPS);
        let hosts = hosts(&project);
        hang_up(terminal);
        assert!(
            eventually(|| hosts.iter().all(|pid| has_ended(&pid.to_string()))),
            "round {round}"
        );
        wait_for_no_host(&project);
        assert_eq!(project.outcomes("turn_end"), ["ok"], "round {round}");
        assert_eq!(project.read("steps").unwrap().lines().count(), STEPS * (round + 1));
    }
    project.ok(&["audit"]);
    assert_eq!(
        project.query("SELECT count(*) FROM calls"),
        [project.server.requests().len().to_string()]
    );
}

#[test]
fn a_client_or_its_host_can_be_killed_at_any_moment() {
    let mut random = random();
    for round in 0..trials(6) {
        let project = repository();
        project.server.then([held_by(&project, "start")]);
        project.server.then(steps());
        project.ok(&["task", "--mode", "auto", "--name", "t", "go"]);
        let host = Pid::from_raw(hosts(&project)[0]).unwrap();
        let terminal = project.workbench(&["--resume", &project.session_id()]);
        terminal.wait_for("Conversation · t");
        release(&project, "start");
        wait_for_step(&project, 0, 1 + random.next_u32() as usize % STEPS);
        match round % 3 {
            0 => terminal.signal(Signal::KILL),
            1 => terminal.signal(Signal::HUP),
            _ => {
                kill_process(host, Signal::KILL).ok();
                let is_over =
                    |screen: String| screen.contains("has gone") || screen.contains("Done.");
                assert!(eventually(|| is_over(terminal.screen())), "{}", terminal.screen());
                terminal.wait_for("ready ·");
                terminal.enter("go on");
            }
        }
        assert!(eventually(|| project.server.is_played_out()), "round {round}");
        wait_for_state(&project, "t", "ready");
        drop(terminal);
        assert!(eventually(|| hosts(&project).is_empty()));
        project.ok(&["audit"]);
    }
}
