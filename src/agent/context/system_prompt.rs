//! Puts the system prompt together. Nothing that varies may go in: a changed byte costs the cache.

use crate::log::{Prefix, PrefixPart};
use crate::mcp::{LOOKUP_TOOLS, McpServer};
use crate::message::ToolSpec;
use crate::project::Project;
use crate::secrets::Secrets;
use crate::setup::{InstructionReader, Instructions, NamedAgent, Skill};

const BASE_PROMPT: &str = include_str!("base_prompt.md");
const LONGEST_SERVER_INSTRUCTIONS: usize = 4_000;

pub struct SystemPrompt<'a> {
    secrets: &'a Secrets,
    parts: Vec<PrefixPart>,
}

impl<'a> SystemPrompt<'a> {
    pub fn new(secrets: &'a Secrets) -> Self {
        let mut prompt = Self { secrets, parts: Vec::new() };
        prompt.add("the base prompt", BASE_PROMPT.trim());
        prompt
    }

    /// `extra` is from the command line.
    pub fn add_instructions(&mut self, reader: &InstructionReader, extra: Option<&str>) {
        for Instructions { source, text, .. } in reader.for_prefix() {
            self.add(source, &format!("# Project instructions, from {source}\n\n{text}"));
        }
        if let Some(text) = extra.filter(|text| !text.trim().is_empty()) {
            self.add("--system", text);
        }
    }

    pub fn add_skills(&mut self, skills: &[Skill], project: &Project) {
        let mut lines = Vec::new();
        for skill in skills.iter().filter(|skill| skill.is_for_model) {
            let file = project.place(skill.file.clone()).shown;
            lines.push(format!("{}: {} ({file})", skill.name, skill.description));
        }
        self.add_list(
            "the skills",
            "# Skills\n\nWhen a task fits one, read its file first.",
            lines,
        );
    }

    pub fn add_agents(&mut self, agents: &[NamedAgent]) {
        let lines = agents.iter().map(|it| format!("{}: {}", it.name, it.description)).collect();
        self.add_list("the agents", "# Agents\n\nThe agent tool takes these names.", lines);
    }

    /// A server that is not ready keeps the instructions that it has in the `last` prefix.
    pub fn add_servers(&mut self, servers: &[McpServer], tools: &[ToolSpec], last: &Prefix) {
        if tools.iter().any(|tool| LOOKUP_TOOLS.contains(&&*tool.name)) {
            let names = servers.iter().map(|server| server.name.clone()).collect();
            let lead = "# MCP servers\n\nFind their tools with mcp__find.";
            self.add_list("the MCP servers", lead, names);
        }
        for server in servers {
            let source = format!("the MCP server {}", server.name);
            if server.specs().is_none() {
                self.parts.extend(last.system.iter().find(|part| part.source == source).cloned());
            } else if let Some(text) = server.instructions() {
                let end = text.floor_char_boundary(LONGEST_SERVER_INSTRUCTIONS);
                let ending = if end < text.len() { "\n[The rest is cut.]" } else { "" };
                self.add(&source, &format!("# From {source}\n\n{}{ending}", text[..end].trim()));
            }
        }
    }

    pub fn finish(self) -> Vec<PrefixPart> {
        self.parts
    }

    fn add_list(&mut self, source: &str, lead: &str, lines: Vec<String>) {
        if !lines.is_empty() {
            self.add(source, &format!("{lead}\n- {}", lines.join("\n- ")));
        }
    }

    fn add(&mut self, source: &str, text: &str) {
        self.parts.push(PrefixPart { source: source.into(), text: self.secrets.mask(text) });
    }
}
