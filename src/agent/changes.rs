//! Gathers a run of edits into one change set, has it reviewed, and writes what is accepted.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use indexmap::map::Entry;

use super::approval::{BY_USER, Clearance};
use super::draft::Draft;
use super::review_report::Report;
use super::{Agent, Purpose};
use crate::config::Secrets;
use crate::gate::Access;
use crate::message::ToolCall;
use crate::session::View;
use crate::tools::{Change, Invocation, Output};
use crate::workspace::{FileReview, Location, Review};

/// A call that the gate has let through, with the model's view of its file.
struct Cleared {
    tool: Box<dyn Change>,
    location: Location,
    view: Option<View>,
}

/// A call's draft and its number there, or the reason that it proposes nothing.
type Part = Result<(usize, usize), Output>;

#[derive(Default)]
struct Drafts(IndexMap<PathBuf, Draft>);

impl Drafts {
    fn add(
        &mut self,
        Cleared { tool, location, view }: Cleared,
        secrets: &Secrets,
    ) -> Result<(usize, usize)> {
        ensure!(!tool.path().ends_with('/'), "{} names a folder", tool.path());
        let entry = self.0.entry(location.path.clone());
        let at = entry.index();
        let draft = match entry {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Draft::open(location, view)?),
        };
        Ok((at, draft.apply(&*tool, secrets)?))
    }

    fn review(&self) -> Review {
        Review::of(self.0.values().map(|draft| {
            FileReview::new(draft.location.clone(), draft.on_disk.clone(), draft.text.clone())
        }))
    }
}

impl Agent {
    pub(super) async fn change_files(&mut self) -> Result<()> {
        // With each call goes who decided on it, which is nobody yet if it needs a review.
        let (mut calls, mut cleared) = (Vec::<(ToolCall, Option<String>)>::new(), Vec::new());
        for call in &self.journal.state.history.unanswered {
            let Ok(Invocation::Change(tool)) = Invocation::parse(call) else { break };
            let location = self.project.locate(tool.path());
            let view = self.journal.state.views.of(&self.project, &location.path).cloned();
            let (by, outcome) = match self.judge(Access::Edit(tool.path())) {
                Err(denial) => (Some(denial.by), Err(*denial.output)),
                Ok(Clearance::Granted { by }) => (Some(by), Ok(Cleared { tool, location, view })),
                Ok(Clearance::NeedsApproval(_)) => (None, Ok(Cleared { tool, location, view })),
            };
            calls.push((call.clone(), by));
            cleared.push(outcome);
        }
        let (secrets, cancel) = (self.journal.secrets.clone(), self.cancel.clone());
        let drafting = tokio::task::spawn_blocking(move || {
            let mut drafts = Drafts::default();
            let wanted = cleared.into_iter().take_while(|_| !cancel.is_cancelled());
            let parts: Vec<Part> = wanted
                .map(|call| drafts.add(call?, &secrets).map_err(|error| Output::error(&error)))
                .collect();
            (drafts.review(), drafts, parts)
        });
        let drafted = self.cancel.run_until_cancelled(drafting).await;
        let Some(drafted) = drafted.filter(|_| !self.cancel.is_cancelled()) else { return Ok(()) };
        let (mut review, drafts, parts) = drafted?;

        let needs_review =
            calls.iter().zip(&parts).any(|((_, by), part)| by.is_none() && part.is_ok());
        if needs_review && !review.files.is_empty() {
            let Some(reviewed) = self.ask_review(Purpose::Proposal, review).await? else {
                return Ok(());
            };
            review = reviewed;
            let reviewed = calls.iter_mut().zip(&parts).filter(|(_, part)| part.is_ok());
            reviewed.for_each(|((_, by), _)| *by = Some(BY_USER.into()));
        } else {
            review.decide_rest(true);
        }

        let files: Vec<_> = drafts.0.values().map(|draft| review.file(&draft.location)).collect();
        for ((call, _), part) in calls.iter().zip(&parts) {
            if part.as_ref().is_ok_and(|&(at, _)| files[at].is_some_and(FileReview::accepts_any)) {
                self.journal.start_tool(call)?;
            }
        }
        let (written, coverage) = self.write_proposal(&review).await?;
        let results = |(draft, file): (&Draft, Option<&FileReview>)| {
            let failure = written.failures.iter().find(|(at, _)| *at == draft.location);
            let mut results = self.results(draft, file?, &review, failure.map(|(_, error)| error));
            results.iter_mut().for_each(|output| coverage.mark(output));
            Some(results)
        };
        let results: Vec<_> = drafts.0.values().zip(files).map(results).collect();
        for ((call, by), part) in calls.into_iter().zip(parts) {
            let output = part.map(|(at, number)| match &results[at] {
                Some(results) => results[number].clone(),
                None => Output::ok(
                    format!("{} is unchanged.", drafts.0[at].location.shown),
                    "no change",
                ),
            });
            self.journal.end_tool(&call, output.unwrap_or_else(|output| output), by)?;
        }
        Ok(())
    }

    /// A result for each of a file's calls. The details of its review go with the last.
    fn results(
        &self,
        draft: &Draft,
        file: &FileReview,
        review: &Review,
        failure: Option<&anyhow::Error>,
    ) -> Vec<Output> {
        let report = Report { file, secrets: &self.journal.secrets };
        let result = |share| failure.map_or_else(|| report.verdict(&share), Output::error);
        let mut results: Vec<Output> = draft.shares(file).into_iter().map(result).collect();
        if let Some(last) = results.last_mut() {
            last.content.text += &report.details(&review.comments, failure.is_none());
            // If less was written than the model proposed, this makes it read before its next `write`.
            last.seen =
                draft.seen(&self.project).filter(|_| failure.is_none() && file.accepts_any());
        }
        results
    }
}
