//! Other agents' session logs. Each agent's reader turns its own into the same few events.

mod claude;
mod codex;
mod lines;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, Utc};
use serde_json::Value;

use super::folders::Folders;
use crate::config::{Peer, Wire};
use crate::message::{Block, Stop};

pub trait Reader: Sync {
    /// The provider whose list prices apply, and the wire in whose form the usage is given.
    fn maker(&self) -> (&'static str, Wire);

    /// Lists the logs whose working directory `is_wanted`, and those that may be and cannot be
    /// understood.
    fn find(&self, folders: &Folders, is_wanted: &mut dyn FnMut(&Path) -> bool) -> Vec<Found>;

    fn read(&self, transcript: &ForeignLog, take: Sink, unknown: &mut Unknown) -> io::Result<()>;
}

/// A log, or else its path and why it is skipped.
pub type Found = Result<ForeignLog, (PathBuf, String)>;
pub type Sink<'a> = &'a mut dyn FnMut(DateTime<Utc>, Event);

#[derive(Clone, Debug, Default)]
pub struct ForeignLog {
    pub id: String,
    pub path: PathBuf,
    pub cwd: PathBuf,
    pub started: DateTime<Utc>,
    /// It is a subagent of this session.
    pub parent: Option<String>,
    /// Other files that hold a part of it, each to be read up to a length.
    pub more: Vec<(PathBuf, u64)>,
}

/// A `key` is the same wherever the agent repeats the thing, and differs for anything else.
pub enum Event {
    Prompt {
        key: String,
        said: Said,
    },
    /// The agent has told the model this, and the user has not.
    Note(String),
    Call(Box<ForeignCall>),
    Result {
        call_id: String,
        said: Said,
        is_error: bool,
    },
    /// With no summary, it is one that only the provider can read.
    Compaction {
        summary: Option<String>,
        carried: Vec<String>,
        first_kept_key: Option<String>,
    },
    Rewind {
        prompts: usize,
    },
    Title(String),
}

#[derive(Default)]
pub struct Said {
    pub text: String,
    pub images: Vec<Vec<u8>>,
}

#[derive(Default)]
pub struct ForeignCall {
    pub key: String,
    /// It may be a repeat of a call with one of these keys.
    pub other_keys: Vec<String>,
    pub model: String,
    pub effort: Option<String>,
    pub usage: Value,
    /// A call of a tool that crab has too is in crab's form.
    pub blocks: Vec<Block>,
    pub stop: Option<Stop>,
    pub role: Role,
    /// This is how long the cache was asked to last, if the log says.
    pub cache_seconds: Option<u32>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Role {
    #[default]
    Reply,
    Summary,
    Aside,
}

/// What the readers have passed over.
#[derive(Default)]
pub struct Unknown {
    pub records: u64,
    pub kinds: BTreeSet<String>,
    pub fields: BTreeSet<String>,
    pub damaged_lines: u64,
}

pub fn reader(peer: Peer) -> &'static dyn Reader {
    match peer {
        Peer::Claude => &claude::Claude,
        Peer::Codex => &codex::Codex,
    }
}

impl ForeignLog {
    /// The logs are only appended to, so this changes whenever the session does.
    pub fn bytes(&self) -> u64 {
        let files =
            self.more.iter().map(|(path, most)| (path, *most)).chain([(&self.path, u64::MAX)]);
        files.filter_map(|(path, most)| Some(path.metadata().ok()?.len().min(most))).sum()
    }
}

impl Said {
    fn add_text(&mut self, text: &str) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
        self.text += text;
    }

    /// An image that is not in the log comes to no bytes, which is then said in its place.
    fn add_image(&mut self, base64: &str) {
        self.images.push(BASE64_STANDARD.decode(base64).unwrap_or_default());
    }
}

impl Unknown {
    const MOST_NAMES: usize = 1_000;

    fn record(&mut self, kind: &str) {
        self.records += 1;
        if self.kinds.len() < Self::MOST_NAMES {
            self.kinds.insert(kind.into());
        }
    }

    fn check_fields(&mut self, line: &lines::Line, known: &[&str]) {
        let room = Self::MOST_NAMES.saturating_sub(self.fields.len());
        self.fields
            .extend(line.keys().filter(|key| !known.contains(key)).take(room).map(String::from));
    }
}

fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items_of(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn files_under(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = walkdir::WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
    entries.flatten().filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path())
}
