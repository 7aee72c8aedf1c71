//! `crab blame`: which session, prompt and model wrote each line of a file.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use chrono::Local;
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
    for (at, origin) in origins.iter().enumerate() {
        if at == 0 || origins[at - 1] != *origin {
            output::line(&match origin {
                LineOrigin::Other => "── no session".into(),
                LineOrigin::Unknown => {
                    "── not known, since the old contents have been pruned".into()
                }
                LineOrigin::Session(author) => {
                    let time = author.ts.with_timezone(&Local).format("%Y-%m-%d %H:%M");
                    let model = author.model.as_ref().map(ToString::to_string);
                    let prompt = author.prompt.as_ref().map(|prompt| excerpt(&prompt.text, 80));
                    format!(
                        "── {} · {time} · {} · {}",
                        author.session_id,
                        model.unwrap_or_default(),
                        prompt.unwrap_or_default()
                    )
                }
            })?;
        }
        output::line(&format!(
            "{:>digits$}  {}",
            at + 1,
            String::from_utf8_lossy(text.line(at)).trim_end_matches(['\r', '\n'])
        ))?;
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
