//! A budget is a limit: across projects, by the user's own day, on every front end and on any
//! model.

use chrono::{TimeDelta, Timelike, Utc};

use crate::rig::*;

#[test]
fn a_model_without_a_price_is_not_called_under_a_budget() {
    let project = Project::playing([]);
    let arguments = ["run", "--model", "chat/unknown", "--budget", "0.01", "go"];
    assert_has(project.crab(&arguments).exits(1).stderr, "to pricing.toml");
    assert!(project.server.requests().is_empty());

    let url = &project.server.url;
    let own = format!("[providers.own]\npreset = 'llamacpp'\nbase_url = '{url}/v1'");
    project.write_at_home(".crab/config.toml", own);
    project.ok(&["run", "--model", "own/unknown", "--budget", "0.01", "go"]);
}

#[test]
fn the_users_budget_covers_all_projects_and_a_projects_only_itself() {
    let project = Project::playing([]);
    project.configure("model = 'chat/m'\nbudget.month = 0.006");
    project.write("../other/.crab/config.toml", "budget.month = 0.003");
    project.ok(&["run", "first"]);
    project.crab_in("../other", &["run", "second"]).exits(0);
    assert_has(project.crab(&["run", "third"]).exits(1).stderr, "in all projects is used up");

    project.configure("model = 'chat/m'");
    let in_other = project.crab_in("../other", &["run", "third"]);
    assert_has(in_other.exits(1).stderr, "in this project is used up");
    project.ok(&["run", "third"]);
}

#[test]
fn a_day_is_the_users_own() {
    // In this zone it is about noon, on another date than at Greenwich.
    let now = Utc::now();
    let hour = i64::from(now.hour());
    let hours_ahead = if hour < 12 { -12 - hour } else { 36 - hour }.clamp(-23, 23);
    let today = (now + TimeDelta::hours(hours_ahead)).format("%Y-%m-%d").to_string();
    let mut project = Project::playing([]);
    project.variables.push(("TZ", format!("OWN{}", -hours_ahead)));
    project.configure("model = 'chat/m'\nbudget.day = 0.003");
    project.ok(&["run", "first"]);
    assert_has(project.crab(&["run", "second"]).exits(1).stderr, &format!("the day {today}"));
    let report = project.ok(&["metrics", "--json", "--since", &today]).json();
    assert_eq!(report["total"]["calls"], 1);
    assert_has(project.ok(&["metrics"]).stdout, &today);
    assert_has(project.ok(&["sessions"]).stdout, &today);
}

#[test]
fn an_editor_is_never_asked_to_lift_a_budget() {
    let project = Project::playing(vec![Reply::bash("touch made"); 9]);
    project.configure("model = 'chat/m'\nbudget.session = 0.005");
    let mut editor = Editor::start(&project);
    let session = editor.open(&project.root);
    editor.prompt(&session, "go");
    let mut message = editor.next();
    while message["method"] == "session/request_permission" {
        editor.choose(&message, "allow");
        message = editor.next();
    }
    assert_eq!(project.server.requests().len(), 2, "{message}");
    assert_eq!(project.outcomes("turn_end"), ["over_budget"]);
}
