//! One running language server: JSON-RPC over its pipes, and what it says unasked.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::Url;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::known::Program;
use crate::shell::{Group, Launcher, read_for_ever};
use crate::sys::lock;
use crate::text::excerpt;

const MAX_MESSAGE_BYTES: usize = 64_000_000;
const LONGEST_HEADER: u64 = 4_096;
const LAST_WORDS_BYTES: usize = 1_000;
pub const TSSERVER_REQUEST: &str = "typescript.tsserverRequest";

/// Dropping this ends the server.
pub struct Connection {
    pub news: watch::Receiver<News>,
    link: Link,
    _stop: DropGuard,
}

/// All that the server has said of itself.
#[derive(Default)]
pub struct News {
    pub is_ready: bool,
    /// It answers requests for diagnostics. Some say so only a while after they have started.
    pub can_pull: bool,
    /// It passes requests on to TypeScript's own server.
    pub has_tsserver: bool,
    /// It leaves many errors to the compiler, which sees only the disk.
    pub is_partial: bool,
    /// This is what has gone wrong with loading the project.
    pub trouble: Option<String>,
    /// It is loading the project, and would find nothing yet.
    pub is_loading: bool,
    /// This is the last list that it has pushed for each file, with a count that grows with every
    /// push.
    pub pushed: HashMap<PathBuf, (u64, Value)>,
    pub pushes: u64,
    pub failure: Option<String>,
}

#[derive(Clone)]
struct Link {
    outgoing: mpsc::UnboundedSender<Value>,
    /// This has the last id, and who waits for each answer.
    waiting: Arc<Mutex<(u64, Waiters)>>,
}

type Waiters = HashMap<u64, oneshot::Sender<Value>>;

impl Connection {
    /// Starts the server in the launcher's folder, and does not wait for it.
    /// `sections` has the settings that it may ask for.
    pub fn open(program: &Program, sections: Value, launcher: &Launcher) -> Result<Self> {
        let settings = &program.settings;
        let options = program.options();
        let mut command = launcher.command(&settings.command);
        command
            .args(&settings.args)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut group = Group::spawn(&mut command)
            .with_context(|| format!("cannot run {}", settings.command))?;
        let child = &mut group.child;
        let ((input, output), mut errors) = child
            .stdin
            .take()
            .zip(child.stdout.take())
            .zip(child.stderr.take())
            .context("it has no pipes")?;
        let (outgoing, to_send) = mpsc::unbounded_channel();
        let (sender, news) = watch::channel(News::default());
        let stop = CancellationToken::new();
        let link = Link { outgoing, waiting: Arc::default() };
        let own = link.clone();
        let stopped = stop.clone();
        let root = Url::from_file_path(&launcher.cwd).ok().context("its folder has no URI")?;
        tokio::spawn(async move {
            let mut last_words = Vec::new();
            let mut keep = |bytes: &[u8]| {
                last_words.extend(bytes);
                last_words.drain(..last_words.len().saturating_sub(LAST_WORDS_BYTES));
            };
            let talking = futures::future::try_join3(
                own.initialize(&root, options, &sender),
                own.listen(output, &root, &sections, &sender),
                write(input, to_send),
            );
            let failure = tokio::select! {
                biased;
                never = read_for_ever(&mut errors, &mut keep) => match never {},
                ended = stopped.run_until_cancelled(talking) => ended.and_then(Result::err),
            };
            let words = String::from_utf8_lossy(&last_words)
                .lines()
                .rfind(|line| !line.trim().is_empty())
                .map(|line| format!("; it last said: {}", excerpt(line, 200)));
            sender.send_modify(|news| {
                news.failure = Some(failure.map_or("it was stopped".into(), |error| {
                    format!("{error:#}{}", words.unwrap_or_default())
                }))
            });
            lock(&own.waiting).1.clear();
            group.stop().await;
        });
        Ok(Self { news, link, _stop: stop.drop_guard() })
    }

    pub fn notify(&self, method: &str, params: Value) {
        self.link.notify(method, params);
    }

    /// Returns the whole answer, which has a `result` or an `error`.
    pub async fn ask(&self, method: &str, params: Value) -> Result<Value> {
        self.link.ask(method, params).await
    }
}

impl Link {
    fn notify(&self, method: &str, params: Value) {
        self.outgoing.send(json!({"jsonrpc": "2.0", "method": method, "params": params})).ok();
    }

    async fn ask(&self, method: &str, params: Value) -> Result<Value> {
        let (answer, answered) = oneshot::channel();
        let id = {
            let (last_id, waiting) = &mut *lock(&self.waiting);
            *last_id += 1;
            waiting.retain(|_, asker| !asker.is_closed());
            waiting.insert(*last_id, answer);
            *last_id
        };
        self.outgoing
            .send(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}))
            .ok()
            .context("it has stopped")?;
        answered.await.ok().context("it has stopped")
    }

    async fn initialize(
        &self,
        root: &Url,
        options: Value,
        news: &watch::Sender<News>,
    ) -> Result<()> {
        let capabilities = json!({
            "textDocument": {
                "publishDiagnostics": {"versionSupport": true},
                "diagnostic": {"dynamicRegistration": true},
                "synchronization": {},
            },
            "workspace": {
                "configuration": true,
                "workspaceFolders": true,
                "didChangeWatchedFiles": {"dynamicRegistration": true},
            },
            "experimental": {"serverStatusNotification": true},
        });
        let params = json!({
            "processId": std::process::id(),
            "clientInfo": {"name": "crab"},
            "rootUri": root.as_str(),
            "workspaceFolders": folders(root),
            "capabilities": capabilities,
            "initializationOptions": options,
        });
        let answer = self.ask("initialize", params).await?;
        ensure!(answer["error"].is_null(), "it did not start: {}", answer["error"]["message"]);
        self.notify("initialized", json!({}));
        let offers = &answer["result"]["capabilities"];
        let commands = offers["executeCommandProvider"]["commands"].as_array();
        let is_rust_analyzer = answer["result"]["serverInfo"]["name"] == "rust-analyzer";
        news.send_modify(|news| {
            news.is_ready = true;
            news.can_pull |=
                !matches!(offers["diagnosticProvider"], Value::Null | Value::Bool(false));
            news.has_tsserver = commands.is_some_and(|all| all.contains(&json!(TSSERVER_REQUEST)));
            news.is_loading = is_rust_analyzer;
            news.is_partial = is_rust_analyzer;
        });
        Ok(())
    }

    async fn listen(
        &self,
        output: ChildStdout,
        root: &Url,
        sections: &Value,
        news: &watch::Sender<News>,
    ) -> Result<()> {
        let mut output = BufReader::new(output);
        loop {
            let message = read(&mut output).await?;
            let params = &message["params"];
            let mut result = Value::Null;
            match message["method"].as_str() {
                None => {
                    let asker =
                        message["id"].as_u64().and_then(|id| lock(&self.waiting).1.remove(&id));
                    if let Some(asker) = asker {
                        asker.send(message).ok();
                    }
                    continue;
                }
                Some("textDocument/publishDiagnostics") => news.send_modify(|news| {
                    news.pushes += 1;
                    let path = params["uri"]
                        .as_str()
                        .and_then(|uri| Url::parse(uri).ok()?.to_file_path().ok());
                    if let Some(path) = path {
                        news.pushed.insert(path, (news.pushes, params.clone()));
                    }
                }),
                Some("client/registerCapability") => {
                    let registrations = params["registrations"].as_array().into_iter().flatten();
                    news.send_modify(|news| {
                        news.can_pull |= registrations
                            .into_iter()
                            .any(|it| it["method"] == "textDocument/diagnostic")
                    });
                }
                Some("experimental/serverStatus") => news.send_modify(|news| {
                    news.is_loading = params["quiescent"] == false;
                    let words = params["message"].as_str().unwrap_or_default().lines().next();
                    let is_unwell = params["health"].as_str().is_some_and(|it| it != "ok");
                    news.trouble = is_unwell.then(|| excerpt(words.unwrap_or_default(), 200));
                }),
                Some("workspace/configuration") => {
                    let items = params["items"].as_array().into_iter().flatten();
                    result = items.map(|item| section(sections, &item["section"])).collect();
                }
                Some("workspace/workspaceFolders") => result = folders(root),
                Some(_) => {}
            }
            if let Some(id) = message.get("id") {
                self.outgoing.send(json!({"jsonrpc": "2.0", "id": id, "result": result})).ok();
            }
        }
    }
}

/// A section is named as in `python.analysis`.
fn section(sections: &Value, name: &Value) -> Value {
    let names = name.as_str().unwrap_or_default().split('.');
    let found = names.fold(sections, |section, name| &section[name]);
    if found.is_null() { json!({}) } else { found.clone() }
}

fn folders(root: &Url) -> Value {
    json!([{"uri": root.as_str(), "name": "project"}])
}

async fn write(mut input: ChildStdin, mut messages: mpsc::UnboundedReceiver<Value>) -> Result<()> {
    while let Some(message) = messages.recv().await.map(|message| message.to_string()) {
        input
            .write_all(format!("Content-Length: {}\r\n\r\n{message}", message.len()).as_bytes())
            .await
            .ok()
            .context("it has exited")?;
    }
    Ok(())
}

async fn read(output: &mut BufReader<ChildStdout>) -> Result<Value> {
    let mut head = output.take(LONGEST_HEADER);
    let mut length = None;
    loop {
        let mut line = Vec::new();
        let has_more = head.read_until(b'\n', &mut line).await? > 0;
        ensure!(
            has_more,
            if head.limit() == 0 { "it does not speak the protocol" } else { "it has exited" }
        );
        match String::from_utf8_lossy(&line).trim().to_lowercase() {
            line if line.is_empty() && length.is_some() => break,
            line => {
                length = line
                    .strip_prefix("content-length:")
                    .and_then(|it| it.trim().parse().ok())
                    .or(length)
            }
        }
    }
    let mut body = vec![
        0;
        length
            .filter(|&length| length <= MAX_MESSAGE_BYTES)
            .context("it has sent too long a message")?
    ];
    output.read_exact(&mut body).await.ok().context("it has exited")?;
    serde_json::from_slice(&body)
        .map_err(|error| anyhow!("it has sent something that is not JSON: {error}"))
}
