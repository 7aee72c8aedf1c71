//! The modes, models and commands that an editor offers its user.

use agent_client_protocol_schema::v1::{
    AvailableCommand, Error, SessionConfigOption, SessionConfigOptionCategory as Category,
    SessionConfigSelectOption, SessionMode, SessionModeState,
};
use clap::ValueEnum;
use indexmap::IndexSet;

use super::peer::invalid;
use crate::config::{Mode, ModelName};
use crate::protocol::{Account, Control, Deferred, Op, Status};

const USUAL_EFFORT: &str = "default";
pub const COMPACT: &str = "compact";

#[derive(Default)]
pub struct Choices {
    models: IndexSet<String>,
    /// Each is the name of a custom command, and its description.
    pub commands: Vec<(String, String)>,
}

impl Choices {
    pub fn add_models(&mut self, accounts: &[Account]) {
        let offers = accounts.iter().filter(|it| it.is_usable).flat_map(|it| &it.models);
        self.models.extend(offers.map(|offer| offer.name.to_string()));
    }

    pub fn settings(&mut self, status: &Status) -> Vec<SessionConfigOption> {
        let select = |id: &'static str,
                      name: &str,
                      category: Category,
                      current: String,
                      values: Vec<String>| {
            let options: Vec<_> = values
                .into_iter()
                .map(|it| SessionConfigSelectOption::new(it.clone(), it))
                .collect();
            SessionConfigOption::select(id, name, current, options).category(category)
        };
        let modes = Mode::value_variants().iter().map(Mode::to_string).collect();
        let mut settings =
            vec![select("mode", "Mode", Category::Mode, status.mode.to_string(), modes)];
        let Some(model) = &status.model else { return settings };
        self.models.insert(model.name.to_string());
        settings.push(select(
            "model",
            "Model",
            Category::Model,
            model.name.to_string(),
            self.models.iter().cloned().collect(),
        ));
        if !model.efforts.is_empty() {
            let efforts = [USUAL_EFFORT.into()].into_iter().chain(model.efforts.clone()).collect();
            settings.push(select(
                "effort",
                "Effort",
                Category::ThoughtLevel,
                model.effort.clone().unwrap_or(USUAL_EFFORT.into()),
                efforts,
            ));
        }
        settings
    }

    pub fn available_commands(&self, status: &Status) -> Vec<AvailableCommand> {
        let prompts = status
            .server_offers
            .iter()
            .filter_map(|(typed, about)| Some((typed.strip_prefix('/')?, &**about)));
        let all = self.commands.iter().map(|(name, about)| (&**name, &**about)).chain(prompts);
        let all = all.chain([(COMPACT, "Summarize the conversation so far, to make room")]);
        all.map(|(name, about)| AvailableCommand::new(name.trim(), about)).collect()
    }
}

pub fn modes(current: Mode) -> SessionModeState {
    let describe = |mode: &Mode| {
        let help = mode.to_possible_value().and_then(|it| it.get_help().map(ToString::to_string));
        SessionMode::new(mode.to_string(), mode.to_string()).description(help)
    };
    SessionModeState::new(
        current.to_string(),
        Mode::value_variants().iter().map(describe).collect(),
    )
}

/// Returns the request that gives a setting this value.
pub fn change(setting: &str, value: &str) -> Result<Op, Error> {
    Ok(match setting {
        "mode" => Control::SetMode(
            Mode::from_str(value, false)
                .map_err(|_| invalid(format!("there is no mode `{value}`")))?,
        )
        .into(),
        "model" => Deferred::SetModel(value.parse::<ModelName>().map_err(invalid)?).into(),
        "effort" => Deferred::SetEffort(Some(value.into()).filter(|it| it != USUAL_EFFORT)).into(),
        _ => return Err(invalid(format!("there is no setting `{setting}`"))),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_becomes_a_request_or_is_refused() {
        assert_eq!(change("mode", "plan").unwrap(), Control::SetMode(Mode::Plan).into());
        assert_eq!(change("effort", USUAL_EFFORT).unwrap(), Deferred::SetEffort(None).into());
        assert_eq!(
            change("model", "a/b").unwrap(),
            Deferred::SetModel("a/b".parse().unwrap()).into()
        );
        for (setting, value) in [("mode", "bold"), ("model", ""), ("colour", "red")] {
            assert!(change(setting, value).is_err(), "{setting}");
        }
    }

    #[test]
    fn a_servers_prompts_are_commands_and_its_resources_are_not() {
        let choices =
            Choices { commands: vec![("fix".into(), String::new())], ..Choices::default() };
        let offers = ["/mcp__docs__ask ", "@docs:guide"].map(|typed| (typed.into(), String::new()));
        let status = Status { server_offers: offers.into(), ..Status::default() };
        let names = choices.available_commands(&status).into_iter().map(|it| it.name);
        assert_eq!(names.collect::<Vec<_>>(), ["fix", "mcp__docs__ask", COMPACT]);
    }
}
