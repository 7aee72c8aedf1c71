//! Choosing a model: the connect screen of a first run, and the list behind `/model`.

use anyhow::Result;
use chrono::Utc;
use tokio::runtime::Handle;

use super::Workbench;
use super::choosing::Choice;
use super::overlay::{Kind, Overlay};
use crate::agent::{Command, Status};
use crate::config::{Key, ModelName, Provider};
use crate::provider::{Offer, Profile, Server};
use crate::text::figures::{UNKNOWN, exact_dollars, short_count};
use crate::tui::widgets::Item;

pub const CONNECT: &str = "Connect";
pub const MODELS: &str = "Models";
const WELCOME: &str =
    "Pick a model to pair with. It is saved as your default, and /model changes it at any time.";

/// A provider, and where its key comes from if it has one.
struct Account {
    name: String,
    provider: Provider,
    key_source: Option<String>,
    /// What a cloud still needs for its address.
    lacks: Option<String>,
}

impl Account {
    fn is_usable(&self) -> bool {
        self.lacks.is_none() && (self.key_source.is_some() || !self.provider.needs_key())
    }

    fn model(&self, id: &str) -> ModelName {
        ModelName { provider: self.name.clone(), id: id.into() }
    }
}

impl Workbench {
    pub(super) fn open_connect(&mut self, problem: Option<String>) {
        let tour = Item {
            label: "Take the tour".into(),
            detail: "a scripted session that needs no key".into(),
            value: Choice::Tour,
        };
        let lead = problem.into_iter().chain([WELCOME.into()]).collect::<Vec<_>>().join("\n");
        self.overlay = Some(Overlay::picker(CONNECT, vec![tour]).with_lead(lead));
        self.with_accounts(|workbench, accounts| {
            let (ready, keyless): (Vec<_>, Vec<_>) =
                accounts.iter().partition(|account| account.is_usable());
            let found = ready.iter().filter_map(|account| {
                let name = account.model(account.provider.model_ids().next()?);
                let detail = account
                    .key_source
                    .as_ref()
                    .map_or("needs no key".into(), |source| format!("key from {source}"));
                Some(Item { label: name.to_string(), detail, value: Choice::Connect(name, None) })
            });
            workbench.offer(CONNECT, found.collect(), true);
            // A stored key can be replaced here; one from the environment cannot.
            let stored = ready.iter().filter(|account| {
                account.key_source.as_deref() == workbench.home.key_file(&account.name).to_str()
            });
            let (unplaced, keyless): (Vec<_>, Vec<_>) =
                keyless.into_iter().partition(|account| account.lacks.is_some());
            let new_keys = keyless.iter().chain(stored).map(|account| Item {
                label: format!("Enter a key for {}", account.name),
                detail: format!("or set {}", account.provider.api_key_env.join(" or ")),
                value: Choice::EnterKey(account.name.clone()),
            });
            workbench.offer(CONNECT, new_keys.collect(), false);
            let clouds = unplaced.iter().map(|account| Item {
                label: format!("Use {}", account.name),
                detail: account.lacks.clone().unwrap_or_default(),
                value: Choice::Model(
                    account.model(account.provider.model_ids().next().map_or("", |id| id)),
                ),
            });
            workbench.offer(CONNECT, clouds.collect(), false);
            workbench.ask_servers(CONNECT, accounts);
        });
    }

    pub(super) fn open_models(&mut self, query: &str) {
        let lead = "Input and output prices are per million tokens. A model that is not listed can be typed in full.";
        let mut overlay = Overlay::picker(MODELS, Vec::new()).with_lead(lead.into());
        overlay.insert(query);
        self.overlay = Some(overlay);
        self.with_accounts(|workbench, mut accounts| {
            accounts.retain(|account| account.lacks.is_none());
            accounts.sort_by_key(|account| !account.is_usable());
            let items = accounts.iter().flat_map(|account| {
                account.provider.model_ids().map(|id| {
                    let mut item = model_item(account.model(id), None, &workbench.status);
                    item.detail += if account.is_usable() { "" } else { "  no key" };
                    item
                })
            });
            workbench.offer(MODELS, items.collect(), true);
            workbench.ask_servers(MODELS, accounts);
        });
    }

    pub(super) fn connect(&self, name: ModelName, base_url: Option<String>) {
        let (home, model) = (self.home.clone(), name.clone());
        self.in_background(
            move || home.store_default_model(&model, base_url.as_deref()),
            |workbench, stored| {
                stored.unwrap_or_else(|error| workbench.complain(&error));
                workbench.command(Command::SetModel(name));
            },
        );
    }

    pub(super) fn store_key(&self, provider: String, key: String) {
        let (home, name) = (self.home.clone(), provider.clone());
        self.in_background(
            move || home.store_key(&name, &key),
            |workbench, stored| {
                let first_model = workbench
                    .status
                    .config
                    .providers
                    .get(&provider)
                    .and_then(|p| p.model_ids().next())
                    .cloned();
                match (stored, first_model) {
                    (Err(error), _) => workbench.complain(&error),
                    (Ok(()), Some(id)) => workbench.connect(ModelName { provider, id }, None),
                    // Its server will now list its models.
                    (Ok(()), None) => workbench.open_connect(None),
                }
            },
        );
    }

    fn with_accounts(&self, finish: impl FnOnce(&mut Self, Vec<Account>) + Send + 'static) {
        let (config, home) = (self.status.config.clone(), self.home.clone());
        let account = move |(name, provider): (&String, &Provider)| {
            let by_command = provider.api_key_command.as_ref().map(|_| "api_key_command".into());
            let key_source =
                by_command.or_else(|| Some(Key::at_hand(name, provider, &home).next()?.source));
            Account {
                name: name.clone(),
                provider: provider.clone(),
                key_source,
                lacks: provider.url().err().map(|error| error.to_string()),
            }
        };
        self.in_background(move || config.providers.iter().map(account).collect(), finish);
    }

    /// Adds the models of each server that has none in the settings, as it answers.
    fn ask_servers(&self, title: &'static str, accounts: Vec<Account>) {
        for account in accounts
            .into_iter()
            .filter(|a| a.is_usable() && a.provider.model_ids().next().is_none())
        {
            let elsewhere =
                account.provider.also_at.iter().cloned().map(Some).filter(|_| title == CONNECT);
            for address in [None].into_iter().chain(elsewhere) {
                let (home, name, mut provider) =
                    (self.home.clone(), account.name.clone(), account.provider.clone());
                provider.base_url =
                    address.as_ref().and_then(|address| address.parse().ok()).or(provider.base_url);
                let ask = move || -> Result<(String, Server, Vec<Offer>)> {
                    // Only a key that is at hand: a password manager may not prompt over the workbench.
                    let server =
                        Server::new(&provider, Key::at_hand(&name, &provider, &home).next())?;
                    let offers = Handle::current().block_on(server.models())?;
                    Ok((name, server, offers))
                };
                self.in_background(ask, move |workbench, answer| {
                    let Ok((provider, server, offers)) = answer else { return };
                    let item = |Offer { id, window }| {
                        let name = ModelName { provider: provider.clone(), id };
                        match title {
                            CONNECT => Item {
                                label: name.to_string(),
                                detail: format!("at {}", server.address()),
                                value: Choice::Connect(name, address.clone()),
                            },
                            _ => model_item(name, window, &workbench.status),
                        }
                    };
                    workbench.offer(title, offers.into_iter().map(item).collect(), true);
                });
            }
        }
    }

    /// Does nothing if that list has been closed meanwhile.
    fn offer(&mut self, title: &str, items: Vec<Item<Choice>>, at_top: bool) {
        if let Some(Overlay { kind: Kind::Picker(picker), .. }) =
            self.overlay.as_mut().filter(|overlay| overlay.title == title)
        {
            picker.add(items, at_top);
            self.status.profile.iter().for_each(|profile| picker.select(&profile.name.to_string()));
        }
    }
}

fn model_item(name: ModelName, listed_window: Option<u64>, status: &Status) -> Item<Choice> {
    let profile = Profile::of(&name, &status.config).ok();
    let window = profile.as_ref().and_then(|profile| profile.window).or(listed_window);
    let rates = status
        .prices
        .price_now(&name, None, Utc::now(), 0)
        .and_then(|price| price.rates.input.zip(price.rates.output));
    let price = match rates {
        _ if profile.is_some_and(|profile| profile.provider.free) => "free".into(),
        Some((input, output)) => format!("{} / {}", exact_dollars(input), exact_dollars(output)),
        None => UNKNOWN.into(),
    };
    Item {
        label: name.to_string(),
        detail: format!("{price:<16}{:>6} window", short_count(window)),
        value: Choice::Model(name),
    }
}
