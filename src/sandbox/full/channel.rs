//! What crab and the keeper say to each other: JSON after its length, with descriptors beside it.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::view::Mount;
use crate::text::encoded_path;

const MOST_DESCRIPTORS: usize = 2;

pub struct Channel(pub UnixStream);

/// The keeper answers each with an outcome.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The keeper's user has been mapped, so it can make the other namespaces.
    Enclose { has_network: bool },
    /// Mounts a layer, for views to name by its number.
    Lay(usize, Overlay),
    /// Mounts a layer, and unmounts it again.
    TryLayer(Overlay),
    /// The answer comes with a new TCP socket in the enclosure's network.
    Socket { is_v6: bool },
    /// It comes with a channel for one command, and the pipe for that command's output.
    Run,
}

/// Writes go to `upper`, and what is not there is read from `lower`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Overlay {
    #[serde(with = "encoded_path")]
    pub lower: PathBuf,
    /// This folder has `upper` and `work` in it.
    #[serde(with = "encoded_path")]
    pub layer: PathBuf,
    /// It has files of its own from the start, so the lower folder alone will not do.
    pub is_filled: bool,
}

/// This is the first message on a command's channel. The first answer comes with the command's
/// listener, and a socket that names its process. The second is its raw status.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub mounts: Vec<Mount>,
    /// These folders must not be renamed, since what is in them is mounted by its path.
    pub pinned: Vec<OsString>,
    pub has_network: bool,
    pub cwd: OsString,
    /// With none, it only opens `/dev/null` for writing.
    pub arguments: Vec<OsString>,
    pub variables: Vec<(OsString, OsString)>,
}

impl Channel {
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (own, other) = UnixStream::pair()?;
        Ok((Self(own), other.into()))
    }

    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd]) -> Result<()> {
        let body = serde_json::to_vec(message)?;
        let bytes = [&u32::try_from(body.len())?.to_le_bytes()[..], &body].concat();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut beside = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() {
            beside.push(SendAncillaryMessage::ScmRights(descriptors));
        }
        let send = || sendmsg(&self.0, &[IoSlice::new(&bytes)], &mut beside, SendFlags::NOSIGNAL);
        let sent = rustix::io::retry_on_intr(send)?;
        Ok((&self.0).write_all(&bytes[sent..])?)
    }

    pub fn receive<T: DeserializeOwned>(&self) -> Result<(T, Vec<OwnedFd>)> {
        let mut length = [0; 4];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut beside = RecvAncillaryBuffer::new(&mut space);
        let received = rustix::io::retry_on_intr(|| {
            let buffers = &mut [IoSliceMut::new(&mut length)];
            recvmsg(&self.0, buffers, &mut beside, RecvFlags::CMSG_CLOEXEC)
        })?;
        let mut descriptors = Vec::new();
        for message in beside.drain() {
            if let RecvAncillaryMessage::ScmRights(sent) = message {
                descriptors.extend(sent);
            }
        }
        let rest = &mut length[received.bytes..];
        (&self.0).read_exact(rest).context("the sandbox's keeper has gone")?;
        let mut body = vec![0; u32::from_le_bytes(length) as usize];
        (&self.0).read_exact(&mut body)?;
        Ok((serde_json::from_slice(&body)?, descriptors))
    }

    /// Sends the descriptors, or the words of the error.
    pub fn answer(&self, outcome: Result<Vec<OwnedFd>>) -> Result<()> {
        match outcome {
            Ok(descriptors) => {
                let borrowed: Vec<_> = descriptors.iter().map(std::os::fd::AsFd::as_fd).collect();
                self.send(&Ok::<(), String>(()), &borrowed)
            }
            Err(error) => self.send(&Err::<(), String>(format!("{error:#}")), &[]),
        }
    }

    pub fn outcome(&self) -> Result<Vec<OwnedFd>> {
        let (outcome, descriptors) = self.receive::<Result<(), String>>()?;
        outcome.map(|()| descriptors).map_err(|error| anyhow!(error))
    }
}
