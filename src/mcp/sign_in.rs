//! OAuth for servers over HTTP: signing in through the browser, and keeping the tokens.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use reqwest::{Client, Url};
use rmcp::transport::auth::{
    AuthClient, AuthError, AuthorizationManager, AuthorizationRequest, CredentialRefreshGuard,
    CredentialStore, OAuthState, StoredCredentials,
};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::config::{Home, ServerSettings};
use crate::provider::http_client;
use crate::secrets::Secrets;
use crate::sys::write_private;

const TIME_TO_SIGN_IN: Duration = Duration::from_secs(600);
const CALLBACK_PATH: &str = "/callback";
const LONGEST_REQUEST: u64 = 64_000;

/// One server's tokens, in a file that only the user can read.
pub struct Tokens {
    file: PathBuf,
    secrets: Secrets,
}

/// Has the user sign in. `show` is given the address that they must open.
pub async fn sign_in_by_browser(
    settings: ServerSettings,
    home: &Home,
    secrets: &Secrets,
    show: impl FnOnce(&str),
) -> Result<()> {
    let ServerSettings { url, oauth, .. } = settings;
    let url = url.context("only a server with a `url` needs a sign-in")?;
    let listener = TcpListener::bind(("127.0.0.1", oauth.callback_port.unwrap_or(0)))
        .await
        .context("cannot listen for the browser")?;
    // A client that was registered by hand has this host in its redirect address.
    let host = if oauth.callback_port.is_some() { "localhost" } else { "127.0.0.1" };
    let callback: Url =
        format!("http://{host}:{}{CALLBACK_PATH}", listener.local_addr()?.port()).parse()?;
    let mut request = AuthorizationRequest::new(callback.as_str()).with_client_name("crab");
    request.client_id = oauth.client_id;
    let mut state = OAuthState::Unauthorized(Tokens::of(&url, home, secrets).manager(&url).await?);
    state.start_authorization(request).await?;
    let address = state.get_authorization_url().await?;
    show(&address);
    open_in_browser(&address);
    let answer = tokio::time::timeout(TIME_TO_SIGN_IN, await_browser(&listener, &callback)).await;
    let answer = answer.ok().context("nobody signed in within ten minutes")?;
    if let Some((_, why)) = answer.query_pairs().find(|(name, _)| name == "error") {
        bail!("the sign-in was refused: {why}");
    }
    Ok(state.handle_callback_url(answer.as_str()).await?)
}

/// A browser opens connections that it never uses, so each is served by itself.
async fn await_browser(listener: &TcpListener, callback: &Url) -> Url {
    let mut visits = tokio::task::JoinSet::new();
    loop {
        tokio::select! {
            Ok((stream, _)) = listener.accept() => {
                visits.spawn(serve_visit(stream, callback.clone()));
            }
            Some(visit) = visits.join_next() => if let Ok(Some(answer)) = visit {
                return answer;
            },
        }
    }
}

async fn serve_visit(mut stream: TcpStream, callback: Url) -> Option<Url> {
    let mut reader = BufReader::new((&mut stream).take(LONGEST_REQUEST));
    let mut head = String::new();
    while reader.read_line(&mut head).await.ok()? > "\r\n".len() {}
    let visited = callback
        .join(head.split(' ').nth(1)?)
        .ok()
        .filter(|url| url.path() == CALLBACK_PATH && url.query().is_some());
    let (status, text) = if visited.is_some() {
        ("200 OK", "You can close this page, and go back to crab.")
    } else {
        ("404 Not Found", "")
    };
    let page = format!(
        "HTTP/1.1 {status}\r\ncontent-type: text/plain\r\ncontent-length: {}\r\nconnection: \
         close\r\n\r\n{text}",
        text.len()
    );
    stream.write_all(page.as_bytes()).await.ok();
    visited
}

/// The address is on the screen too, so a browser that does not open is no failure.
fn open_in_browser(address: &str) {
    let usual = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    if address.starts_with("https://") || address.starts_with("http://") {
        let mut opener = Command::new("/bin/sh");
        opener
            .args(["-c", &format!("${{BROWSER:-{usual}}} \"$0\""), address])
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        std::thread::spawn(move || opener.status());
    }
}

impl Tokens {
    pub fn of(url: &str, home: &Home, secrets: &Secrets) -> Self {
        Self { file: home.sign_in_file(url), secrets: secrets.clone() }
    }

    /// Returns a client that sends the tokens and renews them, unless the user has never signed in.
    pub async fn client(self, url: &str, plain: &Client) -> Result<Option<AuthClient<Client>>> {
        if !self.file.exists() {
            return Ok(None);
        }
        let mut manager = self.manager(url).await?;
        Ok(manager.initialize_from_store().await?.then(|| AuthClient::new(plain.clone(), manager)))
    }

    /// A company's sign-in server is often at a private address.
    async fn manager(self, url: &str) -> Result<AuthorizationManager> {
        // The SDK builds a client of its own, which needs TLS to have been set up by this.
        http_client(&url.parse().context("its `url` is not valid")?)?;
        let mut manager = AuthorizationManager::new_allowing_private_addresses(url).await?;
        manager.set_credential_store(self);
        Ok(manager)
    }

    fn mask(&self, stored: &Value) {
        let tokens = ["access_token", "refresh_token"]
            .iter()
            .filter_map(|key| stored["token_response"][key].as_str());
        for token in tokens {
            self.secrets.add(token);
        }
    }
}

#[async_trait]
impl CredentialStore for Tokens {
    /// A damaged file counts as none, and the user is then asked to sign in again.
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        let stored = fs::read(&self.file)
            .ok()
            .and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
        let Some(stored) = stored else { return Ok(None) };
        self.mask(&stored);
        Ok(serde_json::from_value(stored).ok())
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        let stored = json!(credentials);
        self.mask(&stored);
        write_private(&self.file, stored.to_string().as_bytes())
            .map_err(|error| AuthError::CredentialStoreError(format!("{error:#}")))
    }

    async fn clear(&self) -> Result<(), AuthError> {
        fs::remove_file(&self.file).ok();
        Ok(())
    }

    /// A refresh token may be good for one use, so two crabs must not both use it.
    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        let path = self.file.with_extension("lock");
        let locked = tokio::task::spawn_blocking(move || {
            File::create(path).ok().filter(|file| file.lock().is_ok())
        });
        Ok(locked.await.ok().flatten().map(CredentialRefreshGuard::new))
    }
}
