use std::process::Command;
use std::time::SystemTime;

use tempfile::TempDir;

use super::*;
use crate::project::{Writer, Written, may_have_changed_since};

pub(super) struct Scratch {
    pub store: CheckpointStore,
    pub checkpoints: Vec<Checkpoint>,
    pub folder: TempDir,
}

impl Scratch {
    fn after(script: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let scratch = Self {
            store: CheckpointStore::new(Project::scratch(folder.path())),
            checkpoints: Vec::new(),
            folder,
        };
        scratch.user(script);
        // The files must be older than the first scan, as far as their times can tell.
        let made = rustix::fs::fstat(tempfile::tempfile_in(&scratch.folder).unwrap()).unwrap();
        while may_have_changed_since(&made, SystemTime::now()) {
            std::thread::yield_now();
        }
        scratch
    }

    fn user(&self, script: &str) -> String {
        let output =
            Command::new("sh").args(["-ec", script]).current_dir(&self.folder).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn agent(&mut self, script: &str) -> Vec<&str> {
        self.catch_up();
        self.user(script);
        self.checkpoints.push(self.store.after_command(Default::default()).unwrap());
        self.checkpoints.last().unwrap().files.iter().map(|file| &*file.path).collect()
    }

    pub fn catch_up(&mut self) {
        self.store.catch_up().unwrap();
        let losses = self.store.take_losses();
        if !self.checkpoints.is_empty() {
            self.checkpoints.push(losses);
        }
    }

    fn reversal(&mut self) -> Review {
        self.catch_up();
        let project = &self.store.project;
        let net = NetChange::of(project, &self.checkpoints).unwrap();
        Reversal::of(project, net, &self.checkpoints.iter().collect::<Vec<_>>()).review
    }

    pub fn accept_all(&mut self, mut review: Review) -> Written {
        review.decide_rest(true);
        self.store.save(&review).unwrap();
        Writer::new(&self.store.project, &review).write(|_, _| true)
    }

    /// Returns the remarks.
    fn undo(&mut self) -> Vec<String> {
        let review = self.reversal();
        let failures = self.accept_all(review.clone()).failures;
        assert!(failures.is_empty(), "{failures:?}");
        review.remarks
    }
}

#[test]
fn whatever_a_command_does_to_files_can_be_reversed() {
    let mut scratch = Scratch::after(
        "mkdir -p d/e; echo 1 > a; echo 2 > d/e/b; printf '\\0x' > bin; echo 3 > run; \
         chmod 750 run; echo 4 > m",
    );
    let state =
        "find . -type f ! -path './.crab/*' | sort | xargs ls -l | cut -c1-10; cat a d/e/b bin run";
    let before = scratch.user(state);
    let changed = scratch
        .agent("echo 9 > a; mv d moved; printf '\\0y' > bin; rm run; chmod 700 m; : > empty");
    assert_eq!(changed, ["a", "bin", "d/e/b", "empty", "m", "moved/e/b", "run"]);
    assert_eq!(scratch.agent("echo 8 > a; touch m"), ["a"]);
    assert_eq!(scratch.undo(), [""; 0]);
    assert_eq!(scratch.user(state), before);
}

#[test]
fn the_users_edits_between_and_after_the_steps_are_kept() {
    let mut scratch = Scratch::after("seq 5 > a");
    scratch.agent("sed -i.x s/1/agent/ a; rm a.x");
    scratch.user("sed -i.x s/2/user/ a; rm a.x; echo mine > new");
    scratch.agent("sed -i.x s/3/agent/ a; rm a.x");
    scratch.user("echo more >> a");
    scratch.undo();
    assert_eq!(scratch.user("cat a new"), "1\nuser\n3\n4\n5\nmore\nmine\n");
}

#[test]
fn ignored_files_are_left_alone_even_when_the_rules_change() {
    let mut scratch = Scratch::after(
        "mkdir out; printf '.env\\nout\\n' > .gitignore; echo key > .env; echo 1 > out/a; \
         echo 1 > kept",
    );
    assert_eq!(scratch.agent("echo 2 > out/b"), [""; 0]);
    assert_eq!(scratch.agent("echo kept > .gitignore; echo out >> .gitignore"), [".gitignore"]);
    scratch.undo();
    assert_eq!(scratch.user("cat .env kept"), "key\n1\n");
}

#[test]
fn files_and_folders_can_swap_places_and_folders_keep_their_modes() {
    let mut scratch = Scratch::after(
        "echo 1 > a; mkdir b; echo 2 > b/x; mkdir -m 700 secret; echo 3 > secret/key; \
         mkdir -m 1777 uploads",
    );
    let state = "find . -path ./.crab -prune -o -print | sort | xargs ls -ld | cut -c1-10; \
         cat a b/x secret/key";
    let before = scratch.user(state);
    scratch.agent(
        "mv a t; mkdir a; mv t a/index; mv b/x t; rmdir b; mv t b; rm -r secret; \
         echo 4 > uploads/n; mkdir -p new/empty",
    );
    assert_eq!((scratch.undo(), scratch.user(state)), (vec![], before));
}

#[test]
fn an_undo_never_deletes_what_may_be_the_only_copy() {
    for (command, survivor) in [
        ("mv old.log log.bak", "log.bak"),
        ("echo out > .gitignore; echo more >> old.log", "old.log"),
        ("mv dev.db db.bak", "db.bak"),
        ("gzip big", "big.gz"),
        ("echo d >> .gitignore; echo changed > d/a", "d/a"),
    ] {
        let mut scratch = Scratch::after(
            "printf '*.log\\n*.db\\n' > .gitignore; echo key | tee old.log > dev.db; mkdir d; \
             echo 1 > d/a; head -c 2000001 /dev/zero > big",
        );
        scratch.agent(command);
        assert!(scratch.undo().concat().contains(survivor), "{command}");
        scratch.user(&format!("test -s {survivor}"));
    }
}

#[test]
fn what_is_not_covered_is_named() {
    let mut scratch = Scratch::after("head -c 2000001 /dev/zero > big; mkfifo pipe");
    assert_eq!(scratch.agent("echo small > big; ln -s big link; echo > new"), ["link", "new"]);
    assert_eq!(
        scratch.undo().last().unwrap(),
        "cannot be undone (ignored, too large, or perhaps the only copy of such a file): big"
    );
}

#[test]
fn the_store_keeps_the_present_and_only_so_much_of_the_past() {
    let mut scratch = Scratch::after("seq 1000 > a");
    scratch.catch_up();
    scratch.store.database.as_mut().unwrap().max_past_bytes = 5_000;
    scratch.agent("seq 1001 > a");
    scratch.agent("seq 1002 > a");
    assert_eq!(scratch.undo(), ["a is left out: its checkpoint is no longer stored"]);
    scratch.checkpoints.remove(0);
    assert_eq!((scratch.undo(), scratch.user("tail -n 1 a")), (vec![], "1001\n".into()));
}

#[test]
fn links_come_and_go_like_files() {
    let state =
        "find . -path ./.crab -prune -o -print | sort | xargs ls -ld | cut -c1; cat a d/x old";
    for command in
        ["mv a b; ln -s b a", "mv d e; ln -s e d", "rm old; echo 3 > old", "ln -sf d/x old"]
    {
        let mut scratch = Scratch::after("echo 1 > a; mkdir d; echo 2 > d/x; ln -s a old");
        let before = scratch.user(state);
        scratch.agent(command);
        assert_eq!((scratch.undo(), scratch.user(state)), (vec![], before), "{command}");
    }
}

#[test]
fn an_undo_does_not_write_through_a_hard_link_that_a_command_made() {
    let mut scratch = Scratch::after("echo .env > .gitignore; echo key > .env; echo 1 > a");
    scratch.agent("ln -f .env a");
    let mut review = scratch.reversal();
    review.files[0].decide_rest(true);
    scratch.accept_all(review);
    assert_eq!(scratch.user("cat .env a"), "key\n1\n");
}

#[test]
fn builds_and_the_users_other_work_hold_nothing_up() {
    let mut scratch = Scratch::after(
        "printf 'out\\n__pycache__\\n' > .gitignore; mkdir out __pycache__; \
         echo 1 > __pycache__/a; echo first > a; echo mine > b; echo old > c",
    );
    scratch.agent("echo second > a; echo made > new; echo 2 > __pycache__/a; echo 3 > out/added");
    scratch.user("echo changed > b; rm c");
    assert_eq!(
        (scratch.undo(), scratch.user("cat a; ls")),
        (vec![], "first\n__pycache__\na\nb\nout\n".into())
    );
}

#[test]
fn a_loss_in_a_large_ignored_folder_is_noticed() {
    for (command, is_kept) in [("cp data/7 copy; rm data/7", true), ("cp data/7 copy", false)] {
        let mut scratch = Scratch::after(
            "echo data > .gitignore; mkdir data; cd data; seq 1100 | xargs touch; echo x > 7",
        );
        scratch.agent(command);
        scratch.undo();
        assert_eq!(scratch.folder.path().join("copy").exists(), is_kept);
    }
}

#[test]
fn a_copy_stays_if_the_original_is_refused_or_cannot_be_written() {
    let mut scratch = Scratch::after("echo 1 > a; mkdir d; echo 2 > d/b");
    scratch.agent("mv a new-a; mv d/b new-b");
    let mut review = scratch.reversal();
    review.files[0].decide_rest(false);
    scratch.accept_all(review);
    assert_eq!(scratch.user("cat new-a d/b; rm -r d"), "1\n2\n");

    let review = scratch.reversal();
    scratch.user("touch d");
    let written = scratch.accept_all(review);
    assert_eq!((written.files.len(), written.failures.len()), (0, 1));
    assert_eq!(scratch.user("cat new-a new-b; test ! -e a"), "1\n2\n");
}

const ALL_BUT_TIMES: &str = "find . -path ./.crab -prune -o -type f -print | sort | xargs ls -i
    find . -path ./.crab -prune -o -print | sort | xargs ls -ld | cut -c1-10";

#[test]
fn each_moved_file_comes_back_as_itself() {
    for commands in [
        &["mv a z; mv b y"][..],
        &["mv a z; mv b y", "mv z x; chmod 600 y"],
        &["mv linked z"],
        &["mv linked z; mv twin y"],
        &["mv d e"],
    ] {
        let mut scratch = Scratch::after(
            "mkdir -p d/empty/too; chmod 750 d/empty
            echo same | tee a b d/a d/b linked; ln linked twin",
        );
        let before = scratch.user(ALL_BUT_TIMES);
        for command in commands {
            scratch.agent(command);
        }
        scratch.undo();
        assert_eq!(scratch.user(ALL_BUT_TIMES), before, "{commands:?}");
    }
}

#[test]
fn a_redo_moves_the_same_files_again() {
    let mut scratch = Scratch::after("echo same | tee a b; ln a twin");
    scratch.agent("mv a z; mv b y");
    let moved = scratch.user(ALL_BUT_TIMES);
    let mut review = scratch.reversal();
    review.decide_rest(true);
    scratch.checkpoints = vec![scratch.store.save(&review).unwrap()];
    scratch.accept_all(review);
    scratch.undo();
    assert_eq!(scratch.user(ALL_BUT_TIMES), moved);
}

#[test]
fn a_mode_that_the_user_gives_a_moved_file_goes_back_with_it() {
    let mut scratch = Scratch::after("echo 1 > a; chmod 644 a");
    scratch.agent("mv a b");
    scratch.user("chmod 600 b");
    scratch.undo();
    assert_eq!(scratch.user("ls; ls -l a | cut -c1-10"), "a\n-rw-------\n");
}

#[test]
fn an_undo_that_fails_puts_the_moved_files_back_as_they_were() {
    let mut scratch = Scratch::after("mkdir d; echo 1 > d/a; ln d/a twin; echo 2 > f");
    scratch.agent("mv d e; chmod 600 e/a; echo 3 > f");
    let review = scratch.reversal();
    scratch.user("echo 4 > f");
    let before = scratch.user(ALL_BUT_TIMES);
    assert_eq!(scratch.accept_all(review).failures.len(), 1);
    assert_eq!(scratch.user(ALL_BUT_TIMES), before);
}

/// Undoes as a user whom permissions bind, even if the tests run as root.
#[cfg(target_os = "linux")]
fn undo_unprivileged(scratch: &mut Scratch) -> Written {
    const NOBODY: u32 = 65_534;
    let mut review = scratch.reversal();
    review.decide_rest(true);
    if rustix::process::getuid().is_root() {
        scratch.user(&format!("chown -R {NOBODY} ."));
    }
    let project = scratch.store.project.clone();
    let write = move || {
        // SAFETY: it takes no pointer, and holds for this thread alone.
        unsafe { libc::setfsuid(NOBODY) };
        Writer::new(&project, &review).write(|_, _| true)
    };
    std::thread::spawn(write).join().unwrap()
}

#[test]
#[cfg(target_os = "linux")]
fn a_read_only_folder_is_moved_back_whole() {
    let mut scratch =
        Scratch::after("mkdir -p d/s d/empty; echo 1 | tee d/a d/b d/s/c; chmod 555 d d/s");
    let before = scratch.user(ALL_BUT_TIMES);
    scratch.agent("mv d e");
    let written = undo_unprivileged(&mut scratch);
    assert!(written.failures.is_empty(), "{:?}", written.failures);
    assert_eq!(written.folders["e"], Some(0o555));
    assert_eq!(scratch.user(ALL_BUT_TIMES), before);
    scratch.user("chmod -R u+w d");
}

#[test]
#[cfg(target_os = "linux")]
fn nothing_is_undone_if_the_user_has_closed_a_folder_that_a_file_must_leave() {
    let mut scratch = Scratch::after("mkdir d; echo 1 > a; echo 2 > b");
    scratch.agent("mv a d/a; mv b c");
    scratch.user("chmod 555 d");
    let before = scratch.user(ALL_BUT_TIMES);
    assert_eq!(undo_unprivileged(&mut scratch).failures.len(), 1);
    assert_eq!(scratch.user(ALL_BUT_TIMES), before);
    scratch.user("chmod u+w d");
}
