//! One binary for all the parsers, since each takes minutes to link. `PARSER` names the one to
//! fuzz.

#![no_main]

use std::sync::LazyLock;

use crab::fuzzing;

static PARSER: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("PARSER").as_deref() {
    Ok("stream") => fuzzing::stream,
    Ok("log") => fuzzing::log,
    Ok("prices") => fuzzing::prices,
    Ok("shell") => fuzzing::shell,
    Ok("edit") => fuzzing::edit,
    Ok("patch") => fuzzing::patch,
    Ok("socket") => fuzzing::socket,
    Ok("transcript") => fuzzing::transcript,
    Ok("keys") => fuzzing::keys,
    _ => panic!("set PARSER to the name of a folder in tests/fuzz/seeds"),
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| PARSER(bytes));
