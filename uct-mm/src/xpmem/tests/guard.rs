//! The cases of the `SIGBUS` guard.

use std::ffi::c_int;
use std::ptr::{self, NonNull};

use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap};
use rustix::param::page_size;
use uct_conformance::{Node, Test, pattern};
use uct_core::{AtomicOp, Error, Features, Iface, IfaceExt, Region, Rights, Settings, Tx};

use super::cases::{LEN, exporter, import_from, in_child, kill};

fn contents(region: &Region) -> Vec<u8> {
    let mut bytes = vec![0; region.len()];
    region.read(0, &mut bytes).unwrap();
    bytes
}

pub(super) fn by_default_each_operation_on_a_dead_exporter_fails_and_no_other(t: &Test) {
    let exporter = exporter(t);
    let mut node = t.node();
    let [(mut victim, dead), (_bystander, alive)] = [(); 2].map(|()| import_from(&mut node, exporter));
    kill(&mut victim);
    let local = Region::new(pattern(1, LEN), Rights::None);
    let span = || local.span(0, LEN).unwrap().into();
    for (rkey, expected) in [(dead, Err(Error::PeerDied)), (alive, Ok(()))] {
        let results = [
            node.put_short(rkey, 0, b"x"),
            node.get_short(rkey, LEN as u64 - 1, &mut [0], 0).map(drop),
            node.put_zcopy(rkey, 0, span(), 0).map(drop).map_err(Error::from),
            node.get_zcopy(rkey, 0, span(), 0).map(drop).map_err(Error::from),
            node.atomic(rkey, 0, AtomicOp::Add(0_u32)),
            node.atomic_fetch(rkey, 8, AtomicOp::Add(0_u64), 0).map(drop),
        ];
        assert_eq!(results, [expected; 6]);
    }
    assert!(contents(&local) == pattern(1, LEN));
    assert_eq!(node.end_of(dead.ep()), Err(Error::PeerDied));
    assert_eq!(node.log.ended.len(), 1);
    assert!(!node.attributes().features.contains(Features::DIES_WITH_PEER));
}

pub(super) fn guarded_copies_of_any_length_and_alignment_are_exact(t: &Test) {
    let mut node = t.node();
    let (address, region) = (node.address().to_vec(), node.domain().region(256, Rights::ReadWrite).unwrap());
    let rkey = node.dial(&address).and_then(|ep| node.imported(ep, &region.key())).unwrap();
    let mut model = contents(&region);
    for (offset, len) in (0..17).flat_map(|offset| (1..200).map(move |len| (offset, len))) {
        let (bytes, mut got) = (pattern((offset + len) as u64, len), vec![0; len]);
        model[offset..][..len].copy_from_slice(&bytes);
        node.put_short(rkey, offset as u64, &bytes).unwrap();
        node.get_blocking(rkey, offset as u64, &mut got, |_, _| {}).unwrap();
        assert!(contents(&region) == model && got == bytes, "{len} bytes at {offset}");
    }
}

/// The fault is on the local side of a guarded copy, or outside the library.
pub(super) fn the_guard_passes_other_faults_on(t: &Test) {
    extern "C" fn exit_with_42(_: c_int) {
        // SAFETY: it only ends the process.
        unsafe { libc::_exit(42) }
    }
    let empty = memfd_create("empty", MemfdFlags::CLOEXEC).unwrap();
    // qemu-user does not map past the end of a file when its pages are larger than the host's.
    ftruncate(&empty, page_size() as u64).unwrap();
    // SAFETY: the kernel picks a free address.
    let page = unsafe { mmap(ptr::null_mut(), 1, ProtFlags::READ, MapFlags::SHARED, &empty, 0) }.unwrap();
    ftruncate(&empty, 0).unwrap();
    let page = NonNull::new(page.cast::<u8>()).unwrap();
    let in_a_put = |node: &mut Node| {
        let (address, region) =
            (node.address().to_vec(), node.domain().region(1, Rights::ReadWrite).unwrap());
        let rkey = node.dial(&address).and_then(|ep| node.imported(ep, &region.key())).unwrap();
        // SAFETY: reading it ends the process.
        let source = unsafe { Region::from_raw(NonNull::slice_from_raw_parts(page, 1), false, Rights::None) };
        drop(node.put_zcopy(rkey, 0, source.span(0, 1).unwrap().into(), 0));
    };
    // SAFETY: as above.
    let outside = |_: &mut Node| _ = unsafe { page.read_volatile() };
    let (killed, exited) = ((Some(libc::SIGBUS), None), (None, Some(42)));
    // The standard library's handler takes `SA_SIGINFO`.
    let handlers =
        [(None, killed), (Some(libc::SIG_DFL), killed), (Some(exit_with_42 as *const () as usize), exited)];
    for (handler, expected) in handlers {
        for fault in [&in_a_put as &dyn Fn(&mut Node), &outside] {
            let status = in_child(|| {
                // SAFETY: each is a valid disposition.
                handler.map(|handler| unsafe { libc::signal(libc::SIGBUS, handler) });
                fault(&mut t.node_with(&Settings::default()));
            });
            assert_eq!((status.terminating_signal(), status.exit_status()), expected);
        }
    }
}
