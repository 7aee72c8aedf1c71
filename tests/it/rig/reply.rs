use serde_json::{Value, json};

/// One scripted answer, in a form that any wire can stream.
#[derive(Clone, Default)]
pub struct Reply {
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<(String, String)>,
    /// Prompt, cache read, cache write and completion.
    pub usage: Option<[u64; 4]>,
    pub model: Option<String>,
    pub cut_off: bool,
    /// Events to send before the connection is closed, or goes silent.
    pub cut_after: Option<usize>,
    pub stall_after: Option<usize>,
    /// A status line's code, header lines and a body, in place of a stream.
    pub raw: Option<(u16, String, String)>,
}

impl Reply {
    pub fn text(text: &str) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn call(name: &str, arguments: Value) -> Self {
        Self::default().and_call(name, arguments)
    }

    pub fn bash(command: &str) -> Self {
        Self::call("bash", json!({"command": command}))
    }

    pub fn read(path: &str) -> Self {
        Self::call("read", json!({"path": path}))
    }

    pub fn write(path: &str, content: &str) -> Self {
        Self::call("write", json!({"path": path, "content": content}))
    }

    pub fn error(status: u16, headers: &str, message: &str) -> Self {
        Self::raw(status, headers, json!({"error": {"message": message}}))
    }

    pub fn raw(status: u16, headers: &str, body: impl ToString) -> Self {
        Self { raw: Some((status, headers.into(), body.to_string())), ..Self::default() }
    }

    /// A stream of one event.
    pub fn event(event: Value) -> Self {
        Self::events(&[event])
    }

    pub fn events(events: &[Value]) -> Self {
        let stream: String = events.iter().map(|event| format!("data: {event}\n\n")).collect();
        Self::raw(200, "content-type: text/event-stream\r\n", stream)
    }

    /// A string is sent as it stands, so that it can be broken JSON.
    pub fn and_call(mut self, name: &str, arguments: Value) -> Self {
        self.calls
            .push((name.into(), arguments.as_str().map_or(arguments.to_string(), String::from)));
        self
    }

    pub fn and_edit(self, path: &str, old: &str, new: &str) -> Self {
        self.and_call("edit", json!({"path": path, "old_string": old, "new_string": new}))
    }

    pub fn thinking(self, reasoning: &str) -> Self {
        Self { reasoning: reasoning.into(), ..self }
    }

    pub fn usage(self, usage: [u64; 4]) -> Self {
        Self { usage: Some(usage), ..self }
    }

    pub fn stalling(self) -> Self {
        Self { stall_after: Some(3), ..self }
    }
}
