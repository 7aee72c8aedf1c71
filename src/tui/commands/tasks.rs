//! The commands that start, land and drop tasks.

use anyhow::anyhow;

use super::Situation;
use crate::config::ModelName;
use crate::protocol::{HostOp, Reply, SessionId};
use crate::tui::effect::{Asker, Effect};
use crate::tui::input::Action;
use crate::tui::overlay::Overlay;
use crate::tui::widgets::PickerItem;

const RACE_USAGE: &str = "/race takes two or more models and a prompt, \
     as in /race anthropic/claude-sonnet-5-6 openai/gpt-6.2-sol Fix the test";

pub fn start(prompt: &str) -> Effect {
    match prompt {
        "" => Effect::give_back(Some("/task ".into()))
            .and(Effect::flash("say what the task is to do")),
        _ => {
            let start = HostOp::StartTasks { prompt: prompt.into(), models: Vec::new() };
            Effect::ask(Asker::TaskStart { board: None }, start)
        }
    }
}

/// With no argument, this shows the last race.
pub fn race(argument: &str, Situation { place, roster, .. }: &Situation) -> Effect {
    let mut models = Vec::new();
    let mut prompt = argument;
    // A prompt may begin with a path, which looks like a model of a provider that there is not.
    while let Some((word, rest)) = prompt.split_once(char::is_whitespace).or(Some((prompt, "")))
        && let Ok(model) = word.parse::<ModelName>()
        && (models.len() < 2 || place.config.providers.contains_key(&model.provider))
    {
        models.push(model);
        prompt = rest.trim_start();
    }
    match (argument, prompt) {
        ("", _) if !roster.race.is_empty() => Overlay::race().into(),
        _ if models.len() < 2 || prompt.is_empty() => Effect::complain(anyhow!(RACE_USAGE)),
        _ => {
            let board = Overlay::race();
            let start = HostOp::StartTasks { prompt: prompt.into(), models };
            Effect::ask(Asker::TaskStart { board: Some(board.id) }, start).and(board)
        }
    }
}

/// `action` lands or drops the named task, or else the one that shows. Failing that, the user picks
/// one.
pub fn land_or_drop(action: Action, name: &str, situation: &Situation) -> Effect {
    let Situation { view, roster, list, .. } = situation;
    let live = roster
        .with(view)
        .into_iter()
        .filter(|it| it.status.task.is_some() && it.status.agent_name.is_none());
    let live: Vec<_> = live.collect();
    let named = live
        .iter()
        .find(|it| it.status.task.as_ref().is_some_and(|task| task.name == name))
        .map(|it| &*it.id)
        .or_else(|| list.session_of_task(name));
    match (named, &live[..]) {
        (Some(id), _) => act_on(action, id.into(), situation),
        _ if !name.is_empty() => Effect::complain(anyhow!("there is no task `{name}`")),
        _ if live.iter().any(|it| it.id == view.id) => act_on(action, view.id.clone(), situation),
        (_, []) => Effect::complain(anyhow!(
            "no task is open; /task PROMPT starts one, and /{action} NAME finds a stored one"
        )),
        (_, [only]) if action == Action::Land => act_on(action, only.id.clone(), situation),
        _ => {
            let items = live.iter().map(|task| {
                let ((_, state), _) =
                    task.progress.state(&task.status, task.review.subject(), task.is_busy());
                let detail = format!("{state} · {} · {}", task.progress.tally(), task.cost());
                PickerItem::new(task.name(), detail, act_on(action, task.id.clone(), situation))
            });
            Overlay::picker(&format!("Pick a task to {action}"), items.collect()).into()
        }
    }
}

pub fn act_on(
    action: Action,
    task: SessionId,
    Situation { view, roster, .. }: &Situation,
) -> Effect {
    if action == Action::Drop {
        return ask_to_drop(task, false);
    }
    let into = [view.id.clone()].into_iter().chain(roster.latest_first()).collect();
    Effect::Open { about: Some(task), op: HostOp::Land { into }, then: Box::default() }
}

pub fn drop_by_force(task: SessionId) -> Effect {
    ask_to_drop(task, true)
}

pub fn report_drop(reply: Reply) -> Effect {
    match reply {
        Reply::Dropped(dropped) => Effect::tell(dropped.describe()),
        Reply::Unlanded { session, name, loss } => offer_to_discard(session, &name, &loss).into(),
        _ => Effect::None,
    }
}

fn ask_to_drop(task: SessionId, is_forced: bool) -> Effect {
    let op = HostOp::Drop { is_forced }.into();
    Effect::Request { op, about: Some(task), asker: Asker::TaskDrop }
}

fn offer_to_discard(session: SessionId, name: &str, loss: &str) -> Overlay {
    let discard = drop_by_force(session);
    let items =
        vec![PickerItem::new("Keep it", "", Effect::None), PickerItem::new("Drop it", "", discard)];
    Overlay::picker("Drop this task?", items)
        .with_lead(format!("The task {name} has {loss}, which would be lost. Its log stays."))
}
