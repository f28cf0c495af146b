//! Bytes that two processes can both work out.

/// A number that looks random, and is the same in every run.
pub(crate) fn scramble(seed: u64) -> u64 {
    let stir = |x: u64| (x ^ x >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    stir(stir(stir(seed.wrapping_add(1)))).rotate_left(32)
}

/// `len` bytes that depend on `seed` and on their place.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let (mut bytes, mut word) = (vec![0; len.next_multiple_of(8)], scramble(seed));
    for chunk in bytes.as_chunks_mut().0 {
        *chunk = word.to_le_bytes();
        word = word.wrapping_add(0x9e37_79b9_7f4a_7c15);
    }
    bytes.truncate(len);
    bytes
}

/// The message with this number in a stream. Most are short, and one in 16 has up to 4000 bytes.
pub fn numbered(number: u64) -> Vec<u8> {
    let longest = if number % 16 == 15 { 4000 } else { 128 };
    pattern(number, (scramble(number) % longest).max(8) as usize)
}

/// As `assert_eq!`, but it names the first difference in place of printing megabytes.
#[track_caller]
pub(crate) fn assert_same(got: &[u8], expected: &[u8], what: impl std::fmt::Debug) {
    if got != expected {
        let at = got.iter().zip(expected).take_while(|(got, expected)| got == expected).count();
        panic!("{what:?}: got {} bytes for {}, and they differ from byte {at}", got.len(), expected.len());
    }
}
