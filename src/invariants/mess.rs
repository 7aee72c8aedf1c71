//! A repository with some of all that real ones have. Every line in it is unique, and starts with
//! its author.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use tempfile::TempDir;

use crate::config::Home;
use crate::project::Project;

/// Any of these may be edited. The mess decides which of them are there.
pub const FILES: [&[u8]; 9] = [
    b"a",
    b"dir/b c",
    b"crlf.txt",
    b"app.conf",
    b"coded.rot",
    b"odd\n\xff",
    b"forced.gen",
    b"untracked",
    b"far/new",
];

const START: &str = r#"
    git config user.name t; git config user.email t@example.com; git config commit.gpgSign false
    git config core.hooksPath "$HOME/hooks"; git config core.autocrlf false; git config gc.auto 0
    git config advice.addEmbeddedRepo false
    mkdir dir far; printf '.env\nnotes/\n*.gen\n' > .gitignore; ln -s a link
    n=0; for f in a 'dir/b c' app.conf coded.rot far/away "$(printf 'odd\n\377')"; do
      n=$((n+1)); seq -f "old $n.%g" 9 > "$f"
    done
    seq -f 'old crlf.%g' 9 | sed 's/$/\r/' > crlf.txt"#;
/// Each comes before the first commit, half of the time.
const SETTINGS: [&str; 6] = [
    "echo '* text=auto' >> .gitattributes",
    "git config core.autocrlf input",
    "echo '*.txt text eol=crlf' >> .gitattributes",
    "echo 'sed s/-password//' > strip.sh; git config filter.strip.clean 'sh strip.sh'
     git config filter.strip.required true; git config filter.strip.smudge cat
     echo '*.conf filter=strip' >> .gitattributes",
    "git config filter.rot.clean 'tr 0-9 5-90-4'; git config filter.rot.smudge 'tr 0-9 5-90-4'
     echo '*.rot filter=rot' >> .gitattributes",
    "git init -q lib; echo 'old lib' > lib/f; git -C lib add f; git -C lib commit -qm lib",
];
/// Each comes after it, a third of the time.
const HABITS: [&str; 10] = [
    "echo 'user stashed' >> a; git stash -q",
    "git sparse-checkout set --skip-checks dir lib",
    "echo 'user staged' >> 'dir/b c'; git add dir",
    "echo 'user forced' > forced.gen; git add -f forced.gen",
    "git update-index --skip-worktree app.conf; echo 'user local' >> app.conf",
    "echo 'user untracked' > untracked",
    "echo 'user ignored' > .env",
    "chmod 600 a; chmod 750 'dir/b c'",
    "test ! -e lib/.git || { echo 'user lib' >> lib/f; git -C lib commit -qam more; }",
    "git init -q clone; echo 'user clone' > clone/f",
];

pub struct Mess {
    pub project: Project,
    random: TestRng,
    lines_made: usize,
    /// This is all that has been run, for a failure to show.
    pub story: String,
    scratch: TempDir,
}

/// Each file's mode and content.
pub type Tree = BTreeMap<PathBuf, (u32, Vec<u8>)>;

impl Mess {
    pub fn new(seed: u64) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let mut root = scratch.path().canonicalize().unwrap().join("project");
        let home = Home::at(scratch.path().join("crab"));
        fs::create_dir(&root).unwrap();
        let mut mess = Self {
            project: Project::at(&root, &home).unwrap(),
            random: TestRng::from_seed(RngAlgorithm::ChaCha, &[seed.to_le_bytes(); 4].concat()),
            lines_made: 0,
            story: format!("seed {seed}\n"),
            scratch,
        };
        let layout = mess.below(4);
        let mut script =
            vec![["git init -q --separate-git-dir ../git", "git init -q"][layout.min(1)], START];
        script.extend(SETTINGS.iter().filter(|_| mess.below(2) == 0));
        script.push("git add -A; git commit -qm first");
        if layout == 1 {
            script
                .push("git worktree add -q --no-checkout ../linked; cp strip.sh ../linked || true");
            script.push("cd ../linked; git reset -q --hard");
        }
        script.extend(HABITS.iter().filter(|_| mess.below(3) == 0));
        mess.run(&root, &script.join("\n"));
        if layout == 1 {
            root.set_file_name("linked");
        }
        mess.project = Project::at(&root, &home).unwrap();
        mess
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.random.next_u32() as usize % limit
    }

    pub fn home(&self) -> &Path {
        self.scratch.path()
    }

    #[track_caller]
    pub fn run(&mut self, folder: &Path, script: &str) {
        self.story += &format!("{}$ {script}\n", folder.file_name().unwrap().display());
        self.ask(folder, script);
    }

    /// Returns the lines that a script prints.
    #[track_caller]
    pub fn ask(&self, folder: &Path, script: &str) -> Vec<String> {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(folder).env("HOME", self.home()).envs([
            ("EMAIL", "t@example.com"),
            ("GIT_AUTHOR_NAME", "t"),
            ("GIT_COMMITTER_NAME", "t"),
            ("LC_ALL", "C"),
        ]);
        let output = shell.output().unwrap();
        assert!(
            output.status.success(),
            "{}{}",
            self.story,
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8_lossy(&output.stdout).lines().map(|it| it.trim_end().into()).collect()
    }

    pub fn any_file(&mut self) -> &'static Path {
        std::ffi::OsStr::from_bytes(FILES[self.below(FILES.len())]).as_ref()
    }

    /// Replaces a few lines of some file by new ones, or builds on one that is there.
    pub fn edit(&mut self, root: &Path, author: &str) {
        let name = self.any_file();
        let file = root.join(name);
        let text = fs::read_to_string(&file).unwrap_or_default();
        let ending = if text.contains('\r') { "\r\n" } else { "\n" };
        let mut lines: Vec<String> = text.lines().map(String::from).collect();
        let start = self.below(lines.len() + 1);
        let end = lines.len().min(start + self.below(3));
        self.lines_made += 1;
        // The name is in letters, since a filter changes digits.
        let own: String =
            format!("{:03}", self.lines_made).bytes().map(|it| char::from(it + 49)).collect();
        let extra = ["", "", "-password", "  "][self.below(4)];
        let mut new: Vec<String> = ["x", "y"][..self.below(3)]
            .iter()
            .map(|it| format!("{author} {own}{it}{extra}"))
            .collect();
        if start < end && self.below(4) == 0 {
            new = vec![format!("{} {author} {own}", lines[start].trim_end())];
        }
        self.story +=
            &format!("{author} in {name:?}: {:?} -> {new:?} at {start}\n", &lines[start..end]);
        lines.splice(start..end, new);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, lines.iter().map(|line| format!("{line}{ending}")).collect::<String>())
            .unwrap();
    }
}

pub fn tree_at(root: &Path) -> Tree {
    let entries = walkdir::WalkDir::new(root).into_iter();
    let entries = entries.filter_entry(|it| it.file_name() != ".git" && it.file_name() != ".crab");
    let mut tree = Tree::new();
    for entry in entries.map(Result::unwrap).filter(|entry| !entry.file_type().is_dir()) {
        let path = entry.path();
        let target = path.read_link().map(|target| target.as_os_str().as_bytes().to_vec());
        let content = target.or_else(|_| fs::read(path)).unwrap();
        tree.insert(
            path.strip_prefix(root).unwrap().into(),
            (path.symlink_metadata().unwrap().mode(), content),
        );
    }
    tree
}

pub fn differing<'a>(one: &'a Tree, other: &'a Tree) -> std::collections::BTreeSet<&'a PathBuf> {
    one.keys().chain(other.keys()).filter(|path| one.get(*path) != other.get(*path)).collect()
}

/// Returns every line that has the word, without any white space at its end.
pub fn lines_with(word: &str, tree: &Tree) -> std::collections::BTreeSet<String> {
    let text: String =
        tree.values().map(|(_, bytes)| String::from_utf8_lossy(bytes) + "\n").collect();
    text.lines().filter(|line| line.contains(word)).map(|line| line.trim_end().into()).collect()
}
