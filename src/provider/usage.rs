//! Reads crab's counts out of any provider's accounting.

use rust_decimal::Decimal;
use serde_json::{Map, Value};

use crate::config::Wire;
use crate::message::{Block, Usage};

/// No call has more tokens than this, so a larger number is not a count.
const MAX_COUNT: u64 = u32::MAX as u64;

/// What the provider said about a call's cost.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metering {
    pub usage: Usage,
    /// The provider's usage objects merged, with what it sent beside them.
    pub raw: Value,
    pub provider_cost: Option<Decimal>,
    /// Fast, flex, regional: any that is not the standard service.
    pub modes: Vec<String>,
}

#[derive(Default)]
pub struct UsageReport {
    fields: Map<String, Value>,
    /// Until the reply ends, an output count is only a running one.
    pub is_final: bool,
}

impl Metering {
    /// Reads the usage object of a reply that has ended.
    pub fn of(usage: Value, wire: Wire) -> Self {
        let fields = if let Value::Object(fields) = usage { fields } else { Map::new() };
        UsageReport { fields, is_final: true }.metering(wire, &[])
    }
}

impl UsageReport {
    /// Counts are running totals, so later ones replace earlier ones.
    pub fn merge(&mut self, usage: &Value) {
        for (key, value) in usage.as_object().into_iter().flatten() {
            self.set(key, value);
        }
    }

    pub fn set(&mut self, key: &str, value: &Value) {
        if !value.is_null() {
            self.fields.insert(key.into(), value.clone());
        }
    }

    /// Kimi splits its cache writes by lifetime only in headers.
    pub fn read_header(&mut self, name: &str, value: &str) {
        if name.starts_with("msh-usage-cache-write-tokens-") {
            self.set(name, &value.trim().parse::<u64>().ok().into());
        }
    }

    pub fn metering(self, wire: Wire, blocks: &[Block]) -> Metering {
        if self.fields.is_empty() {
            return Metering::default();
        }
        let raw = Value::Object(self.fields);
        let mut usage = match wire {
            Wire::Chat => chat(&raw, blocks),
            Wire::Anthropic => anthropic(&raw),
            Wire::Responses => responses(&raw),
        };
        usage.completion = usage.completion.filter(|_| self.is_final);
        let provider_cost = provider_cost(&raw).filter(|_| self.is_final);
        Metering { usage, provider_cost, modes: modes(&raw), raw }
    }
}

/// The first of several places that has a count. They are alternatives, never to be added.
fn count(raw: &Value, pointers: &[&str]) -> Option<u64> {
    let whole = |number: &f64| number.fract() == 0.0 && (0.0..=MAX_COUNT as f64).contains(number);
    pointers.iter().find_map(|at| raw.pointer(at)?.as_f64().filter(whole)).map(|n| n as u64)
}

fn chat(raw: &Value, blocks: &[Block]) -> Usage {
    let prompt = count(raw, &["/prompt_tokens"]);
    let cache_write_long = count(raw, &["/msh-usage-cache-write-tokens-1h"]);
    let in_headers = [count(raw, &["/msh-usage-cache-write-tokens-5m"]), cache_write_long];
    let reads = [
        "/prompt_cache_hit_tokens",
        "/prompt_tokens_details/cached_tokens",
        "/cached_tokens",
        "/cache_read_input_tokens",
        "/timings/cache_n",
    ];
    let writes = [
        "/prompt_tokens_details/cache_write_tokens",
        "/prompt_tokens_details/cache_creation_input_tokens",
        "/cache_creation_input_tokens",
        "/prompt_cache_miss_tokens",
    ];
    Usage {
        prompt,
        completion: chat_completion(raw, prompt, blocks),
        cache_read: count(raw, &reads),
        cache_write: count(raw, &writes).or(in_headers.into_iter().flatten().reduce(|a, b| a + b)),
        cache_write_long,
        searches: None,
    }
}

/// Some providers bill reasoning but leave it out of `completion_tokens`.
fn chat_completion(raw: &Value, prompt: Option<u64>, blocks: &[Block]) -> Option<u64> {
    let stated = count(raw, &["/completion_tokens"]);
    let from_total = count(raw, &["/total_tokens"]).zip(prompt).and_then(|(t, p)| t.checked_sub(p));
    let completion = stated.max(from_total)?;
    let reasoning = count(raw, &["/completion_tokens_details/reasoning_tokens"]).unwrap_or(0);
    let answer_bytes = blocks.iter().map(|block| match block {
        Block::Text { text, .. } => text.len(),
        Block::ToolCall(call) => call.name.len() + call.arguments.len(),
        Block::Reasoning { .. } => 0,
    });
    // Reasoning cannot be inside a count that it exceeds. But an estimate of it may overshoot,
    // so add it only if the answer is long enough to account for the whole count.
    let left_out = reasoning >= completion && answer_bytes.sum::<usize>() as u64 >= completion;
    Some(if left_out { completion + reasoning } else { completion })
}

/// The steps of one call, such as the provider's own compaction, may be counted only one by one.
fn anthropic(raw: &Value) -> Usage {
    let steps = raw["iterations"].as_array().map_or(&[][..], Vec::as_slice);
    let total = |pointer: &str| {
        let in_steps = steps.iter().filter_map(|step| count(step, &[pointer])).reduce(|a, b| a + b);
        count(raw, &[pointer]).max(in_steps)
    };
    let cache_read = total("/cache_read_input_tokens");
    let cache_write = total("/cache_creation_input_tokens");
    let cached = cache_read.unwrap_or(0) + cache_write.unwrap_or(0);
    Usage {
        prompt: total("/input_tokens").map(|fresh| fresh + cached),
        completion: total("/output_tokens"),
        cache_read,
        cache_write,
        cache_write_long: total("/cache_creation/ephemeral_1h_input_tokens"),
        searches: count(raw, &["/server_tool_use/web_search_requests"]).filter(|&it| it > 0),
    }
}

fn responses(raw: &Value) -> Usage {
    let long = ["/input_tokens_details/cache_write_tokens_details/ttl_12h_tokens"];
    let prompt = count(raw, &["/input_tokens"]);
    let from_total = count(raw, &["/total_tokens"]).zip(prompt).and_then(|(t, p)| t.checked_sub(p));
    Usage {
        prompt,
        completion: count(raw, &["/output_tokens"]).max(from_total),
        cache_read: count(raw, &["/input_tokens_details/cached_tokens"]),
        cache_write: count(raw, &["/input_tokens_details/cache_write_tokens"]),
        cache_write_long: count(raw, &long),
        searches: count(raw, &["/web_search_requests"]).filter(|&it| it > 0),
    }
}

fn provider_cost(raw: &Value) -> Option<Decimal> {
    let dollars = |value: &Value| {
        let amount = Decimal::try_from(value.as_f64()?).ok()?;
        (Decimal::ZERO..Decimal::from(1_000_000)).contains(&amount).then_some(amount)
    };
    // Hosts that resell xAI's models pass this field on as zero, though they do charge.
    if let Some(ticks) = raw["cost_in_usd_ticks"].as_i64().filter(|&ticks| ticks > 0) {
        return Some(Decimal::new(ticks, 10).normalize());
    }
    let cost = dollars(&raw["cost"]).or_else(|| dollars(&raw["cost"]["total_cost"]))?;
    if raw["is_byok"] == true {
        return Some(cost + dollars(&raw["cost_details"]["upstream_inference_cost"])?);
    }
    Some(cost)
}

fn modes(raw: &Value) -> Vec<String> {
    const STANDARD: [&str; 7] =
        ["", "auto", "default", "standard", "on_demand", "global", "not_available"];
    let named = ["service_tier", "speed", "inference_geo"].map(|key| raw[key].as_str());
    named.into_iter().flatten().filter(|mode| !STANDARD.contains(mode)).map(String::from).collect()
}
