//! `/update`: a task takes in the user's newer work, and its model mends what that breaks.

use anyhow::Context;

use super::{Turn, TurnCause};
use crate::agent::halt::{Flow, Halt};
use crate::agent::inbox::WorkEnding;
use crate::log::{CheckVerdict, Outcome, Topic};
use crate::project::{Project, Update, conflicts_in, read_version};
use crate::protocol::Prompt;
use crate::text::figures::plural;
use crate::text::first_few;

const MOST_NAMED_FILES: usize = 20;
const MOST_QUOTED_BYTES: usize = 8_000;
const RESOLVE: &str = "The user's newer changes conflict with yours. Both sides are in the files, \
    between markers. Edit them so that both changes hold, and remove the markers.";
const CARRY_OVER: &str = "One of you has changed each of these files, and the other has removed \
    it. Carry the change over to where it now belongs, and delete the file unless it is needed.";

impl Turn<'_> {
    /// The update has no checkpoint. It counts as the user's own edit, so no undo takes it out and
    /// leaves the task looking as if it had.
    pub async fn update_task(&mut self, comments: Option<String>) -> Flow<WorkEnding> {
        let task = self.workplace.task.clone().context("this session is no task")?;
        let project = self.workplace.project.clone();
        let update = tokio::task::spawn_blocking(move || task.update(&project)).await??;
        self.report(&update)?;

        let mut requests = Vec::from_iter(comments);
        let conflicted = update.conflicted;
        if !update.disputed.is_empty() {
            requests.push(format!("{CARRY_OVER}\n{}", update.disputed.join("\n")));
        }
        if !conflicted.is_empty() {
            requests.push(format!("{RESOLVE}\n{}", self.quote(&conflicted)));
        } else if requests.is_empty() && !update.written.is_empty() {
            requests.extend(self.failure_of_checks().await?);
        }
        let mut ending = Outcome::Ok.into();
        if !requests.is_empty() {
            let prompt = Prompt { text: requests.join("\n\n"), ..Prompt::default() };
            ending = self.run(TurnCause::Prompt(prompt.into())).await?;
        }
        let left = self.with_conflicts(&conflicted);
        if !left.is_empty() && ending.outcome == Outcome::Ok && !ending.has_yielded {
            let names = first_few(&left, MOST_NAMED_FILES);
            return Err(Halt::failed(format!("conflicts are left in {names}, which cannot land")));
        }
        Ok(ending)
    }

    fn report(&mut self, Update { written, left_out, disputed, .. }: &Update) -> Flow {
        let left_out = first_few(left_out, MOST_NAMED_FILES);
        if !left_out.is_empty() {
            self.live.warn(&left_out);
        } else if written.is_empty() && disputed.is_empty() {
            self.live.tell("the task is up to date");
        }
        if written.is_empty() {
            return Ok(());
        }
        let count = plural(written.len() as u64, "file");
        let names = first_few(written, MOST_NAMED_FILES).replace('\n', "\\n");
        let text = format!(
            "updated {count} from the user's tree: {names}\n\
             Read them again before you edit them. {left_out}"
        );
        Ok(self.journal.tell_model(Topic::Update, text.trim_end().into())?)
    }

    async fn failure_of_checks(&mut self) -> Flow<Option<String>> {
        let checks = self.checks.configured();
        if checks.is_empty() {
            return Ok(None);
        }
        let run = self.checks.run_here(&checks, self.journal).await?;
        let request =
            "With the user's newer changes a check fails. Mend that, or say why you cannot.";
        Ok((run.verdict() == CheckVerdict::Failed).then(|| format!("{request} {}", run.report())))
    }

    fn with_conflicts(&self, names: &[String]) -> Vec<String> {
        let root = &self.workplace.project.root;
        let has_any = |name: &&String| {
            read_version(&root.join(Project::path_named(name)))
                .is_ok_and(|text| !conflicts_in(&text).is_empty())
        };
        names.iter().filter(has_any).cloned().collect()
    }

    fn quote(&self, names: &[String]) -> String {
        let project = &self.workplace.project;
        let unreadable = self.toolbox.context().unreadable;
        self.toolbox.look_for_secrets();
        let mut quoted = String::new();
        for name in names {
            let location = project.place(project.root.join(Project::path_named(name)));
            quoted += &format!("\n{}\n", location.shown);
            if unreadable.covering(&location.path).is_some() {
                continue;
            }
            for conflict in conflicts_in(&read_version(&location.path).unwrap_or_default()) {
                if quoted.len() + conflict.len() < MOST_QUOTED_BYTES {
                    quoted += &format!("{}\n", String::from_utf8_lossy(conflict));
                }
            }
        }
        quoted.trim_end().into()
    }
}
