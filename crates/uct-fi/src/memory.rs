//! The caller's memory, once C's pointers have been checked.
#![allow(unsafe_code)]

use std::ptr::NonNull;

/// Ranges that hold at most `isize::MAX` bytes. They stay valid for as long as libfabric says of the call that was given them:
/// until it returns if it injects, and else until its operation has been reported or its endpoint closed.
#[derive(Clone, Copy)]
pub(crate) struct Buffers<'a>(&'a [NonNull<[u8]>]);

impl<'a> Buffers<'a> {
    /// # Safety
    /// They are as the type says, and writable if they are given to a receive or a read.
    #[inline(always)]
    pub(crate) unsafe fn new(ranges: &'a [NonNull<[u8]>]) -> Self {
        Self(ranges)
    }

    #[inline(always)]
    pub(crate) fn ranges(self) -> &'a [NonNull<[u8]>] {
        self.0
    }

    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        self.0.iter().map(|range| range.len()).sum()
    }

    #[inline(always)]
    pub(crate) fn address(self) -> usize {
        self.0.first().map_or(0, |range| range.addr().get())
    }

    pub(crate) fn to_vec(self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.len());
        for range in self.0 {
            // SAFETY: each is valid during the call.
            bytes.extend_from_slice(unsafe { range.as_ref() });
        }
        bytes
    }
}

/// Where the old values of an atomic operation go, one after the other.
#[derive(Default)]
pub(crate) struct Results(std::vec::IntoIter<NonNull<[u8]>>);

impl Results {
    /// # Safety
    /// `buffers` are writable, and this is used only until their operation is reported.
    pub(crate) unsafe fn new(buffers: Buffers<'_>, width: usize) -> Self {
        let words = buffers.0.iter().flat_map(|range| {
            // SAFETY: each word lies inside the range.
            (0..range.len() / width).map(move |index| unsafe { range.cast::<u8>().add(index * width) })
        });
        Self(Vec::from_iter(words.map(|word| NonNull::slice_from_raw_parts(word, width))).into_iter())
    }

    pub(crate) fn store_next(&mut self, value: u64) {
        match self.0.next() {
            // SAFETY: the word is writable, and has this width.
            Some(word) if word.len() == 4 => unsafe { word.cast().write_unaligned(value as u32) },
            // SAFETY: the same.
            Some(word) if word.len() == 8 => unsafe { word.cast().write_unaligned(value) },
            _ => {}
        }
    }
}
