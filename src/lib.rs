//! crab is a coding agent for the terminal. Its interface is its command line, its session logs
//! and its ledger; `docs/architecture.md` explains how the modules below fit together.

mod acp;
mod agent;
#[doc(hidden)]
pub mod benching;
mod cli;
mod config;
mod foreign;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod gate;
mod hook;
mod host;
mod ledger;
mod message;
mod pricing;
mod protocol;
mod provider;
mod secrets;
mod session;
mod storage;
mod text;
mod tools;
mod tui;
mod workspace;

/// Runs the `crab` command with this process's arguments.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
