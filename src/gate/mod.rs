//! Decides which tool calls go ahead, which wait for the user, and which are denied.

mod commands;
mod confinement;
mod git_lines;
mod hosts;
mod line;
mod openings;
mod paths;
mod patterns;
mod programs;
mod protected;
mod readers;
mod readings;
#[cfg(test)]
mod tests;
mod written;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use reqwest::Url;

use crate::change::Zone;
use crate::config::{
    Config, Home, Mode, Permission, Rule, RuleEffect, RuleSource, SandboxSettings, ToolKind,
};
use crate::foreign::respelt_tool_name;
use crate::project::{Project, Repository, with_home};
pub use confinement::{Enforcement, Rights};
pub use openings::Opening;
pub use paths::PathRules;
use paths::as_spelt;
use protected::Zones;
pub use protected::scripts_of;
pub use written::{Fate, WriteRules};

#[derive(Clone)]
pub struct Gate {
    pub mode: Mode,
    pub rules: Vec<Permission>,
    /// The folders and files of skills, which the model may read without a question.
    pub skill_paths: Vec<PathBuf>,
    /// The session's commands have their output here, which is all of the store that it may read.
    pub output_folders: Vec<PathBuf>,
    /// A subagent has these limits on top of its parent's.
    pub subagent: Option<SubagentLimits>,
    /// Lines that the user has allowed for the session, and for which no rule can be written.
    allowed_lines: HashSet<String>,
    /// This is as much as the machine is known to do to confine a command.
    pub enforcement: Enforcement,
    /// Someone is there to answer questions.
    pub is_attended: bool,
    sandbox: SandboxSettings,
    /// The settings open these to commands, for reading and for writing.
    opened: [Vec<PathBuf>; 2],
    project: Project,
    /// A change to any of these, or to what is in them, could grant more.
    protected: Vec<PathBuf>,
    extra_folders: Vec<PathBuf>,
}

#[derive(Clone)]
pub struct SubagentLimits {
    /// With a list, the subagent may call no other tool.
    pub tools: Option<Vec<String>>,
    pub denied_tools: Vec<String>,
    pub may_change_files: bool,
}

/// What a tool call would do. Paths are as the model wrote them.
#[derive(Clone, Copy, Debug)]
pub enum Access<'a> {
    Read {
        tool: &'a str,
        path: &'a str,
    },
    Edit(&'a str),
    Command(&'a str),
    /// A command that is to run outside any sandbox.
    Unconfined(&'a str),
    /// Lets a confined command past one of its limits.
    Opening(&'a Opening),
    /// A tool that is judged by its name alone, as an MCP server's is.
    Tool(&'a str),
    /// Starts a subagent, with this name if it has one.
    Agent(Option<&'a str>),
    Fetch(&'a Url),
    WebSearch,
    /// Stops a job that the model has started.
    OwnJob,
    /// Only looks at what crab has at hand, which this names.
    Harmless(&'a str),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// With the mode or the rules that allow it.
    Allow(String),
    /// With the rules that would spare the question, if there can be any.
    Ask(Vec<Rule>),
    Deny {
        by: String,
        why: String,
    },
}

impl<'a> Access<'a> {
    /// Returns the shell line, if it is a command.
    pub fn line(self) -> Option<&'a str> {
        match self {
            Self::Command(line) | Self::Unconfined(line) => Some(line),
            _ => None,
        }
    }
}

impl Verdict {
    fn allowed_by(permission: &Permission) -> Self {
        Self::Allow(format!("rule {permission}"))
    }

    fn denied_by(permission: &Permission) -> Self {
        Self::Deny {
            by: format!("rule {permission}"),
            why: format!("the user's rule `{permission}` forbids it"),
        }
    }

    fn ground(self) -> Option<String> {
        if let Self::Allow(ground) = self { Some(ground) } else { None }
    }
}

impl Gate {
    pub fn new(config: &Config, home: &Home, project: &Project) -> Self {
        let located = |folders: &[String]| -> Vec<PathBuf> {
            let locate = |it: &String| project.locate_from(&project.root, &with_home(it)).path;
            folders.iter().map(locate).collect()
        };
        Self {
            mode: config.mode,
            rules: config.rules.clone(),
            skill_paths: Vec::new(),
            output_folders: Vec::new(),
            subagent: None,
            allowed_lines: HashSet::new(),
            enforcement: Enforcement::None,
            is_attended: false,
            sandbox: config.sandbox.clone(),
            opened: [located(&config.sandbox.readable), located(&config.sandbox.writable)],
            project: project.clone(),
            protected: protected::paths(config, home, project),
            extra_folders: located(&config.extra_folders),
        }
    }

    /// Judges an access that a call of this tool would make.
    pub fn judge_call(&self, tool: &str, access: Access) -> Verdict {
        if matches!(access, Access::Harmless(_))
            && ToolKind::of(tool).is_some()
            && let denial @ Verdict::Deny { .. } = self.judge_by_name(tool)
        {
            return denial;
        }
        let Some(limits) = &self.subagent else { return self.judge(access) };
        let deny = |why: &str| Verdict::Deny { by: "subagent".into(), why: why.into() };
        let is_listed = |tools: &Vec<String>| tools.iter().any(|listed| covers_tool(listed, tool));
        match (access, self.judge(access)) {
            (Access::Agent(_), _) => deny("a subagent cannot start subagents"),
            (Access::Harmless(_), verdict) => verdict,
            _ if !limits.tools.as_ref().is_none_or(is_listed)
                || is_listed(&limits.denied_tools) =>
            {
                deny("this agent's list of tools does not have it")
            }
            (_, verdict @ Verdict::Deny { .. }) => verdict,
            (Access::Edit(_) | Access::OwnJob, _) if !limits.may_change_files => {
                deny("this subagent may not change anything; report what should change")
            }
            // A command that the mode or a rule allows may well change files, so only known readers
            // go unasked, and what the sandbox keeps from changing any.
            (Access::Command(_) | Access::Unconfined(_) | Access::Tool(_), _)
                if !limits.may_change_files =>
            {
                let mut strict =
                    Self { mode: Mode::Plan, allowed_lines: HashSet::new(), ..self.clone() };
                strict.rules.retain(|it| {
                    it.effect != RuleEffect::Allow || it.rule.kind() != Some(ToolKind::Shell)
                });
                strict.judge(access)
            }
            (_, verdict) => verdict,
        }
    }

    pub fn judge(&self, access: Access) -> Verdict {
        match self.judge_without_ask_rules(access) {
            Verdict::Allow(_) | Verdict::Ask(_) if self.must_ask(access) => {
                Verdict::Ask(Vec::new())
            }
            verdict => verdict,
        }
    }

    /// Says whether a hook's word may stand in for the user's. It may not in plan mode, against an
    /// ask rule, or where protected files are concerned.
    pub fn can_be_waived(&self, access: Access) -> bool {
        let mut lenient = Self { mode: Mode::Auto, ..self.clone() };
        let mut judged = access;
        if let Some(line) = access.line().filter(|_| !self.is_forbidden_escape(access)) {
            lenient.mode = Mode::Edits;
            lenient.enforcement = Enforcement::Partial;
            lenient.sandbox = SandboxSettings { enabled: Some(true), ..Default::default() };
            judged = Access::Command(line);
        }
        let is_protected = |path: &str| self.is_protected(&self.project.cwd.join(with_home(path)));
        self.mode != Mode::Plan
            && self.subagent.as_ref().is_none_or(|limits| limits.may_change_files)
            && !matches!(access, Access::Edit(path) if is_protected(path))
            && matches!(lenient.judge(judged), Verdict::Allow(_))
    }

    /// Says whether a rule is about this call. In doubt it is, as a deny rule would be.
    pub fn covers(&self, rule: &Rule, tool: &str, access: Option<Access>) -> bool {
        let is_among = |kinds: &[ToolKind]| {
            [ToolKind::of(tool), rule.kind()]
                .iter()
                .all(|it| it.is_some_and(|it| kinds.contains(&it)))
        };
        let is_same_kind = is_among(ToolKind::READING) || is_among(&[ToolKind::Edit]);
        match rule.pattern {
            None => covers_tool(&rule.tool, tool),
            Some(_) => {
                (rule.tool == tool || is_same_kind)
                    && access.is_some_and(|access| self.would_deny([rule].into_iter(), access))
            }
        }
    }

    pub fn must_ask(&self, access: Access) -> bool {
        if let Access::Opening(opening) = access {
            return self.rule_against(RuleEffect::Ask, opening).is_some();
        }
        let mut rules = self
            .rules
            .iter()
            .filter(|it| it.effect == RuleEffect::Ask)
            .map(|it| &it.rule)
            .peekable();
        rules.peek().is_some() && self.would_deny(rules, access)
    }

    fn would_deny<'a>(&self, rules: impl Iterator<Item = &'a Rule>, access: Access) -> bool {
        let rules = rules.map(|rule| Permission {
            effect: RuleEffect::Deny,
            rule: rule.clone(),
            source: RuleSource::Session,
        });
        let alone = Self {
            mode: Mode::Auto,
            rules: rules.collect(),
            allowed_lines: HashSet::new(),
            enforcement: Enforcement::None,
            ..self.clone()
        };
        !matches!(alone.judge_without_ask_rules(access), Verdict::Allow(_))
    }

    fn judge_without_ask_rules(&self, access: Access) -> Verdict {
        match access {
            Access::Read { tool, path } => {
                let is_skill = || {
                    let real = self.project.locate(path).path;
                    self.skill_paths.iter().any(|skill| real.starts_with(skill))
                };
                match self.judge_read(tool, &self.project.cwd.join(with_home(path))) {
                    Verdict::Ask(_) if is_skill() => Verdict::Allow("a skill".into()),
                    verdict => verdict,
                }
            }
            Access::Edit(path) => self.judge_edit(&self.project.cwd.join(with_home(path))),
            Access::Command(line) => self.judge_line(line, true),
            Access::Unconfined(line) => self.judge_unconfined(line),
            Access::Opening(opening) => self.judge_opening(opening),
            Access::Tool(name) => self.judge_by_name(name),
            Access::Agent(name) => self.judge_agent(name),
            Access::Fetch(url) => self.judge_fetch(url),
            Access::WebSearch => self.judge_web_search(),
            Access::Harmless(what) => Verdict::Allow(what.into()),
            Access::OwnJob => Verdict::Allow("its own job".into()),
        }
    }

    /// Returns what searches and listings must leave out. They cannot ask about one file, so an ask
    /// rule hides it from them too.
    pub fn unreadable(&self) -> PathRules {
        let asking = self
            .path_rules(RuleEffect::Ask, ToolKind::READING)
            .filter(|it| it.rule.pattern.is_some());
        PathRules::new(
            self.path_rules(RuleEffect::Deny, ToolKind::READING).chain(asking),
            &self.project,
        )
    }

    /// Returns the rule that settles whether a file may be sent without a question, if there is
    /// one.
    pub fn ruling_on(&self) -> impl Fn(&Path) -> Option<RuleEffect> + Send + Sync + use<> {
        let unreadable = self.unreadable();
        let allowed = self.allowed(ToolKind::READING);
        let extra = self.extra_folders.clone();
        move |path| {
            let is_extra =
                || extra.iter().any(|folder| path.starts_with(folder)).then_some(RuleEffect::Allow);
            unreadable
                .covering(path)
                .or(allowed.covering(path))
                .map(|it| it.effect)
                .or_else(is_extra)
        }
    }

    fn denied_to_read(&self) -> PathRules {
        PathRules::new(self.path_rules(RuleEffect::Deny, ToolKind::READING), &self.project)
    }

    /// Takes on what the user has allowed or denied in another session, for that session alone.
    pub fn inherit_from(&mut self, other: &Self) {
        let rules = other.rules.iter().filter(|rule| rule.source == RuleSource::Session);
        self.rules.extend(rules.cloned());
        self.allowed_lines.extend(other.allowed_lines.iter().cloned());
    }

    pub fn allow_line(&mut self, line: &str) {
        self.allowed_lines.insert(line.into());
    }

    fn judge_read(&self, tool: &str, path: &Path) -> Verdict {
        let real = self.project.locate_from(&self.project.cwd, path);
        let unreadable = self.denied_to_read();
        let whole_tool = self
            .rules_for(RuleEffect::Deny, ToolKind::READING)
            .find(|denial| denial.rule == Rule { tool: tool.into(), pattern: None });
        let is_within = |folders: &[PathBuf]| folders.iter().any(|it| real.path.starts_with(it));
        let is_stored = real.path.starts_with(self.project.store.parent());

        match whole_tool
            .or(unreadable.covering(&real.path))
            .or(unreadable.covering(&as_spelt(&self.project.cwd, path)))
        {
            Some(denial) => Verdict::denied_by(denial),
            None if is_within(&self.output_folders) => Verdict::Allow("its own output".into()),
            None if !is_stored && (real.zone != Zone::Outside || self.mode == Mode::Auto) => {
                self.by_mode()
            }
            None if !is_stored && is_within(&self.extra_folders) => {
                Verdict::Allow("an extra folder".into())
            }
            None => self.allowed(ToolKind::READING).covering(&real.path).map_or_else(
                || {
                    Verdict::Ask(vec![Rule::for_kind(
                        ToolKind::Read,
                        globset::escape(&real.path.to_string_lossy()),
                    )])
                },
                Verdict::allowed_by,
            ),
        }
    }

    fn judge_edit(&self, path: &Path) -> Verdict {
        let real = self.project.locate_from(&self.project.cwd, path).path;
        let unwritable = self.unwritable();
        if let Some(denial) =
            unwritable.covering(&real).or(unwritable.covering(&as_spelt(&self.project.cwd, path)))
        {
            return Verdict::denied_by(denial);
        }

        match (self.mode, if self.is_protected(path) { Zone::Control } else { self.zone(&real) }) {
            (Mode::Plan, _) => Verdict::Deny {
                by: "mode plan".into(),
                why: "edits are not allowed in plan mode".into(),
            },
            (Mode::Auto, _) | (Mode::Edits, Zone::Project) => self.by_mode(),
            (_, Zone::Control) => Verdict::Ask(Vec::new()),
            _ => self
                .allowed(&[ToolKind::Edit])
                .covering(&real)
                .map_or(Verdict::Ask(Vec::new()), Verdict::allowed_by),
        }
    }

    fn is_protected(&self, path: &Path) -> bool {
        let readings = [
            as_spelt(&self.project.cwd, path),
            self.project.locate_from(&self.project.cwd, path).path,
        ];
        readings.iter().any(|path| self.zone(path) == Zone::Control)
    }

    /// Starting a subagent changes nothing by itself, so only a rule stops it.
    fn judge_agent(&self, name: Option<&str>) -> Verdict {
        let mut denials = self.rules_for(RuleEffect::Deny, &[ToolKind::Agent]);
        let covers = |pattern: &String| patterns::fits_wildcard(pattern, name.unwrap_or_default());
        let denial = denials.find(|denial| denial.rule.pattern.as_ref().is_none_or(covers));
        denial.map_or_else(|| self.by_mode(), Verdict::denied_by)
    }

    fn judge_fetch(&self, url: &Url) -> Verdict {
        let covering = |effect| {
            self.rules_for(effect, &[ToolKind::Fetch])
                .find(|permission| hosts::covers(permission, url))
        };
        match (covering(RuleEffect::Deny), covering(RuleEffect::Allow)) {
            (Some(denial), _) => Verdict::denied_by(denial),
            // A fetch must not get round a sandbox that was asked for.
            _ if self.is_forced() && !self.sandbox.network => Verdict::Ask(Vec::new()),
            _ if self.mode == Mode::Auto => self.by_mode(),
            (_, Some(allowed)) => Verdict::allowed_by(allowed),
            _ => Verdict::Ask(vec![Rule::for_kind(ToolKind::Fetch, hosts::name_of(url))]),
        }
    }

    /// A rule against all fetching is against the web.
    fn judge_web_search(&self) -> Verdict {
        let mut denials = self.rules_for(RuleEffect::Deny, &[ToolKind::Fetch]);
        if let Some(denial) = denials.find(|it| it.rule.pattern.is_none()) {
            return Verdict::denied_by(denial);
        }
        match self.judge_by_name(ToolKind::WebSearch.tool()) {
            denial @ Verdict::Deny { .. } => denial,
            _ if self.is_forced() && !self.sandbox.network => Verdict::Ask(Vec::new()),
            verdict => verdict,
        }
    }

    fn judge_by_name(&self, name: &str) -> Verdict {
        let covering = |effect| {
            let mut rules = self.rules.iter().filter(|permission| permission.effect == effect);
            rules.find(|permission| covers_tool(&permission.rule.tool, name))
        };
        match (covering(RuleEffect::Deny), covering(RuleEffect::Allow)) {
            (Some(denial), _) => Verdict::denied_by(denial),
            _ if self.mode == Mode::Auto => self.by_mode(),
            (_, Some(allowed)) => Verdict::allowed_by(allowed),
            _ => Verdict::Ask(vec![Rule { tool: name.into(), pattern: None }]),
        }
    }

    fn allowed(&self, kinds: &[ToolKind]) -> PathRules {
        PathRules::new(self.path_rules(RuleEffect::Allow, kinds), &self.project)
    }

    /// What may not be read may not be changed either, since a failed edit quotes the file.
    fn unwritable(&self) -> PathRules {
        PathRules::new(
            self.path_rules(RuleEffect::Deny, ToolKind::READING)
                .chain(self.path_rules(RuleEffect::Deny, &[ToolKind::Edit])),
            &self.project,
        )
    }

    fn zone(&self, real: &Path) -> Zone {
        self.zones().of(real)
    }

    fn zones(&self) -> Zones {
        let in_git = self.project.repository.iter().flat_map(Repository::control_paths);
        let in_git = in_git.map(|path| self.project.locate_from(&self.project.root, &path).path);
        let protected = in_git.chain(self.protected.clone()).collect();
        Zones::new(&self.project, protected, self.extra_folders.clone())
    }

    /// A bare `grep` or `glob` is about the tool, and about no path.
    fn path_rules<'a>(
        &'a self,
        effect: RuleEffect,
        kinds: &'a [ToolKind],
    ) -> impl Iterator<Item = &'a Permission> {
        self.rules_for(effect, kinds).filter(|Permission { rule, .. }| {
            rule.pattern.is_some() || rule.kind() != Some(ToolKind::Search)
        })
    }

    fn rules_for<'a>(
        &'a self,
        effect: RuleEffect,
        kinds: &'a [ToolKind],
    ) -> impl Iterator<Item = &'a Permission> {
        self.rules.iter().filter(move |permission| {
            permission.effect == effect
                && permission.rule.kind().is_some_and(|kind| kinds.contains(&kind))
        })
    }

    fn by_mode(&self) -> Verdict {
        Verdict::Allow(format!("mode {}", self.mode))
    }
}

/// A name may have wildcards, and `mcp__SERVER` covers all of a server's tools.
fn covers_tool(written: &str, tool: &str) -> bool {
    let fits = |written: &str, tool: &str| {
        [written, &format!("{written}__*")]
            .iter()
            .any(|pattern| patterns::fits_wildcard(pattern, tool))
    };
    fits(written, tool)
        || respelt_tool_name(tool)
            .is_some_and(|tool| fits(&written.replace('-', "_"), &tool.replace('-', "_")))
}
