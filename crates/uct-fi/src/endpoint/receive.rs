//! Receives, and the ways to look at a message first.
#![allow(unsafe_code)]

use uct::Error;
use uct::tag::Filter;

use super::operation::Operation;
use super::{Call, Endpoint, Kind};
use crate::domain::Resources;
use crate::errno::{Errno, Result, check_flags, ensure};
use crate::memory::Buffers;
use crate::offer::RX_FLAGS;
use crate::sys::*;

const UNUSUAL: u64 = FI_MULTI_RECV | FI_PEEK | FI_CLAIM | FI_DISCARD;

impl Endpoint {
    #[inline(always)]
    pub(crate) fn receive(
        &mut self,
        kind: Kind,
        (tag, ignore): (u64, u64),
        sink: Buffers<'_>,
        call: Call,
        resources: &mut Resources,
    ) -> Result<()> {
        // The default of many buffers is meant for untagged receives.
        let flags = call.flags.unwrap_or(if kind == Kind::Tagged {
            self.rx_flags & !FI_MULTI_RECV
        } else {
            self.rx_flags
        });
        check_flags(flags, RX_FLAGS | UNUSUAL | FI_MORE | FI_REMOTE_CQ_DATA)?;
        ensure(self.is_enabled, Errno::OPBADSTATE)?;
        let operation = Operation {
            context: call.context,
            kind: FI_RECV | kind.flag(),
            is_queued: self.bindings.admit(FI_RECV, flags, resources)?,
            address: sink.address(),
            capacity: sink.len(),
            extra: None,
        };
        let mut filter = Filter::masked(tag, !ignore).in_context(kind as u8).truncating();
        let has_claimed = flags & (FI_PEEK | FI_CLAIM) == FI_CLAIM;
        let is_directed =
            call.peer != FI_ADDR_UNSPEC && self.directed_kinds & kind.flag() != 0 && !has_claimed;
        let ep = is_directed.then(|| self.resolve(call.peer, resources)).transpose()?;
        if let Some(ep) = ep {
            filter = filter.from(ep);
        }
        let posted = if flags & UNUSUAL == 0 {
            self.post(filter, sink, operation)
        } else {
            self.receive_unusually(filter, sink, flags, operation, resources)?
        };
        match (posted, ep) {
            (Ok(()), _) => Ok(()),
            (Err(error), Some(ep)) => self.refuse(ep, operation, error, resources),
            (Err(error), None) => Err(error.into()),
        }
    }

    #[inline(always)]
    fn post(&mut self, filter: Filter, sink: Buffers<'_>, operation: Operation) -> uct::Result<()> {
        // SAFETY: the buffers are valid until the operation is reported, which is after its request has finished.
        let ticket = unsafe { self.worker.recv_raw(filter, sink.ranges()) }?;
        self.operations.insert(ticket, operation);
        Ok(())
    }

    /// The inner error is the worker's refusal of a receive with `filter`.
    #[inline(never)]
    fn receive_unusually(
        &mut self,
        filter: Filter,
        sink: Buffers<'_>,
        flags: u64,
        operation: Operation,
        resources: &mut Resources,
    ) -> Result<uct::Result<()>> {
        match flags & UNUSUAL {
            FI_MULTI_RECV => {
                let &[range] = sink.ranges() else { return Err(Errno::INVAL) };
                // SAFETY: as in `post`.
                let ticket = unsafe { self.worker.recv_many_raw(filter, range, self.min_multi_recv) };
                let operation = Operation { kind: operation.kind | FI_MULTI_RECV, ..operation };
                return Ok(ticket.map(|ticket| self.operations.insert(ticket, operation)));
            }
            flags if flags & (FI_PEEK | FI_MULTI_RECV) == FI_PEEK => {
                self.peek(filter, flags, operation, resources)?
            }
            flags if flags & !FI_DISCARD == FI_CLAIM => {
                let claim = *self.claims.get(&operation.context).ok_or(Errno::INVAL)?;
                let filter = Filter::claimed(claim).truncating();
                let posted = if flags & FI_DISCARD == 0 {
                    self.post(filter, sink, operation)
                } else {
                    self.discard(filter)
                };
                match posted {
                    Ok(()) if flags & FI_DISCARD == 0 => {}
                    Ok(()) => self.succeed(
                        operation,
                        self.describe(&operation, claim.envelope, resources),
                        resources,
                    ),
                    Err(error @ (Error::Limit { .. } | Error::Forked)) => return Err(error.into()),
                    Err(error) => self.fail(operation, error, resources),
                }
                self.claims.remove(&operation.context);
            }
            _ => return Err(Errno::BADFLAGS),
        }
        Ok(Ok(()))
    }

    fn peek(
        &mut self,
        filter: Filter,
        flags: u64,
        operation: Operation,
        resources: &mut Resources,
    ) -> Result<()> {
        self.progress(resources);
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
        self.bindings.queue(FI_RECV, self.describe(&operation, envelope, resources), resources);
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
        if !self.operations.with_context(context).any(|ticket| self.worker.cancel_raw(ticket))
            && let Some(place) = self.orphans.iter().position(|it| it.context == context)
        {
            let operation = self.orphans.swap_remove(place);
            self.fail(operation, Error::Cancelled, resources);
        }
    }
}
