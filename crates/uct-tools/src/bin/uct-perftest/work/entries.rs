//! Where the scatter-gather entries of one operation lie in memory.

use std::ops::Range;

use anyhow::Result;
use uct::{Local, Region};

use crate::spec::{Datatype, Spec};

/// For each entry, its place in memory and its place in the message.
#[derive(Clone, Debug)]
pub(super) struct Entries(Vec<(usize, Range<usize>)>);

impl Entries {
    pub(super) fn new(spec: &Spec) -> Self {
        let (mut place, mut end) = (0, 0);
        let entries = spec.parts.iter().map(|&len| {
            let entry = (place, end..end + len);
            (place, end) = (place + len.max(spec.stride), end + len);
            entry
        });
        Self(entries.collect())
    }

    pub(super) fn of(datatype: Datatype, spec: &Spec) -> Self {
        match datatype {
            Datatype::Contig => Self(vec![(0, 0..spec.size())]),
            Datatype::Iov => Self::new(spec),
        }
    }

    /// The bytes of memory that each entry takes.
    #[inline]
    pub(super) fn places(&self) -> impl Iterator<Item = Range<usize>> {
        self.0.iter().map(|(place, bytes)| *place..place + bytes.len())
    }

    /// Where this `byte` of the message lies.
    pub(super) fn place_of(&self, byte: usize) -> usize {
        let entry = self.0.iter().find(|(_, bytes)| bytes.contains(&byte));
        entry.map_or(0, |(place, bytes)| place + byte - bytes.start)
    }

    /// The entries from `base` on in `region`, less the `header` at the start of the message.
    pub(super) fn spans(&self, region: &Region, base: usize, header: usize) -> Result<Local> {
        let mut spans = Vec::with_capacity(self.0.len());
        for (place, bytes) in &self.0 {
            let skipped = header.saturating_sub(bytes.start).min(bytes.len());
            spans.push(region.span(base + place + skipped, bytes.len() - skipped)?);
        }
        Ok(if spans.len() == 1 { spans.remove(0).into() } else { spans.into() })
    }

    /// Spreads a `message`, or just its start, over the entries in `memory`.
    pub(super) fn scatter(&self, message: &[u8], memory: &mut [u8]) {
        for (place, bytes) in self.0.iter().take_while(|(_, bytes)| bytes.start < message.len()) {
            let piece = &message[bytes.start..bytes.end.min(message.len())];
            memory[*place..][..piece.len()].copy_from_slice(piece);
        }
    }

    pub(super) fn gather(&self, memory: &[u8], message: &mut [u8]) {
        for (place, bytes) in &self.0 {
            message[bytes.clone()].copy_from_slice(&memory[*place..][..bytes.len()]);
        }
    }

    /// As [`scatter`](Self::scatter), to the entries from `base` on in `region`.
    pub(super) fn write(&self, message: &[u8], region: &Region, base: usize) -> Result<()> {
        Ok(self
            .0
            .iter()
            .try_for_each(|(place, bytes)| region.write(base + place, &message[bytes.clone()]))?)
    }

    /// As [`gather`](Self::gather), from the entries from `base` on in `region`.
    pub(super) fn read(&self, region: &Region, base: usize, message: &mut [u8]) -> Result<()> {
        Ok(self
            .0
            .iter()
            .try_for_each(|(place, bytes)| region.read(base + place, &mut message[bytes.clone()]))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_start_a_stride_apart() {
        let spec = r#"{"test": "put_bw", "transport": "posix", "parts": [3, 0, 2], "stride": 4,
            "outstanding": 1, "wait": "spin", "verify": false, "fresh": false}"#;
        let entries = Entries::new(&serde_json::from_str(spec).unwrap());
        let (mut memory, mut message) = (*b"............", [0; 5]);
        entries.scatter(b"abcde", &mut memory);
        entries.scatter(b"A", &mut memory);
        entries.gather(&memory, &mut message);
        assert_eq!((&memory, &message, entries.place_of(4)), (b"Abc.....de..", b"Abcde", 9));
    }
}
