//! `crab blame`: which session, prompt and model wrote each line of a file.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use chrono::Local;
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{output, project};
use crate::history::blame::{LineOrigin, blame};
use crate::project::read_version;
use crate::text::excerpt;

#[derive(clap::Args)]
pub struct Arguments {
    file: String,
    /// Print an array with an object for each line
    #[arg(long)]
    json: bool,
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    let project = project()?;
    let at = project.locate(&arguments.file);
    let text = read_version(&at.path).with_context(|| format!("cannot read {}", at.shown))?;
    let text = text.with_context(|| format!("there is no file {}", at.shown))?;
    ensure!(!text.is_binary, "{} is a binary file", at.shown);
    let origins = blame(&project, &project.name_of(&at.path), text.clone())?;
    if arguments.json {
        output::json(
            &origins.iter().zip(1..).map(|(origin, line)| as_json(line, origin)).collect::<Value>(),
        )?;
        return Ok(ExitCode::SUCCESS);
    }
    let digits = origins.len().to_string().len();
    let mut headers = IndexMap::new();
    let mut marks = Vec::new();
    for origin in &origins {
        marks.push(match origin {
            LineOrigin::Other => String::new(),
            LineOrigin::Unknown => "?".into(),
            LineOrigin::Session(author) => {
                let prompt = author.prompt.as_ref().map(|prompt| &*prompt.text);
                let model = author.model.as_ref().map(ToString::to_string);
                let entry = headers.entry((&author.session_id, model, prompt));
                let mark = format!("[{}]", entry.index() + 1);
                entry.or_insert(author.ts);
                mark
            }
        });
    }
    for (number, ((session, model, prompt), time)) in (1..).zip(&headers) {
        let time = time.with_timezone(&Local).format("%Y-%m-%d %H:%M");
        let model = model.as_deref().unwrap_or_default();
        let prompt = excerpt(prompt.unwrap_or_default(), 80);
        output::line(&format!("[{number}] {session} · {time} · {model} · {prompt}"))?;
    }
    if origins.contains(&LineOrigin::Unknown) {
        output::line("?   not known, since the old contents have been pruned")?;
    }
    let width = marks.iter().map(String::len).max().unwrap_or(0);
    output::line(if width == 0 { "No session wrote any of these lines.\n" } else { "" })?;
    for (at, mark) in marks.iter().enumerate() {
        let line = String::from_utf8_lossy(text.line(at));
        let line = line.trim_end_matches(['\r', '\n']);
        output::line(&format!("{mark:<width$} {:>digits$}  {line}", at + 1))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn as_json(line: usize, origin: &LineOrigin) -> Value {
    let author = if let LineOrigin::Session(author) = origin { Some(author) } else { None };
    let mut fields = json!({
        "line": line,
        "session_id": author.map(|it| &it.session_id),
        "prompt": author.and_then(|it| Some(&it.prompt.as_ref()?.text)),
        "model": author.and_then(|it| it.model.as_ref()),
        "ts": author.map(|it| it.ts),
    });
    if *origin == LineOrigin::Unknown {
        fields["unknown"] = json!(true);
    }
    fields
}
