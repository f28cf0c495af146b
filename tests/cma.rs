//! What only `cma` can get wrong: writing to memory that is no longer the region, and being denied.
#![cfg(feature = "cma")]

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use uct::settings::CMA_ANY_PTRACER;
use uct::ucs::alloc::{Method, Request};
use uct::{Cma, Error, Iface, Region, Rights, Settings, Transport, Tx};
use uct_conformance::{Subject, case, deny_call, scaled};

fn settings() -> Settings {
    Settings::default().with(&CMA_ANY_PTRACER, true).unwrap()
}

fn subject() -> Subject {
    Subject::of::<Cma>().settings(settings()).optional(true)
}

/// After `exec` the pid and its pidfd are the same, as if the pid had been reused.
#[test]
fn a_peer_that_has_called_exec_gets_no_write() {
    const SECOND_LIFE: &str = "CMA_SECOND_LIFE";
    case!(subject(), |t| {
        let target = t.role(|parent| {
            let page =
                Request::new("test", 4096).methods(&[Method::Mmap]).at(0x20_0000_0000).allocate().unwrap();
            let mut node = t.node();
            if env::var_os(SECOND_LIFE).is_some() {
                parent.signal();
                parent.recv();
                return assert!(page.iter().all(|&byte| byte == 0), "the new program's memory was written");
            }
            let region = Region::new(page, Rights::ReadWrite);
            node.domain().register(&region).unwrap();
            node.join(parent);
            parent.send(&region.key());
            node.hear(parent);
            panic!(
                "{}",
                Command::new("/proc/self/exe").args(env::args_os().skip(1)).env(SECOND_LIFE, "1").exec()
            );
        });
        let (mut node, peer) = (t.node(), target.spawn());
        let ep = node.invite(&peer);
        let rkey = node.imported(ep, &peer.recv()).unwrap();
        node.put_short(rkey, 0, b"first").unwrap();
        peer.signal();
        // One note when the program starts, and one when it has mapped the same address.
        peer.recv();
        peer.recv();
        let late = node.put_short(rkey, 0, b"late");
        peer.signal();
        peer.join();
        assert_eq!((late, node.end_of(ep)), (Err(Error::PeerDied), Err(Error::PeerDied)));
    });
}

#[test]
fn a_region_outlives_its_iface_until_the_importer_has_let_go() {
    case!(subject(), |t| {
        let importer = t.role(|parent| {
            let mut node = t.node();
            let ep = node.join(parent);
            node.imported(ep, &parent.recv()).unwrap();
            parent.signal();
            parent.recv();
            assert_eq!(node.end_of(ep), Ok(()));
            parent.recv();
        });
        for ends_by_death in [false, true] {
            let (mut node, mut bystander, mut peer) = (t.node(), t.node(), importer.spawn());
            let region = node.domain().region(4096, Rights::ReadWrite).unwrap();
            node.invite(&peer);
            peer.send(&region.key());
            node.hear(&peer);
            let retired = region.retire();
            drop(node);
            bystander.linger(Duration::from_millis(50));
            assert!(!retired.is_idle(), "it was freed while the peer might be copying to it");
            if ends_by_death {
                peer.kill()
            } else {
                peer.signal()
            }
            let became_idle = (0..500).any(|_| {
                bystander.linger(scaled(Duration::from_millis(10)));
                retired.is_idle()
            });
            assert!(became_idle);
        }
    });
}

#[test]
fn a_denied_call_is_found_when_opening_and_posix_still_works() {
    case!(subject(), |_| {
        for call in [libc::SYS_process_vm_readv, libc::SYS_process_vm_writev] {
            let denied = std::thread::spawn(move || {
                deny_call(call);
                let why = Cma::devices(&settings()).remove(0).attributes.unwrap_err();
                assert!(why.to_string().contains("seccomp") && why.remedy().is_some(), "{why}");
                assert_eq!(uct::open("posix").is_ok(), cfg!(feature = "posix"));
            });
            denied.join().unwrap();
        }
    });
}

#[test]
fn a_peer_that_may_not_copy_is_found_when_connecting_by_both_sides() {
    case!(subject(), |t| {
        let is_explained = |outcome| matches!(outcome, Err(Error::Unreachable(why)) if why.contains("ptrace") || why.contains("permissions"));
        let denied = t.role(|parent| {
            let mut node = t.node();
            deny_call(libc::SYS_process_vm_writev);
            parent.send(node.address());
            let address = node.hear(parent);
            assert!(node.log.ended.is_empty() && is_explained(node.dial(&address)));
            parent.signal();
        });
        let (mut node, peer) = (t.node(), denied.spawn());
        assert!(is_explained(node.dial(&peer.recv())));
        peer.send(node.address());
        node.hear(&peer);
        peer.join();
    });
}

#[test]
fn a_transfer_that_is_denied_later_goes_through_the_queue() {
    case!(subject(), |t| {
        t.pair(|side, ep| {
            let region = side.domain().region(1 << 20, Rights::ReadWrite).unwrap();
            let (rkey, bytes) = (side.share(ep, &region), uct_conformance::pattern(1, 1 << 20));
            deny_call(libc::SYS_process_vm_writev);
            let posted = side.post_local(ep, uct::Buffer::from(bytes.clone()).into(), |tx, it| {
                tx.put_zcopy(rkey, 0, it, 9)
            });
            side.finish(9, posted.unwrap()).unwrap();
            side.barrier();
            let mut arrived = vec![0; 1 << 20];
            region.read(0, &mut arrived).unwrap();
            assert!(arrived == bytes);
        });
    });
}
