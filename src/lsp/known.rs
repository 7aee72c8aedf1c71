//! The language servers that crab looks for on the path, and the names of languages.

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::config::LanguageServerSettings;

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

pub fn servers() -> impl Iterator<Item = (&'static str, LanguageServerSettings)> {
    SERVERS.into_iter().map(|(name, line, extensions)| {
        let [mut args, extensions] =
            [line, extensions].map(|text| text.split(' ').map(String::from).collect::<Vec<_>>());
        (
            name,
            LanguageServerSettings { command: args.remove(0), args, extensions, disabled: false },
        )
    })
}

/// This blocks. Some commands are there without being a server: rustup's stand-in, and `tsc` before
/// version 7.
pub fn is_installed(LanguageServerSettings { command, .. }: &LanguageServerSettings) -> bool {
    let folders = env::var_os("PATH").unwrap_or_default();
    let mut programs = env::split_paths(&folders)
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join(command));
    let Some(program) = programs.find(|program| program.is_file()) else { return false };
    let version = || {
        let output = Command::new(&program)
            .arg("--version")
            .current_dir("/")
            .env("RUSTUP_AUTO_INSTALL", "0")
            .stdin(Stdio::null())
            .output();
        output
            .ok()
            .filter(|output| output.status.success())
            .map(|output| String::from_utf8_lossy(&output.stdout).into_owned())
    };
    match &**command {
        "rust-analyzer" => version().is_some(),
        "tsc" => {
            version().and_then(|text| {
                text.trim_start_matches("Version ").split('.').next()?.parse::<u32>().ok()
            }) >= Some(7)
        }
        _ => true,
    }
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
