//! The list above the prompt that offers to finish a command or a file's name.

use std::sync::Arc;

use super::PromptMessage;
use crate::project::{Project, walk};
use crate::setup::{CustomCommand, Survey};
use crate::text::{as_command, wrap};
use crate::tui::Place;
use crate::tui::effect::Effect;
use crate::tui::input::Action;
use crate::tui::look::{Area, Canvas, Role};
use crate::tui::widgets::{Editor, ListCursor, best_matches};

const MOST_ROWS: usize = 8;
const MOST_LISTED_FILES: usize = 200_000;
const MOST_OFFERS: usize = 50;

pub struct Completion {
    custom_commands: Vec<CustomCommand>,
    /// These are the servers' prompts and resources, each as it is typed and with a description.
    server_offers: Arc<[(String, String)]>,
    pub place: Place,
    /// The offers are for this word before the cursor.
    word: String,
    /// Each offer is a text that would replace the word, with a description.
    offers: Vec<(String, String)>,
    /// The files are listed afresh for each mention.
    files: Option<Arc<[String]>>,
    /// One match runs at a time, and the next takes up whatever has been typed meanwhile.
    is_matching: bool,
    list_cursor: ListCursor,
    area: Area,
}

/// What a background job has found.
pub enum CompletionMessage {
    Commands(Vec<CustomCommand>),
    /// Of these files, the offers match this word best.
    Files {
        word: String,
        files: Arc<[String]>,
        offers: Vec<(String, String)>,
    },
}

impl Completion {
    pub fn new(place: Place) -> Self {
        Self {
            custom_commands: custom_commands(&place),
            server_offers: Arc::default(),
            place,
            word: String::new(),
            offers: Vec::new(),
            files: None,
            is_matching: false,
            list_cursor: ListCursor::default(),
            area: Area::default(),
        }
    }

    pub fn on_message(&mut self, message: CompletionMessage) -> Effect {
        match message {
            CompletionMessage::Commands(commands) => {
                self.custom_commands = commands;
                self.offer_commands()
            }
            CompletionMessage::Files { word, files, offers } => {
                self.is_matching = false;
                if self.word.starts_with('@') {
                    self.files = Some(files);
                    self.offers = offers;
                    self.list_cursor.index = 0;
                }
                if self.word == word { Effect::None } else { self.offer_files() }
            }
        }
    }

    /// A server may become ready while a word is being typed, which then counts as new.
    pub fn take_up(&mut self, server_offers: &Arc<[(String, String)]>) {
        if !Arc::ptr_eq(&self.server_offers, server_offers)
            && std::mem::replace(&mut self.server_offers, server_offers.clone()) != *server_offers
        {
            self.word.clear();
        }
    }

    /// Makes offers for the word before the cursor. Without an editor, there are none.
    pub fn follow(&mut self, editor: Option<&Editor>) -> Effect {
        let word = editor.and_then(word_to_complete).unwrap_or_default();
        let earlier = std::mem::replace(&mut self.word, word.into());
        let is_new = earlier.chars().next() != word.chars().next();
        if is_new {
            self.offers.clear();
            self.files = None;
        }
        match word.chars().next() {
            _ if word == earlier => Effect::None,
            Some('/') => self.offer_commands().and(is_new.then(|| self.reload_custom_commands())),
            _ => self.offer_files(),
        }
    }

    /// Returns whether the action was one for the list of offers.
    pub fn act(&mut self, action: Action, editor: &mut Editor) -> bool {
        let is_whole = |(text, _): &(String, String)| {
            text.trim_end_matches('/') == self.word.trim_end_matches('/')
        };
        let is_finished = self.list_cursor.index == 0 && self.offers.iter().any(is_whole);
        match action {
            _ if self.offers.is_empty() => return false,
            // Offers that are out of date are no reason to hold a prompt back.
            Action::Send if is_finished || self.is_matching => return false,
            Action::Up | Action::Down => self.list_cursor.act(action, self.offers.len()),
            Action::Back => self.offers.clear(),
            Action::NextPane | Action::Send => {
                let text = self.selected().unwrap_or_default();
                let space = if text.ends_with('/') { "" } else { " " };
                editor.complete(self.word.len(), &format!("{text}{space}"));
            }
            _ => return false,
        }
        true
    }

    /// Returns each command's name and what it does.
    pub fn commands(&self) -> impl Iterator<Item = (String, &str)> {
        let built_in = Action::commands().map(|(name, action)| (name, action.help()));
        let all = built_in.map(|(name, help)| (name.into(), help));
        all.chain(self.custom().map(|(name, description)| (name.into(), description)))
    }

    pub fn is_custom(&self, name: &str) -> bool {
        self.custom().any(|(custom, _)| custom == name)
    }

    fn custom(&self) -> impl Iterator<Item = (&str, &str)> {
        let of_servers = self
            .server_offers
            .iter()
            .filter_map(|(typed, description)| Some((typed.strip_prefix('/')?, &**description)));
        self.custom_commands
            .iter()
            .map(|command| (&*command.name, &*command.description))
            .chain(of_servers)
    }

    fn offer_commands(&mut self) -> Effect {
        let Some(start) = self.word.strip_prefix('/') else { return Effect::None };
        let matching = self.commands().filter(|(name, _)| {
            name.starts_with(start)
                || name.rsplit_once(':').is_some_and(|(_, last)| last.starts_with(start))
        });
        let mut offers: Vec<_> =
            matching.map(|(name, help)| (format!("/{name}"), help.to_string())).collect();
        offers.sort_by_key(|(text, _)| (*text != self.word, !text.starts_with(&self.word)));
        if offers != self.offers {
            self.offers = offers;
            self.list_cursor.index = 0;
        }
        Effect::None
    }

    fn reload_custom_commands(&self) -> Effect {
        let place = self.place.clone();
        Effect::background(move || {
            let found = CompletionMessage::Commands(custom_commands(&place));
            Effect::ToPrompt(PromptMessage::Completion(found))
        })
    }

    fn offer_files(&mut self) -> Effect {
        if !self.word.starts_with('@') || std::mem::replace(&mut self.is_matching, true) {
            return Effect::None;
        }
        let project = self.place.project.clone();
        let files = self.files.clone();
        let word = self.word.clone();
        let resources: Vec<String> = self
            .server_offers
            .iter()
            .filter_map(|(typed, _)| Some(typed.strip_prefix('@')?.into()))
            .collect();
        Effect::background(move || {
            let files = files
                .unwrap_or_else(|| list_files(&project).into_iter().chain(resources).collect());
            let best = best_matches(word[1..].trim_start_matches("./"), &files)
                .into_iter()
                .take(MOST_OFFERS);
            let offers = best.map(|at| (mention(&files[at]), String::new())).collect();
            let found = CompletionMessage::Files { word, files, offers };
            Effect::ToPrompt(PromptMessage::Completion(found))
        })
    }

    pub fn selected(&self) -> Option<&str> {
        self.offers.get(self.list_cursor.index).map(|(text, _)| &**text)
    }

    /// Takes the bottom of `area`, and returns the rest.
    pub fn layout(&mut self, area: Area) -> Area {
        let rows = self.offers.len().min(MOST_ROWS).min(area.height.saturating_sub(1));
        let (rest, own) = area.split_bottom(rows);
        self.area = own;
        self.list_cursor.layout(self.offers.len(), self.area.height);
        rest
    }

    pub fn draw(&self, canvas: Canvas) {
        let canvas = canvas.at(self.area);
        let column = self.offers.iter().map(|(text, _)| wrap::width(text) + 4).max().unwrap_or(0);
        for (y, at) in self.list_cursor.visible().enumerate() {
            let (text, description) = &self.offers[at];
            let (marker, [role, muted]) = if at == self.list_cursor.index {
                ("▸", [Role::Selection; 2])
            } else {
                (" ", [Role::Text, Role::Muted])
            };
            canvas.fill_row(y, role);
            canvas.print(0, y, &wrap::clip(&format!("{marker} {text}"), self.area.width), role);
            canvas.print(
                column,
                y,
                &wrap::clip(description, self.area.width.saturating_sub(column)),
                muted,
            );
        }
    }
}

fn custom_commands(Place { project, home, config }: &Place) -> Vec<CustomCommand> {
    Survey::new(project, home, config).commands()
}

fn word_to_complete(editor: &Editor) -> Option<&str> {
    let word = editor.before_cursor().rsplit([' ', '\n', '\t', '(']).next()?;
    let is_mention = word.starts_with('@')
        && !["@/", "@~", "@..", "@\""].iter().any(|start| word.starts_with(start));
    (is_mention || (word == editor.text() && as_command(word).is_some())).then_some(word)
}

/// Lists the shallowest first, with a slash after each folder.
fn list_files(project: &Project) -> Vec<String> {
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
