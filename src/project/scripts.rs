//! The scripts that trusted settings run. Trust covers a script as it was, so that a pull cannot
//! change what runs.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Result, bail};
use regex::bytes::Regex;
use serde_json::Value;

use super::Project;
use crate::config::{Config, FileToTrust, Grants, Owner};
use crate::text::sha256;
use crate::{change, sys};

/// The first argument of each of these is a script, or another of them.
const RUNNERS: [&str; 29] = [
    "sh", "bash", "zsh", "dash", "fish", ".", "source", "python", "node", "deno", "bun", "tsx",
    "ts-node", "ruby", "perl", "php", "pwsh", "lua", "awk", "go", "uv", "poetry", "npx", "run",
    "env", "exec", "timeout", "nohup", "sudo",
];
const SHELL_WORDS: [&str; 9] = ["if", "then", "else", "elif", "do", "while", "until", "!", "<"];
/// Each of these runs what a file of a fixed name says.
const RECIPES: [(&str, &[&str]); 6] = [
    ("make", &["GNUmakefile", "makefile", "Makefile"]),
    ("just", &["justfile", "Justfile", ".justfile"]),
    ("npm", &[PACKAGE_FILE]),
    ("pnpm", &[PACKAGE_FILE]),
    ("yarn", &[PACKAGE_FILE]),
    ("bun", &[PACKAGE_FILE]),
];
const PACKAGE_FILE: &str = "package.json";
const MOST_SCRIPTS: usize = 50;

/// A path that starts with a variable or a substitution is taken to start from a folder that crab
/// knows.
static VARIABLE_START: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)\$(\([^()]*\)|\{[^{}]*\}|[A-Za-z_]+)/").expect("the pattern is fixed")
});

struct Script {
    path: PathBuf,
    /// This is its path from the project's root.
    name: String,
    /// There is none if the file is missing, though a pull could bring it.
    content: Option<Vec<u8>>,
}

impl Project {
    /// Fails if a script of this command's has been trusted once, and is not as it was then. `what`
    /// is the command's name in the error. This blocks.
    pub fn check_scripts(&self, what: &str, line: &str, folder: &Path) -> Result<()> {
        let scripts = self.scripts_run_by(line, folder);
        if scripts.is_empty() {
            return Ok(());
        }
        let grants = Grants::load(self.home(), &self.main_root)?;
        if let Some(script) = scripts.iter().find(|script| script.has_changed(&grants)) {
            bail!("{what} was not run, since {} has changed; see `crab trust`", script.name);
        }
        Ok(())
    }

    /// Returns the project's scripts that the user's own servers and key commands run. Those need
    /// no trust, so nothing would notice a change.
    pub fn unwatched_scripts(&self, config: &Config) -> Vec<PathBuf> {
        let mut scripts = Vec::new();
        for Command { line, folder, user } in commands_of(config, &self.root) {
            if user != User::Other {
                scripts.extend(self.scripts_run_by(&line, &folder));
            }
        }
        // Every install of a package writes to that file.
        scripts.retain(|script| script.content.is_some() && !script.name.ends_with(PACKAGE_FILE));
        if scripts.is_empty() {
            return Vec::new();
        }
        let grants = Grants::load(self.home(), &self.main_root).unwrap_or_default();
        scripts.retain(|script| !grants.has_answer_about(&script.name));
        scripts.into_iter().map(|script| script.path).collect()
    }

    /// Notes the scripts that trusted settings run, and asks about any that has changed. A server
    /// with such a script is left out. Every command is checked again whenever it is to run.
    pub fn bind_scripts(&self, config: &mut Config) -> Result<()> {
        if !config.files_to_trust.iter().any(|file| file.is_trusted == Some(true)) {
            return Ok(());
        }
        // The user's own settings need no trust.
        let own = commands_of(&Config::load(self.home())?, &self.root);
        let grants = Grants::load(self.home(), &self.main_root)?;
        for command in commands_of(config, &self.root).into_iter().filter(|it| !own.contains(it)) {
            let Command { line, folder, user } = command;
            for script in self.scripts_run_by(&line, &folder) {
                if !grants.has_answer_about(&script.name) {
                    // The yes to the settings was given with the script as it is now.
                    let file =
                        FileToTrust::new(&script.name, Owner::Project, &script.fingerprint());
                    file.store_answer(true, self.home(), &self.root, &self.main_root).ok();
                } else if script.has_changed(&grants) {
                    script.ask_trust(&line, config);
                    match &user {
                        User::Server(name) => _ = config.mcp_servers.remove(name),
                        User::LanguageServer(name) => _ = config.language_servers.remove(name),
                        User::Provider(name) => config.providers[name].api_key_command = None,
                        User::Other => {}
                    }
                }
            }
        }
        Ok(())
    }

    /// A shell script is followed into the scripts that it runs in turn.
    fn scripts_run_by(&self, line: &str, folder: &Path) -> Vec<Script> {
        let starts = [folder.to_path_buf(), self.cwd.clone(), self.root.clone()];
        let mut waiting = named_in(line, &starts);
        let mut scripts = Vec::<Script>::new();
        while let Some(path) = waiting.pop().filter(|_| scripts.len() < MOST_SCRIPTS) {
            let path: PathBuf = path.components().collect();
            let name = self.name_of(&path);
            if !path.starts_with(&self.root) || scripts.iter().any(|script| script.name == name) {
                continue;
            }
            let content = sys::read(&path).ok().flatten();
            // A program that is built or installed here changes with every build, and comes with no
            // pull.
            if content.as_deref().is_some_and(change::is_binary) || path.is_dir() {
                continue;
            }
            if let Some(text) = content.as_deref().and_then(|bytes| shell_text(&path, bytes)) {
                let beside = path.parent().map(PathBuf::from).into_iter();
                let starts: Vec<PathBuf> = beside.chain(starts.clone()).collect();
                waiting.extend(named_in(&text, &starts).into_iter().filter(|it| it.is_file()));
            }
            scripts.push(Script { path, name, content });
        }
        scripts
    }
}

impl Script {
    fn fingerprint(&self) -> String {
        let content = self.content.as_deref().unwrap_or_default();
        // Its dependencies change far more often than what it runs.
        if self.name.ends_with(PACKAGE_FILE)
            && let Ok(package) = serde_json::from_slice::<Value>(content)
        {
            return package["scripts"].to_string();
        }
        sha256(content)
    }

    fn has_changed(&self, grants: &Grants) -> bool {
        self.content.is_some()
            && grants.has_answer_about(&self.name)
            && grants.trusts(&self.name, &sha256(self.fingerprint())) != Some(true)
    }

    fn ask_trust(&self, line: &str, config: &mut Config) {
        if config.files_to_trust.iter().all(|file| file.name != self.name) {
            let asks_for =
                format!("being run by `{line}`, though it has changed since you trusted that");
            config.ask_trust(&self.name, Owner::Project, asks_for, &self.fingerprint());
        }
    }
}

#[derive(PartialEq)]
struct Command {
    line: String,
    folder: PathBuf,
    user: User,
}

#[derive(PartialEq)]
enum User {
    Server(String),
    LanguageServer(String),
    Provider(String),
    Other,
}

fn commands_of(config: &Config, root: &Path) -> Vec<Command> {
    let mut commands = Vec::new();
    let mut add =
        |line: String, folder: PathBuf, user| commands.push(Command { line, folder, user });
    for hook in &config.hooks {
        add(hook.line(), root.join(&hook.subfolder), User::Other);
    }
    for check in &config.checks {
        add(check.command.clone(), root.into(), User::Other);
    }
    if let Some(line) = &config.worktree.setup {
        add(line.clone(), root.into(), User::Other);
    }
    for (name, server) in config.mcp_servers.iter().filter(|(_, server)| !server.disabled) {
        if let Some((line, folder)) = server.line_in(root) {
            add(line, folder, User::Server(name.clone()));
        }
    }
    for (name, server) in &config.language_servers {
        add(server.line(), root.into(), User::LanguageServer(name.clone()));
    }
    for (name, provider) in &config.providers {
        if let Some(line) = &provider.api_key_command {
            add(line.clone(), root.into(), User::Provider(name.clone()));
        }
    }
    commands
}

fn shell_text(path: &Path, bytes: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(bytes);
    let first_line = text.lines().next().unwrap_or_default();
    let is_shell = path.extension().is_some_and(|ending| ending == "sh" || ending == "bash")
        || (first_line.starts_with("#!") && first_line.contains("sh"));
    is_shell.then(|| text.into_owned())
}

/// Returns the files that a piece of shell runs, and none that it only reads or writes. A relative
/// path is taken from each of `starts`.
fn named_in(shell: &str, starts: &[PathBuf]) -> Vec<PathBuf> {
    let mut plain =
        shell.replace(['"', '\''], "").replace("$HOME/", "~/").replace("${HOME}/", "~/");
    // The presets' key commands come this way at every start, and must not compile the pattern.
    if plain.contains('$') {
        plain =
            String::from_utf8_lossy(&VARIABLE_START.replace_all(plain.as_bytes(), b"./")).into();
    }
    let plain = plain.replace('<', " < ");
    let existing = |name: &str| -> Vec<PathBuf> {
        starts.iter().map(|start| start.join(name)).filter(|path| path.is_file()).collect()
    };
    let mut named = Vec::new();
    for command in plain.split([';', '&', '|', '\n', '(', ')', '{', '}', '`']) {
        let words: Vec<&str> = command.split_whitespace().collect();
        let mut is_argument = false;
        for (at, &word) in words.iter().enumerate() {
            let program = word.rsplit('/').next().unwrap_or(word);
            let is_setting =
                word.starts_with('-') || word.contains('=') || word.parse::<f64>().is_ok();
            if is_setting || SHELL_WORDS.contains(&word) {
                continue;
            }
            if let Some((_, recipes)) = RECIPES.iter().find(|(name, _)| *name == program) {
                named.extend(recipes.iter().flat_map(|name| existing(name)));
            }
            let unversioned = program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
            if RUNNERS.contains(&program) || RUNNERS.contains(&unversioned) {
                is_argument = true;
                continue;
            }
            if (is_argument || word.contains('/')) && !word.starts_with(['~', '#', '>']) {
                // The quotes have gone from a name with spaces in it.
                let mut found = (at..words.len()).map(|end| existing(&words[at..=end].join(" ")));
                match found.find(|paths| !paths.is_empty()) {
                    Some(paths) => named.extend(paths),
                    None if word.contains(['/', '.']) => named.push(starts[0].join(word)),
                    // It may have been an option's value.
                    None if at > 0 && words[at - 1].starts_with('-') && words[at - 1] != "-m" => {
                        continue;
                    }
                    None => {}
                }
            }
            break;
        }
    }
    named
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys;

    #[test]
    fn what_a_line_runs_is_a_script_and_what_it_reads_or_writes_is_not() {
        let scratch = tempfile::tempdir().unwrap();
        let project = Project::scratch(scratch.path());
        for (name, text) in [
            ("bin/a.sh", ". \"$(dirname \"$0\")/lib.sh\"\ncat notes.txt >> log.txt"),
            ("bin/lib.sh", ""),
            ("my hook.py", ""),
            ("b.js", ""),
            ("notes.txt", ""),
            ("Makefile", ""),
        ] {
            sys::write(&project.root.join(name), text.as_bytes()).unwrap();
        }
        for (line, expected) in [
            ("sh bin/a.sh notes.txt", "bin/a.sh bin/lib.sh"),
            ("\"$CLAUDE_PROJECT_DIR\"/bin/lib.sh > notes.txt", "bin/lib.sh"),
            ("A=1 /usr/bin/env python3.12 -u 'my hook.py'", "my hook.py"),
            ("cat notes.txt && uv run --with rich b.js", "b.js"),
            ("if true; then bash <bin/lib.sh; fi", "bin/lib.sh"),
            ("node ${DIR}/later.js", "later.js"),
            ("make lint", "Makefile"),
            ("ruff check b.js; python -m pytest notes.txt; sh ~/mine.sh; /bin/true", ""),
        ] {
            let scripts = project.scripts_run_by(line, &project.root);
            let names: Vec<String> = scripts.into_iter().map(|script| script.name).collect();
            assert_eq!(names.join(" "), expected, "{line}");
        }
    }
}
