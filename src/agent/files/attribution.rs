//! Takes other sessions' work out of what a command seems to have changed.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use chrono::{DateTime, TimeDelta, Utc};

use crate::checkpoints::{Checkpoint, FileChange, hash_of};
use crate::log::{OtherCommand, OtherSession};

/// How far a file's time may lag the clock.
const TICK: TimeDelta = TimeDelta::milliseconds(20);

/// A command of this session's that has just ended.
pub struct Attribution<'a> {
    pub root: &'a Path,
    pub command: &'a str,
    pub started: DateTime<Utc>,
}

impl Attribution<'_> {
    /// Returns the files that turned out to be the other session's.
    pub fn separate(&self, checkpoint: &mut Checkpoint, other: &OtherSession) -> Vec<String> {
        let mut logged = HashMap::<&str, Vec<_>>::new();
        for (time, changes) in &other.changes {
            for file in &changes.checkpoint.files {
                logged.entry(&file.path).or_default().push((*time, file));
            }
        }
        let mut theirs = Vec::new();
        for mut file in std::mem::take(&mut checkpoint.files) {
            let logged = logged.remove(&*file.path).unwrap_or_default();
            let mut running = other
                .commands
                .iter()
                .filter(|command| self.may_have_changed(command, &file.path))
                .peekable();
            let is_in_doubt =
                running.peek().is_some() || logged.iter().any(|(_, it)| it.disputed_with.is_some());
            // Between two commands that ran at once, a file belongs to the one that names it.
            match (
                is_in_doubt,
                names(self.command, &file.path),
                running.any(|it| names(&it.text, &file.path)),
            ) {
                (false, ..) | (true, true, false) => {}
                (true, false, true) => {
                    theirs.push(file.path);
                    continue;
                }
                (true, ..) => file.disputed_with = Some(other.session_id.clone()),
            }
            let own = self.around(
                file.clone(),
                logged.into_iter().filter(|(_, it)| it.disputed_with.is_none()),
            );
            if own != [file.clone()] {
                theirs.push(file.path);
            }
            checkpoint.files.extend(own);
        }
        theirs
    }

    /// What is left of a change once the other session's logged changes are cut out of it.
    fn around<'a>(
        &self,
        mut rest: FileChange,
        theirs: impl Iterator<Item = (DateTime<Utc>, &'a FileChange)>,
    ) -> Vec<FileChange> {
        let mut own = Vec::new();
        for (time, other) in theirs {
            let is_next = hash_of(&other.before) == hash_of(&rest.before);
            let is_unwritten = hash_of(&other.before) == hash_of(&rest.after);
            if !is_unwritten && (is_next || time >= self.started) {
                if !is_next {
                    own.push(FileChange { after: other.before.clone(), ..rest.clone() });
                }
                rest.before.clone_from(&other.after);
                if hash_of(&rest.before) == hash_of(&rest.after) {
                    return own;
                }
            }
        }
        own.push(rest);
        own
    }

    /// A file that has gone has no time, and may have gone at any.
    fn may_have_changed(&self, command: &OtherCommand, path: &str) -> bool {
        let file = self.root.join(path).symlink_metadata().ok();
        let changed =
            file.and_then(|file| DateTime::from_timestamp(file.ctime(), file.ctime_nsec() as u32));
        let ended = command.ended.unwrap_or_else(Utc::now) + TICK;
        ended >= self.started
            && changed.is_none_or(|time| (command.started - TICK..=ended).contains(&time))
    }
}

fn names(command: &str, path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    command.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c)).any(|word| word == name)
}
