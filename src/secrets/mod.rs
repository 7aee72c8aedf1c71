//! Keeps secrets out of everything that is sent, logged or exported. Text is masked before it is
//! cut, since half a secret is no longer recognised.

mod finder;
mod key_hashes;
mod names;
mod public;
mod settings;
mod shapes;
mod stream;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::env;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use bstr::ByteSlice;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::config::{Config, Home, credentials};
use crate::sys::lock;
use finder::{Finder, Ground, Known};
pub use key_hashes::KeyHashes;
use public::Public;
pub use public::{TrackedFile, TrackedFiles};
pub use settings::FileKind;
use settings::Reading;
pub use stream::StreamMask;

/// Fields that say what a record is or refers to. A key cannot be in one, but a placeholder such
/// as `local-model-1` can be equal to one.
const IDENTIFIERS: [&str; 9] =
    ["type", "id", "call_id", "session_id", "model", "served_model", "entry", "sha256", "shape"];
/// Past this many, a secret that is met in a shape is masked only in that shape.
const MOST_MET: usize = 500;
/// A command that has one of these in it may print a password with nothing around it.
const ASKS_FOR_A_PASSWORD: [&str; 5] = ["pass", "pwd=", "_pwd", "secret", "token"];

/// All that crab knows of secrets. Clones share it, so a secret that is learned later is masked
/// everywhere.
#[derive(Clone, Default)]
pub struct Secrets(Arc<State>);

#[derive(Default)]
struct State {
    learned: Mutex<Learned>,
    public: Mutex<Public>,
    has_masked: AtomicBool,
}

#[derive(Default)]
struct Learned {
    texts: BTreeMap<String, Known>,
    met: usize,
    /// It is made again when it is next needed.
    finder: Option<Arc<Finder>>,
}

/// Whose text is being masked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Author {
    /// The model has seen no secret, so one of its own making is none. Its calls must run as it
    /// wrote them.
    Model,
    Other,
    /// This is a command that is about a password.
    PasswordCommand,
}

impl Author {
    pub fn of_command(line: &str) -> Self {
        let line = line.to_lowercase();
        let is_about_one = ASKS_FOR_A_PASSWORD.iter().any(|word| line.contains(word));
        if is_about_one { Self::PasswordCommand } else { Self::Other }
    }
}

impl Secrets {
    pub const MASK: &str = credentials::MASK;

    /// Adds the keys in the settings, and the secrets in the environment.
    pub fn add_known(&self, config: &Config, home: &Home) {
        let of_providers = credentials::of_providers(config.providers.iter(), home);
        let keys = [of_providers, credentials::of_servers(config), credentials::in_environment()];
        for key in keys.concat() {
            self.add(&key);
        }
        let inherited = env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let mut reading = Reading::default();
        for (name, value) in inherited.chain(config.env.clone()) {
            reading.read_variable(&name, &value);
            if value.contains('\n') {
                self.learn_shapes(value.as_bytes());
            }
        }
        self.learn(reading.into_known());
    }

    /// Adds something that the user has given as a key.
    pub fn add(&self, key: &str) {
        let lines = key.lines().filter(|line| credentials::is_worth_masking(line));
        self.learn(lines.map(|line| (line.into(), Known::Key)));
    }

    /// Adds the secrets in a file that git does not track.
    pub fn learn_file(&self, bytes: &[u8], kind: FileKind) {
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        self.learn(Reading::of(&text, kind).into_known());
        self.learn_shapes(text.as_bytes());
    }

    /// What is in these files is no secret, whatever it looks like.
    pub fn add_tracked(&self, files: Arc<dyn TrackedFiles>) {
        lock(&self.0.public).add_tree(files);
    }

    pub fn note_that_files_may_have_changed(&self) {
        lock(&self.0.public).note_changes(false);
    }

    /// Takes what looks like a secret in the model's own text, and is not known as one, for made
    /// up.
    pub fn hear_model(&self, text: &str) {
        let findings = self.finder().find(text.as_bytes(), false);
        let mut made_up: Vec<&[u8]> = Vec::new();
        for finding in findings.iter().filter(|finding| !finding.ground.is_anywhere()) {
            made_up.push(&text.as_bytes()[finding.phrase.clone()]);
            made_up.push(&text.as_bytes()[finding.secret.clone()]);
        }
        // It may be about to put these in a file of secrets.
        let assigned = Reading::of(text, FileKind::Settings).into_known();
        made_up.extend(assigned.iter().map(|(text, _)| text.as_bytes()));
        let learned = lock(&self.0.learned);
        made_up
            .retain(|it| learned.texts.get(&*it.to_str_lossy()).is_none_or(|it| *it < Known::Met));
        drop(learned);
        let mut public = lock(&self.0.public);
        for text in made_up {
            public.add_made_up(text);
        }
    }

    /// This goes up whenever something is learned.
    pub fn count(&self) -> usize {
        lock(&self.0.learned).texts.len()
    }

    /// Until something has been masked, a mask in the model's text is only text.
    pub fn has_masked(&self) -> bool {
        self.0.has_masked.load(Ordering::Relaxed)
    }

    pub fn note_mask(&self) {
        self.0.has_masked.store(true, Ordering::Relaxed);
    }

    /// Masks a key that a provider quotes in an error, however little it looks like a secret.
    pub fn mask_echo(secret: &str, message: &mut String) {
        if secret.len() > 3 {
            *message = message.replace(secret, Self::MASK);
        }
    }

    pub fn count_in(&self, bytes: &[u8]) -> usize {
        self.places_in(bytes, Author::Other).len()
    }

    /// Returns where each secret starts and ends, in order and without overlaps.
    pub fn places_in(&self, bytes: &[u8], author: Author) -> Vec<Range<usize>> {
        self.places_before(bytes, author, bytes.len())
    }

    /// The result is borrowed if there was nothing to mask. It has as many lines as before.
    pub fn mask_bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        with_masks(bytes, &self.places_in(bytes, Author::Other))
    }

    pub fn mask(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.mask_bytes(text.as_bytes())).into()
    }

    /// Masks every text in a record or the like, whichever field it is in.
    pub fn mask_fields<T: Serialize + DeserializeOwned>(
        &self,
        data: T,
        author: Author,
    ) -> serde_json::Result<T> {
        let mut value = serde_json::to_value(&data)?;
        if self.mask_value(&mut value, author) { serde_json::from_value(value) } else { Ok(data) }
    }

    pub fn stream(&self, author: Author) -> StreamMask {
        StreamMask::new(self.clone(), author)
    }

    /// Returns the secrets that are masked wherever they stand, less those that were only met.
    fn lasting(&self) -> Vec<String> {
        let learned = lock(&self.0.learned);
        learned.texts.iter().filter(|(_, it)| **it > Known::Met).map(|(it, _)| it.clone()).collect()
    }

    fn finder(&self) -> Arc<Finder> {
        let Learned { texts, finder, .. } = &mut *lock(&self.0.learned);
        finder.get_or_insert_with(|| Finder::new(texts).into()).clone()
    }

    fn learn(&self, texts: impl IntoIterator<Item = (String, Known)>) {
        let mut needs_reading = false;
        let mut learned = lock(&self.0.learned);
        for (text, kind) in texts {
            if kind == Known::Met && learned.met >= MOST_MET {
                break;
            }
            // In a tool call's arguments, and in any JSON that a command prints, it is escaped.
            let quoted = Value::from(&*text).to_string();
            let escaped = (kind >= Known::Met).then(|| quoted[1..quoted.len() - 1].to_string());
            for text in [text].into_iter().chain(escaped) {
                if learned.texts.get(&text).is_none_or(|earlier| *earlier < kind) {
                    learned.texts.insert(text, kind);
                    learned.met += usize::from(kind == Known::Met);
                    learned.finder = None;
                    needs_reading |= !matches!(kind, Known::Met | Known::Key);
                }
            }
        }
        drop(learned);
        if needs_reading {
            lock(&self.0.public).note_changes(true);
        }
    }

    fn learn_shapes(&self, bytes: &[u8]) {
        let mut findings = self.finder().find(bytes, false);
        // Passwords have been read with the rest of their settings, which tell more than their
        // shape.
        findings.retain(|it| it.ground == Ground::Shape && it.secret == it.phrase);
        let values = findings.into_iter().filter_map(|it| bytes[it.secret].to_str().ok());
        let distinctive = values.filter(|value| names::is_distinctive(value));
        self.learn(distinctive.map(|value| (value.into(), Known::Kept)));
    }

    /// Only secrets that start before `end` are judged, since the others may be incomplete.
    fn places_before(&self, bytes: &[u8], author: Author, end: usize) -> Vec<Range<usize>> {
        let finder = self.finder();
        let mut findings = finder.find(bytes, author == Author::PasswordCommand);
        findings.retain(|it| {
            it.secret.start < end && (author != Author::Model || it.ground.is_anywhere())
        });
        if findings.is_empty() {
            return Vec::new();
        }
        let mut public = lock(&self.0.public);
        findings.retain(|finding| !public.covers(finding, bytes, &finder));
        drop(public);

        let shaped =
            findings.iter().filter(|it| it.ground == Ground::Shape && it.secret.end <= end);
        let met = shaped.filter_map(|finding| bytes[finding.secret.clone()].to_str().ok());
        let met = met.filter(|value| names::looks_generated(value));
        self.learn(met.map(|value| (value.into(), Known::Met)));

        findings.sort_unstable_by_key(|finding| finding.secret.start);
        let mut places: Vec<Range<usize>> = Vec::new();
        for finding in findings {
            match places.last_mut() {
                Some(last) if finding.secret.start < last.end => {
                    last.end = last.end.max(finding.secret.end);
                }
                _ => places.push(finding.secret),
            }
        }
        if !places.is_empty() {
            self.note_mask();
        }
        places
    }

    /// Returns whether there was anything to mask.
    fn mask_value(&self, value: &mut Value, author: Author) -> bool {
        let mut is_masked = false;
        match value {
            Value::String(text) => {
                let places = self.places_in(text.as_bytes(), author);
                is_masked = !places.is_empty();
                if is_masked {
                    *text = String::from_utf8_lossy(&with_masks(text.as_bytes(), &places)).into();
                }
            }
            Value::Array(items) => {
                for item in items {
                    is_masked |= self.mask_value(item, author);
                }
            }
            Value::Object(fields) => {
                for (name, field) in fields.iter_mut() {
                    if !IDENTIFIERS.contains(&name.as_str()) {
                        is_masked |= self.mask_value(field, author);
                    }
                }
                // A provider's signed copy of a block no longer matches it, and may hold the key
                // too.
                if is_masked {
                    fields.shift_remove("opaque");
                }
            }
            _ => {}
        }
        is_masked
    }
}

/// Puts a mask at each of these places. Any that is out of order or past the end is passed over.
pub fn with_masks<'a>(bytes: &'a [u8], places: &[Range<usize>]) -> Cow<'a, [u8]> {
    if places.is_empty() {
        return bytes.into();
    }
    let mut masked = Vec::with_capacity(bytes.len());
    let mut copied = 0;
    for place in places {
        if let Some(before) = bytes.get(copied..place.start) {
            masked.extend_from_slice(before);
            masked.extend_from_slice(Secrets::MASK.as_bytes());
            copied = place.end.clamp(place.start, bytes.len());
        }
    }
    masked.extend_from_slice(&bytes[copied..]);
    masked.into()
}
