//! The ledger, the reports on it, and budgets.

use std::fs;
use std::io::{BufRead, BufReader};

use crate::rig::*;

/// Two priced calls, worth $0.0076 together, and then a turn answered by an unknown model.
fn spent() -> Project {
    let project = Project::on(
        "anthropic",
        [
            Reply::call("read", json!({"path": "nope"})).usage([2_000, 0, 2_000, 50]),
            Reply::text("Sorry.").usage([2_400, 2_000, 400, 70]),
            Reply { model: Some("=other".into()), ..Reply::text("Hi.") },
        ],
    );
    project.ok(&["run", "first"]);
    project.ok(&["run", "--continue", "second"]);
    project
}

#[test]
fn a_row_can_be_checked_by_hand() {
    let project = spent();
    let brief = "select model, prompt_tokens - cache_read as billed_in, cache_read, cache_write, \
        completion_tokens,
        round(cost_usd,6) from turns order by ts desc limit 5";
    assert_eq!(
        project.query(brief),
        ["anthropic/m|1000|0|0|100|", "anthropic/m|2400|2000|2400|120|0.0076"]
    );
    let kept = "SELECT served_model, input_rate, cache_write_rate, price_source, cost_exact, \
         unpriced FROM calls WHERE n > 1 ORDER BY n";
    assert_eq!(project.query(kept), ["m|2|0.5|pricing.toml|0.0021|", "=other|||||no_price"]);
    let call = &project.trace("model_call")[1];
    let figures = ["n", "prompt", "cache_read", "cache_write", "completion", "cost_usd"]
        .map(|key| &call[key]);
    assert_eq!(json!(figures), json!([2, 2400, 2000, 400, 70, 0.0021]));
    assert_has(
        project.ok(&["trace"]).stdout,
        "prompt   2,400  cr   2,000  cw    400  out    70  $0.0021",
    );
}

#[test]
fn metrics_never_pass_a_partial_total_off_as_whole() {
    let project = spent();
    let text = project.ok(&["metrics"]).stdout;
    for expected in [
        "tool-err",
        "$0.0076*",
        "█",
        "leaves out 1 unpriced call",
        "add [[models.\"=other\".versions]] to pricing.toml",
    ] {
        assert_has(&text, expected);
    }
    let report = project.ok(&["metrics", "--json", "--by", "day"]).json();
    let total = [
        "turns",
        "calls",
        "cost_usd",
        "saved_usd",
        "tool_errors",
        "unpriced_calls",
        "usage_unknown_calls",
    ]
    .map(|key| &report["total"][key]);
    assert_eq!(json!(total), json!([2, 3, 0.0076, 0.0024, 1, 1, 0]));
    assert_eq!(
        json!([report["turns"][0]["cost_usd"], report["turns"][1]["cost_usd"]]),
        json!([0.0076, null])
    );
    let today = report["groups"][0]["day"].as_str().unwrap();
    let turns_in = |flag, day| {
        project.ok(&["metrics", "--json", flag, day]).json()["turns"].as_array().unwrap().len()
    };
    assert_eq!(
        [
            turns_in("--since", today),
            turns_in("--since", "2999-01-01"),
            turns_in("--until", "2999-01-01"),
            turns_in("--until", "2020-01-01")
        ],
        [2, 0, 2, 0]
    );
    project.crab(&["metrics", "--since", "01/02/2026"]).exits(2);
}

#[test]
fn a_what_if_is_labelled_and_csv_holds_no_formula() {
    let project = spent();
    let text = project.ok(&["metrics", "--as", "claude-opus-5"]).stdout;
    assert!(text.contains("$0.0265") && text.contains("The what-if is no bill"), "{text}");
    project.ledger().execute("UPDATE daily SET model = '=cmd/x'", []).unwrap();
    assert_has(
        project.ok(&["metrics", "--csv"]).stdout,
        "usage_unknown_calls\n'=cmd/x,2,3,5400,220,2000,2400,",
    );
}

#[test]
fn metrics_can_span_every_project() {
    let project = spent();
    fs::create_dir_all(project.outside("other/.git")).unwrap();
    Ran::of(project.command(&["run", "hi"]).current_dir(project.outside("other")).spawn().unwrap())
        .exits(0);
    assert_eq!(project.ok(&["metrics", "--json", "--all"]).json()["total"]["cost_usd"], 0.0106);
    assert_eq!(project.ok(&["metrics", "--json"]).json()["total"]["cost_usd"], 0.0076);
}

#[test]
fn a_quote_is_the_same_in_every_time_zone() {
    let mut project = Project::playing([]);
    let quote = [
        "pricing",
        "quote",
        "deepseek/deepseek-flash",
        "--at",
        "2026-12-25T02:00:00",
        "--prompt",
        "100000",
        "--cache-read",
        "90000",
        "--completion",
        "1000",
    ];
    for zone in ["UTC0", "WEST+8", "EAST-14"] {
        project.variables = vec![("TZ", zone.into())];
        assert_eq!(project.ok(&[&quote[..], &["--json"]].concat()).json()["cost_usd"], 0.00474);
    }
    let text = project.ok(&quote).stdout;
    assert!(
        text.contains("10,000 ×    $0.3/M = $0.003") && text.contains("window 09:00-12:00"),
        "{text}"
    );
    let unknown =
        project.ok(&["pricing", "quote", "nope", "--prompt", "1", "--completion", "1", "--json"]);
    assert_eq!(unknown.json()["cost_usd"], Value::Null);
    assert_has(project.ok(&["pricing", "m"]).stdout, "pricing.toml, in force");
    assert_has(project.ok(&["pricing"]).stdout, "built in");
}

#[test]
fn an_audit_finds_each_kind_of_tampering_and_a_repair_keeps_the_original_costs() {
    let project = spent();
    let rows = || {
        ["calls", "turns", "tools", "daily"]
            .map(|table| project.query(&format!("SELECT * FROM {table} ORDER BY 1")))
    };
    let original = rows();
    fs::write(
        project.home.join("pricing.toml"),
        "[[models.m.versions]]\nsince = 2020-01-01\ninput = 99",
    )
    .unwrap();
    assert_has(project.ok(&["audit"]).stdout, "1 log, 3 requests and 3 costs: 0 mismatches");
    for (tampering, finding) in [
        (
            "UPDATE calls SET cost_usd = 9 WHERE n = 1",
            "the row says $9, but its rates give $0.0055",
        ),
        ("DELETE FROM calls WHERE n = 2", "is missing"),
        ("UPDATE turns SET tool_errors = 5", "the `turns` row"),
        ("UPDATE daily SET cost_pico = 1", "the `daily` row"),
    ] {
        project.ledger().execute(tampering, []).unwrap();
        assert_has(project.crab(&["audit"]).exits(1).stdout, finding);
        project.ok(&["audit", "--repair"]);
        assert_eq!(rows(), original);
    }
    let log = &project.logs()[0];
    fs::write(log, fs::read_to_string(log).unwrap().replace("Sorry.", "Gladly.")).unwrap();
    assert_has(
        project.crab(&["audit"]).exits(1).stdout,
        "call 3: the request rebuilt from the log does not have the logged hash",
    );
    fs::remove_file(log).unwrap();
    project.ok(&["audit", "--repair"]);
    assert_eq!(
        project.query("SELECT round(sum(cost_usd), 9), count(note) FROM calls"),
        ["0.0076|3"]
    );
}

#[test]
fn a_providers_own_cost_and_an_unpriced_mode_are_shown_for_what_they_are() {
    let stream = |extra: Value| {
        let mut usage = json!({"prompt_tokens": 1_000, "completion_tokens": 100});
        usage.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        let frame = json!({
            "choices": [{"delta": {"content": "Hi."}, "finish_reason": "stop"}],
            "usage": usage,
        });
        Reply { raw: Some((200, String::new(), format!("data: {frame}"))), ..Reply::default() }
    };
    let project = Project::playing([
        stream(json!({"cost": 0.004})),
        stream(json!({"service_tier": "flex"})),
        stream(json!({"cost": 0.5})),
    ]);
    for model in ["chat/m", "chat/m", "chat/unknown"] {
        project.ok(&["run", "--model", model, "hi"]);
    }
    let rows = project.query(
        "SELECT cost_usd, cost_basis, provider_cost_usd, modes, cache_read FROM calls ORDER BY ts",
    );
    assert_eq!(rows, ["0.003|table|0.004||", "|none||flex|", "0.5|provider|0.5||"]);
    assert_has(project.ok(&["audit"]).stdout, "crab has $0.003, the provider says $0.004");
    assert_has(project.ok(&["metrics"]).stdout, "it ran in the mode `flex`");
}

#[test]
fn a_ledger_that_a_kill_left_behind_passes_the_audit_and_a_deleted_one_does_not() {
    let project = spent();
    let ledger = project.store().join("metrics.sqlite");
    let earlier = fs::read(&ledger).unwrap();
    project.ok(&["run", "--continue", "more"]);
    project.ok(&["run", "another"]);
    // These are what a kill leaves in the middle of a session, and before the first row of all.
    for left in [earlier, Vec::new()] {
        fs::write(&ledger, left).unwrap();
        assert_eq!(project.ok(&["audit"]).stdout.matches("ended before its last").count(), 2);
        assert_eq!(project.query("SELECT count(*) FROM calls"), ["5"]);
        assert!(!project.ok(&["audit"]).stdout.contains("note:"));
    }
    fs::remove_file(&ledger).unwrap();
    assert_has(project.crab(&["audit"]).exits(1).stdout, "is missing");
}

#[test]
fn a_killed_call_is_in_the_bill_once_whether_or_not_its_session_goes_on() {
    let project = Project::playing([Reply::text("Here is a start.").stalling()]);
    let rows = || {
        project.ok(&["metrics"]);
        project.ok(&["audit"]);
        project.query("SELECT outcome, unpriced, note FROM calls ORDER BY n")
    };
    let mut child = project.spawn(&["run", "go"]);
    project.server.request(0);
    assert!(rows().is_empty());
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(rows(), ["interrupted|usage_unknown|"]);
    project.ok(&["run", "--continue", "again"]);
    assert_eq!(rows(), ["interrupted|usage_unknown|", "ok||"]);
}

#[test]
fn a_call_whose_record_comes_back_is_no_longer_noted_as_lost() {
    let project = Project::playing([Reply::text("One."), Reply::text("Two.")]);
    project.ok(&["run", "first"]);
    let log = project.logs().remove(0);
    let earlier = fs::read(&log).unwrap();
    project.ok(&["run", "--continue", "second"]);
    let whole = fs::read(&log).unwrap();
    for (bytes, note) in [(earlier, "its record is not in the log"), (whole, "")] {
        fs::write(&log, bytes).unwrap();
        project.ok(&["metrics"]);
        assert_eq!(project.query("SELECT note FROM calls ORDER BY n"), ["", note]);
    }
    project.ok(&["audit"]);
}

#[test]
fn a_locked_or_damaged_ledger_loses_no_turn() {
    let project = spent();
    let holder = project.ledger();
    holder.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_has(project.ok(&["run", "locked"]).stderr, "Nothing is lost");
    drop(holder);
    assert_eq!(project.ok(&["metrics", "--json"]).json()["total"]["calls"], 4);
    project.ok(&["run", "--continue", "free again"]);
    assert_eq!(project.query("SELECT count(*) FROM calls"), ["5"]);

    project.write(".crab/metrics.sqlite", "not a database, though long enough to be read as one");
    assert_has(project.ok(&["run", "damaged"]).stderr, "Nothing is lost");
    assert_has(project.crab(&["metrics"]).exits(1).stderr, "crab audit --repair");
    assert_has(project.ok(&["audit", "--repair"]).stdout, "is kept as");
    assert_eq!(project.query("SELECT count(*) FROM calls"), ["6"]);
}

#[test]
fn a_trace_can_be_followed_and_ends_quietly_on_a_closed_pipe() {
    let project = spent();
    let mut follower = project.spawn(&["trace", "--follow"]);
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("#3")));
    project.ok(&["run", "--continue", "third"]);
    assert!(lines.any(|line| line.contains("#4")));
    drop(lines);
    project.ok(&["run", "--continue", "fourth"]);
    assert_eq!(Ran::of(follower).exits(0).stderr, "");
}

#[test]
fn a_budget_stops_a_run_before_the_next_call() {
    let project = Project::playing(vec![Reply::call("glob", json!({"pattern": "*"})); 9]);
    assert_has(
        project.crab(&["run", "--budget", "0.005", "go"]).exits(1).stderr,
        "budget of $0.005 for this session is used up: $0.0060",
    );
    assert_eq!(
        (project.server.requests().len(), project.outcomes("turn_end")),
        (2, vec!["over_budget".into()])
    );
    for (period, limit, requests) in [("day", 0.009, 3), ("month", 0.01, 4)] {
        project.configure(&format!("model = 'chat/m'\nbudget.{period} = {limit}"));
        assert_has(project.crab(&["run", "go"]).exits(1).stderr, &format!("for the {period}"));
        assert_eq!(project.server.requests().len(), requests);
    }
}

#[test]
fn the_workbench_shows_the_arithmetic_and_takes_up_new_prices() {
    let project = Project::playing([Reply::text("First.")]);
    let terminal = project.workbench(&["hi"]);
    terminal.wait_for("First.");
    let valley =
        "windows = [{ from = 0, to = '24:00', input = 1 }]\ntiers = [{ above = 500, output = 20 }]";
    fs::write(
        project.home.join("pricing.toml"),
        format!("[[models.m.versions]]\nsince = 2020-01-01\ninput = 4\nouptut = 1\n{valley}"),
    )
    .unwrap();
    terminal.wait_for("unknown key `ouptut`");
    terminal.wait_for("valley rate · long-prompt rate");
    terminal.enter("again");
    terminal.wait_for("$0.0060 · cache hit 0%");
    terminal.press(&format!("\t{UP}{UP}\r"));
    let screen = terminal.wait_for("Cost: $0.003");
    assert!(
        screen.contains("1,000 ×      $2/M = $0.002") && screen.contains("tokens a second"),
        "{screen}"
    );
    assert!(eventually(|| project.query("SELECT count(*) FROM calls") == ["2"]));
    terminal.press(&format!("{ESC}{ESC}/cost\r"));
    terminal.wait_for("This month        $0.0060 in 2 calls");
    assert_eq!(
        project.query("SELECT input_rate, price_window, price_tier FROM calls ORDER BY n"),
        ["2||", "1|00:00-24:00|500"]
    );
}

#[test]
fn the_workbench_pauses_at_a_budget_and_asks() {
    let project = Project::playing(vec![Reply::call("glob", json!({"pattern": "*"})); 9]);
    let terminal = project.workbench(&["--budget", "0.002", "go"]);
    for (spent, key) in [("$0.0030 spent", "y"), ("$0.0060 spent", "n")] {
        terminal.wait_for(spent);
        terminal.wait_for("y go on");
        terminal.press(key);
    }
    terminal.wait_for("stopped by the budget");
    assert_eq!(project.server.requests().len(), 2);
}
