//! `crab trust`, and the same question when the workbench opens on settings that it has not seen.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use crossterm::terminal;
use rustix::termios::{QueueSelector, tcflush};

use super::{output, project};
use crate::config::{Config, FileToTrust, Home, Owner};
use crate::project::Project;
use crate::tui::{Key, Tty};

/// The next letter of a word comes sooner than this.
const PAUSE: Duration = Duration::from_millis(500);
const LONGEST_ANSWER: usize = "yes".len();
const NO_ANSWER: &str = "no answer was given";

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
    let config = decide(&Home::locate()?, &project()?, |_| true, given)?;
    let faults = config.inventory.files.values().flat_map(|findings| &findings.faults);
    for warning in config.warnings.iter().chain(faults) {
        output::complain("warning", warning);
    }
    if config.files_to_trust.is_empty() && config.warnings.is_empty() {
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
    is_open: impl Fn(&FileToTrust) -> bool,
    given: Option<bool>,
) -> Result<Config> {
    let mut decided = Vec::new();
    // Only once settings are trusted does it show whether their scripts have changed.
    loop {
        let config = project.config(home)?;
        let mut open: Vec<&FileToTrust> = config.files_to_trust.iter().collect();
        open.retain(|file| is_open(file) && !decided.contains(&file.name));
        if open.is_empty() {
            return Ok(config);
        }
        decide_on(&open, home, project, given)?;
        decided.extend(open.iter().map(|file| file.name.clone()));
    }
}

fn decide_on(
    open: &[&FileToTrust],
    home: &Home,
    project: &Project,
    given: Option<bool>,
) -> Result<()> {
    for FileToTrust { name, owner, asks_for, .. } in open {
        let lead = if *owner == Owner::Home {
            format!("Your {name} asks, in every project,")
        } else {
            format!("This project's {name} asks")
        };
        output::line(&format!("{lead} for:\n\n  {}\n", asks_for.trim_end().replace('\n', "\n  ")))?;
    }
    let choices = if open.len() > 1 { "[y/n], or e to decide on each" } else { "[y/n]" };
    let for_all = match given {
        Some(_) => given,
        None => ask(
            &format!(
                "Such settings can run programs, and send your code and keys elsewhere. \
                 Trust them? {choices}"
            ),
            open.len() > 1,
        )?,
    };
    for file in open {
        let is_trusted = if for_all.is_some() {
            for_all
        } else {
            ask(&format!("Trust {}? [y/n]", file.name), false)?
        } == Some(true);
        file.store_answer(is_trusted, home, &project.root, &project.main_root)?;
        output::line(&format!(
            "{} is {}trusted.",
            file.name,
            if is_trusted { "" } else { "not " }
        ))?;
    }
    Ok(())
}

/// Returns `None` if the user wants to decide on each file.
fn ask(question: &str, has_several: bool) -> Result<Option<bool>> {
    if !io::stdin().is_terminal() {
        bail!("there is no terminal to ask at; to trust that, pass --yes");
    }
    // What was typed ahead was meant for the prompt.
    tcflush(io::stdin(), QueueSelector::IFlush)?;
    output::paragraph(question)?;
    terminal::enable_raw_mode()?;
    let typed = read_until_pause();
    terminal::disable_raw_mode()?;
    let mut typed = typed?;
    loop {
        match &*typed.trim().to_lowercase() {
            "y" | "yes" => return Ok(Some(true)),
            "n" | "no" => return Ok(Some(false)),
            "e" if has_several => return Ok(None),
            _ => tcflush(io::stdin(), QueueSelector::IFlush)?,
        }
        output::paragraph("That is no answer. Type y or n, and then Enter.")?;
        typed.clear();
        ensure!(io::stdin().read_line(&mut typed)? > 0, NO_ANSWER);
    }
}

/// One key is enough, but it must stand alone: the y in a prompt that came too soon grants nothing.
fn read_until_pause() -> Result<String> {
    let mut tty = Tty::default();
    let mut typed = String::new();
    while let Some(event) = tty.next((!typed.is_empty()).then_some(PAUSE))? {
        match Key::pressed_in(&event).map(|key| key.to_string()).as_deref() {
            Some("Ctrl+C" | "Ctrl+D") => bail!(NO_ANSWER),
            Some("Esc") if typed.is_empty() => return Ok("n".into()),
            Some("Enter") if typed.is_empty() => {}
            Some("Enter") if typed.len() <= LONGEST_ANSWER => break,
            Some(key) if typed.len() <= LONGEST_ANSWER => typed += key,
            _ => {}
        }
    }
    Ok(typed)
}
