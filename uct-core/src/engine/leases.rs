//! Our regions that peers reach without the queue. Each stays alive until those peers have let go.

use std::collections::HashMap;
use std::sync::Arc;

use super::Core;
use super::endpoint::Owed;
use super::wire::{Answer, Terms};
use crate::memory::DroppedRegions;
use crate::switchboard::watch::Alarm;
use crate::transport::Block;
use crate::{Ep, Error};

pub(super) struct Leases {
    by_region: HashMap<u64, Lease>,
    retired: Arc<DroppedRegions>,
}

struct Lease {
    block: Arc<Block>,
    /// Grants are counted, since a second import may overtake the release of the first.
    grants: HashMap<Ep, usize>,
}

impl Leases {
    pub(super) fn new(alarm: Alarm) -> Self {
        Self { by_region: HashMap::new(), retired: DroppedRegions::new(alarm).into() }
    }

    #[inline(always)]
    pub(super) fn any_retired(&self) -> bool {
        !self.retired.is_empty()
    }

    /// Ends every grant of `region` to `ep`.
    pub(super) fn end(&mut self, region: u64, ep: Ep) {
        if let Some(lease) = self.by_region.get_mut(&region) {
            lease.grants.remove(&ep);
            if lease.grants.is_empty() {
                self.by_region.remove(&region);
            }
        }
    }
}

impl Core {
    /// Answers an `IMPORT`.
    pub(super) fn lend(&mut self, ep: Ep, region: u64) -> Owed {
        let block = match self.regions.find(region) {
            Ok(block) if block.watch(&self.leases.retired) => block,
            _ => return Owed::Reply(Answer::Failed(Error::RegionGone)),
        };
        let len = block.served_from.unwrap_or(0).saturating_add(block.memory().bytes().len() as u64);
        let terms = Terms { len, rights: block.rights(), is_borrowed: block.is_borrowed() };
        Owed::Lent(self.grant(ep, region, block), terms)
    }

    fn grant(&mut self, ep: Ep, region: u64, block: Arc<Block>) -> Answer {
        let Some(endpoint) = self.endpoints.get_mut(ep) else { return Answer::Done(0) };
        let is_served = block.served_from.is_some() || endpoint.leased.len() >= self.max_imports;
        match if is_served { Ok(None) } else { self.lanes.link(endpoint.lane).grant(ep, &block) } {
            Ok(Some(grant)) => {
                let lease = self.leases.by_region.entry(region);
                let lease = lease.or_insert_with(|| Lease { block, grants: HashMap::new() });
                *lease.grants.entry(ep).or_default() += 1;
                endpoint.leased.insert(region);
                Answer::Granted(grant)
            }
            Ok(None) => Answer::Done(0),
            Err(Error::WouldBlock) => Answer::Failed(Error::WouldBlock),
            Err(error) => {
                tracing::warn!(%error, "a region is served through the queue");
                Answer::Done(0)
            }
        }
    }

    /// Acts on a `RELEASE`.
    pub(super) fn released(&mut self, ep: Ep, region: u64) {
        match self.leases.by_region.get_mut(&region).and_then(|lease| lease.grants.get_mut(&ep)) {
            Some(grants @ 2..) => *grants -= 1,
            last => {
                if last.is_some()
                    && let Some(endpoint) = self.endpoints.get(ep)
                {
                    self.lanes.link(endpoint.lane).end_grant(ep, &self.leases.by_region[&region].block);
                }
                self.leases.end(region, ep);
                self.update(ep, |endpoint| _ = endpoint.leased.remove(&region));
            }
        }
    }

    /// Asks peers to let go of the regions that were dropped.
    pub(super) fn revoke_retired(&mut self) {
        for region in self.leases.retired.take() {
            let holders =
                self.leases.by_region.get(&region).into_iter().flat_map(|lease| lease.grants.keys());
            for ep in holders.copied().collect::<Vec<_>>() {
                self.update(ep, |endpoint| endpoint.owed.push_back(Owed::Revoke(region)));
            }
        }
    }
}
