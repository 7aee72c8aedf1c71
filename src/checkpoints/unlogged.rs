//! Names what a watched command has had saved, until the log does. So what it has destroyed can
//! come back even if crab is killed first.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use uuid::Uuid;

use super::CheckpointStore;
use super::checkpoint::{Checkpoint, Doubt, FileChange, Origin, Saved};
use super::saving::{Content, Saver};
use crate::project::{Project, Worth};
use crate::sys::create_private_folder;

const FOLDER: &str = "unlogged";

/// This is a file with a line for each saved file. It is made when first needed, and is locked for
/// as long as its command is watched.
pub struct Unlogged {
    path: PathBuf,
    file: Option<File>,
}

impl Unlogged {
    pub fn new(project: &Project, session_id: &str) -> Self {
        let name = format!("{session_id}.{}", Uuid::now_v7());
        Self { path: project.store.folder().join(FOLDER).join(name), file: None }
    }

    /// Without this line the file is still saved, and is lost only if crab is killed.
    pub fn add(&mut self, name: &str, saved: &Saved) {
        self.try_add(name, saved).ok();
    }

    pub fn clear(&mut self) {
        if self.file.is_some() {
            fs::remove_file(&self.path).ok();
            self.file = None;
        }
    }

    fn try_add(&mut self, name: &str, saved: &Saved) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => {
                create_private_folder(self.path.parent().unwrap_or(&self.path))?;
                let file = File::create(&self.path)?;
                file.lock().ok();
                self.file.insert(file)
            }
        };
        file.write_all(format!("{}\n", serde_json::to_string(&(name, saved))?).as_bytes())
    }
}

/// The lists that a session's commands and its subagents' have left behind.
pub struct Leftovers(Vec<PathBuf>);

impl Leftovers {
    pub fn of(project: &Project, session_id: &str) -> Self {
        let entries = project.store.folder().join(FOLDER).read_dir().into_iter().flatten();
        let mut lists: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
        lists.retain(|list| {
            list.file_stem().is_some_and(|stem| stem == session_id)
                && File::open(list).is_ok_and(|file| file.try_lock().is_ok())
        });
        lists.sort();
        Self(lists)
    }

    /// Nobody has watched the files since, so each change may be partly the user's.
    pub fn checkpoint(&self, project: &Project, store: Arc<Mutex<CheckpointStore>>) -> Checkpoint {
        let mut checkpoint = Checkpoint { origin: Some(Origin::Command), ..Checkpoint::default() };
        let mut saver = Saver::new(store);
        let mut seen = HashSet::new();
        let texts: Vec<String> = self.0.iter().flat_map(fs::read_to_string).collect();
        for line in texts.iter().flat_map(|text| text.lines()) {
            let Ok((name, before)) = serde_json::from_str::<(String, Saved)>(line) else {
                continue;
            };
            let path = project.path_of(&name);
            let found = rustix::fs::lstat(&path).ok();
            let before = Content::Saved(before);
            let after = saver.save_result(&path, found.as_ref(), &before, Worth::Ordinary);
            if seen.insert(name.clone()) && before != after {
                let change = FileChange::new(name, before.saved(), after.saved());
                checkpoint.files.push(FileChange { doubt: Some(Doubt::Slow), ..change });
            }
        }
        saver.commit();
        checkpoint
    }

    pub fn remove(self) {
        for list in self.0 {
            fs::remove_file(list).ok();
        }
    }
}
