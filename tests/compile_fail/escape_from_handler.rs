use uct::{Ep, Event, Iface, Rkey, Tx};

fn a_payload(iface: &mut impl Iface) {
    let mut kept = None;
    iface.progress(|_, event| {
        if let Event::Message(message) = event {
            kept = Some(message.payload);
        }
    });
}

fn the_sender(iface: &mut impl Iface) {
    let mut kept = None;
    iface.progress(|tx, _| kept = Some(tx));
}

fn the_bytes_of_a_get(tx: &mut impl Tx, rkey: Rkey) {
    let mut kept = None;
    let _ = tx.get_bcopy(rkey, 0, 8, 0, |payload| kept = Some(payload));
}

fn a_packer(tx: &mut impl Tx, ep: Ep) {
    let mut kept = None;
    let _ = tx.am_bcopy(ep, 0, 8, |packer| kept = Some(packer));
}

fn main() {}
