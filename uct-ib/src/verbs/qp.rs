//! Reliably connected queue pairs.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;

use uct_core::{Error, Result};

use super::address::{MAX_24_BITS, Path};
use super::owned::{Owned, check};
use super::sys::*;
use super::{Cq, Mr, Pd, QpAddress, Srq};

/// The inline space to ask for, in turn: a device tells its limit only by refusing.
const INLINE_SIZES: [u32; 4] = [220, 92, 32, 0];
/// The code for trying without end while the peer has no receive buffer.
const RNR_RETRY_FOREVER: u8 = 7;
/// The code for 0.64 ms between those tries.
const RNR_PAUSE: u8 = 12;
const HOP_LIMIT: u8 = 64;
/// More than a queue pair pins.
const AMPLE_BYTES: usize = 256 << 10;

/// How long a queue pair goes on without an acknowledgement.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Patience {
    /// A packet is sent again after 4.096 µs times two to this power.
    timeout: u8,
    retries: u8,
}

impl Patience {
    /// About 8 s.
    pub(crate) const LONG: Self = Self { timeout: 18, retries: 7 };
    /// About 1 s, for one that another link can stand in for.
    pub(crate) const SHORT: Self = Self { timeout: 16, retries: 3 };
}

/// One end of a reliable connection. Once it is dropped, the device does none of its work.
#[derive(Debug)]
pub(crate) struct Qp {
    raw: Owned<ibv_qp>,
    cq: Arc<Cq>,
    srq: Option<Arc<Srq>>,
    post: unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int,
    address: QpAddress,
    max_inline: usize,
    has_peer: bool,
}

impl Qp {
    /// A queue pair that is ready to [connect](Self::connect), with one span in a request, and all remote
    /// access allowed. Sends complete on `cq` if they ask to, and so do receives.
    pub(crate) fn new(cq: &Arc<Cq>, srq: Option<&Arc<Srq>>, send_depth: usize) -> Result<Self> {
        let (pd, port) = (&cq.pd, &cq.pd.port);
        if send_depth > port.max_qp_wr {
            return Err(Error::TooLarge { size: send_depth, limit: port.max_qp_wr });
        }
        let post = pd.context.op("ibv_post_send", |ops| ops.post_send)?;
        let create = |inline| create(cq, srq.map(|srq| &**srq), send_depth as u32, inline);
        let [first, rest @ ..] = INLINE_SIZES;
        let made = rest.into_iter().fold(create(first), |made, less| made.or_else(|_| create(less)));
        let (raw, max_inline) = made.map_err(|error| match error {
            // A device that has run out of queue pairs gives the same error number.
            Error::Limit { limit, .. } if limit.raise == crate::memlock::NAME && can_pin(pd) => {
                Error::Os { call: "ibv_create_qp", errno: libc::ENOMEM }
            }
            error => error,
        })?;
        let created = raw.get()?;
        // SAFETY: the queue pair is live, and its number does not change.
        let number = unsafe { (*created).qp_num };
        // A random start keeps late packets of an earlier queue pair with this number out of sequence.
        let address = QpAddress::new(port, number, u32::from_ne_bytes(ucs::os::random()) & MAX_24_BITS);
        let qp =
            Self { raw, cq: Arc::clone(cq), srq: srq.cloned(), post, address, max_inline, has_peer: false };
        let qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | port.atomic_access();
        let attr = ibv_qp_attr {
            port_num: port.number,
            pkey_index: port.pkey_index,
            qp_access_flags,
            ..Default::default()
        };
        qp.enter(IBV_QPS_INIT, attr, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)?;
        Ok(qp)
    }

    /// The number that its completions carry.
    #[inline]
    pub(crate) fn number(&self) -> u32 {
        self.address.number
    }

    /// The most bytes that a request may carry inline.
    #[inline]
    pub(crate) fn max_inline(&self) -> usize {
        self.max_inline
    }

    /// What the other end needs to connect.
    pub(crate) fn address(&self) -> QpAddress {
        self.address
    }

    /// Makes it ready to receive from `peer` and to send to it.
    pub(crate) fn connect(&mut self, peer: &QpAddress, patience: Patience) -> Result<()> {
        self.connect_along(peer, self.address.path_to(peer)?, patience)
    }

    pub(super) fn connect_to_itself(&mut self) -> Result<()> {
        self.connect_along(&self.address(), self.address.path_with(&self.address), Patience::LONG)
    }

    fn connect_along(&mut self, peer: &QpAddress, path: Path, patience: Patience) -> Result<()> {
        let port = &self.cq.pd.port;
        let grh = ibv_global_route {
            dgid: ibv_gid { raw: peer.gid.octets() },
            flow_label: 0,
            sgid_index: port.gid.index,
            hop_limit: HOP_LIMIT,
            traffic_class: port.traffic_class,
        };
        let ah_attr = ibv_ah_attr {
            grh,
            dlid: peer.lid,
            sl: port.service_level,
            is_global: path.global.into(),
            port_num: port.number,
            ..Default::default()
        };
        let attr = ibv_qp_attr {
            ah_attr,
            path_mtu: path.mtu,
            dest_qp_num: peer.number,
            rq_psn: peer.first_packet,
            sq_psn: self.address.first_packet,
            max_dest_rd_atomic: path.read_depth,
            max_rd_atomic: path.read_depth,
            min_rnr_timer: RNR_PAUSE,
            timeout: patience.timeout,
            retry_cnt: patience.retries,
            rnr_retry: RNR_RETRY_FOREVER,
            ..Default::default()
        };
        let route = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN;
        self.enter(
            IBV_QPS_RTR,
            attr,
            route | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
        )?;
        self.has_peer = true;
        let retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
        self.enter(IBV_QPS_RTS, attr, retries | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC)
    }

    /// Posts `requests` in one call. After an error, the first few may have been posted.
    ///
    /// # Safety
    /// Each `sg_list`, and the bytes of an inline request, are valid for this call. The device may read or
    /// write other memory that a request names until it completes, or this queue pair is dropped.
    #[inline]
    pub(crate) unsafe fn post(&self, requests: &mut [ibv_send_wr]) -> Result<()> {
        let first = requests.iter_mut().rfold(ptr::null_mut(), |next, request| {
            request.next = next;
            ptr::from_mut(request)
        });
        if first.is_null() {
            return Ok(());
        }
        // SAFETY: the queue pair is live and the list is whole; the caller answers for the memory.
        check("ibv_post_send", unsafe { (self.post)(self.raw.get()?, first, &mut ptr::null_mut()) })
    }

    /// Ends the connection: every request that is left completes with an error.
    pub(crate) fn halt(&self) -> Result<()> {
        self.enter(IBV_QPS_ERR, ibv_qp_attr::default(), 0)
    }

    fn enter(&self, qp_state: ibv_qp_state, attr: ibv_qp_attr, mask: ibv_qp_attr_mask) -> Result<()> {
        let (mut attr, mask) = (ibv_qp_attr { qp_state, ..attr }, (mask | IBV_QP_STATE) as c_int);
        // SAFETY: the queue pair is live, and the kernel checks the attributes.
        check("ibv_modify_qp", unsafe {
            (self.cq.pd.context.calls.ibv_modify_qp)(self.raw.get()?, &mut attr, mask)
        })
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        // Destroying it follows in any case, and logs its own failure.
        let is_halted = match self.halt() {
            Err(Error::Forked) => return,
            outcome => outcome.is_ok(),
        };
        // Each buffer that it took from the shared queue is known only by its completion.
        if is_halted && self.has_peer && self.srq.is_some() {
            self.cq.pd.await_last_wqe(self.number());
        }
        self.cq.save(self.number());
        self.cq.pd.forget(self.number());
    }
}

fn can_pin(pd: &Arc<Pd>) -> bool {
    let bytes = vec![0_u8; AMPLE_BYTES];
    // SAFETY: peers get no access.
    unsafe { Mr::register(pd, bytes[..].into(), 0) }.is_ok()
}

/// A new queue pair, and the inline space that it got. The caller keeps `cq` and `srq` with it.
fn create(
    cq: &Cq,
    srq: Option<&Srq>,
    max_send_wr: u32,
    max_inline_data: u32,
) -> Result<(Owned<ibv_qp>, usize)> {
    let own = srq.is_none().into();
    let mut init = ibv_qp_init_attr {
        send_cq: cq.raw.get()?,
        recv_cq: cq.raw.get()?,
        srq: srq.map_or(Ok(ptr::null_mut()), |srq| srq.raw.get())?,
        cap: ibv_qp_cap {
            max_send_wr,
            max_send_sge: 1,
            max_inline_data,
            max_recv_wr: own,
            max_recv_sge: own,
        },
        qp_type: IBV_QPT_RC,
        ..Default::default()
    };
    let calls = cq.pd.context.calls;
    // SAFETY: the domain and both queues are live, and `Qp` keeps them.
    let raw = unsafe {
        Owned::new("ibv_create_qp", (calls.ibv_create_qp)(cq.pd.raw.get()?, &mut init), calls.ibv_destroy_qp)?
    };
    Ok((raw, init.cap.max_inline_data as usize))
}
