//! Makes room in the window: by shedding old output if that is enough, else by a summary.
//!
//! Shedding is enough if it leaves the prompt under three quarters of the threshold, or for
//! `/compact` and an overflow at half its size. The latest steps stay word for word, up to a
//! quarter of the window or, in those two cases, of the present size. If a summary fails or is
//! aborted, the history is as it was.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::sizing::{Sizes, TOLERATED_GROWTH};
use crate::agent::halt::{Flow, Halt};
use crate::agent::journal::Journal;
use crate::agent::live::Live;
use crate::agent::model::ModelClient;
use crate::agent::user::User;
use crate::log::{
    CallEnd, CallPurpose, Compaction, CompactionStage, Excerpt, Replay, Topic, summary_message,
};
use crate::message::{Message, Stop, tool_calls, visible_text, weight};
use crate::provider::FailureKind;
use crate::secrets::Secrets;

const SUMMARY_REQUEST: &str = "<note>Summarize the conversation so far, for yourself to carry on \
    from once it is removed. Give the goal and the user's constraints, what is done and verified, \
    decisions and why, the files and names that matter, and what remains. Be specific, stay under \
    600 words, and call no tool.";
const SECOND_REQUEST: &str =
    "\n<note>Tools cannot be used now. Reply with the summary itself, and nothing else.</note>";
const MOST_SUMMARY_ATTEMPTS_TOO_LONG: usize = 6;
/// These notes still hold after a summary.
const STANDING_TOPICS: [Topic; 6] = [
    Topic::Environment,
    Topic::Repository,
    Topic::Role,
    Topic::Presence,
    Topic::Mode,
    Topic::Sandbox,
];

#[derive(Clone, Debug, PartialEq)]
pub enum Trigger {
    Threshold,
    Overflow,
    User { focus: Option<String> },
}

/// Works out one compaction.
pub struct Compactor<'a> {
    pub live: &'a Live,
    pub model: &'a ModelClient,
    pub secrets: &'a Secrets,
    pub journal: &'a mut Journal,
    pub user: &'a mut User,
    pub sizes: Sizes,
}

impl Trigger {
    pub fn focus(&self) -> Option<&str> {
        match self {
            Self::User { focus } => focus.as_deref(),
            _ => None,
        }
    }
}

impl Compactor<'_> {
    /// Returns `None` if a compaction would free nothing.
    pub async fn run(&mut self, trigger: &Trigger) -> Flow<Option<Compaction>> {
        let targets = self.sizes.targets(trigger);
        let prefix_bytes = self.sizes.prefix_bytes;
        let messages = self.journal.state.history.messages();
        let steps = self.journal.state.history.steps();
        let most = targets.room.saturating_sub(prefix_bytes + TOLERATED_GROWTH);
        let mut kept = spared_from(&messages, &steps, targets.spared, most);
        let shed = self.draft(CompactionStage::Shed, kept.map(|(_, record)| record), None);
        let shed = Some(shed).filter(|shed| shed.bytes_after < shed.bytes_before);
        let is_enough = shed.as_ref().is_some_and(|shed| shed.bytes_after <= targets.enough);
        if is_enough && trigger.focus().is_none() {
            return Ok(shed);
        }

        // If everything would be spared, the last step alone is.
        let first = steps.first().map_or(0, |&(place, _)| place);
        if kept.is_some_and(|(place, _)| place <= first) {
            kept = steps.last().copied();
        }
        let end = kept.map_or(messages.len(), |(place, _)| place);
        let older = Excerpt { messages: first..end, is_shed: true, ..Excerpt::default() };
        let history = &self.journal.state.history;
        if end <= first || weight(&history.excerpt(&older)) < targets.worth_summarizing {
            return Ok(shed);
        }
        let Some(summary) = self.summarize(end, trigger.focus(), targets.room).await? else {
            self.live.warn("the model gave no summary, so only old output is shed");
            return Ok(shed);
        };
        let state = &self.journal.state;
        let used = prefix_bytes + summary.len() + weight(&messages[end..]);
        let spare = targets.enough.saturating_sub(used);
        let mut carried = carried_notes(state, &messages[end..]);
        for job in self.live.jobs().iter() {
            carried += &format!("\n<note>{}</note>", job.reminder());
        }
        carried += &carried_prompts(state, &messages[end..], spare, targets.spared / 2);
        let first_kept = kept.map(|(_, record)| record);
        let compaction =
            self.draft(CompactionStage::Summarize, first_kept, Some((summary, carried)));
        Ok(Some(compaction).filter(|it| it.bytes_after < it.bytes_before + TOLERATED_GROWTH))
    }

    fn draft(
        &self,
        stage: CompactionStage,
        first_kept: Option<Uuid>,
        texts: Option<(String, String)>,
    ) -> Compaction {
        let state = &self.journal.state;
        let (summary, carried) = texts.unzip();
        let mut compaction = Compaction {
            stage,
            first_kept,
            summary,
            carried,
            keeps_ends: true,
            bytes_before: state.next_request_bytes(),
            bytes_after: 0,
            prefix: state.prefix_id,
            totals: state.totals,
        };
        compaction.bytes_after =
            self.sizes.prefix_bytes + weight(&state.history.preview(&compaction));
        compaction
    }

    /// Summarizes the first `end` messages: as they are if that fits, since that is what the cache
    /// holds; else cut down, in as many pieces as it takes. Returns `None` if the model gives none.
    async fn summarize(
        &mut self,
        end: usize,
        focus: Option<&str>,
        mut room: usize,
    ) -> Flow<Option<String>> {
        let focus = focus.map(|focus| format!(" The user asks you to focus on: {focus}"));
        let request = format!("{SUMMARY_REQUEST}{}</note>", focus.unwrap_or_default());
        let mut request = self.secrets.mask(&request);
        self.live.tell("summarizing the earlier conversation");
        let mut start = 0;
        let mut summary: Option<String> = None;
        let mut has_insisted = false;
        let mut times_too_long = 0;
        while start < end {
            let whole = Excerpt {
                messages: start..end,
                is_shed: start > 0,
                before: summary.as_deref().map(summary_message),
                after: Some(request.clone()),
            };
            let excerpt = self.fit(whole, room);
            let size = self.size_of(&excerpt);
            let covered = excerpt.messages.end;
            match self
                .model
                .call(CallPurpose::Summary, Some(excerpt), self.journal, self.user)
                .await
            {
                Ok(call) => match summary_in(&call) {
                    Some(text) => {
                        start = covered;
                        summary = Some(text);
                    }
                    None if has_insisted => return Ok(None),
                    None => {
                        has_insisted = true;
                        request += SECOND_REQUEST;
                    }
                },
                Err(Halt::NoReply { kind: FailureKind::Overflow, .. })
                    if times_too_long < MOST_SUMMARY_ATTEMPTS_TOO_LONG =>
                {
                    let prefix_bytes = self.sizes.prefix_bytes;
                    room = prefix_bytes + size.saturating_sub(prefix_bytes) / 2;
                    times_too_long += 1;
                }
                Err(halt) => return Err(halt),
            }
        }
        Ok(summary)
    }

    /// Returns as much of `excerpt` as fits, and at least one step of it.
    fn fit(&self, mut excerpt: Excerpt, room: usize) -> Excerpt {
        excerpt.is_shed |= self.size_of(&excerpt) > room;
        let start = excerpt.messages.start;
        let mut ends = Vec::new();
        for (place, _) in self.journal.state.history.steps() {
            if place > start && place < excerpt.messages.end {
                ends.push(place);
            }
        }
        ends.push(excerpt.messages.end);
        let fitting = ends.partition_point(|&end| {
            self.size_of(&Excerpt { messages: start..end, ..excerpt.clone() }) <= room
        });
        excerpt.messages.end = ends[fitting.saturating_sub(1)];
        excerpt
    }

    fn size_of(&self, excerpt: &Excerpt) -> usize {
        self.sizes.prefix_bytes + weight(&self.journal.state.history.excerpt(excerpt))
    }
}

/// Returns the standing notes, and the instructions for files that `kept` lacks.
fn carried_notes(state: &Replay, kept: &[Message]) -> String {
    let mut instructions = BTreeSet::new();
    for (topic, note) in &state.notes {
        let is_kept = || user_texts(kept).any(|text| text.contains(note));
        if matches!(topic, Topic::Instructions(_)) && !is_kept() {
            instructions.insert(note);
        }
    }
    let standing = STANDING_TOPICS.into_iter().filter_map(|topic| state.notes.get(&topic));
    standing.chain(instructions).map(|note| format!("\n<note>{note}</note>")).collect()
}

/// Returns the prompts that `kept` lacks: the latest always, then the first, and then others from
/// the latest back while they fit.
fn carried_prompts(state: &Replay, kept: &[Message], room_for_first: usize, room: usize) -> String {
    let prompts = &state.timeline.prompts;
    let Some(latest) = prompts.len().checked_sub(1) else { return String::new() };
    let mut room = room.max(TOLERATED_GROWTH / 2);
    let mut chosen = BTreeSet::new();
    for at in [latest, 0].into_iter().chain((1..latest).rev()) {
        let prompt = &prompts[at].content.text;
        let most = if at == 0 { room.max(room_for_first) } else { room };
        let is_kept = user_texts(kept).any(|text| text.ends_with(prompt));
        if !is_kept && (at == latest || prompt.len() <= most) && chosen.insert(at) {
            room = room.saturating_sub(prompt.len() + 20);
        }
    }
    let mut text = String::new();
    for at in chosen {
        text += "\n\n<note>The user had said:</note>\n";
        text += &prompts[at].content.text;
    }
    text
}

fn user_texts(messages: &[Message]) -> impl Iterator<Item = &str> {
    messages.iter().filter_map(|message| match message {
        Message::User(content) => Some(&*content.text),
        _ => None,
    })
}

/// A reply that goes on with the work, or that is refused or cut off, is no summary.
fn summary_in(call: &CallEnd) -> Option<String> {
    let text = visible_text(&call.content).trim().to_string();
    // A server that does not parse a model's calls leaves them in its text.
    let has_call = tool_calls(&call.content).next().is_some() || text.ends_with("</tool_call>");
    let is_finished = !matches!(call.stop, Some(Stop::Length | Stop::Refusal | Stop::ToolUse));
    (is_finished && !has_call && !text.is_empty() && !text.ends_with(':')).then_some(text)
}

/// Returns the earliest step from which the rest fits in `spared`. The last step may go over that,
/// up to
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
