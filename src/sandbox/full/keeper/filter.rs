//! The seccomp filter. It stops a command at each call that the watcher wants to hear of.
//! `seccompiler` has no action for that, so the program is put together here.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use anyhow::{Context, Result};
use libc::{c_long, sock_filter};

use crate::sandbox::full::watcher::{OPENING_CALLS, WATCHED_CALLS, WRITING_FLAGS};

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: Option<u32> = Some(0xc000_003e);
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: Option<u32> = Some(0xc000_00b7);
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
const ARCHITECTURE: Option<u32> = None;

/// The x32 convention has other numbers for the same calls, from here up.
const FIRST_X32_CALL: u32 = 0x4000_0000;
/// io_uring writes with no call to stop at, and the kernel's keyrings hold credentials.
const MISSING_CALLS: [c_long; 4] =
    [libc::SYS_io_uring_setup, libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key];
/// Some other families, such as a virtual machine's sockets, know nothing of namespaces.
const SOCKET_FAMILIES: [i32; 4] = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
/// These are offsets in `seccomp_data`.
const NUMBER: u32 = 0;
const CONVENTION: u32 = 4;
const ARGUMENTS: u32 = 16;

/// Returns the listener, on which the stopped calls are heard.
pub fn install() -> Result<OwnedFd> {
    let architecture = ARCHITECTURE.context("commands are watched only on x86-64 and Arm64")?;
    let mut instructions = program(architecture);
    let program =
        libc::sock_fprog { len: instructions.len() as u16, filter: instructions.as_mut_ptr() };
    // Once a call has been heard, a signal must not make it fail with EINTR.
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: the program points at instructions that outlive the call, which copies them.
    let listener =
        unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) };
    if listener == -1 {
        return Err(io::Error::last_os_error()).context(
            "commands cannot be watched, which takes seccomp's user notification, \
             on Linux 5.19 or later and outside any other sandbox that uses it",
        );
    }
    // SAFETY: the call has returned a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as _) })
}

fn program(architecture: u32) -> Vec<sock_filter> {
    let allow = give(libc::SECCOMP_RET_ALLOW);
    let notify = give(libc::SECCOMP_RET_USER_NOTIF);
    let fail = |error: i32| give(libc::SECCOMP_RET_ERRNO | error as u32);

    let mut program = vec![load(CONVENTION), skip_if(libc::BPF_JEQ, architecture, 1, 0)];
    program.extend([give(libc::SECCOMP_RET_KILL_PROCESS), load(NUMBER)]);
    program.extend([skip_if(libc::BPF_JGE, FIRST_X32_CALL, 0, 1), fail(libc::ENOSYS)]);
    let mut for_call = |call: c_long, steps: &[sock_filter]| {
        program.push(skip_if(libc::BPF_JEQ, call as u32, 0, steps.len() as u8));
        program.extend(steps);
    };
    for &(call, flags_at) in OPENING_CALLS {
        let is_writing = skip_if(libc::BPF_JSET, WRITING_FLAGS as u32, 0, 1);
        for_call(call, &[load(ARGUMENTS + 8 * flags_at), is_writing, notify, allow]);
    }
    for &call in WATCHED_CALLS.iter().copied().flatten() {
        for_call(call, &[notify]);
    }
    for call in MISSING_CALLS {
        for_call(call, &[fail(libc::ENOSYS)]);
    }
    let mut by_family = vec![load(ARGUMENTS)];
    for family in SOCKET_FAMILIES {
        by_family.extend([skip_if(libc::BPF_JEQ, family as u32, 0, 1), allow]);
    }
    by_family.push(fail(libc::EAFNOSUPPORT));
    for_call(libc::SYS_socket, &by_family);
    program.push(allow);
    program
}

fn load(offset: u32) -> sock_filter {
    let code = (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16;
    sock_filter { code, jt: 0, jf: 0, k: offset }
}

fn skip_if(test: u32, value: u32, if_true: u8, if_false: u8) -> sock_filter {
    let code = (libc::BPF_JMP | test | libc::BPF_K) as u16;
    sock_filter { code, jt: if_true, jf: if_false, k: value }
}

fn give(action: u32) -> sock_filter {
    sock_filter { code: (libc::BPF_RET | libc::BPF_K) as u16, jt: 0, jf: 0, k: action }
}
