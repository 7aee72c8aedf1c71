//! JSON-RPC with the editor, a message to a line.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use agent_client_protocol_schema::v1::{Error, ErrorCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;

use crate::sys::lock;
use crate::text::figures;

/// This holds the largest file that crab edits, even when it is escaped.
const MAX_LINE_BYTES: u64 = 128_000_000;
/// An editor that has stopped reading must not keep crab from leaving.
const FLUSH_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Peer {
    outgoing: mpsc::Sender<Outgoing>,
    asked: Arc<Mutex<Asked>>,
}

enum Outgoing {
    Message(Value),
    Flush(oneshot::Sender<()>),
}

#[derive(Default)]
struct Asked {
    last_id: u64,
    waiting: HashMap<u64, oneshot::Sender<Value>>,
}

/// A request of the editor's or, with no id, a notification.
pub struct Incoming {
    pub method: String,
    pub params: Value,
    id: Option<Value>,
    peer: Peer,
}

impl Peer {
    /// The messages end when the input does.
    pub fn start(input: File, mut output: File) -> (Self, UnboundedReceiver<Incoming>) {
        let (outgoing, to_write) = mpsc::channel();
        let (incoming, messages) = unbounded_channel();
        let peer = Self { outgoing, asked: Arc::default() };
        thread::spawn(move || {
            for next in to_write {
                match next {
                    Outgoing::Message(message) => {
                        output.write_all(format!("{message}\n").as_bytes()).ok();
                    }
                    Outgoing::Flush(done) => {
                        done.send(()).ok();
                    }
                }
            }
        });
        let reader = peer.clone();
        thread::spawn(move || reader.read(BufReader::new(input), &incoming));
        (peer, messages)
    }

    pub fn notify(&self, method: &str, params: impl Serialize) {
        self.send(json!({"jsonrpc": "2.0", "method": method, "params": params}));
    }

    /// Returns `None` if the editor answers with an error, or with something else than was asked
    /// for.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        method: &str,
        params: impl Serialize,
    ) -> Option<T> {
        let (sender, answer) = oneshot::channel();
        let id = {
            let mut asked = lock(&self.asked);
            asked.last_id += 1;
            let id = asked.last_id;
            asked.waiting.insert(id, sender);
            id
        };
        self.send(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
        serde_json::from_value(answer.await.ok()?).ok()
    }

    pub async fn flush(&self) {
        let (sender, done) = oneshot::channel();
        self.outgoing.send(Outgoing::Flush(sender)).ok();
        tokio::time::timeout(FLUSH_WAIT, done).await.ok();
    }

    fn send(&self, message: Value) {
        self.outgoing.send(Outgoing::Message(message)).ok();
    }

    fn refuse(&self, id: &Value, error: Error) {
        self.send(json!({"jsonrpc": "2.0", "id": id, "error": error}));
    }

    fn read(&self, mut input: impl BufRead, incoming: &UnboundedSender<Incoming>) {
        let mut line = Vec::new();
        while input
            .by_ref()
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)
            .is_ok_and(|it| it > 0)
        {
            if line.len() as u64 == MAX_LINE_BYTES && !line.ends_with(b"\n") {
                self.refuse(
                    &Value::Null,
                    invalid(format!("a message is over {}", figures::size(MAX_LINE_BYTES))),
                );
                input.skip_until(b'\n').ok();
            } else if !line.trim_ascii().is_empty() {
                match serde_json::from_slice(&line) {
                    Ok(message) => self.sort(message, incoming),
                    Err(error) => self
                        .refuse(&Value::Null, Error::parse_error().data(json!(error.to_string()))),
                }
            }
            line = Vec::new();
        }
    }

    fn sort(&self, message: Value, incoming: &UnboundedSender<Incoming>) {
        let Value::Object(mut fields) = message else {
            self.refuse(&Value::Null, Error::invalid_request());
            return;
        };
        let is_answer = fields.contains_key("result") || fields.contains_key("error");
        match ["method", "id", "params", "result"].map(|key| fields.remove(key)) {
            [Some(Value::String(method)), id, params, _] => {
                incoming
                    .send(Incoming {
                        method,
                        params: params.unwrap_or_default(),
                        id,
                        peer: self.clone(),
                    })
                    .ok();
            }
            [None, Some(id), _, result] if is_answer => {
                let waiting = id.as_u64().and_then(|id| lock(&self.asked).waiting.remove(&id));
                if let Some(waiting) = waiting
                    && let Some(result) = result
                {
                    waiting.send(result).ok();
                }
            }
            [_, id, ..] => self.refuse(&id.unwrap_or_default(), Error::invalid_request()),
        }
    }
}

impl Incoming {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        T::deserialize(&self.params).map_err(invalid)
    }

    pub fn respond(&self, result: Result<impl Serialize, Error>) {
        match (&self.id, result) {
            (None, _) => {}
            (Some(id), Ok(result)) => {
                self.peer.send(json!({"jsonrpc": "2.0", "id": id, "result": result}))
            }
            (Some(id), Err(error)) => self.peer.refuse(id, error),
        }
    }

    pub fn fail(&self, error: Error) {
        self.respond(Err::<(), _>(error));
    }
}

/// Editors show an error's message and seldom its data, so the message has the cause.
pub fn invalid(cause: impl Display) -> Error {
    Error::new(ErrorCode::InvalidParams.into(), format!("{cause:#}"))
}

pub fn failure(cause: impl Display) -> Error {
    Error::new(ErrorCode::InternalError.into(), format!("{cause:#}"))
}

/// Stands in for the editor, with no pipes and no threads.
#[cfg(test)]
pub struct FakeEditor {
    pub peer: Peer,
    written: mpsc::Receiver<Outgoing>,
}

#[cfg(test)]
impl FakeEditor {
    pub fn new() -> Self {
        let (outgoing, written) = mpsc::channel();
        Self { peer: Peer { outgoing, asked: Arc::default() }, written }
    }

    /// Returns the requests and notifications that crab finds in the text.
    pub fn write(&self, text: &str) -> Vec<Incoming> {
        let (incoming, mut messages) = unbounded_channel();
        self.peer.read(text.as_bytes(), &incoming);
        std::iter::from_fn(|| messages.try_recv().ok()).collect()
    }

    /// Returns what crab has sent since the last time.
    pub fn read(&self) -> Vec<Value> {
        let messages = self.written.try_iter().filter_map(|outgoing| match outgoing {
            Outgoing::Message(message) => Some(message),
            Outgoing::Flush(_) => None,
        });
        messages.collect()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_bad_line_is_refused_and_the_next_is_read() {
        let editor = FakeEditor::new();
        let taken = editor.write("{oops\n\n[]\n{\"id\": 7}\n{\"method\": \"m\"}");
        assert_eq!(taken.iter().map(|it| &*it.method).collect::<Vec<_>>(), ["m"]);
        let refusals = editor.read().into_iter().map(|it| json!([it["id"], it["error"]["code"]]));
        assert_eq!(
            Value::from_iter(refusals),
            json!([[null, -32700], [null, -32600], [7, -32600]])
        );
    }

    #[test]
    fn a_request_is_answered_and_a_notification_is_not() {
        let editor = FakeEditor::new();
        for message in editor.write("{\"method\": \"m\"}\n{\"method\": \"m\", \"id\": \"a\"}\n") {
            message.respond(Ok(1));
        }
        assert_eq!(editor.read(), [json!({"jsonrpc": "2.0", "id": "a", "result": 1})]);
    }

    #[test]
    fn answers_find_their_questions_in_any_order() {
        let editor = FakeEditor::new();
        let mut asked = [(); 3].map(|()| editor.peer.ask::<u64>("m", ()).boxed());
        for question in &mut asked {
            assert_eq!(question.now_or_never(), None);
        }
        editor.write(r#"{"id": 3, "result": "no number"}"#);
        editor.write(r#"{"id": 2, "result": 5}"#);
        editor.write(r#"{"id": 1, "error": {}}"#);
        assert_eq!(asked.map(|it| it.now_or_never().unwrap()), [None, Some(5), None]);
    }
}
