//! Has the language servers check a change: for the user while it is in review, and for the model
//! once it is written.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use indexmap::IndexMap;

use super::live::Live;
use super::shared::Shared;
use crate::change::{self, FileReview, Problem, Review, Text, Zone};
use crate::lsp::{Buffer, Verdict};
use crate::output::{Detail, Output};
use crate::project::Project;
use crate::protocol::Check;
use crate::secrets::Author;

const REVIEW_WAIT: Duration = Duration::from_secs(30);
const WRITE_WAIT: Duration = Duration::from_secs(3);
const MOST_TOLD_ERRORS: usize = 10;

/// The files of one review that each server is to check, by their places in it.
pub struct Checker {
    shared: Arc<Shared>,
    project: Project,
    jobs: IndexMap<String, Vec<(usize, Buffer)>>,
}

impl Checker {
    /// The files are checked with all the hunks that are not refused.
    pub fn new(review: &Review, shared: &Arc<Shared>, project: &Project) -> Self {
        let mut jobs = IndexMap::<String, Vec<_>>::new();
        let is_text = |file: &FileReview| {
            !file.is_binary()
                && !Text::of(&file.after).is_link
                && file.location.zone != Zone::Outside
        };
        for (at, file) in review.files.iter().enumerate().filter(|(_, file)| is_text(file)) {
            let path = &file.location.path;
            let servers = shared.languages.for_file(&file.location.path);
            let after = (!servers.is_empty())
                .then(|| file.unrefused())
                .flatten()
                .filter(|after| Some(after) != file.before.as_ref());
            let Some(after) = after else { continue };
            let buffer = Buffer {
                path: path.clone(),
                before: file.before.clone().unwrap_or(Text::new("")),
                after,
            };
            for server in servers {
                jobs.entry(server).or_default().push((at, buffer.clone()));
            }
        }
        Self { shared: shared.clone(), project: project.clone(), jobs }
    }

    /// Publishes each server's verdict as it comes, by the lines of the whole proposal. Earlier
    /// verdicts go at once, since a stale one is worse than none. This never ends.
    pub async fn publish(self, review: Arc<Review>, live: Live) {
        let mut checks: Vec<Check> =
            self.jobs.keys().flat_map(|server| self.checks(server, None)).collect();
        let mut verdicts = self.verdicts(REVIEW_WAIT);
        loop {
            live.change(|status| status.checks = checks.clone().into());
            let Some(verdict) = verdicts.next().await else { return std::future::pending().await };
            for mut check in verdict {
                let file = &review.files[check.file];
                let blocks = change::blocks(Text::of(&file.unrefused()), Text::of(&file.after));
                let problems = check.problems.iter_mut().flatten().flatten();
                for problem in problems {
                    problem.line = change::carry(&(problem.line..problem.line + 1), &blocks).start;
                }
                checks.retain(|earlier| {
                    (earlier.file, &earlier.server) != (check.file, &check.server)
                });
                checks.push(check);
            }
        }
    }

    /// Returns every verdict, within a short time.
    pub async fn finish(&self) -> Vec<Check> {
        self.verdicts(WRITE_WAIT).concat().await
    }

    fn verdicts(&self, limit: Duration) -> impl futures::Stream<Item = Vec<Check>> + Unpin {
        self.jobs.keys().map(|server| self.verdict(server, limit)).collect::<FuturesUnordered<_>>()
    }

    async fn verdict(&self, server: &String, limit: Duration) -> Vec<Check> {
        let buffers: Vec<Buffer> =
            self.jobs[server].iter().map(|(_, buffer)| buffer.clone()).collect();
        let launcher = self.shared.launcher(&self.project);
        let asking = self.shared.languages.new_problems(server, &self.project, &launcher, &buffers);
        let found = match tokio::time::timeout(limit, asking).await {
            Ok(found) => found.map_err(|error| format!("{error:#}")),
            Err(_) => Err(format!("it did not answer in {} s", limit.as_secs())),
        };
        self.checks(server, self.shared.secrets.mask_fields(found, Author::Other).ok())
    }

    fn checks(&self, server: &String, found: Option<Result<Vec<Verdict>, String>>) -> Vec<Check> {
        let check = |(place, (file, _)): (usize, &(usize, Buffer))| {
            let problems = found.as_ref().map(|found| match found {
                Ok(verdicts) => verdicts[place].clone(),
                Err(why) => Err(why.clone()),
            });
            Check { file: *file, server: server.clone(), problems }
        };
        self.jobs[server].iter().enumerate().map(check).collect()
    }
}

/// Tells the user, once for the project, of installed servers that could check these files.
pub fn offer_servers(review: &Review, shared: &Arc<Shared>, live: &Live) {
    let paths: Vec<_> = review.files.iter().map(|file| file.location.path.clone()).collect();
    let shared = shared.clone();
    let live = live.clone();
    tokio::task::spawn_blocking(move || {
        let names: Vec<String> =
            paths.iter().flat_map(|path| shared.languages.offer_for(path)).collect();
        if !names.is_empty() {
            live.tell(format!(
                "/diagnostics can have {} check such changes before you accept them",
                names.join(" or ")
            ));
        }
    });
}

/// Adds one file's new errors to the result of its last edit. Warnings are only for the user.
pub fn tell_model<'a>(checks: impl Iterator<Item = &'a Check>, output: &mut Output) {
    let mut count = 0;
    for Check { server, problems, .. } in checks {
        match problems {
            Some(Ok(problems)) => {
                let errors: Vec<&Problem> =
                    problems.iter().filter(|problem| problem.is_error).collect();
                let told = errors.iter().take(MOST_TOLD_ERRORS).map(|it| {
                    format!("\nNew error at line {} ({server}): {}", it.line + 1, it.text)
                });
                output.content.text.extend(told);
                if errors.len() > MOST_TOLD_ERRORS {
                    output.content.text.push_str(&format!(
                        "\n[{server} has {} more.]",
                        errors.len() - MOST_TOLD_ERRORS
                    ));
                }
                count += errors.len();
            }
            Some(Err(why)) => {
                output.content.text += &format!("\n[Not checked by {server}.]");
                output.details.push(Detail::Unchecked { server: server.clone(), why: why.clone() });
            }
            None => {}
        }
    }
    if count > 0 {
        output.details.push(Detail::NewErrors(count));
    }
}
