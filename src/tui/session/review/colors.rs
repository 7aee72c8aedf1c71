//! Syntax colours for the lines of a review that are near its changes.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use crate::change::{FileReview, Review, Text, Version};
use crate::tui::effect::{Effect, LatestJob};
use crate::tui::look::{Highlighter, Highlights, Role, TIME_LIMIT};
use crate::tui::session::message::ViewMessage;

/// Around each change, for when the context is expanded.
const COLORED_CONTEXT: usize = 60;

/// The time for colouring runs out before this many are done.
const MOST_COLORED_FILES: usize = 2_000;

type MarksByLine = HashMap<usize, Highlights>;

/// The colours of files' texts, by the address of each text, which is kept alive with them.
#[derive(Default)]
pub struct ReviewColors(HashMap<usize, (Arc<Text>, Arc<MarksByLine>)>);

/// Colours one review after another, of which only the latest matters.
#[derive(Default)]
pub struct Coloring(LatestJob);

impl Coloring {
    pub fn start(&self, review: &Review) -> Effect {
        let files: Vec<_> = review.files.iter().take(MOST_COLORED_FILES).cloned().collect();
        self.0
            .run(move || Effect::ToView(ViewMessage::ReviewColored(ReviewColors::of_files(&files))))
    }
}

impl ReviewColors {
    /// It takes a while, so it belongs off the UI thread.
    pub fn of_files(files: &[FileReview]) -> Self {
        let deadline = Instant::now() + TIME_LIMIT;
        let color = |file: &FileReview, is_old: bool| {
            let version = if is_old { &file.before } else { &file.after };
            let text =
                version.clone().filter(|text| !text.is_binary && Instant::now() < deadline)?;
            let mut highlighter = Highlighter::for_file(&file.location.path, &text, deadline)?;
            // Unchanged lines take their colours from the new text.
            let mut marks = HashMap::new();
            let around = if is_old { 0 } else { COLORED_CONTEXT };
            for changed in
                file.blocks.iter().map(|block| if is_old { &block.old } else { &block.new })
            {
                let from = changed.start.saturating_sub(around).max(highlighter.next_line);
                let lines = from..text.line_count().min(changed.end + around);
                marks.extend(
                    lines
                        .take_while(|_| Instant::now() < deadline)
                        .map(|line| (line, highlighter.marks(line))),
                );
            }
            Some((address(&text), (text, marks.into())))
        };
        Self(
            files
                .iter()
                .flat_map(|file| [color(file, false), color(file, true)])
                .flatten()
                .collect(),
        )
    }

    pub fn among(&self, files: &[FileReview]) -> Self {
        let wanted =
            files.iter().flat_map(|file| [&file.before, &file.after]).flatten().map(address);
        Self(wanted.filter_map(|at| Some((at, self.0.get(&at)?.clone()))).collect())
    }

    pub fn extend(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    pub fn of(&self, version: &Version, line: usize) -> &[(Range<usize>, Role)] {
        let marks = version.as_ref().and_then(|text| self.0.get(&address(text)));
        marks.and_then(|(_, marks)| marks.get(&line)).map_or(&[], Vec::as_slice)
    }
}

fn address(text: &Arc<Text>) -> usize {
    Arc::as_ptr(text).addr()
}
