//! The log, which is the truth, and the folds that rebuild a session from it.

mod activity;
mod catalog;
mod file;
mod fork;
mod reader;
mod record;
mod replay;
pub mod request;
mod transcript;

pub use activity::{OtherCommand, OtherSession, others_since};
pub use catalog::{
    Standing, StoredLog, find, find_standing, last_checks, last_choice, last_outcome, last_verdict,
    list, own_among, task_of, work_tree_of,
};
pub use file::{Log, id_of, parent_of};
pub use fork::{fork, hand_off};
pub use reader::{
    LogContents, TAIL_RECORDS, backwards, backwards_among, backwards_within, read, read_range,
    read_tail_until, skim, visit,
};
pub use record::{
    Body, CallEnd, CallPurpose, CallStart, ChangeCause, Changes, CheckResult, CheckVerdict,
    ChecksRun, Commit, Compaction, CompactionStage, Decisions, Excerpt, FORMAT, HookRun,
    ImportOrigin, Miss, MissCause, ModelChoice, Outcome, Prefix, PrefixPart, Record, ShellLine,
    ToolEnd, Topic, Totals, TurnEnd, Wrote, secrets_in,
};
pub use replay::{
    ChangeSelection, Counted, Group, OpenCall, Replay, Timeline, View, Views, summary_message,
};
pub use transcript::{
    EndedTool, FileChanges, LoggedReply, Remark, RemarkTopic, Transcript, TranscriptEntry,
    reasoning_in,
};
