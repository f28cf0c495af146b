//! Mistakes of the user: each gives an error that says what was wrong, and harms nothing.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use uct_core::{
    AtomicOp, Error, Event, Features, Iface, IfaceExt, Malformed, Packer, Posted, Rights, Sender, Settings,
    Tx,
};

use super::{contents, malformed};
use crate::node::{Memory, Way};
use crate::pattern::assert_same;
use crate::{Log, Node, Test, numbered, pattern};

/// Panics without a message.
fn blow_up() -> ! {
    resume_unwind(Box::new(()))
}

/// Whether `body` blew up. Any other panic goes on.
fn blows_up(body: impl FnOnce()) -> bool {
    catch_unwind(AssertUnwindSafe(body)).is_err_and(|panic| panic.is::<()>() || resume_unwind(panic))
}

pub(super) fn too_much_gives_the_size_and_the_limit(t: &Test) {
    t.pair(|side, ep| {
        let limit = side.attributes().max_message;
        let (bytes, too_large) = (pattern(1, limit + 1), Error::TooLarge { size: limit + 1, limit });
        let (region, rkey) = side.share_new(ep, Memory::Private, &vec![0; limit + 1]);
        for way in Way::ALL {
            assert_eq!(side.send(way, ep, 0, &bytes), Err(too_large), "{way:?}");
            if !way.takes(limit + 1, rkey, limit) {
                assert_eq!(side.put(way, rkey, 0, &bytes), Err(too_large), "{way:?}");
                assert_eq!(side.get(way, rkey, 0, limit + 1), Err(too_large), "{way:?}");
            }
        }
        let endless = side.am_bcopy(ep, 0, usize::MAX, |_| panic!("`pack` ran"));
        assert_eq!(endless, Err(Error::TooLarge { size: usize::MAX, limit }));
        let overflow = Err(Error::TooLarge { size: 9, limit: 8 });
        assert_eq!(side.post(ep, |tx| tx.am_bcopy(ep, 0, 8, |packer| packer.push(&[1; 9]))), overflow);
        assert_eq!(side.post(ep, |tx| tx.put_bcopy(rkey, 0, 8, |packer| packer.push(&[1; 9]))), overflow);
        side.flushed(ep).unwrap();
        side.send_numbered(ep, 0..1);
        side.expect_numbered(ep, 0..1);
        assert_same(&contents(&region), &vec![0; limit + 1], "the region");
    });
}

pub(super) fn an_access_past_the_end_gives_the_end_and_the_limit(t: &Test) {
    t.pair(|side, ep| {
        for memory in Memory::ALL {
            // The length is no multiple of a page, so the bytes behind it may well be mapped.
            let (region, rkey) = side.share_new(ep, memory, &[0; 1000]);
            for at in [993, 1000, 1008, 1 << 32, 1 << 63, u64::MAX - 7, u64::MAX] {
                let error = Error::OutOfBounds { end: at.saturating_add(8), limit: 1000 };
                for way in Way::ALL {
                    assert_eq!(side.put(way, rkey, at, &[1; 8]), Err(error), "{memory:?}, {way:?}");
                    assert_eq!(side.get(way, rkey, at, 8), Err(error), "{memory:?}, {way:?}");
                }
                if at % 8 == 0 {
                    assert_eq!(side.atomic(rkey, at, AtomicOp::Add(1_u64)), Err(error));
                    assert_eq!(side.fetched(rkey, at, AtomicOp::Add(1_u64)), Err(error));
                }
            }
            for way in Way::ALL {
                assert_eq!(side.put(way, rkey, 1000, &[]), Ok(()));
                assert_eq!(
                    side.put(way, rkey, 1001, &[]),
                    Err(Error::OutOfBounds { end: 1001, limit: 1000 })
                );
            }
            side.flushed(ep).unwrap();
            side.barrier();
            assert_eq!(contents(&region), [0; 1000]);
        }
    });
}

pub(super) fn a_malformed_key_is_refused_and_says_how(t: &Test) {
    t.pair(|side, ep| {
        let region = side.domain().region(64, Rights::ReadWrite).unwrap();
        let (key, address) = (side.exchange(&region.key()), side.other_address());
        let mut refusal = |bytes: &[u8]| match side.import(ep, bytes) {
            Err(Error::BadKey(how)) => how,
            other => panic!("a bad key gave {other:?}"),
        };
        malformed(&key, &mut refusal);
        assert_eq!(refusal(&address), Malformed::Foreign);
        if key != region.key() {
            assert_eq!(refusal(&region.key()), Malformed::Foreign, "its own key is not the peer's");
        }
        assert_eq!(side.connect(&key), Err(Error::BadAddress(Malformed::Foreign)));
        side.imported(ep, &key).unwrap();
        side.barrier();
    });
}

pub(super) fn a_dropped_region_never_exposes_reused_memory(t: &Test) {
    const LEN: usize = 64 << 10;
    t.pair(|side, ep| {
        let harmless = |result| matches!(result, Ok(()) | Err(Error::RegionGone));
        for memory in Memory::ALL {
            let unseen = memory.region(&**side.domain(), LEN, Rights::ReadWrite).key();
            let unseen = side.exchange(&unseen);
            let access = side.imported(ep, &unseen).and_then(|rkey| side.get(Way::Short, rkey, 0, 8));
            assert_eq!(access, Err(Error::RegionGone), "{memory:?}");

            let (region, rkey) = side.share_new(ep, memory, &vec![0; LEN]);
            let retired = region.retire();
            let heirs = [(); 8].map(|()| memory.region(&**side.domain(), LEN, Rights::ReadWrite));
            heirs.iter().for_each(|heir| heir.write(0, &vec![0xaa; LEN]).unwrap());
            side.barrier_without_progress();
            for way in Way::ALL {
                let got = side.get(way, rkey, 0, 1000);
                assert!(harmless(got.map(|got| assert!(!got.contains(&0xaa)))), "{memory:?}, {way:?}");
                assert!(harmless(side.put(way, rkey, 0, &[1; 1000])), "{memory:?}, {way:?}");
            }
            assert!(harmless(side.fetched(rkey, 0, AtomicOp::Add(1_u64)).map(drop)));
            assert!(harmless(side.flushed(ep)));
            while !retired.is_idle() {
                side.linger(Duration::from_millis(1));
            }
            side.barrier();
            heirs.iter().for_each(|heir| assert_same(&contents(heir), &vec![0xaa; LEN], memory));
        }
    });
}

pub(super) fn a_stale_or_foreign_handle_is_an_error(t: &Test) {
    t.pair(|side, ep| {
        let (address, (region, rkey)) = (side.other_address(), side.share_new(ep, Memory::Domain, &[0; 64]));
        let refuses_all = |node: &mut Node| {
            let results = [
                node.am_short(ep, 0, &[]),
                node.import(ep, &region.key()).map(drop),
                node.flush(ep, 0).map(drop),
                node.fence(ep),
                node.pause(ep),
                node.resume(ep),
                node.close(ep),
            ];
            assert_eq!(results, [Err(Error::StaleEp); 7]);
            for way in Way::ALL {
                assert_eq!(node.send(way, ep, 0, b"x"), Err(Error::StaleEp));
                assert_eq!(node.put(way, rkey, 0, b"x"), Err(Error::StaleRkey));
                assert_eq!(node.get(way, rkey, 0, 1), Err(Error::StaleRkey));
            }
            assert_eq!(node.fetched(rkey, 0, AtomicOp::Add(1_u64)), Err(Error::StaleRkey));
            assert_eq!(node.release(rkey), Err(Error::StaleRkey));
        };
        // Both times, live handles have taken the places of those that are refused.
        let mut other = t.node();
        let own_address = other.address().to_vec();
        let own = other.dial(&own_address).unwrap();
        other.imported(own, &region.key()).unwrap();
        refuses_all(&mut other);
        side.barrier();
        side.close(ep).unwrap();
        side.end_of(ep).unwrap();
        let new = side.dial(&address).unwrap();
        side.share(new, &region);
        refuses_all(side);
    });
}

pub(super) fn a_panic_in_a_handler_loses_only_its_event(t: &Test) {
    t.pair(|side, ep| {
        let (_region, rkey) = side.share_new(ep, Memory::Private, &pattern(1, 64));
        let address = side.other_address();
        side.send_numbered(ep, 0..15);
        let (token, sink) = (side.token(), side.buffer(0, 64));
        let get = side.post_local(ep, sink, |tx, sink| tx.get_zcopy(rkey, 0, sink, token)).unwrap();
        let blow_up_until = |node: &mut Node, done: &dyn Fn(&Log) -> bool| {
            while !done(&node.log) {
                let handler = |_: &mut Sender<'_>, event: Event<'_>| {
                    node.log.record(event);
                    blow_up()
                };
                let mut work = 1;
                blows_up(|| work = node.iface.progress(handler));
                if work == 0 {
                    node.sleep();
                }
            }
        };
        let completions = usize::from(matches!(get, Posted::Pending));
        blow_up_until(side, &|log| log.messages.len() >= 15 && log.completions.len() == completions);
        side.expect_numbered(ep, 0..15);
        assert_eq!(side.finish(token, get).unwrap().into_buffer().unwrap()[..], pattern(1, 64));
        side.barrier();
        side.close(ep).unwrap();
        blow_up_until(side, &|log| log.ended.contains_key(&ep));
        let ep = side.connect(&address).unwrap();
        blow_up_until(side, &|log| log.connected.contains(&ep));
        side.send_numbered(ep, 0..15);
        side.expect_numbered(ep, 0..15);
    });
}

pub(super) fn a_panic_while_packing_sends_nothing(t: &Test) {
    t.pair(|side, ep| {
        for number in 0..100 {
            let pack = |packer: &mut Packer<'_>| {
                packer.push(&[0xff; 500]);
                blow_up()
            };
            assert!(blows_up(|| _ = side.post(ep, |tx| tx.am_bcopy(ep, 0, 1000, pack))));
            side.send_numbered(ep, number..number + 1);
            side.expect_numbered(ep, number..number + 1);
        }
        assert!(blows_up(|| side.batch(|tx| tx.am_short(ep, 0, &numbered(0)).map_or((), |()| blow_up()))));
        side.expect_numbered(ep, 0..1);
    });
}

pub(super) fn a_panic_in_a_scope_waits_for_the_lent_slice(t: &Test) {
    const LEN: usize = 1 << 20;
    t.pair(|side, ep| {
        let (_region, rkey) = side.share_new(ep, Memory::Private, &pattern(1, LEN));
        let mut sink = vec![0; LEN];
        assert!(blows_up(|| {
            _ = side.scope(
                |iface, scope| -> Result<(), Error> {
                    let span = scope.sink(&mut sink);
                    std::mem::forget(iface.get_zcopy(rkey, 0, span.clone().into(), 0).unwrap());
                    std::mem::forget(span);
                    blow_up()
                },
                |_, _| blow_up(),
            );
        }));
        assert_same(&sink, &pattern(1, LEN), "the slice");
        side.barrier();
    });
}

pub(super) fn a_peer_that_panics_has_failed_not_closed(t: &Test) {
    t.needs(Features::INTER_PROCESS);
    let panicker = t.role(|parent| {
        blows_up(|| {
            let mut node = t.node();
            node.join(parent);
            blow_up()
        });
        parent.recv();
    });
    let (mut node, peer) = (t.node(), panicker.spawn());
    let ep = node.invite(&peer);
    assert_eq!(node.end_of(ep), Err(Error::PeerDied));
}

pub(super) fn forgetting_a_handle_only_leaks(t: &Test) {
    t.pair(|side, ep| {
        for memory in Memory::ALL {
            let (region, rkey) = side.share_new(ep, memory, &pattern(1, 4096));
            std::mem::forget((region, side.buffer(0, 4096)));
            let mut forgotten = t.node();
            let address = forgotten.address().to_vec();
            forgotten.dial(&address).unwrap();
            std::mem::forget(forgotten);
            side.barrier();
            assert_eq!(side.get(Way::Buffer, rkey, 0, 4096), Ok(pattern(1, 4096)));
        }
    });
}

pub(super) fn a_misspelt_or_bad_setting_is_named(t: &Test) {
    let schema = [uct_core::settings::ALL, (t.subject.schema)()].concat();
    for variable in schema.iter().map(|entry| entry.variable()) {
        let (_, unknown) = Settings::from_vars(&schema, [(format!("{variable}Q"), "1")]).unwrap();
        assert_eq!(unknown[0].nearest.as_ref(), Some(&variable));
        // A setting that takes any text has no bad value.
        if let Err(error) = Settings::from_vars(&schema, [(&variable, "-1 bananas")]) {
            assert!(error.to_string().contains(&variable), "{error}");
        }
    }
    assert!(Settings::from_vars(&schema, [("UCT_KEEP_MAX", "-1 bananas")]).is_err());
}
