//! The table from an `fi_addr_t` to a worker's address. Maps and tables are both this: the number is the place in it.

use std::collections::BTreeSet;

use uct::PeerId;

use crate::errno::{Errno, Result};
use crate::sys::FI_ADDR_NOTAVAIL;

/// A worker's short address.
pub(crate) type Name = [u8; 64];

#[derive(Default)]
pub(crate) struct AddressVector {
    entries: Vec<Option<Entry>>,
    /// A table gives out its lowest.
    vacant: BTreeSet<usize>,
    /// The places of each peer.
    places: BTreeSet<(PeerId, usize)>,
}

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub(crate) name: Name,
    pub(crate) id: PeerId,
}

impl AddressVector {
    /// A name that is there already gets a place of its own, so that the numbers of a table follow the order of insertion.
    pub(crate) fn insert(&mut self, name: &Name) -> Result<u64> {
        let id = PeerId::of(name).inspect_err(|error| tracing::warn!("fi_av_insert: {error}"))?;
        let place = self.vacant.pop_first().unwrap_or_else(|| {
            self.entries.push(None);
            self.entries.len() - 1
        });
        self.entries[place] = Some(Entry { name: *name, id });
        self.places.insert((id, place));
        Ok(place as u64)
    }

    pub(crate) fn remove(&mut self, address: u64) -> Result<PeerId> {
        let (id, place) = (self.get(address)?.id, address as usize);
        self.entries[place] = None;
        self.vacant.insert(place);
        self.places.remove(&(id, place));
        Ok(id)
    }

    pub(crate) fn get(&self, address: u64) -> Result<&Entry> {
        usize::try_from(address).ok().and_then(|place| self.entries.get(place)?.as_ref()).ok_or(Errno::INVAL)
    }

    pub(crate) fn address_of(&self, id: PeerId) -> u64 {
        self.places
            .range((id, 0)..=(id, usize::MAX))
            .next()
            .map_or(FI_ADDR_NOTAVAIL, |&(_, place)| place as u64)
    }
}
