//! Tells a pause in a stream from its usual gaps, so that its last words can be shown at once.

use std::time::Duration;

use tokio::time::Instant;

/// A network delivers in bursts, so a shorter silence means nothing.
const SHORTEST_PAUSE: Duration = Duration::from_millis(6);
/// A pause is this many times the usual gap.
const GAPS_IN_A_PAUSE: u32 = 3;

#[derive(Default)]
pub struct Rhythm {
    last_output: Option<Instant>,
    usual_gap: Duration,
    /// It is set while there is output that no pause has followed.
    pub pause_at: Option<Instant>,
}

impl Rhythm {
    pub fn note_output(&mut self, now: Instant) {
        if let Some(last) = self.last_output.replace(now) {
            self.usual_gap = (self.usual_gap * 7 + (now - last)) / 8;
        }
        self.pause_at = Some(now + SHORTEST_PAUSE.max(self.usual_gap * GAPS_IN_A_PAUSE));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_stream_needs_a_longer_silence_than_a_fast_one() {
        for (gap, least, most) in [(1, 6, 6), (10, 29, 30)] {
            let mut rhythm = Rhythm::default();
            let mut now = Instant::now();
            for _ in 0..50 {
                now += Duration::from_millis(gap);
                rhythm.note_output(now);
            }
            let silence = (rhythm.pause_at.unwrap() - now).as_millis();
            assert!((least..=most).contains(&silence), "{gap}: {silence}");
        }
    }
}
