//! Where other agents keep their files.

use std::env;
use std::path::{Path, PathBuf};

use crate::config::{Home, Owner};

const CLAUDE: &str = ".claude";
const CODEX: &str = ".codex";
const MANAGED_SETTINGS: &str = "/etc/claude-code/managed-settings.json";
const SETTINGS_FILES: [&str; 5] = [
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".claude.json",
    ".codex/config.toml",
    ".mcp.json",
];
/// A shell line with one of these in it may be after a settings file.
pub const CONTROL_WORDS: [&str; 4] =
    [".mcp.json", ".claude/settings", ".claude.json", ".codex/config"];
pub const SESSION_VARIABLE: &str = "${CLAUDE_SESSION_ID}";

#[derive(Clone)]
pub struct Folders {
    pub(super) home: Home,
    pub(super) root: PathBuf,
    pub(super) main_root: PathBuf,
    /// These run from the root down to the working directory. Another agent may be started in any
    /// of them.
    pub(super) in_project: Vec<PathBuf>,
    pub(super) claude: Option<PathBuf>,
    pub(super) claude_state: Option<PathBuf>,
    pub(super) codex: Option<PathBuf>,
}

impl Folders {
    pub fn new(home: &Home, in_project: Vec<PathBuf>, root: &Path, main_root: &Path) -> Self {
        let moved = |variable| {
            let folder = env::var_os(variable).filter(|folder| !folder.is_empty());
            home.user_folder().and(folder.map(PathBuf::from))
        };
        let usual = |name| home.user_folder().map(|user| user.join(name));
        let claude = moved("CLAUDE_CONFIG_DIR");
        Self {
            claude_state: claude
                .as_ref()
                .map(|it| it.join(".claude.json"))
                .or(usual(".claude.json")),
            claude: claude.or(usual(CLAUDE)),
            codex: moved("CODEX_HOME").or(usual(CODEX)),
            home: home.clone(),
            root: root.into(),
            main_root: main_root.into(),
            in_project,
        }
    }

    /// Returns the folders that hold the project's `commands`, `skills` and `agents`, the nearest
    /// first.
    pub fn of_project(&self) -> Vec<PathBuf> {
        let mut folders: Vec<_> = self
            .in_project
            .iter()
            .rev()
            .chain([&self.main_root])
            .map(|it| it.join(CLAUDE))
            .collect();
        folders.dedup();
        folders.retain(|folder| !self.is_users(folder));
        folders
    }

    pub fn of_user(&self) -> Vec<PathBuf> {
        self.claude.iter().chain(&self.codex).cloned().collect()
    }

    /// Returns the user's files of instructions and folders of rules, in the order in which they
    /// are sent.
    pub fn users_instructions(&self) -> Vec<PathBuf> {
        let claude = self.claude.iter().flat_map(|it| [it.join("CLAUDE.md"), it.join("rules")]);
        claude.chain(self.codex.iter().map(|it| it.join("AGENTS.md"))).collect()
    }

    /// Returns the same for one folder of the project.
    pub fn instructions_in(&self, folder: &Path) -> Vec<PathBuf> {
        let names = ["CLAUDE.md", ".claude/CLAUDE.md", ".claude/rules", "CLAUDE.local.md"];
        names.map(|name| self.untracked(&folder.join(name))).into()
    }

    /// Says whether a file's name is that of a file of instructions, which a link may then lead to.
    pub fn is_instructions(&self, path: &Path) -> bool {
        path.ends_with("CLAUDE.md")
    }

    /// Returns the instructions that another agent would read from above the project's root.
    pub fn instructions_above(&self) -> Vec<PathBuf> {
        self.main_root
            .ancestors()
            .skip(1)
            .map(|it| it.join("CLAUDE.md"))
            .filter(|it| it.is_file())
            .collect()
    }

    pub(super) fn claudes_name_for_project(&self) -> String {
        self.main_root.to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-")
    }

    /// Returns the files and folders that are there and that crab has no use for, each with the
    /// reason.
    pub(super) fn unused(&self) -> Vec<(PathBuf, Owner, &'static str)> {
        let style = "crab has no output styles";
        let overriding = "crab reads AGENTS.md";
        let slug = self.claudes_name_for_project();
        let of_user = [
            (&self.claude, "output-styles", style),
            (
                &self.claude,
                &format!("projects/{slug}/memory"),
                "crab keeps no memories; copy what you want to AGENTS.md",
            ),
            (&self.codex, "prompts", "crab takes commands from ~/.crab/commands"),
            (&self.codex, "AGENTS.override.md", overriding),
        ];
        let of_user = of_user.into_iter().filter_map(|(folder, name, why)| {
            Some((folder.as_ref()?.join(name), Owner::Home, why))
        });
        let of_project = self.in_project.iter().flat_map(|folder| {
            [(".claude/output-styles", style), ("AGENTS.override.md", overriding)]
                .map(|(name, why)| (folder.join(name), Owner::Project, why))
        });
        let holds_anything = |path: &Path| {
            path.is_file() || path.read_dir().is_ok_and(|mut entries| entries.next().is_some())
        };
        of_user.chain(of_project).filter(|(path, ..)| holds_anything(path)).collect()
    }

    /// Returns each settings file with the folder that its paths start from, the weakest first.
    pub(super) fn settings(&self) -> Vec<(PathBuf, Owner, PathBuf)> {
        let mut files = Vec::from_iter(
            self.claude.iter().map(|it| (it.join("settings.json"), Owner::Home, it.clone())),
        );
        for folder in &self.in_project {
            let own = folder.join(CLAUDE);
            if !self.is_users(&own) {
                files.push((
                    self.untracked(&own.join("settings.json")),
                    Owner::Project,
                    folder.clone(),
                ));
            }
            files.push((
                self.untracked(&own.join("settings.local.json")),
                Owner::Project,
                folder.clone(),
            ));
        }
        files
            .extend(self.claude.iter().map(|_| (MANAGED_SETTINGS.into(), Owner::Home, "/".into())));
        files
    }

    /// Returns the settings files of the home folder, which a variable may have moved.
    pub fn users_settings(&self) -> Vec<PathBuf> {
        let [claude, codex] = [(&self.claude, "settings.json"), (&self.codex, "config.toml")]
            .map(|(folder, name)| Some(folder.as_ref()?.join(name)));
        [claude, codex, self.claude_state.clone()].into_iter().flatten().collect()
    }

    pub(super) fn name_of(&self, path: &Path, owner: Owner) -> String {
        let inside =
            [&self.root, &self.main_root].into_iter().find_map(|root| path.strip_prefix(root).ok());
        inside
            .filter(|_| owner == Owner::Project)
            .map_or_else(|| self.home.abbreviate(path), |inside| inside.display().to_string())
    }

    /// A linked work tree lacks the files that git ignores, so the main one's stand in for them.
    pub fn untracked(&self, path: &Path) -> PathBuf {
        let in_main = path.strip_prefix(&self.root).map(|inside| self.main_root.join(inside));
        in_main.ok().filter(|it| !path.exists() && it.exists()).unwrap_or(path.into())
    }

    fn is_users(&self, folder: &Path) -> bool {
        let real = self.claude.as_ref().and_then(|it| it.canonicalize().ok());
        real.is_some() && real == folder.canonicalize().ok()
    }
}

/// Fills in the variables for folders in the text, or in a rule, of the command or skill in `file`.
pub fn with_folders(text: &str, file: &Path, root: &Path) -> String {
    let folder = file.parent().unwrap_or(file);
    text.replace("${CLAUDE_SKILL_DIR}", &folder.to_string_lossy())
        .replace("${CLAUDE_PROJECT_DIR}", &root.to_string_lossy())
}

/// Says whether a change to the file could make an agent run or allow more.
pub fn is_settings_file(path: &Path) -> bool {
    let path = PathBuf::from(path.as_os_str().to_ascii_lowercase());
    SETTINGS_FILES.iter().any(|name| path.ends_with(name))
}
