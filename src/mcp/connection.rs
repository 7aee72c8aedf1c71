//! One server's life: started or reached, asked what it offers, and watched until it ends.

use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rmcp::model::{
    ClientCapabilities, ClientConfig, ElicitRequestParams, ElicitResult, ElicitationAction,
    Implementation, ProtocolVersion, SubscriptionFilter,
};
use rmcp::service::{
    ClientCacheConfig, ClientInitializeError, ClientLifecycleMode, ClientServiceExt,
    NotificationContext, RequestContext,
};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{IntoTransport, StreamableHttpClientTransport};
use rmcp::{ClientHandler, ErrorData, Peer, RoleClient};
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Complain;
use super::offer::Offer;
use super::server::McpServer;
use super::sign_in::Tokens;
use crate::config::{Home, ServerSettings};
use crate::project::{Project, with_home};
use crate::provider::http_client;
use crate::secrets::{Author, Secrets};
use crate::shell::{Group, Launcher, TextStream, read_for_ever};

/// `npx` may have to download the server first.
const START_SECONDS: u32 = 120;
const PARTING_TIME: Duration = Duration::from_millis(300);
const LAST_WORDS_BYTES: usize = 400;

#[derive(Clone)]
pub enum ConnectionState {
    Starting,
    Ready {
        peer: Peer<RoleClient>,
        offer: Arc<Offer>,
        /// A caller who finds that the server no longer answers cancels this.
        is_lost: CancellationToken,
    },
    Failed(String),
}

pub struct Connection {
    pub server: McpServer,
    pub project: Project,
    pub launcher: Launcher,
    pub secrets: Secrets,
    pub home: Home,
    pub complain: Complain,
    pub stop: CancellationToken,
}

/// Protocol versions up to 2025 start with `initialize`, and later ones with `server/discover`.
#[derive(Clone, Copy, PartialEq)]
enum Handshake {
    Initialize,
    Discover,
}

/// The server has answered the handshake with a refusal.
#[derive(Debug, strum::Display)]
enum Refusal {
    #[strum(to_string = "it did not start: {0}")]
    Handshake(String),
}

/// Takes what a server sends unasked.
struct Listener {
    server: McpServer,
    handshake: Handshake,
    lists_changed: Arc<Notify>,
}

impl Connection {
    /// This is `Ok` only if it ends because of `stop`. The older handshake is tried first, since an
    /// old server may never answer the newer one.
    pub async fn serve(&self) -> Result<()> {
        self.check_scripts().await?;
        let settings = self.server.settings.clone().expanded(&self.launcher.variables)?;
        match self.connect(&settings, Handshake::Initialize).await {
            Err(first) if first.is::<Refusal>() => self
                .connect(&settings, Handshake::Discover)
                .await
                .map_err(|second| if second.is::<Refusal>() { first } else { second }),
            ended => ended,
        }
    }

    /// A script may have changed since crab started, or in a task's work tree.
    async fn check_scripts(&self) -> Result<()> {
        let project = self.project.clone();
        let Some((line, folder)) = self.server.settings.line_in(&project.root) else {
            return Ok(());
        };
        tokio::task::spawn_blocking(move || project.check_scripts("it", &line, &folder)).await?
    }

    async fn connect(&self, settings: &ServerSettings, handshake: Handshake) -> Result<()> {
        match (&settings.command, &settings.url) {
            (Some(program), None) => {
                let folder =
                    self.launcher.cwd.join(with_home(settings.cwd.as_deref().unwrap_or_default()));
                let whole = if program.contains('/') {
                    folder.join(program)
                } else {
                    Path::new(program).into()
                };
                let mut command = self.launcher.command(&whole.to_string_lossy());
                command.args(&settings.args).envs(&settings.env).current_dir(folder);
                command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
                self.over_stdio(
                    Group::spawn(&mut command).with_context(|| format!("cannot run {program}"))?,
                    handshake,
                )
                .await
            }
            (None, Some(url)) => {
                let header = |(name, value): (&String, &String)| {
                    Some((name.parse().ok()?, value.parse().ok()?))
                };
                let headers = settings
                    .headers
                    .iter()
                    .map(header)
                    .collect::<Option<_>>()
                    .context("a header is not valid")?;
                let client = http_client(&url.parse().context("its `url` is not valid")?)?;
                let config =
                    StreamableHttpClientTransportConfig::with_uri(&**url).custom_headers(headers);
                let signed_in = Tokens::of(url, &self.home, &self.secrets).client(url, client);
                match self.stop.run_until_cancelled(signed_in).await.transpose()? {
                    Some(Some(client)) => {
                        self.talk(
                            StreamableHttpClientTransport::with_client(client, config),
                            handshake,
                        )
                        .await
                    }
                    Some(None) => {
                        self.talk(
                            StreamableHttpClientTransport::with_client(client.clone(), config),
                            handshake,
                        )
                        .await
                    }
                    None => Ok(()),
                }
            }
            _ => bail!("it needs either a `command` or a `url`"),
        }
    }

    async fn over_stdio(&self, mut group: Group, handshake: Handshake) -> Result<()> {
        let child = &mut group.child;
        let ((output, input), mut errors) = child
            .stdout
            .take()
            .zip(child.stdin.take())
            .zip(child.stderr.take())
            .context("it has no pipes")?;
        let mut last_words = Vec::new();
        let mut stream = TextStream::new(&self.secrets, Author::Other);
        let mut keep = |bytes: &[u8]| {
            last_words.extend(stream.push(bytes).bytes());
            last_words.drain(..last_words.len().saturating_sub(LAST_WORDS_BYTES));
        };
        let ended = tokio::select! {
            biased;
            ended = self.talk((output, input), handshake) => ended,
            _ = child.wait() => Err(anyhow!("it has exited")),
            never = read_for_ever(&mut errors, &mut keep) => match never {},
        };
        group.stop().await;
        let Err(error) = ended else { return Ok(()) };
        timeout(PARTING_TIME / 10, read_for_ever(&mut errors, &mut keep)).await.ok();
        match (String::from_utf8_lossy(&last_words).into_owned() + &stream.finish()).trim() {
            "" => Err(error),
            words if error.is::<Refusal>() => Err(error.context(format!("it last said: {words}"))),
            words => bail!("{error:#}; it last said: {words}"),
        }
    }

    async fn talk<E: std::error::Error + Send + Sync + 'static, A>(
        &self,
        transport: impl IntoTransport<RoleClient, E, A>,
        handshake: Handshake,
    ) -> Result<()> {
        let server = &self.server;
        let lists_changed = Arc::new(Notify::new());
        let start = async {
            let lifecycle = match handshake {
                Handshake::Initialize => ClientLifecycleMode::Initialize,
                Handshake::Discover => {
                    ClientLifecycleMode::Discover { preferred_versions: vec![handshake.version()] }
                }
            };
            let listener = Listener {
                server: server.clone(),
                handshake,
                lists_changed: lists_changed.clone(),
            };
            let service = listener
                .serve_with_lifecycle(transport, lifecycle)
                .await
                .map_err(|error| self.explain(&error))?;
            service.set_response_cache_config(ClientCacheConfig::disabled()).await;
            let offer = Offer::of(service.peer(), &server.settings).await?;
            anyhow::Ok((service, offer))
        };
        let seconds = server.settings.start_timeout_seconds.map_or(START_SECONDS, u32::from);
        let Some(started) = self
            .stop
            .run_until_cancelled(timeout(Duration::from_secs(seconds.into()), start))
            .await
        else {
            return Ok(());
        };
        let (service, offer) =
            started.ok().with_context(|| format!("it did not start in {seconds} s"))??;
        for problem in &offer.problems {
            (self.complain)(format!("the MCP server {} {problem}", server.name));
        }
        let peer = service.peer().clone();
        let is_lost = self.stop.child_token();
        server.set_state(ConnectionState::Ready {
            peer: peer.clone(),
            offer: offer.into(),
            is_lost: is_lost.clone(),
        });

        let close = service.cancellation_token();
        let mut closed = std::pin::pin!(service.waiting());
        let follow_lists = async {
            loop {
                lists_changed.notified().await;
                server
                    .refresh()
                    .await
                    .unwrap_or_else(|error| (self.complain)(format!("{error:#}")));
            }
        };
        let subscribing = subscribe(&peer, handshake, &lists_changed);
        tokio::select! {
            () = is_lost.cancelled() => {}
            _ = &mut closed => bail!("it closed the connection"),
            _ = futures::future::join(follow_lists, subscribing) => {}
        }
        close.cancel();
        timeout(PARTING_TIME, closed).await.ok();
        ensure!(self.stop.is_cancelled(), "it no longer answers");
        Ok(())
    }

    fn explain(&self, error: &ClientInitializeError) -> anyhow::Error {
        let name = &self.server.name;
        match error {
            _ if error.is_authorization_required() => anyhow!(
                "it wants you to sign in, with `/mcp login {name}` or `crab mcp login {name}`"
            ),
            ClientInitializeError::ConnectionClosed(_) => {
                anyhow!("it did not start: {}", plainly(error))
            }
            ClientInitializeError::TransportError { .. } if self.server.settings.url.is_none() => {
                anyhow!("it did not start: {}", plainly(error))
            }
            _ => anyhow::Error::msg(Refusal::Handshake(plainly(error))),
        }
    }
}

/// With the newer handshake, a server tells of changes only to those who ask. One that cannot has
/// none.
async fn subscribe(peer: &Peer<RoleClient>, handshake: Handshake, lists_changed: &Notify) {
    let mut filter = SubscriptionFilter::default();
    filter.tools_list_changed = Some(true);
    filter.prompts_list_changed = Some(true);
    filter.resources_list_changed = Some(true);
    if handshake == Handshake::Discover
        && let Ok(mut changes) = peer.listen(filter).await
    {
        while let Ok(Some(_)) = changes.next().await {
            lists_changed.notify_one();
        }
    }
}

impl Handshake {
    fn version(self) -> ProtocolVersion {
        if self == Self::Initialize {
            ProtocolVersion::LATEST_WITH_INITIALIZE
        } else {
            ProtocolVersion::LATEST
        }
    }
}

impl ClientHandler for Listener {
    fn get_info(&self) -> ClientConfig {
        let capabilities: ClientCapabilities =
            serde_json::from_value(json!({"elicitation": {"form": {}, "url": {}}}))
                .unwrap_or_default();
        let mut config =
            ClientConfig::new(capabilities, Implementation::new("crab", env!("CARGO_PKG_VERSION")));
        config.protocol_version = self.handshake.version();
        config
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        Ok(self
            .server
            .callers
            .ask(request)
            .await
            .unwrap_or(ElicitResult::new(ElicitationAction::Decline)))
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.lists_changed.notify_one();
    }

    async fn on_prompt_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.lists_changed.notify_one();
    }

    async fn on_resource_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.lists_changed.notify_one();
    }
}

/// Returns an error's text without the names of the SDK's types, which it starts with.
pub fn plainly(error: &impl std::error::Error) -> String {
    let text = error.to_string();
    text.rsplit_once("] error: ").map_or(&*text, |(_, cause)| cause).into()
}
