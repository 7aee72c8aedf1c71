use anyhow::{Context as _, Result, ensure};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::given::Given;
use super::{Action, Context, Inquiry, Means, Plan, Tool, arguments};
use crate::config::{ToolFacts, ToolKind};
use crate::gate::Access;
use crate::log::Outcome;
use crate::message::{ToolCall, ToolSpec};
use crate::output::Output;
use crate::protocol::Form;

const MOST_QUESTIONS: usize = 4;
const MOST_CHOICES: usize = 9;
const NO_ANSWER: &str = "The user gave no answer. Use your own judgement, and say what you chose.";

pub struct Ask;

#[derive(Deserialize)]
struct Question {
    question: String,
    #[serde(default)]
    choices: Vec<String>,
}

#[derive(Deserialize)]
struct Questions {
    #[serde(flatten)]
    first: Question,
    #[serde(default)]
    more: Vec<Question>,
}

impl Tool for Ask {
    fn facts(&self) -> ToolFacts {
        ToolFacts { name: "ask", kind: ToolKind::Other, subject: "question" }
    }

    fn spec(&self) -> ToolSpec {
        let description = "Ask the user something that only they can decide, and get the answer.";
        let parameters = [("question", "string"), ("choices?", "array")];
        let mut spec = arguments::spec(self.facts().name, description, &parameters);
        spec.parameters["properties"]["choices"]["items"] = json!({"type": "string"});
        spec
    }

    fn is_offered(&self, means: Means) -> bool {
        means.can_ask
    }

    fn unlisted(&self) -> &'static [(&'static str, &'static str)] {
        &[("more", "array")]
    }

    /// Other agents take a list of questions, whose choices have labels and descriptions.
    fn take_up(&self, given: &mut Given, _: &Context) -> Result<()> {
        given.rename(&["prompt", "text"], "question")?;
        given.rename(&["options"], "choices")?;
        given.pass_over(&["header", "multi_select"]);
        if let Some(Value::Array(choices)) = given.get("choices") {
            given.set("choices", as_texts(choices));
        }
        let Some(listed) = given.take("questions") else { return Ok(()) };
        let mut questions = Vec::new();
        for item in listed.as_array().context("`questions` must be a list")? {
            let mut text = item["question"].as_str().or(item.as_str()).unwrap_or("").to_string();
            if item["multiSelect"] == true || item["multiple"] == true {
                text += "\nTo choose several, answer in words.";
            }
            let choices = item["options"].as_array().or(item["choices"].as_array());
            let choices = as_texts(choices.map_or(&[], Vec::as_slice));
            questions.push(json!({"question": text, "choices": choices}));
        }
        let (first, more) = questions.split_first().context("`questions` is empty")?;
        given.add("question", first["question"].clone(), "questions")?;
        given.add("choices", first["choices"].clone(), "questions")?;
        given.set("more", more);
        Ok(())
    }

    fn plan(&self, call: &ToolCall, context: &Context) -> Result<Plan> {
        ensure!(
            context.means.can_ask,
            "nobody is there to answer; use your own judgement, and say what you chose"
        );
        let questions: Questions = arguments::parse(call)?;
        ensure!(questions.more.len() < MOST_QUESTIONS, "ask up to {MOST_QUESTIONS} at a time");
        for Question { question, choices } in questions.all() {
            ensure!(!question.trim().is_empty(), "the question is empty");
            ensure!(choices.len() <= MOST_CHOICES, "give up to {MOST_CHOICES} choices");
        }
        Ok(Plan::Action(Box::new(questions)))
    }
}

fn as_texts(choices: &[Value]) -> Vec<String> {
    let as_text = |choice: &Value| match (choice["label"].as_str(), &choice["description"]) {
        (Some(label), Value::String(meaning)) => format!("{label}: {meaning}"),
        (Some(label), _) => label.into(),
        (None, _) => choice.as_str().map_or(choice.to_string(), String::from),
    };
    choices.iter().map(as_text).collect()
}

impl Action for Questions {
    fn access(&self) -> Access<'_> {
        Access::Harmless("a question")
    }

    fn question(&self) -> (String, String) {
        ("Let the model ask this?".into(), self.first.question.clone())
    }

    fn run<'a>(&'a self, context: &'a Context) -> LocalBoxFuture<'a, Result<Output>> {
        self.ask_each(context).boxed_local()
    }
}

impl Questions {
    fn all(&self) -> impl Iterator<Item = &Question> {
        [&self.first].into_iter().chain(&self.more)
    }

    async fn ask_each(&self, context: &Context) -> Result<Output> {
        let ask_user = context.ask_user.as_ref().context("nobody is there to answer")?;
        let mut answers = Vec::new();
        let mut text = String::new();
        for Question { question, choices } in self.all() {
            let (answer, answered) = oneshot::channel();
            let form = Form::Choice { choices: choices.clone() };
            let heading = "The model asks".into();
            ask_user(Inquiry { heading, text: question.clone(), form, answer });
            let given = answered.await.ok().filter(|given| !given.trim().is_empty());
            if context.cancel.is_cancelled() {
                return Ok(Output::stopped(Outcome::Aborted, "The user aborted the turn instead."));
            }
            if !self.more.is_empty() {
                text += &format!("{question}\n");
            }
            match &given {
                Some(given) => text += &format!("The user answers: {given}\n"),
                None => text += &format!("{NO_ANSWER}\n"),
            }
            answers.push(given.unwrap_or("no answer".into()));
        }
        Ok(Output::ok(text.trim_end(), answers.join("; ")))
    }
}
