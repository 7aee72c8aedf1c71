//! `crab audit`: checks the logs, their requests and the ledger against each other.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;

use super::{output, project};
use crate::ledger::{Findings, Ledger, Rebuild};
use crate::log::{self, Body, Log, Record, Replay, request};
use crate::project::Project;
use crate::provider::ENCODER_VERSION;
use crate::text::figures::plural;
use crate::text::sha256;

#[derive(clap::Args)]
pub struct Arguments {
    /// Rebuild the ledger from the logs, with the costs they recorded
    #[arg(long)]
    repair: bool,
}

pub fn main(Arguments { repair }: Arguments) -> Result<ExitCode> {
    let project = project()?;
    let ledger_file = project.ledger_file();
    let logs = log::list(&project.sessions_folder());
    if logs.is_empty() && !ledger_file.metadata().is_ok_and(|file| file.len() > 0) {
        output::line("Nothing to check: this project has no sessions.")?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut findings = Findings::default();
    let mut requests = 0;
    let mut imported = 0;
    // A kill can come between a record and its row. That is no fault, but a ledger that has gone is
    // one.
    if !repair && ledger_file.exists() {
        // Whatever stops this is found again below.
        let behind = Ledger::catch_up(&project.store).unwrap_or_default();
        findings.remarks.extend(behind.iter().map(|id| {
            format!("session {id} ended before its last records were booked, and now they are")
        }));
    }
    let (mut rebuild, moved) = if repair {
        Rebuild::to_repair(&ledger_file)?
    } else {
        (Rebuild::to_check(&ledger_file)?, None)
    };
    findings.remarks.extend(
        moved.map(|path| format!("the ledger was damaged, and is kept as {}", path.display())),
    );
    for log in &logs {
        let is_live = Log::is_held(&log.path);
        if is_live {
            findings
                .remarks
                .push(format!("session {} is open, so its rows are not compared", log.id));
        }
        match log::read(&log.path) {
            Ok(contents) => {
                findings.remarks.extend(contents.warning(&log.path));
                requests += check_requests(&log.id, &contents.records, &project, &mut findings);
                imported += u64::from(contents.records.first().is_some_and(|it| it.is_imported()));
                rebuild.add_log(&log.id, &log.path, is_live)?;
            }
            Err(error) => findings.mismatches.push(format!("{error:#}")),
        }
    }
    if imported > 0 {
        findings.remarks.push(format!(
            "the imported requests in {} are not re-checkable",
            plural(imported, "log")
        ));
    }
    let differences = rebuild.compare(&mut findings)?;
    rebuild.recompute(repair, &mut findings)?;
    let is_repairable = !repair && !differences.is_empty();
    if repair {
        rebuild.commit()?;
        output::line(&format!(
            "Rebuilt the ledger, which mended {}.",
            plural(differences.len() as u64, "row")
        ))?;
    } else {
        findings.mismatches.extend(differences);
    }

    for remark in &findings.remarks {
        output::paragraph(&format!("note: {remark}"))?;
    }
    for mismatch in &findings.mismatches {
        output::paragraph(&format!("mismatch: {mismatch}"))?;
    }
    output::paragraph(&format!(
        "Checked {}, {} and {}: {}.{}",
        plural(logs.len() as u64, "log"),
        plural(requests, "request"),
        plural(findings.rows, "cost"),
        plural(findings.mismatches.len() as u64, "mismatch"),
        if is_repairable {
            " `crab audit --repair` rebuilds the ledger from the logs."
        } else {
            ""
        }
    ))?;
    Ok(if findings.mismatches.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Returns how many requests it rebuilt.
fn check_requests(
    session_id: &str,
    records: &[Arc<Record>],
    project: &Project,
    findings: &mut Findings,
) -> u64 {
    let mut state = Replay::default();
    let mut rebuilt = 0;
    let mut newer = 0;
    for record in records {
        state.apply(record);
        let Body::CallStart(start) = &record.body else { continue };
        if start.shape.encoder > ENCODER_VERSION {
            newer += 1;
            continue;
        }
        rebuilt += 1;
        if sha256(request::body(
            &state,
            &start.shape,
            start.excerpt.as_ref(),
            &project.attachments(),
        )) != start.sha256
        {
            let problem = match request::lost_image(&state, &project.attachments()) {
                Some(name) => format!(
                    "the request cannot be rebuilt, because the image {name} is no longer stored"
                ),
                None => "the request rebuilt from the log does not have the logged hash".into(),
            };
            findings.mismatches.push(format!("session {session_id}, call {}: {problem}", start.n));
        }
    }
    if newer > 0 {
        findings.remarks.push(format!(
            "session {session_id}: {} by a newer encoder, not re-checkable",
            plural(newer, "request")
        ));
    }
    rebuilt
}
