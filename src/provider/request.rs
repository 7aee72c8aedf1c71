//! A request, and its body as a pure function of it.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::dialect::Dialect;
use super::mending::{Mend, mend_body, mended_messages, mended_tools};
use super::search::{self, SearchShape};
use super::{anthropic, chat, responses, schema};
use crate::config::{Fields, ModelName, Wire};
use crate::message::{Assistant, Content, Message, ToolCall, ToolSpec, weight};

/// Raise this when the same request would be encoded as other bytes, and keep the old way for
/// shapes with the old number, so that every logged request can still be rebuilt.
pub const ENCODER_VERSION: u32 = 2;

/// Everything besides the prompt that decides a request's bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub encoder: u32,
    pub wire: Wire,
    pub model: ModelName,
    pub effort: Option<String>,
    pub max_output: Option<u64>,
    pub images: bool,
    /// Asks Anthropic to ignore reasoning that no longer matches what precedes it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drop_stale_reasoning: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub long_cache: bool,
    pub dialect: Dialect,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mends: Vec<Mend>,
    /// The call is a web search, and has neither the system prompt nor the tools.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub search: Option<SearchShape>,
}

pub struct ModelRequest<'a> {
    pub shape: &'a Shape,
    pub system: &'a str,
    pub tools: &'a [ToolSpec],
    pub messages: &'a [Message],
    /// Base64, by hash.
    pub images: &'a HashMap<String, String>,
}

pub(super) struct InlineImage<'a> {
    pub media_type: &'a str,
    pub base64: &'a str,
}

impl InlineImage<'_> {
    pub fn data_url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.base64)
    }
}

impl ModelRequest<'_> {
    pub fn encode(&self) -> String {
        if let Some(search) = &self.shape.search {
            return self.encode_search(search);
        }
        let mut tools = mended_tools(self.tools, self.shape);
        let messages = mended_messages(self.messages, self.shape);
        if self.shape.encoder > 1 && tools.iter().any(ToolSpec::is_a_servers) {
            let of_servers = tools.to_mut().iter_mut().filter(|tool| tool.is_a_servers());
            for tool in of_servers {
                tool.parameters = schema::acceptable(&tool.parameters);
            }
        }
        let mended = ModelRequest { tools: &tools, messages: &messages, ..*self };
        let mut body = mended.body();
        mend_body(&mended, &mut body);
        serde_json::to_string(&body).unwrap_or_default()
    }

    fn encode_search(&self, SearchShape { paused }: &SearchShape) -> String {
        let Shape { model, wire, .. } = self.shape;
        let mut messages = self.messages.to_vec();
        if !paused.is_empty() {
            let blocks = paused[..].into();
            let reply = Assistant { blocks, model: model.clone(), wire: *wire, stale: false };
            messages.push(Message::Assistant(reply));
        }
        let alone =
            ModelRequest { system: search::SYSTEM, tools: &[], messages: &messages, ..*self };
        let mut body = alone.body();
        mend_body(&alone, &mut body);
        body["tools"] = search::tools(*wire);
        body.to_string()
    }

    /// The size of its prompt in bytes, by which a provider's count of an earlier one is scaled.
    pub(super) fn weight(&self) -> u64 {
        let tools = serde_json::to_string(self.tools).unwrap_or_default();
        (self.system.len() + tools.len() + weight(self.messages)) as u64
    }

    fn body(&self) -> Value {
        let mut body = Fields::new();
        if self.shape.dialect.model_path.is_none() {
            body.insert("model".into(), self.shape.model.id.as_str().into());
        }
        body.insert("stream".into(), true.into());
        body.extend(self.shape.dialect.fields.clone());
        match self.shape.wire {
            Wire::Chat => chat::encode(self, &mut body),
            Wire::Anthropic => anthropic::encode(self, &mut body),
            Wire::Responses => responses::encode(self, &mut body),
        }
        body.into()
    }

    pub(super) fn is_own(&self, reply: &Assistant) -> bool {
        reply.model == self.shape.model && reply.wire == self.shape.wire
    }

    /// Text that is never blank, and the images that can be sent. The text tells of the others.
    pub(super) fn split<'a>(&'a self, content: &'a Content) -> (String, Vec<InlineImage<'a>>) {
        let blank = content.text.trim().is_empty();
        let mut text = if blank { "(empty)".into() } else { content.text.clone() };
        let mut images = Vec::new();
        for image in &content.images {
            match self.images.get(&image.sha256) {
                _ if !self.shape.images => {
                    text += &format!("\n[{} is left out: this model takes no images]", image.name);
                }
                Some(base64) => images.push(InlineImage { media_type: &image.media_type, base64 }),
                None => text += &format!("\n[The image {} is no longer stored]", image.name),
            }
        }
        (text, images)
    }
}

/// Makes an object that takes its values. `json!` would copy each, however deep, and every request
/// encodes the whole history.
macro_rules! object {
    ($($key:literal: $value:expr),* $(,)?) => {
        serde_json::Value::from_iter([$(($key, serde_json::Value::from($value))),*])
    };
}
pub(super) use object;

/// The arguments as an object. Providers refuse anything else, and the result quotes the raw text.
pub(super) fn arguments_object(call: &ToolCall) -> Value {
    call.parse_arguments().ok().filter(Value::is_object).unwrap_or_else(|| json!({}))
}

/// The arguments as the model wrote them, if they are an object.
pub(super) fn arguments_text(call: &ToolCall) -> &str {
    let is_object = call.arguments.trim_start().starts_with('{')
        && serde_json::from_str::<serde::de::IgnoredAny>(&call.arguments).is_ok();
    if is_object { &call.arguments } else { "{}" }
}
