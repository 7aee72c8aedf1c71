//! Long sessions: shedding, summaries and overflows.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rustix::process::{Pid, Signal, kill_process};

use crate::rig::*;

const WINDOW: usize = 8_000;

/// The server counts four bytes as a token, and refuses what does not fit.
fn with_window(wire: &str, script: impl IntoIterator<Item = Reply>) -> Project {
    let mut project = Project::on(wire, script);
    project.server.limit_window(WINDOW);
    project.provider_settings = format!("context_window = {WINDOW}");
    project.configure(&format!("model = '{wire}/m'"));
    project
}

/// A step of about 800 tokens, all of which can be shed.
fn noisy_step(n: usize) -> Reply {
    Reply::bash(&format!("echo step-{n}; seq 700; echo end-{n}")).thinking("Next.")
}

/// A step of about 300 tokens, none of which can.
pub fn wordy_step(n: usize) -> Reply {
    Reply { text: "word ".repeat(220), ..Reply::bash(&format!("echo step-{n}")).thinking("Next.") }
}

fn stages(project: &Project) -> Vec<String> {
    project.trace("compaction").iter().map(|line| line["stage"].as_str().unwrap().into()).collect()
}

#[test]
fn shedding_comes_first_and_spares_the_task_and_the_latest_steps() {
    for wire in WIRES {
        let project = with_window(wire, (1..=8).map(noisy_step));
        project.ok(&["run", "--mode", "auto", "the task"]);
        assert_eq!(stages(&project), ["shed"], "{wire}");
        let last = project.server.request(8).raw;
        assert!(
            last.contains("the task")
                && last.matches("\\n350\\n").count() < 8
                && last.contains("700\\nend-1"),
            "{last}"
        );
        assert_eq!(project.server.overflows(), 0);
        project.ok(&["audit"]);
    }
}

#[test]
fn a_summary_reuses_the_prefix_is_booked_and_keeps_the_task_word_for_word() {
    for wire in WIRES {
        let project = with_window(wire, (1..=20).map(wordy_step));
        let ran = project.ok(&["run", "--mode", "auto", "Do the three steps, in order."]);
        assert!(!ran.stdout.contains(SUMMARY));
        assert_eq!(
            (stages(&project), project.server.overflows()),
            (vec!["summarize".into()], 0),
            "{wire}"
        );
        let requests = project.server.requests();
        let at = requests.iter().position(Request::asks_for_summary).unwrap();
        let asked = requests[at].pieces();
        let before = requests[at - 1].pieces();
        assert_eq!(asked[..asked.len() - 1], before[..asked.len() - 1]);
        let after = &requests[at + 1];
        assert!(
            after.raw.contains(SUMMARY)
                && after.raw.contains("Do the three steps, in order.")
                && after.raw.contains("Working directory")
        );
        assert_eq!(after.last(), format!("step-{at}"));
        assert_eq!(
            project.query("SELECT count(*) FROM calls WHERE purpose = 'summary' AND cost_usd > 0"),
            ["1"]
        );
        project.ok(&["audit"]);
    }
}

#[test]
fn a_large_last_step_is_kept_if_it_fits_and_cannot_loop_if_it_does_not() {
    let project = with_window("chat", (1..=4).map(noisy_step).chain([Reply::bash("seq 3700")]));
    project.ok(&["run", "--mode", "auto", "go"]);
    assert!(stages(&project) == ["shed"] && project.server.request(5).last().ends_with("\n3700"));

    let project = with_window("chat", vec![Reply::bash("seq 20000"); 9]);
    assert_has(
        project.crab(&["run", "--mode", "auto", "go"]).exits(1).stderr,
        "keeps reading more than its window holds",
    );
    assert_eq!(project.server.overflows(), 0);
}

#[test]
fn a_long_task_outlasts_a_short_follow_up() {
    let project = with_window("chat", []);
    let task = "task ".repeat(900) + "ends here";
    project.ok(&["run", &task]);
    project.server.then((1..=20).map(wordy_step));
    project.ok(&["run", "--continue", "--mode", "auto", "continue"]);
    assert!(
        stages(&project).contains(&"summarize".into())
            && project.server.requests().pop().unwrap().raw.contains(&task)
    );
}

#[test]
fn no_summary_is_bought_when_it_is_the_instructions_that_fill_the_window() {
    let project = with_window("chat", (1..=4).map(|n| Reply::bash(&format!("echo {n}"))));
    project.write("AGENTS.md", "rule ".repeat(4_600));
    assert_eq!(
        project.ok(&["run", "--mode", "auto", "go"]).stderr.matches("would free nothing").count(),
        1
    );
    assert!(!project.server.requests().iter().any(Request::asks_for_summary));
}

#[test]
fn a_history_far_past_the_window_is_summarized_in_pieces_after_one_overflow() {
    let project = Project::playing((1..=60).map(wordy_step));
    project.ok(&["run", "--mode", "auto", "the task"]);
    project.server.limit_window(WINDOW);
    project.ok(&["run", "--continue", "go on"]);
    let requests = project.server.requests();
    assert!(
        requests
            .iter()
            .filter(|request| request.asks_for_summary() && request.raw.len() <= WINDOW * 4)
            .count()
            > 1
    );
    assert_eq!((stages(&project).len(), requests.last().unwrap().last()), (1, "go on".into()));
    project.ok(&["audit"]);
}

#[test]
fn an_overflow_that_nothing_can_mend_ends_the_turn() {
    let project = with_window("chat", []);
    let ran = project.crab(&["run", &"long ".repeat(WINDOW)]).exits(1);
    assert!(
        ran.stderr.contains("would free nothing") && ran.stderr.contains("shorten the prompt"),
        "{}",
        ran.stderr
    );
    assert_eq!(project.server.requests().len(), 1);
}

#[test]
fn a_count_from_before_a_compaction_does_not_trigger_another() {
    for (threshold, expected) in [(0.8, 1), (0.0, 0)] {
        let mut project = Project::playing([
            wordy_step(1),
            wordy_step(2),
            wordy_step(3),
            Reply::text("Full.").usage([7_200, 0, 0, 5]),
            Reply::error(400, "", "no"),
        ]);
        project.provider_settings = format!("context_window = {WINDOW}");
        project.configure(&format!("model = 'chat/m'\nauto_compact_threshold = {threshold}"));
        project.ok(&["run", "--mode", "auto", "one"]);
        project.crab(&["run", "--continue", "two"]).exits(1);
        project.ok(&["run", "--continue", "three"]);
        assert_eq!(stages(&project).len(), expected);
    }
}

#[test]
fn compacting_by_hand_can_fail_be_aborted_or_be_undone_without_loss() {
    let project = Project::on("anthropic", (1..=3).map(wordy_step));
    project.ok(&["run", "--mode", "auto", "the task"]);
    project.server.summarize_with([
        Reply::error(400, "", "not today"),
        Reply::text("Half a summ").stalling(),
    ]);
    let terminal = project.workbench(&["--continue"]);
    terminal.enter("/compact");
    terminal.wait_for("the summary failed, so the history is as it was");
    terminal.wait_for("ready");
    terminal.enter("/compact");
    project.server.request(5);
    terminal.press(ESC);
    terminal.wait_for("the turn was aborted");
    terminal.wait_for("ready");
    assert!(stages(&project).is_empty());

    terminal.enter("/compact the parser");
    assert_has(project.server.request(6).last(), "focus on: the parser");
    terminal.wait_for("═ compaction: summarized");
    terminal.wait_for(SUMMARY);
    terminal.wait_for("ready");
    terminal.press("\x1b[1;5H");
    terminal.wait_for("✓ bash echo step-1");
    terminal.enter("/uncompact");
    terminal.enter("next");
    let sent = project.server.request(7).raw;
    assert!(sent.contains("step-1") && !sent.contains(SUMMARY));
    terminal.wait_for("ready");
}

#[test]
fn the_user_is_warned_before_the_window_or_a_cheap_tier_runs_out() {
    let project = with_window("chat", []);
    assert_has(project.ok(&["run", &"long ".repeat(5_400)]).stderr, "about to run out");
    let near_the_tier = Reply::call("glob", json!({"pattern": "*"})).usage([260_000, 0, 0, 5]);
    let project = Project::playing(vec![near_the_tier; 3]);
    project.configure("auto_compact_threshold = 0");
    let stderr = project.ok(&["run", "--model", "chat/gpt-6.2-sol", "go"]).stderr;
    assert_eq!(
        stderr
            .matches("nearing 272,000 tokens, above which input costs $4 a million instead of $2")
            .count(),
        1,
        "{stderr}"
    );
}

#[derive(Clone, Debug)]
enum Step {
    Turn(Vec<bool>),
    Abort,
    Switch(usize),
    ChangeInstructions,
}

fn any_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        5 => prop::collection::vec(any::<bool>(), 0..9).prop_map(Step::Turn),
        1 => Just(Step::Abort),
        2 => (0..3_usize).prop_map(Step::Switch),
        1 => Just(Step::ChangeInstructions),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 5,
        max_shrink_iters: 0,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Each step is a process of its own. The server checks that every request is valid.
    #[test]
    fn every_request_extends_the_last_unless_a_record_says_why_and_is_rebuilt_exactly(
        steps in prop::collection::vec(any_step(), 12),
    ) {
        let project = with_window("chat", []);
        project.ok(&["run", "start"]);
        for (n, step) in steps.into_iter().enumerate() {
            match step {
                Step::Turn(kinds) => {
                    for is_noisy in kinds {
                        project.server.then([if is_noisy { noisy_step(n) } else { wordy_step(n) }]);
                    }
                    project.ok(&["run", "--continue", "--mode", "auto", &format!("prompt {n}")]);
                }
                Step::Abort => {
                    let hanging = Reply::bash(&format!("echo > pid{n}; sleep 60"));
                    project.server.then([hanging.and_call("glob", json!({"pattern": "*"}))]);
                    let child = project.spawn(&["run", "--continue", "--mode", "auto", "hang"]);
                    project.line_in(&format!("pid{n}"));
                    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
                    Ran::of(child).exits(130);
                }
                Step::Switch(wire) => {
                    let model = format!("{}/m", WIRES[wire]);
                    project.ok(&["run", "--continue", "--model", &model, "hello"]);
                }
                Step::ChangeInstructions => project.write("AGENTS.md", format!("Rule {n}.")),
            }
        }
        let requests = project.server.requests();
        let mut previous = Vec::new();
        for record in project.records() {
            match record["type"].as_str().unwrap() {
                "compaction" | "prefix" | "model" => previous.clear(),
                "call_start" => {
                    let request = &requests[record["n"].as_u64().unwrap() as usize - 1];
                    let hash = <sha2::Sha256 as sha2::Digest>::digest(&request.raw);
                    prop_assert_eq!(&record["sha256"], &hex::encode(hash));
                    if record["purpose"] == "reply" {
                        let extends = request.pieces().starts_with(&previous);
                        prop_assert!(extends, "call {}", record["n"]);
                        previous = request.pieces();
                    }
                }
                _ => {}
            }
        }
        prop_assert_eq!(project.server.overflows(), 0);
        assert_has(project.ok(&["audit"]).stdout, &format!("{} requests", requests.len()));
    }
}

#[test]
fn a_reply_that_is_no_summary_is_asked_for_again_and_then_output_is_shed() {
    let goes_on = || Reply { text: "Let me check the file first.".into(), ..Reply::read("a") };
    for (refusals, stage) in [(1, "summarize"), (2, "shed")] {
        let project = Project::playing((1..=6).map(noisy_step));
        project.ok(&["run", "--mode", "auto", "the task"]);
        project.server.summarize_with(vec![goes_on(); refusals]);
        let terminal = project.workbench(&["--continue"]);
        terminal.enter("/compact the task");
        terminal.wait_for_answer("═ compaction");
        terminal.enter("next");
        let sent = project.server.request(9).raw;
        assert!(!sent.contains("Let me check") && sent.contains(SUMMARY) == (refusals == 1));
        terminal.wait_for("ready ·");
        assert_eq!(stages(&project), [stage]);
    }
}

#[test]
fn beside_a_large_prefix_every_summary_that_is_bought_is_kept() {
    for (window, most_summaries) in [(WINDOW, 0), (32_000, 6)] {
        let mut project = Project::playing((1..=40).map(wordy_step));
        project.server.limit_window(window);
        project.provider_settings = format!("context_window = {window}");
        project.configure("model = 'chat/m'");
        project.write("AGENTS.md", "rule ".repeat((window * 4 * 88 / 100 - 3_500) / 5));
        let ran = project.crab(&["run", "--mode", "auto", "go"]).exits(i32::from(window == WINDOW));
        assert_eq!(ran.stderr.matches("no compaction can shrink them: AGENTS.md").count(), 1);
        let bought = project.server.requests().iter().filter(|it| it.asks_for_summary()).count();
        assert_eq!(bought, stages(&project).iter().filter(|stage| *stage == "summarize").count());
        assert!(bought <= most_summaries, "{bought}");
    }
}
