//! Builds the keeper's own root, and from that each command's.
//!
//! Other commands are running meanwhile and may swap a folder for a link, so no path from outside
//! is ever followed through one.

use std::ffi::CString;
use std::fs;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags,
};
use rustix::thread::UnshareFlags;

use super::namespaces::unshare;
use crate::sandbox::full::channel::{Order, Overlay};
use crate::sandbox::full::view::{Kind, Mount};

/// In the keeper's root, the machine's own files are here.
const HOST: &str = "/host";
const VIEW: &str = "/view";
const LAYERS: &str = "/layers";
const EMPTY: &str = "/empty";
/// Each command has a folder of its own here, for what is made only for it.
const PARTS: &str = "/parts";
/// In a view, the keeper's root stays mounted here, under a cover. That keeps the pins in force.
const OLD_ROOT: &str = "run/crab/root";
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];
/// With this option, a layer is not written to the disk when it is unmounted.
const THROWN_AWAY: &str = ",volatile";
const READ_ONLY: u64 = libc::MOUNT_ATTR_RDONLY;

pub fn prepare_root() -> Result<()> {
    move_aside().context("mounts in a user namespace are refused")?;
    let plain = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    rustix::mount::mount("proc", "/proc", "proc", plain, None)
        .context("a /proc of its own is refused, as it is in a container that masks parts of it")?;
    make_devices().context("a /dev of its own is refused")
}

fn move_aside() -> io::Result<()> {
    let one_way = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    rustix::mount::mount_change("/", one_way)?;
    // Any folder would do, and the pivot uncovers it again.
    mount_blank("/etc".as_ref())?;
    std::env::set_current_dir("/etc")?;
    for folder in [HOST, VIEW, LAYERS, EMPTY, PARTS, "/proc", "/dev", "/dev/pts", "/dev/shm"] {
        fs::create_dir(&folder[1..])?;
    }
    rustix::process::pivot_root(".", &HOST[1..])?;
    std::env::set_current_dir("/")
}

fn make_devices() -> io::Result<()> {
    for name in DEVICES {
        let own = Path::new("/dev").join(name);
        let Ok(device) = open_host(&own) else { continue };
        fs::write(&own, "")?;
        // A device can still be written to, but its mode cannot be changed.
        bind(&device, &open_own(&own)?, READ_ONLY)?;
    }
    for (name, target) in DEVICE_LINKS {
        symlink(target, Path::new("/dev").join(name))?;
    }
    let options = c"newinstance,ptmxmode=0666,mode=0620";
    let flags = MountFlags::NOSUID | MountFlags::NOEXEC;
    Ok(rustix::mount::mount("devpts", "/dev/pts", "devpts", flags, options)?)
}

pub fn lay(number: usize, overlay: &Overlay) -> Result<()> {
    let place = Path::new(LAYERS).join(number.to_string());
    fs::create_dir_all(&place)?;
    Ok(mount_overlay(overlay, &place, "")?)
}

pub fn try_layer(overlay: &Overlay) -> Result<()> {
    mount_overlay(overlay, VIEW.as_ref(), THROWN_AWAY)?;
    Ok(rustix::mount::unmount(VIEW, UnmountFlags::DETACH)?)
}

/// Gives this process a root of its own, with nothing in it but the order's mounts.
pub fn enter_view(order: &Order) -> Result<()> {
    unshare(UnshareFlags::NEWNS)?;
    mount_blank(PARTS.as_ref())?;
    mount_blank(VIEW.as_ref())?;
    let root = open_own(VIEW.as_ref())?;
    let mut blanks = Vec::new();
    for (number, mount) in order.mounts.iter().enumerate() {
        match add(mount, &root, &Path::new(PARTS).join(number.to_string())) {
            Ok(()) if mount.kind == Kind::Blank => blanks.push(open_below(&root, &mount.path)?),
            Ok(()) => {}
            // It has been removed since the view was planned.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => Err(error).context(format!("cannot mount {}", mount.path.display()))?,
        }
    }
    // A folder that is a mount point anywhere in the namespace cannot be renamed. So it is pinned
    // outside the view, where the mount makes no boundary for files to be moved across.
    let empty = open_own(EMPTY.as_ref())?;
    for folder in order.pinned.iter().rev() {
        if let Ok(folder) = open_host(folder.as_ref()) {
            bind(&empty, &folder, READ_ONLY)?;
        }
    }
    make_place(&root, OLD_ROOT.as_ref(), true)?;
    std::env::set_current_dir(VIEW)?;
    rustix::process::pivot_root(".", OLD_ROOT)?;
    mount_blank(OLD_ROOT.as_ref())?;
    blanks.push(open_own(OLD_ROOT.as_ref())?);
    blanks.push(root);
    for blank in blanks {
        set_attributes(&blank, READ_ONLY, 0)?;
    }
    Ok(())
}

/// `part` is a free name, for whatever must be made first.
fn add(Mount { path, kind }: &Mount, root: &OwnedFd, part: &Path) -> io::Result<()> {
    let (source, attributes) = match kind {
        Kind::Link(target) => {
            let folder = make_place(root, path.parent().unwrap_or(path), true)?;
            return match rustix::fs::symlinkat(target, folder, path.file_name().unwrap_or_default())
            {
                Err(Errno::EXIST) => Ok(()),
                made => Ok(made?),
            };
        }
        Kind::Blank => {
            fs::create_dir(part)?;
            mount_blank(part)?;
            (open_own(part)?, 0)
        }
        Kind::Read => (open_host(path)?, READ_ONLY),
        Kind::Write => (open_host(path)?, 0),
        Kind::Shielded => (open_below(root, path)?, READ_ONLY),
        Kind::Masked => (open_own("/dev/null".as_ref())?, READ_ONLY | libc::MOUNT_ATTR_NODEV),
        Kind::Text(text) => {
            fs::write(part, text)?;
            (open_own(part)?, READ_ONLY)
        }
        Kind::Devices => (open_own(path)?, READ_ONLY),
        Kind::Processes => (open_own(path)?, 0),
        Kind::Private(folder) => (open_host(folder.as_ref())?, 0),
        Kind::Layered(number) => (open_own(&Path::new(LAYERS).join(number.to_string()))?, 0),
        Kind::Scratch(overlay) => {
            fs::create_dir(part)?;
            // There can be none over a folder that has mounts in it.
            match mount_overlay(overlay, part, THROWN_AWAY) {
                Ok(()) => (open_own(part)?, 0),
                Err(error) if overlay.is_filled => return Err(io::Error::other(error)),
                Err(_) => (open_host(path)?, READ_ONLY),
            }
        }
    };
    let place = if matches!(kind, Kind::Shielded | Kind::Masked) {
        open_below(root, path)?
    } else {
        let is_folder = FileType::from_raw_mode(rustix::fs::fstat(&source)?.st_mode).is_dir();
        make_place(root, path, is_folder)?
    };
    bind(&source, &place, attributes)
}

/// Opens the path in the view, and first makes it if it is not there.
fn make_place(root: &OwnedFd, path: &Path, is_folder: bool) -> io::Result<OwnedFd> {
    match open_below(root, path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        opened => return opened,
    }
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::NOENT)?;
    let parent = make_place(root, parent, true)?;
    let made = if is_folder {
        rustix::fs::mkdirat(parent, name, Mode::from(0o755))
    } else {
        rustix::fs::mknodat(parent, name, FileType::RegularFile, Mode::from(0o644), 0)
    };
    match made {
        Ok(()) | Err(Errno::EXIST) => open_below(root, path),
        Err(error) => Err(error.into()),
    }
}

fn open_own(path: &Path) -> io::Result<OwnedFd> {
    open_at(CWD, path)
}

fn open_host(path: &Path) -> io::Result<OwnedFd> {
    open_own(&Path::new(HOST).join(path.strip_prefix("/").unwrap_or(path)))
}

fn open_below(root: &OwnedFd, path: &Path) -> io::Result<OwnedFd> {
    open_at(root, &Path::new(".").join(path.strip_prefix("/").unwrap_or(path)))
}

/// If the path's last part is a link, this opens the link.
fn open_at(folder: impl AsFd, path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(folder, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

fn bind(source: &OwnedFd, place: &OwnedFd, attributes: u64) -> io::Result<()> {
    let whole_copy = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    let copy = rustix::mount::open_tree(source, "", whole_copy)?;
    if attributes != 0 {
        set_attributes(&copy, attributes, libc::AT_RECURSIVE)?;
    }
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(rustix::mount::move_mount(copy, "", place, "", flags)?)
}

fn set_attributes(mount: &OwnedFd, attributes: u64, flags: libc::c_int) -> io::Result<()> {
    // These are what to set, what to clear, the propagation, and a user namespace.
    let change = [attributes, 0, 0, 0];
    // SAFETY: the array has the layout of `struct mount_attr`, and is only read.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            flags | libc::AT_EMPTY_PATH,
            change.as_ptr(),
            size_of_val(&change),
        )
    };
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn mount_blank(place: &Path) -> io::Result<()> {
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    Ok(rustix::mount::mount("tmpfs", place, "tmpfs", flags, c"mode=0755")?)
}

fn mount_overlay(overlay: &Overlay, place: &Path, more_options: &str) -> io::Result<()> {
    let lower = open_host(&overlay.lower)?;
    let upper = open_host(&overlay.layer.join("upper"))?;
    let work = open_host(&overlay.layer.join("work"))?;
    // By their descriptors, the folders' names may have commas and colons in them.
    let [lower_name, upper_name, work_name] =
        [&lower, &upper, &work].map(|folder| format!("/proc/self/fd/{}", folder.as_raw_fd()));
    let options = CString::new(format!(
        "lowerdir={lower_name},upperdir={upper_name},workdir={work_name},userxattr{more_options}"
    ))?;
    rustix::mount::mount("overlay", place, "overlay", MountFlags::NOSUID, &*options)?;
    // The kernel leaves this folder closed even to its owner, who could then not remove it.
    fs::set_permissions(format!("{work_name}/work"), fs::Permissions::from_mode(0o700))
}
