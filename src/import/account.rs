//! What an import has done, and what the imported sessions come to.

use std::fmt::Display;
use std::path::Path;

use anyhow::Result;

use crate::config::Peer;
use crate::foreign::transcripts::Unknown;
use crate::ledger::{Days, Grouping, Ledger, MetricsReport, Whose};
use crate::log::MissCause;
use crate::text::figures::{percent, plural};
use crate::text::{excerpt, first_few};

const MOST_NAMED: usize = 3;

#[derive(Default)]
pub struct ImportAccount {
    pub(super) new: u64,
    pub(super) grown: u64,
    pub(super) unchanged: u64,
    pub(super) unknown: Unknown,
    peers: Vec<Peer>,
    skipped: Vec<String>,
    reports: Vec<(Peer, MetricsReport)>,
}

impl ImportAccount {
    pub(super) fn new(peers: &[Peer]) -> Self {
        Self { peers: peers.into(), ..Self::default() }
    }

    pub(super) fn skip(&mut self, path: &Path, why: impl Display) {
        self.skipped.push(format!("{} is skipped: {why}", path.display()));
    }

    pub(super) fn sum_up(&mut self, ledger: &Ledger) -> Result<()> {
        for &peer in &self.peers {
            let mut report = MetricsReport {
                whose: Whose::of(Some(peer)),
                ..MetricsReport::new(Grouping::Session, Days::default())
            };
            report.add_ledger(ledger)?;
            report.add_misses(ledger)?;
            if report.total.calls > 0 {
                self.reports.push((peer, report));
            }
        }
        Ok(())
    }

    pub fn warnings(&self) -> Vec<String> {
        let Unknown { records, kinds, fields, damaged_lines } = &self.unknown;
        let [kinds, named_fields] = [kinds, fields].map(|names| {
            first_few(&names.iter().map(|it| excerpt(it, 40)).collect::<Vec<_>>(), MOST_NAMED)
        });
        let passed = [
            (*records > 0).then(|| format!("{} ({kinds})", plural(*records, "unknown record"))),
            (!fields.is_empty()).then(|| {
                format!("{} ({named_fields})", plural(fields.len() as u64, "unknown field"))
            }),
            (*damaged_lines > 0).then(|| plural(*damaged_lines, "damaged line")),
        ];
        let passed = passed.into_iter().flatten().reduce(|all, next| format!("{all}, {next}"));
        self.skipped.iter().cloned().chain(passed.map(|it| format!("passed over {it}"))).collect()
    }

    pub fn lines(&self) -> Vec<String> {
        if self.reports.is_empty() {
            let names: Vec<_> = self.peers.iter().map(|peer| peer.title()).collect();
            return vec![format!("Found no sessions of this project from {}.", names.join(" or "))];
        }
        let mut lines = vec![format!(
            "Imported {}; {} had grown, and {} had not.",
            plural(self.new, "new session"),
            self.grown,
            self.unchanged
        )];
        for (peer, MetricsReport { total, groups, misses, left_out, .. }) in &self.reports {
            let sessions = plural(groups.len() as u64, "session");
            let calls = plural(total.calls, "call");
            let hit = percent(total.hit_tokens, total.counted_tokens);
            lines.push(format!(
                "{}: {sessions} · {calls} · {} at list prices · hit {hit}",
                peer.title(),
                total.cost_text()
            ));
            lines.push(match misses.get(&MissCause::Expired.to_string()) {
                Some(it) => format!(
                    "  Expired caches cost {} of that, in {}.",
                    it.cost_text(),
                    plural(it.calls, "call")
                ),
                None => "  No cache is known to have expired.".into(),
            });
            lines.extend(left_out.iter().map(|((_, why), calls)| {
                format!("  Not in the cost: {}, {why}", plural(*calls, "call"))
            }));
        }
        if self.reports.iter().any(|(_, report)| !report.left_out.is_empty()) {
            lines.push(
                "After adding a price, with a `since` before those calls, import again.".into(),
            );
        }
        lines.push(
            "On a subscription, you did not pay those prices. None of it counts against a budget."
                .into(),
        );
        lines
    }
}
