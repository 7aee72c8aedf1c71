//! Stands in for full confinement, on a system other than Linux. None of it can be made.

use std::io;
use std::os::fd::OwnedFd;
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail};
use rustix::process::Pid;

use super::Confinement;
use crate::checkpoints::Notes;
use crate::project::Project;

pub const KEEPER_ARGUMENT: &str = "--keep-sandbox";
const NEEDS_LINUX: &str = "the sandbox needs Linux, as a virtual machine has";

pub enum Enclosure {}

pub enum Confined {}

pub fn serve_as_keeper() -> Result<()> {
    bail!(NEEDS_LINUX)
}

pub fn remedy() -> Option<String> {
    None
}

impl Enclosure {
    pub fn open(_: &Project, _: bool) -> Result<Self> {
        bail!(NEEDS_LINUX)
    }

    pub fn probe(&self) -> Result<()> {
        match *self {}
    }

    pub fn is_alive(&self) -> bool {
        match *self {}
    }

    pub fn close(&self) {
        match *self {}
    }
}

impl Confined {
    pub fn start(
        _: Arc<Enclosure>,
        _: &Confinement,
        _: &Command,
        _: OwnedFd,
        _: Arc<Mutex<Notes>>,
    ) -> Result<Self> {
        bail!(NEEDS_LINUX)
    }

    pub fn id(&self) -> Pid {
        match *self {}
    }

    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        match *self {}
    }

    pub fn time_spent_asking(&self) -> impl Fn() -> Duration + use<> {
        || Duration::ZERO
    }

    pub fn go_on_as_job(&self) {
        match *self {}
    }

    pub fn blocks(&self, _: &str, _: &str, _: bool) -> Vec<String> {
        match *self {}
    }
}
