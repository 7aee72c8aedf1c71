//! Syntax colours, as the theme's roles rather than a palette of syntect's.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use syntect::easy::ScopeRangeIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxReference, SyntaxSet};

use super::theme::Role;
use crate::change::Text;
use crate::sys::lock;

pub type Highlights = Vec<(Range<usize>, Role)>;

const LONGEST_LINE: usize = 1_000;
/// How far back parsing starts, to learn whether a line is inside a string or a comment.
const LEAD_IN_LINES: usize = 200;
/// What has no colours by then stays plain.
pub const TIME_LIMIT: Duration = Duration::from_secs(2);
/// A frame waits this long at most for streaming code's colours, and only for lines this short.
const FRAME_TIME_LIMIT: Duration = Duration::from_millis(3);
const LONGEST_LINE_IN_A_FRAME: usize = 200;

/// Their grammars are compiled, which is too slow for the UI thread.
static LOADED_LANGUAGES: Mutex<BTreeMap<String, &SyntaxReference>> = Mutex::new(BTreeMap::new());
static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(two_face::syntax::extra_newlines);
static ROLES: LazyLock<Vec<(Scope, Role)>> = LazyLock::new(|| {
    let roles = [
        ("comment", Role::SyntaxComment),
        ("string", Role::SyntaxString),
        ("constant", Role::SyntaxConstant),
        ("keyword.operator", Role::Text),
        ("keyword", Role::SyntaxKeyword),
        ("storage", Role::SyntaxKeyword),
        ("entity.name.function", Role::SyntaxFunction),
        ("support.function", Role::SyntaxFunction),
        ("variable.function", Role::SyntaxFunction),
        ("entity.name", Role::SyntaxType),
        ("support.type", Role::SyntaxType),
        ("markup.heading", Role::Heading),
    ];
    roles.into_iter().filter_map(|(scope, role)| Some((Scope::new(scope).ok()?, role))).collect()
});

/// Colours the lines of a text, one after another.
#[derive(Clone)]
struct LineParser {
    parser: ParseState,
    scopes: ScopeStack,
}

impl LineParser {
    fn new(syntax: &SyntaxReference) -> Self {
        Self { parser: ParseState::new(syntax), scopes: ScopeStack::new() }
    }

    /// `start` is where the line stands in the text that the marks are for.
    fn marks(&mut self, line: &str, start: usize) -> Option<Highlights> {
        let operations = self.parser.parse_line(line, &SYNTAXES).ok()?;
        let mut marks = Vec::new();
        for (range, operation) in ScopeRangeIterator::new(&operations, line) {
            self.scopes.apply(operation).ok()?;
            if range.is_empty() {
                continue;
            }
            let role_of =
                |&scope: &Scope| ROLES.iter().find(|(prefix, _)| prefix.is_prefix_of(scope));
            if let Some(&(_, role)) = self.scopes.as_slice().iter().rev().find_map(role_of) {
                marks.push((start + range.start..start + range.end, role));
            }
        }
        Some(marks)
    }
}

pub struct Highlighter<'a> {
    syntax: &'static SyntaxReference,
    text: &'a Text,
    parser: LineParser,
    pub next_line: usize,
    deadline: Instant,
}

impl<'a> Highlighter<'a> {
    pub fn for_file(path: &Path, text: &'a Text, deadline: Instant) -> Option<Self> {
        let mut names = [path.file_name(), path.extension()]
            .into_iter()
            .flatten()
            .filter_map(|name| name.to_str());
        let first_line = || parsable(text.span(0..text.line_count().min(1)));
        let syntax = (names.find_map(|name| SYNTAXES.find_syntax_by_extension(name)))
            .or_else(|| SYNTAXES.find_syntax_by_first_line(first_line()?))?;
        Some(Self::new(syntax, text, deadline))
    }

    fn new(syntax: &'static SyntaxReference, text: &'a Text, deadline: Instant) -> Self {
        Self { syntax, text, parser: LineParser::new(syntax), next_line: 0, deadline }
    }

    /// Lines must be asked for in order.
    pub fn marks(&mut self, line: usize) -> Highlights {
        if line > self.next_line + LEAD_IN_LINES {
            self.parser = LineParser::new(self.syntax);
            self.next_line = line - LEAD_IN_LINES;
        }
        let lines = std::mem::replace(&mut self.next_line, line + 1)..=line;
        lines.fold(Vec::new(), |_, line| self.parse(line).unwrap_or_default())
    }

    fn parse(&mut self, line: usize) -> Option<Highlights> {
        let text = parsable(self.text.line(line)).filter(|_| Instant::now() < self.deadline)?;
        self.parser.marks(text, 0)
    }
}

/// Returns the marks of a code block that is streaming, unless they would hold up the frame. A
/// whole line is parsed once, however often the block is asked for.
pub fn streaming_marks(language: &str, code: &str) -> Option<Highlights> {
    let is_its_start = |it: &GrowingCode| it.language == language && code.starts_with(&it.colored);
    let mut block = GROWING.take().filter(is_its_start).or_else(|| GrowingCode::new(language))?;
    let marks = block.grow(code);
    GROWING.set(Some(block));
    marks
}

thread_local! {
    /// A parser cannot go to another thread, so a conversation cannot hold one.
    static GROWING: RefCell<Option<GrowingCode>> = const { RefCell::new(None) };
}

struct GrowingCode {
    language: String,
    parser: LineParser,
    colored: String,
    marks: Highlights,
}

impl GrowingCode {
    /// Returns `None` until [`code_marks`] has loaded the language.
    fn new(language: &str) -> Option<Self> {
        let parser = LineParser::new(lock(&LOADED_LANGUAGES).get(language)?);
        Some(Self { language: language.into(), parser, colored: String::new(), marks: Vec::new() })
    }

    fn grow(&mut self, code: &str) -> Option<Highlights> {
        let deadline = Instant::now() + FRAME_TIME_LIMIT;
        let mut of_last_line = Highlights::new();
        for (done, line) in code[self.colored.len()..].split_inclusive('\n').enumerate() {
            let start = self.colored.len();
            if line.len() > LONGEST_LINE_IN_A_FRAME || (done > 0 && Instant::now() > deadline) {
                return None;
            } else if line.ends_with('\n') {
                self.marks.extend(self.parser.marks(line, start)?);
                self.colored += line;
            } else {
                of_last_line = self.parser.clone().marks(&format!("{line}\n"), start)?;
            }
        }
        Some([&self.marks[..], &of_last_line].concat())
    }
}

/// The marks of a whole code block. It takes a while, so it belongs off the UI thread.
pub fn code_marks(language: &str, code: &str) -> Highlights {
    let Some(syntax) = SYNTAXES.find_syntax_by_token(language) else { return Highlights::new() };
    let text = Text::new(format!("{code}\n"));
    let mut highlighter = Highlighter::new(syntax, &text, Instant::now() + TIME_LIMIT);
    let mut marks = Highlights::new();
    let mut start = 0;
    for line in 0..text.line_count() {
        marks.extend(
            highlighter
                .marks(line)
                .into_iter()
                .map(|(range, role)| (start + range.start..start + range.end, role)),
        );
        start += text.line(line).len();
    }
    lock(&LOADED_LANGUAGES).insert(language.into(), syntax);
    marks
}

fn parsable(line: &[u8]) -> Option<&str> {
    str::from_utf8(line).ok().filter(|line| line.len() <= LONGEST_LINE)
}
