//! A running command line, and its output.

use std::io;
use std::os::fd::OwnedFd;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

use super::command::may_start_background;
use super::group::{Group, Launcher, Leader, id_of};
use crate::sandbox::{Confined, Confinement};

/// More than a pipe holds, so this much is all that an ended command can have left unread.
const MAX_UNREAD_BYTES: usize = 1 << 20;
const CHUNK_BYTES: usize = 1 << 16;
const SHORTEST_SLEEP: Duration = Duration::from_millis(50);
const STRAY_CHECK_GAP: Duration = Duration::from_secs(1);

/// Nobody is there to page, edit or type a password. What Python has printed must not be lost in
/// its buffer when it is killed.
const NO_INTERACTION: [(&str, &str); 9] = [
    ("PYTHONUNBUFFERED", "1"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("EDITOR", "true"),
    ("VISUAL", "true"),
    ("MANPAGER", "cat"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
];

/// These stand in for the user's editors in git, and yield to any that the line names, with `-c` or
/// with any of git's variables. `GIT_EDITOR=true` would outrank most of those.
const GIT_EDITORS: [(&str, &str); 2] = [
    ("core.editor", r#"sh -c "$EDITOR \"\$@\"" editor"#),
    ("sequence.editor", r#"sh -c "$(git var GIT_EDITOR) \"\$@\"" editor"#),
];

pub struct Process {
    pub group: Group<Bash>,
    output: pipe::Receiver,
}

/// The shell is crab's own child, unless the sandbox's keeper has started it.
pub enum Bash {
    Own(Child),
    #[cfg(target_os = "linux")]
    Unforked(super::unforked::Unforked),
    Confined(Box<Confined>),
}

impl Leader for Bash {
    async fn wait(&mut self) -> io::Result<ExitStatus> {
        match self {
            Self::Own(child) => child.wait().await,
            #[cfg(target_os = "linux")]
            Self::Unforked(child) => child.wait().await,
            Self::Confined(confined) => confined.wait().await,
        }
    }
}

impl Process {
    pub fn spawn(
        line: &str,
        launcher: &Launcher,
        confinement: Option<&Confinement>,
    ) -> Result<Self> {
        // One pipe for both streams keeps them in the order in which they were written.
        let (reader, writer) = io::pipe()?;
        let mut command = launcher.command("bash");
        // With CDPATH, a `cd` could lead somewhere else than the gate has judged.
        command.args(["-c", "--", line]).envs(NO_INTERACTION).env_remove("CDPATH");
        set_git_editors(&mut command, launcher);
        let output = pipe::Receiver::from_owned_fd(OwnedFd::from(reader))?;
        if let Some(confinement) = confinement {
            if let Some(notes) = confinement.notes.clone() {
                let confined = confinement.start(command.as_std(), writer.into(), notes)?;
                let id = confined.id();
                return Ok(Self {
                    group: Group::led_by(Bash::Confined(confined.into()), id),
                    output,
                });
            }
            confinement.confine_partly(&mut command)?;
        }
        #[cfg(target_os = "linux")]
        if confinement.is_none() && !launcher.variables.contains_key("PATH") {
            use std::os::fd::AsFd;
            let child = super::unforked::Unforked::spawn(command.as_std(), writer.as_fd())?;
            let id = child.id;
            return Ok(Self { group: Group::led_by(Bash::Unforked(child), id), output });
        }
        let child =
            command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
        let id = id_of(&child)?;
        Ok(Self { group: Group::led_by(Bash::Own(child), id), output })
    }

    pub fn confined(&self) -> Option<&Confined> {
        match &self.group.child {
            Bash::Confined(confined) => Some(confined),
            _ => None,
        }
    }

    pub fn go_on_as_job(&self) {
        if let Some(confined) = self.confined() {
            confined.go_on_as_job();
        }
    }

    /// Returns once the command has had this long, apart from its waits for the user.
    pub fn time_limit(&self, limit: Duration) -> impl Future<Output = ()> + use<> {
        let started = Instant::now();
        let asking = self.confined().map(Confined::time_spent_asking);
        async move {
            loop {
                let waited = asking.as_ref().map_or(Duration::ZERO, |asking| asking());
                let Some(left) = (limit + waited).checked_sub(started.elapsed()) else { return };
                tokio::time::sleep(left.max(SHORTEST_SLEEP)).await;
            }
        }
    }

    /// Returns when the command does, even if something that it started still holds the pipe.
    pub async fn wait(&mut self, mut take: impl FnMut(&[u8])) -> io::Result<ExitStatus> {
        tokio::select! {
            status = self.group.child.wait() => status,
            never = read_for_ever(&mut self.output, &mut take) => match never {},
        }
    }

    /// Says whether a command that has exited has left anything running. Looking beyond its own
    /// group is slow, so that takes a sign: a `&`, or output that is still open.
    pub fn has_strays(&mut self, line: &str) -> bool {
        let mut watched = [PollFd::new(&self.output, PollFlags::IN)];
        poll(&mut watched, Some(&Timespec::default())).ok();
        let is_open = !watched[0].revents().contains(PollFlags::HUP);
        let may_have_moved = is_open || may_start_background(line);
        (may_have_moved && self.group.gather()) || self.group.has_members()
    }

    /// Returns once all that the command left running has ended too.
    pub async fn wait_for_strays(&mut self, mut take: impl FnMut(&[u8])) {
        while self.group.has_members() || self.group.gather() {
            tokio::time::timeout(STRAY_CHECK_GAP, read_for_ever(&mut self.output, &mut take))
                .await
                .ok();
        }
    }

    pub fn drain(&self, take: impl FnMut(&[u8])) {
        drain(&self.output, take);
    }
}

/// The user's environment may have settings for git of its own, which these follow.
fn set_git_editors(command: &mut Command, launcher: &Launcher) {
    const COUNT: &str = "GIT_CONFIG_COUNT";
    let earlier = launcher.variables.get(COUNT).cloned().or_else(|| std::env::var(COUNT).ok());
    let mut count: u64 = earlier.and_then(|count| count.parse::<u32>().ok()).unwrap_or(0).into();
    for (key, value) in GIT_EDITORS {
        command.env(format!("GIT_CONFIG_KEY_{count}"), key);
        command.env(format!("GIT_CONFIG_VALUE_{count}"), value);
        count += 1;
    }
    command
        .env(COUNT, count.to_string())
        .env_remove("GIT_EDITOR")
        .env_remove("GIT_SEQUENCE_EDITOR");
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
