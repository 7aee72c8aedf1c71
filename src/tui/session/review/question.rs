//! A question in words, with the keys that answer it.

use crate::config::RuleSource;
use crate::protocol::{Answer, Ask, Control, Form, Remembering};
use crate::text::first_few;
use crate::tui::effect::Effect;
use crate::tui::input::{Action, Keymap, Scope};
use crate::tui::look::Role;
use crate::tui::overlay::Overlay;
use crate::tui::terminal::external;
use crate::tui::widgets::{Paragraph, Scrollback};

#[derive(Default)]
pub struct QuestionView {
    pub text: Scrollback,
}

impl QuestionView {
    pub fn new(ask: &Ask, keymap: &Keymap) -> Self {
        let heading = Paragraph::new(Role::Heading, &ask.heading);
        let body = Paragraph::new(Role::Text, &ask.text).after_gap();
        let mut text = Scrollback::from_top(vec![heading, body]);
        if let Form::Choice { choices } = &ask.form {
            for choice in choices {
                text.push(Paragraph::new(Role::Text, choice).led_by(Role::Muted, "  • "));
            }
        }
        let with_key = |(action, meaning)| Some((keymap.key(Scope::Question, action)?, meaning));
        for (at, (key, meaning)) in answers(&ask.form).into_iter().filter_map(with_key).enumerate()
        {
            let mut answer =
                Paragraph::new(Role::Muted, meaning).led_by(Role::Key, format!("{key}  "));
            answer.has_gap_above = at == 0;
            text.push(answer);
        }
        Self { text }
    }

    pub fn act(
        &mut self,
        action: Action,
        question: u64,
        Ask { heading, text, form }: &Ask,
    ) -> Effect {
        let answer = |answer| Effect::request(Control::Answer { question, answer });
        match (action, form) {
            (Action::Accept, Form::Input { choices }) => {
                Overlay::input(question, heading, choices).with_lead(text.clone()).into()
            }
            (Action::Accept, Form::Choice { choices }) if !choices.is_empty() => {
                Overlay::choice(question, heading, text, choices).into()
            }
            (Action::Accept | Action::RefuseWithReason, Form::Choice { .. }) => {
                Overlay::input(question, heading, &[]).with_lead(text.clone()).into()
            }
            (Action::Accept, _) => answer(Answer::Yes),
            (Action::Reject, _) => answer(Answer::No { reason: String::new() }),
            (Action::RefuseWithReason, Form::Draft) => {
                Overlay::revision(question, "Change the text", text).into()
            }
            (Action::RefuseWithReason, Form::Permission(_)) => Overlay::reason(question).into(),
            (Action::Edit, Form::Draft) => edit_draft(question, text.clone()),
            (Action::Edit, Form::Permission(Remembering { rule_to_edit: Some(rule), .. })) => {
                Overlay::revision(question, "Run it, and for this session allow", rule).into()
            }
            (Action::AllowForSession, Form::Permission(ways)) if ways.is_possible => {
                answer(Answer::Remember(RuleSource::Session))
            }
            (Action::AllowAlways, Form::Permission(ways)) if !ways.rules.is_empty() => {
                answer(Answer::Remember(RuleSource::Saved))
            }
            _ => {
                self.text.act(action);
                Effect::None
            }
        }
    }
}

fn edit_draft(question: u64, text: String) -> Effect {
    Effect::lend_terminal(move || {
        match external::edit("COMMIT_EDITMSG".as_ref(), text.as_bytes(), None) {
            Ok(bytes) => {
                let edited =
                    encoding_rs::UTF_8.decode_with_bom_removal(&bytes).0.replace("\r\n", "\n");
                Effect::request(Control::Answer { question, answer: Answer::Text(edited) })
            }
            Err(error) => Effect::flash_error(error),
        }
    })
}

fn answers(form: &Form) -> Vec<(Action, String)> {
    match form {
        Form::Permission(ways) => permission_answers(ways),
        Form::GoOn => Vec::new(),
        Form::Offer => vec![(Action::Accept, "Yes".into()), (Action::Reject, "No".into())],
        Form::Draft => vec![
            (Action::Accept, "Commit".into()),
            (Action::RefuseWithReason, "Change it here".into()),
            (Action::Edit, "Open it in your editor".into()),
            (Action::Reject, "Cancel".into()),
        ],
        Form::Choice { choices } if !choices.is_empty() => vec![
            (Action::Accept, "Choose".into()),
            (Action::RefuseWithReason, "Answer in your own words".into()),
            (Action::Reject, "Leave it to the model".into()),
        ],
        Form::Choice { .. } => {
            vec![
                (Action::Accept, "Answer".into()),
                (Action::Reject, "Leave it to the model".into()),
            ]
        }
        Form::Input { choices } => {
            let accept = match choices.len() {
                0 => "Answer".into(),
                _ => format!("Choose: {}", first_few(choices, 5)),
            };
            vec![(Action::Accept, accept), (Action::Reject, "Decline".into())]
        }
    }
}

/// Each answer says just what it would allow.
fn permission_answers(ways: &Remembering) -> Vec<(Action, String)> {
    let Remembering { rules, is_possible, rule_to_edit } = ways;
    let written = rules.join(", ");
    let mut answers = vec![(Action::Accept, "Yes, this once".into())];
    if !rules.is_empty() {
        answers
            .push((Action::AllowForSession, format!("Yes, and for this session allow {written}")));
        answers.push((
            Action::AllowAlways,
            format!("Yes, and in this project always allow {written}"),
        ));
    } else if *is_possible {
        answers.push((
            Action::AllowForSession,
            "Yes, and for this session allow exactly this line".into(),
        ));
    }
    if rule_to_edit.is_some() {
        answers.push((Action::Edit, "Yes, with a rule that you edit first".into()));
    }
    answers.extend([
        (Action::Reject, "No".into()),
        (Action::RefuseWithReason, "No, and tell the model why".into()),
    ]);
    answers
}
