//! Any bytes give the same frames and the same error, however they are cut, and never a panic.
#![no_main]

#[path = "../../crates/uct-tcp/tests/reader/mod.rs"]
mod reader;

use reader::read;
use uct_tcp::framing::HELLO;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((cuts, bytes)) = input.split_first_chunk::<8>() else { return };
    for stream in [bytes, &[&HELLO, bytes].concat()] {
        let cuts = cuts.iter().cycle().take(64).map(|cut| (usize::from(cut >> 1), cut & 1 == 1));
        assert_eq!(read(stream, cuts), read(stream, []));
    }
});
