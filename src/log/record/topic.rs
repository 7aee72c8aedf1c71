//! What a note to the model is about.

use std::fmt;

use serde::{Deserialize, Serialize};

const INSTRUCTIONS: &str = "instructions ";

#[derive(
    Clone,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(from = "String", into = "String")]
#[strum(serialize_all = "snake_case")]
pub enum Topic {
    Abort,
    Checks,
    Commit,
    Environment,
    Files,
    Handoff,
    Hook,
    Imported,
    /// Each text of instructions for certain files is a topic, known by the start of its hash.
    Instructions(String),
    Job,
    /// The note's first line is for the user too.
    Landing,
    Mode,
    /// It says whether anyone can answer.
    Presence,
    Repeat,
    Repository,
    Role,
    Sandbox,
    Schema,
    /// A task has taken in the user's newer changes. The note's first line is for the user too.
    Update,
    /// Another version of crab wrote it.
    #[strum(default)]
    Unknown(String),
}

impl From<String> for Topic {
    fn from(stored: String) -> Self {
        match stored.strip_prefix(INSTRUCTIONS) {
            Some(hash) => Self::Instructions(hash.into()),
            None => stored.parse().unwrap_or(Self::Unknown(stored)),
        }
    }
}

impl From<Topic> for String {
    fn from(topic: Topic) -> Self {
        topic.to_string()
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Instructions(hash) => write!(f, "{INSTRUCTIONS}{hash}"),
            Self::Unknown(stored) => f.write_str(stored),
            plain => f.write_str(plain.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_is_stored_as_it_was_read_even_if_it_is_not_known() {
        for (stored, topic) in [
            ("mode", Topic::Mode),
            ("instructions 0a1b", Topic::Instructions("0a1b".into())),
            ("weather", Topic::Unknown("weather".into())),
        ] {
            assert_eq!(Topic::from(stored.to_string()), topic);
            assert_eq!(topic.to_string(), stored);
        }
    }
}
