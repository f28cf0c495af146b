//! A key gives no more than its owner exposed, whatever the importer does to it.

use uct_core::{AtomicOp, Error, Rights, Tx};

use super::contents;
use crate::node::{Memory, Way};
use crate::subject::edited;
use crate::{Test, pattern};

pub(super) fn an_edited_key_gains_no_length_or_rights(t: &Test) {
    const LEN: usize = 64;
    t.pair(|side, ep| {
        for memory in Memory::ALL {
            let len = side.exchange(&memory.region(&**side.domain(), LEN, Rights::Read).key()).len();
            // The region is new each time, so that no import is answered from the cache.
            for (at, byte) in (8..len - 4).flat_map(|at| [(at, 2), (at, 0x7f)]) {
                let region = memory.region(&**side.domain(), LEN, Rights::Read);
                let key = edited(&side.exchange(&region.key()), at, byte);
                if let Ok(rkey) = side.imported(ep, &key) {
                    assert_eq!(rkey.region_len(), LEN as u64, "{memory:?}, byte {at}");
                    assert_eq!(
                        side.put(Way::Short, rkey, 0, b"x"),
                        Err(Error::Denied),
                        "{memory:?}, byte {at}"
                    );
                    side.release(rkey).unwrap();
                }
                side.barrier();
                assert_eq!(contents(&region), [0; LEN]);
            }
        }
    });
}

pub(super) fn a_region_for_writing_cannot_be_read(t: &Test) {
    t.pair(|side, ep| {
        for memory in Memory::ALL {
            let region = memory.region(&**side.domain(), 64, Rights::Write);
            let rkey = side.share(ep, &region);
            for way in Way::ALL {
                assert_eq!(side.get(way, rkey, 0, 8), Err(Error::Denied), "{memory:?}, {way:?}");
                side.put(way, rkey, 0, &pattern(1, 64)).unwrap();
            }
            assert_eq!(side.fetched(rkey, 0, AtomicOp::Add(0_u64)), Err(Error::Denied));
            assert_eq!(side.direct_pointer(rkey), Ok(None));
            side.flushed(ep).unwrap();
            side.barrier();
            assert_eq!(contents(&region), pattern(1, 64));
        }
    });
}
