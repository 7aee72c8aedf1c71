//! Reads the terminal, and turns its bytes into events. A paste is capped as it arrives, which
//! crossterm's reader cannot do.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use terminput::{Event, KeyCode, KeyEvent, KeyModifiers};

use crate::protocol::MAX_PROMPT_BYTES;

const ESCAPE: u8 = 0x1b;
const PASTE_START: &[u8] = b"\x1b[200~";
const PASTE_END: &[u8] = b"\x1b[201~";
/// No key or report is as long as this.
const LONGEST_SEQUENCE: usize = 256;
/// A sequence or a paste that pauses for this long has been cut off, or was a key such as Alt+[.
const SEQUENCE_PAUSE: Duration = Duration::from_millis(300);
const PASTE_PAUSE: Duration = Duration::from_secs(3);
const CHUNK_BYTES: usize = 4096;

#[derive(Default)]
pub struct Tty {
    decoder: Decoder,
    /// If nothing more has come by then, what the decoder holds is taken to be all there is.
    pub deadline: Option<Instant>,
}

impl Tty {
    /// Returns `None` if nothing has come within `wait`, and an error once the terminal has gone.
    pub fn next(&mut self, wait: Option<Duration>) -> io::Result<Option<Event>> {
        let end_of_wait = wait.map(|wait| Instant::now() + wait);
        while self.decoder.events.is_empty() {
            let soonest = end_of_wait.into_iter().chain(self.deadline).min();
            if has_input_within(soonest.map(|it| it.saturating_duration_since(Instant::now())))? {
                self.read()?;
            } else if self.deadline.take_if(|deadline| *deadline <= Instant::now()).is_some() {
                self.decoder.finish();
            } else if soonest == end_of_wait {
                break;
            }
        }
        Ok(self.decoder.events.pop_front())
    }

    fn read(&mut self) -> io::Result<()> {
        let mut bytes = [0; CHUNK_BYTES];
        match retry_on_intr(|| rustix::io::read(io::stdin(), &mut bytes))? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            length => self.decoder.take(&bytes[..length]),
        }
        self.deadline = self.decoder.patience().map(|patience| Instant::now() + patience);
        Ok(())
    }
}

fn has_input_within(wait: Option<Duration>) -> io::Result<bool> {
    let stdin = io::stdin();
    let wait = wait.and_then(|wait| Timespec::try_from(wait).ok());
    let mut watched = [PollFd::new(&stdin, PollFlags::IN)];
    Ok(retry_on_intr(|| poll(&mut watched, wait.as_ref()))? > 0)
}

#[derive(Default)]
pub struct Decoder {
    /// These are the bytes of a sequence or a paste that has yet to end.
    pending: Vec<u8>,
    state: DecoderState,
    pub events: VecDeque<Event>,
}

#[derive(Default)]
enum DecoderState {
    #[default]
    Keys,
    Paste,
    /// Enough of the paste has been handed on for it to be refused, so only its end matters.
    RestOfPaste,
}

impl Decoder {
    pub fn take(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if self.is_cut_off_by(byte) {
                self.finish();
            }
            self.pending.push(byte);
            match self.state {
                DecoderState::Keys => self.look_for_key(),
                DecoderState::Paste | DecoderState::RestOfPaste => self.look_for_end_of_paste(),
            }
        }
    }

    fn is_cut_off_by(&self, byte: u8) -> bool {
        match (&self.state, self.pending.first()) {
            (DecoderState::Keys, Some(&ESCAPE)) => byte == ESCAPE,
            (DecoderState::Keys, Some(_)) => byte.is_ascii(),
            _ => false,
        }
    }

    /// Returns how long the rest of what it holds may take to come.
    fn patience(&self) -> Option<Duration> {
        match (&self.state, &self.pending[..]) {
            (DecoderState::Keys, [ESCAPE]) => Some(Duration::ZERO),
            (DecoderState::Keys, [ESCAPE, ..]) => Some(SEQUENCE_PAUSE),
            (DecoderState::Keys, _) => None,
            (DecoderState::Paste | DecoderState::RestOfPaste, _) => Some(PASTE_PAUSE),
        }
    }

    /// Makes what it can of the bytes that it holds, since no more of them will come.
    fn finish(&mut self) {
        let key = |code, modifiers| Some(Event::Key(KeyEvent::new(code).modifiers(modifiers)));
        let pending = std::mem::take(&mut self.pending);
        self.events.extend(match (std::mem::take(&mut self.state), &pending[..]) {
            (DecoderState::Keys, [ESCAPE]) => key(KeyCode::Esc, KeyModifiers::NONE),
            (DecoderState::Keys, &[ESCAPE, byte @ ..0x80]) => {
                key(KeyCode::Char(byte.into()), KeyModifiers::ALT)
            }
            (DecoderState::Paste, text) => Some(Event::Paste(text.to_str_lossy().into())),
            _ => None,
        });
    }

    fn look_for_key(&mut self) {
        match Event::parse_from(&self.pending) {
            // Only what follows, or that nothing does, tells the Esc key from the start of a
            // sequence.
            _ if self.pending == [ESCAPE] => return,
            _ if self.pending == PASTE_START => self.state = DecoderState::Paste,
            Ok(None) if self.pending.len() < LONGEST_SEQUENCE => return,
            parsed => self.events.extend(parsed.ok().flatten()),
        }
        self.pending.clear();
    }

    fn look_for_end_of_paste(&mut self) {
        let has_ended = self.pending.ends_with(PASTE_END);
        if !has_ended && self.pending.len() <= MAX_PROMPT_BYTES + PASTE_END.len() {
            return;
        }
        let end = self.pending.split_off(self.pending.len() - PASTE_END.len());
        self.finish();
        if !has_ended {
            self.state = DecoderState::RestOfPaste;
            self.pending = end;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::tui::input::Key;

    fn decode(bytes: &[u8]) -> Vec<String> {
        let mut decoder = Decoder::default();
        decoder.take(bytes);
        decoder.finish();
        let name = |event| match event {
            Event::Key(key) => Key::from(key).to_string(),
            Event::Paste(text) if text.len() > 99 => format!("{} bytes", text.len()),
            other => format!("{other:?}"),
        };
        decoder.events.into_iter().map(name).collect()
    }

    #[test]
    fn keys_and_pastes_keep_their_order() {
        assert_eq!(
            decode(b"a\x1b\x1b[A\x1bb\x1b[Z\x1b[13;2u\x1b[200~\x1b\x1b[A\xff\x1b[201~\xc3\xa9"),
            [
                "a",
                "Esc",
                "Up",
                "Alt+B",
                "Shift+Tab",
                "Shift+Enter",
                "Paste(\"\\u{1b}\\u{1b}[A\u{fffd}\")",
                "é"
            ]
        );
    }

    #[test]
    fn what_is_cut_off_costs_no_later_key() {
        assert_eq!(decode(b"\xe9b\x1bO\x1b[A\x1b[1;\x1b["), ["b", "Alt+O", "Up", "Alt+["]);
    }

    #[test]
    fn a_paste_is_whole_up_to_the_limit_and_none_of_a_longer_one_becomes_keys() {
        let paste = |extra| {
            decode(&[PASTE_START, &vec![b'x'; MAX_PROMPT_BYTES + extra], PASTE_END, b"y"].concat())
        };
        assert_eq!(paste(0), ["4000000 bytes", "y"]);
        for extra in [1, 4, MAX_PROMPT_BYTES + 5] {
            assert_eq!(paste(extra), ["4000001 bytes", "y"]);
        }
    }

    #[test]
    fn keys_are_read_again_after_any_garbage() {
        let byte = prop::sample::select(&b"\x1b\x1b\x1b[[[<;;:?0012359Mmu~O\xf0\x9f"[..]);
        let runs = Config {
            cases: 2000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        };
        proptest!(runs, |(garbage in prop::collection::vec(byte, 0..40))| {
            let keys = decode(&[&garbage[..], PASTE_END, &[b'z'; LONGEST_SEQUENCE + 1]].concat());
            assert_eq!(keys.last().unwrap(), "z");
        });
    }
}
