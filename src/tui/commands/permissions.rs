//! The mode, the rules, and the offer to start on a plan.

use anyhow::Error;
use clap::ValueEnum;

use crate::config::{Config, Mode, Permission, RuleSource};
use crate::protocol::{Control, Prompt, Work};
use crate::text::first_few;
use crate::tui::effect::{Asker, Effect};
use crate::tui::input::Action;
use crate::tui::overlay::Overlay;
use crate::tui::widgets::PickerItem;

pub const CARRY_OUT: &str = "Carry out the plan.";
const USAGE: &str = "/permissions allow RULE, ask RULE and deny RULE save one for this project, \
     such as bash(cargo test *) or read(.env).";

pub fn cycle_mode(mode: Mode) -> Effect {
    let next = mode.next();
    Effect::request(Control::NextMode).and(Effect::flash(format!("{next}: {}", describe(next))))
}

pub fn modes() -> Overlay {
    let item = |&mode: &Mode| {
        PickerItem::new(mode.to_string(), describe(mode), Effect::request(Control::SetMode(mode)))
    };
    Overlay::picker("Mode", Mode::value_variants().iter().map(item).collect())
}

pub fn start_of_work() -> Overlay {
    let item = |mode: Mode| {
        let prompt = Effect::request(Work::Prompt(Prompt::typed(CARRY_OUT.into())));
        let start = Effect::request(Control::SetMode(mode)).and(prompt);
        PickerItem::new(format!("Start in {mode} mode"), describe(mode), start)
    };
    let mut items = Vec::from([Mode::Ask, Mode::Edits].map(item));
    let handoff = Effect::Command(Action::Handoff, CARRY_OUT.into());
    items.push(PickerItem::new("Hand it to a task", "You review it once, at the end", handoff));
    Overlay::picker("Carry out the plan", items)
}

pub fn command(argument: &str) -> Effect {
    let (effect, rule) = argument.split_once(char::is_whitespace).unwrap_or((argument, ""));
    match (effect.parse(), rule.parse()) {
        _ if argument.is_empty() => Effect::ask(Asker::Sheet, Control::ListRules),
        (Ok(effect), Ok(rule)) => Effect::request(Control::AddRule(Permission {
            effect,
            rule,
            source: RuleSource::Saved,
        })),
        (Ok(_), Err(problem)) => Effect::complain(Error::msg::<String>(problem)),
        (Err(_), _) => Effect::complain(Error::msg(USAGE)),
    }
}

pub fn list(
    rules: Vec<Permission>,
    sandbox: Option<String>,
    mode: Mode,
    config: &Config,
) -> Overlay {
    let (trusted, others): (Vec<_>, Vec<_>) =
        config.files_to_trust.iter().partition(|file| file.is_trusted == Some(true));
    let files = [(trusted, "Trusted"), (others, "Not trusted")]
        .into_iter()
        .filter(|(files, _)| !files.is_empty());
    let files = files.map(|(files, state)| {
        format!(
            " {state}: {}.",
            first_few(&files.iter().map(|it| &*it.name).collect::<Vec<_>>(), 4)
        )
    });
    let sandbox = sandbox.unwrap_or("There is no sandbox.".into());
    let lead = format!("{sandbox}{}\n{USAGE}", files.collect::<String>());
    let rules = rules.into_iter().map(|permission| {
        let label = permission.to_string();
        let source = permission.source.to_string();
        let remove = Effect::request(Control::RemoveRule(permission));
        let question = Overlay::yes_or_no("Remove this rule?", ["Remove it", "Keep it"], remove);
        PickerItem::new(label.clone(), source, question.with_lead(label))
    });
    let mode = PickerItem::new(format!("mode {mode}"), describe(mode), modes());
    Overlay::picker("Permissions", [mode].into_iter().chain(rules).collect()).with_lead(lead)
}

fn describe(mode: Mode) -> String {
    mode.to_possible_value()
        .and_then(|value| Some(value.get_help()?.to_string()))
        .unwrap_or_default()
}
