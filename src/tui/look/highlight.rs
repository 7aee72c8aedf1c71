//! Syntax colours, as the theme's roles rather than a palette of syntect's.

use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use syntect::easy::ScopeRangeIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxReference, SyntaxSet};

use super::theme::Role;
use crate::change::Text;

pub type Highlights = Vec<(Range<usize>, Role)>;

const LONGEST_LINE: usize = 1_000;
/// How far back parsing starts, to learn whether a line is inside a string or a comment.
const LEAD_IN_LINES: usize = 200;
/// What has no colours by then stays plain.
pub const TIME_LIMIT: Duration = Duration::from_secs(2);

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

pub struct Highlighter<'a> {
    syntax: &'static SyntaxReference,
    text: &'a Text,
    parser: ParseState,
    scopes: ScopeStack,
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
        Self {
            syntax,
            text,
            parser: ParseState::new(syntax),
            scopes: ScopeStack::new(),
            next_line: 0,
            deadline,
        }
    }

    /// Lines must be asked for in order.
    pub fn marks(&mut self, line: usize) -> Highlights {
        if line > self.next_line + LEAD_IN_LINES {
            self.parser = ParseState::new(self.syntax);
            self.scopes = ScopeStack::new();
            self.next_line = line - LEAD_IN_LINES;
        }
        let lines = std::mem::replace(&mut self.next_line, line + 1)..=line;
        lines.fold(Vec::new(), |_, line| self.parse(line).unwrap_or_default())
    }

    fn parse(&mut self, line: usize) -> Option<Highlights> {
        let text = parsable(self.text.line(line)).filter(|_| Instant::now() < self.deadline)?;
        let operations = self.parser.parse_line(text, &SYNTAXES).ok()?;
        let mut marks = Vec::new();
        for (range, operation) in ScopeRangeIterator::new(&operations, text) {
            self.scopes.apply(operation).ok()?;
            let role_of =
                |&scope: &Scope| ROLES.iter().find(|(prefix, _)| prefix.is_prefix_of(scope));
            let role = self.scopes.as_slice().iter().rev().find_map(role_of);
            if let Some(&(_, role)) = role
                && !range.is_empty()
            {
                marks.push((range, role));
            }
        }
        Some(marks)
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
    marks
}

fn parsable(line: &[u8]) -> Option<&str> {
    str::from_utf8(line).ok().filter(|line| line.len() <= LONGEST_LINE)
}
