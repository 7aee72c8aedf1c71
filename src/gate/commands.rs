//! Judges a shell line by all that it would run, read and write.

use std::path::{Path, PathBuf};

use super::git_lines::writes_to_git;
use super::line::{Line, Operation, Word};
use super::paths::{PathRules, as_spelt};
use super::programs::{after_a_wrapper, changed_files, program_name, program_starts};
use super::{Enforcement, Gate, Verdict, patterns, readers};
use crate::change::Zone;
use crate::config::{Mode, Permission, Rule, RuleEffect, ToolKind};
use crate::foreign;

const MOST_FOLDERS: usize = 16;
const MOST_MATCHES: usize = 2_000;
const MOST_WRAPPED_WORDS: usize = 50;
const CONTROL_WORDS: [&str; 2] = [".git/", ".crab"];

/// A walk along the line's steps.
struct Walk<'a> {
    gate: &'a Gate,
    /// Every folder that the shell may be in, since a `cd` can fail or be in a subshell. `None`
    /// once that cannot be told.
    folders: Option<Vec<PathBuf>>,
    unreadable: PathRules,
    unwritable: PathRules,
    /// Unless the line has opened a file: `/dev/stdout` can then lead to that, and open it for
    /// writing.
    harmless_files: &'static [&'static str],
}

impl Gate {
    /// Unless the line `may_be_confined`, the sandbox is no ground for it.
    pub(super) fn judge_line(&self, text: &str, may_be_confined: bool) -> Verdict {
        if self.mode == Mode::Auto && self.rules.iter().all(|rule| rule.effect != RuleEffect::Deny)
        {
            return self.by_mode();
        }
        if let Some(denial) = self
            .rules_for(RuleEffect::Deny, &[ToolKind::Shell])
            .find(|denial| denial.rule.pattern.is_none())
        {
            return Verdict::denied_by(denial);
        }
        let line = Line::parse(text);
        let mut walk = Walk {
            gate: self,
            folders: Some(vec![self.project.cwd.clone()]),
            unreadable: self.denied_to_read(),
            unwritable: self.unwritable(),
            harmless_files: if line.steps.iter().any(|step| matches!(step, Operation::Read(_))) {
                &["/dev/null"]
            } else {
                &["/dev/null", "/dev/stdout", "/dev/stderr"]
            },
        };
        let mut grounds = Vec::new();
        let mut unallowed = Vec::new();
        let mut needs_a_look = false;
        let mut reads_history = false;
        for (at, step) in line.steps.iter().enumerate() {
            if let Some(denial) = walk.denial(step) {
                return Verdict::denied_by(denial);
            }
            match walk.ground(step) {
                Some(ground) => {
                    if !ground.is_empty() && !grounds.contains(&ground) {
                        grounds.push(ground);
                    }
                }
                None => {
                    needs_a_look |= walk.gets_round_the_sandbox(step)
                        || CONTROL_WORDS
                            .iter()
                            .chain(&foreign::CONTROL_WORDS)
                            .any(|name| text.contains(name));
                    reads_history |= walk.may_show_hidden_history(step);
                    unallowed.push(step);
                }
            }
            walk.follow(step, at == 0 && line.hangs_on_first);
        }
        let may_be_denied = self.rules_for(RuleEffect::Deny, &[ToolKind::Shell]).any(|denial| {
            line.is_partial || line.steps.iter().any(|step| may_hide(step, &denial.rule))
        });
        let blanket = self
            .rules_for(RuleEffect::Allow, &[ToolKind::Shell])
            .find(|allowed| allowed.rule.pattern.is_none());
        if self.allowed_lines.contains(text) {
            return Verdict::Allow("user, for this session".into());
        }
        if may_be_denied {
            return Verdict::Ask(Vec::new());
        }
        if self.mode == Mode::Auto {
            return self.by_mode();
        }
        if !line.is_obscure && unallowed.is_empty() && !grounds.is_empty() {
            return Verdict::Allow(grounds.join("; "));
        }
        if let Some(blanket) = blanket
            && !unallowed.iter().any(|step| matches!(step, Operation::Write(_)))
        {
            return Verdict::allowed_by(blanket);
        }
        let is_safe_inside = match self.enforcement {
            Enforcement::Full if self.is_attended => !reads_history,
            Enforcement::None => false,
            _ => self.mode == Mode::Edits && !needs_a_look,
        };
        // With nobody there, a forced sandbox is ground enough for git in `edits` mode.
        let is_asked_of_git = self.is_attended && self.enforcement == Enforcement::Full;
        if may_be_confined
            && is_safe_inside
            && self.confines(&line)
            && !self.sandbox.still_asks
            && !(is_asked_of_git && writes_to_git(&line))
        {
            return Verdict::Allow(format!("mode {}, in the sandbox", self.mode));
        }
        let propose = |step: &&Operation| {
            if let Operation::Run(words) = step { patterns::propose(words) } else { None }
        };
        let mut rules: Vec<_> = unallowed
            .iter()
            .map(propose)
            .collect::<Option<_>>()
            .filter(|_| !line.is_obscure)
            .unwrap_or_default();
        rules.dedup();
        Verdict::Ask(rules)
    }
}

impl Gate {
    /// Says whether a search of the folders that the model may read would go through crab's stores.
    fn has_stores_in_reach(&self) -> bool {
        let stores = self.project.store.parent();
        let mut readable = self.extra_folders.iter().chain([&self.project.root]);
        readable.any(|folder| stores.starts_with(folder)) && stores.exists()
    }
}

impl Walk<'_> {
    fn denial(&self, step: &Operation) -> Option<&Permission> {
        let (words, rules) = match step {
            Operation::Read(file) => (vec![file.clone()], &self.unreadable),
            Operation::Write(file) => (vec![file.clone()], &self.unwritable),
            Operation::Run(words) => {
                let mut denials = self.gate.rules_for(RuleEffect::Deny, &[ToolKind::Shell]);
                if let Some(denial) = denials.find(|denial| patterns::denies(&denial.rule, words)) {
                    return Some(denial);
                }
                let changed =
                    if self.unwritable.is_empty() { Vec::new() } else { changed_files(words) };
                if let Some(denial) =
                    self.mentioned(&changed).find_map(|path| self.unwritable.covering(&path))
                {
                    return Some(denial);
                }
                let mut read: Vec<Word> = match readers::reading(words) {
                    Some(reading) => reading.paths.into_iter().cloned().collect(),
                    None if matches!(words[0].literal(), Some("echo" | "printf")) => Vec::new(),
                    None => words.clone(),
                };
                // git names a committed file as `REVISION:PATH`, from the root.
                let revisions =
                    words.iter().filter(|_| words.iter().any(|word| word.literal() == Some("git")));
                let committed =
                    revisions.filter_map(|word| Some(word.literal()?.rsplit_once(':')?.1));
                read.extend(committed.map(|path| {
                    Word::Literal(self.gate.project.root.join(path).to_string_lossy().into())
                }));
                (read, &self.unreadable)
            }
        };
        if rules.is_empty() {
            return None;
        }
        self.mentioned(&words).find_map(|path| rules.covering(&path))
    }

    /// What lets a step go ahead unasked. It is empty for one that does nothing.
    fn ground(&self, step: &Operation) -> Option<String> {
        let judge = |file: &Word, verdict: &dyn Fn(&Path) -> Verdict| {
            if file.literal().is_some_and(|name| self.harmless_files.contains(&name)) {
                return Some(String::new());
            }
            let grounds = self.paths(file)?.into_iter().map(|path| verdict(&path).ground());
            grounds.collect::<Option<Vec<_>>>()?.pop()
        };
        let read = |path: &Path| self.gate.judge_read(ToolKind::Read.tool(), path);
        match step {
            Operation::Read(file) => judge(file, &read),
            // A glob later in the line would take it for an option.
            Operation::Write(file)
                if file.literal().is_none_or(|path| program_name(path).starts_with('-')) =>
            {
                None
            }
            Operation::Write(file) => judge(file, &|path| self.gate.judge_edit(path)),
            Operation::Run(words) => {
                let mut allowed = self.gate.rules_for(RuleEffect::Allow, &[ToolKind::Shell]);
                if let Some(allowed) =
                    allowed.find(|allowed| patterns::allows(&allowed.rule, words))
                {
                    return Verdict::allowed_by(allowed).ground();
                }
                let reading = readers::reading(words)?;
                let folders = self.folders.as_ref()?;
                let has_hidden_files = || {
                    let has_rules =
                        |it| self.gate.rules_for(it, ToolKind::READING).next().is_some();
                    has_rules(RuleEffect::Deny)
                        || has_rules(RuleEffect::Ask)
                        || self.gate.has_stores_in_reach()
                };
                let is_safe = !(reading.is_deep && has_hidden_files())
                    && (words[0].literal() != Some("git")
                        || folders.iter().all(|folder| self.is_in_own_repository(folder)))
                    && folders.iter().all(|folder| read(folder).ground().is_some())
                    && reading.paths.iter().all(|path| judge(path, &read).is_some());
                is_safe.then(|| "the built-in list".into())
            }
        }
    }

    /// The sandbox hides a file in the tree, but git has copies of it.
    fn may_show_hidden_history(&self, step: &Operation) -> bool {
        let Operation::Run(words) = step else { return false };
        !self.unreadable.is_empty()
            && words.iter().any(|word| word.literal().map(program_name) == Some("git"))
            && readers::reading(words).is_none_or(|reading| reading.is_deep)
    }

    /// A partial sandbox cannot keep a command from the project's own settings and hooks, nor from
    /// reading.
    fn gets_round_the_sandbox(&self, step: &Operation) -> bool {
        let words = match step {
            Operation::Read(_) => return false,
            Operation::Write(file) => std::slice::from_ref(file),
            Operation::Run(words)
                if words[0].literal() == Some("git")
                    && words.iter().any(|word| word.literal() == Some("config")) =>
            {
                return true;
            }
            Operation::Run(words)
                if !self.unreadable.is_empty()
                    && readers::reading(words).is_some_and(|reading| reading.is_deep) =>
            {
                return true;
            }
            Operation::Run(words) => &words[1..],
        };
        self.mentioned(words).any(|path| {
            self.gate.zone(&path) == Zone::Control || self.unwritable.covering(&path).is_some()
        })
    }

    fn follow(&mut self, step: &Operation, is_sure: bool) {
        let Operation::Run(words) = step else { return };
        let moves = |at: usize| {
            matches!(words[at].literal(), Some("cd" | "pushd" | "popd" | "source" | "." | "eval"))
        };
        if !program_starts(words)
            .into_iter()
            .any(|at| moves(at) && (at == 0 || words[at].literal() != Some(".")))
        {
            return;
        }
        let target = match &words[..] {
            [Word::Literal(cd), Word::Literal(folder)]
                if cd == "cd" && !folder.starts_with('-') =>
            {
                Some(Path::new(folder))
            }
            _ => None,
        };
        self.folders = self.folders.take().zip(target).and_then(|(before, target)| {
            let mut folders = if is_sure { Vec::new() } else { before.clone() };
            // bash takes `..` by the name, and failing that by the disk.
            for reached in before
                .iter()
                .flat_map(|from| [as_spelt(from, target), self.real(&from.join(target))])
            {
                if !folders.contains(&reached) {
                    folders.push(reached);
                }
            }
            (folders.len() <= MOST_FOLDERS).then_some(folders)
        });
    }

    /// git obeys the settings of whatever repository it finds, and a clone can hold a bare one.
    fn is_in_own_repository(&self, folder: &Path) -> bool {
        let root = &self.gate.project.root;
        let real = self.real(folder);
        let is_repository =
            |folder: &Path| folder.join("HEAD").exists() || folder.join(".git").exists();
        root.join(".git").exists()
            && real.starts_with(root)
            && !real.ancestors().take_while(|folder| folder != root).any(is_repository)
    }

    /// Every path that the words might name, as spelt and as it really is.
    fn mentioned(&self, words: &[Word]) -> impl Iterator<Item = PathBuf> {
        let values = words
            .iter()
            .filter_map(|word| Some(Word::Literal(word.literal()?.split_once('=')?.1.into())));
        let cwd = std::slice::from_ref(&self.gate.project.cwd);
        let paths = words
            .iter()
            .cloned()
            .chain(values)
            .filter_map(move |word| paths_from(self.folders.as_deref().unwrap_or(cwd), &word));
        paths.flatten().flat_map(|path| [as_spelt("/".as_ref(), &path), self.real(&path)])
    }

    fn paths(&self, word: &Word) -> Option<Vec<PathBuf>> {
        paths_from(self.folders.as_ref()?, word)
    }

    fn real(&self, path: &Path) -> PathBuf {
        self.gate.project.locate_from("/".as_ref(), path).path
    }
}

/// Says whether a wrapper in this step could be running what the rule denies.
fn may_hide(step: &Operation, rule: &Rule) -> bool {
    let Operation::Run(words) = step else { return false };
    // What a known reader is given is only its arguments.
    let last = program_starts(words).pop().unwrap_or_default();
    let rest = after_a_wrapper(words);
    readers::reading(&words[last..]).is_none()
        && (0..rest.len()).any(|at| {
            rest[at].literal().is_some()
                && patterns::denies(rule, &rest[at..rest.len().min(at + MOST_WRAPPED_WORDS)])
        })
}

/// All that a word can name from any of `folders`. `None` if that cannot be told.
fn paths_from(folders: &[PathBuf], word: &Word) -> Option<Vec<PathBuf>> {
    let (Word::Literal(text) | Word::Glob(text)) = word else { return None };
    // Through these, a path leads crab somewhere else than it leads the command.
    let is_relative_to_process = |path: &PathBuf| {
        ["/proc", "/dev"].iter().any(|top| as_spelt("/".as_ref(), path).starts_with(top))
    };
    let mut paths = folders.to_vec();
    for part in Path::new(text).iter().filter_map(|part| part.to_str()) {
        let is_wild = matches!(word, Word::Glob(_)) && part.contains(['*', '?']);
        let mut reached = Vec::new();
        for folder in &paths {
            reached.push(folder.join(part));
            let entries =
                is_wild.then(|| folder.read_dir()).into_iter().flatten().flatten().flatten();
            let names = entries.map(|entry| entry.file_name()).chain(is_wild.then(|| "..".into()));
            for name in names.filter(|name| fits_glob(part, &name.to_string_lossy())) {
                // It would be taken for an option.
                if name.as_encoded_bytes().starts_with(b"-") || reached.len() > MOST_MATCHES {
                    return None;
                }
                reached.push(folder.join(name));
            }
        }
        paths = reached;
    }
    (!paths.iter().any(is_relative_to_process) || folders.iter().any(is_relative_to_process))
        .then_some(paths)
}

/// It may say yes where bash would not, but never no where bash would say yes: a `?` can be one
/// byte of a character.
fn fits_glob(glob: &str, name: &str) -> bool {
    let mut rest = name;
    for piece in glob.split(['*', '?']) {
        let Some((_, after)) = rest.split_once(piece) else { return false };
        rest = after;
    }
    let start = glob.split(['*', '?']).next().unwrap_or_default();
    let end = glob.rsplit(['*', '?']).next().unwrap_or_default();
    name.starts_with(start)
        && name.ends_with(end)
        && (glob.starts_with('.') || !name.starts_with('.'))
}
