//! What full confinement adds to a command, in the workbench: `edits` mode beside `auto`.

#[expect(dead_code, reason = "the other benchmarks use the rest")]
mod stage;

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use stage::{Screen, Stage, bash_call, median, text};

const ROUNDS: usize = 7;
const TRIVIAL_CALLS: usize = 40;
const UNPACKED_FILES: usize = 16_000;
const SOURCES: usize = 60;

/// The whole call includes crab's checkpoint, and the command's own time does not.
struct Times {
    command: Duration,
    whole_call: Duration,
}

fn prepare(stage: &Stage, shelf: &Path) -> Result<()> {
    fs::write(stage.folder().join(".gitignore"), "node_modules\nbuild\n")?;
    for number in 0..UNPACKED_FILES {
        let folder = shelf.join(format!("package/{}", number / 20));
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(format!("{number}.js")), format!("// {number}\n").repeat(200))?;
    }
    let packed =
        Command::new("tar").args(["cf", "all.tar", "package"]).current_dir(shelf).status()?;
    ensure!(packed.success(), "tar has failed");
    for number in 0..SOURCES {
        let headers = "#include <math.h>\n#include <stdio.h>\n#include <stdlib.h>\n";
        let function =
            |at| format!("double f{at}(double x) {{ return printf(\"%f\", sin(x)); }}\n");
        let source = headers.to_string() + &(0..30).map(function).collect::<String>();
        fs::write(stage.folder().join(format!("{number}.c")), source)?;
    }
    Ok(())
}

/// Returns the time of each call but the first, which also starts the sandbox.
fn play(stage: &Stage, mode: &str, lines: &[String]) -> Result<Vec<Duration>> {
    let calls = lines.iter().map(|line| bash_call(line));
    stage.play([bash_call("true")].into_iter().chain(calls).chain([text("All done.")]).collect());
    let mut screen = Screen::open(stage, &["--mode", mode, "go"])?;
    screen.wait_for("All done.")?;
    screen.wait_for(if mode == "auto" { "auto mode · m" } else { "edits mode · sandbox" })?;
    Ok(stage.gaps().split_off(1))
}

/// The line fills the folder `output`, which is emptied first.
fn time(stage: &Stage, mode: &str, line: &str, output: &str, shelf: &Path) -> Result<Times> {
    fs::remove_dir_all(stage.folder().join(output)).ok();
    fs::create_dir(stage.folder().join(output))?;
    rustix::fs::sync();
    let report = shelf.join("time");
    fs::remove_file(&report).ok();
    let timed =
        format!("s=$(date +%s%N); {line} && echo -n $(($(date +%s%N) - s)) > {}", report.display());
    let whole_call = play(stage, mode, &[timed])?[0];
    fs::remove_dir_all(stage.folder().join(output))?;
    Ok(Times { command: Duration::from_nanos(fs::read_to_string(report)?.parse()?), whole_call })
}

fn main() -> Result<()> {
    let stage = Stage::new()?;
    let shelf = tempfile::tempdir()?;
    prepare(&stage, shelf.path())?;

    let trivial: Vec<String> = (0..TRIVIAL_CALLS).map(|at| format!("true {at}")).collect();
    let free = median(play(&stage, "auto", &trivial)?);
    let confined = median(play(&stage, "edits", &trivial)?);
    println!("a trivial call: {free:.1?} unconfined, {confined:.1?} confined");

    let unpack = |folder| format!("tar xf {}/all.tar -C {folder}", shelf.path().display());
    let build = "for f in *.c; do cc -O2 -c $f -o build/$f.o; done".to_string();
    for (name, line, output) in [
        ("a build", build, "build"),
        ("unpacking into node_modules", unpack("node_modules"), "node_modules"),
        ("unpacking among the sources", unpack("vendor"), "vendor"),
    ] {
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            let free = time(&stage, "auto", &line, output, shelf.path())?;
            rounds.push([free, time(&stage, "edits", &line, output, shelf.path())?]);
        }
        let compare = |part: fn(&Times) -> Duration| {
            let free = median(rounds.iter().map(|[free, _]| part(free)).collect());
            let confined = median(rounds.iter().map(|[_, confined]| part(confined)).collect());
            format!("{free:.2?}, and confined {:.2} ×", confined.div_duration_f64(free))
        };
        println!("{name}: the command {}", compare(|times| times.command));
        println!("{name}: the whole call {}", compare(|times| times.whole_call));
    }
    Ok(())
}
