//! Reads a stream as a socket's owner does. The fuzz target uses it too.

use uct_core::Result;
use uct_tcp::framing::{Bulk, Decoder, Frame, HEADER, MAX_BULK, MAX_RECORD};

/// A frame, with the parts of a bulk frame put together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Whole {
    Record(u16, Vec<u8>),
    Bulk(u16, [u64; 2], Vec<u8>),
    End,
}

/// Returns the frames before the first error, and that. Each cut gives the length of one read, and whether a
/// bulk body bypasses the decoder in it. A last read takes the rest.
pub(crate) fn read(
    mut stream: &[u8],
    cuts: impl IntoIterator<Item = (usize, bool)>,
) -> (Vec<Whole>, Result<()>) {
    let (mut decoder, mut held, mut frames) = (Decoder::default(), Vec::new(), Vec::new());
    let outcome = cuts.into_iter().chain([(usize::MAX, false)]).try_for_each(|(len, direct)| {
        let mut piece = stream.split_off(..len.min(stream.len())).unwrap();
        if let Some(bulk) = decoder.bulk().filter(|_| direct && !piece.is_empty()) {
            let bytes = piece.split_off(..bulk.left.min(piece.len())).unwrap();
            decoder.skip(bytes.len());
            add_part(&mut frames, bulk, bytes);
        }
        held.extend_from_slice(piece);
        let mut input = &held[..];
        while let Some(frame) = decoder.next(&mut input)? {
            match frame {
                Frame::Record(tag, bytes) => frames.push(Whole::Record(tag, bytes.to_vec())),
                Frame::Part(bulk, bytes) => add_part(&mut frames, bulk, bytes),
                Frame::End => frames.push(Whole::End),
            }
        }
        assert!(input.len() < HEADER + MAX_RECORD, "a reader would have to keep more than one record");
        held.drain(..held.len() - input.len());
        Ok(())
    });
    (frames, outcome)
}

fn add_part(frames: &mut Vec<Whole>, bulk: Bulk, bytes: &[u8]) {
    assert!((1..=bulk.left).contains(&bytes.len()) && bulk.done + bulk.left <= MAX_BULK);
    if bulk.done == 0 {
        frames.push(Whole::Bulk(bulk.tag, bulk.head, Vec::new()));
    }
    let Some(Whole::Bulk(tag, head, body)) = frames.last_mut() else { panic!("a part has no start") };
    assert_eq!((*tag, *head, body.len()), (bulk.tag, bulk.head, bulk.done));
    body.extend_from_slice(bytes);
}
