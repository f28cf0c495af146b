//! The table of built-in transports.

use uct_core::transport::Setup;

use crate::settings::Entry;
use crate::{Device, Settings, SetupError, Transport};

/// What [`Transport`] says of one type, as a value.
pub(crate) struct Builtin {
    pub(crate) name: &'static str,
    pub(crate) settings: fn() -> &'static [&'static dyn Entry],
    pub(crate) devices: fn(&Settings) -> Vec<Device>,
    pub(crate) add_to: fn(&mut Setup, Option<&str>) -> Result<(), SetupError>,
}

impl Builtin {
    const fn of<T: Transport>() -> Self {
        Self { name: T::NAME, settings: T::settings, devices: T::devices, add_to: T::add_to }
    }
}

macro_rules! transports {
    ($($in_build:meta => $home:ident::$type:ident $(+ $settings:ident)?;)*) => {
        #[allow(unused, unreachable_pub, reason = "what is used depends on the features")]
        pub(crate) mod types {
            $(#[cfg($in_build)] pub use $home::$type;)*
        }

        #[allow(unused, unreachable_pub, reason = "what is used depends on the features")]
        pub(crate) mod settings {
            $(#[cfg($in_build)] pub use $home::{$($settings::*)?};)*
        }

        pub(crate) const ALL: &[Builtin] = &[$(#[cfg($in_build)] Builtin::of::<$home::$type>(),)*];
        pub(crate) const NAMES: &[&str] = &[$(#[cfg($in_build)] <$home::$type as Transport>::NAME,)*];
    };
}

// One line for each: when it is built, its type, and the module of its own settings if it has any.
transports! {
    feature = "self" => uct_core::Loopback;
    feature = "posix" => uct_mm::Posix + settings;
    feature = "sysv" => uct_mm::Sysv + settings;
    feature = "cma" => uct_mm::Cma + settings;
    feature = "xpmem" => uct_mm::Xpmem + settings;
    feature = "rc" => uct_ib::Rc + settings;
    feature = "tcp" => uct_tcp::Tcp;
    all() => crate::Worker;
}

pub(crate) fn named(name: &str) -> Option<&'static Builtin> {
    ALL.iter().find(|transport| transport.name.eq_ignore_ascii_case(name.trim()))
}
