//! The local side of a zero-copy call.

use std::ptr::NonNull;
use std::slice;
use std::sync::atomic::Ordering::Relaxed;

use ucs::racy::{Racy, RacyMut};
use zerocopy::IntoBytes;

use super::{Block, Registrations, plain};
use crate::{Buffer, Error, Plain, Posted, Refused, Span};

/// The memory that a zero-copy call reads or fills. The call owns it until it has finished.
///
/// Calls also take what converts to it: a `Vec` of any [`Plain`] type, and as a source `bytes::Bytes` or a constant such as `b"hi"`.
#[derive(Debug)]
#[non_exhaustive]
pub enum Local {
    /// A whole buffer.
    Buffer(Buffer),
    /// A part of a region.
    Span(Span),
    /// Parts of regions, which count as one run of bytes.
    Spans(Vec<Span>),
}

impl Local {
    /// The buffer, if that is what it is.
    #[inline]
    pub fn into_buffer(self) -> Option<Buffer> {
        match self {
            Self::Buffer(buffer) => Some(buffer),
            _ => None,
        }
    }

    /// Its contents as values: without a copy, if it was made from a vector of those.
    ///
    /// # Errors
    /// [`Error::PartialValue`], or those of spans that cannot be read.
    pub fn into_values<T: Plain>(self) -> Result<Vec<T>, Error> {
        if let Self::Buffer(buffer) = self {
            return buffer.into_values();
        }
        let mut spans = InFlight::new(self, false, usize::MAX)?;
        let mut values = plain::zeroed::<T>(spans.left())?;
        let (bytes, mut done) = (values.as_mut_bytes(), 0);
        spans.read(bytes.len(), |piece| done += piece.copy_to(&mut bytes[done..]));
        Ok(values)
    }

    pub(crate) fn is_lent_by(&self, scope: u64) -> bool {
        self.spans().iter().any(|span| span.pinned().is_some_and(|block| block.scope == scope))
    }

    /// Has the scope that lent the memory report `error`, unless the user [takes](Self::note_failure_taken) it.
    #[cold]
    pub(crate) fn note_failure(&self, error: Error) {
        self.for_each_borrowed(|block| {
            block.failure.get_or_init(|| error);
            block.untaken_failures.fetch_add(1, Relaxed);
        });
    }

    #[cold]
    pub(crate) fn note_failure_taken(&self) {
        self.for_each_borrowed(|block| _ = block.untaken_failures.fetch_sub(1, Relaxed));
    }

    fn for_each_borrowed(&self, visit: impl Fn(&Block)) {
        self.spans().iter().filter_map(Span::borrowed_block).for_each(|block| visit(&block));
    }

    #[inline]
    pub(super) fn unpin(&mut self) {
        self.spans_mut().iter_mut().for_each(Span::unpin);
    }

    fn spans(&self) -> &[Span] {
        match self {
            Self::Buffer(_) => &[],
            Self::Span(span) => slice::from_ref(span),
            Self::Spans(spans) => spans,
        }
    }

    #[inline]
    fn spans_mut(&mut self) -> &mut [Span] {
        match self {
            Self::Buffer(_) => &mut [],
            Self::Span(span) => slice::from_mut(span),
            Self::Spans(spans) => spans,
        }
    }
}

impl From<Buffer> for Local {
    #[inline]
    fn from(buffer: Buffer) -> Self {
        Self::Buffer(buffer)
    }
}

impl From<Span> for Local {
    fn from(span: Span) -> Self {
        Self::Span(span)
    }
}

impl From<Vec<Span>> for Local {
    fn from(spans: Vec<Span>) -> Self {
        Self::Spans(spans)
    }
}

/// One run of bytes of an [`InFlight`], for a device or the kernel to move. It is valid as long as that is.
///
/// Unsafe code relies on these fields, so other crates can neither build nor change one.
#[derive(Debug)]
#[non_exhaustive]
pub struct Piece<'a> {
    /// The bytes, which may be written if the operation was made `writable`.
    pub bytes: NonNull<[u8]>,
    /// The memory that they lie in, unless that is a user's borrowed slice.
    pub owner: Option<Owner<'a>>,
}

/// Memory that the library owns.
#[derive(Debug)]
#[non_exhaustive]
pub struct Owner<'a> {
    /// All of it.
    pub all: NonNull<[u8]>,
    /// These end before it is freed.
    pub registrations: &'a Registrations,
}

/// The [`Local`] of an accepted operation: checked, kept valid, and walked from start to end.
#[derive(Debug)]
pub struct InFlight {
    local: Local,
    left: usize,
    /// The span that is next, and how much of it (or of the buffer) is done.
    index: usize,
    within: usize,
}

impl InFlight {
    /// Checks that `local` has at most `max_spans` parts that can be read, and written if `writable`.
    ///
    /// # Errors
    /// [`Error::TooLarge`], [`Error::RegionGone`], [`Error::Denied`] or [`Error::Forked`].
    #[inline]
    pub fn new(mut local: Local, writable: bool, max_spans: usize) -> Result<Self, Refused> {
        let len = match &mut local {
            Local::Buffer(buffer) => Ok(buffer.len()),
            Local::Spans(spans) if spans.len() > max_spans => {
                Err(Error::TooLarge { size: spans.len(), limit: max_spans })
            }
            spans => spans.spans_mut().iter_mut().try_fold(0_usize, |len, span| {
                let block = span.pin()?;
                if writable { block.writable(0, 0).map(drop) } else { block.readable(0, 0).map(drop) }?;
                Ok(len.saturating_add(span.len()))
            }),
        };
        let flight = Self { local, left: len.unwrap_or(0), index: 0, within: 0 };
        match len {
            Ok(_) => Ok(flight),
            Err(error) => Err(flight.refuse(error)),
        }
    }

    /// The number of bytes not yet walked.
    #[inline]
    pub fn left(&self) -> usize {
        self.left
    }

    /// Hands the next `len` bytes to `read`, piece by piece.
    #[inline]
    pub fn read(&mut self, len: usize, mut read: impl FnMut(Racy<'_>)) {
        self.walk(len, |local, index, within, len| match local {
            Local::Buffer(buffer) => read(buffer[within..][..len].into()),
            spans => {
                let span = &spans.spans_mut()[index];
                let piece =
                    span.pinned().and_then(|block| block.readable((span.offset() + within) as u64, len).ok());
                piece.into_iter().for_each(&mut read);
            }
        });
    }

    /// Hands the next `len` bytes to `write`, piece by piece. It must have been made `writable`.
    #[inline]
    pub fn write(&mut self, len: usize, mut write: impl FnMut(RacyMut<'_>)) {
        self.walk(len, |local, index, within, len| match local {
            Local::Buffer(buffer) => write((&mut buffer[within..][..len]).into()),
            spans => {
                let span = &spans.spans_mut()[index];
                let piece =
                    span.pinned().and_then(|block| block.writable((span.offset() + within) as u64, len).ok());
                piece.into_iter().for_each(&mut write);
            }
        });
    }

    /// Copies as many of `bytes` as fit into the next ones. It must have been made `writable`.
    #[inline]
    pub fn fill(&mut self, mut bytes: Racy<'_>) {
        self.write(bytes.len(), |piece| {
            bytes = bytes.split_at(piece.copy_from(bytes)).map_or(bytes, |(_, rest)| rest);
        });
    }

    /// Copies as many of the next bytes as fit into `place`.
    pub(crate) fn drain_into(&mut self, mut place: RacyMut<'_>) {
        self.read(place.len(), |piece| {
            place = place.split_at(place.copy_from(piece)).map_or(place, |(_, rest)| rest);
        });
    }

    /// Up to `len` of the next bytes, as far as they lie together. It does not move on.
    #[inline]
    pub(crate) fn next_run(&mut self, len: usize) -> Option<Racy<'_>> {
        let len = self.run_len().min(len);
        match &mut self.local {
            Local::Buffer(buffer) => Some(buffer[self.within..][..len].into()),
            spans => {
                let span = spans.spans_mut().get(self.index)?;
                span.pinned()?.readable((span.offset() + self.within) as u64, len).ok()
            }
        }
    }

    /// Hands `write` up to `len` of the next bytes, as far as they lie together, and moves on by what it returns.
    pub(crate) fn write_run(&mut self, len: usize, write: impl FnOnce(RacyMut<'_>) -> usize) {
        let (len, mut write, mut written) = (self.run_len().min(len), Some(write), 0);
        let before = (self.left, self.index, self.within);
        self.write(len, |run| written = write.take().map_or(0, |write| write(run)));
        (self.left, self.index, self.within) = before;
        self.walk(written.min(len), |_, _, _, _| {});
    }

    /// How many of the next bytes lie together, past any empty spans.
    fn run_len(&mut self) -> usize {
        let spans = self.local.spans_mut();
        self.index += spans.iter().skip(self.index).take_while(|span| span.is_empty()).count();
        spans.get(self.index).map_or(self.left, |span| span.len() - self.within)
    }

    /// Hands each piece that is not empty to `visit`, from the start, and does not move on.
    ///
    /// # Errors
    /// The first of `visit`.
    pub fn pieces(&mut self, mut visit: impl FnMut(&Piece<'_>) -> Result<(), Error>) -> Result<(), Error> {
        if let Local::Buffer(buffer) = &mut self.local
            && !buffer.is_empty()
        {
            let (len, all) = (buffer.len(), buffer.all_raw());
            let owner = Some(Owner { all, registrations: Registrations::on(buffer) });
            return visit(&Piece { bytes: NonNull::slice_from_raw_parts(all.cast(), len), owner });
        }
        for span in self.local.spans_mut().iter().filter(|span| !span.is_empty()) {
            let block = span.pinned().ok_or(Error::RegionGone)?;
            let bytes = block.readable(span.offset() as u64, span.len())?.as_non_null();
            visit(&Piece { bytes, owner: span.owner() })?;
        }
        Ok(())
    }

    /// Gives the memory back.
    #[inline]
    pub fn finish(mut self) -> Local {
        self.local.unpin();
        self.local
    }

    pub(super) fn into_pinned(self) -> Local {
        self.local
    }

    /// Gives the memory back with an error.
    #[inline]
    pub fn refuse(self, error: Error) -> Refused {
        Refused { error, local: self.finish() }
    }

    /// Gives the memory back from a call that did not leave it pending.
    #[inline]
    pub(crate) fn conclude(self, result: Result<(), Error>) -> Result<Posted, Refused> {
        match result {
            Ok(()) => Ok(Posted::Done(self.finish())),
            Err(error) => Err(self.refuse(error)),
        }
    }

    #[inline(always)]
    fn walk(&mut self, len: usize, mut visit: impl FnMut(&mut Local, usize, usize, usize)) {
        let stop = self.left.saturating_sub(len);
        while self.left > stop {
            let in_piece =
                self.local.spans_mut().get(self.index).map_or(self.left, |span| span.len() - self.within);
            let step = in_piece.min(self.left - stop);
            visit(&mut self.local, self.index, self.within, step);
            self.left -= step;
            (self.index, self.within) =
                if step == in_piece { (self.index + 1, 0) } else { (self.index, self.within + step) };
        }
    }
}
