use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::process::Command;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;
use crate::sys;

const NAMES: &[&str] =
    &["a", "b", "A", "a.log", "b.rs", "a b", "é", "[a]", "{a,b}", "#a", "!a", ".a", "a-", "7"];
const PATTERNS: &[&str] = &[
    "a",
    "b",
    "A",
    "*",
    "**",
    "*.log",
    "*.LOG",
    "?",
    "a*",
    "[ab]",
    "[!a]",
    "[[:digit:]]",
    "{a,b}",
    "\\[a\\]",
    "\\#a",
    "#a",
    "\\!a",
    "a\\ b",
    "a ",
    "é",
    ".*",
    "[",
    "a\\",
];

fn git(folder: &Path, arguments: &[&str]) -> Vec<u8> {
    let mut command = Command::new("git");
    command.args(["--literal-pathspecs"]).args(arguments).current_dir(folder);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

fn path() -> impl Strategy<Value = String> {
    prop::collection::vec(select(NAMES), 1..4).prop_map(|names| names.join("/"))
}

fn ignore_file() -> impl Strategy<Value = Vec<u8>> {
    let pattern = (
        select(&["", "", "", "!"][..]),
        select(&["", "", "/", "**/"][..]),
        prop::collection::vec(select(PATTERNS), 1..3),
        select(&["", "", "/"][..]),
    );
    let line = pattern
        .prop_map(|(not, start, parts, end)| format!("{not}{start}{}{end}", parts.join("/")));
    let first_line = select(vec![&b""[..], b"\xef\xbb\xbf", b"# caf\xe9\n"]);
    (first_line, prop::collection::vec(line, 0..5), select(&["\n", "\r\n"][..])).prop_map(
        |(first, lines, ending)| [first, (lines.join(ending) + ending).as_bytes()].concat(),
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: std::env::var("CRAB_TRIALS").map_or(40, |trials| trials.parse().unwrap()),
        rng_seed: RngSeed::Fixed(13),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_walker_lists_what_git_lists(
        files in prop::collection::vec((path(), 0..8), 1..30),
        nested in prop::collection::vec((select(NAMES), ignore_file()), 0..4),
        [own, excluded, global, above] in [(); 4].map(|()| ignore_file()),
        ignores_case: bool,
        start in select(NAMES),
    ) {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap().join("repository");
        fs::create_dir(&root).unwrap();
        git(&root, &["init", "--quiet", "--template="]);
        git(&root, &["config", "core.excludesFile", "../global"]);
        let mut tracked = vec!["add", "--force", "--"];
        for (name, kind) in &files {
            let path = root.join(name);
            let has_folder = fs::create_dir_all(path.parent().unwrap()).is_ok();
            if has_folder && path.symlink_metadata().is_err() {
                if *kind == 0 { symlink("nowhere", path) } else { fs::write(path, "") }.unwrap();
                if *kind == 1 {
                    tracked.push(name);
                }
            }
        }
        git(&root, &tracked);
        // Where names differ only in case, git would take an untracked file for a tracked one.
        let ignores_case = ignores_case && files.iter().all(|(name, _)| !name.contains('A'));
        git(&root, &["config", "core.ignoreCase", &ignores_case.to_string()]);
        for (folder, patterns) in nested {
            fs::write(root.join(folder).join(".gitignore"), patterns).ok();
        }
        for (file, patterns) in [
            (".gitignore", &own), (".git/info/exclude", &excluded), ("../global", &global),
            ("../.gitignore", &above), (".ignore", &above),
        ] {
            sys::write(&root.join(file), patterns).unwrap();
        }

        let listed = git(&root, &["ls-files", "-z", "--cached", "--others", "--exclude-standard"]);
        let listed = listed.to_str().unwrap().split_terminator('\0');
        let listed: BTreeSet<PathBuf> = listed.map(|name| root.join(name)).collect();
        let project = Project::scratch(&root);
        let walked = |start: &Path| -> BTreeSet<PathBuf> {
            let files = walk(&project, start).filter(|entry| !entry.kind.is_dir());
            files.map(|entry| entry.path).collect()
        };
        prop_assert_eq!(&walked(&root), &listed);
        let start = root.join(start);
        let below: BTreeSet<PathBuf> =
            listed.into_iter().filter(|path| path.starts_with(&start) && *path != start).collect();
        if !below.is_empty() {
            prop_assert_eq!(walked(&start), below);
        }
    }
}
