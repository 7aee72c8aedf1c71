//! Finds the programs among a command's words, through those that only run another.

use super::line::Word;

const WRAPPERS: [&str; 16] = [
    "builtin", "command", "doas", "env", "exec", "flock", "ionice", "nice", "nohup", "setsid",
    "stdbuf", "sudo", "time", "timeout", "watch", "xargs",
];

/// A word after a wrapper's option may be that option's value or a program, so it counts, and so does the next.
pub fn program_starts(words: &[Word]) -> Vec<usize> {
    let text = |at: usize| words.get(at).and_then(Word::literal).unwrap_or_default();
    let (mut starts, mut expects_program) = (Vec::new(), true);
    for at in 0..words.len() {
        let before = at.checked_sub(1).map_or("", text);
        let is_setting = text(at).contains('=')
            || (at > 0 && text(at).starts_with(|c: char| c == '-' || c.is_ascii_digit()));
        expects_program |= ["-exec", "-execdir"].contains(&before);
        if before == "command" && ["-v", "-V"].contains(&text(at)) {
            break;
        } else if expects_program && !is_setting {
            starts.push(at);
            let may_be_a_value =
                before == "flock" || (before.len() == 2 && before.starts_with('-'));
            expects_program = may_be_a_value || WRAPPERS.contains(&program_name(text(at)));
        }
    }
    starts
}

/// The words that may name a file which one of the everyday file programs changes.
pub fn changed_files(words: &[Word]) -> Vec<Word> {
    let changed_from = |at: usize| {
        let arguments = &words[at + 1..];
        let is_in_place = |word: &str| {
            word.starts_with("--in-place")
                || (word.starts_with('-') && !word.starts_with("--") && word.contains('i'))
        };
        match words[at].literal().map(program_name) {
            Some("chmod" | "mv" | "rm" | "tee" | "touch" | "truncate" | "unlink") => arguments,
            Some("perl" | "sed") if arguments.iter().filter_map(Word::literal).any(is_in_place) => {
                arguments
            }
            Some("cp" | "install" | "ln") => &arguments[arguments.len().saturating_sub(1)..],
            _ => &[],
        }
    };
    program_starts(words).into_iter().flat_map(changed_from).cloned().collect()
}

pub fn program_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
