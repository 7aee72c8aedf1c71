//! Works out the mend for each refusal of one call.

use std::collections::VecDeque;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::prompt::{hash_of, mended_messages, mended_tools};
use super::{Mend, SMALLEST_CAP, cap_in, cap_within, fields};
use crate::config::Wire;
use crate::message::{Block, Image, Message, ToolSpec};
use crate::provider::failure::Failure;
use crate::provider::refusals::{Dislike, Objection, search};
use crate::provider::request::ModelRequest;

const MOST_ATTEMPTS: usize = 16;
const MOST_SINGLE_GUESSES: usize = 5;
/// Keywords that some provider refuses, which make a schema the likelier culprit.
const ODD_KEYWORDS: [&str; 8] =
    ["$ref", "anyOf", "oneOf", "allOf", "\"not\"", "pattern", "format", "const"];

#[derive(Default)]
pub struct Mender {
    attempts: usize,
    /// What is left out on suspicion. It is a mend for good only once a call has succeeded without
    /// it.
    pub guess: Vec<Mend>,
    /// The guesses that remain, and what they are about.
    guesses: Option<(Dislike, VecDeque<Vec<Mend>>)>,
}

/// A refused request as it was sent, and what the provider said of it.
struct Refusal<'a> {
    request: &'a ModelRequest<'a>,
    body: Value,
    objection: &'a Objection,
}

impl Mender {
    /// The mends that are certain, which may be none if there is a new guess. `None` if there is
    /// nothing more to try.
    pub fn mend(&mut self, failure: &Failure, request: &ModelRequest) -> Option<Vec<Mend>> {
        self.attempts += 1;
        let objection = &*failure.objection;
        if objection.dislikes.is_empty() || self.attempts > MOST_ATTEMPTS {
            return None;
        }
        let tools = mended_tools(request.tools, request.shape);
        let messages = mended_messages(request.messages, request.shape);
        let body = serde_json::from_str(&request.encode()).ok()?;
        let refusal = Refusal {
            request: &ModelRequest { tools: &tools, messages: &messages, ..*request },
            body,
            objection,
        };
        for &dislike in &objection.dislikes {
            let mut mends = refusal.certain(dislike).unwrap_or_default();
            mends.retain(|mend| !request.shape.mends.contains(mend));
            if !mends.is_empty() {
                return Some(mends);
            }
        }
        let dislike = *objection.dislikes.first()?;
        if self.guesses.as_ref().is_none_or(|(about, _)| *about != dislike) {
            // The last guess was right if the provider now objects to something else.
            let right = std::mem::take(&mut self.guess);
            let mut guesses = refusal.guesses(dislike);
            self.guess = guesses.pop_front()?;
            self.guesses = Some((dislike, guesses));
            return Some(right);
        }
        self.guess = self.guesses.as_mut()?.1.pop_front()?;
        Some(Vec::new())
    }
}

impl Refusal<'_> {
    fn certain(&self, dislike: Dislike) -> Option<Vec<Mend>> {
        let ModelRequest { shape, tools, messages, .. } = self.request;
        let objection = self.objection;
        let mend = match dislike {
            Dislike::Field => {
                return Some(
                    fields::named(objection, shape, &self.body)
                        .into_iter()
                        .map(|path| Mend::Field { path })
                        .collect(),
                );
            }
            Dislike::Cap => Mend::Cap { tokens: self.smaller_cap()? },
            Dislike::CapName => Mend::CapName { name: objection.name.clone()? },
            Dislike::Total => {
                let cap = cap_in(&self.body)?;
                let limit = objection.limit?;
                let tokens = objection.prompt.or_else(|| objection.requested?.checked_sub(cap))?;
                let helps = (SMALLEST_CAP..cap).contains(&cap_within(limit, tokens));
                helps.then(|| Mend::Total { limit, tokens, bytes: self.request.weight() })?
            }
            Dislike::Tool => Mend::Tool { name: self.named_tool()?.name.clone() },
            Dislike::ToolCount => Mend::ToolCount {
                most: usize::try_from(objection.limit?).ok().filter(|&most| most < tools.len())?,
            },
            Dislike::Image => leaving_out(self.named_image()?),
            Dislike::ImageCount => {
                let count = self.images().count();
                let most = objection
                    .limit
                    .and_then(|most| usize::try_from(most).ok())
                    .filter(|&most| most < count);
                Mend::ImageCount { most: most.or((count > 1).then_some(count / 2))? }
            }
            Dislike::Images => self.images().next().map(|_| Mend::Images)?,
            Dislike::StaleReasoning => {
                (shape.wire == Wire::Anthropic).then_some(Mend::StaleReasoning)?
            }
            Dislike::Binding => shape.drop_stale_reasoning.then_some(Mend::Binding)?,
            Dislike::Reasoning => {
                let is_signed = |block: &Block| !block.clone().parts().1.is_null();
                let hash = |message: &Message| match message {
                    Message::Assistant(reply) if reply.blocks.iter().any(is_signed) => {
                        Some(hash_of(reply))
                    }
                    _ => None,
                };
                Mend::Reasoning { until: messages.iter().rev().find_map(hash)? }
            }
        };
        Some(vec![mend])
    }

    /// For a refusal that does not say which: the likeliest few one by one, then in groups.
    fn guesses(&self, dislike: Dislike) -> VecDeque<Vec<Mend>> {
        match dislike {
            Dislike::Image => {
                // The model has taken the images that came before its last reply.
                let is_own = |message: &Message| match message {
                    Message::Assistant(reply) => self.request.is_own(reply),
                    _ => false,
                };
                let new = self.request.messages.rsplit(is_own).next().unwrap_or_default();
                let new =
                    new.iter().flat_map(Message::images).filter(|_| self.request.shape.images);
                let new: Vec<Mend> = new.rev().map(leaving_out).collect();
                let unfinished =
                    self.images().filter(|image| self.looks_unfinished(image)).map(leaving_out);
                let singles = new.iter().take(MOST_SINGLE_GUESSES).map(|mend| vec![mend.clone()]);
                let groups = [new.clone(), self.images().map(leaving_out).collect()];
                distinct([unfinished.collect()].into_iter().chain(singles).chain(groups))
            }
            Dislike::Tool => {
                let mut tools: Vec<&ToolSpec> = self.server_tools().collect();
                tools.sort_by_cached_key(|tool| std::cmp::Reverse(self.suspicion(tool)));
                let of_server = |tool: &&ToolSpec| {
                    tools.first().is_some_and(|first| server_of(first) == server_of(tool))
                };
                let leaving_out = |tool: &ToolSpec| Mend::Tool { name: tool.name.clone() };
                let all: Vec<Mend> = tools.iter().copied().map(leaving_out).collect();
                let singles = all
                    .iter()
                    .take(MOST_SINGLE_GUESSES)
                    .map(|mend| vec![mend.clone()])
                    .collect::<Vec<_>>();
                let server = tools.iter().copied().filter(of_server).map(leaving_out).collect();
                distinct(singles.into_iter().chain([server, all]))
            }
            _ => VecDeque::new(),
        }
    }

    /// Some whole images have bytes after their end, so this is only a suspicion.
    fn looks_unfinished(&self, image: &Image) -> bool {
        let ending: &[u8] = match &*image.media_type {
            "image/png" => b"IEND\xae\x42\x60\x82",
            "image/jpeg" => b"\xff\xd9",
            _ => return false,
        };
        let bytes = self
            .request
            .images
            .get(&image.sha256)
            .and_then(|data| BASE64_STANDARD.decode(data).ok());
        bytes.is_some_and(|bytes| !bytes.ends_with(ending))
    }

    /// The limit is the largest figure in the message that is below the cap.
    fn smaller_cap(&self) -> Option<u64> {
        let cap = cap_in(&self.body)?;
        let words =
            self.objection.text.split(|c: char| !c.is_ascii_alphanumeric() && !",-_".contains(c));
        let figures = words.filter_map(|word| word.replace(',', "").parse().ok());
        let is_usable = |tokens: &u64| (SMALLEST_CAP..cap).contains(tokens);
        let is_too_large = search("too (large|big|high)|exceed", &self.objection.text).is_some();
        match self.objection.limit {
            Some(limit) => Some(limit / 10 * 9).filter(is_usable),
            // A range may be given with an end that is itself too large.
            None => figures
                .filter(is_usable)
                .max()
                .map(|limit: u64| limit & !1)
                .or(is_too_large.then_some(cap / 4).filter(is_usable)),
        }
    }

    fn server_tools(&self) -> impl Iterator<Item = &ToolSpec> {
        self.request.tools.iter().filter(|tool| tool.is_a_servers())
    }

    /// crab's own tools are never left out, since it could do nothing without them.
    fn named_tool(&self) -> Option<&ToolSpec> {
        let text = &self.objection.text;
        let by_name = self
            .server_tools()
            .filter(|tool| text.contains(&tool.name))
            .max_by_key(|tool| tool.name.len());
        by_name.or_else(|| {
            let place = search(r"function_declarations\[(\d+)", text)
                .or_else(|| search(r"tools[.\[](\d+)", text))?;
            let tool =
                self.request.tools.get(str::from_utf8(&place[1]).ok()?.parse::<usize>().ok()?)?;
            self.server_tools().find(|other| other.name == tool.name)
        })
    }

    /// The message may quote a property of the schema.
    fn suspicion(&self, tool: &ToolSpec) -> (usize, usize) {
        let schema = tool.parameters.to_string();
        let text = &self.objection.text;
        let quoted = text
            .split(|c: char| !c.is_alphanumeric() && !"_$".contains(c))
            .filter(|word| word.len() > 2);
        let shared = quoted.filter(|word| schema.contains(&format!("\"{word}\""))).count();
        (shared, ODD_KEYWORDS.iter().filter(|keyword| schema.contains(**keyword)).count())
    }

    /// Those that were sent.
    fn images(&self) -> impl Iterator<Item = &Image> {
        self.request.messages.iter().flat_map(Message::images).filter(|_| self.request.shape.images)
    }

    /// The one image under a path such as `messages.3.content.1` or `input[3].output[1]`.
    fn named_image(&self) -> Option<&Image> {
        let path = search(r"(messages|input)[.\[]\d[\w.\[\]]*", &self.objection.text)?;
        let steps = str::from_utf8(&path[0]).ok()?.split(['.', '[', ']']);
        let part = steps.fold(&self.body, |part, step| {
            step.parse().map_or_else(|_| part.get(step), |at: usize| part.get(at)).unwrap_or(part)
        });
        let part = part.to_string();
        let is_there = |image: &&Image| {
            self.request
                .images
                .get(&image.sha256)
                .is_some_and(|data| part.contains(&format!("{data}\"")))
        };
        let mut found = self.images().filter(is_there);
        found.next().filter(|first| found.all(|other| other.sha256 == first.sha256))
    }
}

fn leaving_out(image: &Image) -> Mend {
    Mend::Image { name: image.name.clone(), sha256: image.sha256.clone() }
}

fn server_of(tool: &ToolSpec) -> Option<&str> {
    tool.name.split("__").nth(1)
}

fn distinct(guesses: impl Iterator<Item = Vec<Mend>>) -> VecDeque<Vec<Mend>> {
    let mut kept = VecDeque::new();
    for guess in guesses {
        if !guess.is_empty() && !kept.contains(&guess) {
            kept.push_back(guess);
        }
    }
    kept
}
