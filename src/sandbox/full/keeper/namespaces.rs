//! Makes an enclosure's namespaces, and its loopback network.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use rustix::net::{AddressFamily, SocketType};
use rustix::thread::UnshareFlags;

/// With no address but 127.0.0.1, the C library takes it that there is no IPv4, and some lookups of
/// `localhost` fail.
const SECOND_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

pub fn enter_user_namespace() -> Result<()> {
    unshare(UnshareFlags::NEWUSER).context("user namespaces are refused")
}

pub fn enter_the_others(has_network: bool) -> Result<()> {
    unshare(UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWIPC)
        .context("mount and process namespaces are refused")?;
    if !has_network {
        unshare(UnshareFlags::NEWNET).context("network namespaces are refused")?;
        start_loopback().context("a network namespace cannot have loopback")?;
    }
    Ok(())
}

pub fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: the table of descriptors is not among them, and there is no other thread.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces) }?)
}

fn start_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    let mut starting = request_about("lo");
    starting.ifr_ifru.ifru_flags = libc::IFF_UP as _;
    configure(&socket, libc::SIOCSIFFLAGS, &starting)?;

    let mut address = libc::sockaddr { sa_family: libc::AF_INET as _, sa_data: [0; 14] };
    // The port comes first.
    address.sa_data[2..6].copy_from_slice(&SECOND_ADDRESS.octets().map(|octet| octet as _));
    let mut adding = request_about("lo:1");
    adding.ifr_ifru.ifru_addr = address;
    configure(&socket, libc::SIOCSIFADDR, &adding)
}

fn request_about(interface: &str) -> libc::ifreq {
    // SAFETY: it is plain data, for which all zeros are valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (place, byte) in request.ifr_name.iter_mut().zip(interface.bytes()) {
        *place = byte as _;
    }
    request
}

fn configure(socket: &OwnedFd, what: libc::c_ulong, request: &libc::ifreq) -> io::Result<()> {
    // SAFETY: both of the calls that are made only read an `ifreq`.
    match unsafe { libc::ioctl(socket.as_raw_fd(), what as _, request) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
