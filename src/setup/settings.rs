//! A project's settings, with all that its set-up adds to them.

use anyhow::Result;

use super::Survey;
use crate::config::{Config, Home};
use crate::foreign;
use crate::project::Project;

impl Project {
    pub fn config(&self, home: &Home) -> Result<Config> {
        let mut config = Config::for_project(home, &self.root, &self.main_root)?;
        if let Some(others) = self.other_agents(home, &config) {
            foreign::add_settings(&mut config, &others)?;
        }
        self.bind_scripts(&mut config)?;
        for command in Survey::new(self, home, &config).commands() {
            command.ask_trust(&mut config);
        }
        Ok(config)
    }
}
