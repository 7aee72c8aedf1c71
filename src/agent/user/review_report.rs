//! Tells the model, briefly and exactly, what the user made of a change.

use crate::agent::calls::Share;
use crate::change::{self, Block, Comment, FileMarks, FileReview, Marks, Text};
use crate::log::Outcome;
use crate::output::Output;
use crate::secrets::Secrets;
use crate::text::excerpt;

const MOST_QUOTED_LINES: usize = 40;
const MOST_PLACES: usize = 20;
const LONGEST_QUOTED_LINE: usize = 200;

/// The report on one reviewed file.
pub struct FileReport<'a> {
    pub file: &'a FileReview,
    pub secrets: &'a Secrets,
}

/// Returns a review's comments as a prompt, if it has any.
pub fn comments_as_prompt(marks: &Marks, secrets: &Secrets) -> Option<String> {
    let of_file = |file: &FileMarks| {
        quote_comments(&marks.comments, &file.path, |line| file.line_in_outcome(line), secrets)
    };
    let comments: String = marks.files.iter().map(of_file).collect();
    (!comments.is_empty()).then(|| comments.trim_start().into())
}

/// Returns the comments on one file, each with its line as `line_on_disk` numbers it.
fn quote_comments(
    comments: &[Comment],
    file: &str,
    line_on_disk: impl Fn(usize) -> usize,
    secrets: &Secrets,
) -> String {
    let line = |Comment { path, line, quote, text }: &Comment| {
        let place = quote.as_ref().map_or("the hunk there".into(), |quote| {
            format!("`{}`", excerpt(&secrets.mask(quote), LONGEST_QUOTED_LINE))
        });
        let line = line_on_disk(line.saturating_sub(1)) + 1;
        format!("\nComment at {path}:{line}, on {place}: {text}")
    };
    comments.iter().filter(|comment| comment.path == file).map(line).collect()
}

impl FileReport<'_> {
    /// Returns one call's result.
    pub fn verdict(&self, Share { hunks, tally, is_edited, .. }: &Share) -> Output {
        let name = &self.file.location.shown;
        let accepted = hunks.iter().filter(|hunk| hunk.accepted == Some(true)).count();
        let partly = |text: String, summary: String| Output {
            outcome: Outcome::PartlyApplied,
            ..Output::ok(text, summary)
        };
        match (accepted, is_edited) {
            (0, false) if hunks.is_empty() => {
                Output::ok(format!("{name} already had this change."), "no change")
            }
            (0, _) if !hunks.is_empty() && hunks.iter().all(|hunk| hunk.is_conflict) => {
                Output::error(&anyhow::anyhow!(
                    "{name} changed on disk during the review, so this was not written; \
                     read it again"
                ))
            }
            (0, _) => Output::stopped(
                Outcome::Refused,
                format!("The user refused this change to {name}; it was not written."),
            ),
            (_, true) => partly(
                format!("The user wrote their own version of this change to {name} ({tally})."),
                format!("edited by you, {tally}"),
            ),
            (count, _) if count < hunks.len() => {
                let share = format!("{count} of {} hunks", hunks.len());
                partly(
                    format!("Partly applied to {name}: {share} ({tally})."),
                    format!("{share}, {tally}"),
                )
            }
            _ => {
                let verb = match (&self.file.before, &self.file.after) {
                    (_, None) => "Deleted",
                    (None, _) => "Created",
                    _ => "Changed",
                };
                Output::ok(format!("{verb} {name} ({tally})."), tally)
            }
        }
    }

    /// The details are empty if the file was simply accepted or refused. Lines are numbered as they
    /// are on disk now.
    pub fn details(&self, comments: &[Comment], is_written: bool) -> String {
        let file = self.file;
        let mut text = String::new();
        if is_written && file.accepts_any() {
            let outcome = file.outcome();
            if let Some(proposed) = &file.before_editing {
                let blocks = change::blocks(proposed, Text::of(&outcome));
                text += "\nHow the file differs from what you proposed:";
                text += &self.quote(
                    proposed,
                    Text::of(&outcome),
                    blocks.iter().map(|block| (block.new.start, block)),
                );
            } else if !file.accepts_all() {
                let places = file
                    .accepted_blocks()
                    .take(MOST_PLACES)
                    .map(|block| (file.line_in_outcome(block.new.start) + 1).to_string());
                let refused = file.hunks.iter().filter(|hunk| hunk.accepted != Some(true));
                text += &format!(
                    "\nIn this file, hunks landed at line {}. Refused, and not in the file:{}",
                    places.collect::<Vec<_>>().join(", "),
                    self.quote_blocks(refused.flat_map(|hunk| file.blocks_of(hunk)))
                );
            }
            if file.is_rebased {
                text += "\nThe user also changed this file during the review; \
                     read it before you edit it again.";
            }
        }
        text + &quote_comments(
            comments,
            &file.location.shown,
            |line| file.line_in_outcome(line),
            self.secrets,
        )
    }

    /// Returns the hunks that were accepted, as a diff.
    pub fn accepted(&self) -> String {
        self.quote_blocks(self.file.accepted_blocks())
    }

    fn quote_blocks<'a>(&self, blocks: impl Iterator<Item = &'a Block>) -> String {
        let file = self.file;
        let placed = blocks
            .filter(|_| !file.is_binary())
            .map(|block| (file.line_in_outcome(block.new.start), block));
        self.quote(Text::of(&file.before), Text::of(&file.after), placed)
    }

    fn quote<'a>(
        &self,
        old: &Text,
        new: &Text,
        blocks: impl Iterator<Item = (usize, &'a Block)>,
    ) -> String {
        let signed = |sign: char, line: &[u8]| {
            let line = self.secrets.mask_bytes(line);
            let line = String::from_utf8_lossy(&line[..line.len().min(LONGEST_QUOTED_LINE)]);
            format!("\n{sign}{}", line.trim_end_matches(['\r', '\n']))
        };
        let mut lines = blocks.flat_map(|(at, block)| {
            let removed = block.old.clone().map(|index| signed('-', old.line(index)));
            let added = block.new.clone().map(|index| signed('+', new.line(index)));
            [format!("\n@@ line {}", at + 1)].into_iter().chain(removed).chain(added)
        });
        let quoted: String = lines.by_ref().take(MOST_QUOTED_LINES).collect();
        if lines.next().is_some() { quoted + "\n[and more; read the file]" } else { quoted }
    }
}
