//! Finds out whether a device's memory windows work. A bind that failed later would end a connection.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::time::{Duration, Instant};

use ucs::racy::Memory;
use uct_core::{Error, Result};

use super::sys::*;
use super::{Cq, Mr, Mw, Pd, Qp, completion_error};

const PATIENCE: Duration = Duration::from_secs(2);
const WORD: usize = 8;

/// # Errors
/// [`Error::Limit`], which says nothing about windows.
pub(crate) fn windows_work(pd: &Arc<Pd>) -> Result<bool> {
    match pd.port.claims_windows.then(|| copy_through_a_window(pd)) {
        None => Ok(false),
        Some(Ok(())) => Ok(true),
        Some(Err(error @ Error::Limit { .. })) => Err(error),
        Some(Err(error)) => {
            tracing::warn!(port = pd.port.name, %error, "memory windows do not work, and are not used");
            Ok(false)
        }
    }
}

/// On a queue pair that is its own peer, reads the first of three words into the second, and writes that to the
/// third. One window serves for both.
fn copy_through_a_window(pd: &Arc<Pd>) -> Result<()> {
    // These end in the opposite order, as they must.
    let memory = Memory::from([[1; WORD], [0; WORD], [0; WORD]].concat());
    // SAFETY: peers get no access through it.
    let region = unsafe {
        Mr::register(pd, memory.bytes().as_non_null(), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND)
    }?;
    let cq = Cq::new(pd, 4)?;
    let mut qp = Qp::new(&cq, None, 4)?;
    let mut window = Mw::new(pd)?;
    qp.connect_to_itself()?;

    let word = |index| memory.bytes().slice(index * WORD, WORD).expect("there are three");
    let mut middle =
        ibv_sge { addr: word(1).as_ptr().addr() as u64, length: WORD as u32, lkey: region.lkey() };
    // The packets of a limited member of a partition do not reach that member itself.
    let sends_packets = pd.port.pkey.is_full();
    for (index, access, opcode) in
        [(0, IBV_ACCESS_REMOTE_READ, IBV_WR_RDMA_READ), (2, IBV_ACCESS_REMOTE_WRITE, IBV_WR_RDMA_WRITE)]
    {
        let [mut bind, mut transfer, mut invalidate] = [ibv_send_wr::default(); 3];
        bind.opcode = window.bind(region.handle()?, word(index).as_non_null(), access)?.describe(&mut bind);
        (transfer.opcode, transfer.sg_list, transfer.num_sge) = (opcode, &raw mut middle, 1);
        (transfer.wr.rdma.remote_addr, transfer.wr.rdma.rkey) =
            (word(index).as_ptr().addr() as u64, window.key());
        (invalidate.opcode, invalidate.__bindgen_anon_1.invalidate_rkey) = (IBV_WR_LOCAL_INV, window.key());
        for request in [Some(bind), sends_packets.then_some(transfer), Some(invalidate)].into_iter().flatten()
        {
            // SAFETY: all that it names outlives the queue pair's work, and the memory is reached by racy views.
            let outcome = unsafe { qp.post(&mut [ibv_send_wr { send_flags: IBV_SEND_SIGNALED, ..request }]) };
            outcome.and_then(|()| await_completion(&cq)).inspect_err(|_| _ = qp.halt())?;
        }
    }
    let is_copied = !sends_packets || word(2).to_vec() == [1; WORD];
    is_copied.then_some(()).ok_or(Error::Os { call: "a copy through a memory window", errno: libc::EIO })
}

fn await_completion(cq: &Cq) -> Result<()> {
    let (start, mut done) = (Instant::now(), [ibv_wc::default()]);
    loop {
        let is_late = start.elapsed() > PATIENCE;
        match (cq.poll(&mut done)?, done[0].status) {
            (0, _) if is_late => return Err(Error::TimedOut),
            (0, _) => std::thread::yield_now(),
            (_, IBV_WC_SUCCESS) => return Ok(()),
            (_, status) => return Err(completion_error(status)),
        }
    }
}
