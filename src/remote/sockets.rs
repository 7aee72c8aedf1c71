//! The folder in which each host has a socket.

use std::fs::{self, Permissions};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use uuid::Uuid;

use super::wire::{Greeting, Hello};
use crate::config::Home;
use crate::sys::create_private_folder;
use crate::text::sha256;

const ENDING: &str = ".sock";
/// A socket's address holds 104 bytes on macOS.
const LONGEST_PATH: usize = 100;
const LONGEST_HELLO: u64 = 1_000_000;
/// A host that is suspended never answers.
const HELLO_WAIT: Duration = Duration::from_secs(2);

/// In a home folder that machines share, the others' sockets look dead from here.
static MACHINE: LazyLock<String> = LazyLock::new(|| {
    let mut name = [0_u8; 256];
    // SAFETY: it writes no more than the length that it is given.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len()) };
    sha256(name)[..6].into()
});
static PROCESS: LazyLock<String> = LazyLock::new(|| sha256(Uuid::now_v7())[..10].into());

#[derive(Clone)]
pub struct RunFolder(pub PathBuf);

/// The file goes when this is dropped.
pub struct SocketFile(pub PathBuf);

/// A host that has said hello, and waits for a greeting.
pub struct Greeted {
    pub socket: PathBuf,
    pub hello: Hello,
    stream: UnixStream,
}

impl RunFolder {
    pub fn of(home: &Home) -> Self {
        Self(home.folder().join("run"))
    }

    /// The socket gets its name only once it listens, so one that refuses is stale.
    pub fn listen(&self) -> Result<(UnixListener, SocketFile)> {
        static HOSTS: AtomicU32 = AtomicU32::new(0);
        let listen = || -> Result<_> {
            create_private_folder(&self.0)?;
            let owner = self.0.metadata()?.uid();
            ensure!(owner == rustix::process::geteuid().as_raw(), "it is another user's");
            fs::set_permissions(&self.0, Permissions::from_mode(0o700))?;
            let name =
                format!("{}-{}-{}", *MACHINE, *PROCESS, HOSTS.fetch_add(1, Ordering::Relaxed));
            let listener = by_short_path(&self.0.join(&name), |path| UnixListener::bind(path))?;
            let file = SocketFile(self.0.join(format!("{name}{ENDING}")));
            fs::rename(self.0.join(name), &file.0)?;
            Ok((listener, file))
        };
        listen().with_context(|| format!("cannot listen in {}", self.0.display()))
    }

    /// Returns the sockets of the other processes on this machine.
    pub fn sockets(&self) -> Vec<PathBuf> {
        let mut sockets = Vec::new();
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with(&*MACHINE) && name.ends_with(ENDING) && !name.contains(&*PROCESS) {
                sockets.push(entry.path());
            }
        }
        sockets.sort();
        sockets
    }

    /// Returns the hosts that answer, and how many do not. This blocks.
    pub fn greet_all(&self) -> (Vec<Greeted>, usize) {
        let connect = |socket: PathBuf| Some((connect(&socket).ok()?, socket));
        let connected: Vec<_> = self.sockets().into_iter().filter_map(connect).collect();
        let deadline = Instant::now() + HELLO_WAIT;
        let mut greeted = Vec::new();
        let mut silent = 0;
        for (stream, socket) in connected {
            match read_hello(&stream, deadline) {
                Ok(hello) => greeted.push(Greeted { socket, hello, stream }),
                Err(error) => silent += usize::from(error.kind() == ErrorKind::WouldBlock),
            }
        }
        (greeted, silent)
    }

    /// Returns the host that has this session open. This blocks.
    pub fn holder_of(&self, session: &str) -> Option<Greeted> {
        self.greet_all().0.into_iter().find(|host| host.hello.has(session))
    }
}

impl Greeted {
    pub fn ask_to_stop(&mut self, session: Option<&str>) -> io::Result<()> {
        let greeting = Greeting::Stop { session: session.map(String::from) };
        self.stream.write_all((serde_json::to_string(&greeting)? + "\n").as_bytes())
    }

    /// Says whether it has hung up in this time.
    pub fn has_stopped_within(&mut self, time: Duration) -> bool {
        self.stream.set_read_timeout(Some(time)).ok();
        !self
            .stream
            .read_to_end(&mut Vec::new())
            .is_err_and(|it| it.kind() == ErrorKind::WouldBlock)
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        fs::remove_file(&self.0).ok();
    }
}

/// Removes the socket if its host has died.
pub fn connect(socket: &Path) -> io::Result<UnixStream> {
    by_short_path(socket, |path| UnixStream::connect(path)).inspect_err(|error| {
        if error.kind() == ErrorKind::ConnectionRefused {
            fs::remove_file(socket).ok();
        }
    })
}

fn read_hello(stream: &UnixStream, deadline: Instant) -> io::Result<Hello> {
    let left = deadline.saturating_duration_since(Instant::now());
    stream.set_read_timeout(Some(left.max(Duration::from_millis(1))))?;
    let mut line = Vec::new();
    BufReader::new(stream.take(LONGEST_HELLO)).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}

/// A path that is too long for an address is reached through a link, in a private folder.
fn by_short_path<T>(socket: &Path, reach: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let is_long = socket.as_os_str().len() > LONGEST_PATH;
    let Some((folder, name)) = socket.parent().zip(socket.file_name()).filter(|_| is_long) else {
        return reach(socket);
    };
    let private = Permissions::from_mode(0o700);
    let scratch =
        tempfile::Builder::new().prefix("crab-").permissions(private).tempdir_in("/tmp")?;
    let link = scratch.path().join("run");
    symlink(folder, &link)?;
    reach(&link.join(name))
}
