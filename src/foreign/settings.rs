//! Claude Code's `settings.json` files.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde_json::{Map, Value};

use super::folders::Folders;
use super::hooks;
use super::rules::{Anchor, first_command, forbids_nothing, rule};
use super::sandbox::{SandboxReader, SandboxSetting};
use crate::config::credentials::shown_value;
use crate::config::{
    Config, Hook, Inventory, Mode, Owner, Permission, RuleEffect, RuleSource, ToolKind, UserFile,
};

/// Variables with these starts steer Claude Code itself, and some hold its key.
const OWN_VARIABLES: [&str; 6] = ["ANTHROPIC_", "CLAUDE_", "DISABLE_", "MAX_", "MCP_", "BASH_MAX_"];
const NO_SUCH_SETTING: &str = "crab has no such setting";

/// One thing that a file asks for.
enum Setting {
    Rule(Permission),
    /// This stands in for a deny rule that crab cannot write.
    Guard(Permission),
    Hook(Hook),
    NoHooks,
    Folder(String),
    Variable(String, String),
    Mode(Mode),
    NoServer(String),
    Sandbox(SandboxSetting),
}

struct SettingsFile<'a> {
    name: String,
    anchor: Anchor,
    settings: Vec<Setting>,
    inventory: &'a mut Inventory,
}

/// Returns the servers of `.mcp.json` that the files turn off.
pub fn add(config: &mut Config, folders: &Folders) -> Result<Vec<String>> {
    let own_hooks = config.hooks.len();
    let own_variables = config.env.clone();
    let mut disabled_servers = Vec::new();
    let mut has_hooks = true;
    let has_own_sandbox = config.sandbox.enabled.is_some();
    for (path, owner, folder) in folders.settings() {
        let name = folders.name_of(&path, owner);
        let inside =
            |folder: &Path| folder.strip_prefix(&folders.root).unwrap_or(folder).to_path_buf();
        let anchor = match owner {
            Owner::Home => Anchor { of_file: folder, in_project: PathBuf::new() },
            Owner::Project => Anchor { of_file: inside(&folder), in_project: inside(&folder) },
        };
        let mut file = SettingsFile {
            name: name.clone(),
            anchor,
            settings: Vec::new(),
            inventory: &mut config.inventory,
        };
        if let Err(error) = file.read(&path) {
            bail!(
                "{error:#}; crab does not start without the rules in that file, so mend it, \
                 or set other_agents = false in config.toml"
            );
        }
        // Claude Code adds rules to these files all day, which must not cost the hooks or the
        // sandbox's settings their trust.
        let (hooks, rest): (_, Vec<_>) =
            file.settings.into_iter().partition(|it| matches!(it, Setting::Hook(_)));
        let (of_sandbox, rest) = rest.into_iter().partition(|it| matches!(it, Setting::Sandbox(_)));
        let mut settings = granted(rest, [&name, &name], owner, config);
        settings.extend(granted(of_sandbox, [&name, &format!("{name} (sandbox)")], owner, config));
        settings.extend(granted(hooks, [&name, &format!("{name} (hooks)")], owner, config));
        for setting in settings {
            match setting {
                Setting::Mode(_) if config.has_own_mode => {
                    config.inventory.leave_out(
                        &name,
                        setting.describe(),
                        "config.toml sets the mode",
                    );
                    continue;
                }
                Setting::Sandbox(SandboxSetting::Enabled(_)) if has_own_sandbox => {
                    config.inventory.leave_out(&name, setting.describe(), "config.toml sets that");
                    continue;
                }
                _ => config.inventory.take(&name, setting.describe()),
            }
            match setting {
                Setting::Rule(permission) | Setting::Guard(permission) => {
                    config.rules.push(permission)
                }
                Setting::Hook(hook) => {
                    if !config.hooks.contains(&hook) {
                        config.hooks.push(hook);
                    }
                }
                Setting::NoHooks => has_hooks = false,
                Setting::Folder(folder) => config.extra_folders.push(folder),
                Setting::Variable(name, value) => drop(config.env.insert(name, value)),
                Setting::Mode(mode) => config.mode = mode,
                Setting::NoServer(name) => disabled_servers.push(name),
                Setting::Sandbox(SandboxSetting::Host(effect, rule)) => {
                    let source = RuleSource::File(name.clone());
                    config.rules.push(Permission { effect, rule, source });
                }
                Setting::Sandbox(setting) => setting.apply(&mut config.sandbox),
            }
        }
    }
    config.env.extend(own_variables);
    config.hooks.truncate(if has_hooks { usize::MAX } else { own_hooks });
    Ok(disabled_servers)
}

/// Says whether a text that cannot be understood may have a rule or a hook in it that forbids
/// something.
fn forbids_something(text: &str) -> bool {
    let mut words = text.split(|c: char| !c.is_alphanumeric());
    words.any(|word| ["deny", "ask", "PreToolUse"].contains(&word))
}

/// Returns the settings that need no trust, and the others too if the file has it.
fn granted(
    mut settings: Vec<Setting>,
    [name, trusted_as]: [&str; 2],
    owner: Owner,
    config: &mut Config,
) -> Vec<Setting> {
    let risky: Vec<&Setting> = settings.iter().filter(|setting| setting.needs_trust()).collect();
    let [asks_for, content] = [Setting::describe, Setting::in_full]
        .map(|text| risky.iter().map(|it| text(it) + "\n").collect::<String>());
    if !risky.is_empty() && !config.ask_trust(trusted_as, owner, asks_for, &content) {
        for setting in risky.iter() {
            config.inventory.leave_out(name, setting.describe(), "see `crab trust`");
        }
        settings.retain(|setting| !setting.needs_trust());
    }
    settings
}

impl Setting {
    /// Of the ask rules, only one for reading stands between a file and the provider when no other
    /// rule is trusted.
    fn needs_trust(&self) -> bool {
        match self {
            Self::Rule(Permission { effect: RuleEffect::Deny, .. }) => false,
            Self::Rule(Permission { effect: RuleEffect::Ask, rule, .. }) => {
                !rule.kind().is_some_and(|kind| ToolKind::READING.contains(&kind))
            }
            Self::Guard(_) => false,
            Self::NoServer(_) => false,
            Self::Sandbox(setting) => setting.needs_trust(),
            _ => true,
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Rule(permission) | Self::Guard(permission) => permission.to_string(),
            Self::Hook(hook) => hook.describe(),
            Self::NoHooks => "turning off all of Claude Code's hooks".into(),
            Self::Folder(folder) => format!("the extra folder {folder}"),
            Self::Variable(name, value) => {
                format!("the variable {name}={}", shown_value(name, value))
            }
            Self::Mode(mode) => format!("the mode {mode}"),
            Self::NoServer(name) => format!("turning off the server {name}"),
            Self::Sandbox(setting) => setting.describe(),
        }
    }

    /// Trust goes by this, which has what a description masks.
    fn in_full(&self) -> String {
        match self {
            Self::Variable(name, value) => format!("{name}={value}"),
            _ => self.describe(),
        }
    }
}

impl SettingsFile<'_> {
    /// Fails only if something that the file forbids would otherwise be allowed.
    fn read(&mut self, path: &Path) -> Result<()> {
        let Some(file) = UserFile::read(path)? else { return Ok(()) };
        self.inventory.of(&self.name).faults.extend(file.encoding_warning());
        let settings = match file.parse_json::<Map<String, Value>>() {
            Ok(settings) => settings,
            Err(error) if forbids_something(&file.text) => return Err(error),
            Err(error) => {
                self.inventory.fault(&self.name, format!("{error:#}; none of its settings apply"));
                return Ok(());
            }
        };
        for (key, value) in settings {
            match (&*key, value) {
                ("$schema", _) | (_, Value::Null) | ("disableAllHooks", Value::Bool(false)) => {}
                ("permissions", Value::Object(permissions)) => {
                    self.read_permissions(permissions)?
                }
                ("permissions", value) if forbids_something(&value.to_string()) => {
                    bail!("{}: `permissions` must be an object", self.name)
                }
                ("hooks", Value::Object(events)) => {
                    let hooks = hooks::read(events, &self.name, &self.anchor, self.inventory);
                    self.settings.extend(hooks.into_iter().map(|hook| {
                        Setting::Hook(Hook { subfolder: self.anchor.in_project.clone(), ..hook })
                    }));
                }
                ("disableAllHooks", Value::Bool(true)) => self.settings.push(Setting::NoHooks),
                ("env", Value::Object(variables)) => self.read_variables(variables),
                ("disabledMcpjsonServers", names) => {
                    let names = self.texts(&key, names);
                    self.settings.extend(names.into_iter().map(Setting::NoServer));
                }
                ("sandbox", Value::Object(sandbox)) => {
                    let read = SandboxReader::read(sandbox, &self.anchor);
                    self.settings.extend(read.settings.into_iter().map(Setting::Sandbox));
                    for (what, why) in read.left_out {
                        self.leave_out(&what, &why);
                    }
                }
                ("permissions" | "hooks" | "env" | "sandbox" | "disableAllHooks", _) => {
                    self.misshapen(&key)
                }
                ("enableAllProjectMcpServers" | "enabledMcpjsonServers", _) => {
                    self.leave_out(&key, "crab asks about .mcp.json itself")
                }
                ("model", _) => self.leave_out(&key, "crab's model is set with /model"),
                _ => self.leave_out(&key, NO_SUCH_SETTING),
            }
        }
        Ok(())
    }

    fn read_rules(&mut self, effect: RuleEffect, listed: Value) -> Result<()> {
        let items = listed.as_array().map_or(std::slice::from_ref(&listed), Vec::as_slice);
        if effect != RuleEffect::Allow && items.iter().any(|it| it.is_object() || it.is_array()) {
            bail!("{}: `{effect}` must be a list of rules", self.name);
        }
        let source = RuleSource::File(self.name.clone());
        for written in self.texts(&effect.to_string(), listed) {
            let why = match rule(&written, effect, &self.anchor) {
                Ok(rule) => {
                    self.settings.push(Setting::Rule(Permission {
                        effect,
                        rule,
                        source: source.clone(),
                    }));
                    continue;
                }
                Err(why) => why,
            };
            if effect == RuleEffect::Allow || forbids_nothing(&written) {
                self.leave_out(&format!("{effect} {written}"), &why);
            } else if let Some(rule) = first_command(&written) {
                let why = format!("a rule is for one command, so crab asks about {rule} instead");
                self.leave_out(&format!("{effect} {written}"), &why);
                self.settings.push(Setting::Guard(Permission {
                    effect: RuleEffect::Ask,
                    rule,
                    source: source.clone(),
                }));
            } else {
                bail!("{}: {effect} {written}: {why}", self.name);
            }
        }
        Ok(())
    }

    fn read_permissions(&mut self, permissions: Map<String, Value>) -> Result<()> {
        for (key, value) in permissions {
            match (&*key, key.parse::<RuleEffect>()) {
                (_, Ok(effect)) => self.read_rules(effect, value)?,
                ("additionalDirectories", _) => {
                    for folder in self.texts(&key, value) {
                        let whole = if folder.starts_with('~') {
                            folder
                        } else {
                            self.anchor.in_project.join(folder).display().to_string()
                        };
                        self.settings.push(Setting::Folder(whole));
                    }
                }
                ("defaultMode", _) => match value.as_str().unwrap_or_default() {
                    "default" => self.settings.push(Setting::Mode(Mode::Ask)),
                    "acceptEdits" => self.settings.push(Setting::Mode(Mode::Edits)),
                    "plan" => self.settings.push(Setting::Mode(Mode::Plan)),
                    "bypassPermissions" => self.settings.push(Setting::Mode(Mode::Auto)),
                    "auto" => self.leave_out(
                        "defaultMode auto",
                        "crab's auto mode has nothing that judges calls for you",
                    ),
                    _ => self.leave_out(&format!("defaultMode {value}"), "crab has no such mode"),
                },
                _ => self.leave_out(&format!("permissions.{key}"), NO_SUCH_SETTING),
            }
        }
        Ok(())
    }

    fn read_variables(&mut self, variables: Map<String, Value>) {
        for (name, value) in variables {
            let value = value.as_str().map_or(value.to_string(), String::from);
            if OWN_VARIABLES.iter().any(|start| name.starts_with(start)) {
                self.leave_out(&format!("the variable {name}"), "it is for Claude Code itself");
            } else if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
                self.misshapen("env");
            } else {
                self.settings.push(Setting::Variable(name, value));
            }
        }
    }

    /// One bad entry does not cost the others, and a text by itself counts as a list of one.
    fn texts(&mut self, key: &str, value: Value) -> Vec<String> {
        let items = if let Value::Array(items) = value { items } else { vec![value] };
        if items.iter().any(|item| !item.is_string() && !item.is_null()) {
            self.misshapen(key);
        }
        items.iter().filter_map(Value::as_str).map(String::from).collect()
    }

    fn misshapen(&mut self, key: &str) {
        self.inventory.fault(
            &self.name,
            format!("{}: `{key}` has a value of the wrong kind, which is left out", self.name),
        );
    }

    fn leave_out(&mut self, what: &str, why: &str) {
        self.inventory.leave_out(&self.name, what, why);
    }
}
