//! What a repository adds to its ignore files: its tracked paths, its excludes and its settings.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use bstr::ByteSlice;
use gix_ignore::Search;
use gix_ignore::glob::pattern::Case;

use crate::project::git::Repository;
use crate::sys;

/// By work tree. Asking git takes milliseconds, which every search and command would pay.
static KNOWN: Mutex<BTreeMap<PathBuf, Arc<GitView>>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
pub struct GitView {
    pub is_repository: bool,
    pub excludes: Search,
    pub fingerprint: u64,
    ignores_case: bool,
    /// The tracked paths in git's order, each ended by a NUL, and where each starts.
    tracked: Vec<u8>,
    starts: Vec<usize>,
    /// The files that all this was read from, each with its state at the time.
    sources: Vec<(PathBuf, Option<[i64; 4]>)>,
}

impl GitView {
    pub fn of(repository: &Repository) -> Arc<Self> {
        let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        let cached = known().get(&repository.work_tree).cloned();
        cached.filter(|view| view.is_current()).unwrap_or_else(|| {
            let view = Arc::new(Self::read(repository));
            known().insert(repository.work_tree.clone(), view.clone());
            view
        })
    }

    pub fn case(&self) -> Case {
        if self.ignores_case { Case::Fold } else { Case::Sensitive }
    }

    /// Whether git tracks the path, or anything below it.
    pub fn tracks(&self, path: &[u8]) -> bool {
        [b'\0', b'/'].into_iter().any(|next| {
            let wanted = [path, &[next]].concat();
            let at = self.starts.partition_point(|&start| self.tracked[start..] < wanted[..]);
            self.starts.get(at).is_some_and(|&start| self.tracked[start..].starts_with(&wanted))
        })
    }

    fn is_current(&self) -> bool {
        self.sources.iter().all(|(path, state)| state_of(path) == *state)
    }

    fn read(repository: &Repository) -> Self {
        let home = env::home_dir().unwrap_or_default();
        let settings_home = env::var_os("XDG_CONFIG_HOME").filter(|folder| !folder.is_empty());
        let settings_home = settings_home.map_or(home.join(".config"), PathBuf::from);
        let with_state = |path: PathBuf| (path.clone(), state_of(&path));
        let mut sources = Vec::from(
            [
                repository.own.join("index"),
                repository.common.join("config"),
                home.join(".gitconfig"),
                settings_home.join("git/config"),
            ]
            .map(with_state),
        );
        let setting = |kind, name| repository.ask(&["config", kind, "--get", name]);
        let global = setting("--path", "core.excludesFile").map_or_else(
            || settings_home.join("git/ignore"),
            |path| repository.work_tree.join(OsStr::from_bytes(path.trim_ascii_end())),
        );
        let ignores_case =
            setting("--bool", "core.ignoreCase").is_some_and(|is| is.starts_with(b"t"));
        let tracked = repository.ask(&["ls-files", "-z"]).unwrap_or_default();
        let mut excludes = Search::default();
        let mut hasher = DefaultHasher::new();
        for file in [global, repository.common.join("info/exclude")] {
            sources.push(with_state(file.clone()));
            let bytes = sys::read(&file).ok().flatten().unwrap_or_default();
            excludes.add_patterns_buffer(&bytes, file, None, Default::default()).ok();
            bytes.hash(&mut hasher);
        }
        (ignores_case, &tracked).hash(&mut hasher);
        let ends = tracked.find_iter("\0").map(|end| end + 1);
        let starts = [0].into_iter().chain(ends).filter(|&start| start < tracked.len()).collect();
        let fingerprint = hasher.finish();
        Self { is_repository: true, excludes, fingerprint, ignores_case, tracked, starts, sources }
    }
}

fn state_of(path: &Path) -> Option<[i64; 4]> {
    let file = path.metadata().ok()?;
    Some([file.ino() as i64, file.size() as i64, file.ctime(), file.ctime_nsec()])
}
