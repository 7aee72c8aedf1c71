//! The limits that the command line puts on a session. They are logged, and hold when it is
//! resumed.

use std::borrow::Cow;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::Config;
use super::rule::Rule;
use crate::text::figures::exact_dollars;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub sandbox: bool,
    pub budget_usd: Option<Decimal>,
    pub denied: Vec<Rule>,
}

impl Limits {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Returns these limits together with those that a session had. Only a budget replaces the one
    /// before.
    pub fn on_top_of(&self, kept: Self) -> Self {
        let mut denied = kept.denied;
        denied.retain(|rule| !self.denied.contains(rule));
        denied.extend(self.denied.iter().cloned());
        Self {
            sandbox: self.sandbox || kept.sandbox,
            budget_usd: self.budget_usd.or(kept.budget_usd),
            denied,
        }
    }

    /// Returns the settings as the sandbox and the gate are to see them.
    pub fn confining<'a>(&self, config: &'a Config) -> Cow<'a, Config> {
        let mut config = Cow::Borrowed(config);
        if self.sandbox {
            config.to_mut().sandbox.force();
        }
        config
    }

    /// Returns them as the options that set them.
    pub fn describe(&self) -> String {
        let mut options = Vec::new();
        if self.sandbox {
            options.push("--sandbox".to_string());
        }
        if let Some(budget) = self.budget_usd {
            options.push(format!("--budget {}", exact_dollars(budget)));
        }
        options.extend(self.denied.iter().map(|rule| format!("--deny {rule}")));
        options.join(", ")
    }
}
