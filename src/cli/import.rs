//! `crab import`: brings in this project's sessions from Claude Code and Codex.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Result;

use super::{output, pricing, project};
use crate::config::{Home, Peer};
use crate::import::{ImportRequest, import};
use crate::project::SecretFiles;
use crate::secrets::Secrets;
use crate::text::figures::plural;

#[derive(clap::Args)]
pub struct Arguments {
    /// Whose sessions [default: both]
    source: Option<Peer>,
}

pub fn main(Arguments { source }: Arguments) -> Result<ExitCode> {
    let home = &Home::locate()?;
    let project = &project()?;
    let config = &project.config(home)?;
    let secrets = &Secrets::default();
    secrets.add_known(config, home);
    SecretFiles::new(project).read_all(secrets);
    let prices = &pricing::load_table(home, config);
    let peers = if source.is_some() { source.as_slice() } else { &Peer::ALL };
    let account =
        import(&ImportRequest { project, home, config, prices, secrets, peers }, show_progress)?;
    for warning in account.warnings().iter() {
        output::complain("warning", warning);
    }
    for line in account.lines() {
        output::line(&line)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn show_progress(done: usize, all: usize) {
    if io::stderr().is_terminal() {
        let line = if done < all {
            format!("reading session {} of {all}", done + 1)
        } else {
            String::new()
        };
        write!(io::stderr(), "\r\x1b[K{line}").ok();
    } else if done == 0 {
        output::progress(&format!("reading {}", plural(all as u64, "session")));
    }
}
