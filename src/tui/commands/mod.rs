//! The slash commands, and the lists and sheets that they open.

pub mod appearance;
pub mod blame;
pub mod connect;
mod cost;
mod help;
pub mod inspecting;
pub mod permissions;
pub mod processes;
pub mod setup;
pub mod tasks;

use std::collections::HashSet;

use clap::ValueEnum;

use super::Place;
use super::browser::SessionList;
use super::effect::{Asker, Effect};
use super::input::{Action, KEYMAPS, Keymap, Scope};
use super::look::{Pane, THEMES};
use super::overlay::Overlay;
use super::prompt::PromptBox;
use super::session::{ChangesScope, SessionView, ViewMessage};
use super::widgets::PickerItem;
use super::workbench::Roster;
use crate::config::Mode;
use crate::log::Timeline;
use crate::protocol::{
    BUSY, Control, Deferred, HostOp, Prompt, Question, Reply, Restore, Subject, Work,
};
use crate::text::excerpt;
use crate::text::figures::plural;

const INIT_PROMPT: &str = "Look through this project, and write or improve its AGENTS.md: \
     how to build it, test it and check it, how it is laid out, \
     and the conventions that the code does not make plain. Keep it short.";
const DEFAULT_EFFORT: &str = "default";

/// What a command may look at.
pub struct Situation<'a> {
    pub view: &'a SessionView,
    pub roster: &'a Roster,
    pub list: &'a SessionList,
    pub prompt: &'a PromptBox,
    pub place: &'a Place,
    pub keymap: &'a Keymap,
    pub scope: Scope,
    pub is_demo: bool,
}

pub fn run_command(action: Action, argument: &str, situation: &Situation) -> Effect {
    let Situation { view, place, .. } = situation;
    let given = (!argument.is_empty()).then(|| argument.to_string());
    match action {
        Action::Quit => Effect::Quit,
        Action::Task | Action::Handoff => tasks::start(action, argument, view),
        Action::GoOn => tasks::go_on(situation),
        Action::Race => tasks::race(argument, situation),
        Action::Update
            if view.review.task().is_some_and(|it| given.is_none() || it.name == argument) =>
        {
            Effect::ToView(ViewMessage::UpdateReviewedTask)
        }
        Action::Land | Action::Drop | Action::Update => match situation.list.selected() {
            Some((entry, _)) if situation.scope == Scope::Sessions && given.is_none() => {
                Effect::OnTask(action, entry.listing.id.clone())
            }
            _ => tasks::pick(action, argument, situation),
        },
        Action::SecondReader => match view.review.question.as_deref() {
            _ if tasks::is_known(argument, situation) => tasks::pick(action, argument, situation),
            Some(Question { id, subject: Subject::Review(..) }) if given.is_none() => {
                Effect::request(Control::Read { question: *id })
            }
            _ => {
                let shown = view.review.scope.base().filter(|_| situation.scope == Scope::Review);
                Effect::request(Work::Review { base: given.or(shown) })
            }
        },
        Action::Help => help::sheet(situation).into(),
        Action::Palette => help::palette(situation).into(),
        Action::Find => Effect::ToView(ViewMessage::Find(argument.into())),
        Action::Copy | Action::Pager => Effect::Act(action),
        Action::Mouse => Effect::ToggleMouse,
        Action::Theme => appearance::pick(&THEMES, given, place.home.clone()),
        Action::Keymap => appearance::pick(&KEYMAPS, given, place.home.clone()),
        Action::Permissions => permissions::command(argument),
        Action::CycleMode => permissions::cycle_mode(view.status.mode),
        Action::Mode => match Mode::from_str(argument, true) {
            Ok(mode) => Effect::request(Control::SetMode(mode)),
            Err(_) => permissions::modes().into(),
        },
        Action::Jobs => processes::jobs(&view.status),
        Action::Servers => match argument.strip_prefix("login ") {
            Some(server) => Effect::request(HostOp::SignIn(server.trim().into())),
            None => Effect::ask(Asker::Sheet, HostOp::ListServers),
        },
        Action::Setup => Effect::ask(Asker::Sheet, HostOp::ListSetup),
        Action::ShowSessions => match given {
            Some(session) => Effect::open(HostOp::Open(Some(session)), Effect::None),
            None => Effect::Focus(Pane::Sessions),
        },
        Action::Plan => {
            let prompt = given.map(|text| Effect::request(Work::Prompt(Prompt::typed(text))));
            Effect::request(Control::SetMode(Mode::Plan)).and(prompt)
        }
        Action::Init if view.status.mode == Mode::Plan => {
            Effect::flash("plan mode writes no files; change it with /mode first")
                .and(Effect::give_back(given.map(|it| format!("/init {it}"))))
        }
        Action::Init => Effect::request(Work::Prompt(Prompt::typed(
            format!("{INIT_PROMPT} {argument}").trim_end().into(),
        ))),
        Action::Import => Effect::request(HostOp::Import),
        Action::Cost => cost::show(view, situation.roster, place),
        Action::Context => Effect::ask(Asker::Sheet, Control::ShowPrefix),
        Action::NewSession => Effect::open(HostOp::Open(None), Effect::None),
        Action::Commit if view.is_busy() => {
            Effect::flash(BUSY).and(Effect::give_back(given.map(|it| format!("/commit {it}"))))
        }
        Action::Commit => Effect::request(Work::Commit { message: given }),
        Action::Diff => {
            let scope = ChangesScope::Since(given.unwrap_or("HEAD".into()));
            Effect::ToView(ViewMessage::ShowChanges(scope))
        }
        Action::Diagnostics => Effect::ask(Asker::Sheet, HostOp::ListLanguageServers),
        Action::Check => Effect::request(Work::Check),
        Action::Retry => Effect::request(Work::Retry),
        Action::Compact => Effect::request(Work::Compact { focus: given }),
        Action::Uncompact => Effect::request(Deferred::UndoCompaction),
        Action::Reload => Effect::request(Deferred::Reload),
        Action::Undo => Effect::request(Work::Restore(Restore::Undo)),
        Action::Redo => Effect::request(Work::Restore(Restore::Redo)),
        Action::Rewind if view.is_busy() => Effect::flash(BUSY),
        Action::Rewind => rewind_points(&view.timeline).into(),
        Action::Model | Action::Connect if situation.is_demo => {
            Effect::flash("the tour has only its script")
        }
        Action::Connect => connect::open(None),
        Action::Model => match argument.parse() {
            Ok(name) => Effect::request(Deferred::SetModel(name)),
            Err(_) => connect::open_models(argument),
        },
        Action::Effort if given.is_none() => efforts(view).into(),
        Action::Effort => {
            Effect::request(Deferred::SetEffort(given.filter(|level| level != DEFAULT_EFFORT)))
        }
        _ => Effect::None,
    }
}

/// Opens the sheet or the list that a command has asked for.
pub fn show_reply(reply: Reply, view: &SessionView, place: &Place) -> Effect {
    let config = &place.config;
    match reply {
        Reply::Prefix(prefix) => inspecting::context(view, &view.project(), prefix),
        Reply::Rules { rules, sandbox } => {
            permissions::list(rules, sandbox, view.status.mode, config).into()
        }
        Reply::Servers(servers) => {
            let has_called = view.trace.totals.calls > 0;
            processes::servers(servers, has_called, &config.warnings).into()
        }
        Reply::Setup(inventory) => setup::sheet(inventory).into(),
        Reply::LanguageServers { found, configured } => {
            processes::language_servers(found, &configured).into()
        }
        _ => Effect::None,
    }
}

fn rewind_points(timeline: &Timeline) -> Overlay {
    let ways = |prompt| {
        let item = |(label, detail, files, conversation): (&str, &str, bool, bool)| {
            PickerItem::new(
                label,
                detail,
                Effect::request(Work::Restore(Restore::Rewind { prompt, files, conversation })),
            )
        };
        let ways = [
            ("both", "files and conversation", true, true),
            ("files", "the conversation stays", true, false),
            ("conversation", "the files stay", false, true),
        ];
        Overlay::picker("Rewind", ways.map(item).into())
    };
    let prompts = timeline.prompts.iter().enumerate().rev().map(|(at, prompt)| {
        let changes = timeline.since(prompt.id).unwrap_or_default().iter();
        let files: HashSet<_> =
            changes.flat_map(|it| &it.checkpoint.files).map(|file| &file.path).collect();
        let label = format!("{}. {}", at + 1, excerpt(&prompt.content.text, 100));
        PickerItem::new(
            label,
            format!("{} touched since", plural(files.len() as u64, "file")),
            ways(prompt.id),
        )
    });
    Overlay::picker("Go back to just before", prompts.collect())
}

fn efforts(view: &SessionView) -> Overlay {
    let model = view.status.model.as_ref();
    let levels = model.iter().flat_map(|model| &model.efforts).cloned().map(Some);
    let item = |level: Option<String>| {
        let detail = if level == model.and_then(|model| model.effort.clone()) { "now" } else { "" };
        PickerItem::new(
            level.as_deref().unwrap_or(DEFAULT_EFFORT),
            detail,
            Effect::request(Deferred::SetEffort(level.clone())),
        )
    };
    Overlay::picker("Reasoning effort", [None].into_iter().chain(levels).map(item).collect())
}
