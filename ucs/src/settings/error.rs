//! What users are told about bad values and unknown names.

use std::fmt;

use super::Entry;

/// The most characters of a user's text that a message repeats.
const EXCERPT: usize = 80;

/// Why some text is not a [`Value`](super::Value).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(String);

impl ParseError {
    /// An error with this reason, which should say the fix.
    pub fn new(reason: impl Into<String>) -> Self {
        Self(reason.into())
    }
}

/// A value that a setting refused. `Debug` gives the same sentence as `Display`, for `main` to print.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{variable}={value:?}: {reason} (it takes {accepts})")]
pub struct SettingError {
    variable: String,
    value: String,
    reason: String,
    accepts: String,
}

impl SettingError {
    pub(super) fn new(entry: &dyn Entry, value: &str, reason: impl ToString) -> Self {
        let (variable, accepts) = (entry.variable(), entry.accepts());
        Self { variable, value: excerpt(value), reason: reason.to_string(), accepts }
    }

    /// The variable of the setting, such as `UCT_RING_MAX`.
    pub fn variable(&self) -> &str {
        &self.variable
    }
}

impl fmt::Debug for SettingError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A `UCT_*` variable that names no setting. It displays as a warning.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnknownName {
    /// The variable that was set.
    pub name: String,
    /// The known variable that is most like it, unless the schema is empty.
    pub nearest: Option<String>,
}

impl UnknownName {
    pub(super) fn new(name: &str, schema: &[&'static dyn Entry]) -> Self {
        let name = excerpt(name);
        let upper = name.to_ascii_uppercase();
        let known = schema.iter().map(|entry| entry.variable());
        Self { nearest: known.min_by_key(|known| strsim::osa_distance(known, &upper)), name }
    }
}

impl fmt::Display for UnknownName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is not a setting and is ignored", self.name.escape_debug())?;
        self.nearest.iter().try_for_each(|nearest| write!(f, "; the nearest is {nearest}"))
    }
}

pub(super) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(EXCERPT) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
