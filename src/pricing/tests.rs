use rust_decimal::Decimal;

use super::file;
use super::*;
use crate::config::{UserFile, parse_time};
use crate::message::Usage;

const FRIDAY: &str = "2026-12-25T02:00:00Z";

fn overlaid(text: &str) -> (Table, Vec<String>) {
    let mut table = Table::built_in();
    let warnings =
        file::merge(&UserFile::embedded("pricing.toml", text), PriceSource::User, &mut table);
    (table, warnings.unwrap())
}

fn table(text: &str) -> Table {
    let (table, warnings) = overlaid(text);
    assert_eq!(warnings, [""; 0]);
    table
}

fn usage([prompt, cache_read, cache_write, completion]: [u64; 4]) -> Usage {
    let [prompt, cache_read, cache_write, completion] =
        [prompt, cache_read, cache_write, completion].map(Some);
    Usage { prompt, completion, cache_read, cache_write, ..Usage::default() }
}

fn bill(table: &Table, model: &str, at: &str, usage: Usage) -> Bill {
    let at = parse_time(at).unwrap().to_utc();
    table.bill_entry(table.entry_named(model, at).ok_or(model), None, at, &usage, &[])
}

fn cost(table: &Table, model: &str, at: &str, counts: [u64; 4]) -> String {
    let bill = bill(table, model, at, usage(counts));
    bill.cost_usd.map_or_else(|| format!("{:?}", bill.unpriced.unwrap()), |cost| cost.to_string())
}

fn input_rate(table: &Table, model: &str, at: &str) -> String {
    bill(table, model, at, usage([1, 0, 0, 0])).price.unwrap().rates.input.unwrap().to_string()
}

#[test]
fn worked_cases_from_the_built_in_table() {
    let table = Table::built_in();
    for (model, at, counts, expected) in [
        ("claude-sonnet-5-5", FRIDAY, [100_100, 80_000, 20_000, 500], "0.0632"),
        ("kimi-k3.1-pro", FRIDAY, [50_000, 30_000, 19_000, 200], "0.048"),
        ("gpt-6.2-sol", FRIDAY, [300_000, 290_000, 9_000, 1_000], "0.122"),
        ("deepseek-flash", FRIDAY, [100_000, 90_000, 0, 1_000], "0.00474"),
        ("deepseek-flash", FRIDAY, [100_000, 90_000, 10_000, 1_000], "0.00474"),
        ("deepseek-flash", "2026-12-26T02:00:00Z", [100_000, 90_000, 0, 1_000], "0.00237"),
        ("gpt-6.2-sol", FRIDAY, [272_000, 0, 0, 0], "0.544"),
        ("gpt-6.2-sol", FRIDAY, [272_001, 0, 0, 0], "1.088004"),
        ("grok-4.7", FRIDAY, [200_000, 0, 0, 0], "0.8"),
        ("gemini-3.8-flash", "2027-01-01T00:00:00Z", [1_000_000, 0, 0, 0], "1.5"),
        ("qwen/qwen3.8-27b", FRIDAY, [1_000_000, 500_000, 0, 0], "0.8"),
    ] {
        assert_eq!(cost(&table, model, at, counts), expected, "{model}");
    }
}

#[test]
fn deepseek_is_dear_only_in_weekday_office_hours() {
    let table = Table::built_in();
    for (at, rate, period) in [
        ("2026-12-21T02:00:00Z", "0.3", Period::Peak),
        ("2026-12-21T05:00:00Z", "0.15", Period::Valley),
        ("2026-12-26T02:00:00Z", "0.15", Period::Valley),
        ("2026-12-21T01:00:00Z", "0.3", Period::Peak),
        ("2026-12-21T10:00:00Z", "0.15", Period::Valley),
        ("2026-10-01T02:00:00Z", "0.15", Period::Valley),
    ] {
        assert_eq!(input_rate(&table, "deepseek-flash", at), rate, "{at}");
        assert_eq!(
            bill(&table, "deepseek-flash", at, usage([1; 4])).price.unwrap().period,
            Some(period)
        );
    }
}

#[test]
fn a_written_token_is_charged_once_at_its_lifetimes_rate() {
    let table = Table::built_in();
    assert_eq!(cost(&table, "claude-sonnet-4-6", FRIDAY, [10_000, 0, 10_000, 0]), "0.0375");
    let long = Usage { cache_write_long: Some(100_000), ..usage([100_000, 0, 100_000, 0]) };
    let bill = bill(&table, "claude-opus-5", FRIDAY, long);
    assert_eq!(
        (bill.cost_usd, bill.saving(&long)),
        (Some(Decimal::ONE), Some(Decimal::new(-5, 1)))
    );
}

#[test]
fn the_latest_version_not_after_the_call_applies() {
    let table = table(
        r#"[models."deepseek-chat"]
        [[models."deepseek-chat".versions]]
        since = 2027-01-01T00:00:00+08:00
        input = 0.30
        output = 1.20
        [[models."deepseek-chat".versions]]
        since = "2026-10-01T00:00:00+08:00"
        input = 0.27
        output = 1.10
        cache_read = 0.07
        cache_write = 0.0"#,
    );
    let counts = [309_000, 308_000, 1_000, 100];
    assert_eq!(cost(&table, "deepseek-chat", "2026-12-31T15:59:59Z", counts), "0.02194");
    assert_eq!(
        cost(&table, "deepseek-chat", "2026-12-31T16:00:00Z", [1_000, 0, 0, 100]),
        "0.00042"
    );
    assert_eq!(
        cost(&table, "deepseek-chat", "2026-12-31T16:00:00Z", counts),
        "MissingRate(\"cache_read\")"
    );
    assert_eq!(cost(&table, "deepseek-chat", "2026-09-01", counts), "NoVersion(\"deepseek-chat\")");
}

#[test]
fn windows_run_in_the_offset_of_since() {
    let table = table(
        r#"[[models.m.versions]]
        since = "2026-09-01T00:00:00+08:00"
        input = 4
        output = 16
        windows = [
          { from = "00:30", to = "08:30", input = 2.00, days = ["mon", "Tuesday"] },
          { from = 22:00:00, to = 120, input = 1, days = "fri", except = [2026-12-18] },
        ]"#,
    );
    for (at, rate) in [
        ("2026-12-21T00:29:59+08:00", "4"),
        ("2026-12-20T16:30:00Z", "2"),
        ("2026-12-22T08:29:59+08:00", "2"),
        ("2026-12-22T08:30:00+08:00", "4"),
        ("2026-12-25T01:00:00+08:00", "4"),
        ("2026-12-25T22:00:00+08:00", "1"),
        ("2026-12-26T01:59:00+08:00", "1"),
        ("2026-12-19T01:00:00+08:00", "4"),
    ] {
        assert_eq!(input_rate(&table, "m", at), rate, "{at}");
    }
    assert_eq!(cost(&table, "m", "2026-12-20T16:30:00Z", [0, 0, 0, 1_000_000]), "16");
}

#[test]
fn the_same_since_overrides_only_non_zero_fields() {
    let (table, warnings) = overlaid(
        "[[models.claude-opus-5.versions]]\nsince = '2026-07-24T08:00:00+08:00'\ninput = 7\n\
         output = 0",
    );
    assert_eq!(cost(&table, "claude-opus-5", FRIDAY, [1_000_000, 0, 0, 1_000_000]), "32");
    assert_eq!(table.versions("claude-opus-5")[0].source, PriceSource::Merged);
    assert!(
        warnings[0].contains("line 4") && warnings[0].contains("later `since`"),
        "{warnings:?}"
    );
    let free =
        self::table("[[models.claude-opus-5.versions]]\nsince = 2026-08-01\ninput = 0\noutput = 0");
    assert_eq!(cost(&free, "claude-opus-5", FRIDAY, [9, 0, 0, 9]), "0");
}

#[test]
fn a_window_list_replaces_the_built_in_one_unless_it_is_empty() {
    let head = "[[models.deepseek-flash.versions]]\nsince = 2026-09-10T04:00:00Z\n";
    let replaced =
        table(&format!("{head}windows = [{{ from = '20:00', to = '24:00', input = 9 }}]"));
    assert_eq!(input_rate(&replaced, "deepseek-flash", FRIDAY), "0.15");
    assert_eq!(input_rate(&replaced, "deepseek-flash", "2026-12-25T23:59:00Z"), "9");
    assert_eq!(input_rate(&table(&format!("{head}windows = []")), "deepseek-flash", FRIDAY), "0.3");
}

#[test]
fn a_bad_version_is_named_and_skipped_and_the_rest_load() {
    for (bad, named) in [
        ("since = 'soon'\ninput = 9", "`since` cannot be `soon`"),
        ("input = 9", "`since` is missing"),
        ("since = 2026-02-01\ninput = -1", "`input` must be a number from 0"),
        ("since = 2026-02-01\ninput = nan", "not `nan`"),
        ("since = 2026-02-01\ninput = inf", "not `inf`"),
        ("since = 2026-02-01\ninput = 1e300", "not `1e300`"),
        ("since = 2026-02-01\ninput = 9\nwindows = [{ from = '25:00', to = '01:00' }]", "`25:00`"),
        ("since = 2026-02-01\ninput = 9\nwindows = [{ from = '01:00', to = '01:00' }]", "empty"),
        ("since = 2026-02-01\ninput = 9\nwindows = [{ from = 1, to = 2, days = ['x'] }]", "day"),
        ("since = 2026-02-01\ninput = 9\ncache_write_listed = 8", "includes `input`"),
    ] {
        let good = "[[models.m.versions]]\nsince = 2026-01-01\ninput = 1_0e-1";
        let (table, warnings) = overlaid(&format!("{good}\n[[models.m.versions]]\n{bad}"));
        assert_eq!(input_rate(&table, "m", FRIDAY), "1");
        assert!(warnings.len() == 1 && warnings[0].contains(named), "{warnings:?}");
        assert!(warnings[0].starts_with("pricing.toml, line ") && warnings[0].ends_with("skipped"));
    }
}

#[test]
fn a_scheduled_price_for_one_provider_leaves_todays_in_force() {
    let table = table("[[models.'mine/claude-opus-5'.versions]]\nsince = 2027-06-01\ninput = 1");
    assert_eq!(
        [FRIDAY, "2027-06-01"].map(|at| input_rate(&table, "mine/claude-opus-5", at)),
        ["5", "1"]
    );
}

#[test]
fn a_name_that_cannot_work_is_explained() {
    assert!(
        overlaid("[[models.gpt-5.5.versions]]").1[0]
            .contains("needs quotes, as in [models.\"gpt-5.5\"]")
    );
    assert!(
        overlaid("[models.mine]\naliases = ['gpt-5.5']").1[0].contains("has an entry of its own")
    );
}

#[test]
fn likely_slips_are_warned_about_and_used_as_given() {
    let (table, warnings) = overlaid(
        "[[models.m.versions]]\nsince = 2026-01-01\ninput = 3\nouput = 1\ncache_write = 3.75",
    );
    assert!(warnings[0].contains("line 4: m: unknown key `ouput`"), "{warnings:?}");
    assert!(warnings[1].contains("`cache_write_listed`"), "{warnings:?}");
    assert_eq!(cost(&table, "m", FRIDAY, [10_000, 0, 10_000, 0]), "0.0675");
}

#[test]
fn the_model_that_answered_is_the_one_priced() {
    let table = table("[[models.'mine/gpt-5.5'.versions]]\nsince = 2026-01-01\ninput = 1");
    for (asked, served, entry) in [
        ("deepseek/deepseek-chat", Some("deepseek-flash"), Some("deepseek-flash")),
        ("deepseek/deepseek-v4-flash", None, Some("deepseek-flash")),
        ("x/claude-opus-5", Some("claude-opus-5-20260724"), Some("claude-opus-5")),
        ("x/gpt-5.6", Some("gpt-5.6-sol-2026-07-01"), Some("gpt-5.6-sol")),
        ("x/claude-opus-5", Some("claude-opus-5-7"), None),
        ("x/claude-opus-5", Some("claude-opus-4-8-20260101"), None),
        ("mine/gpt-5.5", Some("gpt-5.5"), Some("mine/gpt-5.5")),
        ("openrouter/openai/gpt-oss-120b", None, None),
    ] {
        assert_eq!(
            table.entry_for(&asked.parse().unwrap(), served, FRIDAY.parse().unwrap()),
            entry,
            "{asked} {served:?}"
        );
    }
}

#[test]
fn what_the_table_cannot_price_is_never_guessed() {
    let table = table("[[models.m.versions]]\nsince = 2026-01-01\ninput = 2\nmodes.flex = 0.5");
    let billed = |usage, mode: &[String], provider_cost| {
        let asked = &"p/m".parse().unwrap();
        let sent_at = parse_time(FRIDAY).unwrap().to_utc();
        let bill = table.bill(&CallToBill {
            asked,
            served: None,
            sent_at,
            usage,
            modes: mode,
            provider_cost,
        });
        (bill.cost_usd, bill.basis, bill.unpriced)
    };
    let million = usage([1_000_000, 0, 0, 0]);
    let one = Some(Decimal::ONE);
    let fast = Some(Unpriced::Mode("fast".into()));
    assert_eq!(
        billed(Usage::default(), &[], None),
        (None, Basis::None, Some(Unpriced::UsageUnknown))
    );
    assert_eq!(billed(usage([7, 161, 0, 0]), &[], None).2, Some(Unpriced::Contradictory));
    assert_eq!(billed(million, &["flex".into()], None), (one, Basis::Table, None));
    assert_eq!(billed(million, &["fast".into()], None), (None, Basis::None, fast.clone()));
    assert_eq!(billed(million, &["fast".into()], one), (one, Basis::Provider, fast));
    assert_eq!(billed(million, &[], one), (Some(Decimal::TWO), Basis::Table, None));
}

#[test]
#[ignore = "needs ../shared/reference/prices.csv"]
fn the_built_in_table_matches_the_reference() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/reference/prices.csv");
    let table = Table::built_in();
    let rows: Vec<std::collections::HashMap<String, String>> =
        csv::Reader::from_path(path).unwrap().deserialize().map(Result::unwrap).collect();
    assert!(rows.len() > 40);
    for row in rows {
        let model = &row["model_id"];
        let short = ["input", "output", "cache_read", "cache_write_list_5m", "cache_write_list_1h"];
        let long = [
            "long_input",
            "long_output",
            "long_cache_read",
            "long_cache_write_5m",
            "long_cache_write_1h",
        ];
        let threshold = row["long_context_threshold"].parse::<u64>().ok();
        for (prompt, columns) in
            [(threshold.unwrap_or(1), short), (threshold.unwrap_or(1) + 1, long)]
        {
            let rates = bill(&table, model, FRIDAY, usage([prompt, 0, 0, 0])).price.unwrap().rates;
            for (column, rate) in
                columns.into_iter().zip(rates.to_array()).filter(|(c, _)| !row[*c].is_empty())
            {
                let all_in = rate.unwrap()
                    + rates.input.filter(|_| column.contains("write")).unwrap_or_default();
                assert_eq!(all_in, row[column].parse().unwrap(), "{model} {column}");
            }
        }
        for alias in row["aliases"].split(';').filter_map(|alias| alias.split_whitespace().next()) {
            assert_eq!(table.entry_named(alias, FRIDAY.parse().unwrap()), Some(&**model));
        }
    }
}
