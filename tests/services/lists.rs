//! Puts and gets of many ranges.

use std::ops::Range;

use uct::prelude::*;
use uct::{Error, Region};
use uct_conformance::{Test, pattern};

use crate::{import, plain, serve_until_signal, server};

on_each_transport!(ranges_of_every_shape_are_put_and_got, a_bad_list_is_refused_whole);

const LEN: usize = 8 << 20;

/// Runs `check` on a region of the peer's domain and on a private one, which both start with the same pattern.
fn with_regions(t: &Test, rights: Rights, check: impl Fn(&mut crate::Plain, uct::Rkey, Vec<u8>)) {
    let (peer, place) = server(t, |tagged, _, parent| {
        let regions = [tagged.domain().region(LEN, rights).unwrap(), Region::new(vec![0; LEN], rights)];
        for region in &regions {
            region.write(0, &pattern(0, LEN)).unwrap();
            parent.send(&region.key());
        }
        serve_until_signal(tagged, parent);
    });
    let mut tagged = plain(t);
    let ep = tagged.dial(&place).unwrap();
    for key in [peer.recv(), peer.recv()] {
        let rkey = import(&mut tagged, ep, &key);
        check(&mut tagged, rkey, pattern(0, LEN));
    }
    peer.signal();
    peer.join();
}

/// So many blocks of `len` bytes that do not overlap, out of order.
fn scattered(count: u64, len: u64) -> Vec<Range<u64>> {
    (0..count).map(|at| at * 7919 % count * (len + 3)).map(|start| start..start + len).collect()
}

fn ranges_of_every_shape_are_put_and_got(t: &Test) {
    with_regions(t, Rights::ReadWrite, |tagged, rkey, mut model| {
        let uneven = vec![5..5, 3_000_000..6_000_001, 0..1, 1..70_000, LEN as u64 - 1..LEN as u64];
        let lists = [vec![], scattered(1, 9), scattered(400, 16 << 10), scattered(20_000, 5), uneven];
        for (seed, ranges) in (1..).zip(lists) {
            let parts = || ranges.iter().map(|range| range.start as usize..range.end as usize);
            let expected: Vec<u8> = parts().flat_map(|part| &model[part]).copied().collect();
            let mut sink = vec![0; expected.len()];
            tagged.get_list(rkey, &ranges, &mut sink).unwrap();
            assert!(sink == expected, "list {seed}");

            let source = pattern(seed, sink.len());
            tagged.put_list(rkey, &ranges, &source).unwrap();
            parts().flatten().zip(source).for_each(|(at, byte)| model[at] = byte);
        }
        let mut all = vec![0; LEN];
        tagged.get_values(rkey, 0, &mut all).unwrap();
        assert!(all == model);
    });
}

fn a_bad_list_is_refused_whole(t: &Test) {
    with_regions(t, Rights::Read, |tagged, rkey, model| {
        let (mut sink, end) = ([0_u8; 8], LEN as u64);
        let mut get = |ranges: &[_]| tagged.get_list(rkey, ranges, &mut sink);
        assert_eq!(get(&[0..4, end - 3..end + 1]), Err(Error::OutOfBounds { end: end + 1, limit: end }));
        assert_eq!(get(&[0..4, 8..11]), Err(Error::ListMismatch { listed: 7, local: 8 }));
        assert_eq!(get(&[0..u64::MAX, 0..9]), Err(Error::ListMismatch { listed: u64::MAX, local: 8 }));
        assert!(matches!(get(&vec![0..0; (1 << 20) + 1]), Err(Error::TooLarge { .. })));
        assert_eq!(sink, [0; 8]);
        assert_eq!(tagged.put_list(rkey, &[0..4, 8..12], &sink), Err(Error::Denied));
        tagged.get_list(rkey, &[0..4, 4..8], &mut sink).unwrap();
        assert_eq!(sink, model[..8]);
    });
}
