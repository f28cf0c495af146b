use uct::Iface;

fn through_the_iface(iface: &mut impl Iface) {
    iface.progress(|_, _| {
        iface.progress(|_, _| {});
    });
}

fn through_the_sender(iface: &mut impl Iface) {
    iface.progress(|tx, _| {
        tx.progress(|_, _| {});
    });
}

fn main() {}
