//! Tells whether a shell line has a git command that writes to the repository.

use super::line::{Line, Operation, Word};
use super::programs::{program_name, program_starts};

const READERS: &str = "annotate archive blame cat-file check-attr check-ignore check-ref-format \
    cherry count-objects describe diff diff-files diff-index diff-tree for-each-ref format-patch \
    grep help log ls-files ls-tree merge-base name-rev range-diff rev-list rev-parse shortlog show \
    show-branch show-ref status var version whatchanged";
/// These only read when they are given nothing more, or when one of these words comes first.
const LISTERS: [(&str, &str); 9] = [
    ("branch", "--list -l --contains --merged --no-merged --points-at"),
    ("config", "--get --get-all --get-regexp --list -l get list"),
    ("lfs", "env ls-files status version"),
    ("notes", "list show"),
    ("reflog", "show -n"),
    ("remote", "get-url"),
    ("submodule", "status"),
    ("tag", "--list -l --contains --points-at"),
    ("worktree", "list"),
];
/// These change how a list is shown, and never make it anything else.
const LIST_OPTIONS: &str = "-a --all -r --remotes -v -vv --verbose --show-current --show-origin \
    --global --local --system";
/// git's own options that have their value in the next word.
const OPTIONS_WITH_VALUE: [&str; 5] = ["-C", "-c", "--git-dir", "--work-tree", "--namespace"];

/// A command that is not known to read counts as writing.
pub fn writes_to_git(line: &Line) -> bool {
    line.steps.iter().any(|step| {
        let Operation::Run(words) = step else { return false };
        let is_git = |at: &usize| words[*at].literal().map(program_name) == Some("git");
        program_starts(words).into_iter().filter(is_git).any(|at| writes(&words[at + 1..]))
    })
}

fn writes(arguments: &[Word]) -> bool {
    let is_among = |list: &str, word: &str| list.split_whitespace().any(|known| known == word);
    let mut words = arguments.iter().map(|word| word.literal().unwrap_or("?"));
    let subcommand = loop {
        match words.next() {
            None => return false,
            Some(word) if OPTIONS_WITH_VALUE.contains(&word) => drop(words.next()),
            Some(word) if word.starts_with('-') => {}
            Some(word) => break word,
        }
    };
    let rest: Vec<&str> = words.filter(|word| !is_among(LIST_OPTIONS, word)).collect();
    match (subcommand, &rest[..]) {
        ("stash", rest) => !matches!(rest.first(), Some(&("list" | "show"))),
        ("apply", rest) => rest.iter().any(|it| is_among("--cached --index --3way -3 -N", it)),
        ("config", [key]) if key.contains('.') && !key.starts_with('-') => false,
        (_, rest) => match LISTERS.iter().find(|(name, _)| *name == subcommand) {
            Some((_, listing)) => rest.first().is_some_and(|first| !is_among(listing, first)),
            None => !is_among(READERS, subcommand),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_git_command_writes_unless_it_is_known_to_read() {
        for line in [
            "git add .",
            "make && git -C sub commit -m a",
            "timeout 5 /usr/bin/git push",
            "echo $(git stash)",
            "git branch topic",
            "git branch -a -D topic",
            "git config user.name a",
            "git apply --index a.patch",
            "git $what",
            "git my-alias",
        ] {
            assert!(writes_to_git(&Line::parse(line)), "{line}");
        }
        for line in [
            "pytest -q",
            "echo git add",
            "git --version",
            "git --no-pager -c a=b log --graph | head",
            "git branch -a",
            "git stash list",
            "git remote -v",
            "git config --global user.name",
            "git apply a.patch",
        ] {
            assert!(!writes_to_git(&Line::parse(line)), "{line}");
        }
    }
}
