//! Reads the terminal, and turns its bytes into events. A paste is capped as it arrives, which
//! crossterm's reader cannot do.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use terminput::{Event, KeyCode, KeyEvent, KeyModifiers};

use super::abilities;
use crate::protocol::MAX_PROMPT_BYTES;

const ESCAPE: u8 = 0x1b;
const BELL: u8 = 7;
/// After an escape, these start an OSC, a DCS and an APC. They are also keys that have Alt.
const REPORT_OPENERS: &[u8] = b"]P_";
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
    report: Vec<u8>,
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
    /// The terminal is answering some program's question with a string, which is no input.
    Report,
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
                DecoderState::Report => self.look_for_end_of_report(),
            }
        }
    }

    fn is_cut_off_by(&self, byte: u8) -> bool {
        match (&self.state, &self.pending[..]) {
            (DecoderState::Keys, &[ESCAPE, opener]) if REPORT_OPENERS.contains(&opener) => {
                !starts_report(opener, byte)
            }
            (DecoderState::Keys, [ESCAPE, ..]) => byte == ESCAPE,
            (DecoderState::Keys, [_, ..]) => byte.is_ascii(),
            _ => false,
        }
    }

    /// Returns how long the rest of what it holds may take to come.
    fn patience(&self) -> Option<Duration> {
        match (&self.state, &self.pending[..]) {
            (DecoderState::Keys, [ESCAPE]) => Some(Duration::ZERO),
            (DecoderState::Keys, [ESCAPE, ..]) | (DecoderState::Report, _) => Some(SEQUENCE_PAUSE),
            (DecoderState::Keys, _) => None,
            (DecoderState::Paste | DecoderState::RestOfPaste, _) => Some(PASTE_PAUSE),
        }
    }

    /// Makes what it can of the bytes that it holds, since no more of them will come.
    pub fn finish(&mut self) {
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
        if let [ESCAPE, opener, rest @ ..] = &self.pending[..]
            && REPORT_OPENERS.contains(opener)
        {
            if !rest.is_empty() {
                self.state = DecoderState::Report;
                self.report = std::mem::take(&mut self.pending);
            }
            return;
        }
        if let [ESCAPE, b'[', b'?', rest @ ..] = &self.pending[..] {
            let goes_on = rest.last().is_none_or(|byte| (b' '..b'@').contains(byte));
            if !goes_on || rest.len() > LONGEST_SEQUENCE {
                abilities::hear(&std::mem::take(&mut self.pending));
            }
            return;
        }
        if let Some(plain) = in_plain_form(&self.pending) {
            self.pending = plain.into();
        }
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

    /// A report holds no control character, so any ends it. Only BEL and `ESC \` are part of it.
    fn look_for_end_of_report(&mut self) {
        let bytes = std::mem::take(&mut self.pending);
        match bytes[..] {
            [ESCAPE] => self.pending = bytes,
            [BELL] | [ESCAPE, b'\\'] => {
                self.state = DecoderState::Keys;
                abilities::hear(&self.report);
            }
            [byte @ b' '..=u8::MAX] if self.report.len() < LONGEST_SEQUENCE => {
                self.report.push(byte)
            }
            [b' '..=u8::MAX] => {}
            _ => {
                self.state = DecoderState::Keys;
                self.take(&bytes);
            }
        }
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

fn starts_report(opener: u8, next: u8) -> bool {
    match opener {
        b']' => next.is_ascii_digit(),
        b'P' => next.is_ascii_digit() || b">!=".contains(&next),
        _ => next == b'G',
    }
}

/// Rewrites a key from xterm's `modifyOtherKeys` in kitty's form. In a shortcut, a letter of
/// another alphabet becomes the Latin one on the same key, which kitty's protocol gives.
fn in_plain_form(sequence: &[u8]) -> Option<String> {
    let inside = sequence.strip_prefix(b"\x1b[")?.to_str().ok()?;
    if let Some(fields) = inside.strip_prefix("27;").and_then(|it| it.strip_suffix('~')) {
        let (modifiers, code) = fields.split_once(';')?;
        return Some(format!("\x1b[{code};{modifiers}u"));
    }
    let (codes, rest) = inside.strip_suffix('u')?.split_once(';')?;
    let [code, _shifted, base] = codes.split(':').collect::<Vec<_>>()[..] else { return None };
    let modifiers: u32 = rest.split([':', ';']).next()?.parse().ok()?;
    let has_more_than_shift = modifiers.checked_sub(1)? & 0b11_1110 != 0;
    let is_ascii = code.parse::<u32>().ok()? < 0x80;
    (has_more_than_shift && !is_ascii).then(|| format!("\x1b[{base};{rest}u"))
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
