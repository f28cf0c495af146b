//! One error for a whole program, and the way from each of ours to `io::Error`.

use std::fmt;
use std::io::{self, ErrorKind};

use ucs::settings::{ParseError, SettingError};

use crate::{Error, Refused, SetupError};

/// What `?` makes of any error of set-up, of a transfer or of I/O. It converts to [`io::Error`] in turn.
///
/// ```
/// use uct_core::tag::Tagged;
/// use uct_core::{AnyError, Iface, Loopback, Settings, Transport};
///
/// fn greet() -> Result<(), AnyError> {
///     let mut tagged = Tagged::from(Loopback::open(None, &Settings::default())?);
///     let ep = tagged.connect(b"no address")?;
///     Ok(tagged.send_blocking(ep, 0, b"hello")?)
/// }
/// assert_eq!(std::io::Error::from(greet().unwrap_err()).kind(), std::io::ErrorKind::InvalidInput);
/// ```
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum AnyError {
    /// Of a call on an open iface.
    #[error(transparent)]
    Transfer(#[from] Error),
    /// Of opening, listening, calling or allocating.
    #[error(transparent)]
    Setup(#[from] SetupError),
    /// Of a byte stream, or of the program's other I/O.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// `main` prints its error in this form.
impl fmt::Debug for AnyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<Refused> for AnyError {
    fn from(refused: Refused) -> Self {
        refused.error.into()
    }
}

impl From<SettingError> for AnyError {
    fn from(error: SettingError) -> Self {
        SetupError::from(error).into()
    }
}

impl From<ParseError> for AnyError {
    fn from(error: ParseError) -> Self {
        SetupError::new("read the value of a setting", error).into()
    }
}

fn kind_of(error: Error) -> ErrorKind {
    match error {
        Error::WouldBlock => ErrorKind::WouldBlock,
        Error::TimedOut => ErrorKind::TimedOut,
        Error::Closed => ErrorKind::BrokenPipe,
        Error::PeerDied => ErrorKind::ConnectionReset,
        Error::Aborted => ErrorKind::ConnectionAborted,
        Error::Unreachable(_) => ErrorKind::ConnectionRefused,
        Error::StaleEp | Error::Forked => ErrorKind::NotConnected,
        Error::Denied => ErrorKind::PermissionDenied,
        Error::RegionGone | Error::StaleRkey => ErrorKind::NotFound,
        Error::Limit { .. } => ErrorKind::QuotaExceeded,
        Error::Protocol(_) | Error::Truncated { .. } | Error::PartialValue { .. } => ErrorKind::InvalidData,
        Error::TooLarge { .. } | Error::OutOfBounds { .. } | Error::ListMismatch { .. } => {
            ErrorKind::InvalidInput
        }
        Error::Misaligned | Error::BadAddress(_) | Error::BadKey(_) => ErrorKind::InvalidInput,
        Error::Os { errno, .. } => io::Error::from_raw_os_error(errno).kind(),
        Error::Cancelled => ErrorKind::Other,
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(kind_of(error), error)
    }
}

impl From<Refused> for io::Error {
    fn from(refused: Refused) -> Self {
        refused.error.into()
    }
}

impl From<SetupError> for io::Error {
    fn from(error: SetupError) -> Self {
        Self::new(error.cause().downcast_ref().copied().map_or(ErrorKind::Other, kind_of), error)
    }
}

impl From<AnyError> for io::Error {
    fn from(error: AnyError) -> Self {
        match error {
            AnyError::Transfer(error) => error.into(),
            AnyError::Setup(error) => error.into(),
            AnyError::Io(error) => error,
        }
    }
}
