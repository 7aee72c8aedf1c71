//! A task: a git work tree and a branch of their own, which start as a copy of the user's tree.

mod landing;
mod name;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
pub use landing::{Landed, Landing};
pub use name::{check_name, name_for};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::git::{Git, paths_in};
use super::{Part, Project, Repository, Site, Store, WorkTree};
use crate::config::{Home, create_private_folder, private_scratch, write_private};
use crate::text::figures::plural;
use crate::text::sha256;

/// What never changes about a task. Its sessions' logs have this too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    /// A name can be used again once its task is dropped, and an id cannot.
    pub id: Uuid,
    pub name: String,
    pub root: PathBuf,
    /// The task works in this folder below the root, as the session that started it did.
    pub subfolder: PathBuf,
    /// The task started from this work tree and commit, and lands in that work tree.
    pub from: WorkTree,
    pub commit: String,
    /// Its work tree has this id, even if git has to be told of it again.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub tree_id: String,
}

/// How far a task's start has got. Each stage can be run again after a kill.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Named,
    /// git knows the work tree, which has no files yet.
    Added,
    CheckedOut,
    /// The setup command has run too.
    Ready,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    task: Task,
    stage: Stage,
}

impl Task {
    /// Starts a task under this name or, if that is taken, under the name and a number. Its folder is
    /// empty until it is checked out.
    pub fn create(name: &str, from: &Project, home: &Home) -> Result<Self> {
        let repository = from
            .repository
            .as_ref()
            .context("a task needs a git repository, and this folder is in none")?;
        let git = Git::of(repository);
        git.run(&["version"])?;
        let commit = git.run(&["rev-parse", "--verify", "HEAD^{commit}"]).ok();
        let commit = commit
            .context("a task needs a commit to start from, and this repository has none yet")?;
        create_private_folder(&home.work_trees_folder())?;
        let project_name = from.main_root.file_name().unwrap_or_default().display();
        let hash = &sha256(repository.common.as_os_str().as_bytes())[..8];
        let folder =
            home.work_trees_folder().canonicalize()?.join(format!("{project_name}-{hash}"));
        ensure!(
            !folder.starts_with(&from.main_root),
            "a task's folder must be outside the project, and {} is inside; set CRAB_HOME to a folder elsewhere",
            home.folder().display()
        );
        from.prepare_store()?;
        let _only_starter = from.store.lock()?;
        let is_free = |name: &String| {
            !file_of(name, from).exists()
                && !folder.join(name).exists()
                && git.run(&["rev-parse", "--verify", &format!("refs/heads/crab/{name}")]).is_err()
        };
        let mut names =
            [name.into()].into_iter().chain((2..).map(|number| format!("{name}-{number}")));
        let name = names.find(is_free).unwrap_or_default();
        let (root, subfolder) = (folder.join(&name), from.cwd.strip_prefix(&from.root)?.into());
        let id = Uuid::now_v7();
        let task = Self {
            id,
            tree_id: sha256(id)[..12].into(),
            name,
            root,
            subfolder,
            from: from.work_tree.clone(),
            commit,
        };
        task.store(Stage::Named, from)?;
        task.add(from).inspect_err(|_| drop(task.remove(from))).map(|()| task)
    }

    /// Returns the task with just this name, which is started if there is none.
    pub fn named(name: &str, from: &Project, home: &Home) -> Result<Self> {
        if let Some(task) = Self::find(name, from) {
            return Ok(task);
        }
        let task = Self::create(name, from, home)?;
        if task.name != name {
            task.remove(from)?;
            bail!(
                "the branch crab/{name}, or the folder {}, is there already and is no task's; pick another name",
                task.root.with_file_name(name).display()
            );
        }
        Ok(task)
    }

    pub fn find(name: &str, project: &Project) -> Option<Self> {
        load(name, project).map(|stored| stored.task)
    }

    /// Returns the repository's tasks that have not been dropped, in order of name.
    pub fn all(project: &Project) -> Vec<Self> {
        Self::all_at(&project.site, &project.store)
    }

    pub fn all_at(site: &Site, store: &Store) -> Vec<Self> {
        let files = fs::read_dir(Self::folder_of(site, store)).into_iter().flatten().flatten();
        let files = files.filter(|file| file.path().extension().is_some_and(|it| it == "json"));
        let mut tasks: Vec<Self> =
            files.filter_map(|file| Some(read(&file.path())?.task)).collect();
        tasks.sort_by(|a, b| a.name.cmp(&b.name));
        tasks
    }

    /// A task belongs to the repository that started it, and not to a copy of that.
    pub fn folder_of(site: &Site, store: &Store) -> PathBuf {
        store.path(Part::Tasks).join(&site.id)
    }

    /// Returns the task whose work tree this project is.
    pub fn at(project: &Project) -> Option<Self> {
        if !project.work_tree.is_linked() {
            return None;
        }
        let task = Self::find(project.root.file_name()?.to_str()?, project)?;
        (task.root == project.root).then_some(task)
    }

    /// Returns `None` once the task has been dropped. `project` is any work tree of the repository.
    pub fn stage(&self, project: &Project) -> Option<Stage> {
        load(&self.name, project).filter(|stored| stored.task == *self).map(|stored| stored.stage)
    }

    /// Returns the task's own work tree. If that cannot be had, no other is ever used in its place.
    pub fn project(&self, project: &Project) -> Result<Project> {
        let Self { name, root, .. } = self;
        match self.stage(project) {
            None => bail!(
                "the task {name} has been dropped, or is another copy's; fork its session to go on without it"
            ),
            Some(Stage::Named) => self.add(project)?,
            _ if root.join(".git").exists() && Repository::at(root).is_none() => {
                self.reconnect(project)?;
            }
            _ => {}
        }
        ensure!(self.is_there(project), self.gone());
        fs::create_dir_all(root.join(&self.subfolder))?;
        let mut own = project.work_tree_at(root);
        own.cwd = root.join(&self.subfolder).canonicalize()?;
        Ok(own)
    }

    pub fn is_there(&self, project: &Project) -> bool {
        let common = |repository: &Repository| repository.common.clone();
        Repository::at(&self.root).as_ref().map(common) == project.repository.as_ref().map(common)
    }

    pub fn gone(&self) -> String {
        let Self { name, root, .. } = self;
        format!(
            "the work tree of the task {name} has gone from {}; any commits are on the branch crab/{name}, and dropping the task clears the rest away",
            root.display()
        )
    }

    /// Returns the work tree that the task started from.
    pub fn receiver(&self, project: &Project) -> Result<Project> {
        let mut trees = [project.clone()].into_iter().chain(project.work_trees());
        let found = trees.find(|tree| tree.work_tree == self.from);
        found.with_context(|| {
            format!("the work tree that the task {} started from has gone", self.name)
        })
    }

    /// Fills the task's folder with the other tree as it is now, and with the ignored files that
    /// `copy` names. Returns what the user should know of that.
    pub fn check_out(&self, own: &Project, copy: &[String]) -> Result<Vec<String>> {
        let only_one = File::open(&self.root)?;
        only_one.lock().ok();
        if self.stage(own) != Some(Stage::Added) {
            return Ok(Vec::new());
        }
        let (from, git) = (git_of(&self.receiver(own)?)?, git_of(own)?);
        let (tree, left_out) = from.snapshot()?;
        let mut warnings =
            Vec::from_iter(left_out.map(|why| format!("some files are not in the task: {why}")));
        git.run(&["update-ref", &self.base_ref(), &tree])?;
        // An earlier try may have been killed while it held the index.
        own.repository.iter().for_each(|it| drop(fs::remove_file(it.own.join("index.lock"))));
        git.run(&["read-tree", "--reset", "-u", &tree])?;
        // What was uncommitted in the user's tree is uncommitted here too.
        if git.run(&["rev-parse", "HEAD^{tree}"])? != tree {
            git.run(&["read-tree", "--reset", "HEAD"])?;
        }
        for pattern in copy {
            let copied = copy_ignored(&from, pattern, &self.root);
            warnings.extend(
                copied.err().map(|error| format!("[worktree] copy = `{pattern}`: {error:#}")),
            );
        }
        if self.root.join(".gitmodules").exists() {
            warnings.push("submodules start out empty in a task; `git submodule update --init` in [worktree] setup fills them".into());
        }
        fs::create_dir_all(&own.cwd)?;
        self.store(Stage::CheckedOut, own).map(|()| warnings)
    }

    pub fn store(&self, stage: Stage, project: &Project) -> Result<()> {
        write_private(
            &file_of(&self.name, project),
            &serde_json::to_vec(&Stored { task: self.clone(), stage })?,
        )
    }

    /// Says what dropping the task would lose, if anything. `copy` names the ignored files that it was given.
    pub fn unlanded(&self, project: &Project, copy: &[String]) -> Result<Option<String>> {
        let has_commits_beyond = |git: Git, other: &str| {
            git.run(&["rev-list", "-1", &self.branch_ref(), &format!("^{other}")])
                .is_ok_and(|it| !it.is_empty())
        };
        if self
            .stage(project)
            .with_context(|| format!("the task {} has been dropped", self.name))?
            < Stage::CheckedOut
        {
            return Ok(None);
        }
        let Ok(own) = self.project(project) else {
            let is_left = self.root.exists() || has_commits_beyond(git_of(project)?, &self.commit);
            return Ok(is_left.then(|| "files or commits that crab can no longer compare".into()));
        };
        let Ok(receiver) = self.receiver(project) else {
            return Ok(Some("nowhere left to land".into()));
        };
        let review = Landing::of(self, &receiver)?.review;
        let readied = file_of(&self.name, project).metadata()?.modified()?;
        let is_edited = |path: &PathBuf| {
            let is_newer = self
                .root
                .join(path)
                .metadata()
                .and_then(|it| it.modified())
                .is_ok_and(|it| it >= readied);
            is_newer
                && fs::read(self.root.join(path)).ok() != fs::read(receiver.root.join(path)).ok()
        };
        let git = git_of(&own)?;
        let edited = copy
            .iter()
            .flat_map(|pattern| ignored_files(&git, pattern).unwrap_or_default())
            .find(is_edited);
        Ok(match review.files.len() {
            0 if let Some(remark) = review.remarks.first() => {
                Some(format!("work that cannot be landed ({remark})"))
            }
            0 if let Some(path) = edited => Some(format!(
                "changes to {}, which git ignores, so they cannot be landed",
                path.display()
            )),
            0 => has_commits_beyond(git_of(&own)?, "HEAD")
                .then(|| "commits that are not checked out".into()),
            files => Some(format!("unlanded changes in {}", plural(files as u64, "file"))),
        })
    }

    /// Removes the work tree and the branch. The task's own file goes last, so a kill leaves it to be dropped again.
    pub fn remove(&self, project: &Project) -> Result<()> {
        ensure!(self.stage(project).is_some(), "the task {} has been dropped", self.name);
        let git = git_of(&project.work_tree_at(&project.main_root))?;
        self.remove_folder(&git, project)?;
        if git.run(&["rev-parse", "--verify", &self.branch_ref()]).is_ok() {
            git.run(&["branch", "-D", &format!("crab/{}", self.name)])?;
        }
        git.run(&["update-ref", "-d", &self.base_ref()])?;
        // This succeeds only once the project's last task has gone.
        self.root.parent().map(fs::remove_dir);
        Ok(fs::remove_file(file_of(&self.name, project))?)
    }

    fn add(&self, project: &Project) -> Result<()> {
        let (git, branch) = (git_of(project)?, format!("crab/{}", self.name));
        self.remove_folder(&git, project)?;
        let add = ["worktree", "add", "--quiet", "--no-checkout", "--no-track", "-B", &branch]
            .map(OsStr::new);
        git.run(&[&add[..], &[self.root.as_ref(), self.commit.as_ref()]].concat())?;
        self.mark_work_tree(&self.root)?;
        self.store(Stage::Added, project)
    }

    /// git loses track of its work trees when the repository is moved, and a fresh clone has never
    /// heard of them. No file of the task's is touched.
    fn reconnect(&self, project: &Project) -> Result<()> {
        let git = git_of(project)?;
        let repair = [OsStr::new("worktree"), "repair".as_ref(), self.root.as_ref()];
        if git.run(&repair).is_ok() && self.is_there(project) {
            return Ok(());
        }
        let has = |name: &str| git.run(&["rev-parse", "--verify", name]).is_ok();
        ensure!(
            has(&format!("{}^{{commit}}", self.commit)),
            "the task {} started from the commit {}, which this clone lacks; its files are in {}",
            self.name,
            self.commit,
            self.root.display()
        );
        for (name, start) in [(self.branch_ref(), ""), (self.base_ref(), "^{tree}")] {
            if !has(&name) {
                git.run(&["update-ref", &name, &format!("{}{start}", self.commit)])?;
            }
        }
        // git adds only an empty folder, so that is added and its link is then given to the real one.
        let scratch = private_scratch()?;
        let stand_in = scratch.path().join(&self.name);
        let branch = format!("crab/{}", self.name);
        let add = ["worktree", "add", "--quiet", "--no-checkout", "--force"].map(OsStr::new);
        git.run(&[&add[..], &[stand_in.as_ref(), branch.as_ref()]].concat())?;
        self.mark_work_tree(&stand_in)?;
        let added = Repository::at(&stand_in).context("git did not add the work tree")?;
        Git::of(&added).run(&["read-tree", "HEAD"])?;
        fs::write(added.own.join("gitdir"), self.root.join(".git").as_os_str().as_bytes())?;
        let link = [b"gitdir: ", added.own.as_os_str().as_bytes(), b"\n"].concat();
        Ok(fs::write(self.root.join(".git"), link)?)
    }

    fn mark_work_tree(&self, root: &Path) -> Result<()> {
        let repository = Repository::at(root).context("git did not add the work tree")?;
        Ok(WorkTree::mark(&repository, &self.tree_id)?)
    }

    /// A copy of the repository has the task's file too, but the folder is still the original's.
    fn remove_folder(&self, git: &Git, project: &Project) -> Result<()> {
        if self.root.exists() && (self.is_there(project) || Repository::at(&self.root).is_none()) {
            fs::remove_dir_all(&self.root)
                .with_context(|| format!("cannot remove {}", self.root.display()))?;
        }
        // This fails if git does not know the work tree, and there is then nothing to forget.
        let forget = ["worktree", "remove", "--force", "--force"].map(OsStr::new);
        git.run(&[&forget[..], &[self.root.as_ref()]].concat()).ok();
        Ok(())
    }

    fn branch_ref(&self) -> String {
        format!("refs/heads/crab/{}", self.name)
    }

    /// This ref names the tree from which the task's changes are counted, and keeps git from pruning it.
    fn base_ref(&self) -> String {
        format!("refs/crab-base/{}", self.name)
    }
}

fn git_of(project: &Project) -> Result<Git> {
    project.repository.as_ref().map(Git::of).context("git's folder has gone")
}

fn file_of(name: &str, project: &Project) -> PathBuf {
    Task::folder_of(&project.site, &project.store).join(format!("{name}.json"))
}

fn load(name: &str, project: &Project) -> Option<Stored> {
    read(&file_of(&check_name(name).ok()?, project))
}

fn read(file: &Path) -> Option<Stored> {
    serde_json::from_slice(&fs::read(file).ok()?).ok()
}

fn ignored_files(git: &Git, pattern: &str) -> Result<Vec<PathBuf>> {
    let listed = git.feed(
        &["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--", pattern],
        b"",
    )?;
    let paths = paths_in(&listed).into_iter();
    Ok(paths
        .filter(|path| {
            path.file_name().is_some() && !path.starts_with(super::crab_folder::CRAB_FOLDER)
        })
        .collect())
}

fn copy_ignored(from: &Git, pattern: &str, to: &Path) -> Result<()> {
    let paths = ignored_files(from, pattern)?;
    ensure!(!paths.is_empty() || to.join(pattern).exists(), "no ignored file matches it");
    for path in &paths {
        let (source, copy) = (from.work_tree().join(path), to.join(path));
        let copy_one = || -> io::Result<()> {
            fs::create_dir_all(copy.parent().unwrap_or(to))?;
            fs::remove_file(&copy).ok();
            match source.read_link() {
                Ok(target) => symlink(target, &copy),
                Err(_) => fs::copy(&source, &copy).map(drop),
            }
        };
        copy_one().with_context(|| format!("cannot copy {}", path.display()))?;
    }
    Ok(())
}
