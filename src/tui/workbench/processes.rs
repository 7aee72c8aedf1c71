//! What runs beside the session: background jobs and MCP servers.

use bstr::ByteSlice;

use super::Workbench;
use super::choosing::Choice;
use super::overlay::Overlay;
use crate::text::figures::{count, plural};
use crate::text::{excerpt, first_few};
use crate::tools::{Job, Server, ServerState};
use crate::tui::theme::Role;
use crate::tui::widgets::{Item, Paragraph};
use crate::workspace::files;

const SHOWN_OUTPUT_LINES: usize = 20;
const NO_SERVERS: &str =
    "There are none. Add [mcp_servers.NAME] to config.toml, or a .mcp.json to the project.";

impl Workbench {
    pub(super) fn list_jobs(&mut self) {
        let items = self.status.jobs.iter().flat_map(|job| {
            [("output", Choice::ShowJob(job.clone())), ("stop", Choice::StopJob(job.clone()))].map(
                |(verb, value)| Item {
                    label: format!("{verb:<7}{}", excerpt(&job.command, 200)),
                    detail: job.id.to_string(),
                    value,
                },
            )
        });
        match items.collect::<Vec<_>>() {
            items if items.is_empty() => self.flash = Some("no job is running".into()),
            items => self.overlay = Some(Overlay::picker("Jobs", items)),
        }
    }

    pub(super) fn show_job(&self, job: Job) {
        let read = move || {
            let output = files::read(&job.output).ok().flatten().unwrap_or_default();
            let mut lines: Vec<String> = output
                .lines()
                .rev()
                .take(SHOWN_OUTPUT_LINES)
                .map(|line| line[..line.len().min(1_000)].to_str_lossy().into())
                .collect();
            lines.push(format!("The end of {}:", job.output.display()));
            lines.reverse();
            Overlay::lines(excerpt(&job.command, 80), lines)
        };
        self.in_background(read, |workbench, overlay| workbench.overlay = Some(overlay));
    }

    pub(super) fn list_servers(&mut self) {
        let mut paragraphs: Vec<Paragraph> =
            self.status.servers.iter().flat_map(|server| self.describe_server(server)).collect();
        paragraphs.extend(paragraphs.is_empty().then(|| Paragraph::new(Role::Text, NO_SERVERS)));
        paragraphs.extend(
            self.status
                .config
                .warnings
                .iter()
                .map(|warning| Paragraph::new(Role::Warning, warning).after_gap()),
        );
        self.overlay = Some(Overlay::sheet("MCP servers".into(), paragraphs));
    }

    fn describe_server(&self, server: &Server) -> [Paragraph; 2] {
        let (role, state) = match &*server.state.borrow() {
            ServerState::Starting => (Role::Warning, "starting".into()),
            ServerState::Ready { .. } => (Role::Success, "ready".into()),
            ServerState::Failed(why) => {
                (Role::Error, format!("failed: {why}. /reload starts it again"))
            }
        };
        let sent: Vec<_> = self
            .status
            .prefix
            .tools
            .iter()
            .filter(|tool| server.owns(&tool.name))
            .cloned()
            .collect();
        let (tools, when) = match server.specs() {
            Some(offered) if sent.is_empty() && self.trace.totals.calls == 0 => {
                (offered, "will add")
            }
            Some(offered) if sent.is_empty() => (offered, "would after /reload add"),
            _ => (sent, "add"),
        };
        let bytes: usize =
            tools.iter().map(|tool| serde_json::to_string(tool).map_or(0, |json| json.len())).sum();
        let names: Vec<&str> = tools.iter().map(|tool| &*tool.name).collect();
        let cost = format!(
            "{} {when} {} bytes to every request\n",
            plural(tools.len() as u64, "tool"),
            count(Some(bytes as u64))
        );
        [
            Paragraph::new(Role::Heading, &server.name).with_suffix(role, &format!("  {state}")),
            Paragraph::new(Role::Text, cost)
                .with_suffix(Role::Muted, &first_few(&names, 30))
                .led_by(Role::Text, "  "),
        ]
    }
}
