//! Shared memory that has no name, so that nothing is left behind, and that no peer can shrink.

mod file;
mod mapping;

pub(crate) use file::SharedFile;
pub(crate) use mapping::{Mapping, SharedPages};
