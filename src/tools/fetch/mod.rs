//! The `fetch` tool: one address, and each that it leads on to, by leave of the gate.

mod outline;
mod page;

use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use reqwest::header::{ACCEPT, CONTENT_TYPE, LOCATION};
use reqwest::{Response, Url};
use serde::Deserialize;
use tokio::time::timeout;

use super::given::Given;
use super::{Action, Context, Plan, Tool, arguments};
use crate::config::{ToolFacts, ToolKind};
use crate::gate::Access;
use crate::log::Outcome;
use crate::message::{ToolCall, ToolSpec};
use crate::output::Output;
use crate::provider::{page_client, root_cause};
use crate::text::figures;
use page::Page;

const MAX_BYTES: usize = 5_000_000;
const MOST_REDIRECTS: usize = 5;
const TIME_LIMIT: Duration = Duration::from_secs(30);

pub struct Fetch;

#[derive(Deserialize)]
struct Arguments {
    url: String,
    offset: Option<usize>,
}

#[derive(Clone)]
struct Visit {
    url: Url,
    offset: usize,
    /// A redirect from this address has led here.
    from: Option<Url>,
}

enum Answer {
    Page(Page),
    Redirect(Url),
}

impl Tool for Fetch {
    fn facts(&self) -> ToolFacts {
        ToolFacts { name: "fetch", kind: ToolKind::Fetch, subject: "url" }
    }

    fn spec(&self) -> ToolSpec {
        arguments::spec(
            self.facts().name,
            "Get a web page as Markdown, from line `offset`.",
            &[("url", "string"), ("offset?", "integer")],
        )
    }

    /// Elsewhere a second model answers `prompt` from the page. Here the model gets the page.
    fn take_up(&self, given: &mut Given, _: &Context) -> Result<()> {
        given.pass_over(&["prompt", "timeout"]);
        if matches!(given.text("format"), Some("markdown" | "text")) {
            given.take("format");
        }
        given.rename(&["uri"], "url")
    }

    fn plan(&self, call: &ToolCall, context: &Context) -> Result<Plan> {
        let Arguments { url, offset } = arguments::parse(call)?;
        ensure!(context.secrets.count_in(url.as_bytes()) == 0, "the address holds a key");
        let url = Url::parse(url.trim())
            .context("`url` must be a whole address, such as https://example.com/page")?;
        Ok(Plan::Action(Box::new(Visit {
            url: checked(url)?,
            offset: offset.unwrap_or(1),
            from: None,
        })))
    }
}

impl Action for Visit {
    fn access(&self) -> Access<'_> {
        Access::Fetch(&self.url)
    }

    fn question(&self) -> (String, String) {
        let lead = self
            .from
            .as_ref()
            .map(|from| format!("{} redirects. ", from.authority()))
            .unwrap_or_default();
        (format!("{lead}Fetch this from {}?", self.url.authority()), self.url.to_string())
    }

    fn overlaps(&self) -> bool {
        true
    }

    fn run<'a>(&'a self, context: &'a Context) -> LocalBoxFuture<'a, Result<Output>> {
        let aborted =
            || Ok(Output::stopped(Outcome::Aborted, "The user aborted the turn while this ran."));
        context
            .cancel
            .run_until_cancelled(self.follow(context))
            .map(move |output| output.unwrap_or_else(aborted))
            .boxed_local()
    }
}

impl Visit {
    async fn follow(&self, context: &Context) -> Result<Output> {
        let mut visit = self.clone();
        let too_slow = || anyhow!("it took over {} s", TIME_LIMIT.as_secs());
        for _ in 0..=MOST_REDIRECTS {
            match timeout(TIME_LIMIT, get(&visit.url))
                .await
                .map_err(|_| too_slow())?
                .with_context(|| format!("cannot fetch {}", visit.url))?
            {
                Answer::Page(page) => {
                    let mut output = timeout(TIME_LIMIT, page.output(self.offset, context))
                        .await
                        .map_err(|_| too_slow())??;
                    if visit.from.is_some() {
                        output
                            .content
                            .text
                            .insert_str(0, &format!("[Redirected to {}]\n", visit.url));
                    }
                    return Ok(output);
                }
                Answer::Redirect(url) => {
                    // Rules and questions go by the host, and this one has been let through.
                    let is_same_host = url.authority() == visit.url.authority();
                    visit = Self { from: Some(visit.url), url, ..visit };
                    if !is_same_host
                        && let Err(mut stopped) =
                            context.admit("fetch", Box::new(visit.clone())).await
                    {
                        stopped
                            .content
                            .text
                            .insert_str(0, &format!("It redirects to {}. ", visit.url));
                        return Ok(stopped);
                    }
                }
            }
        }
        bail!("it redirects more than {MOST_REDIRECTS} times")
    }
}

fn checked(url: Url) -> Result<Url> {
    ensure!(
        matches!(url.scheme(), "http" | "https"),
        "only http and https addresses can be fetched, and {}: is neither",
        url.scheme()
    );
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        "fetch sends no credentials, so an address cannot hold any"
    );
    Ok(url)
}

async fn get(url: &Url) -> Result<Answer> {
    let request = page_client(url)?
        .get(url.clone())
        .header(ACCEPT, "text/markdown, text/html;q=0.9, */*;q=0.8");
    let mut response = request.send().await.map_err(|error| anyhow!(root_cause(&error)))?;
    let header = |response: &Response, name| {
        response
            .headers()
            .get(name)
            .map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
    };
    if let Some(location) =
        header(&response, LOCATION).filter(|_| response.status().is_redirection())
    {
        return checked(
            url.join(&location).context("it redirects to something that is no address")?,
        )
        .map(Answer::Redirect);
    }
    let mut bytes = Vec::new();
    let promised = response.content_length().unwrap_or(0);
    let too_large = || format!("it is over the limit of {}", figures::size(MAX_BYTES as u64));
    ensure!(promised <= MAX_BYTES as u64, too_large());
    while let Some(chunk) = response.chunk().await.map_err(|error| anyhow!(root_cause(&error)))? {
        ensure!(bytes.len() + chunk.len() <= MAX_BYTES, too_large());
        bytes.extend(chunk);
    }
    let content_type = header(&response, CONTENT_TYPE).unwrap_or_default().to_lowercase();
    Ok(Answer::Page(Page { url: url.clone(), status: response.status(), content_type, bytes }))
}
