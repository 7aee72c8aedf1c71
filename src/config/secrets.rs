//! Keeps keys out of everything that is stored, sent or shown. Text is masked before it is cut,
//! since half a key is no longer recognised.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::{Arc, PoisonError, RwLock};

use bstr::ByteSlice;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Config, Home, credentials};

/// Fields that say what a record is or refers to. A key cannot be in one, but a placeholder such
/// as `local-model-1` can be equal to one.
const IDENTIFIERS: [&str; 9] =
    ["type", "id", "call_id", "session_id", "model", "served_model", "entry", "sha256", "shape"];

/// Every key that crab knows of. Clones share the set, so a key that is learned later is masked everywhere.
#[derive(Clone, Default)]
pub struct Secrets(Arc<RwLock<Arc<BTreeSet<String>>>>);

/// Masks text that arrives in pieces, by holding back whatever could be the start of a key.
pub struct StreamMask {
    secrets: Secrets,
    held: String,
}

impl Secrets {
    pub const MASK: &str = "[redacted key]";

    /// Adds the keys that can be found without running anything.
    pub fn add_known(&self, config: &Config, home: &Home) {
        let known = credentials::of_providers(config.providers.iter(), home).into_iter();
        let known =
            known.chain(credentials::of_servers(config)).chain(credentials::in_environment());
        known.for_each(|secret| self.add(&secret));
    }

    pub fn add(&self, secret: &str) {
        if credentials::is_worth_masking(secret) {
            let mut all = self.0.write().unwrap_or_else(PoisonError::into_inner);
            Arc::make_mut(&mut all).insert(secret.into());
        }
    }

    pub fn all(&self) -> Arc<BTreeSet<String>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Masks a key that a provider quotes in an error, however little it looks like a secret.
    pub fn mask_echo(secret: &str, message: &mut String) {
        if secret.len() > 3 {
            *message = message.replace(secret, Self::MASK);
        }
    }

    pub fn count_in(&self, bytes: &[u8]) -> usize {
        self.places_in(bytes).len()
    }

    /// The result is borrowed if there was nothing to mask.
    pub fn mask_bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let (mut masked, mut copied) = (Vec::new(), 0);
        for (start, end) in self.places_in(bytes) {
            if start >= copied {
                masked.extend([&bytes[copied..start], Self::MASK.as_bytes()].concat());
            }
            copied = copied.max(end);
        }
        if copied == 0 { bytes.into() } else { [&masked, &bytes[copied..]].concat().into() }
    }

    pub fn mask(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.mask_bytes(text.as_bytes())).into()
    }

    /// Masks every text in a record or the like, whichever field it is in.
    pub fn mask_fields<T: Serialize + DeserializeOwned>(&self, data: T) -> serde_json::Result<T> {
        let all = self.all();
        if all.is_empty() {
            return Ok(data);
        }
        let json = serde_json::to_string(&data)?;
        let is_in_json = |secret: &String| {
            let quoted = Value::from(&**secret).to_string();
            json.contains(&quoted[1..quoted.len() - 1])
        };
        if !all.iter().any(is_in_json) {
            return Ok(data);
        }
        let mut value = serde_json::to_value(data)?;
        self.mask_value(&mut value);
        serde_json::from_value(value)
    }

    pub fn stream(&self) -> StreamMask {
        StreamMask { secrets: self.clone(), held: String::new() }
    }

    /// Returns whether there was anything to mask.
    fn mask_value(&self, value: &mut Value) -> bool {
        match value {
            Value::String(text) => {
                let masked = self.mask(text);
                std::mem::replace(text, masked) != *text
            }
            Value::Array(items) => {
                let mut is_masked = false;
                items.iter_mut().for_each(|item| is_masked |= self.mask_value(item));
                is_masked
            }
            Value::Object(fields) => {
                let mut is_masked = false;
                for (_, field) in
                    fields.iter_mut().filter(|(name, _)| !IDENTIFIERS.contains(&&***name))
                {
                    is_masked |= self.mask_value(field);
                }
                // A provider's signed copy of a block no longer matches it, and may hold the key too.
                if is_masked {
                    fields.shift_remove("opaque");
                }
                is_masked
            }
            _ => false,
        }
    }

    /// Where each key starts and ends, in order. They may overlap.
    fn places_in(&self, bytes: &[u8]) -> Vec<(usize, usize)> {
        let mut places = Vec::new();
        for secret in self.all().iter() {
            places.extend(bytes.find_iter(secret).map(|start| (start, start + secret.len())));
        }
        places.sort_unstable();
        places
    }
}

impl StreamMask {
    /// Returns the text that can be shown by now.
    pub fn push(&mut self, text: &str) -> String {
        self.held += text;
        let (held, all) = (&self.held, self.secrets.all());
        let longest = all.iter().map(String::len).max().unwrap_or(0);
        let may_start_key = |&at: &usize| {
            let is_unfinished =
                |end: &str| all.iter().any(|key| key.len() > end.len() && key.starts_with(end));
            held.get(at..).is_some_and(is_unfinished)
        };
        let mut safe = (held.len().saturating_sub(longest)..held.len())
            .find(may_start_key)
            .unwrap_or(held.len());
        for (start, end) in self.secrets.places_in(held.as_bytes()).into_iter().rev() {
            safe = if end > safe { safe.min(start) } else { safe };
        }
        self.secrets.mask(self.held.drain(..safe).as_str())
    }

    pub fn finish(&mut self) -> String {
        self.secrets.mask(&std::mem::take(&mut self.held))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_masked_wherever_a_stream_is_split() {
        let secrets = Secrets::default();
        ["sk-12345678", "sk-12345678-longer", "5678-overlaps"]
            .iter()
            .for_each(|key| secrets.add(key));
        let text = "é sk-12345678 sk-12345678-longer sk-12345678-overlaps sky sk-12345678";
        for at in (0..text.len()).filter(|&at| text.is_char_boundary(at)) {
            let mut stream = secrets.stream();
            let masked = stream.push(&text[..at]) + &stream.push(&text[at..]) + &stream.finish();
            assert_eq!(masked.replace(Secrets::MASK, "#"), "é # # # sky #");
        }
    }
}
