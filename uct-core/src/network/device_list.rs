//! The value of `UCT_NET_DEVICES`.

use ucs::settings::{ParseError, Value};

/// Which devices may be used: `all`, a list such as `eth0,mlx5_0:1`, or all but a list, as in `^docker0,eth1`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceList {
    names: Vec<String>,
    excludes: bool,
}

impl DeviceList {
    pub(super) const ALL: Self = Self { names: Vec::new(), excludes: true };

    /// Whether the device `name` may be used. `mlx5_0` in the list stands for each port, such as `mlx5_0:1`.
    pub fn allows(&self, name: &str) -> bool {
        let without_port = name.split_once(':').map_or(name, |(device, _)| device);
        let is_listed = |name: &str| self.names.iter().any(|listed| listed.eq_ignore_ascii_case(name));
        (is_listed(name) || is_listed(without_port)) != self.excludes
    }

    /// The devices that were asked for by name.
    pub fn wanted(&self) -> &[String] {
        if self.excludes { &[] } else { &self.names }
    }
}

impl std::str::FromStr for DeviceList {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::parse(text)
    }
}

impl Value for DeviceList {
    fn parse(text: &str) -> Result<Self, ParseError> {
        let items = Vec::<String>::parse(text)?;
        let excludes = items.first().ok_or_else(|| ParseError::new("it names no device"))?.starts_with('^');
        let mut names = Vec::new();
        for item in &items {
            let name = item.strip_prefix('^').filter(|_| excludes).unwrap_or(item).trim();
            if name.contains('^') {
                return Err(ParseError::new("a ^ goes before the first name, and excludes the whole list"));
            }
            if name.is_empty() || name.contains(|c: char| c.is_whitespace() || "/;*\"'".contains(c)) {
                return Err(ParseError::new("it needs whole names of devices, with commas between them"));
            }
            names.push(name.to_owned());
        }
        match (names.iter().any(|name| name.eq_ignore_ascii_case("all")), excludes) {
            (false, _) => Ok(Self { names, excludes }),
            (true, false) if names.len() == 1 => Ok(Self::ALL),
            (true, _) => Err(ParseError::new("all must stand alone")),
        }
    }

    fn display(&self) -> String {
        match (self.names.join(","), self.excludes) {
            (names, false) => names,
            (names, true) if names.is_empty() => "all".to_owned(),
            (names, true) => format!("^{names}"),
        }
    }

    fn accepts() -> String {
        "all, a comma-separated list of devices, or ^ and a list of those to leave out".to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_allow_what_they_say() {
        let devices = ["eth0", "eth01", "mlx5_0:1", "mlx5_0:2"];
        for (text, expected) in [
            (" ALL ", &devices[..]),
            ("eth0", &["eth0"]),
            ("ETH0 , mlx5_0:1,", &["eth0", "mlx5_0:1"]),
            ("mlx5_0", &["mlx5_0:1", "mlx5_0:2"]),
            ("^eth0,mlx5_0:2", &["eth01", "mlx5_0:1"]),
            ("^ eth0,^mlx5_0", &["eth01"]),
        ] {
            let list = DeviceList::parse(text).unwrap();
            assert_eq!(devices.into_iter().filter(|name| list.allows(name)).collect::<Vec<_>>(), expected);
            assert_eq!(DeviceList::parse(&list.display()), Ok(list));
        }
    }

    #[test]
    fn unclear_lists_are_refused() {
        for text in ["", ",", "^", "^^a", "a,^b", "a b", "a;b", "eth*", "^all", "all,a", "../a"] {
            assert!(DeviceList::parse(text).is_err(), "{text}");
        }
    }
}
