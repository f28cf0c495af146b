//! The write-only cursor of the bcopy calls.

use std::io;

use ucs::racy::{Racy, RacyMut};

use crate::{Error, Result};

/// Writes a payload straight into the transport's memory. It cannot be read, since a peer may write there.
///
/// Writing past the length that the call reserved makes that call fail with [`Error::TooLarge`].
#[derive(Debug)]
#[doc(alias = "uct_pack_callback_t")]
pub struct Packer<'a> {
    room: RacyMut<'a>,
    /// Counts what did not fit, too.
    len: usize,
}

/// Lets `pack` write into `room`, and returns how many bytes it wrote.
///
/// # Errors
/// [`Error::TooLarge`] if they did not fit.
#[inline(always)]
pub(crate) fn pack_into(room: RacyMut<'_>, pack: impl FnOnce(&mut Packer<'_>)) -> Result<usize> {
    let mut packer = Packer { room, len: 0 };
    pack(&mut packer);
    match packer.len {
        size if size > room.len() => Err(Error::TooLarge { size, limit: room.len() }),
        len => Ok(len),
    }
}

impl Packer<'_> {
    /// Appends `bytes`.
    #[inline(always)]
    pub fn push(&mut self, bytes: &[u8]) {
        self.push_racy(bytes.into());
    }

    /// Appends bytes that lie in shared memory, such as a [`Payload`](crate::Payload).
    #[inline(always)]
    pub fn push_from<'b>(&mut self, bytes: impl Into<Racy<'b>>) {
        self.push_racy(bytes.into());
    }

    /// How many more bytes fit.
    #[inline]
    pub fn remaining(&self) -> usize {
        self.room.len().saturating_sub(self.len)
    }

    #[inline(always)]
    fn push_racy(&mut self, bytes: Racy<'_>) {
        if let Some(place) = self.room.slice(self.len, bytes.len()) {
            place.copy_from(bytes);
        }
        self.len = self.len.saturating_add(bytes.len());
    }
}

impl io::Write for Packer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let fits = bytes.len() <= self.remaining();
        self.push(bytes);
        if fits { Ok(bytes.len()) } else { Err(io::ErrorKind::WriteZero.into()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
