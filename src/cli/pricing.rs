//! `crab pricing`: the rates in force, and the arithmetic of one call.

use std::process::ExitCode;

use anyhow::{Context, Result};
use chrono::{DateTime, FixedOffset, Utc};
use clap::builder::RangedU64ValueParser;
use serde_json::{Value, json};

use super::grid::Grid;
use super::{output, project};
use crate::config::{Config, Home, ModelName, parse_time};
use crate::message::Usage;
use crate::pricing::{Basis, Bill, Price, PriceSource, PriceVersion, Rates, Table, Unpriced};
use crate::text::figures::{self, UNKNOWN, to_float};
use crate::text::likely_meant;

const UNITS: &str = "Dollars per million tokens. cw and cw-long are charged on top of input.";

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// Show all of one model's versions, windows and tiers
    model: Option<String>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Price one call, line by line
    Quote(Quote),
}

#[derive(clap::Args)]
struct Quote {
    model: String,
    /// When the call is sent; UTC unless an offset is given [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    at: Option<DateTime<FixedOffset>>,
    /// All input tokens, cache reads and writes included
    #[arg(long, value_name = "N", value_parser = tokens())]
    prompt: u64,
    /// Output tokens
    #[arg(long, value_name = "N", value_parser = tokens())]
    completion: u64,
    /// Tokens read from the cache
    #[arg(long, value_name = "N", value_parser = tokens())]
    cache_read: Option<u64>,
    /// Tokens written to the cache
    #[arg(long, value_name = "N", value_parser = tokens())]
    cache_write: Option<u64>,
    /// How many of those written have the long lifetime
    #[arg(long, value_name = "N", value_parser = tokens())]
    cache_write_long: Option<u64>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn tokens() -> RangedU64ValueParser {
    clap::value_parser!(u64).range(..=1_000_000_000_000_000)
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    let home = Home::locate()?;
    let config = settings(&home);
    let table = load_table(&home, &config);
    match (arguments.command, arguments.model) {
        (Some(Command::Quote(quote)), _) => print_quote(&quote, &table, &config)?,
        (None, Some(model)) if is_free(&model, &config) => {
            output::paragraph(&format!("{model} costs $0: its provider is marked free."))?
        }
        (None, Some(model)) => {
            let entry = table.entry_named(&model, Utc::now());
            print_model(entry.with_context(|| no_price(&model, &table, &home))?, &table)?;
            let price =
                model.parse().ok().and_then(|name| table.price_now(&name, None, Utc::now(), 0));
            if let Some(factor) = price.and_then(|price| price.factor) {
                output::paragraph(&format!("{model} costs {factor} times these rates."))?;
            }
        }
        (None, None) => print_all(&table)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Prices can be looked up even while the settings are broken.
pub fn settings(home: &Home) -> Config {
    project().and_then(|project| project.config(home)).unwrap_or_else(|error| {
        output::complain("warning", &format!("{error:#}; no provider's own terms are applied"));
        Config::default()
    })
}

pub fn load_table(home: &Home, config: &Config) -> Table {
    let (table, warnings) = Table::load(home, config);
    for warning in warnings.iter() {
        output::complain("warning", warning);
    }
    table
}

pub fn no_price(model: &str, table: &Table, home: &Home) -> String {
    if let Some((provider, _)) = model.split_once('/').filter(|(it, _)| table.lacks_factor(it)) {
        return Unpriced::NoFactor(provider.into()).to_string();
    }
    let guess = likely_meant(model, table.entries())
        .map(|entry| format!(" (did you mean {entry}?)"))
        .unwrap_or_default();
    format!(
        "no price for {model}{guess}; add this to {}, in dollars per million tokens:\n\n\
         [[models.{model:?}.versions]]\nsince = {}\ninput = …\noutput = …\ncache_read = …",
        home.pricing_file().display(),
        Utc::now().date_naive(),
    )
}

fn is_free(model: &str, config: &Config) -> bool {
    let name = model.parse::<ModelName>().ok();
    name.and_then(|name| config.providers.get(&name.provider)).is_some_and(|provider| provider.free)
}

fn print_quote(quote: &Quote, table: &Table, config: &Config) -> Result<()> {
    let at = quote.at.map_or_else(Utc::now, |at| at.to_utc());
    let usage = Usage {
        searches: None,
        prompt: Some(quote.prompt),
        completion: Some(quote.completion),
        cache_read: quote.cache_read,
        cache_write: quote.cache_write.or(quote.cache_write_long),
        cache_write_long: quote.cache_write_long,
    };
    let bill = if is_free(&quote.model, config) {
        Bill::nothing(Basis::Free)
    } else {
        let entry = table.entry_named(&quote.model, at).ok_or(&*quote.model);
        table.bill_entry(entry, quote.model.parse().ok().as_ref(), at, &usage, &[])
    };
    if !quote.json {
        for line in bill.explain(&usage) {
            output::paragraph(&line)?;
        }
        return Ok(());
    }
    let price = bill.price.as_ref();
    let rates = |price: &Price| {
        Value::from_iter(Rates::NAMES.into_iter().zip(price.rates.to_array().map(to_float)))
    };
    Ok(output::json(&json!({
        "model": quote.model,
        "at": at,
        "cost_usd": to_float(bill.cost_usd),
        "cost_exact": bill.cost_usd,
        "unpriced": bill.unpriced.as_ref().map(ToString::to_string),
        "entry": price.map(|price| &price.entry),
        "since": price.map(|price| price.since),
        "source": price.map(|price| price.source),
        "window": price.map(|price| &price.window),
        "tier": price.map(|price| price.tier),
        "rates": price.map(rates),
    }))?)
}

fn rate_cells(rates: Rates) -> [String; 5] {
    rates.to_array().map(|rate| rate.map_or(UNKNOWN.into(), |rate| rate.to_string()))
}

fn rate_grid(first: &str, more: &[(&str, u8)]) -> Grid {
    Grid::new(
        &[&[(first, 0), ("input", 0), ("output", 0), ("cr", 0), ("cw", 1), ("cw-long", 4)], more]
            .concat(),
    )
}

fn print_all(table: &Table) -> Result<()> {
    let mut grid = rate_grid("model", &[("since", 5), ("from", 2), ("now", 3)]);
    let now = Utc::now();
    for entry in table.entries() {
        let Some(version) = table.version_at(entry, now) else { continue };
        let price = version.price(entry, now, 0);
        let source = if price.source == PriceSource::Merged {
            "both".into()
        } else {
            price.source.to_string()
        };
        let varies = price
            .period
            .map(|period| period.to_string())
            .or((!version.tiers.is_empty()).then(|| "tiered".into()));
        let origin = [price.since.date_naive().to_string(), source, varies.unwrap_or_default()];
        grid.row([entry.into()].into_iter().chain(rate_cells(price.rates)).chain(origin));
    }
    grid.print()?;
    Ok(output::paragraph(&format!(
        "\n{UNITS} `crab pricing MODEL` has a model's windows, tiers and history."
    ))?)
}

fn print_model(entry: &str, table: &Table) -> Result<()> {
    let now = Utc::now();
    let in_force = table.version_at(entry, now);
    output::paragraph(&match in_force {
        Some(version) => format!("In force: {}", version.price(entry, now, 0).origin()),
        None => format!("{entry} has no price yet."),
    })?;
    if let aliases @ [_, ..] = &table.aliases_of(entry)[..] {
        output::paragraph(&format!("Aliases: {}", aliases.join(", ")))?;
    }
    for version in table.versions(entry) {
        let state = match in_force {
            Some(current) if current == version => "in force",
            _ if version.since > now => "scheduled",
            _ => "past",
        };
        output::paragraph(&format!(
            "\nSince {}: {}, {state}",
            version.since.to_rfc3339(),
            version.source
        ))?;
        print_version(version)?;
    }
    Ok(output::paragraph(&format!("\n{UNITS}"))?)
}

fn print_version(version: &PriceVersion) -> Result<()> {
    let mut grid = rate_grid("when", &[]);
    let mut row = |label: String, rates: Rates| {
        grid.row([label].into_iter().chain(rate_cells(rates.over(version.rates))))
    };
    for window in &version.windows {
        let days: String = window.days.iter().map(|day| format!(" {day}")).collect();
        row(format!("{window}{days}"), window.rates);
    }
    for tier in &version.tiers {
        row(format!("prompt above {}", figures::count(Some(tier.above))), tier.rates);
    }
    row(
        if version.windows.len() + version.tiers.len() == 0 { "always" } else { "otherwise" }
            .into(),
        version.rates,
    );
    grid.print()?;
    for window in version.windows.iter().filter(|window| !window.except.is_empty()) {
        let dates: Vec<String> = window.except.iter().map(ToString::to_string).collect();
        output::paragraph(&format!("{window} does not apply on {}.", dates.join(", ")))?;
    }
    for (mode, factor) in &version.modes {
        output::line(&format!("The mode `{mode}` multiplies every rate by {factor}."))?;
    }
    Ok(())
}
