//! Allow, ask and deny rules, as they are written: `bash(cargo test *)`, `read(.env)`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::tool_facts::{ToolFacts, ToolKind};
use crate::text::words;

pub const SERVER_TOOL_PREFIX: &str = "mcp__";
const OPERATORS: [&str; 7] = ["&&", "||", "|", "&", ">", ">>", "<"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rule {
    pub tool: String,
    /// A command pattern or a path glob. With none, the rule covers every use of the tool.
    pub pattern: Option<String>,
}

/// The `[permissions]` table.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    /// What happens without a question. Default: none.
    pub allow: Vec<Rule>,
    /// What brings a question in every mode. Default: none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ask: Vec<Rule>,
    /// What never happens. Default: none.
    pub deny: Vec<Rule>,
}

/// A rule in force.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Permission {
    pub effect: RuleEffect,
    pub rule: Rule,
    pub source: RuleSource,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
#[strum(serialize_all = "lowercase")]
pub enum RuleEffect {
    Allow,
    Ask,
    Deny,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
pub enum RuleSource {
    #[strum(to_string = "{0}")]
    File(String),
    #[strum(to_string = "saved for this project")]
    Saved,
    #[strum(to_string = "for this session")]
    Session,
}

impl Rule {
    pub fn for_kind(kind: ToolKind, pattern: String) -> Self {
        Self { tool: kind.tool().into(), pattern: Some(pattern) }
    }

    pub fn kind(&self) -> Option<ToolKind> {
        ToolKind::of(&self.tool)
    }
}

impl Rules {
    pub fn of(&mut self, effect: RuleEffect) -> &mut Vec<Rule> {
        match effect {
            RuleEffect::Allow => &mut self.allow,
            RuleEffect::Ask => &mut self.ask,
            RuleEffect::Deny => &mut self.deny,
        }
    }

    pub fn from(self, source: RuleSource) -> impl Iterator<Item = Permission> {
        let lists = [
            (RuleEffect::Deny, self.deny),
            (RuleEffect::Ask, self.ask),
            (RuleEffect::Allow, self.allow),
        ];
        let all = lists
            .into_iter()
            .flat_map(|(effect, rules)| rules.into_iter().map(move |rule| (effect, rule)));
        all.map(move |(effect, rule)| Permission { effect, rule, source: source.clone() })
    }
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(written: &str) -> Result<Self, String> {
        let fail = |problem: &str| Err(format!("the rule `{written}` {problem}"));
        let (tool, pattern) = match written.trim().split_once('(') {
            None => (written.trim(), None),
            Some((tool, rest)) => match rest.strip_suffix(')').map(str::trim) {
                Some(pattern) if !pattern.is_empty() => (tool.trim(), Some(pattern)),
                _ => return fail("must look like bash(cargo test *) or read(.env)"),
            },
        };
        let is_for_server = tool.starts_with(SERVER_TOOL_PREFIX);
        let tool = if is_for_server { tool.into() } else { tool.to_lowercase() };
        let kind = ToolKind::of(&tool);
        if !is_for_server && kind.is_none() {
            let names = ToolFacts::names().join(", ");
            return fail(&format!("names no tool; they are {names} and mcp__SERVER__TOOL"));
        }
        if let Some(problem) = pattern.and_then(|pattern| problem_with(pattern, kind)) {
            return fail(&problem);
        }
        Ok(Self { tool, pattern: pattern.map(String::from) })
    }
}

/// A server's tool has no kind.
fn problem_with(pattern: &str, kind: Option<ToolKind>) -> Option<String> {
    match kind {
        None => Some("cannot have a pattern; write mcp__SERVER__TOOL".into()),
        Some(ToolKind::Other | ToolKind::WebSearch) => Some("cannot have a pattern".into()),
        Some(ToolKind::Shell) => {
            let is_operator = |text: &str| OPERATORS.contains(&text) || text.ends_with(';');
            let has_one = words(pattern).iter().any(|it| !it.is_quoted && is_operator(it.text));
            let problem = "must be for one command, with no redirection; write a rule for each";
            has_one.then(|| problem.into())
        }
        Some(ToolKind::Fetch) => {
            let host = pattern.trim_start_matches("https://").trim_start_matches("http://");
            let is_more = host.trim_end_matches('/').contains(['/', ' ', '@']);
            is_more
                .then(|| "must name one host, as in fetch(docs.rs) or fetch(*.python.org)".into())
        }
        Some(_) => {
            let error = globset::Glob::new(pattern).err()?;
            Some(format!("has no valid glob: {}", error.kind()))
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.tool)?;
        match &self.pattern {
            Some(pattern) => write!(f, "({pattern})"),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.effect, self.rule)
    }
}

impl TryFrom<String> for Rule {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        written.parse()
    }
}

impl From<Rule> for String {
    fn from(rule: Rule) -> Self {
        rule.to_string()
    }
}
