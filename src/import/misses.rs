//! Finds an imported session's cache misses, and gives a cause only where its log shows one.

use chrono::{DateTime, Utc};

use crate::config::ModelName;
use crate::log::{CallEnd, Miss, MissCause};

const LONG_LIFETIME_SECONDS: u32 = 3_600;

#[derive(Default)]
pub struct Misses {
    /// This has cut the history since the last reply.
    pub cut_by: Option<MissCause>,
    last: Option<Reply>,
}

struct Reply {
    model: ModelName,
    effort: Option<String>,
    prompt: u64,
    at: DateTime<Utc>,
    is_long_lived: bool,
    lifetime: Option<u32>,
}

impl Misses {
    pub fn take(
        &mut self,
        call: &CallEnd,
        effort: Option<String>,
        lifetime: Option<u32>,
    ) -> Option<Miss> {
        let prompt = call.usage.prompt.filter(|&tokens| tokens > 0)?;
        // A call that writes nothing renews what is there, for as long as that was written for.
        let is_long_lived = call.usage.cache_write_long > Some(0)
            || (call.usage.cache_write == Some(0)
                && self.last.as_ref().is_some_and(|it| it.is_long_lived));
        let reply = Reply {
            model: call.model.clone(),
            effort: effort.clone(),
            prompt,
            at: call.sent_at,
            is_long_lived,
            lifetime,
        };
        let cut_by = self.cut_by.take();
        let last = self.last.replace(reply)?;
        let change = match cut_by {
            _ if last.model != call.model => {
                Some((MissCause::ModelChanged, format!("model changed from {}", last.model.id)))
            }
            _ if last.effort.zip(effort).is_some_and(|(old, new)| old != new) => {
                Some((MissCause::EffortChanged, "effort changed".into()))
            }
            cause => cause.map(|cause| (cause, cause.to_string())),
        };
        let lifetime = if last.is_long_lived { Some(LONG_LIFETIME_SECONDS) } else { last.lifetime };
        let unknown = (MissCause::Unknown, "the log shows no cause".into());
        Miss::of(call, last.prompt, change, || {
            Miss::expiry(call.sent_at - last.at, lifetime).unwrap_or(unknown)
        })
    }
}
