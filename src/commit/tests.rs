//! Random work by a user and a session in real repositories, and a commit of the session's part.

use std::fs;
use std::process::Command;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::pending::PendingCommit;
use crate::checkpoints::{Checkpoint, CheckpointStore};
use crate::project::Project;

const FILES: [&str; 3] = ["a", "sub/b c", "new"];

struct Trial {
    project: Project,
    store: CheckpointStore,
    checkpoints: Vec<Checkpoint>,
    lines_made: usize,
    _scratch: tempfile::TempDir,
}

impl Trial {
    fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let start = Project::scratch(scratch.path());
        run(
            &start,
            "git init -q; git config user.name t; git config user.email t@example.com; \
             git config commit.gpgSign false; git config core.hooksPath .git/hooks; mkdir sub; \
             seq -f 'old a%g' 12 > a; seq -f 'old b%g' 12 > 'sub/b c'; git add .; \
             git commit -qm first",
        );
        let project = Project::scratch(scratch.path());
        Self {
            store: CheckpointStore::new(project.clone()),
            project,
            checkpoints: Vec::new(),
            lines_made: 0,
            _scratch: scratch,
        }
    }

    fn session(&mut self, work: impl FnOnce(&mut Self)) {
        self.store.catch_up().unwrap();
        work(self);
        self.checkpoints.push(self.store.after_command(Default::default()).unwrap());
    }

    /// Every line is unique, and starts with its author.
    fn edit(&mut self, author: &str, random: &mut TestRng) {
        let mut below = |limit: usize| random.next_u32() as usize % limit;
        let file = self.project.root.join(FILES[below(FILES.len())]);
        let mut lines: Vec<String> =
            fs::read_to_string(&file).unwrap_or_default().lines().map(String::from).collect();
        let start = below(lines.len() + 1);
        let added: Vec<String> =
            (0..below(3)).map(|n| format!("{author} {}.{n}", self.lines_made)).collect();
        lines.splice(start..lines.len().min(start + below(3)), added);
        self.lines_made += 1;
        fs::write(file, lines.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
    }

    fn pending(&self) -> PendingCommit {
        PendingCommit::of(&self.project, self.checkpoints.iter()).unwrap()
    }

    fn commit(&self, mut accepts: impl FnMut() -> bool) {
        let pending = self.pending();
        let mut review = pending.review.clone();
        for hunk in review.files.iter_mut().flat_map(|file| &mut file.hunks) {
            hunk.decide(accepts());
        }
        let order = pending.order(&review, "m").unwrap();
        let report = order.carry_out(self.project.repository.as_ref().unwrap(), &|| false).unwrap();
        if report.commit.is_none() {
            assert!(report.output.contains("commit"), "{}", report.output);
            run(&self.project, "git commit -q --allow-empty --only -m m");
        }
        assert_eq!(report.warnings, [""; 0]);
    }

    fn lines(&self, command: &str) -> Vec<String> {
        run(&self.project, command).lines().map(String::from).collect()
    }
}

fn run(project: &Project, script: &str) -> String {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(&project.root).envs([
        ("GIT_CONFIG_GLOBAL", "/dev/null"),
        ("EMAIL", "t@example.com"),
        ("GIT_AUTHOR_NAME", "t"),
        ("GIT_COMMITTER_NAME", "t"),
    ]);
    let output = shell.output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_commit_never_changes_the_work_tree_nor_drops_a_staged_change_nor_takes_the_user_s() {
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let mut committed = 0;
    for number in 0..std::env::var("CRAB_TRIALS").map_or(15, |trials| trials.parse().unwrap()) {
        let mut trial = Trial::new();
        for _ in 0..3 {
            for _ in 0..4 {
                match random.next_u32() % 5 {
                    0 | 1 => trial.session(|trial| trial.edit("session", &mut random)),
                    2 | 3 => trial.edit("user", &mut random),
                    _ => drop(run(&trial.project, "git add -A .")),
                }
            }
            let tree = "cksum a sub/* new 2>&1 || true";
            let in_head = "git grep -h '' HEAD || true";
            let in_index = "git grep -h --cached '' || true";
            let [tree_before, head_before, index_before] =
                [tree, in_head, in_index].map(|command| trial.lines(command));
            trial.commit(|| !random.next_u32().is_multiple_of(4));
            let [tree_after, head, index, on_disk] =
                [tree, in_head, in_index, "cat a sub/* new 2>&1 || true"]
                    .map(|command| trial.lines(command));
            assert_eq!(tree_after, tree_before, "trial {number}");
            for line in index_before.iter().filter(|line| !head_before.contains(line)) {
                // A line of the session's that it has replaced since gives way to the commit.
                if line.starts_with("session") && !on_disk.contains(line) {
                    continue;
                }
                assert!(index.contains(line), "trial {number}: the staged {line} is dropped");
            }
            for line in head_before.iter().filter(|line| !index_before.contains(line)) {
                assert!(
                    !index.contains(line),
                    "trial {number}: the staged removal of {line} is dropped"
                );
            }
            for line in head.iter().filter(|line| !head_before.contains(line)) {
                assert!(
                    line.starts_with("session") && on_disk.contains(line),
                    "trial {number}: {line} is committed"
                );
                committed += 1;
            }
            for line in head_before.iter().filter(|line| on_disk.contains(line)) {
                assert!(head.contains(line), "trial {number}: {line} is on disk and leaves HEAD");
            }
        }
    }
    assert!(committed > 10, "{committed}");
}

#[test]
fn the_session_s_part_is_found_in_a_real_repository_s_mess() {
    let cases: [(&[&str], &str, bool); _] = [
        (&["user: echo U >> a", "echo S >> a"], "+S", false),
        (&["user: echo U >> a", "echo S >> a", "user: echo V >> a"], "", true),
        (&["user: echo U >> a", "echo S1 >> a", "commit", "echo S2 >> a"], "+S2", false),
        (&["echo S1 >> a", "user: echo U >> a", "commit", "sed -i s/S1/S2/ a"], "-S1 +S2", false),
        (
            &[
                "echo S > new",
                "commit",
                "user: (echo U1; echo U2; echo S; echo U3; echo U4) > new",
                "sed -i /U2/d new",
            ],
            "",
            true,
        ),
        (
            &["seq -f S%g 2 > new", "user: seq -f U%g 4 >> new", "sed -i '/U1/d; s/S2/S3/' new"],
            "",
            true,
        ),
        (&["echo 'old a1' >> a", "user: sed -i 1d a"], "+old a1", false),
        (&["echo S1 >> a", "commit", "sed -i s/S1/S2/ a"], "-S1 +S2", false),
        (&["echo S1 >> a", "commit", "sed -i /S1/d a"], "-S1", false),
        (
            &["user: echo U >> a", "git stash -q", "git stash pop -q", "sed -i 1s/.*/S/ a"],
            "-old a1 +S",
            false,
        ),
        (&["user: echo U1 >> a", "sed -i s/U1/U9/ a"], "", true),
        (&["echo S > new", "user: echo U >> new"], "+S", false),
        (&["user: echo U > new", "echo S >> new"], "", true),
        (&["user: sed -i 1s/.*/U/ a", "sed -i 1s/.*/S/ a"], "", true),
        (&["sed -i 1s/.*/S/ a", "user: sed -i 1s/.*/U/ a"], "", true),
        (&["user: echo U >> a", "mv a new"], "", false),
        (&["git mv a new; sed -i 1s/.*/S/ new"], "-old a1 +S", false),
        (&["echo S1 > new; git add new", "echo S2 > new"], "+S2", false),
        (&["echo S1 >> a", "commit", "user: echo U1 >> a", "sed -i s/U1/U9/ a"], "", true),
        (&["echo S1 >> a", "commit", "user: sed -i '/S1/i U1' a", "sed -i s/U1/U9/ a"], "", true),
        (&["user: echo U >> a", "tail -1 a >> 'sub/b c'; sed -i /U/d a"], "", true),
        (
            &[
                "user: git config core.autocrlf true; rm a; git checkout -q a",
                r"printf 'S\r\n' >> a",
            ],
            "+S",
            false,
        ),
    ];
    for (steps, expected, has_conflict) in cases {
        let mut trial = Trial::new();
        for step in steps {
            match step.strip_prefix("user: ") {
                Some(script) => drop(run(&trial.project, script)),
                None if *step == "commit" => trial.commit(|| true),
                None => trial.session(|trial| drop(run(&trial.project, step))),
            }
        }
        assert_eq!(
            trial.pending().review.files.iter().any(|file| file.has_conflict()),
            has_conflict,
            "{steps:?}"
        );
        trial.commit(|| true);
        assert_eq!(
            trial.lines("git show --format= | grep '^[+-][^+-]' || true").join(" "),
            expected,
            "{steps:?}"
        );
        assert_eq!(trial.lines("git diff --cached"), [""; 0], "{steps:?}");
        assert!(!trial.pending().review.offers_any(), "{steps:?}");
    }
}

#[test]
fn a_removal_that_is_staged_beside_the_session_s_line_stays_staged() {
    for later_edit in ["true", "sed -i s/S1/S2/ a"] {
        let mut trial = Trial::new();
        trial.session(|trial| drop(run(&trial.project, "sed -i 's/old a12/S1/' a")));
        run(&trial.project, "sed -i /a11/d a; git add a");
        trial.session(|trial| drop(run(&trial.project, later_edit)));
        trial.commit(|| true);
        assert_eq!(trial.lines("git diff --cached | grep '^[+-][^+-]'"), ["-old a11"]);
        assert_eq!(trial.lines("git diff"), [""; 0]);
    }
}
