use uct::{Packer, Payload, Region, Span};

fn of_a_region(region: &Region) -> &[u8] {
    &region[..]
}

fn of_a_span(span: &Span) -> &[u8] {
    &span[..]
}

fn of_a_payload<'a>(payload: &'a Payload<'_>) -> &'a [u8] {
    &payload[..]
}

fn of_a_packer<'a>(packer: &'a Packer<'_>) -> &'a [u8] {
    &packer[..]
}

fn main() {}
