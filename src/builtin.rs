//! The table of built-in transports, and all that follows from it.
#![allow(unused, unreachable_pub, reason = "what is used depends on the features")]

use std::any::Any;

use uct_core::erased::DynIface;

use crate::{Iface, WithTransport};

macro_rules! transports {
    ($($in_build:meta => $home:ident::$type:ident $(+ $settings:ident)?;)*) => {
        pub(crate) mod types {
            $(#[cfg($in_build)] pub use $home::$type;)*
        }

        pub(crate) mod settings {
            $(#[cfg($in_build)] pub use $home::{$($settings::*)?};)*
        }

        pub(crate) const NAMES: &[&str] =
            &[$(#[cfg($in_build)] <$home::$type as crate::Transport>::NAME,)*];

        /// Runs `work` on the transport that has exactly this name.
        pub(crate) fn with_named<W: WithTransport>(name: &str, work: W) -> Option<W::Output> {
            match name {
                $(#[cfg($in_build)] <$home::$type as crate::Transport>::NAME => {
                    Some(work.call::<$home::$type>())
                })*
                _ => None,
            }
        }

        #[allow(clippy::large_enum_variant, reason = "a box would cost a load on every call")]
        pub(crate) enum Variant {
            $(#[cfg($in_build)] $type($home::$type),)*
            Other(Box<dyn DynIface>),
        }

        impl Variant {
            pub(crate) fn new(iface: impl Iface) -> Self {
                let mut slot = Some(iface);
                $(#[cfg($in_build)] if let Some(iface) = take_if_it_is(&mut slot) {
                    return Self::$type(iface);
                })*
                Self::Other(Box::new(slot.expect("no built-in type took it")))
            }
        }

        /// Evaluates one expression for whichever built-in iface a [`Variant`] holds, or another for the box.
        macro_rules! dispatch {
            ($variant:expr, $iface:ident => $builtin:expr, $boxed:ident => $other:expr) => {
                match $variant {
                    $(#[cfg($in_build)] crate::builtin::Variant::$type($iface) => $builtin,)*
                    crate::builtin::Variant::Other($boxed) => $other,
                }
            };
        }
        pub(crate) use dispatch;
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

fn take_if_it_is<T: Any>(slot: &mut dyn Any) -> Option<T> {
    slot.downcast_mut::<Option<T>>()?.take()
}
