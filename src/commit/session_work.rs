//! Follows a session's changes from file to file, in the form that git stores, and puts them onto
//! HEAD.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::own_part::{FileHistory, says_something};
use super::staged::OwnWork;
use crate::change::{self, FileReview, Text, Version};
use crate::checkpoints::{Contents, Doubt, FileChange};
use crate::project::{Conversion, Git, GitEntry, Pair, Project, mode_of, read_version};
use crate::text::sha256;

/// Past this many pairs of a new file and a removed one, only an exact copy counts as a move.
const MOST_COMPARED_PAIRS: usize = 250_000;

/// Each change has the number of its checkpoint.
type Changes<'a> = BTreeMap<PathBuf, Vec<(usize, &'a FileChange)>>;

pub struct SessionWork {
    pub files: Vec<WorkOnFile>,
    pub remarks: Vec<String>,
}

pub struct WorkOnFile {
    pub path: PathBuf,
    pub review: FileReview,
    pub is_opaque: bool,
    pub own: OwnWork,
}

/// All the versions of one file.
#[derive(Clone)]
struct Story {
    head: Version,
    /// Each is the number of a checkpoint, and the file before and after that.
    steps: Vec<(usize, [Version; 2])>,
    now: Version,
    is_opaque: bool,
}

/// What each file's story is compared with.
struct Comparison<'a> {
    project: &'a Project,
    changes: &'a Changes<'a>,
    in_head: &'a HashMap<PathBuf, GitEntry>,
    /// A line that the session has only carried from one file to another is still the user's.
    users_lines: HashSet<Vec<u8>>,
    /// git is set to take no notice of whether a file is executable.
    keeps_modes: bool,
}

impl SessionWork {
    pub fn of(
        project: &Project,
        git: &Git,
        changes: &Changes,
        in_head: &HashMap<PathBuf, GitEntry>,
    ) -> Result<Self> {
        let conversion =
            Conversion::of(git, &Vec::from_iter(changes.keys().cloned()), in_head.values())?;
        let contents = Contents::open(project)?;
        let mut work = Self { files: Vec::new(), remarks: Vec::new() };
        let mut stories = BTreeMap::new();
        for (path, changes) in changes {
            match Story::load(project, path, changes, in_head.get(path), &conversion, &contents) {
                Ok(story) => _ = stories.insert(path.as_path(), story),
                Err(error) => {
                    work.remarks.push(format!("{} is left out: {error:#}", path.display()))
                }
            }
        }
        let origins = origins(&stories);
        let told = whole_stories(&stories, &origins);
        let comparison = Comparison {
            project,
            changes,
            in_head,
            users_lines: told.values().flat_map(Story::users_lines).collect(),
            keeps_modes: git
                .run(&["config", "--bool", "core.fileMode"])
                .is_ok_and(|it| it == "false"),
        };

        let mut doubted = BTreeMap::<Doubt, Vec<String>>::new();
        for (&path, story) in &told {
            let first = first_name(path, &origins);
            let (mut file, mut removal) = comparison.work_on(path, first, story)?;
            if let Some(doubt) = comparison.doubt_about(path, first)
                && !file.review.hunks.is_empty()
            {
                doubted.entry(doubt).or_default().push(file.review.location.shown.clone());
                file.review.is_held = true;
                if let Some(removal) = &mut removal {
                    removal.review.is_held = true;
                }
            }
            work.files.push(file);
            work.files.extend(removal);
        }
        work.files.sort_by(|a, b| a.path.cmp(&b.path));
        work.remarks.extend(doubted.iter().map(|(doubt, names)| doubt.explain(names)));
        Ok(work)
    }
}

impl Comparison<'_> {
    /// Returns the work on the file that began as `first` and is now `path`. If it has been moved
    /// from a name that HEAD has, the removal of that name comes with it.
    fn work_on(
        &self,
        path: &Path,
        first: &Path,
        story: &Story,
    ) -> Result<(WorkOnFile, Option<WorkOnFile>)> {
        let Self { project, in_head, .. } = self;
        let is_moved = first != path;
        let location = project.place(project.root.join(path));
        let history = story.history(&self.users_lines);
        let mode = new_mode(&location.path, self.changes[first][0].1, in_head.get(first), is_moved);
        let mut review = if story.now == story.head {
            FileReview::new(location, story.head.clone(), story.now.clone())
        } else {
            history.onto_head(location, story.head.clone(), story.now.clone())
        };

        let mut removal = None;
        if is_moved && story.head.is_some() {
            let old_place = project.place(project.root.join(first));
            if story.now.is_some() {
                let is_tangled = review.has_conflict();
                removal = Some(WorkOnFile {
                    path: first.into(),
                    review: FileReview::new(old_place, story.head.clone(), None)
                        .with_conflicts(|_| is_tangled),
                    is_opaque: false,
                    own: OwnWork { path: first.into(), ..OwnWork::default() },
                });
                review = FileReview::new(review.location.clone(), None, review.unrefused())
                    .with_conflicts(|_| is_tangled);
            } else {
                review.location = old_place;
            }
        }
        let takes_mode = !self.keeps_modes || !in_head.contains_key(path);
        let review = review.with_mode(mode.filter(|_| takes_mode));

        let own = OwnWork {
            path: path.into(),
            hashes: history.added.iter().map(sha256).chain(story.hashes_of_binaries()).collect(),
            origin: in_head.get(first).filter(|_| is_moved).cloned(),
        };
        let name = review.location.path.strip_prefix(&project.root)?.into();
        Ok((WorkOnFile { path: name, review, is_opaque: story.is_opaque, own }, removal))
    }

    /// Returns why the changes to a file, under either name, may be the user's.
    fn doubt_about(&self, path: &Path, first: &Path) -> Option<Doubt> {
        let mut steps: Vec<&FileChange> = Vec::new();
        if first != path {
            let before_move = self.changes[first].iter().filter(|(_, it)| it.after.is_some());
            steps.extend(before_move.map(|(_, it)| *it));
        }
        steps.extend(self.changes[path].iter().map(|(_, it)| *it));
        FileChange::doubt_among(steps.into_iter())
    }
}

impl Story {
    fn load(
        project: &Project,
        path: &Path,
        changes: &[(usize, &FileChange)],
        in_head: Option<&GitEntry>,
        conversion: &Conversion,
        contents: &Contents,
    ) -> Result<Self> {
        let file = project.root.join(path);
        let on_disk = if file.is_dir() && !file.is_symlink() { None } else { read_version(&file)? };
        let Pair { tracked: head, now, is_opaque } =
            conversion.to_compare(path, in_head, &on_disk)?;
        let convert = |version: Version| {
            if is_opaque { Ok(version) } else { conversion.to_stored(path, &version, &head) }
        };
        let mut steps = Vec::new();
        for (step, change) in changes {
            let before = convert(contents.of(&change.before)?)?;
            steps.push((*step, [before, convert(contents.of(&change.after)?)?]));
        }
        Ok(Self { head, steps, now, is_opaque })
    }

    /// Returns the file as the session made it, if it was not there before and HEAD does not have
    /// it.
    fn as_created(&self) -> Option<&Text> {
        let (_, [before, after]) = &self.steps[0];
        after.as_deref().filter(|_| before.is_none() && self.head.is_none())
    }

    /// Returns the file as the session removed it, if it has stayed away.
    fn as_removed(&self) -> Option<&Text> {
        let (_, [before, after]) = self.steps.last()?;
        before.as_deref().filter(|_| after.is_none() && self.now.is_none())
    }

    /// Returns the lines that the session has removed, and that neither it nor HEAD had put there.
    /// What it has written in their place may be the same lines with a word changed, so that counts
    /// too.
    fn users_lines(&self) -> Vec<Vec<u8>> {
        let mut known: HashSet<&[u8]> = Text::of(&self.head).lines().collect();
        // HEAD's past has the lines that were removed by work which has been committed since.
        let last_committed = self.last_committed_step();
        let mut users = Vec::new();
        for (at, (_, versions)) in self.steps.iter().enumerate() {
            for [removed, added] in changed_lines(versions) {
                let mut lost = removed;
                lost.retain(|line| says_something(line) && !known.contains(line));
                let is_pending = Some(at) > last_committed || self.is_uncommitted(&added);
                if is_pending && !lost.is_empty() {
                    let lines = lost.into_iter().chain(added).filter(|it| !known.contains(it));
                    users.extend(lines.filter(|line| says_something(line)).map(Vec::from));
                } else {
                    known.extend(added);
                }
            }
        }
        users
    }

    /// Returns the last step of whose work HEAD has a part.
    fn last_committed_step(&self) -> Option<usize> {
        let in_head: HashSet<&[u8]> = Text::of(&self.head).lines().collect();
        self.steps.iter().rposition(|(_, versions)| {
            let before: HashSet<&[u8]> = Text::of(&versions[0]).lines().collect();
            let mut added = changed_lines(versions).into_iter().flat_map(|[_, added]| added);
            added.any(|line| {
                says_something(line) && in_head.contains(line) && !before.contains(line)
            })
        })
    }

    /// Whether some of these lines are in the file now, and none is in HEAD.
    fn is_uncommitted(&self, lines: &[&[u8]]) -> bool {
        let has_any = |version: &Version| {
            Text::of(version).lines().any(|line| says_something(line) && lines.contains(&line))
        };
        has_any(&self.now) && !has_any(&self.head)
    }

    /// A binary file has no lines, so each version that the session made is known whole.
    fn hashes_of_binaries(&self) -> impl Iterator<Item = String> {
        let versions = self.steps.iter().flat_map(|(_, [_, after])| after);
        versions.filter(|it| it.is_binary).map(|it| sha256(&it.bytes))
    }

    fn history(&self, users_lines: &HashSet<Vec<u8>>) -> FileHistory {
        let mut history = FileHistory {
            runs: Vec::new(),
            added: HashSet::new(),
            removed: HashSet::new(),
            is_head_own: self.steps.iter().any(|(_, [_, after])| *after == self.head),
        };
        for (_, versions) in &self.steps {
            for [removed, added] in changed_lines(versions) {
                let is_own = |line: &&[u8]| !users_lines.contains(*line);
                history.removed.extend(removed.into_iter().filter(is_own).map(Vec::from));
                history.added.extend(added.into_iter().filter(is_own).map(Vec::from));
            }
            match history.runs.last_mut().filter(|run| run[1] == versions[0]) {
                Some(run) => run[1].clone_from(&versions[1]),
                None => history.runs.push(versions.clone()),
            }
        }
        history
    }
}

/// Returns the lines that each block of a change removes, and those that it adds.
pub fn changed_lines([before, after]: &[Version; 2]) -> Vec<[Vec<&[u8]>; 2]> {
    let old = Text::of(before);
    let new = Text::of(after);
    let blocks = if old.is_binary || new.is_binary { Vec::new() } else { change::blocks(old, new) };
    let lines = |block: change::Block| {
        [block.old.map(|at| old.line(at)).collect(), block.new.map(|at| new.line(at)).collect()]
    };
    blocks.into_iter().map(lines).collect()
}

/// Returns, for each file that the session has moved, the name that it had just before.
fn origins<'a>(stories: &BTreeMap<&'a Path, Story>) -> HashMap<&'a Path, &'a Path> {
    let removed: Vec<(&Path, &Text)> =
        stories.iter().filter_map(|(path, story)| Some((*path, story.as_removed()?))).collect();
    let created: Vec<(&Path, &Text)> =
        stories.iter().filter_map(|(path, story)| Some((*path, story.as_created()?))).collect();
    let mut by_content = HashMap::<&[u8], Vec<&Path>>::new();
    for (path, text) in &removed {
        by_content.entry(&text.bytes).or_default().push(path);
    }
    let mut origins = HashMap::new();
    let mut taken = HashSet::new();
    for &(path, text) in &created {
        // A file is older than the one that it was moved to, so no name leads back to itself.
        let is_older = |other: &Path| {
            stories[other].as_created().is_none()
                || stories[other].steps[0].0 < stories[path].steps[0].0
        };
        let is_free = |other: &&Path| !taken.contains(other) && is_older(other);
        let mut origin = by_content
            .get_mut(&*text.bytes)
            .and_then(|same| Some(same.swap_remove(same.iter().rposition(is_free)?)));
        if origin.is_none() && removed.len() * created.len() <= MOST_COMPARED_PAIRS {
            let lines: HashSet<&[u8]> = text.lines().filter(|it| says_something(it)).collect();
            let candidates = removed.iter().filter(|(other, _)| is_free(other));
            let shared = candidates.filter_map(|(other, old)| {
                let count = old.lines().filter(|line| lines.contains(line)).count();
                let telling = old.lines().filter(|line| says_something(line)).count();
                (count > 0 && count * 2 >= telling).then_some((count, *other))
            });
            origin = shared.max().map(|(_, other)| other);
        }
        if let Some(origin) = origin {
            origins.insert(path, origin);
            taken.insert(origin);
        }
    }
    origins
}

fn first_name<'a>(mut path: &'a Path, origins: &HashMap<&'a Path, &'a Path>) -> &'a Path {
    while let Some(origin) = origins.get(path) {
        path = origin;
    }
    path
}

/// Returns each file's whole story, under its last name.
fn whole_stories<'a>(
    stories: &BTreeMap<&'a Path, Story>,
    origins: &HashMap<&Path, &Path>,
) -> BTreeMap<&'a Path, Story> {
    let moved: HashSet<&Path> = origins.values().copied().collect();
    let last_names = stories.keys().filter(|path| !moved.contains(*path));
    last_names.map(|&path| (path, whole_story(path, stories, origins))).collect()
}

/// Returns a file's story from its first name on, as if it had never been moved.
fn whole_story(
    path: &Path,
    stories: &BTreeMap<&Path, Story>,
    origins: &HashMap<&Path, &Path>,
) -> Story {
    let mut story = stories[path].clone();
    let mut path = path;
    while let Some(&origin) = origins.get(path) {
        let mut earlier = stories[origin].steps.clone();
        if let Some((_, [last, _])) = earlier.pop() {
            story.steps[0].1[0] = last;
        }
        story.steps.splice(0..0, earlier);
        story.head.clone_from(&stories[origin].head);
        path = origin;
    }
    story
}

/// Returns the mode to commit, if the session has changed whether the file is executable or the
/// name is new.
fn new_mode(
    file: &Path,
    first: &FileChange,
    in_head: Option<&GitEntry>,
    is_moved: bool,
) -> Option<u32> {
    let is_now = !file.is_symlink() && mode_of(file).is_some_and(|mode| mode & 0o100 != 0);
    let was = first.before.as_ref().is_some_and(|saved| saved.mode & 0o100 != 0);
    let is_in_head = in_head.is_some_and(GitEntry::is_executable);
    let is = if was == is_now && in_head.is_some() { is_in_head } else { is_now };
    (is != (is_in_head && !is_moved)).then_some(if is { 0o755 } else { 0o644 })
}
