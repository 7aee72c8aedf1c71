//! Finds the files in which people keep secrets, in a work tree and at home, and reads them as they
//! change.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use super::Project;
use super::git::{Repository, paths_in};
use super::walk::{Folder, is_ignored, is_tracked};
use crate::secrets::{FileKind, Secrets, TrackedFile, TrackedFiles};
use crate::sys::{self, lock};

const AT_HOME: [&str; 16] = [
    ".aws/credentials",
    ".cargo/credentials.toml",
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".config/gcloud/application_default_credentials.json",
    ".config/gh/hosts.yml",
    ".docker/config.json",
    ".git-credentials",
    ".kube/config",
    ".m2/settings.xml",
    ".my.cnf",
    ".netrc",
    ".npmrc",
    ".pgpass",
    ".pypirc",
    ".vault-token",
];
const SECRET_NAMES: [&str; 10] = [
    ".envrc",
    ".flaskenv",
    ".dev.vars",
    ".netrc",
    "_netrc",
    ".npmrc",
    ".pypirc",
    ".my.cnf",
    ".s3cfg",
    ".yarnrc.yml",
];
const SECRET_ENDINGS: [&str; 5] = ["env", "pem", "key", "p8", "tfvars"];
const SECRET_WORDS: [&str; 6] = ["secret", "credential", "password", "token", "id_rsa", "id_e"];
const SETTINGS_ENDINGS: [&str; 10] =
    ["json", "yml", "yaml", "toml", "ini", "cfg", "conf", "properties", "xml", "tfstate"];
const SETTINGS_WORDS: [&str; 4] = ["config", "settings", "account", "compose"];
/// An ignored folder is looked into this far, unless it is one of those that tools fill.
const DEEPEST_IN_IGNORED: usize = 2;
/// In an ignored folder, more files than this are data if their names differ only in numbers, or
/// if they have one ending. Only its name can then say that one of them has settings.
const MOST_NUMBERED_SETTINGS: usize = 100;
const MOST_SETTINGS_OF_ONE_ENDING: usize = 2_000;
const FILLED_BY_TOOLS: [&str; 9] =
    [".git", "node_modules", "__pycache__", ".cache", "target", "dist", "build", "vendor", ".next"];
const SIGNS_OF_TOOLS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];
/// A home folder taken for a project has no end. Past this, only files that a call names are read.
const MOST_FOLDERS: usize = 20_000;
const LARGEST_SETTINGS: u64 = 256_000;
const LARGEST_TRACKED: u64 = 4_000_000;
/// A file system's clock moves in steps, so something this new may change again and keep its time.
const SETTLING_TIME: Duration = Duration::from_millis(20);

/// Clones share what has been read.
#[derive(Clone)]
pub struct SecretFiles(Arc<Tree>);

struct Tree {
    project: Project,
    listings: Mutex<Listings>,
    /// These have been read for their secrets, and so vouch for nothing even if git is then given
    /// them.
    read: Mutex<HashMap<PathBuf, Option<Stamp>>>,
    tracked: Mutex<HashMap<PathBuf, Stamp>>,
}

#[derive(Default)]
struct Listings {
    is_shared: bool,
    by_folder: HashMap<PathBuf, Listing>,
}

struct Listing {
    stamp: Option<Stamp>,
    /// Each has its depth within an ignored folder.
    folders: Vec<(PathBuf, usize)>,
    files: Vec<(PathBuf, FileKind)>,
}

#[derive(Clone, Copy, PartialEq)]
struct Stamp([i64; 4]);

impl SecretFiles {
    pub fn new(project: &Project) -> Self {
        Self(Arc::new(Tree {
            project: project.clone(),
            listings: Mutex::default(),
            read: Mutex::default(),
            tracked: Mutex::default(),
        }))
    }

    /// Teaches `secrets` whatever is new. After the first time, this costs a look at each folder's
    /// time.
    pub fn read_all(&self, secrets: &Secrets) {
        let mut listings = lock(&self.0.listings);
        if !std::mem::replace(&mut listings.is_shared, true) {
            secrets.add_tracked(self.0.clone());
        }
        secrets.note_that_files_may_have_changed();
        let mut waiting = VecDeque::from([(self.0.project.root.clone(), 0)]);
        let mut top = None;
        for _ in 0..MOST_FOLDERS {
            let Some((path, depth)) = waiting.pop_front() else { break };
            let stamp = Stamp::of(&path);
            if stamp.is_none() || listings.by_folder.get(&path).is_none_or(|it| it.stamp != stamp) {
                let top = top.get_or_insert_with(|| Folder::top(&self.0.project.root));
                listings.by_folder.insert(path.clone(), list(&top.descend(&path), depth, stamp));
            }
            let listing = &listings.by_folder[&path];
            for (file, kind) in &listing.files {
                self.read_file(file, *kind, secrets);
            }
            waiting.extend(listing.folders.iter().cloned());
        }
        if let Some(home) = self.0.project.home().user_folder() {
            for path in AT_HOME.map(|name| home.join(name)) {
                self.read_file(&path, kind_of(&path, true).unwrap_or(FileKind::Settings), secrets);
            }
        }
    }

    /// Looks at all of a file of which a call may show a part, since one line of a key has no
    /// shape.
    pub fn look_at(&self, path: &Path, secrets: &Secrets) {
        let is_own = path.starts_with(&self.0.project.root);
        // Most words of a command line are no file.
        if !path.is_file() || (is_own && is_tracked(path)) {
            return;
        }
        if let Some(kind) = kind_of(path, !is_own || is_ignored(&self.0.project, path)) {
            self.read_file(path, kind, secrets);
        } else if let Some(bytes) = read_up_to(path, LARGEST_SETTINGS) {
            secrets.count_in(&bytes);
        }
    }

    /// The same, for what an editor holds of a file, which may not have been saved.
    pub fn look_at_buffer(&self, path: &Path, text: &str, secrets: &Secrets) {
        self.look_at(path, secrets);
        if let Some(kind) = kind_of(path, false).filter(|_| !is_tracked(path)) {
            secrets.learn_file(text.as_bytes(), kind);
        }
    }

    fn read_file(&self, path: &Path, kind: FileKind, secrets: &Secrets) {
        let Ok(file) = path.metadata() else { return };
        let stamp = Stamp::from(&file);
        if stamp.is_some() && lock(&self.0.read).get(path) == Some(&stamp) {
            return;
        }
        if let Some(bytes) = read_up_to(path, LARGEST_SETTINGS) {
            lock(&self.0.read).insert(path.into(), stamp);
            secrets.learn_file(&bytes, kind);
        }
    }
}

impl TrackedFiles for Tree {
    fn read(&self, again: bool, take: &mut dyn FnMut(TrackedFile)) {
        let Some(repository) = Repository::at(&self.project.root) else { return };
        let listed = repository.ask(&["ls-files", "-z", "--recurse-submodules"]);
        let with_secrets: HashSet<PathBuf> = lock(&self.read).keys().cloned().collect();
        let mut stamps = lock(&self.tracked);
        if again {
            stamps.clear();
        }
        for name in paths_in(&listed.unwrap_or_default()) {
            let path = self.project.root.join(&name);
            let stamp = Stamp::of(&path);
            let is_unchanged = stamp.is_some() && stamps.get(&path) == stamp.as_ref();
            // A tracked link may lead to a file that is not tracked.
            if is_unchanged || with_secrets.contains(&path) || path.is_symlink() {
                continue;
            }
            if let Some(bytes) = read_up_to(&path, LARGEST_TRACKED) {
                let in_index = format!(":0:{}", name.display());
                let in_git =
                    || repository.ask(&["cat-file", "blob", &in_index]).unwrap_or_default();
                take(TrackedFile { on_disk: &bytes, in_git: &in_git });
            }
            stamps.extend(stamp.map(|stamp| (path, stamp)));
        }
    }
}

impl Stamp {
    /// Returns `None` if there is no such file, or its time cannot be relied on yet.
    fn of(path: &Path) -> Option<Self> {
        Self::from(&path.metadata().ok()?)
    }

    fn from(file: &Metadata) -> Option<Self> {
        let changed =
            Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec().try_into().ok()?);
        let is_settled = SystemTime::UNIX_EPOCH + changed + SETTLING_TIME < SystemTime::now();
        is_settled
            .then(|| Self([file.ino() as i64, file.size() as i64, file.ctime(), file.ctime_nsec()]))
    }
}

/// How many files of one folder have like names.
#[derive(Default)]
struct Series {
    by_stem: HashMap<String, usize>,
    by_ending: HashMap<OsString, usize>,
}

impl Series {
    fn count(&mut self, file: &Path) {
        *self.by_stem.entry(without_numbers(file)).or_default() += 1;
        *self.by_ending.entry(file.extension().unwrap_or_default().into()).or_default() += 1;
    }

    fn is_data(&self, file: &Path) -> bool {
        let Some(&of_ending) = self.by_ending.get(file.extension().unwrap_or_default()) else {
            return false;
        };
        of_ending > MOST_SETTINGS_OF_ONE_ENDING
            || self.by_stem.get(&without_numbers(file)) > Some(&MOST_NUMBERED_SETTINGS)
    }
}

/// Returns the words of a file's name that have no digit, and so leaves out counts, dates and
/// hashes.
fn without_numbers(file: &Path) -> String {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let words = name.split(|letter: char| !letter.is_alphanumeric());
    words.filter(|word| !word.contains(char::is_numeric)).collect()
}

/// `depth` is how far the folder lies within an ignored one.
fn list(folder: &Folder, depth: usize, stamp: Option<Stamp>) -> Listing {
    let mut listing = Listing { stamp, folders: Vec::new(), files: Vec::new() };
    let entries = folder.entries().unwrap_or_default();
    if entries.iter().any(|entry| SIGNS_OF_TOOLS.iter().any(|sign| entry.name == *sign)) {
        return listing;
    }
    let mut series = Series::default();
    if depth > 0 && entries.len() > MOST_NUMBERED_SETTINGS {
        for entry in &entries {
            series.count(&entry.path);
        }
    }
    for entry in entries {
        let is_private = entry.is_ignored && !series.is_data(&entry.path);
        if entry.kind.is_dir() {
            let depth = if entry.is_ignored { depth + 1 } else { 0 };
            let is_tools = FILLED_BY_TOOLS.iter().any(|name| entry.name == *name);
            if depth <= DEEPEST_IN_IGNORED && (!is_tools || folder.tracks(&entry.path)) {
                listing.folders.push((entry.path, depth));
            }
        } else if let Some(kind) = kind_of(&entry.path, is_private)
            && (entry.kind.is_symlink() || !folder.tracks(&entry.path))
        {
            listing.files.push((entry.path, kind));
        }
    }
    listing
}

/// `is_private` says that the user has kept the file out of the project, so any settings in it
/// count.
pub fn kind_of(path: &Path, is_private: bool) -> Option<FileKind> {
    let lowercase =
        |part: Option<&OsStr>| part.unwrap_or_default().to_string_lossy().to_lowercase();
    let name = lowercase(path.file_name());
    let ending = lowercase(path.extension());
    let folder = lowercase(path.parent().and_then(Path::file_name));
    let has_any = |words: &[&str]| words.iter().any(|word| name.contains(word));
    let is_settings = SETTINGS_ENDINGS.contains(&&*ending);
    let is_plain = ending.is_empty() || ending == "txt";

    if name == ".pgpass" {
        Some(FileKind::PostgresPasswords)
    } else if name.starts_with(".env")
        || SECRET_NAMES.contains(&&*name)
        || SECRET_ENDINGS.contains(&&*ending)
        || (has_any(&SECRET_WORDS) && !name.contains("tokeniz") && (is_settings || is_plain))
        || (folder.trim_start_matches('.').starts_with("secret") && (is_settings || is_plain))
    {
        Some(FileKind::Secrets)
    } else if has_any(&SETTINGS_WORDS) || has_any(&SECRET_WORDS) {
        (is_settings || is_private).then_some(FileKind::Settings)
    } else {
        (is_settings && is_private && !name.contains("lock")).then_some(FileKind::Settings)
    }
}

/// The kernel's own files have no size, and reading one can wait for ever.
fn read_up_to(path: &Path, most_bytes: u64) -> Option<Vec<u8>> {
    path.metadata().ok().filter(|file| (1..=most_bytes).contains(&file.len()))?;
    sys::read(path).ok()?
}
