//! A task: a git work tree and a branch of their own, which start as a copy of the user's tree.

mod base;
mod branch;
mod change;
mod dropping;
mod earlier;
mod history;
mod inner_repository;
mod landing;
mod leftovers;
mod listing;
mod name;
mod presence;
mod settings;
mod start;
mod taking_back;
mod updating;
mod upgrade;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::Stat;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Project;
use super::git::{Git, Repository};
use super::site::Site;
use super::stamp;
use super::store::{Part, Store};
use super::work_tree::WorkTree;
use crate::config::Home;
use crate::sys::{self, create_private_folder, private_scratch, write_private};
use crate::text::sha256;
use base::Base;
pub use branch::WholeChange;
pub use dropping::{DropCheck, Dropped};
pub use landing::{Landed, Landing};
pub use name::{check_name, name_for};
pub use settings::TaskSettings;
use start::Start;
pub use updating::{Update, conflicts_in};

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
    /// Its branch is `crab-NAME`, since git allows no `crab/NAME` beside a branch named `crab`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_flat_branch: bool,
}

/// How far a task's start has got. Each stage can be run again after a kill.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Named,
    /// git knows the work tree, which has no files yet.
    Added,
    CheckedOut,
    /// The setup command has run too, and the base is taken.
    Ready,
    /// It is out of use, and only its remains have yet to be removed.
    Dropped,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    task: Task,
    stage: Stage,
}

impl Task {
    /// Starts a task under this name or, if that is taken, under the name and a number. Its folder
    /// is empty until it is checked out.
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
            "a task's folder must be outside the project, and {} is inside; \
             set CRAB_HOME to a folder elsewhere",
            home.folder().display()
        );
        from.prepare_store()?;
        Self::finish_drops(from);
        let _only_starter = from.store.lock()?;
        let has_branch =
            |name: &str| git.run(&["show-ref", "--verify", &format!("refs/heads/{name}")]).is_ok();
        let has_flat_branch = has_branch("crab");
        let is_free = |name: &String| {
            !file_of(name, from).exists()
                && !folder.join(name).exists()
                && !has_branch(&branch_of(name, has_flat_branch))
        };
        let mut names =
            [name.into()].into_iter().chain((2..).map(|number| format!("{name}-{number}")));
        let name = names.find(is_free).unwrap_or_default();
        let root = folder.join(&name);
        let subfolder = from.cwd.strip_prefix(&from.root)?.into();
        let id = Uuid::now_v7();
        let task = Self {
            id,
            tree_id: sha256(id)[..12].into(),
            name,
            root,
            subfolder,
            from: from.work_tree.clone(),
            commit,
            has_flat_branch,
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
                "the branch {}, or the folder {}, is there already and is no task's; \
                 pick another name",
                branch_of(name, task.has_flat_branch),
                task.root.with_file_name(name).display()
            );
        }
        Ok(task)
    }

    pub fn find(name: &str, project: &Project) -> Option<Self> {
        load(name, project).filter(Stored::is_in_use).map(|stored| stored.task)
    }

    /// Returns the repository's tasks that have not been dropped, in order of name.
    pub fn all(project: &Project) -> Vec<Self> {
        Self::all_at(&project.site, &project.store)
    }

    pub fn all_at(site: &Site, store: &Store) -> Vec<Self> {
        let in_use = stored_at(site, store).into_iter().filter(Stored::is_in_use);
        let mut tasks: Vec<Self> = in_use.map(|stored| stored.task).collect();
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
        let stored = load(&self.name, project).filter(Stored::is_in_use)?;
        (stored.task == *self).then_some(stored.stage)
    }

    /// Returns the task's own work tree. If that cannot be had, no other is ever used in its place.
    pub fn project(&self, project: &Project) -> Result<Project> {
        let Self { name, root, .. } = self;
        match self.stage(project) {
            None => bail!(
                "the task {name} has been dropped, or is another copy's; \
                 fork its session to go on without it"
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
            "the work tree of the task {name} has gone from {}; \
             any commits are on the branch {}, and dropping the task clears the rest away",
            root.display(),
            self.branch()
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
        let receiver = self.receiver(own)?;
        let repositories = receiver.repository.as_ref().zip(own.repository.as_ref());
        let (from, to) = repositories.context("git's folder has gone")?;
        let warnings = Start { from, to }.fill(copy)?;
        fs::create_dir_all(&own.cwd)?;
        self.store(Stage::CheckedOut, own).map(|()| warnings)
    }

    /// Takes the base, once the setup command has run.
    pub fn get_ready(&self, own: &Project) -> Result<()> {
        let only_one = File::open(&self.root)?;
        only_one.lock().ok();
        if self.stage(own) != Some(Stage::CheckedOut) {
            return Ok(());
        }
        let git = git_of(own)?;
        let checked_out_at = file_of(&self.name, own).metadata()?.modified()?;
        let receiver = self.receiver(own).map_or(own.root.clone(), |it| it.root);
        let is_set_up = |name: &Path, stat: &Stat| {
            stamp::may_have_changed_since(stat, checked_out_at)
                && !change::are_alike(&self.root.join(name), &receiver.join(name)).unwrap_or(false)
        };
        std::thread::scope(|scope| {
            // Otherwise every `git status` would read all the files. A filter that fails only
            // leaves it at that.
            scope.spawn(|| git.output(&["update-index", "-q", "--refresh"], b""));
            Base::take(&self.root, &self.base_file(own), is_set_up)
        })?;
        self.store(Stage::Ready, own)
    }

    fn base(&self, own: &Project) -> Result<Base> {
        let file = self.base_file(own);
        ensure!(
            self.stage(own) == Some(Stage::Ready),
            "the task {} has not started yet",
            self.name
        );
        if !file.exists()
            && self.tree_id.is_empty()
            && let Some(repository) = &own.repository
        {
            let git = Git::of(repository);
            // A fresh clone has only the commit.
            let tree =
                git.tree_of(Some(&self.base_ref())).or_else(|_| git.tree_of(Some(&self.commit)))?;
            let ready_at = file_of(&self.name, own).metadata()?.modified()?;
            upgrade::base_from_git(repository, &tree, ready_at, &file)?;
            git.run(&["update-ref", "-d", &self.base_ref()])?;
        }
        Base::open(&file)
    }

    fn store(&self, stage: Stage, project: &Project) -> Result<()> {
        write_private(
            &file_of(&self.name, project),
            &serde_json::to_vec(&Stored { task: self.clone(), stage })?,
        )
    }

    /// Takes the task out of use in one step, and then removes its work tree and its branch.
    pub fn remove(&self, project: &Project) -> Result<()> {
        ensure!(self.stage(project).is_some(), "the task {} has been dropped", self.name);
        self.store(Stage::Dropped, project)?;
        self.clear_away(project)
    }

    /// Finishes every drop that was cut short, and returns what to say of each.
    pub fn finish_drops(project: &Project) -> Vec<Dropped> {
        let mut dropped = stored_at(&project.site, &project.store);
        dropped.retain(|it| !it.is_in_use() && it.task.clear_away(project).is_ok());
        dropped.iter().map(|stored| stored.task.dropped(project)).collect()
    }

    /// The task's own file goes last, so that this is done again after a kill.
    fn clear_away(&self, project: &Project) -> Result<()> {
        let git = git_of(&project.work_tree_at(&project.main_root))?;
        self.remove_folder(&git, project)?;
        if git.run(&["rev-parse", "--verify", &self.branch_ref()]).is_ok() {
            git.run(&["branch", "-D", &self.branch()])?;
        }
        git.run(&["update-ref", "-d", &self.base_ref()])?;
        // This succeeds only once the project's last task has gone.
        self.root.parent().map(fs::remove_dir);
        let base = self.base_file(project);
        let settings = self.settings_file(project);
        for file in [settings, base.with_extension("draft"), base, file_of(&self.name, project)] {
            sys::remove_all(&file)?;
        }
        Ok(())
    }

    fn add(&self, project: &Project) -> Result<()> {
        let git = git_of(project)?;
        let branch = self.branch();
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
        if !has(&self.branch_ref()) {
            git.run(&["update-ref", &self.branch_ref(), &self.commit])?;
        }
        // git adds only an empty folder, so that is added and its link is then given to the real
        // one.
        let scratch = private_scratch()?;
        let stand_in = scratch.path().join(&self.name);
        let branch = self.branch();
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
        let failure = || format!("cannot remove {}", self.root.display());
        if self.root.exists() && (self.is_there(project) || Repository::at(&self.root).is_none()) {
            sys::remove_all(&self.remains())
                .and_then(|()| fs::rename(&self.root, self.remains()))
                .with_context(failure)?;
        }
        sys::remove_all(&self.remains()).with_context(failure)?;
        // This fails if git does not know the work tree, and there is then nothing to forget.
        let forget = ["worktree", "remove", "--force", "--force"].map(OsStr::new);
        git.run(&[&forget[..], &[self.root.as_ref()]].concat()).ok();
        Ok(())
    }

    /// Its folder gets this name before anything in it is removed, so that none is ever seen half
    /// empty.
    fn remains(&self) -> PathBuf {
        self.root.with_file_name(format!(".dropped-{}", self.id))
    }

    fn branch(&self) -> String {
        branch_of(&self.name, self.has_flat_branch)
    }

    fn branch_ref(&self) -> String {
        format!("refs/heads/{}", self.branch())
    }

    fn base_file(&self, project: &Project) -> PathBuf {
        Self::folder_of(&project.site, &project.store).join(format!("{}.sqlite", self.id))
    }

    /// Format 2 kept the base under this ref.
    fn base_ref(&self) -> String {
        format!("refs/crab-base/{}", self.name)
    }
}

impl Stored {
    fn is_in_use(&self) -> bool {
        self.stage != Stage::Dropped
    }
}

fn branch_of(name: &str, is_flat: bool) -> String {
    format!("crab{}{name}", if is_flat { '-' } else { '/' })
}

fn stored_at(site: &Site, store: &Store) -> Vec<Stored> {
    let files = fs::read_dir(Task::folder_of(site, store)).into_iter().flatten().flatten();
    let files = files.filter(|file| file.path().extension().is_some_and(|it| it == "json"));
    files.filter_map(|file| read(&file.path())).collect()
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
