//! Looks into a stopped thread: at its memory, its descriptors, and where its paths lead.

use std::collections::HashSet;
use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

/// A read of this many bytes, from a multiple of it, never crosses into another page.
const PIECE_BYTES: u64 = 256;
/// These three are as in Linux.
const LONGEST_PATH: usize = 4096;
const LONGEST_ADDRESS: u64 = 128;
const MOST_LINKS: usize = 40;
/// What is below these depends on who looks, and is here in the thread's folder of `/proc`.
const OWN_FOLDERS: [(&str, &str); 5] = [
    ("/dev/fd", "fd"),
    ("/dev/stdin", "fd/0"),
    ("/proc/self/fd", "fd"),
    ("/proc/self/cwd", "cwd"),
    ("/proc/thread-self/fd", "fd"),
];

pub struct Caller<'a> {
    thread: u32,
    root: &'a OwnedFd,
}

/// A path as a call has it.
pub struct Named {
    /// A relative path starts from this descriptor.
    folder: i32,
    pub path: PathBuf,
}

/// Where a path leads in the command's view, and what is there.
pub struct Target {
    pub path: PathBuf,
    pub found: Option<Stat>,
}

pub enum Address {
    Internet(SocketAddr),
    File(Named),
    Other,
}

impl From<PathBuf> for Named {
    fn from(path: PathBuf) -> Self {
        Self { folder: libc::AT_FDCWD, path }
    }
}

impl Target {
    pub fn kind(&self) -> Option<FileType> {
        self.found.as_ref().map(|found| FileType::from_raw_mode(found.st_mode))
    }
}

impl<'a> Caller<'a> {
    pub fn new(thread: u32, root: &'a OnceLock<OwnedFd>) -> Result<Self, Errno> {
        if let Some(root) = root.get() {
            return Ok(Self { thread, root });
        }
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let opened = rustix::fs::open(format!("/proc/{thread}/root"), flags, Mode::empty())?;
        Ok(Self { thread, root: root.get_or_init(|| opened) })
    }

    pub fn named(&self, folder: i32, mut at: u64) -> Result<Named, Errno> {
        let mut bytes = Vec::new();
        while bytes.len() < LONGEST_PATH {
            let piece = self.read(at, PIECE_BYTES - at % PIECE_BYTES)?;
            let end = piece.iter().position(|&byte| byte == 0);
            bytes.extend(&piece[..end.unwrap_or(piece.len())]);
            if end.is_some() {
                return Ok(Named { folder, path: OsString::from_vec(bytes).into() });
            }
            at += piece.len() as u64;
        }
        Err(Errno::NAMETOOLONG)
    }

    pub fn number_at(&self, at: u64) -> Result<u64, Errno> {
        Ok(u64::from_ne_bytes(self.read(at, 8)?.try_into().map_err(|_| Errno::FAULT)?))
    }

    pub fn address(&self, at: u64, length: u64) -> Result<Address, Errno> {
        let bytes = self.read(at, u64::from(length as u32).min(LONGEST_ADDRESS))?;
        Ok(parse_address(&bytes).unwrap_or(Address::Other))
    }

    /// Returns a copy of one of the thread's descriptors.
    pub fn descriptor(&self, number: i32) -> Result<OwnedFd, Errno> {
        let status = std::fs::read(format!("/proc/{}/status", self.thread)).unwrap_or_default();
        let status = String::from_utf8_lossy(&status);
        let process = status.lines().find_map(|line| line.strip_prefix("Tgid:"));
        let process = process.and_then(|id| Pid::from_raw(id.trim().parse().ok()?));
        let process = pidfd_open(process.ok_or(Errno::SRCH)?, PidfdFlags::empty())?;
        pidfd_getfd(process, number, PidfdGetfdFlags::empty())
    }

    /// Returns `None` if the path leads nowhere, so that the call will fail by itself. A last link
    /// is followed only if the call `follows` it.
    pub fn locate(&self, named: &Named, follows: bool) -> Result<Option<Target>, Errno> {
        let Some(mut path) = self.whole_path(named)? else { return Ok(None) };
        for _ in 0..MOST_LINKS {
            let Some(whole) = self.outside_own_folders(path)? else { return Ok(None) };
            let Some(name) = whole.file_name() else { return Ok(None) };
            let Some((folder, real)) = self.open_folder(whole.parent().unwrap_or(&whole))? else {
                return Ok(None);
            };
            let found = rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW).ok();
            let target = Target { path: real.join(name), found };
            if !follows || target.kind() != Some(FileType::Symlink) {
                return Ok(Some(target));
            }
            let link = rustix::fs::readlinkat(&folder, name, Vec::new())?;
            path = real.join(OsString::from_vec(link.into_bytes()));
        }
        Ok(None)
    }

    /// Returns the path from the root, with no link followed.
    pub fn whole_path(&self, named: &Named) -> Result<Option<PathBuf>, Errno> {
        if named.path.is_absolute() {
            return Ok(Some(named.path.clone()));
        }
        let start = match named.folder {
            libc::AT_FDCWD => self.own_link("cwd".as_ref())?,
            folder => self.own_link(format!("fd/{folder}").as_ref())?,
        };
        Ok(start.map(|start| start.join(&named.path)))
    }

    /// Returns the folder, and its path with every link followed.
    pub fn open_folder(&self, path: &Path) -> Result<Option<(OwnedFd, PathBuf)>, Errno> {
        let open = |how: ResolveFlags| {
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
            rustix::fs::openat2(self.root, path, flags, Mode::empty(), how | ResolveFlags::IN_ROOT)
        };
        if !path.components().any(|part| part == Component::ParentDir) {
            match open(ResolveFlags::NO_SYMLINKS) {
                Ok(folder) => return Ok(Some((folder, path.components().collect()))),
                Err(Errno::NOENT) => return Ok(None),
                Err(_) => {}
            }
        }
        let folder = loop {
            match open(ResolveFlags::empty()) {
                Ok(folder) => break folder,
                // Something was renamed while a `..` was being followed.
                Err(Errno::AGAIN) => {}
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::XDEV) => return Ok(None),
                Err(error) => return Err(error),
            }
        };
        let real = read_link(format!("/proc/self/fd/{}", folder.as_raw_fd()).as_ref())?;
        Ok(real.map(|real| (folder, real)))
    }

    fn outside_own_folders(&self, path: PathBuf) -> Result<Option<PathBuf>, Errno> {
        for (folder, own) in OWN_FOLDERS {
            if let Ok(rest) = path.strip_prefix(folder) {
                let mut rest = rest.iter();
                let mut link = PathBuf::from(own);
                if own == "fd" {
                    link.extend(rest.next());
                }
                let start = self.own_link(&link)?;
                return Ok(start.map(|start| start.iter().chain(rest).collect()));
            }
        }
        Ok(Some(path))
    }

    fn own_link(&self, name: &Path) -> Result<Option<PathBuf>, Errno> {
        read_link(&Path::new(&format!("/proc/{}", self.thread)).join(name))
    }

    fn read(&self, at: u64, length: u64) -> Result<Vec<u8>, Errno> {
        let mut bytes = vec![0; length as usize];
        let own = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        let theirs = libc::iovec { iov_base: at as *mut _, iov_len: bytes.len() };
        // SAFETY: the kernel writes no more than the buffer's length, and checks the other address.
        let read = unsafe { libc::process_vm_readv(self.thread as i32, &own, 1, &theirs, 1, 0) };
        let failure = |_| Errno::from_io_error(&std::io::Error::last_os_error());
        bytes.truncate(usize::try_from(read).map_err(|e| failure(e).unwrap_or(Errno::FAULT))?);
        Ok(bytes)
    }
}

/// Returns the files that the processes of a view's enclosure hold open for writing.
pub fn open_files(root: &OwnedFd) -> HashSet<PathBuf> {
    let entries = |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten();
    let processes = entries(format!("/proc/self/fd/{}/proc", root.as_raw_fd()).into());
    let descriptors = processes.flat_map(|process| entries(process.path().join("fd")));
    // A descriptor's link has the permissions with which its file was opened.
    let writing =
        descriptors.filter(|it| it.metadata().is_ok_and(|it| !it.permissions().readonly()));
    writing.filter_map(|descriptor| descriptor.path().read_link().ok()).collect()
}

/// Returns `None` for a descriptor that is closed, or is no file.
fn read_link(link: &Path) -> Result<Option<PathBuf>, Errno> {
    match rustix::fs::readlink(link, Vec::new()) {
        Ok(target) => {
            Ok(Some(PathBuf::from(OsString::from_vec(target.into_bytes())))
                .filter(|it| it.has_root()))
        }
        Err(Errno::NOENT | Errno::INVAL) => Ok(None),
        Err(error) => Err(error),
    }
}

fn parse_address(bytes: &[u8]) -> Option<Address> {
    let (family, rest) = bytes.split_first_chunk()?;
    let internet = |host: IpAddr| {
        let port = u16::from_be_bytes(*rest.first_chunk()?);
        Some(Address::Internet(SocketAddr::new(host.to_canonical(), port)))
    };
    match i32::from(u16::from_ne_bytes(*family)) {
        libc::AF_INET => internet(IpAddr::from(*rest.get(2..)?.first_chunk::<4>()?)),
        libc::AF_INET6 => internet(IpAddr::from(*rest.get(6..)?.first_chunk::<16>()?)),
        libc::AF_UNIX => {
            // An abstract name starts with a zero, and is no file.
            let name = rest.split(|&byte| byte == 0).next().filter(|name| !name.is_empty())?;
            let path = std::ffi::OsStr::from_bytes(name).into();
            Some(Address::File(Named { folder: libc::AT_FDCWD, path }))
        }
        _ => None,
    }
}
