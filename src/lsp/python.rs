//! A project's virtual environment, which Python's servers need whether or not it is activated.

use std::env;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::{Value, json};

use crate::project::Project;
use crate::sys;

pub const FOLDERS: [&str; 2] = [".venv", "venv"];

#[derive(PartialEq)]
pub struct Environment {
    pub folder: PathBuf,
    /// These are `site-packages`, and the folders that its `.pth` files add.
    import_paths: Vec<PathBuf>,
    /// The environment was made from this, which is no part of the project.
    base_interpreter: Option<PathBuf>,
    /// Installing a package changes this.
    changed: Option<SystemTime>,
}

impl Environment {
    /// A work tree with none of its own goes by the main tree's. This blocks, and runs nothing.
    pub fn of(project: &Project) -> Option<Self> {
        let own = project.cwd.ancestors().take_while(|it| it.starts_with(&project.root));
        let places = own.chain([&*project.main_root]);
        let mut folders = places.flat_map(|place| FOLDERS.map(|name| place.join(name)));
        let folder = folders.find(|folder| folder.join("pyvenv.cfg").is_file())?;
        let mut import_paths = Vec::new();
        let mut changed = None;
        for version in entries(&folder.join("lib")) {
            let packages = version.join("site-packages");
            let Ok(metadata) = packages.metadata() else { continue };
            changed = changed.max(metadata.modified().ok());
            let added = added_paths(&packages, project);
            import_paths.push(packages);
            import_paths.extend(added);
        }
        let base_interpreter = base_interpreter(&folder, project);
        Some(Self { folder, import_paths, base_interpreter, changed })
    }

    /// Returns the settings under `python`. A server runs the interpreter that it is given, and
    /// the environment's runs the project's code, so without leave it gets only the paths.
    pub fn settings(&self, may_run: bool) -> Value {
        if may_run {
            return json!({"pythonPath": self.folder.join("bin/python").to_str()});
        }
        let paths: Vec<&str> = self.import_paths.iter().filter_map(|it| it.to_str()).collect();
        json!({
            "pythonPath": self.base_interpreter.as_deref().and_then(Path::to_str),
            "analysis": {"extraPaths": paths, "autoSearchPaths": true},
        })
    }
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// An editable install names the main tree's sources, for which a work tree's own stand in.
fn added_paths(packages: &Path, project: &Project) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for file in entries(packages) {
        if file.extension().is_none_or(|extension| extension != "pth") {
            continue;
        }
        let Ok(Some(bytes)) = sys::read(&file) else { continue };
        for line in String::from_utf8_lossy(&bytes).lines().map(str::trim) {
            let path = packages.join(line);
            if line.is_empty() || !path.is_dir() {
                continue;
            }
            let in_main = path.strip_prefix(&project.main_root).ok();
            let own = in_main.map(|name| project.root.join(name)).filter(|own| own.is_dir());
            paths.push(own.unwrap_or(path));
        }
    }
    paths
}

/// The link may lead anywhere, so what lies where a command could have put it does not count.
fn base_interpreter(folder: &Path, project: &Project) -> Option<PathBuf> {
    let program = folder.join("bin/python").canonicalize().ok()?;
    let scratch = env::temp_dir().canonicalize().ok()?;
    let writable = [&project.root, &project.main_root, &scratch];
    let is_python = program.file_name()?.to_str()?.starts_with("python");
    (is_python && !writable.iter().any(|it| program.starts_with(it))).then_some(program)
}
