//! How much room each part of the store takes, and what keeps it from growing.

use std::fs;

use strum::IntoEnumIterator;
use walkdir::WalkDir;

use crate::checkpoints;
use crate::project::{MAX_STORED_OUTPUT_BYTES, Part, SavedPrompts, Store};
use crate::text::figures::size;

/// Each part's name, its bytes and its cap in words.
pub fn usage(store: &Store) -> Vec<(&'static str, u64, String)> {
    let bytes = |part: Part| {
        // A database comes with files whose names start with its own.
        let entries = fs::read_dir(store.folder()).into_iter().flatten().flatten();
        let own =
            entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(part.name()));
        let files = own.flat_map(|entry| WalkDir::new(entry.path())).flatten();
        files
            .filter_map(|file| file.metadata().ok())
            .filter(|it| it.is_file())
            .map(|it| it.len())
            .sum()
    };
    Part::iter().rev().map(|part| (part.name(), bytes(part), cap(part))).collect()
}

fn cap(part: Part) -> String {
    match part {
        Part::Sessions => "kept until `crab sessions --delete`".into(),
        Part::Attachments | Part::Edits => "kept until their session is deleted".into(),
        Part::Tasks => "kept until `crab drop`".into(),
        Part::Ledger => "kept for good".into(),
        Part::SearchIndex => "a cache, about a tenth of the logs".into(),
        Part::Prompts => format!("the latest {} prompts", SavedPrompts::MOST_PROMPTS),
        Part::Output => format!("at most {}; the oldest go", size(MAX_STORED_OUTPUT_BYTES)),
        Part::Checkpoints => format!(
            "the present files, and at most {} of past ones",
            size(checkpoints::MAX_PAST_BYTES as u64)
        ),
    }
}
