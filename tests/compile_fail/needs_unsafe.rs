use uct::{Payload, Region, Rights};

fn view_in_place(payload: Payload<'_>) -> u8 {
    payload.view()[0]
}

fn region_of_a_borrow(bytes: &mut [u8]) -> Region {
    Region::from_raw(bytes.into(), true, Rights::ReadWrite)
}

fn main() {}
