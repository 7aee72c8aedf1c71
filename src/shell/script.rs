//! Runs a program that is given some input, and whose status and two outputs are its answer.

use std::io::{self, Seek, Write};
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::net::unix::pipe;
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use super::describe;
use super::group::Group;
use super::process::{drain, read_for_ever};
use crate::text::figures;

const MAX_OUTPUT_BYTES: usize = 8_000_000;
const STRAY_CHECK_GAP: Duration = Duration::from_secs(5);

pub struct ScriptAnswer {
    pub code: Option<i32>,
    pub status: String,
    pub stdout: String,
    pub stderr: String,
}

/// Returns `None` if it is cancelled. Whatever the program leaves running goes on until crab exits.
pub async fn run(
    mut command: Command,
    input: &[u8],
    limit: Duration,
    cancel: &CancellationToken,
) -> Result<Option<ScriptAnswer>> {
    // A file never blocks its writer, whether or not the program reads it.
    let mut stdin = tempfile::tempfile()?;
    stdin.write_all(input).and_then(|()| stdin.rewind())?;
    let (out, out_writer) = io::pipe()?;
    let (err, err_writer) = io::pipe()?;
    let mut group = Group::spawn(command.stdin(stdin).stdout(out_writer).stderr(err_writer))?;
    drop(command);
    let mut out = pipe::Receiver::from_owned_fd(out.into())?;
    let mut err = pipe::Receiver::from_owned_fd(err.into())?;
    let mut stdout = Vec::new();
    let mut stderr = Vec::new();
    let mut keep_out = keeper(&mut stdout);
    let mut keep_err = keeper(&mut stderr);
    let exit = cancel.run_until_cancelled(group.child.wait());
    let ended = tokio::select! {
        ended = tokio::time::timeout(limit, exit) => ended,
        never = read_for_ever(&mut out, &mut keep_out) => match never {},
        never = read_for_ever(&mut err, &mut keep_err) => match never {},
    };
    let Ok(Some(status)) = ended else {
        group.stop().await;
        return if ended.is_ok() {
            Ok(None)
        } else {
            bail!("it timed out after {}", figures::duration(limit.as_millis() as u64))
        };
    };
    drain(&out, keep_out);
    drain(&err, keep_err);
    tokio::spawn(outlive(group, out, err));
    let status = status?;
    let [stdout, stderr] =
        [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).trim().to_string());
    Ok(Some(ScriptAnswer { code: status.code(), status: describe(status), stdout, stderr }))
}

fn keeper(kept: &mut Vec<u8>) -> impl FnMut(&[u8]) {
    |bytes| kept.extend(&bytes[..bytes.len().min(MAX_OUTPUT_BYTES - kept.len())])
}

/// A stray would be killed along with its group, or by a pipe that nobody reads.
async fn outlive(group: Group, mut out: pipe::Receiver, mut err: pipe::Receiver) {
    let mut drop_out = |_: &[u8]| {};
    let mut drop_err = |_: &[u8]| {};
    while group.has_members() {
        let reading = futures::future::join(
            read_for_ever(&mut out, &mut drop_out),
            read_for_ever(&mut err, &mut drop_err),
        );
        tokio::time::timeout(STRAY_CHECK_GAP, reading).await.ok();
    }
}
