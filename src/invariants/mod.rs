//! Random histories in messy repositories, and what must hold in all of them. `CRAB_TRIALS` runs
//! more.

mod commits;
mod mess;
mod tasks;

fn seeds() -> std::ops::Range<u64> {
    let number = |name, usual| std::env::var(name).map_or(usual, |it: String| it.parse().unwrap());
    let first = number("CRAB_FIRST_TRIAL", 0);
    first..first + number("CRAB_TRIALS", 20)
}
