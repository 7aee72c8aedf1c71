//! Mends a request that a provider has refused, by taking out or shrinking just what it dislikes.
//!
//! A mend is data in the request's [`Shape`], so a mended request can be rebuilt from the log.

mod fields;
mod mender;
mod prompt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::request::{ModelRequest, Shape};
use crate::text::figures;
pub use mender::Mender;
pub use prompt::{mended_messages, mended_tools};

const CAP_FIELDS: [&str; 3] = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
/// Under a smaller cap, a reply would hardly ever be finished.
const SMALLEST_CAP: u64 = 512;
const SMALLEST_THINKING_BUDGET: u64 = 1_024;
const ROOMY_CAP: u64 = 2_048;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Mend {
    /// By its path in the body, in which `*` is each item of a list.
    Field {
        path: String,
    },
    Cap {
        tokens: u64,
    },
    CapName {
        name: String,
    },
    /// The prompt and the cap together must stay under `limit`. The provider counted `tokens` in a
    /// prompt of `bytes`.
    Total {
        limit: u64,
        tokens: u64,
        bytes: u64,
    },
    Tool {
        name: String,
    },
    ToolCount {
        most: usize,
    },
    Image {
        name: String,
        sha256: String,
    },
    ImageCount {
        most: usize,
    },
    Images,
    /// Anthropic is asked to pass over reasoning that no longer matches what precedes it.
    StaleReasoning,
    /// It is not asked that after all.
    Binding,
    /// Reasoning is left out of the replies up to the one with this hash.
    Reasoning {
        until: String,
    },
}

impl Mend {
    /// Completes a sentence that starts with the model's name.
    pub fn describe(&self) -> String {
        let count = |number: u64| figures::count(Some(number));
        match self {
            Self::Field { path } => format!("refused `{path}`, so that is left out"),
            Self::Cap { tokens } => {
                format!("refused the output cap, so that is now {} tokens", count(*tokens))
            }
            Self::CapName { name } => format!("takes the output cap as `{name}`"),
            Self::Total { limit, .. } => format!(
                "takes {} tokens in a request, so the output cap is cut to fit",
                count(*limit)
            ),
            Self::Tool { name } => format!("refused the tool {name}, so that is left out"),
            Self::ToolCount { most } => {
                format!("takes {most} tools, so the later ones are left out")
            }
            Self::Image { name, .. } => format!("refused an image, {name}, so that is left out"),
            Self::ImageCount { most } => {
                format!("takes {most} such images, so the older ones are left out")
            }
            Self::Images => {
                "refused an image and seems to take none, so images are left out".into()
            }
            Self::StaleReasoning => {
                "refused earlier reasoning, so it is asked to drop what is stale".into()
            }
            Self::Binding => "cannot be asked to drop stale reasoning".into(),
            Self::Reasoning { .. } => "refused its earlier reasoning, so that is left out".into(),
        }
    }

    /// Adds it to the mends in force. Of the kinds that set one figure, only the latest holds.
    pub fn add_to(self, mends: &mut Vec<Self>) {
        let is_one_of_many =
            matches!(self, Self::Field { .. } | Self::Tool { .. } | Self::Image { .. });
        let is_same_kind =
            |other: &Self| std::mem::discriminant(other) == std::mem::discriminant(&self);
        mends.retain(|other| *other != self && (is_one_of_many || !is_same_kind(other)));
        mends.push(self);
    }
}

impl Shape {
    pub fn mended(mut self, mends: impl IntoIterator<Item = Mend>) -> Self {
        for mend in mends {
            mend.add_to(&mut self.mends);
        }
        let has = |mend| self.mends.contains(&mend);
        self.images &= !has(Mend::Images);
        self.drop_stale_reasoning = has(Mend::StaleReasoning) && !has(Mend::Binding);
        self
    }
}

/// The mends that apply to a body once it is encoded.
pub(super) fn mend_body(request: &ModelRequest, body: &mut Value) {
    for mend in &request.shape.mends {
        match mend {
            Mend::Field { path } => fields::remove(body, path),
            Mend::Cap { tokens } => lower_cap(body, *tokens),
            Mend::Total { limit, tokens, bytes } => lower_cap(
                body,
                cap_within(*limit, request.weight().saturating_mul(*tokens) / bytes.max(&1))
                    .max(SMALLEST_CAP),
            ),
            Mend::CapName { name } => {
                if let Some(cap) =
                    body.as_object_mut().and_then(|body| body.shift_remove(CAP_FIELDS[0]))
                {
                    body[name] = cap;
                }
            }
            _ => {}
        }
    }
}

/// The prompt's size is an estimate, and a limit by the minute is shared with the next call, so the
/// cap takes only half of a large room.
fn cap_within(limit: u64, prompt: u64) -> u64 {
    let room = limit.saturating_sub(prompt.saturating_add(prompt / 50));
    (room / 2).max(room.min(ROOMY_CAP))
}

fn cap_in(body: &Value) -> Option<u64> {
    CAP_FIELDS.iter().find_map(|field| body[field].as_u64())
}

fn lower_cap(body: &mut Value, tokens: u64) {
    for field in CAP_FIELDS {
        if body[field].as_u64().is_some_and(|cap| cap > tokens) {
            body[field] = tokens.into();
        }
    }
    // A thinking budget must stay below the cap.
    match body["thinking"]["budget_tokens"].as_u64().filter(|&budget| budget >= tokens) {
        Some(_) if tokens / 2 >= SMALLEST_THINKING_BUDGET => {
            body["thinking"]["budget_tokens"] = (tokens / 2).into()
        }
        Some(_) => fields::remove(body, "thinking"),
        None => {}
    }
}
