use uct::tag::Filter;
use uct::{Error, Iface, IfaceExt};

fn lent_for_too_short(mut iface: impl Iface) {
    let _ = iface.scope(
        |_, scope| {
            let bytes = [0; 8];
            scope.source(&bytes);
            Ok::<(), Error>(())
        },
        |_, _| {},
    );
}

fn changed_while_lent(mut iface: impl Iface, mut bytes: [u8; 8]) {
    let _ = iface.scope(
        |_, scope| {
            scope.source(&bytes);
            bytes[0] = 1;
            Ok::<(), Error>(())
        },
        |_, _| {},
    );
}

fn read_while_exposed(mut iface: impl Iface, mut bytes: [u8; 8]) {
    let _ = iface.scope(|_, scope| Ok::<_, Error>(scope.expose_mut(&mut bytes)), |_, _| assert_eq!(bytes[0], 0));
}

fn read_after_its_request_was_dropped(mut iface: impl Iface, mut bytes: [u8; 8]) {
    let _ = iface.scope(
        |iface, scope| {
            drop(scope.post_recv(iface, Filter::ANY, &mut bytes)?);
            Ok::<_, Error>(bytes[0])
        },
        |_, _| {},
    );
}

fn main() {}
