//! The command line: arguments, wiring, and a file for each subcommand.

mod acp;
mod agents;
mod audit;
mod background;
mod blame;
mod demo;
mod doctor;
mod export;
mod grid;
mod import;
mod mcp;
mod metrics;
mod output;
mod pricing;
mod review;
mod run;
mod session_flags;
mod sessions;
mod tasks;
mod trace;
mod trust;
mod workbench;

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};

use crate::agent;
use crate::config::Home;
use crate::history;
use crate::project::{Project, Store};
use crate::sandbox;
use crate::sys::RUNTIME_THREAD;
use crate::text::likely_meant;
use session_flags::SessionFlags;

const EXAMPLES: &str = "\
Examples:
  crab                                open the workbench
  crab --continue                     pick up the latest session
  git diff | crab run \"review this\"   one turn, without the workbench
  crab metrics --by day               what this project has cost
  source <(crab completions bash)     complete commands and options

Exit status: 0 done, 1 failed or stopped by a limit, 2 bad usage, 130 aborted.";

const BAD_USAGE: u8 = 2;
const ABORTED: u8 = 130;
/// An agent's futures are nested deeply. Only the part of a stack that is used takes memory.
const STACK_BYTES: usize = 8 << 20;

/// A coding agent for the terminal, with diff review and an honest bill
#[derive(Parser)]
#[command(name = "crab", version, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// The first message to send
    prompt: Option<String>,
    #[command(flatten)]
    session: SessionFlags,
    /// Start in this folder, from which other paths then start too
    #[arg(short = 'C', long = "cd", value_name = "DIR", global = true)]
    folder: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Run one turn without the workbench
    Run(run::Arguments),
    /// Show a session's model calls, tool calls and turns
    Trace(trace::Arguments),
    /// Sum up the ledger: tokens, cache use and cost
    Metrics(metrics::Arguments),
    /// Show the rates in force, or price one call
    Pricing(pricing::Arguments),
    /// Check the logs, their requests and the ledger against each other
    Audit(audit::Arguments),
    /// List this project's sessions, search their text, or delete one
    Sessions(sessions::Arguments),
    /// Bring in this project's sessions from Claude Code and Codex
    Import(import::Arguments),
    /// Start a task in the background, and print its name
    Task(background::Arguments),
    /// List every live session and unlanded task, in all projects
    Agents(agents::List),
    /// Stop an agent's work, or all agents', wherever they run
    Stop(agents::Stop),
    /// Merge a task's changes into the tree that it started from
    Land(tasks::Land),
    /// Bring your newer changes into a task, whose agent resolves any conflict
    Update(tasks::Update),
    /// Have a model review what has changed since a branch
    Review(review::Arguments),
    /// Remove a task's work tree and branch, and keep its log
    Drop(tasks::Drop),
    /// Show which session, prompt and model wrote each line of a file
    Blame(blame::Arguments),
    /// Write a session out as Markdown, as one HTML page, or as a patch
    Export(export::Arguments),
    /// Check the set-up, key, endpoint, model, price and terminal
    Doctor(doctor::Arguments),
    /// Sign in to an MCP server, or out
    #[command(subcommand)]
    Mcp(mcp::Command),
    /// Show what the project's and other agents' settings ask for, and trust them or not
    Trust(trust::Arguments),
    /// Serve an editor, by the Agent Client Protocol on stdin and stdout
    Acp(SessionFlags),
    /// Take a scripted tour that needs no key
    Demo,
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Print the man page, or write one for each command into a folder
    Man { into: Option<PathBuf> },
}

pub fn main() -> ExitCode {
    if std::env::args_os().skip(1).eq([agent::COMMIT_ARGUMENT]) {
        return agent::serve_commit().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    if std::env::args_os().skip(1).eq([sandbox::KEEPER_ARGUMENT]) {
        return sandbox::serve_as_keeper().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    workbench::split_off_if_likely();
    dispatch(Arguments::parse()).unwrap_or_else(|error| {
        if error.chain().any(|cause| {
            cause
                .downcast_ref::<std::io::Error>()
                .is_some_and(|e| e.kind() == ErrorKind::BrokenPipe)
        }) {
            return ExitCode::SUCCESS;
        }
        output::complain("error", &format!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn dispatch(Arguments { command, prompt, session, folder }: Arguments) -> Result<ExitCode> {
    if let Some(folder) = folder {
        std::env::set_current_dir(&folder)
            .with_context(|| format!("cannot start in {}", folder.display()))?;
    }
    let Some(command) = command else {
        return match prompt.as_deref().and_then(mistyped_subcommand) {
            Some(problem) => Ok(bad_usage(&problem)),
            None => workbench::main(prompt, session),
        };
    };
    if prompt.is_some() || session != SessionFlags::default() {
        return Ok(bad_usage("options and the prompt go after the subcommand"));
    }
    match command {
        Command::Run(arguments) => run::main(arguments),
        Command::Trace(arguments) => trace::main(arguments),
        Command::Metrics(arguments) => metrics::main(arguments),
        Command::Pricing(arguments) => pricing::main(arguments),
        Command::Audit(arguments) => audit::main(arguments),
        Command::Doctor(arguments) => doctor::main(arguments),
        Command::Sessions(arguments) => sessions::main(arguments),
        Command::Import(arguments) => import::main(arguments),
        Command::Task(arguments) => background::main(arguments),
        Command::Agents(arguments) => agents::list(arguments),
        Command::Stop(arguments) => agents::stop(arguments),
        Command::Land(arguments) => tasks::land(arguments),
        Command::Update(arguments) => tasks::update(arguments),
        Command::Review(arguments) => review::main(arguments),
        Command::Drop(arguments) => tasks::drop(arguments),
        Command::Export(arguments) => export::main(arguments),
        Command::Blame(arguments) => blame::main(arguments),
        Command::Mcp(command) => mcp::main(command),
        Command::Trust(arguments) => trust::main(arguments),
        Command::Acp(options) => acp::main(options),
        Command::Demo => demo::main(),
        Command::Man { into } => {
            let command = Arguments::command().disable_help_subcommand(true);
            match into {
                Some(folder) => std::fs::create_dir_all(&folder)
                    .and_then(|()| clap_mangen::generate_to(command, &folder))
                    .with_context(|| format!("cannot write to {}", folder.display()))?,
                None => clap_mangen::Man::new(command).render(&mut std::io::stdout())?,
            }
            Ok(ExitCode::SUCCESS)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "crab", &mut script);
            Ok(std::io::stdout().write_all(&script).map(|()| ExitCode::SUCCESS)?)
        }
    }
}

/// The project here, with whatever an older crab has left in it moved into its store.
fn project() -> Result<Project> {
    migrated(Project::here(&Home::locate()?)?)
}

fn migrated(project: Project) -> Result<Project> {
    history::migrate(project, &mut |warning| output::complain("warning", &warning))
}

/// Returns every project's store, once the projects that only an older crab has run in have theirs.
fn all_stores(home: &Home) -> Vec<Store> {
    history::migrate_others(home, &mut |warning| output::complain("warning", &warning));
    Store::all(home)
}

/// A slip would otherwise be sent to the model, and billed.
fn mistyped_subcommand(prompt: &str) -> Option<String> {
    let command = Arguments::command();
    let meant = likely_meant(prompt, command.get_subcommands().map(clap::Command::get_name))?;
    let is_deliberate = std::env::args_os().any(|argument| argument == "--");
    (!is_deliberate).then(|| {
        format!("did you mean `crab {meant}`? To send the word as a prompt, put -- before it")
    })
}

fn bad_usage(problem: &str) -> ExitCode {
    Arguments::command().error(clap::error::ErrorKind::InvalidValue, problem).print().ok();
    ExitCode::from(BAD_USAGE)
}

/// Runs `work` on this thread, with two workers for the network, timers and input.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .thread_name(RUNTIME_THREAD)
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()?;
    let result = runtime.block_on(work);
    // An abandoned search or name lookup must not hold up the exit.
    runtime.shutdown_background();
    result
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::assert_generated;

    fn describe(command: &mut clap::Command, page: &mut String) {
        let name = command.get_bin_name().unwrap_or("crab").to_string();
        *page += &format!(
            "\n## {name}\n\n```text\n{}\n```\n",
            command.render_help().to_string().trim_end()
        );
        for command in command.get_subcommands_mut().filter(|command| command.get_name() != "help")
        {
            describe(command, page);
        }
    }

    #[test]
    fn the_page_of_the_command_line_is_up_to_date() {
        let mut page = "# The command line\n\nGenerated from the code: \
             `INSTA_UPDATE=always cargo test` rewrites this page.\n"
            .to_string();
        let mut command = Arguments::command();
        command.build();
        describe(&mut command, &mut page);
        assert_generated("docs/reference/cli.md", &page);
    }
}
