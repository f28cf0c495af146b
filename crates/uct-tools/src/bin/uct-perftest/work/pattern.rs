//! The bytes of `--verify`.

use anyhow::{Result, bail};

use crate::spec::{Corruption, Spec};

/// Gives each operation its own bytes, every one of which differs from that of the operation before.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pattern {
    /// This many bytes at the start hold the operation's number instead.
    pub(super) stamp: usize,
    corrupt: Option<Corruption>,
}

impl Pattern {
    pub(crate) fn new(spec: &Spec, stamp: usize) -> Self {
        Self { stamp, corrupt: spec.corrupt }
    }

    pub(crate) fn fill(&self, operation: u64, bytes: &mut [u8]) {
        for (index, chunk) in bytes.chunks_mut(8).enumerate() {
            chunk.copy_from_slice(&self.expected(operation, index)[..chunk.len()]);
        }
        if let Some(corrupt) = self.corrupt.filter(|corrupt| corrupt.operation == operation) {
            bytes[corrupt.byte] ^= 0x10;
        }
    }

    pub(crate) fn check(&self, operation: u64, bytes: &[u8]) -> Result<()> {
        for (index, chunk) in bytes.chunks(8).enumerate() {
            let expected = self.expected(operation, index);
            if let Some(within) = chunk.iter().zip(expected).position(|(&found, expected)| found != expected)
            {
                let (byte, found, expected) = (index * 8 + within, chunk[within], expected[within]);
                bail!(
                    "verification failed: byte {byte} of operation {operation} is {found:#04x}, not {expected:#04x}"
                );
            }
        }
        Ok(())
    }

    /// The operand that an atomic operation should have.
    pub(super) fn word(&self, operation: u64) -> u64 {
        u64::from_le_bytes(self.expected(operation, 0))
    }

    /// The operand that it gets.
    pub(super) fn sent_word(&self, operation: u64) -> u64 {
        let mut bytes = [0; 8];
        self.fill(operation, &mut bytes);
        u64::from_le_bytes(bytes)
    }

    #[inline]
    fn expected(&self, operation: u64, index: usize) -> [u8; 8] {
        const LOW_BITS: u64 = u64::from_le_bytes([1; 8]);
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let seed = (operation.wrapping_add(1).wrapping_mul(ODD) ^ index as u64).wrapping_mul(ODD);
        let noise = (seed ^ (seed >> 32)).wrapping_mul(ODD);
        // Bit 0 of each byte alternates. Bit 1 of the word is set, so that adding it always shows.
        let mut bytes =
            (((noise ^ (noise >> 32)) & !LOW_BITS) | (LOW_BITS * (operation & 1)) | 2).to_le_bytes();
        if index == 0 {
            bytes[..self.stamp].copy_from_slice(&operation.to_le_bytes()[..self.stamp]);
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATTERN: Pattern = Pattern { stamp: 0, corrupt: None };

    fn filled(operation: u64) -> [u8; 77] {
        let mut bytes = [0; 77];
        PATTERN.fill(operation, &mut bytes);
        bytes
    }

    #[test]
    fn every_byte_changes_with_each_operation() {
        for operation in 0..1000 {
            assert!(filled(operation).iter().zip(filled(operation + 1)).all(|(&old, new)| old != new));
            assert!(PATTERN.check(operation + 2, &filled(operation)).is_err());
        }
    }

    #[test]
    fn any_flipped_bit_is_found_and_named() {
        PATTERN.check(5, &filled(5)).unwrap();
        for bit in 0..77 * 8 {
            let mut bytes = filled(5);
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert!(
                PATTERN.check(5, &bytes).unwrap_err().to_string().contains(&format!("byte {} ", bit / 8))
            );
        }
    }

    #[test]
    fn bytes_in_the_wrong_place_are_found() {
        assert!(PATTERN.check(5, &filled(5)[8..]).is_err());
    }
}
