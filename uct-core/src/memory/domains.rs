//! Memory that suits every open transport.

use std::sync::Arc;

use super::Owner;
use crate::{Buffer, Domain, Features, Region, Rights, SetupError};

#[derive(Debug)]
pub(crate) struct Domains {
    /// That of the best transport to other processes is first, and allocates the regions.
    all: Vec<Arc<dyn Domain>>,
    /// Only an adapter gains from buffers of its own, which are pinned.
    buffers: Arc<dyn Domain>,
}

impl Domains {
    /// One domain for those of all transports, of which there is at least one.
    pub(crate) fn join<'a>(
        domains: impl Iterator<Item = (Features, &'a Arc<dyn Domain>)>,
    ) -> Arc<dyn Domain> {
        let mut ranked: Vec<_> = domains.collect();
        if let [(_, only)] = ranked[..] {
            return only.clone();
        }
        ranked.sort_by_key(|(features, _)| !features.contains(Features::INTER_PROCESS));
        let has_adapter =
            |features: Features| features.contains(Features::INTER_HOST | Features::ONE_SIDED_RMA);
        let buffers = ranked.iter().find(|it| has_adapter(it.0)).unwrap_or(&ranked[0]).1.clone();
        Arc::new(Self { all: ranked.into_iter().map(|(_, domain)| domain.clone()).collect(), buffers })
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
        self.all.iter().for_each(|domain| domain.expect_loans(memory, for_peers));
    }
}
