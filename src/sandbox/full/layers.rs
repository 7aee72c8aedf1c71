//! The project's own layers over the user's package caches. What a command puts in a cache stays in
//! the store, so it never runs in the user's own shell.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions, TryLockError};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{CWD, FileType, Mode, mknodat};
use uuid::Uuid;

use super::Enclosure;
use super::channel::Overlay;
use super::view::Kind;
use crate::change::LaidFile;
use crate::project::{Store, mode_of};
use crate::sys::{self, create_private_folder};
use crate::text::sha256;

const FOLDER: &str = "caches";
const SCRATCH: &str = "scratch";

pub struct Layers {
    store: Store,
    /// Two mounts cannot share a layer, so each enclosure locks a set of them for itself.
    set: Option<(PathBuf, File)>,
    /// By the cache's path.
    known: HashMap<PathBuf, Kind>,
}

/// A layer for one command, which is removed when this is dropped.
pub struct ScratchLayer(pub Overlay);

impl Layers {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), set: None, known: HashMap::new() }
    }

    /// Returns what takes a cache's place. If the user's own is not to be seen, that is the layer
    /// alone.
    pub fn over(&mut self, cache: &Path, is_seen: bool, enclosure: &Enclosure) -> Result<Kind> {
        if let Some(known) = self.known.get(cache) {
            return Ok(known.clone());
        }
        let overlay = self.overlay(cache, &name_for(cache))?;
        let number = self.known.len();
        let mut kind = Kind::Private(overlay.layer.join("upper").into());
        if is_seen {
            // There can be none over a folder that has mounts in it, or that holds the store.
            kind = enclosure.lay(number, overlay).map_or(Kind::Read, |()| Kind::Layered(number));
        }
        self.known.insert(cache.into(), kind.clone());
        Ok(kind)
    }

    pub fn scratch_over(&mut self, folder: &Path) -> Result<ScratchLayer> {
        self.overlay(folder, &format!("{SCRATCH}/{}", Uuid::now_v7())).map(ScratchLayer)
    }

    fn overlay(&mut self, lower: &Path, name: &str) -> Result<Overlay> {
        let layer = self.set()?.join(name);
        for part in ["upper", "work"] {
            create_private_folder(&layer.join(part))
                .with_context(|| format!("cannot make {}", layer.display()))?;
        }
        Ok(Overlay { lower: lower.into(), layer, is_filled: false })
    }

    /// Takes the first set that no other enclosure has.
    fn set(&mut self) -> Result<PathBuf> {
        let mut number = 0;
        loop {
            if let Some((folder, _)) = &self.set {
                return Ok(folder.clone());
            }
            self.store.create()?;
            let folder = self.store.folder().join(FOLDER).join(number.to_string());
            create_private_folder(&folder)?;
            let held = File::open(&folder)?;
            if !matches!(held.try_lock(), Err(TryLockError::WouldBlock)) {
                // A crab that was killed may have left these.
                sys::remove_all(&folder.join(SCRATCH)).ok();
                self.set = Some((fs::canonicalize(folder)?, held));
            }
            number += 1;
        }
    }
}

impl ScratchLayer {
    /// Makes the folder below seem to have these files.
    pub fn fill(&mut self, files: &[LaidFile]) -> Result<()> {
        let mut files = Vec::from_iter(files);
        // Nothing is made through a link, and a folder that takes a file's place hides that itself.
        files.sort_by_key(|file| file.version.as_ref().map_or(2, |text| u8::from(text.is_link)));
        for LaidFile { path, version, mode } in files {
            let Ok(inside) = path.strip_prefix(&self.0.lower) else { continue };
            let upper = self.0.layer.join("upper");
            let place = upper.join(inside);
            let mut above = place.ancestors().take_while(|folder| *folder != upper);
            if above
                .any(|it| it.symlink_metadata().is_ok_and(|found| !found.is_dir() || it == place))
            {
                continue;
            }
            fs::create_dir_all(place.parent().unwrap_or(&upper))?;
            match version {
                Some(text) if text.is_link => symlink(OsStr::from_bytes(&text.bytes), &place)?,
                Some(text) => {
                    fs::write(&place, &text.bytes)?;
                    let mode = mode.or_else(|| mode_of(path)).unwrap_or(0o644);
                    fs::set_permissions(&place, Permissions::from_mode(mode))?;
                }
                // To overlayfs, this device marks a file that has gone.
                None => mknodat(CWD, &place, FileType::CharacterDevice, Mode::empty(), 0)?,
            }
            self.0.is_filled = true;
        }
        Ok(())
    }
}

impl Drop for ScratchLayer {
    fn drop(&mut self) {
        sys::remove_all(&self.0.layer).ok();
    }
}

fn name_for(cache: &Path) -> String {
    let name = cache.file_name().unwrap_or_default().to_string_lossy();
    format!("{}-{}", name.trim_start_matches('.'), &sha256(cache.as_os_str().as_bytes())[..8])
}
