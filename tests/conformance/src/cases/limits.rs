//! Huge lengths, scarce resources, and what a message may cost.

use std::cell::Cell;
use std::fs::{self, File};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use uct_core::settings::{Count, MAX_ENDPOINTS, MAX_IMPORTS};
use uct_core::transport::{Engine, PrivateDomain};
use uct_core::{AtomicOp, Error, Event, Features, Iface, IfaceExt, Posted, Rights, Sender, Status, Tx};

use super::open_fds;
use crate::node::{Memory, Way};
use crate::{CountingAllocator, Node, Side, Test, pattern, repeats};

/// The free memory of the machine, or of the container if that has less.
fn free_memory() -> usize {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let info = read("/proc/meminfo");
    let kib = info.lines().find_map(|line| line.strip_prefix("MemAvailable:")?.strip_suffix("kB"));
    let machine = kib.and_then(|kib| kib.trim().parse::<usize>().ok()).map_or(0, |kib| kib << 10);
    machine.min(read("/sys/fs/cgroup/memory.max").trim().parse().unwrap_or(usize::MAX))
}

/// Only a few marks are written and checked, and the rest stays zero: touching it all would take long.
pub(super) fn one_put_and_one_get_move_over_two_gib(t: &Test) {
    if !t.is_peer() && t.attributes().max_message < 8 << 10 {
        t.skip("in records of less than 8 KiB, it would take minutes");
    }
    const LEN: usize = (2 << 30) + 4099;
    if !t.is_peer() && free_memory() < 3 * LEN {
        t.skip("it needs 6 GiB of free memory");
    }
    t.pair(|side, ep| {
        let marks = || (0..LEN - 64).step_by((8 << 20) + 4097).chain([(2 << 30) - 32, LEN - 64]);
        // Both of these may have huge pages, which are much faster to fault in than a vector's.
        let mut bytes = side.domain().buffer(if side.first { LEN } else { 1 }).unwrap();
        let private = Arc::new(PrivateDomain::new(&t.subject.settings));
        for (seed, domain) in (0..).zip([side.domain().clone(), private]) {
            let mark = |at: usize| pattern(at as u64 + seed, 64);
            let region = domain.region(if side.second { LEN + 1 } else { 1 }, Rights::ReadWrite).unwrap();
            let rkey = side.share(ep, &region);
            if side.first {
                let Node { iface, log, .. } = &mut side.node;
                marks().for_each(|at| bytes[at..][..64].copy_from_slice(&mark(at)));
                iface.put_blocking(rkey, 1, &bytes, |_, event| log.record(event)).unwrap();
                marks().for_each(|at| bytes[at..][..64].fill(0xee));
                iface.get_blocking(rkey, 1, &mut bytes, |_, event| log.record(event)).unwrap();
                marks().for_each(|at| assert_eq!(bytes[at..][..64], mark(at), "the get at {at}"));
            }
            side.barrier();
            for at in marks().filter(|_| side.second) {
                let mut got = [0; 64];
                region.read(at + 1, &mut got).unwrap();
                assert_eq!(got[..], mark(at), "the put at {at}");
            }
            side.release(rkey).unwrap();
        }
    });
}

/// Takes all of the process's fds but `spare`, until the result is dropped.
fn hoard_fds(spare: usize) -> Vec<File> {
    let highest = open_fds().last().copied().unwrap_or(0);
    setrlimit(Resource::Nofile, Rlimit { current: Some(highest + 64), ..getrlimit(Resource::Nofile) })
        .unwrap();
    let mut hoard: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
    hoard.truncate(hoard.len() - spare);
    hoard
}

#[track_caller]
fn assert_names_the_fd_limit(error: &dyn std::fmt::Display) {
    assert!(error.to_string().contains("RLIMIT_NOFILE"), "{error}");
}

pub(super) fn too_few_fds_are_named_and_endpoints_keep_working(t: &Test) {
    t.pair(|side, ep| {
        for spare in 0..8 {
            let theirs = side.domain().region(4096, Rights::ReadWrite).unwrap();
            let key = side.exchange(&theirs.key());
            let hoard = side.first.then(|| hoard_fds(spare));
            side.barrier();
            // More than any queue starts with, so one that grows must do without.
            side.send_numbered(ep, 0..3000);
            side.expect_numbered(ep, 0..3000);
            match side.imported(ep, &key) {
                Ok(rkey) => assert_eq!(side.get(Way::Short, rkey, 0, 8), Ok(vec![0; 8])),
                Err(error) => assert_names_the_fd_limit(&error),
            }
            let opened = t.subject.open(&t.subject.settings).map(drop);
            let allocated = side.domain().region(4096, Rights::ReadWrite).map(drop);
            [opened, allocated]
                .iter()
                .filter_map(|it| it.as_ref().err())
                .for_each(|it| assert_names_the_fd_limit(it));
            side.barrier();
            drop(hoard);
        }
        assert!(side.log.ended.is_empty(), "{:?}", side.log.ended);
    });
}

/// Has `caller` dial `address` and exchange a message, while the other side [echoes](echo).
fn call(caller: &mut Node, address: &[u8]) -> Result<(), Error> {
    let ep = caller.dial(address)?;
    caller.send(Way::Short, ep, 0, b"anyone?")?;
    caller.until(|log| match log.messages.pop_front() {
        Some(_) => Some(Ok(())),
        None => log.ended.get(&ep).map(|end| end.and(Err(Error::Closed))),
    })
}

/// Answers messages until a note comes, and returns that.
fn echo(node: &mut Node, side: &Side<'_>) -> Vec<u8> {
    while !side.channel().has_note() {
        node.linger(Duration::from_millis(1));
        while let Some(message) = node.log.messages.pop_front() {
            let _ = node.send(Way::Short, message.ep, 0, &message.bytes);
        }
    }
    side.channel().recv()
}

pub(super) fn a_connection_that_lacks_fds_names_the_limit(t: &Test) {
    t.needs(Features::INTER_PROCESS);
    t.pair(|side, ep| {
        for (spare, starved_calls) in (0..8).flat_map(|spare| [(spare, true), (spare, false)]) {
            let mut node = t.node();
            let address = side.exchange(node.address());
            let hoard = side.first.then(|| hoard_fds(spare));
            side.barrier();
            if side.first == starved_calls {
                let error =
                    call(&mut node, &address).err().map(|error| error.to_string()).unwrap_or_default();
                side.channel().send(error.as_bytes());
                if side.first && !error.is_empty() {
                    assert_names_the_fd_limit(&error);
                }
            } else {
                let error = String::from_utf8(echo(&mut node, side)).unwrap();
                node.linger(Duration::from_millis(5));
                if side.first && !error.is_empty() {
                    let own =
                        node.log.ended.values().filter_map(|end| end.err()).map(|error| error.to_string());
                    assert_names_the_fd_limit(&own.fold(error, |all, one| format!("{all}; {one}")));
                }
            }
            side.send_numbered(ep, 0..10);
            side.expect_numbered(ep, 0..10);
            drop(hoard);
        }
    });
}

pub(super) fn the_limit_on_endpoints_is_named_on_both_sides(t: &Test) {
    t.needs(Features::INTER_PROCESS);
    t.pair_with(&t.subject.settings.clone().with(&MAX_ENDPOINTS, Count(1)).unwrap(), |side, ep| {
        let (address, mut third) = (side.other_address(), t.node());
        let refusal = side.connect(third.address()).unwrap_err();
        assert!(matches!(refusal, Error::Limit { limit, value: 1 } if limit.raise == "UCT_MAX_ENDPOINTS"));
        if side.first {
            let refusal = third.dial(&address).unwrap_err();
            assert!(refusal.to_string().contains("UCT_MAX_ENDPOINTS"), "{refusal}");
        }
        side.send_numbered(ep, 0..10);
        side.expect_numbered(ep, 0..10);
    });
}

pub(super) fn the_limit_on_imports_is_named(t: &Test) {
    t.pair_with(&t.subject.settings.clone().with(&MAX_IMPORTS, Count(2)).unwrap(), |side, ep| {
        let shared = [Memory::Domain, Memory::Private].map(|memory| side.share_new(ep, memory, &[0; 64]));
        let third = side.domain().region(64, Rights::Read).unwrap();
        let key = side.exchange(&third.key());
        let refusal = side.imported(ep, &key).unwrap_err();
        assert!(matches!(refusal, Error::Limit { limit, value: 2 } if limit.raise == "UCT_MAX_IMPORTS"));
        side.release(shared[0].1).unwrap();
        side.imported(ep, &key).unwrap();
        side.barrier();
    });
}

/// It keeps to the iface's own calls, since the log allocates.
pub(super) fn nothing_is_allocated_per_operation(t: &Test) {
    if CountingAllocator::count() == 0 {
        t.skip("`CountingAllocator` is not the global allocator");
    }
    t.pair(|side, ep| {
        let shared = [Memory::Domain, Memory::Private].map(|memory| side.share_new(ep, memory, &[0; 4096]));
        let local = side.domain().region(4096, Rights::None).unwrap();
        let span = || local.span(0, 1024).unwrap().into();
        let (received, completed) = (Cell::new(0), Cell::new(0));
        let on = |_: &mut Sender<'_>, event: Event<'_>| match event {
            Event::Message(message) => {
                received.update(|count| count + u64::from(message.payload.keep().is_ok()))
            }
            Event::Completed(done) => completed.update(|count| count + u64::from(done.result.is_ok())),
            _ => {}
        };
        let (mut sent, mut pending) = (0, 0);
        let mut round = |iface: &mut Engine| {
            // Each call says whether it is pending.
            let mut post = |call: &dyn Fn(&mut Engine) -> Result<bool, Error>| {
                pending += u64::from(iface.retry(call, on).unwrap());
            };
            let is_pending = |posted| matches!(posted, Posted::Pending);
            post(&|tx| tx.am_short(ep, 0, &[1; 8]).map(|()| false));
            post(&|tx| tx.am_bcopy(ep, 0, 512, |packer| packer.push(&[1; 512])).map(|()| false));
            post(&|tx| Ok(is_pending(tx.am_zcopy(ep, 0, &[1; 8], span(), 0)?)));
            sent += 3;
            for &(_, rkey) in &shared {
                post(&|tx| tx.put_short(rkey, 8, &[1; 8]).map(|()| false));
                post(&|tx| Ok(is_pending(tx.put_zcopy(rkey, 8, span(), 0)?)));
                post(&|tx| Ok(is_pending(tx.get_zcopy(rkey, 8, span(), 0)?)));
                post(&|tx| Ok(tx.get_short(rkey, 8, &mut [0; 8], 0)? == Status::Pending));
                post(&|tx| Ok(tx.atomic_fetch(rkey, 0, AtomicOp::Add(1_u64), 0)?.is_none()));
            }
            post(&|tx| Ok(tx.flush(ep, 0)? == Status::Pending));
            post(&|tx| tx.fence(ep).map(|()| false));
            while received.get() < sent || completed.get() < pending {
                if iface.progress(on) == 0 {
                    iface.wait(None).unwrap();
                }
            }
        };
        // Queues may grow at any time, but only so often: some stretch must be free of allocations.
        let counts = [(); 8].map(|()| {
            let before = CountingAllocator::count();
            (0..repeats(300)).for_each(|_| round(side));
            CountingAllocator::count() - before
        });
        assert!(counts.contains(&0), "the stretches allocated {counts:?} times");
        side.barrier();
    });
}
