//! Matches commands against the patterns of `bash(…)` rules, and proposes such rules.

use regex::Regex;

use super::line::Word;
use super::programs::{program_name, program_starts};
use crate::config::{Rule, ToolKind};
use crate::text::{self, words};

/// Their subcommand says what they do, so a rule for it need not name the arguments.
const TOOLS_WITH_SUBCOMMANDS: [&str; 14] = [
    "bun", "cargo", "deno", "dotnet", "git", "go", "gradle", "just", "make", "mvn", "npm", "pnpm",
    "uv", "yarn",
];

/// They test or check the files that they are given, so a rule for one need not name those.
const TEST_RUNNERS_AND_LINTERS: [&str; 22] = [
    "ava",
    "black",
    "ctest",
    "eslint",
    "flake8",
    "golangci-lint",
    "jest",
    "mocha",
    "mypy",
    "phpunit",
    "prettier",
    "pylint",
    "pyright",
    "pytest",
    "rspec",
    "rubocop",
    "ruff",
    "shellcheck",
    "tox",
    "tsc",
    "unittest",
    "vitest",
];

/// What comes before the name of a program that a project has installed.
const LAUNCHERS: [&[&str]; 9] = [
    &[],
    &["python", "-m"],
    &["python3", "-m"],
    &["uv", "run"],
    &["poetry", "run"],
    &["bundle", "exec"],
    &["pnpm", "exec"],
    &["npx"],
    &["bunx"],
];

pub fn allows(rule: &Rule, command: &[Word]) -> bool {
    matches(&words(&pattern_of(rule)), command)
}

/// It sees through a path, a program that runs another, and options wherever they stand.
pub fn denies(rule: &Rule, command: &[Word]) -> bool {
    let pattern = pattern_of(rule) + " *";
    if pattern.contains("**") && matches_as_text(&pattern, command) {
        return true;
    }
    let pattern = words(&pattern);
    let matches_from = |start: usize| {
        let Some(path) = command[start].literal() else { return false };
        let wanted = &pattern[1..];
        let arguments = &command[start + 1..];
        [path, program_name(path)].iter().any(|name| fits(&pattern[0], name))
            && (matches(wanted, arguments) || matches_around_options(wanted, arguments))
    };
    matches(&pattern, command) || program_starts(command).into_iter().any(matches_from)
}

/// A `**` goes on over the ends of words, so the command is taken as one text, without its quotes.
fn matches_as_text(pattern: &str, command: &[Word]) -> bool {
    let text = |word: &Word| match word {
        Word::Literal(text) | Word::Glob(text) => format!("{text} "),
        Word::Unknown => " ".into(),
    };
    let fits_from = |start: usize| {
        let line: String = command[start..].iter().map(text).collect();
        fits_wildcard(&pattern.replace(['"', '\''], ""), &line.replace(['"', '\''], ""))
    };
    fits_from(0) || program_starts(command).into_iter().any(fits_from)
}

/// The pattern's options may be anywhere, and its other words must come first and in order. Most
/// options may have a value, so the word after one can be passed over too.
fn matches_around_options(pattern: &[text::Word], arguments: &[Word]) -> bool {
    let text = |at: usize| arguments.get(at).and_then(Word::literal);
    let is_option = |text: &str| text.starts_with(['-', '+']);
    let may_take_value =
        |text: &str| text.starts_with('-') && !text.starts_with("--no-") && !text.contains('=');
    let can_pass = |&at: &usize| {
        text(at).is_some_and(is_option)
            || at.checked_sub(1).and_then(text).is_some_and(may_take_value)
    };
    let (options, operands): (Vec<_>, Vec<_>) =
        pattern.iter().partition(|word| is_option(word.text));
    // Where the next operand may stand.
    let mut next = vec![0];
    for operand in operands {
        let mut places = Vec::new();
        for from in next {
            let passed = (from..arguments.len()).take_while(|at| is_any(operand) || can_pass(at));
            places.extend(from..=from + passed.count());
        }
        places.sort_unstable();
        places.dedup();
        if !is_any(operand) {
            places.retain(|&at| text(at).is_some_and(|text| fits(operand, text)));
            for at in places.iter_mut() {
                *at += 1;
            }
        }
        next = places;
    }
    let given: Vec<&str> = arguments.iter().filter_map(Word::literal).collect();
    !next.is_empty() && options.iter().all(|option| has_option(&given, option))
}

/// `-rf` is also in `-fr` and in `-r -f`, and `--force` in `--force=yes`.
fn has_option(arguments: &[&str], option: &text::Word) -> bool {
    let letters = |text| {
        str::strip_prefix(text, '-').filter(|it| it.chars().all(|c| c.is_ascii_alphabetic()))
    };
    let has_letter =
        |letter| arguments.iter().filter_map(|it| letters(it)).any(|it| it.contains(letter));
    arguments.iter().any(|it| {
        fits(option, it) || it.split_once('=').is_some_and(|(name, _)| fits(option, name))
    }) || letters(option.text)
        .is_some_and(|wanted| !wanted.is_empty() && wanted.chars().all(has_letter))
}

fn is_any(word: &text::Word) -> bool {
    word.text == "*" && !word.is_quoted
}

/// The rule that would let the command run another time, if one can be written.
pub fn propose(command: &[Word]) -> Option<Rule> {
    let literal = |at: usize| command.get(at).and_then(Word::literal);
    let is_name = |at| {
        literal(at).is_some_and(|word| {
            word.starts_with(|c: char| c.is_ascii_lowercase()) && !word.contains('=')
        })
    };
    let named = match literal(1) {
        _ if !TOOLS_WITH_SUBCOMMANDS.contains(&literal(0)?) || !is_name(1) => None,
        Some("run" | "exec" | "x" | "dlx" | "tool" | "config" | "publish") => None,
        // With most of git's, an option decides between looking and destroying.
        Some(subcommand)
            if literal(0)? == "git" && !["add", "commit", "init"].contains(&subcommand) =>
        {
            None
        }
        _ => Some(2),
    };
    let named = words_up_to_test_runner(command).or(named);
    let quoted = |word: &Word| match word.literal()? {
        plain
            if !plain.is_empty()
                && plain.chars().all(|c| c.is_alphanumeric() || "-_./=:,@+%".contains(c)) =>
        {
            Some(plain.into())
        }
        other => ['\'', '"']
            .iter()
            .find(|&&quote| !other.contains([quote, '\n']))
            .map(|quote| format!("{quote}{other}{quote}")),
    };
    let mut pattern: Vec<String> =
        command[..named.unwrap_or(command.len())].iter().map(quoted).collect::<Option<_>>()?;
    if named.is_some() {
        pattern.push("*".into());
    }
    Some(Rule::for_kind(ToolKind::Shell, pattern.join(" ")))
}

/// Returns how many words it takes to name the test runner or linter, if the command is one.
fn words_up_to_test_runner(command: &[Word]) -> Option<usize> {
    let words: Vec<&str> = command.iter().map_while(Word::literal).collect();
    let words = [&[program_name(words.first()?)], &words[1..]].concat();
    let launches_one = |launcher: &&[&str]| {
        let program = words.strip_prefix(*launcher).and_then(<[_]>::first);
        program.is_some_and(|program| TEST_RUNNERS_AND_LINTERS.contains(program))
    };
    LAUNCHERS.into_iter().find(launches_one).map(|launcher| launcher.len() + 1)
}

/// Whether `text` fits a pattern in which only `*` is special.
pub fn fits_wildcard(pattern: &str, text: &str) -> bool {
    let pieces: Vec<String> = pattern.split('*').map(regex::escape).collect();
    Regex::new(&format!("(?s)^{}$", pieces.join(".*"))).is_ok_and(|pattern| pattern.is_match(text))
}

/// Other agents write `npm test:*` for `npm test *`.
fn pattern_of(rule: &Rule) -> String {
    let pattern = rule.pattern.as_deref().unwrap_or("*");
    pattern.strip_suffix(":*").map_or(pattern.into(), |start| format!("{start} *"))
}

/// A `*` by itself stands for any words. Only a last one stands for words that are not yet known.
fn matches(pattern: &[text::Word], command: &[Word]) -> bool {
    // How many words of the command the pattern so far can have taken.
    let mut taken = vec![0];
    for (at, word) in pattern.iter().enumerate() {
        let Some(&fewest) = taken.first() else { return false };
        if pattern[at..].iter().all(is_any) {
            return true;
        } else if is_any(word) {
            taken = (fewest..=fewest + command[fewest..].iter().map_while(Word::literal).count())
                .collect();
        } else {
            taken.retain(|&next| {
                command.get(next).and_then(Word::literal).is_some_and(|text| fits(word, text))
            });
            for next in taken.iter_mut() {
                *next += 1;
            }
        }
    }
    taken.contains(&command.len())
}

fn fits(pattern: &text::Word, text: &str) -> bool {
    if pattern.is_quoted || !pattern.text.contains('*') {
        pattern.text == text
    } else {
        fits_wildcard(pattern.text, text)
    }
}
