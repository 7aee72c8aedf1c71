//! What the terminal has said of itself. It is asked once, and nothing waits for its answers.

use std::sync::OnceLock;

use bstr::ByteSlice;

/// These ask for its background colour, and whether it has left and right margins.
pub const QUESTIONS: &str = "\x1b]11;?\x1b\\\x1b[?69$p";

static BACKGROUND: OnceLock<[u8; 3]> = OnceLock::new();
static HAS_MARGINS: OnceLock<bool> = OnceLock::new();

pub fn background() -> Option<[u8; 3]> {
    BACKGROUND.get().copied()
}

/// With them, one pane can scroll while those beside it stay.
pub fn has_margins() -> bool {
    HAS_MARGINS.get() == Some(&true)
}

/// Takes a whole report, less its ending. One that answers no question of crab's changes nothing.
pub fn hear(report: &[u8]) {
    if let Some(color) = report.strip_prefix(b"\x1b]11;").and_then(color_in) {
        BACKGROUND.set(color).ok();
    } else if let Some(state) = report.strip_prefix(b"\x1b[?69;") {
        HAS_MARGINS.set(matches!(state, b"1$y" | b"2$y")).ok();
    }
}

/// Reads `rgb:1e1e/1e1e/2e2e`, whose parts have one to four digits.
fn color_in(text: &[u8]) -> Option<[u8; 3]> {
    let level = |digits: &str| {
        let value = u32::from(u16::from_str_radix(digits, 16).ok().filter(|_| digits.len() <= 4)?);
        u8::try_from(value * 255 / ((1 << (4 * digits.len())) - 1)).ok()
    };
    let (_, parts) = text.to_str().ok()?.split_once(':')?;
    parts.split('/').take(3).map(level).collect::<Option<Vec<u8>>>()?.try_into().ok()
}
