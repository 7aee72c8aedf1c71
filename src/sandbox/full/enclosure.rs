//! crab's end of one work tree's namespaces.

use std::fs;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::Pid;
use tokio::net::TcpSocket;

use super::channel::{Channel, Order, Overlay, Request};
use super::keeper::KEEPER_ARGUMENT;
use super::layers::Layers;
use super::network::Loopback;
use super::view::{Shields, View};
use super::watcher;
use crate::project::Project;
use crate::sys::{create_private_folder, lock};

const APPARMOR_SWITCH: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
/// While one of these files holds a 0, there are no user namespaces.
const SWITCHES: [(&str, &str); 2] = [
    ("/proc/sys/kernel/unprivileged_userns_clone", "kernel.unprivileged_userns_clone=1"),
    ("/proc/sys/user/max_user_namespaces", "user.max_user_namespaces=10000"),
];
const APPARMOR_PROFILE: &str = include_str!("apparmor-profile");

pub struct Enclosure {
    pub(super) project: Project,
    pub(super) layers: Mutex<Layers>,
    pub(super) shields: Mutex<Shields>,
    pub(super) loopback: Loopback,
    channel: Mutex<Channel>,
    /// This is the keeper's parent, which only waits for it.
    process: Mutex<Option<Child>>,
}

/// A command that has been started, and is stopped at its first watched call.
pub struct Started {
    pub id: Pid,
    pub listener: OwnedFd,
    /// Its status comes on this.
    pub channel: Channel,
}

impl Enclosure {
    pub fn open(project: &Project, has_network: bool) -> Result<Self> {
        let home = project.home().user_folder().and_then(|home| home.canonicalize().ok());
        ensure!(
            !home.is_some_and(|home| home.starts_with(&project.root)),
            "this project is a whole home folder; start crab in a folder below it"
        );
        let (channel, other_end) = Channel::pair()?;
        // This is the running program even after an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("crab").arg(KEEPER_ARGUMENT).env_clear().current_dir("/").process_group(0);
        command.stdin(other_end).stdout(Stdio::null()).stderr(Stdio::null());
        let process = command.spawn().context("crab cannot start its own program")?;
        drop(command);
        let id = process.id();
        let enclosure = Self {
            project: project.clone(),
            layers: Layers::new(&project.store).into(),
            shields: Mutex::default(),
            loopback: Loopback::default(),
            channel: channel.into(),
            process: Some(process).into(),
        };
        let enclose = || {
            lock(&enclosure.channel).outcome()?;
            map_users(id).context("a user namespace cannot be given its user")?;
            enclosure.request(&Request::Enclose { has_network }, &[])
        };
        match enclose() {
            Ok(_) => Ok(enclosure),
            Err(error) => bail!("{error:#}; {}", way_to_namespaces()),
        }
    }

    /// Tries what opening has not: a layer, and a confined process that is watched.
    pub fn probe(&self) -> Result<()> {
        self.try_layer().context(
            "package caches cannot have a layer, which takes overlayfs, \
             and crab's home folder on a local file system",
        )?;
        let order = View::bare().order(Path::new("/"), true);
        let started = self.run(&order, fs::File::open("/dev/null")?.as_fd())?;
        watcher::probe(started.listener).context(
            "commands cannot be watched, since crab may not read their memory; \
             kernel.yama.ptrace_scope must be under 3",
        )
    }

    pub fn is_alive(&self) -> bool {
        let mut process = lock(&self.process);
        process.as_mut().is_some_and(|process| matches!(process.try_wait(), Ok(None)))
    }

    /// The keeper exits at the end of its channel, and every process in the enclosure with it.
    pub fn close(&self) {
        lock(&self.channel).0.shutdown(Shutdown::Both).ok();
        if let Some(mut process) = lock(&self.process).take() {
            // Its layers are written to the disk first, which nobody need wait for.
            std::thread::spawn(move || process.wait());
        }
    }

    pub(super) fn run(&self, order: &Order, output: BorrowedFd) -> Result<Started> {
        let (channel, other_end) = Channel::pair()?;
        self.request(&Request::Run, &[other_end.as_fd(), output])?;
        drop(other_end);
        channel.send(order, &[])?;
        let Ok([listener, identity]) = <[OwnedFd; 2]>::try_from(channel.outcome()?) else {
            bail!("the command has come with no listener")
        };
        let id = rustix::net::sockopt::socket_peercred(identity)?.pid;
        Ok(Started { id, listener, channel })
    }

    pub(super) fn lay(&self, number: usize, overlay: Overlay) -> Result<()> {
        self.request(&Request::Lay(number, overlay), &[]).map(drop)
    }

    /// Returns a socket that is in the enclosure's network, wherever it is used.
    pub(super) fn socket(&self, is_v6: bool) -> Result<TcpSocket> {
        let socket = self.request(&Request::Socket { is_v6 }, &[])?.pop();
        let socket = std::net::TcpStream::from(socket.context("no socket has come")?);
        socket.set_nonblocking(true)?;
        Ok(TcpSocket::from_std_stream(socket))
    }

    fn try_layer(&self) -> Result<()> {
        let home = self.project.home().folder();
        create_private_folder(home)?;
        let scratch = tempfile::tempdir_in(home.canonicalize()?)?;
        for part in ["lower", "upper", "work"] {
            fs::create_dir(scratch.path().join(part))?;
        }
        let overlay = Overlay {
            lower: scratch.path().join("lower"),
            layer: scratch.path().into(),
            is_filled: false,
        };
        self.request(&Request::TryLayer(overlay), &[]).map(drop)
    }

    fn request(&self, request: &Request, descriptors: &[BorrowedFd]) -> Result<Vec<OwnedFd>> {
        let channel = lock(&self.channel);
        channel.send(request, descriptors)?;
        channel.outcome()
    }
}

impl Drop for Enclosure {
    fn drop(&mut self) {
        self.close();
    }
}

/// Commands see the user's own ids. Root may map every id, which unpacking an archive needs.
fn map_users(process: u32) -> Result<()> {
    let folder = PathBuf::from(format!("/proc/{process}"));
    let user = rustix::process::geteuid().as_raw();
    let group = rustix::process::getegid().as_raw();
    for (name, own) in [("uid_map", user), ("gid_map", group)] {
        let mut all = String::new();
        for line in fs::read_to_string(Path::new("/proc/self").join(name))?.lines() {
            if let [first, _, count] = line.split_whitespace().collect::<Vec<_>>()[..] {
                all += &format!("{first} {first} {count}\n");
            }
        }
        if user != 0 || fs::write(folder.join(name), all).is_err() {
            fs::write(folder.join("setgroups"), "deny")?;
            fs::write(folder.join(name), format!("{own} {own} 1\n"))?;
        }
    }
    Ok(())
}

fn way_to_namespaces() -> String {
    if let Some((_, setting)) = SWITCHES.iter().find(|(file, _)| holds(file, "0")) {
        format!("`sudo sysctl {setting}` allows them")
    } else if holds(APPARMOR_SWITCH, "1") {
        "AppArmor wants a profile for crab, and `crab doctor` prints the line to install it".into()
    } else {
        "a container must allow user namespaces and mounts in them, which Docker does with \
         --security-opt for seccomp=unconfined, apparmor=unconfined and systempaths=unconfined"
            .into()
    }
}

/// Returns a shell line that would let this program have its namespaces, where AppArmor is in
/// charge of that.
pub fn remedy() -> Option<String> {
    let program = std::env::current_exe().ok().filter(|_| holds(APPARMOR_SWITCH, "1"))?;
    Some(line_to_install_profile(&program))
}

fn line_to_install_profile(program: &Path) -> String {
    let profile = APPARMOR_PROFILE.replace("PROGRAM", &program.to_string_lossy());
    let quoted = |line: &str| format!("'{}'", line.trim().replace('\'', r"'\''"));
    let lines: Vec<String> = profile.lines().map(quoted).collect();
    format!(
        r"printf '%s\n' {} | sudo tee /etc/apparmor.d/crab && sudo apparmor_parser -r {}",
        lines.join(" "),
        "/etc/apparmor.d/crab"
    )
}

fn holds(file: &str, value: &str) -> bool {
    fs::read_to_string(file).is_ok_and(|text| text.trim() == value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_for_apparmor_prints_a_profile_for_the_program() {
        let line = line_to_install_profile("/opt/it's here/crab".as_ref());
        let (printing, _) = line.split_once(" | ").unwrap();
        let printed = Command::new("sh").args(["-c", printing]).output().unwrap().stdout;
        assert_eq!(
            String::from_utf8(printed).unwrap(),
            "abi <abi/4.0>,\nprofile crab \"/opt/it's here/crab\" flags=(unconfined) {\n\
             userns,\n}\n"
        );
    }
}
