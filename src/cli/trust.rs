//! `crab trust`, and the same question when the workbench opens on settings that it has not seen.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::{Result, bail};
use crossterm::event::{self, KeyCode, KeyModifiers};
use crossterm::terminal;
use rustix::termios::{QueueSelector, tcflush};

use super::output;
use crate::config::{Config, Home, ProjectFile};
use crate::workspace::Project;

#[derive(clap::Args)]
pub struct Arguments {
    /// Trust the files as they are now, without asking
    #[arg(long, short)]
    yes: bool,
    /// Stop trusting them
    #[arg(long, conflicts_with = "yes")]
    revoke: bool,
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    let given = (arguments.yes || arguments.revoke).then_some(arguments.yes);
    let config = decide(&Home::locate()?, &super::project()?, |_| true, given)?;
    config.warnings.iter().for_each(|warning| output::complain("warning", warning));
    if config.project_files.is_empty() && config.warnings.is_empty() {
        output::line("This project has no settings that need trust.")?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The project's settings, once the user has been asked about any file that is new or has changed.
pub fn ask_about_new_files(home: &Home, project: &Project) -> Result<Config> {
    decide(home, project, |file| file.is_trusted.is_none(), None)
}

/// Returns the settings as they then are.
fn decide(
    home: &Home,
    project: &Project,
    is_open: impl Fn(&ProjectFile) -> bool,
    given: Option<bool>,
) -> Result<Config> {
    let config = project.config(home)?;
    if !config.project_files.iter().any(&is_open) {
        return Ok(config);
    }
    for file in config.project_files.iter().filter(|file| is_open(file)) {
        output::line(&format!(
            "This project's {} asks for:\n\n{}\n",
            file.name,
            file.asks_for.trim_end()
        ))?;
        let is_trusted = given.map_or_else(ask, Ok)?;
        file.store_answer(is_trusted, home, &project.root, &project.main_root)?;
        output::line(&format!(
            "{} is {}trusted.",
            file.name,
            if is_trusted { "" } else { "not " }
        ))?;
    }
    project.config(home)
}

fn ask() -> Result<bool> {
    if !io::stdin().is_terminal() {
        bail!("there is no terminal to ask at; to trust that, pass --yes");
    }
    // What was typed ahead was meant for the prompt.
    tcflush(io::stdin(), QueueSelector::IFlush)?;
    output::line(
        "Such settings can run programs, and send your code and keys elsewhere. Trust them? [y/n]",
    )?;
    terminal::enable_raw_mode()?;
    let answer = read_answer();
    terminal::disable_raw_mode()?;
    answer
}

fn read_answer() -> Result<bool> {
    loop {
        match event::read()?.as_key_press_event().map(|key| (key.code, key.modifiers)) {
            Some((KeyCode::Char('c' | 'd'), KeyModifiers::CONTROL)) => bail!("no answer was given"),
            Some((KeyCode::Char('y' | 'Y'), _)) => return Ok(true),
            Some((KeyCode::Char('n' | 'N') | KeyCode::Esc, _)) => return Ok(false),
            _ => {}
        }
    }
}
