//! Runs consecutive edits: they are drafted together, reviewed as one set, and written once.

use anyhow::anyhow;

use super::call::PendingCall;
use super::change_set::{ChangeSet, JudgedEdit};
use super::{Pipeline, Settled};
use crate::agent::diagnostics::{self, Checker};
use crate::agent::files::Cause;
use crate::agent::halt::Flow;
use crate::gate::Access;
use crate::protocol::Purpose;
use crate::tools::{Context, FileEdit};

impl Pipeline<'_> {
    pub(super) async fn edit(
        &mut self,
        edits: Vec<(&PendingCall, Box<dyn FileEdit>)>,
        context: &Context,
    ) -> Flow<Vec<Settled>> {
        let mut calls = Vec::new();
        let mut judged = Vec::new();
        for (call, edit) in edits {
            let access = Access::Edit(edit.path());
            let clearance =
                self.permissions.judge(&call.as_run.name, access, call.of_hooks.decision);
            calls.push(call);
            judged.push(JudgedEdit { call_id: call.as_run.id.clone(), clearance, edit });
        }
        let drafting = ChangeSet::draft(judged, &self.journal.state.views, context);
        let (set, mut review) = self.live.off_thread(drafting).await?;
        self.live.check_abort()?;
        if self.options.is_attended && self.shared.settings.home.user_folder().is_some() {
            diagnostics::offer_servers(&review, self.shared, self.live);
        }

        let is_reviewed = set.needs_review() && !review.files.is_empty();
        if is_reviewed {
            review = self.user.review(Purpose::Proposal, review, self.journal).await?;
        } else {
            review.decide_rest(true);
        }
        set.keep_what_has_not_moved(&mut review);
        let mut unsaved = Vec::new();
        if self.options.has_buffers {
            unsaved = self.user.unsaved(&review, self.journal).await?;
        }
        let mut to_write = review.clone();
        to_write.is_indivisible = calls.iter().any(|call| call.whole.is_some());
        to_write.files.retain(|file| !unsaved.contains(&file.location));
        if to_write.is_indivisible && !unsaved.is_empty() {
            to_write.files.clear();
        }

        for at in set.calls_to_write(&to_write) {
            if !self.journal.state.running_tools.contains_key(&calls[at].as_run.id) {
                self.journal.record(calls[at].start())?;
            }
        }
        let mut applied = self.files.apply(to_write, Cause::Edit, self.journal).await?;
        for file in unsaved {
            let error = anyhow!(
                "{} has unsaved changes in the user's editor, so nothing was written; \
                 ask them to save it",
                file.shown
            );
            applied.written.failures.push((file, error));
        }
        let checker = Checker::new(&review, self.shared, &context.project);
        // The edits are written, so their results are logged even after an abort.
        let checks = self.live.until_abort(checker.finish()).await.unwrap_or_default();
        Ok(set.settle(&review, is_reviewed, &applied, &checks, context))
    }
}
