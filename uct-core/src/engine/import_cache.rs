//! Released imports that stay mapped, so that importing them again needs neither the owner nor the kernel.

use super::Core;
use super::imports::Known;
use crate::Ep;
use crate::transport::Id;

impl Core {
    /// Keeps an import that has no users. It gets a new id, which makes its old keys stale.
    pub(super) fn cache(&mut self, ep: Ep, id: Id) {
        let Some(endpoint) = self.endpoints.get_mut(ep) else { return };
        let Some(import) = self.imports.remove(id) else { return };
        let (region, id) = (import.region, self.imports.insert(import));
        endpoint.imports.insert(region, Known::Imported(id));
        endpoint.cached.insert(id, region);
        if endpoint.cached.len() > self.max_cached {
            self.evict_oldest(ep);
        }
    }

    /// Returns whether there was one.
    pub(super) fn evict_oldest(&mut self, ep: Ep) -> bool {
        let oldest = self.endpoints.get_mut(ep).and_then(|endpoint| endpoint.cached.pop_first());
        oldest.map(|(_, region)| self.revoked(ep, region)).is_some()
    }

    /// Empties the cache of every endpoint, and returns whether any held something.
    pub(super) fn evict_all(&mut self) -> bool {
        let holders = self.endpoints.iter_mut().filter(|(_, endpoint)| !endpoint.cached.is_empty());
        let holders: Vec<_> = holders.map(|(ep, _)| ep).collect();
        for &ep in &holders {
            while self.evict_oldest(ep) {}
        }
        !holders.is_empty()
    }
}
