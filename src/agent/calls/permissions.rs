//! The mode and the rules of one session, which the user can change in the middle of a turn.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};

use crate::agent::live::Live;
use crate::agent::shared::Shared;
use crate::agent::workplace::Workplace;
use crate::config::{Grants, Permission, Rule, RuleEffect, RuleSource, Rules};
use crate::gate::{Access, Gate, SubagentLimits, Verdict};
use crate::hook::Decision;
use crate::log::Outcome;
use crate::output::Output;
use crate::sandbox::Sandbox;
use crate::setup::NamedAgent;
use crate::sys::{FileWatch, lock};

pub const BY_USER: &str = "user";
pub const BY_HOOK: &str = "hook";

#[derive(Clone)]
pub struct Permissions {
    shared: Arc<Shared>,
    /// A subagent has its parent's, for the mode.
    live: Live,
    /// This has only what holds for this session alone.
    own: Arc<Mutex<Gate>>,
    subagent: Option<SubagentLimits>,
    sandbox: Sandbox,
    is_sandbox_forced: bool,
}

pub enum Clearance {
    Granted {
        by: String,
    },
    /// These rules would spare the question from now on. If a rule or a hook insists on it, nothing
    /// would.
    NeedsApproval(Option<Vec<Rule>>),
    /// The output is what the model is told.
    Denied {
        by: String,
        output: Output,
    },
}

impl Permissions {
    pub fn new(shared: Arc<Shared>, live: Live, workplace: &Workplace) -> Self {
        let Workplace { project, limits, sandbox, .. } = workplace;
        let config = limits.confining(&shared.settings.config);
        let mut own = Gate::new(&config, &shared.settings.home, project);
        let denied = Rules { deny: limits.denied.clone(), ..Rules::default() };
        own.rules = denied.from(RuleSource::File("the command line".into())).collect();
        own.is_attended = shared.settings.attended;
        Self {
            is_sandbox_forced: config.sandbox.is_forced(),
            sandbox: sandbox.clone(),
            own: Arc::new(own.into()),
            subagent: None,
            live,
            shared,
        }
    }

    /// A subagent goes by its parent's mode and rules as they change, so it never has more rights.
    pub fn for_subagent(&self, agent: Option<&NamedAgent>) -> Self {
        let limits = SubagentLimits {
            tools: agent.and_then(|it| it.tools.clone()),
            denied_tools: agent.map(|it| it.denied_tools.clone()).unwrap_or_default(),
            may_change_files: agent.is_some_and(NamedAgent::may_change_files),
        };
        Self { subagent: Some(limits), ..self.clone() }
    }

    pub fn inherit_from(&self, starter: &Self) {
        let theirs = lock(&starter.own).clone();
        lock(&self.own).inherit_from(&theirs);
    }

    /// Returns the gate as it is at this moment.
    pub fn gate(&self) -> Gate {
        let mut gate = lock(&self.own).clone();
        gate.mode = self.live.mode();
        gate.subagent = self.subagent.clone();
        gate.enforcement = self.sandbox.enforcement(self.is_sandbox_forced);
        gate.rules.splice(..0, lock(&self.shared.rules).iter().cloned());
        gate
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    pub fn is_attended(&self) -> bool {
        self.shared.settings.attended
    }

    /// Says what commands can do just now. It may have to probe the machine.
    pub fn describe_sandbox(&self) -> Option<String> {
        self.gate().wants_sandbox().then(|| self.sandbox.describe(self.is_sandbox_forced))
    }

    /// With nobody to ask, a question is a denial. `of_hooks` is what the hooks have decided, if
    /// anything.
    pub fn judge(&self, tool: &str, access: Access, of_hooks: Option<Decision>) -> Clearance {
        let gate = self.gate();
        let verdict = match (gate.judge_call(tool, access), of_hooks) {
            (Verdict::Allow(_), Some(Decision::Ask)) => Verdict::Ask(Vec::new()),
            (Verdict::Ask(_), Some(Decision::Allow)) if gate.can_be_waived(access) => {
                Verdict::Allow(BY_HOOK.into())
            }
            (verdict, _) => verdict,
        };
        let insisting = if of_hooks == Some(Decision::Ask) {
            Some(BY_HOOK)
        } else {
            gate.must_ask(access).then_some("rule")
        };
        let (by, why) = match verdict {
            Verdict::Allow(by) => return Clearance::Granted { by },
            Verdict::Ask(rules) if self.shared.settings.attended => {
                return Clearance::NeedsApproval(Some(rules).filter(|_| insisting.is_none()));
            }
            Verdict::Ask(_) if let Some(who) = insisting => (
                who.into(),
                format!(
                    "a {who} of the user's wants this approved, and nobody is there to do that"
                ),
            ),
            Verdict::Ask(rules)
                if matches!(access, Access::Opening(_)) || gate.is_forbidden_escape(access) =>
            {
                let rule = rules.first().map(|rule| format!("; the rule {rule} would"));
                let rule = rule.unwrap_or_default();
                ("sandbox".into(), format!("nobody is there to let this past the sandbox{rule}"))
            }
            Verdict::Ask(_) if self.subagent.as_ref().is_some_and(|it| !it.may_change_files) => (
                "subagent".into(),
                "this subagent only reads, and nobody is there to approve this".into(),
            ),
            Verdict::Ask(_) => (
                format!("mode {}", gate.mode),
                format!(
                    "this needs approval in {} mode, and nobody is there to give it",
                    gate.mode
                ),
            ),
            Verdict::Deny { by, why } => (by, why),
        };
        let output = Output::stopped(Outcome::Denied, format!("Denied: {why}."));
        Clearance::Denied { by, output: Output { headline: format!("denied: {why}"), ..output } }
    }

    /// Returns once a rule that has been saved, in whichever session or crab, allows the access.
    pub async fn wait_for_rule(&self, tool: &str, access: Access<'_>) -> String {
        let settings = &self.shared.settings;
        loop {
            let watch = Grants::watch(&settings.home, &settings.project.main_root);
            if let Ok(grants) = Grants::load(&settings.home, &settings.project.main_root) {
                let mut rules = lock(&self.shared.rules);
                for saved in grants.permissions.from(RuleSource::Saved) {
                    if !rules.contains(&saved) {
                        rules.push(saved);
                    }
                }
            }
            if let Clearance::Granted { by } = self.judge(tool, access, None) {
                return by;
            }
            FileWatch::change_in(watch.as_ref()).await;
        }
    }

    /// Puts a command's rules in force for its turn.
    pub fn add_for_turn(&self, rules: &[Permission]) {
        self.end_for_turn(rules);
        lock(&self.own).rules.extend_from_slice(rules);
    }

    pub fn end_for_turn(&self, rules: &[Permission]) {
        lock(&self.own).rules.retain(|rule| !rules.contains(rule));
    }

    pub fn allow_skills(&self, paths: Vec<PathBuf>) {
        lock(&self.own).skill_paths = paths;
    }

    /// Lets the model read the command output of these sessions: its own, and those it was forked
    /// from.
    pub fn allow_output_of<'a>(&self, sessions: impl Iterator<Item = &'a String>) {
        let store = &self.shared.settings.project.store;
        lock(&self.own).output_folders = sessions.map(|id| store.output_of(id)).collect();
    }

    /// Allows the like of an access from now on, and returns what the log should say of that.
    pub fn remember(&self, access: Access, rules: Vec<Rule>, source: RuleSource) -> String {
        if let Some(line) = access.line()
            && rules.is_empty()
        {
            lock(&self.own).allow_line(line);
        }
        let mut by = format!("{BY_USER}, {source}");
        for rule in rules {
            by += &format!("; rule allow {rule}");
            let added =
                self.add(Permission { effect: RuleEffect::Allow, rule, source: source.clone() });
            if let Err(error) = added {
                self.live.complain(&error);
            }
        }
        by
    }

    /// A rule that cannot be saved still holds until crab exits.
    pub fn add(&self, permission: Permission) -> Result<()> {
        self.live.tell(format!("{permission} ({})", permission.source));
        self.set(&permission, true)
    }

    pub fn remove(&self, permission: &Permission) -> Result<()> {
        ensure!(
            !matches!(permission.source, RuleSource::File(_)),
            "`{permission}` is in {}; take it out there, and start crab again",
            permission.source
        );
        self.live.tell(format!("removed: {permission}"));
        self.set(permission, false)
    }

    fn set(&self, permission: &Permission, is_in_force: bool) -> Result<()> {
        fn keep<T: Clone + PartialEq>(list: &mut Vec<T>, item: &T, is_kept: bool) {
            list.retain(|other| other != item);
            if is_kept {
                list.push(item.clone());
            }
        }
        if permission.source != RuleSource::Saved {
            keep(&mut lock(&self.own).rules, permission, is_in_force);
            return Ok(());
        }
        keep(&mut lock(&self.shared.rules), permission, is_in_force);
        let settings = &self.shared.settings;
        Grants::change(&settings.home, &settings.project.main_root, |grants| {
            keep(grants.permissions.of(permission.effect), &permission.rule, is_in_force)
        })
    }
}
