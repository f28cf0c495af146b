//! The calls of an iface, each seen through to its end.
#![expect(clippy::missing_errors_doc, reason = "they are those of the call and of its completion")]

use std::ops::Range;
use std::time::Duration;

use uct_core::{Atomic, Ep, Error, Iface, Local, Posted, Refused, Result, Rkey, Status, Token, Tx};

use super::{Done, Engine, Node, Received};
use crate::pattern::assert_same;
use crate::{Channel, numbered, pattern};

/// More than any endpoint may buffer.
const UNBOUNDED: usize = 256 << 20;

impl Node {
    /// Connects to `address`, and waits until the endpoint is up.
    #[track_caller]
    pub fn dial(&mut self, address: &[u8]) -> Result<Ep> {
        let ep = self.connect(address)?;
        self.until(|log| match log.connected.iter().position(|&up| up == ep) {
            Some(index) => log.connected.remove(index).map(Ok),
            None => log.ended.get(&ep).map(|end| end.and(Err(Error::Closed))),
        })
    }

    /// Connects to the process that [invites](Self::invite) this one.
    #[track_caller]
    pub fn join(&mut self, channel: &Channel) -> Ep {
        let address = self.hear(channel);
        let ep = self.dial(&address).unwrap();
        channel.signal();
        self.hear(channel);
        channel.signal();
        ep
    }

    /// Has the other process [`join`](Self::join) this one. Both return when both ends are up, and
    /// before either has progressed over a message from the other.
    #[track_caller]
    pub fn invite(&mut self, channel: &Channel) -> Ep {
        channel.send(self.address());
        let ep = self.until(|log| log.connected.pop_front());
        self.hear(channel);
        channel.signal();
        channel.recv();
        ep
    }

    /// Repeats `call` after each `Writable` of `ep`, for as long as it gives `WouldBlock`.
    #[track_caller]
    pub fn post<T>(&mut self, ep: Ep, mut call: impl FnMut(&mut Engine) -> Result<T>) -> Result<T> {
        loop {
            match call(&mut self.iface) {
                Err(Error::WouldBlock) => self.log.writable.remove(&ep),
                result => return result,
            };
            assert!(!self.log.ended.contains_key(&ep), "an endpoint that has ended gave `WouldBlock`");
            self.until(|log| (log.writable.contains(&ep) || log.ended.contains_key(&ep)).then_some(()));
        }
    }

    /// As [`post`](Self::post), for a zero-copy call.
    #[track_caller]
    pub fn post_local(
        &mut self,
        ep: Ep,
        local: Local,
        mut call: impl FnMut(&mut Engine, Local) -> Result<Posted, Refused>,
    ) -> Result<Posted, Refused> {
        let mut held = Some(local);
        let posted = self.post(ep, |tx| {
            call(tx, held.take().expect("it came back")).map_err(|refused| {
                held = Some(refused.local);
                refused.error
            })
        });
        posted.map_err(|error| Refused { error, local: held.expect("it came back") })
    }

    /// Waits for the completion of `token`.
    #[track_caller]
    pub fn completion(&mut self, token: Token) -> Done {
        self.until(|log| log.completions.remove(&token))
    }

    /// Waits until a zero-copy operation has finished, and returns its memory.
    #[track_caller]
    pub fn finish(&mut self, token: Token, posted: Posted) -> Result<Local> {
        match posted {
            Posted::Done(local) => Ok(local),
            Posted::Pending => {
                let done = self.completion(token);
                let local = done.local.expect("a completion returns the memory");
                done.result.map(|()| local)
            }
        }
    }

    /// Waits for the next message.
    #[track_caller]
    pub fn receive(&mut self) -> Received {
        self.until(|log| log.messages.pop_front())
    }

    /// Waits for the end of `ep`: `Ok` if it was closed.
    #[track_caller]
    pub fn end_of(&mut self, ep: Ep) -> Result<()> {
        self.until(|log| log.ended.get(&ep).copied())
    }

    /// Imports `key`.
    #[track_caller]
    pub fn imported(&mut self, ep: Ep, key: &[u8]) -> Result<Rkey> {
        self.post(ep, |tx| tx.import(ep, key))
    }

    /// Whether a get from `rkey` needs nothing of its owner.
    pub(crate) fn is_one_sided(&mut self, rkey: Rkey) -> bool {
        let token = self.token();
        let status = self.post(rkey.ep(), |tx| tx.get_short(rkey, 0, &mut [0], token)).unwrap();
        status == Status::Done || self.completion(token).result.map(|()| false).unwrap()
    }

    /// Flushes `ep`.
    #[track_caller]
    pub fn flushed(&mut self, ep: Ep) -> Result<()> {
        let token = self.token();
        match self.post(ep, |tx| tx.flush(ep, token))? {
            Status::Done => Ok(()),
            Status::Pending => self.completion(token).result,
        }
    }

    /// Applies `op`, and returns the old value.
    #[track_caller]
    pub fn fetched(&mut self, rkey: Rkey, offset: u64, op: impl Into<Atomic>) -> Result<u64> {
        let (token, op) = (self.token(), op.into());
        if let Some(value) = self.post(rkey.ep(), |tx| tx.atomic_fetch(rkey, offset, op, token))? {
            return Ok(value);
        }
        let done = self.completion(token);
        done.result.map(|()| done.value.expect("a fetch completes with a value"))
    }

    /// Sends these [`numbered`] messages.
    #[track_caller]
    pub fn send_numbered(&mut self, ep: Ep, numbers: Range<u64>) {
        for number in numbers {
            let bytes = numbered(number);
            self.post(ep, |tx| tx.am_short(ep, number as u8, &bytes)).unwrap();
        }
    }

    /// Checks that the next messages from `ep` are these [`numbered`] ones.
    #[track_caller]
    pub fn expect_numbered(&mut self, ep: Ep, numbers: Range<u64>) {
        for number in numbers {
            let message = self.until(|log| match log.messages.iter().position(|message| message.ep == ep) {
                Some(index) => log.messages.remove(index).map(Ok),
                None => log.ended.get(&ep).copied().map(Err),
            });
            message.expect("the endpoint ended before its last message").assert_numbered(number);
        }
    }

    /// Sends [`numbered`] messages from zero to a peer that takes none, until `ep` stays full. Returns how many.
    #[track_caller]
    pub fn fill(&mut self, ep: Ep) -> u64 {
        let (mut sent, mut bytes) = (0, 0);
        loop {
            let message = numbered(sent);
            assert!(bytes < UNBOUNDED, "the endpoint never pushes back");
            match self.am_short(ep, sent as u8, &message) {
                Ok(()) => (sent, bytes) = (sent + 1, bytes + message.len()),
                Err(Error::WouldBlock) => {
                    self.log.writable.remove(&ep);
                    self.linger(Duration::from_millis(20));
                    if !self.log.writable.contains(&ep) {
                        return sent;
                    }
                }
                Err(error) => panic!("a send failed: {error}"),
            }
        }
    }

    /// A buffer of the iface's domain that holds a [`pattern`].
    pub(crate) fn buffer(&self, seed: u64, len: usize) -> Local {
        let mut buffer = self.domain().buffer(len).unwrap();
        buffer.copy_from_slice(&pattern(seed, len));
        buffer.into()
    }
}

impl Received {
    /// Checks that it is this [`numbered`] message.
    #[track_caller]
    pub fn assert_numbered(&self, number: u64) {
        assert_same(&self.bytes, &numbered(number), ("message", number));
        assert_eq!(self.id, number as u8);
    }
}
