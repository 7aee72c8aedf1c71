//! The records of what is sent to the model, and of what comes back.

use std::ops::Range;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::miss::Miss;
use super::outcome::Outcome;
use super::totals::Totals;
use crate::config::{ModelName, Wire};
use crate::message::{Block, Stop, ToolSpec, Usage};
use crate::pricing::{Bill, Rates, Unpriced};
use crate::provider::Shape;
use crate::text::{excerpt, figures};

/// What comes before the history in every request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Prefix {
    pub system: Vec<PrefixPart>,
    pub tools: Vec<ToolSpec>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PrefixPart {
    pub source: String,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelChoice {
    pub model: ModelName,
    pub effort: Option<String>,
}

/// Written before the request is sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallStart {
    /// Counts every attempt in the session, from 1.
    pub n: u64,
    pub sha256: String,
    pub shape: Shape,
    #[serde(default)]
    pub purpose: CallPurpose,
    /// What it sends in place of the whole history.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excerpt: Option<Excerpt>,
}

/// Only a reply joins the history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CallPurpose {
    #[default]
    Reply,
    Summary,
    KeepWarm,
    CommitMessage,
    Search,
    /// Another agent made the call for something else than its conversation.
    Aside,
}

/// Some of the history's messages, by their places in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Excerpt {
    pub messages: Range<usize>,
    /// Cut down as far as they can be.
    pub is_shed: bool,
    /// User messages to put before and after them.
    pub before: Option<String>,
    pub after: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Compaction {
    pub stage: CompactionStage,
    /// The record from which the history stays word for word. With none, none of it does.
    pub first_kept: Option<Uuid>,
    pub summary: Option<String>,
    /// Goes with the summary: crab's standing notes, and the user's prompts as they were.
    pub carried: Option<String>,
    /// A result that is shed keeps its end too, and the name of its file. Before format 3 none did.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps_ends: bool,
    pub bytes_before: usize,
    pub bytes_after: usize,
    /// The `prefix` record in force and the session's totals, for a reader that starts here.
    pub prefix: Option<Uuid>,
    pub totals: Totals,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CompactionStage {
    Shed,
    Summarize,
}

/// Holds all that the ledger needs, so that a damaged `call_start` costs no row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallEnd {
    pub n: u64,
    pub sent_at: DateTime<Utc>,
    pub model: ModelName,
    pub wire: Wire,
    pub served_model: Option<String>,
    pub outcome: Outcome,
    pub stop: Option<Stop>,
    /// Part of the history only if the outcome is `ok`.
    pub content: Arc<[Block]>,
    pub usage: Usage,
    pub raw_usage: Value,
    pub bill: Bill,
    #[serde(default)]
    pub purpose: CallPurpose,
    #[serde(default)]
    pub miss: Option<Miss>,
    pub first_token_ms: Option<u64>,
    pub duration_ms: Option<u64>,
}

impl Prefix {
    pub fn system_text(&self) -> String {
        self.system.iter().map(|part| &*part.text).collect::<Vec<_>>().join("\n\n")
    }

    pub fn weight(&self) -> usize {
        self.system.iter().map(|part| part.text.len()).sum::<usize>() + self.tools_weight()
    }

    pub fn tools_weight(&self) -> usize {
        serde_json::to_string(&self.tools).map_or(0, |json| json.len())
    }

    /// Names the parts in which `other` differs.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let old = &self.system;
        let new = &other.system;
        let changed =
            old.iter().chain(new).filter(|part| !old.contains(part) || !new.contains(part));
        let mut names: Vec<String> = changed.map(|part| part.source.clone()).collect();
        let tools = self
            .tools
            .iter()
            .chain(&other.tools)
            .filter(|tool| !self.tools.contains(tool) || !other.tools.contains(tool));
        names.extend(tools.map(|tool| format!("the tool {}", tool.name)));
        names.sort();
        names.dedup();
        names
    }
}

impl Compaction {
    pub fn describe(&self) -> String {
        let what =
            if self.stage == CompactionStage::Shed { "shed old output" } else { "summarized" };
        format!(
            "compaction: {what}, {} → {}",
            figures::size(self.bytes_before as u64),
            figures::size(self.bytes_after as u64)
        )
    }
}

impl CallEnd {
    /// Stands for a call that crab did not live to see the end of.
    pub fn interrupted(start: &CallStart, sent_at: DateTime<Utc>) -> Self {
        Self {
            n: start.n,
            sent_at,
            model: start.shape.model.clone(),
            wire: start.shape.wire,
            served_model: None,
            outcome: Outcome::Interrupted,
            stop: None,
            content: [].into(),
            usage: Usage::default(),
            raw_usage: Value::Null,
            bill: Bill::unpriced(Unpriced::UsageUnknown),
            purpose: start.purpose,
            miss: None,
            first_token_ms: None,
            duration_ms: None,
        }
    }

    /// Returns what it costs to send this call's prompt again from a warm cache, and from a cold
    /// one.
    pub fn resend_costs(&self) -> Option<[Decimal; 2]> {
        let Rates { cache_write, cache_write_long, .. } = self.bill.price.as_ref()?.rates;
        let prompt = self.usage.prompt;
        let warm = Usage { prompt, completion: Some(0), cache_read: prompt, ..Usage::default() };
        let is_long = self.usage.cache_write_long.is_some_and(|tokens| tokens > 0)
            && cache_write_long.is_some();
        let cold = Usage {
            cache_read: None,
            cache_write: cache_write
                .and(prompt)
                .filter(|_| self.wire == Wire::Anthropic || self.usage.cache_write > Some(0)),
            cache_write_long: prompt.filter(|_| is_long),
            ..warm
        };
        let rates = self.bill.price.as_ref()?.rates;
        Some([rates.cost(&warm).ok()?, rates.cost(&cold).ok()?])
    }

    pub fn stop_explanation(&self) -> Option<String> {
        let words = self.raw_usage["stop_details"]["explanation"].as_str()?;
        (self.stop == Some(Stop::Refusal)).then(|| excerpt(words, 500))
    }

    /// The model that answered, if it is not the one that was asked for.
    pub fn other_model(&self) -> Option<&str> {
        self.served_model.as_deref().filter(|&served| served != self.model.id)
    }
}
