use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use super::mess::{Mess, lines_with, tree_at};
use super::seeds;
use crate::checkpoints::{Checkpoint, CheckpointStore, NetChange, Reversal, SURE_FOR};
use crate::commit::PendingCommit;
use crate::project::Writer;

const FIX: &str = "git diff --cached --name-only -z --diff-filter=AM | xargs -0r sed -i 's/  *$//'";
const STAGE: &str = "git diff --cached --name-only -z | xargs -0r git add -f --sparse --";
const HOOKS: [&[&str]; 7] = [
    &[],
    &[],
    &[STAGE],
    &[FIX, STAGE],
    &["git add -A --sparse --ignore-errors . || true"],
    &[FIX, "test -e \"$0.ran\" || { touch \"$0.ran\"; exit 1; }"],
    // This one loses the user's edits if it is interrupted.
    &[
        "git diff --binary > \"$0.patch\"",
        "git checkout -q -- .",
        "git apply --allow-empty \"$0.patch\"",
    ],
];

struct Session {
    store: CheckpointStore,
    checkpoints: Vec<Checkpoint>,
}

impl Session {
    fn step(&mut self, mess: &mut Mess) {
        let root = mess.project.root.clone();
        let kind = mess.below(12);
        match kind {
            0..4 => return mess.edit(&root, "user"),
            4 => return mess.run(&root, "git add --sparse -u"),
            _ => {}
        }
        self.store.catch_up().unwrap();
        self.checkpoints.push(self.store.take_losses());
        let mut duration = Duration::ZERO;
        match kind {
            5 => mess.run(&root, "test ! -e a -o -e moved || git mv a moved || true"),
            6 => {
                // The user saves an existing file while a slow command runs.
                mess.run(&root, "test ! -e crlf.txt || sed -i '1s/^/user /' crlf.txt");
                mess.edit(&root, "agent");
                duration = SURE_FOR * 2;
            }
            _ => mess.edit(&root, "agent"),
        }
        self.checkpoints.push(self.store.after_command(duration).unwrap());
    }
}

fn lines_in(mess: &Mess, place: &str) -> BTreeSet<String> {
    let script = format!("git grep -ah '' {place} || true");
    mess.ask(&mess.project.root, &script).into_iter().collect()
}

#[test]
fn a_commit_has_what_git_would_store_and_nothing_of_the_users() {
    let mut lines_committed = 0;
    for seed in seeds() {
        let mut mess = Mess::new(seed);
        let project = mess.project.clone();
        let root = mess.project.root.clone();
        let repository = project.repository.clone().unwrap();
        let hook = HOOKS[mess.below(HOOKS.len())].join("\n");
        fs::create_dir(mess.home().join("hooks")).unwrap();
        fs::write(mess.home().join("hook"), format!("#!/bin/sh\n{hook}\n")).unwrap();
        // Another program writes it, so that no thread here has it open for writing when it runs.
        mess.run(&root, &format!("install ~/hook ~/hooks/pre-commit # {hook:?}"));
        let mut session =
            Session { store: CheckpointStore::new(project.clone()), checkpoints: Vec::new() };
        for _ in 0..2 {
            for _ in 0..5 {
                session.step(&mut mess);
            }
            let tree = tree_at(&root);
            let head = lines_in(&mess, "HEAD");
            let index = lines_in(&mess, "--cached");
            let pending = PendingCommit::of(&project, session.checkpoints.iter()).unwrap();
            let mut review = pending.review.clone();
            review.decide_rest(true);
            let mut order = pending.order(&review, "m").unwrap();
            let patience = Cell::new([usize::MAX, usize::MAX, mess.below(8)][mess.below(3)]);
            let is_interrupted = || patience.replace(patience.get().saturating_sub(1)) == 0;
            session.store.catch_up().unwrap();
            let mut report = order.carry_out(&repository, &is_interrupted).unwrap();
            if let Some(tree) = report.next_tree.take() {
                order.tree = tree;
                report = order.carry_out(&repository, &|| false).unwrap();
            }
            session.checkpoints.push(session.store.after_command(Duration::ZERO).unwrap());
            mess.story +=
                &format!("commit: {:?} {} {:?}\n", report.files, report.output, report.warnings);
            let story = &mess.story;

            assert_eq!(lines_with("user", &tree_at(&root)), lines_with("user", &tree), "{story}");
            assert!(!hook.is_empty() || tree_at(&root) == tree, "{story}");
            let staged = lines_in(&mess, "--cached");
            for line in index.difference(&head).filter(|line| !line.contains("agent")) {
                assert!(staged.contains(line), "{story}the staged {line} is dropped");
            }
            let committed = lines_in(&mess, "HEAD");
            for line in committed.difference(&head) {
                assert!(
                    line.contains("agent") && !line.contains("user"),
                    "{story}{line} is committed"
                );
                lines_committed += 1;
            }
            let mut moved = mess.ask(&root, "git rev-parse HEAD");
            moved.retain(|commit| Some(commit) != order.head.as_ref());
            assert_eq!(moved.pop(), report.commit, "{story}");

            // A file that is committed whole is as `git add` would have stored it.
            for file in review.files.iter().filter(|_| report.commit.is_some() && hook.is_empty()) {
                let path = file.location.path.strip_prefix(&root).unwrap();
                let name = format!("{path:?}");
                let is_only_agents = !story.contains(&format!("user in {name}"))
                    && tree
                        .get(path)
                        .is_some_and(|(_, it)| !it.windows(4).any(|word| word == b"user"));
                if file.accepts_all()
                    && is_only_agents
                    && path.to_str().is_some_and(|it| it != "moved")
                {
                    let script = format!(
                        "export GIT_INDEX_FILE=~/index; git read-tree HEAD; \
                         git add -f --sparse {name}; git diff --cached -G."
                    );
                    assert_eq!(mess.ask(&root, &script), [""; 0], "{story}");
                }
            }
        }
    }
    assert!(lines_committed >= seeds().count() / 2, "{lines_committed}");
}

#[test]
fn an_undo_of_everything_takes_no_line_of_the_users() {
    let mut restored = 0;
    for seed in seeds() {
        let mut mess = Mess::new(seed);
        let project = mess.project.clone();
        let root = mess.project.root.clone();
        let mut session =
            Session { store: CheckpointStore::new(project.clone()), checkpoints: Vec::new() };
        for _ in 0..6 {
            session.step(&mut mess);
        }
        session.store.catch_up().unwrap();
        mess.run(&root, "test -z \"$(git stash list)\" || git stash pop -q || true");
        session.checkpoints.push(session.store.after_command(Duration::ZERO).unwrap());
        // A pop that has failed keeps its entry, and so loses nothing.
        let is_stashed = !mess.ask(&root, "git stash list").is_empty();

        let before = lines_with("user", &tree_at(&root));
        let net = NetChange::of(&project, &session.checkpoints).unwrap();
        let mut review = Reversal::of(&project, net, &Vec::from_iter(&session.checkpoints)).review;
        review.decide_rest(true);
        restored += Writer::new(&project, &review).write(|_, _| true).files.len();
        let after = lines_with("user", &tree_at(&root));
        for line in before.difference(&after).filter(|line| !line.contains("agent")) {
            assert!(is_stashed && line == "user stashed", "{}{line} is taken", mess.story);
        }
    }
    assert!(restored >= seeds().count() / 2, "{restored}");
}
