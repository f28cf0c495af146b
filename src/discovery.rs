//! Finding transports, their devices and their settings, and opening one by name.

use std::collections::HashSet;
use std::io::{self, Write};
use std::sync::Once;

use uct_core::transport::Setup;

use crate::settings::Entry;
use crate::{AnyIface, Device, Settings, SetupError, builtin};

/// The most characters of an unknown name that an error repeats.
const NAME_EXCERPT: usize = 80;

/// The names of the transports in this build, whether or not they work on this machine, and then `auto`.
pub fn transports() -> &'static [&'static str] {
    builtin::NAMES
}

/// Opens the named transport on its best device, with the [settings in the environment](settings_from_env).
///
/// # Errors
/// Those of [`settings_from_env`] and [`open_with`].
pub fn open(name: &str) -> Result<AnyIface, SetupError> {
    open_with(name, None, &settings_from_env()?)
}

/// Opens the named transport on `device`, or on its best one if that is `None` or blank.
///
/// The name may be in any letter case, with spaces around it.
///
/// ```
/// use uct::settings::{Count, MAX_ENDPOINTS};
/// use uct::{Settings, Tx};
///
/// let settings = Settings::default().with(&MAX_ENDPOINTS, Count(16))?;
/// # #[cfg(feature = "posix")]
/// assert_eq!(uct::open_with("posix", None, &settings)?.attributes().transport, "posix");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// If this build has no such transport, and those of [`Transport::open`](crate::Transport::open).
pub fn open_with(name: &str, device: Option<&str>, settings: &Settings) -> Result<AnyIface, SetupError> {
    let transport = builtin::named(name).ok_or_else(|| unknown_transport(name))?;
    let mut setup = Setup::new(settings)?;
    (transport.add_to)(&mut setup, device.map(str::trim).filter(|device| !device.is_empty()))?;
    setup.finish()
}

/// The devices of every transport, usable or not.
///
/// ```
/// for device in uct::devices(&uct::settings_from_env()?) {
///     match device.attributes {
///         Ok(attributes) => println!("{}/{}: {:?}", device.transport, device.name, attributes.features),
///         Err(why) => println!("{}/{}: {why}", device.transport, device.name),
///     }
/// }
/// # Ok::<(), uct::SetupError>(())
/// ```
pub fn devices(settings: &Settings) -> Vec<Device> {
    builtin::ALL.iter().flat_map(|transport| (transport.devices)(settings)).collect()
}

/// Every setting in this build, once: the common ones, and then each transport's.
///
/// ```
/// for entry in uct::schema() {
///     println!("{}={}  # {}", entry.variable(), entry.default_text(), entry.help());
/// }
/// ```
pub fn schema() -> Vec<&'static dyn Entry> {
    let mut seen = HashSet::new();
    let entries = uct_core::settings::ALL
        .iter()
        .chain(builtin::ALL.iter().flat_map(|transport| (transport.settings)()));
    entries.copied().filter(|entry| seen.insert(entry.variable())).collect()
}

/// Reads the `UCT_*` variables. Those that name no setting get a warning on stderr, in the first call.
///
/// # Errors
/// If a value is malformed or out of range. The error names the variable and says what it takes.
pub fn settings_from_env() -> Result<Settings, SetupError> {
    settings_from_env_with(&[])
}

/// As [`settings_from_env`], for a protocol that has `more` settings of its own.
///
/// # Errors
/// The same.
pub fn settings_from_env_with(more: &[&'static dyn Entry]) -> Result<Settings, SetupError> {
    static WARNED: Once = Once::new();
    let (settings, unknown) = Settings::from_env(&[&schema(), more].concat())
        .map_err(|error| SetupError::new("read the settings", error))?;
    WARNED.call_once(|| {
        let warnings: String = unknown.iter().map(|name| format!("uct: warning: {name}\n")).collect();
        // `eprint!` would panic on a closed pipe.
        let _ = io::stderr().write_all(warnings.as_bytes());
    });
    Ok(settings)
}

fn unknown_transport(name: &str) -> SetupError {
    let name: String = name.trim().chars().take(NAME_EXCERPT).collect();
    SetupError::new(format!("use the transport {name:?}"), "this build has none of that name")
        .with_remedy(format!("choose one of: {}", transports().join(", ")))
}
