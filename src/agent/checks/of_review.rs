//! Keeps the checks' verdict on a waiting review true while its hunks are decided on.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use futures::FutureExt;
use futures::future::LocalBoxFuture;

use super::Checks;
use crate::change::{self, LaidFile, Problem, Review, Text};
use crate::log::{CheckVerdict, ChecksRun};
use crate::protocol::{Check, ReviewChecks};
use crate::text::{excerpt, first_few};

const MOST_NAMED_FILES: usize = 5;
/// A file with one of these among the words of its path may decide what the checks find.
const WORDS_OF_TESTS: [&str; 8] =
    ["test", "tests", "spec", "specs", "conftest", "snap", "snapshots", "crab"];
const SETTINGS_OF_CHECKS: [&str; 7] = [
    "Makefile",
    "package.json",
    "pyproject.toml",
    "pytest.ini",
    "setup.cfg",
    "tox.ini",
    "justfile",
];

type Laid = Arc<[LaidFile]>;

pub struct ReviewChecking {
    checks: Checks,
    /// This is the review with the decisions so far, and what those come to.
    review: Arc<Review>,
    laid: Laid,
    running: Option<(Laid, LocalBoxFuture<'static, Result<ChecksRun>>)>,
    /// Each run comes with what it ran on. They are logged once the review is over.
    done: Vec<(Laid, Arc<ChecksRun>)>,
}

impl ReviewChecking {
    pub fn new(checks: &Checks, review: &Arc<Review>) -> Self {
        Self {
            checks: checks.clone(),
            review: review.clone(),
            laid: [].into(),
            running: None,
            done: Vec::new(),
        }
    }

    /// Takes the place of any run under way. Returns whether there are any checks.
    pub fn start(&mut self, review: Arc<Review>) -> bool {
        let configured = self.checks.configured();
        if configured.is_empty() {
            return false;
        }
        let checks = self.checks.clone();
        let laid: Laid = review.unrefused_files().into();
        let own = review.clone();
        let running = async move { checks.run_on(&configured, &own).await };
        self.running = Some((laid, running.boxed_local()));
        self.follow(review);
        true
    }

    /// The decisions or the files have changed.
    pub fn follow(&mut self, review: Arc<Review>) {
        self.review = review;
        if self.running.is_some() || !self.done.is_empty() {
            self.laid = self.review.unrefused_files().into();
            self.publish();
        }
    }

    /// Returns when a run has ended. Cancelling it loses nothing.
    pub async fn finish_run(&mut self) {
        let Some((laid, running)) = &mut self.running else { return std::future::pending().await };
        let ended = running.await;
        let laid = laid.clone();
        self.running = None;
        let live = &self.checks.live;
        match ended.map(Arc::new) {
            Ok(run) => {
                self.done.push((laid, run.clone()));
                // A plain pass shows in the review's title, and is told of when it is logged.
                let caveat = self.caveat();
                if run.verdict() != CheckVerdict::Passed || !caveat.is_empty() {
                    live.warn(run.describe() + &caveat);
                }
            }
            Err(error) => live.warn(format!("the review is not checked: {error:#}")),
        }
        self.publish();
    }

    pub fn into_runs(self) -> Vec<Arc<ChecksRun>> {
        self.checks.live.change(|status| status.review_checks = None);
        let mut runs = Vec::new();
        for (laid, mut run) in self.done {
            Arc::make_mut(&mut run).is_superseded = laid != self.laid;
            runs.push(run);
        }
        runs
    }

    fn publish(&self) {
        let fitting =
            self.done.iter().rev().find(|(laid, _)| *laid == self.laid).map(|(_, run)| run);
        let is_running = self.running.as_ref().is_some_and(|(laid, _)| *laid == self.laid);
        let verdict = match fitting {
            _ if is_running => None,
            Some(run) => Some(run.verdict()),
            None => Some(CheckVerdict::Stale),
        };
        let failed = fitting.filter(|_| verdict == Some(CheckVerdict::Failed));
        let shown = ReviewChecks {
            verdict,
            changes_checks: !self.changed_checks().is_empty(),
            report: failed.map(|run| run.report()).unwrap_or_default(),
            marks: failed.map(|run| self.marks_of(run)).unwrap_or_default(),
        };
        let has_any = self.running.is_some() || !self.done.is_empty();
        self.checks.live.change(|status| status.review_checks = has_any.then(|| shown.into()));
    }

    fn caveat(&self) -> String {
        match &self.changed_checks()[..] {
            [] => String::new(),
            names => format!(
                "\nthis also changes tests or checks: {}",
                first_few(names, MOST_NAMED_FILES)
            ),
        }
    }

    fn changed_checks(&self) -> Vec<String> {
        let commands: Vec<String> = self
            .done
            .iter()
            .flat_map(|(_, run)| &run.results)
            .map(|it| it.command.clone())
            .collect();
        let mut names: Vec<String> =
            self.laid.iter().map(|it| self.checks.project.name_of(&it.path)).collect();
        names.retain(|name| {
            let mut words = name.split(|c: char| !c.is_alphanumeric());
            words.any(|word| WORDS_OF_TESTS.contains(&&*word.to_lowercase()))
                || SETTINGS_OF_CHECKS.iter().any(|settings| Path::new(name).ends_with(settings))
                || commands
                    .iter()
                    .flat_map(|it| it.split_whitespace())
                    .any(|word| word.trim_start_matches("./") == name)
        });
        names
    }

    /// Finds the lines of the review's files that the failures name.
    fn marks_of(&self, run: &ChecksRun) -> Vec<Check> {
        let mut marks = Vec::new();
        for failure in run.failures() {
            for (at, file) in self.review.files.iter().enumerate() {
                let name = self.checks.project.name_of(&file.location.path);
                let mut problems = problems_in(&failure.output, &name, &self.checks.project.root);
                if problems.is_empty() {
                    continue;
                }
                let blocks = change::blocks(Text::of(&file.unrefused()), Text::of(&file.after));
                for problem in &mut problems {
                    problem.line = change::carry(&(problem.line..problem.line + 1), &blocks).start;
                }
                marks.push(Check {
                    file: at,
                    server: failure.name.clone(),
                    problems: Some(Ok(problems)),
                });
            }
        }
        marks
    }
}

/// Finds `NAME:LINE`, `NAME(LINE` and Python's `NAME", line LINE`.
fn problems_in(output: &str, name: &str, root: &Path) -> Vec<Problem> {
    let from_root = format!("{}/", root.display());
    let mut problems: Vec<Problem> = Vec::new();
    for text in output.lines().filter(|text| text.contains(name)) {
        let text = text.replace(&from_root, "");
        for (at, _) in text.match_indices(name) {
            let before = text[..at].strip_suffix("./").unwrap_or(&text[..at]);
            let is_whole = !before.ends_with(|c: char| c.is_alphanumeric() || "/._-".contains(c));
            let rest = &text[at + name.len()..];
            let number = [":", "(", "\", line "].iter().find_map(|lead| rest.strip_prefix(lead));
            let number = number.and_then(|it| it.split(|c: char| !c.is_ascii_digit()).next());
            let line = number.and_then(|it| it.parse::<u32>().ok()?.checked_sub(1));
            if let Some(line) = line.filter(|_| is_whole).map(|line| line as usize)
                && problems.iter().all(|problem| problem.line != line)
            {
                problems.push(Problem { line, is_error: true, text: excerpt(&text, 200) });
            }
        }
    }
    problems
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_found_in_each_usual_form_and_only_for_that_very_file() {
        let output = " --> src/a.rs:3:9\n  File \"/p/src/a.rs\", line 5, in f\n\
                      ./src/a.rs(7,1): no\nother/src/a.rs:9\n\
                      src/a.rs:0\nsrc/a.rs is fine\nsrc/a.rs:3 again";
        let found = problems_in(output, "src/a.rs", "/p".as_ref());
        assert_eq!(Vec::from_iter(found.iter().map(|problem| problem.line)), [2, 4, 6]);
    }
}
