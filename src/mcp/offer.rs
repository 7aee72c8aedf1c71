//! All that a server offers: its instructions, tools, prompts and resources.

use anyhow::{Context, Result};
use rmcp::model::{ErrorCode, Prompt, Tool};
use rmcp::service::ServiceError;
use rmcp::{Peer, RoleClient};

use crate::config::ServerSettings;

#[derive(Default)]
pub struct Offer {
    pub instructions: Option<String>,
    pub tools: Vec<Tool>,
    pub prompts: Vec<Prompt>,
    /// Each is a URI or a template for one, with what it is. There may be more than these.
    pub resources: Vec<(String, String)>,
    /// These say which of its lists could not be had.
    pub problems: Vec<String>,
}

impl Offer {
    /// Only a failure to list the tools is the server's failure.
    pub async fn of(peer: &Peer<RoleClient>, settings: &ServerSettings) -> Result<Self> {
        let server = peer.peer_info().context("it did not say what it offers")?;
        let mut offer = Self {
            instructions: server.instructions.clone().filter(|it| !it.trim().is_empty()),
            ..Self::default()
        };
        if server.capabilities.tools.is_some() {
            offer.tools = peer.list_all_tools().await.context("it did not list its tools")?;
            offer.tools.retain(|tool| settings.offers(&tool.name));
        }
        if server.capabilities.prompts.is_some() {
            offer.prompts = offer.or_none(peer.list_all_prompts().await, "prompts");
        }
        if server.capabilities.resources.is_some() {
            // A server may have millions, so only the first page is asked for.
            let listed = offer
                .or_none(peer.list_resources(None).await.map(|page| page.resources), "resources");
            let templates = offer.or_none(
                peer.list_resource_templates(None).await.map(|page| page.resource_templates),
                "templates",
            );
            offer.resources.extend(
                listed.into_iter().map(|it| {
                    (it.uri, it.description.filter(|it| !it.is_empty()).unwrap_or(it.name))
                }),
            );
            offer.resources.extend(templates.into_iter().map(|it| {
                (it.uri_template, it.description.filter(|it| !it.is_empty()).unwrap_or(it.name))
            }));
        }
        Ok(offer)
    }

    fn or_none<T>(&mut self, listed: Result<Vec<T>, ServiceError>, what: &str) -> Vec<T> {
        match listed {
            Ok(items) => return items,
            Err(ServiceError::McpError(error)) if error.code == ErrorCode::METHOD_NOT_FOUND => {}
            Err(error) => self.problems.push(format!("did not list its {what}: {error}")),
        }
        Vec::new()
    }
}
