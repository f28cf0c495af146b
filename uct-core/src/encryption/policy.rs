//! Which connections are encrypted, and the settings that say so.

use std::fmt;
use std::net::SocketAddr;
use std::os::fd::AsFd;

use rustix::net::{getpeername, getsockname};
use ucs::settings::{ParseError, Value};

/// Which TCP connections carry their data encrypted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encrypt {
    /// None, if the peer says so too.
    No,
    /// Those that leave this network namespace.
    Yes,
    /// Those on loopback too.
    Always,
}

/// What one side needs encrypted on one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    Nothing,
    /// It holds secrets.
    Handshake,
    Everything,
}

impl Encrypt {
    pub(crate) fn need_on(self, socket: impl AsFd) -> Need {
        self.need_towards(socket, false)
    }

    /// The same, for a peer that may be known to be elsewhere whatever the socket says.
    pub(crate) fn need_towards(self, socket: impl AsFd, is_elsewhere: bool) -> Need {
        let ip = |name| SocketAddr::try_from(name).ok().map(|address| address.ip().to_canonical());
        let ours = match getsockname(&socket).map(ip) {
            // It is a Unix socket.
            Ok(None) => return Need::Nothing,
            ours => ours.ok().flatten(),
        };
        let theirs = getpeername(&socket).ok().flatten().and_then(ip);
        match (
            self,
            !is_elsewhere && theirs.is_some_and(|theirs| theirs.is_loopback() || Some(theirs) == ours),
        ) {
            (Self::No | Self::Yes, true) => Need::Nothing,
            (Self::No, false) => Need::Handshake,
            _ => Need::Everything,
        }
    }
}

impl Value for Encrypt {
    fn parse(text: &str) -> Result<Self, ParseError> {
        match bool::parse(text) {
            Ok(is_on) => Ok(if is_on { Self::Yes } else { Self::No }),
            Err(_) if text.trim().eq_ignore_ascii_case("always") => Ok(Self::Always),
            Err(_) => Err(ParseError::new("it is none of yes, no and always")),
        }
    }

    fn display(&self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn accepts() -> String {
        "yes, no or always".to_owned()
    }
}

/// Text that is never shown, without any space around it. An empty one is no secret.
#[derive(Clone, Default)]
pub struct Secret(pub(super) String);

impl Secret {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.trim().to_owned())
    }
}

impl Value for Secret {
    fn parse(text: &str) -> Result<Self, ParseError> {
        Ok(text.into())
    }

    fn display(&self) -> String {
        if self.is_empty() { "" } else { "(hidden)" }.to_owned()
    }

    fn accepts() -> String {
        "text, which should be long and random".to_owned()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Secret").field(&self.display()).finish()
    }
}
