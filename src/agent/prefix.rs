//! The part of a request before the history. It is read once and frozen until `/reload`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use futures::future::join_all;
use tokio_util::sync::CancellationToken;

use super::{Agent, Level};
use crate::config::{FileWatch, Secrets};
use crate::message::ToolSpec;
use crate::session::{Prefix, PrefixPart};
use crate::text::figures::{count, dollars};
use crate::tools;
use crate::workspace::{self, Instructions, Location, Project, Skill};

const BASE_PROMPT: &str = include_str!("base_prompt.md");

/// Where the prefix comes from.
#[derive(Default)]
pub struct Sources {
    pub extra_system: Option<String>,
    pub watch: Option<FileWatch>,
    /// What the servers offered at the last turn. `None` before the first.
    pub server_tools: Option<Vec<ToolSpec>>,
    /// Skills' folders and files, which may be read without a question.
    skill_paths: Vec<PathBuf>,
    /// What is on disk, as the user was last told.
    announced: Arc<Prefix>,
}

impl Sources {
    pub fn with(extra_system: Option<String>) -> Self {
        Self { extra_system, ..Self::default() }
    }

    pub fn is_skill(&self, at: &Location) -> bool {
        self.skill_paths.iter().any(|path| at.path.starts_with(path))
    }
}

impl Agent {
    pub(super) fn load_prefix(&mut self) {
        let (prefix, skills, warnings) = self.read_prefix();
        let paths = skills.iter().flat_map(|skill| skill.file.ancestors().take(2));
        self.sources.skill_paths = paths.filter_map(|path| path.canonicalize().ok()).collect();
        (self.prefix, self.sources.announced) = (prefix.clone(), prefix);
        self.bus.status(|status| status.prefix = self.prefix.clone());
        self.warn(warnings);
    }

    pub(super) async fn reload(&mut self) -> Result<()> {
        join_all(self.servers.all.iter().map(tools::Server::check)).await;
        self.start_servers(|_| true);
        self.cancel = CancellationToken::new();
        self.wait_for_servers().await;
        let old = self.prefix.clone();
        self.load_prefix();
        self.bus.notice(
            Level::Info,
            match old.differences(&self.prefix).join(", ").as_str() {
                "" => "the instructions, skills and tools are unchanged".into(),
                parts => format!("reloaded {parts}{}", self.cost_of_a_miss()),
            },
        );
        Ok(())
    }

    /// Called when a watched file changes.
    pub(super) fn announce_changed_sources(&mut self) {
        let (on_disk, ..) = self.read_prefix();
        if std::mem::replace(&mut self.sources.announced, on_disk.clone()) != on_disk
            && on_disk != self.prefix
        {
            let parts = self.prefix.differences(&on_disk).join(", ");
            self.bus.notice(
                Level::Info,
                format!("changed on disk: {parts}. /reload takes that up{}", self.cost_of_a_miss()),
            );
        }
    }

    /// Says so if a session's logged prefix is not this process's.
    pub(super) fn announce_changed_prefix(&self) {
        if let Some(logged) =
            self.journal.state.prefix.as_ref().filter(|&logged| *logged != self.prefix)
        {
            let parts = logged.differences(&self.prefix).join(", ");
            self.warn([format!(
                "the prefix has changed since this session last ran ({parts}){}",
                self.cost_of_a_miss()
            )]);
        }
    }

    pub(super) fn cost_of_a_miss(&self) -> String {
        let Some(counted) = self.journal.state.current_count() else { return String::new() };
        let cost = counted
            .end
            .resend_costs()
            .map(|[warm, cold]| format!(", for up to {} more", dollars(Some(cold - warm))));
        format!(
            "; the next call will then miss {} cached tokens{}",
            count(Some(counted.prompt)),
            cost.unwrap_or_default()
        )
    }

    /// Watches first, so that no change falls between the reading and the watching.
    fn read_prefix(&mut self) -> (Arc<Prefix>, Vec<Skill>, Vec<String>) {
        if self.attended {
            let mut paths = workspace::instruction_files(&self.project, &self.home);
            for folder in workspace::skill_folders(&self.project, &self.home) {
                paths.extend(workspace::skill_files(&folder));
                paths.extend(
                    folder
                        .parent()
                        .filter(|owner| owner.starts_with(&self.project.root))
                        .map(PathBuf::from),
                );
                paths.extend([folder.join("*"), folder]);
            }
            // Without a watch there is no notice, and `/reload` still works.
            self.sources.watch = FileWatch::new(&paths).ok();
        }
        let unreadable = self.gate.unreadable();
        let (instructions, mut warnings) =
            workspace::instructions(&self.project, &self.home, |path| {
                unreadable.covering(path).is_some()
            });
        let (skills, skipped) = workspace::skills(&self.project, &self.home);
        warnings.extend(skipped);
        let mut prefix = build(
            instructions,
            self.sources.extra_system.as_deref(),
            &skills,
            &self.project,
            &self.journal.secrets,
        );
        prefix.tools.extend(self.server_tools());
        (prefix.into(), skills, warnings)
    }
}

/// Nothing that varies may go in here: a changed byte costs the whole cache.
fn build(
    instructions: Vec<Instructions>,
    extra: Option<&str>,
    skills: &[Skill],
    project: &Project,
    secrets: &Secrets,
) -> Prefix {
    let part = |source: &str, text: String| PrefixPart {
        source: source.into(),
        text: secrets.mask(&text),
    };
    let mut system = vec![part("the base prompt", BASE_PROMPT.trim().into())];
    for Instructions { source, text } in instructions {
        system.push(part(&source, format!("# Project instructions, from {source}\n\n{text}")));
    }
    system.extend(
        extra.filter(|text| !text.trim().is_empty()).map(|text| part("--system", text.into())),
    );
    let line = |Skill { name, description, file }: &Skill| {
        format!("\n- {name}: {description} ({})", project.place(file.clone()).shown)
    };
    let list: String = skills.iter().map(line).collect();
    system.extend((!list.is_empty()).then(|| {
        part("the skills", format!("# Skills\n\nWhen a task fits one, read its file first.{list}"))
    }));
    Prefix { system, tools: tools::specs() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fixed_prefix_is_small() {
        let project = Project::at(&std::env::temp_dir()).unwrap();
        assert!(build(Vec::new(), None, &[], &project, &Secrets::default()).weight() < 4_000);
    }
}
