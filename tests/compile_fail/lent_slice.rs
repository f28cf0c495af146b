use uct::{Iface, IfaceExt};

fn ends_before_the_scope(iface: &mut impl Iface) {
    iface.scope(
        |_, scope| {
            let bytes = [0; 8];
            scope.source(&bytes);
        },
        |_, _| {},
    );
}

fn written_while_a_source(iface: &mut impl Iface, mut bytes: [u8; 8]) {
    iface.scope(
        |_, scope| {
            scope.source(&bytes);
            bytes[0] = 1;
        },
        |_, _| {},
    );
}

fn read_by_the_handler_while_exposed(iface: &mut impl Iface, mut bytes: [u8; 8]) {
    iface.scope(|_, scope| drop(scope.expose_mut(&mut bytes)), |_, _| assert_eq!(bytes[0], 0));
}

fn lent_after_the_scope(iface: &mut impl Iface) {
    let mut kept = None;
    iface.scope(|_, scope| kept = Some(scope), |_, _| {});
}

fn main() {}
