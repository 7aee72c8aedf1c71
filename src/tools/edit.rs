use anyhow::{Context as _, Result, bail, ensure};
use bstr::ByteSlice;
use serde::Deserialize;
use serde_json::Value;

use super::given::Given;
use super::reading::clipped_line;
use super::{Context, EditPart, FileEdit, Means, Plan, Tool, arguments};
use crate::change::{Location, Zone};
use crate::config::{ToolFacts, ToolKind};
use crate::message::{Flaw, ToolCall, ToolSpec};
use crate::secrets::{Author, Secrets};
use crate::sys;
use crate::text::figures;

const MAX_QUOTED_LINES: usize = 12;
const MAX_QUOTED_LINE_BYTES: usize = 240;
const PARAMETERS: [(&str, &str); 4] = [
    ("path", "string"),
    ("old_string", "string"),
    ("new_string", "string"),
    ("replace_all?", "boolean"),
];

pub struct Edit;

impl Tool for Edit {
    fn facts(&self) -> ToolFacts {
        ToolFacts { name: "edit", kind: ToolKind::Edit, subject: "path" }
    }

    fn spec(&self) -> ToolSpec {
        let description = "Replace `old_string` with `new_string` in a file. \
             It must match exactly, whitespace included and line numbers left out, \
             and only once unless `replace_all` is set.";
        arguments::spec(self.facts().name, description, &PARAMETERS)
    }

    fn is_offered(&self, means: Means) -> bool {
        !means.writes_patches
    }

    fn unlisted(&self) -> &'static [(&'static str, &'static str)] {
        &[("edits", "array")]
    }

    fn take_up(&self, given: &mut Given, context: &Context) -> Result<()> {
        given.take_up_path(context.moved_to.as_deref())?;
        given.rename(&["old_text", "old_str"], "old_string")?;
        given.rename(&["new_text", "new_str"], "new_string")
    }

    fn plan(&self, call: &ToolCall, context: &Context) -> Result<Plan> {
        let mut common = arguments::fields(call)?;
        let Some(edits) = common.shift_remove("edits") else {
            return Ok(Plan::Edit(Box::new(arguments::parse::<Replacement>(call)?)));
        };
        let edits: Vec<serde_json::Map<String, Value>> =
            serde_json::from_value(edits).context("`edits` must be a list of objects")?;
        ensure!(!edits.is_empty(), "`edits` is empty");
        let mut parts = Vec::new();
        for fields in edits {
            let mut given = Given::new(fields)?;
            self.take_up(&mut given, &Context { moved_to: None, ..context.clone() })?;
            for (name, value) in &common {
                given.add(name, value.clone(), name)?;
            }
            let fields =
                given.finish(self.facts().name, &PARAMETERS.map(required), PARAMETERS.len())?;
            let seen_as = arguments::call_of(self, &fields.into(), call);
            let edit = Box::new(arguments::parse::<Replacement>(&seen_as)?);
            parts.push(EditPart { seen_as, is_exact: true, edit });
        }
        Ok(Plan::Parts(parts))
    }
}

fn required((name, kind): (&'static str, &'static str)) -> (&'static str, &'static str) {
    (name.trim_end_matches('?'), kind)
}

#[derive(Deserialize)]
pub struct Replacement {
    path: String,
    old_string: String,
    new_string: String,
    #[serde(default)]
    replace_all: bool,
}

impl FileEdit for Replacement {
    fn path(&self) -> &str {
        &self.path
    }

    fn is_blind(&self) -> bool {
        false
    }

    fn rewrite(&self, at: &Location, current: Option<&[u8]>, secrets: &Secrets) -> Result<Vec<u8>> {
        let name = &at.shown;
        let file =
            current.with_context(|| format!("there is no file {name}; create it with write"))?;
        ensure!(!self.old_string.is_empty(), "old_string is empty; quote the text to replace");
        ensure!(self.old_string != self.new_string, "old_string and new_string are the same");
        // Text that spells out its CRs means exactly those bytes.
        let view =
            if self.old_string.contains('\r') { View::exact(file) } else { View::with_lf(file) };
        // The model cannot mean what it cannot see, so a match that cuts into a secret is none.
        let hidden = secrets.places_in(&view.text, Author::Other);
        let is_meant = |&start: &usize| {
            let is_inside = |at: usize| {
                let next = hidden.partition_point(|place| place.end <= at);
                hidden.get(next).is_some_and(|place| place.start < at)
            };
            !is_inside(start) && !is_inside(start + self.old_string.len())
        };
        let starts: Vec<usize> = view.text.find_iter(&self.old_string).filter(is_meant).collect();
        // Quoting a file outside the project would be a read that nobody approved.
        let may_quote = at.zone != Zone::Outside;
        match starts[..] {
            [] if self.old_string.contains(Secrets::MASK) && !hidden.is_empty() => {
                bail!(
                    "{}; quote only the text around that, or add a line with >>",
                    Flaw::Masked.describe(name)
                )
            }
            [] if !self.old_string.is_ascii() && !file.is_utf8() => {
                bail!("{}; quote only the text around that", Flaw::Undecodable.describe(name))
            }
            [] if may_quote => {
                bail!(
                    "old_string is not in {name}.{}",
                    nearest(&self.old_string, &view.text, secrets)
                )
            }
            [] => bail!("old_string is not in {name}; read the file"),
            [first, ..]
                if !self.replace_all
                    && view.text[first + 1..]
                        .find_iter(&self.old_string)
                        .any(|at| is_meant(&(first + 1 + at))) =>
            {
                let lines = starts
                    .iter()
                    .take(MAX_QUOTED_LINES)
                    .map(|&at| view.text[..at].find_iter("\n").count());
                bail!(
                    "old_string is in {name} more than once; quote more of the text around it, \
                     or set replace_all.{}",
                    if may_quote { quote(&view.text, lines, secrets) } else { String::new() }
                )
            }
            _ => {
                ensure!(
                    self.new_string.is_ascii() || file.is_utf8(),
                    "{name} is not UTF-8, so new_string must be ASCII, \
                     or the file would have two encodings; ask the user before you convert it"
                );
                let growth = self.new_string.len().saturating_sub(self.old_string.len());
                ensure!(
                    (file.len() + growth * starts.len()) as u64 <= sys::MAX_FILE_BYTES,
                    "this would take {name} over the limit of {}",
                    figures::size(sys::MAX_FILE_BYTES)
                );
                Ok(self.replace(file, &view, &starts))
            }
        }
    }
}

impl Replacement {
    /// Touches only what differs, so that the quoted context keeps its own line endings.
    fn replace(&self, file: &[u8], view: &View, starts: &[usize]) -> Vec<u8> {
        let old = self.old_string.as_bytes();
        let new = self.new_string.as_bytes();
        let head = old.iter().zip(new).take_while(|(a, b)| a == b).count();
        let tail = old[head..]
            .iter()
            .rev()
            .zip(new[head..].iter().rev())
            .take_while(|(a, b)| a == b)
            .count();
        let is_literal = old.contains(&b'\r') || new.contains(&b'\r');
        let (head, tail) = if is_literal { (0, 0) } else { (head, tail) };
        let inserted = &new[head..new.len() - tail];
        let mut edited = Vec::with_capacity(file.len());
        let mut copied = 0;
        let with_crlf = inserted.replace("\n", "\r\n");
        let mut endings = view.line_endings().peekable();
        let mut has_crlf = false;
        for start in starts {
            let from = view.in_file(start + head);
            edited.extend_from_slice(&file[copied..from]);
            // New lines end as the line does that they go into or, if that has no ending, the one
            // before.
            while let Some((_, is_crlf)) = endings.next_if(|&(at, _)| at < start + head) {
                has_crlf = is_crlf;
            }
            let wants_crlf =
                !is_literal && endings.peek().map_or(has_crlf, |&(_, is_crlf)| is_crlf);
            edited.extend_from_slice(if wants_crlf { &with_crlf } else { inserted });
            copied = view.in_file(start + old.len() - tail);
        }
        edited.extend_from_slice(&file[copied..]);
        edited
    }
}

/// Quotes the lines most like `old`, whitespace aside.
pub fn nearest(old: &str, text: &[u8], secrets: &Secrets) -> String {
    let squeezed = |line: &[u8]| -> Vec<u8> {
        line.iter()
            .copied()
            .filter(|b| !b.is_ascii_whitespace())
            .take(MAX_QUOTED_LINE_BYTES)
            .collect()
    };
    let wanted: Vec<_> = old.as_bytes().lines().take(MAX_QUOTED_LINES).map(squeezed).collect();
    let lines: Vec<_> = text.lines().map(squeezed).collect();
    let likeness = |(a, b): (&Vec<u8>, &Vec<u8>)| {
        let head = a.iter().zip(b).take_while(|(a, b)| a == b).count();
        let tail = a.iter().rev().zip(b.iter().rev()).take_while(|(a, b)| a == b).count();
        if b.contains_str(a) { a.len() } else { (head + tail).min(a.len()) }
    };
    let score = |start: usize| wanted.iter().zip(&lines[start..]).map(likeness).sum::<usize>();
    match (0..lines.len()).rev().max_by_key(|&start| score(start)).filter(|&start| score(start) > 0)
    {
        Some(start) => {
            format!(" The nearest text:{}", quote(text, start..start + wanted.len(), secrets))
        }
        None => " Nothing in it is close; read it again.".into(),
    }
}

/// Lines by their index, in quotes that show tabs and trailing spaces.
fn quote(text: &[u8], indexes: impl Iterator<Item = usize>, secrets: &Secrets) -> String {
    let quoted = |index| {
        let line = clipped_line(text.lines().nth(index)?, MAX_QUOTED_LINE_BYTES, secrets);
        Some(format!("\n{}: {line:?}", index + 1))
    };
    indexes.filter_map(quoted).collect()
}

/// A file as the model sees it, and the way back to its bytes.
struct View {
    text: Vec<u8>,
    /// Where in `text` each LF that was a CRLF is.
    crlf_at: Vec<usize>,
}

impl View {
    fn exact(file: &[u8]) -> Self {
        Self { text: file.into(), crlf_at: Vec::new() }
    }

    fn with_lf(file: &[u8]) -> Self {
        let crlf_at =
            file.find_iter("\r\n").enumerate().map(|(earlier, at)| at - earlier).collect();
        Self { text: file.replace("\r\n", "\n"), crlf_at }
    }

    fn in_file(&self, at: usize) -> usize {
        at + self.crlf_at.partition_point(|&crlf| crlf < at)
    }

    /// Where each line ends, and whether in CRLF.
    fn line_endings(&self) -> impl Iterator<Item = (usize, bool)> {
        self.text.find_iter("\n").map(|at| (at, self.crlf_at.binary_search(&at).is_ok()))
    }
}
