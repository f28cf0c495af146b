//! Mappings kept in hand, since the kernel moves none for a process that is near `vm.max_map_count`.

use std::sync::Arc;

use uct_core::{Error, Result};

use super::{Mapping, SharedFile};

/// The kernel wants up to six free, and lets a process go one over the limit.
const COUNT: usize = 8;

#[derive(Debug)]
pub(crate) struct SpareMappings {
    /// Mappings of the same page of a file are never merged.
    file: Arc<SharedFile>,
    mappings: Vec<Mapping>,
}

impl SpareMappings {
    pub(crate) fn new(file: Arc<SharedFile>) -> Result<Self> {
        let mut spare = Self { file, mappings: Vec::with_capacity(COUNT) };
        spare.refill().map(|()| spare)
    }

    /// Runs `remap`, and once more without the spare mappings if the system refuses it.
    pub(crate) fn lend<T>(&mut self, mut remap: impl FnMut() -> Result<T>) -> Result<T> {
        match remap() {
            Err(Error::Limit { .. } | Error::Os { .. }) => {
                self.mappings.clear();
                let result = remap();
                // If another thread has taken their place, the next refusal tries again.
                let _ = self.refill();
                result
            }
            result => result,
        }
    }

    fn refill(&mut self) -> Result<()> {
        while self.mappings.len() < COUNT {
            self.mappings.push(Mapping::new(&self.file, 1)?);
        }
        Ok(())
    }
}
