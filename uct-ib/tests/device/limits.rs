//! `RLIMIT_MEMLOCK`, for a user whom it binds.

use rustix::process::{Resource, Rlimit, geteuid, getrlimit, setrlimit};
use ucs::settings::Size;
use uct_conformance::{Test, case};
use uct_core::{Error, Rights, Settings, Transport, Tx};
use uct_ib::Rc;
use uct_ib::settings::RCACHE_MAX_BYTES;

use crate::initiator::{Initiator, Target, target};
use crate::{KIB, MIB, rc};

const NOBODY: u32 = 65534;
const LIMIT: usize = 8 * MIB;

fn become_a_user_who_may_lock(t: &Test, bytes: usize) {
    let maximum = getrlimit(Resource::Memlock).maximum;
    if setrlimit(Resource::Memlock, Rlimit { current: Some(bytes as u64), maximum }).is_err() {
        t.skip("the hard limit on locked memory is too low");
    }
    // SAFETY: it takes only a number.
    if geteuid().is_root() && unsafe { libc::setuid(NOBODY) } != 0 {
        t.skip("there is no other user to become");
    }
}

/// Registers more than the limit, a piece at a time, and then in one piece.
fn check_eviction(initiator: &mut Initiator) {
    let mut vecs = vec![vec![0; 2 * MIB]; 5];
    for (value, vec) in (1..).zip(&mut vecs) {
        assert_eq!(initiator.iface.preregister(vec), Ok(true));
        initiator.check_put(&mut vec[2 * MIB - 64 * KIB..], value);
    }
    let stats = initiator.iface.cache_stats();
    assert!(stats.evictions > 0 && stats.peak_pinned_bytes <= LIMIT as u64, "{stats:?}");
    let error = initiator.iface.preregister(&mut vec![0; LIMIT + MIB]).unwrap_err();
    assert!(matches!(error, Error::Limit { value, .. } if value == LIMIT as u64), "{error}");
    assert!(error.to_string().contains("RLIMIT_MEMLOCK"), "{error}");
}

#[test]
fn at_8_mib_entries_are_evicted_and_what_cannot_be_pinned_is_copied() {
    case!(rc(), |t| {
        let target = Target(target(t, LIMIT).spawn());
        become_a_user_who_may_lock(t, LIMIT);
        let mut initiator = Initiator::connect(target, None, &Settings::default());
        check_eviction(&mut initiator);

        let mut buffer = initiator.iface.domain().buffer(LIMIT).unwrap();
        initiator.let_target_progress();
        initiator.check_put(&mut buffer, 6);
        let region = initiator.iface.domain().region(LIMIT, Rights::Read).unwrap();
        region.write(0, &buffer).unwrap();
        assert_eq!(initiator.target.read(&mut initiator.iface, &region.key()), [6]);
    });
}

#[test]
fn the_kernels_own_refusal_evicts_too() {
    case!(rc(), |t| {
        let target = Target(target(t, MIB).spawn());
        become_a_user_who_may_lock(t, LIMIT);
        let settings = Settings::default().with(&RCACHE_MAX_BYTES, Some(Size(1 << 30))).unwrap();
        check_eviction(&mut Initiator::connect(target, None, &settings));
    });
}

#[test]
fn at_64_kib_or_none_opening_names_the_limit_and_its_remedy() {
    case!(rc(), |t| {
        for bytes in [64 * KIB, 0] {
            become_a_user_who_may_lock(t, bytes);
            let error = Rc::open(None, &Settings::default()).unwrap_err().to_string();
            assert!(error.contains(&format!("limit of {bytes} ")), "{error}");
            assert!(error.contains("raise RLIMIT_MEMLOCK"), "{error}");
        }
    });
}
