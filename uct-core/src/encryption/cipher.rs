//! Seals and opens the bytes of a connection.
//!
//! They travel in chunks: a length in 2 little-endian bytes, its complement, and a Noise message of that length. Without the complement, a
//! changed length could make the reader wait for bytes that never come.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use snow::TransportState;

use crate::{Error, Result};

const HEADER: usize = 4;
const TAG: usize = 16;
/// Each direction changes its key after so many chunks, far within what one key of AES-GCM may seal.
const CHUNKS_PER_KEY: u64 = 1 << 16;

const CHANGED: Error = Error::Protocol("its encrypted bytes were changed on the way");

/// The keys of one connection, for both directions. Clones share them.
#[derive(Clone)]
pub struct Cipher(Arc<Mutex<TransportState>>);

impl Cipher {
    /// The most bytes in one chunk.
    pub const MAX_CHUNK: usize = u16::MAX as usize - TAG;

    pub(super) fn new(state: TransportState) -> Self {
        Self(Arc::new(Mutex::new(state)))
    }

    /// How long `len` bytes are once they are sealed.
    pub const fn sealed_len(len: usize) -> usize {
        len + (HEADER + TAG) * len.div_ceil(Self::MAX_CHUNK)
    }

    /// Writes the chunks of `clear` to `room`. They must be sent in the order of sealing.
    ///
    /// # Panics
    /// If `room` is shorter than [`sealed_len`](Self::sealed_len).
    pub fn seal(&self, clear: &[u8], room: &mut [u8]) {
        let mut state = self.state();
        for (clear, room) in
            clear.chunks(Self::MAX_CHUNK).zip(room.chunks_mut(Self::sealed_len(Self::MAX_CHUNK)))
        {
            let (header, body) = room.split_at_mut(HEADER);
            let len = state.write_message(clear, body).expect("the chunk fits") as u16;
            header.copy_from_slice([len, !len].map(u16::to_le_bytes).as_flattened());
            if state.sending_nonce().is_multiple_of(CHUNKS_PER_KEY) {
                state.rekey_outgoing();
            }
        }
    }

    /// The same, into a new vector.
    pub fn seal_to_vec(&self, clear: &[u8]) -> Vec<u8> {
        let mut sealed = vec![0; Self::sealed_len(clear.len())];
        self.seal(clear, &mut sealed);
        sealed
    }

    /// Takes all whole chunks from the front of `sealed`, and returns how many bytes they have put into `room`. That must be
    /// as long as `sealed`.
    ///
    /// # Errors
    /// [`Error::Protocol`] if they are not what the peer has sealed next.
    pub fn open(&self, sealed: &mut &[u8], room: &mut [u8]) -> Result<usize> {
        let (mut state, mut filled) = (self.state(), 0);
        while let Some((&[a, b, c, d], rest)) = sealed.split_first_chunk() {
            let len = Some(u16::from_le_bytes([a, b]))
                .filter(|len| !len == u16::from_le_bytes([c, d]))
                .ok_or(CHANGED)?;
            let Some((chunk, rest)) = rest.split_at_checked(len.into()) else { break };
            filled += state.read_message(chunk, &mut room[filled..]).map_err(|_| CHANGED)?;
            if state.receiving_nonce().is_multiple_of(CHUNKS_PER_KEY) {
                state.rekey_incoming();
            }
            *sealed = rest;
        }
        Ok(filled)
    }

    /// The same, for bytes that must be whole chunks.
    ///
    /// # Errors
    /// The same.
    pub fn open_to_vec(&self, mut sealed: &[u8]) -> Result<Vec<u8>> {
        let mut clear = vec![0; sealed.len()];
        let len = self.open(&mut sealed, &mut clear)?;
        clear.truncate(len);
        if sealed.is_empty() { Ok(clear) } else { Err(CHANGED) }
    }

    fn state(&self) -> MutexGuard<'_, TransportState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Cipher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cipher").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Handshake, Secret};
    use super::*;

    fn pair() -> [Cipher; 2] {
        let [mut caller, mut callee] =
            [true, false].map(|it| Handshake::with_a_listener(&Secret::default(), it).unwrap());
        callee.read(&caller.write(&[]).unwrap()).unwrap();
        caller.read(&callee.write(&[]).unwrap()).unwrap();
        [caller, callee].map(|side| side.finish().unwrap())
    }

    #[test]
    fn bytes_come_out_whole_across_chunks_and_changes_of_key() {
        let [left, right] = pair();
        for len in [Cipher::MAX_CHUNK, Cipher::MAX_CHUNK + 1].into_iter().chain([1; CHUNKS_PER_KEY as usize])
        {
            assert_eq!(right.open_to_vec(&left.seal_to_vec(&vec![7; len])), Ok(vec![7; len]));
        }
    }

    #[test]
    fn any_changed_byte_and_any_repeat_is_refused() {
        let [left, right] = pair();
        let sealed = left.seal_to_vec(b"hello");
        for at in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[at] ^= 0x40;
            assert_eq!(right.open(&mut &changed[..], &mut [0; 64]), Err(CHANGED), "byte {at}");
        }
        assert_eq!([(); 2].map(|()| right.open_to_vec(&sealed)), [Ok(b"hello".to_vec()), Err(CHANGED)]);
    }
}
