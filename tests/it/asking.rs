//! The model's questions.

use serde_json::json;

use crate::rig::{DOWN, Project, Reply, WIRES, assert_has};

#[test]
fn a_question_is_answered_by_a_choice_or_in_words_or_left_to_the_model() {
    let options = json!([{"label": "SQLite", "description": "one file"}, {"label": "Postgres"}]);
    let questions =
        json!([{"question": "Which store?", "options": options}, {"question": "Its name?"}]);
    for wire in WIRES {
        let project = Project::on(
            wire,
            [
                Reply::call("AskUserQuestion", json!({"questions": questions})),
                Reply::call("ask", json!({"question": "Which colour?", "choices": ["red"]})),
            ],
        );
        let terminal = project.workbench(&["go"]);
        terminal.wait_for("• SQLite: one file");
        terminal.wait_for_review();
        terminal.answer("y", "Something else");
        terminal.enter(DOWN);
        terminal.wait_for("Its name?");
        terminal.wait_for_review();
        terminal.answer("y", "┏ The model asks");
        terminal.enter("shop");
        terminal.wait_for("• red");
        terminal.wait_for_review();
        terminal.answer("n", "Done.");
        let answers = "Which store?\nThe user answers: Postgres\nIts name?\nThe user answers: shop";
        assert_eq!(project.server.request(1).last(), answers);
        assert_has(project.server.request(2).last(), "The user gave no answer");
    }
}

#[test]
fn what_is_typed_at_a_list_of_choices_is_the_answer_and_picks_none_of_them() {
    let question = json!({"question": "Well?", "choices": ["Drop it now", "Keep it"]});
    let project = Project::playing([Reply::call("ask", question)]);
    let terminal = project.workbench(&["go"]);
    terminal.answer("y", "Something else");
    terminal.enter("no");
    assert_has(project.server.request(1).last(), "The user answers: no");
}

#[test]
fn with_nobody_there_the_tool_is_absent_and_the_model_is_told() {
    let project = Project::playing([Reply::call("ask", json!({"question": "Well?"}))]);
    project.ok(&["run", "go"]);
    let first = project.server.request(0);
    assert!(!first.body["tools"].to_string().contains("\"ask\""));
    assert_has(first.last(), "Nobody can answer you");
    assert_has(project.server.request(1).last(), "nobody is there to answer");
}
