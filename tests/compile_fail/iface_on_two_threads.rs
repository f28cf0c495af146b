use std::thread;

use uct::{Ep, Iface};

fn borrowed_by_both(iface: &mut impl Iface, ep: Ep) {
    thread::scope(|threads| {
        threads.spawn(|| iface.am_short(ep, 0, b"one"));
        threads.spawn(|| iface.am_short(ep, 0, b"two"));
    });
}

fn through_a_shared_reference(iface: &impl Iface, ep: Ep) {
    let _ = iface.am_short(ep, 0, b"one");
}

fn main() {}
