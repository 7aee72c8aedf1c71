use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Reply, eventually, rules, tls, wires};

pub const SUMMARY: &str = "So far, so good.";

#[derive(Clone)]
pub struct Request {
    /// The request line and the headers, in lower case.
    pub head: String,
    pub raw: String,
    pub body: Value,
}

#[derive(Default)]
struct State {
    script: VecDeque<Reply>,
    marked: Vec<(String, VecDeque<Reply>)>,
    requests: Vec<Request>,
    rejections: Vec<String>,
    summaries: VecDeque<Reply>,
    window: Option<usize>,
    overflows: usize,
    tools: Vec<Value>,
}

/// A scripted model on loopback. Dropping it fails the test if it had to reject a request.
pub struct Server {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Server {
    /// After the script, every request gets "Done."
    pub fn playing(script: impl IntoIterator<Item = Reply>) -> Self {
        Self::listening("http", script, |stream| stream)
    }

    /// With a certificate that `tls/authority.pem` has signed.
    pub fn over_tls(script: impl IntoIterator<Item = Reply>) -> Self {
        Self::listening("https", script, tls::accept)
    }

    fn listening<S: Read + Write + Send + 'static>(
        scheme: &str,
        script: impl IntoIterator<Item = Reply>,
        accept: fn(TcpStream) -> S,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State {
            script: script.into_iter().collect(),
            ..State::default()
        }));
        let shared = state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = shared.clone();
                thread::spawn(move || serve(accept(stream), &state));
            }
        });
        Self { url, state }
    }

    pub fn then(&self, script: impl IntoIterator<Item = Reply>) {
        self.state.lock().unwrap().script.extend(script);
    }

    /// For sessions that run side by side: a request to this model, or with this in a prompt, gets
    /// these replies.
    pub fn when(&self, marker: &str, script: impl IntoIterator<Item = Reply>) {
        self.state.lock().unwrap().marked.push((marker.into(), script.into_iter().collect()));
    }

    /// Requests for a summary have a script of their own, and after it get [`SUMMARY`].
    pub fn summarize_with(&self, script: impl IntoIterator<Item = Reply>) {
        self.state.lock().unwrap().summaries.extend(script);
    }

    pub fn limit_window(&self, tokens: usize) {
        self.state.lock().unwrap().window = Some(tokens);
    }

    /// Replaces the tools at `/mcp`.
    pub fn offer_tools(&self, tools: Vec<Value>) {
        self.state.lock().unwrap().tools = tools;
    }

    pub fn is_played_out(&self) -> bool {
        self.state.lock().unwrap().script.is_empty()
    }

    /// Drops what is left of the script.
    pub fn forget_script(&self) {
        self.state.lock().unwrap().script.clear();
    }

    pub fn overflows(&self) -> usize {
        self.state.lock().unwrap().overflows
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().unwrap().requests.clone()
    }

    /// Waits for it, counting from 0.
    pub fn request(&self, n: usize) -> Request {
        let has_come = || self.state.lock().unwrap().requests.len() > n;
        assert!(eventually(has_come), "request {n} never came");
        self.state.lock().unwrap().requests[n].clone()
    }

    #[track_caller]
    pub fn assert_each_request_extends_the_last(&self) {
        let prompts: Vec<_> =
            self.requests().iter().map(|request| wires::pieces(&request.body)).collect();
        assert!(prompts.len() > 1);
        for pair in prompts.windows(2) {
            assert_eq!(pair[0], pair[1][..pair[0].len()]);
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if !thread::panicking() {
            assert_eq!(self.state.lock().unwrap().rejections, [""; 0]);
        }
    }
}

impl Request {
    /// The text of the last `count` pieces of the prompt.
    pub fn ending(&self, count: usize) -> Vec<String> {
        let text = |piece: &Value| {
            let text = ["content", "text", "output"].iter().find_map(|key| piece[key].as_str());
            text.map_or(piece.to_string(), String::from)
        };
        let pieces = wires::pieces(&self.body);
        pieces[pieces.len() - count..].iter().map(text).collect()
    }

    pub fn pieces(&self) -> Vec<Value> {
        wires::pieces(&self.body)
    }

    pub fn asks_for_summary(&self) -> bool {
        self.last().starts_with("<note>Summarize")
    }

    pub fn last(&self) -> String {
        self.ending(1).remove(0)
    }
}

impl State {
    fn answer(&mut self, request: Request) -> Reply {
        let tokens = request.raw.len() / 4;
        let is_summary = request.asks_for_summary();
        let messages = request.body["messages"].as_array().into_iter().flatten();
        let prompts: String =
            messages.filter(|it| it["role"] == "user").map(Value::to_string).collect();
        let is_marked =
            |marker: &String| request.body["model"] == *marker || prompts.contains(marker);
        let marked =
            self.marked.iter_mut().find(|(marker, script)| is_marked(marker) && !script.is_empty());
        self.requests.push(request);
        if let Some(reply) = marked.and_then(|(_, script)| script.pop_front()) {
            return reply;
        }
        if self.window.is_some_and(|window| tokens > window) {
            self.overflows += 1;
            return Reply::error(400, "", "prompt is too long");
        }
        let (script, default) =
            if is_summary { (&mut self.summaries, SUMMARY) } else { (&mut self.script, "Done.") };
        let reply = script.pop_front().unwrap_or(Reply::text(default));
        if self.window.is_some() { reply.usage([tokens as u64, 0, 0, 10]) } else { reply }
    }
}

fn serve(mut stream: impl Read + Write, state: &Mutex<State>) -> io::Result<()> {
    let mut reader = BufReader::new(&mut stream);
    let mut head = String::new();
    while reader.read_line(&mut head)? > 2 {}
    let head = head.to_lowercase();
    let path = head.split(' ').nth(1).unwrap_or_default().to_string();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut raw = String::new();
    reader.take(length.unwrap_or(0)).read_to_string(&mut raw)?;
    let mut respond = |status, headers: &str, body: &str| {
        write!(stream, "HTTP/1.1 {status} X\r\nconnection: close\r\n{headers}\r\n{body}")
    };
    if head.starts_with("get") {
        let models = json!({"data": [{"id": "m", "meta": {"n_ctx": 64_000}}]}).to_string();
        let is_loaded = !state.lock().unwrap().requests.is_empty();
        let page = |id: &str, has_more: bool| {
            json!({"data": [{"id": id}], "has_more": has_more, "last_id": id}).to_string()
        };
        return match &*path {
            "/v1/models" => respond(200, "", &models),
            "/paged/models" => respond(200, "", &page("first", true)),
            "/paged/models?after_id=first" => respond(200, "", &page("m", false)),
            "/api/ps" if is_loaded => {
                respond(200, "", r#"{"models": [{"model": "m:latest", "context_length": 4096}]}"#)
            }
            _ => respond(404, "", ""),
        };
    }

    let body: Value = serde_json::from_str(&raw)?;
    if path == "/mcp" {
        let (status, answer) = mcp_answer(&head, &body, &state.lock().unwrap().tools);
        return respond(status, "content-type: application/json\r\n", &answer);
    }
    let (reply, serial) = {
        let state = &mut *state.lock().unwrap();
        let request = Request { head, raw, body: body.clone() };
        let judged = match path.strip_prefix("/as/").and_then(|rest| rest.split('/').next()) {
            Some(provider) => rules::judge(provider, &request),
            None if wires::has_stale_thinking(&body) => Err("stale thinking".into()),
            None => wires::check(&body).map(|()| None),
        };
        state.rejections.extend(judged.clone().err());
        let reply = match judged {
            Ok(Some(refusal)) => {
                state.requests.push(request);
                refusal
            }
            _ => state.answer(request),
        };
        (reply, state.requests.len())
    };
    if let Some((status, headers, body)) = &reply.raw {
        return respond(*status, headers, body);
    }
    let events = wires::events(&path, &body, &reply, serial);
    let sent = reply.cut_after.or(reply.stall_after).unwrap_or(events.len());
    respond(200, "content-type: text/event-stream\r\n", &events[..sent].concat())?;
    // Keep-alives, until the client hangs up.
    if reply.stall_after.is_some() {
        loop {
            stream.write_all(b": ping\n\n")?;
            thread::sleep(Duration::from_millis(50));
        }
    }
    Ok(())
}

/// An MCP server over streamable HTTP, whose tools repeat their arguments, or give the `result`
/// among them.
fn mcp_answer(head: &str, request: &Value, tools: &[Value]) -> (u16, String) {
    let result = match request["method"].as_str() {
        _ if !head.contains("x-token: letmein") => return (403, String::new()),
        Some("initialize") => {
            json!({
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "t", "version": "1"},
            })
        }
        Some("tools/list") if !tools.is_empty() => json!({"tools": tools}),
        Some("ping") if !tools.is_empty() => json!({}),
        Some("tools/call") if let Some(result) = request.pointer("/params/arguments/result") => {
            result.clone()
        }
        Some("tools/list") => json!({"tools": [{"name": "say.it", "inputSchema": {}}]}),
        // As one does that has started again, and forgotten its client.
        Some("ping") => {
            return (
                400,
                json!({"jsonrpc": "2.0", "error": {"code": -32000, "message": "no such session"}})
                    .to_string(),
            );
        }
        Some("tools/call") => {
            json!({"content": [], "structuredContent": request["params"]["arguments"]})
        }
        _ => return (202, String::new()),
    };
    (200, json!({"jsonrpc": "2.0", "id": request["id"], "result": result}).to_string())
}
