//! Gives each tool call in a history an id and a name that the target provider accepts.

use std::collections::{HashMap, HashSet};

use super::request::Shape;
use crate::config::Wire;
use crate::message::{ToolCall, is_name_character};
use crate::text::sha256;

/// Depends only on earlier calls, so a longer history maps the old ids the same way.
pub struct CallIds<'a> {
    shape: &'a Shape,
    used: HashSet<String>,
    latest: HashMap<&'a str, String>,
}

impl<'a> CallIds<'a> {
    pub fn new(shape: &'a Shape) -> Self {
        Self { shape, used: HashSet::new(), latest: HashMap::new() }
    }

    /// A model's own ids go back as they came, whatever they look like.
    pub fn assign(&mut self, call: &'a ToolCall, is_own: bool) -> String {
        let mut id = call.id.clone();
        let mut acceptable = self.fits(&id) || (is_own && self.keeps_own_ids());
        while !acceptable || self.used.contains(&id) {
            id = sha256(format!("{}:{id}", self.used.len()))[..9].into();
            acceptable = true;
        }
        self.used.insert(id.clone());
        self.latest.insert(&call.id, id.clone());
        id
    }

    pub fn of_result<'s>(&'s self, call_id: &'s str) -> &'s str {
        self.latest.get(call_id).map_or(call_id, String::as_str)
    }

    fn keeps_own_ids(&self) -> bool {
        self.shape.wire != Wire::Anthropic && !self.shape.dialect.nine_character_ids
    }

    fn fits(&self, id: &str) -> bool {
        if self.shape.dialect.nine_character_ids {
            return id.len() == 9 && id.chars().all(|c| c.is_ascii_alphanumeric());
        }
        let longest = if self.shape.wire == Wire::Chat { 40 } else { 64 };
        (1..=longest).contains(&id.len()) && id.chars().all(is_name_character)
    }
}

/// A model can call a tool by any name, but providers refuse a history that holds an odd one.
pub fn plain_name(call: &ToolCall) -> String {
    let name: String =
        call.name.chars().take(64).map(|c| if is_name_character(c) { c } else { '_' }).collect();
    if name.is_empty() { "unnamed".into() } else { name }
}
