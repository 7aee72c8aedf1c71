//! A run of edits as one change set: a draft of each file, and each call's part in it.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use indexmap::map::Entry;

use super::Settled;
use super::draft::{Draft, Share};
use super::permissions::{BY_USER, Clearance};
use crate::agent::diagnostics;
use crate::agent::files::Applied;
use crate::agent::user::FileReport;
use crate::change::{FileReview, Location, Review};
use crate::log::{Outcome, View, Views, Wrote};
use crate::output::{Detail, Output};
use crate::protocol::Check;
use crate::text::excerpt;
use crate::tools::{Context, FileEdit};

#[derive(Default)]
pub struct ChangeSet {
    drafts: IndexMap<PathBuf, Draft>,
    /// There is one for each call, in order.
    parts: Vec<Part>,
}

struct Part {
    /// Nobody has decided yet on a call that needs a review.
    decided_by: Option<String>,
    /// This is the call's draft and its number there, or the reason that it proposes nothing.
    place: Result<(usize, usize), Output>,
}

impl ChangeSet {
    /// Returns the work that makes the set and its review. It reads files, so it may take a while.
    pub fn draft(
        edits: Vec<(Clearance, Box<dyn FileEdit>)>,
        views: &Views,
        context: &Context,
    ) -> impl FnOnce() -> (Self, Review) + use<> {
        let mut located = Vec::new();
        for (clearance, edit) in edits {
            let location = context.project.locate(edit.path());
            let view = views.of(&context.project, &location.path).cloned();
            located.push((clearance, edit, view, location));
        }
        let context = context.clone();
        move || {
            let mut set = Self::default();
            for (clearance, edit, view, location) in located {
                if context.cancel.is_cancelled() {
                    break;
                }
                let add =
                    || set.add(&*edit, location, view, &context).map_err(|it| Output::error(&it));
                let part = match clearance {
                    Clearance::Denied { by, output } => {
                        Part { decided_by: Some(by), place: Err(output) }
                    }
                    Clearance::Granted { by } => Part { decided_by: Some(by), place: add() },
                    Clearance::NeedsApproval(_) => Part { decided_by: None, place: add() },
                };
                set.parts.push(part);
            }
            let mut review = Review::of(set.drafts.values().map(|draft| {
                FileReview::new(draft.location.clone(), draft.on_disk.clone(), draft.text.clone())
            }));
            review.remarks.extend(set.remark_on_failures());
            (set, review)
        }
    }

    fn remark_on_failures(&self) -> Option<String> {
        let failures: Vec<&Output> =
            self.parts.iter().filter_map(|part| part.place.as_ref().err()).collect();
        let failed = failures.len();
        let all = self.parts.len();
        let why = excerpt(&failures.first()?.headline, 120);
        Some(format!(
            "This is only part of the change: {failed} of its {all} edits could not be made \
             ({why})."
        ))
    }

    pub fn needs_review(&self) -> bool {
        self.parts.iter().any(|part| part.decided_by.is_none() && part.place.is_ok())
    }

    /// Returns the places of the calls whose file has a hunk that was accepted.
    pub fn calls_to_write(&self, review: &Review) -> impl Iterator<Item = usize> {
        let is_written =
            |draft: &Draft| review.file(&draft.location).is_some_and(FileReview::accepts_any);
        let written: Vec<bool> = self.drafts.values().map(is_written).collect();
        (0..self.parts.len())
            .filter(move |&at| self.parts[at].place.as_ref().is_ok_and(|it| written[it.0]))
    }

    /// Returns what became of each call.
    pub fn settle(
        self,
        review: &Review,
        is_reviewed: bool,
        applied: &Applied,
        checks: &[Check],
        context: &Context,
    ) -> Vec<Settled> {
        let of_draft = |draft: &Draft| {
            let failure = applied.written.failures.iter().find(|(at, _)| *at == draft.location);
            let mut results = results(draft, review, failure.map(|(_, error)| error), context)?;
            if !applied.can_be_undone {
                for output in &mut results {
                    output.details.push(Detail::CannotBeUndone);
                }
            }
            let own = checks.iter().filter(|check| {
                failure.is_none() && review.files[check.file].location == draft.location
            });
            diagnostics::tell_model(own, results.last_mut()?);
            Some(results)
        };
        let results: Vec<_> = self.drafts.values().map(of_draft).collect();
        let settle = |Part { decided_by, place }| match place {
            Err(output) => Settled { output, decided_by },
            Ok((at, number)) => Settled {
                output: match &results[at] {
                    Some(results) => results[number].clone(),
                    None => Output::ok(
                        format!("{} is unchanged.", self.drafts[at].location.shown),
                        "no change",
                    ),
                },
                decided_by: if is_reviewed { Some(BY_USER.into()) } else { decided_by },
            },
        };
        self.parts.into_iter().map(settle).collect()
    }

    fn add(
        &mut self,
        edit: &dyn FileEdit,
        location: Location,
        view: Option<View>,
        context: &Context,
    ) -> Result<(usize, usize)> {
        ensure!(!edit.path().ends_with('/'), "{} names a folder", edit.path());
        let entry = self.drafts.entry(location.path.clone());
        let at = entry.index();
        let draft = match entry {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                context.look_at(&location.path);
                entry.insert(Draft::open(location, view, &context.project)?)
            }
        };
        Ok((at, draft.apply(edit, &context.secrets)?))
    }
}

/// Returns a result for each of a file's calls, unless the file is unchanged. The details of its
/// review go with the last.
fn results(
    draft: &Draft,
    review: &Review,
    failure: Option<&anyhow::Error>,
    context: &Context,
) -> Option<Vec<Output>> {
    let file = review.file(&draft.location)?;
    let report = FileReport { file, secrets: &context.secrets };
    let result = |share: Share| {
        let verdict = failure.map_or_else(|| report.verdict(&share), Output::error);
        let wrote =
            Wrote { name: context.project.name_of(&file.location.path), lines: share.lines };
        Output {
            wrote: matches!(verdict.outcome, Outcome::Ok | Outcome::PartlyApplied)
                .then(|| wrote.into()),
            ..verdict
        }
    };
    let mut results: Vec<Output> = draft.shares(file).into_iter().map(result).collect();
    let last = results.last_mut()?;
    last.content.text += &report.details(&review.comments, failure.is_none());
    // If less was written than the model proposed, this makes it read before its next `write`.
    last.seen = draft.seen(&context.project).filter(|_| failure.is_none() && file.accepts_any());
    Some(results)
}
