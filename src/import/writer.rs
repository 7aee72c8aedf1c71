//! Turns the events of one transcript into the records of one log.

use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;
use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::ImportRequest;
use super::claims::{Claim, Claims};
use super::draft::{Draft, id_from};
use super::misses::Misses;
use crate::config::ModelName;
use crate::foreign::transcripts::{self, Event, ForeignCall, Role, Said};
use crate::log::{
    Body, CallEnd, CallPurpose, Compaction, CompactionStage, ImportOrigin, MissCause, Outcome,
    Record, ToolEnd, Topic, Totals, TurnEnd,
};
use crate::message::{Content, Stop, ToolCall, Usage, tool_calls, weight_of_reply};
use crate::pricing;
use crate::project::WorkTree;
use crate::provider::{Metering, Profile};
use crate::text::excerpt;

const UNKNOWN_MODEL: &str = "unknown";
const LONGEST_SUMMARY: usize = 170;

/// What every transcript of an import is written with.
pub struct Tools<'a> {
    pub request: &'a ImportRequest<'a>,
    pub drafts: PathBuf,
}

pub struct RecordWriter<'a> {
    request: &'a ImportRequest<'a>,
    claims: &'a mut Claims,
    draft: Draft,
    parent: Option<&'a mut Draft>,
    log: Rc<str>,
    origin: ImportOrigin,
    work_tree: &'a WorkTree,
    now: DateTime<Utc>,
    events: u64,
    calls: u64,
    /// The log's latest header names this session. A fork's starts with the one that it has copied.
    owner: Option<String>,
    /// These wait for the next call, which tells whose they are and what the turn's model is.
    held: Vec<Record>,
    turn: Option<Turn>,
    /// This is the latest model, and how long its provider caches.
    model: (ModelName, Option<u32>),
    unanswered: Vec<ToolCall>,
    prompts: Vec<Uuid>,
    history_bytes: usize,
    misses: Misses,
}

struct Turn {
    id: Uuid,
    started: DateTime<Utc>,
    totals: Totals,
    stop: Option<Stop>,
}

impl<'a> RecordWriter<'a> {
    pub fn new(
        tools: &'a Tools,
        claims: &'a mut Claims,
        draft: Draft,
        parent: Option<&'a mut Draft>,
        origin: ImportOrigin,
        work_tree: &'a WorkTree,
    ) -> Self {
        Self {
            request: tools.request,
            log: (*draft.id).into(),
            now: draft.last_time,
            model: (origin.source.model(UNKNOWN_MODEL), None),
            events: 0,
            calls: 0,
            owner: None,
            held: Vec::new(),
            turn: None,
            unanswered: Vec::new(),
            prompts: Vec::new(),
            history_bytes: 0,
            misses: Misses::default(),
            claims,
            draft,
            parent,
            origin,
            work_tree,
        }
    }

    pub fn take(&mut self, at: DateTime<Utc>, event: Event) -> Result<()> {
        self.events += 1;
        if let Event::Prompt { key, .. } = &event {
            if !key.is_empty() && self.prompts.contains(&self.id_of(key)) {
                return Ok(());
            }
            self.end_turn()?;
        }
        self.now = at;
        match event {
            Event::Prompt { key, said } => {
                let id = if key.is_empty() { self.own_id("prompt") } else { self.id_of(&key) };
                self.prompts.push(id);
                self.start_turn();
                let content = self.content(said);
                self.add(id, Body::User(content.into()))
            }
            Event::Note(text) if text.trim().is_empty() => Ok(()),
            Event::Note(text) => {
                self.add(self.own_id("note"), Body::Note { topic: Topic::Imported, text })
            }
            Event::Call(call) => self.take_call(*call),
            Event::Result { call_id, said, is_error } => self.take_result(&call_id, said, is_error),
            Event::Compaction { summary, carried, first_kept_key } => {
                self.misses.cut_by = Some(MissCause::Compaction);
                match summary {
                    Some(summary) => self.compact(summary, &carried, first_kept_key),
                    None => Ok(()),
                }
            }
            Event::Rewind { prompts } => {
                let gone = self.prompts.split_off(self.prompts.len().saturating_sub(prompts));
                let Some(&to) = gone.first() else { return Ok(()) };
                self.misses.cut_by = Some(MissCause::Rewind);
                self.end_turn()?;
                self.add(self.own_id("rewind"), Body::Rewind { to })
            }
            Event::Title(text) if text.trim().is_empty() => Ok(()),
            Event::Title(text) => self.add(self.own_id("title"), Body::Title { text }),
        }
    }

    pub fn finish(mut self) -> Result<Draft> {
        self.end_turn()?;
        self.release(&self.log.clone())?;
        self.draft.close()?;
        Ok(self.draft)
    }

    fn take_call(&mut self, mut call: ForeignCall) -> Result<()> {
        let (provider, wire) = transcripts::reader(self.origin.source).maker();
        let id = self.id_of(&call.key);
        let metering = Metering::of(call.usage.take(), wire);
        let is_own_part = self.owner.as_deref() == Some(&self.log);
        let mut original = None;
        for key in call.other_keys.iter().filter(|_| !is_own_part) {
            original = original.or(self.claims.other_owner(self.id_of(key), &self.log)?);
        }
        let claim = original.map_or_else(
            || self.claims.claim(id, &self.log, metering.usage),
            |it| Ok(Claim::CopyFrom(it)),
        )?;
        let (owner, usage): (Rc<str>, Usage) = match claim {
            Claim::Own(usage) => (self.log.clone(), usage),
            Claim::CopyFrom(owner) if !is_own_part => (owner.into(), metering.usage),
            Claim::CopyFrom(_) | Claim::Repeat => return Ok(()),
        };
        let id_of_model = if call.model.is_empty() { UNKNOWN_MODEL } else { &call.model };
        let asked = ModelName { provider: provider.into(), id: id_of_model.into() };
        if self.model.0.id != asked.id {
            let lifetime =
                Profile::of(&asked, self.request.config).ok().and_then(|it| it.usual_cache_seconds);
            self.model = (self.origin.source.model(&asked.id), lifetime);
        }
        self.calls += 1;
        let modes = &metering.modes;
        let priced = pricing::CallToBill {
            asked: &asked,
            served: None,
            sent_at: self.now,
            usage,
            modes,
            provider_cost: None,
        };
        let uses_tools = tool_calls(&call.blocks).next().is_some();
        let mut end = CallEnd {
            n: self.calls,
            sent_at: self.now,
            model: self.model.0.clone(),
            wire,
            served_model: None,
            outcome: Outcome::Ok,
            stop: call.stop.or(Some(if uses_tools { Stop::ToolUse } else { Stop::EndTurn })),
            content: call.blocks.into(),
            usage,
            bill: self.request.prices.bill(&priced),
            raw_usage: metering.raw,
            purpose: match call.role {
                Role::Reply => CallPurpose::Reply,
                Role::Summary => CallPurpose::Summary,
                Role::Aside => CallPurpose::Aside,
            },
            miss: None,
            first_token_ms: None,
            duration_ms: None,
        };
        // A turn is booked for one session, so one that a fork goes on with starts again.
        if self.owner.as_deref() != Some(&owner)
            && self.turn.as_ref().is_some_and(|it| it.totals.calls > 0)
        {
            self.end_turn()?;
        }
        if self.turn.is_none() {
            self.start_turn();
        }
        if end.purpose == CallPurpose::Reply {
            end.miss = self.misses.take(&end, call.effort, call.cache_seconds.or(self.model.1));
            self.unanswered = tool_calls(&end.content).cloned().collect();
            self.history_bytes += weight_of_reply(&end.content);
            if let Some(turn) = &mut self.turn {
                turn.stop = end.stop;
            }
        }
        self.release(&owner)?;
        if let Some(parent) = self.parent.as_mut().filter(|_| owner == self.log) {
            parent.mirror(id, Body::subagent_call(&self.log, &end))?;
        }
        self.add(id, Body::CallEnd(end.into()))
    }

    fn take_result(&mut self, call_id: &str, said: Said, is_error: bool) -> Result<()> {
        let Some(at) = self.unanswered.iter().position(|call| call.id == call_id) else {
            return Ok(());
        };
        let ToolCall { id, name, .. } = self.unanswered.remove(at);
        let result = self.content(said);
        let first_line = result.text.trim_start().lines().next().unwrap_or_default();
        let summary = excerpt(&self.request.secrets.mask(first_line), LONGEST_SUMMARY);
        let end = ToolEnd {
            call_id: id,
            name,
            outcome: if is_error { Outcome::Error(summary.clone()) } else { Outcome::Ok },
            decided_by: None,
            result: result.into(),
            summary,
            seen: None,
            wrote: None,
            also_seen: Vec::new(),
            also_wrote: Vec::new(),
            job: None,
            duration_ms: None,
        };
        self.add(id_from(&[&self.log, &self.calls.to_string(), call_id]), Body::ToolEnd(end.into()))
    }

    fn compact(
        &mut self,
        summary: String,
        prompts: &[String],
        first_kept: Option<String>,
    ) -> Result<()> {
        let carried = (!prompts.is_empty()).then(|| {
            format!("\n\n<note>The user's earlier prompts:\n{}</note>", prompts.join("\n\n"))
        });
        let bytes_after = summary.len() + carried.as_ref().map_or(0, String::len);
        let compaction = Compaction {
            keeps_ends: true,
            stage: CompactionStage::Summarize,
            first_kept: first_kept.map(|key| self.id_of(&key)),
            summary: Some(summary),
            carried,
            bytes_before: std::mem::replace(&mut self.history_bytes, bytes_after),
            bytes_after,
            prefix: None,
            totals: self.draft.totals,
        };
        self.add(self.own_id("compaction"), Body::Compaction(compaction.into()))
    }

    fn content(&mut self, Said { mut text, images }: Said) -> Content {
        let attachments = (!images.is_empty()).then(|| self.request.project.attachments());
        let stored = attachments
            .iter()
            .flat_map(|it| images.iter().map(|bytes| it.store("an image", bytes)));
        let images = stored
            .filter_map(|it| it.map_err(|why| text += &format!("\n[left out: {why}]")).ok())
            .collect();
        self.history_bytes += text.len();
        Content { images, ..Content::text(text) }
    }

    fn start_turn(&mut self) {
        let id =
            id_from(&[&self.log, "turn", &self.calls.to_string(), &self.prompts.len().to_string()]);
        self.turn = Some(Turn { id, started: self.now, totals: Totals::default(), stop: None });
        let body = Body::TurnStart {
            model: self.model.0.clone(),
            work_tree: self.work_tree.clone(),
            limits: Default::default(),
        };
        self.held.push(Record { id, ts: self.now, turn: Some(id), body });
    }

    fn end_turn(&mut self) -> Result<()> {
        let Some(Turn { id, started, totals, stop }) = self.turn else { return Ok(()) };
        let is_finished = stop.is_some_and(|stop| stop != Stop::ToolUse);
        let end = TurnEnd {
            explanation: None,
            is_followed: false,
            outcome: if is_finished || self.unanswered.is_empty() {
                Outcome::Ok
            } else {
                Outcome::Aborted
            },
            stop: stop.filter(|_| is_finished),
            calls: totals.calls,
            tool_calls: totals.tool_calls,
            tool_errors: totals.tool_errors,
            denied_calls: 0,
            cost_usd: totals.cost.filter(|_| totals.unpriced_calls == 0),
            text: None,
            duration_ms: (self.now - started).num_milliseconds().try_into().ok(),
        };
        self.add(id_from(&[&id.to_string(), "end"]), Body::TurnEnd(end))?;
        self.turn = None;
        self.unanswered.clear();
        Ok(())
    }

    fn add(&mut self, id: Uuid, body: Body) -> Result<()> {
        if let Some(turn) = &mut self.turn {
            turn.totals.add(&body);
        }
        let record =
            Record { id, ts: self.now, turn: self.turn.as_ref().map(|turn| turn.id), body };
        if self.owner.is_some() && self.held.is_empty() {
            return self.draft.append(record);
        }
        self.held.push(record);
        Ok(())
    }

    /// Writes what has been held, under a header for `owner`.
    fn release(&mut self, owner: &str) -> Result<()> {
        if self.owner.as_deref() != Some(owner) {
            self.owner = Some(owner.into());
            let id = id_from(&[owner]);
            let is_copy = *owner != *self.log;
            let mut body = Body::header(owner, self.work_tree, None);
            if let Body::Session { origin, .. } = &mut body {
                *origin = Some(ImportOrigin { is_copy, ..self.origin.clone() }.into());
            }
            let ts = self.held.first().map_or(self.now, |record| record.ts);
            self.draft.append(Record { id, ts, turn: None, body })?;
        }
        for mut record in std::mem::take(&mut self.held) {
            if let Body::TurnStart { model, .. } = &mut record.body {
                model.clone_from(&self.model.0);
            }
            self.draft.append(record)?;
        }
        Ok(())
    }

    /// This is the same in every log that has the prompt or the call.
    fn id_of(&self, key: &str) -> Uuid {
        id_from(&[self.origin.source.title(), key])
    }

    fn own_id(&self, kind: &str) -> Uuid {
        id_from(&[&self.log, kind, &self.events.to_string()])
    }
}
