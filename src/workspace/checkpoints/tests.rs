use std::process::Command;

use tempfile::TempDir;

use super::*;

struct Scratch {
    checkpoints: Checkpoints,
    steps: Vec<Step>,
    folder: TempDir,
}

impl Scratch {
    fn after(script: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let scratch = Self {
            checkpoints: Checkpoints::new(Project::at(folder.path()).unwrap()),
            steps: Vec::new(),
            folder,
        };
        // Long enough for the files to be older than the first scan.
        scratch.user(&format!("{script}; sleep 0.1"));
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
        self.steps.push(self.checkpoints.after_command().unwrap());
        self.steps.last().unwrap().files.iter().map(|file| &*file.path).collect()
    }

    fn catch_up(&mut self) {
        self.checkpoints.catch_up().unwrap();
        let losses = self.checkpoints.take_losses();
        self.steps.extend((!self.steps.is_empty()).then_some(losses));
    }

    fn reversal(&mut self) -> Review {
        self.catch_up();
        let project = &self.checkpoints.project;
        let net = Net::of(project, &self.steps).unwrap();
        Reversal::of(project, net, &self.steps.iter().collect::<Vec<_>>()).review
    }

    fn accept_all(&mut self, mut review: Review) -> Written {
        review.decide_rest(true);
        self.checkpoints.save(&review).unwrap();
        Writer::new(&self.checkpoints.project, &review).write(|_, _| true)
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
        "mkdir -p d/e; echo 1 > a; echo 2 > d/e/b; printf '\\0x' > bin; echo 3 > run; chmod 750 run; echo 4 > m",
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
        "mkdir out; printf '.env\\nout\\n' > .gitignore; echo key > .env; echo 1 > out/a; echo 1 > kept",
    );
    assert_eq!(scratch.agent("echo 2 > out/b"), [""; 0]);
    assert_eq!(scratch.agent("echo kept > .gitignore; echo out >> .gitignore"), [".gitignore"]);
    scratch.undo();
    assert_eq!(scratch.user("cat .env kept"), "key\n1\n");
}

#[test]
fn files_and_folders_can_swap_places_and_folders_keep_their_modes() {
    let mut scratch = Scratch::after(
        "echo 1 > a; mkdir b; echo 2 > b/x; mkdir -m 700 secret; echo 3 > secret/key; mkdir -m 1777 uploads",
    );
    let state = "find . -path ./.crab -prune -o -print | sort | xargs ls -ld | cut -c1-10; cat a b/x secret/key";
    let before = scratch.user(state);
    scratch.agent("mv a t; mkdir a; mv t a/index; mv b/x t; rmdir b; mv t b; rm -r secret; echo 4 > uploads/n; mkdir -p new/empty");
    assert_eq!((scratch.undo(), scratch.user(state)), (vec![], before));
}

#[test]
fn an_undo_never_deletes_what_may_be_the_only_copy() {
    for (command, survivor) in [
        ("mv .env env.bak", "env.bak"),
        ("echo out > .gitignore; echo more >> .env", ".env"),
        ("gzip big", "big.gz"),
        ("echo a >> .gitignore; echo changed > a", "a"),
    ] {
        let mut scratch = Scratch::after(
            "echo .env > .gitignore; echo key > .env; echo 1 > a; head -c 2000001 /dev/zero > big",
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
        "cannot be undone (ignored, over 2.0 MB, or perhaps the only copy of such a file): big"
    );
}

#[test]
fn the_store_keeps_the_present_and_only_so_much_of_the_past() {
    let mut scratch = Scratch::after("seq 1000 > a");
    scratch.catch_up();
    scratch.checkpoints.database.as_mut().unwrap().max_past_bytes = 5_000;
    scratch.agent("seq 1001 > a");
    scratch.agent("seq 1002 > a");
    assert_eq!(scratch.undo(), ["a is left out: its checkpoint is no longer stored"]);
    scratch.steps.remove(0);
    assert_eq!((scratch.undo(), scratch.user("tail -n 1 a")), (vec![], "1001\n".into()));
}
