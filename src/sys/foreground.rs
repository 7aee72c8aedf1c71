//! Lets crab give the shell its prompt back and go on running. A shell waits for the process that
//! it started, so that one only waits and passes signals on, and its child does the work.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex};

use rustix::process::{Signal, getpid, kill_process, setsid};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

use super::lock;

const PASSED_ON: [libc::c_int; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];

/// These are the waiter's: its child's id, and the descriptor that leads there.
static CHILD: AtomicI32 = AtomicI32::new(0);
static TO_CHILD: AtomicI32 = AtomicI32::new(-1);
/// This leads to the waiter, for as long as that is wanted.
static WAITER: Mutex<Option<Arc<UnixStream>>> = Mutex::new(None);

/// Returns only in the child. It must first be called before any thread is started, and does
/// nothing after that.
pub fn split_off() -> io::Result<()> {
    if lock(&WAITER).is_some() {
        return Ok(());
    }
    let (to_child, to_waiter) = UnixStream::pair()?;
    // SAFETY: there is only one thread, so the child has all of the process.
    match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()),
        0 => drop(to_child),
        child => {
            drop(to_waiter);
            wait_for(child, to_child)
        }
    }
    let to_waiter = Arc::new(to_waiter);
    *lock(&WAITER) = Some(to_waiter.clone());
    std::thread::Builder::new().name("waiter".into()).spawn(move || {
        let has_hung_up = (&*to_waiter).read_exact(&mut [0]).is_ok();
        // Whoever has killed the process that they started meant all of crab, unless it is a
        // terminal that would not wait for its hang-up to be obeyed.
        if !has_hung_up && lock(&WAITER).is_some() {
            kill_process(getpid(), Signal::KILL).ok();
        }
    })?;
    Ok(())
}

/// Lets go of the terminal, and has the shell see crab exit with this status.
pub fn leave_terminal(status: u8) {
    let mut wanted = lock(&WAITER);
    let Some(waiter) = wanted.clone() else { return };
    setsid().ok();
    if let Ok(nothing) = File::options().read(true).write(true).open("/dev/null") {
        dup2_stdin(&nothing).ok();
        dup2_stdout(&nothing).ok();
        dup2_stderr(&nothing).ok();
    }
    // A waiter that has been killed takes the terminal with it, which looks like a hang-up.
    if (&*waiter).write_all(&[status]).is_ok() {
        *wanted = None;
    }
}

fn wait_for(child: libc::pid_t, mut to_child: UnixStream) -> ! {
    CHILD.store(child, Ordering::SeqCst);
    TO_CHILD.store(to_child.as_raw_fd(), Ordering::SeqCst);
    for signal in PASSED_ON {
        // SAFETY: all zeros is an empty action, and the handler only makes system calls.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = pass_on as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
    let mut status = [0];
    if to_child.read_exact(&mut status).is_ok() {
        std::process::exit(status[0].into());
    }
    let mut status = 0;
    // SAFETY: these take plain numbers, and a place for one.
    unsafe {
        libc::waitpid(child, &mut status, 0);
        if libc::WIFSIGNALED(status) {
            libc::signal(libc::WTERMSIG(status), libc::SIG_DFL);
            libc::raise(libc::WTERMSIG(status));
        }
    }
    std::process::exit(libc::WEXITSTATUS(status))
}

/// The terminal sends a key's signal to the child too, but a hang-up only to a session's leader.
extern "C" fn pass_on(signal: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: the kernel passes a valid `info` to a handler with `SA_SIGINFO`.
    unsafe {
        if signal == libc::SIGHUP {
            libc::write(TO_CHILD.load(Ordering::SeqCst), [0_u8].as_ptr().cast(), 1);
        }
        if matches!(signal, libc::SIGHUP | libc::SIGTERM) || (*info).si_pid() != 0 {
            libc::kill(CHILD.load(Ordering::SeqCst), signal);
        }
    }
}

/// Gives the system back the memory that has been freed.
pub fn release_memory() {
    // SAFETY: it only takes a number.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0);
    }
}
