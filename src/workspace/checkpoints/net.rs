//! What a run of steps comes to, leaving out whatever anyone else did between them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::database::Database;
use super::listing::MAX_FILE_BYTES;
use super::{FileStep, Saved, Step, mode_of};
use crate::text::{figures, first_few};
use crate::workspace::{FileReview, Location, Project, Review, Text, Version};

const MOST_NAMED: usize = 5;

pub struct Net {
    files: Vec<NetFile>,
    remarks: Vec<String>,
    /// As they were before the first step that made or removed them.
    folders: BTreeMap<PathBuf, Option<u32>>,
}

struct NetFile {
    location: Location,
    /// As it would be if the steps had never been taken.
    without: Version,
    with: Version,
    modes: [Option<u32>; 2],
}

impl Net {
    pub fn of<'a>(project: &Project, steps: impl IntoIterator<Item = &'a Step>) -> Result<Self> {
        let (mut runs, mut not_covered) = (BTreeMap::<&str, Vec<FileStep>>::new(), BTreeSet::new());
        let mut folders = BTreeMap::new();
        for step in steps {
            for (folder, mode) in &step.folders {
                folders.entry(project.root.join(folder)).or_insert(*mode);
            }
            not_covered.extend(step.not_covered.iter().map(String::as_str));
            for file in &step.files {
                let runs = runs.entry(&file.path).or_default();
                match runs.last_mut().filter(|run| run.after == file.before) {
                    Some(run) => run.after = file.after.clone(),
                    None => runs.push(file.clone()),
                }
            }
        }
        let mut net = Self {
            folders,
            files: Vec::new(),
            remarks: Vec::from_iter(Self::not_covered(not_covered)),
        };
        if !runs.is_empty() {
            let database = Database::open(project)?;
            for (path, runs) in runs {
                if let Err(error) =
                    net.add(project.place(project.root.join(path)), &runs, &database)
                {
                    net.remarks.push(format!("{path} is left out: {error:#}"));
                }
            }
        }
        Ok(net)
    }

    pub fn not_covered<'a>(paths: impl IntoIterator<Item = &'a str>) -> Option<String> {
        let paths: Vec<&str> = paths.into_iter().collect();
        let (named, limit) = (first_few(&paths, MOST_NAMED), figures::size(MAX_FILE_BYTES));
        (!paths.is_empty()).then(|| {
            format!(
                "cannot be undone (a link, ignored, over {limit}, or perhaps the only copy of such a file): {named}"
            )
        })
    }

    /// Each run is unbroken by anyone else's change.
    fn add(&mut self, location: Location, runs: &[FileStep], database: &Database) -> Result<()> {
        let load = |saved: &Option<Saved>| -> Result<Version> {
            let bytes = saved.as_ref().map(|saved| {
                database.get(&saved.sha256)?.context("its checkpoint is no longer stored")
            });
            Ok(bytes.transpose()?.map(Text::new))
        };
        let (Some(first), Some(last)) = (runs.first(), runs.last()) else { return Ok(()) };
        let with = load(&last.after)?;
        let mut without = with.clone();
        for run in runs.iter().rev() {
            let mut reversal =
                FileReview::onto(location.clone(), &load(&run.after)?, load(&run.before)?, without);
            reversal.decide_rest(true);
            if !reversal.accepts_all() {
                self.remarks.push(format!(
                    "{}: an earlier change is left out, because it was edited afterwards",
                    location.shown
                ));
            }
            without = reversal.outcome();
        }
        let modes =
            [&first.before, &last.after].map(|saved| saved.as_ref().map(|saved| saved.mode));
        self.files.push(NetFile { location, without, with, modes });
        Ok(())
    }

    /// What the steps changed.
    pub fn changes(self) -> Review {
        let change = |NetFile { location, without, with, modes: [old, new] }| {
            FileReview::new(location, without, with)
                .with_mode(new.filter(|_| old.is_some() && old != new))
        };
        Review { remarks: self.remarks, ..Review::of(self.files.into_iter().map(change)) }
    }

    /// What would take the steps back out of the files as they are now.
    pub fn reversal(mut self) -> Review {
        let mut files = Vec::new();
        for NetFile { location, without, with, modes: [old, new] } in self.files {
            let mode = old.filter(|_| old != new && mode_of(&location.path) == new);
            // A folder that has taken a file's place goes first, if the reversal empties it.
            let is_displaced =
                self.folders.get(&location.path) == Some(&None) && location.path.is_dir();
            match if is_displaced { Ok(None) } else { current(&location) } {
                Ok(current) => {
                    files.push(FileReview::onto(location, &with, without, current).with_mode(mode))
                }
                Err(error) => self.remarks.push(format!("{} is left out: {error}", location.shown)),
            }
        }
        Review {
            remarks: self.remarks,
            folders: self.folders.into_iter().collect(),
            ..Review::of(files)
        }
    }

    /// The part of the net that was refused in a review of [`Self::changes`].
    pub fn refused_in(self, reviewed: &Review) -> Self {
        let refused = reviewed.files.iter().filter(|file| !file.accepts_all()).map(|file| {
            let net = self
                .files
                .iter()
                .find(|net| net.location == file.location)
                .filter(|_| !file.accepts_any());
            let modes = net.map_or([None; 2], |net| net.modes);
            NetFile {
                location: file.location.clone(),
                without: file.outcome(),
                with: file.after.clone(),
                modes,
            }
        });
        Self { files: refused.collect(), remarks: Vec::new(), folders: self.folders }
    }
}

fn current(Location { path, .. }: &Location) -> Result<Version> {
    ensure!(!path.ancestors().any(|part| part.is_symlink()), "it is behind a link now");
    Ok(Text::read(path)?)
}
