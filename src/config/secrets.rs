//! Keeps API keys out of everything that is stored or shown.

use std::collections::BTreeSet;

use super::{Config, Home, Key};

/// Every key that crab knows of.
#[derive(Clone, Default)]
pub struct Secrets(BTreeSet<String>);

impl Secrets {
    const MASK: &str = "[redacted key]";

    pub fn add_known(&mut self, config: &Config, home: &Home) {
        for (name, provider) in &config.providers {
            Key::at_hand(name, provider, home).for_each(|key| self.add(&key.secret));
            for (header, value) in &provider.headers {
                let header = header.to_lowercase();
                if ["auth", "key", "token", "secret"].iter().any(|word| header.contains(word)) {
                    self.add(value.rsplit(' ').next().unwrap_or(value));
                }
            }
        }
    }

    /// Placeholders such as `ollama` are no secret, and masking them would mangle ordinary text.
    pub fn add(&mut self, secret: &str) {
        let has_digit = secret.contains(|c: char| c.is_ascii_digit());
        if secret.len() >= if has_digit { 8 } else { 12 } {
            self.0.insert(secret.into());
        }
    }

    pub fn has(&self, text: &str) -> bool {
        self.0.contains(text.trim())
    }

    /// Masks a key that a provider quotes in an error, however little it looks like a secret.
    pub fn redact_echo(secret: &str, message: &mut String) {
        if secret.len() > 3 {
            *message = message.replace(secret, Self::MASK);
        }
    }

    /// Takes from a stream's text so far all that cannot be the start of a key, redacted.
    pub fn release(&self, held: &mut String) -> String {
        self.redact(held);
        let longest = self.0.iter().map(String::len).max().unwrap_or(0);
        let may_start_key = |&at: &usize| {
            held.get(at..).is_some_and(|end| self.0.iter().any(|secret| secret.starts_with(end)))
        };
        let safe = (held.len().saturating_sub(longest)..held.len())
            .find(may_start_key)
            .unwrap_or(held.len());
        held.drain(..safe).collect()
    }

    /// Returns whether there was anything to mask.
    pub fn redact(&self, text: &mut String) -> bool {
        let mut is_masked = false;
        // Backwards, so that a key goes before any other that is the start of it.
        for secret in self.0.iter().rev() {
            if text.contains(secret) {
                (*text, is_masked) = (text.replace(secret, Self::MASK), true);
            }
        }
        is_masked
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_split_across_a_stream_is_masked() {
        let (mut secrets, mut held) = (Secrets::default(), String::new());
        secrets.add("sk-12345678");
        let released = ["é sk-1", "2345678 s", "ky"].map(|delta| {
            held += delta;
            secrets.release(&mut held)
        });
        assert_eq!(released, ["é ", "[redacted key] ", "sky"]);
    }
}
