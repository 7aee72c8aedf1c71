//! `crab`: opens the workbench.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::session_flags::SessionFlags;
use super::{block_on, demo, output, pricing};
use crate::agent::Settings;
use crate::host::{self, HostSetup};
use crate::tui::{self, Appearance, Ending, Opening, Place};

pub fn main(mut prompt: Option<String>, options: SessionFlags) -> Result<ExitCode> {
    require_terminal()?;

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
    block_on(async { tui::run(host::start(setup), place, appearance, opening).await })
}

pub fn finish(ending: Ending) -> ExitCode {
    let Ending::Quit { parting_words, signal } = ending else { return ExitCode::SUCCESS };
    for line in parting_words.iter() {
        output::progress(line);
    }
    signal.map_or(ExitCode::SUCCESS, |signal| ExitCode::from(128 + signal))
}
