//! A software InfiniBand adapter behind the table of verbs functions. It joins the ifaces of one process.
//!
//! It does what real providers do and soft-RoCE does not, and aborts the process where verbs are misused.
#![allow(unsafe_code, reason = "it stands in for a C library")]
#![allow(dead_code, reason = "each program uses its own part")]

mod calls;
mod state;
#[path = "../../src/verbs/sys.rs"]
pub(crate) mod sys;
mod work;

use std::ops::Range;

use state::state;
use sys::*;

/// How the adapter behaves. The default is a ConnectX.
#[derive(Clone, Debug)]
pub(crate) struct Model {
    /// With `IBV_ATOMIC_HCA`, an atomic reads its word when it is posted and writes it at the next poll.
    pub(crate) atomics: ibv_atomic_cap,
    pub(crate) windows: Windows,
    /// The most bytes under one window: `set_bind_wr` in rdma-core's `providers/mlx5/qp.c`.
    pub(crate) max_window: u64,
    /// The table of partition keys, for devices that are opened from now on.
    pub(crate) pkeys: Vec<u16>,
    /// The bytes that registrations and queue pairs may pin together.
    pub(crate) memlock: usize,
    pub(crate) max_qps: usize,
    /// Addresses that cannot be pinned for writing.
    pub(crate) read_only: Range<usize>,
    /// Packets between two queue pairs are lost, as between subnets or behind a filter.
    pub(crate) loses_packets: bool,
    pub(crate) ports: u8,
    /// The ports whose cable is cut, and whether the last packet before that still arrives, unacknowledged.
    pub(crate) cut_ports: Vec<u8>,
    pub(crate) cuts_after_arrival: bool,
    /// Whether it sends `IBV_EVENT_QP_LAST_WQE_REACHED`.
    pub(crate) reports_last_wqe: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Windows {
    Work,
    Missing,
    /// The device has the capability, and fails every bind.
    Broken,
}

impl Default for Model {
    fn default() -> Self {
        Self {
            atomics: IBV_ATOMIC_HCA,
            windows: Windows::Work,
            max_window: 1 << 31,
            pkeys: vec![0xffff],
            memlock: usize::MAX,
            max_qps: usize::MAX,
            read_only: 0..0,
            loses_packets: false,
            ports: 1,
            cut_ports: Vec::new(),
            cuts_after_arrival: false,
            reports_last_wqe: true,
        }
    }
}

/// Puts the double in place of `libibverbs`, for the rest of the process.
pub(crate) fn install(model: Model) {
    // SAFETY: the compiler checks each function's type against the header's.
    unsafe { uct_ib::replace_libibverbs(calls::find) };
    state().model = model;
}

pub(crate) fn change(change: impl FnOnce(&mut Model)) {
    change(&mut state().model);
}

/// The numbers of the queue pairs, oldest first.
pub(crate) fn queue_pairs() -> Vec<u32> {
    state().qps.keys().copied().collect()
}

/// What the peer of queue pair `number` reaches if it tries every key: addresses, and the rights to them.
pub(crate) fn reachable_through(number: u32) -> Vec<(Range<usize>, ibv_access_flags)> {
    let state = state();
    let keys = state.regions.keys().copied().chain(state.windows.values().map(|window| window.key));
    keys.filter_map(|key| state.opens(number, key)).collect()
}

/// The partition key of queue pair `number`.
pub(crate) fn pkey(number: u32) -> u16 {
    state().qps[&number].pkey
}

pub(crate) fn pinned_bytes() -> usize {
    state().pinned()
}

/// The bytes that have been written and read through `port`.
pub(crate) fn rdma_bytes(port: u8) -> usize {
    state().rdma_bytes.get(&port).copied().unwrap_or(0)
}

/// How many windows have been allocated.
pub(crate) fn windows_made() -> usize {
    state().windows_made
}

/// How often a send has found no receive buffer.
pub(crate) fn rnr_retries() -> usize {
    state().rnr_retries
}

/// The buffers in all shared receive queues.
pub(crate) fn receive_buffers() -> usize {
    state().srqs.values().map(|srq| srq.buffers.len()).sum()
}

/// Whether nothing is left that was made.
pub(crate) fn is_unused() -> bool {
    let state = state();
    state.contexts.is_empty() && state.regions.is_empty() && state.windows.is_empty() && state.qps.is_empty()
}

/// Has the first packet of a longer message take a receive buffer of queue pair `number`.
pub(crate) fn begin_message(number: u32) {
    let mut state = state();
    let buffer = state.take_buffer(number);
    state.qp(number).half_received = buffer;
}

/// Has queue pair `number` receive a message that its peer never posted.
pub(crate) fn receive(number: u32, immediate: Option<u32>, bytes: &[u8]) {
    state().receive(number, immediate.map(u32::to_be), bytes);
}

/// Fails the next request of queue pair `number`.
pub(crate) fn fail_next(number: u32, status: ibv_wc_status) {
    state().qp(number).next_status = Some(status);
}

/// Raises an event about queue pair `number`, which it puts in the error state, or about its device.
pub(crate) fn raise(number: u32, event: ibv_event_type) {
    let mut state = state();
    state.raise(number, event);
    if [IBV_EVENT_QP_FATAL, IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR].contains(&event) {
        state.halt(number);
    }
}

/// The events that nobody has read, or not acknowledged.
pub(crate) fn open_events() -> usize {
    let state = state();
    state.unacknowledged + state.contexts.values().map(|context| context.events.len()).sum::<usize>()
}
