//! `crab acp`: gives each of an editor's sessions a host of its own, since each has its own folder
//! and servers.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::session_flags::SessionFlags;
use super::{bad_usage, block_on, migrated};
use crate::acp::{self, Opened, SessionRequest};
use crate::config::Home;
use crate::host;
use crate::project::Project;
use crate::tui::Signals;

pub fn main(options: SessionFlags) -> Result<ExitCode> {
    if options.chooses_a_session() {
        return Ok(bad_usage(
            "the editor chooses the sessions, so `crab acp` takes no --continue, \
             --resume or --worktree",
        ));
    }
    let (input, output) = take_standard_streams()?;
    block_on(async {
        let mut signals = Signals::listen()?;
        let stop = async move { _ = signals.next().await };
        let opener = Arc::new(move |wanted| open(options.clone(), wanted));
        acp::serve(input, output, opener, project_at, stop).await;
        Ok(ExitCode::SUCCESS)
    })
}

/// After this, nothing that crab or a child of its does can read or spoil the protocol.
fn take_standard_streams() -> io::Result<(File, File)> {
    let streams = (
        io::stdin().as_fd().try_clone_to_owned()?.into(),
        io::stdout().as_fd().try_clone_to_owned()?.into(),
    );
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    rustix::stdio::dup2_stdout(io::stderr())?;
    Ok(streams)
}

fn project_at(cwd: &Path) -> Result<Project> {
    let project = Project::at(cwd, &Home::locate()?).ok().filter(|project| project.cwd.is_dir());
    migrated(project.with_context(|| format!("there is no folder {}", cwd.display()))?)
}

fn open(mut options: SessionFlags, wanted: SessionRequest) -> Result<Opened> {
    let SessionRequest { cwd, stored, extra_folders, servers, has_buffers } = wanted;
    let home = Home::locate()?;
    let project = project_at(&cwd)?;
    let mut config = project.config(&home)?;
    config.mcp_servers.extend(servers);
    options.resume = stored.map(Some);
    options.add_dir.extend(extra_folders);
    let (mut setup, problem) = options.set_up_in(project, home.clone(), config, true)?;
    problem.map_or(Ok(()), Err)?;
    setup.settings.front_end.has_buffers = has_buffers;
    setup.settings.front_end.stops_at_limits = true;
    let project = setup.workplace.project.clone();
    let config = setup.settings.config.clone();
    Ok(Opened { client: host::start(setup), project, home, config })
}
