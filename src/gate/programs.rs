//! Finds the programs among a command's words, through those that only run another.

use super::line::Word;

const WRAPPERS: [&str; 36] = [
    "builtin",
    "bunx",
    "busybox",
    "caffeinate",
    "chronic",
    "command",
    "doas",
    "env",
    "exec",
    "fakeroot",
    "ionice",
    "ltrace",
    "nice",
    "nohup",
    "npx",
    "nsenter",
    "parallel",
    "pkexec",
    "prlimit",
    "proxychains",
    "runuser",
    "setpriv",
    "setsid",
    "stdbuf",
    "strace",
    "su",
    "sudo",
    "systemd-run",
    "time",
    "timeout",
    "unbuffer",
    "unshare",
    "uvx",
    "valgrind",
    "watch",
    "xargs",
];
/// These take a word of their own before the program, such as a lock's file.
const WRAPPERS_WITH_OPERAND: [&str; 6] = ["chroot", "chrt", "flock", "gosu", "script", "taskset"];
/// These run a program only after `run` or `exec`.
const LAUNCHERS: [&str; 14] = [
    "asdf", "bundle", "conda", "direnv", "dotenv", "hatch", "mise", "npm", "pdm", "pipenv", "pnpm",
    "poetry", "uv", "yarn",
];

/// A word after a wrapper's option may be that option's value or a program, so it counts, and so
/// does the next.
pub fn program_starts(words: &[Word]) -> Vec<usize> {
    let text = |at: usize| words.get(at).and_then(Word::literal).unwrap_or_default();
    let mut starts = Vec::new();
    let mut expects_program = true;
    let mut has_operand = false;
    for at in 0..words.len() {
        let before = at.checked_sub(1).map_or("", text);
        let is_setting = text(at).contains('=')
            || (at > 0 && text(at).starts_with(|c: char| c == '-' || c.is_ascii_digit()));
        expects_program |= ["-exec", "-execdir", "-ok", "-okdir"].contains(&before);
        if before == "command" && ["-v", "-V"].contains(&text(at)) {
            break;
        } else if expects_program && !is_setting {
            starts.push(at);
            let name = program_name(text(at));
            let may_be_a_value = before.starts_with('-')
                && !before.contains('=')
                && !["--", "-exec", "-execdir", "-ok", "-okdir"].contains(&before);
            let is_operand = !may_be_a_value && std::mem::take(&mut has_operand);
            let is_launching = (LAUNCHERS.contains(&name) && is_run(text(at + 1)))
                || (LAUNCHERS.contains(&program_name(before)) && is_run(name));
            has_operand |= WRAPPERS_WITH_OPERAND.contains(&name);
            expects_program = may_be_a_value
                || is_operand
                || has_operand
                || is_launching
                || WRAPPERS.contains(&name);
        }
    }
    starts
}

/// Returns all that follows a wrapper, cut into words again, since a wrapper may take a whole line
/// as one. crab does not know every wrapper's options, so any of these could be the program.
pub fn after_a_wrapper(words: &[Word]) -> Vec<Word> {
    let name = |at: usize| words.get(at).and_then(Word::literal).map_or("", program_name);
    let is_wrapper = |&at: &usize| {
        WRAPPERS.contains(&name(at))
            || WRAPPERS_WITH_OPERAND.contains(&name(at))
            || (LAUNCHERS.contains(&name(at)) && (at..words.len()).any(|later| is_run(name(later))))
    };
    let Some(wrapper) = program_starts(words).into_iter().find(is_wrapper) else {
        return Vec::new();
    };
    if name(wrapper) == "command" && ["-v", "-V"].contains(&name(wrapper + 1)) {
        return Vec::new();
    }
    let mut rest = Vec::new();
    for word in &words[wrapper + 1..] {
        match word.literal() {
            Some(text) => {
                let pieces = text.split(|c: char| c.is_whitespace() || ";&|=()".contains(c));
                rest.extend(pieces.filter(|it| !it.is_empty()).map(|it| Word::Literal(it.into())));
            }
            None => rest.push(word.clone()),
        }
    }
    rest
}

fn is_run(word: &str) -> bool {
    ["run", "exec", "dlx", "x"].contains(&word)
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
