//! The shared-memory transports, and what may differ between them.

use std::ffi::c_int;

use uct::{Settings, Transport};
use uct_conformance::Subject;

pub(crate) trait Shared: Transport {
    /// Whether importing a region takes a mapping.
    const MAPS_IMPORTS: bool = true;
    /// Whether a region is a file.
    const REGIONS_ARE_FILES: bool = false;
    /// The `CLONE_NEW*` namespaces that it cannot leave, and what it says from inside a new one.
    const STOPS_AT: &[(c_int, &str)] = &[];

    fn test_settings() -> Settings {
        Settings::default()
    }

    fn subject() -> Subject {
        Subject::of::<Self>().settings(Self::test_settings())
    }
}

impl Shared for uct::Posix {
    const REGIONS_ARE_FILES: bool = true;
}

#[cfg(feature = "sysv")]
impl Shared for uct::Sysv {
    const STOPS_AT: &[(c_int, &str)] = &[(libc::CLONE_NEWIPC, "another IPC namespace, which sysv cannot")];
}

#[cfg(feature = "cma")]
impl Shared for uct::Cma {
    const MAPS_IMPORTS: bool = false;
    const STOPS_AT: &[(c_int, &str)] = &[
        (libc::CLONE_NEWPID, "another PID namespace, which cma cannot"),
        (libc::CLONE_NEWUSER, "user namespace"),
    ];

    fn test_settings() -> Settings {
        Settings::default().with(&uct::settings::CMA_ANY_PTRACER, true).unwrap()
    }

    fn subject() -> Subject {
        Subject::of::<Self>().settings(Self::test_settings()).optional(true)
    }
}

#[cfg(feature = "xpmem")]
impl Shared for uct::Xpmem {
    /// A case that leaves root has opened an iface before, and the driver goes by who it was then.
    fn test_settings() -> Settings {
        Settings::default().with(&uct::settings::XPMEM_GROUP_ACCESS, true).unwrap()
    }

    fn subject() -> Subject {
        Subject::of::<Self>().settings(Self::test_settings()).optional(true)
    }
}

/// Makes a test for each transport of each `fn case<T: Shared>(t: &Test)`.
macro_rules! on_each_transport {
    ($($case:ident)*) => {
        on_each_transport!(posix: uct::Posix, $($case)*);
        #[cfg(feature = "sysv")]
        on_each_transport!(sysv: uct::Sysv, $($case)*);
        #[cfg(feature = "cma")]
        on_each_transport!(cma: uct::Cma, $($case)*);
        #[cfg(feature = "xpmem")]
        on_each_transport!(xpmem: uct::Xpmem, $($case)*);
    };
    ($name:ident: $transport:ty, $($case:ident)*) => {
        mod $name {$(
            #[test]
            fn $case() {
                uct_conformance::case!(<$transport as crate::Shared>::subject(), super::$case::<$transport>);
            }
        )*}
    };
}
pub(crate) use on_each_transport;
