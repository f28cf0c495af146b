//! Typed settings with defaults and help, set in code or by `UCT_*` variables.
//!
//! Each crate declares its own [`Setting`]s as statics. A [`Settings`] holds the values that were chosen.
//!
//! ```
//! use ucs::settings::{Setting, Settings, Size};
//!
//! static RING_MAX: Setting<Size> = Setting::new("RING_MAX", "1M", "The largest ring.").range("4k", "16M");
//!
//! assert_eq!(Settings::default().get(&RING_MAX), Size(1 << 20));
//! assert!(Settings::default().with(&RING_MAX, Size(1)).is_err());
//!
//! let vars = [("UCT_RING_MAX", "64 KiB"), ("UCT_RNIG_MAX", "2M")];
//! let (settings, unknown) = Settings::from_vars(&[&RING_MAX], vars)?;
//! assert_eq!(settings.get(&RING_MAX), Size(65536));
//! assert_eq!(unknown[0].nearest.as_deref(), Some("UCT_RING_MAX"));
//! # Ok::<(), ucs::settings::SettingError>(())
//! ```

mod decimal;
mod error;
mod quantity;
mod schema;
mod value;

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt;
use std::sync::Arc;

pub use error::{ParseError, SettingError, UnknownName};
pub use quantity::{Count, Size};
pub use schema::{Entry, Setting};
pub use value::{Ordered, Value};

pub use crate::word_enum;

const PREFIX: &str = "UCT_";

/// The values chosen for any number of [`Setting`]s; the rest have their defaults. Cheap to clone.
#[derive(Clone, Default)]
pub struct Settings {
    chosen: Arc<BTreeMap<(&'static str, TypeId), Chosen>>,
}

#[derive(Clone)]
struct Chosen {
    value: Arc<dyn Any + Send + Sync>,
    text: String,
}

impl Settings {
    /// Reads the process's environment, as [`from_vars`](Self::from_vars) does.
    ///
    /// # Errors
    /// A value is malformed, out of range or not UTF-8.
    pub fn from_env(schema: &[&'static dyn Entry]) -> Result<(Self, Vec<UnknownName>), SettingError> {
        Self::from_vars(schema, std::env::vars_os())
    }

    /// Reads the `UCT_*` pairs of `vars`, and returns the names that `schema` lacks for the caller to warn of.
    ///
    /// A blank value counts as unset, and the last value of a name wins.
    ///
    /// # Errors
    /// A value is malformed, out of range or not UTF-8.
    pub fn from_vars(
        schema: &[&'static dyn Entry],
        vars: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Result<(Self, Vec<UnknownName>), SettingError> {
        let mut settings = Self::default();
        let mut unknown = Vec::new();
        for (name, value) in vars {
            let (name, value) = (name.as_ref().to_string_lossy(), value.as_ref());
            if !name.to_ascii_uppercase().starts_with(PREFIX) {
                continue;
            }
            let mut entries = schema.iter().filter(|entry| entry.variable() == name).peekable();
            if entries.peek().is_none() {
                unknown.push(UnknownName::new(&name, schema));
            }
            for entry in entries {
                let not_text = || SettingError::new(*entry, &value.to_string_lossy(), "it is not UTF-8");
                let text = value.to_str().ok_or_else(not_text)?;
                if !text.trim().is_empty() {
                    settings = entry.apply(settings, text)?;
                }
            }
        }
        Ok((settings, unknown))
    }

    /// Chooses `value` for `setting`.
    ///
    /// # Errors
    /// The value is outside the setting's range.
    pub fn with<T: Value>(mut self, setting: &Setting<T>, value: T) -> Result<Self, SettingError> {
        setting.check(&value)?;
        let chosen = Chosen { text: value.display(), value: Arc::new(value) };
        tracing::debug!(variable = setting.variable(), value = chosen.text, "setting chosen");
        Arc::make_mut(&mut self.chosen).insert(setting.key(), chosen);
        Ok(self)
    }

    /// The chosen value of `setting`, or its default. Call it at set-up: it searches and may parse.
    ///
    /// # Panics
    /// The setting was declared with a default that does not parse.
    pub fn get<T: Value>(&self, setting: &Setting<T>) -> T {
        let chosen = self.chosen.get(&setting.key()).and_then(|chosen| chosen.value.downcast_ref());
        chosen.cloned().unwrap_or_else(|| setting.default_value())
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.chosen.iter().map(|((name, _), chosen)| (name, &chosen.text))).finish()
    }
}
