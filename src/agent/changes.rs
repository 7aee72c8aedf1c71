//! Gathers a run of edits into one change set, has it reviewed, and writes what is accepted.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::approval::{BY_USER, Clearance};
use super::{Agent, Purpose, review_report};
use crate::gate::Access;
use crate::message::{ToolCall, sha256};
use crate::session::{Cause, Seen};
use crate::tools::{Change, Invocation, Output};
use crate::workspace::{FileReview, Hunk, Location, Review, Text, Version, diff};

/// One file, as each call in turn would leave it.
struct Draft {
    location: Location,
    on_disk: Version,
    versions: Vec<Arc<Text>>,
    /// A call has replaced all of it, so the model knows all that it would hold.
    is_rewritten: bool,
}

/// A call's draft and its version there, or the reason that it proposes nothing.
type Part = Result<(usize, usize), Output>;

impl Agent {
    pub(super) async fn change_files(&mut self) -> Result<()> {
        let (mut drafts, mut calls, mut needs_review) =
            (Vec::new(), Vec::<(ToolCall, Part, Option<String>)>::new(), false);
        for call in &self.journal.state.history.unanswered {
            let Ok(Invocation::Change(tool)) = Invocation::parse(call) else { break };
            let at = self.project.locate(tool.path());
            let (part, by) = match self.judge(Access::Edit(tool.path())) {
                Err(denial) => (Err(*denial.output), Some(denial.by)),
                Ok(clearance) => {
                    let part = self
                        .propose(&*tool, at, &mut drafts)
                        .map_err(|error| Output::error(&error));
                    needs_review |=
                        part.is_ok() && matches!(clearance, Clearance::NeedsApproval(_));
                    (part, if let Clearance::Granted { by } = clearance { Some(by) } else { None })
                }
            };
            calls.push((call.clone(), part, by));
        }
        let mut review = Review::of(drafts.iter().map(|draft| {
            FileReview::new(
                draft.location.clone(),
                draft.on_disk.clone(),
                draft.versions.last().cloned(),
            )
        }));

        if needs_review && !review.files.is_empty() {
            let Some(reviewed) = self.ask_review(Purpose::Proposal, review).await? else {
                return Ok(());
            };
            review = reviewed;
            calls
                .iter_mut()
                .filter(|(_, part, _)| part.is_ok())
                .for_each(|(.., by)| *by = Some(BY_USER.into()));
        } else {
            review.decide_rest(true);
        }

        let is_written = |part: &Part| {
            part.as_ref().is_ok_and(|&(at, _)| {
                review.file(&drafts[at].location).is_some_and(FileReview::accepts_any)
            })
        };
        for (call, ..) in calls.iter().filter(|(_, part, _)| is_written(part)) {
            self.journal.start_tool(call)?;
        }
        let failures = self.write_files(&review, Cause::Tool).await?;
        for (call, part, by) in calls {
            let output = part.map(|(at, version)| {
                let failure =
                    failures.iter().find(|(location, _)| *location == drafts[at].location);
                self.result(&drafts[at], version, &review, failure.map(|(_, error)| error))
            });
            self.journal.end_tool(&call, output.unwrap_or_else(|output| output), by)?;
        }
        Ok(())
    }

    fn propose(
        &self,
        tool: &dyn Change,
        location: Location,
        drafts: &mut Vec<Draft>,
    ) -> Result<(usize, usize)> {
        let name = location.shown.clone();
        ensure!(!tool.path().ends_with('/'), "{} names a folder", tool.path());
        let at = drafts.iter().position(|draft| draft.location == location).unwrap_or(drafts.len());
        let on_disk = match drafts.get(at) {
            Some(draft) => draft.on_disk.clone(),
            None => Text::read(&location.path).with_context(|| format!("cannot change {name}"))?,
        };
        ensure!(
            !tool.is_blind() || self.knows(&location, &on_disk),
            "{name} has changed since you last saw it; read it again before replacing it"
        );
        let current = drafts.get(at).and_then(|draft| draft.versions.last()).or(on_disk.as_ref());
        let version = Text::new(tool.rewrite(&location, current.map(|text| &*text.bytes))?);
        if at == drafts.len() {
            drafts.push(Draft { location, on_disk, versions: Vec::new(), is_rewritten: false });
        }
        drafts[at].is_rewritten |= tool.is_blind();
        drafts[at].versions.push(version);
        Ok((at, drafts[at].versions.len() - 1))
    }

    /// The details of a file's review go with its last call.
    fn result(
        &self,
        draft: &Draft,
        version: usize,
        review: &Review,
        failure: Option<&anyhow::Error>,
    ) -> Output {
        let (at, is_last) = (&draft.location, version + 1 == draft.versions.len());
        let Some(file) = review.file(at) else {
            return Output::ok(format!("{} is unchanged.", at.shown), "no change");
        };
        let (hunks, is_edited) = draft.share_of(version, file);
        let mut output =
            failure.map_or_else(|| review_report::verdict(file, &hunks, is_edited), Output::error);
        if is_last {
            output.content.text +=
                &review_report::details(file, &review.comments, failure.is_none());
        }
        // If less was written than the model proposed, this makes it read before its next `write`.
        if is_last
            && failure.is_none()
            && file.accepts_any()
            && (draft.is_rewritten || self.knows(at, &draft.on_disk))
        {
            output.seen = Some(Seen::of(&at.path, &draft.versions[version].bytes));
        }
        output
    }

    /// False if the model has seen the file, and it was different then.
    fn knows(&self, at: &Location, version: &Version) -> bool {
        let seen = self.journal.state.seen.get(&*at.path.to_string_lossy());
        seen.zip(version.as_ref()).is_none_or(|(seen, text)| *seen == sha256(&text.bytes))
    }
}

impl Draft {
    /// The hunks that one call had a part in, and whether the user's own editing touched it.
    fn share_of<'a>(&self, version: usize, file: &'a FileReview) -> (Vec<&'a Hunk>, bool) {
        let (all, is_edited) = (|| file.hunks.iter().collect(), file.before_editing.is_some());
        if self.versions.len() == 1
            || file.hunks.iter().all(|hunk| hunk.accepted == Some(true) && !is_edited)
        {
            return (all(), is_edited);
        }
        let earlier = version
            .checked_sub(1)
            .map_or(Text::of(&self.on_disk), |earlier| &self.versions[earlier]);
        let mut lines: Vec<_> = diff::blocks(earlier, &self.versions[version])
            .into_iter()
            .map(|block| block.new)
            .collect();
        let later: Vec<&Text> = self.versions[version..]
            .iter()
            .map(|text| &**text)
            .chain([Text::of(&file.after)])
            .collect();
        let mut by_user = Vec::new();
        for pair in later.windows(2) {
            by_user = diff::blocks(pair[0], pair[1]);
            lines.iter_mut().for_each(|lines| *lines = diff::carry(lines, &by_user));
        }
        let touches = |block: &diff::Block| {
            lines.iter().any(|lines| lines.start <= block.new.end && block.new.start <= lines.end)
        };
        let own: Vec<_> =
            file.hunks.iter().filter(|hunk| file.blocks_of(hunk).iter().any(touches)).collect();
        // With no hunk of its own, a later call overwrote it, unless the user took it out.
        let is_edited = is_edited && by_user.iter().any(touches);
        (if own.is_empty() && !is_edited { all() } else { own }, is_edited)
    }
}
