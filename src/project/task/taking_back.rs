//! Finds where a task has taken back work that the user had not committed when it started.

use std::path::PathBuf;

use anyhow::Result;

use super::base::{Base, Fact};
use super::git_of;
use super::landing::Landing;
use super::presence::takes_back;
use crate::project::Project;
use crate::project::git::Conversion;

impl Landing {
    /// To git, the user's uncommitted work looks like the agent's own, so an agent that tidies up
    /// with git removes it. Such a file lands only if it is accepted by itself.
    pub fn hold_what_is_taken_back(&mut self, receiver: &Project) -> Result<()> {
        let git = git_of(receiver)?;
        let base = Base::open(&self.task.base_file(receiver))?;
        let commit = base.fact(Fact::Commit)?.unwrap_or(self.task.commit.clone());
        let Ok(entries) = git.entries_of(&commit) else { return Ok(()) };
        let paths: Vec<PathBuf> = self.files.iter().map(|(path, _)| path.clone()).collect();
        let tracked = paths.iter().filter_map(|path| entries.get(path));
        let conversion = Conversion::of(&git, &paths, tracked)?;
        for ((path, [base, wanted]), review) in self.files.iter().zip(&mut self.review.files) {
            let compare = |version| conversion.to_compare(path, entries.get(path), version);
            let Ok(base) = compare(base) else { continue };
            let Ok(wanted) = compare(wanted) else { continue };
            review.is_held = takes_back(&base.now, &wanted.now, &wanted.tracked);
        }
        Ok(())
    }
}
