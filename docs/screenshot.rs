//! Prints an SVG picture of the real tour: `cargo run --example screenshot -- [THEME] [KEYS]...`.

use std::fmt::Write as _;
use std::io::Write as _;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use portable_pty::{CommandBuilder, PtySize, native_pty_system};
use vt100::{Color, Screen};

const COLUMNS: u16 = 120;
const ROWS: u16 = 42;
const CELL: (u16, u16) = (9, 18);
const PALETTE: [&str; 8] =
    ["#1e1e1e", "#f14c4c", "#23d18b", "#e5e510", "#3b8eea", "#d670d6", "#29b8db", "#cccccc"];

fn main() -> Result<ExitCode> {
    let mut arguments = env::args().skip(1);
    let theme = arguments.next().unwrap_or_else(|| "dark".into());
    // It is its own crab, so that there is no other binary to find.
    if theme == "demo" || theme.starts_with("--") {
        return Ok(crab::main());
    }
    println!("{}", svg(&tour(&theme, arguments)?)?);
    Ok(ExitCode::SUCCESS)
}

/// The screen at the first review, and after each further run of keys, in which `⏎` is Enter.
fn tour(theme: &str, steps: impl Iterator<Item = String>) -> Result<Screen> {
    let home = tempfile::tempdir()?;
    fs::write(home.path().join("config.toml"), format!("theme = {theme:?}"))?;
    let pty =
        native_pty_system().openpty(PtySize { rows: ROWS, cols: COLUMNS, ..PtySize::default() })?;
    let mut command = CommandBuilder::new(env::current_exe()?);
    command.arg("demo");
    command.env_remove("NO_COLOR");
    command.env("CRAB_HOME", home.path());
    command.env("TERM", "xterm-256color");
    command.env("COLORTERM", "truecolor");
    let mut crab = pty.slave.spawn_command(command)?;
    let mut output = pty.master.try_clone_reader()?;
    let mut keyboard = pty.master.take_writer()?;
    let written = Arc::new(Mutex::new(Vec::new()));
    let shared = written.clone();
    thread::spawn(move || {
        let mut buffer = [0; 1 << 16];
        while let Ok(length @ 1..) = output.read(&mut buffer)
            && let Ok(mut written) = shared.lock()
        {
            written.extend_from_slice(&buffer[..length]);
        }
    });
    let mut emulator = vt100::Parser::new(ROWS.try_into()?, COLUMNS.try_into()?, 0);
    let mut settle = || -> Result<Screen> {
        loop {
            thread::sleep(Duration::from_secs(1));
            match std::mem::take(&mut *written.lock().ok().context("the reader has failed")?) {
                new if new.is_empty() => return Ok(emulator.screen().clone()),
                new => emulator.process(&new),
            }
        }
    };
    let mut screen = settle()?;
    ensure!(
        screen.contents().contains("y accept"),
        "the tour shows no review:\n{}",
        screen.contents()
    );
    for keys in steps {
        write!(keyboard, "{}", keys.replace('⏎', "\r"))?;
        screen = settle()?;
    }
    crab.kill()?;
    Ok(screen)
}

fn svg(screen: &Screen) -> Result<String> {
    let (width, height) = CELL;
    let mut backgrounds = String::new();
    let mut glyphs = String::new();
    for row in 0..ROWS {
        let cells: Vec<_> =
            (0..COLUMNS).filter_map(|column| Some((column, screen.cell(row, column)?))).collect();
        for run in cells.chunk_by(|(_, a), (_, b)| look(a) == look(b)) {
            let (front, back, style) = look(run[0].1);
            let x = run[0].0 * width;
            let y = row * height;
            let length = run.len() as u16 * width;
            writeln!(
                backgrounds,
                r#"<rect x="{x}" y="{y}" width="{length}" height="{height}" fill="{back}"/>"#
            )?;
            let text: String = run
                .iter()
                .map(|(_, cell)| if cell.has_contents() { cell.contents() } else { " " })
                .collect();
            let text = text.trim_end().replace('&', "&amp;").replace('<', "&lt;");
            if !text.is_empty() {
                writeln!(
                    glyphs,
                    r#"<text x="{x}" y="{}" fill="{front}"{style}>{text}</text>"#,
                    y + 14
                )?;
            }
        }
    }
    let all_width = COLUMNS * width;
    let all_height = ROWS * height;
    Ok(format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {all_width} {all_height}\" \
         xml:space=\"preserve\" font-family=\"DejaVu Sans Mono, Menlo, monospace\" \
         font-size=\"14.95\" shape-rendering=\"crispEdges\">\n{backgrounds}{glyphs}</svg>"
    ))
}

/// A cell's two colours, and the attributes of its text.
fn look(cell: &vt100::Cell) -> (String, String, String) {
    let color = |color, default: usize| match color {
        Color::Default => PALETTE[default].to_string(),
        Color::Idx(index) => PALETTE[usize::from(index % 8)].to_string(),
        Color::Rgb(red, green, blue) => format!("#{red:02x}{green:02x}{blue:02x}"),
    };
    let front = color(cell.fgcolor(), 7);
    let back = color(cell.bgcolor(), 0);
    let effects = [
        (cell.bold(), r#" font-weight="bold""#),
        (cell.italic(), r#" font-style="italic""#),
        (cell.dim(), r#" opacity="0.6""#),
        (cell.underline(), r#" text-decoration="underline""#),
    ];
    let style =
        effects.iter().filter(|(is_on, _)| *is_on).map(|(_, attribute)| *attribute).collect();
    if cell.inverse() { (back, front, style) } else { (front, back, style) }
}
