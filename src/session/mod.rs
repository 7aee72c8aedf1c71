//! The log, which is the truth, and the folds that rebuild a session from it.

mod activity;
pub mod blame;
mod call_changes;
mod catalog;
mod fork;
mod history;
mod index;
mod log;
mod masks;
mod miss;
mod open_call;
mod outcome;
mod reader;
mod record;
#[cfg(test)]
mod record_tests;
mod replay;
pub mod request;
mod saved_prompts;
mod search;
mod shed;
mod shortcut;
mod timeline;
mod totals;
mod trigrams;
mod views;

pub use activity::{OtherCommand, OtherSession, others_since};
pub use catalog::{Listing, find, last_choice, limits_of, list, task_of, work_tree_of};
pub use fork::fork;
pub use history::summary_message;
pub use index::{Entry, Index, Summary};
pub use log::{Log, parent_of};
pub use masks::{MaskedText, secrets_in};
pub use miss::{Miss, MissCause};
pub use open_call::OpenCall;
pub use outcome::Outcome;
pub use reader::{
    Contents, TAIL_RECORDS, backwards, backwards_among, read, read_range, read_tail, visit,
};
pub use record::*;
pub use replay::{Counted, Replay};
pub use saved_prompts::SavedPrompts;
pub use search::{Hit, MOST_HITS};
pub use shortcut::Shortcut;
pub use timeline::{Group, Timeline};
pub use totals::Totals;
pub use views::{View, Views};
