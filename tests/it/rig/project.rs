use std::ffi::OsStr;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use bstr::ByteSlice;
use rusqlite::Connection;
use rusqlite::types::ValueRef;
use serde_json::Value;
use tempfile::TempDir;

use super::{PROVIDERS, Reply, Server, Terminal, WIRES, eventually};

/// A call with the server's default usage costs $0.003.
const PRICING: &str = "[[models.m.versions]]\nsince = 2020-01-01\ninput = 2\noutput = 10\n\
     cache_read = 0.2\ncache_write_listed = 2.5\n";

/// A scratch project and home folder, with a provider named after each wire.
pub struct Project {
    pub root: PathBuf,
    pub home: PathBuf,
    pub server: Server,
    pub program: PathBuf,
    pub variables: Vec<(&'static str, String)>,
    /// Goes into each of those providers' tables, from the next `configure` on.
    pub provider_settings: String,
    scratch: TempDir,
}

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Project {
    pub fn playing(script: impl IntoIterator<Item = Reply>) -> Self {
        Self::on("chat", script)
    }

    pub fn on(wire: &str, script: impl IntoIterator<Item = Reply>) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let [root, home] =
            ["project", "home/.crab"].map(|name| scratch.path().canonicalize().unwrap().join(name));
        // This much makes an empty repository, without git itself.
        for folder in ["objects", "refs"] {
            fs::create_dir_all(root.join(".git").join(folder)).unwrap();
        }
        fs::write(root.join(".git/HEAD"), "ref: refs/heads/main\n").unwrap();
        fs::create_dir_all(&home).unwrap();
        fs::write(home.join("pricing.toml"), PRICING).unwrap();
        let project = Self {
            root,
            home,
            server: Server::playing(script),
            program: env!("CARGO_BIN_EXE_crab").into(),
            variables: Vec::new(),
            provider_settings: String::new(),
            scratch,
        };
        project.configure(&format!("model = '{wire}/m'"));
        project
    }

    /// The sandbox is off, so that a test goes the same way whatever the machine can confine.
    pub fn configure(&self, settings: &str) {
        self.configure_with_sandbox(&format!("{settings}\n[sandbox]\nenabled = false"));
    }

    /// The local presets are pointed at the test's server too, so that no real port is probed.
    pub fn configure_with_sandbox(&self, settings: &str) {
        let url = &self.server.url;
        let more = &self.provider_settings;
        let wires = WIRES.map(|wire| {
            format!(
                "[providers.{wire}]\npreset = 'llamacpp'\n\
             free = false\nwire = '{wire}'\nbase_url = '{url}/v1'\napi_key_env = 'TEST_KEY'\n\
             {more}"
            )
        });
        let local = ["ollama", "llamacpp", "vllm", "lmstudio"]
            .map(|name| format!("[providers.{name}]\nbase_url = '{url}/absent'"));
        fs::write(
            self.home.join("config.toml"),
            format!("{settings}\n{}\n{}\n", wires.join("\n"), local.join("\n")),
        )
        .unwrap();
    }

    /// Points every hosted preset at a server that holds its rules, and adds an MCP server with any
    /// `tools`.
    pub fn with_strict_providers(model: &str, tools: Vec<Value>) -> Self {
        let mut project = Self::playing([]);
        let url = &project.server.url;
        let tables = PROVIDERS.map(|name| {
            format!(
                "[providers.{name}]\nbase_url = \
             '{url}/as/{name}'\napi_key_env = 'TEST_KEY'\ncontext_window = 900_000"
            )
        });
        let mcp = format!("[mcp_servers.odd]\nurl = '{url}/mcp'\nheaders.x-token = 'letmein'");
        let mcp = if tools.is_empty() { "" } else { &mcp };
        fs::write(
            project.home.join("config.toml"),
            format!("model = '{model}'\nmode = 'auto'\n{}\n{mcp}", tables.join("\n")),
        )
        .unwrap();
        project.server.offer_tools(tools);
        project.variables.push(("TEST_KEY", "key".into()));
        project
    }

    /// The store that the link to the ledger leads into.
    #[track_caller]
    pub fn store(&self) -> PathBuf {
        self.store_of("").expect("the project has no store")
    }

    pub fn store_of(&self, folder: &str) -> Option<PathBuf> {
        let links = [".git/crab-ledger", ".crab/metrics.sqlite"];
        let ledger =
            links.iter().find_map(|link| self.root.join(folder).join(link).read_link().ok())?;
        Some(ledger.parent()?.into())
    }

    pub fn outside(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.root.join(path).parent().unwrap()).unwrap();
        fs::write(self.root.join(path), content).unwrap();
    }

    pub fn write_in_store(&self, path: &str, content: impl AsRef<[u8]>) {
        self.write(self.store().join(path).to_str().unwrap(), content);
    }

    /// Writes a file in the user's home folder.
    pub fn write_at_home(&self, path: &str, content: impl AsRef<[u8]>) {
        self.write(&format!("../home/{path}"), content);
    }

    pub fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.root.join(path)).ok()
    }

    /// Waits for a command to write a line to `path`.
    pub fn line_in(&self, path: &str) -> String {
        assert!(
            eventually(|| self.read(path).is_some_and(|text| text.ends_with('\n'))),
            "no {path}"
        );
        self.read(path).unwrap().trim().into()
    }

    pub fn environment(&self) -> Vec<(&str, String)> {
        let home = self.home.parent().unwrap().display().to_string();
        let basics = [
            ("HOME", home),
            ("PATH", std::env::var("PATH").unwrap()),
            ("TERM", "xterm-256color".into()),
            ("CRAB_TEST_WAIT_FOR_GIT", "1".into()),
        ];
        basics.into_iter().chain(self.variables.clone()).collect()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        self.command_for(&self.program, arguments)
    }

    pub fn command_for(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(&self.root).env_clear().envs(self.environment());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Runs crab as a user whom permissions bind, even if the tests run as root.
    pub fn unprivileged(&self, arguments: &[&str]) -> Ran {
        const NOBODY: u32 = 65_534;
        if !rustix::process::getuid().is_root() {
            return self.crab(arguments);
        }
        // By other programs, so that no thread here has the copy open for writing.
        let copy = self.outside("crab");
        let top = self.outside("");
        Command::new("cp").arg(env!("CARGO_BIN_EXE_crab")).arg(&copy).status().unwrap();
        Command::new("chown").args(["-R", &NOBODY.to_string()]).arg(top).status().unwrap();
        Ran::of(self.command_for(copy, arguments).uid(NOBODY).gid(NOBODY).spawn().unwrap())
    }

    /// Runs a script in the project, as its user, and returns what it printed.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let identity = "[user]\nname = t\nemail = t@example.com\n";
        fs::write(self.home.with_file_name(".gitconfig"), identity).unwrap();
        Ran::of(self.command_for("sh", &["-ec", script]).spawn().unwrap()).exits(0).stdout
    }

    /// Runs crab in another folder, such as a work tree or a copy.
    pub fn crab_in(&self, folder: &str, arguments: &[&str]) -> Ran {
        Ran::of(self.command(arguments).current_dir(self.root.join(folder)).spawn().unwrap())
    }

    /// The files in the store that hold the text.
    pub fn stored_files_with(&self, text: &str) -> Vec<PathBuf> {
        let paths =
            walkdir::WalkDir::new(self.store()).into_iter().flatten().map(|it| it.into_path());
        paths.filter(|path| fs::read(path).is_ok_and(|bytes| bytes.contains_str(text))).collect()
    }

    pub fn spawn(&self, arguments: &[&str]) -> Child {
        self.command(arguments).spawn().unwrap()
    }

    pub fn crab(&self, arguments: &[&str]) -> Ran {
        Ran::of(self.spawn(arguments))
    }

    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> Ran {
        self.crab(arguments).exits(0)
    }

    pub fn workbench(&self, arguments: &[&str]) -> Terminal {
        let terminal = Terminal::open(self, arguments, (160, 40));
        terminal.wait_for("Conversation");
        terminal
    }

    /// The newest session's observations of one kind.
    pub fn trace(&self, kind: &str) -> Vec<Value> {
        self.ok(&["trace", "--json"])
            .json_lines()
            .into_iter()
            .filter(|line| line["kind"] == kind)
            .collect()
    }

    pub fn outcomes(&self, kind: &str) -> Vec<String> {
        self.trace(kind).iter().map(|line| line["outcome"].as_str().unwrap().into()).collect()
    }

    /// A field of each of the newest session's tool calls, by its JSON pointer in the record.
    pub fn tool_ends(&self, pointer: &str) -> Vec<String> {
        let ends = self.records().into_iter().filter(|record| record["type"] == "tool_end");
        ends.map(|end| end.pointer(pointer).and_then(Value::as_str).unwrap_or_default().into())
            .collect()
    }

    /// Oldest first.
    pub fn logs(&self) -> Vec<PathBuf> {
        let folder = self.store_of("").unwrap_or_default().join("sessions");
        let entries = fs::read_dir(folder).into_iter().flatten();
        let mut logs: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        logs.sort_by_key(|log| log.metadata().unwrap().modified().unwrap());
        logs
    }

    /// The newest session's.
    pub fn session_id(&self) -> String {
        self.logs().pop().unwrap().file_stem().unwrap().to_str().unwrap().into()
    }

    /// The newest session's.
    pub fn records(&self) -> Vec<Value> {
        fs::read_to_string(self.logs().pop().unwrap())
            .unwrap()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    pub fn ledger(&self) -> Connection {
        Connection::open(self.root.join(".crab/metrics.sqlite")).unwrap()
    }

    /// Rows as the sqlite3 shell prints them.
    pub fn query(&self, sql: &str) -> Vec<String> {
        let cell = |value: ValueRef| match value {
            ValueRef::Integer(number) => number.to_string(),
            ValueRef::Real(number) => number.to_string(),
            other => other.as_str().unwrap_or_default().into(),
        };
        let ledger = self.ledger();
        let mut statement = ledger.prepare(sql).unwrap();
        let columns = 0..statement.column_count();
        let rows = statement.query_map([], |row| {
            Ok(columns.clone().map(|at| cell(row.get_ref_unwrap(at))).collect::<Vec<_>>().join("|"))
        });
        rows.unwrap().map(Result::unwrap).collect()
    }
}

impl Ran {
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
