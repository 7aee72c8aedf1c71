//! Tests of the real binary, against a model server and a terminal of their own.

mod books;
mod cache;
mod compaction;
mod failures;
mod first_run;
mod frame;
mod layering;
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
mod transcript;
mod trust;
mod turns;
mod undo;
mod workbench;
