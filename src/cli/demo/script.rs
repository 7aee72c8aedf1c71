//! The tour's lines. It answers on the Chat wire, and reacts to what the tools really did.

use serde_json::{Value, json};

pub const PROMPT: &str = "The checkout test fails. Find out why and fix it.";

pub const FILES: [(&str, &str); 3] = [
    (
        "checkout.sh",
        r#"# Prices are in cents.

# receipt TOTAL
receipt() {
  echo "Thank you for shopping with us."
  printf 'Total: %d.%02d\n' $(($1 / 100)) $(($1 % 100))
  echo "Keep this receipt."
}

# total PRICE QUANTITY DISCOUNT_PERCENT
total() {
  local price=$1 quantity=$2 discount=$3
  local subtotal=$((price * quantity))
  echo $((subtotal - discount))
}

# shipping TOTAL
shipping() {
  local total=$1
  local free_from=5000
  local flat_rate=499
  if [ "$total" -gt "$free_from" ]; then
    echo 0
  else
    echo "$flat_rate"
  fi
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
if [ "$(shipping 5000)" -ne 0 ]; then
  echo "FAIL: shipping should be free from 5000"
  exit 1
fi
echo "ok"
"#,
    ),
    ("notes.txt", "Ask the printer about gift cards.\n"),
];

const EDITS: [[&str; 2]; 3] = [
    ["subtotal - discount", "subtotal - subtotal * discount / 100"],
    ["-gt", "-ge"],
    ["Thank you for shopping with us.", "Thanks for shopping with us!!"],
];
const ABOUT_CHECKS: &str = "\n\nFirst press r, to run the project's checks on my change. \
     Then refuse the receipt's hunk, and press r again.";
const AFTER_THE_COMMAND: &str = "Its row says what it did to your files. \
     `/undo` puts the reversal of this whole turn up for review, commands included: \
     y takes a hunk back, and n keeps it.\n\nThe trace (Alt+3, \
     and Esc to come back) has a row for each model call. \
     Most of each prompt is read from the cache, so it costs less. To see a miss, \
     send `/effort high`, and then any words.";
const AFTER_THE_MISS: &str = "The trace (Alt+3) shows that this call missed the cache, why, \
     and what that cost. Enter on a row shows its arithmetic.\n\n\
     Now put a second agent to work: send `/task Write a README`. \
     It gets a git work tree of its own, and you stay here. F3 goes to it once it is done.\n\
     \nLanding its work is the end of the tour. Ctrl+D leaves at any time, \
     and this project is thrown away.";
const ONLY_A_SCRIPT: &str = "I am only a script, so I can't answer that. Try `/effort high`, \
     `/task Write a README` or `/commit Fix the checkout`, \
     or run `crab` to connect a real model.";

pub fn reply(body: &str) -> Vec<String> {
    let request: Value = serde_json::from_str(body).unwrap_or_default();
    let messages = request["messages"].as_array().map_or(&[][..], Vec::as_slice);
    let has_missed = messages.iter().any(|message| message["content"] == AFTER_THE_MISS);
    let is_miss = request["reasoning_effort"].is_string() && !has_missed;
    let (text, calls) = next_step(messages, is_miss);
    let frame = |delta: Value| json!({"model": "scripted", "choices": [{"delta": delta}]});
    let words = text.split_inclusive(' ').map(|word| frame(json!({"content": word})));
    let calls = calls.into_iter().enumerate().map(|(index, (name, arguments))| {
        let function = json!({"name": name, "arguments": arguments.to_string()});
        frame(json!({
            "tool_calls": [
                {
                    "index": index,
                    "id": format!("call_{}_{index}", messages.len()),
                    "function": function,
                },
            ],
        }))
    });
    let frames =
        words.chain(calls).chain([json!({"usage": usage(&request, messages, &text, is_miss)})]);
    frames.map(|frame| frame.to_string()).chain(["[DONE]".into()]).collect()
}

fn next_step(messages: &[Value], is_miss: bool) -> (String, Vec<(&'static str, Value)>) {
    let last = messages.last().unwrap_or(&Value::Null);
    let result = last["content"].as_str().unwrap_or_default();
    let last_reply = messages.iter().rfind(|message| message["role"] == "assistant");
    let last_call = last_reply
        .filter(|_| last["role"] == "tool")
        .map(|reply| &reply["tool_calls"][0]["function"]);
    let last_tool = last_call.and_then(|call| call["name"].as_str());
    let was_the_test = last_call
        .and_then(|call| call["arguments"].as_str())
        .is_some_and(|it| it.contains("test.sh"));
    let is_confined = messages.iter().any(|it| it["content"].to_string().contains("in a sandbox"));
    let tidy_up = |remark: &str| {
        let text = format!("{remark} Now I'll be careless, and delete a file of yours. Press y.");
        (text, vec![("bash", json!({"command": "rm notes.txt"}))])
    };
    // A task's session has no history, and its first prompt is the user's own.
    let is_task = !messages
        .iter()
        .any(|message| message["content"].as_str().is_some_and(|it| it.ends_with(PROMPT)));
    match last_tool {
        None if result.contains("Write the commit message") => {
            ("Fix the checkout".into(), Vec::new())
        }
        None if is_task && last_reply.is_none() => (
            "I work in a copy of your tree, so nothing that I write reaches yours until you \
             land it. I am still a script, and can only write this README."
                .into(),
            vec![(
                "write",
                json!({
                    "path": "README.md",
                    "content": "# Shop\n\nRun `bash test.sh` to test the checkout.\n",
                }),
            )],
        ),
        Some(_) if is_task => (
            "Add a README\n\nF3 or `/land` shows my whole change against your tree. \
             A lands it, and C lands it as a commit."
                .into(),
            Vec::new(),
        ),
        None if last_reply.is_none() => (
            "This is a scripted tour: no model is called and nothing is billed, but the tools, \
             the review and the ledger are real. I'll start by reading the code and its test."
                .into(),
            ["checkout.sh", "test.sh"].map(|path| ("read", json!({"path": path}))).into(),
        ),
        Some("read") => (
            format!(
                "The discount is a percentage, and shipping is free at 5000 too. \
                 I also reworded the receipt, which you never asked for. \
                 Nothing is written until you have decided: y accepts a hunk, c comments on it, \
                 and n refuses it.{}",
                if is_confined { ABOUT_CHECKS } else { "" }
            ),
            EDITS
                .map(|[old, new]| {
                    ("edit", json!({"path": "checkout.sh", "old_string": old, "new_string": new}))
                })
                .into(),
        ),
        Some("edit") => {
            let comment = result
                .lines()
                .rfind(|line| line.starts_with("Comment at"))
                .and_then(|it| it.rsplit_once(": "));
            let heard = comment
                .map(|(_, words)| format!(", and your comment: “{words}”"))
                .unwrap_or_default();
            let about_commands = if is_confined {
                "Commands run in a sandbox, so only what they change needs your word."
            } else {
                "Commands ask before they run: y runs the test, n refuses."
            };
            let text = format!("I am told what you decided{heard}. {about_commands}");
            (text, vec![("bash", json!({"command": "bash test.sh"}))])
        }
        Some(_) if !was_the_test => (AFTER_THE_COMMAND.into(), Vec::new()),
        Some(_) if result == "ok" => tidy_up("The test passes."),
        Some(_) if result.starts_with("FAIL") => tidy_up("The test still fails."),
        Some(_) => tidy_up("The test was not run."),
        None => (if is_miss { AFTER_THE_MISS } else { ONLY_A_SCRIPT }.into(), Vec::new()),
    }
}

/// Made-up counts that behave like a provider's: what the last request held is read from cache.
fn usage(request: &Value, messages: &[Value], text: &str, is_miss: bool) -> Value {
    let tokens = |messages: &[Value]| {
        (request["tools"].to_string().len() + json!(messages).to_string().len()) / 4
    };
    let cached = messages
        .iter()
        .rposition(|message| message["role"] == "assistant")
        .filter(|_| !is_miss)
        .map_or(0, |at| tokens(&messages[..at]));
    json!({
        "prompt_tokens": tokens(messages),
        "completion_tokens": text.len() / 4,
        "prompt_tokens_details": {
            "cached_tokens": cached,
            "cache_write_tokens": tokens(messages) - cached,
        },
    })
}
