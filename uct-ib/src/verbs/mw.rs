//! Memory windows of type 2. One is bound through a queue pair, and its key works on no other.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;

use uct_core::Result;

use super::Pd;
use super::mr::MrHandle;
use super::owned::Owned;
use super::sys::*;

/// The most bytes under one window. mlx5 binds no more, and no attribute says so.
pub(crate) const MAX_WINDOW: usize = 1 << 31;

/// Dropping it unbinds it. While it is bound, neither its region nor its queue pair can be destroyed.
#[derive(Debug)]
pub(crate) struct Mw {
    raw: Owned<ibv_mw>,
    _pd: Arc<Pd>,
    key: u32,
}

/// A request to bind a window, which is valid while that window and its region live.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Binding {
    window: *mut ibv_mw,
    region: MrHandle,
    bytes: NonNull<[u8]>,
    access: ibv_access_flags,
    key: u32,
}

// SAFETY: its pointers are only handed to libibverbs, which any thread may call.
unsafe impl Send for Binding {}
// SAFETY: as above.
unsafe impl Sync for Binding {}

impl Mw {
    pub(crate) fn new(pd: &Arc<Pd>) -> Result<Self> {
        let alloc = pd.context.op("ibv_alloc_mw", |ops| ops.alloc_mw)?;
        let dealloc = pd.context.op("ibv_dealloc_mw", |ops| ops.dealloc_mw)?;
        // SAFETY: the domain is live and is kept with the window, whose key is set.
        unsafe {
            let mw = alloc(pd.raw.get()?, IBV_MW_TYPE_2);
            let raw = Owned::new("ibv_alloc_mw", mw, dealloc)?;
            Ok(Self { raw, _pd: Arc::clone(pd), key: (*mw).rkey })
        }
    }

    /// The key of its latest binding.
    pub(crate) fn key(&self) -> u32 {
        self.key
    }

    /// Gives it its next key, and returns the request that opens `bytes` of `region` to that.
    pub(crate) fn bind(&mut self, region: MrHandle, bytes: NonNull<[u8]>, access: u32) -> Result<Binding> {
        let window = self.raw.get()?;
        // SAFETY: the window is live. Providers read the key that it has so far from here, and leave it to us.
        unsafe { (*window).rkey = self.key };
        // Only the lowest byte is ours to choose.
        self.key = self.key & !0xff | self.key.wrapping_add(1) & 0xff;
        Ok(Binding { window, region, bytes, access, key: self.key })
    }
}

impl Binding {
    /// Fills in its part of `request`, and returns the opcode.
    pub(crate) fn describe(&self, request: &mut ibv_send_wr) -> ibv_wr_opcode {
        let bind_info = ibv_mw_bind_info {
            mr: self.region.0,
            addr: self.bytes.addr().get() as u64,
            length: self.bytes.len() as u64,
            mw_access_flags: self.access,
        };
        let bind = &mut request.__bindgen_anon_2;
        (bind.bind_mw.mw, bind.bind_mw.rkey, bind.bind_mw.bind_info) = (self.window, self.key, bind_info);
        IBV_WR_BIND_MW
    }
}
