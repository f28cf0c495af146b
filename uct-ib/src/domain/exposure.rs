//! How a registered region is opened to a peer. No cached registration has remote rights.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex, PoisonError, Weak};

use uct_core::transport::{Block, Registration};
use uct_core::{Result, Rights};

use super::VerbsDomain;
use super::attached::Attached;
use super::pinner::{SUSPENDED, rkey};
use crate::rcache::{Access, Request};
use crate::verbs::{Binding, Mr, Mw};

/// Marks a region that peers may be granted.
struct Offer {
    domain: u64,
    /// Only a region that can have no window has this. It leads to the registration that its grants share.
    exact: Option<Mutex<Weak<Exact>>>,
}

impl Registration for Offer {}

/// A registration of exactly one region with its rights, whose key works on every queue pair of the domain.
pub(crate) struct Exact {
    // Declared first, to end before the memory goes.
    registration: Attached,
    _block: Arc<Block>,
}

impl Exact {
    /// Resuming changes it.
    pub(crate) fn key(&self) -> Result<u32> {
        self.registration.guard().and_then(rkey).ok_or(SUSPENDED)
    }
}

pub(crate) enum Exposure {
    /// Each peer needs a [window](VerbsDomain::bind) of its own.
    Windows,
    Exact(Arc<Exact>),
}

impl VerbsDomain {
    pub(super) fn is_offered(&self, block: &Block) -> bool {
        self.offer_of(block).is_some()
    }

    /// With `by_windows`, a registration with local write is attached to `block`.
    pub(super) fn offer(&self, block: &Block, by_windows: bool) {
        block.registrations().push(Offer { domain: self.id, exact: (!by_windows).then(Mutex::default) });
    }

    /// How peers can reach `block` without the queue, if they can.
    pub(crate) fn expose(&self, block: &Arc<Block>) -> Result<Option<Exposure>> {
        let Some(offer) = self.offer_of(block) else { return Ok(None) };
        let Some(shared) = &offer.exact else { return Ok(Some(Exposure::Windows)) };
        let mut shared = shared.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(exact) = shared.upgrade() {
            return Ok(Some(Exposure::Exact(exact)));
        }
        let access = remote_access(block);
        // SAFETY: a block's memory allows what its rights say, and is held until the guard has been dropped.
        let guard = self.cache.get(unsafe { Request::new(block.memory().bytes().as_non_null(), access) })?;
        let exact =
            Arc::new(Exact { registration: Attached::new(self.id, access, guard), _block: block.clone() });
        *shared = Arc::downgrade(&exact);
        Ok(Some(Exposure::Exact(exact)))
    }

    /// The request that binds `window` over exactly `block`, with its rights. It is valid while both live, unless
    /// the domain is suspended.
    pub(crate) fn bind(&self, window: &mut Mw, block: &Block) -> Result<Binding> {
        let guard = self.attached(block.registrations(), Access::LOCAL_WRITE);
        let region = guard.and_then(|guard| guard.with_handle(0, Mr::handle)).ok_or(SUSPENDED)??;
        let flags = self.pinner().remote_flags(remote_access(block));
        window.bind(region, block.memory().bytes().as_non_null(), flags)
    }

    fn offer_of<'a>(&self, block: &'a Block) -> Option<&'a Offer> {
        block.registrations().of::<Offer>().find(|offer| offer.domain == self.id)
    }
}

fn remote_access(block: &Block) -> Access {
    let mut access = Access::empty();
    access.set(Access::REMOTE_READ, block.rights().allow(Rights::Read));
    access.set(Access::REMOTE_WRITE | Access::LOCAL_WRITE, block.rights().allow(Rights::Write));
    access
}
