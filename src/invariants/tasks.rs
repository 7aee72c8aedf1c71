use std::collections::BTreeSet;
use std::path::Path;

use super::mess::{Mess, differing, lines_with, tree_at};
use super::seeds;
use crate::checkpoints::CheckpointStore;
use crate::commit::PendingCommit;
use crate::project::{DropCheck, Landing, Part, Project, Task, Writer};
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

fn start(mess: &mut Mess) -> (Task, Project) {
    let project = mess.project.clone();
    let task = Task::create("t", &project, project.home()).unwrap();
    let own = task.project(&project).unwrap();
    task.check_out(&own, &[".env".into()]).unwrap();
    mess.run(&own.root, "echo 'set up' > made");
    task.get_ready(&own).unwrap();
    (task, own)
}

#[test]
fn an_update_loses_no_line_and_leaves_only_the_agents_change_to_land() {
    let mut conflicts = 0;
    for seed in seeds() {
        let mut mess = Mess::new(seed);
        let root = mess.project.root.clone();
        let (task, own) = start(&mut mess);
        let mut touched = BTreeSet::new();
        for _ in 0..3 {
            for _ in 0..4 {
                let before = tree_at(&own.root);
                match mess.below(8) {
                    0..3 => mess.edit(&own.root, "agent"),
                    3 => mess.run(&root, "git commit -qam mine --allow-empty"),
                    4 => mess.run(&root, "rm -f untracked; test ! -e a || chmod 755 a"),
                    _ => mess.edit(&root, "user"),
                }
                touched.extend(differing(&before, &tree_at(&own.root)).into_iter().cloned());
            }
            let users = tree_at(&root);
            let mut unlanded = lines_with("agent", &tree_at(&own.root));
            unlanded.retain(|line| !mess.story.contains(&format!("has landed {line}\n")));
            let update = task.update(&own).unwrap();
            mess.story += &format!("updated {:?} {:?}\n", update.written, update.left_out);
            let updated = tree_at(&own.root);
            assert_eq!(tree_at(&root), users, "{}", mess.story);
            assert!(updated.contains_key(Path::new("made")), "{}", mess.story);
            assert!(unlanded.is_subset(&lines_with("agent", &updated)), "{}", mess.story);
            assert!(task.update(&own).unwrap().written.is_empty(), "{}", mess.story);

            conflicts += update.conflicted.len();
            let offered = Landing::of(&task, &mess.project).unwrap().review;
            assert!(offered.conflicted_names().len() >= update.conflicted.len(), "{}", mess.story);
            // The agent keeps both sides.
            let markers = "'^(<<<<<<<|=======|>>>>>>>)'";
            let resolve = format!("grep -rlZE {markers} . | xargs -0r sed -i -E /{markers}/d");
            mess.run(&own.root, &resolve);
            let offered = Landing::of(&task, &mess.project).unwrap().review;
            assert!(offered.conflicted_names().len() <= update.left_out.len(), "{}", mess.story);
            if mess.below(2) == 0 {
                continue;
            }
            let in_task = tree_at(&own.root);
            land(&mut mess, &task, false);
            let after = tree_at(&root);
            assert!(
                differing(&users, &after).iter().all(|it| touched.contains(*it)),
                "{}",
                mess.story
            );
            for path in differing(&after, &in_task) {
                let is_apart = path == Path::new("made") || path.ends_with("forced.gen");
                assert!(is_apart || !update.left_out.is_empty(), "{}{path:?}", mess.story);
            }
            for line in lines_with("agent", &after) {
                mess.story += &format!("has landed {line}\n");
            }
        }
    }
    assert!(seeds().count() < 20 || conflicts > 0);
}

#[test]
fn a_landing_as_a_commit_has_only_the_agents_lines_and_leaves_the_users_as_they_were() {
    let mut lines_committed = 0;
    for seed in seeds() {
        let mut mess = Mess::new(seed);
        let project = mess.project.clone();
        let root = project.root.clone();
        let (task, own) = start(&mut mess);
        for _ in 0..6 {
            match mess.below(6) {
                0..3 => mess.edit(&own.root, "agent"),
                3 => mess.run(&root, "git add --sparse -u"),
                _ => mess.edit(&root, "user"),
            }
        }
        let mut landing = Landing::of(&task, &project).unwrap().review;
        landing.decide_rest(true);
        let checkpoint = CheckpointStore::new(project.clone()).save(&landing).unwrap();
        Writer::new(&project, &landing).write(|_, _| true);
        let lines_in = |place: &str| -> BTreeSet<String> {
            mess.ask(&root, &format!("git grep -ah '' {place} || true")).into_iter().collect()
        };
        let tree = tree_at(&root);
        let [head, index] = ["HEAD", "--cached"].map(lines_in);

        let pending = PendingCommit::of(&project, [&checkpoint].into_iter()).unwrap();
        let mut review = pending.review.clone();
        review.decide_rest(true);
        let order = pending.order(&review, "m").unwrap();
        order.carry_out(project.repository.as_ref().unwrap(), &|| false).unwrap();
        let story = &mess.story;
        assert_eq!(tree_at(&root), tree, "{story}");
        let staged = lines_in("--cached");
        assert!(index.difference(&head).all(|line| staged.contains(line)), "{story}");
        for line in lines_in("HEAD").difference(&head) {
            assert!(line.contains("agent") && !line.contains("user"), "{story}{line}");
            lines_committed += 1;
        }
    }
    assert!(lines_committed >= seeds().count() / 2, "{lines_committed}");
}
