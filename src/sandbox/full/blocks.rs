//! Tells the model what the sandbox has kept a command from, and the way on. It says only what crab
//! has seen or can check, and guesses nothing from the wording of an error.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use super::view::{Kind, View};
use crate::gate::{Opening, Rights};
use crate::project::{Project, with_home};
use crate::text::first_few;

const MOST_KEPT: usize = 200;
const MOST_NAMED: usize = 3;
/// These many paths are looked at, of those that a command and its output name.
const MOST_PATHS: usize = 100;
const ASKS_THE_USER: &str = "which asks the user";

#[derive(Clone, Debug, PartialEq)]
pub enum Block {
    /// A rule or the user has refused it, as this sentence says.
    Refused(Opening, String),
    Write(PathBuf),
    Socket(PathBuf),
    /// A connection that did not go through the proxy.
    Direct(SocketAddr),
}

#[derive(Default)]
pub struct Blocks(Vec<Block>);

/// A command that has returned.
pub struct Aftermath<'a> {
    pub project: &'a Project,
    pub view: &'a View,
    pub rights: &'a Rights,
    pub line: &'a str,
    pub output: &'a str,
    pub has_failed: bool,
}

impl Blocks {
    pub fn add(&mut self, block: Block) {
        if self.0.len() < MOST_KEPT && !self.0.contains(&block) {
            self.0.push(block);
        }
    }

    /// Returns a sentence or two for each kind of block.
    pub fn explain(&self, command: &Aftermath) -> Vec<String> {
        // Each has the way on, and what was blocked.
        let mut kinds: Vec<(&str, String, Vec<String>)> = Vec::new();
        let mut add = |verb, way_on: String, what: String| match kinds
            .iter_mut()
            .find(|kind| kind.0 == verb && kind.1 == way_on)
        {
            Some((.., all)) if all.contains(&what) => {}
            Some((.., all)) => all.push(what),
            None => kinds.push((verb, way_on, vec![what])),
        };
        let unconfined = format!("If it is needed, set `unconfined`, {ASKS_THE_USER}.");
        for block in &self.0 {
            match block {
                Block::Refused(Opening::Loss(path), why) => {
                    let why = format!("crab cannot save that first. {why}");
                    add("destroying", why, command.name_of(path));
                }
                Block::Refused(opening, why) => {
                    add("a connection to", why.clone(), opening.to_string())
                }
                Block::Write(path) if command.has_minded(path) => {
                    add("writing", command.way_to_write(path), command.name_of(path))
                }
                Block::Socket(path) if command.has_minded(path) => {
                    let way_on = format!("To use it, name it in `writable`, {ASKS_THE_USER}.");
                    add("the socket", way_on, command.name_of(path));
                }
                Block::Direct(address) if command.has_failed => {
                    let what = match address.port() {
                        53 => "a name server".into(),
                        _ => address.to_string(),
                    };
                    let way_on =
                        format!("Only programs that obey HTTPS_PROXY get out. {unconfined}");
                    add("a direct connection to", way_on, what);
                }
                _ => {}
            }
        }
        for path in command.hidden_paths() {
            if command.rights.unreadable.covering(&path).is_some() {
                add("reading", "A rule of the user's forbids it.".into(), command.name_of(&path));
            } else if !self.0.contains(&Block::Socket(path.clone())) {
                let way_on =
                    format!("To open it, name it in `readable` or `writable`, {ASKS_THE_USER}.");
                add("access to", way_on, command.name_of(&path));
            }
        }
        let sentence = |(verb, way_on, all): (&str, String, Vec<String>)| {
            format!("The sandbox blocked {verb} {}. {way_on}", first_few(&all, MOST_NAMED))
        };
        kinds.into_iter().map(sentence).collect()
    }
}

impl Aftermath<'_> {
    /// Many programs try a write that they can do without, such as to a cache beside a library.
    fn has_minded(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_named = |text: &str| words_of(text).any(|word| Path::new(word).ends_with(&*name));
        let is_bytecode = path.iter().any(|part| part == "__pycache__");
        (self.has_failed && !is_bytecode) || is_named(self.line) || is_named(self.output)
    }

    fn way_to_write(&self, path: &Path) -> String {
        let (top, kind) = self.view.mount_of(path);
        let is_gits = path.iter().any(|part| part == ".git");
        if !is_gits && self.rights.writes.denied.covering(path).is_some() {
            "A rule of the user's forbids it.".into()
        } else if self.rights.is_read_only && (matches!(kind, Kind::Scratch(_)) || top != path) {
            "Commands may only read here.".into()
        } else if self.rights.writes.is_protected(path) {
            format!(
                "It is protected. Give git a command of its own, use `edit`, \
                 or set `unconfined`, {ASKS_THE_USER}."
            )
        } else {
            format!("To write there, name its folder in `writable`, {ASKS_THE_USER}.")
        }
    }

    /// Returns the paths which the command or its failure names, and which are there for the user
    /// but not in the sandbox.
    fn hidden_paths(&self) -> Vec<PathBuf> {
        let output = if self.has_failed { self.output } else { "" };
        let named = words_of(self.line).chain(words_of(output).rev().filter(|it| it.contains('/')));
        let mut hidden = Vec::new();
        for word in named.take(MOST_PATHS) {
            let spelt = word.replacen("${HOME}", "~", 1).replacen("$HOME", "~", 1);
            let path = self.project.locate_from(&self.project.cwd, &with_home(&spelt)).path;
            // A new file is named by the folder that it was to be in.
            let there = path.ancestors().take(2).find(|path| path.exists());
            if let Some(there) = there.filter(|there| self.view.hides(there)) {
                hidden.push(there.into());
            }
        }
        hidden
    }

    fn name_of(&self, path: &Path) -> String {
        self.project.place(path.into()).shown
    }
}

fn words_of(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    let is_gap = |c: char| c.is_whitespace() || "\"'`‘’;&|<>()[]=:,".contains(c);
    text.split(is_gap).filter(|word| !word.is_empty())
}
