//! Packs the binary's relocations where its loader can read them so. Unpacked, they are a megabyte
//! that every start reads through.

use std::env;
use std::process::Command;

/// This is the first glibc that loads packed relocations.
const FIRST_GLIBC: [u32; 2] = [2, 36];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is_for_this_machine = env::var("TARGET") == env::var("HOST");
    // Another linker may be building for an older system, as zig's does.
    let has_usual_linker = env::var_os("RUSTC_LINKER").is_none();
    if is_for_this_machine && has_usual_linker && glibc().is_some_and(|it| it >= FIRST_GLIBC) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

fn glibc() -> Option<[u32; 2]> {
    let answer = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout;
    let version = str::from_utf8(&answer).ok()?.trim().strip_prefix("glibc ")?;
    let mut numbers = version.split('.').map(str::parse);
    Some([numbers.next()?.ok()?, numbers.next()?.ok()?])
}
