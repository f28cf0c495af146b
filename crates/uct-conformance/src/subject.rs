//! The transport under test.

use uct_core::settings::Entry;
use uct_core::{Settings, SetupError, Transport};

use crate::Erased;

type Forge = fn(&[u8]) -> Vec<u8>;

/// A transport, and how to open it.
#[derive(Debug)]
#[must_use]
pub struct Subject {
    open: fn(Option<&str>, &Settings) -> Result<Erased, SetupError>,
    pub(crate) name: &'static str,
    pub(crate) schema: fn() -> &'static [&'static dyn Entry],
    pub(crate) device: Option<String>,
    pub(crate) settings: Settings,
    pub(crate) optional: bool,
    pub(crate) forge: Option<Forge>,
}

impl Subject {
    /// `T` on its best device, with the default settings.
    pub fn of<T: Transport>() -> Self {
        Self {
            open: |device, settings| T::open(device, settings).map(Erased::new),
            name: T::NAME,
            schema: T::settings,
            device: None,
            settings: Settings::default(),
            optional: false,
            forge: None,
        }
    }

    /// Opens this device.
    pub fn device(self, device: impl Into<String>) -> Self {
        Self { device: Some(device.into()), ..self }
    }

    /// Opens it with these settings.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Whether a machine that cannot open it skips the cases. Otherwise they fail.
    pub fn optional(self, optional: bool) -> Self {
        Self { optional, ..self }
    }

    /// How to make a well-formed copy of an address that differs only in its secret. The suite cannot know
    /// where that lies, so without this it skips the case of a caller with the wrong one.
    pub fn forge(self, forge: fn(&[u8]) -> Vec<u8>) -> Self {
        Self { forge: Some(forge), ..self }
    }

    pub(crate) fn open(&self, settings: &Settings) -> Result<Erased, SetupError> {
        (self.open)(self.device.as_deref(), settings)
    }
}
