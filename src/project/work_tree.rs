//! Which work tree of a project something was done in.

use std::fs;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::git::Repository;
use super::site::Site;
use crate::sys;
use crate::text::sha256;

const MAIN: &str = ".";
const ID_FILE: &str = "crab-tree";
/// git allows this in no work tree's name.
const SEPARATOR: char = ':';

/// git's name for a work tree, which is `.` for a main one, and an id that tells it from any other
/// of that name. The original's main work tree has no id, and nor has a linked one from before
/// format 3.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WorkTree(String);

/// A work tree as the fields of a record.
#[derive(Serialize, Deserialize)]
struct Fields {
    /// Format 1 did not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    work_tree: Option<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    work_tree_id: String,
}

impl WorkTree {
    pub(super) fn of(repository: Option<&Repository>, site: &Site) -> Self {
        match repository.and_then(|it| Some((it.linked_name()?, it))) {
            Some((name, repository)) => Self::new(&name, &id_of_linked(repository)),
            None => Self::new(MAIN, site.tree_id()),
        }
    }

    pub fn is_linked(&self) -> bool {
        self.parts().0 != MAIN
    }

    /// Returns its name and its id as one text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn id(&self) -> &str {
        self.parts().1
    }

    /// Gives a linked work tree this id, unless it has one. git removes the id with the work tree.
    pub fn mark(repository: &Repository, id: &str) -> io::Result<()> {
        let file = id_file(repository);
        if file.exists() || !repository.own.is_dir() {
            return Ok(());
        }
        sys::replace(&file, id.as_bytes(), false)
    }

    fn new(name: &str, id: &str) -> Self {
        Self(if id.is_empty() { name.into() } else { format!("{name}{SEPARATOR}{id}") })
    }

    fn parts(&self) -> (&str, &str) {
        self.0.split_once(SEPARATOR).unwrap_or((&self.0, ""))
    }
}

impl Default for WorkTree {
    fn default() -> Self {
        Self(MAIN.into())
    }
}

/// Writes a work tree, or an optional one, as `work_tree` and `work_tree_id`.
pub fn to_fields<'a, S: Serializer>(
    tree: impl Into<Option<&'a WorkTree>>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let (name, id) = tree.into().map(WorkTree::parts).unzip();
    Fields { work_tree: name.map(String::from), work_tree_id: id.unwrap_or_default().into() }
        .serialize(serializer)
}

pub fn from_fields<'de, D: Deserializer<'de>, T: From<WorkTree> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    let Fields { work_tree, work_tree_id } = Fields::deserialize(deserializer)?;
    Ok(work_tree.map(|name| WorkTree::new(&name, &work_tree_id).into()).unwrap_or_default())
}

/// Until it is marked, its id follows from the moment at which git added it.
fn id_of_linked(repository: &Repository) -> String {
    if let Ok(id) = fs::read_to_string(id_file(repository)) {
        return id.chars().filter(char::is_ascii_hexdigit).collect();
    }
    let added = repository.own.join("commondir").metadata().and_then(|file| file.modified());
    sha256(format!("{:?}", added.ok()))[..12].into()
}

fn id_file(repository: &Repository) -> PathBuf {
    repository.own.join(ID_FILE)
}
