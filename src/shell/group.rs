//! A child in a process group of its own, none of which outlives its owner or crab.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, PipeWriter, Write};
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, setsid, test_kill_process_group};
use tokio::process::{Child, Command};

/// Long enough for git to remove its lock file.
const TIME_TO_TIDY_UP: Duration = Duration::from_millis(200);
/// Reads lists of groups, and ends the last list once crab has gone, however it went.
const REAPER: &str =
    r#"while read -r line; do groups=$line; done; [ -z "$groups" ] || kill -s KILL -- $groups"#;

static LIVE: Mutex<(BTreeSet<i32>, Option<PipeWriter>)> = Mutex::new((BTreeSet::new(), None));

/// Where children run, and what they are not told.
#[derive(Clone)]
pub struct Launcher {
    pub cwd: PathBuf,
    /// The variables that hold providers' keys.
    pub hidden_variables: Vec<String>,
    pub variables: BTreeMap<String, String>,
}

/// Dropping it kills the group.
pub struct Group<L = Child> {
    pub child: L,
    id: Pid,
    /// These are the groups that its programs have been found to start.
    others: Vec<Pid>,
}

/// The first process of a group.
pub trait Leader {
    async fn wait(&mut self) -> io::Result<ExitStatus>;
}

impl Leader for Child {
    async fn wait(&mut self) -> io::Result<ExitStatus> {
        Child::wait(self).await
    }
}

impl Launcher {
    pub fn command(&self, program: &str) -> Command {
        let mut command = in_own_session(program);
        // The folder may have been renamed, and the line then starts with a `cd` to its new place.
        command.current_dir(self.cwd.ancestors().find(|it| it.is_dir()).unwrap_or(&self.cwd));
        for name in &self.hidden_variables {
            command.env_remove(name);
        }
        command.envs(&self.variables);
        command
    }
}

impl Group {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let child = command.spawn()?;
        let id = id_of(&child)?;
        Ok(Self::led_by(child, id))
    }
}

impl<L: Leader> Group<L> {
    /// The process must lead a session of its own.
    pub fn led_by(child: L, id: Pid) -> Self {
        tell_reaper(|live| live.insert(id.as_raw_pid()));
        Self { child, id, others: Vec::new() }
    }

    pub fn id(&self) -> i32 {
        self.id.as_raw_pid()
    }

    pub fn has_members(&self) -> bool {
        self.all().any(|group| test_kill_process_group(group).is_ok())
    }

    /// Takes in the session's other groups, and says whether there are any. It reads all processes.
    pub fn gather(&mut self) -> bool {
        let found = self.other_groups_in_session();
        tell_reaper(|live| {
            live.retain(|&id| self.others.iter().all(|group| group.as_raw_pid() != id));
            live.extend(found.iter().map(|group| group.as_raw_pid()));
        });
        self.others = found;
        !self.others.is_empty()
    }

    pub async fn stop(&mut self) {
        self.gather();
        let groups = Vec::from_iter(self.all());
        for &group in &groups {
            kill_process_group(group, Signal::TERM).ok();
        }
        tokio::time::timeout(TIME_TO_TIDY_UP, self.child.wait()).await.ok();
        for &group in &groups {
            kill_process_group(group, Signal::KILL).ok();
        }
    }

    /// Programs such as `timeout` start a group of their own. Only Linux can list those.
    fn other_groups_in_session(&self) -> Vec<Pid> {
        let group_of = |process: std::fs::DirEntry| {
            let status = std::fs::read_to_string(process.path().join("stat")).ok()?;
            let mut ids = status
                .rsplit_once(") ")?
                .1
                .split(' ')
                .skip(2)
                .map_while(|id| id.parse::<i32>().ok());
            let group = ids.next()?;
            let session = ids.next()?;
            (session == self.id() && group != session).then(|| Pid::from_raw(group))?
        };
        std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(group_of).collect()
    }
}

impl<L> Group<L> {
    fn all(&self) -> impl Iterator<Item = Pid> {
        self.others.iter().copied().chain([self.id])
    }
}

impl<L> Drop for Group<L> {
    fn drop(&mut self) {
        for group in self.all() {
            kill_process_group(group, Signal::KILL).ok();
            tell_reaper(|live| live.remove(&group.as_raw_pid()));
        }
    }
}

pub fn id_of(child: &Child) -> io::Result<Pid> {
    Ok(child.id().and_then(|id| Pid::from_raw(id as i32)).ok_or(io::ErrorKind::NotFound)?)
}

fn in_own_session(program: &str) -> Command {
    let mut command = Command::new(program);
    // SAFETY: `setsid` is a bare system call, which is safe between fork and exec. A session of its
    // own gives the child a group to kill, and no terminal to read or draw on.
    unsafe { command.pre_exec(|| Ok(setsid().map(drop)?)) };
    command
}

/// Without a reaper, only `kill -9` on crab leaves its children running.
fn tell_reaper<T>(change: impl FnOnce(&mut BTreeSet<i32>) -> T) {
    let (live, reaper) = &mut *LIVE.lock().unwrap_or_else(PoisonError::into_inner);
    change(live);
    if reaper.is_none() && !live.is_empty() {
        let start = |(reader, writer)| {
            let mut command = in_own_session("/bin/sh");
            command
                .args(["-c", REAPER])
                .env_clear()
                .current_dir("/")
                .stdin::<io::PipeReader>(reader)
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            command.spawn().map(|_| writer)
        };
        *reaper = io::pipe().and_then(start).ok();
    }
    let line = live.iter().map(|group| format!("-{group} ")).collect::<String>() + "\n";
    if let Some(reaper) = reaper.as_mut() {
        reaper.write_all(line.as_bytes()).ok();
    }
}
