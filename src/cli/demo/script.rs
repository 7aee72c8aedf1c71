//! The tour's lines. It answers on the Chat wire, and reacts to what the tools really did.

use serde_json::{Value, json};

pub const PROMPT: &str = "The checkout test fails. Find out why and fix it.";

pub const FILES: [(&str, &str); 2] = [
    (
        "checkout.sh",
        r#"# Prices are in cents.

# total PRICE QUANTITY DISCOUNT_PERCENT
total() {
  local price=$1 quantity=$2 discount=$3
  local subtotal=$((price * quantity))
  echo $((subtotal - discount))
}
"#,
    ),
    (
        "test.sh",
        r#". ./checkout.sh

got=$(total 500 4 10)
if [ "$got" -ne 1800 ]; then
  echo "FAIL: 4 at 500 with 10% off should be 1800, not $got"
  exit 1
fi
echo "ok"
"#,
    ),
];

const FAREWELL: &str = "Each row of the trace pane is one model call. After the first, most of the \
    prompt is read from the cache (cr), which is why the later calls cost less. Tab moves between \
    panes, Enter on a trace row shows its arithmetic, /undo takes the edit back, and /help lists the keys.\n\n\
    Now put a second agent to work: send `/task Write a README`. It gets a git work tree of its own, and \
    you stay here. F3 goes to whatever waits for you.\n\n\
    Landing its work is the end of the tour. Ctrl+D leaves at any time, and this project is thrown away.";

pub fn reply(body: &str) -> Vec<String> {
    let request: Value = serde_json::from_str(body).unwrap_or_default();
    let messages = request["messages"].as_array().map_or(&[][..], Vec::as_slice);
    let (text, calls) = next_step(messages);
    let frame = |delta: Value| json!({"model": "scripted", "choices": [{"delta": delta}]});
    let words = text.split_inclusive(' ').map(|word| frame(json!({"content": word})));
    let calls = calls.into_iter().enumerate().map(|(index, (name, arguments))| {
        let function = json!({"name": name, "arguments": arguments.to_string()});
        frame(json!({"tool_calls": [{"index": index, "id": format!("call_{}_{index}", messages.len()), "function": function}]}))
    });
    let frames = words.chain(calls).chain([json!({"usage": usage(&request, messages, &text)})]);
    frames.map(|frame| frame.to_string()).chain(["[DONE]".into()]).collect()
}

fn next_step(messages: &[Value]) -> (String, Vec<(&'static str, Value)>) {
    let last = messages.last().unwrap_or(&Value::Null);
    let result = last["content"].as_str().unwrap_or_default();
    let last_reply = messages.iter().rfind(|message| message["role"] == "assistant");
    let last_tool = last_reply
        .filter(|_| last["role"] == "tool")
        .and_then(|reply| reply["tool_calls"][0]["function"]["name"].as_str());
    let closing = |remark: &str| (format!("{remark}\n\n{FAREWELL}"), Vec::new());
    // A task's session has no history, and its first prompt is the user's own.
    let is_task = !messages
        .iter()
        .any(|message| message["content"].as_str().is_some_and(|it| it.ends_with(PROMPT)));
    match last_tool {
        None if is_task && last_reply.is_none() => (
            "I work in a copy of your tree, so nothing that I write reaches yours until you land it. I am \
             still a script, and can only write this README."
                .into(),
            vec![("write", json!({"path": "README.md", "content": "# Shop\n\nRun `bash test.sh` to test the checkout.\n"}))],
        ),
        Some(_) if is_task => (
            "I am done. `/land` shows my whole change against your tree, and writes what you accept there. \
             `/drop` then clears my work tree away."
                .into(),
            Vec::new(),
        ),
        None if last_reply.is_none() => (
            "This is a scripted tour: no model is called and nothing is billed, but the tools, the review \
             and the ledger are real. I'll start by reading the code and its test."
                .into(),
            FILES.map(|(path, _)| ("read", json!({"path": path}))).into(),
        ),
        Some("read") => (
            "The discount is a percentage, but `total` subtracts it as cents. The fix is in the review pane, \
             and nothing is written until you accept it: y accepts, n rejects."
                .into(),
            vec![("edit", json!({"path": "checkout.sh", "old_string": "subtotal - discount", "new_string": "subtotal - subtotal * discount / 100"}))],
        ),
        Some("edit") => (
            format!(
                "{} Commands ask before they run: y runs the test, n refuses.",
                if result.starts_with("Changed") { "The file is written." } else { "The file stays as it was." }
            ),
            vec![("bash", json!({"command": "bash test.sh"}))],
        ),
        Some(_) if result == "ok" => closing("The test passes."),
        Some(_) if result.starts_with("FAIL") => closing("Without the fix the test still fails."),
        Some(_) => closing("The test was not run."),
        None => closing("I am only a script, so I can't answer that. Run `crab` to connect a real model."),
    }
}

/// Made-up counts that behave like a provider's: what the last request held is read from cache.
fn usage(request: &Value, messages: &[Value], text: &str) -> Value {
    let tokens = |messages: &[Value]| {
        (request["tools"].to_string().len() + json!(messages).to_string().len()) / 4
    };
    let cached = messages
        .iter()
        .rposition(|message| message["role"] == "assistant")
        .map_or(0, |at| tokens(&messages[..at]));
    json!({
        "prompt_tokens": tokens(messages),
        "completion_tokens": text.len() / 4,
        "prompt_tokens_details": {"cached_tokens": cached, "cache_write_tokens": tokens(messages) - cached},
    })
}
