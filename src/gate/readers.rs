//! The built-in list of commands that only read. An option that is not listed makes one ask.

use super::line::Word;

/// What such a command reads.
#[derive(Default)]
pub struct Reading<'a> {
    /// Every argument that could be a path.
    pub paths: Vec<&'a Word>,
    /// It can show what is in files that it does not name.
    pub is_deep: bool,
}

struct Reader {
    name: &'static str,
    /// Its short options. None of them takes a path, follows links, writes or runs anything.
    letters: &'static str,
    long: &'static str,
}

const fn reader(name: &'static str, letters: &'static str, long: &'static str) -> Reader {
    Reader { name, letters, long }
}

const GIT_LOOKS: &str = "all author cached date decorate first-parent follow format graph grep \
     max-count name-only name-status no-color no-ext-diff no-merges no-patch numstat oneline \
     patch pretty reverse shortstat since staged stat unified until word-diff";
const READERS: [Reader; 19] = [
    reader("cat", "nAbsvET", "number"),
    reader("head", "ncqv", "lines bytes"),
    reader("tail", "ncqv", "lines bytes"),
    reader("wc", "lwcmL", "lines words bytes"),
    reader("ls", "1aAdFhilprRStG", "all color"),
    reader("nl", "ab", ""),
    reader("test", "defs", ""),
    reader("git rev-parse", "", "abbrev-ref short show-toplevel"),
    reader("pwd", "LP", ""),
    reader("sort", "bfhknruV", "reverse unique"),
    reader("cut", "cdfs:-. ", ""),
    reader(
        "grep",
        "ABCEFHILPabcehilmnoqrsvwx",
        "color count exclude exclude-dir ignore-case include line-number recursive",
    ),
    reader(
        "rg",
        "ABCFHINSTUacegilmnoqstuvwx",
        "count files fixed-strings glob hidden ignore-case line-number no-heading type",
    ),
    reader("git status", "bsuvz", "branch porcelain short untracked-files"),
    reader("git diff", "UMbpw", GIT_LOOKS),
    reader("git log", "SGMnp", GIT_LOOKS),
    reader("git show", "UMpsw", GIT_LOOKS),
    reader("git blame", "Lsw", ""),
    reader("git ls-files", "cmoz", "exclude-standard modified others"),
];
/// `find`'s words that only choose and print.
const FIND_WORDS: &str = "-a -and -empty -iname -ipath -maxdepth -mindepth -name -not -o -or \
     -path -print -print0 -prune -size -type";

/// `None` if the command is not on the list, or may do more than read.
pub fn reading(command: &[Word]) -> Option<Reading<'_>> {
    let (program, arguments) = command.split_first()?;
    let literals = || arguments.iter().map(Word::literal).collect::<Option<Vec<_>>>();
    match program.literal()? {
        "true" | "false" | "echo" | "tr" | "which" => literals().map(|_| Reading::default()),
        // A second argument would be a file to write.
        "uniq" => matches!(literals()?[..], [] | ["-c"]).then(Reading::default),
        "cd" => matches!(literals()?[..], [folder] if !folder.starts_with('-'))
            .then(|| naming(arguments)),
        "sed" => {
            let is_range = |script: &str| {
                script.strip_suffix('p').is_some_and(|lines| {
                    lines.chars().all(|c| c.is_ascii_digit() || ",$".contains(c))
                })
            };
            let words = literals()?;
            let ["-n", script, files @ ..] = &words[..] else { return None };
            let only_prints = is_range(script) && files.iter().all(|file| !file.starts_with('-'));
            only_prints.then(|| naming(&arguments[2..]))
        }
        "find" => {
            let is_harmless = |word: &&str| {
                !word.starts_with('-') || FIND_WORDS.split(' ').any(|known| known == *word)
            };
            let words = literals()?;
            // Only its first words are paths, and it shows only names.
            let folders =
                words.iter().take_while(|word| !word.starts_with('-') || **word == "-").count();
            words.iter().all(is_harmless).then(|| naming(&arguments[..folders]))
        }
        "git" => {
            let arguments =
                arguments.strip_prefix(&[Word::Literal("--no-pager".into())]).unwrap_or(arguments);
            match arguments.iter().map(Word::literal).collect::<Option<Vec<_>>>()?[..] {
                ["branch"] | ["branch", "--show-current" | "-a"] => Some(Reading::default()),
                [subcommand, ..] => with_options(&format!("git {subcommand}"), &arguments[1..]),
                [] => None,
            }
        }
        name => with_options(name, arguments),
    }
}

fn naming(paths: &[Word]) -> Reading<'_> {
    Reading { paths: paths.iter().collect(), is_deep: false }
}

fn with_options<'a>(name: &str, arguments: &'a [Word]) -> Option<Reading<'a>> {
    let reader = READERS.iter().find(|reader| reader.name == name)?;
    let mut paths = Vec::new();
    let mut letters = String::new();
    let mut long = Vec::new();
    let mut rest = arguments.iter();
    let mut before = "";
    for argument in rest.by_ref().take_while(|argument| argument.literal() != Some("--")) {
        let (Word::Literal(text) | Word::Glob(text)) = argument else { return None };
        match (text.strip_prefix("--"), text.strip_prefix('-')) {
            (Some(option), _) => long.push(option.split('=').next()?),
            (_, Some(options)) if !options.is_empty() => {
                letters.extend(options.chars().filter(|c| !c.is_ascii_digit() && *c != ','))
            }
            _ if ["-A", "-B", "-C", "-m"].contains(&before)
                && text.parse::<u32>().is_ok()
                && matches!(name, "grep" | "rg") => {}
            _ => paths.push(argument),
        }
        before = text;
    }
    // The `--` may be some option's value, and then what follows it is options still.
    let is_path = |word: &&Word| match word {
        Word::Literal(text) | Word::Glob(text) => !text.starts_with('-'),
        _ => false,
    };
    let is_known = letters.chars().all(|letter| reader.letters.contains(letter))
        && long.iter().all(|option| reader.long.split_whitespace().any(|known| known == *option))
        && rest.clone().all(|word| is_path(&word));
    paths.extend(rest);
    let starts_with_pattern =
        matches!(name, "grep" | "rg") && !letters.contains('e') && !long.contains(&"files");
    if starts_with_pattern && paths.first().is_some_and(|pattern| pattern.literal().is_some()) {
        paths.remove(0);
    }
    let is_deep = match name {
        "grep" => letters.contains('r') || long.contains(&"recursive"),
        "git status" => letters.contains('v'),
        "git log" => {
            letters.contains(['p', 'S', 'G'])
                || long.iter().any(|option| ["patch", "unified", "word-diff"].contains(option))
        }
        _ => matches!(name, "rg" | "git diff" | "git show"),
    };
    is_known.then_some(Reading { paths, is_deep })
}
