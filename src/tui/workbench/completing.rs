//! Offers the commands after a `/`, and the project's files after an `@`.

use std::sync::Arc;

use super::Workbench;
use crate::tui::actions::Action;
use crate::tui::keymap::Scope;
use crate::tui::panes::Completion;
use crate::tui::widgets::best_matches;
use crate::workspace::{Project, as_command, custom_commands, walk};

const MOST_LISTED_FILES: usize = 200_000;
const MOST_OFFERS: usize = 50;

/// The files to pick from. They are listed afresh for each mention.
#[derive(Default)]
pub struct FileOffers {
    listed: Option<Arc<[String]>>,
    /// One match runs at a time, and the next takes up whatever has been typed meanwhile.
    is_matching: bool,
}

impl Workbench {
    pub(super) fn offer_completions(&mut self) {
        let word = self.word_to_complete().unwrap_or_default().to_string();
        let earlier = std::mem::replace(&mut self.prompt.completion.word, word.clone());
        if word == earlier {
            return;
        }
        let is_new = earlier.chars().next() != word.chars().next();
        if is_new {
            (self.prompt.completion.offers, self.file_offers.listed) = Default::default();
        }
        if word.starts_with('@') {
            self.offer_files();
        } else if word.starts_with('/') {
            self.offer_commands();
            if is_new {
                self.reload_custom_commands();
            }
        }
    }

    /// Returns whether the action was one for the list of offers.
    pub(super) fn act_in_completion(&mut self, action: Action) -> bool {
        let Completion { word, offers, list_cursor, .. } = &mut self.prompt.completion;
        let is_finished = || {
            list_cursor.index == 0
                && offers
                    .iter()
                    .any(|(text, _)| text.trim_end_matches('/') == word.trim_end_matches('/'))
        };
        match action {
            _ if offers.is_empty() => return false,
            // Offers that are out of date are no reason to hold a prompt back.
            Action::Send if is_finished() || self.file_offers.is_matching => return false,
            Action::Up | Action::Down => list_cursor.act(action, offers.len()),
            Action::Back => offers.clear(),
            Action::NextPane | Action::Send => {
                let (length, text) =
                    (word.len(), self.prompt.completion.selected().unwrap_or_default());
                let text = if text.ends_with('/') { text.into() } else { format!("{text} ") };
                self.prompt.editor.complete(length, &text);
            }
            _ => return false,
        }
        true
    }

    /// Each with what it does. A built-in one hides a custom one of its name.
    pub(super) fn commands_by_name(&self) -> impl Iterator<Item = (&str, &str)> {
        let custom = self
            .custom_commands
            .iter()
            .filter(|command| Action::for_command(&command.name).is_none());
        let built_in = Action::commands().map(|(name, action)| (name, action.help()));
        built_in.chain(custom.map(|command| (&*command.name, &*command.description)))
    }

    fn word_to_complete(&self) -> Option<&str> {
        let editor = &self.prompt.editor;
        if self.scope() != Scope::Prompt
            || self.review.is_commenting()
            || self.prompt.is_recalling()
        {
            return None;
        }
        let word = editor.before_cursor().rsplit([' ', '\n', '\t', '(']).next()?;
        let is_mention = word.starts_with('@')
            && !["@/", "@~", "@..", "@\""].iter().any(|start| word.starts_with(start));
        (is_mention || (word == editor.text() && as_command(word).is_some())).then_some(word)
    }

    fn offer_commands(&mut self) {
        let Some(start) = self.prompt.completion.word.strip_prefix('/') else { return };
        let matching = self.commands_by_name().filter(|(name, _)| name.starts_with(start));
        let mut offers: Vec<_> =
            matching.map(|(name, help)| (format!("/{name}"), help.to_string())).collect();
        offers.sort_by_key(|(text, _)| *text != self.prompt.completion.word);
        if offers != self.prompt.completion.offers {
            (self.prompt.completion.offers, self.prompt.completion.list_cursor.index) = (offers, 0);
        }
    }

    fn reload_custom_commands(&self) {
        let (project, home) = (self.project.clone(), self.home.clone());
        self.in_background(
            move || custom_commands(&project, &home),
            |workbench, commands| {
                workbench.custom_commands = commands;
                workbench.offer_commands();
            },
        );
    }

    fn offer_files(&mut self) {
        let word = self.prompt.completion.word.clone();
        if !word.starts_with('@') || std::mem::replace(&mut self.file_offers.is_matching, true) {
            return;
        }
        let (project, listed) = (self.project.clone(), self.file_offers.listed.clone());
        let find = move || {
            let listed = listed.unwrap_or_else(|| list_files(&project));
            let best = best_matches(word[1..].trim_start_matches("./"), &listed)
                .into_iter()
                .take(MOST_OFFERS);
            (best.map(|at| (mention(&listed[at]), String::new())).collect(), listed, word)
        };
        self.in_background(find, |workbench, (offers, listed, word)| {
            let completion = &mut workbench.prompt.completion;
            let is_wanted = completion.word.starts_with('@');
            workbench.file_offers =
                FileOffers { listed: is_wanted.then_some(listed), is_matching: false };
            if is_wanted {
                (completion.offers, completion.list_cursor.index) = (offers, 0);
            }
            if completion.word != word {
                workbench.offer_files();
            }
        });
    }
}

/// The shallowest first, with a slash after each folder.
fn list_files(project: &Project) -> Arc<[String]> {
    let named = walk(project, &project.cwd).take(MOST_LISTED_FILES).filter_map(|entry| {
        let path = entry.path.strip_prefix(&project.cwd).ok()?;
        let slash = if entry.kind.is_dir() { "/" } else { "" };
        Some((path.iter().count(), format!("{}{slash}", path.to_str()?)))
    });
    let mut names: Vec<(usize, String)> = named.collect();
    names.sort();
    names.into_iter().map(|(_, name)| name).collect()
}

fn mention(path: &str) -> String {
    if path.contains(char::is_whitespace) { format!("@\"{path}\"") } else { format!("@{path}") }
}
