//! Notices when files change on disk.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

/// An editor's save is several events, with the file missing in between.
const SETTLING_TIME: Duration = Duration::from_millis(60);

#[derive(Default)]
struct Flag {
    raised: AtomicBool,
    wake: Notify,
}

pub struct FileWatch {
    flag: Arc<Flag>,
    _watcher: RecommendedWatcher,
}

impl FileWatch {
    /// Watches the files' folders, because a watch on a file dies when a save replaces it. The name
    /// `*` stands for everything in its folder.
    pub fn new(files: &[PathBuf]) -> notify::Result<Self> {
        let real = files.iter().filter_map(|file| file.canonicalize().ok());
        Self::of_real_paths(files.iter().cloned().chain(real).collect())
    }

    /// The same, for paths whose links have been followed.
    pub fn of_real_paths(watched: HashSet<PathBuf>) -> notify::Result<Self> {
        let folders: HashSet<&Path> = watched.iter().filter_map(|file| file.parent()).collect();
        let folders: Vec<PathBuf> = folders.into_iter().map(PathBuf::from).collect();
        let is_watched = move |path: &Path| {
            watched.contains(path) || watched.contains(&path.with_file_name("*"))
        };
        Self::start(&folders, is_watched)
    }

    /// Watches one file and not its folder, so that nothing else in there wakes the process.
    pub fn of_only(file: &Path) -> notify::Result<Self> {
        Self::start(&[file.into()], |_| true)
    }

    fn start(
        places: &[PathBuf],
        is_watched: impl Fn(&Path) -> bool + Send + 'static,
    ) -> notify::Result<Self> {
        let flag = Arc::new(Flag::default());
        let raised = flag.clone();
        let on_event = move |event: notify::Result<notify::Event>| {
            if event.is_ok_and(|event| event.paths.iter().any(|path| is_watched(path))) {
                raised.raised.store(true, Ordering::SeqCst);
                raised.wake.notify_one();
            }
        };
        let changes_only = notify::Config::default().with_event_kinds(EventKindMask::CORE);
        let mut watcher = RecommendedWatcher::new(on_event, changes_only)?;
        for place in places.iter().filter(|place| place.exists()) {
            watcher.watch(place, RecursiveMode::NonRecursive)?;
        }
        Ok(Self { flag, _watcher: watcher })
    }

    /// Says whether anything has changed since this was last asked.
    pub fn take_change(&self) -> bool {
        self.flag.raised.swap(false, Ordering::SeqCst)
    }

    /// Waits as [`Self::changed`] does, or for ever if there is no watch.
    pub async fn change_in(watch: Option<&Self>) {
        match watch {
            Some(watch) => watch.changed().await,
            None => std::future::pending().await,
        }
    }

    /// Waits for a change to settle. Cancelling it loses nothing.
    pub async fn changed(&self) {
        while !self.flag.raised.load(Ordering::SeqCst) {
            self.flag.wake.notified().await;
        }
        tokio::time::sleep(SETTLING_TIME).await;
    }
}
