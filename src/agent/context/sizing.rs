//! How much a compaction keeps and sends. Its sizes are in bytes, and are never reported.

use super::compaction::Trigger;

/// This is assumed only to size a summary's request, when the provider has counted nothing yet.
const CAUTIOUS_BYTES_PER_TOKEN: f64 = 2.5;
/// A short history's summary may be a little longer than it, and still be what was asked for.
pub const TOLERATED_GROWTH: usize = 2_000;
/// This is about as many words as are asked for.
const LONG_SUMMARY_BYTES: usize = 4_000;
/// With automatic compaction off, a compaction that is asked for still needs a target.
const USUAL_THRESHOLD: f64 = 0.8;

#[derive(Clone, Copy)]
pub struct Sizes {
    /// This is in tokens.
    pub window: Option<u64>,
    pub bytes_per_token: Option<f64>,
    pub prefix_bytes: usize,
    pub request_bytes: usize,
    pub threshold: f64,
}

#[derive(Debug, PartialEq)]
pub struct Targets {
    /// The whole request is small enough at this size.
    pub enough: usize,
    /// This much of the latest steps stays word for word.
    pub spared: usize,
    /// A request may hold this much, be it for a summary or with a large last step.
    pub room: usize,
    /// A summary of less than this is not worth its cost.
    pub worth_summarizing: usize,
}

impl Sizes {
    pub fn targets(&self, trigger: &Trigger) -> Targets {
        let now = self.request_bytes as f64;
        let scale = self.bytes_per_token.unwrap_or(CAUTIOUS_BYTES_PER_TOKEN);
        let window = self.window.map_or(f64::INFINITY, |tokens| tokens as f64 * scale);
        let threshold = if self.threshold > 0.0 { self.threshold } else { USUAL_THRESHOLD };
        let mut enough = window * threshold * 0.75;
        if self.prefix_bytes as f64 > enough {
            return self.targets_beside_large_prefix(window as usize, trigger);
        }
        // Being asked to, or being refused, says that the present size is too much in any case.
        if *trigger != Trigger::Threshold {
            enough = enough.min(now / 2.0);
        }
        // A count that is out of all proportion to the bytes is no guide to what would fit.
        let mut room = if scale < 1.0 { now + TOLERATED_GROWTH as f64 } else { window * 0.9 };
        if *trigger == Trigger::Overflow {
            room = room.min(now * 0.9);
        }
        let is_well_measured = self.window.is_some() && self.bytes_per_token >= Some(1.5);
        let can_wait = *trigger == Trigger::Threshold && is_well_measured;
        Targets {
            enough: enough as usize,
            spared: (window / 4.0).min(enough / 2.0) as usize,
            room: room as usize,
            worth_summarizing: if can_wait { (window / 10.0) as usize } else { 0 },
        }
    }

    /// No compaction can reach the usual target, so the shares are of what the prefix leaves.
    fn targets_beside_large_prefix(&self, mut window: usize, trigger: &Trigger) -> Targets {
        if *trigger == Trigger::Overflow {
            window = window.min(self.request_bytes);
        }
        let free = window.saturating_sub(self.prefix_bytes);
        let mut targets = Targets {
            enough: self.prefix_bytes + free * 3 / 4,
            spared: free / 4,
            room: self.prefix_bytes + free * 19 / 20,
            worth_summarizing: (free / 2).max(2 * LONG_SUMMARY_BYTES),
        };
        if matches!(trigger, Trigger::User { .. }) {
            targets.enough = 0;
            targets.worth_summarizing = 0;
        }
        targets
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZES: Sizes = Sizes {
        window: Some(25_000),
        bytes_per_token: Some(4.0),
        prefix_bytes: 4_000,
        request_bytes: 80_000,
        threshold: 0.8,
    };

    #[test]
    fn an_overflow_aims_lower_than_the_threshold_and_sends_less_than_was_refused() {
        let usual =
            Targets { enough: 60_000, spared: 25_000, room: 90_000, worth_summarizing: 10_000 };
        assert_eq!(SIZES.targets(&Trigger::Threshold), usual);
        let lower = Targets { enough: 40_000, spared: 20_000, room: 72_000, worth_summarizing: 0 };
        assert_eq!(SIZES.targets(&Trigger::Overflow), lower);
        assert_eq!(Sizes { window: None, ..SIZES }.targets(&Trigger::Overflow), lower);
    }

    #[test]
    fn beside_a_large_prefix_the_shares_are_of_what_is_left() {
        let targets = Sizes { prefix_bytes: 80_000, ..SIZES }.targets(&Trigger::Threshold);
        assert_eq!([targets.enough, targets.spared, targets.room], [95_000, 5_000, 99_000]);
    }
}
