//! What endpoints leave behind when they end, for the layer that shares an iface among tasks. It is no part of the API.

use super::Sender;
use crate::Ep;
use crate::tag::Filter;

#[doc(hidden)]
impl Sender<'_> {
    /// Whether `ep` has left tagged messages or bytes of its stream.
    pub fn has_leftovers(&mut self, ep: Ep) -> bool {
        self.core.has_stream(ep) || self.core.probe(Filter::ANY.from(ep)).is_some()
    }

    pub fn discard_stream(&mut self, ep: Ep) {
        self.core.discard_stream(ep);
    }

    /// Counts `cost` against the budget in place of `charged`, for what that layer keeps of an endpoint that has ended.
    pub fn recharge(&mut self, charged: &mut usize, cost: usize) {
        self.core.charge(Ep::NONE, cost);
        self.core.refund(Ep::NONE, std::mem::replace(charged, cost));
    }
}
