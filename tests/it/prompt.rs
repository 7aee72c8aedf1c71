//! Writing a prompt: pastes, drafts, completion, shell lines, the queue and custom commands.

use std::fs;

use crate::rig::*;

#[test]
fn a_paste_and_the_newline_keys_build_one_prompt() {
    let project = Project::playing([]);
    let terminal = project.workbench(&[]);
    terminal.paste("one\rtwo\r\n");
    terminal.press("three\nfour\x1b\rfive\\");
    terminal.wait_for("five\\");
    terminal.press("\r");
    terminal.wait_until_gone("five\\");
    terminal.enter("six");
    assert!(project.server.request(0).last().ends_with("\n\none\ntwo\nthree\nfour\nfive\nsix"));
}

#[test]
fn a_prompt_that_cannot_be_logged_is_given_back() {
    let project = Project::playing([]);
    project.write_at_home(".crab/projects", "a file is in the way");
    let terminal = project.workbench(&["my words"]);
    terminal.wait_for("cannot write to");
    terminal.wait_for("› my words");
    assert!(project.server.requests().is_empty());
}

#[test]
fn a_prompt_can_come_from_the_history_and_the_users_editor() {
    let mut project =
        Project::playing([Reply::text("One."), Reply::text("Two."), Reply::text("Three.")]);
    project.variables.push(("VISUAL", r"printf ' again\r\nplease\r\n' >>".into()));
    let terminal = project.workbench(&["fix the parser"]);
    terminal.wait_for_answer("One.");
    terminal.enter("add tests");
    terminal.wait_for_answer("Two.");
    // Only a list of models takes a name that it does not have.
    terminal.press("\x12no/match\r");
    terminal.wait_for("› no/match");
    terminal.press("\x15parser\r");
    terminal.wait_until_gone("Earlier prompts");
    terminal.press("\x07");
    terminal.wait_for("please");
    terminal.press("\x17");
    terminal.wait_until_gone("please");
    terminal.press("\x1f");
    terminal.wait_for("please");
    terminal.press("\r");
    terminal.wait_for_answer("Three.");
    assert_eq!(project.server.request(2).last(), "fix the parser again\nplease");
}

#[test]
fn commands_are_completed_and_found_by_what_they_do() {
    let project = Project::playing([]);
    let terminal = project.workbench(&[]);
    terminal.press("/cos");
    terminal.wait_for("› /cos");
    terminal.press("\t");
    terminal.wait_for("› /cost");
    terminal.press("\x15\x1bxwithout asking");
    terminal.wait_for("▸ /mode ");
    terminal.press("\r");
    terminal.wait_for("┏ Mode");
}

#[test]
fn a_paste_that_is_not_bracketed_is_still_one_draft_and_survives_quitting() {
    let mut project = Project::playing([]);
    project.variables.push(("TEST_KEY", "sk-0123456789".into()));
    let mut terminal = project.workbench(&["earlier sk-0123456789"]);
    terminal.wait_for_answer("Done.");
    terminal.press("one\rtwo\r\r\tthree\r");
    terminal.wait_for("three");
    terminal.press("\x03\x03");
    assert_eq!(terminal.exit_status(), 0);
    assert_eq!(project.server.requests().len(), 1);

    let mut terminal = project.workbench(&[]);
    terminal.wait_for("three");
    terminal.press("\r");
    assert!(project.server.request(1).last().ends_with("\n\none\ntwo\n\n\tthree\n"));
    terminal.wait_for_answer("Done.");
    terminal.quit();

    let terminal = project.workbench(&[]);
    terminal.press("\x12earl\r");
    assert!(!terminal.wait_for("┃ › earlier [redacted key]").contains("┃   three"));
}

#[test]
fn a_paste_that_is_not_bracketed_arrives_whole_whatever_it_starts_with() {
    let project = Project::playing([]);
    let terminal = project.workbench(&[]);
    let long = "line\r".repeat(50) + "end";
    let pastes =
        ["\t\tdone()\r\t}\rend", "/tmp\r/usr\rend", "?what\rnext\rend", "a\r\nb\r\nend", &long];
    for (n, paste) in pastes.into_iter().enumerate() {
        terminal.press(paste);
        terminal.wait_for(if paste == long { "[paste 1: 51 lines" } else { "┃   end" });
        // A space first, or `/tmp` would be taken for a command.
        terminal.enter(&format!("{} ", "\x1b[D".repeat(20)));
        let expected = paste.replace("\r\n", "\n").replace('\r', "\n");
        assert!(project.server.request(n).last().ends_with(&expected), "{paste:?}");
        terminal.wait_for_answer("Done.");
        terminal.enter("/new");
        terminal.wait_until_gone("Done.");
    }
}

#[test]
fn a_paste_that_is_not_bracketed_answers_no_question() {
    for (reply, paste) in
        [(Reply::bash("touch a"), "always stop\rnow"), (Reply::write("a", "x"), "Yes, but no")]
    {
        let project = Project::playing([reply]);
        let terminal = project.workbench(&["go"]);
        terminal.answer(paste, &format!("› {}", &paste[..11]));
        terminal.wait_for("answer the waiting question");
        assert_eq!(project.read("a"), None);
    }
}

#[test]
fn typing_cannot_take_a_prompt_past_the_limit() {
    let project = Project::playing([]);
    let terminal = project.workbench(&[]);
    terminal.paste(&"x".repeat(4_000_000));
    terminal.enter("more");
    assert_has(terminal.wait_for("a prompt is limited to 4.0 MB"), "4.0 MB]more");
    assert!(project.server.requests().is_empty());
}

#[test]
fn a_paste_past_the_limit_is_refused_while_it_still_arrives() {
    let project = Project::playing([]);
    let terminal = project.workbench(&[]);
    terminal.press(&format!("kept\x1b[200~{}", "x\r".repeat(2_000_010)));
    terminal.wait_for("a prompt is limited to 4.0 MB");
    terminal.press("more\r\x1b[201~ too");
    terminal.wait_for("› kept too");
    assert!(project.server.requests().is_empty());
}

#[test]
fn a_paste_that_never_ends_does_not_keep_the_keyboard() {
    let project = Project::playing([]);
    let terminal = project.workbench(&[]);
    terminal.press("\x1b[200~cut off");
    terminal.wait_for("› cut off");
    terminal.enter(" here");
    assert!(project.server.request(0).last().ends_with("cut off here"));
}

#[test]
fn typing_leaves_the_screen_as_a_whole_redraw_would() {
    let project = Project::playing([Reply::text(&"A line.\n\n".repeat(60))]);
    let terminal = project.workbench(&["hi"]);
    terminal.wait_for_answer("A line.");
    terminal.wait_for("● hi");
    let screen =
        || terminal.screen().lines().map(|it| it.trim_end().to_string() + "\n").collect::<String>();
    // The list of commands grows, narrows and goes, and then the prompt gains a row.
    let mut typed = String::new();
    for keys in ["/", "c", "o", "zz", &" 日本".repeat(5), &" word".repeat(14), " finis"] {
        for key in keys.chars() {
            terminal.press(&key.to_string());
        }
        typed += keys;
        let last_word = typed.rsplit(' ').next().unwrap();
        terminal.wait_for(&if typed.len() < 9 { format!("› {typed}") } else { last_word.into() });
        let sent = terminal.output().len();
        let mut before = String::new();
        assert!(eventually(|| {
            before = screen();
            before.matches("word").count() == typed.matches("word").count()
                && before.matches('本').count() == typed.matches('本').count()
        }));
        terminal.press("\x0c");
        assert!(eventually(|| terminal.output()[sent..].contains("Conversation")));
        assert!(eventually(|| screen() == before), "{before}\n{}", screen());
    }
}

#[test]
fn a_large_paste_is_folded_and_sent_whole() {
    let project = Project::playing([]);
    let paste = format!("!{}", "touch made\n".repeat(40));
    let terminal = project.workbench(&[]);
    terminal.paste(&paste);
    terminal.wait_for("› [paste 1: 40 lines, 441 bytes]");
    terminal.enter("why?");
    assert!(project.server.request(0).last().ends_with(&format!("{paste}why?")));
    terminal.wait_for("▸ 29 lines more");
    terminal.wait_for("ready ·");
    terminal.enter(UP);
    assert!(project.server.request(1).last().ends_with("why?"));
}

#[test]
fn a_mentioned_file_is_completed_and_attached() {
    let project = Project::playing([]);
    fs::create_dir(project.root.join("src")).unwrap();
    project.write(".gitignore", "*.log");
    project.write("src/parser.log", "noise");
    project.write("src/the parser.rs", "fn parse() {}");
    fs::write(project.outside("secret"), "hidden").unwrap();
    let terminal = project.workbench(&[]);
    terminal.press("fix @spars");
    assert!(!terminal.wait_for("▸ @\"src/the parser.rs\"").contains("parser.log"));
    terminal.press("\t");
    terminal.wait_for("› fix @\"src/the parser.rs\"");
    terminal.enter("for @bob and @../secret");
    let sent = project.server.request(0).last();
    assert_has(&sent, "<file path=\"src/the parser.rs\">\n1\tfn parse() {}\n</file>\n\nfix @");
    assert!(!sent.contains("hidden"));
    assert_has(terminal.wait_for("+ src/the parser.rs"), "../secret is not attached");
    terminal.wait_for_answer("Done.");
    project.ok(&["audit"]);
}

#[test]
fn a_shell_line_runs_at_once_and_goes_with_the_next_prompt() {
    let project = Project::playing([]);
    let mut terminal = project.workbench(&[]);
    terminal.enter("!echo $((6 * 7)); exit 3");
    assert_has(terminal.wait_for("exit 3  exit status 3"), "│ 42");
    assert!(project.server.requests().is_empty());
    terminal.quit();
    project.ok(&["run", "--continue", "so?"]);
    assert_has(project.server.request(0).last(), "$ echo $((6 * 7)); exit 3\n42\n[exit status 3]");
    project.ok(&["audit"]);
}

#[test]
fn queued_text_reaches_the_model_at_its_next_step_unless_it_is_taken_back() {
    let wait =
        |name| Reply::bash(&format!("echo > at-{name}; until [ -e {name} ]; do sleep 0.02; done"));
    for wire in WIRES {
        let project = Project::on(wire, [wait("a").thinking("Hm."), wait("b"), wait("c")]);
        let terminal = project.workbench(&["--mode", "auto", "go"]);
        project.line_in("at-a");
        terminal.enter("use tabs");
        terminal.wait_for("queued: use tabs");
        project.write("a", "");
        assert_eq!(project.server.request(1).last(), "use tabs");

        project.line_in("at-b");
        terminal.enter("never mind");
        terminal.wait_for("queued: never mind");
        terminal.press(UP);
        terminal.wait_for("› never mind");
        project.write("b", "");
        assert!(!project.server.request(2).raw.contains("never mind"));

        terminal.enter("\x15!echo mine");
        terminal.wait_for("queued: !echo mine");
        project.write("c", "");
        assert_has(project.server.request(3).last(), "$ echo mine\nmine");
        terminal.wait_for_answer("Done.");
        project.server.assert_each_request_extends_the_last();
    }
}

#[test]
fn custom_commands_are_offered_and_take_arguments() {
    let project = Project::playing([]);
    let folder = project.home.join("commands");
    fs::create_dir(&folder).unwrap();
    fs::write(
        folder.join("fix-bug.md"),
        "\u{feff}---\r\ndescription: Fix: a bug\r\n---\r\n!Fix $1 ($ARGUMENTS)\r\n",
    )
    .unwrap();
    fs::write(folder.join("broken.md"), "---\nno end").unwrap();
    let terminal = project.workbench(&[]);
    terminal.press("/fix");
    terminal.wait_for("▸ /fix-bug  Fix: a bug");
    terminal.press("\t");
    terminal.wait_for("› /fix-bug");
    terminal.enter("12 now");
    assert!(project.server.request(0).last().ends_with("\n\n!Fix 12 (12 now)"));
    terminal.enter("/broken");
    terminal.wait_for("closing `---`");
    project.ok(&["run", "/fix-bug 7"]);
    assert!(project.server.request(1).last().ends_with("!Fix 7 (7)"));
}

#[test]
fn prose_that_is_given_back_with_a_shell_line_is_not_run() {
    let project = Project::playing([Reply::text("Slow answer").stalling()]);
    let terminal = project.workbench(&["go"]);
    terminal.wait_for("Slow");
    for line in ["!ls", "touch up the wording"] {
        terminal.enter(line);
        terminal.wait_for(&format!("queued: {line}"));
    }
    terminal.press(ESC);
    terminal.wait_for("ready ·");
    terminal.press("\r");
    assert_has(project.server.request(1).last(), "!ls\ntouch up");
    assert_eq!(project.read("wording"), None);
}
