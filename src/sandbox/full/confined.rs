//! One command in full confinement, from its start to its status.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use rustix::process::{Pid, Signal};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use super::Enclosure;
use super::blocks::Aftermath;
use super::enclosure::Started;
use super::network::{Connections, Proxy};
use super::passage::Passage;
use super::view::{Planner, View};
use super::watcher::{Watcher, Writes};
use crate::checkpoints::Notes;
use crate::gate::Rights;
use crate::sandbox::Confinement;
use crate::sys::lock;

/// These lead to services of the machine's, which are out of reach.
const SERVICE_VARIABLES: [&str; 5] =
    ["DBUS_SESSION_BUS_ADDRESS", "DISPLAY", "SSH_AUTH_SOCK", "TMUX", "WAYLAND_DISPLAY"];

pub struct Confined {
    id: Pid,
    enclosure: Arc<Enclosure>,
    passage: Arc<Passage>,
    view: Arc<View>,
    rights: Rights,
    channel: UnixStream,
    status: Option<ExitStatus>,
}

impl Confined {
    /// The command's program, arguments, folder and variables are used, and nothing else of it.
    pub fn start(
        enclosure: Arc<Enclosure>,
        confinement: &Confinement,
        command: &Command,
        output: OwnedFd,
        notes: Arc<Mutex<Notes>>,
    ) -> Result<Self> {
        let rights = confinement.rights.clone();
        let passage = Arc::new(Passage::new(confinement.approver.clone()));
        let mut plan = Planner::plan(&enclosure, &rights, variables_of(command))?;
        let cwd = command.get_current_dir().unwrap_or(&enclosure.project.cwd);
        let mut order = plan.view.order(cwd, rights.has_network);
        for name in SERVICE_VARIABLES {
            plan.variables.remove(&OsString::from(name));
        }
        // No link can lead from a cache's layer into the project, and uv warns of that each time.
        plan.variables.entry("UV_LINK_MODE".into()).or_insert("copy".into());
        let mut proxy = None;
        if !rights.has_network {
            let opened = Proxy::open(&enclosure, &passage)?;
            plan.variables.extend(opened.variables());
            proxy = Some(opened);
        }
        order.variables = std::mem::take(&mut plan.variables).into_iter().collect();
        let arguments = [command.get_program()].into_iter().chain(command.get_args());
        order.arguments = arguments.map(OsString::from).collect();

        let Started { id, listener, channel } = enclosure.run(&order, output.as_fd())?;
        let view = Arc::new(std::mem::take(&mut plan.view));
        let connections = Connections::new(&enclosure, &passage, proxy, plan.opened.clone());
        let writes = Writes::new(&enclosure.project, &rights, plan, &view, notes.clone(), &passage);
        Watcher::start(listener, writes, connections, notes, passage.clone())?;
        channel.0.set_nonblocking(true)?;
        let channel = UnixStream::from_std(channel.0)?;
        Ok(Self { id, enclosure, passage, view, rights, channel, status: None })
    }

    /// This is the id of its process, and of its group and session.
    pub fn id(&self) -> Pid {
        self.id
    }

    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        if let Some(status) = self.status {
            return Ok(status);
        }
        // The status is written at once, so nothing is lost if this is cancelled. Without one, the
        // whole enclosure has been killed.
        let raw = self.channel.read_i32_le().await.unwrap_or(Signal::KILL.as_raw());
        Ok(*self.status.insert(ExitStatus::from_raw(raw)))
    }

    /// Returns a way to tell how long the command has waited for the user.
    pub fn time_spent_asking(&self) -> impl Fn() -> Duration + use<> {
        let passage = self.passage.clone();
        move || passage.time_spent_asking()
    }

    pub fn go_on_as_job(&self) {
        self.passage.is_job.cancel();
    }

    /// Returns what to tell the model of all that the command was kept from.
    pub fn blocks(&self, line: &str, output: &str, has_failed: bool) -> Vec<String> {
        let project = &self.enclosure.project;
        let aftermath =
            Aftermath { project, view: &self.view, rights: &self.rights, line, output, has_failed };
        lock(&self.passage.blocks).explain(&aftermath)
    }
}

fn variables_of(command: &Command) -> BTreeMap<OsString, OsString> {
    let mut variables: BTreeMap<_, _> = std::env::vars_os().collect();
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => variables.insert(name.into(), value.into()),
            None => variables.remove(name),
        };
    }
    variables
}
