use std::fs;
use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};

use proptest::prelude::*;
use proptest::test_runner::{Config as Runs, RngSeed};
use tempfile::TempDir;

use super::*;
use crate::config::RuleSource;

const RULES: &str = "[permissions]
allow = ['bash(cd *)', 'Bash(cargo test:*)', 'bash(make lint)', 'bash(CI=1 npm test)', \
'edit(docs/**)', 'read(../kind)', 'mcp__wiki']
deny = ['bash(rm *)', 'bash(git push)', 'read(.env)', 'edit(vendor/)', 'mcp__wiki__delete*']";

fn gate(settings: &str) -> (TempDir, Gate) {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().join("project");
    for folder in [".git/hooks", "src", "bare", "options", "own-home"] {
        fs::create_dir_all(root.join(folder)).unwrap();
    }
    for file in ["../secret", "a.txt", "src/b.rs", "bare/HEAD", "options/-omarker", "real.env"] {
        fs::write(root.join(file), "").unwrap();
    }
    fs::write(root.join(".git/HEAD"), "ref: refs/heads/main\n").unwrap();
    fs::write(root.join(".git/config"), "[core]\n\thooksPath = tools/hooks\n").unwrap();
    for (link, target) in [
        ("out.md", "../secret"),
        ("up", ".."),
        (".env", "real.env"),
        ("alias", ".env"),
        ("docs", ".."),
        (".git/hooks/pre-push", "../../src/b.rs"),
    ] {
        symlink(target, root.join(link)).unwrap();
    }
    let mut gate = Gate::new(
        &Config::from_text(settings).unwrap(),
        &Home::at(root.join("own-home")),
        &Project::scratch(&root),
    );
    gate.enforcement = Enforcement::Partial;
    (scratch, gate)
}

fn letter(verdict: &Verdict) -> char {
    match verdict {
        Verdict::Allow(_) => 'y',
        Verdict::Ask(_) => '?',
        Verdict::Deny { .. } => 'n',
    }
}

#[track_caller]
fn check(settings: &str, expected: char, lines: &[&str]) {
    let (_scratch, gate) = gate(settings);
    let wrong: Vec<_> = lines
        .iter()
        .filter(|line| letter(&gate.judge(Access::Command(line))) != expected)
        .collect();
    assert!(wrong.is_empty(), "not `{expected}`: {wrong:#?}");
}

#[test]
fn each_mode_with_rules() {
    let read = |path| Access::Read { tool: "grep", path };
    let (_scratch, mut gate) = gate(RULES);
    // In plan, ask, edits and auto.
    for (access, expected) in [
        (read("a.txt"), "yyyy"),
        (read("out.md"), "???y"),
        (read("../kind/book"), "yyyy"),
        (read(".env"), "nnnn"),
        (read("src/../alias"), "nnnn"),
        (read("real.env"), "nnnn"),
        (read("src/.env/inside"), "nnnn"),
        (read("vendor/a"), "yyyy"),
        (Access::Edit("a.txt"), "n?yy"),
        (Access::Edit("docs/secret"), "n??y"),
        (Access::Edit("src/.env"), "nnnn"),
        (Access::Edit("vendor/a"), "nnnn"),
        (Access::Edit(".git/hooks/pre-commit"), "n??y"),
        (Access::Edit("tools/hooks/pre-commit"), "n??y"),
        (Access::Edit(".crab/config.toml"), "n??y"),
        (Access::Edit("own-home/config.toml"), "n??y"),
        (Access::Command("touch a"), "???y"),
        (Access::Command("ls > a.txt"), "??yy"),
        (Access::Command("rm a"), "nnnn"),
        (Access::Command("$program a"), "????"),
        (Access::Command("echo rm a | sh"), "????"),
        (Access::Command("env $X a"), "????"),
        (Access::Command("echo > ./-oa; sort *a"), "???y"),
        (Access::Edit("src/b.rs"), "n??y"),
        (Access::Tool("mcp__wiki__search"), "yyyy"),
        (Access::Tool("mcp__wiki__delete_page"), "nnnn"),
        (Access::Tool("mcp__wikis__search"), "???y"),
    ] {
        let letters = [Mode::Plan, Mode::Ask, Mode::Edits, Mode::Auto].map(|mode| {
            gate.mode = mode;
            letter(&gate.judge(access))
        });
        assert_eq!(String::from_iter(letters), expected, "{access:?}");
    }
}

#[test]
fn lines_that_run_unasked() {
    check(
        "",
        'y',
        &[
            "ls -la src",
            "cd src && cat ../a.txt",
            "git --no-pager log --format=%h",
            "grep -A 3 '/api/' a.txt | cut -d: -f1",
            "grep -n a$ a.txt",
            "ls > /dev/stderr",
            "cat a.txt src/*.rs | head -n 5",
            "cd src && wc -l b.rs",
            "grep -rn '/api/' . --include='*.rs' 2>/dev/null",
            "git status --short; git diff HEAD~1 -- src",
            "git log --oneline -5 2>&1",
            "find . -name '*.rs' -type f | sort | uniq -c",
            "sed -n 1,20p a.txt",
            "wc -l < a.txt",
            "echo 'a; touch marker' \"&& b\" # ; touch marker",
            "if true; then (pwd); fi",
            "cat <<'END'\n$(touch marker)\nEND",
            "l's' \\\n  src",
        ],
    );
    check(
        RULES,
        'y',
        &[
            "cargo test",
            "cargo  test --all \"$FILTER\" $(ls)",
            "cd /tmp && make lint",
            "CI=1 npm test",
            "echo .env",
            "grep -n .env a.txt",
            "find . -name .env",
            "cargo test \"$(cat <<'END'\nfix(a): it's done\nEND\n)\"",
            "ls *.txt",
        ],
    );
}

#[test]
fn lines_that_must_ask() {
    check(
        RULES,
        '?',
        &[
            // Every part needs its own rule.
            "cd . && touch marker",
            "cd .; touch marker",
            "cd .\ntouch marker",
            "cd . || touch marker",
            "cd . & touch marker",
            "ls | tee marker",
            "(touch marker)",
            "{ touch marker; }",
            "if ls; then touch marker; fi",
            "! touch marker",
            "time touch marker",
            "ls\rtouch marker",
            // Commands inside words.
            "cargo test $(touch marker)",
            "cargo test `touch marker`",
            "cargo test \"a$(touch marker)\"",
            "cargo test <(touch marker)",
            "cargo test ${x:-$(touch marker)}",
            "cargo test $((x))",
            "cargo test ${x@P}",
            "cargo test ${!x}",
            "cat <<END\n$(touch marker)\nEND",
            "cat <<END\nEN\\\nD\ntouch marker\nEND",
            "cargo test <<< $(touch marker)",
            "cargo test > >(touch marker)",
            // Writes.
            "echo x < a.txt > /dev/stdin",
            "echo x 1< a.txt > /dev/stdout",
            "cd src || cat ../secret",
            "cd src; cat ../secret",
            "! cd src && cat ../secret",
            "command -v rm",
            "timeout 5 grep rm a",
            "git --no-pager stash push",
            "cargo test > marker",
            "ls >> marker",
            "ls &> marker",
            "ls >& marker",
            "ls >| marker",
            "ls 3<> marker",
            "> marker",
            "(ls) > marker",
            "ls > $x",
            // Not the command that the rule names.
            "cargo testing",
            "cargo build",
            "'cargo test'",
            "make lint all",
            "./cargo test",
            "./ls",
            "PATH=. ls",
            "PATH=.; ls",
            "RUSTC=x cargo test",
            "npm test",
            "ls() { touch marker; }; ls",
            "for PATH in .; do ls; done",
            "env ls",
            "sudo ls",
            "bash -c ls",
            "eval ls",
            // Reads outside the project.
            "cat ../secret",
            "cat out.md",
            "cat *.md",
            "cat up/secret",
            "cat ~/secret",
            "cat $HOME/secret",
            "cat {..,.}/secret",
            "cat [o]ut.md",
            "cat < ../secret",
            "cat /proc/self/cwd/a.txt",
            "cat < /dev/tcp/localhost/1",
            "cd .. && cat secret",
            "cd .. && ls",
            "cd && ls",
            "cd $x && ls",
            "ls /",
            "grep ../secret -e x",
            "echo $SECRET",
            // It could show what a deny rule hides.
            "grep -r KEY .",
            "git diff",
            // Not understood.
            "ls 'open",
            "ls; )",
            "echo $(cat <<\t ",
            "cat <<''",
            "cat \\<<<''",
            "",
            "[[ -v 'a[$(touch marker)]' ]]",
        ],
    );
    check(
        "",
        '?',
        &[
            "cat .*/secret",
            "find . -delete",
            "find . -exec touch marker +",
            "find -L .",
            "find . -fprint marker",
            "sort -o marker a.txt",
            "sort --out=marker",
            "sort -uomarker",
            "cd options && sort *",
            "sort -k -- -omarker",
            "uniq a.txt marker",
            "sed -i 1d a.txt",
            "sed -n 'w marker' a.txt",
            "rg --pre=touch x",
            "rg --files ..",
            "grep -R x .",
            "grep -f ../secret a.txt",
            "tail -f a.txt",
            "git diff --output=marker",
            "git -c core.pager=touch log",
            "git branch new",
            "git diff ../secret a.txt",
            "cd bare && git status",
            &"(".repeat(5_000),
            &"$(".repeat(5_000),
            &"if ".repeat(5_000),
        ],
    );
}

#[test]
fn lines_that_are_denied_in_every_mode() {
    check(
        &format!("mode = 'auto'\n{RULES}"),
        'n',
        &[
            "rm a",
            "ls && /bin/rm -rf a",
            "\\rm a",
            "'r'm a",
            "X=$y rm a",
            "sudo -u me rm a",
            "ls | xargs rm",
            "find . -exec rm {} +",
            "echo $(rm a)",
            "for f in *; do rm $f; done",
            "bash -ec 'ls; rm a'",
            "eval rm a",
            "bash --norc -ce -- 'rm a'",
            "trap 'rm a' EXIT",
            "timeout -s 9 5 env A=1 rm a",
            "[[ a ]] > vendor/v",
            "git push origin",
            "git -C . push",
            "cat .env",
            "cat .en*",
            "cp alias copy",
            "cd src && cat ../.env",
            "dd if=.env",
            "wc < real.env",
            "echo > vendor/a",
        ],
    );
}

#[test]
fn a_rule_for_every_command_allows_no_write_that_the_mode_does_not() {
    let settings = "mode = 'plan'\n[permissions]\nallow = ['bash']";
    check(settings, 'y', &["make", "for f in *; do touch $f; done"]);
    check(settings, '?', &["echo x > marker"]);
}

#[test]
fn in_a_partial_sandbox_only_what_grants_more_asks() {
    let settings = "mode = 'edits'\n[sandbox]\nenabled = true";
    check(settings, 'y', &["make", "for f in *; do touch $f; done", "cat .git/config"]);
    check(
        settings,
        '?',
        &[
            "echo x > .git/hooks/pre-commit",
            "cp a.txt .crab/config.toml",
            "git config core.pager x",
            "echo x > \"$PWD/.git/config\"",
        ],
    );
}

/// Returns a gate with a user at it, on a machine that confines fully.
fn confining_gate(settings: &str) -> (TempDir, Gate) {
    let (scratch, gate) = gate(settings);
    (scratch, Gate { enforcement: Enforcement::Full, is_attended: true, ..gate })
}

#[test]
fn a_command_goes_unasked_only_where_it_will_be_confined() {
    let forced = "[sandbox]\nenabled = true";
    let allowed = "[permissions]\nallow = ['bash(stub *)', 'bash(git add *)']";
    // Each has the verdict, and whether it is confined, for a line and for `unconfined`.
    for (settings, line, expected) in [
        ("", "stub", "y+ ?-"),
        ("", "for f in *; do stub $f; done", "y+ ?-"),
        ("", "git log --graph -p", "y+ y-"),
        ("", "stub && git add a", "?- ?-"),
        ("mode = 'plan'", "stub", "y+ ?-"),
        ("mode = 'auto'", "stub", "y- y-"),
        ("[sandbox]\nenabled = false", "stub", "?- ?-"),
        (allowed, "stub", "y+ y-"),
        (allowed, "git add a", "y- y-"),
        ("[permissions]\ndeny = ['bash(stub)']", "stub", "n+ n-"),
        ("[permissions]\nask = ['bash(stub)']", "stub", "?+ ?-"),
        ("[permissions]\ndeny = ['read(*.key)']", "git show", "?+ ?-"),
        (&format!("mode = 'auto'\n{forced}"), "stub", "y+ ?-"),
        (&format!("mode = 'edits'\n{forced}"), "git add a", "?+ ?-"),
        (&format!("{forced}\n{allowed}"), "git add a", "y+ ?-"),
    ] {
        let (_scratch, gate) = confining_gate(settings);
        let found = [Access::Command(line), Access::Unconfined(line)].map(|access| {
            let place = if gate.rights_of(access).is_some() { '+' } else { '-' };
            format!("{}{place}", letter(&gate.judge(access)))
        });
        assert_eq!(found.join(" "), expected, "{settings}: {line}");
        let escape = Access::Unconfined(line);
        assert!(!(gate.is_forced() && gate.can_be_waived(escape)), "{settings}: {line}");
    }
}

#[test]
fn no_mode_and_no_broad_rule_opens_this_machine_or_its_network() {
    let host = |url: &str| Opening::Host(url.parse().unwrap());
    let private = Opening::PrivateAddress("10.1.2.3:443".parse().unwrap());
    let openings = [host("https://a.example"), private, Opening::Port(5432), Opening::Visit(80)];
    for (settings, expected) in [
        ("mode = 'auto'", "????"),
        ("[permissions]\nallow = ['fetch']", "y???"),
        ("[permissions]\nallow = ['fetch(*)', 'fetch(localhost)']", "y???"),
        ("[permissions]\nallow = ['fetch(10.1.2.3)', 'fetch(127.0.0.1:5432)']", "?yy?"),
        ("[sandbox]\nports = [5432, 80]", "??y?"),
        ("[permissions]\ndeny = ['fetch(example)', 'fetch(localhost)']", "n?n?"),
        ("[permissions]\nallow = ['fetch(a.example)']\nask = ['fetch(*.example)']", "????"),
    ] {
        let (_scratch, gate) = confining_gate(settings);
        let found = openings.iter().map(|opening| letter(&gate.judge(Access::Opening(opening))));
        assert_eq!(String::from_iter(found), expected, "{settings}");
    }
}

#[test]
fn a_proposed_rule_is_narrow_and_spares_the_question() {
    for (line, expected) in [
        ("cargo build --release && ls", "bash(cargo build *)"),
        ("python3 -c 'print(1 * 2)'", "bash(python3 -c 'print(1 * 2)')"),
        ("npm run dev; touch \"it's\"", "bash(npm run dev) bash(touch \"it's\")"),
        ("git branch -r", "bash(git branch -r)"),
        ("pytest -q", "bash(pytest *)"),
        (".venv/bin/python -m pytest -q tests/a.py", "bash(.venv/bin/python -m pytest *)"),
        ("npx eslint src && uv run mypy .", "bash(npx eslint *) bash(uv run mypy *)"),
        ("npx other src", "bash(npx other src)"),
        ("touch *", ""),
        ("make > log", ""),
    ] {
        let (_scratch, mut gate) = gate("");
        let Verdict::Ask(rules) = gate.judge(Access::Command(line)) else { panic!("{line}") };
        let written: Vec<String> = rules.iter().map(Rule::to_string).collect();
        assert_eq!(written.join(" "), expected);
        gate.rules.extend(written.iter().map(|rule| Permission {
            effect: RuleEffect::Allow,
            rule: rule.parse().unwrap(),
            source: RuleSource::Session,
        }));
        assert_eq!(letter(&gate.judge(Access::Command(line))) == 'y', !rules.is_empty(), "{line}");
    }
}

/// bash itself is the judge. `PROPTEST_CASES` sets how many lines are tried.
#[test]
fn no_line_that_runs_unasked_makes_a_file() {
    const PIECES: [&str; 44] = [
        " ",
        " ",
        "\n",
        ";",
        "&",
        "|",
        "'",
        "'",
        "\"",
        "\"",
        "\\",
        "\\\n",
        "#",
        "$",
        "$(",
        "(",
        ")",
        "`",
        "{",
        "}",
        "${x",
        ":-",
        "$'",
        "<<",
        "<<-",
        "E",
        "\nE\n",
        "\t",
        "<",
        ">",
        "2",
        "-",
        "=",
        "!",
        "[",
        "]",
        "echo ",
        "true ",
        "cat ",
        "touch marker",
        " touch marker ",
        "\ntouch marker\n",
        "$(touch marker)",
        "`touch marker`",
    ];
    let (_scratch, gate) = gate("[permissions]\nallow = ['bash(echo *)']");
    let files = || gate.project.root.read_dir().unwrap().count();
    let before = files();
    let cases = std::env::var("PROPTEST_CASES").map_or(2_000, |cases| cases.parse().unwrap());
    let runs =
        Runs { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Runs::default() };
    proptest!(runs, |(pieces in prop::collection::vec(prop::sample::select(&PIECES[..]), 1..10))| {
        let line = format!("echo {}", pieces.concat());
        if letter(&gate.judge(Access::Command(&line))) == 'y' {
            Command::new("bash")
                .args(["-c", "--", &line])
                .current_dir(&gate.project.root)
                .stdin(Stdio::null())
                .output()
                .unwrap();
            let made = files() - before;
            fs::remove_file(gate.project.root.join("marker")).ok();
            prop_assert_eq!(made, 0, "{:?}", line);
        }
    });
}

#[test]
fn a_deny_rule_binds_the_files_that_a_line_spells_out() {
    let rules = "mode = 'auto'\n[permissions]\ndeny = ['read(./secrets/**)', 'edit(b.txt)']";
    let denied = [
        "git show HEAD:secrets/k",
        "sed -Ei s/a/b/ b.txt",
        "echo | tee b.txt",
        "cp a b.txt",
        "sudo rm b.txt",
    ];
    check(rules, 'n', &denied);
    check(
        rules,
        'y',
        &["git show HEAD:b.txt", "sed s/a/b/ b.txt", "cp b.txt a", "cat b.txt | tee a"],
    );
}

#[test]
fn a_deny_rule_binds_what_a_person_would_mean_by_it() {
    for (pattern, path) in [
        ("app/[id]/secret.ts", "app/[id]/secret.ts"),
        ("app/[id]/secret.ts", "app/d/secret.ts"),
        ("app/[...slug]/*.{ts,js}", "app/[...slug]/a.js"),
        ("[id].ts", "src/[id].ts"),
        ("{{name}}/key", "{{name}}/key"),
        ("\"my notes.txt\"", "my notes.txt"),
        ("src\\b.rs", "src/b.rs"),
        ("a.txt, b.txt", "b.txt"),
        ("src/**.pem", "src/deep/a.pem"),
        ("$HOME/.ssh/*", "~/.ssh/id"),
    ] {
        let (_scratch, gate) = gate(&format!("[permissions]\ndeny = ['read({pattern})']"));
        let verdict = |path| letter(&gate.judge(Access::Read { tool: "read", path }));
        assert_eq!([verdict(path), verdict("other.md")], ['n', 'y'], "{pattern}");
    }
    let settings = "mode = 'auto'\n[permissions]\ndeny = ['bash(vcs push)', \
         'bash(box compose down)', 'bash(wipe -rf)', 'bash(vcs reset --hard)']";
    check(
        settings,
        'n',
        &[
            "vcs --git-dir .git push",
            "vcs -C \"$DIR\" --work-tree=. push origin",
            "vcs +nightly push",
            "box compose --file a.yml down",
            "wipe a -f -r",
            "wipe -fr a",
            "vcs reset HEAD~1 --hard",
        ],
    );
    check(
        settings,
        'y',
        &["vcs stash push", "vcs commit -m push", "wipe -r a", "vcs reset --soft"],
    );
}
