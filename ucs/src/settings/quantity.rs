//! Sizes, counts and durations.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::decimal::Decimal;
use super::{Ordered, ParseError, Value};

/// A number of bytes: `4096`, `64k`, `64KB`, `1.5M`, `2 MiB`, or `inf` for `usize::MAX`.
///
/// Every unit is a power of 1024. A fraction of a unit is rounded to the nearest byte.
///
/// ```
/// use ucs::settings::Size;
///
/// assert_eq!("1.5 MB".parse(), Ok(Size(3 << 19)));
/// assert_eq!(Size(65536).to_string(), "64K");
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(pub usize);

/// A number of things: `1000`, `1_000`, `1e6`, `10k`, or `inf` for `usize::MAX`.
///
/// `k`, `M` and `G` are powers of 1000.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Count(pub usize);

const SIZE_UNITS: [(&str, u64); 5] =
    [("P", 1 << 50), ("T", 1 << 40), ("G", 1 << 30), ("M", 1 << 20), ("K", 1 << 10)];

const SECOND: u64 = 1_000_000_000;

/// Nanoseconds in each unit, and its spellings, of which the first is displayed.
const TIME_UNITS: [(u64, &[&str]); 6] = [
    (3600 * SECOND, &["h", "hr", "hrs", "hour", "hours"]),
    (60 * SECOND, &["min", "m", "mins", "minute", "minutes"]),
    (SECOND, &["s", "", "sec", "secs", "second", "seconds"]),
    (1_000_000, &["ms", "msec", "millisecond", "milliseconds"]),
    (1_000, &["us", "\u{b5}s", "\u{3bc}s", "usec", "microsecond", "microseconds"]),
    (1, &["ns", "nsec", "nanosecond", "nanoseconds"]),
];

fn unknown_unit(unit: &str, known: &str) -> ParseError {
    ParseError::new(format!("{unit:?} is not a unit; use {known}"))
}

fn fit(number: u128) -> Result<usize, ParseError> {
    let too_large = |_| ParseError::new(format!("it is above {}; write inf for no limit", usize::MAX));
    number.try_into().map_err(too_large)
}

fn bytes_in(unit: &str) -> Option<u64> {
    if matches!(unit, "" | "b" | "byte" | "bytes") {
        return Some(1);
    }
    let (prefix, suffix) = unit.split_at_checked(1)?;
    let (_, bytes) = SIZE_UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(prefix))?;
    matches!(suffix, "" | "b" | "i" | "ib").then_some(*bytes)
}

impl FromStr for Size {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let Some(number) = Decimal::parse(text)? else { return Ok(Self(usize::MAX)) };
        let scale = bytes_in(&number.unit).ok_or_else(|| unknown_unit(&number.unit, "B, K, M, G, T or P"))?;
        fit(number.times(scale)?).map(Self)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = self.0 as u64;
        match SIZE_UNITS.iter().find(|&&(_, unit)| bytes >= unit && bytes.is_multiple_of(unit)) {
            Some((name, unit)) => f.pad(&format!("{}{name}", bytes / unit)),
            None => Count(self.0).fmt(f),
        }
    }
}

impl Value for Size {
    fn parse(text: &str) -> Result<Self, ParseError> {
        text.parse()
    }

    fn display(&self) -> String {
        self.to_string()
    }

    fn accepts() -> String {
        "a size such as 4096, 64k, 1.5M or inf".to_owned()
    }
}

impl FromStr for Count {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let Some(number) = Decimal::parse(text)? else { return Ok(Self(usize::MAX)) };
        let scale = match number.unit.as_str() {
            "" => 1,
            "k" => 1_000,
            "m" => 1_000_000,
            "g" => 1_000_000_000,
            unit => return Err(unknown_unit(unit, "none, or k, M or G for powers of 1000")),
        };
        fit(number.times(scale)?).map(Self)
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == usize::MAX { f.pad("inf") } else { f.pad(&self.0.to_string()) }
    }
}

impl Value for Count {
    fn parse(text: &str) -> Result<Self, ParseError> {
        text.parse()
    }

    fn display(&self) -> String {
        self.to_string()
    }

    fn accepts() -> String {
        "a count such as 1000, 1e6 or inf".to_owned()
    }
}

/// A bare number is in seconds. `inf` is [`Duration::MAX`], so add a value to an instant with `checked_add`.
impl Value for Duration {
    fn parse(text: &str) -> Result<Self, ParseError> {
        let Some(number) = Decimal::parse(text)? else { return Ok(Self::MAX) };
        let unit = TIME_UNITS.iter().find(|(_, names)| names.contains(&number.unit.as_str()));
        let (scale, _) = unit.ok_or_else(|| unknown_unit(&number.unit, "ns, us, ms, s, min or h"))?;
        let (nanos, second) = (number.times(*scale)?, u128::from(SECOND));
        let too_long = |_| ParseError::new("it is too long a time; write inf for no limit");
        Ok(Self::new((nanos / second).try_into().map_err(too_long)?, (nanos % second) as u32))
    }

    fn display(&self) -> String {
        let nanos = self.as_nanos();
        let units = TIME_UNITS.map(|(scale, names)| (u128::from(scale), names[0]));
        match units.into_iter().find(|&(scale, _)| nanos >= scale && nanos.is_multiple_of(scale)) {
            _ if *self == Self::MAX => "inf".to_owned(),
            Some((scale, name)) => format!("{}{name}", nanos / scale),
            None => "0s".to_owned(),
        }
    }

    fn accepts() -> String {
        "a time such as 500ms, 2s, 1.5min or inf".to_owned()
    }
}

impl Ordered for Size {}
impl Ordered for Count {}
impl Ordered for Duration {}
