//! Reads a provider's error by the rules in `refusals.toml`, which are loaded at the first failure.

use std::sync::LazyLock;

use regex::bytes::{Captures, RegexBuilder};
use serde::Deserialize;

use super::failure::FailureKind;

pub static REFUSALS: LazyLock<Refusals> = LazyLock::new(|| {
    toml::from_str(include_str!("refusals.toml")).expect("a test loads the built-in rules")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Refusals {
    pub optional: Vec<String>,
    pub required: Vec<String>,
    rules: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    status: Option<Vec<u16>>,
    codes: Option<Vec<String>>,
    words: Option<String>,
    about: Option<String>,
    unless: Option<String>,
    cause: FailureKind,
    #[serde(default)]
    dislikes: Vec<Dislike>,
    limit: Option<u64>,
}

/// A part of a request that a provider has refused.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dislike {
    Field,
    Cap,
    CapName,
    /// The prompt and the cap together.
    Total,
    Tool,
    ToolCount,
    Image,
    ImageCount,
    Images,
    StaleReasoning,
    /// The request to drop stale reasoning.
    Binding,
    Reasoning,
}

/// What a refusal says of the request. Only `provider` can look inside.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Objection {
    pub(super) dislikes: Vec<Dislike>,
    /// The whole message, after the path that the error gives for the part.
    pub(super) text: String,
    pub(super) param: Option<String>,
    pub(super) limit: Option<u64>,
    pub(super) prompt: Option<u64>,
    pub(super) requested: Option<u64>,
    pub(super) name: Option<String>,
}

impl Refusals {
    /// `status` is `None` for an error inside a stream.
    pub fn read(
        &self,
        status: Option<u16>,
        codes: &[String],
        param: Option<&str>,
        message: &str,
    ) -> (FailureKind, Objection) {
        let text = param.map_or(message.into(), |param| format!("{param}: {message}"));
        for rule in &self.rules {
            if !rule.is_for(status.unwrap_or(0), codes, &text) {
                continue;
            }
            let Some(found) = search(rule.words.as_deref().unwrap_or_default(), &text) else {
                continue;
            };
            let group =
                |name| Some(String::from_utf8_lossy(found.name(name)?.as_bytes()).into_owned());
            let [limit, prompt, requested] =
                ["limit", "prompt", "requested"].map(|name| group(name)?.parse().ok());
            let dislikes = rule.dislikes.clone();
            let limit = limit.or(rule.limit);
            let name = group("name");
            let text = text.clone();
            let param = param.map(String::from);
            return (
                rule.cause,
                Objection { dislikes, text, param, limit, prompt, requested, name },
            );
        }
        let is_servers_fault = status.is_none_or(|status| status >= 500);
        (
            if is_servers_fault { FailureKind::Temporary } else { FailureKind::Permanent },
            Objection::default(),
        )
    }
}

impl Rule {
    fn is_for(&self, status: u16, codes: &[String], text: &str) -> bool {
        let is_given = |wanted: &String| {
            let pattern = format!("^{}$", wanted.replace('*', ".*"));
            codes.iter().any(|code| {
                if wanted.contains('*') {
                    search(&pattern, code).is_some()
                } else {
                    code.eq_ignore_ascii_case(wanted)
                }
            })
        };
        self.status.as_ref().is_none_or(|statuses| statuses.contains(&status))
            && self.codes.as_ref().is_none_or(|wanted| wanted.iter().any(is_given))
            && self.about.as_ref().is_none_or(|words| search(words, text).is_some())
            && self.unless.as_ref().is_none_or(|words| search(words, text).is_none())
    }
}

/// The first match in any case.
pub fn search<'a>(pattern: &str, text: &'a str) -> Option<Captures<'a>> {
    let pattern = RegexBuilder::new(pattern).case_insensitive(true).unicode(false).build();
    debug_assert!(pattern.is_ok(), "{pattern:?}");
    pattern.ok()?.captures(text.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_compiles() {
        let patterns =
            REFUSALS.rules.iter().flat_map(|rule| [&rule.words, &rule.about, &rule.unless]);
        assert_eq!(patterns.flatten().filter(|pattern| search(pattern, "").is_some()).count(), 0);
    }
}
