//! Judges what a confined command writes, by the rules and the mode that an edit goes by.

use std::path::{Path, PathBuf};

use super::confinement::denials;
use super::protected::Zones;
use super::{Gate, PathRules};
use crate::change::Zone;
use crate::config::{Mode, RuleEffect, ToolKind};

/// These judge many paths quickly. Each path must have had its links followed.
#[derive(Clone)]
pub struct WriteRules {
    pub denied: PathRules,
    asking: PathRules,
    allowed: PathRules,
    zones: Zones,
    mode: Mode,
    is_attended: bool,
}

/// What becomes of a change that a command has made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Kept,
    Reviewed,
    PutBack,
}

impl Gate {
    pub fn write_rules(&self) -> WriteRules {
        let by_settings = denials(&self.sandbox.shielded);
        let unwritable = self.unwritable();
        let asking = self.path_rules(RuleEffect::Ask, &[ToolKind::Edit]);
        WriteRules {
            denied: PathRules::new(unwritable.permissions().chain(&by_settings), &self.project),
            asking: PathRules::new(asking, &self.project),
            allowed: self.allowed(&[ToolKind::Edit]),
            zones: self.zones(),
            mode: self.mode,
            is_attended: self.is_attended,
        }
    }
}

impl WriteRules {
    /// Returns the protected paths that have no telling name, such as a hook's script.
    pub fn protected_paths(&self) -> &[PathBuf] {
        &self.zones.protected
    }

    pub fn is_protected(&self, path: &Path) -> bool {
        self.zones.of(path) == Zone::Control
    }

    pub fn fate_of(&self, path: &Path, is_ignored: bool) -> Fate {
        if self.denied.covering(path).is_some() {
            return Fate::PutBack;
        }
        if self.asking.covering(path).is_some() || self.is_protected(path) {
            return if self.is_attended { Fate::Reviewed } else { Fate::PutBack };
        }
        let reviews_edits = self.is_attended && matches!(self.mode, Mode::Plan | Mode::Ask);
        if reviews_edits && !is_ignored && self.allowed.covering(path).is_none() {
            return Fate::Reviewed;
        }
        Fate::Kept
    }
}
