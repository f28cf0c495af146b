//! Whatever records a peer sends, each operation completes exactly once, the endpoint ends once, and memory
//! that the peer may not write stays as it was.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::LazyLock;

use uct::{AtomicOp, Event, Iface, Posted, Region, Rights, Settings, Status, Tx};
use uct_fuzz::input::{step, steps, take, word};
use uct_fuzz::scripted::{self, FIRST_CALL, Scripted};

const IMPORT: u8 = FIRST_CALL;
const PUT: u8 = IMPORT + 1;
const PUT_ZCOPY: u8 = IMPORT + 2;
const GET: u8 = IMPORT + 3;
const GET_ZCOPY: u8 = IMPORT + 4;
const ATOMIC: u8 = IMPORT + 5;
const FETCH: u8 = IMPORT + 6;
const FLUSH: u8 = IMPORT + 7;
const FLUSH_ALL: u8 = IMPORT + 8;
const FENCE: u8 = IMPORT + 9;
const RELEASE: u8 = IMPORT + 10;
const DROP_REGION: u8 = IMPORT + 11;
const PAUSE: u8 = IMPORT + 12;
const RESUME: u8 = IMPORT + 13;
const CLOSE: u8 = IMPORT + 14;
const LEN: usize = 512;
/// The tags of the records that may start with the id of a region of their receiver.
const NAME_OUR_REGION: Range<u16> = 256..265;

static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    uct_fuzz::settings(&[("UCT_ALLOC_METHODS", "heap"), ("UCT_MAX_IMPORTS", "3"), ("UCT_IMPORT_CACHE", "1")])
});

pub fn seeds() -> Vec<Vec<u8>> {
    let calls =
        (IMPORT..=CLOSE).flat_map(|kind| [8, 200].map(|len| [step(IMPORT, &[0, 0]), step(kind, &[1, len])]));
    calls.flat_map(|calls| scripted::converse([&calls.concat(), &[]], play).into_iter().take(3)).collect()
}

pub fn play(input: &[u8]) -> Vec<u8> {
    let (mut iface, ep, peer) = Scripted::open(&SETTINGS);
    let domain = iface.domain().clone();
    let rights = [Rights::ReadWrite, Rights::ReadWrite, Rights::Read, Rights::None];
    let mut regions = rights.map(|rights| Some(domain.region(LEN, rights).unwrap()));
    regions.iter().flatten().for_each(|region| region.write(0, &[0; LEN]).unwrap());
    let ids = regions.each_ref().map(|region| region.as_ref().map_or_else(Vec::new, id_of));
    let (mut rkey, mut open, mut ends) = (None, HashSet::new(), 0);
    let mut drain = |iface: &mut Scripted, open: &mut HashSet<u64>| {
        let mut on = |event: Event<'_>| match event {
            Event::Completed(done) => assert!(open.remove(&done.token)),
            Event::Closed(_) | Event::Failed(..) => ends += 1,
            _ => {}
        };
        while iface.progress(|_, event| on(event)) > 0 {}
    };

    for (token, (kind, body)) in (0..).zip(steps(input)) {
        let [number, half] = take(&mut &*body);
        let (offset, len) = (8 * u64::from(number), 2 * usize::from(half));
        let buffer = || {
            let mut buffer = domain.buffer(LEN).unwrap();
            buffer.set_len(len).unwrap();
            buffer
        };
        let mut is_pending = false;
        match (kind % (CLOSE + 1), rkey) {
            // The ids of our regions are random, so the first few numbers stand for them.
            (kind @ ..FIRST_CALL, _) => match body.split_at_checked(2 + 8) {
                Some((head, rest))
                    if NAME_OUR_REGION.contains(&u16::from_le_bytes([head[0], head[1]]))
                        && word(&mut &head[2..]) < ids.len() as u64 =>
                {
                    peer.act(kind, &[&head[..2], &ids[usize::from(head[2])], rest].concat());
                }
                _ => peer.act(kind, body),
            },
            (IMPORT, _) => {
                let key = scripted::key(number.into());
                rkey = iface.import(ep, &key).ok().or(rkey);
            }
            (PUT, Some(rkey)) => _ = iface.put_short(rkey, offset, &[1; LEN][..len]),
            (PUT_ZCOPY, Some(rkey)) => {
                is_pending =
                    matches!(iface.put_zcopy(rkey, offset, buffer().into(), token), Ok(Posted::Pending));
            }
            (GET, Some(rkey)) => {
                is_pending =
                    iface.get_short(rkey, offset, &mut [0; LEN][..len], token) == Ok(Status::Pending);
            }
            (GET_ZCOPY, Some(rkey)) => {
                is_pending =
                    matches!(iface.get_zcopy(rkey, offset, buffer().into(), token), Ok(Posted::Pending));
            }
            (ATOMIC, Some(rkey)) => _ = iface.atomic(rkey, offset, AtomicOp::Add(1_u32)),
            (FETCH, Some(rkey)) => {
                is_pending = iface.atomic_fetch(rkey, offset, AtomicOp::Swap(1_u64), token) == Ok(None);
            }
            (RELEASE, Some(rkey)) => _ = iface.release(rkey),
            (FLUSH, _) => is_pending = iface.flush(ep, token) == Ok(Status::Pending),
            (FLUSH_ALL, _) => is_pending = iface.flush_all(token) == Ok(Status::Pending),
            (FENCE, _) => _ = iface.fence(ep),
            (DROP_REGION, _) => regions[usize::from(number % 2)] = None,
            (PAUSE, _) => _ = iface.pause(ep),
            (RESUME, _) => _ = iface.resume(ep),
            (CLOSE, _) => _ = iface.close(ep),
            _ => {}
        }
        open.extend(is_pending.then_some(token));
        drain(&mut iface, &mut open);
    }

    let sent = peer.die();
    _ = iface.resume(ep);
    drain(&mut iface, &mut open);
    assert_eq!((open.len(), ends), (0, 1));
    for region in regions.iter().flatten().filter(|region| region.rights() != Rights::ReadWrite) {
        let mut bytes = [1; LEN];
        assert_eq!((region.read(0, &mut bytes), bytes), (Ok(()), [0; LEN]));
    }
    sent
}

/// It follows the envelope's header and the process in a key.
fn id_of(region: &Region) -> Vec<u8> {
    region.key()[16..24].to_vec()
}
