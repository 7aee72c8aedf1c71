//! One file as a run of edits would leave it, and each edit's part in that.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;

use crate::change::{self, Block, FileReview, Hunk, Location, Text, Version};
use crate::log::View;
use crate::message::{Flaw, Seen};
use crate::project::{Project, is_ignored, mode_of, read_version};
use crate::secrets::Secrets;
use crate::text::sha256;
use crate::tools::{CLIPPED_LINE_MARK, FileEdit, FileFate};

/// Only the latest text is kept, so that many edits to a large file cost no more memory than one.
pub struct Draft {
    pub location: Location,
    pub on_disk: Version,
    pub text: Version,
    /// A file that was moved here has this mode, which a new one would not get.
    mode: Option<u32>,
    /// What the model has seen of the file, and whether that is the version on disk.
    view: Option<View>,
    /// The same holds of a file that was moved here as did in its old place.
    moved_flaw: Option<Flaw>,
    is_stale: bool,
    is_ignored: bool,
    /// A call has replaced all of it, so the model knows all that it would hold.
    is_rewritten: bool,
    /// For each call, what it changed. The first call's is worked out once there is a second.
    calls: Vec<Vec<Piece>>,
}

/// What a file that is moved brings to its new place.
pub struct Origin {
    text: Version,
    mode: Option<u32>,
    flaw: Option<Flaw>,
}

/// A block that one call changed, and the lines of the draft that it has become.
struct Piece {
    block: Block,
    lines: Range<usize>,
}

impl Piece {
    /// Returns the places of the blocks that it is part of, now that it is at `lines`. Among lines
    /// that repeat, such as blank ones, a diff may have put the same change a little way off.
    fn among(&self, lines: &Range<usize>, blocks: &[Block]) -> Range<usize> {
        let touching = change::touching(lines, blocks);
        if !touching.is_empty() {
            return touching;
        }
        let size = |block: &Block| (block.old.len(), block.new.len());
        let reach = self.block.old.len() + self.block.new.len();
        let mut near =
            change::touching(&(lines.start.saturating_sub(reach)..lines.end + reach), blocks);
        near.find(|&at| size(&blocks[at]) == size(&self.block)).map_or(touching, |at| at..at + 1)
    }
}

/// What became of one call's change in a review.
pub struct Share<'a> {
    pub hunks: Vec<&'a Hunk>,
    /// The lines that were written for it, as in `+3 −1`.
    pub tally: String,
    /// The user's own editing touched it.
    pub is_edited: bool,
    /// These are its lines in the file as it is written, unless all of the change is its own.
    pub lines: Option<Vec<Range<usize>>>,
}

impl Draft {
    pub fn open(location: Location, view: Option<View>, project: &Project) -> Result<Self> {
        let on_disk = read_version(&location.path);
        let on_disk = on_disk.with_context(|| format!("cannot change {}", location.shown))?;
        let is_stale = view
            .as_ref()
            .zip(on_disk.as_ref())
            .is_some_and(|(view, text)| view.sha256 != sha256(&text.bytes));
        let view = view.filter(|_| on_disk.is_some());
        Ok(Self {
            is_ignored: is_ignored(project, &location.path),
            location,
            text: on_disk.clone(),
            on_disk,
            mode: None,
            moved_flaw: None,
            view,
            is_stale,
            is_rewritten: false,
            calls: Vec::new(),
        })
    }

    pub fn as_origin(&self) -> Origin {
        let mode = self.mode.or(mode_of(&self.location.path));
        let mode = mode.filter(|mode| ![0o644, 0o664].contains(mode));
        let flaw =
            self.view.as_ref().filter(|_| !self.is_stale).map_or(Some(Flaw::Partial), View::flaw);
        Origin { text: self.text.clone(), mode, flaw }
    }

    pub fn for_review(&self) -> FileReview {
        let file = FileReview::new(self.location.clone(), self.on_disk.clone(), self.text.clone());
        file.with_mode(self.mode)
    }

    /// Returns the call's number among this file's.
    pub fn apply(
        &mut self,
        tool: &dyn FileEdit,
        origin: Option<Origin>,
        secrets: &Secrets,
    ) -> Result<usize> {
        if tool.is_blind() && self.text.is_some() {
            self.check_view(secrets)?;
        }
        ensure!(
            origin.is_none() || self.text.is_none(),
            "{} is there already; to replace it, delete it first",
            self.location.shown
        );
        let current = origin.as_ref().map_or(&self.text, |origin| &origin.text);
        let current = current.as_ref().map(|text| &*text.bytes);
        let new = Text::new(tool.rewrite(&self.location, current, secrets)?);
        if let Some(flaw) = stand_in_for_content(current.unwrap_or_default(), &new.bytes, secrets) {
            ensure!(
                flaw != Flaw::Masked,
                "{} stands for a secret that you cannot see, so nothing was written; \
                 change only the text around it with edit, or have a command copy it from where \
                 it is",
                Secrets::MASK
            );
            bail!(
                "{}; change only the text around that, with edit",
                flaw.describe(&self.location.shown)
            );
        }
        if let [first] = &mut self.calls[..] {
            *first = pieces(change::blocks(Text::of(&self.on_disk), Text::of(&self.text)));
        }
        let blocks = if self.calls.is_empty() {
            Vec::new()
        } else {
            change::blocks(Text::of(&self.text), &new)
        };
        for piece in self.calls.iter_mut().flatten() {
            piece.lines = change::carry(&piece.lines, &blocks);
        }
        self.calls.push(pieces(blocks));
        self.text = Some(new).filter(|_| !matches!(tool.fate(), FileFate::Removed));
        if let Some(Origin { mode, flaw, .. }) = origin {
            self.mode = mode;
            self.moved_flaw = flaw;
        }
        self.is_rewritten = self.is_rewritten || tool.is_blind();
        Ok(self.calls.len() - 1)
    }

    /// The model's view once the draft is written. An edit teaches it nothing about the rest of the
    /// file.
    pub fn seen(&self, project: &Project) -> Option<Seen> {
        let flaw = self.moved_flaw.or(self.view.as_ref().and_then(View::flaw));
        let flaw = flaw.filter(|_| !self.is_rewritten);
        let seen = project.seen(&self.location.path, &self.text.as_ref()?.bytes);
        (!self.is_stale).then_some(Seen { flaw, ..seen })
    }

    /// Each call's share of the reviewed file, in order.
    pub fn shares<'a>(&self, file: &'a FileReview) -> Vec<Share<'a>> {
        let is_edited = file.before_editing.is_some();
        let whole = || Share {
            hunks: file.hunks.iter().collect(),
            tally: file.tally(file.accepted_blocks()),
            is_edited,
            lines: None,
        };
        if self.calls.len() == 1 {
            return vec![whole()];
        }
        let is_as_drafted =
            self.text.as_ref().map(Arc::as_ptr) == file.after.as_ref().map(Arc::as_ptr);
        let by_user = if is_as_drafted {
            Vec::new()
        } else {
            change::blocks(Text::of(&self.text), Text::of(&file.after))
        };
        let hunk_of = |block: usize| file.hunks.partition_point(|hunk| hunk.blocks.end <= block);
        let share = |pieces: &Vec<Piece>| {
            let mut own = Vec::new();
            let mut written = Vec::new();
            let mut is_touched = false;
            let mut places = Vec::new();
            for piece in pieces {
                let lines = change::carry(&piece.lines, &by_user);
                let hunks: Vec<usize> = piece.among(&lines, &file.blocks).map(hunk_of).collect();
                if hunks.iter().any(|&hunk| file.hunks[hunk].accepted == Some(true)) {
                    written.push(&piece.block);
                    places.push(file.line_in_outcome(lines.start)..file.line_in_outcome(lines.end));
                }
                is_touched |= !change::touching(&lines, &by_user).is_empty();
                own.extend(hunks);
            }
            own.dedup();
            let hunks = own.iter().map(|&hunk| &file.hunks[hunk]).collect();
            let tally = file.tally(written);
            match is_edited && is_touched {
                // With no hunk of its own, a later call took it back, unless the user did.
                false if own.is_empty() => {
                    Share { tally, is_edited: false, lines: Some(places), ..whole() }
                }
                is_edited => Share { hunks, tally, is_edited, lines: Some(places) },
            }
        };
        self.calls.iter().map(share).collect()
    }

    /// A model may replace a file if it has seen all of it as it is, or none of it and git does not
    /// ignore it.
    fn check_view(&self, secrets: &Secrets) -> Result<()> {
        let name = &self.location.shown;
        if !self.is_rewritten {
            // A command or a search shows masks too, and leaves no view to judge by.
            ensure!(
                secrets.count_in(&Text::of(&self.on_disk).bytes) == 0,
                "{}, so replacing it would lose that; use edit, or add a line with >>",
                Flaw::Masked.describe(name)
            );
            ensure!(
                !self.is_ignored || self.view.is_some() || Text::of(&self.on_disk).bytes.is_empty(),
                "{name} is there already, and git has no copy of it; \
                 read it before replacing it, or use edit"
            );
        }
        ensure!(
            !self.is_stale,
            "{name} has changed since you last saw it; read it again before replacing it"
        );
        match self.view.as_ref().and_then(View::flaw) {
            Some(flaw @ Flaw::Partial) => {
                bail!("{}; read the rest before replacing it, or use edit", flaw.describe(name))
            }
            Some(flaw) => {
                bail!("{}, so replacing it would lose that; use edit", flaw.describe(name))
            }
            None => Ok(()),
        }
    }
}

fn pieces(blocks: Vec<Block>) -> Vec<Piece> {
    blocks.into_iter().map(|block| Piece { lines: block.new.clone(), block }).collect()
}

/// A command or a search also shows stand-ins for what a file holds, and leaves no view to judge
/// by.
fn stand_in_for_content(old: &[u8], new: &[u8], secrets: &Secrets) -> Option<Flaw> {
    let gains = |mark: &str| new.find_iter(mark).count() > old.find_iter(mark).count();
    // A file that has the words of the mask in it is about them, as crab's own manual is.
    let may_stand_for_one = secrets.has_masked() && !old.contains_str(Secrets::MASK);
    if gains(Secrets::MASK) && (may_stand_for_one || secrets.count_in(new) < secrets.count_in(old))
    {
        Some(Flaw::Masked)
    } else if gains("\u{fffd}") && !old.is_utf8() {
        Some(Flaw::Undecodable)
    } else {
        (gains(CLIPPED_LINE_MARK) && new.len() < old.len()).then_some(Flaw::Clipped)
    }
}
