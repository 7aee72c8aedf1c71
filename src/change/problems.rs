//! What a language server finds in a file, and which of that a change has brought.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::diff;
use super::text::Text;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    /// This counts from 0.
    pub line: usize,
    /// Otherwise it is a warning.
    pub is_error: bool,
    pub text: String,
}

impl Problem {
    /// Returns the problems of the later text that the earlier one did not have. An old problem is
    /// looked for where its line has gone, and failing that anywhere.
    pub fn introduced(
        (before, old): (&Text, &[Self]),
        (after, new): (&Text, &[Self]),
    ) -> Vec<Self> {
        let blocks = diff::blocks(before, after);
        let mut unmatched = HashMap::<String, Vec<_>>::new();
        for problem in old {
            unmatched
                .entry(problem.kind())
                .or_default()
                .push(diff::carry(&(problem.line..problem.line + 1), &blocks));
        }
        let mut new = new.to_vec();
        for is_exact in [true, false] {
            new.retain(|problem| {
                let Some(places) = unmatched.get_mut(&problem.kind()) else { return true };
                let found =
                    places.iter().position(|lines| !is_exact || lines.contains(&problem.line));
                found.map(|at| places.swap_remove(at)).is_none()
            });
        }
        new.sort_by_key(|problem| (problem.line, !problem.is_error));
        new
    }

    /// A message may name a line, whose number a change above it would alter.
    fn kind(&self) -> String {
        let mut parts = self.text.split("line ");
        let first = parts.next().unwrap_or_default();
        parts.fold(first.into(), |kind, part| {
            kind + part.trim_start_matches(|c: char| c.is_ascii_digit())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_problem_is_not_new_for_having_moved_and_a_second_of_its_kind_is() {
        let at = |line, text: &str| Problem { line, is_error: true, text: text.into() };
        let before = Text::new("x\ndup\n");
        let after = Text::new("x # new\ny2\n\nx\ndup\n");
        let old = [at(0, "no x"), at(1, "repeats line 1"), at(1, "no y1")];
        let new = [at(0, "no x"), at(1, "no y2"), at(3, "no x"), at(4, "repeats line 4")];
        assert_eq!(Problem::introduced((&before, &old), (&after, &new)), new[..2]);
    }
}
