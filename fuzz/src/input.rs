//! Inputs that are a series of steps. A step is a byte for its kind, one for its length, and a body.

/// The kind and body of each step. The last body may be cut short.
pub fn steps(mut input: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (&[kind, len], rest) = input.split_first_chunk()?;
        let body;
        (body, input) = rest.split_at(rest.len().min(len.into()));
        Some((kind, body))
    })
}

/// One step, for a seed.
pub fn step(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[kind, body.len().try_into().unwrap()], body].concat()
}

/// Takes `N` bytes off the front. Zeros stand for those that are missing.
pub fn take<const N: usize>(bytes: &mut &[u8]) -> [u8; N] {
    std::array::from_fn(|_| bytes.split_off_first().copied().unwrap_or(0))
}

/// Takes a little-endian word off the front.
pub fn word(bytes: &mut &[u8]) -> u64 {
    u64::from_le_bytes(take(bytes))
}
