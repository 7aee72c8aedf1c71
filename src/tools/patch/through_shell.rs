//! Recognises a patch that a model sends as a shell command, as in `apply_patch <<'EOF'`.

use anyhow::{Result, ensure};

use super::parser::{BEGIN, END};
use crate::text::words;
use crate::tools::bash::{SHELL_ONLY, take_up_line};
use crate::tools::given::Given;

const PROGRAMS: [&str; 2] = ["apply_patch", "applypatch"];

/// Says whether the call is a patch. If so, the arguments are now that tool's.
pub fn take_from_shell(given: &mut Given) -> Result<bool> {
    take_up_line(given)?;
    let line = given.text("command").unwrap_or_default().trim().to_string();
    let Some((lead, _)) = line.split_once(BEGIN) else { return Ok(false) };
    // What follows the start of a here-document may be a file that is about patches.
    let opening = lead.lines().find(|line| line.contains("<<")).or(lead.lines().last());
    if !runs_the_program(opening.unwrap_or_default()) {
        return Ok(false);
    }
    let end = line.rfind(END).map_or(line.len(), |at| at + END.len()).max(lead.len());
    let (patch, tail) = line[lead.len()..].split_at(end - lead.len());

    let mut lead = lead.trim();
    if let Some((change, rest)) = lead.split_once("&&")
        && let [cd, folder] = &words(change)[..]
        && cd.text == "cd"
    {
        let start = std::path::Path::new(given.text("workdir").unwrap_or_default());
        given.set("workdir", start.join(folder.text).to_string_lossy());
        lead = rest.trim();
    }
    let closing = closing_for(lead);
    ensure!(
        closing.is_some_and(|closing| tail.trim().is_empty() || tail.trim() == closing),
        "a patch goes in a call of its own, with no other command, so none of this ran"
    );
    given.set("input", unquoted(patch, closing));
    given.take("command");
    given.pass_over(&SHELL_ONLY);
    Ok(true)
}

fn runs_the_program(line: &str) -> bool {
    let mut starts_command = true;
    for word in words(line) {
        let name = word.text.split('<').next().unwrap_or_default();
        if starts_command && PROGRAMS.contains(&name) {
            return true;
        }
        starts_command = word.text.ends_with([';', '&', '|']);
    }
    false
}

/// Returns what must follow the patch, if all that comes before it only hands it over.
fn closing_for(lead: &str) -> Option<&str> {
    let of_program = |text: &'_ str| PROGRAMS.iter().any(|program| text.trim() == *program);
    let Some((command, rest)) = lead.split_once("<<") else {
        let (command, quote) = lead.split_at_checked(lead.len().checked_sub(1)?)?;
        return (of_program(command) && matches!(quote, "'" | "\"")).then_some(quote);
    };
    let (delimiter, piped_to) = rest.split_once('|').unwrap_or((rest, ""));
    let is_direct = of_program(command) && piped_to.is_empty();
    let is_piped = command.trim() == "cat" && of_program(piped_to);
    let delimiter = delimiter.trim_start_matches('-').trim().trim_matches(['\'', '"', '\\']);
    let is_word = delimiter.chars().all(|c| c.is_alphanumeric() || c == '_');
    ((is_direct || is_piped) && is_word).then_some(delimiter)
}

/// A model means a here-document as it stands, whether or not it has quoted the delimiter.
fn unquoted(patch: &str, closing: Option<&str>) -> String {
    match closing {
        Some("'") => patch.replace("'\\''", "'").replace("'\"'\"'", "'"),
        Some("\"") => {
            let mut text = String::new();
            let mut characters = patch.chars().peekable();
            while let Some(character) = characters.next() {
                let escaped = characters.next_if(|&it| character == '\\' && "\"\\$`".contains(it));
                text.push(escaped.unwrap_or(character));
            }
            text
        }
        _ => patch.into(),
    }
}
