//! The one way in which anything is recorded: the log first, then the state, the bus and the
//! ledger.

use std::sync::Arc;

use anyhow::Result;
use chrono::Utc;

use super::live::Live;
use super::shared::Shared;
use super::workplace::Workplace;
use crate::checkpoints::Checkpoint;
use crate::config::Limits;
use crate::history::Shortcut;
use crate::log::{
    Body, CallEnd, ChangeCause, Changes, Excerpt, FORMAT, Log, ModelChoice, OpenCall, Outcome,
    Record, Replay, ShellLine, ToolEnd, Topic, TurnEnd, read, request, secrets_in,
};
use crate::message::{Content, ToolCall, visible_text};
use crate::output::Output;
use crate::project::{Project, Task};
use crate::protocol::EventKind;
use crate::provider::{ModelRequest, Shape};
use crate::secrets::{Author, KeyHashes};
use crate::text::excerpt;

const LONGEST_SUMMARY: usize = 170;

pub struct Journal {
    pub state: Replay,
    log: Log,
    shortcut: Shortcut,
    shared: Arc<Shared>,
    project: Project,
    task: Option<Task>,
    limits: Limits,
    live: Live,
    /// The history was last searched for secrets when this many were known, and has only grown
    /// since.
    searched_with: Option<usize>,
}

impl Journal {
    pub fn new(log: Log, shared: &Arc<Shared>, workplace: &Workplace, live: &Live) -> Self {
        let project = workplace.project.clone();
        Self {
            state: Replay::default(),
            shortcut: Shortcut::new(&project, &log.path),
            log,
            shared: shared.clone(),
            project,
            task: workplace.task.clone(),
            limits: workplace.limits.clone(),
            live: live.clone(),
            searched_with: None,
        }
    }

    /// Rebuilds the state from the log, if the session has one yet.
    pub fn replay(&mut self) -> Result<()> {
        let loaded = self.log.is_stored().then(|| self.shortcut.replay()).transpose()?;
        let (state, length) = loaded.unwrap_or_default();
        self.state = state;
        let totals = self.state.totals_with_subagents;
        let timeline = self.state.timeline.clone().into();
        self.live.publisher().publish(EventKind::Replayed { totals, timeline });
        if let Some(warning) = &self.shortcut.warning {
            self.live.warn(warning);
        }
        if let Some(name) = request::lost_image(&self.state, &self.project.attachments()) {
            self.live.warn(format!(
                "the image {name} is no longer stored, so the model is told that instead"
            ));
        }
        if length > 0 {
            self.project.prepare_store()?;
            self.shared.books.catch_up(
                &self.log.id,
                &self.log.path,
                length,
                self.state.totals.calls,
            );
        }
        Ok(())
    }

    pub fn close_what_a_crash_left(&mut self) -> Result<()> {
        let subagents = self.state.turn.as_ref().map(|turn| turn.subagents.clone());
        for (id, reported) in subagents.into_iter().flatten() {
            // A subagent's log may have calls that this one had yet to hear of, or may not be there
            // at all.
            let log = self.project.log_of(&id);
            let mut records = read(&log).map(|log| log.records).unwrap_or_default();
            let mut open_call = OpenCall::default();
            for record in records.iter() {
                open_call.apply(record);
            }
            // Nobody resumes a subagent, so its last call is ended here, unless it is still at
            // work.
            if let Some(ending) = open_call.ending()
                && let Ok((mut log, _)) = Log::open(&log)
            {
                log.append(&ending)?;
                records.push(ending.into());
            }
            let mut calls = Vec::new();
            for record in &records {
                if let Body::CallEnd(call) = &record.body {
                    calls.push(Body::subagent_call(&id, call));
                }
            }
            let length = log.metadata().map_or(0, |file| file.len());
            self.shared.books.catch_up(&id, &log, length, calls.len() as u64);
            for call in calls.into_iter().skip(reported) {
                self.record(call)?;
            }
        }
        self.end_turn(Outcome::Interrupted)
    }

    /// Masks whatever the history took in before it was known for a secret. Every call does this
    /// first.
    pub fn mask_history(&mut self) -> Result<()> {
        // A secret that is met in one place is then known in the others.
        while self.searched_with != Some(self.shared.secrets.count()) {
            self.searched_with = Some(self.shared.secrets.count());
            let texts = secrets_in(&self.state.history.messages(), &self.shared.secrets);
            if !texts.is_empty() {
                self.record(Body::Masked { texts })?;
                self.live.tell("a secret in the earlier conversation is masked from here on");
            }
        }
        Ok(())
    }

    /// Gathers the request that comes next, and lends it to `work`.
    pub fn with_request<T>(
        &self,
        shape: &Shape,
        excerpt: Option<&Excerpt>,
        work: impl FnOnce(&ModelRequest) -> T,
    ) -> T {
        request::with(&self.state, shape, excerpt, &self.project.attachments(), work)
    }

    pub fn record(&mut self, body: Body) -> Result<Arc<Record>> {
        if self.state.format != Some(FORMAT) && body.format().is_none() {
            self.project.prepare_store()?;
            self.record(match self.state.format {
                None => Body::header(&self.log.id, &self.project.work_tree, self.task.as_ref()),
                Some(_) => Body::continued(&self.project.work_tree),
            })?;
        }
        let body = body.masked(&self.shared.secrets)?;
        let mut record = Record::new(self.state.turn.as_ref().map(|turn| turn.id), body);
        if matches!(record.body, Body::TurnStart { .. }) {
            record.turn = Some(record.id);
        }
        let record = Arc::new(record);
        let log_length = self.log.append(&record)?;
        if self.state.has_forgotten_for(&record.body) {
            (self.state, _) = Replay::load(&self.log.path)?;
        } else {
            self.state.apply_and_forget(&record);
        }
        if matches!(
            record.body,
            Body::Compaction(_) | Body::CompactionUndone | Body::Rewind { .. } | Body::User(_)
        ) && (self.state.history.has_masks() || !matches!(record.body, Body::User(_)))
        {
            // Texts have been cut, joined or brought back, and a mask holds for one exact text.
            self.searched_with = None;
        }
        if matches!(record.body, Body::Compaction(_)) {
            self.shortcut.keep(&self.state, log_length);
        }
        self.live.publisher().record(record.clone(), log_length);
        self.shared.books.book(&self.log.id, &record, log_length);
        Ok(record)
    }

    /// Logs the prefix and the model if they are new to the log, and then the start of a turn.
    pub fn start_turn(&mut self, choice: ModelChoice) -> Result<()> {
        let prefix = self.shared.secrets.mask_fields(self.live.prefix(), Author::Other)?;
        if self.state.prefix.as_ref() != Some(&prefix) {
            self.record(Body::Prefix(prefix))?;
        }
        let model = choice.model.clone();
        self.log_model(choice)?;
        // Without this, an export only fails to know keys that have since been replaced.
        KeyHashes::remember(&self.shared.settings.home, &self.shared.secrets).ok();
        // An open log reports its own failure to be written.
        self.project.prepare_store().ok();
        let work_tree = self.project.work_tree.clone();
        self.record(Body::TurnStart { model, work_tree, limits: self.limits.clone() })?;
        Ok(())
    }

    pub fn log_model(&mut self, choice: ModelChoice) -> Result<()> {
        if self.state.choice.as_ref() != Some(&choice) {
            self.record(Body::Model(choice))?;
        }
        Ok(())
    }

    /// A session that has not been used has no log yet, and choosing a model does not give it one.
    pub fn log_model_if_started(&mut self, choice: ModelChoice) -> Result<()> {
        if self.state.format.is_some() { self.log_model(choice) } else { Ok(()) }
    }

    pub fn tell_model(&mut self, topic: Topic, text: String) -> Result<()> {
        self.record(Body::Note { topic, text })?;
        Ok(())
    }

    /// Tells the model something, unless that is what it was last told on the topic.
    pub fn keep_model_told(&mut self, topic: Topic, text: String) -> Result<()> {
        if self.state.notes.get(&topic) == Some(&self.shared.secrets.mask(&text)) {
            return Ok(());
        }
        self.tell_model(topic, text)
    }

    /// Returns the call as it was recorded, with any key in it masked.
    pub fn end_call(&mut self, call: CallEnd) -> Result<Arc<CallEnd>> {
        let call = Arc::new(call);
        Ok(match &self.record(Body::CallEnd(call.clone()))?.body {
            Body::CallEnd(recorded) => recorded.clone(),
            _ => call,
        })
    }

    pub fn end_tool(
        &mut self,
        call: &ToolCall,
        output: Output,
        decided_by: Option<String>,
    ) -> Result<()> {
        let started = self
            .state
            .running_tools
            .get(&call.id)
            .filter(|_| output.outcome != Outcome::Interrupted);
        let duration_ms =
            started.and_then(|&started| (Utc::now() - started).num_milliseconds().try_into().ok());
        let summary = output.summary();
        let job = output.job();
        let Output { outcome, mut content, footnotes, seen, wrote, .. } = output;
        for footnote in footnotes {
            if !content.text.ends_with('\n') {
                content.text.push('\n');
            }
            content.text += &format!("[{footnote}]");
        }
        let brief = |text: &str| excerpt(&self.shared.secrets.mask(text), LONGEST_SUMMARY);
        let summary = brief(&summary);
        let outcome =
            if let Outcome::Error(why) = outcome { Outcome::Error(brief(&why)) } else { outcome };
        let call_id = call.id.clone();
        let name = call.name.clone();
        let result = content.into();
        let mut seen = seen.into_iter();
        let mut wrote = wrote.into_iter();
        let end = ToolEnd {
            call_id,
            name,
            outcome,
            decided_by,
            result,
            summary,
            seen: seen.next().map(Box::new),
            wrote: wrote.next().map(Box::new),
            also_seen: seen.collect(),
            also_wrote: wrote.collect(),
            job,
            duration_ms,
        };
        self.record(Body::ToolEnd(end.into())).map(drop)
    }

    /// Every way out of a turn comes through here, so that each call has its result.
    pub fn end_turn(&mut self, outcome: Outcome) -> Result<()> {
        if let Some((sent_at, start)) = self.state.call_open_since.zip(self.state.last_call.clone())
        {
            self.end_call(CallEnd::interrupted(&start, sent_at))?;
        }
        if let Some(command) = self.state.running_line.clone() {
            let text =
                "crab was interrupted while this ran. It may have taken effect in part or in full.";
            let outcome = Outcome::Interrupted;
            let result = Content::text(text).into();
            self.record(Body::Shell(
                ShellLine {
                    command,
                    summary: outcome.to_string(),
                    outcome,
                    result,
                    is_inline: false,
                }
                .into(),
            ))?;
        }
        while let Some(call) = self.state.history.unanswered.front().cloned() {
            let (outcome, cause) = match outcome {
                Outcome::Aborted => (Outcome::Aborted, "The user aborted the turn"),
                _ => (Outcome::Interrupted, "crab was interrupted"),
            };
            if outcome == Outcome::Interrupted
                && self.state.running_tools.contains_key(&call.id)
                && call.runs_a_program()
            {
                let gap = Checkpoint::gap("crab was interrupted while it ran");
                self.record(Body::Changes(
                    Changes::new(ChangeCause::Tool, gap, &self.project).into(),
                ))?;
            }
            let effect = if self.state.running_tools.contains_key(&call.id) {
                "while this ran. It may have taken effect in part or in full."
            } else {
                "before this ran."
            };
            self.end_tool(&call, Output::stopped(outcome, format!("{cause} {effect}")), None)?;
        }
        let Some(turn) = &self.state.turn else { return Ok(()) };
        let elapsed = (Utc::now() - turn.started).num_milliseconds().try_into().ok();
        let reply = turn.last_reply.as_ref().filter(|_| outcome == Outcome::Ok);
        let all = turn.totals_with_subagents;
        self.record(Body::TurnEnd(TurnEnd {
            stop: reply.and_then(|reply| reply.stop),
            explanation: reply.and_then(|reply| reply.stop_explanation()),
            text: reply.map(|reply| visible_text(&reply.content)),
            cost_usd: (all.unpriced_calls == 0).then(|| all.cost.unwrap_or_default()),
            is_followed: self.live.has_queue(),
            denied_calls: turn.denied_calls,
            calls: turn.totals.calls,
            tool_calls: turn.totals.tool_calls,
            tool_errors: turn.totals.tool_errors,
            duration_ms: elapsed.filter(|_| outcome != Outcome::Interrupted),
            outcome,
        }))?;
        Ok(self.log.sync()?)
    }
}
