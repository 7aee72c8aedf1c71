//! What crab parses itself, behind functions that take any bytes. `tests/fuzz` drives them by
//! coverage, and the test below by seeded mutation. Each panics if a rule of its parser is broken.

use std::sync::{Arc, LazyLock};

use bstr::ByteSlice;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tempfile::TempDir;
use terminput::Event;

use crate::change::{FileReview, Review, Text};
use crate::config::{Config, Home, Peer, Permission, UserFile, Wire};
use crate::foreign::transcripts::{self, ForeignLog};
use crate::gate::{Access, Gate};
use crate::log::{self, Replay, request};
use crate::message::{Message, ToolCall, Usage, tool_calls};
use crate::pricing::{CallToBill, Table};
use crate::project::Project;
use crate::protocol::{Answer, Control, Op, Request};
use crate::provider::{Accumulator, LineFilter, Profile};
use crate::remote::wire::{FromHost, Greeting, Hello};
use crate::sys::BYTE_ORDER_MARK;
use crate::tools::{Context, Plan, Registry};
use crate::tui::{Decoder, Key};

static SCRATCH: LazyLock<(TempDir, Project)> = LazyLock::new(|| {
    let scratch = tempfile::tempdir().unwrap();
    let project = Project::scratch(scratch.path());
    (scratch, project)
});
static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    Config::from_text(
        "[permissions]\nallow = ['bash(cargo * x*)', 'edit(a/**)']\n\
         deny = ['bash(rm)', 'read(*.env)']",
    )
    .unwrap()
});

/// However the bytes are split, the same reply comes of them, and a failed one has no call to run.
pub fn stream(bytes: &[u8]) {
    let lines = |size: usize| {
        let mut filter = LineFilter::default();
        let passed: Result<String, _> =
            bytes.chunks(size).map(|chunk| filter.push(chunk)).collect();
        Some(passed.ok()? + &filter.finish().ok()?)
    };
    let whole = lines(usize::MAX);
    assert_eq!(whole, lines(3));
    for wire in [Wire::Chat, Wire::Anthropic, Wire::Responses] {
        let mut reply = Accumulator::new(wire);
        for data in
            whole.iter().flat_map(|text| text.lines()).filter_map(|line| line.strip_prefix("data:"))
        {
            reply.read(data);
        }
        let reply = reply.finish();
        assert!(reply.ending.is_ok() || tool_calls(&reply.blocks).next().is_none());
    }
}

/// Every result answers a call, and forgetting what was compacted changes no request.
pub fn log(bytes: &[u8]) {
    let file = tempfile::NamedTempFile::new_in(SCRATCH.0.path()).unwrap();
    std::fs::write(&file, bytes).unwrap();
    let Ok(contents) = log::read(file.path()) else { return };
    let whole = Replay::of(&contents.records);
    let (forgetful, _) = Replay::load(file.path()).unwrap();
    let mut open_calls = 0;
    for message in whole.history.messages() {
        open_calls = match message {
            Message::ToolResult(_) => usize::checked_sub(open_calls, 1).unwrap(),
            _ if open_calls > 0 => panic!("a call has no result"),
            Message::Assistant(reply) => tool_calls(&reply.blocks).count(),
            Message::User(_) => 0,
        };
    }
    for model in ["deepseek/m", "anthropic/m", "openai/m"] {
        let shape = Profile::of(&model.parse().unwrap(), &CONFIG).unwrap().shape(None, "s");
        let [whole, forgetful] = [&whole, &forgetful]
            .map(|state| request::body(state, &shape, None, &SCRATCH.1.attachments()));
        assert_eq!(whole, forgetful);
    }
}

/// No table makes a call cost less than nothing.
pub fn prices(bytes: &[u8]) {
    let Ok((table, _)) =
        Table::over_built_in(Some(&UserFile::embedded("pricing.toml", &bytes.to_str_lossy())))
    else {
        return;
    };
    for (hours, tokens) in [(0, 0), (7, 300_000), (50, u64::MAX)] {
        let usage = Usage {
            searches: None,
            prompt: Some(tokens),
            completion: Some(tokens),
            cache_read: Some(tokens / 2),
            cache_write: Some(tokens / 4),
            cache_write_long: None,
        };
        let sent_at = chrono::DateTime::from_timestamp(1_800_000_000 + hours * 3_600, 0).unwrap();
        let bill = table.bill(&CallToBill {
            asked: &"p/m".parse().unwrap(),
            served: None,
            sent_at,
            usage,
            modes: &[],
            provider_cost: None,
        });
        assert!(bill.cost_usd.is_none_or(|cost| cost >= 0.into()));
        bill.explain(&usage);
    }
}

/// The first line is a rule, and the rest a shell line.
pub fn shell(bytes: &[u8]) {
    let text = bytes.to_str_lossy();
    let (rule, line) = text.split_once('\n').unwrap_or(("", &text));
    let mut gate = Gate::new(&CONFIG, &Home::at(SCRATCH.0.path().join("home")), &SCRATCH.1);
    let template = gate.rules[0].clone();
    gate.rules.extend(rule.parse().map(|rule| Permission { rule, ..template }));
    gate.judge(Access::Command(line));
}

/// The file, the old text and the new, parted by NULs. A review writes all of an edit, or none.
pub fn edit(bytes: &[u8]) {
    let [file, old, new] = bytes.splitn_str(3, "\0").collect::<Vec<_>>()[..] else { return };
    let arguments = json!({
        "path": "f",
        "old_string": old.to_str_lossy(),
        "new_string": new.to_str_lossy(),
        "replace_all": new.len() % 2 == 0,
    });
    let call =
        ToolCall { name: "edit".into(), arguments: arguments.to_string(), ..ToolCall::default() };
    let context = Context::plain(&SCRATCH.1);
    let Ok(Plan::Edit(tool)) = Registry::default().plan(&call, &context) else {
        panic!("it is a valid call")
    };
    let at = SCRATCH.1.locate("f");
    let Ok(edited) = tool.rewrite(&at, Some(file), &Default::default()) else { return };
    for (is_accepted, expected) in [(true, &edited[..]), (false, file)] {
        let mut review =
            FileReview::new(at.clone(), Some(Text::new(file)), Some(Text::new(&edited[..])));
        for hunk in &mut review.hunks {
            hunk.accepted = Some(is_accepted);
        }
        assert_eq!(review.outcome().map(|text: Arc<Text>| text.bytes.clone()).unwrap(), expected);
    }
}

/// The file and the patch, parted by a NUL. The patch is also read as a shell line. A line that no
/// part removes stays, in its order.
pub fn patch(bytes: &[u8]) {
    let Some((file, text)) = bytes.split_once_str("\0") else { return };
    let text = text.to_str_lossy();
    let context = Context::plain(&SCRATCH.1);
    let registry = Registry::default();
    for (name, field) in [("apply_patch", "input"), ("bash", "command")] {
        let arguments = json!({field: text}).to_string();
        let call = ToolCall { name: name.into(), arguments, ..ToolCall::default() };
        let planned =
            registry.translate(&call, &context).and_then(|it| registry.plan(&it, &context));
        let Ok(Plan::Parts(parts)) = planned else { continue };
        for part in parts.iter().filter(|part| part.seen_as.name == "edit") {
            let at = SCRATCH.1.locate("f");
            let Ok(patched) = part.edit.rewrite(&at, Some(file), &Default::default()) else {
                continue;
            };
            let old = file.strip_prefix(BYTE_ORDER_MARK).unwrap_or(file);
            let mut rest = &patched[..];
            for line in old.lines().map(<[u8]>::trim_ascii_end) {
                if !text.as_bytes().contains_str(line) {
                    rest = rest.split_once_str(line).unwrap().1;
                }
            }
        }
    }
}

/// Each line is read as every message of a host's socket. One that is read is written back the
/// same, and decisions that fit a review can be carried out.
pub fn socket(bytes: &[u8]) {
    fn read<T: Serialize + DeserializeOwned>(line: &[u8]) -> Option<T> {
        let message: T = serde_json::from_slice(line).ok()?;
        let written = serde_json::to_value(&message).unwrap();
        let again: T = serde_json::from_str(&written.to_string()).unwrap();
        assert_eq!(serde_json::to_value(again).unwrap(), written);
        Some(message)
    }
    let [before, after] = ["1\n2\n3\n4\n", "one\n2\n3\nfour\n"].map(|it| Some(Text::new(it)));
    let review = Review::of([FileReview::new(SCRATCH.1.locate("f"), before, after)]);
    for line in bytes.lines() {
        read::<Hello>(line);
        read::<Greeting>(line);
        read::<FromHost>(line);
        if let Some(Request { op: Op::Control(Control::Answer { answer, .. }), .. }) = read(line)
            && let Answer::Reviewed(marks) = answer
            && let Ok(marked) = marks.put_on(review.clone())
        {
            marked.files[0].outcome();
        }
    }
}

/// Whatever another agent's log holds, it can be read.
pub fn transcript(bytes: &[u8]) {
    let file = tempfile::NamedTempFile::new_in(SCRATCH.0.path()).unwrap();
    std::fs::write(&file, bytes).unwrap();
    let path = file.path().to_path_buf();
    let transcript =
        ForeignLog { more: vec![(path.clone(), u64::MAX)], path, ..ForeignLog::default() };
    for peer in Peer::ALL {
        transcripts::reader(peer)
            .read(&transcript, &mut |_, _| {}, &mut Default::default())
            .unwrap();
    }
}

/// Whatever the terminal has sent, keys are read again after it.
pub fn keys(bytes: &[u8]) {
    let mut decoder = Decoder::default();
    decoder.take(&[bytes, b"\x07\x1b[201~", &[b'z'; 300]].concat());
    let name = |event| match event {
        Event::Key(key) => Some(Key::from(key).to_string()),
        _ => None,
    };
    let names: Vec<_> = decoder.events.into_iter().map(name).collect();
    assert_eq!(names.last(), Some(&Some("z".into())));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::{Config as Runs, RngSeed};

    use super::*;

    /// Copies pieces of each seed over other pieces of it.
    fn mutate(name: &str, target: fn(&[u8])) {
        let folder = format!("{}/tests/fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR"));
        for seed in std::fs::read_dir(folder)
            .unwrap()
            .map(|file| std::fs::read(file.unwrap().path()).unwrap())
        {
            target(&seed);
            let runs = Runs {
                cases: 40,
                rng_seed: RngSeed::Fixed(1),
                failure_persistence: None,
                ..Runs::default()
            };
            let change = (any::<[Index; 2]>(), 0..9_usize, 0..9_usize);
            proptest!(runs, |(changes in prop::collection::vec(change, 1..4))| {
                let mut bytes = seed.clone();
                for ([from, to], copied, dropped) in changes {
                    let to = to.index(bytes.len() + 1);
                    let copy = seed[from.index(seed.len())..].iter().take(copied).copied();
                    bytes.splice(to..bytes.len().min(to + dropped), copy);
                }
                target(&bytes);
            });
        }
    }

    #[test]
    fn every_parser_keeps_its_rules_on_mangled_input() {
        mutate("stream", stream);
        mutate("log", log);
        mutate("prices", prices);
        mutate("shell", shell);
        mutate("edit", edit);
        mutate("patch", patch);
        mutate("socket", socket);
        mutate("transcript", transcript);
        mutate("keys", keys);
    }
}
