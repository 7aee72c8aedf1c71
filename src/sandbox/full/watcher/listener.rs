//! The kernel's end of seccomp's user notification.

use std::os::fd::{AsRawFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};

/// With this flag the stopped thread and the watcher take turns on one processor, which halves the
/// cost of a call. Linux has had it since 6.6.
const SYNC_WAKE_UP: libc::c_ulong = 1;

pub struct Listener(OwnedFd);

/// A call that waits for its reply.
pub struct Stopped {
    id: u64,
    pub thread: u32,
    pub number: libc::c_long,
    pub arguments: [u64; 6],
}

pub struct Woken {
    pub stopped: Option<Stopped>,
    pub has_completions: bool,
}

impl Listener {
    pub fn new(listener: OwnedFd) -> Self {
        // SAFETY: this request takes its flags by value.
        unsafe {
            libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP)
        };
        Self(listener)
    }

    /// Waits for a call or a completion. It returns `None` once every process has ended.
    pub fn wait(&self, completions: Option<&OwnedFd>) -> Option<Woken> {
        let mut both = [&self.0, completions.unwrap_or(&self.0)]
            .map(|descriptor| PollFd::new(descriptor, PollFlags::IN));
        let watched = &mut both[..if completions.is_some() { 2 } else { 1 }];
        retry_on_intr(|| poll(watched, None)).ok()?;
        let [calls, completed] = both.map(|descriptor| descriptor.revents());
        if calls.contains(PollFlags::HUP) {
            return None;
        }
        let stopped = if calls.contains(PollFlags::IN) { self.receive() } else { None };
        Some(Woken { stopped, has_completions: !completed.is_empty() })
    }

    pub fn has_ended(&self) -> bool {
        let mut watched = [PollFd::new(&self.0, PollFlags::empty())];
        poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    /// Lets the call go on, or has it fail. Its thread may have been killed by now.
    pub fn reply(&self, stopped: &Stopped, outcome: Result<(), Errno>) {
        let mut reply = libc::seccomp_notif_resp { id: stopped.id, val: 0, error: 0, flags: 0 };
        match outcome {
            Ok(()) => reply.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Err(error) => reply.error = -error.raw_os_error(),
        }
        // SAFETY: this request reads a `seccomp_notif_resp`.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &mut reply) };
    }

    /// There is none if a signal has taken the call back.
    fn receive(&self) -> Option<Stopped> {
        // SAFETY: it is plain data, which the kernel wants all zeros.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request fills in a `seccomp_notif`.
        let result =
            unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) };
        (result == 0).then(|| Stopped {
            id: call.id,
            thread: call.pid,
            number: call.data.nr.into(),
            arguments: call.data.args,
        })
    }
}
