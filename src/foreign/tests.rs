use super::hook_dialect;
use super::*;
use crate::config::RuleEffect::{Allow, Deny};

#[test]
fn a_rule_covers_what_it_does_in_claude_code() {
    let project = Anchor::default();
    let home = Anchor { of_file: "/u/.claude".into(), ..Anchor::default() };
    let subfolder = Anchor { of_file: "web".into(), in_project: "web".into() };
    for (written, effect, anchor, expected) in [
        ("Bash(git push:*)", Deny, &project, Ok("bash(git push:*)")),
        ("Bash(ls*)", Allow, &project, Ok("bash(ls* *)")),
        ("Bash(*)", Allow, &project, Ok("bash")),
        ("Read(./.env)", Deny, &project, Ok("read(.env)")),
        ("Read(//etc/**)", Allow, &project, Ok("read(/etc/**)")),
        ("Edit(/src/**)", Allow, &project, Ok("edit(./src/**)")),
        ("Edit(/src/**)", Allow, &subfolder, Ok("edit(web/src/**)")),
        ("Edit(src/**)", Allow, &subfolder, Ok("edit(web/src/**)")),
        ("Edit(/x)", Allow, &home, Ok("edit(/u/.claude/x)")),
        ("Read(/x)", Deny, &home, Ok("read(/x, /u/.claude/x)")),
        ("Write(*.lock)", Deny, &project, Ok("write(*.lock)")),
        ("Task(reviewer)", Deny, &project, Ok("agent(reviewer)")),
        ("mcp__wiki__*", Allow, &project, Ok("mcp__wiki__*")),
        ("Write(*.md)", Allow, &project, Err("Claude Code ignores it too; write Edit(…)")),
        ("WebSearch", Deny, &project, Ok("web_search")),
        ("TodoWrite", Deny, &project, Err("crab has no such tool")),
        ("Read(.env", Deny, &project, Err("it has no closing bracket")),
    ] {
        let translated = rule(written, effect, anchor).map(|rule| rule.to_string());
        assert_eq!(translated.as_deref().map_err(String::as_str), expected, "{written}");
    }
}

#[test]
fn a_matcher_is_a_list_of_exact_names_or_a_pattern() {
    for (matcher, name, expected) in [
        ("Edit|Write", "Write", true),
        ("Edit, Write", "Write", true),
        ("Edit", "MultiEdit", false),
        ("edit", "Edit", false),
        ("*", "Bash", true),
        (r"mcp__\w+__write.*", "mcp__wiki__write_page", true),
        ("^(Read|Grep)$", "Bash", false),
    ] {
        assert_eq!(
            hook_dialect::Matcher::new(matcher).unwrap().matches(name),
            expected,
            "{matcher}"
        );
    }
}
