//! A running command line, and its output.

use std::io;
use std::os::fd::OwnedFd;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::Result;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use super::group::{Group, Launcher};
use crate::sandbox::Sandbox;

/// More than a pipe holds, so this much is all that an ended command can have left unread.
const MAX_UNREAD_BYTES: usize = 1 << 20;
const CHUNK_BYTES: usize = 1 << 16;
const STRAY_CHECK_GAP: Duration = Duration::from_secs(1);

/// Nobody is there to page, edit or type a password.
const NO_INTERACTION: [(&str, &str); 10] = [
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("EDITOR", "true"),
    ("VISUAL", "true"),
    ("GIT_EDITOR", "true"),
    ("GIT_SEQUENCE_EDITOR", "true"),
    ("MANPAGER", "cat"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
];

pub struct Process {
    pub group: Group,
    output: pipe::Receiver,
}

impl Process {
    pub fn spawn(line: &str, launcher: &Launcher, sandbox: Option<&Sandbox>) -> Result<Self> {
        // One pipe for both streams keeps them in the order in which they were written.
        let (reader, writer) = io::pipe()?;
        let mut command = launcher.command("bash");
        // With CDPATH, a `cd` could lead somewhere else than the gate has judged.
        command.args(["-c", "--", line]).envs(NO_INTERACTION).env_remove("CDPATH");
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        if let Some(sandbox) = sandbox {
            sandbox.confine(&mut command)?;
        }
        let output = pipe::Receiver::from_owned_fd(OwnedFd::from(reader))?;
        Ok(Self { group: Group::spawn(&mut command)?, output })
    }

    /// Returns when the command does, even if something that it started still holds the pipe.
    pub async fn wait(&mut self, mut take: impl FnMut(&[u8])) -> io::Result<ExitStatus> {
        tokio::select! {
            status = self.group.child.wait() => status,
            never = read_for_ever(&mut self.output, &mut take) => match never {},
        }
    }

    /// Returns once all that the command left running has ended too.
    pub async fn wait_for_strays(&mut self, mut take: impl FnMut(&[u8])) {
        while self.group.has_members() {
            tokio::time::timeout(STRAY_CHECK_GAP, read_for_ever(&mut self.output, &mut take))
                .await
                .ok();
        }
    }

    pub fn drain(&self, take: impl FnMut(&[u8])) {
        drain(&self.output, take);
    }
}

/// Reads directly, since tokio may not have heard yet that the pipe has something.
pub fn drain(pipe: &pipe::Receiver, mut take: impl FnMut(&[u8])) {
    let mut buffer = vec![0; CHUNK_BYTES];
    let mut drained = 0;
    while drained < MAX_UNREAD_BYTES
        && let Ok(length @ 1..) = rustix::io::read(pipe, &mut buffer[..])
    {
        take(&buffer[..length]);
        drained += length;
    }
}

/// It stays pending once the stream has ended.
pub async fn read_for_ever(
    stream: &mut (impl AsyncReadExt + Unpin),
    take: &mut impl FnMut(&[u8]),
) -> std::convert::Infallible {
    let mut buffer = vec![0; CHUNK_BYTES];
    while let Ok(length @ 1..) = stream.read(&mut buffer).await {
        take(&buffer[..length]);
    }
    std::future::pending().await
}
