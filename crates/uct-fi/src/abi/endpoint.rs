//! `fid_ep`: its life, its options and its name.

use std::ffi::c_int;
use std::sync::Arc;

use super::address_vector::{self, AvFid};
use super::arguments::copy_out;
use super::counter::{self, CntrFid};
use super::domain::DomainFid;
use super::event_queue::{self, EqFid};
use super::object::{Class, Object, Out, store};
use super::queue::{self, CqFid};
use super::shared::Member;
use super::{atomic, info, messages, rma, status, table};
use crate::domain::{Resource, Resources};
use crate::endpoint::Endpoint;
use crate::errno::{Errno, Result, check_flags, ensure};
use crate::offer::{self, RX_FLAGS, TX_FLAGS};
use crate::sys::*;

pub(super) type EpFid = Object<Member, 7>;

impl EpFid {
    #[inline(always)]
    pub(super) fn with<T>(&self, act: impl FnOnce(&mut Endpoint, &mut Resources) -> T) -> T {
        self.inner.shared.with(
            #[inline(always)]
            |domain| act(&mut domain.endpoints[self.inner.id], &mut domain.resources),
        )
    }
}

table!(FID = [close, bind, control, _, _, _]);
table!(OPS = [cancel, getopt, setopt, _, _, _, _]);
table!(CM = [_, getname, _, _, _, _, _, _, _]);
table!(COLLECTIVE = [_, _, _, _, _, _, _, _, _, _, _]);

pub(super) unsafe extern "C" fn open(
    domain: &DomainFid,
    info: Option<&Info>,
    out: Out<'_, EpFid>,
    context: Context,
) -> isize {
    // SAFETY: the contract.
    unsafe { open_with_flags(domain, info, out, 0, context) }
}

pub(super) unsafe extern "C" fn open_with_flags(
    domain: &DomainFid,
    info: Option<&Info>,
    out: Out<'_, EpFid>,
    flags: u64,
    context: Context,
) -> isize {
    let words = [
        OPS.address(),
        CM.address(),
        messages::UNTAGGED.address(),
        rma::OPS.address(),
        messages::TAGGED.address(),
        atomic::OPS.address(),
        COLLECTIVE.address(),
    ];
    status(|| {
        check_flags(flags, 0)?;
        // SAFETY: the contract.
        let attributes = unsafe { info::attributes(info.ok_or(Errno::INVAL)?) };
        EpFid::open(Class { id: FI_CLASS_EP, ops: FID.address(), words }, context, out, || {
            domain.inner.add(|domain| {
                offer::meet(&attributes, &domain.settings).map_err(|hint| {
                    tracing::warn!("fi_endpoint: the provider cannot meet the caller's {hint}");
                    Errno::INVAL
                })?;
                Ok(domain.endpoints.insert(Endpoint::open(&attributes, &domain.settings)?.into()))
            })
        })
    })
}

unsafe extern "C" fn close(this: *mut EpFid) -> isize {
    let release = |Member { shared, id }: &mut Member| {
        shared.with(|domain| domain.close_endpoint(*id));
        Ok(())
    };
    // SAFETY: the contract.
    unsafe { EpFid::close(this, release) }
}

unsafe extern "C" fn bind(this: &EpFid, fid: *const Fid, flags: u64) -> isize {
    status(|| {
        // SAFETY: the contract, and each table goes with its type.
        let (member, resource) = unsafe {
            if let Some(member) = AvFid::downcast(fid, address_vector::FID.address()) {
                (member, Resource::AddressVector(member.id))
            } else if let Some(queue) = CqFid::downcast(fid, queue::FID.address()) {
                (&queue.member, Resource::Queue(queue.member.id))
            } else if let Some(counter) = CntrFid::downcast(fid, counter::FID.address()) {
                (&counter.member, Resource::Counter(counter.member.id))
            } else {
                return ensure(EqFid::downcast(fid, event_queue::FID.address()).is_some(), Errno::INVAL);
            }
        };
        ensure(Arc::ptr_eq(&member.shared, &this.inner.shared), Errno::DOMAIN)?;
        this.with(|endpoint, _| endpoint.bind(resource, flags))
    })
}

unsafe extern "C" fn control(this: &EpFid, command: c_int, flags: *mut u64) -> isize {
    status(|| {
        this.with(|endpoint, _| match command {
            FI_ENABLE => endpoint.enable(),
            FI_GETOPSFLAG | FI_SETOPSFLAG => {
                // SAFETY: both commands take the address of flags.
                control_flags(endpoint, command, unsafe { flags.as_mut() }.ok_or(Errno::INVAL)?)
            }
            _ => Err(Errno::NOSYS),
        })
    })
}

fn control_flags(endpoint: &mut Endpoint, command: c_int, flags: &mut u64) -> Result<()> {
    let side = *flags & (FI_SEND | FI_RECV);
    let (defaults, known) = match side {
        FI_SEND => (&mut endpoint.tx_flags, TX_FLAGS),
        FI_RECV => (&mut endpoint.rx_flags, RX_FLAGS),
        _ => return Err(Errno::INVAL),
    };
    if command == FI_GETOPSFLAG {
        *flags = *defaults;
        return Ok(());
    }
    check_flags(*flags, known | side).map(|()| *defaults = *flags & known)
}

unsafe extern "C" fn cancel(this: &EpFid, context: Context) -> isize {
    status(|| {
        this.with(|endpoint, resources| endpoint.cancel(context, resources));
        Ok(())
    })
}

unsafe extern "C" fn getopt(
    this: &EpFid,
    level: c_int,
    option: c_int,
    value: *mut usize,
    len: Option<&mut usize>,
) -> isize {
    status(|| {
        ensure((level, option) == (FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV), Errno::NOPROTOOPT)?;
        let room = std::mem::replace(len.ok_or(Errno::INVAL)?, size_of::<usize>());
        ensure(room >= size_of::<usize>(), Errno::TOOSMALL)?;
        // SAFETY: the contract.
        unsafe { store(value, this.with(|endpoint, _| endpoint.min_multi_recv)) }
    })
}

unsafe extern "C" fn setopt(
    this: &EpFid,
    level: c_int,
    option: c_int,
    value: *const usize,
    len: usize,
) -> isize {
    status(|| {
        ensure((level, option) == (FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV), Errno::NOPROTOOPT)?;
        ensure(len == size_of::<usize>() && !value.is_null(), Errno::INVAL)?;
        // SAFETY: the contract.
        this.with(|endpoint, _| endpoint.min_multi_recv = unsafe { value.read_unaligned() });
        Ok(())
    })
}

unsafe extern "C" fn getname(this: &EpFid, to: *mut u8, len: Option<&mut usize>) -> isize {
    status(|| {
        let name = this.with(|endpoint, _| endpoint.name());
        let room = std::mem::replace(len.ok_or(Errno::INVAL)?, name.len());
        // SAFETY: the contract.
        ensure(unsafe { copy_out(&name, to, room) } == name.len(), Errno::TOOSMALL)
    })
}
