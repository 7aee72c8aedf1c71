//! The house rules: AGENTS.md, other agents' files like it, and the files that those import.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use globset::{GlobBuilder, GlobSet};

use super::{Survey, front_matter, is_markdown, markdown};
use crate::change::Zone;
use crate::config::{Owner, RuleEffect, UserFile};
use crate::project::with_home;
use crate::text::{figures, sha256};

const OWN_NAME: &str = "AGENTS.md";
const DEEPEST_IMPORT: usize = 4;

#[derive(Clone)]
pub struct Instructions {
    /// This is relative, so that moving a project does not spoil the cached prefix.
    pub source: String,
    pub text: String,
    scope: Option<Scope>,
}

/// Instructions with a scope wait until the model touches a file in it.
#[derive(Clone)]
struct Scope {
    folder: PathBuf,
    globs: Option<GlobSet>,
}

/// Says which rule, if any, settles whether a file may be sent.
type Ruling = Box<dyn Fn(&Path) -> Option<RuleEffect> + Send + Sync>;

/// Reads each text once: those for every request at the start, and a subfolder's when it is first
/// touched.
pub struct InstructionReader {
    pub survey: Survey,
    found: Vec<Instructions>,
    ruling: Ruling,
    /// This has the source of each text that has been found, by the text's hash.
    sources: HashMap<String, String>,
    /// These folders have been looked in, and these files are in the prefix.
    visited: HashSet<PathBuf>,
    /// These files have been read for the latest one that was looked for.
    imported: HashSet<PathBuf>,
}

/// How a file has come to be read.
#[derive(Clone)]
struct Route {
    owner: Owner,
    scope: Option<Scope>,
    /// The file lies this many imports away from one that was looked for.
    depth: usize,
    is_foreign: bool,
    /// A rule's `paths` start from this folder. Other files have none.
    rule_of: Option<PathBuf>,
}

impl InstructionReader {
    pub fn new(
        survey: Survey,
        ruling: impl Fn(&Path) -> Option<RuleEffect> + Send + Sync + 'static,
    ) -> Self {
        let project = survey.project.clone();
        let own = survey.home.folder().join(OWN_NAME);
        let others = survey.others.clone();
        let mut reader = Self {
            survey,
            found: Vec::new(),
            ruling: Box::new(ruling),
            sources: HashMap::new(),
            visited: HashSet::new(),
            imported: HashSet::new(),
        };
        let route =
            Route { owner: Owner::Home, scope: None, depth: 0, is_foreign: false, rule_of: None };
        reader.read(&own, &route);
        for path in others.iter().flat_map(|others| others.users_instructions()) {
            reader.read_file_or_rules(
                &path,
                &project.root,
                &Route { is_foreign: true, ..route.clone() },
            );
        }
        for path in others.iter().flat_map(|others| others.instructions_above()) {
            let name = reader.survey.name_of(&path);
            reader.survey.inventory.leave_out(
                &name,
                "its instructions",
                "it is above the project's root; import it from your own AGENTS.md",
            );
        }
        for folder in project.folders_down_to(&project.cwd).iter() {
            reader.visit(folder, false);
        }
        reader
    }

    /// Returns what goes into every request: the user's own, and then the project's from its root
    /// down.
    pub fn for_prefix(&self) -> impl Iterator<Item = &Instructions> {
        self.found.iter().filter(|it| it.scope.is_none())
    }

    /// Returns the further instructions that hold for a file.
    pub fn for_file(&mut self, path: &Path) -> impl Iterator<Item = &Instructions> {
        let folders = self.survey.project.folders_down_to(path.parent().unwrap_or(path));
        for folder in folders.iter() {
            self.visit(folder, true);
        }
        self.found
            .iter()
            .filter(move |it| it.scope.as_ref().is_some_and(|scope| scope.covers(path)))
    }

    fn visit(&mut self, folder: &Path, is_scoped: bool) {
        if !self.visited.insert(folder.into()) {
            return;
        }
        let scope = is_scoped.then(|| Scope { folder: folder.into(), globs: None });
        let route =
            Route { owner: Owner::Project, scope, depth: 0, is_foreign: false, rule_of: None };
        let own = folder.join(OWN_NAME);
        self.read(
            &self.survey.others.as_ref().map_or(own.clone(), |it| it.untracked(&own)),
            &route,
        );
        for path in self
            .survey
            .others
            .as_ref()
            .map(|others| others.instructions_in(folder))
            .unwrap_or_default()
        {
            self.read_file_or_rules(&path, folder, &Route { is_foreign: true, ..route.clone() });
        }
    }

    fn read_file_or_rules(&mut self, path: &Path, base: &Path, route: &Route) {
        if is_markdown(path) {
            return self.read(path, route);
        }
        self.survey.looked_at.extend([path.into(), path.join("*")]);
        for rule in self.survey.markdown_below(path) {
            self.read(&rule, &Route { rule_of: Some(base.into()), ..route.clone() });
        }
    }

    fn read(&mut self, path: &Path, route: &Route) {
        self.survey.looked_at.push(path.into());
        if path.symlink_metadata().is_err() {
            return;
        }
        let name = self.survey.name_of(path);
        if let Err(error) = self.try_read(path, &name, route.clone()) {
            self.survey.inventory.fault(&name, format!("{name} is left out: {error:#}"));
        }
    }

    fn try_read(&mut self, path: &Path, name: &str, mut route: Route) -> Result<()> {
        let real = self.check(path, &route)?;
        self.imported.retain(|_| route.depth > 0);
        self.imported.insert(real.clone());
        let Some(file) = UserFile::read(path)? else { bail!("it is a link that leads nowhere") };
        if file.text.contains('\0') {
            bail!("it is not text, or is UTF-16 without its mark");
        }
        if let Some(warning) = file.encoding_warning() {
            self.survey.inventory.fault(name, warning);
        }
        let mut text = file.text.replace("\r\n", "\n");
        if let Some(folder) = route.rule_of.take() {
            let mut front;
            (front, text) = front_matter::split(&file)?;
            if let Some(patterns) = front
                .list("paths", false)
                .or_else(|| front.list("globs", false))
                .filter(|it| !it.is_empty())
            {
                route.scope = Some(Scope { folder, globs: Some(globs(&patterns)?) });
            }
            front.account_for_rest(name, &mut self.survey.inventory);
        }
        if self.visited.contains(&real) {
            self.survey.inventory.take(name, "nothing new: it is a link to a file that is sent");
            return Ok(());
        }
        if route.scope.is_none() {
            self.visited.insert(real.clone());
        }
        let text = if route.is_foreign { markdown::without_comments(&text) } else { text };
        let imports = markdown::imports(&text);
        let only_imports = !imports.is_empty() && text.split_whitespace().count() == imports.len();
        self.keep(if only_imports { "" } else { text.trim() }, path, name, &route);
        for import in imports {
            self.import(&import, [path, &real], name, &route);
        }
        Ok(())
    }

    /// A clone can carry a link to any file, or import one, and this text is sent without a
    /// question.
    fn check(&self, path: &Path, route: &Route) -> Result<PathBuf> {
        let project = &self.survey.project;
        let real = project.locate_from(&project.root, path);
        let is_like_named = route.depth == 0
            && (real.path.ends_with(OWN_NAME) || real.path.file_name() == path.file_name());
        let is_inside = real.zone == Zone::Project
            || (real.path.starts_with(&project.main_root)
                && is_markdown(&real.path)
                && real.zone == Zone::Outside)
            || (real.zone == Zone::Control && real.path == path && is_markdown(path));
        let may_be_sent = match (route.owner, (self.ruling)(&real.path)) {
            (Owner::Home, _) if route.depth == 0 => true,
            (_, Some(effect)) => effect == RuleEffect::Allow,
            (owner, None) => {
                owner == Owner::Home
                    || is_inside
                    || is_like_named
                    || self
                        .survey
                        .others
                        .as_ref()
                        .is_some_and(|it| it.is_instructions(&real.path) && route.depth == 0)
            }
        };
        if !may_be_sent {
            let why = match (self.ruling)(&real.path) {
                Some(_) => "a rule keeps from the model",
                None => "is not in the project; an allow rule for reading it lets it in",
            };
            bail!("it is {}, which {why}", real.shown);
        }
        Ok(real.path)
    }

    fn keep(&mut self, text: &str, path: &Path, name: &str, route: &Route) {
        let source = match route.owner {
            Owner::Home if path == self.survey.home.folder().join(OWN_NAME) => {
                format!("the user's own {OWN_NAME}")
            }
            _ => name.into(),
        };
        let taken = &mut self.survey.inventory.of(name).taken;
        if let Some(earlier) = self.sources.get(&sha256(text)) {
            taken.push(format!("nothing new: its text is that of {earlier}"));
        } else if !text.is_empty() {
            let when = if route.scope.is_some() {
                ", once the model touches one of their paths"
            } else {
                ""
            };
            taken.push(format!("{} of instructions{when}", figures::size(text.len() as u64)));
            // Text that waits for one scope may be needed in another first.
            if route.scope.is_none() {
                self.sources.insert(sha256(text), source.clone());
            }
            self.found.push(Instructions { source, text: text.into(), scope: route.scope.clone() });
        }
    }

    /// A path starts from the file that names it, as that is spelt or as it really is.
    fn import(&mut self, import: &str, importer: [&Path; 2], name: &str, route: &Route) {
        let project = self.survey.project.clone();
        let readings = importer.map(|file| {
            project
                .locate_from(Path::new("/"), file.parent().unwrap_or(file))
                .path
                .join(with_home(import))
        });
        // Most words that lead nowhere are a handle, a decorator or a package.
        let looks_like_a_file = import.starts_with(['.', '~']) || is_markdown(Path::new(import));
        let why = match readings.iter().find(|path| path.is_file()) {
            None if !looks_like_a_file => return,
            None => "there is no such file".into(),
            Some(_) if route.depth == DEEPEST_IMPORT => {
                format!("imports go only {DEEPEST_IMPORT} deep")
            }
            Some(path) => {
                let real = project.locate_from(&project.root, path).path;
                if self.visited.contains(&real) || self.imported.contains(&real) {
                    return;
                }
                return self.read(&real, &Route { depth: route.depth + 1, ..route.clone() });
            }
        };
        self.survey.inventory.leave_out(name, format!("@{import}"), why);
    }
}

impl Scope {
    fn covers(&self, path: &Path) -> bool {
        let matches = |inside: &Path| {
            self.globs
                .as_ref()
                .is_none_or(|globs| inside.ancestors().any(|part| globs.is_match(part)))
        };
        path.strip_prefix(&self.folder).is_ok_and(matches)
    }
}

/// As in a `.gitignore`, a pattern with no slash matches at any depth.
fn globs(patterns: &[String]) -> Result<GlobSet> {
    let glob = |pattern: &String| {
        let pattern = pattern.trim_end_matches('/');
        let anchored = pattern.trim_start_matches("./").trim_start_matches('/');
        GlobBuilder::new(&if pattern.contains('/') {
            anchored.into()
        } else {
            format!("**/{pattern}")
        })
        .literal_separator(true)
        .build()
    };
    Ok(GlobSet::new(patterns.iter().map(glob).collect::<Result<Vec<_>, _>>()?)?)
}
