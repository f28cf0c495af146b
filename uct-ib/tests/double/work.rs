//! Carries out requests, at once and in order.

use std::ptr;
use std::time::Duration;

use super::Windows;
use super::state::{Bound, Qp, Request, State, state};
use super::sys::*;

type Outcome<T = ()> = Result<T, ibv_wc_status>;

fn at(address: u64) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address as usize)
}

/// # Safety
/// The bytes are mapped.
pub(super) unsafe fn load(address: u64, len: u32) -> Vec<u8> {
    if len == 0 {
        return Vec::new();
    }
    // SAFETY: by the contract.
    unsafe { std::slice::from_raw_parts(at(address), len as usize) }.to_vec()
}

/// # Safety
/// The bytes are mapped and writable.
unsafe fn store(address: u64, bytes: &[u8]) {
    // SAFETY: by the contract.
    unsafe { ptr::copy(bytes.as_ptr(), at(address), bytes.len()) }
}

impl State {
    /// Goes through the requests of queue pair `number`, until one must wait for a receive buffer.
    pub(super) fn run(&mut self, number: u32) {
        while let Some(request) = self.qp(number).requests.pop_front() {
            let status = match self.carry_out_or_lose(number, &request) {
                Err(IBV_WC_RNR_RETRY_EXC_ERR) => {
                    self.rnr_retries += 1;
                    return self.qp(number).requests.push_front(request);
                }
                outcome => outcome.err().unwrap_or(IBV_WC_SUCCESS),
            };
            if status != IBV_WC_SUCCESS || request.posted.send_flags & IBV_SEND_SIGNALED != 0 {
                self.complete(number, ibv_wc { wr_id: request.posted.wr_id, status, ..Default::default() });
            }
            if status != IBV_WC_SUCCESS {
                self.halt(number);
            }
        }
    }

    /// Tries again what waited for a receive buffer.
    pub(super) fn retry(&mut self) {
        let waiting = self.qps.iter().filter(|(_, qp)| !qp.requests.is_empty()).map(|(&number, _)| number);
        waiting.collect::<Vec<_>>().into_iter().for_each(|number| self.run(number));
    }

    /// Puts a queue pair in the error state. A buffer that it was filling comes back a little later.
    pub(super) fn halt(&mut self, number: u32) {
        if std::mem::replace(&mut self.qp(number).state, IBV_QPS_ERR) == IBV_QPS_ERR {
            return;
        }
        self.run(number);
        if self.qp(number).half_received.is_none() {
            return self.flush_receives(number);
        }
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(1));
            state().flush_receives(number);
        });
    }

    fn flush_receives(&mut self, number: u32) {
        let Some(qp) = self.qps.get_mut(&number) else { return };
        let is_reported = !qp.srq.is_null() && self.model.reports_last_wqe;
        if let Some((wr_id, _)) = qp.half_received.take() {
            self.complete(number, ibv_wc { wr_id, status: IBV_WC_WR_FLUSH_ERR, ..Default::default() });
        }
        if is_reported {
            self.raise(number, IBV_EVENT_QP_LAST_WQE_REACHED);
        }
    }

    pub(super) fn finish_atomics(&mut self) {
        for (word, value) in std::mem::take(&mut self.unwritten) {
            // SAFETY: it is registered for writing, as deregistering calls this first.
            unsafe { store(word, &value.to_ne_bytes()) };
        }
    }

    pub(super) fn take_buffer(&mut self, number: u32) -> Option<(u64, ibv_sge)> {
        let qp = self.qps.get(&number).filter(|qp| [IBV_QPS_RTR, IBV_QPS_RTS].contains(&qp.state))?;
        self.srqs.get_mut(&qp.srq)?.buffers.pop_front()
    }

    /// Returns whether there was a buffer.
    pub(super) fn receive(&mut self, number: u32, immediate: Option<u32>, bytes: &[u8]) -> bool {
        let Some((wr_id, buffer)) = self.take_buffer(number) else { return false };
        let mut done =
            ibv_wc { wr_id, opcode: IBV_WC_RECV, byte_len: bytes.len() as u32, ..Default::default() };
        done.wc_flags = immediate.map_or(0, |_| IBV_WC_WITH_IMM);
        done.__bindgen_anon_1.imm_data = immediate.unwrap_or(0);
        if bytes.len() > buffer.length as usize {
            self.complete(number, ibv_wc { status: IBV_WC_LOC_LEN_ERR, ..done });
            self.halt(number);
        } else {
            self.store_local(number, buffer, bytes).expect("a receive buffer is registered");
            self.complete(number, done);
        }
        true
    }

    fn carry_out_or_lose(&mut self, number: u32, request: &Request) -> Outcome {
        let (&Qp { port, state, .. }, opcode) = (&self.qps[&number], request.posted.opcode);
        if state == IBV_QPS_ERR
            || !self.model.cut_ports.contains(&port)
            || [IBV_WR_BIND_MW, IBV_WR_LOCAL_INV].contains(&opcode)
        {
            return self.carry_out(number, request);
        }
        if self.model.cuts_after_arrival {
            self.carry_out(number, request)?;
        }
        Err(IBV_WC_RETRY_EXC_ERR)
    }

    fn carry_out(&mut self, number: u32, request: &Request) -> Outcome {
        let Request { posted, local, .. } = *request;
        if self.qp(number).state == IBV_QPS_ERR {
            return Err(IBV_WC_WR_FLUSH_ERR);
        }
        self.qp(number).next_status.take().map_or(Ok(()), Err)?;
        // SAFETY: every member of these unions is plain data.
        let (immediate, rdma, atomic) =
            unsafe { (posted.__bindgen_anon_1.imm_data, posted.wr.rdma, posted.wr.atomic) };
        match posted.opcode {
            IBV_WR_BIND_MW => self.bind(number, request),
            IBV_WR_LOCAL_INV => {
                let window = self.windows.get_mut(&(immediate >> 8)).filter(|it| it.key == immediate);
                let bound = window.and_then(|window| window.bound.take_if(|bound| bound.qp == number));
                bound.map(drop).ok_or(IBV_WC_MW_BIND_ERR)
            }
            IBV_WR_SEND_WITH_IMM => {
                let (peer, bytes) = (self.peer(number)?, self.load_local(number, request)?);
                self.receive(peer, Some(immediate), &bytes).then_some(()).ok_or(IBV_WC_RNR_RETRY_EXC_ERR)
            }
            IBV_WR_RDMA_WRITE => {
                let bytes = self.load_local(number, request)?;
                self.check_remote(
                    number,
                    rdma.rkey,
                    rdma.remote_addr,
                    local.length,
                    IBV_ACCESS_REMOTE_WRITE,
                )?;
                // SAFETY: they are registered for it.
                unsafe { store(rdma.remote_addr, &bytes) };
                Ok(())
            }
            IBV_WR_RDMA_READ => {
                self.check_remote(number, rdma.rkey, rdma.remote_addr, local.length, IBV_ACCESS_REMOTE_READ)?;
                // SAFETY: they are registered.
                self.store_local(number, local, &unsafe { load(rdma.remote_addr, local.length) })
            }
            IBV_WR_ATOMIC_FETCH_AND_ADD | IBV_WR_ATOMIC_CMP_AND_SWP => {
                let word = atomic.remote_addr;
                self.check_remote(number, atomic.rkey, word, 8, IBV_ACCESS_REMOTE_ATOMIC)?;
                // SAFETY: it is registered.
                let in_memory = u64::from_ne_bytes(unsafe { load(word, 8) }.try_into().unwrap());
                let old = self.unwritten.get(&word).copied().unwrap_or(in_memory);
                let new = match posted.opcode {
                    IBV_WR_ATOMIC_FETCH_AND_ADD => old.wrapping_add(atomic.compare_add),
                    _ if old == atomic.compare_add => atomic.swap,
                    _ => old,
                };
                self.unwritten.insert(word, new);
                if self.model.atomics == IBV_ATOMIC_GLOB {
                    self.finish_atomics();
                }
                self.store_local(number, local, &old.to_ne_bytes())
            }
            opcode => panic!("the double has no opcode {opcode}"),
        }
    }

    fn bind(&mut self, number: u32, request: &Request) -> Outcome {
        // SAFETY: the opcode says which member it is, and the region must live until the bind completes.
        let (bind, region) = unsafe {
            let bind = request.posted.__bindgen_anon_2.bind_mw;
            (bind, (*bind.bind_info.mr).lkey)
        };
        let ibv_mw_bind_info { addr, length, mw_access_flags: access, .. } = bind.bind_info;
        let (bytes, under) = (addr as usize..(addr + length) as usize, &self.regions[&region]);
        let window = self.windows.get_mut(&(bind.rkey >> 8)).ok_or(IBV_WC_MW_BIND_ERR)?;
        let is_allowed = self.model.windows == Windows::Work
            && window.bound.is_none()
            && window.key == request.old_key
            && window.key != bind.rkey
            && under.access & IBV_ACCESS_MW_BIND != 0
            && (access == IBV_ACCESS_REMOTE_READ || under.access & IBV_ACCESS_LOCAL_WRITE != 0)
            && (under.bytes.start..bytes.end).contains(&bytes.start)
            && bytes.end <= under.bytes.end;
        is_allowed.then_some(()).ok_or(IBV_WC_MW_BIND_ERR)?;
        (window.key, window.bound) = (bind.rkey, Some(Bound { qp: number, region, bytes, access }));
        Ok(())
    }

    /// The queue pair that answers the packets of this one.
    fn peer(&self, number: u32) -> Outcome<u32> {
        let ours = &self.qps[&number];
        let theirs = self.qps.get(&ours.peer).ok_or(IBV_WC_RETRY_EXC_ERR)?;
        let answers = theirs.peer == number && [IBV_QPS_RTR, IBV_QPS_RTS].contains(&theirs.state);
        let is_member = (ours.pkey ^ theirs.pkey) & 0x7fff == 0 && (ours.pkey | theirs.pkey) & 0x8000 != 0;
        let crosses = ours.peer == number || !self.model.loses_packets;
        (answers && is_member && crosses).then_some(ours.peer).ok_or(IBV_WC_RETRY_EXC_ERR)
    }

    fn check_remote(&mut self, number: u32, key: u32, address: u64, len: u32, needs: u32) -> Outcome {
        let (peer, start) = (self.peer(number)?, address as usize);
        let is_open = self.opens(peer, key).is_some_and(|(bytes, access)| {
            access & needs != 0 && bytes.start <= start && start.saturating_add(len as usize) <= bytes.end
        });
        if len > 0 && !is_open {
            self.raise(peer, IBV_EVENT_QP_ACCESS_ERR);
            self.halt(peer);
            return Err(IBV_WC_REM_ACCESS_ERR);
        }
        let port = self.qp(number).port;
        *self.rdma_bytes.entry(port).or_default() += len as usize;
        Ok(())
    }

    fn check_local(&self, number: u32, local: ibv_sge, needs: u32) -> Outcome {
        let is_registered = self.regions.get(&local.lkey).is_some_and(|region| {
            let (start, end) = (local.addr as usize, local.addr as usize + local.length as usize);
            let is_inside = region.bytes.start <= start && end <= region.bytes.end;
            is_inside && region.pd == self.qps[&number].pd && region.access & needs == needs
        });
        (local.length == 0 || is_registered).then_some(()).ok_or(IBV_WC_LOC_PROT_ERR)
    }

    fn load_local(&self, number: u32, request: &Request) -> Outcome<Vec<u8>> {
        let Request { local, inline: None, .. } = *request else {
            return Ok(request.inline.clone().unwrap());
        };
        // SAFETY: they are registered.
        self.check_local(number, local, 0).map(|()| unsafe { load(local.addr, local.length) })
    }

    fn store_local(&self, number: u32, local: ibv_sge, bytes: &[u8]) -> Outcome {
        // SAFETY: they are registered for it.
        self.check_local(number, local, IBV_ACCESS_LOCAL_WRITE).map(|()| unsafe { store(local.addr, bytes) })
    }
}
