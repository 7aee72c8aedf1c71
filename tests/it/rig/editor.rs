use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, channel};

use serde_json::{Value, json};

use super::Project;

/// A client of `crab acp`. Any line of crab's that is not JSON-RPC fails the test.
pub struct Editor {
    pub crab: Child,
    /// These are the `session/update` notifications so far.
    pub updates: Vec<Value>,
    /// Each is a path and what the editor holds of it. Other files are read from the disk.
    pub buffers: Vec<(String, String)>,
    lines: Receiver<String>,
    last_id: u64,
}

impl Editor {
    pub fn start(project: &Project) -> Self {
        Self::start_as(project, json!({"name": "editor", "version": "1"}))
    }

    pub fn start_as(project: &Project, about: Value) -> Self {
        let mut command = project.command(&["acp"]);
        let mut crab =
            command.current_dir("/").stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let (sender, lines) = channel();
        let stdout = BufReader::new(crab.stdout.take().unwrap());
        std::thread::spawn(move || {
            for line in stdout.lines() {
                if sender.send(line.unwrap()).is_err() {
                    break;
                }
            }
        });
        let mut editor = Self { crab, updates: Vec::new(), buffers: Vec::new(), lines, last_id: 0 };
        let greeting = json!({
            "protocolVersion": 1,
            "clientCapabilities": {"fs": {"readTextFile": true}},
            "clientInfo": about,
        });
        assert_eq!(editor.call("initialize", greeting)["result"]["protocolVersion"], 1);
        editor
    }

    pub fn open(&mut self, folder: &std::path::Path) -> String {
        let answer = self.call("session/new", json!({"cwd": folder, "mcpServers": []}));
        answer["result"]["sessionId"].as_str().unwrap_or_else(|| panic!("{answer}")).into()
    }

    pub fn write(&mut self, line: impl ToString) {
        writeln!(self.crab.stdin.as_mut().unwrap(), "{}", line.to_string()).unwrap();
    }

    pub fn send(&mut self, method: &str, params: Value) {
        self.last_id += 1;
        self.write(
            json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}),
        );
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.send(method, params);
        self.next()
    }

    pub fn prompt(&mut self, session: &str, text: &str) {
        self.send(
            "session/prompt",
            json!({"sessionId": session, "prompt": [{"type": "text", "text": text}]}),
        );
    }

    pub fn choose(&mut self, question: &Value, option: &str) {
        assert_eq!(question["method"], "session/request_permission", "{question}");
        let outcome = json!({"outcome": {"outcome": "selected", "optionId": option}});
        self.write(json!({"jsonrpc": "2.0", "id": question["id"], "result": outcome}));
    }

    /// Returns the next answer, or question for the user.
    pub fn next(&mut self) -> Value {
        loop {
            let line = self.lines.recv_timeout(super::PATIENCE).expect("crab is silent");
            let message: Value = serde_json::from_str(&line).unwrap();
            assert_eq!(message["jsonrpc"], "2.0");
            match message["method"].as_str() {
                Some("session/update") => self.updates.push(message["params"]["update"].clone()),
                Some("fs/read_text_file") => {
                    let path = message["params"]["path"].as_str().unwrap();
                    let held = self.buffers.iter().find(|it| path.ends_with(&it.0));
                    let text = held.map(|it| it.1.clone()).or(std::fs::read_to_string(path).ok());
                    let (key, value) = match text {
                        Some(text) => ("result", json!({"content": text})),
                        None => ("error", json!({"code": -32002, "message": "no such file"})),
                    };
                    self.write(json!({"jsonrpc": "2.0", "id": message["id"], key: value}));
                }
                _ => return message,
            }
        }
    }

    #[track_caller]
    pub fn expect_stop(&mut self, reason: &str) {
        let answer = self.next();
        assert_eq!(answer["result"]["stopReason"], reason, "{answer}");
    }

    pub fn updates_of(&self, kind: &str) -> Vec<&Value> {
        self.updates.iter().filter(|it| it["sessionUpdate"] == kind).collect()
    }

    pub fn text_of(&self, kind: &str) -> String {
        self.updates_of(kind).iter().map(|it| it["content"]["text"].as_str().unwrap()).collect()
    }

    pub fn quit(mut self) {
        drop(self.crab.stdin.take());
        assert!(self.crab.wait().unwrap().success());
    }
}
