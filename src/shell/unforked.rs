//! Starts a program in a session of its own without copying crab first. The standard library must
//! fork to do that, which takes longer than a short command does.

use std::collections::HashMap;
use std::ffi::{CString, OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, WaitOptions, waitpid};

pub struct Unforked {
    pub id: Pid,
    /// A thread waits for it, so it is reaped even if nobody asks.
    ending: Shared<BoxFuture<'static, Result<ExitStatus, Errno>>>,
}

impl Unforked {
    /// It reads nothing, and both of its outputs go to `output`. The program is looked for on
    /// crab's own `PATH`.
    pub fn spawn(command: &Command, output: BorrowedFd) -> io::Result<Self> {
        let id = start(command, output)?;
        let wait = move || {
            let ended = retry_on_intr(|| waitpid(Some(id), WaitOptions::empty()))?;
            Ok(ExitStatus::from_raw(ended.ok_or(Errno::CHILD)?.1.as_raw()))
        };
        let ending = tokio::task::spawn_blocking(wait).map(|it| it.unwrap_or(Err(Errno::CHILD)));
        Ok(Self { id, ending: ending.boxed().shared() })
    }

    pub async fn wait(&self) -> io::Result<ExitStatus> {
        Ok(self.ending.clone().await?)
    }
}

fn start(command: &Command, output: BorrowedFd) -> io::Result<Pid> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let words = words.map(c_string).collect::<io::Result<Vec<_>>>()?;
    let variables = environment_of(command)?;
    let folder = c_string(command.get_current_dir().map_or(".".as_ref(), |it| it.as_os_str()))?;
    let mut id = 0;
    // SAFETY: each structure is set up before it is used and is freed once, and the strings outlive
    // the call.
    let failures = unsafe {
        let mut actions = MaybeUninit::uninit();
        let actions = actions.as_mut_ptr();
        let mut attributes = MaybeUninit::uninit();
        let attributes = attributes.as_mut_ptr();
        let mut signals = MaybeUninit::uninit();
        let signals = signals.as_mut_ptr();
        let flags = libc::POSIX_SPAWN_SETSID | libc::POSIX_SPAWN_SETSIGDEF as libc::c_short;
        let mut failures = vec![
            libc::posix_spawn_file_actions_init(actions),
            libc::posix_spawn_file_actions_adddup2(actions, output.as_raw_fd(), 1),
            libc::posix_spawn_file_actions_adddup2(actions, output.as_raw_fd(), 2),
            libc::posix_spawn_file_actions_addopen(actions, 0, c"/dev/null".as_ptr(), 0, 0),
            libc::posix_spawn_file_actions_addchdir_np(actions, folder.as_ptr()),
            libc::posix_spawnattr_init(attributes),
            libc::posix_spawnattr_setflags(attributes, flags),
            // Rust ignores this signal, and a pipeline counts on it.
            libc::sigemptyset(signals),
            libc::sigaddset(signals, libc::SIGPIPE),
            libc::posix_spawnattr_setsigdefault(attributes, signals),
        ];
        if failures.iter().all(|&failure| failure == 0) {
            failures.push(libc::posix_spawnp(
                &mut id,
                words[0].as_ptr(),
                actions,
                attributes,
                pointers_to(&words).as_ptr(),
                pointers_to(&variables).as_ptr(),
            ));
        }
        libc::posix_spawn_file_actions_destroy(actions);
        libc::posix_spawnattr_destroy(attributes);
        failures
    };
    match failures.into_iter().find(|&failure| failure != 0) {
        Some(failure) => Err(io::Error::from_raw_os_error(failure)),
        None => Ok(Pid::from_raw(id).ok_or(Errno::CHILD)?),
    }
}

fn environment_of(command: &Command) -> io::Result<Vec<CString>> {
    let mut variables: HashMap<OsString, OsString> = std::env::vars_os().collect();
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => variables.insert(name.into(), value.into()),
            None => variables.remove(name),
        };
    }
    let joined = |(name, value)| c_string(&[name, value].join(OsStr::new("=")));
    variables.into_iter().map(joined).collect()
}

fn c_string(text: &OsStr) -> io::Result<CString> {
    Ok(CString::new(text.as_bytes())?)
}

fn pointers_to(strings: &[CString]) -> Vec<*mut libc::c_char> {
    strings.iter().map(|it| it.as_ptr().cast_mut()).chain([std::ptr::null_mut()]).collect()
}
