//! The language servers that crab looks for, on the path and in the project, and the names of
//! languages.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::python;
use crate::config::LanguageServerSettings;
use crate::sys;

const NODE_MODULES: &str = "node_modules";
const PYTHON: &str = "py pyi";
const SCRIPTS: &str = "ts tsx mts cts js jsx mjs cjs";
/// Each is a name, a command line, and the extensions of its files.
const SERVERS: [(&str, &str, &str); 8] = [
    ("ruff", "ruff server", PYTHON),
    ("ty", "ty server", PYTHON),
    ("pyright", "pyright-langserver --stdio", PYTHON),
    ("typescript", "tsc --lsp --stdio", SCRIPTS),
    ("typescript-language-server", "typescript-language-server --stdio", SCRIPTS),
    ("clangd", "clangd --background-index=false", "c h cc cpp cxx hh hpp"),
    ("gopls", "gopls", "go"),
    ("rust-analyzer", "rust-analyzer", "rs"),
];

/// A server, and where it comes from.
#[derive(Clone)]
pub struct Program {
    /// The user turns it on by this name, which for one inside the project says where it is.
    pub name: String,
    /// Its table in the settings has this name.
    pub family: String,
    pub settings: LanguageServerSettings,
    pub is_in_project: bool,
}

impl Program {
    /// Returns the copies that the package managers have put under the first root that has them.
    pub fn copies_in(&self, roots: &[PathBuf]) -> Vec<Self> {
        let mut places = python::FOLDERS.map(|folder| (folder, "bin")).to_vec();
        places.push((NODE_MODULES, ".bin"));
        let mut copies = Vec::new();
        for (folder, programs) in places {
            let path = Path::new(folder).join(programs).join(&self.settings.command);
            let found = roots.iter().map(|root| root.join(&path)).find(|it| it.is_file());
            let Some(command) = found.as_deref().and_then(Path::to_str) else { continue };
            let mut copy = self.clone();
            copy.name = format!("{} in {folder}", self.family);
            copy.settings.command = command.into();
            copy.is_in_project = true;
            copies.push(copy);
        }
        copies
    }

    /// This blocks, and runs nothing of the project's. Some commands are there without being a
    /// server: rustup's stand-in, and `tsc` before version 7.
    pub fn is_installed(&self) -> bool {
        let command = &self.settings.command;
        if self.is_in_project {
            // With its folder on the path, it is found there.
            return on_path(self.file_name()).is_none_or(|it| it != Path::new(command))
                && (self.file_name() != "tsc" || serves(packaged_version(Path::new(command))));
        }
        let Some(program) = on_path(command) else { return false };
        match &**command {
            "rust-analyzer" => version(&program).is_some(),
            "tsc" => serves(version(&program)),
            _ => true,
        }
    }

    /// This tells which server it is, whatever the settings call it.
    pub fn file_name(&self) -> &str {
        self.settings.command.rsplit('/').next().unwrap_or_default()
    }

    /// Whether it is known to report a syntax error in any file that it checks.
    pub fn reports_syntax(&self) -> bool {
        programs().any(|known| known.file_name() == self.file_name())
    }

    /// Returns what the server must be told as it starts.
    pub fn options(&self) -> Value {
        match self.file_name() {
            // What it pushes comes in stages, of which the first may be empty.
            "gopls" => json!({"pullDiagnostics": true}),
            // Unknown names count as experimental. `cargo check` would see only the disk.
            "rust-analyzer" => {
                json!({"diagnostics": {"experimental": {"enable": true}}, "checkOnSave": false})
            }
            // Otherwise it downloads packages of types.
            "typescript-language-server" => json!({"disableAutomaticTypingAcquisition": true}),
            _ => Value::Null,
        }
    }
}

pub fn programs() -> impl Iterator<Item = Program> {
    SERVERS.into_iter().map(|(name, line, extensions)| {
        let [mut args, extensions] =
            [line, extensions].map(|text| text.split(' ').map(String::from).collect::<Vec<_>>());
        let command = args.remove(0);
        let settings = LanguageServerSettings { command, args, extensions, disabled: false };
        Program { name: name.into(), family: name.into(), settings, is_in_project: false }
    })
}

fn on_path(command: &str) -> Option<PathBuf> {
    let folders = env::var_os("PATH")?;
    let folders = env::split_paths(&folders).filter(|folder| folder.is_absolute());
    folders.map(|folder| folder.join(command)).find(|program| program.is_file())
}

fn version(program: &Path) -> Option<String> {
    let output = Command::new(program)
        .arg("--version")
        .current_dir("/")
        .env("RUSTUP_AUTO_INSTALL", "0")
        .stdin(Stdio::null())
        .output()
        .ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Reads the version of the `tsc` in a `node_modules/.bin`.
fn packaged_version(tsc: &Path) -> Option<String> {
    let manifest = sys::read(&tsc.ancestors().nth(2)?.join("typescript/package.json")).ok()??;
    Some(serde_json::from_slice::<Value>(&manifest).ok()?["version"].as_str()?.into())
}

/// Whether this version of `tsc` is a language server.
fn serves(version: Option<String>) -> bool {
    let version = version.unwrap_or_default();
    let major = version.trim_start_matches("Version ").split('.').next().unwrap_or_default();
    major.parse::<u32>().is_ok_and(|major| major >= 7)
}

pub fn extension_of(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Most languages go by their files' extension.
pub fn language_of(path: &Path) -> String {
    match &*extension_of(path) {
        "py" | "pyi" => "python",
        "ts" | "mts" | "cts" => "typescript",
        "tsx" => "typescriptreact",
        "js" | "mjs" | "cjs" => "javascript",
        "jsx" => "javascriptreact",
        "h" | "cc" | "cxx" | "hh" | "hpp" => "cpp",
        "rs" => "rust",
        "rb" => "ruby",
        "cs" => "csharp",
        "kt" => "kotlin",
        "sh" | "bash" => "shellscript",
        other => other,
    }
    .into()
}
