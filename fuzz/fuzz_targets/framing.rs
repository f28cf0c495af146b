//! Any bytes give the same frames and the same error, however they are cut, and never a panic.
#![no_main]

#[path = "../../uct-tcp/tests/reader/mod.rs"]
mod reader;

use reader::read;
use uct_tcp::framing::{GOODBYE, HELLO, bulk_header, record_header};

libfuzzer_sys::fuzz_target!(init: uct_fuzz::sow([seed()]), |input: &[u8]| {
    let Some((cuts, bytes)) = input.split_first_chunk::<8>() else { return };
    for stream in [bytes, &[&HELLO, bytes].concat()] {
        let cuts = cuts.iter().cycle().take(64).map(|cut| (usize::from(cut >> 1), cut & 1 == 1));
        assert_eq!(read(stream, cuts), read(stream, []));
    }
});

fn seed() -> Vec<u8> {
    let bulk = Vec::from_iter(bulk_header(257, &[1, 2], 4));
    [&[9; 8][..], &record_header(1, 6), b"record", &bulk, b"bulk", &GOODBYE].concat()
}
