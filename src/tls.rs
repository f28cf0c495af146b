//! The setting `UCT_TLS`.

use ucs::settings::{ParseError, Setting, Value};

/// The transports that a [`Worker`](crate::Worker) may open.
#[doc(alias = "UCX_TLS")]
pub static TLS: Setting<TransportList> = Setting::new("TLS", "all", "Transports that a worker may open");

/// Every transport that a worker knows, best first, whether or not this build has it.
pub(crate) const RANKED: [&str; 7] = ["self", "posix", "sysv", "xpmem", "cma", "rc", "tcp"];
pub(crate) const NETWORK: [&str; 2] = ["rc", "tcp"];

/// The words that stand for any transport of a group.
const GROUPS: &[(&str, &[&str])] = &[
    ("all", &RANKED),
    ("sm", &["posix", "sysv", "xpmem", "cma"]),
    ("shm", &["posix", "sysv", "xpmem", "cma"]),
    ("mm", &["posix", "sysv", "xpmem"]),
    ("ib", &["rc"]),
    ("rc_v", &["rc"]),
    ("rc_verbs", &["rc"]),
];

/// Which transports may be used: `all`, a list such as `self,sm,tcp`, or all but a list, as in `^rc,tcp`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransportList {
    words: Vec<&'static str>,
    excludes: bool,
}

impl TransportList {
    pub(crate) fn allows(&self, name: &str) -> bool {
        let is_in_group =
            GROUPS.iter().any(|(word, names)| self.words.contains(word) && names.contains(&name));
        (is_in_group || self.words.contains(&name)) != self.excludes
    }

    /// Whether it asks for a transport by its own name.
    pub(crate) fn names(&self, name: &str) -> bool {
        !self.excludes && self.words.contains(&name)
    }
}

fn words() -> impl Iterator<Item = &'static str> {
    RANKED.into_iter().chain(GROUPS.iter().map(|&(word, _)| word))
}

impl std::str::FromStr for TransportList {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::parse(text)
    }
}

impl Value for TransportList {
    fn parse(text: &str) -> Result<Self, ParseError> {
        let items = Vec::<String>::parse(text)?;
        let excludes =
            items.first().ok_or_else(|| ParseError::new("it names no transport"))?.starts_with('^');
        let word = |item: &String| {
            let item = item.strip_prefix('^').filter(|_| excludes).unwrap_or(item).trim();
            if item.contains('^') {
                return Err(ParseError::new("a ^ goes before the first name, and excludes the whole list"));
            }
            words().find(|word| word.eq_ignore_ascii_case(item)).ok_or_else(|| {
                ParseError::new(format!("{:?} is no transport", item.chars().take(40).collect::<String>()))
            })
        };
        let list = Self { words: items.iter().map(word).collect::<Result<_, _>>()?, excludes };
        if !RANKED.into_iter().any(|name| list.allows(name)) {
            return Err(ParseError::new("it excludes every transport"));
        }
        Ok(list)
    }

    fn display(&self) -> String {
        format!("{}{}", if self.excludes { "^" } else { "" }, self.words.join(","))
    }

    fn accepts() -> String {
        let words = words().collect::<Vec<_>>().join(", ");
        format!("a comma-separated list, or ^ and a list of those to leave out, of: {words}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_allow_what_they_say() {
        for (text, expected) in [
            (" ALL ", "self posix sysv xpmem cma rc tcp"),
            ("tcp , Self,", "self tcp"),
            ("sm", "posix sysv xpmem cma"),
            ("mm,ib", "posix sysv xpmem rc"),
            ("^shm,rc", "self tcp"),
            ("^ posix,^tcp", "self sysv xpmem cma rc"),
        ] {
            let list = TransportList::parse(text).unwrap();
            let allowed: Vec<_> = RANKED.into_iter().filter(|&it| list.allows(it)).collect();
            assert_eq!(allowed.join(" "), expected);
            assert_eq!(TransportList::parse(&list.display()), Ok(list));
        }
    }

    #[test]
    fn unclear_lists_are_refused() {
        for text in ["", ",", "^", "^^tcp", "sm,^tcp", "sm tcp", "tpc", "^all", "auto"] {
            assert!(TransportList::parse(text).is_err(), "{text}");
        }
    }
}
