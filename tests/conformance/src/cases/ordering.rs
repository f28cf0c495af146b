//! Flush and fence.

use std::thread::sleep;
use std::time::Duration;

use uct_core::transport::Engine;
use uct_core::{AtomicOp, Ep, Error, Features, Posted, Region, Result, Rights, Status, Tx};

use super::{GLANCE, contents};
use crate::node::{Memory, Way};
use crate::pattern::assert_same;
use crate::{Node, Test, pattern, repeats};

/// Long enough to be under way still when the next call is made.
const LEN: usize = 4 << 20;

const FENCES: [fn(&mut Engine, Ep) -> Result<()>; 2] = [|tx, ep| tx.fence(ep), |tx, _| tx.fence_all()];

fn flushed_all(node: &mut Node) -> Result<()> {
    let token = node.token();
    match node.flush_all(token)? {
        Status::Done => Ok(()),
        Status::Pending => node.completion(token).result,
    }
}

pub(super) fn a_finished_flush_means_that_the_data_is_there(t: &Test) {
    t.pair(|side, ep| {
        assert_eq!((side.flushed(ep), flushed_all(side)), (Ok(()), Ok(())));
        for memory in Memory::ALL {
            let (region, rkey) = side.share_new(ep, memory, &vec![0; LEN + 16]);
            let (token, source) = (side.token(), side.buffer(1, LEN));
            let put =
                side.post_local(ep, source, |tx, source| tx.put_zcopy(rkey, 16, source, token)).unwrap();
            side.put(Way::Short, rkey, 8, b"8 bytes!").unwrap();
            side.post(ep, |tx| tx.atomic(rkey, 0, AtomicOp::Add(5_u64))).unwrap();
            side.flushed(ep).unwrap();
            assert!(matches!(put, Posted::Done(_)) || side.log.completions.contains_key(&token));
            side.exchange(&[]);
            let expected = [&5_u64.to_ne_bytes()[..], b"8 bytes!", &pattern(1, LEN)].concat();
            assert_same(&contents(&region), &expected, memory);
            side.finish(token, put).unwrap();
        }
    });
}

/// One target is stopped, so the flush cannot finish early by luck.
pub(super) fn flush_all_waits_for_every_endpoint(t: &Test) {
    t.needs(Features::INTER_PROCESS);
    let target = t.role(|parent| {
        let (mut node, region) = (t.node(), Region::new(vec![0; 64], Rights::ReadWrite));
        node.join(parent);
        parent.send(&region.key());
        node.hear(parent);
        assert_eq!(contents(&region), pattern(1, 64));
    });
    let (mut node, peers) = (t.node(), [(); 3].map(|()| target.spawn()));
    let rkeys = peers.each_ref().map(|peer| {
        let ep = node.invite(peer);
        node.imported(ep, &peer.recv()).unwrap()
    });
    let is_one_sided = node.is_one_sided(rkeys[1]);
    peers[1].stop();
    rkeys.into_iter().for_each(|rkey| node.put(Way::Short, rkey, 0, &pattern(1, 64)).unwrap());
    let status = node.flush_all(7).unwrap();
    node.linger(GLANCE);
    let early = status == Status::Done || node.log.completions.contains_key(&7);
    assert!(!early || is_one_sided, "it finished while a target was stopped");
    peers[1].resume();
    if status == Status::Pending {
        assert_eq!(node.completion(7).result, Ok(()));
    }
    for peer in peers {
        peer.signal();
        peer.join();
    }
}

pub(super) fn a_put_that_fails_at_the_target_fails_the_next_flush(t: &Test) {
    t.pair(|side, ep| {
        for flush in [|node: &mut Node, ep| node.flushed(ep), |node: &mut Node, _| flushed_all(node)] {
            let (region, rkey) = side.share_new(ep, Memory::Private, &[0; 64]);
            let is_one_sided = side.is_one_sided(rkey);
            side.barrier();
            drop(region);
            side.barrier_without_progress();
            let result = side.put(Way::Short, rkey, 0, b"late").and_then(|()| flush(side, ep));
            assert!(result == Err(Error::RegionGone) || is_one_sided, "{result:?}");
            assert_eq!(flush(side, ep), Ok(()), "the failure was reported twice");
        }
    });
}

pub(super) fn a_fence_puts_a_put_ahead_of_a_message(t: &Test) {
    t.pair(|side, ep| {
        for (memory, fence) in Memory::ALL.into_iter().flat_map(|memory| FENCES.map(|fence| (memory, fence)))
        {
            let (region, rkey) = side.share_new(ep, memory, &vec![0; LEN]);
            let (token, source) = (side.token(), side.buffer(1, LEN));
            let put = side.post_local(ep, source, |tx, source| tx.put_zcopy(rkey, 0, source, token)).unwrap();
            fence(side, ep).unwrap();
            if side.first {
                // The peer makes room meanwhile, which would let the message overtake the rest of the put.
                sleep(Duration::from_millis(5));
            }
            let (mut sent, mut arrived) = (false, !side.log.messages.is_empty());
            side.log.messages.clear();
            while !(sent && arrived) {
                sent = sent || side.am_short(ep, 0, &[]).is_ok();
                let work = side.poll_with(|_, _| {
                    assert_same(&contents(&region), &pattern(1, LEN), memory);
                    arrived = true;
                });
                if work == 0 && !(sent && arrived) {
                    side.sleep();
                }
            }
            side.finish(token, put).unwrap();
        }
    });
}

/// The data and the flag lie in different kinds of memory, which a transport may reach by different paths.
pub(super) fn a_fence_puts_data_ahead_of_its_flag(t: &Test) {
    t.pair(|side, ep| {
        for (data, flag) in [(Memory::Private, Memory::Domain), (Memory::Domain, Memory::Private)] {
            let (data, data_key) = side.share_new(ep, data, &vec![0; LEN]);
            let (flag, flag_key) = side.share_new(ep, flag, &[0; 8]);
            for round in 1..=8 {
                let len = if round % 4 < 2 { 100 } else { LEN };
                let (token, source) = (side.token(), side.buffer(round, len));
                let mut put = None;
                if side.first {
                    match len {
                        LEN => {
                            put = side
                                .post_local(ep, source, |tx, it| tx.put_zcopy(data_key, 0, it, token))
                                .ok()
                        }
                        _ => side.put(Way::Short, data_key, 0, &pattern(round, len)).unwrap(),
                    }
                    FENCES[round as usize % 2](side, ep).unwrap();
                    side.post(ep, |tx| tx.atomic(flag_key, 0, AtomicOp::Add(1_u64))).unwrap();
                }
                if side.second {
                    // A put raises no event, so this cannot sleep on the fd. It gives an early flag time to show.
                    loop {
                        sleep(Duration::from_millis(1));
                        if contents(&flag) == round.to_ne_bytes() {
                            break;
                        }
                        side.poll();
                    }
                    assert_same(&contents(&data)[..len], &pattern(round, len), round);
                }
                put.into_iter().for_each(|put| drop(side.finish(token, put).unwrap()));
                side.barrier();
            }
        }
    });
}

pub(super) fn a_fence_keeps_a_later_put_out_of_a_get(t: &Test) {
    t.pair(|side, ep| {
        for memory in Memory::ALL {
            let (_region, rkey) = side.share_new(ep, memory, &pattern(0, LEN));
            let mut model = pattern(0, LEN);
            for round in 0..repeats(10) {
                let (token, sink) = (side.token(), side.buffer(1, LEN));
                let get = side.post_local(ep, sink, |tx, sink| tx.get_zcopy(rkey, 0, sink, token)).unwrap();
                FENCES[round as usize % 2](side, ep).unwrap();
                side.put(Way::Short, rkey, LEN as u64 - 8, &round.to_ne_bytes()).unwrap();
                FENCES[round as usize % 2](side, ep).unwrap();
                assert_same(
                    &side.finish(token, get).unwrap().into_buffer().unwrap(),
                    &model,
                    (memory, round),
                );
                model[LEN - 8..].copy_from_slice(&round.to_ne_bytes());
            }
            side.flushed(ep).unwrap();
            side.barrier();
        }
    });
}
