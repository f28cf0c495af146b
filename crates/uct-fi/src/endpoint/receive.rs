//! Receives, and the ways to look at a message first.
#![allow(unsafe_code)]

use std::collections::hash_map::Entry;

use uct::tag::Filter;
use uct::{Ep, Error};

use super::operation::Operation;
use super::{Call, Endpoint, Kind};
use crate::domain::Resources;
use crate::errno::{Errno, Result, check_flags, ensure};
use crate::memory::Buffers;
use crate::offer::RX_FLAGS;
use crate::sys::*;

const UNUSUAL: u64 = FI_MULTI_RECV | FI_PEEK | FI_CLAIM | FI_DISCARD;
/// Those that a receive may have, and that change nothing.
const IGNORED: u64 = FI_MORE | FI_REMOTE_CQ_DATA | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;

#[inline(always)]
fn filter(kind: Kind, (tag, ignore): (u64, u64), sender: Option<Ep>) -> Filter {
    let filter = Filter::masked(tag, !ignore).in_context(kind as u8).truncating();
    sender.map_or(filter, |ep| filter.from(ep))
}

impl Endpoint {
    /// `tags` are the tag and the bits of it to ignore.
    #[inline(always)]
    pub(crate) fn receive(
        &mut self,
        kind: Kind,
        tags: (u64, u64),
        sink: Buffers<'_>,
        call: Call,
        resources: &mut Resources,
    ) -> Result<()> {
        // A default of many messages to a buffer is meant for untagged ones.
        let defaults = if kind == Kind::Tagged { self.rx_flags & !FI_MULTI_RECV } else { self.rx_flags };
        let (flags, Call { peer, context, .. }) = (call.flags.unwrap_or(defaults), call);
        if flags & UNUSUAL == 0 {
            let operation = self.begin_receive(kind, sink, context, flags, resources)?;
            let ep = self.sender(kind, peer, resources)?;
            if self.post(filter(kind, tags, ep), sink, operation).is_ok() {
                return Ok(());
            }
        }
        self.receive_slowly(kind, tags, sink, Call::with_flags(peer, context, flags), resources)
    }

    #[inline(always)]
    fn begin_receive(
        &self,
        kind: Kind,
        sink: Buffers<'_>,
        context: Context,
        flags: u64,
        resources: &Resources,
    ) -> Result<Operation> {
        check_flags(flags, RX_FLAGS | UNUSUAL | IGNORED)?;
        ensure(self.is_enabled, Errno::OPBADSTATE)?;
        let is_queued = self.bindings.admit(FI_RECV, flags, resources)?;
        let (address, capacity) = (sink.address(), sink.len());
        Ok(Operation { context, kind: FI_RECV | kind.flag(), is_queued, address, capacity, extra: None })
    }

    /// The only peer that a receive is for, if there is one.
    #[inline(always)]
    fn sender(&mut self, kind: Kind, peer: u64, resources: &Resources) -> Result<Option<Ep>> {
        if peer == FI_ADDR_UNSPEC || self.directed_kinds & kind.flag() == 0 {
            Ok(None)
        } else {
            self.resolve(peer, resources).map(Some)
        }
    }

    #[inline(always)]
    fn post(&mut self, filter: Filter, sink: Buffers<'_>, operation: Operation) -> uct::Result<()> {
        // SAFETY: the buffers are valid until the operation is reported, which is after its request has finished.
        let ticket = unsafe { self.worker.recv_raw(filter, sink.ranges()) }?;
        self.operations.insert(ticket, operation);
        Ok(())
    }

    /// For a receive with unusual flags, or one that the worker refuses.
    #[inline(never)]
    fn receive_slowly(
        &mut self,
        kind: Kind,
        tags: (u64, u64),
        sink: Buffers<'_>,
        call: Call,
        resources: &mut Resources,
    ) -> Result<()> {
        let flags = call.flags.unwrap_or(0);
        let operation = self.begin_receive(kind, sink, call.context, flags, resources)?;
        if flags & UNUSUAL & !FI_DISCARD == FI_CLAIM {
            return self.receive_claimed(sink, flags & FI_DISCARD != 0, operation, resources);
        }
        let ep = self.sender(kind, call.peer, resources)?;
        let posted = match (flags & UNUSUAL, sink.ranges()) {
            (0, _) => self.post(filter(kind, tags, ep), sink, operation),
            (FI_MULTI_RECV, &[range]) => {
                // SAFETY: as in `post`.
                let ticket =
                    unsafe { self.worker.recv_many_raw(filter(kind, tags, ep), range, self.min_multi_recv) };
                let operation = Operation { kind: operation.kind | FI_MULTI_RECV, ..operation };
                ticket.map(|ticket| self.operations.insert(ticket, operation))
            }
            (FI_MULTI_RECV, _) => return Err(Errno::INVAL),
            _ if flags & (FI_PEEK | FI_MULTI_RECV) == FI_PEEK => {
                return self.peek(filter(kind, tags, ep), flags, operation, resources);
            }
            _ => return Err(Errno::BADFLAGS),
        };
        match (posted, ep) {
            (Err(error), Some(ep)) => self.refuse(ep, operation, error, resources),
            _ => Ok(posted?),
        }
    }

    fn receive_claimed(
        &mut self,
        sink: Buffers<'_>,
        discards: bool,
        operation: Operation,
        resources: &mut Resources,
    ) -> Result<()> {
        let claim = *self.claims.get(&operation.context).ok_or(Errno::INVAL)?;
        let filter = Filter::claimed(claim).truncating();
        match if discards { self.discard(filter) } else { self.post(filter, sink, operation) } {
            Ok(()) if discards => {
                self.succeed(&operation, self.describe(&operation, &claim.envelope, resources), resources)
            }
            Ok(()) => {}
            Err(error @ (Error::Limit { .. } | Error::Forked)) => return Err(error.into()),
            Err(error) => self.fail(operation, error, resources),
        }
        self.claims.remove(&operation.context);
        Ok(())
    }

    /// It does not progress. `MPI_Dist_graph_create` of MPICH 5 miscounts if its first probe sees a peer's message before
    /// MPICH has delivered the rank's own.
    fn peek(
        &mut self,
        filter: Filter,
        flags: u64,
        operation: Operation,
        resources: &mut Resources,
    ) -> Result<()> {
        let Some(envelope) = self.worker.probe(filter) else {
            self.bindings.fail(operation.completion(), Errno::NOMSG.into(), resources);
            return Ok(());
        };
        if flags & FI_DISCARD != 0 {
            self.discard(filter)?;
        } else if flags & FI_CLAIM != 0 {
            ensure(!self.claims.contains_key(&operation.context), Errno::INVAL)?;
            self.claims.extend(self.worker.claim(filter).map(|claim| (operation.context, claim)));
        }
        // The answer is all that a peek gives, so it is queued even where completions must be asked for.
        self.bindings.queue(FI_RECV, self.describe(&operation, &envelope, resources), resources);
        Ok(())
    }

    fn discard(&mut self, filter: Filter) -> uct::Result<()> {
        // SAFETY: it is given no memory.
        let ticket = unsafe { self.worker.recv_raw(filter, &[]) }?;
        self.operations.insert(ticket, Operation::default());
        Ok(())
    }

    /// Cancels one receive with this context, unless it has found its message.
    pub(crate) fn cancel(&mut self, context: Context, resources: &mut Resources) {
        if !self.operations.take_by_context(context, |ticket| self.worker.cancel_raw(ticket))
            && let Entry::Occupied(mut orphans) = self.orphans.entry(context)
            && let Some(operation) = orphans.get_mut().pop()
        {
            if orphans.get().is_empty() {
                orphans.remove();
            }
            self.fail(operation, Error::Cancelled, resources);
        }
    }
}
