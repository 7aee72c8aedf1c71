//! How a provider wants requests shaped. It is logged with each call, so it holds no secret.

use serde::{Deserialize, Serialize};
use serde_json::Map;

use crate::config::{DialectSettings, Fields};

/// [`DialectSettings`] as each call logs them. A setting that crab does not know is a mistake, but
/// a field that a later crab has added to a log is not.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dialect {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_cap_field: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub omit_stream_options: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub required_reasoning_field: Option<String>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub unsigned_call_fields: Fields,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub nine_character_ids: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub assistant_after_tools: bool,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub fields: Fields,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_path: Option<String>,
}

impl From<DialectSettings> for Dialect {
    fn from(settings: DialectSettings) -> Self {
        let DialectSettings {
            output_cap_field,
            omit_stream_options,
            required_reasoning_field,
            unsigned_call_fields,
            nine_character_ids,
            assistant_after_tools,
            fields,
            model_path,
        } = settings;
        Self {
            output_cap_field,
            omit_stream_options,
            required_reasoning_field,
            unsigned_call_fields,
            nine_character_ids,
            assistant_after_tools,
            fields,
            model_path,
        }
    }
}
