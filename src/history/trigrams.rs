//! A sieve for some text: a bit for the hash of every three bytes in a row. It may pass a word that
//! the text lacks, and never stops one that it has.

/// With its row's other columns, this fits one page of the index.
const BYTES: usize = 4_000;

pub struct Trigrams(pub Vec<u8>);

impl Default for Trigrams {
    fn default() -> Self {
        Self(vec![0; BYTES])
    }
}

impl Trigrams {
    pub fn add(&mut self, text: &str) {
        for bit in bits_of(&lowered(text)) {
            self.0[bit / 8] |= 1 << (bit % 8);
        }
    }

    pub fn has_all(sieve: &[u8], bits: &[usize]) -> bool {
        bits.iter().all(|bit| sieve.get(bit / 8).is_none_or(|byte| byte & (1 << (bit % 8)) != 0))
    }
}

/// A Greek sigma is lowered by its place in a word, which a part of that word does not show.
pub fn lowered(text: &str) -> String {
    if text.is_ascii() {
        text.to_ascii_lowercase()
    } else {
        text.to_lowercase().replace('ς', "σ")
    }
}

pub fn bits_of(lowered: &str) -> impl Iterator<Item = usize> {
    lowered.as_bytes().windows(3).map(|three| {
        let hash = u32::from_le_bytes([three[0], three[1], three[2], 0]).wrapping_mul(0x9E37_79B1);
        ((u64::from(hash) * (BYTES as u64 * 8)) >> 32) as usize
    })
}
