//! `/check`: runs the checks, or first offers those that the project's files suggest.

use std::path::Path;

use super::Checks;
use crate::agent::halt::{Flow, Halt};
use crate::agent::journal::Journal;
use crate::agent::user::User;
use crate::config::{CheckSettings, Config};
use crate::protocol::{Answer, Ask, Form};

/// Each has a file, some text in it, and the check that they suggest. The first of a name wins.
const SIGNS: [(&str, &str, &str, &str); 14] = [
    ("Cargo.toml", "", "tests", "cargo test"),
    ("go.mod", "", "tests", "go test ./..."),
    ("go.mod", "", "lint", "go vet ./..."),
    ("package.json", "\"test\":", "tests", "npm test"),
    ("package.json", "\"lint\":", "lint", "npm run lint"),
    ("package.json", "\"build\":", "build", "npm run build"),
    ("pyproject.toml", "pytest", "tests", "pytest -q"),
    ("pytest.ini", "", "tests", "pytest -q"),
    ("conftest.py", "", "tests", "pytest -q"),
    ("pyproject.toml", "[tool.ruff", "lint", "ruff check"),
    ("ruff.toml", "", "lint", "ruff check"),
    ("Makefile", "\ntest:", "tests", "make test"),
    ("Makefile", "\ncheck:", "tests", "make check"),
    ("Makefile", "\nlint:", "lint", "make lint"),
];
const NONE_SUGGESTED: &str = "no checks are set, and the project's files suggest none; \
    add [[checks]] with a name and a command to .crab/config.toml";

impl Checks {
    pub async fn run_or_offer(&self, user: &mut User, journal: &mut Journal) -> Flow {
        let mut checks = self.configured();
        if checks.is_empty() {
            let project = &self.shared.settings.project;
            checks = suggested_in(&project.root);
            if checks.is_empty() {
                return Err(Halt::failed(NONE_SUGGESTED));
            }
            let lines = checks.iter().map(|check| format!("{}: {}", check.name, check.command));
            let ask = Ask {
                heading: "No checks are set. Keep these in .crab/config.toml, and run them?".into(),
                text: lines.collect::<Vec<_>>().join("\n"),
                form: Form::Offer,
            };
            if user.ask_for_free(ask).await? != Answer::Yes {
                return Ok(());
            }
            Config::save_checks(&checks, project.home(), &project.root, &project.main_root)?;
        }
        self.run_here(&checks, journal).await.map(drop)
    }
}

fn suggested_in(root: &Path) -> Vec<CheckSettings> {
    let mut checks: Vec<CheckSettings> = Vec::new();
    for (file, text, name, command) in SIGNS {
        let Ok(Some(bytes)) = crate::sys::read(&root.join(file)) else { continue };
        let has_sign = format!("\n{}", String::from_utf8_lossy(&bytes)).contains(text);
        if has_sign && checks.iter().all(|check| check.name != name) {
            let program = command.split(' ').next().unwrap_or_default();
            let in_environment = root.join(".venv/bin").join(program).exists();
            let command =
                if in_environment { format!(".venv/bin/{command}") } else { command.into() };
            checks.push(CheckSettings { name: name.into(), command, timeout_seconds: None });
        }
    }
    checks
}
