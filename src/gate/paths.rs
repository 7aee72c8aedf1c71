//! Which paths a rule's glob covers.

use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher, escape};

use super::readings::readings;
use crate::config::{Permission, RuleEffect};
use crate::project::{Project, with_home};

/// Some rules, ready to be matched against paths.
#[derive(Clone, Default)]
pub struct PathRules {
    root: PathBuf,
    rules: Vec<(Permission, Vec<Glob>)>,
}

#[derive(Clone)]
enum Glob {
    /// With its path, if it is about all of one file or folder.
    Absolute(GlobMatcher, Option<PathBuf>),
    /// At any depth.
    Name(GlobMatcher),
}

impl PathRules {
    pub fn new<'a>(permissions: impl Iterator<Item = &'a Permission>, project: &Project) -> Self {
        let rules = permissions.map(|permission| (permission.clone(), globs(permission, project)));
        Self { root: project.root.clone(), rules: rules.collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    pub fn permissions(&self) -> impl Iterator<Item = &Permission> {
        self.rules.iter().map(|(permission, _)| permission)
    }

    /// Returns the paths that the rules name outright, with no wildcard but a last `**`.
    pub fn named_paths(&self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for glob in self.rules.iter().flat_map(|(_, globs)| globs) {
            if let Glob::Absolute(_, Some(path)) = glob {
                paths.push(path.clone());
            }
        }
        paths
    }

    /// A glob that matches a folder covers all that is in it.
    pub fn covering(&self, path: &Path) -> Option<&Permission> {
        let covers = |effect, glob: &Glob, part: &Path| match glob {
            Glob::Absolute(glob, _) => glob.is_match(part),
            Glob::Name(glob) => {
                let is_in_reach = !self.root.starts_with(part)
                    && (effect != RuleEffect::Allow || part.starts_with(&self.root));
                is_in_reach && part.file_name().is_some_and(|name| glob.is_match(name))
            }
        };
        let found = self.rules.iter().find(|(permission, globs)| {
            globs
                .iter()
                .any(|glob| path.ancestors().any(|part| covers(permission.effect, glob, part)))
        });
        found.map(|(permission, _)| permission)
    }
}

/// Where there is doubt, a deny rule takes every reading and an allow rule the narrowest.
fn globs(Permission { effect, rule, .. }: &Permission, project: &Project) -> Vec<Glob> {
    let pattern = rule.pattern.as_deref();
    let is_denial = *effect != RuleEffect::Allow;
    let patterns = if is_denial {
        readings(pattern.unwrap_or("/"))
    } else {
        vec![pattern.unwrap_or(".").into()]
    };
    patterns.iter().flat_map(|pattern| globs_for(pattern, is_denial, project)).collect()
}

fn globs_for(pattern: &str, is_denial: bool, project: &Project) -> Vec<Glob> {
    let compile = |glob: &str| {
        let mut builder = GlobBuilder::new(glob);
        builder.literal_separator(true).case_insensitive(is_denial);
        Some(builder.build().ok()?.compile_matcher())
    };
    let path = with_home(pattern);
    let is_plain =
        |part: &Component| !part.as_os_str().to_string_lossy().contains(['*', '?', '[', '{', '\\']);
    let plain: PathBuf = path.components().take_while(is_plain).collect();
    let wild: PathBuf = path.components().skip_while(is_plain).collect();
    let mut bases = vec![as_spelt(&project.root, &plain)];
    // A link in the project cannot carry an allow rule out of it.
    if is_denial || path.is_absolute() {
        bases.push(project.locate_from(&project.root, &plain).path);
    }
    if is_denial {
        // It may be meant from the root or from here, and the work trees share their rules.
        let inside = [Path::new("/"), &project.main_root].map(|top| plain.strip_prefix(top).ok());
        bases.extend(inside.into_iter().flatten().map(|inside| project.root.join(inside)));
        bases.extend([&project.cwd, &project.main_root].map(|folder| as_spelt(folder, &plain)));
    }
    bases.sort();
    bases.dedup();
    let absolute = bases.iter().filter_map(|base| {
        let glob: PathBuf =
            Path::new(&escape(&base.to_string_lossy())).join(&wild).components().collect();
        // Whoever is granted the path follows its links, and may have reason not to.
        let is_whole = ["", "**"].iter().any(|rest| wild == Path::new(rest))
            && (is_denial || *base == as_spelt(&project.root, &plain));
        Some(Glob::Absolute(compile(&glob.to_string_lossy())?, is_whole.then(|| base.clone())))
    });
    let name = pattern.trim_start_matches("**/").trim_end_matches('/');
    absolute.chain((!name.contains('/')).then(|| compile(name).map(Glob::Name)).flatten()).collect()
}

/// The absolute path, with no link followed.
pub fn as_spelt(folder: &Path, path: &Path) -> PathBuf {
    let mut whole = folder.to_path_buf();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => drop(whole.pop()),
            _ => whole.push(part),
        }
    }
    whole
}
