//! Access to an attachment that fails, where a plain one would raise `SIGBUS`.

#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), path = "unsupported.rs")]
mod handler;
#[cfg(target_arch = "x86_64")]
#[path = "x86_64.rs"]
mod machine;
#[cfg(target_arch = "aarch64")]
#[path = "aarch64.rs"]
mod machine;

pub(super) use handler::Guard;
use ucs::racy::{Memory, Racy, RacyMut};
use uct_core::transport::{Direction, Fill, InFlight, Link, Started, Window};
use uct_core::{Atomic, Error, Refused, Result, Token};

use crate::queue::ShmLink;

/// An attachment that is touched only under the guard.
#[derive(Debug)]
pub(super) struct Guarded {
    pub(super) guard: Guard,
    pub(super) memory: Memory,
}

impl Guarded {
    fn part(&self, offset: u64, len: usize) -> RacyMut<'_> {
        let part = self.memory.bytes_mut().and_then(|all| all.slice(offset as usize, len));
        part.expect("the engine has checked the bounds, and attachments are writable")
    }

    fn put(&self, offset: u64, bytes: Racy<'_>) -> Result<()> {
        self.guard.copy(self.part(offset, bytes.len()), bytes, self.memory.bytes())
    }

    fn get(&self, offset: u64, sink: RacyMut<'_>) -> Result<()> {
        self.guard.copy(sink, self.part(offset, sink.len()).readable(), self.memory.bytes())
    }
}

impl Window for Guarded {
    fn is_cached(&self) -> bool {
        true
    }

    fn write(&self, link: &mut dyn Link, offset: u64, max_len: usize, fill: Fill<'_>) -> Result<()> {
        let scratch = link.downcast::<ShmLink>().scratch(max_len);
        let len = fill(scratch.into())?;
        self.put(offset, scratch[..len].into())
    }

    fn read<'a>(
        &self,
        link: &'a mut dyn Link,
        offset: u64,
        len: usize,
        _: Token,
    ) -> Result<Started<Racy<'a>>> {
        let scratch = RacyMut::from(link.downcast::<ShmLink>().scratch(len));
        self.get(offset, scratch).map(|()| Started::Done(scratch.readable()))
    }

    fn transfer(
        &self,
        _: &mut dyn Link,
        mut offset: u64,
        direction: Direction,
        mut local: InFlight,
        _: Token,
    ) -> Result<Started<InFlight, InFlight>, Refused> {
        let mut result = Ok(());
        let mut step = |len: usize, copy: &dyn Fn(u64) -> Result<()>| {
            result = result.and_then(|()| copy(offset));
            offset += len as u64;
        };
        match direction {
            Direction::Put => local.read(local.left(), |piece| step(piece.len(), &|at| self.put(at, piece))),
            Direction::Get => local.write(local.left(), |piece| step(piece.len(), &|at| self.get(at, piece))),
        }
        match result {
            Ok(()) => Ok(Started::Done(local)),
            Err(error) => Err(local.refuse(error)),
        }
    }

    /// Every operation is a loop around the one guarded compare-swap.
    fn atomic(&self, _: &mut dyn Link, offset: u64, op: Atomic, _: Option<Token>) -> Result<Started<u64>> {
        #[repr(align(8))]
        struct Word([u8; 8]);
        let (word, mut expected) = (self.part(offset, op.width()), 0_u64);
        if !word.as_ptr().addr().is_multiple_of(op.width()) {
            return Err(Error::Misaligned);
        }
        loop {
            let mut new = Word(expected.to_le_bytes());
            op.apply((&mut new.0[..]).into())?;
            match self.guard.compare_swap(word, expected, u64::from_le_bytes(new.0))? {
                old if old == expected => return Ok(Started::Done(old)),
                old => expected = old,
            }
        }
    }
}
