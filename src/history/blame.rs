//! Which session, prompt and model wrote each line of a file: a fold over every log's `changes`
//! records.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use chrono::{DateTime, Utc};
use uuid::Uuid;

use crate::change::{self, Text};
use crate::checkpoints::{Contents, FileChange, hash_of};
use crate::config::ModelName;
use crate::log::{Body, CallPurpose, ChangeCause, Changes, list, parent_of, visit};
use crate::message::Content;
use crate::project::{self, Project, WorkTree};
use crate::text::sha256;

/// A shorter line that turns up elsewhere is as likely to have been typed again as moved.
const SHORTEST_MOVED_LINE: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub enum LineOrigin {
    Session(Arc<Author>),
    /// No session wrote the line.
    Other,
    /// The contents that would tell have been pruned.
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Author {
    pub session_id: String,
    pub prompt: Option<Arc<Content>>,
    pub model: Option<ModelName>,
    pub ts: DateTime<Utc>,
    /// This is the record of the reply that led to the change.
    pub reply: Option<Uuid>,
}

/// One version of a file, with the origin of each line.
#[derive(Clone)]
struct Marked {
    text: Arc<Text>,
    origins: Rc<[LineOrigin]>,
}

#[derive(Default)]
struct Fold {
    by_hash: HashMap<String, Rc<[LineOrigin]>>,
    /// This is the last that is known of each file, and whether a later version has been lost.
    files: HashMap<(WorkTree, String), (Marked, bool)>,
    latest: Option<(WorkTree, String)>,
    /// This is the latest origin of each line's text, for lines that an undo or a landing brings.
    by_line: HashMap<Vec<u8>, LineOrigin>,
}

/// Returns the origin of each line of a version of the file that has this path from the root.
pub fn blame(project: &Project, name: &str, text: Arc<Text>) -> Result<Vec<LineOrigin>> {
    let events = events(project)?;
    let hash = sha256(&text.bytes);
    let names = names_of(project, name, &hash, &events);
    let relevant = events.iter().flat_map(|(author, changes)| {
        // A rename's new file is looked at after its old one.
        let (added, others): (Vec<_>, Vec<_>) = changes
            .checkpoint
            .files
            .iter()
            .filter(|file| names.contains(&file.path))
            .partition(|file| file.before.is_none());
        others.into_iter().chain(added).map(move |file| (author, changes, file))
    });
    let mut fold = Fold::default();
    let mut contents = None;
    for (author, changes, file) in relevant {
        let contents = if let Some(contents) = &contents {
            contents
        } else {
            contents.insert(Contents::open(project)?)
        };
        fold.apply(author, changes, file, contents);
    }
    let own = (project.work_tree.clone(), name.to_string());
    let key = if fold.files.contains_key(&own) { own } else { fold.latest.clone().unwrap_or(own) };
    Ok(fold.catch_up(&key, text, Some(&hash)).origins.to_vec())
}

/// Returns every `changes` record once, in order of time. A fork's log starts with a copy of its
/// parent's.
fn events(project: &Project) -> Result<Vec<(Arc<Author>, Arc<Changes>)>> {
    let mut events = HashMap::new();
    for log in list(&project.sessions_folder()) {
        let mut author = Author { session_id: log.id, ..Author::default() };
        visit(&log.path, 0..u64::MAX, |record, _| match record.body {
            Body::Session { session_id, .. } => author.session_id = session_id,
            Body::User(prompt) => author.prompt = Some(prompt),
            Body::CallEnd(call) if call.purpose == CallPurpose::Reply => {
                author.model = Some(call.model.clone());
                author.reply = Some(record.id);
            }
            Body::Changes(changes) => drop(events.insert(
                record.id,
                (Arc::new(Author { ts: record.ts, ..author.clone() }), changes),
            )),
            _ => {}
        })?;
    }
    let mut events: Vec<_> = events.into_iter().collect();
    // A subagent's record comes before its parent's copy, even within a millisecond.
    events
        .sort_by_key(|(id, (author, _))| (author.ts, parent_of(&author.session_id).is_none(), *id));
    Ok(events.into_iter().map(|(_, event)| event).collect())
}

/// Returns the names that the file has had: those that git knows of, and those that have held its
/// content.
fn names_of(
    project: &Project,
    name: &str,
    hash: &str,
    events: &[(Arc<Author>, Arc<Changes>)],
) -> HashSet<String> {
    let mut names = HashSet::from([name.to_string()]);
    if let Some(repository) = &project.repository {
        let staged = repository
            .ask(&[
                "diff-index",
                "--cached",
                "-M",
                "--diff-filter=R",
                "--name-status",
                "-z",
                "HEAD",
            ])
            .unwrap_or_default();
        let staged = project::paths_in(&staged);
        let earlier = staged
            .chunks_exact(3)
            .find(|rename| rename[2].as_os_str() == name)
            .map_or(name.into(), |rename| rename[1].display().to_string());
        let followed = repository
            .ask(&[
                "log",
                "--follow",
                "--no-show-signature",
                "--format=",
                "--name-only",
                "-z",
                "--",
                &earlier,
            ])
            .unwrap_or_default();
        names.extend(
            project::paths_in(&followed)
                .iter()
                .map(|path| path.display().to_string().trim_start_matches('\n').into())
                .chain([earlier]),
        );
    }
    let mut firsts = HashSet::from([hash]);
    let empty = sha256("");
    for (_, changes) in events.iter().rev() {
        let files = &changes.checkpoint.files;
        let own = files.iter().filter(|file| names.contains(&file.path));
        firsts.extend(own.filter_map(|file| hash_of(&file.before).or(hash_of(&file.after))));
        let has_held = |file: &&FileChange| {
            [&file.before, &file.after]
                .iter()
                .filter_map(|it| hash_of(it))
                .any(|it| it != empty && firsts.contains(it))
        };
        names.extend(
            files.iter().filter(has_held).map(|file| file.path.clone()).collect::<Vec<_>>(),
        );
    }
    names
}

impl Fold {
    fn apply(
        &mut self,
        author: &Arc<Author>,
        changes: &Changes,
        file: &FileChange,
        contents: &Contents,
    ) {
        let key = (changes.work_tree.clone().unwrap_or_default(), file.path.clone());
        let [before, after] = [&file.before, &file.after]
            .map(|saved| contents.of(saved).ok().map(|version| version.unwrap_or(Text::new(""))));
        let is_whole = before.is_some();
        let nothing = || Marked { text: Text::new(""), origins: Rc::new([]) };
        let before = match before {
            Some(text) => self.catch_up(&key, text, hash_of(&file.before)),
            None => self.files.get(&key).map_or_else(nothing, |(marked, _)| marked.clone()),
        };
        let Some(text) = after else {
            self.latest = Some(key.clone());
            return drop(self.files.insert(key, (before, true)));
        };
        let origin_of = |line: &[u8]| match changes.cause {
            _ if !is_whole => LineOrigin::Unknown,
            // What a checkout or a merge brings was written before, by a session or not.
            ChangeCause::Tool if changes.checkpoint.head.is_none() => {
                LineOrigin::Session(author.clone())
            }
            _ => self.by_line.get(line).cloned().unwrap_or(LineOrigin::Other),
        };
        let after = self
            .known(&text, hash_of(&file.after))
            .unwrap_or_else(|| before.carried_to(text, origin_of));
        self.remember(key, after, hash_of(&file.after));
    }

    /// Takes in whatever others have done to the file since a session last changed it.
    fn catch_up(
        &mut self,
        key: &(WorkTree, String),
        text: Arc<Text>,
        hash: Option<&str>,
    ) -> Marked {
        // A task starts from its starter's files, and a renamed file from its old name's.
        let earlier = self.files.get(key).or_else(|| self.files.get(self.latest.as_ref()?));
        let marked = self.known(&text, hash).unwrap_or_else(|| match earlier {
            Some((marked, true)) => marked.carried_to(text, |_| LineOrigin::Unknown),
            Some((marked, false)) => marked.carried_to(text, |_| LineOrigin::Other),
            None => Marked { origins: vec![LineOrigin::Other; text.line_count()].into(), text },
        });
        self.remember(key.clone(), marked.clone(), hash);
        marked
    }

    fn known(&self, text: &Arc<Text>, hash: Option<&str>) -> Option<Marked> {
        Some(Marked { text: text.clone(), origins: self.by_hash.get(hash?)?.clone() })
    }

    /// A file that has gone keeps its last version, since it may have been moved or stashed.
    fn remember(&mut self, key: (WorkTree, String), marked: Marked, hash: Option<&str>) {
        let Some(hash) = hash else { return };
        if self.by_hash.insert(hash.into(), marked.origins.clone()).is_none() {
            let lines = marked.text.lines().zip(&*marked.origins);
            let new: Vec<_> = lines
                .filter(|(line, origin)| {
                    self.by_line.get(*line).unwrap_or(&LineOrigin::Other) != *origin
                })
                .collect();
            self.by_line
                .extend(new.into_iter().map(|(line, origin)| (line.to_vec(), origin.clone())));
        }
        self.latest = Some(key.clone());
        self.files.insert(key, (marked, false));
    }
}

impl Marked {
    /// A line keeps its origin if it stays, and also if it is only moved or indented.
    fn carried_to(&self, text: Arc<Text>, origin_of_new: impl Fn(&[u8]) -> LineOrigin) -> Self {
        let blocks = change::blocks(&self.text, &text);
        let mut removed = HashMap::<&[u8], Vec<usize>>::new();
        for at in blocks.iter().flat_map(|block| block.old.clone()).rev() {
            removed.entry(self.text.line(at).trim_ascii()).or_default().push(at);
        }
        let mut origins = Vec::new();
        let mut copied = 0;
        for block in &blocks {
            origins.extend_from_slice(&self.origins[copied..block.old.start]);
            for line in block.new.clone().map(|at| text.line(at)) {
                let places = removed
                    .get_mut(line.trim_ascii())
                    .filter(|_| line.trim_ascii().len() >= SHORTEST_MOVED_LINE);
                origins.push(
                    places
                        .and_then(Vec::pop)
                        .map_or_else(|| origin_of_new(line), |at| self.origins[at].clone()),
                );
            }
            copied = block.old.end;
        }
        origins.extend_from_slice(&self.origins[copied..]);
        Self { text, origins: origins.into() }
    }
}
