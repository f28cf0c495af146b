//! Reads and writes. The data of a write follows it in an active message, once the target has confirmed the bytes.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use uct::raw::Remote;
use uct::{Ep, Error, Message, Tx};

use super::bindings::Bindings;
use super::operation::{Extra, Operation};
use super::{Call, Endpoint};
use crate::completion::Completion;
use crate::domain::Resources;
use crate::errno::{Errno, Result, ensure};
use crate::memory::Buffers;
use crate::sys::*;

/// The id of an active message with the length of a write and its data, each in 8 little-endian bytes.
const NOTICE: u8 = 0;
/// With so many requests under way, more are refused with `FI_EAGAIN`.
const MAX_REQUESTS: usize = 1 << 14;

/// A place in a peer's registered memory.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub(crate) address: u64,
    pub(crate) key: u64,
}

impl Target {
    pub(super) fn at(self, ep: Ep, offset: usize) -> Remote {
        Remote { ep, region: self.key, offset: self.address.saturating_add(offset as u64) }
    }
}

pub(super) struct Notice {
    pub(super) ep: Ep,
    pub(super) data: u32,
    pub(super) len: usize,
    pub(super) operation: Operation,
}

impl Endpoint {
    pub(super) fn begin_access(
        &mut self,
        kind: u64,
        call: Call,
        resources: &Resources,
    ) -> Result<(u64, Ep, Operation)> {
        ensure(self.operations.extra_requests + self.notices.len() < MAX_REQUESTS, Errno::AGAIN)?;
        self.begin(kind, call, resources)
    }

    pub(crate) fn read(
        &mut self,
        from: Target,
        sink: Buffers<'_>,
        call: Call,
        resources: &mut Resources,
    ) -> Result<()> {
        let (_, ep, operation) = self.begin_access(FI_RMA | FI_READ, call, resources)?;
        // SAFETY: the buffers are valid until the operation is reported, which is after its request has finished.
        match unsafe { self.worker.get_raw(from.at(ep, 0), sink.ranges()) } {
            Ok(ticket) => self.operations.insert_with(&[ticket], operation, Extra::new(ep, false)),
            Err(error) => return self.refuse(ep, operation, error, resources),
        }
        Ok(())
    }

    pub(crate) fn write(
        &mut self,
        to: Target,
        source: Buffers<'_>,
        data: Option<u64>,
        call: Call,
        resources: &mut Resources,
    ) -> Result<()> {
        let (flags, ep, operation) = self.begin_access(FI_RMA | FI_WRITE, call, resources)?;
        let is_copied = flags & FI_INJECT != 0;
        let copy = if is_copied { self.copy_of(source)? } else { Vec::new() };
        let ranges = if is_copied { &[NonNull::from(&copy[..])] } else { source.ranges() };
        // SAFETY: as in `read`, and a copy is kept for as long.
        match unsafe { self.worker.put_raw(to.at(ep, 0), ranges) } {
            Ok(ticket) => {
                let notice = data.map(|data| (data as u32, source.len()));
                let extra = Extra { copy, notice, ..Extra::new(ep, is_copied && !operation.is_queued) };
                self.operations.insert_with(&[ticket], operation, extra);
            }
            Err(error) => return self.refuse(ep, operation, error, resources),
        }
        Ok(())
    }

    /// Those to one peer stay in order.
    #[cold]
    pub(super) fn send_notices(&mut self, resources: &mut Resources) {
        let mut full = Vec::new();
        for notice in std::mem::take(&mut self.notices) {
            let Notice { ep, data, len, operation } = notice;
            let words = [len as u64, data.into()].map(u64::to_le_bytes);
            let is_full = full.contains(&ep);
            match if is_full {
                Err(Error::WouldBlock)
            } else {
                self.worker.am_short(ep, NOTICE, words.as_flattened())
            } {
                Ok(()) => self.succeed(&operation, operation.completion(), resources),
                Err(Error::WouldBlock) => {
                    full.extend((!is_full).then_some(ep));
                    self.notices.push_back(notice);
                }
                Err(error) => self.fail(operation, self.peers.explain(ep, error), resources),
            }
        }
    }
}

pub(super) fn receive_notice(
    message: Message<'_>,
    source: u64,
    bindings: &Bindings,
    resources: &mut Resources,
) {
    let mut words = [[0; 8]; 2];
    if message.id != NOTICE || message.payload.len() != size_of_val(&words) {
        return tracing::warn!(
            "a peer that is no libfabric endpoint has sent an active message, which is dropped"
        );
    }
    message.payload.copy_to(words.as_flattened_mut());
    let [len, data] = words.map(u64::from_le_bytes);
    let flags = FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA;
    let entry = CqEntry { flags, len: len as usize, data, ..CqEntry::default() };
    bindings.queue(flags, Completion { entry, source }, resources);
}
