//! Makes room in the window: by shedding old output if that is enough, else by a summary.

use std::collections::BTreeSet;

use anyhow::Result;
use uuid::Uuid;

use super::guidance;
use crate::agent::session::Session;
use crate::log::{CallEnd, CallPurpose, Compaction, Excerpt, Outcome, Stage, summary_message};
use crate::message::{Message, Stop, tool_calls, visible_text, weight};
use crate::provider::FailureKind;

const SUMMARY_REQUEST: &str = "<note>Summarize the conversation so far, for yourself to carry on from once it \
    is removed. Give the goal and the user's constraints, what is done and verified, decisions and why, the files \
    and names that matter, and what remains. Be specific, stay under 600 words, and call no tool.";
/// This is assumed only to size a summary's request, when the provider has counted nothing yet.
const CAUTIOUS_BYTES_PER_TOKEN: f64 = 2.5;
/// A short history's summary may be a little longer than it, and still be what was asked for.
const TOLERATED_GROWTH: usize = 2_000;
/// This is about as many words as are asked for.
const LONG_SUMMARY_BYTES: usize = 4_000;
const SECOND_REQUEST: &str =
    "\n<note>Tools cannot be used now. Reply with the summary itself, and nothing else.</note>";
const MOST_SUMMARY_ATTEMPTS_TOO_LONG: usize = 6;

#[derive(Clone, Debug, PartialEq)]
pub enum Trigger {
    Threshold,
    Overflow,
    User { focus: Option<String> },
}

/// These are sizes in bytes, scaled from the provider's last count. They are never reported.
struct Plan {
    /// The whole request is small enough at this size.
    enough: usize,
    /// How much of the latest steps stays word for word.
    spared: usize,
    /// The most that a request may hold, be it for a summary or with a large last step.
    room: usize,
    /// A summary of less than this is not worth its cost.
    worth_summarizing: usize,
}

/// Works out one compaction.
pub struct Compactor<'a> {
    pub session: &'a mut Session,
    pub window: Option<u64>,
    /// This is the number of bytes to a token, if it has been measured.
    pub scale: Option<f64>,
    pub prefix_bytes: usize,
}

impl Compactor<'_> {
    /// If there is to be no compaction, the inner error says why.
    pub async fn run(&mut self, trigger: Trigger) -> Result<Result<Compaction, Outcome>> {
        let (messages, plan) = (self.session.journal.state.history.messages(), self.plan(&trigger));
        let steps = self.session.journal.state.history.steps();
        let spared_from = spared_from(
            &messages,
            &steps,
            plan.spared,
            plan.room.saturating_sub(self.prefix_bytes + TOLERATED_GROWTH),
        );
        let mut compaction = self.draft(Stage::Shed, spared_from.map(|(_, record)| record), None);
        let focus = if let Trigger::User { focus } = &trigger { focus.as_deref() } else { None };
        let is_enough = compaction.bytes_after <= plan.enough
            && compaction.bytes_after < compaction.bytes_before;
        if !is_enough || focus.is_some() {
            // If everything would be spared, the last step alone is.
            let first = steps.first().map_or(0, |&(place, _)| place);
            let kept = spared_from.map(|step| {
                if step.0 > first { step } else { steps.last().copied().unwrap_or(step) }
            });
            let end = kept.map_or(messages.len(), |(place, _)| place);
            let older = Excerpt { messages: first..end, is_shed: true, ..Excerpt::default() };
            if end > first
                && weight(&self.session.journal.state.history.excerpt(&older))
                    >= plan.worth_summarizing
            {
                match self.summarize(end, focus, plan.room).await? {
                    Ok(Some(summary)) => {
                        let used = self.prefix_bytes + summary.len() + weight(&messages[end..]);
                        let carried = self.carried(
                            &messages[end..],
                            plan.enough.saturating_sub(used),
                            plan.spared / 2,
                        );
                        let first_kept = kept.map(|(_, record)| record);
                        compaction =
                            self.draft(Stage::Summarize, first_kept, Some((summary, carried)));
                    }
                    Ok(None) => self
                        .session
                        .publisher
                        .warn("the model gave no summary, so only old output is shed"),
                    Err(setback) => return Ok(Err(setback)),
                }
            }
        }
        let allowance = if compaction.stage == Stage::Summarize { TOLERATED_GROWTH } else { 0 };
        if compaction.bytes_after >= compaction.bytes_before + allowance {
            return Ok(Err(Outcome::Error(
                "compaction would free nothing, so the history is as it was; /context shows what fills the window".into(),
            )));
        }
        Ok(Ok(compaction))
    }

    fn plan(&self, trigger: &Trigger) -> Plan {
        let now = self.session.journal.state.next_request_bytes() as f64;
        let measured = self.scale;
        let window =
            self.window.map(|tokens| tokens as f64 * measured.unwrap_or(CAUTIOUS_BYTES_PER_TOKEN));
        let threshold = Some(self.session.shared.settings.config.auto_compact_threshold)
            .filter(|&share| share > 0.0)
            .unwrap_or(0.8);
        let by_threshold = window.map_or(f64::MAX, |window| window * threshold * 0.75);
        if let Some(window) = window.filter(|_| self.prefix_bytes as f64 > by_threshold) {
            return self.plan_beside_large_prefix(window as usize, trigger);
        }
        // Being asked to, or being refused, says that the present size is too much, whatever the window.
        let enough =
            if *trigger == Trigger::Threshold { by_threshold } else { by_threshold.min(now / 2.0) };
        let room = window.map_or(f64::MAX, |window| window * 0.9);
        // A count that is out of all proportion to the bytes is no guide to what would fit.
        let room = if measured.is_some_and(|ratio| ratio < 1.0) {
            now + TOLERATED_GROWTH as f64
        } else {
            room
        };
        Plan {
            enough: enough as usize,
            spared: window.map_or(f64::MAX, |window| window / 4.0).min(enough / 2.0) as usize,
            worth_summarizing: window
                .filter(|_| *trigger == Trigger::Threshold && measured >= Some(1.5))
                .map_or(0.0, |window| window / 10.0) as usize,
            room: if *trigger == Trigger::Overflow { room.min(now * 0.9) } else { room } as usize,
        }
    }

    /// No compaction can reach the usual target, so the shares are of what the prefix leaves.
    fn plan_beside_large_prefix(&self, window: usize, trigger: &Trigger) -> Plan {
        let (prefix, now) = (self.prefix_bytes, self.session.journal.state.next_request_bytes());
        let free = if *trigger == Trigger::Overflow { window.min(now) } else { window }
            .saturating_sub(prefix);
        let is_asked_for = matches!(trigger, Trigger::User { .. });
        Plan {
            enough: if is_asked_for { 0 } else { prefix + free * 3 / 4 },
            spared: free / 4,
            room: prefix + free * 19 / 20,
            worth_summarizing: if is_asked_for {
                0
            } else {
                (free / 2).max(2 * LONG_SUMMARY_BYTES)
            },
        }
    }

    fn draft(
        &self,
        stage: Stage,
        first_kept: Option<Uuid>,
        texts: Option<(String, String)>,
    ) -> Compaction {
        let (state, (summary, carried)) = (&self.session.journal.state, texts.unzip());
        let bytes_before = self.session.journal.state.next_request_bytes();
        let mut compaction = Compaction {
            stage,
            first_kept,
            summary,
            carried,
            bytes_before,
            bytes_after: 0,
            prefix: state.prefix_id,
            totals: state.totals,
        };
        compaction.bytes_after = self.prefix_bytes + weight(&state.history.preview(&compaction));
        compaction
    }

    /// Summarizes the first `end` messages: as they are if that fits, since that is what the
    /// cache holds; else cut down, and in as many pieces as it takes. Returns `None` if the model gives none.
    async fn summarize(
        &mut self,
        end: usize,
        focus: Option<&str>,
        mut room: usize,
    ) -> Result<Result<Option<String>, Outcome>> {
        let failed = |why: &dyn std::fmt::Display| {
            Ok(Err(Outcome::Error(format!(
                "the summary failed, so the history is as it was: {why}"
            ))))
        };
        let request = format!(
            "{SUMMARY_REQUEST}{}</note>",
            focus
                .map(|focus| format!(" The user asks you to focus on: {focus}"))
                .unwrap_or_default()
        );
        let mut request = self.session.shared.secrets.mask(&request);
        self.session.publisher.tell("summarizing the earlier conversation");
        let (mut start, mut summary, mut too_long) = (0, None::<String>, 0);
        while start < end {
            let whole = Excerpt {
                messages: start..end,
                is_shed: start > 0,
                before: summary.as_deref().map(summary_message),
                after: Some(request.clone()),
            };
            let (excerpt, size) = self.fit(whole, room);
            let covered = excerpt.messages.end;
            match self.session.call(CallPurpose::Summary, Some(excerpt)).await? {
                Ok(call) => match summary_in(&call) {
                    Some(text) => (start, summary) = (covered, Some(text)),
                    None if request.ends_with(SECOND_REQUEST) => return Ok(Ok(None)),
                    None => request += SECOND_REQUEST,
                },
                Err((_, Some(FailureKind::Overflow)))
                    if too_long < MOST_SUMMARY_ATTEMPTS_TOO_LONG =>
                {
                    (room, too_long) = (
                        self.prefix_bytes + size.saturating_sub(self.prefix_bytes) / 2,
                        too_long + 1,
                    );
                }
                Err((Outcome::Error(error), _)) => return failed(&error),
                Err((outcome, _)) => return Ok(Err(outcome)),
            }
        }
        Ok(Ok(summary))
    }

    /// Returns as much of `excerpt` as fits, and at least one step of it, with its size.
    fn fit(&self, mut excerpt: Excerpt, room: usize) -> (Excerpt, usize) {
        let history = &self.session.journal.state.history;
        let size = |excerpt: &Excerpt| self.prefix_bytes + weight(&history.excerpt(excerpt));
        excerpt.is_shed |= size(&excerpt) > room;
        let inner =
            history.steps().into_iter().map(|(place, _)| place).filter(|place| {
                excerpt.messages.contains(place) && *place > excerpt.messages.start
            });
        let ends: Vec<usize> = inner.chain([excerpt.messages.end]).collect();
        let fitting = ends.partition_point(|&end| {
            size(&Excerpt { messages: excerpt.messages.start..end, ..excerpt.clone() }) <= room
        });
        excerpt.messages.end = ends[fitting.saturating_sub(1)];
        let size = size(&excerpt);
        (excerpt, size)
    }

    /// Returns the standing notes, and the prompts that `kept` lacks: the latest always, then the first,
    /// then others from the latest back while they fit.
    fn carried(&self, kept: &[Message], room_for_first: usize, mut room: usize) -> String {
        let state = &self.session.journal.state;
        let is_kept = |text: &str| {
            kept.iter().any(
                |message| matches!(message, Message::User(content) if content.text.ends_with(text)),
            )
        };
        let prompts: Vec<&str> =
            state.timeline.prompts.iter().map(|prompt| &*prompt.content.text).collect();
        let latest = prompts.len().saturating_sub(1);
        let mut chosen = vec![false; prompts.len()];
        room = room.max(TOLERATED_GROWTH / 2);
        for at in [latest, 0].into_iter().chain((1..latest).rev()).filter(|&at| at < prompts.len())
        {
            if !chosen[at]
                && !is_kept(prompts[at])
                && (at == latest
                    || prompts[at].len() <= if at == 0 { room.max(room_for_first) } else { room })
            {
                (chosen[at], room) = (true, room.saturating_sub(prompts[at].len() + 20));
            }
        }
        let has_note = |note: &&String| {
            kept.iter().any(|message| matches!(message, Message::User(content) if content.text.contains(&**note)))
        };
        let instructions: BTreeSet<_> = state
            .notes
            .iter()
            .filter(|(topic, _)| topic.starts_with(guidance::TOPIC))
            .map(|(_, note)| note)
            .collect();
        let notes = ["environment", "repository", "role", "mode"]
            .into_iter()
            .filter_map(|topic| state.notes.get(topic))
            .chain(instructions.into_iter().filter(|note| !has_note(note)))
            .map(|note| format!("\n<note>{note}</note>"));
        let prompts = prompts
            .iter()
            .zip(chosen)
            .filter(|(_, chosen)| *chosen)
            .map(|(prompt, _)| format!("\n\n<note>The user had said:</note>\n{prompt}"));
        notes.chain(prompts).collect()
    }
}

/// A reply that goes on with the work, or that is refused or cut off, is no summary.
fn summary_in(call: &CallEnd) -> Option<String> {
    let text = visible_text(&call.content).trim().to_string();
    // A server that does not parse a model's calls leaves them in its text.
    let has_call = tool_calls(&call.content).next().is_some() || text.ends_with("</tool_call>");
    let is_finished = !matches!(call.stop, Some(Stop::Length | Stop::Refusal | Stop::ToolUse));
    (is_finished && !has_call && !text.is_empty() && !text.ends_with(':')).then_some(text)
}

/// Returns the earliest step from which the rest fits in `spared`. The last step may go over that, up to
/// `most`, and a prompt that is still unanswered is always kept.
fn spared_from(
    messages: &[Message],
    steps: &[(usize, Uuid)],
    spared: usize,
    most: usize,
) -> Option<(usize, Uuid)> {
    let fitting = steps.partition_point(|&(place, _)| weight(&messages[place..]) > spared);
    let last = steps.last().filter(|&&(place, _)| {
        matches!(messages[place], Message::User(_))
            || weight(&messages[place..]) <= most.max(TOLERATED_GROWTH)
    });
    steps.get(fitting).or(last).copied()
}
