//! Sees the last bytes of a dropped iface off. A socket that is closed too early may never send them.

use std::thread;
use std::time::{Duration, Instant};

use uct_core::transport::Network;

use crate::outbox::Outlet;
use crate::socket::{self, Moved};

/// How long dropping an iface waits for the peers' kernels to acknowledge its last messages.
const LINGER: Duration = Duration::from_secs(1);

/// The outlets that say goodbye. Dropping it waits for all at once, so that a stuck peer costs no other its turn.
#[derive(Debug, Default)]
pub(crate) struct Leaving(pub(crate) Vec<Outlet>);

impl Drop for Leaving {
    fn drop(&mut self) {
        let deadline = Instant::now() + LINGER;
        loop {
            self.0.retain_mut(has_more_to_say);
            if self.0.is_empty() || Instant::now() >= deadline {
                return;
            }
            thread::sleep(Duration::from_micros(200));
        }
    }
}

fn has_more_to_say(outlet: &mut Outlet) -> bool {
    let is_done = outlet.write() && !Network::has_unacknowledged(&outlet.socket);
    // A peer that is being dropped too waits for room in the same way.
    let discard = || socket::receive(&outlet.socket, (&mut [0; 64 << 10][..]).into());
    !is_done && !outlet.is_broken && !matches!(discard(), Moved::Never(_))
}
