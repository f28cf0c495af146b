//! What a hit touches. It takes no lock: one compare-and-swap gets an entry, and one subtraction releases it.

pub(super) mod clock;
mod directory;
mod slot;

pub(super) use directory::{Directory, Place, Use};
pub(super) use slot::Slot;
