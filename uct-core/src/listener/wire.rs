//! The frames of the handshake.
//!
//! Each is `UCTL`, four little-endian `u16` (version, kind, length of the private data, length of the iface's
//! address), the data and the address. In an acceptance, 8 bytes of invitation come before that address.
//! The first six bytes mean the same in every version.

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use ucs::os::PrivateFd;

use super::MAX_PRIVATE_DATA;
use crate::encryption::Cipher;
use crate::{Error, Result};

const MAGIC: &[u8] = b"UCTL";
const VERSION: u16 = 3;
const HEADER: usize = 12;
/// Keeps a frame within the send buffer of a new socket, so that no write has to wait.
const MAX_ADDRESS: usize = 8192;

pub(crate) const HUNG_UP: Error = Error::Unreachable("it hung up in the middle of the listener's handshake");
pub(super) const OTHER_VERSION: Error =
    Error::Unreachable("it speaks another version of the listener's handshake");
pub(super) const OTHER_SECRET: Error = Error::Unreachable("it has another UCT_LISTEN_SECRET than this side");
pub(super) const OUT_OF_TURN: Error = Error::Protocol("a frame of the listener's handshake came out of turn");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// The client's private data.
    Request = 1,
    /// The server's reply, and the end.
    Reject = 2,
    /// The server's reply and address. What follows is for the two ifaces.
    Accept = 3,
    /// Its data is a message of a Noise handshake, which comes before the request. An empty one from the server asks for that.
    Handshake = 4,
    /// The server's secret is another, and the end.
    OtherSecret = 5,
    /// In the place of the address it has another frame, sealed.
    Sealed = 6,
}

pub(super) struct Frame {
    pub(super) kind: Kind,
    pub(super) data: Vec<u8>,
    pub(super) address: Vec<u8>,
}

pub(super) fn encode(kind: Kind, data: &[u8], address: &[u8]) -> Result<Vec<u8>> {
    let length = |bytes: &[u8], limit| match bytes.len() {
        size if size > limit => Err(Error::TooLarge { size, limit }),
        size => Ok(size as u16),
    };
    let fields = [VERSION, kind as u16, length(data, MAX_PRIVATE_DATA)?, length(address, MAX_ADDRESS)?];
    Ok([MAGIC, fields.map(u16::to_le_bytes).as_flattened(), data, address].concat())
}

/// `frame` as it is sent on a connection that may have a cipher.
pub(super) fn seal(frame: &[u8], cipher: Option<&Cipher>) -> Result<Vec<u8>> {
    cipher.map_or_else(|| Ok(frame.to_vec()), |cipher| encode(Kind::Sealed, &[], &cipher.seal_to_vec(frame)))
}

/// Undoes that.
pub(super) fn open(frame: Frame, cipher: Option<&Cipher>) -> Result<Frame> {
    match cipher {
        None => Ok(frame),
        Some(cipher) if frame.kind == Kind::Sealed => {
            Reader(cipher.open_to_vec(&frame.address)?).take_whole()?.ok_or(OUT_OF_TURN)
        }
        Some(_) => Err(OUT_OF_TURN),
    }
}

pub(super) fn write(socket: &PrivateFd, frame: &[u8]) -> Result<()> {
    match send(socket, frame, SendFlags::NOSIGNAL) {
        Ok(sent) if sent == frame.len() => Ok(()),
        Ok(_) => Err(Error::os("send", Errno::NOBUFS)),
        Err(Errno::PIPE | Errno::CONNRESET) => Err(HUNG_UP),
        Err(errno) => Err(Error::os("send", errno)),
    }
}

pub(super) fn say(socket: &PrivateFd, kind: Kind, data: &[u8], address: &[u8]) -> Result<()> {
    write(socket, &encode(kind, data, address)?)
}

/// Gathers one frame after another, and never reads past the end of one.
#[derive(Default)]
pub(super) struct Reader(Vec<u8>);

impl Reader {
    pub(super) fn read(&mut self, socket: &PrivateFd) -> Result<Option<Frame>> {
        let mut buffer = [0; 1024];
        loop {
            if let Some(frame) = self.take_whole()? {
                return Ok(Some(frame));
            }
            let missing =
                self.header()?.map_or(HEADER, |(_, data, address)| HEADER + data + address) - self.0.len();
            let room = missing.min(buffer.len());
            match recv(socket, &mut buffer[..room], RecvFlags::DONTWAIT) {
                Ok((0, _)) | Err(Errno::CONNRESET) => return Err(HUNG_UP),
                Ok((len, _)) => self.0.extend(&buffer[..len]),
                Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
                Err(errno) => return Err(Error::os("recv", errno)),
            }
        }
    }

    fn take_whole(&mut self) -> Result<Option<Frame>> {
        let whole = self.header()?.filter(|(_, data, address)| self.0.len() == HEADER + data + address);
        Ok(whole.map(|(kind, data_len, _)| {
            let mut data = std::mem::take(&mut self.0).split_off(HEADER);
            Frame { kind, address: data.split_off(data_len), data }
        }))
    }

    /// Judges as much of the header as has come, and gives its kind and lengths once it is whole.
    fn header(&self) -> Result<Option<(Kind, usize, usize)>> {
        let field = |at: usize| Some(u16::from_le_bytes(*self.0.get(at..)?.first_chunk()?));
        if self.0.iter().zip(MAGIC).any(|(got, expected)| got != expected) {
            return Err(Error::Unreachable("something other than a uct listener is at its port"));
        }
        if field(4).is_some_and(|version| version != VERSION) {
            return Err(OTHER_VERSION);
        }
        let (Some(kind), Some(data), Some(address)) = (field(6), field(8), field(10)) else {
            return Ok(None);
        };
        let kinds =
            [Kind::Request, Kind::Reject, Kind::Accept, Kind::Handshake, Kind::OtherSecret, Kind::Sealed];
        match (kinds.into_iter().find(|&known| known as u16 == kind), data.into(), address.into()) {
            (Some(kind), data @ ..=MAX_PRIVATE_DATA, address @ ..=MAX_ADDRESS) => {
                Ok(Some((kind, data, address)))
            }
            _ => Err(Error::Protocol("a frame of the listener's handshake is malformed")),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    use super::*;
    use crate::fixtures::LISTENER;

    fn read(bytes: &[u8]) -> Result<Option<Frame>> {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        theirs.write_all(bytes).unwrap();
        Reader::default().read(&PrivateFd::open(|| Ok::<_, ()>(ours.into())).unwrap())
    }

    #[test]
    fn frames_are_read_and_written_as_in_their_fixtures() {
        for (name, kind, data, address) in [
            ("request", Kind::Request, "may I?", ""),
            ("reject", Kind::Reject, "no", ""),
            ("accept", Kind::Accept, "yes", "12345678server"),
            ("handshake", Kind::Handshake, "noise", ""),
            ("other secret", Kind::OtherSecret, "", ""),
            ("sealed", Kind::Sealed, "", "sealed"),
        ] {
            let frame = read(&LISTENER.get(name)).unwrap().unwrap();
            assert_eq!(encode(kind, data.as_bytes(), address.as_bytes()), Ok(LISTENER.get(name)));
            assert_eq!((frame.kind, frame.data, frame.address), (kind, Vec::from(data), Vec::from(address)));
        }
    }

    #[test]
    fn a_newer_version_is_refused_whatever_follows_it() {
        assert_eq!(read(b"UCTL\x04\0").err(), Some(OTHER_VERSION));
    }
}
