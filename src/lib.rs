//! crab is a coding agent for the terminal. Its interface is its command line, its session logs
//! and its ledger; `docs/architecture.md` explains how the modules below fit together.

// The parts that only the sandbox uses are in other modules too.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

mod acp;
mod agent;
#[doc(hidden)]
pub mod benching;
mod bus;
mod change;
mod checkpoints;
mod cli;
mod commit;
mod config;
mod foreign;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod gate;
mod history;
mod hook;
mod host;
mod import;
#[cfg(test)]
mod invariants;
mod ledger;
mod log;
mod lsp;
mod mcp;
mod message;
mod output;
mod pricing;
mod project;
mod protocol;
mod provider;
mod remote;
mod sandbox;
mod secrets;
mod setup;
mod shell;
mod sys;
mod text;
mod tools;
mod tui;

/// This is the one thing that any module may know of the tools, whatever its layer. So no other
/// module lists them, and a new one is its own file and a line in `tools/mod.rs`.
fn built_in_tools() -> impl Iterator<Item = config::ToolFacts> {
    tools::BUILT_IN.iter().map(|tool| tool.facts())
}

/// Runs the `crab` command with this process's arguments.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
