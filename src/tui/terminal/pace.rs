//! When to draw: a key at once, and a flood of keys or of events in fewer frames.

use std::future::pending;
use std::time::{Duration, Instant};

const FRAME_GAP: Duration = Duration::from_millis(8);
/// A stream's deltas gather for this long, so that each does not cost a wake-up and a frame.
const STREAM_PAUSE: Duration = Duration::from_millis(30);

pub struct Pace {
    pub next_frame: Option<Instant>,
    /// A stream's deltas are left until then.
    pub next_events: Option<Instant>,
    /// When the last frame ended, and the last that showed input. Counting from the end leaves a
    /// slow terminal time to catch up.
    last_frame: Instant,
    last_echo: Option<Instant>,
    has_input: bool,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self {
            next_frame: Some(now),
            next_events: None,
            last_frame: now,
            last_echo: None,
            has_input: false,
        }
    }

    pub fn is_frame_due(&self, now: Instant) -> bool {
        self.next_frame.is_some_and(|due| due <= now)
    }

    pub fn note_frame(&mut self, now: Instant) {
        self.next_frame = None;
        self.last_frame = now;
        if std::mem::take(&mut self.has_input) {
            self.last_echo = Some(now);
        }
    }

    pub fn note_change(&mut self) {
        self.next_frame.get_or_insert(self.last_frame + FRAME_GAP);
    }

    /// What comes from the background during a stream waits for the stream's next frame.
    pub fn note_background_change(&mut self) {
        self.next_frame.get_or_insert(self.next_events.unwrap_or(self.last_frame) + FRAME_GAP);
    }

    pub fn note_input(&mut self, now: Instant) {
        self.has_input = true;
        self.next_frame = Some(self.last_echo.map_or(now, |echo| echo + FRAME_GAP));
    }

    pub fn note_events(&mut self, now: Instant, is_streaming: bool) {
        self.next_frame = self.next_frame.map(|due| due.min(self.last_frame + FRAME_GAP));
        self.next_events = is_streaming.then(|| now + STREAM_PAUSE);
    }
}

/// With no moment, it sleeps for ever.
pub async fn sleep_until(moment: Option<Instant>) {
    match moment {
        Some(moment) => tokio::time::sleep_until(moment.into()).await,
        None => pending().await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_just_after_a_frame_is_drawn_at_once_and_keys_behind_it_share_frames_however_slow() {
        let mut now = Instant::now();
        let mut pace = Pace::new(now);
        pace.note_frame(now);
        let is_drawn = |_: &u32| {
            now += Duration::from_millis(1);
            pace.note_input(now);
            pace.note_change();
            let is_due = pace.is_frame_due(now);
            if is_due {
                now += Duration::from_millis(100);
                pace.note_frame(now);
            }
            is_due
        };
        assert_eq!((1..20).filter(is_drawn).collect::<Vec<_>>(), [1, 9, 17]);
    }
}
