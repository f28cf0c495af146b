//! `fid_av`.

use std::ffi::{c_char, c_int};

use uct::PeerId;

use super::arguments::{array, copy_out, copy_text_out};
use super::domain::DomainFid;
use super::object::{Class, Object, Out, store};
use super::shared::Member;
use super::{counted, status, table};
use crate::address_vector::{AddressVector, Name};
use crate::domain::Resource;
use crate::errno::{Errno, check_flags, ensure};
use crate::sys::*;

pub(super) type AvFid = Object<Member>;

table!(FID = [close, _, _, _, _, _]);
table!(OPS = [insert, _, _, remove, lookup, straddr, _, _, _, _]);

pub(super) unsafe extern "C" fn open(
    domain: &DomainFid,
    attr: Option<&mut AvAttr>,
    out: Out<'_, AvFid>,
    context: Context,
) -> isize {
    status(|| {
        let attr = attr.filter(|it| (0..=FI_AV_TABLE).contains(&it.av_type)).ok_or(Errno::INVAL)?;
        ensure(attr.name == 0 && attr.rx_ctx_bits == 0 && attr.flags & !FI_SYMMETRIC == 0, Errno::NOSYS)?;
        if attr.av_type == 0 {
            attr.av_type = FI_AV_TABLE;
        }
        AvFid::open(
            Class { id: FI_CLASS_AV, ops: FID.address(), words: [OPS.address()] },
            context,
            out,
            || {
                domain
                    .inner
                    .add(|domain| Ok(domain.resources.address_vectors.insert(AddressVector::default())))
            },
        )
    })
}

unsafe extern "C" fn close(this: *mut AvFid) -> isize {
    // SAFETY: the contract.
    unsafe {
        AvFid::close(this, |Member { shared, id }| {
            shared.with(|domain| domain.close(Resource::AddressVector(*id)))
        })
    }
}

unsafe extern "C" fn insert(
    this: &AvFid,
    names: *const Name,
    count: usize,
    addresses: *mut u64,
    flags: u64,
    errors: *mut c_int,
) -> isize {
    counted(|| {
        check_flags(flags, FI_MORE | FI_SYNC_ERR)?;
        ensure(c_int::try_from(count).is_ok(), Errno::INVAL)?;
        // SAFETY: the contract.
        let names = unsafe { array(names, count) }?;
        this.inner.shared.with(|domain| {
            let (vector, mut inserted) = (&mut domain.resources.address_vectors[this.inner.id], 0);
            for (index, name) in names.iter().enumerate() {
                let address = vector.insert(name);
                inserted += usize::from(address.is_ok());
                if !addresses.is_null() {
                    // SAFETY: by the contract there is one for each name.
                    unsafe { addresses.add(index).write(address.unwrap_or(FI_ADDR_NOTAVAIL)) };
                }
                if flags & FI_SYNC_ERR != 0 && !errors.is_null() {
                    // SAFETY: the same, with this flag.
                    unsafe { errors.add(index).write(address.map_or_else(|errno| errno.0, |_| 0)) };
                }
            }
            Ok(inserted)
        })
    })
}

unsafe extern "C" fn remove(this: &AvFid, addresses: *const u64, count: usize, flags: u64) -> isize {
    status(|| {
        check_flags(flags, 0)?;
        // SAFETY: the contract.
        let addresses = unsafe { array(addresses, count) }?;
        this.inner
            .shared
            .with(|domain| addresses.iter().try_for_each(|&it| domain.remove_address(this.inner.id, it)))
    })
}

unsafe extern "C" fn lookup(this: &AvFid, address: u64, name: *mut u8, len: *mut usize) -> isize {
    status(|| {
        let entry = this
            .inner
            .shared
            .with(|domain| domain.resources.address_vectors[this.inner.id].get(address).copied())?;
        // SAFETY: the contract.
        unsafe {
            copy_out(&entry.name, name, len.as_ref().copied().unwrap_or(0));
            store(len, size_of::<Name>())
        }
    })
}

/// The text is for logs, so it leaves out the secret.
unsafe extern "C" fn straddr(
    _: &AvFid,
    name: Option<&Name>,
    text: *mut c_char,
    len: Option<&mut usize>,
) -> *const c_char {
    status(|| {
        let (name, len) = name.zip(len).ok_or(Errno::INVAL)?;
        let shown = PeerId::of(name).map_or_else(|error| error.to_string(), |id| format!("uct://{id}"));
        // SAFETY: the contract.
        unsafe { copy_text_out(shown.as_bytes(), text, std::mem::replace(len, shown.len() + 1)) };
        Ok(())
    });
    text
}
