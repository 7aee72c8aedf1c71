//! `crab`: opens the workbench.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::session_flags::SessionFlags;
use super::{block_on, demo, output, pricing};
use crate::agent::Settings;
use crate::bus::Client;
use crate::config;
use crate::host::{self, HostSetup};
use crate::project::Project;
use crate::sys::foreground;
use crate::tui::{self, Appearance, Ending, Keymap, Opening, Place};

pub fn main(mut prompt: Option<String>, mut options: SessionFlags) -> Result<ExitCode> {
    require_terminal()?;
    foreground::split_off().context("cannot start a process")?;
    let joins = options.session_to_join();
    if joins.is_some() {
        options = SessionFlags::default();
    }
    loop {
        let (setup, problem) = options.set_up()?;
        let Settings { home, config, .. } = &setup.settings;
        if home.pricing_file().exists() {
            // For its warnings, which stay on the terminal after the workbench has gone.
            pricing::load_table(home, config);
        }
        let is_first_run = config.model.is_none() && !options.names_a_model();
        let problem = problem.filter(|_| !is_first_run).map(|problem| format!("{problem:#}"));
        match open(
            setup,
            Opening {
                prompt: prompt.take(),
                problem,
                shows_sessions: options.wants_the_list(),
                joins: joins.clone(),
                is_demo: false,
            },
        )? {
            Ending::Tour { draft } => {
                demo::main()?;
                prompt = draft;
            }
            ending => return Ok(finish(ending)),
        }
    }
}

/// The process that is left to wait keeps in memory all that it has done, so the workbench splits
/// off even before the command line is read. If it is not the workbench after all, no harm is done.
pub fn split_off_if_likely() {
    let first = std::env::args_os().nth(1);
    let has_no_subcommand = first.is_none_or(|it| it.as_encoded_bytes().starts_with(b"-"));
    if has_no_subcommand && require_terminal().is_ok() && foreground::split_off().is_ok() {
        // Meanwhile this thread reads the command line, and finds the project.
        let read_ahead = || {
            config::read_ahead();
            Keymap::read_ahead();
        };
        std::thread::Builder::new().spawn(read_ahead).ok();
    }
}

pub fn require_terminal() -> Result<()> {
    let is_capable = std::env::var_os("TERM").is_none_or(|kind| kind != "dumb");
    ensure!(
        io::stdin().is_terminal() && io::stdout().is_terminal() && is_capable,
        "the workbench needs a terminal; in a script or a pipe, use `crab run PROMPT`"
    );
    Ok(())
}

pub fn open(setup: HostSetup, opening: Opening) -> Result<Ending> {
    let Settings { home, project, config, .. } = &setup.settings;
    let appearance = Appearance::load_or_default(config, home)?;
    let place = Place { home: home.clone(), project: project.clone(), config: config.clone() };
    block_on(async {
        let guests = Arc::new(open_guest);
        let ending = tui::run(host::start(setup), guests, place, appearance, opening).await?;
        let Ending::Detached { parting_words, signal, hosts } = ending else { return Ok(ending) };
        say(&parting_words);
        foreground::leave_terminal(status_after(signal));
        foreground::release_memory();
        hosts.await;
        Ok(Ending::Quit { parting_words: Vec::new(), signal: None })
    })
}

/// Another project's sessions get that project's settings, and none of this crab's options.
fn open_guest(project: Project) -> Result<Client> {
    let home = project.home().clone();
    let config = project.config(&home)?;
    Ok(host::start_empty(SessionFlags::default().set_up_to_go_on(project, home, config)?.0))
}

pub fn finish(ending: Ending) -> ExitCode {
    let Ending::Quit { parting_words, signal } = ending else { return ExitCode::SUCCESS };
    say(&parting_words);
    ExitCode::from(status_after(signal))
}

fn say(lines: &[String]) {
    for line in lines {
        output::progress(line);
    }
}

fn status_after(signal: Option<u8>) -> u8 {
    signal.map_or(0, |signal| 128 + signal)
}
