//! Parts reasoning from the answer, where a server leaves it in `<think>` tags at the start of the
//! text.

use crate::message::Channel;

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";

#[derive(Default)]
pub struct ThinkTags {
    state: State,
    /// What may yet turn out to be a tag.
    held: String,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    AtStart,
    Thinking,
    AfterThinking,
    Answering,
}

impl ThinkTags {
    /// Returns what can be placed by now. `is_last` releases all that is held.
    pub fn push(&mut self, fragment: &str, is_last: bool) -> Vec<(Channel, String)> {
        self.held += fragment;
        let mut placed = Vec::new();
        if self.state == State::AtStart {
            let start = self.held.trim_start();
            match start.strip_prefix(OPEN) {
                Some(rest) => {
                    self.state = State::Thinking;
                    self.held = rest.into();
                }
                None if OPEN.starts_with(start) && !is_last => return placed,
                None => self.state = State::Answering,
            }
        }
        if self.state == State::Thinking {
            let unfinished =
                (1..CLOSE.len()).rfind(|&length| !is_last && self.held.ends_with(&CLOSE[..length]));
            let close = self.held.find(CLOSE);
            let end = close.unwrap_or(self.held.len() - unfinished.unwrap_or(0));
            placed.push((Channel::Reasoning, self.held.drain(..end).collect()));
            if close.is_some() {
                self.state = State::AfterThinking;
                self.held = self.held.split_off(CLOSE.len());
            }
        }
        if self.state == State::AfterThinking && !self.held.trim_start().is_empty() {
            self.state = State::Answering;
            self.held = self.held.trim_start().into();
        }
        if self.state == State::Answering {
            placed.push((Channel::Text, std::mem::take(&mut self.held)));
        }
        placed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_count_only_at_the_start_however_the_text_is_split() {
        for (text, expected) in [
            ("\n<think>a < b</think>\n\nUse <think>.", ["a < b", "Use <think>."]),
            ("<thin> ice", ["", "<thin> ice"]),
            ("<think>cut off </thi", ["cut off </thi", ""]),
            ("<", ["", "<"]),
        ] {
            for at in 0..text.len() {
                let mut tags = ThinkTags::default();
                let mut parts = [String::new(), String::new()];
                let placed = [tags.push(&text[..at], false), tags.push(&text[at..], true)].concat();
                for (channel, text) in placed {
                    parts[channel as usize] += &text;
                }
                assert_eq!(parts, expected);
            }
        }
    }
}
