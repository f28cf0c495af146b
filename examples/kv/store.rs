//! A hash table in another process's memory, with no lock: a client that dies at any step blocks no other.
//!
//! The region holds the count of used heap bytes, the slots, and the heap. A slot is zero, or the offset and
//! length of a record in the heap. A record is the key's length, the key and the value, and never changes, so a
//! get cannot see half of one. An update appends a record and swings the slot to it. Nothing is ever freed.

use uct::{AtomicOp, Iface, IfaceExt, Rkey};

use crate::Outcome;

const USED_AT: u64 = 0;
const SLOTS_AT: u64 = 8;
/// The most keys.
const SLOTS: u64 = 64;
const HEAP_AT: u64 = SLOTS_AT + 8 * SLOTS;
const HEAP_LEN: u64 = 4 << 20;
/// The longest record, with the byte that gives its key's length.
const MAX_RECORD: usize = 256;

/// The length of the region, which starts as zeros.
pub(crate) const LEN: usize = (HEAP_AT + HEAP_LEN) as usize;

/// A client's view of the table.
pub(crate) struct Store<I> {
    iface: I,
    rkey: Rkey,
}

/// The slot that holds a key, or the empty one where it belongs.
struct Slot {
    at: u64,
    word: u64,
    value: Option<Vec<u8>>,
}

impl<I: Iface> Store<I> {
    pub(crate) fn new(iface: I, rkey: Rkey) -> Self {
        Self { iface, rkey }
    }

    pub(crate) fn get(&mut self, key: &[u8]) -> Outcome<Option<Vec<u8>>> {
        Ok(self.find(key)?.value)
    }

    /// Replaces the value by what `change` makes of it, and starts again if another client was faster.
    pub(crate) fn update(&mut self, key: &[u8], change: impl Fn(Option<Vec<u8>>) -> Vec<u8>) -> Outcome {
        loop {
            let Slot { at, word: expected, value } = self.find(key)?;
            let new = self.append(key, &change(value))?;
            if self.fetch(at, AtomicOp::CompareSwap { expected, new })? == expected {
                return Ok(());
            }
        }
    }

    /// A slot keeps its key for good, so a search can stop at the first empty one.
    fn find(&mut self, key: &[u8]) -> Outcome<Slot> {
        let home = hash(key) % SLOTS;
        for at in (home..home + SLOTS).map(|index| SLOTS_AT + 8 * (index % SLOTS)) {
            // A get is not atomic: it could mix two values of a word that is being swapped.
            let word = self.fetch(at, AtomicOp::Add(0))?;
            if word == 0 {
                return Ok(Slot { at, word, value: None });
            }
            let (offset, len) = (word >> 16, word as u16);
            let mut record = vec![0; len.into()];
            self.iface.get_blocking(self.rkey, offset, &mut record, |_, _| {})?;
            let parts = record.split_first().and_then(|(&len, rest)| rest.split_at_checked(len.into()));
            let (found, value) = parts.ok_or("a record is corrupt")?;
            if found == key {
                return Ok(Slot { at, word, value: Some(value.to_vec()) });
            }
        }
        Err(format!("all {SLOTS} slots hold other keys").into())
    }

    /// Writes a record to heap bytes of its own, and returns the word for its slot.
    fn append(&mut self, key: &[u8], value: &[u8]) -> Outcome<u64> {
        let record = [&[key.len() as u8], key, value].concat();
        if record.len() > MAX_RECORD {
            return Err(format!("a key and its value must be under {MAX_RECORD} bytes together").into());
        }
        let len = record.len() as u64;
        let used = self.fetch(USED_AT, AtomicOp::Add(len))?;
        if used > HEAP_LEN - len {
            return Err(format!("the heap's {HEAP_LEN} bytes are used up").into());
        }
        // This returns when the bytes are in the region, so no slot can point to them too early.
        self.iface.put_blocking(self.rkey, HEAP_AT + used, &record, |_, _| {})?;
        Ok((HEAP_AT + used) << 16 | len)
    }

    fn fetch(&mut self, at: u64, op: AtomicOp<u64>) -> uct::Result<u64> {
        self.iface.atomic_fetch_blocking(self.rkey, at, op, |_, _| {})
    }
}

/// FNV-1a, which every client computes alike.
fn hash(key: &[u8]) -> u64 {
    key.iter().fold(0xcbf2_9ce4_8422_2325, |sum, &byte| (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}
