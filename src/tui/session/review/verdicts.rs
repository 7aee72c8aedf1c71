//! What the project's checks and a second reader make of the review that shows.

use std::sync::Arc;

use super::ReviewPane;
use crate::change::Marks;
use crate::log::CheckVerdict;
use crate::protocol::{Control, SecondReading, Status, Work};
use crate::text::figures::plural;
use crate::tui::effect::Effect;

impl ReviewPane {
    pub fn show_checks(&mut self, status: &Status) {
        self.of_project.clone_from(&status.review_checks);
        if let Some(diff) = &mut self.pending {
            let marks = status.review_checks.iter().flat_map(|checks| &checks.marks);
            diff.show_checks(&status.checks.iter().chain(marks).cloned().collect());
        }
    }

    pub fn has_failed_checks(&self) -> bool {
        self.of_project.as_ref().is_some_and(|it| it.verdict == Some(CheckVerdict::Failed))
    }

    pub(super) fn run_checks(&self) -> Effect {
        match self.question.as_ref().zip(self.pending.as_ref()) {
            Some((question, diff)) => Effect::request(Control::RunChecks {
                question: question.id,
                marks: Marks::of(&diff.review),
            }),
            None => Effect::request(Work::Check),
        }
    }

    pub(super) fn send_failure(&mut self) -> Effect {
        let checks = self.of_project.clone().filter(|_| self.has_failed_checks());
        let Some((checks, diff)) = checks.zip(self.pending.as_mut()) else {
            return Effect::flash("no check has failed on this change");
        };
        diff.refuse_rest_with(checks.report.clone());
        self.submit_pending()
    }

    /// Returns whether it is a new reading, or one that has just ended.
    pub fn show_reading(&mut self, reading: &Option<Arc<SecondReading>>) -> bool {
        if self.reading == *reading {
            return false;
        }
        self.reading.clone_from(reading);
        self.findings = reading.as_ref().and_then(|it| it.findings.clone()).unwrap_or_default();
        self.place_findings();
        reading.is_some()
    }

    pub(super) fn place_findings(&mut self) {
        if let Some(diff) = self.pending.as_mut().or(self.changes.as_mut()) {
            diff.show_findings(&self.findings);
        }
        if let Some(diff) = self.changes.as_mut().filter(|_| self.findings.is_empty()) {
            diff.show_findings(&[]);
        }
    }

    pub(super) fn settle_finding(&mut self, at: usize) {
        if at < self.findings.len() {
            self.findings.remove(at);
        }
        self.place_findings();
        if let Some(diff) = self.diff_mut() {
            diff.go_to_next_finding();
        }
    }

    /// Returns the words for the pane's title.
    pub(super) fn verdicts(&self) -> String {
        let mut words = String::new();
        if let Some(checks) = &self.of_project {
            let verdict = checks.verdict.map_or("running".into(), |verdict| verdict.to_string());
            let caveat = if checks.changes_checks { ", tests changed" } else { "" };
            words += &format!("checks {verdict}{caveat} · ");
        }
        match self.reading.as_deref() {
            Some(SecondReading { findings: Some(_), cost, .. }) => {
                words + &format!("{} for {cost} · ", plural(self.findings.len() as u64, "finding"))
            }
            Some(_) => words + "being read · ",
            None => words,
        }
    }
}
