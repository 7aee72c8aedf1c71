//! The keeper: crab's own program, as the first process of a work tree's namespaces. It starts each
//! command, and when crab has gone it exits, which ends every process in them.
//!
//! It has one thread, so it can fork freely.

mod filter;
mod limits;
mod mounting;
mod namespaces;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, anyhow, bail};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{Pid, WaitOptions};

use super::channel::{Channel, Order, Request};

/// With this as its only argument, crab is a keeper, and its input is the channel.
pub const KEEPER_ARGUMENT: &str = "--keep-sandbox";
/// As a shell has it.
const CANNOT_RUN: i32 = 127;

pub fn serve_as_keeper() -> Result<()> {
    let channel = Channel(io::stdin().as_fd().try_clone_to_owned()?.into());
    channel.answer(namespaces::enter_user_namespace().map(|()| Vec::new()))?;
    let (Request::Enclose { has_network }, _) = channel.receive()? else {
        bail!("the first request must be to enclose")
    };
    // Only a child can be the first process of the new namespace.
    match namespaces::enter_the_others(has_network).and_then(|()| Ok(fork()?)) {
        Ok(None) => {}
        Ok(Some(keeper)) => {
            drop(channel);
            rustix::stdio::dup2_stdin(io::stdout())?;
            return wait_for(keeper).map(drop);
        }
        Err(error) => return channel.answer(Err(error)),
    }
    channel.answer(mounting::prepare_root().map(|()| Vec::new()))?;
    // What commands leave running becomes this process's, and need not be waited for.
    handle_ended_children(libc::SIG_IGN);
    while let Ok((request, descriptors)) = channel.receive() {
        let outcome = match request {
            Request::Lay(number, overlay) => mounting::lay(number, &overlay).map(|()| Vec::new()),
            Request::TryLayer(overlay) => mounting::try_layer(&overlay).map(|()| Vec::new()),
            Request::Socket { is_v6 } => socket(is_v6),
            Request::Run => start_shepherd(descriptors).map(|()| Vec::new()),
            Request::Enclose { .. } => Err(anyhow!("it is enclosed already")),
        };
        channel.answer(outcome)?;
    }
    Ok(())
}

fn socket(is_v6: bool) -> Result<Vec<OwnedFd>> {
    let family = if is_v6 { AddressFamily::INET6 } else { AddressFamily::INET };
    Ok(vec![rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?])
}

/// A shepherd makes one command's mounts, starts it, and reports its status.
fn start_shepherd(descriptors: Vec<OwnedFd>) -> Result<()> {
    let Ok([channel, output]) = <[OwnedFd; 2]>::try_from(descriptors) else {
        bail!("a command needs a channel and a pipe")
    };
    if fork()?.is_some() {
        return Ok(());
    }
    let channel = Channel(channel.into());
    if let Err(error) = shepherd(&channel, output) {
        channel.answer(Err(error)).ok();
    }
    std::process::exit(0)
}

fn shepherd(channel: &Channel, output: OwnedFd) -> Result<()> {
    handle_ended_children(libc::SIG_DFL);
    let (order, _) = channel.receive::<Order>()?;
    mounting::enter_view(&order)?;
    let Some(command) = fork()? else {
        if let Err(error) = become_command(&order, channel, output) {
            channel.answer(Err(error)).ok();
        }
        std::process::exit(CANNOT_RUN)
    };
    drop(output);
    let status = wait_for(command)?;
    Ok(rustix::io::write(&channel.0, &status.to_le_bytes()).map(drop)?)
}

/// It fails only before it has answered.
fn become_command(order: &Order, channel: &Channel, output: OwnedFd) -> Result<()> {
    // A session of its own gives it a group to kill, and no terminal.
    rustix::process::setsid()?;
    std::env::set_current_dir(&order.cwd).context("the working directory has gone")?;
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    rustix::stdio::dup2_stdout(&output)?;
    rustix::stdio::dup2_stderr(&output)?;
    limits::drop_capabilities()?;
    limits::restrict_writing(&order.mounts, order.has_network)?;
    let listener = filter::install()?;
    // Whoever holds one end of a pair can ask who made it, and is told in their own numbering.
    let (identity, _) = UnixStream::pair()?;
    channel.answer(Ok(vec![listener, identity.into()]))?;
    match order.arguments.split_first() {
        Some((program, arguments)) => {
            let variables = order.variables.iter().cloned();
            let error = Command::new(program).args(arguments).env_clear().envs(variables).exec();
            eprintln!("cannot start {}: {error}", program.display());
        }
        None => drop(std::fs::File::options().write(true).open("/dev/null")),
    }
    Ok(())
}

/// Returns the child's id to the parent, and `None` to the child.
fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: the process has one thread, so the child inherits no lock that is held.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        id => Ok(Pid::from_raw(id)),
    }
}

fn wait_for(child: Pid) -> Result<i32> {
    let wait = || rustix::process::waitpid(Some(child), WaitOptions::empty());
    let (_, status) = rustix::io::retry_on_intr(wait)?.context("the child has not ended")?;
    Ok(status.as_raw())
}

fn handle_ended_children(disposition: libc::sighandler_t) {
    // SAFETY: the disposition is one of the two that run no handler.
    unsafe { libc::signal(libc::SIGCHLD, disposition) };
}
