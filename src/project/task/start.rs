//! Fills a task's folder with the bytes and modes of its starter's files. git only learns which
//! commit that is.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::inner_repository;
use super::listing::Listing;
use crate::project::crab_folder::CRAB_FOLDER;
use crate::project::git::{Git, Repository, path_list, paths_in};
use crate::project::on_disk::mode_of;
use crate::sys;

/// Claude Code's list of the ignored files that a new work tree needs.
const INCLUDE_FILE: &str = ".worktreeinclude";
/// git-crypt looks for its keys in each work tree's own folder, and git fails without them.
const KEYS_FOLDER: &str = "git-crypt";
const FILES_PER_THREAD: usize = 500;

pub struct Start<'a> {
    pub from: &'a Repository,
    pub to: &'a Repository,
}

impl Start<'_> {
    /// `copy` names the ignored files to bring along. Returns what the user should know.
    pub fn fill(&self, copy: &[String]) -> Result<Vec<String>> {
        self.clear().context("cannot clear what an earlier try has left")?;
        let listing = Listing::of(&self.from.work_tree);
        if let Some((folder, error)) = listing.unreadable.first() {
            bail!("cannot read {}: {error}; have git ignore it", folder.display());
        }
        for folder in &listing.folders {
            self.make_folder(folder)?;
        }
        self.copy_files(&listing.files)?;
        // git heeds these even if it ignores them, and they may name a filter that encrypts.
        for file in listing.ignored_files.iter().filter(|it| it.ends_with(".gitattributes")) {
            self.copy_file(file)?;
        }
        self.fill_index()?;
        let keys = self.from.own.join(KEYS_FOLDER);
        if keys.is_dir() && !self.to.own.join(KEYS_FOLDER).is_symlink() {
            symlink(keys.canonicalize()?, self.to.own.join(KEYS_FOLDER))?;
        }
        for folder in &listing.repositories {
            self.start_repository(folder)
                .with_context(|| format!("cannot set up the repository {}", folder.display()))?;
        }

        let mut warnings = Vec::new();
        if self.from.work_tree.join(INCLUDE_FILE).is_file() {
            self.copy_ignored(&["--exclude-from", INCLUDE_FILE])?;
        }
        for pattern in copy {
            let copied =
                self.copy_ignored(&["--exclude-standard", "--", pattern]).and_then(|count| {
                    let is_there = count > 0 || self.to.work_tree.join(pattern).exists();
                    ensure!(is_there, "no ignored file matches it");
                    Ok(())
                });
            if let Err(error) = copied {
                warnings.push(format!("[worktree] copy = `{pattern}`: {error:#}"));
            }
        }
        Ok(warnings)
    }

    fn clear(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.to.work_tree)? {
            let entry = entry?;
            if entry.file_name() != ".git" && entry.file_name() != CRAB_FOLDER {
                sys::remove_all(&entry.path())?;
            }
        }
        fs::remove_file(self.to.own.join("index.lock")).ok();
        Ok(())
    }

    fn make_folder(&self, folder: &Path) -> Result<()> {
        let mode = mode_of(&self.from.work_tree.join(folder)).unwrap_or(0o777);
        let made = DirBuilder::new()
            .recursive(true)
            .mode(mode | 0o700)
            .create(self.to.work_tree.join(folder));
        made.with_context(|| format!("cannot make the folder {}", folder.display()))
    }

    fn copy_files(&self, paths: &[PathBuf]) -> Result<()> {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let shares = paths.chunks(paths.len().div_ceil(threads).max(FILES_PER_THREAD));
        std::thread::scope(|scope| {
            let copy_share = |share: &[PathBuf]| -> Result<()> {
                for path in share {
                    self.copy_file(path)?;
                }
                Ok(())
            };
            let workers: Vec<_> =
                shares.map(|share| scope.spawn(move || copy_share(share))).collect();
            for worker in workers {
                worker.join().ok().context("copying has failed")??;
            }
            Ok(())
        })
    }

    /// The standard library has the file system share the blocks, where it can.
    fn copy_file(&self, path: &Path) -> Result<()> {
        let source = self.from.work_tree.join(path);
        let copy = self.to.work_tree.join(path);
        let copy_once = || match source.read_link() {
            Ok(target) => symlink(target, &copy),
            Err(_) => fs::copy(&source, &copy).map(drop),
        };
        let copied = match copy_once() {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                fs::remove_file(&copy).and_then(|()| copy_once())
            }
            // The user has just deleted it.
            Err(_) if source.symlink_metadata().is_err() => Ok(()),
            copied => copied,
        };
        copied.with_context(|| format!("cannot copy {}", path.display()))
    }

    /// Returns how many files the options of `git ls-files` pick.
    fn copy_ignored(&self, options: &[&str]) -> Result<usize> {
        let command = [&["ls-files", "-z", "--others", "--ignored"], options].concat();
        let mut paths = paths_in(&Git::of(self.from).feed(&command, b"")?);
        paths.retain(|path| {
            // A repository within this one is listed as a folder.
            let is_missing = self.to.work_tree.join(path).symlink_metadata().is_err();
            is_missing
                && !path.starts_with(CRAB_FOLDER)
                && !path.as_os_str().as_bytes().ends_with(b"/")
        });
        for path in &paths {
            let mut above: Vec<&Path> = path.ancestors().skip(1).collect();
            above.reverse();
            for folder in above {
                self.make_folder(folder)?;
            }
        }
        self.copy_files(&paths).map(|()| paths.len())
    }

    /// What was uncommitted in the starter's tree is uncommitted here too.
    fn fill_index(&self) -> Result<()> {
        let from = Git::of(self.from);
        let to = Git::of(self.to);
        if to.head().is_some() {
            to.run(&["read-tree", "HEAD"])?;
        }
        // Without its mark, a file outside a sparse checkout would look deleted.
        let listed = from.feed(&["ls-files", "-z", "-t"], b"")?;
        let skipped = listed.split(|&byte| byte == 0).filter_map(|it| it.strip_prefix(b"S "));
        let mut skipped: Vec<PathBuf> = skipped.flat_map(paths_in).collect();
        if !skipped.is_empty() {
            let in_head = to.tracked()?;
            skipped.retain(|path| in_head.contains(path));
            to.feed(&["update-index", "--skip-worktree", "-z", "--stdin"], &path_list(&skipped))?;
        }
        // Without an entry, a file that was added by force would be ignored here.
        let forced = from.feed(&["ls-files", "-z", "-c", "-i", "--exclude-standard"], b"")?;
        let mut forced = paths_in(&forced);
        if !forced.is_empty() {
            let in_head = to.tracked()?;
            forced.retain(|path| {
                !in_head.contains(path) && self.to.work_tree.join(path).symlink_metadata().is_ok()
            });
            to.intend_to_add(&forced)?;
        }
        Ok(())
    }

    /// A submodule gets a repository of its own.
    fn start_repository(&self, folder: &Path) -> Result<()> {
        let Some(source) = Repository::at(&self.from.work_tree.join(folder)) else { return Ok(()) };
        let work_tree = self.to.work_tree.join(folder);
        let own = work_tree.join(".git");
        let copy = Repository { work_tree, common: own.clone(), own };
        inner_repository::imitate(&source, &copy)?;
        Start { from: &source, to: &copy }.fill_index()
    }
}
