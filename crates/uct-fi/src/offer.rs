//! What the provider offers, and how that is fitted to a caller's hints.

use std::ffi::c_int;

use uct::Settings;
use uct::settings::{TAG_EAGER_MAX, TAG_MAX_POSTED, TAG_MAX_QUEUED};

use crate::sys::*;

/// The most ranges of memory in one operation.
pub(crate) const IOV_LIMIT: usize = 64;
/// The most words in one atomic operation.
pub(crate) const MAX_WORDS: usize = 1024;
pub(crate) const MAX_MESSAGE: usize = isize::MAX as usize;
/// The longest text of an error, with its NUL.
pub(crate) const MAX_ERROR_TEXT: usize = 512;
/// Every transport sends a message of this length at once.
const MAX_INJECT: usize = 8 << 10;
/// Queues, counters, endpoints and registrations are limited only by memory and fds.
const MAX_OBJECTS: usize = 1 << 24;

pub(crate) const TX_FLAGS: u64 = FI_COMPLETION
    | FI_INJECT
    | FI_INJECT_COMPLETE
    | FI_TRANSMIT_COMPLETE
    | FI_DELIVERY_COMPLETE
    | FI_MATCH_COMPLETE;
pub(crate) const RX_FLAGS: u64 = FI_COMPLETION | FI_MULTI_RECV;

const MESSAGES: u64 = FI_MSG | FI_TAGGED;
const MESSAGE_ROLES: u64 = FI_SEND | FI_RECV;
const ACCESS: u64 = FI_RMA | FI_ATOMIC;
const ACCESS_ROLES: u64 = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
const REACH: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
const RECEIVING: u64 =
    FI_DIRECTED_RECV | FI_TAGGED_DIRECTED_RECV | FI_MULTI_RECV | FI_TAGGED_MULTI_RECV | FI_SOURCE;
const CAPS: u64 = MESSAGES | MESSAGE_ROLES | ACCESS | ACCESS_ROLES | REACH | RECEIVING;
const TX_CAPS: u64 = MESSAGES | ACCESS | FI_SEND | FI_READ | FI_WRITE;
const RX_CAPS: u64 = MESSAGES | ACCESS | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | RECEIVING;

/// A read is answered as room allows, so it may see a later write.
const ORDERS: u64 = FI_ORDER_SAS
    | (FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAW)
    | (FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAW)
    | (FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW);
const MR_NEEDS: c_int = FI_MR_PROV_KEY | FI_MR_ALLOCATED;
/// 64 fields of one bit each.
const ANY_TAG_FORMAT: u64 = 0xaaaa_aaaa_aaaa_aaaa;

/// The values of an `fi_info`. In hints, zero leaves the choice to the provider.
#[derive(Clone, Copy, Default)]
pub(crate) struct Attributes {
    pub(crate) caps: u64,
    pub(crate) tx: TxAttr,
    pub(crate) rx: RxAttr,
    pub(crate) ep: EpAttr,
    pub(crate) domain: DomainAttr,
}

impl Attributes {
    /// The hints of a caller who has given none.
    pub(crate) fn everything() -> Self {
        let mut hints =
            Self { caps: CAPS & !(FI_TAGGED_DIRECTED_RECV | FI_TAGGED_MULTI_RECV), ..Self::default() };
        hints.domain.mr_mode = MR_NEEDS | FI_MR_VIRT_ADDR;
        hints
    }
}

pub(crate) fn inject_size(settings: &Settings) -> usize {
    MAX_INJECT.min(settings.get(&TAG_EAGER_MAX).0)
}

/// The attributes that meet `hints`, or the name of one that cannot.
pub(crate) fn meet(hints: &Attributes, settings: &Settings) -> Result<Attributes, &'static str> {
    let mr_mode = match hints.domain.mr_mode {
        FI_MR_BASIC => FI_MR_BASIC,
        modes if modes & MR_NEEDS == MR_NEEDS => modes & (MR_NEEDS | FI_MR_VIRT_ADDR),
        _ => 0,
    };
    let caps = capabilities(hints.caps | hints.tx.caps | hints.rx.caps, mr_mode != 0);
    let or = |hint: c_int, default| if hint == 0 { default } else { hint };
    let offer = Attributes {
        caps,
        tx: TxAttr {
            caps: caps & TX_CAPS,
            op_flags: hints.tx.op_flags & TX_FLAGS,
            msg_order: ORDERS,
            inject_size: inject_size(settings),
            size: settings.get(&TAG_MAX_QUEUED).0,
            iov_limit: IOV_LIMIT,
            rma_iov_limit: 1,
            ..TxAttr::default()
        },
        rx: RxAttr {
            caps: caps & RX_CAPS,
            op_flags: hints.rx.op_flags & RX_FLAGS,
            msg_order: ORDERS,
            // Callers size their own tables by it, so it is the most only if they ask for that.
            size: settings.get(&TAG_MAX_POSTED).0.min(hints.rx.size.max(1 << 16)),
            iov_limit: IOV_LIMIT,
            ..RxAttr::default()
        },
        ep: EpAttr {
            ep_type: FI_EP_RDM,
            max_msg_size: MAX_MESSAGE,
            max_order_raw_size: MAX_MESSAGE,
            max_order_war_size: MAX_MESSAGE,
            max_order_waw_size: MAX_MESSAGE,
            // Small numbers name formats, and are no masks.
            mem_tag_format: Some(hints.ep.mem_tag_format)
                .filter(|&it| it >= 1 << 16)
                .unwrap_or(ANY_TAG_FORMAT),
            tx_ctx_cnt: 1,
            rx_ctx_cnt: 1,
            ..EpAttr::default()
        },
        domain: DomainAttr {
            threading: or(hints.domain.threading, FI_THREAD_SAFE),
            control_progress: or(hints.domain.control_progress, FI_PROGRESS_AUTO),
            data_progress: if hints.domain.data_progress == FI_PROGRESS_AUTO {
                FI_PROGRESS_AUTO
            } else {
                FI_PROGRESS_MANUAL
            },
            resource_mgmt: FI_RM_ENABLED,
            av_type: or(hints.domain.av_type, FI_AV_TABLE),
            mr_mode: if caps & ACCESS == 0 && mr_mode != FI_MR_BASIC { 0 } else { mr_mode },
            mr_key_size: size_of::<u64>(),
            cq_data_size: size_of::<u32>(),
            cq_cnt: MAX_OBJECTS,
            ep_cnt: MAX_OBJECTS,
            tx_ctx_cnt: MAX_OBJECTS,
            rx_ctx_cnt: MAX_OBJECTS,
            max_ep_tx_ctx: 1,
            max_ep_rx_ctx: 1,
            cntr_cnt: MAX_OBJECTS,
            mr_iov_limit: 1,
            caps: REACH,
            max_err_data: MAX_ERROR_TEXT,
            mr_cnt: MAX_OBJECTS,
            ..DomainAttr::default()
        },
    };
    first_unmet(hints, &offer).map_or(Ok(offer), Err)
}

/// Those that were `asked` for, with the ones that this implies.
fn capabilities(asked: u64, has_keys: bool) -> u64 {
    let mut caps = asked | REACH;
    if caps & (MESSAGES | ACCESS) == 0 {
        caps |= MESSAGES | ACCESS;
    }
    caps &= if has_keys { CAPS } else { CAPS & !(ACCESS | ACCESS_ROLES) };
    for (kinds, roles) in [(MESSAGES, MESSAGE_ROLES), (ACCESS, ACCESS_ROLES)] {
        if caps & kinds != 0 && caps & roles == 0 {
            caps |= roles;
        }
    }
    if caps & FI_MSG != 0 { caps | FI_MULTI_RECV } else { caps }
}

fn first_unmet(hints: &Attributes, offer: &Attributes) -> Option<&'static str> {
    macro_rules! check {
        ($is_met:expr; $($($field:ident).+),+) => {$(
            if !$is_met(hints.$($field).+, offer.$($field).+) {
                return Some(stringify!($($field).+));
            }
        )+};
    }
    fn is_free_or_equal<T: Default + PartialEq>(hint: T, offered: T) -> bool {
        hint == T::default() || hint == offered
    }
    let is_subset = |hint: u64, offered: u64| hint & !offered == 0;
    let is_within = |hint: usize, offered: usize| hint <= offered;

    check!(is_subset; caps, domain.caps, tx.op_flags, rx.op_flags, tx.msg_order, rx.msg_order, tx.comp_order, rx.comp_order);
    check!(is_free_or_equal; ep.ep_type, ep.protocol, domain.data_progress);
    check!(is_within; tx.inject_size, tx.size, tx.iov_limit, tx.rma_iov_limit, rx.size, rx.iov_limit);
    check!(is_within; ep.max_msg_size, ep.tx_ctx_cnt, ep.rx_ctx_cnt, ep.auth_key_size);
    check!(is_within; domain.cq_data_size, domain.cq_cnt, domain.ep_cnt, domain.cntr_cnt, domain.mr_cnt, domain.mr_iov_limit);
    check!(is_within; domain.max_ep_tx_ctx, domain.max_ep_rx_ctx, domain.max_ep_stx_ctx, domain.max_ep_srx_ctx, domain.auth_key_size);
    [
        ("tx.caps and rx.caps", is_subset(hints.tx.caps | hints.rx.caps, offer.caps)),
        ("domain.threading", (0..=FI_THREAD_ENDPOINT).contains(&offer.domain.threading)),
        ("domain.av_type", (0..=FI_AV_TABLE).contains(&offer.domain.av_type)),
    ]
    .into_iter()
    .find_map(|(name, is_met)| (!is_met).then_some(name))
}
