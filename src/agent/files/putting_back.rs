//! Reviews what a watched command has already written, and puts back what is refused.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use super::applying::Cause;
use super::{CommandChanges, Restorer};
use crate::agent::halt::{Flow, unless_aborted};
use crate::agent::user::comments_as_prompt;
use crate::change::{Marks, Review};
use crate::checkpoints::NetChange;
use crate::gate::{Fate, WriteRules};
use crate::log::Changes;
use crate::project::read_version;
use crate::protocol::Purpose;
use crate::text::first_few;

const MOST_NAMED_FILES: usize = 20;
const ALREADY_WRITTEN: &str = "a command has made these changes; what you refuse is put back";

impl Restorer<'_> {
    /// Returns what to tell the model, if the user has refused or said anything.
    pub async fn review_written(
        &mut self,
        written: &[CommandChanges],
        rules: &WriteRules,
    ) -> Flow<Option<String>> {
        let (checkpoints, forbidden) = self.in_question(written, rules);
        if checkpoints.is_empty() {
            return Ok(None);
        }
        let all = checkpoints.iter().map(|changes| &changes.checkpoint);
        let mut review = NetChange::of(&self.files.project, all)?.changes();
        // A job's change may have been undone since.
        review.files.retain(|file| {
            file.mode.is_some()
                || read_version(&file.location.path).ok().as_ref() != Some(&file.before)
        });
        let mut refused: Vec<_> =
            review.files.extract_if(.., |file| forbidden.contains(&file.location.path)).collect();
        let mut report = Vec::new();
        review.remarks.extend(name_ignored_losses(written));
        let mut reviewed = self.ask_about(review, rules).await?;
        if !refused.is_empty() {
            let names: Vec<&str> = refused.iter().map(|file| &*file.location.shown).collect();
            let names = first_few(&names, MOST_NAMED_FILES);
            self.live
                .warn(format!("a command may not change these, so they are put back: {names}"));
            report.push(format!("Commands may not change {names}."));
        }
        let comments = comments_as_prompt(&Marks::of(&reviewed), &self.toolbox.context().secrets);
        for file in &mut refused {
            file.decide_rest(false);
        }
        reviewed.files.append(&mut refused);
        if !reviewed.files.iter().all(|file| file.accepts_all()) {
            let put_back = self.put_back(&checkpoints, reviewed, forbidden.is_empty()).await;
            report.extend(unless_aborted(put_back)?.flatten());
        }
        report.extend(comments);
        Ok((!report.is_empty()).then(|| report.join("\n")))
    }

    /// Returns the checkpoints, less the files that are simply kept, and the files that may not be.
    fn in_question(
        &self,
        written: &[CommandChanges],
        rules: &WriteRules,
    ) -> (Vec<Arc<Changes>>, HashSet<PathBuf>) {
        let mut checkpoints = Vec::new();
        let mut forbidden = HashSet::new();
        for CommandChanges { logged, ignored, .. } in written {
            let Some(logged) = logged else { continue };
            let mut changes = Changes::clone(logged);
            changes.checkpoint.files.retain(|file| !logged.checkpoint.has_outgrown(file));
            changes.checkpoint.files.retain(|file| {
                let path = self.files.project.path_of(&file.path);
                let fate = rules.fate_of(&path, ignored.contains(&file.path));
                if fate == Fate::PutBack {
                    forbidden.insert(path);
                }
                fate != Fate::Kept
            });
            if !changes.checkpoint.files.is_empty() {
                checkpoints.push(Arc::new(changes));
            }
        }
        (checkpoints, forbidden)
    }

    /// After an abort, all stays but the protected files.
    async fn ask_about(&mut self, mut review: Review, rules: &WriteRules) -> Flow<Review> {
        if review.files.is_empty() {
            return Ok(review);
        }
        review.is_written = true;
        review.remarks.insert(0, ALREADY_WRITTEN.into());
        if !self.live.is_aborted() {
            let asking = self.user.review(Purpose::Proposal, review.clone(), self.journal);
            if let Some(reviewed) = unless_aborted(asking.await)? {
                return Ok(reviewed);
            }
        }
        for file in &mut review.files {
            file.decide_rest(!rules.is_protected(&file.location.path));
        }
        if review.files.iter().any(|file| file.accepts_any()) {
            self.live.warn("a command's changes stay unreviewed; /undo takes them back");
        }
        Ok(review)
    }

    /// It is logged as one more change of the turn's, which then comes to just what was accepted.
    /// No abort stops it, since that could leave a protected file in place.
    async fn put_back(
        &mut self,
        checkpoints: &[Arc<Changes>],
        reviewed: Review,
        may_ask: bool,
    ) -> Flow<Option<String>> {
        let refused = reviewed.files.iter().filter(|file| !file.accepts_all());
        let mut left: Vec<String> = refused.map(|file| file.location.shown.clone()).collect();
        let live = self.live.clone();
        let reversal = live.in_spite_of_aborts(self.reversal(checkpoints, Some(reviewed)));
        let mut review = reversal.await?.review;
        let mut decided = None;
        if may_ask && !live.is_aborted() && review.files.iter().any(|file| file.is_held) {
            let asking = self.user.review(Purpose::Revert, review.clone(), self.journal);
            decided = unless_aborted(asking.await)?;
        }
        if let Some(decided) = decided {
            review = decided;
        } else {
            // The checkpoints keep whatever this takes away.
            for file in &mut review.files {
                file.is_held = false;
            }
            review.decide_rest(true);
        }
        self.warn_of_conflicts(&review);
        let quoted = self.quote_accepted(&review);
        let applied = live.in_spite_of_aborts(self.apply(review, Cause::Edit, &[])).await?;
        let mut report = Vec::new();
        if !applied.written.files.is_empty() {
            report.push(format!("These changes were refused, and are put back like this:{quoted}"));
        }
        let put_back = applied.review.files.iter().filter(|file| file.accepts_all());
        let put_back: HashSet<&String> = put_back.map(|file| &file.location.shown).collect();
        left.retain(|name| !put_back.contains(name));
        if !left.is_empty() {
            let names = first_few(&left, MOST_NAMED_FILES);
            report.push(format!("The user refused changes that may still be in {names}."));
        }
        Ok((!report.is_empty()).then(|| report.join("\n")))
    }
}

/// No hunk shows what has become of an ignored file, and there may be no other copy of it.
fn name_ignored_losses(written: &[CommandChanges]) -> Option<String> {
    let mut names = Vec::new();
    for changes in written {
        for file in changes.files() {
            if file.before.is_some() && changes.ignored.contains(&file.path) {
                names.push(file.path.as_str());
            }
        }
    }
    let named = first_few(&names, MOST_NAMED_FILES);
    (!names.is_empty())
        .then(|| format!("only /undo takes back its changes to ignored files: {named}"))
}
