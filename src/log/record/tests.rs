//! Holds one record of each type to the bytes that it is stored as.

use std::collections::BTreeSet;

use strum::VariantNames;

use super::{Body, Record};

const SNAPSHOT: &str = include_str!("records.jsonl");

#[test]
fn every_type_of_record_is_written_as_it_was_read() {
    let mut written = String::new();
    let mut types = BTreeSet::new();
    for line in SNAPSHOT.lines() {
        let record: Record = serde_json::from_str(line).expect(line);
        written += &serde_json::to_string(&record).unwrap();
        written.push('\n');
        types.insert(serde_json::to_value(&record).unwrap()["type"].as_str().unwrap().to_string());
    }
    assert_eq!(written, SNAPSHOT);
    assert_eq!(types, Body::VARIANTS.iter().map(|name| name.to_string()).collect());
}
