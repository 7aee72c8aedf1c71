//! `crab mcp`: signs in to an MCP server, or out.

use std::process::ExitCode;

use anyhow::{Context, Result};

use super::{block_on, output, project};
use crate::config::Home;
use crate::mcp::sign_in_by_browser;
use crate::secrets::Secrets;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Sign in to a server through your browser
    Login { server: String },
    /// Forget a server's tokens
    Logout { server: String },
}

pub fn main(command: Command) -> Result<ExitCode> {
    let (Command::Login { server } | Command::Logout { server }) = &command;
    let home = Home::locate()?;
    let mut config = project()?.config(&home)?;
    let settings = config.mcp_servers.remove(server);
    let settings = settings.with_context(|| {
        format!("there is no MCP server `{server}`, or its file waits for `crab trust`")
    })?;
    let settings = settings.expanded(&config.env)?;
    if let Command::Login { .. } = command {
        let show = |address: &str| {
            output::progress(&format!("Sign in to {server} in your browser, at {address}"))
        };
        block_on(sign_in_by_browser(settings, &home, &Secrets::default(), show))?;
        output::line(&format!("You are signed in to {server}."))?;
    } else {
        let file = home.sign_in_file(&settings.url.unwrap_or_default());
        std::fs::remove_file(file).with_context(|| format!("you are not signed in to {server}"))?;
        output::line(&format!("The tokens of {server} are forgotten."))?;
    }
    Ok(ExitCode::SUCCESS)
}
