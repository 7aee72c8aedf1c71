//! What a reviewer has decided about a review, without any of its bytes.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::diff::Block;
use super::review::{Comment, Destination, FileReview, Hunk, Hunks, Review};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Marks {
    /// One for each file of the review, in its order.
    pub files: Vec<FileMarks>,
    pub comments: Vec<Comment>,
    pub destination: Destination,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileMarks {
    pub path: String,
    /// The revision of the file that the reviewer saw.
    pub revision: usize,
    pub blocks: Arc<[Block]>,
    pub hunks: Hunks,
    pub is_held: bool,
}

impl Marks {
    pub fn of(review: &Review) -> Self {
        let marks = |file: &FileReview| FileMarks {
            path: file.location.shown.clone(),
            revision: file.revision,
            blocks: file.blocks.clone(),
            hunks: file.hunks.clone(),
            is_held: file.is_held,
        };
        Self {
            files: review.files.iter().map(marks).collect(),
            comments: review.comments.clone(),
            destination: review.destination.clone(),
        }
    }

    /// Returns the review with these decisions in it. It fails if they were made about other
    /// changes.
    pub fn put_on(self, mut review: Review) -> Result<Review> {
        ensure!(self.files.len() == review.files.len(), "the decisions are about other files");
        for (marks, file) in self.files.into_iter().zip(&mut review.files) {
            ensure!(marks.fits(file), "the decisions do not fit the changes to {}", marks.path);
            file.hunks = marks.hunks;
            file.is_held = marks.is_held;
        }
        Ok(Review { comments: self.comments, destination: self.destination, ..review })
    }
}

impl FileMarks {
    /// Returns where a line of the proposed text is once only the accepted hunks are written.
    pub fn line_in_outcome(&self, line: usize) -> usize {
        line_in_outcome(&self.blocks, &self.hunks, line)
    }

    /// The hunks must cover each block once and in order, and none that is accepted may be a
    /// conflict.
    fn fits(&self, file: &FileReview) -> bool {
        let covered = self.hunks.iter().flat_map(|hunk| hunk.blocks.clone());
        let is_safe = |hunk: &Hunk| {
            file.blocks.get(hunk.blocks.clone()).is_some_and(|blocks| {
                hunk.accepted != Some(true) || !blocks.iter().any(|block| block.is_conflict)
            })
        };
        (&self.path, &self.blocks) == (&file.location.shown, &file.blocks)
            && covered.eq(0..file.blocks.len())
            && self.hunks.iter().all(is_safe)
    }
}

pub(super) fn line_in_outcome(blocks: &[Block], hunks: &[Hunk], line: usize) -> usize {
    let refused = hunks.iter().filter(|hunk| hunk.accepted != Some(true));
    let left_out = refused.flat_map(|hunk| blocks.get(hunk.blocks.clone()).unwrap_or_default());
    left_out.filter(|block| block.new.start < line).fold(line, |at, block| {
        let written = block.new.len().min(line - block.new.start);
        let kept = block.old.len();
        at.saturating_sub(written).saturating_add(if line < block.new.end { 0 } else { kept })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::change::location::{Location, Zone};
    use crate::change::text::Text;

    fn review(base: &str, wanted: &str, current: &str) -> Review {
        let location = Location { path: "/f".into(), shown: "f".into(), zone: Zone::Project };
        let [base, wanted, current] = [base, wanted, current].map(|text| Some(Text::new(text)));
        Review::of([FileReview::onto(location, &base, wanted, current)])
    }

    #[test]
    fn marks_carry_split_hunks_and_their_decisions() {
        let asked = review("a\nb\nc\n", "A\nb\nC\n", "a\nb\nc\n");
        let mut decided = asked.clone();
        decided.files[0].split(0);
        decided.files[0].hunks[1].decide(true);
        let marked = Marks::of(&decided).put_on(asked).unwrap();
        assert_eq!(marked.files[0].outcome(), Some(Text::new("a\nb\nC\n")));
    }

    #[test]
    fn marks_for_other_changes_or_for_a_conflict_are_refused() {
        let conflict = review("a\n", "b\n", "c\n");
        let mut marks = Marks::of(&conflict);
        assert!(marks.clone().put_on(review("a\n", "b\nb\n", "a\n")).is_err());
        marks.files[0].hunks[0].accepted = Some(true);
        assert!(marks.clone().put_on(conflict.clone()).is_err());
        marks.files[0].hunks[0] = Hunk { blocks: 0..9, is_conflict: false, accepted: None };
        assert!(marks.put_on(conflict).is_err());
    }
}
