//! What is known of one model, gathered from its provider's settings and the presets.

use std::num::NonZeroU64;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::dialect::Dialect;
use super::request::{ENCODER_VERSION, Shape};
use crate::config::{Config, Fields, ModelName, ModelSettings, Provider, Wire, makers_id};
use crate::text::figures;

const SMALLEST_USEFUL_WINDOW: u64 = 16_000;
const COMMON_EFFORTS: [&str; 6] = ["none", "low", "medium", "high", "xhigh", "max"];

#[derive(Clone, Debug)]
pub struct Profile {
    pub name: ModelName,
    pub provider: Provider,
    pub window: Option<u64>,
    /// Assumed of an unknown model.
    pub takes_images: bool,
    /// It has learned to change files with patches.
    pub writes_patches: bool,
    pub efforts: Vec<String>,
    pub cache_seconds: Option<u32>,
    /// This is the cache's lifetime when the long one is not asked for.
    pub usual_cache_seconds: Option<u32>,
    pub cache_minimum: Option<u64>,
    has_long_cache: bool,
    model: ModelSettings,
}

impl Profile {
    pub fn of(name: &ModelName, config: &Config) -> Result<Self> {
        let provider = config.provider(&name.provider)?.clone();
        let maker = provider.cloud.as_ref().and_then(|cloud| config.providers.get(&cloud.maker));
        let model = provider.model(&name.id).or_else(|| maker?.model(makers_id(&name.id)));
        let model = model.cloned().unwrap_or_default();
        // A hosted model is the same behind a gateway; a local server has limits of its own.
        let elsewhere = config.providers.values().find_map(|other| other.model(&name.id));
        let elsewhere = elsewhere.filter(|_| provider.window_path.is_none());
        let window = provider.context_window.or(model.context_window);
        let efforts = model.efforts.clone().or(provider.efforts.clone());
        // The Messages wire's markers name their own lifetimes, whoever serves it.
        let [usual, long] = [300, 3_600]
            .map(|seconds| (provider.wire == Wire::Anthropic && !provider.free).then_some(seconds));
        let seconds =
            model.cache.seconds.or(provider.cache.seconds).or(usual).filter(|&seconds| seconds > 0);
        let long_seconds = model
            .cache
            .long_seconds
            .or(provider.cache.long_seconds)
            .or(long)
            .filter(|_| config.cache.long_lifetime && seconds.is_some());
        // A gateway puts the maker's name before the model's.
        let id = makers_id(name.id.rsplit('/').next().unwrap_or_default());
        let mut lists = config.providers.values().filter_map(|it| it.patch_models.as_ref());
        let has_model = |list: &Vec<String>| list.iter().any(|pattern| fits(pattern, id));
        let writes_patches =
            provider.patch_models.as_ref().map_or_else(|| lists.any(has_model), has_model);
        Ok(Self {
            name: name.clone(),
            writes_patches,
            cache_seconds: long_seconds.or(seconds),
            usual_cache_seconds: seconds,
            cache_minimum: model.cache.minimum.or(provider.cache.minimum),
            has_long_cache: long_seconds.is_some(),
            window: window.or(elsewhere.and_then(|m| m.context_window)).map(NonZeroU64::get),
            takes_images: (model.images.or(provider.images))
                .or(elsewhere.and_then(|model| model.images))
                .unwrap_or(true),
            efforts: efforts.unwrap_or_else(|| COMMON_EFFORTS.map(String::from).into()),
            provider,
            model,
        })
    }

    /// The Chat wire has no search of its own.
    pub fn can_search(&self) -> bool {
        self.provider.web_search && self.provider.wire != Wire::Chat
    }

    pub fn window_warning(&self) -> Option<String> {
        let window = self.window.filter(|&window| window < SMALLEST_USEFUL_WINDOW)?;
        Some(format!(
            "{} has a context window of only {} tokens, which a few files will fill; \
             give its server 32,000 or more",
            self.name,
            figures::count(Some(window))
        ))
    }

    pub fn limit_output(&mut self, tokens: u64) {
        self.model.max_output = NonZeroU64::new(tokens);
    }

    pub fn check_effort(&self, effort: &str) -> Result<()> {
        let Self { name, efforts, .. } = self;
        ensure!(!efforts.is_empty(), "{name} has no setting for reasoning effort");
        ensure!(
            efforts.iter().any(|level| level == effort),
            "{name} has no effort `{effort}`; it takes {}",
            efforts.join(", ")
        );
        Ok(())
    }

    pub fn shape(&self, effort: Option<&str>, session_id: &str) -> Shape {
        let mut dialect = Dialect::from(self.provider.dialect.clone());
        dialect.fields.extend(self.model.fields.clone());
        dialect.fields.extend(effort.map(|level| self.effort_fields(level)).unwrap_or_default());
        let long_fields = [&self.provider.cache, &self.model.cache]
            .into_iter()
            .flat_map(|rules| rules.long_fields.clone());
        dialect.fields.extend(long_fields.filter(|_| self.has_long_cache));
        for value in dialect.fields.values_mut() {
            substitute(value, "$session", session_id);
            substitute(value, "$effort", effort.unwrap_or_default());
        }
        Shape {
            encoder: ENCODER_VERSION,
            wire: self.provider.wire,
            model: self.name.clone(),
            effort: effort.map(String::from),
            max_output: self.model.max_output.or(self.provider.max_output).map(NonZeroU64::get),
            images: self.takes_images,
            drop_stale_reasoning: false,
            long_cache: self.has_long_cache,
            dialect,
            mends: Vec::new(),
            search: None,
        }
    }

    fn effort_fields(&self, level: &str) -> Fields {
        let tables = [&self.model.effort_fields, &self.provider.effort_fields];
        let mut found = [level, "any"].into_iter().flat_map(|key| tables.map(|t| t.get(key)));
        found.find_map(|fields| fields.cloned()).unwrap_or_else(|| {
            let (field, value) = match self.provider.wire {
                Wire::Chat => ("reasoning_effort", json!(level)),
                Wire::Anthropic if level == "none" => ("thinking", json!({"type": "disabled"})),
                Wire::Anthropic => ("output_config", json!({"effort": level})),
                Wire::Responses => ("reasoning", json!({"effort": level, "summary": "auto"})),
            };
            Fields::from_iter([(field.into(), value)])
        })
    }
}

fn fits(pattern: &str, id: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == id, |start| id.starts_with(start))
}

fn substitute(value: &mut Value, placeholder: &str, text: &str) {
    match value {
        Value::String(string) if string == placeholder => *string = text.into(),
        Value::Object(fields) => {
            for v in fields.values_mut() {
                substitute(v, placeholder, text);
            }
        }
        _ => {}
    }
}
