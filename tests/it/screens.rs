//! Whole screens, from key presses, at four sizes. `INSTA_UPDATE=always` takes up a change.

use crate::rig::*;

const REPLY: &str = "## Done\n\n`send` now retries, as 日本語 docs ask:\n\n| status | wait |\n\
     |---|--:|\n| 429 | 2 s |\n\n```rust\nself.retry(reply)\n```";

fn walk_through(size: (u16, u16)) {
    let project = Project::playing([
        Reply::call("read", json!({"path": "client.rs"})).thinking("The back-off belongs in send."),
        Reply::text("One line changes.").and_edit(
            "client.rs",
            "reply.check()",
            "self.retry(reply)",
        ),
        Reply::text(REPLY).usage([1_400, 1_000, 0, 40]),
    ]);
    project.write(
        "client.rs",
        "fn send(&self) -> Reply {\n    let reply = self.post();\n    reply.check()\n}\n",
    );
    project.configure("model = 'chat/m'\n[language_servers.rust-analyzer]\ndisabled = true");
    let terminal = Terminal::open(&project, &[], size);
    let clock = regex::Regex::new(r"\d\d:\d\d").unwrap();
    let snapshot = format!("{}x{}", size.0, size.1);
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/snapshots");
    let stored = std::fs::read_to_string(format!("{folder}/it__screens__{snapshot}.snap"))
        .unwrap_or_default();
    let mut screens = Vec::new();
    let mut shoot = |name: &str, keys: &str, sign: &str| {
        terminal.press(keys);
        terminal.wait_for(sign);
        // Panes fill in the background, so a screen gets time to become the stored one.
        let mut shot = String::new();
        eventually(|| {
            let screen = clock.replace_all(&terminal.screen(), "hh:mm").into_owned();
            let rows: Vec<&str> = screen.lines().map(str::trim_end).collect();
            shot = format!("## {name}\n{}\n", rows.join("\n"));
            stored.contains(&shot)
        });
        screens.push(shot);
    };
    shoot("start", "", "$0");
    shoot("commands", "/co", "/co");
    shoot("review", "\x15Retry on 429.\r", "y accept");
    terminal.answer("y", "ready");
    shoot("reply", "", "ready");
    shoot("transcript", "\x14/fn send\r", "fn send");
    shoot("trace", "3", "┏ Trace");
    shoot("sessions", "1", "┏ Sessions");
    shoot("palette", ":", "Commands");
    shoot("help", &format!("{ESC}?"), "Help");
    insta::assert_snapshot!(snapshot, screens.join("\n"));
}

#[test]
fn wide() {
    walk_through((160, 48));
}

#[test]
fn usual() {
    walk_through((120, 36));
}

#[test]
fn standard() {
    walk_through((80, 24));
}

#[test]
fn tiny() {
    walk_through((40, 10));
}
