//! `crab doctor --live`.

use crate::rig::*;

const KEY: &str = "sk-live-0123456789abcdef";

#[test]
fn a_provider_is_proved_after_the_cost_is_told_and_the_calls_are_booked() {
    for wire in WIRES {
        let cached = Reply::text("crab").usage([1_000, 900, 0, 100]);
        let mut project = Project::on(wire, [Reply::read("word.txt"), cached]);
        project.variables.push(("TEST_KEY", KEY.into()));
        project.write("AGENTS.md", "a private matter");
        let report = project.ok(&["doctor", "--live"]).stdout;
        for line in [
            "will cost no more than about $",
            "took its result",
            "900 tokens were read",
            "$0.0044 for 2 calls",
        ] {
            assert_has(&report, line);
        }
        assert!(!report.contains(KEY) && !project.server.request(1).raw.contains("private matter"));
        assert_eq!(project.query("SELECT count(*) FROM calls"), ["2"]);
        project.ok(&["audit"]);
    }
}

#[test]
fn what_does_not_work_fails_the_report_and_no_key_is_in_it() {
    let echo = Reply::error(401, "", &format!("{KEY} is no key"));
    for (script, problem) in [
        (vec![echo], "is no key"),
        (vec![], "no tool call went there and back"),
        (vec![Reply::read("word.txt")], "no repeated prompt was read"),
    ] {
        let mut project = Project::playing(script);
        project.variables.push(("TEST_KEY", KEY.into()));
        let report = project.crab(&["doctor", "--live"]).exits(1).stdout;
        assert_has(&report, problem);
        assert!(!report.contains(KEY) && project.server.requests().len() <= 4);
    }
}
