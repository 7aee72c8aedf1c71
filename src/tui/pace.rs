//! When to draw: a key at once, and a flood of keys or of events in fewer frames.

use std::time::{Duration, Instant};

const FRAME_GAP: Duration = Duration::from_millis(8);
/// A stream's deltas gather for this long, so that each does not cost a wake-up and a frame.
const STREAM_PAUSE: Duration = Duration::from_millis(66);

pub struct Pace {
    pub next_frame: Option<Instant>,
    /// The agent's events are left until then.
    pub next_events: Option<Instant>,
    last_frame: Instant,
    last_input: Option<Instant>,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self { next_frame: Some(now), next_events: None, last_frame: now, last_input: None }
    }

    /// Returns whether one is due.
    pub fn start_frame(&mut self, now: Instant) -> bool {
        let is_due = self.next_frame.take_if(|due| *due <= now).is_some();
        if is_due {
            self.last_frame = now;
        }
        is_due
    }

    pub fn note_change(&mut self) {
        self.next_frame.get_or_insert(self.last_frame + FRAME_GAP);
    }

    pub fn note_input(&mut self, now: Instant) {
        if self.last_input.replace(now).is_none_or(|last| now >= last + FRAME_GAP) {
            self.next_frame = Some(now);
        }
    }

    pub fn note_events(&mut self, now: Instant, is_streaming: bool) {
        self.next_events = is_streaming.then(|| now + STREAM_PAUSE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_drawn_at_once_even_just_after_a_frame_but_a_flood_of_them_is_not() {
        let start = Instant::now();
        let mut pace = Pace::new(start);
        assert!(pace.start_frame(start));
        let is_drawn = |&millisecond: &u64| {
            let now = start + Duration::from_millis(millisecond);
            pace.note_input(now);
            pace.note_change();
            pace.start_frame(now)
        };
        assert_eq!((1..20).filter(is_drawn).collect::<Vec<_>>(), [1, 9, 17]);
    }
}
