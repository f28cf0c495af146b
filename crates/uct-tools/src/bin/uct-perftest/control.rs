//! The connection over which two sides set up each test.
//!
//! A client's call to a server brings [`GREETING`]. After that come JSON messages, each behind its length in four
//! little-endian bytes. For each test the client sends `Run`, both trade an `Offer`, and the server ends with
//! `Finished`. The client's last word is `Bye`. Either side may send `Failed` instead, and hang up. To give
//! up only the present test it sends `Abandoned`, the other side answers in kind, and both drop what came in between.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use serde::{Deserialize, Serialize};

use crate::crowd::Word;
use crate::spec::Spec;

/// The protocol's name, and in the last byte its version.
pub(crate) const GREETING: [u8; 13] = *b"uct-perftest\x04";
/// How long a side may take to answer, which includes touching all of its memory.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
const MAX_MESSAGE: usize = 64 << 10;
const MAX_CROSSING: usize = 2;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Message {
    Run(Spec),
    Offer(Offer),
    Finished,
    /// With the reason, unless that lies with the other side.
    Abandoned(Option<String>),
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

/// The other side has given up the test, and can still run another.
#[derive(Debug, thiserror::Error)]
#[error("the peer reports: {}", .0.as_deref().unwrap_or("it has lost its connection for the test"))]
struct PeerAbandoned(Option<String>);

/// A test that has failed, and which both sides are done with.
pub(crate) struct Aftermath {
    pub(crate) cause: anyhow::Error,
    /// Whether the other side is ready for another test.
    pub(crate) is_connected: bool,
}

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
            Message::Abandoned(reason) => Err(PeerAbandoned(reason).into()),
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

    /// Whether the other side has given up the test. Its offer for the next thread may come early, and is no such sign.
    pub(crate) fn has_given_up(&self) -> bool {
        const OFFER: &[u8] = br#"{"offer""#;
        let mut start = [0; 4 + OFFER.len()];
        match recv(&self.0, &mut start[..], RecvFlags::PEEK | RecvFlags::DONTWAIT) {
            Ok((len @ 1.., _)) => !OFFER.starts_with(&start[len.min(4)..len]),
            Err(Errno::INTR | Errno::AGAIN) => false,
            _ => true,
        }
    }

    /// Tells the other side of a failure here that ends the connection, and learns the cause of one there.
    pub(crate) fn settle(&self, error: anyhow::Error) -> anyhow::Error {
        if let Some(reason) = own_reason(&error) {
            // If the other side cannot be told, it learns from the hang-up.
            let _ = self.send(&Message::Failed(reason));
        }
        let last_word = error.is::<PeerGone>().then(|| self.receive(Some(Duration::from_secs(1))));
        match last_word.and_then(Result::err) {
            Some(theirs) => better_account(error, theirs),
            None => error,
        }
    }

    /// Gives up the present test, whose ifaces must be gone, and waits until the other side has too.
    pub(crate) fn abandon(&self, error: anyhow::Error) -> Aftermath {
        // A failure to send shows as a hang-up, after any last word.
        let _ = self.send(&Message::Abandoned(own_reason(&error)));
        if error.is::<PeerAbandoned>() || error.is::<PeerFailed>() {
            return Aftermath { is_connected: error.is::<PeerAbandoned>(), cause: error };
        }
        // Before it heard of this, it may have sent an `Offer` or its `Finished`.
        let answer = (0..=MAX_CROSSING).find_map(|_| self.receive(Some(PATIENCE)).err());
        let theirs = answer.unwrap_or_else(out_of_turn);
        Aftermath { is_connected: theirs.is::<PeerAbandoned>(), cause: better_account(error, theirs) }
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

/// What the other side cannot know about `error`.
fn own_reason(error: &anyhow::Error) -> Option<String> {
    let is_theirs = error.is::<PeerFailed>() || error.is::<PeerAbandoned>();
    let is_news = !is_theirs && !matches!(error.downcast_ref(), Some(PeerGone::HungUp));
    is_news.then(|| format!("{error:#}").chars().take(1000).collect())
}

/// What this side has seen, with what the other has said if that adds to it.
fn better_account(ours: anyhow::Error, theirs: anyhow::Error) -> anyhow::Error {
    let has_reason =
        theirs.is::<PeerFailed>() || matches!(theirs.downcast_ref(), Some(PeerAbandoned(Some(_))));
    match ours.downcast_ref() {
        _ if !has_reason || theirs.to_string().ends_with(&ours.to_string()) => ours,
        Some(PeerGone::HungUp) => theirs,
        Some(PeerGone::Unreachable(_)) => anyhow!("{ours:#}; {theirs}"),
        None => ours,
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
        for name in ["run", "offer", "finished", "abandoned", "failed", "bye"] {
            let (ours, mut theirs) = UnixStream::pair().unwrap();
            let (control, mut echo) = (Control::new(ours), Vec::new());
            theirs.write_all(&PERFTEST.get(name)).unwrap();
            let failed = |error: anyhow::Error| match error.downcast() {
                Ok(PeerAbandoned(reason)) => Message::Abandoned(reason),
                Err(error) => Message::Failed(error.downcast::<PeerFailed>().unwrap().0),
            };
            control.send(&control.receive(Some(PATIENCE)).unwrap_or_else(failed)).unwrap();
            drop(control);
            theirs.read_to_end(&mut echo).unwrap();
            assert_eq!(echo, PERFTEST.get(name), "{name}");
        }
    }

    #[test]
    fn an_early_offer_is_not_taken_for_giving_up() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let (ours, theirs) = (Control::new(ours), Control::new(theirs));
        assert!(!ours.has_given_up());
        for (name, gives_up) in [("offer", false), ("abandoned", true), ("failed", true)] {
            theirs.write(&PERFTEST.get(name)).unwrap();
            assert_eq!(ours.has_given_up(), gives_up, "{name}");
            assert_eq!(ours.receive(Some(PATIENCE)).is_err(), gives_up);
        }
        drop(theirs);
        assert!(ours.has_given_up());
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
