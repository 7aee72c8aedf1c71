//! What a benchmark cannot time from outside.

use crate::secrets::{Author, FileKind, Secrets};

/// Returns a function that masks a command's output piece by piece, knowing the secrets in this
/// `.env`.
pub fn masker(settings: &str) -> impl FnMut(&str) -> String {
    let secrets = Secrets::default();
    secrets.learn_file(settings.as_bytes(), FileKind::Secrets);
    let mut stream = secrets.stream(Author::Other);
    move |piece| stream.push(piece)
}
