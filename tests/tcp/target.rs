//! The target checks each access itself, and does not count on the sender to have done so.

use uct::{Iface, Region, Rights};
use uct_conformance::{case, pattern};
use uct_tcp::framing::{Decoder, Frame, HELLO, bulk_header, record_header};

use crate::mock::{GREETING_LEN, answer_to, greeting, locate};
use crate::on_loopback;

const LEN: u64 = 64;

const PUT_PART: u16 = 257;
const PUT: u16 = 258;
const GET: u16 = 259;
const FETCH: u16 = 261;
const REPLY: u16 = 267;
const CLOSE: u16 = 268;
const ADD_U64: u64 = 8 << 8;

const DONE: u8 = 0;
const OUT_OF_BOUNDS: u8 = 3;
const DENIED: u8 = 5;
const GONE: u8 = 6;

/// It follows the envelope's header and the id of the process.
fn id_in(key: &[u8]) -> u64 {
    u64::from_le_bytes(key[16..][..8].try_into().unwrap())
}

fn record(tag: u16, words: &[u64]) -> Vec<u8> {
    let body = words.iter().flat_map(|word| word.to_le_bytes());
    record_header(tag, size_of_val(words)).into_iter().chain(body).collect()
}

/// Writes 8 bytes in each way that there is, and then reads them. All but the bulk frame are answered.
fn accesses(region: u64, offset: u64) -> Vec<u8> {
    let bulk = bulk_header(PUT_PART, &[region, offset], 8).chain([0xFF; 8]).collect();
    let add = record(FETCH, &[region, offset, ADD_U64, 1, 0]);
    [bulk, record(PUT, &[region, offset, u64::MAX]), add, record(GET, &[region, offset, 8])].concat()
}

fn statuses(mut stream: &[u8]) -> Vec<u8> {
    let mut decoder = Decoder::default();
    let status = |frame| if let Frame::Record(REPLY, body) = frame { Some(body[0]) } else { None };
    std::iter::from_fn(|| decoder.next(&mut stream).unwrap()).filter_map(status).collect()
}

#[test]
fn bounds_and_rights_are_checked_at_the_target() {
    case!(on_loopback(), |t| {
        let sender = t.role(|parent| {
            let (identity, place) = locate(&parent.recv());
            let [open, read_only, closed] = [(); 3].map(|()| id_in(&parent.recv()));
            let cases = [
                (open, LEN, [OUT_OF_BOUNDS; 3]),
                (open, u64::MAX - 7, [OUT_OF_BOUNDS; 3]),
                (read_only, 0, [DENIED, DENIED, DONE]),
                (closed, 0, [GONE; 3]),
                (!open, 0, [GONE; 3]),
            ];
            for (caller, (region, offset, expected)) in (1..).zip(cases) {
                let stream =
                    [&greeting(identity, caller), &HELLO[..], &accesses(region, offset), &record(CLOSE, &[])];
                let answer = answer_to(place, &stream.concat());
                assert_eq!(statuses(&answer[GREETING_LEN..]), expected, "case {caller}");
            }
            parent.signal();
        });
        let (mut node, sender, bytes) = (t.node(), sender.spawn(), pattern(1, LEN as usize));
        let regions =
            [Rights::ReadWrite, Rights::Read, Rights::None].map(|it| Region::new(bytes.clone(), it));
        sender.send(node.address());
        regions.iter().for_each(|region| sender.send(&region.key()));
        node.hear(&sender);
        for region in regions {
            let mut found = [0; LEN as usize];
            region.read(0, &mut found).unwrap();
            assert_eq!(found[..], bytes);
        }
    });
}
