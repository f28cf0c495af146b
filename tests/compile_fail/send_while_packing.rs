use uct::{Ep, Tx};

fn nested(tx: &mut impl Tx, ep: Ep) {
    let _ = tx.am_bcopy(ep, 0, 8, |_| tx.am_short(ep, 0, b"inner").unwrap());
}

fn main() {}
