//! Active messages: their bytes, their order, when they leave, and keeping them.

use uct_core::settings::{KEEP_HEADROOM, KEEP_MAX, Size};
use uct_core::{Error, Features, Iface, Kept, Packer, Tx};

use super::lengths;
use crate::node::Way;
use crate::pattern::assert_same;
use crate::{Test, numbered, pattern, repeats};

pub(super) fn every_kind_carries_every_length(t: &Test) {
    t.pair(|side, ep| {
        let max = side.attributes().max_message;
        for (id, way) in (0..).zip(Way::ALL) {
            let bytes = |len| pattern(len as u64 + u64::from(id), len);
            for len in lengths(max).filter(|&len| len <= max) {
                side.send(way, ep, id, &bytes(len)).unwrap();
            }
            for len in lengths(max).filter(|&len| len <= max) {
                let message = side.receive();
                assert_eq!((message.ep, message.id), (ep, id));
                assert_same(&message.bytes, &bytes(len), (way, len));
            }
        }
    });
}

pub(super) fn kinds_mix_in_one_order(t: &Test) {
    t.pair(|side, ep| {
        for (number, way) in (0..repeats(2000)).zip(Way::ALL.into_iter().cycle()) {
            side.send(way, ep, number as u8, &numbered(number)).unwrap();
        }
        side.expect_numbered(ep, 0..repeats(2000));
    });
}

pub(super) fn a_long_stream_arrives_whole_and_in_order(t: &Test) {
    t.pair(|side, ep| {
        for burst in 0..repeats(100) {
            side.send_numbered(ep, burst * 2000..(burst + 1) * 2000);
            side.expect_numbered(ep, burst * 2000..(burst + 1) * 2000);
        }
    });
}

pub(super) fn bcopy_sends_what_was_packed_not_what_was_reserved(t: &Test) {
    t.pair(|side, ep| {
        let max = side.attributes().max_message;
        for len in [0, 1, 100] {
            let pack = |packer: &mut Packer<'_>| {
                assert_eq!(packer.remaining(), max);
                packer.push(&pattern(1, len));
            };
            side.post(ep, |tx| tx.am_bcopy(ep, 0, max, pack)).unwrap();
            assert_eq!(side.receive().bytes, pattern(1, len));
        }
    });
}

/// After each way to send, the sender waits without `progress` until the message has arrived.
pub(super) fn they_leave_at_once_or_when_progress_or_the_batch_ends(t: &Test) {
    t.needs(Features::INTER_PROCESS);
    t.pair(|side, ep| {
        if side.first {
            side.send_numbered(ep, 0..1);
            side.channel().recv();
            side.handle(1, |tx, call| tx.am_short(call.ep, 1, &numbered(1)).unwrap());
            side.channel().recv();
            let sent = side
                .batch(|tx| (2..6).try_for_each(|number| tx.am_short(ep, number as u8, &numbered(number))));
            assert_eq!(sent, Ok(()));
            side.channel().recv();
        } else {
            side.expect_numbered(ep, 0..1);
            side.channel().signal();
            side.send_numbered(ep, 0..1);
            side.expect_numbered(ep, 1..2);
            side.channel().signal();
            side.expect_numbered(ep, 2..6);
            side.channel().signal();
        }
    });
}

pub(super) fn a_batch_that_fills_the_endpoint_loses_nothing(t: &Test) {
    t.pair(|side, ep| {
        let (mut sent, total) = (0, repeats(20_000));
        let batches = side.post(ep, |iface| {
            iface.batch(|tx| {
                while sent < total {
                    tx.am_short(ep, sent as u8, &numbered(sent))?;
                    sent += 1;
                }
                Ok(())
            })
        });
        batches.unwrap();
        side.expect_numbered(ep, 0..total);
    });
}

pub(super) fn kept_payloads_have_headroom_and_outlive_the_iface(t: &Test) {
    let settings = t.subject.settings.clone().with(&KEEP_HEADROOM, Size(24)).unwrap();
    let outliving = std::cell::RefCell::new(Vec::new());
    let check = |kept: &[Kept]| {
        for (number, kept) in (0..).zip(kept) {
            assert_eq!(kept.with_headroom(), [&[number as u8; 24][..], &numbered(number)].concat());
        }
    };
    t.pair_with(&settings, |side, ep| {
        let mut kept = outliving.borrow_mut();
        if side.second {
            side.send_numbered(ep, 0..100);
        }
        if side.first {
            side.handle(100, |_, message| {
                let mut payload = message.payload.keep().unwrap();
                assert_eq!(payload.headroom_mut(), [0; 24]);
                payload.headroom_mut().fill(message.id);
                kept.push(payload);
            });
        }
        side.barrier();
        side.send_numbered(ep, 1000..5000);
        side.expect_numbered(ep, 1000..5000);
        check(&kept);
    });
    let kept = outliving.into_inner();
    assert_eq!(kept.len(), 100);
    std::thread::spawn(move || check(&kept)).join().unwrap();
}

pub(super) fn keeping_too_much_names_the_limit(t: &Test) {
    let settings = t.subject.settings.clone().with(&KEEP_MAX, Size(16 << 10)).unwrap();
    t.pair_with(&settings, |side, ep| {
        if side.first {
            (0..40).for_each(|_| side.send(Way::Short, ep, 0, &[7; 1024]).unwrap());
        }
        if side.second {
            let (mut kept, mut refusals) = (Vec::new(), 0);
            side.handle(40, |_, message| match message.payload.keep() {
                Ok(payload) => kept.push(payload),
                Err(error) => {
                    assert!(matches!(error, Error::Limit { value: 16384, .. }), "{error}");
                    assert!(error.to_string().contains("UCT_KEEP_MAX"), "{error}");
                    assert!((1..=16).contains(&kept.len()));
                    kept.clear();
                    message.payload.keep().expect("dropping the others made room");
                    refusals += 1;
                }
            });
            assert!(refusals > 0);
        }
    });
}
