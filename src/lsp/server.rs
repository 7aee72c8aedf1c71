//! One language server in one work tree. It is given unsaved buffers, and says what is wrong with
//! them.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail};
use reqwest::Url;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::connection::{Connection, News};
use super::known::{extension_of, language_of};
use crate::change::{Problem, Text};
use crate::config::LanguageServerSettings;
use crate::project::{Project, walk};
use crate::shell::Launcher;
use crate::text::excerpt;

const MOST_FAILURES: u32 = 3;
/// Pushed diagnostics have no end, so they count as whole after this much silence.
const QUIET: Duration = Duration::from_millis(150);
/// With these errors, a server asks to be asked again.
const RETRY_CODES: [i64; 3] = [-32800, -32801, -32802];
const REMEMBERED_ANSWERS: usize = 4;

pub type Texts = Vec<(PathBuf, Arc<Text>)>;

pub struct Server {
    settings: LanguageServerSettings,
    project: Project,
    running: Option<Running>,
    failures: u32,
    last_failure: String,
}

struct Running {
    connection: Connection,
    open: Vec<PathBuf>,
    version: u64,
    /// This is when each of the server's files on disk had last changed, as of the last check.
    stamps: Option<BTreeMap<PathBuf, SystemTime>>,
    /// These hold for as long as no other file changes.
    answers: VecDeque<(Texts, Vec<Vec<Problem>>)>,
}

impl Server {
    pub fn new(settings: LanguageServerSettings, project: Project) -> Self {
        Self { settings, project, running: None, failures: 0, last_failure: String::new() }
    }

    pub fn stop(&mut self) {
        self.running = None;
    }

    /// Returns the problems of each text, with all of them in place of their files. It may be
    /// dropped at any point.
    pub async fn check(&mut self, texts: &Texts, launcher: &Launcher) -> Result<Vec<Vec<Problem>>> {
        if let Some(failure) = self
            .running
            .as_ref()
            .and_then(|running| running.connection.news.borrow().failure.clone())
        {
            self.running = None;
            self.failures += 1;
            self.last_failure = failure;
        }
        let running = match &mut self.running {
            Some(running) => running,
            None if self.failures == MOST_FAILURES => bail!(
                "it has failed {MOST_FAILURES} times, so it is off until crab starts again: {}",
                self.last_failure
            ),
            absent => {
                let connection = Connection::open(
                    &self.settings,
                    &Launcher { cwd: self.project.root.clone(), ..launcher.clone() },
                )?;
                absent.insert(Running {
                    connection,
                    open: Vec::new(),
                    version: 0,
                    stamps: None,
                    answers: VecDeque::new(),
                })
            }
        };
        let project = self.project.clone();
        let extensions = self.settings.extensions.clone();
        let mut news = running.connection.news.clone();
        let stamps = tokio::task::spawn_blocking(move || stamps(&project, &extensions));
        let checking = async {
            running.wait_until(|news| news.is_ready).await;
            running.tell_of_changes(stamps.await?);
            running.check(texts).await
        };
        tokio::select! {
            biased;
            Ok(news) = news.wait_for(|news| news.failure.is_some()) => {
                Err(anyhow!(news.failure.clone().unwrap_or_default()))
            }
            checked = checking => checked,
        }
    }
}

impl Running {
    /// Servers leave the watching of files to their client, and would otherwise go by old ones.
    fn tell_of_changes(&mut self, now: BTreeMap<PathBuf, SystemTime>) {
        let Some(earlier) = self.stamps.replace(now) else { return };
        let Some(now) = &self.stamps else { return };
        let written = now
            .iter()
            .filter(|(path, time)| earlier.get(*path) != Some(time))
            .map(|(path, _)| (path, if earlier.contains_key(path) { 2 } else { 1 }));
        let changes: Vec<(&PathBuf, u8)> = written
            .chain(earlier.keys().filter(|path| !now.contains_key(*path)).map(|path| (path, 3)))
            .collect();
        self.answers.retain(|(texts, _)| {
            changes.iter().all(|(changed, _)| texts.iter().any(|(path, _)| path == *changed))
        });
        if !changes.is_empty() {
            let changes: Value = changes
                .iter()
                .map(|(path, kind)| json!({"uri": uri(path), "type": kind}))
                .collect();
            self.connection.notify("workspace/didChangeWatchedFiles", json!({"changes": changes}));
        }
    }

    async fn check(&mut self, texts: &Texts) -> Result<Vec<Vec<Problem>>> {
        if let Some((_, answer)) = self.answers.iter().find(|(earlier, _)| earlier == texts) {
            return Ok(answer.clone());
        }
        let earlier_pushes = self.connection.news.borrow().pushes;
        self.send(texts);
        let mut answer = Vec::new();
        for (path, _) in texts {
            answer.push(
                self.diagnostics(path, earlier_pushes)
                    .await?
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(problem)
                    .collect(),
            );
        }
        self.answers.truncate(REMEMBERED_ANSWERS - 1);
        self.answers.push_front((texts.clone(), answer.clone()));
        Ok(answer)
    }

    /// The server goes by the disk for every other file, so an earlier proposal leaves no trace.
    fn send(&mut self, texts: &Texts) {
        self.version += 1;
        let earlier =
            std::mem::replace(&mut self.open, texts.iter().map(|(path, _)| path.clone()).collect());
        for path in earlier.iter().filter(|path| !self.open.contains(path)) {
            self.connection
                .notify("textDocument/didClose", json!({"textDocument": {"uri": uri(path)}}));
        }
        for (path, text) in texts {
            let text = encoding_rs::UTF_8.decode_with_bom_removal(&text.bytes).0;
            let mut document = json!({"uri": uri(path), "version": self.version});
            if earlier.contains(path) {
                // clangd says nothing of a text that is unchanged, unless it is told to.
                let change = json!({
                    "textDocument": document,
                    "contentChanges": [{"text": text}],
                    "wantDiagnostics": true,
                    "forceRebuild": true,
                });
                self.connection.notify("textDocument/didChange", change);
            } else {
                (document["languageId"], document["text"]) =
                    (json!(language_of(path)), json!(text));
                self.connection.notify("textDocument/didOpen", json!({"textDocument": document}));
            }
        }
    }

    async fn diagnostics(&self, path: &Path, earlier_pushes: u64) -> Result<Value> {
        let pushed = |news: &News| {
            let (count, push) = news.pushed.get(path)?;
            (*count > earlier_pushes
                && push["version"].as_u64().is_none_or(|it| it == self.version))
            .then(|| (*count, push["diagnostics"].clone()))
        };
        loop {
            self.wait_until(|news| !news.is_loading && (news.can_pull || pushed(news).is_some()))
                .await;
            let latest = Some(self.connection.news.borrow())
                .filter(|news| !news.can_pull)
                .and_then(|news| pushed(&news));
            if let Some((count, diagnostics)) = latest {
                let later = self.wait_until(|news| {
                    news.can_pull || pushed(news).is_some_and(|(later, _)| later > count)
                });
                if timeout(QUIET, later).await.is_err() {
                    return Ok(diagnostics);
                }
                continue;
            }
            let mut answer = self
                .connection
                .ask("textDocument/diagnostic", json!({"textDocument": {"uri": uri(path)}}))
                .await?;
            match answer["error"]["code"].as_i64() {
                Some(code) if RETRY_CODES.contains(&code) => tokio::time::sleep(QUIET).await,
                Some(_) => bail!(
                    "it has failed: {}",
                    excerpt(answer["error"]["message"].as_str().unwrap_or_default(), 200)
                ),
                None => {
                    return answer
                        .pointer_mut("/result/items")
                        .map(Value::take)
                        .context("it has given no list of problems");
                }
            }
        }
    }

    /// A server that has gone never gets there.
    async fn wait_until(&self, condition: impl FnMut(&News) -> bool) {
        if self.connection.news.clone().wait_for(condition).await.is_err() {
            std::future::pending().await
        }
    }
}

/// Hints and remarks are no problems.
fn problem(diagnostic: &Value) -> Option<Problem> {
    let severity =
        Some(diagnostic["severity"].as_u64().unwrap_or(1)).filter(|&severity| severity <= 2)?;
    let text = excerpt(diagnostic["message"].as_str()?.lines().next()?, 300);
    Some(Problem {
        line: diagnostic["range"]["start"]["line"].as_u64()?.min(u32::MAX.into()) as usize,
        is_error: severity == 1,
        text,
    })
}

fn uri(path: &Path) -> String {
    Url::from_file_path(path).map(String::from).unwrap_or_default()
}

/// A project's settings for its tools count too.
fn stamps(project: &Project, extensions: &[String]) -> BTreeMap<PathBuf, SystemTime> {
    let is_of_use = |extension: String| {
        extensions.contains(&extension) || ["toml", "json", "mod"].contains(&&*extension)
    };
    let files = walk(project, &project.root)
        .map(|entry| entry.path)
        .filter(|path| is_of_use(extension_of(path)));
    files
        .filter_map(|path| Some((path.metadata().ok()?.modified().ok()?, path)))
        .map(|(time, path)| (path, time))
        .collect()
}
