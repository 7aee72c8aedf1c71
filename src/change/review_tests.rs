use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::diff;
use super::*;

fn location() -> Location {
    Location { path: "/f".into(), shown: "f".into(), zone: Zone::Project }
}

/// One line for each letter.
fn version(letters: &str) -> Version {
    Some(Text::new(letters.chars().flat_map(|letter| [letter, '\n']).collect::<String>()))
}

fn accepted(mut file: FileReview) -> (Version, usize) {
    file.decide_rest(true);
    (file.outcome(), file.hunks.iter().filter(|hunk| hunk.is_conflict).count())
}

#[test]
fn a_change_is_made_around_someone_elses_and_never_over_it() {
    for (base, wanted, current, outcome, conflicts) in [
        ("abcd", "aBcd", "abcD", "aBcD", 0),
        ("abcd", "aBcd", "abCd", "aBCd", 0),
        ("abcd", "aBcd", "xxabcd", "xxaBcd", 0),
        ("aX", "a", "aXu", "au", 0),
        ("abcd", "aBcd", "aBcdu", "aBcdu", 0),
        ("abcd", "aBcD", "aucd", "aucD", 1),
        ("ab", "axb", "aub", "aub", 1),
        ("abcd", "ad", "abucd", "abucd", 1),
    ] {
        let file = FileReview::onto(location(), &version(base), version(wanted), version(current));
        assert_eq!(accepted(file), (version(outcome), conflicts), "{base} {wanted} {current}");
    }
}

#[test]
fn a_file_that_someone_else_made_changed_or_deleted_is_left_as_they_have_it() {
    for (base, wanted, current) in [
        (None, version("a"), version("u")),
        (version("a"), None, version("au")),
        (version("a"), version("b"), None),
        (version("\0a"), version("\0ab"), version("u\0a")),
    ] {
        assert_eq!(
            accepted(FileReview::onto(location(), &base, wanted, current.clone())),
            (current, 1)
        );
    }
}

#[test]
fn a_conflict_outlasts_later_saves_and_shows_both_sides_in_an_editor() {
    let file = FileReview::new(location(), version("abc"), version("Abc"))
        .rebased(version("ubc"))
        .rebased(version("ubcd"));
    assert_eq!(file.draft(), b"<<<<<<< yours\nu\n=======\nA\n>>>>>>> proposed\nb\nc\nd\n");
    assert_eq!(accepted(file), (version("ubcd"), 1));
}

#[test]
fn lines_are_numbered_as_they_land() {
    let mut file = FileReview::new(location(), version("abc"), version("xyzabC"));
    assert!(file.split(0) && !file.split(0));
    file.hunks[1].decide(true);
    assert_eq!((file.outcome(), file.line_in_outcome(5)), (version("abC"), 2));
}

fn any_text() -> impl Strategy<Value = Version> {
    "([a-d](\n|\r\n)){0,12}[a-d]?".prop_map(|text| Some(Text::new(text)))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1_000,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_merges_blocks_lead_to_its_text_and_refusing_them_changes_nothing(
        base in any_text(),
        wanted in any_text(),
        current in any_text(),
    ) {
        let mut file = FileReview::onto(location(), &base, wanted, current.clone());
        let applied = diff::apply(Text::of(&current), Text::of(&file.after), &*file.blocks);
        prop_assert_eq!(&Some(applied), &file.after);
        file.decide_rest(false);
        prop_assert_eq!(file.outcome(), current);
    }
}
