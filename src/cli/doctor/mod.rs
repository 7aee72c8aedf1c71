//! `crab doctor`: checks each thing that a session depends on. Only `--live` makes billed calls.

mod live;
mod store;

use std::env::{self, consts};
use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use chrono::Utc;

use super::session_flags::no_model;
use super::{block_on, output, project};
use crate::config::{Config, Findings, Home, ModelName, undated};
use crate::host;
use crate::pricing::{Table, Unpriced};
use crate::project::Project;
use crate::provider::{Connection, FailureKind, Profile};
use crate::sandbox::{self, Sandbox};
use crate::secrets::Secrets;
use crate::text::figures;
use crate::tui::Appearance;

#[derive(clap::Args)]
pub struct Arguments {
    /// The model to check [default: the one in config.toml]
    #[arg(long, short, value_name = "PROVIDER/MODEL")]
    model: Option<ModelName>,
    /// Check as if the sandbox were asked for
    #[arg(long)]
    sandbox: bool,
    /// Also make a few small billed calls, to prove tools, the cache, usage and cost
    #[arg(long)]
    live: bool,
    /// Delete, for good, a store that is listed as having lost its project
    #[arg(long, value_name = "NAME", exclusive = true)]
    delete_store: Option<String>,
}

#[derive(Default)]
struct Checklist {
    lines: Vec<String>,
    has_failed: bool,
    secrets: Secrets,
}

impl Checklist {
    fn pass(&mut self, name: &str, detail: impl AsRef<str>) {
        self.lines.push(format!("✓ {name:<9}{}", detail.as_ref()));
    }

    fn warn(&mut self, name: &str, detail: impl AsRef<str>) {
        self.lines.push(format!("! {name:<9}{}", detail.as_ref()));
    }

    fn verdict(&mut self, name: &str, has_passed: bool, passed: &str, failed: &'static str) {
        if has_passed {
            self.pass(name, passed)
        } else {
            _ = self.require::<()>(name, Err(anyhow!(failed)))
        }
    }

    fn require<T>(&mut self, name: &str, result: Result<T>) -> Option<T> {
        self.has_failed |= result.is_err();
        result.inspect_err(|error| self.lines.push(format!("✗ {name:<9}{error:#}"))).ok()
    }
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    let home = Home::locate()?;
    let project = project()?;
    if let Some(name) = &arguments.delete_store {
        return store::delete(name, &home).map(|()| ExitCode::SUCCESS);
    }
    let mut checks = Checklist::default();
    if let Some(mut config) = checks.require("config", project.config(&home)) {
        checks.secrets.add_known(&config, &home);
        let file = home.config_file();
        checks.pass(
            "config",
            format!(
                "{}{}",
                file.display(),
                if file.exists() { "" } else { " (not there; defaults apply)" }
            ),
        );
        checks.require("config", Appearance::load(&config, &home));
        for warning in &config.warnings {
            checks.warn("config", warning);
        }
        // The live report is for pasting, and the set-up is the user's own business.
        if !arguments.live {
            check_setup(&config, &home, &project, &mut checks);
        }
        if arguments.sandbox {
            config.sandbox.force();
        }
        check_sandbox(&config, &project, &mut checks);
        let name = arguments.model.or(config.model.clone()).with_context(|| no_model(&home));
        if let Some(profile) =
            checks.require("model", name.and_then(|name| Profile::of(&name, &config)))
        {
            let connection = checks.require("address", profile.provider.url());
            let connection = connection.and_then(|_| {
                checks.require("key", Connection::open(&profile.name, &config, &home))
            });
            if let Some(connection) = &connection {
                if let Some(key) = &connection.server.key {
                    checks.secrets.add(&key.secret);
                }
                block_on(check_server(connection.clone(), &mut checks))?;
            }
            check_price(&profile, &config, &home, &mut checks);
            if let Some(connection) = connection.filter(|_| arguments.live) {
                block_on(live::check(connection, &config, &home, &project, &mut checks))?;
            }
        }
    }
    store::check(&project, &mut checks);
    if !arguments.live {
        store::list_abandoned(&home, &mut checks);
    }
    check_terminal(&mut checks);
    if arguments.live {
        output::line(&format!(
            "crab {} on {} {}",
            env!("CARGO_PKG_VERSION"),
            consts::OS,
            consts::ARCH
        ))?;
    }
    // The report is for pasting, and a home folder's path holds the user's name.
    let own_folder =
        env::home_dir().filter(|_| arguments.live).map(|folder| format!("{}/", folder.display()));
    for line in &checks.lines {
        let line = own_folder
            .iter()
            .filter(|folder| folder.len() > 2)
            .fold(line.clone(), |line, folder| line.replace(folder, "~/"));
        output::paragraph(&checks.secrets.mask(&line))?;
    }
    Ok(if checks.has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

async fn check_server(
    Connection { mut profile, server, .. }: Connection,
    checks: &mut Checklist,
) -> Result<()> {
    checks.pass(
        "key",
        server.key.as_ref().map_or("none is needed".into(), |key| format!("from {}", key.source)),
    );
    let name = profile.name.clone();
    let listing = server.models().await;
    match listing {
        Ok(offers) => {
            checks.pass(
                "endpoint",
                format!("{} answers ({} wire)", server.address(), profile.provider.wire),
            );
            if offers.iter().any(|offer| {
                offer.id == name.id
                    || undated(&offer.id) == name.id
                    || offer.id.ends_with(&format!("/{}", name.id))
            }) {
                checks.pass("model", format!("{name} is listed"));
            } else {
                let some: Vec<&str> = offers.iter().take(5).map(|offer| &*offer.id).collect();
                checks.warn(
                    "model",
                    format!("the server does not list {}; it lists {}", name.id, some.join(", ")),
                );
            }
        }
        // A cloud's key may be good for calls alone.
        Err(failure)
            if matches!(failure.status, Some(400 | 404 | 405))
                && failure.cause != FailureKind::Key
                || (profile.provider.cloud.is_some() && failure.status == Some(403)) =>
        {
            checks.warn(
                "endpoint",
                format!("{} answers, but lists no models ({failure})", server.address()),
            );
        }
        Err(failure) => {
            checks.require::<()>("endpoint", Err(anyhow!(failure)));
            return Ok(());
        }
    }
    if profile.window.is_none() {
        profile.window = server.window(&name.id).await;
    }
    match (profile.window, profile.window_warning()) {
        (_, Some(warning)) => checks.warn("window", warning),
        (None, _) => checks.warn("window", "unknown; set context_window for the provider"),
        (window, _) => checks.pass("window", format!("{} tokens", figures::count(window))),
    }
    Ok(())
}

fn check_price(
    Profile { name, provider, .. }: &Profile,
    config: &Config,
    home: &Home,
    checks: &mut Checklist,
) {
    let Some((table, warnings)) = checks.require("price", Table::try_load(home, config)) else {
        return;
    };
    for warning in warnings.iter() {
        checks.warn("price", warning);
    }
    match table.price_now(name, None, Utc::now(), 0) {
        _ if provider.free => checks.pass("price", "free"),
        Some(price) => checks.pass("price", price.origin()),
        None if table.lacks_factor(&name.provider) => {
            checks.warn("price", Unpriced::NoFactor(name.provider.clone()).to_string())
        }
        None => checks
            .warn("price", format!("none, so calls will be unpriced; see `crab pricing {name}`")),
    }
}

fn check_setup(config: &Config, home: &Home, project: &Project, checks: &mut Checklist) {
    for (file, Findings { taken, left_out, faults }) in host::inventory(project, home, config).files
    {
        if left_out.is_empty() && faults.is_empty() {
            checks.pass("set-up", file)
        } else {
            checks.warn("set-up", file)
        }
        for (label, lines) in [("taken", taken), ("left out", left_out), ("fault", faults)] {
            checks.lines.extend(lines.iter().map(|line| format!("  {label:<9}{line}")));
        }
    }
}

fn check_sandbox(config: &Config, project: &Project, checks: &mut Checklist) {
    let settings = &config.sandbox;
    if settings.enabled == Some(false) {
        return checks.pass("sandbox", "off, so approved commands have all your rights");
    }
    if checks.require("sandbox", Sandbox::check(settings)).is_none() {
        return;
    }
    let sandbox = Sandbox::new(project, settings);
    let mut text = sandbox.describe(settings.is_forced());
    if let Some(line) = sandbox::remedy().filter(|_| sandbox.probe().is_err()) {
        text += &format!(" This line installs the profile:\n{line}");
    }
    if sandbox.probe().is_ok() {
        checks.pass("sandbox", text)
    } else {
        checks.warn("sandbox", text)
    }
}

fn check_terminal(checks: &mut Checklist) {
    let kind = std::env::var("TERM").unwrap_or_default();
    match crossterm::terminal::size()
        .ok()
        .filter(|_| io::stdin().is_terminal() && io::stdout().is_terminal() && kind != "dumb")
    {
        Some((columns @ 120.., rows)) => {
            checks.pass("terminal", format!("{kind}, {columns}×{rows}"))
        }
        Some((columns, rows)) => checks.pass(
            "terminal",
            format!("{kind}, {columns}×{rows}; one pane shows at a time below 120 columns"),
        ),
        None => checks.warn("terminal", "none here; the workbench needs one, `crab run` does not"),
    }
}
