//! The value of `UCT_TCP_PORT_RANGE`.

use ucs::settings::{ParseError, Value};

/// The ports that may be listened on: `any`, one port, or a range such as `7000-7099`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortRange {
    first: u16,
    last: u16,
}

impl PortRange {
    /// Binding to port 0 has the kernel choose.
    const ANY: Self = Self { first: 0, last: 0 };

    /// Each port once. The start is random, so that the ranks on a host do not all try the same ones.
    pub(super) fn candidates(self) -> impl Iterator<Item = u16> {
        let count = u64::from(self.last - self.first) + 1;
        let start = self.first + (ucs::os::random_id() % count) as u16;
        (start..=self.last).chain(self.first..start)
    }
}

impl std::str::FromStr for PortRange {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::parse(text)
    }
}

impl Value for PortRange {
    fn parse(text: &str) -> Result<Self, ParseError> {
        if ["any", "auto", "0"].iter().any(|word| text.trim().eq_ignore_ascii_case(word)) {
            return Ok(Self::ANY);
        }
        let port = |text: &str| text.trim().parse().ok().filter(|&port: &u16| port != 0);
        let (first, last) = text.split_once(['-', ':']).unwrap_or((text, text));
        match (port(first), port(last)) {
            (Some(first), Some(last)) if first <= last => Ok(Self { first, last }),
            (Some(_), Some(_)) => Err(ParseError::new("the lower port goes first")),
            _ => Err(ParseError::new("a port is a number from 1 to 65535")),
        }
    }

    fn display(&self) -> String {
        match *self {
            Self::ANY => "any".to_owned(),
            Self { first, last } if first == last => first.to_string(),
            Self { first, last } => format!("{first}-{last}"),
        }
    }

    fn accepts() -> String {
        "any, a port, or a range such as 7000-7099".to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_port_is_tried_once() {
        for (text, expected) in [("Any", 0..=0), ("80", 80..=80), (" 7 - 9", 7..=9), ("1:65535", 1..=65535)] {
            let range = PortRange::parse(text).unwrap();
            let mut ports: Vec<_> = range.candidates().collect();
            ports.sort_unstable();
            assert!(ports.into_iter().eq(expected), "{text}");
            assert_eq!(PortRange::parse(&range.display()), Ok(range));
        }
    }

    #[test]
    fn bad_ranges_are_refused() {
        for text in ["", "-5", "5-", "9-7", "0-9", "65536", "1-2-3", "7,8", "http"] {
            assert!(PortRange::parse(text).is_err(), "{text}");
        }
    }
}
