//! Reads a price file into a table, skipping what is wrong with a warning that gives its line.

use std::collections::BTreeMap;

use anyhow::Result;
use chrono::{DateTime, FixedOffset, NaiveDate, NaiveTime, Timelike};
use rust_decimal::Decimal;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::rates::Rates;
use super::table::Table;
use super::version::{PriceSource, PriceVersion, Tier, Window};
use crate::config::{UserFile, parse_time};

const RATE_KEYS: [&str; 7] = [
    "input",
    "output",
    "cache_read",
    "cache_write",
    "cache_write_long",
    "cache_write_listed",
    "cache_write_long_listed",
];
/// Keeps every product within what a decimal can hold.
const MAX_RATE: u32 = 1_000_000;
const MAX_MODE_FACTOR: u32 = 100;
const MINUTES_IN_DAY: u32 = 24 * 60;

type Item<'a> = Spanned<DeValue<'a>>;

/// Why something must be skipped, and where it is.
struct Problem(usize, String);

fn problem(item: &Item, message: impl Into<String>) -> Problem {
    Problem(item.span().start, message.into())
}

/// Returns the warnings. Fails, leaving `table` as it was, only if the file is not TOML.
pub fn merge(file: &UserFile, source: PriceSource, table: &mut Table) -> Result<Vec<String>> {
    let root = DeTable::parse(&file.text).map_err(|error| file.toml_error(&error))?;
    let root = Spanned::new(root.span(), DeValue::Table(root.into_inner()));
    let mut reader = Reader { file, source, model: "", warnings: Vec::new() };
    if let Err(Problem(at, message)) = reader.models(&root, table) {
        reader.warn(at, message);
    }
    Ok(reader.warnings)
}

struct Reader<'a> {
    file: &'a UserFile,
    source: PriceSource,
    model: &'a str,
    warnings: Vec<String>,
}

impl<'a> Reader<'a> {
    fn warn(&mut self, at: usize, message: String) {
        let subject =
            if self.model.is_empty() { String::new() } else { format!("{}: ", self.model) };
        self.warnings.push(self.file.locate(at, subject + &message));
    }

    /// The table in `item`, having warned of any key that is not in `known`.
    fn table<'i>(&mut self, item: &'i Item, known: &[&[&str]]) -> Result<&'i DeTable<'i>, Problem> {
        let table = item.as_ref().as_table().ok_or_else(|| problem(item, "expected a table"))?;
        let known = known.concat();
        for key in table.keys().filter(|key| !known.is_empty() && !known.contains(&&**key.as_ref()))
        {
            let message =
                format!("unknown key `{key}` is ignored; the keys here are {}", known.join(", "));
            self.warn(key.span().start, message);
        }
        Ok(table)
    }

    fn models(&mut self, root: &'a Item, table: &mut Table) -> Result<(), Problem> {
        let Some(models) = self.table(root, &[&["models"]])?.get("models") else { return Ok(()) };
        for (name, model) in self.table(models, &[])? {
            self.model = name.as_ref();
            if let Err(Problem(at, message)) = self.entry(model, table) {
                self.warn(at, format!("{message}; the model is skipped"));
            }
        }
        Ok(())
    }

    fn entry(&mut self, item: &Item, table: &mut Table) -> Result<(), Problem> {
        let inner = item
            .as_ref()
            .as_table()
            .into_iter()
            .flatten()
            .find(|(_, inner)| inner.as_ref().get("versions").is_some());
        if let Some((rest, _)) = inner {
            return Err(problem(
                item,
                format!("a name with a dot needs quotes, as in [models.\"{}.{rest}\"]", self.model),
            ));
        }
        let fields = self.table(item, &[&["aliases", "versions"]])?;
        for alias in list(fields.get("aliases")) {
            let alias =
                alias.as_ref().as_str().ok_or_else(|| problem(alias, "an alias is a string"))?;
            if table.entries.contains_key(alias) {
                self.warn(
                    item.span().start,
                    format!("the alias `{alias}` has an entry of its own, which wins"),
                );
            }
            table.aliases.insert(alias.into(), self.model.into());
        }
        for item in list(fields.get("versions")) {
            match self.version(item, table.versions(self.model)) {
                Ok(version) => {
                    let versions = table.entries.entry(self.model.into()).or_default();
                    versions.retain(|other| other.since != version.since);
                    versions.insert(versions.partition_point(|v| v.since < version.since), version);
                }
                Err(Problem(at, message)) => {
                    self.warn(at, format!("{message}; the version is skipped"))
                }
            }
        }
        Ok(())
    }

    /// A version, merged over the one in `known` that has the same `since`.
    fn version(&mut self, item: &Item, known: &[PriceVersion]) -> Result<PriceVersion, Problem> {
        let fields = self.table(item, &[&["since"], &RATE_KEYS, &["windows", "tiers", "modes"]])?;
        let since = since(fields.get("since").ok_or_else(|| problem(item, "`since` is missing"))?)?;
        let same = known.iter().find(|version| version.since == since);
        let base = same.map(|version| version.rates);
        let rates = self.rates(fields, base.unwrap_or_default(), same.is_some())?;
        let rates = rates.over(base.unwrap_or_default());
        let mut version = same.cloned().unwrap_or(PriceVersion {
            since,
            source: self.source,
            rates,
            windows: Vec::new(),
            tiers: Vec::new(),
            modes: BTreeMap::new(),
        });
        version.rates = rates;
        if version.source != self.source {
            version.source = PriceSource::Merged;
        }
        let windows = list(fields.get("windows")).iter().map(|item| self.window(item, rates));
        if let windows @ [_, ..] = &windows.collect::<Result<Vec<_>, _>>()?[..] {
            // The same moment may be written with another offset, and windows follow their own.
            version.since = since;
            version.windows = windows.into();
        }
        let tiers = list(fields.get("tiers")).iter().map(|item| self.tier(item, rates));
        if let tiers @ [_, ..] = &tiers.collect::<Result<Vec<_>, _>>()?[..] {
            version.tiers = tiers.into();
        }
        if let Some(modes) = fields.get("modes") {
            for (mode, factor) in self.table(modes, &[])? {
                let factor = number(factor, mode.as_ref(), MAX_MODE_FACTOR)?;
                version.modes.insert(mode.to_string(), factor);
            }
        }
        Ok(version)
    }

    fn window(&mut self, item: &Item, base: Rates) -> Result<Window, Problem> {
        let fields = self.table(item, &[&["from", "to", "days", "except"], &RATE_KEYS])?;
        let bound = |key| {
            minute(fields.get(key).ok_or_else(|| problem(item, format!("a window needs `{key}`")))?)
        };
        let from = bound("from")? % MINUTES_IN_DAY;
        let to = bound("to")?;
        if from == to {
            return Err(problem(
                item,
                "the window is empty; for a whole day write \"00:00\" to \"24:00\"",
            ));
        }
        let day = |item: &Item| {
            text(item).parse().map_err(|_| unreadable(item, "a window's day", "\"mon\""))
        };
        let date = |item: &Item| {
            text(item)
                .parse::<NaiveDate>()
                .map_err(|_| unreadable(item, "a window's date", "2026-10-01"))
        };
        Ok(Window {
            from,
            to,
            days: list(fields.get("days")).iter().map(day).collect::<Result<_, _>>()?,
            except: list(fields.get("except")).iter().map(date).collect::<Result<_, _>>()?,
            rates: self.rates(fields, base, false)?,
        })
    }

    fn tier(&mut self, item: &Item, base: Rates) -> Result<Tier, Problem> {
        let fields = self.table(item, &[&["above"], &RATE_KEYS])?;
        let above = fields.get("above").ok_or_else(|| problem(item, "a tier needs `above`"))?;
        let above = text(above).parse().map_err(|_| unreadable(above, "`above`", "200000"))?;
        Ok(Tier { above, rates: self.rates(fields, base, false)? })
    }

    /// The rates that `fields` states, with listed write prices turned into surcharges.
    fn rates(&mut self, fields: &DeTable, base: Rates, merging: bool) -> Result<Rates, Problem> {
        let mut stated = [None; RATE_KEYS.len()];
        for (place, key) in RATE_KEYS.into_iter().enumerate() {
            let Some(item) = fields.get(key) else { continue };
            let rate = number(item, key, MAX_RATE)?;
            if !(merging && rate.is_zero()) {
                stated[place] = Some((rate, item));
            } else if base.to_array().get(place) != Some(&Some(Decimal::ZERO)) {
                let advice = "to make it zero, add a version with a later `since`";
                self.warn(item.span().start, format!("`{key} = 0` overrides nothing; {advice}"));
            }
        }
        let [input, output, cache_read, write, write_long, listed, listed_long] = stated;
        let [input, output, cache_read] =
            [input, output, cache_read].map(|s| s.map(|(rate, _)| rate));
        let in_force = input.or(base.input);
        Ok(Rates {
            web_search: None,
            input,
            output,
            cache_read,
            cache_write: self.surcharge("cache_write", write, listed, in_force)?,
            cache_write_long: self.surcharge(
                "cache_write_long",
                write_long,
                listed_long,
                in_force,
            )?,
        })
    }

    fn surcharge(
        &mut self,
        key: &str,
        surcharge: Option<(Decimal, &Item)>,
        listed: Option<(Decimal, &Item)>,
        input: Option<Decimal>,
    ) -> Result<Option<Decimal>, Problem> {
        match (surcharge, listed) {
            (Some(_), Some((_, item))) => {
                Err(problem(item, format!("give `{key}` or `{key}_listed`, not both")))
            }
            (Some((rate, item)), None) => {
                // A long lifetime commonly costs input over again, so only more is suspect.
                let suspect = |input| rate > input || (rate == input && key == "cache_write");
                if !rate.is_zero() && input.is_some_and(suspect) {
                    let advice =
                        format!("for the all-in figure of a price page, use `{key}_listed`");
                    self.warn(
                        item.span().start,
                        format!("`{key}` is charged on top of `input`; {advice}"),
                    );
                }
                Ok(Some(rate))
            }
            (None, Some((rate, item))) => match input.filter(|&input| input <= rate) {
                Some(input) => Ok(Some((rate - input).normalize())),
                None => Err(problem(
                    item,
                    format!("`{key}_listed` includes `input`, which must be given and no higher"),
                )),
            },
            (None, None) => Ok(None),
        }
    }
}

/// The items of an array. A lone value counts as an array of one.
fn list<'i>(item: Option<&'i Item>) -> &'i [Item<'i>] {
    item.map_or(&[], |item| {
        item.as_ref().as_array().map_or(std::slice::from_ref(item), |items| items)
    })
}

/// A scalar as it was written, so that a number never passes through binary floating point.
fn text(item: &Item) -> String {
    match item.as_ref() {
        DeValue::String(text) => text.trim().into(),
        DeValue::Integer(number) => number.to_string(),
        DeValue::Float(number) => number.to_string(),
        DeValue::Datetime(moment) => moment.to_string(),
        other => other.type_str().into(),
    }
}

fn unreadable(item: &Item, what: &str, example: &str) -> Problem {
    problem(item, format!("{what} cannot be `{}`; write it like {example}", text(item)))
}

fn number(item: &Item, key: &str, most: u32) -> Result<Decimal, Problem> {
    let written = text(item);
    let number = written.parse().or_else(|_| Decimal::from_scientific(&written)).ok();
    let in_range = number.filter(|n: &Decimal| (Decimal::ZERO..=most.into()).contains(n));
    let complaint = || format!("`{key}` must be a number from 0 to {most}, not `{written}`");
    in_range.map(|number| number.normalize()).ok_or_else(|| problem(item, complaint()))
}

fn since(item: &Item) -> Result<DateTime<FixedOffset>, Problem> {
    parse_time(&text(item))
        .map_err(|_| unreadable(item, "`since`", "\"2026-10-01T00:00:00+08:00\""))
}

fn minute(item: &Item) -> Result<u32, Problem> {
    let written = text(item);
    let minute = match written.parse::<NaiveTime>() {
        Ok(time) if time.second() == 0 => Some(time.num_seconds_from_midnight() / 60),
        _ if written == "24:00" => Some(MINUTES_IN_DAY),
        _ => written
            .parse()
            .ok()
            .filter(|&minute| item.as_ref().is_integer() && minute <= MINUTES_IN_DAY),
    };
    minute.ok_or_else(|| unreadable(item, "a window's time", "\"08:30\""))
}
