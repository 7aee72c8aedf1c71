//! Numbers as people read them. An unknown figure is `−`, never zero.

use rust_decimal::{Decimal, RoundingStrategy};

pub const UNKNOWN: &str = "−";

/// Dollars to four places, or as many more as it takes not to show a cost as zero.
pub fn dollars(amount: Option<Decimal>) -> String {
    let Some(amount) = amount else { return UNKNOWN.into() };
    if amount.is_zero() {
        return "$0".into();
    }
    let rounded = |places| {
        amount.abs().round_dp_with_strategy(places, RoundingStrategy::MidpointAwayFromZero)
    };
    let places = (4..Decimal::MAX_SCALE).find(|&places| !rounded(places).is_zero()).unwrap_or(4);
    let sign = if amount.is_sign_negative() { "-" } else { "" };
    format!("{sign}${:.*}", places as usize, rounded(places))
}

/// The sum of those amounts that are known, if any is.
pub fn sum_of_known(amounts: [Option<Decimal>; 2]) -> Option<Decimal> {
    amounts.into_iter().flatten().reduce(Decimal::saturating_add)
}

/// A total, marked if it leaves calls out. `floor` is the least that those have cost.
pub fn partial_dollars(
    amount: Option<Decimal>,
    floor: Option<Decimal>,
    calls: u64,
    unpriced_calls: u64,
) -> String {
    match amount {
        _ if floor.is_some() => format!("at least {}", dollars(sum_of_known([amount, floor]))),
        None if calls == 0 => dollars(Some(Decimal::ZERO)),
        Some(_) if unpriced_calls > 0 => format!("{} + {unpriced_calls} unpriced", dollars(amount)),
        _ => dollars(amount),
    }
}

/// Dollars to the last digit.
pub fn exact_dollars(amount: Decimal) -> String {
    format!("${}", amount.normalize())
}

/// The nearest float, for JSON and SQLite. Going by way of the digits is what makes it nearest.
pub fn to_float(amount: Option<Decimal>) -> Option<f64> {
    amount?.to_string().parse().ok()
}

/// A count with its thousands separated.
pub fn count(count: Option<u64>) -> String {
    let Some(count) = count else { return UNKNOWN.into() };
    let mut digits = count.to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

/// A count in about five cells.
pub fn short_count(count: Option<u64>) -> String {
    match count {
        None => UNKNOWN.into(),
        Some(count @ ..10_000) => count.to_string(),
        Some(count @ ..99_950) => format!("{:.1}k", count as f64 / 1e3),
        Some(count @ ..999_500) => format!("{:.0}k", count as f64 / 1e3),
        Some(count) => format!("{:.2}M", count as f64 / 1e6),
    }
}

/// Rounds down, so that 100% means all.
pub fn percent(part: u64, whole: u64) -> String {
    let share = (u128::from(part) * 100).checked_div(whole.into());
    share.map_or(UNKNOWN.into(), |share| format!("{share}%"))
}

pub fn duration(milliseconds: u64) -> String {
    match milliseconds {
        ..1_000 => format!("{milliseconds} ms"),
        1_000..60_000 => format!("{:.1} s", milliseconds as f64 / 1e3),
        _ => format!("{} min {} s", milliseconds / 60_000, milliseconds / 1_000 % 60),
    }
}

pub fn size(bytes: u64) -> String {
    match bytes {
        ..1_000 => plural(bytes, "byte"),
        1_000..1_000_000 => format!("{:.1} KB", bytes as f64 / 1e3),
        _ => format!("{:.1} MB", bytes as f64 / 1e6),
    }
}

pub fn plural(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", count(Some(number)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn money_is_never_rounded_to_nothing() {
        let shown = |amount: &str| dollars(amount.parse().ok());
        assert_eq!(shown("0.06325"), "$0.0633");
        assert_eq!(shown("0.0000031"), "$0.000003");
        assert_eq!(shown("-1.5"), "-$1.5000");
        assert_eq!(shown("0.000"), "$0");
        assert_eq!(dollars(None), "−");
    }

    #[test]
    fn counts_and_shares() {
        let separated = [0, 999, 1_000, 123_456, 1_234_567].map(|n| count(Some(n)));
        assert_eq!(separated, ["0", "999", "1,000", "123,456", "1,234,567"]);
        let short = [9_999, 31_200, 99_999, 999_999].map(|n| short_count(Some(n)));
        assert_eq!(short, ["9999", "31.2k", "100k", "1.00M"]);
        assert_eq!([percent(999, 1_000), percent(0, 0)], ["99%", "−"]);
    }
}
