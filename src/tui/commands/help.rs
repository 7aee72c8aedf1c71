//! The palette and the help sheet, both made from the table of actions and the keys in force.

use indexmap::IndexMap;
use strum::IntoEnumIterator;

use super::Situation;
use crate::tui::effect::Effect;
use crate::tui::input::{Action, Scope, spell};
use crate::tui::look::Role;
use crate::tui::overlay::Overlay;
use crate::tui::prompt::PromptMessage;
use crate::tui::widgets::{Paragraph, PickerItem};

const KEYS_WIDTH: usize = 18;

pub fn palette(&Situation { keymap, scope, prompt, .. }: &Situation) -> Overlay {
    let item = |name: &str, help: &str, action: Option<Action>, value: Effect| {
        let key = action.and_then(|action| keymap.key(scope, action)).unwrap_or_default();
        PickerItem::new(format!("{name:<11} {help}"), key, value)
    };
    let commands = prompt.completion.commands().map(|(name, help)| {
        let action = Action::for_command(&name).filter(|_| !prompt.completion.is_custom(&name));
        item(
            &format!("/{name}"),
            help,
            action,
            action.map_or_else(
                || Effect::ToPrompt(PromptMessage::Show(format!("/{name} "))),
                Effect::Act,
            ),
        )
    });
    let is_offered = |&action: &Action| {
        let is_trivial = action.distance(1).is_some()
            || keymap.table(Scope::Editor).any(|(_, actions)| actions == [action]);
        !is_trivial
            && !action.is_command()
            && action != Action::Palette
            && [scope, Scope::Panes].iter().any(|&scope| keymap.key(scope, action).is_some())
    };
    let others = Action::iter()
        .filter(is_offered)
        .map(|action| item("", action.help(), Some(action), Effect::Act(action)));
    Overlay::picker("Commands", commands.chain(others).collect())
}

/// The keys of the focused pane come first.
pub fn sheet(&Situation { keymap, scope: current, prompt, .. }: &Situation) -> Overlay {
    let entry = |keys: &str, help: &str| {
        Paragraph::new(Role::Text, help).led_by(Role::Key, format!("{keys:<KEYS_WIDTH$} "))
    };
    let mut scopes: Vec<Scope> = Scope::iter().collect();
    scopes.sort_by_key(|scope| {
        current
            .chain()
            .iter()
            .position(|own| own == scope)
            .filter(|_| *scope != Scope::Editor)
            .unwrap_or(usize::MAX)
    });
    let mut paragraphs = Vec::new();
    for scope in scopes {
        let mut keys_by_help: IndexMap<String, Vec<String>> = IndexMap::new();
        for (keys, actions) in keymap.table(scope) {
            keys_by_help.entry(Action::help_for(actions)).or_default().push(spell(keys));
        }
        if !keys_by_help.is_empty() {
            paragraphs.push(Paragraph::new(Role::Heading, scope.title()).after_gap());
        }
        paragraphs.extend(keys_by_help.iter().flat_map(|(help, keys)| {
            let mut rows: Vec<String> = Vec::new();
            for key in keys {
                match rows.last_mut().filter(|row| row.len() + key.len() + 2 <= KEYS_WIDTH) {
                    Some(row) => row.extend([", ", key]),
                    None => rows.push(key.clone()),
                }
            }
            rows.into_iter()
                .enumerate()
                .map(|(at, row)| entry(&row, if at == 0 { help } else { "" }))
        }));
    }
    paragraphs.push(Paragraph::new(Role::Heading, "Commands").after_gap());
    paragraphs.extend([
        entry("!LINE", "Run a shell line, and show the model its output"),
        entry("@FILE", "Attach a file"),
    ]);
    paragraphs
        .extend(prompt.completion.commands().map(|(name, help)| entry(&format!("/{name}"), help)));
    paragraphs[0].has_gap_above = false;
    Overlay::sheet("Help".into(), paragraphs)
}
