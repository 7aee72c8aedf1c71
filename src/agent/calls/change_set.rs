//! A run of edits as one change set: a draft of each file, and each call's part in it.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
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
use crate::tools::{Context, FileEdit, FileFate};

#[derive(Default)]
pub struct ChangeSet {
    drafts: IndexMap<PathBuf, Draft>,
    /// There is one for each call, in order.
    parts: Vec<Part>,
    /// Each is a file that is moved, and its new place.
    moves: Vec<[Location; 2]>,
}

pub struct JudgedEdit {
    /// The edits of one call are made together, or not at all.
    pub call_id: String,
    pub clearance: Clearance,
    pub edit: Box<dyn FileEdit>,
}

/// What the model has seen of each file that the edits name.
type Seen = HashMap<PathBuf, View>;

struct Part {
    /// Nobody has decided yet on a call that needs a review.
    decided_by: Option<String>,
    /// This is the call's draft and its number there, or the reason that it proposes nothing.
    place: Result<(usize, usize), Output>,
}

impl ChangeSet {
    /// Returns the work that makes the set and its review. It reads files, so it may take a while.
    pub fn draft(
        edits: Vec<JudgedEdit>,
        views: &Views,
        context: &Context,
    ) -> impl FnOnce() -> (Self, Review) + use<> {
        let mut seen = Seen::new();
        for JudgedEdit { edit, .. } in &edits {
            let path = context.project.locate(edit.path()).path;
            if let Some(view) = views.of(&context.project, &path) {
                seen.insert(path, view.clone());
            }
        }
        let context = context.clone();
        move || {
            let mut failures = HashMap::new();
            let set = loop {
                if let Some(set) = Self::try_draft(&edits, &seen, &mut failures, &context) {
                    break set;
                }
            };
            let mut review = Review::of(set.drafts.values().map(Draft::for_review));
            review.remarks.extend(set.remark_on_failures());
            (set, review)
        }
    }

    /// Returns `None` if a call has failed after some of its edits were made. That call is then
    /// among the `failures`, so the next try leaves all of it out.
    fn try_draft<'a>(
        edits: &'a [JudgedEdit],
        seen: &Seen,
        failures: &mut HashMap<&'a str, Output>,
        context: &Context,
    ) -> Option<Self> {
        let mut set = Self::default();
        let mut last_made = None;
        for JudgedEdit { call_id, clearance, edit } in edits {
            if context.cancel.is_cancelled() {
                break;
            }
            let place = match (failures.get(&**call_id), clearance) {
                (Some(output), _) | (_, Clearance::Denied { output, .. }) => Err(output.clone()),
                _ => set.add(&**edit, seen, context).map_err(|error| Output::error(&error)),
            };
            match &place {
                Ok(_) => last_made = Some(call_id),
                Err(output) => {
                    failures.insert(call_id, output.clone());
                    if last_made == Some(call_id) {
                        return None;
                    }
                }
            }
            let decided_by = match clearance {
                Clearance::Denied { by, .. } | Clearance::Granted { by } => Some(by.clone()),
                Clearance::NeedsApproval(_) => None,
            };
            set.parts.push(Part { decided_by, place });
        }
        Some(set)
    }

    /// A file whose new place has been refused stays in its old one.
    pub fn keep_what_has_not_moved(&self, review: &mut Review) {
        for [from, to] in &self.moves {
            if review.file(to).is_some_and(|file| !file.accepts_any()) {
                let old = review.files.iter_mut().filter(|file| file.location == *from);
                for hunk in old.flat_map(|file| &mut file.hunks) {
                    hunk.decide(false);
                }
            }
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
            let held_back = review
                .file(&draft.location)
                .filter(|file| file.accepts_any() && !applied.has_written(file, &context.project));
            let held_back = held_back.map(|file| {
                anyhow!("{} was left as it is, since another file failed", file.location.shown)
            });
            let failure = failure.map(|(_, error)| error).or(held_back.as_ref());
            let mut results = results(draft, review, failure, context)?;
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
        seen: &Seen,
        context: &Context,
    ) -> Result<(usize, usize)> {
        ensure!(!edit.path().ends_with('/'), "{} names a folder", edit.path());
        let at = self.open(context.project.locate(edit.path()), seen, context)?;
        let mut origin = None;
        if let FileFate::MovedFrom(from) = edit.fate() {
            let from = self.open(from.clone(), seen, context)?;
            self.moves.push([from, at].map(|it| self.drafts[it].location.clone()));
            origin = Some(self.drafts[from].as_origin());
        }
        Ok((at, self.drafts[at].apply(edit, origin, &context.secrets)?))
    }

    /// Returns the place of the file's draft.
    fn open(&mut self, location: Location, seen: &Seen, context: &Context) -> Result<usize> {
        let entry = self.drafts.entry(location.path.clone());
        let at = entry.index();
        if let Entry::Vacant(entry) = entry {
            context.look_at(&location.path);
            let view = seen.get(&location.path).cloned();
            entry.insert(Draft::open(location, view, &context.project)?);
        }
        Ok(at)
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
        let is_written = matches!(verdict.outcome, Outcome::Ok | Outcome::PartlyApplied);
        Output { wrote: if is_written { vec![wrote] } else { Vec::new() }, ..verdict }
    };
    let mut results: Vec<Output> = draft.shares(file).into_iter().map(result).collect();
    let last = results.last_mut()?;
    last.content.text += &report.details(&review.comments, failure.is_none());
    // If less was written than the model proposed, this makes it read before its next `write`.
    if failure.is_none() && file.accepts_any() {
        last.seen.extend(draft.seen(&context.project));
    }
    Some(results)
}
