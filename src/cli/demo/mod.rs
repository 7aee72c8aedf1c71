//! `crab demo`: the real agent, tools, review and ledger, with a script in place of a model.

mod script;

use std::fs;
use std::os::unix::fs::symlink;
use std::process::{Command, ExitCode};

use anyhow::Result;

use super::workbench;
use crate::agent::{FrontEnd, Model, Settings, Workplace};
use crate::config::{Config, Home};
use crate::host::HostSetup;
use crate::project::Project;
use crate::provider::Connection;
use crate::sys::private_scratch;
use crate::tools::Registry;
use crate::tui::{Appearance, Ending, Opening};

const CONFIG: &str = r#"
[providers.demo]
base_url = "http://scripted.invalid"
context_window = 200_000

[[checks]]
name = "tests"
command = "bash test.sh"

[[checks]]
name = "no shouting"
command = "! grep -Hn '!!' *.sh"
"#;
const PRICING: &str = r#"
[[models.scripted.versions]]
since = 1970-01-01
input = 3
output = 15
cache_read = 0.3
cache_write_listed = 3.75
"#;

pub fn main() -> Result<ExitCode> {
    workbench::require_terminal()?;
    // Both the project and the home folder are thrown away, so the user's books are never touched.
    let scratch = private_scratch()?;
    let home = Home::at(scratch.path().join("home"));
    let root = scratch.path().join("shop");
    fs::create_dir(home.folder())?;
    fs::create_dir(&root)?;
    fs::write(home.config_file(), CONFIG)?;
    // With settings that cannot be read, the tour still has the defaults.
    borrow_appearance(&home).ok();
    fs::write(home.pricing_file(), PRICING)?;
    for (name, text) in script::FILES {
        fs::write(root.join(name), text)?;
    }
    // Without git the tour only lacks its task.
    for arguments in [
        &["init", "--template="][..],
        &["config", "user.name", "crab"],
        &["config", "user.email", "crab@example.com"],
        &["config", "commit.gpgsign", "false"],
        &["add", "."],
        &["commit", "--message=Start the shop"],
    ] {
        let mut git = Command::new("git");
        git.env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .current_dir(&root);
        git.args(arguments).output().ok();
    }
    let project = Project::rooted_at(&root.canonicalize()?, &home);

    let mouse = Home::locate().and_then(|own| Config::load(&own)).map_or(true, |own| own.mouse);
    let mut config = Config::load(&home)?;
    config.mouse = mouse;
    let name = "demo/scripted".parse().map_err(anyhow::Error::msg)?;
    let mut connection = Connection::open(&name, &config, &home)?;
    connection.script = Some(script::reply);
    let workplace = Workplace::new(project.clone(), &config, Default::default())?;
    let config = config.into();
    let model = Some(Model::new(connection, None));
    let settings = Settings {
        home,
        project,
        config,
        system: None,
        attended: true,
        front_end: FrontEnd { goes_on: true, ..FrontEnd::default() },
    };
    let setup = HostSetup {
        settings,
        registry: Registry::default(),
        workplace,
        model,
        resumed: None,
        mode: None,
    };
    let opening =
        Opening { prompt: Some(script::PROMPT.into()), is_demo: true, ..Opening::default() };
    Ok(match workbench::open(setup, opening)? {
        Ending::Quit { signal, .. } => {
            workbench::finish(Ending::Quit { signal, parting_words: Vec::new() })
        }
        _ => ExitCode::SUCCESS,
    })
}

/// The tour has the user's own theme and keys.
fn borrow_appearance(home: &Home) -> Result<()> {
    let own = Home::locate()?;
    let config = Config::load(&own)?;
    Appearance::load(&config, &own)?;
    for (setting, name) in [("theme", &config.theme), ("keymap", &config.keymap)] {
        let folder = format!("{setting}s");
        symlink(own.folder().join(&folder), home.folder().join(&folder))?;
        home.store_setting(setting, name)?;
    }
    Ok(())
}
