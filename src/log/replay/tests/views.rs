//! What the model is known to have seen of a file.

use serde_json::json;

use super::Session;
use crate::message::{Flaw, Seen};
use crate::project::Project;

impl Session {
    /// Reads these lines, of the hundred in this version of the file `f`.
    fn read(&mut self, version: &str, [first, last]: [usize; 2], flaw: Option<Flaw>) {
        let seen = Seen {
            path: "/where/the/project/was/f".into(),
            name: Some("f".into()),
            sha256: version.into(),
            lines: Some([first, last, 100]),
            flaw,
        };
        self.add("tool_end", json!({"seen": seen}));
    }

    fn view(&self) -> Option<(&str, Option<Flaw>)> {
        let scratch = tempfile::tempdir().unwrap();
        let project = Project::scratch(scratch.path());
        let view = self.replay.views.of(&project, &project.root.join("f"))?;
        Some((&view.sha256, view.flaw()))
    }
}

#[test]
fn readings_of_one_version_add_up_to_the_line() {
    let mut session = Session::default();
    assert_eq!(session.view(), None);
    for lines in [[51, 100], [1, 49]] {
        session.read("v1", lines, None);
        assert_eq!(session.view(), Some(("v1", Some(Flaw::Partial))));
    }
    session.read("v1", [50, 50], None);
    assert_eq!(session.view(), Some(("v1", None)));
    session.read("v1", [1, 10], None);
    assert_eq!(session.view(), Some(("v1", None)));
}

#[test]
fn readings_of_two_versions_do_not_add_up() {
    let mut session = Session::default();
    session.read("v1", [1, 50], None);
    session.read("v2", [51, 100], None);
    assert_eq!(session.view(), Some(("v2", Some(Flaw::Partial))));
}

#[test]
fn a_flaw_stays_with_its_version() {
    let mut session = Session::default();
    session.read("v1", [1, 50], Some(Flaw::Masked));
    session.read("v1", [51, 100], None);
    assert_eq!(session.view(), Some(("v1", Some(Flaw::Masked))));
    session.read("v2", [1, 100], None);
    assert_eq!(session.view(), Some(("v2", None)));
}

#[test]
fn a_rewind_goes_back_to_the_view_at_its_prompt_or_failing_that_to_the_first() {
    let mut session = Session::default();
    let first = session.prompt("one");
    session.read("v1", [1, 100], None);
    session.read("v2", [1, 100], None);
    let second = session.prompt("two");
    session.read("v3", [1, 100], None);
    session.read("v4", [1, 100], None);
    session.rewind(second);
    assert_eq!(session.view(), Some(("v2", None)));
    session.rewind(first);
    assert_eq!(session.view(), Some(("v1", None)));
}

#[test]
fn a_file_that_the_user_restores_is_taken_to_be_as_the_model_left_it() {
    let [left, restored] = ["left", "restored"].map(|hash| json!({"sha256": hash, "mode": 420}));
    let files = json!([{"path": "f", "before": left, "after": restored}]);
    let mut session = Session::default();
    session.add("changes", json!({"cause": "tool", "files": files}));
    assert_eq!(session.view(), None);
    session.add("changes", json!({"cause": "undo", "files": files}));
    assert_eq!(session.view(), Some(("left", None)));
}
