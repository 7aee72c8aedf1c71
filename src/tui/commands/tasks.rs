//! The commands that start, land, update and drop tasks.

use anyhow::anyhow;

use super::Situation;
use super::permissions::CARRY_OUT;
use crate::config::ModelName;
use crate::history::SessionIndex;
use crate::log::Outcome;
use crate::project::{Project, name_for};
use crate::protocol::{HostOp, Reply, SessionId, TaskOrder, Work};
use crate::remote::{AgentState, Hosting};
use crate::text::excerpt;
use crate::tui::browser::RosterRow;
use crate::tui::effect::{Asker, Effect};
use crate::tui::input::Action;
use crate::tui::look::Pane;
use crate::tui::overlay::Overlay;
use crate::tui::session::SessionView;
use crate::tui::widgets::PickerItem;

const RACE_USAGE: &str = "/race takes two or more models and a prompt, \
     as in /race anthropic/claude-sonnet-5-6 openai/gpt-6.2-sol Fix the test";

pub fn start(action: Action, prompt: &str, view: &SessionView) -> Effect {
    if prompt.is_empty() {
        return Effect::give_back(Some(format!("/{action} ")))
            .and(Effect::flash("say what the task is to do"));
    }
    let takes_conversation = action == Action::Handoff;
    let planned = view.timeline.prompts.first().filter(|_| prompt == CARRY_OUT);
    let name = planned.map(|first| name_for(&first.content.text));
    let order = TaskOrder { prompt: prompt.into(), name, takes_conversation, ..Default::default() };
    Effect::ask(Asker::TaskStart, HostOp::StartTasks(order))
}

/// With no argument, this goes to the roster, where the racers are side by side.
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
        ("", _) if !roster.others.is_empty() => Effect::Focus(Pane::Sessions),
        _ if models.len() < 2 || prompt.is_empty() => Effect::complain(anyhow!(RACE_USAGE)),
        _ => {
            let order = TaskOrder { prompt: prompt.into(), models, ..TaskOrder::default() };
            Effect::ask(Asker::TaskStart, HostOp::StartTasks(order))
        }
    }
}

pub fn is_known(name: &str, situation: &Situation) -> bool {
    known_tasks(situation).iter().any(|task| task.name == name)
}

/// Acts on the named task, or else on the one that shows. Failing that, the user picks one.
pub fn pick(action: Action, name: &str, situation: &Situation) -> Effect {
    let Situation { view, list, .. } = situation;
    let mut tasks = known_tasks(situation);
    if !name.is_empty() {
        let own_name = format!("{}/", situation.place.project.name());
        let is_exact = |task: &RosterRow| {
            task.name == name
                || (task.foreign.is_none() && name.strip_prefix(&own_name) == Some(&task.name))
        };
        // This project's task comes before another's of the same name.
        if tasks.iter().any(is_exact) {
            tasks.retain(is_exact);
            // One task may have several sessions, and two projects one name.
            tasks.dedup_by_key(|task| task.foreign.as_ref().map(|it| it.main_root.clone()));
            if let [only] = &tasks[..] {
                return Effect::OnTask(action, only.id.clone());
            }
        } else if let Some(id) = list.session_of_task(name) {
            return Effect::OnTask(action, id.into());
        } else {
            tasks.retain(|task| task.name.ends_with(&format!("/{name}")));
        }
    }
    match &tasks[..] {
        [] if !name.is_empty() => find_stored(action, name.into(), &situation.place.project),
        [] => Effect::complain(anyhow!(
            "no task is open; /task PROMPT starts one, and /{action} NAME finds a stored one"
        )),
        _ if name.is_empty() && tasks.iter().any(|task| task.id == view.id) => {
            Effect::OnTask(action, view.id.clone())
        }
        [only] if action != Action::Drop => Effect::OnTask(action, only.id.clone()),
        _ => {
            let item =
                |RosterRow {
                     id, name, state, doing, figures: [lines, _, cost], foreign, ..
                 }| {
                    let place =
                        foreign.map(|it| it.home().abbreviate(&it.main_root)).unwrap_or_default();
                    let parts = [place, state.1, excerpt(&doing, 24), lines, cost]
                        .into_iter()
                        .filter(|part: &String| !part.is_empty());
                    PickerItem::new(
                        name,
                        parts.collect::<Vec<_>>().join(" · "),
                        Effect::OnTask(action, id),
                    )
                };
            Overlay::picker(
                &format!("Pick a task to {action}"),
                tasks.into_iter().map(item).collect(),
            )
            .into()
        }
    }
}

/// Just after the start, the lists may not have come yet.
fn find_stored(action: Action, name: String, project: &Project) -> Effect {
    let project = project.clone();
    Effect::background(move || {
        let stored = SessionIndex::open(&project).map(|index| index.entries).unwrap_or_default();
        match stored.into_iter().find(|session| session.is_of_task(&name)) {
            Some(session) => Effect::OnTask(action, session.listing.id),
            None => Effect::complain(anyhow!("there is no task `{name}`")),
        }
    })
}

/// Returns the roster's rows that are tasks.
fn known_tasks(Situation { view, roster, .. }: &Situation) -> Vec<RosterRow> {
    let mut ids: Vec<&SessionId> =
        roster.unjoined(view).filter(|row| row.is_task).map(|row| &row.id).collect();
    for view in roster.with(view) {
        if view.status.task.is_some() && view.status.agent_name.is_none() {
            ids.push(&view.id);
        }
    }
    let mut rows = roster.rows(view);
    rows.retain(|row| ids.contains(&&row.id));
    rows
}

/// Goes on with every agent that a crash or a reboot has cut off.
pub fn go_on(Situation { view, roster, .. }: &Situation) -> Effect {
    let mut cut_off = Vec::new();
    for open in roster.with(view) {
        let is_interrupted = open.progress.last_outcome == Some(Outcome::Interrupted);
        if is_interrupted && !open.is_busy() && open.status.agent_name.is_none() {
            cut_off.push((open.id.clone(), open.name()));
        }
    }
    for row in roster.unjoined(view).filter(|row| row.state == AgentState::Interrupted) {
        cut_off.push((row.id.clone(), roster.name_of(row)));
    }
    if cut_off.is_empty() {
        return Effect::flash("nothing has been interrupted");
    }
    let (ids, names): (Vec<_>, Vec<_>) = cut_off.into_iter().unzip();
    let retries = ids.into_iter().map(|id| Effect::request_about(id, Work::Retry));
    Effect::tell(format!("going on with {}", names.join(", "))).and(Effect::from_iter(retries))
}

pub fn act_on(
    action: Action,
    task: SessionId,
    Situation { view, roster, place, .. }: &Situation,
) -> Effect {
    if action == Action::Drop {
        return ask_to_drop(task, false);
    }
    if action == Action::Update {
        let remark = (task != view.id).then(|| Effect::tell("the task is taking in your changes"));
        return Effect::request_about(task, Work::Update { comments: None }).and(remark);
    }
    let into = [view.id.clone()].into_iter().chain(roster.latest_first()).collect();
    let mut own = roster.with(view);
    own.retain(|it| it.hosting == Hosting::Own && it.status.task.is_none());
    let latest = own.into_iter().max_by_key(|it| (it.id == view.id, it.last_shown));
    let mode = latest.map_or(place.config.mode, |it| it.status.mode);
    let op = HostOp::Land { into, mode, wants_reader: action == Action::SecondReader };
    Effect::Open { about: Some(task), op, then: Box::default() }
}

pub fn report_drop(reply: Reply, rows: &[RosterRow]) -> Effect {
    match reply {
        Reply::Dropped(dropped) => Effect::tell(dropped.describe()),
        Reply::Unlanded { session, mut name, loss } => {
            let row = rows.iter().find(|row| row.id == session);
            if let Some(project) = row.and_then(|row| row.foreign.as_ref()) {
                name += &format!(" of {}", project.home().abbreviate(&project.main_root));
            }
            offer_to_discard(session, &name, &loss).into()
        }
        _ => Effect::None,
    }
}

fn ask_to_drop(task: SessionId, is_forced: bool) -> Effect {
    let op = HostOp::Drop { is_forced }.into();
    Effect::Request { op, about: Some(task), asker: Asker::TaskDrop }
}

fn offer_to_discard(session: SessionId, name: &str, loss: &str) -> Overlay {
    let discard = ask_to_drop(session, true);
    Overlay::yes_or_no("Drop this task?", ["Drop it", "Keep it"], discard)
        .with_lead(format!("The task {name} has {loss}, which would be lost. Its log stays."))
}
