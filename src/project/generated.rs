//! Tells what programs make, and can make again, from what someone has written. Most names tell
//! only if git ignores them.

use std::path::Path;

const CACHES: [&str; 3] = ["__pycache__", ".cache", ".git"];
const OUTPUT_FOLDERS: [&str; 22] = [
    ".angular",
    ".dart_tool",
    ".gradle",
    ".mypy_cache",
    ".next",
    ".nuxt",
    ".parcel-cache",
    ".pytest_cache",
    ".ruff_cache",
    ".svelte-kit",
    ".terraform",
    ".tox",
    ".turbo",
    "CMakeFiles",
    "_build",
    "build",
    "coverage",
    "dist",
    "htmlcov",
    "node_modules",
    "obj",
    "target",
];
const OUTPUT_FILES: [&str; 5] = [".coverage", ".DS_Store", ".eslintcache", "a.out", "built"];
const OUTPUT_ENDINGS: [&str; 15] = [
    "a",
    "class",
    "d",
    "dylib",
    "egg-info",
    "gcda",
    "gcno",
    "log",
    "map",
    "o",
    "pyc",
    "so",
    "swp",
    "tmp",
    "tsbuildinfo",
];

pub fn is_cache(folder: &Path) -> bool {
    CACHES.iter().any(|name| folder.ends_with(name)) || folder.join("CACHEDIR.TAG").exists()
}

/// Says whether a folder that git does not ignore, and does not track, is generated all the same.
pub fn is_surely_generated(folder: &Path) -> bool {
    is_cache(folder)
        || folder.ends_with("node_modules")
        || folder.extension().is_some_and(|ending| ending == "egg-info")
        || folder.join("pyvenv.cfg").exists()
}

pub fn is_output_folder(folder: &Path) -> bool {
    is_cache(folder)
        || OUTPUT_FOLDERS.iter().any(|name| folder.ends_with(name))
        || has_output_ending(folder)
        || folder.join("pyvenv.cfg").exists()
}

pub fn is_output_file(file: &Path) -> bool {
    OUTPUT_FILES.iter().any(|name| file.ends_with(name)) || has_output_ending(file)
}

fn has_output_ending(path: &Path) -> bool {
    // `conf.d` is a folder of settings, and `main.d` a compiler's list.
    let ending = path.extension().filter(|&ending| ending != "d" || !path.is_dir());
    ending.is_some_and(|ending| OUTPUT_ENDINGS.iter().any(|known| ending == *known))
}
