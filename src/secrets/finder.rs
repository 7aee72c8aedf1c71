//! Finds known secrets and the signs of shapes, all in one pass over a text.

use std::collections::BTreeMap;
use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use bstr::ByteSlice;

use super::names::Naming;
use super::shapes::{self, LONGEST_SHAPE, Shape};

/// Only this much of each text goes into the automaton, which keeps that small however long they
/// are.
const LOOKED_FOR: usize = 8;

/// How a text that crab knows of is to be masked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Known {
    /// It could be an ordinary word, so it is masked only after a password's name.
    Word,
    /// It is a short secret with this many bytes of its line before it, and is masked only there.
    InLine(usize),
    /// It has been met in a shape, and is now masked without that too.
    Met,
    /// A file or a variable has it, and it is masked everywhere unless git has it too.
    Kept,
    /// The user has said that it is a key, so it is always masked.
    Key,
}

/// Why a finding is taken for a secret, which says what could show that it is none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ground {
    Key,
    Kept,
    Met,
    /// It is known, but could be a secret only here.
    Place,
    Shape,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub secret: Range<usize>,
    /// This is the secret with as much around it as makes it one.
    pub phrase: Range<usize>,
    pub ground: Ground,
}

#[derive(Clone, Copy)]
enum Meaning {
    Known(Known),
    Sign(Shape),
}

pub struct Finder {
    automaton: AhoCorasick,
    /// For each pattern of the automaton, these are the texts that start with it.
    texts: Vec<Vec<(Vec<u8>, Meaning)>>,
}

impl Ground {
    /// Says whether the secret is the same one wherever its text stands.
    pub fn is_anywhere(self) -> bool {
        matches!(self, Self::Key | Self::Kept | Self::Met)
    }
}

impl Finder {
    pub fn new(known: &BTreeMap<String, Known>) -> Self {
        let known = known.iter().map(|(text, kind)| (text.as_str(), Meaning::Known(*kind)));
        let signs = shapes::signs().map(|(sign, shape)| (sign, Meaning::Sign(shape)));
        let mut by_start = BTreeMap::<&[u8], Vec<_>>::new();
        for (text, meaning) in known.chain(signs) {
            let start = &text.as_bytes()[..text.len().min(LOOKED_FOR)];
            by_start.entry(start).or_default().push((text.into(), meaning));
        }
        let automaton = AhoCorasick::builder()
            .kind(Some(AhoCorasickKind::DFA))
            .prefilter(false)
            .build(by_start.keys())
            .expect("the known texts are capped far below what an automaton can hold");
        Self { automaton, texts: by_start.into_values().collect() }
    }

    /// The findings may overlap. With `takes_bare_words`, a short password counts if it is all of
    /// its line.
    pub fn find(&self, text: &[u8], takes_bare_words: bool) -> Vec<Finding> {
        let mut findings = Vec::new();
        // A sign within a shape belongs to that, and following it again would take quadratic time.
        let mut shape_end = 0;
        for (place, meaning) in self.hits(text) {
            let anywhere =
                |ground| Some(Finding { secret: place.clone(), phrase: place.clone(), ground });
            let known = match meaning {
                Meaning::Known(Known::Key) => anywhere(Ground::Key),
                Meaning::Known(Known::Kept) => anywhere(Ground::Kept),
                Meaning::Known(Known::Met) => anywhere(Ground::Met),
                Meaning::Known(_) if !ends_word(text, place.end) => None,
                Meaning::Known(Known::InLine(lead)) => Some(Finding {
                    secret: place.start + lead..place.end,
                    phrase: place,
                    ground: Ground::Place,
                }),
                Meaning::Known(Known::Word) => as_password(text, place, takes_bare_words),
                Meaning::Sign(_) if place.start < shape_end => None,
                Meaning::Sign(shape) => {
                    for shapes::Found { secret, phrase } in shape.follow(text, place) {
                        shape_end = shape_end.max(secret.end);
                        findings.push(Finding { secret, phrase, ground: Ground::Shape });
                    }
                    None
                }
            };
            findings.extend(known);
        }
        findings
    }

    /// Returns the place from which more text could change what is found. With `only_anywhere`,
    /// shapes and short passwords are not looked for.
    pub fn undecided_from(&self, text: &[u8], only_anywhere: bool) -> usize {
        let mut from = text.len();
        for (whole, meaning) in self.texts.iter().flatten() {
            let is_anywhere = matches!(meaning, Meaning::Known(kind) if *kind >= Known::Met);
            if only_anywhere && !is_anywhere {
                continue;
            }
            // A short password is decided only by what follows it.
            let longest = whole.len() - usize::from(is_anywhere);
            let mut starts = text.len().saturating_sub(longest)..from;
            let is_start = |&at: &usize| text[at] == whole[0] && whole.starts_with(&text[at..]);
            from = starts.find(is_start).unwrap_or(from);
        }
        if only_anywhere {
            return from;
        }
        let skipped = text.len().saturating_sub(LONGEST_SHAPE);
        for (place, meaning) in self.hits(&text[skipped..]) {
            let place = skipped + place.start..skipped + place.end;
            if let Meaning::Sign(shape) = meaning
                && shape.is_unfinished(text, place.clone())
            {
                return from.min(place.start);
            }
        }
        from
    }

    fn hits<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = (Range<usize>, Meaning)> + 'a {
        self.automaton.find_overlapping_iter(text).flat_map(move |hit| {
            let whole_texts = self.texts[hit.pattern().as_usize()].iter();
            whole_texts
                .filter(move |(whole, _)| text[hit.start()..].starts_with(whole))
                .map(move |(whole, meaning)| (hit.start()..hit.start() + whole.len(), *meaning))
        })
    }
}

fn ends_word(text: &[u8], end: usize) -> bool {
    text.get(end).is_none_or(|byte| !byte.is_ascii_alphanumeric() && !b"_-".contains(byte))
}

/// Takes `password: word`, `"DB_PASS"="word"` and `--password word`, and no other mention of the
/// word.
fn as_password(text: &[u8], secret: Range<usize>, takes_bare_words: bool) -> Option<Finding> {
    let before = &text[..secret.start];
    let is_line_end = |byte: Option<&u8>| byte.is_none_or(|byte| b"\r\n".contains(byte));
    if takes_bare_words && is_line_end(before.last()) && is_line_end(text.get(secret.end)) {
        return Some(Finding { phrase: secret.clone(), secret, ground: Ground::Key });
    }
    let gap = before.iter().rev().take(12).take_while(|byte| b" \t\"'\\=:>".contains(byte)).count();
    let name_end = secret.start - gap;
    let name_start = shapes::start_of_name(text, name_end);
    let name = text[name_start..name_end].to_str().ok()?;
    let is_assigned = before[name_end..].find_byteset("=:").is_some();
    let is_option = gap > 0 && name.starts_with("--");
    let is_scheme = text[secret.end..].starts_with(b"://");
    ((is_assigned || is_option) && !is_scheme && Naming::of(name) == Naming::Secret)
        .then_some(Finding { phrase: name_start..secret.end, secret, ground: Ground::Place })
}
