//! Memory that suits every open transport.

use std::sync::Arc;

use uct_core::transport::Owner;

use super::lanes::Lane;
use super::open::Opened;
use crate::{Buffer, Domain, Region, Rights, SetupError};

#[derive(Debug)]
pub(super) struct Domains {
    /// That of the best transport to other processes is first, and allocates the regions.
    all: Vec<Arc<dyn Domain>>,
    /// Only `rc` gains from buffers of its own, which are pinned.
    buffers: Arc<dyn Domain>,
}

impl Domains {
    pub(super) fn new(opened: &[Opened]) -> Self {
        let mut ranked: Vec<_> = opened.iter().collect();
        ranked.sort_by_key(|it| (it.lane == Lane::Loopback, it.is_risky(), it.lane));
        let buffers = ranked.iter().find(|it| it.lane == Lane::Rc).unwrap_or(&ranked[0]).domain.clone();
        Self { all: ranked.iter().map(|it| it.domain.clone()).collect(), buffers }
    }
}

impl Domain for Domains {
    fn buffer(&self, len: usize) -> Result<Buffer, SetupError> {
        self.buffers.buffer(len)
    }

    fn region(&self, len: usize, rights: Rights) -> Result<Region, SetupError> {
        let region = self.all[0].region(len, rights)?;
        self.all[1..].iter().try_for_each(|domain| domain.register(&region)).map(|()| region)
    }

    fn register(&self, region: &Region) -> Result<(), SetupError> {
        self.all.iter().try_for_each(|domain| domain.register(region))
    }

    fn expect_loans(&self, memory: &Owner<'_>, for_peers: bool) {
        self.buffers.expect_loans(memory, for_peers);
    }
}
