//! The declaration of one setting.

use std::any::TypeId;
use std::fmt;

use super::{Ordered, PREFIX, SettingError, Settings, Value};

/// A setting's name, type, default and help. See the [module](super) for an example.
#[derive(Debug)]
pub struct Setting<T> {
    name: &'static str,
    default: &'static str,
    help: &'static str,
    range: Option<Range<T>>,
}

#[derive(Debug)]
struct Range<T> {
    min: &'static str,
    max: &'static str,
    within: fn(&T, &T, &T) -> bool,
}

impl<T: Value> Setting<T> {
    /// Declares the setting whose variable is `UCT_` and `name`. `default` is written as a user would type it.
    pub const fn new(name: &'static str, default: &'static str, help: &'static str) -> Self {
        Self { name, default, help, range: None }
    }

    /// Refuses values below `min` or above `max`.
    #[must_use]
    pub const fn range(mut self, min: &'static str, max: &'static str) -> Self
    where
        T: Ordered,
    {
        self.range = Some(Range { min, max, within: T::within });
        self
    }

    pub(super) fn key(&self) -> (&'static str, TypeId) {
        (self.name, TypeId::of::<T>())
    }

    pub(super) fn default_value(&self) -> T {
        self.declared(self.default)
    }

    pub(super) fn check(&self, value: &T) -> Result<(), SettingError> {
        match self.range {
            Some(Range { min, max, within }) if !within(value, &self.declared(min), &self.declared(max)) => {
                Err(SettingError::new(self, &value.display(), "it is out of range"))
            }
            _ => Ok(()),
        }
    }

    /// Parses text from the declaration, where a mistake is the programmer's and not the user's.
    fn declared(&self, text: &str) -> T {
        T::parse(text).unwrap_or_else(|why| panic!("{} is declared with {text:?}: {why}", self.variable()))
    }
}

/// A [`Setting`] of any type, so that settings can be listed and read from text. No other type implements it.
pub trait Entry: sealed::Sealed + fmt::Debug + Sync {
    /// The environment variable, such as `UCT_RING_MAX`.
    fn variable(&self) -> String;

    /// The default, as it was declared.
    fn default_text(&self) -> &'static str;

    /// What the setting does.
    fn help(&self) -> &'static str;

    /// The forms that a value may take, and its range.
    fn accepts(&self) -> String;

    /// The value that `settings` gives this setting.
    fn current(&self, settings: &Settings) -> String;

    /// Parses `text` and chooses it in `settings`.
    ///
    /// # Errors
    /// The value is malformed or out of range.
    fn apply(&self, settings: Settings, text: &str) -> Result<Settings, SettingError>;
}

mod sealed {
    pub trait Sealed {}

    impl<T: super::Value> Sealed for super::Setting<T> {}
}

impl<T: Value> Entry for Setting<T> {
    fn variable(&self) -> String {
        format!("{PREFIX}{}", self.name)
    }

    fn default_text(&self) -> &'static str {
        self.default
    }

    fn help(&self) -> &'static str {
        self.help
    }

    fn accepts(&self) -> String {
        match self.range {
            Some(Range { min, max, .. }) => format!("{}, from {min} to {max}", T::accepts()),
            None => T::accepts(),
        }
    }

    fn current(&self, settings: &Settings) -> String {
        settings.get(self).display()
    }

    fn apply(&self, settings: Settings, text: &str) -> Result<Settings, SettingError> {
        let value = T::parse(text).map_err(|why| SettingError::new(self, text, why))?;
        settings.with(self, value)
    }
}
