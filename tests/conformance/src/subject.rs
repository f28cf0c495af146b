//! The transport under test.

use uct_core::settings::Entry;
use uct_core::transport::{Engine, Setup};
use uct_core::{Settings, SetupError, Transport};

/// A transport, and how to open it.
#[derive(Debug)]
#[must_use]
pub struct Subject {
    open: fn(Option<&str>, &Settings) -> Result<Engine, SetupError>,
    pub(crate) name: &'static str,
    pub(crate) schema: fn() -> &'static [&'static dyn Entry],
    pub(crate) device: Option<String>,
    pub(crate) settings: Settings,
    pub(crate) optional: bool,
    pub(crate) kills: u64,
}

impl Subject {
    /// `T` on its best device, with the default settings.
    pub fn of<T: Transport>() -> Self {
        Self {
            open: Setup::open::<T, Engine>,
            name: T::NAME,
            schema: T::settings,
            device: None,
            settings: Settings::default(),
            optional: false,
            kills: 1000,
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

    /// How many senders one case starts and kills, in place of a thousand. For a subject that is slow to set up.
    pub fn kills(self, kills: u64) -> Self {
        Self { kills, ..self }
    }

    pub(crate) fn open(&self, settings: &Settings) -> Result<Engine, SetupError> {
        (self.open)(self.device.as_deref(), settings)
    }
}

/// A well-formed copy of `address` that differs in one bit of its secret.
pub fn with_another_secret(address: &[u8]) -> Vec<u8> {
    const SECRET_AT: usize = 16;
    edited(address, SECRET_AT, address[SECRET_AT] ^ 1)
}

/// An address or a key with another byte `at`, and the checksum that goes with that.
pub fn edited(sealed: &[u8], at: usize, byte: u8) -> Vec<u8> {
    let mut bytes = sealed[..sealed.len() - 4].to_vec();
    bytes[at] = byte;
    let sum = bytes.iter().fold(0x811c_9dc5_u32, |sum, &it| (sum ^ u32::from(it)).wrapping_mul(0x0100_0193));
    [bytes, sum.to_le_bytes().to_vec()].concat()
}
