//! Which commands run in the sandbox, and what each may touch there. The gate allows a command on
//! the strength of the same answer that the sandbox is then built from.

use std::path::PathBuf;
use std::sync::Arc;

use super::git_lines::writes_to_git;
use super::line::{Line, Operation};
use super::{Access, Gate, Opening, PathRules, Verdict, WriteRules, patterns};
use crate::change::LaidFile;
use crate::config::{Mode, Permission, Rule, RuleEffect, RuleSource, ToolKind};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Enforcement {
    #[default]
    None,
    /// Writing and the network are limited. Reading is not, and nothing is shielded or watched.
    Partial,
    Full,
}

/// What one confined command may do, beside reading the system and its toolchains.
#[derive(Clone)]
pub struct Rights {
    /// It may change nothing but temporary folders and caches.
    pub is_read_only: bool,
    /// It may write in git's folder, though not its hooks or settings.
    pub writes_git: bool,
    /// It would have been allowed without a sandbox, so it may destroy what cannot be saved.
    pub may_lose: bool,
    pub has_network: bool,
    /// These count as part of the project.
    pub extra_folders: Vec<PathBuf>,
    /// The user has opened these.
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// The session's own output and skills can be read, even in crab's home folder.
    pub own_files: Vec<PathBuf>,
    pub unreadable: PathRules,
    pub writes: WriteRules,
    /// It sees these laid over the project, and whatever it writes there is thrown away.
    pub laid: Option<Arc<[LaidFile]>>,
}

impl Rights {
    pub fn open(&mut self, opening: Opening) {
        match opening {
            Opening::Read(path) => self.readable.push(path),
            Opening::Write(path) => self.writable.push(path),
            _ => {}
        }
    }
}

impl Gate {
    /// Says whether commands would be confined just now, on a machine that can do it.
    pub fn wants_sandbox(&self) -> bool {
        let is_guarded = self.mode != Mode::Auto || self.is_reader();
        self.sandbox.enabled.unwrap_or(self.is_attended && is_guarded)
    }

    /// Says whether commands are confined just now, unless one needs to be let out.
    pub fn has_sandbox(&self) -> bool {
        self.is_forced() || (self.wants_sandbox() && self.enforcement == Enforcement::Full)
    }

    /// Says whether a sandbox has been asked for, and is there.
    pub fn is_forced(&self) -> bool {
        self.sandbox.is_forced() && self.enforcement != Enforcement::None
    }

    pub fn runs_confined(&self, access: Access) -> bool {
        let Access::Command(text) = access else { return false };
        self.has_sandbox() && self.confines(&Line::parse(text))
    }

    /// Returns `None` unless this is a command that runs confined.
    pub fn rights_of(&self, access: Access) -> Option<Rights> {
        let text = access.line().filter(|_| self.runs_confined(access))?;
        Some(self.rights_to_run(text))
    }

    /// A check is confined in every mode, unless the user has turned the sandbox off.
    pub fn rights_of_check(&self, line: &str, laid: Arc<[LaidFile]>) -> Option<Rights> {
        (self.enforcement == Enforcement::Full && self.sandbox.enabled != Some(false)).then(|| {
            Rights {
                is_read_only: true,
                writes_git: false,
                laid: Some(laid),
                ..self.rights_to_run(line)
            }
        })
    }

    fn rights_to_run(&self, text: &str) -> Rights {
        let writes_git = writes_to_git(&Line::parse(text));
        let only_looks = self.mode == Mode::Plan || self.is_reader();
        let stands_alone = || matches!(self.judge_line(text, false), Verdict::Allow(_));
        let [mut readable, mut writable] = self.opened.clone();
        readable.extend(self.allowed(ToolKind::READING).named_paths());
        writable.extend(self.allowed(&[ToolKind::Edit]).named_paths());
        Rights {
            // Only the user's own word has let a git command this far.
            is_read_only: self.is_attended && only_looks && !writes_git,
            writes_git,
            may_lose: (self.mode == Mode::Auto || !self.is_attended) && stands_alone(),
            has_network: self.sandbox.network,
            extra_folders: self.extra_folders.clone(),
            readable,
            writable,
            own_files: [&self.output_folders[..], &self.skill_paths].concat(),
            unreadable: self.hidden_from(Access::Command(text)),
            writes: self.write_rules(),
            laid: None,
        }
    }

    pub(super) fn confines(&self, line: &Line) -> bool {
        let is_excluded = |step: &Operation| {
            let Operation::Run(words) = step else { return false };
            self.sandbox.excluded.iter().any(|rule| patterns::allows(rule, words))
        };
        self.has_sandbox()
            && !line.steps.iter().any(is_excluded)
            && (self.is_forced() || !writes_to_git(line))
    }

    /// No mode or rule lets a command out of a sandbox that has been asked for.
    pub(super) fn judge_unconfined(&self, line: &str) -> Verdict {
        match self.judge_line(line, false) {
            denied @ Verdict::Deny { .. } => denied,
            _ if self.sandbox.refuses_unconfined && self.has_sandbox() => Verdict::Deny {
                by: "sandbox".into(),
                why: "the user's settings let no command out of the sandbox".into(),
            },
            _ if self.is_forced() => Verdict::Ask(Vec::new()),
            verdict => verdict,
        }
    }

    /// Says whether only the user, this once, can allow it.
    pub fn is_forbidden_escape(&self, access: Access) -> bool {
        matches!(access, Access::Unconfined(_)) && self.is_forced()
    }

    fn is_reader(&self) -> bool {
        self.subagent.as_ref().is_some_and(|limits| !limits.may_change_files)
    }

    /// A file under an ask rule is hidden too, unless that rule has had the user asked.
    fn hidden_from(&self, access: Access) -> PathRules {
        let by_rules =
            if self.must_ask(access) { self.denied_to_read() } else { self.unreadable() };
        let by_settings = denials(&self.sandbox.hidden);
        PathRules::new(by_rules.permissions().chain(&by_settings), &self.project)
    }
}

pub(super) fn denials(rules: &[Rule]) -> Vec<Permission> {
    let source = RuleSource::File("the sandbox's settings".into());
    let deny = |rule: &Rule| Permission {
        effect: RuleEffect::Deny,
        rule: rule.clone(),
        source: source.clone(),
    };
    rules.iter().map(deny).collect()
}
