//! The objects of the adapter. Those without a number are known by the address of their C struct.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::{LazyLock, Mutex, MutexGuard};

use super::Model;
use super::sys::*;

/// The send queue that `mlx5_calc_sq_size` of rdma-core gives 64 requests with 220 bytes inline.
pub(super) const QP_BYTES: usize = 32 << 10;

#[derive(Default)]
pub(super) struct State {
    pub(super) model: Model,
    pub(super) contexts: BTreeMap<*mut ibv_context, Context>,
    pub(super) channels: BTreeMap<*mut ibv_comp_channel, OwnedFd>,
    pub(super) cqs: BTreeMap<*mut ibv_cq, Cq>,
    pub(super) srqs: BTreeMap<*mut ibv_srq, Srq>,
    pub(super) qps: BTreeMap<u32, Qp>,
    /// By their key.
    pub(super) regions: BTreeMap<u32, Region>,
    /// By the upper 24 bits of their key.
    pub(super) windows: BTreeMap<u32, Window>,
    /// The words that atomics have read, and what they will write there.
    pub(super) unwritten: BTreeMap<u64, u64>,
    pub(super) last_number: u32,
    pub(super) unacknowledged: usize,
    pub(super) windows_made: usize,
    pub(super) rnr_retries: usize,
    pub(super) rdma_bytes: BTreeMap<u8, usize>,
}

// SAFETY: its pointers are followed only under its lock.
unsafe impl Send for State {}

pub(super) fn state() -> MutexGuard<'static, State> {
    static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
    STATE.lock().unwrap()
}

pub(super) struct Context {
    pub(super) fd: OwnedFd,
    pub(super) pkeys: Vec<u16>,
    pub(super) events: VecDeque<ibv_async_event>,
}

pub(super) struct Cq {
    pub(super) channel: *mut ibv_comp_channel,
    pub(super) depth: usize,
    pub(super) completions: VecDeque<ibv_wc>,
    pub(super) is_armed: bool,
}

pub(super) struct Srq {
    pub(super) depth: usize,
    pub(super) buffers: VecDeque<(u64, ibv_sge)>,
}

pub(super) struct Qp {
    pub(super) raw: *mut ibv_qp,
    pub(super) context: *mut ibv_context,
    pub(super) pd: *mut ibv_pd,
    pub(super) cq: *mut ibv_cq,
    pub(super) srq: *mut ibv_srq,
    pub(super) state: ibv_qp_state,
    pub(super) access: ibv_access_flags,
    pub(super) port: u8,
    pub(super) pkey: u16,
    pub(super) peer: u32,
    /// The first waits for a receive buffer.
    pub(super) requests: VecDeque<Request>,
    pub(super) half_received: Option<(u64, ibv_sge)>,
    pub(super) next_status: Option<ibv_wc_status>,
}

pub(super) struct Request {
    pub(super) posted: ibv_send_wr,
    pub(super) local: ibv_sge,
    pub(super) inline: Option<Vec<u8>>,
    /// For a bind: the key that its window had when it was posted.
    pub(super) old_key: u32,
}

pub(super) struct Region {
    pub(super) pd: *mut ibv_pd,
    pub(super) bytes: Range<usize>,
    pub(super) access: ibv_access_flags,
}

pub(super) struct Window {
    pub(super) key: u32,
    pub(super) bound: Option<Bound>,
}

pub(super) struct Bound {
    pub(super) qp: u32,
    pub(super) region: u32,
    pub(super) bytes: Range<usize>,
    pub(super) access: ibv_access_flags,
}

pub(super) fn pages(bytes: &Range<usize>) -> usize {
    bytes.end.next_multiple_of(4096) - bytes.start / 4096 * 4096
}

pub(super) fn signal(fd: &OwnedFd) {
    rustix::io::write(fd, &1_u64.to_ne_bytes()).unwrap();
}

impl State {
    pub(super) fn number(&mut self) -> u32 {
        self.last_number = self.last_number % 0xff_fff0 + 1;
        self.last_number + 1
    }

    pub(super) fn qp(&mut self, number: u32) -> &mut Qp {
        self.qps.get_mut(&number).unwrap()
    }

    pub(super) fn pinned(&self) -> usize {
        self.qps.len() * QP_BYTES + self.regions.values().map(|region| pages(&region.bytes)).sum::<usize>()
    }

    /// What `key` opens to the peer of queue pair `number`.
    pub(super) fn opens(&self, number: u32, key: u32) -> Option<(Range<usize>, ibv_access_flags)> {
        let qp = &self.qps[&number];
        let (bytes, access) = match self.regions.get(&key) {
            Some(region) => (region.pd == qp.pd).then_some((&region.bytes, region.access))?,
            None => {
                let bound = self.windows.get(&(key >> 8)).filter(|it| it.key == key)?.bound.as_ref()?;
                (bound.qp == number).then_some((&bound.bytes, bound.access))?
            }
        };
        let remote = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
        Some((bytes.clone(), access & qp.access & remote)).filter(|(_, access)| *access != 0)
    }

    pub(super) fn complete(&mut self, number: u32, completion: ibv_wc) {
        let cq = self.cqs.get_mut(&self.qps[&number].cq).unwrap();
        assert!(cq.completions.len() < cq.depth, "a completion queue has overrun");
        cq.completions.push_back(ibv_wc { qp_num: number, ..completion });
        if std::mem::take(&mut cq.is_armed) {
            signal(&self.channels[&cq.channel]);
        }
    }

    pub(super) fn raise(&mut self, number: u32, event_type: ibv_event_type) {
        let qp = &self.qps[&number];
        let mut event = ibv_async_event { event_type, ..Default::default() };
        match event_type {
            IBV_EVENT_QP_FATAL..=IBV_EVENT_PATH_MIG_ERR | IBV_EVENT_QP_LAST_WQE_REACHED => {
                event.element.qp = qp.raw
            }
            _ => event.element.port_num = 1,
        }
        let context = self.contexts.get_mut(&qp.context).unwrap();
        context.events.push_back(event);
        signal(&context.fd);
    }
}
