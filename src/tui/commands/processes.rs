//! What runs beside the session: background jobs, MCP servers and language servers.

use bstr::ByteSlice;

use crate::protocol::{Control, HostOp, Job, ServerReport, ServerState, Status};
use crate::sys;
use crate::text::figures::{count, plural};
use crate::text::{excerpt, first_few};
use crate::tui::effect::Effect;
use crate::tui::look::Role;
use crate::tui::overlay::Overlay;
use crate::tui::widgets::{Paragraph, PickerItem};

const SHOWN_OUTPUT_LINES: usize = 20;
const NO_SERVERS: &str =
    "There are none. Add [mcp_servers.NAME] to config.toml, or a .mcp.json to the project.";

pub fn jobs(Status { jobs, ended_jobs, .. }: &Status) -> Effect {
    let mut items = Vec::new();
    for job in jobs.iter().chain(ended_jobs.iter().rev()) {
        let own = job.clone();
        let state = job
            .ending
            .as_ref()
            .map_or(job.id.to_string(), |it| format!("{} {}", it.outcome.glyph(), it.text));
        let item = |verb: &str, effect| {
            PickerItem::new(format!("{verb:<7}{}", excerpt(&job.command, 200)), &state, effect)
        };
        items.push(item("output", Effect::background(move || output_of(&own).into())));
        if job.ending.is_none() {
            items.push(item("stop", Effect::request(Control::StopJob(job.id))));
        }
    }
    if items.is_empty() {
        Effect::flash("no job is running")
    } else {
        Overlay::picker("Jobs", items).into()
    }
}

fn output_of(job: &Job) -> Overlay {
    let output = sys::read(&job.output).ok().flatten().unwrap_or_default();
    let mut lines: Vec<String> = output
        .lines()
        .rev()
        .take(SHOWN_OUTPUT_LINES)
        .map(|line| line[..line.len().min(1_000)].to_str_lossy().into())
        .collect();
    lines.push(format!("The end of {}:", job.output.display()));
    lines.reverse();
    Overlay::lines(excerpt(&job.command, 80), lines)
}

/// Until the first call, the session's prefix still takes up what a server offers.
pub fn servers(servers: Vec<ServerReport>, has_called: bool, warnings: &[String]) -> Overlay {
    let mut paragraphs: Vec<_> =
        servers.into_iter().flat_map(|server| describe(server, has_called)).collect();
    if paragraphs.is_empty() {
        paragraphs.push(Paragraph::new(Role::Text, NO_SERVERS));
    }
    paragraphs
        .extend(warnings.iter().map(|warning| Paragraph::new(Role::Warning, warning).after_gap()));
    Overlay::sheet("MCP servers".into(), paragraphs)
}

fn describe(
    ServerReport { name, state, sent, is_looked_up }: ServerReport,
    has_called: bool,
) -> [Paragraph; 2] {
    let (role, in_words) = match &state {
        ServerState::Starting => (Role::Warning, "starting".into()),
        ServerState::Ready(_) => (Role::Success, "ready".into()),
        ServerState::Failed(why) => {
            (Role::Error, format!("failed: {why}. /reload starts it again"))
        }
    };
    let (tools, when) = match state {
        ServerState::Ready(offered) if sent.is_empty() => {
            (offered, if has_called { "would after /reload add" } else { "will add" })
        }
        _ => (sent, "add"),
    };
    let bytes: usize =
        tools.iter().map(|tool| serde_json::to_string(tool).map_or(0, |json| json.len())).sum();
    let names: Vec<&str> = tools.iter().map(|tool| &*tool.name).collect();
    let tool_count = plural(tools.len() as u64, "tool");
    let bytes = count(Some(bytes as u64));
    let cost = if is_looked_up {
        format!("{tool_count} of {bytes} bytes, which the model looks up when it needs one\n")
    } else {
        format!("{tool_count} {when} {bytes} bytes to every request\n")
    };
    [
        Paragraph::new(Role::Heading, name).with_suffix(role, &format!("  {in_words}")),
        Paragraph::new(Role::Text, cost)
            .with_suffix(Role::Muted, &first_few(&names, 30))
            .led_by(Role::Text, "  "),
    ]
}

pub fn language_servers(found: Vec<(String, bool)>, configured: &[String]) -> Overlay {
    let item = |(name, was_on): (String, bool)| {
        let verb = if was_on { "off" } else { "on" };
        let is_on = !was_on;
        let told = Effect::tell(format!("{name} is {verb} for this project"));
        PickerItem::new(
            format!("Turn {name} {verb}"),
            "",
            Effect::request(HostOp::UseLanguageServer { name, is_on }).and(told),
        )
    };
    let mut lead = match found.len() {
        0 => "No other language server that crab knows of is on the path.".to_string(),
        _ => "These are on the path. A language server may run the project's own code.".into(),
    };
    if !configured.is_empty() {
        lead = format!("config.toml has {}. {lead}", configured.join(", "));
    }
    Overlay::picker("Language servers", found.into_iter().map(item).collect()).with_lead(lead)
}
