//! Tells an enclosure's own ports and sockets from the machine's.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Mutex, Weak};

use bstr::ByteSlice;

use super::relay::Relay;
use crate::sys::lock;

/// In `/proc/net/tcp`, this is the state of a socket that listens.
const LISTENING: &str = "0A";

#[derive(Default)]
pub struct Loopback {
    /// A port is here once for each running command that has listened on it.
    pub own_ports: Mutex<Vec<u16>>,
    /// Confined commands have made these sockets.
    pub own_sockets: Mutex<HashSet<PathBuf>>,
    /// Each leads to the machine's port, for as long as a command that may use it runs.
    pub bridges: Mutex<HashMap<u16, Weak<Relay>>>,
    /// The user has opened these ports of the enclosure to the machine.
    pub visited_ports: Mutex<HashSet<u16>>,
}

impl Loopback {
    pub fn is_own_port(&self, port: u16) -> bool {
        lock(&self.own_ports).contains(&port)
    }

    /// Returns the sockets that programs outside have made among the files.
    pub fn sockets_of_the_machine(&self) -> HashSet<PathBuf> {
        let table = std::fs::read("/proc/net/unix").unwrap_or_default();
        let paths = table.lines().filter_map(|line| Some(&line[line.find(" /")? + 1..]));
        let mut paths: HashSet<PathBuf> =
            paths.map(|path| OsStr::from_bytes(path).into()).collect();
        let own = lock(&self.own_sockets);
        paths.retain(|path| !own.contains(path));
        paths
    }
}

pub fn machine_listens_on(port: u16) -> bool {
    let ending = format!(":{port:04X}");
    let is_listening = |line: &str| {
        let fields: Vec<&str> = line.split_whitespace().take(4).collect();
        matches!(fields[..], [_, local, _, LISTENING] if local.ends_with(&ending))
    };
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(std::fs::read_to_string);
    tables.into_iter().any(|table| table.lines().any(is_listening))
}
