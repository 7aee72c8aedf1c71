//! Which changes to files belong to which prompt, and what an undo or a redo would reverse.

use std::collections::HashSet;
use std::sync::Arc;

use uuid::Uuid;

use super::{Body, Cause, Changes, Record};
use crate::message::Content;

type Steps = Vec<Arc<Changes>>;

#[derive(Clone, Debug, Default)]
pub struct Timeline {
    /// Those that a rewind has not discarded.
    pub prompts: Vec<PromptMark>,
    pub all: Steps,
    undoable: Vec<Group>,
    redoable: Vec<Arc<Changes>>,
}

#[derive(Clone, Debug)]
pub struct PromptMark {
    pub id: Uuid,
    pub content: Arc<Content>,
    /// How many steps came before it.
    steps: usize,
}

/// What one undo reverses: a turn's steps, or a redo.
#[derive(Clone, Debug)]
pub struct Group {
    /// Its first record's.
    pub id: Uuid,
    turn: Option<Uuid>,
    first_step: usize,
    pub steps: Steps,
    pub partial_undos: Steps,
}

impl Timeline {
    pub fn apply(&mut self, record: &Record) {
        match &record.body {
            Body::User(content) => self.prompts.push(PromptMark {
                id: record.id,
                content: content.clone(),
                steps: self.all.len(),
            }),
            Body::Rewind { to } => self.prompts.truncate(
                self.prompts.iter().position(|prompt| prompt.id == *to).unwrap_or(usize::MAX),
            ),
            Body::Changes(changes) => self.add(changes, record),
            _ => {}
        }
    }

    pub fn has_changes(&self) -> bool {
        self.all.iter().any(|changes| changes.step.is_change())
    }

    /// The turns that changed files and have not been wholly undone, the latest last.
    pub fn undoable(&self) -> &[Group] {
        &self.undoable
    }

    /// Every step from the first of these on. A loss just before it may be of the same turn, and counts.
    pub fn starting_with(&self, steps: &[Arc<Changes>]) -> &[Arc<Changes>] {
        let first = steps.first().and_then(|first| self.all.iter().position(|step| step == first));
        let Some(first) = first else { return &[] };
        let prompt = self.prompts.iter().rfind(|prompt| prompt.steps <= first);
        let is_tools = self.all[first].cause == Cause::Tool;
        &self.all[prompt.filter(|_| is_tools).map_or(first, |prompt| prompt.steps)..]
    }

    /// The steps of the latest undoable turn, and whatever has since been taken back in its files.
    pub fn last_turn(&self) -> Steps {
        let Some(group) = self.undoable.last() else { return Vec::new() };
        let paths: HashSet<&String> = group
            .steps
            .iter()
            .flat_map(|changes| &changes.step.files)
            .map(|file| &file.path)
            .collect();
        let taken_back = self.all[group.first_step..]
            .iter()
            .filter(|changes| matches!(changes.cause, Cause::Revert | Cause::PartialUndo));
        let within_group = taken_back.map(|changes| {
            let mut changes = Changes::clone(changes);
            changes.step.files.retain(|file| paths.contains(&file.path));
            Arc::new(changes)
        });
        group.steps.iter().cloned().chain(within_group).collect()
    }

    pub fn to_redo(&self) -> &[Arc<Changes>] {
        self.redoable.last().map_or(&[], std::slice::from_ref)
    }

    pub fn since(&self, prompt: Uuid) -> Option<&[Arc<Changes>]> {
        self.prompts.iter().find(|mark| mark.id == prompt).map(|mark| &self.all[mark.steps..])
    }

    fn add(&mut self, changes: &Arc<Changes>, record: &Record) {
        let turn = record.turn;
        let undone =
            self.undoable.iter().rposition(|group| changes.undoes.is_none_or(|id| id == group.id));
        match changes.cause {
            // Any later turn was passed over, because nothing of it was left.
            Cause::Undo => self.undoable.truncate(undone.unwrap_or(usize::MAX)),
            Cause::PartialUndo => undone
                .into_iter()
                .for_each(|at| self.undoable[at].partial_undos.push(changes.clone())),
            Cause::Redo => drop(self.redoable.pop()),
            Cause::Rewind(prompt) => {
                let kept = self.all.len() - self.since(prompt).map_or(0, <[_]>::len);
                self.undoable.retain(|group| group.first_step < kept);
            }
            _ => {}
        }
        match (changes.cause, self.undoable.last_mut()) {
            (Cause::Undo | Cause::PartialUndo | Cause::Revert | Cause::Rewind(_), _) => {}
            _ if !changes.step.is_change() => {}
            (Cause::Tool, Some(group)) if group.turn == turn => group.steps.push(changes.clone()),
            _ => self.undoable.push(Group {
                id: record.id,
                partial_undos: Vec::new(),
                turn,
                first_step: self.all.len(),
                steps: vec![changes.clone()],
            }),
        }
        if !matches!(changes.cause, Cause::Tool | Cause::Redo | Cause::PartialRedo)
            && changes.step.is_change()
        {
            self.redoable.push(changes.clone());
        }
        self.all.push(changes.clone());
    }
}
