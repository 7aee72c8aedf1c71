use std::collections::BTreeSet;
use std::path::Path;

use super::mess::{Mess, differing, lines_with, tree_at};
use super::seeds;
use crate::project::{DropCheck, Landing, Part, Task, Writer};
use crate::sys::write;

const AGENTS_COMMANDS: [&str; 11] = [
    "echo untracked >> .gitignore",
    "sed -i /env/d .gitignore",
    "git add -A --sparse --ignore-errors . || true; git commit -q --allow-empty -m work",
    "mkdir -p notes; echo 'agent notes' > notes/plan.md",
    "echo 'agent env' >> .env",
    "test ! -e lib/f || echo 'agent lib' >> lib/f",
    "test ! -e a || chmod 640 a",
    "test ! -e a || mv a moved",
    "rm -rf dir",
    "ln -sfn crlf.txt link",
    "mkdir -p notes/__pycache__; echo cached > notes/__pycache__/x",
];

/// Lands all that can be, unless it is stopped midway, and checks what it says against what it did.
fn land(mess: &mut Mess, task: &Task, can_stop: bool) {
    let project = mess.project.clone();
    let before = tree_at(&project.root);
    let landing = Landing::of(task, &project).unwrap();
    let mut review = landing.review.clone();
    review.decide_rest(true);
    let written = Writer::new(&project, &review).write(|_, _| !can_stop || mess.below(4) > 0);
    assert!(written.failures.is_empty(), "{}{:?}", mess.story, written.failures);
    if !can_stop || mess.below(2) == 0 {
        landing.note(&review, &written, &project).unwrap();
    }
    let after = tree_at(&project.root);
    let changed = differing(&before, &after).into_iter().map(|path| project.name_of(path));
    mess.story += &format!("landed {:?}\n", written.files);
    assert_eq!(
        changed.collect::<BTreeSet<_>>(),
        BTreeSet::from_iter(written.files),
        "{}",
        mess.story
    );
}

#[test]
fn a_task_starts_exactly_lands_only_its_change_and_drops_no_only_copy() {
    let mut dropped = 0;
    let mut refused = 0;
    for seed in seeds() {
        let mut mess = Mess::new(seed);
        let project = mess.project.clone();
        let root = mess.project.root.clone();
        let gits_state =
            "git --no-optional-locks status --porcelain; git stash list; git rev-parse HEAD";
        let objects =
            "git cat-file --batch-all-objects --batch | grep -ac 'user untracked' || true";
        let at_start = tree_at(&root);
        let state = mess.ask(&root, gits_state);

        let task = Task::create("t", &project, project.home()).unwrap();
        let own = task.project(&project).unwrap();
        task.check_out(&own, &[".env".into()]).unwrap();
        assert_eq!(tree_at(&own.root), at_start, "{}", mess.story);
        assert_eq!(mess.ask(&root, gits_state), state, "{}", mess.story);
        mess.run(&own.root, "echo 'set up' >> crlf.txt; echo 'set up' > made.gen");
        task.get_ready(&own).unwrap();
        land(&mut mess, &task, false);
        assert_eq!(tree_at(&root), at_start, "{}", mess.story);
        assert_eq!(mess.ask(&root, objects), ["0"], "{}", mess.story);

        let mut in_task = tree_at(&own.root);
        let mut touched = BTreeSet::new();
        for round in 0..3 {
            for _ in 0..3 {
                match mess.below(6) {
                    0..3 => mess.edit(&own.root, "agent"),
                    3 | 4 => {
                        let command = AGENTS_COMMANDS[mess.below(AGENTS_COMMANDS.len())];
                        mess.run(&own.root, command);
                    }
                    _ => mess.edit(&root, "user"),
                }
                let now = tree_at(&own.root);
                touched.extend(differing(&in_task, &now).into_iter().cloned());
                in_task = now;
            }
            let before = tree_at(&root);
            land(&mut mess, &task, round < 2);
            let after = tree_at(&root);
            assert!(
                differing(&before, &after).iter().all(|it| touched.contains(*it)),
                "{}",
                mess.story
            );
            // Only the agent removes a line of the user's, and only one that it has had.
            let mut own_lines = lines_with("user", &before);
            own_lines.retain(|line| {
                !line.contains("agent") && !lines_with("user", &at_start).contains(line)
            });
            let text = Vec::from_iter(lines_with("user", &after)).join("\n");
            assert!(own_lines.iter().all(|line| text.contains(line)), "{}", mess.story);
            // The user takes the landing back with other means than crab's.
            if round == 1 && mess.below(3) == 0 {
                for path in
                    differing(&before, &after).into_iter().filter(|it| *it != Path::new("link"))
                {
                    match before.get(path) {
                        Some((_, bytes)) => write(&root.join(path), bytes),
                        None => std::fs::remove_file(root.join(path)),
                    }
                    .unwrap();
                }
                mess.story += "taken back\n";
            }
        }

        if let DropCheck::Loses(_) = task.prepare_drop(&project).unwrap() {
            refused += 1;
            continue;
        }
        let mut kept = lines_with("agent", &tree_at(&root));
        let copies = project.store.path(Part::Edits);
        if copies.exists() {
            kept.extend(lines_with("agent", &tree_at(&copies)));
        }
        for line in lines_with("agent", &in_task) {
            assert!(kept.contains(&line), "{}{line} is lost", mess.story);
        }
        task.remove(&project).unwrap();
        assert!(
            !task.root.exists() && mess.ask(&root, "git for-each-ref 'refs/heads/crab'").is_empty()
        );
        dropped += 1;
    }
    assert!(seeds().count() < 20 || (dropped > 0 && refused > 0), "{dropped} and {refused}");
}
