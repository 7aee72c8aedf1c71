use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::line::Line;
use super::rows::{self, Change, RowKind, Side};
use super::*;
use crate::change::{FileReview, Location, Review, Text, Zone};
use crate::project::write_outcome;
use crate::tui::input::Action::{self, *};
use crate::tui::look::Role;

fn view(path: &std::path::Path, before: &str, after: &str) -> DiffView {
    let location = Location { path: path.into(), shown: "f".into(), zone: Zone::Project };
    DiffView::new(
        Review::of([FileReview::new(location, Some(Text::new(before)), Some(Text::new(after)))]),
        false,
    )
}

/// The file that a reader of the rows would expect, given each hunk's mark.
fn as_shown(view: &DiffView) -> Vec<u8> {
    let file = &view.review.files[0];
    let [before, after] = [&file.before, &file.after].map(Text::of);
    let line = |row: &rows::Row| match (row.kind, file.hunks[row.hunk].accepted == Some(true)) {
        (RowKind::Same { new, .. }, _) => Some(after.line(new)),
        (RowKind::Change(Change { old, shows: Side::Old | Side::Both, .. }), false) => {
            old.map(|old| before.line(old))
        }
        (RowKind::Change(Change { new, shows: Side::New | Side::Both, .. }), true) => {
            new.map(|new| after.line(new))
        }
        _ => None,
    };
    view.rows.iter().filter_map(line).flatten().copied().collect()
}

#[test]
fn whitespace_endings_and_odd_bytes_are_visible() {
    let cases: [(&[u8], &[u8], &str); _] = [
        (b"\tx = 1 \n", b"x = 1\n", "→   x = 1·"),
        (b"a  = b c\n", b"a = b c\n", "a··= b c"),
        (b"x\r\n", b"x\n", "x\r"),
        (b"caf\xe9 a\xc2\xa0b", b"\n", "caf<E9> a<U+00A0>b  (no newline at the end)"),
    ];
    for (bytes, partner, expected) in cases {
        let line = Line {
            bytes,
            role: Role::DiffAdded,
            is_changed: true,
            partner: Some(partner),
            syntax: &[],
            hides_crlf: false,
        };
        assert_eq!(line.paragraph().text(), expected);
    }
}

#[test]
fn only_the_changed_word_is_emphasised() {
    let line = Line {
        bytes: b"\tf(1, 2);\n",
        role: Role::DiffAdded,
        is_changed: true,
        partner: Some(b"\tf(1, 3);\n"),
        syntax: &[],
        hides_crlf: false,
    };
    let paragraph = line.paragraph();
    let emphasised = paragraph.marks.iter().filter(|(_, role)| *role == Role::DiffEmphasisAdded);
    assert_eq!(
        emphasised.map(|(range, _)| &paragraph.text()[range.clone()]).collect::<Vec<_>>(),
        ["2"]
    );
}

#[test]
fn a_decision_can_be_taken_back_until_the_last_one() {
    let mut view = view("/f".as_ref(), "a\nb\nc\n", "A\nb\nC\n");
    assert!(
        [Split, Accept, TakeBack, Reject]
            .into_iter()
            .all(|action| view.act(action) == DiffResponse::None)
    );
    assert_eq!(view.act(Accept), DiffResponse::Done);
    assert_eq!(view.review.files[0].outcome(), Some(Text::new("a\nb\nC\n")));
}

fn any_key() -> impl Strategy<Value = Action> {
    prop::sample::select(vec![
        Accept,
        Reject,
        Accept,
        Reject,
        Split,
        Split,
        TakeBack,
        NextHunk,
        PreviousHunk,
        Down,
        PageDown,
        Up,
        Bottom,
        SideBySide,
        MoreContext,
        Comment,
        Send,
    ])
}

/// A line, and perhaps the lines that replace it.
fn any_line() -> impl Strategy<Value = (String, Option<String>)> {
    ("[a-cé]{0,3}\r?\n", prop::option::weighted(0.15, "([a-c]\r?\n){0,2}"))
}

fn runs() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(runs())]

    #[test]
    fn any_choice_of_hunks_writes_exactly_what_the_pane_showed(
        lines in prop::collection::vec(any_line(), 0..50),
        ends in ("[ab]?", "[ab]?"),
        keys in prop::collection::vec((any_key(), 0..200_usize, 0..12_usize), 0..20),
    ) {
        let before = lines.iter().map(|(line, _)| &**line).collect::<String>() + &ends.0;
        let changed = lines.iter().map(|(line, change)| change.as_deref().unwrap_or(line));
        let after = changed.collect::<String>() + &ends.1;
        prop_assume!(before != after);
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &before).unwrap();
        let mut view = view(file.path(), &before, &after);
        for (key, width, height) in keys {
            view.insert("a remark");
            view.act(key);
            view.layout(Area { width, height, ..Area::default() });
        }
        view.act(Back);
        for _ in 0..5 {
            assert_eq!(view.act(MoreContext), DiffResponse::None);
        }
        write_outcome(&view.review.files[0]).unwrap();
        prop_assert_eq!(std::fs::read(&file).unwrap(), as_shown(&view));
    }
}
