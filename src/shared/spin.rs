//! Decides whether a driver goes on polling for a moment before it sleeps.
//!
//! Waking from sleep takes many times as long as a message does. Polling in vain takes the CPU from others, perhaps
//! from the peer, so each time that it does not pay it is left out for longer.

use std::time::{Duration, Instant};

pub(crate) const SPIN_FOR: Duration = Duration::from_micros(50);
const MAX_SKIPS: u8 = 127;

#[derive(Default)]
pub(crate) struct Spin {
    until: Option<Instant>,
    skips: u8,
    skips_left: u8,
}

impl Spin {
    pub(crate) fn note_work(&mut self) {
        if self.until.take().is_some() {
            self.skips = 0;
        }
    }

    /// Whether to poll again, now that there is nothing to do.
    pub(crate) fn goes_on(&mut self, now: Instant) -> bool {
        if self.skips_left > 0 {
            self.skips_left -= 1;
            return false;
        }
        if now >= *self.until.get_or_insert(now + SPIN_FOR) {
            self.skips = MAX_SKIPS.min(2 * self.skips + 1);
            (self.until, self.skips_left) = (None, self.skips);
        }
        self.until.is_some()
    }
}

#[test]
fn it_spins_while_that_pays_and_seldom_otherwise() {
    let spins = |pays: bool| {
        let (mut spin, now) = (Spin::default(), Instant::now());
        let wait = |_: &u32| {
            let has_spun = spin.goes_on(now);
            assert!(pays || !has_spun || !spin.goes_on(now + SPIN_FOR));
            spin.note_work();
            has_spun
        };
        (0..10_000).filter(wait).count()
    };
    assert!(spins(true) == 10_000 && (50..100).contains(&spins(false)));
}
