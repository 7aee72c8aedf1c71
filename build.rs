//! Has the linker put the code that runs at the start in one place. The system maps a program in
//! blocks of 64 KB, so scattered code costs an idle crab half as much memory again.

use std::env;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;

const SCRIPT: &str = "src/start_up.ld";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={SCRIPT}");
    let script = std::path::absolute(SCRIPT)?;
    if env::var("PROFILE")? == "release" && linker_takes(&script)? {
        println!("cargo::rustc-link-arg-bins=-T{}", script.display());
    }
    Ok(())
}

/// lld and GNU ld do, but not every linker does.
fn linker_takes(script: &Path) -> Result<bool, Box<dyn Error>> {
    let folder = PathBuf::from(env::var("OUT_DIR")?);
    std::fs::write(folder.join("probe.rs"), "fn main() {}")?;
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS")?;
    let probe = Command::new(env::var("RUSTC")?)
        .arg(folder.join("probe.rs"))
        .arg("--out-dir")
        .arg(folder)
        .args(["--target", &env::var("TARGET")?])
        .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .args(flags.split_terminator('\x1f'))
        .arg(format!("-Clink-arg=-T{}", script.display()))
        .output()?;
    Ok(probe.status.success())
}
