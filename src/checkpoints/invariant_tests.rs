//! After all that an undo offers is accepted, every content that existed before the turn, and still
//! existed in some form after it, is still in the tree.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::symlink;

use bstr::ByteSlice;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use walkdir::WalkDir;

use super::listing::MAX_FILE_BYTES;
use super::tests::Scratch;
use super::*;
use crate::change::{FileReview, Text};
use crate::project::read_version;
use crate::sys;

/// The first seven exist from the start. `.env`, `build` and `*.log` are ignored.
const PATHS: &[&str] = &[
    "a", "b", "d/c", "d/e/f", ".env", "build/x", "big", "d", "build", "new", "other", "d/new",
    "a/inner", "x.log", "build/y",
];
const ARCHIVE: &[u8] = b"\0archive\n";

#[derive(Clone, Copy, Debug)]
enum Kind {
    Move,
    Copy,
    Append,
    Archive,
    Link,
    HardLink,
    Remove,
    Overwrite,
    Extend,
    /// As `sed -i` does, it makes a new file under the old name.
    Rewrite,
    Ignore,
}

type Action = (Kind, &'static str, &'static str);

#[derive(Clone, Debug)]
enum Event {
    Command(Vec<Action>),
    /// The model's `write`.
    Write(&'static str),
    User(Action),
}

fn action(kinds: Vec<Kind>) -> impl Strategy<Value = Action> {
    (select(kinds), prop_oneof![select(&PATHS[..9]), select(PATHS)], select(PATHS))
}

fn turn() -> impl Strategy<Value = Vec<Event>> {
    use Kind::*;
    let all = vec![
        Move, Move, Copy, Copy, Append, Archive, Archive, Link, HardLink, Remove, Remove,
        Overwrite, Extend, Rewrite, Ignore,
    ];
    let event = prop_oneof![
        6 => prop::collection::vec(action(all), 1..4).prop_map(Event::Command),
        1 => select(PATHS).prop_map(Event::Write),
        2 => action(vec![Extend, Overwrite, Remove, Move]).prop_map(Event::User),
    ];
    prop::collection::vec(event, 1..5)
}

/// An archive hides its text, as compression does.
fn scrambled(bytes: &[u8]) -> Vec<u8> {
    bytes.iter().map(|byte| byte ^ 0x80).collect()
}

fn files_under(top: &Path) -> impl Iterator<Item = Vec<u8>> {
    let entries = WalkDir::new(top).into_iter().filter_entry(|entry| entry.file_name() != ".crab");
    entries
        .flatten()
        .filter(|entry| entry.file_type().is_file())
        .flat_map(|entry| fs::read(entry.path()))
}

/// Each content is a line of its own, such as `<7>`, in the clear or in an archive.
fn contents(root: &Path) -> BTreeSet<Vec<u8>> {
    let mut found = BTreeSet::new();
    for bytes in files_under(root) {
        for (open, close, is_clear) in [(b'<', b'>', true), (b'<' ^ 0x80, b'>' ^ 0x80, false)] {
            for at in bytes.find_iter(&[open]) {
                let line = &bytes[at..=at + bytes[at..].find_byte(close).unwrap()];
                found.insert(if is_clear { line.into() } else { scrambled(line) });
            }
        }
    }
    found
}

struct World {
    scratch: Scratch,
    made: usize,
}

impl World {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = CheckpointStore::new(Project::scratch(folder.path()));
        let mut world =
            Self { scratch: Scratch { store, checkpoints: Vec::new(), folder }, made: 0 };
        let root = world.root();
        fs::write(root.join(".gitignore"), ".env\nbuild\n*.log\n").unwrap();
        for path in &PATHS[..7] {
            sys::write(&root.join(path), world.fresh().as_bytes()).unwrap();
        }
        fs::File::options()
            .write(true)
            .open(root.join("big"))
            .unwrap()
            .set_len(MAX_FILE_BYTES + 1)
            .unwrap();
        world
    }

    fn root(&self) -> std::path::PathBuf {
        self.scratch.store.project.root.clone()
    }

    fn fresh(&mut self) -> String {
        self.made += 1;
        format!("<content {}>\n", self.made)
    }

    /// Many actions make no sense where they fall, and fail as they would in a shell.
    fn act(&mut self, (kind, from, to): Action) -> io::Result<()> {
        let name = from;
        let [from, to] = [from, to].map(|it| self.root().join(it));
        let fresh = self.fresh();
        let append = |path: &Path, bytes: &[u8]| {
            fs::File::options().create(true).append(true).open(path)?.write_all(bytes)
        };
        // Part of the large file is small enough to be covered.
        let start_of = |bytes: Vec<u8>| bytes.trim_end_with(|c| c == '\0').to_vec();
        match kind {
            Kind::Move => fs::rename(from, to),
            Kind::Copy => fs::write(to, fs::read(from)?),
            Kind::Append => append(&to, &start_of(fs::read(from)?)),
            Kind::Archive => {
                let bytes: Vec<u8> = files_under(&from).flat_map(start_of).collect();
                fs::write(to, [ARCHIVE, &scrambled(&bytes)].concat())
            }
            Kind::Link => symlink(to, from),
            Kind::HardLink => {
                fs::remove_file(&to).or(Ok(())).and_then(|()| fs::hard_link(from, to))
            }
            Kind::Remove => fs::remove_file(&from).or_else(|_| fs::remove_dir_all(&from)),
            Kind::Overwrite => fs::write(from, fresh),
            Kind::Extend => append(&from, fresh.as_bytes()),
            Kind::Rewrite => {
                sys::replace(&from, &[fresh.into_bytes(), fs::read(&from)?].concat(), false)
            }
            Kind::Ignore => {
                append(&self.root().join(".gitignore"), format!("/{name}\n").as_bytes())
            }
        }
    }

    fn play(&mut self, event: &Event) {
        match event {
            Event::Command(actions) => {
                self.scratch.catch_up();
                for action in actions.iter() {
                    self.act(*action).ok();
                }
                self.scratch
                    .checkpoints
                    .push(self.scratch.store.after_command(Default::default()).unwrap());
            }
            Event::Write(path) => {
                let location = self.scratch.store.project.locate(path);
                let Ok(before) = read_version(&location.path) else { return };
                let mut review =
                    Review::of([FileReview::new(location, before, Some(Text::new(self.fresh())))]);
                review.decide_rest(true);
                let checkpoint = self.scratch.store.save(&review).unwrap();
                let is_written = self.scratch.accept_all(review).failures.is_empty();
                if is_written {
                    self.scratch.checkpoints.push(checkpoint);
                }
            }
            Event::User(action) => drop(self.act(*action)),
        }
    }

    fn undo(&mut self, turn: std::ops::Range<usize>) {
        self.scratch.catch_up();
        let Scratch { store, checkpoints, .. } = &mut self.scratch;
        let net = NetChange::of(&store.project, &checkpoints[turn.clone()]).unwrap();
        let since: Vec<&Checkpoint> = checkpoints[turn.start..].iter().collect();
        let mut review = Reversal::of(&store.project, net, &since).review;
        review.decide_rest(true);
        let mut checkpoint = store.save(&review).unwrap();
        let written = self.scratch.accept_all(review);
        checkpoint.files.retain(|file| written.files.contains(&file.path));
        self.scratch.checkpoints.push(checkpoint);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: std::env::var("CRAB_TRIALS").map_or(100, |trials| trials.parse().unwrap()),
        rng_seed: RngSeed::Fixed(13),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_undo_never_takes_the_last_copy(turns in prop::collection::vec(turn(), 1..3)) {
        let mut world = World::new();
        let mut played = Vec::new();
        world.scratch.catch_up();
        for turn in &turns {
            let before = contents(&world.root());
            let first_step = world.scratch.checkpoints.len();
            world.scratch.checkpoints.push(Checkpoint::default());
            for event in turn {
                world.play(event);
            }
            played.push((before, first_step..world.scratch.checkpoints.len()));
        }
        for (before, checkpoints) in played.into_iter().rev() {
            let after = contents(&world.root());
            world.undo(checkpoints);
            let left = contents(&world.root());
            let lost = before.intersection(&after).filter(|it| !left.contains(*it));
            let lost: Vec<_> = lost.map(|it| it.as_bstr()).collect();
            prop_assert!(lost.is_empty(), "{lost:?}");
        }
    }
}
