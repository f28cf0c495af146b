use uct::{Buffer, Local, Rkey, Tx};

fn write_during_a_put(tx: &mut impl Tx, rkey: Rkey, mut buffer: Buffer) {
    let _ = tx.put_zcopy(rkey, 0, Local::Buffer(buffer), 0);
    buffer[0] = 1;
}

fn slice_held_across_a_get(tx: &mut impl Tx, rkey: Rkey, buffer: Buffer) -> u8 {
    let bytes = &buffer[..];
    let _ = tx.get_zcopy(rkey, 0, Local::Buffer(buffer), 0);
    bytes[0]
}

fn main() {}
