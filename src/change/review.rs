//! A change set under review. The pane draws this and the agent writes it, so they cannot differ.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::diff::{self, Block};
use super::location::Location;
use super::marks::line_in_outcome;
use super::text::{Text, Version};

/// Blocks with no more than this between them start out as one hunk.
const JOINING_DISTANCE: usize = 6;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Review {
    pub files: Vec<FileReview>,
    pub comments: Vec<Comment>,
    /// What the reviewer should know, such as what is not covered.
    pub remarks: Vec<String>,
    /// The mode that each of these folders is to have, or `None` if it is to go once it is empty.
    pub folders: Vec<(PathBuf, Option<u32>)>,
    /// It takes changes back, so what it deletes may be the only copy of what it fails to restore.
    pub is_reversal: bool,
    /// If one accepted file cannot be written, none is.
    pub is_indivisible: bool,
    /// Its files are as a commit has them, and not as they are on disk.
    pub is_against_head: bool,
    /// A command has already made the change, so what is refused is put back.
    pub is_written: bool,
    /// A person has made its decisions, and not a mode or a rule.
    pub is_users_decision: bool,
    pub destination: Destination,
}

/// Where the reviewer of a task wants its change to go.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Destination {
    #[default]
    Tree,
    /// It goes into the tree, and into a commit with this message.
    Commit(String),
    /// All of it goes onto a branch, with this message.
    Branch(String),
    /// It goes nowhere yet, and the task takes in the tree's newer changes.
    Update,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileReview {
    /// How often the file has been rebased or edited while its review was waiting.
    pub revision: usize,
    pub location: Location,
    pub before: Version,
    pub after: Version,
    /// The permissions to give it, if they are part of the change.
    pub mode: Option<u32>,
    pub blocks: Arc<[Block]>,
    pub hunks: Hunks,
    /// What the user started from, if `after` is their own version.
    pub before_editing: Option<Arc<Text>>,
    /// The file has changed on disk, and this is the change against its new text.
    pub is_rebased: bool,
    /// It is written only if it is accepted by itself, and not along with all the rest.
    pub is_held: bool,
    /// Its other names get the new content too.
    pub keeps_hard_links: bool,
    /// The file that it brings back was moved, and has this inode under its new name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved_inode: Option<u64>,
    /// The user has accepted these blocks in an earlier review.
    pub earlier_accepted: Vec<usize>,
    /// The change as it was first asked for. `after` cannot stand in for it: that has already
    /// overwritten any conflict.
    pub asked: [Version; 2],
}

/// Most files have one, and a review may be of very many files.
pub type Hunks = SmallVec<[Hunk; 1]>;

/// What one key decides.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hunk {
    pub blocks: Range<usize>,
    pub is_conflict: bool,
    pub accepted: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comment {
    pub path: String,
    /// From 1, in the text with every hunk taken.
    pub line: usize,
    /// The line as the diff shows it, with its sign. A comment on a whole hunk has none.
    pub quote: Option<String>,
    pub text: String,
}

impl Review {
    /// Leaves out files with nothing to decide.
    pub fn of(files: impl IntoIterator<Item = FileReview>) -> Self {
        Self {
            files: files.into_iter().filter(|file| !file.hunks.is_empty()).collect(),
            ..Self::default()
        }
    }

    /// Returns the same review, of other files.
    pub fn with_files(&self, files: Vec<FileReview>) -> Self {
        Self {
            files,
            comments: self.comments.clone(),
            remarks: self.remarks.clone(),
            folders: self.folders.clone(),
            destination: self.destination.clone(),
            ..*self
        }
    }

    pub fn file(&self, location: &Location) -> Option<&FileReview> {
        self.files.iter().find(|file| file.location == *location)
    }

    pub fn hunks(&self) -> impl Iterator<Item = &Hunk> {
        self.files.iter().flat_map(|file| &file.hunks)
    }

    pub fn conflicted_names(&self) -> Vec<&str> {
        let conflicted = self.files.iter().filter(|file| file.has_conflict());
        conflicted.map(|file| &*file.location.shown).collect()
    }

    pub fn takes_all_it_can(&self) -> bool {
        self.hunks().all(|hunk| hunk.accepted == Some(true) || hunk.is_conflict)
    }

    pub fn is_decided(&self) -> bool {
        self.hunks().all(|hunk| hunk.accepted.is_some())
    }

    /// Whether accepting all the rest would write anything.
    pub fn offers_any(&self) -> bool {
        self.files
            .iter()
            .any(|file| !file.is_held && file.hunks.iter().any(|hunk| !hunk.is_conflict))
    }

    pub fn decide_rest(&mut self, accept: bool) {
        let is_left_removed = |file: &FileReview| {
            file.asked[0].is_none()
                && file.hunks.iter().any(|hunk| {
                    hunk.accepted == Some(false) || (file.is_rebased && hunk.is_conflict)
                })
        };
        // A removed file that the user does not bring back may live on under a new name.
        let holds_new_files = accept && self.is_reversal && self.files.iter().any(is_left_removed);
        for file in &mut self.files {
            file.is_held |= holds_new_files
                && file.after.is_none()
                && file.hunks.iter().all(|hunk| hunk.accepted.is_none());
            file.decide_rest(accept && !file.is_held);
        }
    }
}

impl Hunk {
    /// A conflict is never accepted: someone's own change would be lost.
    pub fn decide(&mut self, accept: bool) {
        self.accepted = Some(accept && !self.is_conflict);
    }
}

impl FileReview {
    pub fn new(location: Location, before: Version, after: Version) -> Self {
        Self::onto(location, &before.clone(), after, before)
    }

    /// The change from `base` to `wanted`, made to a file that now holds `current`.
    pub fn onto(location: Location, base: &Version, wanted: Version, current: Version) -> Self {
        let asked = [base.clone(), wanted.clone()];
        let [old, new, now] = [base, &wanted, &current].map(Text::of);
        let goes_by_line = [base, &wanted, &current]
            .iter()
            .all(|version| version.as_ref().is_some_and(|text| text.goes_by_line()));
        let (after, blocks) = if wanted == current || wanted == *base {
            (current.clone(), Vec::new())
        } else if !goes_by_line {
            let whole = Block {
                old: 0..now.line_count(),
                new: 0..new.line_count(),
                is_conflict: current != *base,
            };
            (wanted, vec![whole])
        } else if current == *base {
            (wanted.clone(), diff::blocks(old, new))
        } else {
            let (merged, blocks) = diff::merge(old, now, new);
            (Some(merged), blocks)
        };
        let hunks = hunks_of(&blocks);
        Self {
            revision: 0,
            location,
            before: current,
            after,
            mode: None,
            blocks: blocks.into(),
            hunks,
            before_editing: None,
            is_rebased: false,
            is_held: false,
            keeps_hard_links: true,
            moved_inode: None,
            earlier_accepted: Vec::new(),
            asked,
        }
    }

    /// Makes conflicts of the blocks that are picked. Decisions start afresh.
    pub fn with_conflicts(self, is_picked: impl Fn(&Block) -> bool) -> Self {
        let marked = self.blocks.iter().map(|block| Block {
            is_conflict: block.is_conflict || is_picked(block),
            ..block.clone()
        });
        let blocks = marked.collect::<Arc<[Block]>>();
        let mode = self.mode;
        Self { hunks: hunks_of(&blocks), blocks, ..self }.with_mode(mode)
    }

    /// Returns the text that accepting all the undecided hunks would give.
    pub fn unrefused(&self) -> Version {
        let mut file = self.clone();
        file.decide_rest(true);
        file.outcome()
    }

    /// A change of permissions goes with any accepted hunk, and is a hunk itself if it is alone.
    pub fn with_mode(mut self, mode: Option<u32>) -> Self {
        self.mode = mode.filter(|_| self.after.as_ref().is_some_and(|text| !text.is_link));
        if self.mode.is_some() && self.hunks.is_empty() {
            self.hunks.push(Hunk { blocks: 0..0, is_conflict: false, accepted: None });
        }
        self
    }

    /// The same change, against what the file holds now. Its decisions start afresh.
    pub fn rebased(&self, current: Version) -> Self {
        let file =
            Self::onto(self.location.clone(), &self.asked[0], self.asked[1].clone(), current);
        Self {
            is_rebased: true,
            is_held: self.is_held,
            keeps_hard_links: self.keeps_hard_links,
            moved_inode: self.moved_inode,
            before_editing: self.before_editing.clone(),
            ..file.with_mode(self.mode)
        }
    }

    /// What an editor opens: all that has not been refused, with both sides of each conflict.
    pub fn draft(&self) -> Vec<u8> {
        self.with_markers("<<<<<<< yours", ">>>>>>> proposed")
    }

    /// Returns all that has not been refused, with each conflict's sides between these lines.
    pub fn with_markers(&self, opening: &str, closing: &str) -> Vec<u8> {
        let before = Text::of(&self.before);
        let after = Text::of(&self.after);
        let ending: &[u8] = if before.is_all_crlf { b"\r\n" } else { b"\n" };
        let mut text = Vec::new();
        let mut copied = 0;
        let kept = self.hunks.iter().filter(|it| it.accepted != Some(false) || it.is_conflict);
        for block in kept.flat_map(|hunk| self.blocks_of(hunk)) {
            let own = before.span(block.old.clone());
            let proposed = after.span(block.new.clone());
            text.extend_from_slice(before.span(copied..block.old.start));
            copied = block.old.end;
            if !block.is_conflict {
                text.extend_from_slice(proposed);
                continue;
            }
            for part in [opening.as_bytes(), own, b"=======", proposed, closing.as_bytes()] {
                text.extend_from_slice(part);
                if !part.is_empty() && !part.ends_with(b"\n") {
                    text.extend_from_slice(ending);
                }
            }
        }
        [&text, before.span(copied..before.line_count())].concat()
    }

    pub fn edited(&self, own: Arc<Text>) -> Self {
        let file =
            Self::new(self.location.clone(), self.before.clone(), Some(own)).with_mode(self.mode);
        let before_editing = self.before_editing.clone().or(self.after.clone());
        Self { before_editing, is_rebased: self.is_rebased, ..file }
    }

    /// After the user has edited the proposal, the changes that are still the same are decided as
    /// they were.
    pub fn keep_decisions_of(&mut self, earlier: &Self) {
        if self.before != earlier.before {
            return;
        }
        let change = |file: &Self, block: &Block| {
            (block.old.clone(), Text::of(&file.after).span(block.new.clone()).to_vec())
        };
        let decided =
            earlier.hunks.iter().filter(|hunk| hunk.accepted.is_some() && !hunk.is_conflict);
        let decided = decided.flat_map(|hunk| {
            earlier.blocks_of(hunk).iter().map(|block| (change(earlier, block), hunk.accepted))
        });
        let decided: HashMap<_, _> = decided.collect();
        let decision =
            |&at: &usize| decided.get(&change(self, &self.blocks[at])).copied().flatten();
        let mut hunks = Hunks::new();
        for hunk in &self.hunks {
            let places: Vec<usize> = hunk.blocks.clone().collect();
            let runs = places.chunk_by(|a, b| decision(a) == decision(b));
            hunks.extend(runs.map(|run| Hunk {
                blocks: run[0]..run[0] + run.len(),
                accepted: decision(&run[0]),
                ..*hunk
            }));
            if places.is_empty() {
                hunks.push(hunk.clone());
            }
        }
        self.hunks = hunks;
    }

    pub fn decide_rest(&mut self, accept: bool) {
        for hunk in self.hunks.iter_mut().filter(|hunk| hunk.accepted.is_none()) {
            hunk.decide(accept);
        }
    }

    /// Returns whether the hunk had unchanged lines to be split at.
    pub fn split(&mut self, at: usize) -> bool {
        let hunk = self.hunks[at].clone();
        let can_split = hunk.blocks.len() > 1;
        if can_split {
            self.hunks.remove(at);
            let part = |block| Hunk { blocks: block..block + 1, accepted: None, ..hunk };
            self.hunks.insert_many(at, hunk.blocks.clone().map(part));
        }
        can_split
    }

    pub fn blocks_of(&self, hunk: &Hunk) -> &[Block] {
        &self.blocks[hunk.blocks.clone()]
    }

    pub fn accepted_blocks(&self) -> impl Iterator<Item = &Block> {
        self.hunks
            .iter()
            .filter(|hunk| hunk.accepted == Some(true))
            .flat_map(|hunk| self.blocks_of(hunk))
    }

    pub fn accepts_any(&self) -> bool {
        self.hunks.iter().any(|hunk| hunk.accepted == Some(true))
    }

    pub fn accepts_all(&self) -> bool {
        self.hunks.iter().all(|hunk| hunk.accepted == Some(true))
    }

    pub fn was_accepted_earlier(&self, hunk: &Hunk) -> bool {
        let is_known = |block| self.earlier_accepted.binary_search(&block).is_ok();
        let is_plain = !hunk.is_conflict && !self.is_held && !hunk.blocks.is_empty();
        is_plain && hunk.blocks.clone().all(is_known)
    }

    pub fn has_conflict(&self) -> bool {
        self.hunks.iter().any(|hunk| hunk.is_conflict)
    }

    pub fn is_binary(&self) -> bool {
        Text::of(&self.before).is_binary || Text::of(&self.after).is_binary
    }

    /// The file with the accepted hunks, and no others.
    pub fn outcome(&self) -> Version {
        match (self.accepts_any(), self.accepts_all()) {
            (false, _) => self.before.clone(),
            (_, true) => self.after.clone(),
            _ => Some(diff::apply(
                Text::of(&self.before),
                Text::of(&self.after),
                self.accepted_blocks(),
            )),
        }
    }

    /// Where a line of `after` is in the outcome, counting from 0.
    pub fn line_in_outcome(&self, line: usize) -> usize {
        line_in_outcome(&self.blocks, &self.hunks, line)
    }

    /// Lines added and removed, as in `+3 −1`.
    pub fn tally<'a>(&self, blocks: impl IntoIterator<Item = &'a Block>) -> String {
        let (added, removed) = blocks.into_iter().fold((0, 0), |(added, removed), block| {
            (added + block.new.len(), removed + block.old.len())
        });
        if self.is_binary() { "binary".into() } else { format!("+{added} −{removed}") }
    }
}

fn hunks_of(blocks: &[Block]) -> Hunks {
    let is_near = |a: &Block, b: &Block| {
        !a.is_conflict && !b.is_conflict && b.old.start - a.old.end <= JOINING_DISTANCE
    };
    let mut next = 0;
    let hunk = |group: &[Block]| {
        next += group.len();
        Hunk { blocks: next - group.len()..next, is_conflict: group[0].is_conflict, accepted: None }
    };
    blocks.chunk_by(is_near).map(hunk).collect()
}
