use std::io;
use std::path::Path;

use anyhow::Result;
use bstr::ByteSlice;
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{
    BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkFinish, SinkMatch,
};
use serde::Deserialize;

use super::filter::{self, NameFilter};
use super::given::Given;
use super::reading::{self, Query, clipped_around};
use super::walk::{Files, Results};
use super::{Context, Plan, Tool, arguments};
use crate::change::Location;
use crate::config::{ToolFacts, ToolKind};
use crate::message::{ToolCall, ToolSpec};
use crate::output::Output;
use crate::sys;
use crate::text::figures::plural;

const MAX_MATCHES: usize = 200;
const MAX_LINE_BYTES: usize = 400;
const MAX_CONTEXT_LINES: usize = 100;

pub struct Grep;

impl Tool for Grep {
    fn facts(&self) -> ToolFacts {
        ToolFacts { name: "grep", kind: ToolKind::Search, subject: "pattern" }
    }

    fn spec(&self) -> ToolSpec {
        let description = format!(
            "Search files under `path` for a regular expression, skipping ignored files. \
             `glob` filters by name. Gives up to {MAX_MATCHES} lines as path:line:text, \
             with `context` lines around each."
        );
        let parameters = [
            ("pattern", "string"),
            ("path?", "string"),
            ("glob?", "string"),
            ("ignore_case?", "boolean"),
            ("context?", "integer"),
        ];
        arguments::spec(self.facts().name, description, &parameters)
    }

    fn unlisted(&self) -> &'static [(&'static str, &'static str)] {
        &[
            ("before", "integer"),
            ("after", "integer"),
            ("limit", "integer"),
            ("offset", "integer"),
            ("type", "string"),
            ("output_mode", "string"),
            ("literal", "boolean"),
            ("multiline", "boolean"),
            ("whole_words", "boolean"),
        ]
    }

    fn take_up(&self, given: &mut Given, context: &Context) -> Result<()> {
        given.rename(&["query", "regex"], "pattern")?;
        given.rename(&["-i", "case_insensitive"], "ignore_case")?;
        if let Some(is_sensitive) = given.get("case_sensitive").and_then(|it| it.as_bool()) {
            given.take("case_sensitive");
            given.add("ignore_case", (!is_sensitive).into(), "case_sensitive")?;
        }
        given.rename(&["-C", "context_lines"], "context")?;
        given.rename(&["-B", "before_context"], "before")?;
        given.rename(&["-A", "after_context"], "after")?;
        given.rename(&["head_limit", "max_results"], "limit")?;
        given.rename(&["-F", "fixed_strings"], "literal")?;
        given.rename(&["-w"], "whole_words")?;
        given.rename(&["include"], "glob")?;
        given.pass_over(&["-n"]);
        filter::take_up(given, "glob", context)
    }

    fn plan(&self, call: &ToolCall, context: &Context) -> Result<Plan> {
        Ok(reading::plan(call, arguments::parse::<Search>(call)?, context))
    }
}

#[derive(Clone, Deserialize)]
pub struct Search {
    pattern: String,
    #[serde(flatten)]
    options: Options,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Options {
    path: String,
    glob: String,
    r#type: Option<String>,
    ignore_case: bool,
    literal: bool,
    multiline: bool,
    whole_words: bool,
    context: usize,
    before: Option<usize>,
    after: Option<usize>,
    limit: usize,
    offset: usize,
    output_mode: OutputMode,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum OutputMode {
    #[default]
    Content,
    FilesWithMatches,
    Count,
}

/// What a search has found so far.
struct Progress<'a> {
    matcher: &'a RegexMatcher,
    mode: OutputMode,
    context: &'a Context,
    results: Results,
    texts: u64,
    binaries: u64,
}

/// Takes the lines that are found in one file.
struct Found<'a, 'b> {
    progress: &'a mut Progress<'b>,
    name: &'a str,
    /// This is the file, until it has been looked at for secrets.
    unread: Option<&'a Path>,
    matches: u64,
}

impl Query for Search {
    fn path(&self) -> &str {
        &self.options.path
    }

    fn answer(&self, at: &Location, context: &Context) -> Result<Output> {
        let options = &self.options;
        let filter = NameFilter::new(&options.glob, options.r#type.as_deref(), &at.path)?;
        let files = Files::new(at, filter, context)?;
        let matcher = self.matcher()?;
        let Progress { results, texts, binaries, .. } = self.search(&files, &matcher, context);
        let why_none = || {
            let mut notes = vec![format!("Searched {}.", plural(texts, "file"))];
            if binaries > 0 {
                notes[0] += &format!(" Passed over {}.", plural(binaries, "binary file"));
            }
            notes.extend(self.near_miss(&files, context));
            [notes, files.left_out()].concat()
        };
        let noun = if options.output_mode == OutputMode::Content { "match" } else { "file" };
        let mut output = results.into_output(noun, why_none);
        if self.around().into_iter().any(|lines| lines > MAX_CONTEXT_LINES) {
            output.footnotes.push(format!("`context` is at most {MAX_CONTEXT_LINES}."));
        }
        Ok(output)
    }
}

impl Search {
    fn matcher(&self) -> Result<RegexMatcher> {
        let options = &self.options;
        Ok(RegexMatcherBuilder::new()
            .multi_line(true)
            .crlf(true)
            .case_insensitive(options.ignore_case)
            .fixed_strings(options.literal)
            .word(options.whole_words)
            .dot_matches_new_line(options.multiline)
            .line_terminator((!options.multiline).then_some(b'\n'))
            .build(&self.pattern)?)
    }

    fn around(&self) -> [usize; 2] {
        let Options { before, after, context, output_mode, .. } = self.options;
        if output_mode != OutputMode::Content {
            return [0; 2];
        }
        [before.unwrap_or(context), after.unwrap_or(context)]
    }

    fn search<'a>(
        &self,
        files: &Files,
        matcher: &'a RegexMatcher,
        context: &'a Context,
    ) -> Progress<'a> {
        let Options { limit, offset, multiline, output_mode: mode, .. } = self.options;
        let [before, after] = self.around().map(|lines| lines.min(MAX_CONTEXT_LINES));
        let mut searcher = SearcherBuilder::new()
            .binary_detection(BinaryDetection::quit(0))
            .heap_limit(Some(sys::MAX_FILE_BYTES as usize))
            .multi_line(multiline)
            .before_context(before)
            .after_context(after)
            .build();
        let limit = if limit == 0 { MAX_MATCHES } else { limit.min(MAX_MATCHES) };
        let results = Results::up_to(limit).after(offset);
        let mut progress = Progress { matcher, mode, context, results, texts: 0, binaries: 0 };
        for path in files.paths() {
            let file = context.project.place(path);
            let unread = Some(&*file.path);
            let found = Found { progress: &mut progress, name: &file.shown, unread, matches: 0 };
            if let Err(error) = searcher.search_path(matcher, &file.path, found) {
                progress.results.push(&format!("{}: not searched: {error}", file.shown));
            }
            if progress.results.is_full() {
                break;
            }
        }
        progress
    }

    /// Names a likely other meaning of the pattern that does have matches.
    fn near_miss(&self, files: &Files, context: &Context) -> Option<String> {
        let mut others = Vec::new();
        let mut try_with = |advice: &'static str, change: &dyn Fn(&mut Self)| {
            let mut other = self.clone();
            change(&mut other);
            others.push((advice, other));
        };
        if self.options.offset > 0 {
            try_with("There are matches before `offset`.", &|it| it.options.offset = 0);
        }
        if !self.options.literal && self.pattern.contains("\\|") {
            let advice = "There are matches if `\\|` is written as `|`.";
            try_with(advice, &|it| it.pattern = it.pattern.replace("\\|", "|"));
        }
        if !self.options.literal && self.pattern.contains(['(', '[', '{', '*', '+', '?', '$']) {
            let advice = "There are matches for it as plain text; escape its special characters.";
            try_with(advice, &|it| it.options.literal = true);
        }
        if !self.options.ignore_case {
            try_with("There are matches with `ignore_case`.", &|it| it.options.ignore_case = true);
        }
        others.into_iter().find_map(|(advice, mut other)| {
            other.options.limit = 1;
            let matcher = other.matcher().ok()?;
            other.search(files, &matcher, context).results.has_any().then(|| advice.into())
        })
    }
}

impl Found<'_, '_> {
    fn line(&mut self, mark: char, number: u64, bytes: &[u8]) -> String {
        let Progress { context, matcher, .. } = *self.progress;
        if let Some(path) = self.unread.take() {
            context.look_at(path);
        }
        let start_of_match = |line: &[u8]| Some(matcher.find(line).ok()??.start());
        let line = bytes.trim_ascii_end();
        let text = clipped_around(line, start_of_match, MAX_LINE_BYTES, &context.secrets);
        format!("{}{mark}{number}{mark}{text}", self.name)
    }
}

impl Sink for Found<'_, '_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch) -> io::Result<bool> {
        self.matches += 1;
        if self.progress.mode != OutputMode::Content {
            return Ok(self.progress.mode == OutputMode::Count);
        }
        for (number, bytes) in (found.line_number().unwrap_or(0)..).zip(found.bytes().lines()) {
            let line = self.line(':', number, bytes);
            if !self.progress.results.push(&line) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn context(&mut self, _: &Searcher, near: &SinkContext) -> io::Result<bool> {
        let line = self.line('-', near.line_number().unwrap_or(0), near.bytes());
        Ok(self.progress.results.push_uncounted(&line))
    }

    fn finish(&mut self, _: &Searcher, end: &SinkFinish) -> io::Result<()> {
        let progress = &mut *self.progress;
        if end.binary_byte_offset().is_some() {
            progress.binaries += 1;
        } else {
            progress.texts += 1;
        }
        if self.matches > 0 && progress.mode == OutputMode::FilesWithMatches {
            progress.results.push(self.name);
        } else if self.matches > 0 && progress.mode == OutputMode::Count {
            progress.results.push(&format!("{}:{}", self.name, self.matches));
        }
        Ok(())
    }
}
