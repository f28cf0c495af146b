//! Shared memory that has no name, so that nothing is left behind, and that no peer can shrink.

mod file;
mod mapping;
mod spare;

pub(crate) use file::{SharedFile, check_memory};
pub(crate) use mapping::{Mapping, SharedPages, TOO_SHORT, populate};
pub(crate) use spare::SpareMappings;
