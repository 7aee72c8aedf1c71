//! Notices when the model is going round in circles, which would otherwise be billed for ever.

use std::collections::{HashMap, HashSet};

use crate::message::{ToolCall, ToolResult};
use crate::text::sha256;

const TOLD_AFTER: u32 = 3;
const STOPPED_AFTER: u32 = 8;
/// For calls that differ a little each time, and fail all the same.
const MOST_FAILED_STEPS: u32 = 25;

/// One turn's failures since it last got anywhere.
#[derive(Default)]
pub struct Repeats {
    /// In how many steps each call has failed, by the call and its result.
    failures: HashMap<String, u32>,
    failed_steps: u32,
}

pub enum RepeatVerdict {
    GoOn,
    /// With a note for the model.
    Tell(String),
    /// With the reason, for the user.
    Stop(String),
}

impl Repeats {
    /// Running a test again after a change is no repeat, so a change that succeeds starts the count
    /// afresh.
    pub fn judge(
        &mut self,
        step: &[(&ToolCall, &ToolResult)],
        has_changed_files: bool,
    ) -> RepeatVerdict {
        let has_succeeded = step.iter().any(|(_, result)| !result.is_error);
        if has_succeeded && has_changed_files {
            self.failures.clear();
        }
        self.failed_steps = if has_succeeded { 0 } else { self.failed_steps + 1 };
        let failed = step.iter().filter(|(_, result)| result.is_error);
        let failed: HashSet<_> =
            failed.map(|(call, result)| (identity(call, result), &call.name)).collect();
        let count = |(identity, name)| {
            let count = self.failures.entry(identity).or_default();
            *count += 1;
            (*count, name)
        };
        match failed.into_iter().map(count).max() {
            Some((count @ STOPPED_AFTER.., name)) => RepeatVerdict::Stop(format!(
                "the model has made the same failing `{name}` call {count} times"
            )),
            _ if self.failed_steps >= MOST_FAILED_STEPS => RepeatVerdict::Stop(format!(
                "every call has failed in the model's last {MOST_FAILED_STEPS} replies"
            )),
            Some((TOLD_AFTER, name)) => RepeatVerdict::Tell(format!(
                "The same `{name}` call has now failed {TOLD_AFTER} times in the same way. \
                 Do something else, or stop and tell the user what is wrong."
            )),
            _ => RepeatVerdict::GoOn,
        }
    }
}

/// Times and process ids make one failure read differently each time, so its digits are left out.
fn identity(call: &ToolCall, result: &ToolResult) -> String {
    let mut arguments = call.parsed_or_raw_arguments();
    arguments.sort_all_objects();
    let text = result.content.text.replace(|character: char| character.is_ascii_digit(), "");
    sha256(format!("{} {arguments} {text}", call.name))
}
