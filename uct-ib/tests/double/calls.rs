//! The functions of the library and of its provider. Each asks of its caller what the real one does.
#![allow(unsafe_op_in_unsafe_fn, reason = "every pointer is valid by the contract of the verb")]

use std::collections::VecDeque;
use std::ffi::{c_int, c_uint, c_void};
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::{self, NonNull};

use rustix::event::{EventfdFlags, eventfd};

use super::state::{Context, Cq, QP_BYTES, Qp, Region, Request, Srq, Window, pages, state};
use super::sys::{self, *};
use super::{Windows, work};

pub(super) fn find(name: &str) -> Option<NonNull<c_void>> {
    macro_rules! exports {
        ($($export:ident)*) => {$(
            // The array compiles only if both have one type. It is never used, so it links nothing.
            const _: usize = [$export, sys::$export].len();
            if name == stringify!($export) {
                return NonNull::new($export as *mut c_void);
            }
        )*};
    }
    exports! {
        ibv_fork_init ibv_get_device_list ibv_free_device_list ibv_open_device ibv_close_device
        ibv_query_device ibv_query_port ibv_query_gid ibv_query_pkey ibv_get_async_event ibv_ack_async_event
        ibv_alloc_pd ibv_dealloc_pd ibv_reg_mr ibv_dereg_mr ibv_create_comp_channel ibv_destroy_comp_channel
        ibv_create_cq ibv_destroy_cq ibv_get_cq_event ibv_ack_cq_events ibv_create_srq ibv_destroy_srq
        ibv_create_qp ibv_modify_qp ibv_destroy_qp
    }
    None
}

fn new<T>(object: T) -> *mut T {
    Box::into_raw(Box::new(object))
}

unsafe extern "C" fn free<T>(object: *mut T) -> c_int {
    drop(Box::from_raw(object));
    0
}

unsafe fn refuse<T>(errno: c_int) -> *mut T {
    *libc::__errno_location() = errno;
    ptr::null_mut()
}

/// It blocks until its user says otherwise, as the kernel's do.
fn counter() -> OwnedFd {
    eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::SEMAPHORE).unwrap()
}

unsafe fn count_down(fd: c_int) -> bool {
    libc::read(fd, [0_u8; 8].as_mut_ptr().cast(), 8) == 8
}

unsafe extern "C" fn ibv_fork_init() -> c_int {
    0
}

unsafe extern "C" fn ibv_get_device_list(_count: *mut c_int) -> *mut *mut ibv_device {
    let mut device = ibv_device { transport_type: IBV_TRANSPORT_IB, ..Default::default() };
    ptr::copy(c"double0".as_ptr(), device.name.as_mut_ptr(), 8);
    ptr::copy(c"/dev/null".as_ptr(), device.ibdev_path.as_mut_ptr(), 10);
    new([new(device), ptr::null_mut()]).cast()
}

unsafe extern "C" fn ibv_free_device_list(list: *mut *mut ibv_device) {
    free(*list);
    free(list.cast::<[*mut ibv_device; 2]>());
}

unsafe extern "C" fn ibv_open_device(_device: *mut ibv_device) -> *mut ibv_context {
    let (mut state, fd) = (state(), counter());
    let has_windows = state.model.windows != Windows::Missing;
    let ops = ibv_context_ops {
        alloc_mw: has_windows.then_some(alloc_mw),
        dealloc_mw: has_windows.then_some(dealloc_mw),
        poll_cq: Some(poll_cq),
        req_notify_cq: Some(req_notify_cq),
        post_srq_recv: Some(post_srq_recv),
        post_send: Some(post_send),
        ..Default::default()
    };
    let raw = new(ibv_context { ops, async_fd: fd.as_raw_fd(), ..Default::default() });
    let pkeys = state.model.pkeys.clone();
    state.contexts.insert(raw, Context { fd, pkeys, events: VecDeque::new() });
    raw
}

unsafe extern "C" fn ibv_close_device(context: *mut ibv_context) -> c_int {
    state().contexts.remove(&context);
    free(context)
}

unsafe extern "C" fn ibv_query_device(_context: *mut ibv_context, attr: *mut ibv_device_attr) -> c_int {
    let model = &state().model;
    let windows = IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
    *attr = ibv_device_attr {
        device_cap_flags: if model.windows == Windows::Missing { 0 } else { windows },
        max_qp_wr: 32768,
        max_cqe: 4_194_303,
        max_srq_wr: 32767,
        max_qp_rd_atom: 16,
        max_qp_init_rd_atom: 16,
        atomic_cap: model.atomics,
        phys_port_cnt: model.ports,
        ..Default::default()
    };
    0
}

unsafe extern "C" fn ibv_query_port(
    context: *mut ibv_context,
    _: u8,
    attr: *mut _compat_ibv_port_attr,
) -> c_int {
    *attr.cast() = ibv_port_attr {
        state: IBV_PORT_ACTIVE,
        active_mtu: IBV_MTU_4096,
        gid_tbl_len: 1,
        max_msg_sz: 1 << 30,
        pkey_tbl_len: state().contexts[&context].pkeys.len() as u16,
        lid: 1,
        link_layer: IBV_LINK_LAYER_INFINIBAND as u8,
        ..Default::default()
    };
    0
}

unsafe extern "C" fn ibv_query_gid(
    _: *mut ibv_context,
    _port: u8,
    _index: c_int,
    gid: *mut ibv_gid,
) -> c_int {
    (*gid).raw = (0xfe80_u128 << 112 | 1).to_be_bytes();
    0
}

unsafe extern "C" fn ibv_query_pkey(context: *mut ibv_context, _: u8, index: c_int, pkey: *mut u16) -> c_int {
    *pkey = state().contexts[&context].pkeys[index as usize].to_be();
    0
}

unsafe extern "C" fn ibv_get_async_event(context: *mut ibv_context, event: *mut ibv_async_event) -> c_int {
    if !count_down((*context).async_fd) {
        return -1;
    }
    let mut state = state();
    *event = state.contexts.get_mut(&context).unwrap().events.pop_front().unwrap();
    state.unacknowledged += 1;
    0
}

unsafe extern "C" fn ibv_ack_async_event(_event: *mut ibv_async_event) {
    state().unacknowledged -= 1;
}

unsafe extern "C" fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    new(ibv_pd { context, handle: 0 })
}

unsafe extern "C" fn ibv_dealloc_pd(pd: *mut ibv_pd) -> c_int {
    free(pd)
}

unsafe extern "C" fn ibv_reg_mr(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    access: c_int,
) -> *mut ibv_mr {
    let (mut state, access, bytes) = (state(), access as u32, addr.addr()..addr.addr() + length);
    // `ib_access_writable` in Linux's `include/rdma/ib_verbs.h` counts the right to bind as one to write.
    let read_only = &state.model.read_only;
    if access & !IBV_ACCESS_REMOTE_READ != 0 && bytes.start < read_only.end && read_only.start < bytes.end {
        return refuse(libc::EFAULT);
    }
    if state.pinned() + pages(&bytes) > state.model.memlock {
        return refuse(libc::ENOMEM);
    }
    let key = state.number() << 8;
    state.regions.insert(key, Region { pd, bytes, access });
    new(ibv_mr { pd, addr, length, lkey: key, rkey: key, ..Default::default() })
}

unsafe extern "C" fn ibv_dereg_mr(mr: *mut ibv_mr) -> c_int {
    let mut state = state();
    let mut bound = state.windows.values().flat_map(|window| &window.bound);
    assert!(bound.all(|bound| bound.region != (*mr).lkey), "a region is deregistered under a window");
    state.finish_atomics();
    state.regions.remove(&(*mr).lkey);
    free(mr)
}

unsafe extern "C" fn alloc_mw(pd: *mut ibv_pd, type_: ibv_mw_type) -> *mut ibv_mw {
    assert_eq!(type_, IBV_MW_TYPE_2);
    let mut state = state();
    let number = state.number();
    state.windows.insert(number, Window { key: number << 8, bound: None });
    state.windows_made += 1;
    new(ibv_mw { pd, rkey: number << 8, handle: number, type_, ..Default::default() })
}

unsafe extern "C" fn dealloc_mw(mw: *mut ibv_mw) -> c_int {
    state().windows.remove(&(*mw).handle);
    free(mw)
}

unsafe extern "C" fn ibv_create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel {
    let fd = counter();
    let raw = new(ibv_comp_channel { context, fd: fd.as_raw_fd(), refcnt: 0 });
    state().channels.insert(raw, fd);
    raw
}

unsafe extern "C" fn ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int {
    state().channels.remove(&channel);
    free(channel)
}

unsafe extern "C" fn ibv_create_cq(
    context: *mut ibv_context,
    depth: c_int,
    _user: *mut c_void,
    channel: *mut ibv_comp_channel,
    _vector: c_int,
) -> *mut ibv_cq {
    let raw = new(ibv_cq { context, channel, ..Default::default() });
    state()
        .cqs
        .insert(raw, Cq { channel, depth: depth as usize, completions: VecDeque::new(), is_armed: false });
    raw
}

unsafe extern "C" fn ibv_destroy_cq(cq: *mut ibv_cq) -> c_int {
    state().cqs.remove(&cq);
    free(cq)
}

unsafe extern "C" fn ibv_get_cq_event(
    channel: *mut ibv_comp_channel,
    _cq: *mut *mut ibv_cq,
    _user: *mut *mut c_void,
) -> c_int {
    if count_down((*channel).fd) { 0 } else { -1 }
}

unsafe extern "C" fn ibv_ack_cq_events(_cq: *mut ibv_cq, _count: c_uint) {}

unsafe extern "C" fn poll_cq(cq: *mut ibv_cq, room: c_int, completions: *mut ibv_wc) -> c_int {
    let mut state = state();
    state.finish_atomics();
    let queued = &mut state.cqs.get_mut(&cq).unwrap().completions;
    let count = queued.len().min(room as usize);
    queued.drain(..count).enumerate().for_each(|(index, completion)| *completions.add(index) = completion);
    count as c_int
}

unsafe extern "C" fn req_notify_cq(cq: *mut ibv_cq, _solicited_only: c_int) -> c_int {
    state().cqs.get_mut(&cq).unwrap().is_armed = true;
    0
}

unsafe extern "C" fn ibv_create_srq(pd: *mut ibv_pd, init: *mut ibv_srq_init_attr) -> *mut ibv_srq {
    let raw = new(ibv_srq { pd, ..Default::default() });
    state().srqs.insert(raw, Srq { depth: (*init).attr.max_wr as usize, buffers: VecDeque::new() });
    raw
}

unsafe extern "C" fn ibv_destroy_srq(srq: *mut ibv_srq) -> c_int {
    state().srqs.remove(&srq);
    free(srq)
}

unsafe extern "C" fn post_srq_recv(
    srq: *mut ibv_srq,
    first: *mut ibv_recv_wr,
    _: *mut *mut ibv_recv_wr,
) -> c_int {
    let mut state = state();
    let srq = state.srqs.get_mut(&srq).unwrap();
    for request in std::iter::successors(first.as_ref(), |request| request.next.as_ref()) {
        assert!(srq.buffers.len() < srq.depth, "a receive queue has overrun");
        srq.buffers.push_back((request.wr_id, *request.sg_list));
    }
    state.retry();
    0
}

unsafe extern "C" fn ibv_create_qp(pd: *mut ibv_pd, init: *mut ibv_qp_init_attr) -> *mut ibv_qp {
    let mut state = state();
    if state.pinned() + QP_BYTES > state.model.memlock || state.qps.len() >= state.model.max_qps {
        return refuse(libc::ENOMEM);
    }
    let number = state.number();
    let raw = new(ibv_qp { qp_num: number, ..Default::default() });
    let qp = Qp {
        raw,
        context: (*pd).context,
        pd,
        cq: (*init).send_cq,
        srq: (*init).srq,
        state: IBV_QPS_RESET,
        access: 0,
        port: 0,
        pkey: 0,
        peer: 0,
        requests: VecDeque::new(),
        half_received: None,
        next_status: None,
    };
    state.qps.insert(number, qp);
    raw
}

unsafe extern "C" fn ibv_modify_qp(qp: *mut ibv_qp, attr: *mut ibv_qp_attr, _mask: c_int) -> c_int {
    let (mut state, number, attr) = (state(), (*qp).qp_num, &*attr);
    let pkey = state.contexts[&state.qps[&number].context].pkeys[usize::from(attr.pkey_index)];
    let qp = state.qp(number);
    match (qp.state, attr.qp_state) {
        (IBV_QPS_RESET, IBV_QPS_INIT) => {
            (qp.port, qp.pkey, qp.access) = (attr.port_num, pkey, attr.qp_access_flags)
        }
        (IBV_QPS_INIT, IBV_QPS_RTR) => qp.peer = attr.dest_qp_num,
        (IBV_QPS_RTR, IBV_QPS_RTS) => {}
        (_, IBV_QPS_ERR) => state.halt(number),
        _ => return libc::EINVAL,
    }
    state.qp(number).state = attr.qp_state;
    0
}

/// It discards the completions of the queue pair, as `__mlx5_cq_clean` in rdma-core's `providers/mlx5/cq.c` does.
unsafe extern "C" fn ibv_destroy_qp(raw: *mut ibv_qp) -> c_int {
    let (mut state, number) = (state(), (*raw).qp_num);
    let mut bound = state.windows.values().flat_map(|window| &window.bound);
    assert!(bound.all(|bound| bound.qp != number), "a queue pair is destroyed before its windows");
    let qp = state.qps.remove(&number).unwrap();
    state.cqs.get_mut(&qp.cq).unwrap().completions.retain(|completion| completion.qp_num != number);
    let context = state.contexts.get_mut(&qp.context).unwrap();
    context.events.retain(|event| event.element.qp != raw || !count_down(context.fd.as_raw_fd()));
    state.retry();
    free(raw)
}

unsafe extern "C" fn post_send(qp: *mut ibv_qp, first: *mut ibv_send_wr, _: *mut *mut ibv_send_wr) -> c_int {
    let (mut state, number) = (state(), (*qp).qp_num);
    assert!(state.qp(number).state >= IBV_QPS_RTS, "work is posted to a queue pair that is not connected");
    for &posted in std::iter::successors(first.as_ref(), |request| request.next.as_ref()) {
        let local = if posted.num_sge == 0 { ibv_sge::default() } else { *posted.sg_list };
        let inline = (posted.send_flags & IBV_SEND_INLINE != 0).then(|| work::load(local.addr, local.length));
        let bind = (posted.opcode == IBV_WR_BIND_MW).then_some(posted.__bindgen_anon_2.bind_mw);
        if bind.is_some_and(|bind| bind.bind_info.length > state.model.max_window) {
            return libc::EOPNOTSUPP;
        }
        let old_key = bind.map_or(0, |bind| (*bind.mw).rkey);
        state.qp(number).requests.push_back(Request { posted, local, inline, old_key });
    }
    state.run(number);
    0
}
