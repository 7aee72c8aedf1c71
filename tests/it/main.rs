//! Tests of the real binary, against a model server and a terminal of their own.

mod books;
mod cache;
mod compaction;
mod failures;
mod first_run;
mod frame;
mod layering;
mod prompt;
mod resuming;
mod review;
mod rig;
mod screens;
mod sessions;
mod transcript;
mod turns;
mod undo;
mod workbench;
