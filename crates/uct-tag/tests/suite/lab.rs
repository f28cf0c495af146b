//! The processes and ifaces of a case. The harness ends one that hangs.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use uct::{AnyIface, Buffer, Ep, Error, Iface, Local, Posted, Result, Settings, Token, Transport};
use uct_conformance::{Channel, Test};
use uct_tag::{Event, Filter, Receipt, Received, Sent, Tagged};

pub(crate) type Vars<'a> = &'a [(&'a str, &'a str)];

pub(crate) fn settings(vars: Vars<'_>) -> Settings {
    let (settings, unknown) =
        Settings::from_vars(&uct_tag::settings::schema(), vars.iter().copied()).unwrap();
    assert!(unknown.is_empty(), "{unknown:?}");
    settings
}

pub(crate) struct Lab<'a> {
    pub(crate) t: &'a Test,
    pub(crate) transport: &'static str,
    vars: Vars<'a>,
}

impl<'a> Lab<'a> {
    pub(crate) fn new<T: Transport>(t: &'a Test, vars: Vars<'a>) -> Self {
        Self { t, transport: T::NAME, vars }
    }

    pub(crate) fn settings(&self, more: Vars<'_>) -> Settings {
        settings(&[self.vars, more].concat())
    }

    pub(crate) fn open(&self, more: Vars<'_>) -> Side {
        let settings = self.settings(more);
        Side::new(uct::open_with(self.transport, None, &settings).unwrap(), &settings)
    }

    /// Runs the two in connected processes. Each goes on progressing until the other has finished too.
    pub(crate) fn pair(
        &self,
        vars: Vars<'_>,
        ours: impl FnOnce(&mut Side, Ep, &Channel),
        theirs: impl FnOnce(&mut Side, Ep, &Channel),
    ) {
        let role = self.t.role(|parent| self.open(vars).play(parent, theirs));
        let peer = role.spawn();
        self.open(vars).play(&peer, ours);
        peer.join();
    }
}

/// One end, and the events that it has seen but nobody has asked for.
pub(crate) struct Side<I = AnyIface> {
    tagged: Tagged<I>,
    pub(crate) seen: Vec<Event>,
}

impl<I: Iface> Side<I> {
    pub(crate) fn new(iface: I, settings: &Settings) -> Self {
        Self { tagged: Tagged::new(iface, settings), seen: Vec::new() }
    }

    pub(crate) fn play(mut self, other: &Channel, body: impl FnOnce(&mut Self, Ep, &Channel)) {
        let ep = self.meet(other);
        body(&mut self, ep, other);
        self.barrier(other);
    }

    pub(crate) fn meet(&mut self, other: &Channel) -> Ep {
        other.send(self.iface().address());
        let address = self.hear(other);
        let ep = self.dial(&address);
        self.barrier(other);
        ep
    }

    pub(crate) fn dial(&mut self, address: &[u8]) -> Ep {
        let ep = self.connect(address).unwrap();
        self.take(|event| matches!(*event, Event::Connected(it) if it == ep));
        ep
    }

    /// Takes in what has happened, or naps.
    pub(crate) fn step(&mut self) {
        match self.tagged.poll() {
            Some(event) => self.seen.push(event),
            None => _ = self.tagged.wait(Some(Duration::from_millis(1))).unwrap(),
        }
    }

    pub(crate) fn hear(&mut self, other: &Channel) -> Vec<u8> {
        while !other.has_note() {
            self.step();
        }
        other.recv()
    }

    pub(crate) fn barrier(&mut self, other: &Channel) {
        other.signal();
        self.hear(other);
    }

    /// Progresses for long enough that something would show which must not happen.
    pub(crate) fn glance(&mut self) {
        (0..40).for_each(|_| self.step());
    }

    pub(crate) fn take(&mut self, is_it: impl Fn(&Event) -> bool) -> Event {
        loop {
            match self.seen.iter().position(&is_it) {
                Some(index) => return self.seen.remove(index),
                None => self.step(),
            }
        }
    }

    pub(crate) fn sent(&mut self, token: Token) -> Sent {
        match self.take(|event| matches!(event, Event::Sent(sent) if sent.token == token)) {
            Event::Sent(sent) => sent,
            _ => unreachable!(),
        }
    }

    pub(crate) fn received(&mut self, token: Token) -> Received {
        match self.take(|event| matches!(event, Event::Received(received) if received.token == token)) {
            Event::Received(received) => received,
            _ => unreachable!(),
        }
    }

    pub(crate) fn ended(&mut self, ep: Ep) -> Result<()> {
        match self.take(|event| matches!(*event, Event::Closed(it) | Event::Failed(it, _) if it == ep)) {
            Event::Failed(_, error) => Err(error),
            _ => Ok(()),
        }
    }

    /// Starts a send, as soon as it is accepted.
    pub(crate) fn post(&mut self, ep: Ep, tag: u64, source: impl Into<Local>, token: Token) -> Posted {
        let mut source = source.into();
        loop {
            match self.send(ep, tag, source, token) {
                Err(refused) if refused.error == Error::WouldBlock => source = refused.local,
                outcome => return outcome.unwrap(),
            }
            self.take(|event| matches!(*event, Event::Writable(it) if it == ep));
        }
    }

    pub(crate) fn send_whole(&mut self, ep: Ep, tag: u64, source: impl Into<Local>) -> Local {
        match self.post(ep, tag, source, 0) {
            Posted::Done(local) => local,
            Posted::Pending => Some(self.sent(0)).inspect(|sent| sent.result.unwrap()).unwrap().local,
        }
    }

    pub(crate) fn recv_whole(&mut self, filter: Filter, sink: impl Into<Local>) -> Received {
        match self.recv(filter, sink, 0).unwrap() {
            Receipt::Done(received) => received,
            _ => self.received(0),
        }
    }

    pub(crate) fn await_probe(&mut self, filter: Filter) -> uct_tag::Envelope {
        loop {
            match self.probe(filter) {
                Some(envelope) => return envelope,
                None => self.step(),
            }
        }
    }
}

impl<I> Deref for Side<I> {
    type Target = Tagged<I>;

    fn deref(&self) -> &Tagged<I> {
        &self.tagged
    }
}

impl<I> DerefMut for Side<I> {
    fn deref_mut(&mut self) -> &mut Tagged<I> {
        &mut self.tagged
    }
}

pub(crate) fn sink(len: usize) -> Buffer {
    vec![0; len].into()
}

pub(crate) fn source(seed: u64, len: usize) -> Buffer {
    uct_conformance::pattern(seed, len).into()
}

/// Checks that the message is the whole of `source(seed, len)`.
#[track_caller]
pub(crate) fn assert_holds(received: Received, seed: u64, len: usize) {
    assert_eq!(received.result.unwrap().len, len);
    assert!(
        received.local.into_buffer().unwrap()[..len] == source(seed, len)[..],
        "wrong bytes in message {seed}"
    );
}
