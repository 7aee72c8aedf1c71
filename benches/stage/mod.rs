//! A scratch project with a scripted model, and the workbench in a pseudo-terminal. It needs Linux.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

const CRAB: &str = env!("CARGO_BIN_EXE_crab");
const WINDOW_TOKENS: usize = 64_000;
/// A prompt with these words gets a reply that goes on until crab hangs up.
pub const ENDLESS: &str = "never stop";
pub const KEYS: &str = "αβγδεζηθικλμνξοπρστυφχψω";
const CHUNK_GAP: Duration = Duration::from_millis(10);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const STREAM_HEAD: &str =
    "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: text/event-stream\r\n\r\n";

pub struct Stage {
    scratch: TempDir,
    project: PathBuf,
    script: Arc<Mutex<Script>>,
}

#[derive(Default)]
struct Script {
    deltas: VecDeque<Value>,
    answered_at: Option<Instant>,
    /// From each reply to the request after it.
    gaps: Vec<Duration>,
    streams: usize,
}

pub struct Screen {
    crab: Box<dyn Child + Send + Sync>,
    keyboard: Box<dyn Write + Send>,
    chunks: mpsc::Receiver<(Instant, Vec<u8>)>,
    emulator: vt100::Parser,
    arrived: Instant,
    _master: Box<dyn MasterPty + Send>,
}

pub fn text(text: &str) -> Value {
    json!({"content": text})
}

pub fn read_call(text: &str, path: &str) -> Value {
    call(text, "read", json!({"path": path}))
}

pub fn bash_call(command: &str) -> Value {
    call("", "bash", json!({"command": command}))
}

pub fn call(text: &str, name: &str, arguments: Value) -> Value {
    let function = json!({"name": name, "arguments": arguments.to_string()});
    json!({
        "content": text,
        "tool_calls": [{"index": 0, "id": uuid::Uuid::now_v7(), "function": function}],
    })
}

pub fn median<T: PartialOrd + Copy>(mut values: Vec<T>) -> T {
    values.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
    values[values.len() / 2]
}

impl Stage {
    pub fn new() -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let scratch = tempfile::tempdir()?;
        let stage =
            Self { project: scratch.path().join("project"), scratch, script: Arc::default() };
        for folder in [stage.folder().join(".git"), stage.home()] {
            fs::create_dir_all(folder)?;
        }
        let provider = format!(
            "base_url = 'http://{}'\ncontext_window = {WINDOW_TOKENS}\nfree = true",
            listener.local_addr()?
        );
        fs::write(
            stage.home().join("config.toml"),
            format!("model = 'bench/m'\n[providers.bench]\n{provider}"),
        )?;
        let script = stage.script.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                answer(stream, &script).ok();
            }
        });
        Ok(stage)
    }

    pub fn configure(&self, tables: &str) -> Result<()> {
        let file = self.home().join("config.toml");
        Ok(fs::write(&file, format!("{}\n{tables}", fs::read_to_string(&file)?))?)
    }

    pub fn folder(&self) -> &Path {
        &self.project
    }

    /// There is one only after the first run.
    pub fn store(&self) -> Result<PathBuf> {
        Ok(self.folder().join(".crab/metrics.sqlite").canonicalize()?.with_file_name(""))
    }

    fn home(&self) -> PathBuf {
        self.scratch.path().join("home")
    }

    pub fn streams(&self) -> usize {
        self.script.lock().unwrap_or_else(PoisonError::into_inner).streams
    }

    pub fn play(&self, deltas: Vec<Value>) {
        *self.script.lock().unwrap_or_else(PoisonError::into_inner) =
            Script { deltas: deltas.into(), ..Script::default() };
    }

    /// Plays one turn without the workbench, and returns the gaps between its calls.
    pub fn run(&self, deltas: Vec<Value>, continues: bool) -> Result<Vec<Duration>> {
        self.play(deltas);
        self.crab(&["run", if continues { "--continue" } else { "--" }, "go on"])?;
        Ok(self.gaps())
    }

    pub fn crab(&self, arguments: &[&str]) -> Result<()> {
        let mut crab = Command::new(CRAB);
        crab.args(arguments).current_dir(self.folder()).stdin(Stdio::null());
        let ran = crab.env("HOME", self.home()).env("CRAB_HOME", self.home()).output()?;
        ensure!(ran.status.success(), "{}", ran.stderr.as_bstr());
        Ok(())
    }

    pub fn gaps(&self) -> Vec<Duration> {
        self.script.lock().unwrap_or_else(PoisonError::into_inner).gaps.clone()
    }
}

fn answer(mut stream: TcpStream, script: &Mutex<Script>) -> Result<()> {
    let mut reader = BufReader::new(&stream);
    let mut head = String::new();
    while reader.read_line(&mut head)? > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.context("the request has no length")?];
    reader.read_exact(&mut body)?;
    let script = &mut *script.lock().unwrap_or_else(PoisonError::into_inner);
    if body.contains_str(ENDLESS) {
        script.streams += 1;
        thread::spawn(move || stream_without_end(stream));
        return Ok(());
    }
    script.gaps.extend(script.answered_at.map(|at| at.elapsed()));
    let delta = if body.contains_str("<note>Summarize") {
        text("So far, so good.")
    } else {
        script.deltas.pop_front().context("the script is over")?
    };
    let usage = json!({"prompt_tokens": body.len() / 4, "completion_tokens": 400});
    let event = json!({"choices": [{"delta": delta, "finish_reason": "stop"}], "usage": usage});
    let response = format!("{STREAM_HEAD}data: {event}\n\ndata: [DONE]\n\n");
    script.answered_at = Some(Instant::now());
    Ok(stream.write_all(response.as_bytes())?)
}

fn stream_without_end(mut stream: TcpStream) -> Result<()> {
    stream.write_all(STREAM_HEAD.as_bytes())?;
    for words in ["The **parser** ", "reads a line ", "at a time.\n\n"].iter().cycle() {
        stream.write_all(
            format!("data: {}\n\n", json!({"choices": [{"delta": text(words)}]})).as_bytes(),
        )?;
        thread::sleep(CHUNK_GAP);
    }
    Ok(())
}

impl Screen {
    pub fn open(stage: &Stage, arguments: &[&str]) -> Result<Self> {
        let rows = 48;
        let cols = 160;
        let pty = native_pty_system().openpty(PtySize { rows, cols, ..PtySize::default() })?;
        let mut command = CommandBuilder::new(CRAB);
        command.args(arguments);
        command.cwd(stage.folder());
        command.env("HOME", stage.home());
        command.env("CRAB_HOME", stage.home());
        command.env("TERM", "xterm-256color");
        let mut output = pty.master.try_clone_reader()?;
        let (sender, chunks) = mpsc::channel();
        // Stamped as they arrive, so that emulating them is not measured.
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = output.read(&mut buffer)
                && sender.send((Instant::now(), buffer[..length].to_vec())).is_ok()
            {}
        });
        let crab = pty.slave.spawn_command(command)?;
        let keyboard = pty.master.take_writer()?;
        let emulator = vt100::Parser::new(rows.try_into()?, cols.try_into()?, 0);
        Ok(Self { crab, keyboard, chunks, emulator, arrived: Instant::now(), _master: pty.master })
    }

    pub fn press(&mut self, key: char) -> Result<Instant> {
        let pressed = Instant::now();
        self.keyboard.write_all(key.to_string().as_bytes())?;
        Ok(pressed)
    }

    /// Returns the median time from a key to its echo.
    pub fn time_keys(&mut self) -> Result<Duration> {
        let delays = KEYS.chars().map(|key| {
            thread::sleep(Duration::from_millis(30));
            let pressed = self.press(key)?;
            Ok(self.wait_for(&key.to_string())? - pressed)
        });
        Ok(median(delays.collect::<Result<_>>()?))
    }

    /// Returns when the output that showed it arrived.
    pub fn wait_for(&mut self, text: &str) -> Result<Instant> {
        while !self.emulator.screen().contents().contains(text) {
            let chunk;
            (self.arrived, chunk) = self
                .chunks
                .recv_timeout(LONGEST_WAIT)
                .with_context(|| format!("no {text} on:\n{}", self.emulator.screen().contents()))?;
            self.emulator.process(&chunk);
        }
        Ok(self.arrived)
    }

    /// Takes in the output that has come, and returns its bytes.
    pub fn catch_up(&mut self) -> usize {
        let mut bytes = 0;
        for (_, chunk) in self.chunks.try_iter() {
            self.emulator.process(&chunk);
            bytes += chunk.len();
        }
        bytes
    }

    /// A figure from the process's status, such as `VmRSS`.
    pub fn megabytes(&self, name: &str) -> Result<f64> {
        let status = self.about("status")?;
        let kilobytes = status.split_whitespace().skip_while(|word| !word.starts_with(name)).nth(1);
        Ok(kilobytes.context("no such figure")?.parse::<f64>()? * 1.024e-3)
    }

    /// Of the thread that draws.
    pub fn cpu(&self) -> Result<Duration> {
        Ok(Duration::from_nanos(
            self.about("schedstat")?.split(' ').next().unwrap_or_default().parse()?,
        ))
    }

    /// Returns the folder in `/proc` of the host that goes on.
    pub fn hang_up(mut self) -> Result<PathBuf> {
        let process = self.process()?;
        let waiter = self.crab.process_id().and_then(|id| Pid::from_raw(id as i32));
        kill_process(waiter.context("crab has gone")?, Signal::HUP)?;
        self.crab.wait()?;
        Ok(process)
    }

    fn about(&self, file: &str) -> Result<String> {
        Ok(fs::read_to_string(self.process()?.join(file))?)
    }

    /// The process that was started only waits for its child, which is the workbench.
    fn process(&self) -> Result<PathBuf> {
        let waiter = self.crab.process_id().context("crab has gone")?;
        let child = fs::read_to_string(format!("/proc/{waiter}/task/{waiter}/children"))?;
        Ok(Path::new("/proc").join(child.trim()))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // A hang-up would leave its work running.
        if let Ok(None) = self.crab.try_wait()
            && let Some(waiter) = self.crab.process_id().and_then(|id| Pid::from_raw(id as i32))
        {
            kill_process(waiter, Signal::KILL).ok();
            // The output ends with the workbench. Until then, the next one would wait for its log.
            while self.chunks.recv_timeout(LONGEST_WAIT).is_ok() {}
        }
        self.crab.wait().ok();
    }
}
