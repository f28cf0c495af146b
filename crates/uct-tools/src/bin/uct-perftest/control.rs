//! The connection over which two sides set up each test.
//!
//! A client's call to a server brings [`GREETING`]. After that come JSON messages, each behind its length in four
//! little-endian bytes. For each test the client sends `Run`, both trade an `Offer`, and the server ends with
//! `Finished`. The client's last word is `Bye`. Either side may send `Failed` instead, and hang up.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use serde::{Deserialize, Serialize};

use crate::crowd::Word;
use crate::spec::Spec;

/// The protocol's name, and in the last byte its version.
pub(crate) const GREETING: [u8; 13] = *b"uct-perftest\x03";
/// How long a side may take to answer, which includes touching all of its memory.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
const MAX_MESSAGE: usize = 64 << 10;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Message {
    Run(Spec),
    Offer(Offer),
    Finished,
    Failed(String),
    Bye,
    Crowd(Word),
}

/// What the other side needs to reach this one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Offer {
    pub(crate) address: Vec<u8>,
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) only_cpu: Option<String>,
}

/// A failure of which the other side may know more.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PeerGone {
    #[error("the peer died or hung up")]
    HungUp,
    #[error("{0}")]
    Unreachable(String),
}

/// The other side's account of its failure.
#[derive(Debug, thiserror::Error)]
#[error("the peer reports: {0}")]
struct PeerFailed(String);

pub(crate) fn check_greeting(greeting: &[u8]) -> Result<()> {
    let [name @ .., ours] = &GREETING;
    let Some([theirs]) = greeting.strip_prefix(name) else { bail!("it is not uct-perftest") };
    ensure!(theirs == ours, "it speaks version {theirs} of the protocol, and this program version {ours}");
    Ok(())
}

/// A connected stream socket.
#[derive(Debug)]
pub(crate) struct Control(OwnedFd);

impl Control {
    pub(crate) fn new(socket: impl Into<OwnedFd>) -> Self {
        Self(socket.into())
    }

    pub(crate) fn send(&self, message: &Message) -> Result<()> {
        self.send_frames(&[serde_json::to_vec(message)?])
    }

    /// Sends plain bytes, each of `frames` behind its length.
    pub(crate) fn send_frames(&self, frames: &[Vec<u8>]) -> Result<()> {
        let mut bytes = Vec::new();
        for frame in frames {
            ensure!(frame.len() <= MAX_MESSAGE, "the parameters are longer than {MAX_MESSAGE} bytes");
            bytes.extend((frame.len() as u32).to_le_bytes());
            bytes.extend(frame);
        }
        self.write(&bytes)
    }

    pub(crate) fn receive(&self, timeout: Option<Duration>) -> Result<Message> {
        match serde_json::from_slice(&self.receive_frame(timeout)?)
            .context("the peer sent a malformed message")?
        {
            Message::Failed(reason) => Err(PeerFailed(reason).into()),
            message => Ok(message),
        }
    }

    pub(crate) fn receive_frames(&self, count: usize) -> Result<Vec<Vec<u8>>> {
        (0..count).map(|_| self.receive_frame(Some(PATIENCE))).collect()
    }

    fn receive_frame(&self, timeout: Option<Duration>) -> Result<Vec<u8>> {
        let deadline = timeout.map(|timeout| Instant::now() + timeout);
        let mut len = [0; 4];
        self.read(&mut len, deadline)?;
        let len = u32::from_le_bytes(len) as usize;
        ensure!(
            len <= MAX_MESSAGE,
            "the peer sent a message of {len} bytes, above the limit of {MAX_MESSAGE}"
        );
        let mut body = vec![0; len];
        self.read(&mut body, deadline).map(|()| body)
    }

    /// Whether the other side has spoken or hung up. During a test, either means that it has given up.
    pub(crate) fn is_readable(&self) -> bool {
        poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }

    /// Tells the other side of a failure here, and learns the cause of one there.
    pub(crate) fn settle(&self, error: anyhow::Error) -> anyhow::Error {
        let knows_cause = !matches!(error.downcast_ref(), Some(PeerGone::HungUp));
        if knows_cause {
            // If the other side cannot be told, it learns from the hang-up.
            let _ = self.send(&Message::Failed(format!("{error:#}").chars().take(1000).collect()));
        }
        let last_word = error.is::<PeerGone>().then(|| self.receive(Some(Duration::from_secs(1))));
        match last_word.and_then(Result::err).filter(anyhow::Error::is::<PeerFailed>) {
            Some(theirs) if theirs.to_string().ends_with(&error.to_string()) => error,
            Some(theirs) if knows_cause => anyhow!("{error:#}; {theirs}"),
            theirs => theirs.unwrap_or(error),
        }
    }

    fn write(&self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            match send(&self.0, bytes, SendFlags::NOSIGNAL) {
                Ok(sent) => bytes = &bytes[sent..],
                Err(Errno::INTR) => {}
                Err(_) => bail!(PeerGone::HungUp),
            }
        }
        Ok(())
    }

    fn read(&self, mut bytes: &mut [u8], deadline: Option<Instant>) -> Result<()> {
        while !bytes.is_empty() {
            let left = deadline.and_then(|at| at.saturating_duration_since(Instant::now()).try_into().ok());
            if poll(&mut [PollFd::new(&self.0, PollFlags::IN)], left.as_ref()) == Ok(0) {
                bail!("the peer did not answer in time");
            }
            match recv(&self.0, &mut *bytes, RecvFlags::DONTWAIT) {
                Ok((received @ 1.., _)) => bytes = &mut bytes[received..],
                Err(Errno::INTR | Errno::AGAIN) => {}
                _ => bail!(PeerGone::HungUp),
            }
        }
        Ok(())
    }
}

impl AsFd for Control {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub(crate) fn out_of_turn() -> anyhow::Error {
    anyhow!("the peer sent a message out of turn")
}

#[cfg(test)]
#[path = "../../../../../tests/fixtures/mod.rs"]
mod fixtures;

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;

    use super::fixtures::PERFTEST;
    use super::*;

    #[test]
    fn messages_are_read_and_written_as_in_their_fixtures() {
        assert_eq!(PERFTEST.get("greeting"), GREETING);
        for name in ["run", "offer", "finished", "failed", "bye"] {
            let (ours, mut theirs) = UnixStream::pair().unwrap();
            let (control, mut echo) = (Control::new(ours), Vec::new());
            theirs.write_all(&PERFTEST.get(name)).unwrap();
            let failed = |error: anyhow::Error| Message::Failed(error.downcast::<PeerFailed>().unwrap().0);
            control.send(&control.receive(Some(PATIENCE)).unwrap_or_else(failed)).unwrap();
            drop(control);
            theirs.read_to_end(&mut echo).unwrap();
            assert_eq!(echo, PERFTEST.get(name), "{name}");
        }
    }

    #[test]
    fn a_side_that_saw_only_a_hang_up_learns_why_it_was_unreachable() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let refuse = || Control::new(theirs).settle(PeerGone::Unreachable("another user".into()).into());
        let refuser = std::thread::spawn(refuse);
        let error = Control::new(ours).settle(PeerGone::HungUp.into());
        assert_eq!(error.to_string(), "the peer reports: another user");
        assert_eq!(refuser.join().unwrap().to_string(), "another user");
    }
}
