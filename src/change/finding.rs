//! What a model that has read a change has found wrong with it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub path: String,
    /// This counts from 1, in the text with every hunk taken.
    pub line: usize,
    pub severity: String,
    pub text: String,
}

impl Finding {
    /// Reads the JSON array in a reply, whatever words or fences stand around it.
    pub fn all_in(reply: &str) -> Result<Vec<Self>, String> {
        let mut complaint = None;
        for (start, _) in reply.match_indices('[') {
            let mut values = serde_json::Deserializer::from_str(&reply[start..]).into_iter();
            let found: Option<Result<Vec<Self>, _>> = values.next();
            match found {
                Some(Ok(findings)) if !findings.is_empty() => return Ok(findings),
                Some(Err(error)) => complaint = complaint.or(Some(error.to_string())),
                _ => {}
            }
        }
        // An `[]` within a sentence about some code must not pass for a clean bill.
        let bare = |line: &str| line.replace([' ', '`'], "");
        let is_empty = |line: &str| matches!(&*bare(line), "[]" | "json[]" | "{\"findings\":[]}");
        match complaint {
            None if reply.lines().any(is_empty) => Ok(Vec::new()),
            complaint => Err(complaint.unwrap_or("it has no JSON array".into())),
        }
    }

    pub fn describe(&self) -> String {
        format!("{}:{}: {}: {}", self.path, self.line, self.severity, self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_real_array_is_taken_and_only_a_bare_empty_one_means_no_findings() {
        let one = r#"[{"path": "a", "line": 2, "severity": "error", "text": "x[0] or []"}]"#;
        for reply in [one, &format!("See a[1] and [].\n```json\n{one}\n```\nThat is [all].")] {
            assert_eq!(Finding::all_in(reply).unwrap()[0].describe(), "a:2: error: x[0] or []");
        }
        assert_eq!(Finding::all_in("Fine.\n```json\n[ ]\n```"), Ok(Vec::new()));
        for reply in ["It returns [] for any input.", "Looks fine.", r#"[{"path": "a"}]"#, ""] {
            assert!(Finding::all_in(reply).is_err(), "{reply}");
        }
    }
}
