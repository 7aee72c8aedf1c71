//! One language server in one work tree. It is given unsaved buffers, and says what is wrong with
//! them.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail};
use reqwest::Url;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::connection::{Connection, News, TSSERVER_REQUEST};
use super::known::{Program, extension_of, language_of};
use super::python::Environment;
use super::{Buffer, Verdict};
use crate::change::{Problem, Text};
use crate::project::{Project, walk};
use crate::shell::Launcher;
use crate::text::excerpt;

const ACTIVATED: &str = "VIRTUAL_ENV";
const MOST_FAILURES: u32 = 3;
/// Pushed diagnostics have no end, so they count as whole after this much silence.
const QUIET: Duration = Duration::from_millis(150);
/// With these errors, a server asks to be asked again.
const RETRY_CODES: [i64; 3] = [-32800, -32801, -32802];
const REMEMBERED_ANSWERS: usize = 6;
/// This is a syntax error at the end of a file in each known server's language.
const NONSENSE: &[u8] = b"\n)]}\n";
/// A project's settings for its tools have these extensions.
const SETTINGS: [&str; 3] = ["toml", "json", "mod"];

type Texts = Vec<(PathBuf, Arc<Text>)>;

pub struct Server {
    program: Program,
    project: Project,
    running: Option<Running>,
    failures: u32,
    last_failure: String,
}

struct Running {
    connection: Connection,
    environment: Option<Environment>,
    open: Vec<PathBuf>,
    version: u64,
    /// This is when each of the server's files on disk had last changed, as of the last check.
    stamps: Option<BTreeMap<PathBuf, SystemTime>>,
    /// These hold for as long as no other file changes.
    answers: VecDeque<(Texts, Vec<Verdict>)>,
    /// It has shown that it looks at these files, which holds until the project's settings change.
    looked_at: HashSet<PathBuf>,
    /// It has pushed a list that may have been for an earlier text.
    omits_versions: bool,
}

impl Server {
    pub fn new(program: Program, project: Project) -> Self {
        Self { program, project, running: None, failures: 0, last_failure: String::new() }
    }

    pub fn stop(&mut self) {
        self.running = None;
    }

    /// Returns the problems that each change would bring, with all of them in place of their
    /// files. It may be dropped at any point.
    pub async fn new_problems(
        &mut self,
        buffers: &[Buffer],
        launcher: &Launcher,
    ) -> Result<Vec<Verdict>> {
        let environment = self.environment(launcher).await?;
        let project = self.project.clone();
        let extensions = self.program.settings.extensions.clone();
        let reports_syntax = self.program.reports_syntax();
        let running = self.start(environment, launcher)?;
        let mut news = running.connection.news.clone();
        let stamps = tokio::task::spawn_blocking(move || stamps(&project, &extensions));
        let checking = async {
            running.wait_until(|news| news.is_ready).await;
            running.tell_of_changes(stamps.await?);
            let mut verdicts = running.compare(buffers).await;
            if let Some(doubt) = running.doubt() {
                for verdict in verdicts.iter_mut().filter(|it| is_clean(it)) {
                    *verdict = Err(doubt.into());
                }
            } else if reports_syntax {
                running.confirm(buffers, &mut verdicts).await;
            }
            Ok(verdicts)
        };
        tokio::select! {
            biased;
            Ok(news) = news.wait_for(|news| news.failure.is_some()) => {
                Err(anyhow!(news.failure.clone().unwrap_or_default()))
            }
            checked = checking => checked,
        }
    }

    /// An environment that the user has activated is the one that they mean.
    async fn environment(&self, launcher: &Launcher) -> Result<Option<Environment>> {
        let is_activated = launcher.variables.contains_key(ACTIVATED)
            || std::env::var_os(ACTIVATED).is_some_and(|it| !it.is_empty());
        if is_activated || !self.program.settings.extensions.iter().any(|it| it == "py") {
            return Ok(None);
        }
        let project = self.project.clone();
        Ok(tokio::task::spawn_blocking(move || Environment::of(&project)).await?)
    }

    fn start(
        &mut self,
        environment: Option<Environment>,
        launcher: &Launcher,
    ) -> Result<&mut Running> {
        if let Some(running) = self.running.take() {
            let failure = running.connection.news.borrow().failure.clone();
            if let Some(failure) = failure {
                self.failures += 1;
                self.last_failure = failure;
            } else if running.environment == environment {
                // A server would not see a package that has been installed since it started.
                return Ok(self.running.insert(running));
            }
        }
        if self.failures == MOST_FAILURES {
            bail!(
                "it has failed {MOST_FAILURES} times, so it is off until crab starts again: {}",
                self.last_failure
            );
        }
        self.project.check_scripts("it", &self.program.settings.line(), &self.project.root)?;
        let mut launcher = Launcher { cwd: self.project.root.clone(), ..launcher.clone() };
        let mut sections = json!({self.program.file_name(): self.program.options()});
        if let Some(environment) = &environment {
            let command = Path::new(&self.program.settings.command);
            let may_run = self.program.is_in_project && command.starts_with(&environment.folder);
            sections["python"] = environment.settings(may_run);
            // ty only reads the folder that this names, where others run what is in it.
            if may_run || self.program.file_name() == "ty" {
                let folder = environment.folder.to_string_lossy();
                launcher.variables.insert(ACTIVATED.into(), folder.into());
            }
        }
        Ok(self.running.insert(Running {
            connection: Connection::open(&self.program, sections, &launcher)?,
            environment,
            open: Vec::new(),
            version: 0,
            stamps: None,
            answers: VecDeque::new(),
            looked_at: HashSet::new(),
            omits_versions: false,
        }))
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
        if changes.iter().any(|(path, _)| SETTINGS.contains(&&*extension_of(path))) {
            self.looked_at.clear();
        }
        if !changes.is_empty() {
            let changes: Value = changes
                .iter()
                .map(|(path, kind)| json!({"uri": uri(path), "type": kind}))
                .collect();
            self.connection.notify("workspace/didChangeWatchedFiles", json!({"changes": changes}));
        }
    }

    /// The later texts go first. Often they have no problems, and the earlier ones do not matter.
    async fn compare(&mut self, buffers: &[Buffer]) -> Vec<Verdict> {
        let mut verdicts = self.check(texts(buffers, |it| &it.after)).await;
        let may_be_old = |buffer: &Buffer, new: &Verdict| {
            !buffer.before.bytes.is_empty() && new.as_ref().is_ok_and(|new| !new.is_empty())
        };
        let mut earlier = Vec::new();
        if buffers.iter().zip(&verdicts).any(|(buffer, new)| may_be_old(buffer, new)) {
            earlier = self.check(texts(buffers, |it| &it.before)).await;
        }
        for (at, (buffer, verdict)) in buffers.iter().zip(&mut verdicts).enumerate() {
            let old = earlier.get(at).filter(|_| may_be_old(buffer, verdict));
            let Ok(new) = verdict else { continue };
            *verdict = old
                .cloned()
                .unwrap_or(Ok(Vec::new()))
                .map(|old| Problem::introduced((&buffer.before, &old), (&buffer.after, new)));
        }
        verdicts
    }

    /// Returns why it means little that this server has found nothing, if it does.
    fn doubt(&self) -> Option<&'static str> {
        if self.connection.news.borrow().is_partial {
            Some("it leaves many errors to the compiler")
        } else if self.omits_versions {
            Some("it does not say which text it has checked")
        } else {
            None
        }
    }

    /// A server finds nothing in a file that its settings exclude, just as in a clean one. So a
    /// file counts as clean only once the server has objected to nonsense in it.
    async fn confirm(&mut self, buffers: &[Buffer], verdicts: &mut [Verdict]) {
        let mut spoiled = texts(buffers, |it| &it.after);
        let mut unproven = Vec::new();
        for (at, (path, text)) in spoiled.iter_mut().enumerate() {
            if is_clean(&verdicts[at]) && !self.looked_at.contains(path) {
                *text = Text::new([&text.bytes[..], NONSENSE].concat());
                unproven.push(at);
            }
        }
        if unproven.is_empty() {
            return;
        }
        let plain = self.check(texts(buffers, |it| &it.after)).await;
        let answers = self.check(spoiled).await;
        for at in unproven {
            if answers[at].is_err() {
                verdicts[at] = answers[at].clone();
            } else if answers[at] == plain[at] {
                verdicts[at] = Err("it passes over this file".into());
            } else {
                self.looked_at.insert(buffers[at].path.clone());
            }
        }
    }

    async fn check(&mut self, texts: Texts) -> Vec<Verdict> {
        if let Some((_, answer)) = self.answers.iter().find(|(earlier, _)| *earlier == texts) {
            return answer.clone();
        }
        let earlier_pushes = self.connection.news.borrow().pushes;
        self.send(&texts);
        let mut answer = Vec::new();
        for (path, _) in &texts {
            let problems = self.problems(path, earlier_pushes).await;
            answer.push(problems.map_err(|error| format!("{error:#}")));
        }
        if answer.iter().all(Result::is_ok) {
            self.answers.truncate(REMEMBERED_ANSWERS - 1);
            self.answers.push_front((texts, answer.clone()));
        }
        answer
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

    async fn problems(&mut self, path: &Path, earlier_pushes: u64) -> Result<Vec<Problem>> {
        if self.connection.news.borrow().has_tsserver {
            return self.ask_tsserver(path).await;
        }
        let diagnostics = self.diagnostics(path, earlier_pushes).await?;
        if let Some(trouble) = &self.connection.news.borrow().trouble {
            bail!("it has not loaded the project: {trouble}");
        }
        let diagnostics = diagnostics.as_array().context("it has given no list of problems")?;
        Ok(diagnostics.iter().filter_map(problem).collect())
    }

    /// typescript-language-server cannot be asked in the usual way. What it pushes names no
    /// version, starts with an empty list, and does not come at all while a file stays clean.
    async fn ask_tsserver(&self, path: &Path) -> Result<Vec<Problem>> {
        let mut problems = Vec::new();
        for kind in ["syntacticDiagnosticsSync", "semanticDiagnosticsSync"] {
            let params =
                json!({"command": TSSERVER_REQUEST, "arguments": [kind, {"file": uri(path)}]});
            let result = self.ask("workspace/executeCommand", &params).await?;
            let found = result["body"].as_array().context("it has given no list of problems")?;
            problems.extend(found.iter().filter_map(tsserver_problem));
        }
        Ok(problems)
    }

    async fn diagnostics(&mut self, path: &Path, earlier_pushes: u64) -> Result<Value> {
        let version = self.version;
        let pushed = |news: &News| {
            let (count, push) = news.pushed.get(path)?;
            (*count > earlier_pushes && push["version"].as_u64().is_none_or(|it| it == version))
                .then(|| (*count, push.clone()))
        };
        loop {
            self.wait_until(|news| !news.is_loading && (news.can_pull || pushed(news).is_some()))
                .await;
            if self.connection.news.borrow().can_pull {
                let params = json!({"textDocument": {"uri": uri(path)}});
                return Ok(self.ask("textDocument/diagnostic", &params).await?["items"].clone());
            }
            let Some((count, push)) = pushed(&self.connection.news.borrow()) else { continue };
            let later = self.wait_until(|news| {
                news.can_pull || pushed(news).is_some_and(|(later, _)| later > count)
            });
            if timeout(QUIET, later).await.is_err() {
                self.omits_versions |= !push["version"].is_u64();
                return Ok(push["diagnostics"].clone());
            }
        }
    }

    async fn ask(&self, method: &str, params: &Value) -> Result<Value> {
        loop {
            let answer = self.connection.ask(method, params.clone()).await?;
            match answer["error"]["code"].as_i64() {
                Some(code) if RETRY_CODES.contains(&code) => tokio::time::sleep(QUIET).await,
                Some(_) => bail!(
                    "it has failed: {}",
                    excerpt(answer["error"]["message"].as_str().unwrap_or_default(), 200)
                ),
                None => return Ok(answer["result"].clone()),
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

fn texts(buffers: &[Buffer], side: fn(&Buffer) -> &Arc<Text>) -> Texts {
    buffers.iter().map(|it| (it.path.clone(), side(it).clone())).collect()
}

fn is_clean(verdict: &Verdict) -> bool {
    verdict.as_ref().is_ok_and(Vec::is_empty)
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

fn tsserver_problem(found: &Value) -> Option<Problem> {
    let severity = match found["category"].as_str()? {
        "error" => 1,
        "warning" => 2,
        _ => return None,
    };
    let start = json!({"line": found["start"]["line"].as_u64()?.saturating_sub(1)});
    problem(&json!({"severity": severity, "message": found["text"], "range": {"start": start}}))
}

fn uri(path: &Path) -> String {
    Url::from_file_path(path).map(String::from).unwrap_or_default()
}

fn stamps(project: &Project, extensions: &[String]) -> BTreeMap<PathBuf, SystemTime> {
    let is_of_use =
        |extension: String| extensions.contains(&extension) || SETTINGS.contains(&&*extension);
    let files = walk(project, &project.root)
        .map(|entry| entry.path)
        .filter(|path| is_of_use(extension_of(path)));
    files
        .filter_map(|path| Some((path.metadata().ok()?.modified().ok()?, path)))
        .map(|(time, path)| (path, time))
        .collect()
}
