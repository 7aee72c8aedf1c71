//! Tests of the real binary, against a model server and a terminal of their own.

mod books;
mod cache;
mod compaction;
mod failures;
mod faults;
mod first_run;
mod formats;
mod frame;
mod layering;
mod long_sessions;
mod mcp;
mod permissions;
mod prompt;
mod resuming;
mod review;
mod rig;
mod sandbox;
mod screens;
mod sessions;
mod shell;
mod terminal_faults;
mod transcript;
mod trust;
mod turns;
mod undo;
mod workbench;
