//! libfabric's error numbers, and which of them stands for each error of the library.

use std::ffi::c_int;

use uct::{Error, SetupError};

pub(crate) type Result<T, E = Errno> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Errno(pub(crate) c_int);

impl Errno {
    pub(crate) const AGAIN: Self = Self(libc::EAGAIN);
    pub(crate) const BUSY: Self = Self(libc::EBUSY);
    pub(crate) const CANCELED: Self = Self(libc::ECANCELED);
    pub(crate) const INVAL: Self = Self(libc::EINVAL);
    pub(crate) const MSGSIZE: Self = Self(libc::EMSGSIZE);
    pub(crate) const NODATA: Self = Self(libc::ENODATA);
    pub(crate) const NOMEM: Self = Self(libc::ENOMEM);
    pub(crate) const NOMSG: Self = Self(libc::ENOMSG);
    pub(crate) const NOPROTOOPT: Self = Self(libc::ENOPROTOOPT);
    pub(crate) const NOSYS: Self = Self(libc::ENOSYS);
    pub(crate) const OPNOTSUPP: Self = Self(libc::EOPNOTSUPP);
    pub(crate) const TIMEDOUT: Self = Self(libc::ETIMEDOUT);
    pub(crate) const OTHER: Self = Self(256);
    pub(crate) const TOOSMALL: Self = Self(257);
    pub(crate) const OPBADSTATE: Self = Self(258);
    pub(crate) const AVAIL: Self = Self(259);
    pub(crate) const BADFLAGS: Self = Self(260);
    pub(crate) const DOMAIN: Self = Self(262);
    pub(crate) const NOCQ: Self = Self(263);
    pub(crate) const TRUNC: Self = Self(265);
    pub(crate) const NOKEY: Self = Self(266);
    pub(crate) const NOAV: Self = Self(267);
}

/// Gives `errno` unless `condition` holds.
#[inline(always)]
pub(crate) fn ensure(condition: bool, errno: Errno) -> Result<()> {
    if condition { Ok(()) } else { Err(errno) }
}

/// Refuses any of `flags` that is not `known`.
#[inline(always)]
pub(crate) fn check_flags(flags: u64, known: u64) -> Result<()> {
    ensure(flags & !known == 0, Errno::BADFLAGS)
}

impl From<Error> for Errno {
    #[cold]
    fn from(error: Error) -> Self {
        match error {
            Error::WouldBlock => Self::AGAIN,
            Error::TooLarge { .. } | Error::Truncated { .. } => Self::TRUNC,
            Error::OutOfBounds { .. } | Error::Denied => Self(libc::EACCES),
            Error::RegionGone => Self::NOKEY,
            Error::Misaligned | Error::BadAddress(_) => Self::INVAL,
            Error::Cancelled => Self::CANCELED,
            Error::Closed | Error::StaleEp => Self(libc::ENOTCONN),
            Error::PeerDied => Self(libc::ECONNRESET),
            Error::Protocol(_) | Error::Aborted => Self(libc::ECONNABORTED),
            Error::Unreachable(_) => Self(libc::EHOSTUNREACH),
            Error::TimedOut => Self::TIMEDOUT,
            Error::Forked => Self::OPBADSTATE,
            Error::Os { errno, .. } => Self(errno),
            // The number cannot name the limit.
            Error::Limit { .. } => {
                tracing::error!("{error}");
                Self::NOMEM
            }
            _ => Self::OTHER,
        }
    }
}

impl From<SetupError> for Errno {
    fn from(error: SetupError) -> Self {
        tracing::error!("{error}");
        error.cause().downcast_ref::<Error>().map_or(Self::NODATA, |&cause| cause.into())
    }
}

impl From<rustix::io::Errno> for Errno {
    fn from(errno: rustix::io::Errno) -> Self {
        Self(errno.raw_os_error())
    }
}
