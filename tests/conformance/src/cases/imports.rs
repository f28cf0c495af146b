//! Direct pointers, and the cache of released imports.
#![allow(unsafe_code)]

use std::time::Duration;

use ucs::racy::RacyMut;
use uct_core::settings::{Count, IMPORT_CACHE};
use uct_core::{Error, Features, Region, Retired, Rights, Tx};

use super::{GLANCE, contents};
use crate::node::{Memory, Way};
use crate::pattern::assert_same;
use crate::{Side, Test, pattern};

fn await_idle(side: &mut Side<'_>, retired: &Retired) {
    while !retired.is_idle() {
        side.linger(Duration::from_millis(1));
    }
}

pub(super) fn a_direct_pointer_reaches_the_region_and_outlives_it(t: &Test) {
    const LEN: usize = 10_000;
    t.pair(|side, ep| {
        for memory in Memory::ALL {
            let (region, rkey) = side.share_new(ep, memory, &pattern(1, LEN));
            let pointer = side.direct_pointer(rkey).unwrap();
            assert_eq!(pointer.is_some(), rkey.is_direct(), "{memory:?}");
            side.barrier();
            if let Some(pointer) = pointer {
                // SAFETY: the region is writable, and the view is last used before the key's release.
                let bytes = unsafe { RacyMut::from_raw(pointer) };
                assert_same(&bytes.readable().to_vec(), &pattern(1, LEN), memory);
                bytes.copy_from(pattern(2, LEN)[..].into());
                side.barrier();
                assert_same(&contents(&region), &pattern(2, LEN), memory);

                let retired = region.retire();
                while side.get(Way::Short, rkey, 0, 1) != Err(Error::RegionGone) {
                    side.linger(Duration::from_millis(1));
                }
                side.linger(GLANCE);
                assert!(!retired.is_idle(), "the memory was freed under a pointer");
                assert_eq!(side.direct_pointer(rkey), Err(Error::RegionGone));
                assert_same(&bytes.readable().to_vec(), &pattern(2, LEN), memory);
                side.barrier();
                side.release(rkey).unwrap();
                await_idle(side, &retired);
            } else {
                side.release(rkey).unwrap();
            }
            assert_eq!(side.direct_pointer(rkey), Err(Error::StaleRkey));
            side.barrier();
        }
    });
}

/// An import that misses the cache has to ask the owner, and so gives `WouldBlock`.
pub(super) fn released_mappings_are_kept_by_last_use_until_their_owner_drops_them(t: &Test) {
    t.needs(Features::ONE_SIDED_ATOMICS);
    t.pair_with(&t.subject.settings.clone().with(&IMPORT_CACHE, Count(2)).unwrap(), |side, ep| {
        let regions = [(); 3].map(|()| side.domain().region(64, Rights::ReadWrite).unwrap());
        let keys = regions.each_ref().map(|region| side.exchange(&region.key()));
        for index in [0, 1, 0, 2] {
            let rkey = side.imported(ep, &keys[index]).unwrap();
            side.release(rkey).unwrap();
        }
        for index in [0, 2] {
            let rkey = side.import(ep, &keys[index]).unwrap();
            side.put_short(rkey, 0, b"again").unwrap();
            side.release(rkey).unwrap();
            assert_eq!([side.put_short(rkey, 0, b"stale"), side.release(rkey)], [Err(Error::StaleRkey); 2]);
        }
        assert_eq!(side.import(ep, &keys[1]), Err(Error::WouldBlock));
        side.barrier();
        assert_eq!(
            regions.each_ref().map(|region| contents(region).starts_with(b"again")),
            [true, false, true]
        );

        regions.map(Region::retire).iter().for_each(|retired| await_idle(side, retired));
        side.barrier();
        assert_eq!(side.imported(ep, &keys[0]), Err(Error::RegionGone));
    });
}

pub(super) fn a_borrowed_region_is_let_go_at_its_release(t: &Test) {
    t.needs(Features::INTER_PROCESS);
    t.pair(|side, ep| {
        // SAFETY: the memory is never freed, and nothing else refers to it.
        let region = unsafe { Region::from_raw(vec![0_u8; 64].leak().into(), true, Rights::ReadWrite) };
        side.domain().register(&region).unwrap();
        let rkey = side.share(ep, &region);
        if side.first {
            side.release(rkey).unwrap();
        } else {
            await_idle(side, &region.retire());
        }
        side.barrier_without_progress();
    });
}
