//! The calls that are watched, and what their arguments mean.

use libc::{AT_FDCWD, c_long};
use rustix::io::Errno;

use super::caller::{Address, Caller, Named};
use super::listener::Stopped;

/// An open is watched only if it has one of these flags.
pub const WRITING_FLAGS: i32 = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC;
/// Each comes with the place of its flags among its arguments.
pub const OPENING_CALLS: &[(c_long, u32)] = &[
    (libc::SYS_openat, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 1),
];
pub const WATCHED_CALLS: &[&[c_long]] = &[
    &[libc::SYS_openat2, libc::SYS_truncate, libc::SYS_fchmodat, FCHMODAT2, libc::SYS_unlinkat],
    &[libc::SYS_mkdirat, libc::SYS_linkat, libc::SYS_symlinkat, RENAMEAT, libc::SYS_renameat2],
    &[libc::SYS_connect, libc::SYS_bind, libc::SYS_listen],
    #[cfg(target_arch = "x86_64")]
    &[libc::SYS_creat, libc::SYS_chmod, libc::SYS_unlink, libc::SYS_rmdir, libc::SYS_mkdir],
    #[cfg(target_arch = "x86_64")]
    &[libc::SYS_link, libc::SYS_symlink, libc::SYS_rename],
];
/// The `libc` crate lacks these two for some processors.
const FCHMODAT2: c_long = 452;
const RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

pub enum Call {
    File(FileCall),
    Connect { socket: i32, address: Address },
    Bind(Address),
    Listen { socket: i32 },
}

pub enum FileCall {
    Open {
        path: Named,
        flags: i32,
    },
    Truncate(Named),
    ChangeMode(Named),
    Remove(Named),
    MakeFolder(Named),
    /// A hard link has an `old` name.
    Link {
        old: Option<Named>,
        new: Named,
    },
    Rename {
        old: Named,
        new: Named,
        flags: u32,
    },
}

impl Call {
    pub fn of(stopped: &Stopped, caller: &Caller) -> Result<Self, Errno> {
        let arguments = stopped.arguments;
        let number = |at: usize| arguments[at] as i32;
        let address = || caller.address(arguments[1], arguments[2]);
        Ok(match stopped.number {
            libc::SYS_connect => Self::Connect { socket: number(0), address: address()? },
            libc::SYS_bind => Self::Bind(address()?),
            libc::SYS_listen => Self::Listen { socket: number(0) },
            _ => Self::File(FileCall::of(stopped, caller)?),
        })
    }
}

impl FileCall {
    fn of(stopped: &Stopped, caller: &Caller) -> Result<Self, Errno> {
        let arguments = stopped.arguments;
        let number = |at: usize| arguments[at] as i32;
        // The first takes a path from the working directory, the second from the folder before it.
        let plain = |at: usize| caller.named(AT_FDCWD, arguments[at]);
        let within = |at: usize| caller.named(number(at - 1), arguments[at]);
        Ok(match stopped.number {
            libc::SYS_openat => Self::Open { path: within(1)?, flags: number(2) },
            libc::SYS_openat2 => {
                Self::Open { path: within(1)?, flags: caller.number_at(arguments[2])? as i32 }
            }
            libc::SYS_truncate => Self::Truncate(plain(0)?),
            libc::SYS_fchmodat | FCHMODAT2 => Self::ChangeMode(within(1)?),
            libc::SYS_unlinkat => Self::Remove(within(1)?),
            libc::SYS_mkdirat => Self::MakeFolder(within(1)?),
            libc::SYS_linkat => Self::Link { old: Some(within(1)?), new: within(3)? },
            libc::SYS_symlinkat => Self::Link { old: None, new: within(2)? },
            RENAMEAT => Self::Rename { old: within(1)?, new: within(3)?, flags: 0 },
            libc::SYS_renameat2 => {
                Self::Rename { old: within(1)?, new: within(3)?, flags: number(4) as u32 }
            }
            #[cfg(target_arch = "x86_64")]
            older => match older {
                libc::SYS_open => Self::Open { path: plain(0)?, flags: number(1) },
                libc::SYS_creat => {
                    let flags = libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC;
                    Self::Open { path: plain(0)?, flags }
                }
                libc::SYS_chmod => Self::ChangeMode(plain(0)?),
                libc::SYS_unlink | libc::SYS_rmdir => Self::Remove(plain(0)?),
                libc::SYS_mkdir => Self::MakeFolder(plain(0)?),
                libc::SYS_link => Self::Link { old: Some(plain(0)?), new: plain(1)? },
                libc::SYS_symlink => Self::Link { old: None, new: plain(1)? },
                libc::SYS_rename => Self::Rename { old: plain(0)?, new: plain(1)?, flags: 0 },
                _ => return Err(Errno::NOSYS),
            },
            #[cfg(not(target_arch = "x86_64"))]
            _ => return Err(Errno::NOSYS),
        })
    }
}
