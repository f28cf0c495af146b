//! An iface whose transport is chosen at run time.

mod iface;

pub use iface::AnyIface;
