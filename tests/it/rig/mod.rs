mod editor;
mod project;
mod reply;
mod rules;
mod server;
mod terminal;
mod tls;
mod wires;

use std::io::Write;
use std::time::{Duration, Instant};

pub use editor::Editor;
pub use project::{Project, Ran};
use proptest::test_runner::{RngAlgorithm, TestRng};
pub use reply::Reply;
pub use rules::PROVIDERS;
pub use serde_json::{Value, json};
pub use server::{Request, SUMMARY, Server};
pub use terminal::{DOWN, ESC, F3, PAGE_UP, Terminal, UP};

pub const WIRES: [&str; 3] = ["chat", "anthropic", "responses"];

/// The longest that a test waits for one thing. It only keeps a failing test from hanging.
const PATIENCE: Duration = Duration::from_secs(90);

/// The store's folder, for a shell line in the project.
pub const STORE: &str = r#""$(dirname "$(readlink -f .crab/metrics.sqlite)")""#;

/// The smallest PNG: one transparent pixel.
pub const PNG: &[u8] =
    b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\x06\0\0\0\x1f\x15\xc4\x89\
    \0\0\0\nIDATx\x9cc\0\x01\0\0\x05\0\x01\r\n-\xb4\0\0\0\0IEND\xaeB`\x82";

/// An image that differs with `mark`, and claims to be `side` pixels wide.
pub fn png(side: u32, mark: usize) -> Vec<u8> {
    let (start, end) = PNG.split_at(PNG.len() - 12);
    [&start[..16], &side.to_be_bytes(), &start[20..], mark.to_string().as_bytes(), end].concat()
}

/// Whether `condition` comes true.
pub fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        let waited = start.elapsed();
        if waited > PATIENCE {
            return false;
        }
        // Asking may render a screen or start a process, which slows what is being waited for.
        std::thread::sleep((waited / 8).clamp(Duration::from_millis(5), Duration::from_millis(50)));
    }
    true
}

#[track_caller]
pub fn assert_has(text: impl ToString, wanted: &str) {
    let text = text.to_string();
    assert!(text.contains(wanted), "no {wanted:?} in:\n{text}");
}

/// Says that the running test cannot test its subject here. With `CRAB_TEST_ALL` set, it fails.
#[track_caller]
pub fn cannot_test(why: &str) {
    assert!(std::env::var_os("CRAB_TEST_ALL").is_none(), "this cannot be tested here: {why}");
    let thread = std::thread::current();
    let report = format!("NOT TESTED: {}: {why}\n", thread.name().unwrap_or("a test"));
    // The harness would hide `eprintln!` in a test that passes.
    std::io::stderr().write_all(report.as_bytes()).unwrap();
}

/// Seeded, so that a failure can be repeated.
pub fn random() -> TestRng {
    TestRng::deterministic_rng(RngAlgorithm::ChaCha)
}

/// `CRAB_TRIALS` runs a test at length.
pub fn trials(usually: usize) -> usize {
    std::env::var("CRAB_TRIALS").map_or(usually, |trials| trials.parse().unwrap())
}
