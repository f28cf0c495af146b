//! The frames of a stream do not depend on how its bytes arrive.

#[path = "../../tests/fixtures/mod.rs"]
mod fixtures;
mod reader;

use proptest::collection::vec;
use proptest::prelude::*;
use reader::{Whole, read};
use uct_core::Error;
use uct_tcp::framing::{GOODBYE, HEADER, HELLO, MAX_BULK, MAX_RECORD, bulk_header, record_header};

fn encode(frames: &[Whole]) -> Vec<u8> {
    let mut stream = HELLO.to_vec();
    for frame in frames {
        match frame {
            Whole::Record(tag, bytes) => stream.extend(record_header(*tag, bytes.len()).iter().chain(bytes)),
            Whole::Bulk(tag, head, bytes) => {
                let words = head.iter().rposition(|&word| word != 0).map_or(0, |last| last + 1);
                stream.extend(bulk_header(*tag, &head[..words], bytes.len()).chain(bytes.iter().copied()));
            }
            Whole::End => stream.extend(GOODBYE),
        }
    }
    stream
}

fn frames() -> impl Strategy<Value = Vec<Whole>> {
    let word = || prop_oneof![Just(0), any::<u64>()];
    let frame = prop_oneof![
        (any::<u16>(), vec(any::<u8>(), 0..20)).prop_map(|(tag, bytes)| Whole::Record(tag, bytes)),
        (any::<u16>(), [word(), word()], vec(any::<u8>(), 1..20))
            .prop_map(|(tag, head, bytes)| Whole::Bulk(tag, head, bytes)),
        Just(Whole::End),
    ];
    vec(frame, 0..5)
}

proptest! {
    #[test]
    fn frames_survive_any_cuts(frames in frames(), cuts in vec((1..30_usize, any::<bool>()), 1..20)) {
        prop_assert_eq!(read(&encode(&frames), cuts), (frames, Ok(())));
    }

    #[test]
    fn frames_survive_each_cut_and_each_size_of_read(frames in frames(), direct in any::<bool>()) {
        let (stream, expected) = (encode(&frames), (frames, Ok(())));
        for len in 1..=stream.len() {
            prop_assert_eq!(&read(&stream, [(len, direct)]), &expected);
            prop_assert_eq!(&read(&stream, std::iter::repeat_n((len, direct), stream.len())), &expected);
        }
    }

    #[test]
    fn a_damaged_stream_reads_the_same_however_it_is_cut(
        frames in frames(),
        (place, byte) in any::<(prop::sample::Index, u8)>(),
        cuts in vec((1..30_usize, any::<bool>()), 1..20),
    ) {
        let mut stream = encode(&frames);
        *place.get_mut(&mut stream) = byte;
        prop_assert_eq!(read(&stream, cuts), read(&stream, []));
    }

    /// The header alone is enough, so no reader waits for the body or makes room for it.
    #[test]
    fn a_length_over_the_limit_is_refused_at_its_header(
        tag in any::<u16>(),
        excess in prop_oneof![Just(1), 1..0xFF00_0000_usize],
    ) {
        let bulk: Vec<_> = bulk_header(tag, &[1, 2], MAX_BULK + excess).take(HEADER).collect();
        for header in [&record_header(tag, MAX_RECORD + excess), &bulk[..]] {
            let (frames, outcome) = read(&[&HELLO, header].concat(), []);
            prop_assert!(frames.is_empty() && matches!(outcome, Err(Error::Protocol(_))));
        }
    }
}

#[test]
fn a_short_stream_survives_every_set_of_cuts() {
    let frames = vec![Whole::Bulk(1, [0; 2], vec![2, 3]), Whole::Record(4, vec![5])];
    let stream = encode(&frames);
    let len = stream.len() - HELLO.len();
    for set in 0..1_u32 << (len - 1) {
        let ends = (1..len).filter(|end| set >> (end - 1) & 1 == 1).map(|end| HELLO.len() + end);
        let cuts = ends.scan(0, |start, end| Some((end - std::mem::replace(start, end), false)));
        let (found, outcome) = read(&stream, cuts);
        assert!(found == frames && outcome.is_ok(), "{set:#b}");
    }
}

#[test]
fn the_longest_frames_pass() {
    let frames = vec![Whole::Record(1, vec![2; MAX_RECORD]), Whole::Bulk(3, [4, 5], vec![6; MAX_BULK])];
    assert!(read(&encode(&frames), [(1000, true); 100]) == (frames, Ok(())));
}

#[test]
fn an_empty_bulk_frame_and_a_long_head_are_refused() {
    for header in [Vec::from_iter(bulk_header(1, &[], 0)), Vec::from_iter(bulk_header(1, &[0; 3], 1))] {
        assert!(matches!(read(&[&HELLO, &header[..]].concat(), []).1, Err(Error::Protocol(_))));
    }
}

#[test]
fn another_version_is_told_from_another_protocol() {
    assert!(matches!(read(b"UCTTCP\x02\0", []).1, Err(Error::Unreachable(why)) if why.contains("version")));
    assert!(matches!(read(b"HTTP/1.1", []).1, Err(Error::Protocol(_))));
}

#[test]
fn a_stream_is_read_and_written_as_in_version_1() {
    let frames =
        vec![Whole::Record(7, b"hi".into()), Whole::Bulk(257, [0x11, 8], b"bulk".into()), Whole::End];
    let stream = fixtures::TCP.get("stream");
    assert_eq!(encode(&frames), stream);
    assert_eq!(read(&stream, []), (frames, Ok(())));
}
