//! What can be asked of a server: a tool's result, a resource, or a prompt.

use anyhow::{Context as _, Result, bail, ensure};
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, ContentBlock, GetPromptRequest, GetPromptRequestParams,
    JsonObject, ReadResourceRequest, ReadResourceRequestParams, ServerResult,
};

use super::exchange::{Exchange, Round};
use super::results;
use super::server::McpServer;
use crate::log::Outcome;
use crate::message::Content;
use crate::output::{Detail, Output};
use crate::text::{excerpt, words};
use crate::tools::Context;

const UNANSWERED: &str =
    "\n[The server had a question for the user, and nobody was there, so it was declined.]";

pub async fn call_tool(
    server: &McpServer,
    name: &str,
    arguments: &JsonObject,
    context: &Context,
) -> Result<Output> {
    let Some(offer) = server.peer(&context.cancel).await?.and(server.offer()) else {
        return Ok(Output::stopped(Outcome::Aborted, "The user aborted the call before it ran."));
    };
    let Some(tool) = offer.tools.iter().find(|tool| server.name_of(&tool.name) == name) else {
        ensure!(
            name == server.resource_tool(),
            "the server {} has no such tool, or no longer has it",
            server.name
        );
        let listed = || {
            offer
                .resources
                .iter()
                .map(|(uri, what)| format!("{uri}  {}\n", excerpt(what, 200)))
                .collect::<String>()
        };
        return match arguments.get("uri").and_then(|uri| uri.as_str()).filter(|uri| !uri.is_empty())
        {
            Some(uri) => read_resource(server, uri, context).await,
            None => Ok(results::bounded(Content::text(listed()), context)),
        };
    };
    let request = |Round { answers, state }| {
        let mut params =
            CallToolRequestParams::new(tool.name.clone()).with_arguments(arguments.clone());
        params.input_responses = answers;
        params.request_state = state;
        CallToolRequest::new(params).into()
    };
    let mut exchange = Exchange::new(server, context);
    let mut output = match exchange.run(request).await? {
        Some(ServerResult::CallToolResult(result)) => results::output(result, name, context),
        Some(_) => bail!("the server {} answered with something other than a result", server.name),
        None => Output::stopped(
            Outcome::Aborted,
            "The user aborted the call. It may have taken effect.",
        ),
    };
    if exchange.went_unanswered {
        output.content.text += UNANSWERED;
        output.details.push(Detail::QuestionDeclined);
    }
    Ok(output)
}

pub async fn read_resource(server: &McpServer, uri: &str, context: &Context) -> Result<Output> {
    let request = |Round { answers, state }| {
        let mut params = ReadResourceRequestParams::new(uri);
        params.input_responses = answers;
        params.request_state = state;
        ReadResourceRequest::new(params).into()
    };
    match Exchange::new(server, context).run(request).await? {
        Some(ServerResult::ReadResourceResult(result)) => Ok(results::bounded(
            results::content(result.contents.into_iter().map(ContentBlock::resource), uri, context),
            context,
        )),
        Some(_) => {
            bail!("the server {} answered with something other than a resource", server.name)
        }
        None => Ok(Output::stopped(Outcome::Aborted, "The user aborted the call.")),
    }
}

/// The prompt's arguments are the words that were typed, in order, and its last takes all that are
/// left.
pub async fn get_prompt(
    server: &McpServer,
    command: &str,
    typed: &str,
    context: &Context,
) -> Result<Content> {
    let offer = server
        .peer(&context.cancel)
        .await?
        .and(server.offer())
        .context("the command was aborted")?;
    let prompt = offer.prompts.iter().find(|prompt| server.command_for(prompt) == command);
    let prompt =
        prompt.with_context(|| format!("the server {} has no prompt /{command}", server.name))?;
    let wanted = prompt.arguments.as_deref().unwrap_or_default();
    let mut given = words(typed).into_iter().map(|word| word.text);
    let mut arguments = JsonObject::new();
    for (at, argument) in wanted.iter().enumerate() {
        let value = given
            .by_ref()
            .take(if at + 1 == wanted.len() { usize::MAX } else { 1 })
            .collect::<Vec<_>>()
            .join(" ");
        ensure!(
            !value.is_empty() || argument.required != Some(true),
            "/{command} needs its argument `{}`",
            argument.name
        );
        if !value.is_empty() {
            arguments.insert(argument.name.clone(), value.into());
        }
    }
    let request = |Round { answers, state }| {
        let mut params = GetPromptRequestParams::new(&*prompt.name);
        params.arguments = Some(arguments.clone());
        params.input_responses = answers;
        params.request_state = state;
        GetPromptRequest::new(params).into()
    };
    let Some(ServerResult::GetPromptResult(result)) =
        Exchange::new(server, context).run(request).await?
    else {
        bail!("the server {} gave no prompt", server.name)
    };
    let unused = wanted.is_empty().then(|| ContentBlock::text(typed));
    let content = results::content(
        result.messages.into_iter().map(|message| message.content).chain(unused),
        command,
        context,
    );
    ensure!(!content.text.is_empty(), "the server {} gave an empty prompt", server.name);
    Ok(content)
}
