//! Sends and injects.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use uct::raw::Until;
use uct::tag::Header;
use uct::{Ep, Error, Iface};

use super::operation::{Extra, Operation};
use super::{Call, Endpoint, Kind};
use crate::domain::{Domain, Resources};
use crate::errno::{Errno, Result, check_flags, ensure};
use crate::memory::Buffers;
use crate::offer::TX_FLAGS;
use crate::sys::*;

impl Kind {
    /// Only the low 32 bits of `data` travel, as `cq_data_size` says.
    #[inline(always)]
    pub(crate) fn header(self, tag: u64, data: Option<u64>) -> Header {
        let header = Header::new(tag).in_context(self as u8);
        data.map_or(header, |data| header.with_data(data as u32))
    }
}

impl Domain {
    #[inline(always)]
    pub(crate) fn inject(
        &mut self,
        id: usize,
        kind: Kind,
        header: Header,
        bytes: &[u8],
        peer: u64,
    ) -> Result<()> {
        let endpoint = &mut self.endpoints[id];
        ensure(bytes.len() <= endpoint.inject_size, Errno::MSGSIZE)?;
        let ep = endpoint.resolve(peer, &self.resources)?;
        if endpoint.worker.try_send(ep, header, bytes) {
            endpoint.bindings.count(FI_SEND, &mut self.resources);
            return Ok(());
        }
        self.inject_slowly(id, kind, header, bytes, ep)
    }

    /// A message waits here only for its connection. After that the caller is made to progress until there is room.
    #[cold]
    fn inject_slowly(&mut self, id: usize, kind: Kind, header: Header, bytes: &[u8], ep: Ep) -> Result<()> {
        let was_connecting = self.endpoints[id].is_connecting(ep);
        self.progress();
        self.await_connection(id, ep);
        let endpoint = &mut self.endpoints[id];
        if endpoint.worker.try_send(ep, header, bytes) {
            endpoint.bindings.count(FI_SEND, &mut self.resources);
            return Ok(());
        }
        endpoint.worker.is_connected(ep).map_err(|error| endpoint.peers.explain(ep, error))?;
        ensure(was_connecting, Errno::AGAIN)?;
        let operation = Operation { kind: FI_SEND | kind.flag(), ..Operation::default() };
        endpoint.send_copy(ep, header, bytes.to_vec(), Until::Sent, operation, &mut self.resources)
    }
}

impl Endpoint {
    /// Checks a call that transmits, and returns its flags, its peer and the record of it.
    #[inline(always)]
    pub(super) fn begin(
        &mut self,
        kind: u64,
        call: Call,
        resources: &Resources,
    ) -> Result<(u64, Ep, Operation)> {
        let flags = call.flags.unwrap_or(self.tx_flags);
        check_flags(flags, TX_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE)?;
        let ep = self.resolve(call.peer, resources)?;
        let is_queued = self.bindings.admit(kind, flags, resources)? && !call.is_inject;
        Ok((flags, ep, Operation { context: call.context, kind, is_queued, ..Operation::default() }))
    }

    #[inline(always)]
    pub(crate) fn send(
        &mut self,
        kind: Kind,
        header: Header,
        source: Buffers<'_>,
        call: Call,
        resources: &mut Resources,
    ) -> Result<()> {
        let (flags, ep, operation) = self.begin(FI_SEND | kind.flag(), call, resources)?;
        let until = if flags & FI_MATCH_COMPLETE != 0 {
            Until::Matched
        } else if flags & FI_DELIVERY_COMPLETE != 0 {
            Until::Seen
        } else if flags & FI_TRANSMIT_COMPLETE != 0 {
            Until::Delivered
        } else {
            Until::Sent
        };
        if flags & FI_INJECT != 0 {
            return self.send_copy(ep, header, self.copy_of(source)?, until, operation, resources);
        }
        // SAFETY: the buffers are valid until the operation is reported, which is after its request has finished.
        match unsafe { self.worker.send_raw(ep, header, source.ranges(), until) } {
            Ok(None) => self.succeed(&operation, operation.completion(), resources),
            Ok(Some(ticket)) => self.operations.insert(ticket, operation),
            Err(error) => return self.refuse(ep, operation, error, resources),
        }
        Ok(())
    }

    pub(super) fn copy_of(&self, source: Buffers<'_>) -> Result<Vec<u8>> {
        ensure(source.len() <= self.inject_size, Errno::MSGSIZE).map(|()| source.to_vec())
    }

    #[inline(never)]
    fn send_copy(
        &mut self,
        ep: Ep,
        header: Header,
        copy: Vec<u8>,
        until: Until,
        operation: Operation,
        resources: &mut Resources,
    ) -> Result<()> {
        // SAFETY: the copy is kept, and left alone, until the request has finished or the worker is dropped.
        match unsafe { self.worker.send_raw(ep, header, &[NonNull::from(&copy[..])], until) } {
            Ok(None) => self.succeed(&operation, operation.completion(), resources),
            Ok(Some(ticket)) => {
                let extra = Extra { copy, ..Extra::new(ep, !operation.is_queued && until != Until::Matched) };
                self.operations.insert_with(&[ticket], operation, extra);
            }
            Err(error) => return self.refuse(ep, operation, error, resources),
        }
        Ok(())
    }

    /// Turns the worker's refusal into an error of the call, or into a completion if it is that the peer has gone.
    #[cold]
    pub(super) fn refuse(
        &mut self,
        ep: Ep,
        operation: Operation,
        error: Error,
        resources: &mut Resources,
    ) -> Result<()> {
        if matches!(error, Error::WouldBlock | Error::Forked) || self.worker.is_connected(ep).is_ok() {
            return Err(error.into());
        }
        self.fail(operation, self.peers.explain(ep, error), resources);
        Ok(())
    }
}
