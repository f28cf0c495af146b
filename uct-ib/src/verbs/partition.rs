//! Partition keys.

use std::fmt;

use ucs::settings::{ParseError, Value};

const FULL_MEMBER: u16 = 0x8000;

/// The number of an InfiniBand partition: a partition key without its bit for full membership.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partition(u16);

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl Value for Partition {
    fn parse(text: &str) -> Result<Self, ParseError> {
        let text = text.trim().to_ascii_lowercase();
        // Keys are written in hex everywhere, so a bare number would be ambiguous.
        let key = text.strip_prefix("0x").and_then(|digits| u16::from_str_radix(digits, 16).ok());
        key.and_then(|key| Pkey(key).partition()).ok_or_else(|| ParseError::new("it is no partition key"))
    }

    fn display(&self) -> String {
        self.to_string()
    }

    fn accepts() -> String {
        "a partition key from 0x1 to 0xffff, whose highest bit is ignored".to_owned()
    }
}

/// An entry of a port's table of partition keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Pkey(pub(super) u16);

impl Pkey {
    /// An empty entry has none.
    pub(super) fn partition(self) -> Option<Partition> {
        Some(Partition(self.0 & !FULL_MEMBER)).filter(|partition| partition.0 != 0)
    }

    pub(super) fn is_full(self) -> bool {
        self.0 & FULL_MEMBER != 0
    }

    pub(super) fn reaches(self, other: Self) -> bool {
        self.partition() == other.partition() && (self.is_full() || other.is_full())
    }

    /// The first entry of `table` in the `wanted` partition with full membership, or else the first in it.
    pub(super) fn choose(table: &[Self], wanted: Option<Partition>) -> Option<(u16, Self)> {
        let fits = |(_, key): &(u16, Self)| {
            key.partition().is_some_and(|it| wanted.is_none_or(|wanted| it == wanted))
        };
        (0..=u16::MAX).zip(table.iter().copied()).filter(fits).min_by_key(|(_, key)| !key.is_full())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_is_written_in_hex_with_or_without_its_membership() {
        for text in ["0x12", " 0X8012 ", "0x0012"] {
            assert_eq!(Partition::parse(text).unwrap().display(), "0x12");
        }
        for text in ["", "12", "0x", "0x0", "0x8000", "0x10000", "0x-1"] {
            assert!(Partition::parse(text).is_err(), "{text}");
        }
    }
}
