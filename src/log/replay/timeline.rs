//! Which changes to files belong to which prompt, and what an undo or a redo would reverse.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::call_changes::CallChanges;
use crate::checkpoints::FileChange;
use crate::log::record::{Body, ChangeCause, Changes, Record};
use crate::message::Content;
use crate::project::WorkTree;
use crate::text::excerpt;

const LONGEST_TITLE: usize = 120;

type Checkpoints = Vec<Arc<Changes>>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timeline {
    /// The session's name, or else how its first prompt starts.
    pub title: String,
    /// Those that a rewind has not discarded.
    pub prompts: Vec<PromptMark>,
    pub all: Checkpoints,
    pub by_call: CallChanges,
    undoable: Vec<Group>,
    redoable: Vec<Arc<Changes>>,
    /// The latest job began after this many checkpoints. A job is a turn, with the turns of any
    /// prompts that were sent while it ran.
    job_start: usize,
    does_job_go_on: bool,
    turn: Option<Uuid>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PromptMark {
    pub id: Uuid,
    pub content: Arc<Content>,
    /// How many checkpoints came before it.
    checkpoints: usize,
}

/// What one undo reverses: a turn's checkpoints, or a redo.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// Its first record's.
    pub id: Uuid,
    turn: Option<Uuid>,
    first_checkpoint: usize,
    job_start: usize,
    pub checkpoints: Checkpoints,
    pub partial_undos: Checkpoints,
}

/// Names some checkpoints. The counts keep it meaning the same ones while the timeline grows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ChangeSelection {
    #[default]
    Nothing,
    /// The turn with this group's id had `own` checkpoints when the session had `all`.
    Turn {
        id: Uuid,
        own: usize,
        all: usize,
    },
    Span {
        from: usize,
        all: usize,
    },
    /// These are the changes of the tool call that ended with this record.
    Call(Uuid),
}

impl Timeline {
    pub fn apply(&mut self, record: &Record) {
        self.by_call.apply(record);
        if record.turn.is_some() && record.turn != self.turn {
            self.turn = record.turn;
            if !std::mem::take(&mut self.does_job_go_on) {
                self.job_start = self.all.len();
            }
        }
        match &record.body {
            Body::User(content) => {
                if self.title.is_empty() {
                    self.title = excerpt(&content.text, LONGEST_TITLE);
                }
                self.prompts.push(PromptMark {
                    id: record.id,
                    content: content.clone(),
                    checkpoints: self.all.len(),
                });
            }
            Body::Title { text } => self.title = excerpt(text, LONGEST_TITLE),
            Body::Rewind { to } => self.prompts.truncate(
                self.prompts.iter().position(|prompt| prompt.id == *to).unwrap_or(usize::MAX),
            ),
            Body::Changes(changes) => self.add(changes, record),
            Body::TurnEnd(end) => self.does_job_go_on = end.is_followed,
            _ => {}
        }
    }

    pub fn has_changes(&self) -> bool {
        self.all.iter().any(|changes| changes.checkpoint.is_change())
    }

    /// Returns the checkpoints that were taken in this work tree.
    pub fn made_in<'a>(
        &'a self,
        work_tree: &'a WorkTree,
    ) -> impl Iterator<Item = &'a Arc<Changes>> {
        self.all.iter().filter(move |it| it.work_tree.as_ref().is_none_or(|tree| tree == work_tree))
    }

    /// The turns that changed files and have not been wholly undone, the latest last.
    pub fn undoable(&self) -> &[Group] {
        &self.undoable
    }

    /// Every checkpoint from the first of these on. A loss just before it may be of the same turn,
    /// and counts.
    pub fn starting_with(&self, checkpoints: &[Arc<Changes>]) -> &[Arc<Changes>] {
        let first = checkpoints
            .first()
            .and_then(|first| self.all.iter().position(|checkpoint| checkpoint == first));
        // One call's part of a checkpoint is known by its file.
        let has_part = |whole: &Arc<Changes>, part: &FileChange| {
            whole.checkpoint.files.iter().any(|file| {
                (&file.path, &file.before, &file.after) == (&part.path, &part.before, &part.after)
            })
        };
        let part = checkpoints.first().and_then(|changes| changes.checkpoint.files.first());
        let first = first.or_else(|| {
            self.all.iter().position(|whole| part.is_some_and(|part| has_part(whole, part)))
        });
        let Some(first) = first else { return &[] };
        let prompt = self.prompts.iter().rfind(|prompt| prompt.checkpoints <= first);
        let is_tools = self.all[first].cause == ChangeCause::Tool;
        &self.all[prompt.filter(|_| is_tools).map_or(first, |prompt| prompt.checkpoints)..]
    }

    /// Covers the whole job that the turn is part of.
    pub fn last_turn(&self) -> ChangeSelection {
        let Some(group) = self.undoable.last() else { return ChangeSelection::Nothing };
        let is_of_job = |it: &&Group| it.turn.is_some() && it.job_start == group.job_start;
        if group.turn.is_some() && self.undoable.iter().filter(is_of_job).count() > 1 {
            return ChangeSelection::Span { from: group.job_start, all: self.all.len() };
        }
        ChangeSelection::Turn { id: group.id, own: group.checkpoints.len(), all: self.all.len() }
    }

    pub fn whole_session(&self) -> ChangeSelection {
        ChangeSelection::Span { from: 0, all: self.all.len() }
    }

    pub fn select(&self, selection: ChangeSelection) -> Checkpoints {
        match selection {
            ChangeSelection::Nothing => Vec::new(),
            ChangeSelection::Turn { id, own, all } => {
                self.of_turn(id, own, all).unwrap_or_default()
            }
            ChangeSelection::Span { from, all } => {
                self.all.iter().take(all).skip(from).cloned().collect()
            }
            ChangeSelection::Call(tool_end) => self.by_call.of(tool_end),
        }
    }

    /// Returns a turn's checkpoints, and whatever has since been taken back in its files.
    fn of_turn(&self, id: Uuid, own: usize, all: usize) -> Option<Checkpoints> {
        let group = self.undoable.iter().find(|group| group.id == id)?;
        let own = group.checkpoints.get(..own)?;
        let files = own.iter().flat_map(|changes| &changes.checkpoint.files);
        let paths: HashSet<&String> = files.map(|file| &file.path).collect();
        let mut checkpoints = own.to_vec();
        for later in self.all.get(group.first_checkpoint..all)? {
            if matches!(later.cause, ChangeCause::Revert | ChangeCause::PartialUndo) {
                let mut within = Changes::clone(later);
                within.checkpoint.files.retain(|file| paths.contains(&file.path));
                checkpoints.push(Arc::new(within));
            }
        }
        Some(checkpoints)
    }

    pub fn to_redo(&self) -> &[Arc<Changes>] {
        self.redoable.last().map_or(&[], std::slice::from_ref)
    }

    pub fn since(&self, prompt: Uuid) -> Option<&[Arc<Changes>]> {
        self.prompts.iter().find(|mark| mark.id == prompt).map(|mark| &self.all[mark.checkpoints..])
    }

    fn add(&mut self, changes: &Arc<Changes>, record: &Record) {
        let turn = record.turn;
        let undone =
            self.undoable.iter().rposition(|group| changes.undoes.is_none_or(|id| id == group.id));
        match changes.cause {
            // Any later turn was passed over, because nothing of it was left.
            ChangeCause::Undo => self.undoable.truncate(undone.unwrap_or(usize::MAX)),
            ChangeCause::PartialUndo => {
                if let Some(at) = undone {
                    self.undoable[at].partial_undos.push(changes.clone());
                }
            }
            ChangeCause::Redo => drop(self.redoable.pop()),
            ChangeCause::Rewind(prompt) => {
                let kept = self.all.len() - self.since(prompt).map_or(0, <[_]>::len);
                self.undoable.retain(|group| group.first_checkpoint < kept);
            }
            _ => {}
        }
        let last_prompt = self.prompts.last().map_or(0, |prompt| prompt.checkpoints);
        match (changes.cause, self.undoable.last_mut()) {
            (
                ChangeCause::Undo
                | ChangeCause::PartialUndo
                | ChangeCause::Revert
                | ChangeCause::Rewind(_),
                _,
            ) => {}
            _ if !changes.checkpoint.is_change() => {}
            (ChangeCause::Tool | ChangeCause::Land, Some(group))
                if group.turn == turn && group.checkpoints[0].landed == changes.landed =>
            {
                group.checkpoints.push(changes.clone())
            }
            // What a job does after its turn is undone with that turn.
            (ChangeCause::Tool, Some(group))
                if changes.checkpoint.is_of_job
                    && turn.is_none()
                    && group.first_checkpoint >= last_prompt =>
            {
                group.checkpoints.push(changes.clone())
            }
            _ => self.undoable.push(Group {
                id: record.id,
                partial_undos: Vec::new(),
                turn,
                first_checkpoint: self.all.len(),
                job_start: self.job_start,
                checkpoints: vec![changes.clone()],
            }),
        }
        if !matches!(
            changes.cause,
            ChangeCause::Tool | ChangeCause::Land | ChangeCause::Redo | ChangeCause::PartialRedo
        ) && changes.checkpoint.is_change()
        {
            self.redoable.push(changes.clone());
        }
        self.all.push(changes.clone());
    }
}
