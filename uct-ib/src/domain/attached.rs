//! The registration that a domain hangs on a buffer or a region, which ends before that memory goes.

use uct_core::Error;
use uct_core::transport::{Registration, Registrations};

use super::VerbsDomain;
use super::pinner::Pinner;
use crate::rcache::{Access, Guard};

/// It covers all of the memory that it hangs on.
pub(super) struct Attached {
    domain: u64,
    access: Access,
    /// Only `drop` takes it.
    guard: Option<Guard<Pinner>>,
}

impl Attached {
    pub(super) fn new(domain: u64, access: Access, guard: Guard<Pinner>) -> Self {
        Self { domain, access, guard: Some(guard) }
    }

    pub(super) fn guard(&self) -> Option<&Guard<Pinner>> {
        self.guard.as_ref()
    }
}

impl Registration for Attached {}

impl Drop for Attached {
    fn drop(&mut self) {
        match self.guard.take().map_or(Ok(()), Guard::release) {
            // A device that has been removed writes nothing.
            Ok(()) | Err(Error::Forked | Error::Os { errno: libc::EIO | libc::ENODEV, .. }) => {}
            Err(error) if self.access.is_remote() => {
                eprintln!("uct: peers could reach memory that is about to be reused: {error}");
                std::process::abort();
            }
            // The cache has reported it.
            Err(_) => {}
        }
    }
}

impl VerbsDomain {
    pub(super) fn attach(&self, to: &Registrations, access: Access, guard: Guard<Pinner>) {
        to.push(Attached::new(self.id, access, guard));
    }

    /// The registration of this domain in `list` that allows `access`.
    #[inline]
    pub(super) fn attached<'a>(&self, list: &'a Registrations, access: Access) -> Option<&'a Guard<Pinner>> {
        list.of::<Attached>().find(|it| it.domain == self.id && it.access.contains(access))?.guard()
    }
}
