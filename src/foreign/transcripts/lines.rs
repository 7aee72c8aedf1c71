//! Reads another agent's JSON lines one at a time, and parses only the fields that are asked for.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::LazyLock;

use bstr::ByteSlice;
use chrono::{DateTime, Utc};
use indexmap::IndexMap;
use regex::{Captures, Regex};
use serde_json::Value;
use serde_json::value::RawValue;

const MAX_LINE_BYTES: u64 = 64_000_000;

/// These are an escaped backslash, a pair of surrogates, and one that stands alone.
static ESCAPES: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\\\\|\\u[dD][89abAB]..\\u[dD][c-fC-F]..|(\\u[dD][89a-fA-F]..)")
        .expect("it is valid")
});

pub struct Line<'a> {
    fields: IndexMap<&'a str, &'a RawValue>,
    /// This is the offset in the file at which the line ends.
    pub end: u64,
}

impl<'a> Line<'a> {
    pub fn keys(&self) -> impl Iterator<Item = &'a str> {
        self.fields.keys().copied()
    }

    /// A field that is missing, or is no string, is empty.
    pub fn text(&self, key: &str) -> String {
        self.fields
            .get(key)
            .and_then(|raw| serde_json::from_str(raw.get()).ok())
            .unwrap_or_default()
    }

    pub fn is(&self, key: &str) -> bool {
        self.fields.get(key).is_some_and(|raw| raw.get() == "true")
    }

    pub fn time(&self) -> Option<DateTime<Utc>> {
        let time = DateTime::parse_from_rfc3339(&self.text("timestamp")).ok()?.to_utc();
        // A year of other than four digits could not be read back from a log.
        (0..250_000_000_000).contains(&time.timestamp()).then_some(time)
    }

    pub fn object(&self, key: &str) -> Line<'a> {
        let fields = self.fields.get(key).and_then(|raw| serde_json::from_str(raw.get()).ok());
        Line { fields: fields.unwrap_or_default(), end: self.end }
    }

    /// JavaScript writes half of a character wherever it has cut a text, which must not cost a call
    /// its count.
    pub fn value(&self, key: &str) -> Value {
        let Some(json) = self.fields.get(key).map(|raw| raw.get()) else { return Value::Null };
        let mend =
            |it: &Captures| if it.get(1).is_some() { "\u{fffd}" } else { &it[0] }.to_string();
        json.parse().or_else(|_| ESCAPES.replace_all(json, mend).parse()).unwrap_or_default()
    }
}

/// Returns the number of damaged lines. A last line that is cut short is one that is still being
/// written.
pub fn visit(
    path: &Path,
    length: u64,
    mut take: impl FnMut(&Line) -> ControlFlow<()>,
) -> io::Result<u64> {
    let mut file = BufReader::with_capacity(1 << 16, File::open(path)?.take(length));
    let mut bytes = Vec::new();
    let mut damaged = 0;
    while file.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes)? > 0 {
        let is_whole = bytes.ends_with(b"\n") || file.skip_until(b'\n')? > 0;
        let text = bytes.to_str_lossy();
        let end = length - file.get_ref().limit() - file.buffer().len() as u64;
        match serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map(|fields| Line { fields, end })
        {
            Ok(line) if take(&line).is_break() => break,
            Ok(_) => {}
            // With a CR inside it, it is several lines that no LF parts, and not one that is cut
            // short.
            Err(_) if is_whole || text.trim().contains('\r') => {
                damaged += u64::from(!text.trim().is_empty())
            }
            Err(_) => {}
        }
        bytes.clear();
    }
    Ok(damaged)
}
