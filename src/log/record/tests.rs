//! Holds one record of each type to the bytes that it is stored as, and lends those records to
//! other tests as samples.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use strum::VariantNames;
use uuid::Uuid;

use super::{Body, Record};

const SNAPSHOT: &str = include_str!("records.jsonl");

impl Record {
    /// The stored record of this type, with a new id and with `fields` in place of its own. A
    /// sample call has 1,000 tokens in and 100 out, and costs $0.003.
    pub fn sample(kind: &str, fields: Value) -> Self {
        let mut stored = SNAPSHOT.lines().map(|line| line.parse::<Value>().unwrap());
        let mut record = stored.find(|record| record["type"] == kind).expect(kind);
        record["id"] = json!(Uuid::now_v7());
        for (name, value) in fields.as_object().unwrap() {
            record[name] = value.clone();
        }
        serde_json::from_value(record).unwrap()
    }
}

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
