//! One run of the user's own `git commit`, and all that must follow it however it ends.
//!
//! This runs in a process of its own, which outlives crab. So a kill cannot leave the user's edits
//! put aside by a hook, or the index behind the commit.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::hook_changes::HookedFile;
use super::staged::{self, OwnWork};
use super::users_edits::UsersEdits;
use crate::change::Version;
use crate::checkpoints::SURE_FOR;
use crate::project::{Conversion, Git, GitEntry, Repository, read_version, store_blobs};
use crate::sys::private_scratch;

/// Hooks that put the user's edits aside bring them back on SIGINT, and get this long for that.
const TIME_TO_TIDY_UP: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(5);

/// What is to be committed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    pub head: Option<String>,
    pub tree: String,
    pub message: String,
    pub own_work: Vec<OwnWork>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct CommitReport {
    pub commit: Option<String>,
    /// These are the files in the commit.
    pub files: Vec<String>,
    /// This is what git and its hooks printed, and how git ended.
    pub output: String,
    /// Another try is to commit this tree, which has the hooks' fixes. There is none if trying
    /// again is no use.
    pub next_tree: Option<String>,
    pub warnings: Vec<String>,
}

struct Attempt<'a> {
    order: &'a Order,
    /// This git has the user's index, and the other has the one that is committed.
    git: Git,
    own: Git,
    reviewed: HashMap<PathBuf, GitEntry>,
    edits: UsersEdits,
    is_unsure: bool,
    report: CommitReport,
    scratch: TempDir,
}

impl Order {
    pub fn carry_out(
        &self,
        repository: &Repository,
        is_interrupted: &dyn Fn() -> bool,
    ) -> Result<CommitReport> {
        let git = Git::of(repository);
        let scratch = private_scratch()?;
        ensure!(
            git.head() == self.head,
            "HEAD has moved since the review began, so nothing is committed"
        );
        let own = git.with_copied_index(scratch.path().join("index"))?;
        own.run(&["read-tree", "--reset", "-i", &self.tree])?;
        let mut attempt = Attempt {
            order: self,
            reviewed: git.entries_of(&self.tree)?,
            edits: UsersEdits::save(&own)?,
            is_unsure: false,
            report: CommitReport::default(),
            git,
            own,
            scratch,
        };
        let has_succeeded = attempt.run_git(is_interrupted)?;
        // Whatever goes wrong with one of these, the next is still done.
        let brought_back = attempt.bring_edits_back(has_succeeded);
        attempt.warn_of("your edits could not be checked after the hooks", brought_back);
        match attempt.own_commit(has_succeeded) {
            Some(commit) => attempt.finish(commit)?,
            None => attempt.look_ahead()?,
        }
        Ok(attempt.report)
    }
}

impl Attempt<'_> {
    fn run_git(&mut self, is_interrupted: &dyn Fn() -> bool) -> Result<bool> {
        let message = self.scratch.path().join("message");
        let log = self.scratch.path().join("log");
        fs::write(&message, &self.order.message)?;
        let printed = File::create(&log)?;
        // Hooks that outlive their git would otherwise look alive until someone else reaps them.
        #[cfg(target_os = "linux")]
        rustix::process::set_child_subreaper(Some(rustix::process::getpid())).ok();
        let started = Instant::now();
        let mut child = Command::new("git")
            .args(["commit", "--quiet", "--cleanup=whitespace", "--file"])
            .arg(message)
            .current_dir(self.git.work_tree())
            .env("GIT_INDEX_FILE", self.scratch.path().join("index"))
            .env("NO_COLOR", "1")
            .env_remove("GIT_DIR")
            .env_remove("GIT_WORK_TREE")
            .stdin(Stdio::null())
            .stdout(printed.try_clone()?)
            .stderr(printed)
            .process_group(0)
            .spawn()
            .context("this needs git, which cannot be run")?;
        let status = wait(&mut child, is_interrupted)?;
        self.is_unsure = started.elapsed() > SURE_FOR;
        // A hook that was killed may have left this.
        fs::remove_file(self.scratch.path().join("index.lock")).ok();
        self.report.output =
            format!("{}\n[{status}]", String::from_utf8_lossy(&fs::read(log)?).trim());
        Ok(status.success())
    }

    fn bring_edits_back(&mut self, has_succeeded: bool) -> Result<()> {
        let mut changed = Vec::new();
        for path in self.edits.paths() {
            if let Some(Ok(before)) = self.edits.version_of(path)
                && let Ok(now) = self.on_disk(path)
                && before != now
            {
                changed.push(path.clone());
            }
        }
        let conversion = self.conversion(&changed, [].iter())?;
        for path in changed {
            let Ok(file) = self.hooked_file(&path, &conversion) else { continue };
            let now = conversion.to_stored(&path, &self.on_disk(&path)?, &file.reviewed)?;
            // Edits that were put aside as a patch come back without what a filter hides from git.
            let is_stripped = now == file.before && conversion.is_filtered(&path);
            let is_formatted = has_succeeded && file.has_only_edits_of_form();
            if is_stripped || (file.has_lost_edits(&now) && !is_formatted) {
                self.edits.put_back(&path)?;
                let name = path.display();
                self.report
                    .warnings
                    .push(format!("a hook had put your edits in {name} aside, and they are back"));
            }
        }
        Ok(())
    }

    /// HEAD may also have moved because the user has committed while a hook ran.
    fn own_commit(&self, has_succeeded: bool) -> Option<String> {
        let mut command = vec!["rev-list".to_string(), "--first-parent".into(), "HEAD".into()];
        command.extend(self.order.head.iter().map(|head| format!("^{head}")));
        let commit = self.git.run(&command).ok()?.lines().last()?.to_string();
        let is_own = has_succeeded
            || self.git.tree_of(Some(&commit)).ok()? == self.own.run(&["write-tree"]).ok()?;
        is_own.then_some(commit)
    }

    fn finish(&mut self, mut commit: String) -> Result<()> {
        let is_last = self.git.head().as_ref() == Some(&commit);
        let corrected = self.take_users_part_out(&mut commit, is_last);
        self.warn_of("the commit may have more in it than you reviewed", corrected);
        let old_tree = self.git.tree_of(self.order.head.as_deref())?;
        let committed = self.git.changes(&["diff-tree", "-r", &old_tree, &commit], b"")?;
        let followed = staged::follow(&self.git, &old_tree, &committed, &self.order.own_work);
        self.warn_of(
            "the index still has the committed files as they were, \
             and `git reset -p` unstages that",
            followed,
        );
        self.report.files = committed.iter().map(|(path, _)| path.display().to_string()).collect();
        self.report.commit = Some(commit);
        Ok(())
    }

    /// A hook's `git add` takes a whole file, with whatever the user has in it.
    fn take_users_part_out(&mut self, commit: &mut String, is_last: bool) -> Result<()> {
        let changes = self.git.changes(&["diff-tree", "-r", &self.order.tree, commit], b"")?;
        let paths: Vec<PathBuf> = changes.iter().map(|(path, _)| path.clone()).collect();
        let conversion = self.conversion(&paths, changes.iter().map(|(_, [_, new])| new))?;
        let mut corrections = Vec::new();
        for (path, [reviewed, committed]) in changes {
            let fixed = self
                .hooked_file(&path, &conversion)
                .and_then(|file| Ok(file.with_fixes(&conversion.stored(&committed)?)));
            // Only the user changes a mode in a file that has their edits.
            let keeps_mode = self.edits.version_of(&path).is_some() && !reviewed.is_absent();
            let like = if keeps_mode || committed.is_absent() { &reviewed } else { &committed };
            let entry = match fixed {
                Ok(version) => self.entry_for(&version, like)?,
                Err(_) => reviewed,
            };
            if entry != committed {
                corrections.push((path, entry));
            }
        }
        if corrections.is_empty() {
            return Ok(());
        }
        let names: Vec<_> =
            corrections.iter().map(|(path, _)| path.display().to_string()).collect();
        let names = names.join(", ");
        ensure!(is_last, "a hook has added to {names}, and committed again on top");
        self.own.run(&["read-tree", commit.as_str()])?;
        self.own.set_entries(&corrections)?;
        self.own.run(&["commit", "--quiet", "--amend", "--no-edit", "--allow-empty"])?;
        *commit = self.git.head().context("HEAD has gone")?;
        self.report.warnings.push(format!(
            "a hook had added changes that may be yours to {names}; \
             they are out of the commit again, and still in the tree"
        ));
        Ok(())
    }

    /// Says why there is no commit, or else gets the tree ready for another try.
    fn look_ahead(&mut self) -> Result<()> {
        if let Some(head) = self.git.head().filter(|head| Some(head) != self.order.head.as_ref()) {
            self.report.warnings.push(format!(
                "someone else has moved HEAD to {head:.8} while the hooks ran, \
                 so nothing of this session's is committed"
            ));
            return Ok(());
        }
        let old_tree = self.git.tree_of(self.order.head.as_deref())?;
        let changes = self.git.changes(&["diff-tree", "-r", &old_tree, &self.order.tree], b"")?;
        let paths: BTreeSet<PathBuf> = changes.into_iter().map(|(path, _)| path).collect();
        let conversion = self.conversion(&Vec::from_iter(paths.clone()), [].iter())?;
        let mut fixes = Vec::new();
        for path in paths {
            let Some(entry) = self.reviewed.get(&path) else { continue };
            let Ok(file) = self.hooked_file(&path, &conversion) else { continue };
            let Ok(now) = self.on_disk(&path) else { continue };
            let now = conversion.to_stored(&path, &now, &file.reviewed)?;
            let fixed = file.with_fixes(&now);
            if fixed != (HookedFile { is_unsure: false, ..file.clone() }).with_fixes(&now) {
                self.report.warnings.push(format!(
                    "{} changed while the slow hooks ran, perhaps by you, \
                     so another try goes without that; a new /commit shows it, \
                     and takes it if you accept it by itself",
                    path.display()
                ));
            }
            if fixed != file.reviewed && fixed.is_some() {
                fixes.push((path, self.entry_for(&fixed, entry)?));
            }
        }
        self.own.run(&["read-tree", &self.order.tree])?;
        self.own.set_entries(&fixes)?;
        self.report.next_tree = Some(self.own.run(&["write-tree"])?);
        Ok(())
    }

    fn conversion<'a>(
        &'a self,
        paths: &'a [PathBuf],
        more: impl Iterator<Item = &'a GitEntry>,
    ) -> Result<Conversion> {
        let reviewed = paths.iter().filter_map(|path| self.reviewed.get(path));
        Conversion::of(&self.git, paths, reviewed.chain(more))
    }

    fn hooked_file(&self, path: &Path, conversion: &Conversion) -> Result<HookedFile> {
        let reviewed =
            self.reviewed.get(path).map_or(Ok(None), |entry| conversion.stored(entry))?;
        let before = match self.edits.version_of(path) {
            Some(version) => conversion.to_stored(path, &version?, &reviewed)?,
            // An ignored file that a hook adds by force was the user's, unless the hook has made
            // it.
            None if reviewed.is_none() && self.is_older_than_attempt(path) => self.on_disk(path)?,
            None => reviewed.clone(),
        };
        Ok(HookedFile { reviewed, before, is_unsure: self.is_unsure })
    }

    fn is_older_than_attempt(&self, path: &Path) -> bool {
        let written = |file: PathBuf| file.symlink_metadata().and_then(|it| it.modified()).ok();
        let started = written(self.scratch.path().join("message"));
        written(self.git.work_tree().join(path)).is_some_and(|time| Some(time) < started)
    }

    fn on_disk(&self, path: &Path) -> std::io::Result<Version> {
        read_version(&self.git.work_tree().join(path))
    }

    fn entry_for(&self, version: &Version, like: &GitEntry) -> Result<GitEntry> {
        let Some(text) = version else { return Ok(GitEntry::absent(&like.blob)) };
        let mode = GitEntry::file_mode(text.is_link, like.is_executable()).into();
        Ok(GitEntry { mode, blob: store_blobs(&self.git, &[&text.bytes])?.concat() })
    }

    fn warn_of(&mut self, consequence: &str, result: Result<()>) {
        if let Err(error) = result {
            self.report.warnings.push(format!("{consequence}: {error:#}"));
        }
    }
}

/// An interrupt is passed on as Ctrl+C would be, and then all of the hooks are waited for.
fn wait(child: &mut Child, is_interrupted: &dyn Fn() -> bool) -> Result<ExitStatus> {
    let group = Pid::from_child(child);
    while !is_interrupted() {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        std::thread::sleep(POLL);
    }
    kill_process_group(group, Signal::INT).ok();
    let deadline = Instant::now() + TIME_TO_TIDY_UP;
    while Instant::now() < deadline && (child.try_wait()?.is_none() || has_living_members(group)) {
        std::thread::sleep(POLL);
    }
    kill_process_group(group, Signal::KILL).ok();
    Ok(child.wait()?)
}

/// Hooks whose git has ended are this process's to reap, where the system hands them over.
fn has_living_members(group: Pid) -> bool {
    while let Ok(Some(_)) = rustix::process::waitpgid(group, rustix::process::WaitOptions::NOHANG) {
    }
    test_kill_process_group(group).is_ok()
}
