//! Times the masking of 16 MB of a command's output, beside one search of it for each secret.

#[expect(dead_code, reason = "this one runs no crab")]
mod timing;

use std::error::Error;
use std::fs;
use std::hint::black_box;

use timing::median;
use uuid::Uuid;
use walkdir::WalkDir;

const BYTES: usize = 16_000_000;
/// A pipe hands over this much at a time.
const PIECE_BYTES: usize = 65_536;
const KNOWN_SECRETS: usize = 100;
const REQUEST: &str =
    "2026-03-01T10:00:00Z INFO GET https://example.com/items?page=2 status=200 took=3ms\n";

fn source_code() -> Result<String, Box<dyn Error>> {
    let mut code = String::new();
    for entry in WalkDir::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src/tui")) {
        let entry = entry?;
        if entry.file_type().is_file() {
            code += &fs::read_to_string(entry.path())?;
        }
    }
    Ok(code)
}

fn main() -> Result<(), Box<dyn Error>> {
    let random = |_| Uuid::now_v7().simple().to_string().split_off(12);
    let secrets: Vec<String> = (0..KNOWN_SECRETS).map(random).collect();
    let settings: String = secrets.iter().map(|secret| format!("API_TOKEN={secret}\n")).collect();
    let with_secrets = format!("{}{}\n", REQUEST.repeat(100), secrets[0]);
    for (name, sample) in [
        ("source code", source_code()?),
        ("a server's log", REQUEST.into()),
        ("with secrets", with_secrets),
    ] {
        let output = sample.repeat(BYTES.div_ceil(sample.len()));
        let searching = median(|| {
            for secret in &secrets {
                black_box(output.matches(secret).count());
            }
            Ok(())
        })?;
        let masking = median(|| {
            let mut mask = crab::benching::masker(&settings);
            let mut rest = output.as_str();
            while !rest.is_empty() {
                let piece;
                (piece, rest) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
                black_box(mask(piece));
            }
            Ok(())
        })?;
        println!(
            "{name:<16}{masking:>8.0?}{:>6.2} × {searching:.0?}",
            masking.div_duration_f64(searching)
        );
    }
    Ok(())
}
