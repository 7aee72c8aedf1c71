//! `crab trust`, and the same question when the workbench opens on settings that it has not seen.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use crossterm::terminal;
use indexmap::IndexSet;
use rustix::termios::{QueueSelector, tcflush};

use super::{output, project};
use crate::config::{Config, FileToTrust, Home, Owner};
use crate::project::Project;
use crate::text::wrap;
use crate::tui::{Key, Tty};

/// The next letter of a word comes sooner than this.
const PAUSE: Duration = Duration::from_millis(500);
const LONGEST_ANSWER: usize = "yes".len();
const NO_ANSWER: &str = "no answer was given";
const WARNING: &str = "Such settings can run programs, and send your code and keys elsewhere.";
/// A blank row, the question, and the cursor's row.
const QUESTION_ROWS: usize = 5;

#[derive(PartialEq)]
enum Answer {
    Yes,
    No,
    Each,
    ShowAll,
}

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
    let for_all = match given {
        Some(_) => output::line(&listing(open, None)).map(|()| given)?,
        None => ask_about_all(open)?,
    };
    for file in open {
        let is_trusted = match for_all {
            Some(answer) => answer,
            None => {
                output::line(&listing(&[file], None))?;
                ask(&format!("Trust {}? [y/n]", file.name), &[])? == Answer::Yes
            }
        };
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
fn ask_about_all(open: &[&FileToTrust]) -> Result<Option<bool>> {
    let whole = listing(open, None);
    let mut shown = listing(open, output::terminal_size());
    loop {
        output::line(&shown)?;
        let mut question = format!("{WARNING} Trust them? [y/n]");
        let mut others = Vec::new();
        if shown != whole {
            question += ", v to see it all";
            others.push(Answer::ShowAll);
        }
        if open.len() > 1 {
            question += ", or e to decide on each";
            others.push(Answer::Each);
        }
        match ask(&question, &others)? {
            Answer::ShowAll => shown.clone_from(&whole),
            Answer::Each => return Ok(None),
            answer => return Ok(Some(answer == Answer::Yes)),
        }
    }
}

/// What the files ask for. On a `screen` that is too small for that, each has a share of its rows.
fn listing(open: &[&FileToTrust], screen: Option<(usize, usize)>) -> String {
    let mut parts = Vec::new();
    for FileToTrust { name, owner, asks_for, .. } in open {
        let lead = if *owner == Owner::Home {
            format!("Your {name} asks, in every project,")
        } else {
            format!("This project's {name} asks")
        };
        parts.push(format!("{lead} for:\n\n  {}\n", asks_for.trim_end().replace('\n', "\n  ")));
    }
    let whole = parts.join("\n");
    let Some((width, height)) = screen else { return whole };
    let mut room = height.saturating_sub(QUESTION_ROWS);
    if wrap::rows(&whole, 0, width).count() <= room {
        return whole;
    }
    let mut shown = String::new();
    for (done, part) in parts.iter().enumerate() {
        let mut rows: Vec<&str> = wrap::rows(part, 0, width).map(|row| &part[row]).collect();
        rows.retain(|row| !row.trim().is_empty());
        let share = (room / (parts.len() - done)).max(2);
        let kept = if rows.len() > share { share - 1 } else { rows.len() };
        for row in &rows[..kept] {
            shown += &format!("{}\n", row.trim_end());
        }
        if kept < rows.len() {
            let hidden = rows[kept..].iter().map(|row| row.trim());
            let tables = Vec::from_iter(IndexSet::<&str>::from_iter(
                hidden.filter(|row| row.starts_with('[')),
            ));
            let with = if tables.is_empty() { "" } else { ", with " };
            let more =
                format!("  … and {} more lines{with}{}", rows.len() - kept, tables.join(" "));
            shown += &format!("{}\n", wrap::clip(&more, width));
        }
        room = room.saturating_sub(rows.len().min(share));
    }
    shown
}

/// Yes and no are always answers, and so are the `others`.
fn ask(question: &str, others: &[Answer]) -> Result<Answer> {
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
            "y" | "yes" => return Ok(Answer::Yes),
            "n" | "no" => return Ok(Answer::No),
            "e" if others.contains(&Answer::Each) => return Ok(Answer::Each),
            "v" if others.contains(&Answer::ShowAll) => return Ok(Answer::ShowAll),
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
            Some("Up" | "Down" | "PageUp" | "PageDown" | "Home" | "End") => {}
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
