//! Reads and writes the user's files without hanging on them or damaging them.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown, symlink};
use std::path::Path;

use rustix::fs::{Access, XattrFlags};
use tempfile::NamedTempFile;

use crate::text::figures;

pub const MAX_FILE_BYTES: u64 = 32_000_000;
pub const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// `None` if there is no such file.
pub fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let metadata = match path.metadata() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        found => found?,
    };
    if !metadata.is_file() {
        let kind = if metadata.is_dir() { "a folder" } else { "a pipe, a socket or a device" };
        return Err(io::Error::other(format!("it is {kind}")));
    }
    let mut bytes = Vec::new();
    if metadata.len() <= MAX_FILE_BYTES {
        File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    }
    if metadata.len().max(bytes.len() as u64) > MAX_FILE_BYTES {
        let limit = figures::size(MAX_FILE_BYTES);
        return Err(io::Error::other(format!("it is over the limit of {limit}; use grep or bash")));
    }
    Ok(Some(bytes))
}

/// Replaces a file's content in one step, keeping its mode, owner, attributes and hard links.
pub fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let old = path.metadata().ok();
    if let Some(old) = &old {
        // A rename would replace a read-only file without complaint.
        rustix::fs::access(path, Access::WRITE_OK)?;
        if old.nlink() > 1 {
            return overwrite(path, bytes);
        }
    }
    let Some(old) = old else {
        return put_in_place(path, 0o666, |mut new| new.write_all(bytes));
    };
    let replaced = put_in_place(path, old.mode() & 0o777, |mut new| {
        new.write_all(bytes)?;
        fchown(new, Some(old.uid()), Some(old.gid())).map_err(|_| ErrorKind::PermissionDenied)?;
        new.set_permissions(old.permissions())?;
        copy_attributes(path, new);
        // A power cut must not leave an empty file in place of the old one.
        sync(new)
    });
    match replaced {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => overwrite(path, bytes),
        other => other,
    }
}

/// Gets a file or a folder onto the disk, as far as its file system can. Some, such as SMB on
/// macOS, refuse the full sync, and a few have none at all.
pub fn sync(file: &File) -> io::Result<()> {
    let is_lacking = |error: &io::Error| {
        let codes = [libc::ENOTSUP, libc::EOPNOTSUPP, libc::EINVAL, libc::ENOSYS, libc::ENOTTY];
        error.raw_os_error().is_some_and(|code| codes.contains(&code))
    };
    let mut synced = file.sync_data();
    if synced.as_ref().is_err_and(is_lacking) {
        synced = rustix::fs::fsync(file).map_err(io::Error::from);
    }
    if synced.as_ref().is_err_and(is_lacking) { Ok(()) } else { synced }
}

/// Gives the name to a new file or link in one step. Whatever it named is left as it is.
pub fn replace(path: &Path, bytes: &[u8], is_link: bool) -> io::Result<()> {
    replace_with_mode(path, bytes, is_link, 0o666)
}

/// The file is never more open than `mode`, not even for a moment.
pub fn replace_with_mode(path: &Path, bytes: &[u8], is_link: bool, mode: u32) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    if !is_link {
        return put_in_place(path, mode, |mut new| new.write_all(bytes));
    }
    link_as(path, |name| symlink(OsStr::from_bytes(bytes), name))
}

/// Makes a file, fills it and gives it the name. Where the system allows, it has no name at all
/// until it is whole, so that a kill leaves nothing behind.
fn put_in_place(path: &Path, mode: u32, fill: impl Fn(&File) -> io::Result<()>) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat};
        use std::os::fd::AsRawFd;
        let folder = path.parent().unwrap_or(path);
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        if let Ok(unnamed) = rustix::fs::open(folder, flags, Mode::from_raw_mode(mode)) {
            let file = File::from(unnamed);
            fill(&file)?;
            let source = format!("/proc/self/fd/{}", file.as_raw_fd());
            let link = |name: &Path| Ok(linkat(CWD, &source, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
            if link_as(path, link).is_ok() {
                return Ok(());
            }
        }
    }
    let create = |name: &Path| File::options().write(true).create_new(true).mode(mode).open(name);
    let new = temporary_beside(path, create)?;
    fill(new.as_file())?;
    new.persist(path)?;
    Ok(())
}

/// A link cannot take the place of a file, so it then has another name for a moment.
fn link_as(path: &Path, link: impl Fn(&Path) -> io::Result<()>) -> io::Result<()> {
    match link(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            Ok(temporary_beside(path, link)?.persist(path)?)
        }
        other => other,
    }
}

/// The name has the process's id, by which a landing or a drop knows one that a kill has left.
fn temporary_beside<T>(
    path: &Path,
    make: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<NamedTempFile<T>> {
    let prefix = format!(".crab-{}-", std::process::id());
    let folder = path.parent().unwrap_or(path);
    tempfile::Builder::new().prefix(&prefix).suffix(".tmp").make_in(folder, make)
}

/// Removes a file or a whole folder, even one that a tool has made read-only. It may be gone
/// already.
pub fn remove_all(path: &Path) -> io::Result<()> {
    let Ok(found) = path.symlink_metadata() else { return Ok(()) };
    if !found.is_dir() {
        return fs::remove_file(path);
    }
    fs::remove_dir_all(path).or_else(|_| {
        let entries = walkdir::WalkDir::new(path).into_iter().flatten();
        for folder in entries.filter(|entry| entry.file_type().is_dir()) {
            fs::set_permissions(folder.path(), Permissions::from_mode(0o700)).ok();
        }
        fs::remove_dir_all(path)
    })
}

pub fn is_behind_link(path: &Path) -> bool {
    // An undo asks this several times for each file, and Linux can answer in one call.
    #[cfg(target_os = "linux")]
    if let Some(folder) = path.parent() {
        use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
        use rustix::io::Errno;
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        match openat2(CWD, folder, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
            Ok(_) | Err(Errno::NOENT | Errno::NOTDIR) => return false,
            Err(Errno::LOOP) => return true,
            Err(_) => {}
        }
    }
    path.ancestors().skip(1).any(Path::is_symlink)
}

/// For a file that cannot be replaced and stay itself. It grows first, so that a full disk
/// fails before any old byte is lost.
fn overwrite(path: &Path, bytes: &[u8]) -> io::Result<()> {
    use std::os::unix::fs::FileExt;
    let file = File::options().write(true).open(path)?;
    let old_length = file.metadata()?.len();
    let (within, beyond) = bytes.split_at(bytes.len().min(old_length as usize));
    file.write_all_at(beyond, old_length).inspect_err(|_| drop(file.set_len(old_length)))?;
    file.write_all_at(within, 0)?;
    file.set_len(bytes.len() as u64)?;
    sync(&file)
}

/// Extended attributes hold ACLs and security labels. Not every file system has them.
fn copy_attributes(from: &Path, to: &File) {
    let mut names = vec![0_u8; 65_536];
    let mut value = vec![0_u8; 65_536];
    let length = rustix::fs::listxattr(from, &mut names[..]).unwrap_or(0);
    for name in names[..length].split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        if let Ok(length) = rustix::fs::getxattr(from, name, &mut value[..]) {
            rustix::fs::fsetxattr(to, name, &value[..length], XattrFlags::empty()).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_keeps_the_mode_and_the_links() {
        let scratch = tempfile::tempdir().unwrap();
        let script = scratch.path().join("new/run.sh");
        let twin = scratch.path().join("twin");
        write(&script, b"one").unwrap();
        fs::set_permissions(&script, Permissions::from_mode(0o771)).unwrap();
        write(&script, b"second").unwrap();
        assert_eq!(script.metadata().unwrap().mode() & 0o777, 0o771);
        fs::hard_link(&script, &twin).unwrap();
        for content in ["a longer third", "4th"] {
            write(&script, content.as_bytes()).unwrap();
            assert_eq!(fs::read_to_string(&twin).unwrap(), content);
        }
        assert_eq!(fs::read_dir(script.parent().unwrap()).unwrap().count(), 1);
    }

    #[test]
    fn only_regular_files_of_a_sane_size_are_read() {
        let scratch = tempfile::NamedTempFile::new().unwrap();
        scratch.as_file().set_len(MAX_FILE_BYTES + 1).unwrap();
        assert!(read(scratch.path()).unwrap_err().to_string().contains("32.0 MB"));
        assert!(read(Path::new("/dev/zero")).unwrap_err().to_string().contains("device"));
    }
}
