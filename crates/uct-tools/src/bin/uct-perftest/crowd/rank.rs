//! One iface of a job. It greets each peer with its number, and checks every byte of what follows.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result, bail, ensure};
use uct::{AnyIface, Attributes, Ep, Error, Event, Iface, Message, Tx};

use super::Part;
use crate::work::Pattern;

const DATA: u8 = 0;
const GREETING: u8 = 1;

pub(super) struct Rank<'a> {
    iface: AnyIface,
    book: Book<'a>,
}

/// All that a handler needs.
struct Book<'a> {
    number: usize,
    part: &'a Part,
    peers: HashMap<Ep, Traffic>,
    /// The ranks whose greetings have come.
    heard: HashSet<usize>,
    /// The messages that each peer is to get and to send, in all steps so far.
    quota: u64,
    /// The peers that have not yet sent as many.
    awaited: usize,
    pattern: Pattern,
    buffer: Vec<u8>,
}

#[derive(Default)]
struct Traffic {
    /// The rank that was called, or else the one that has greeted.
    rank: Option<usize>,
    is_greeted: bool,
    sent: u64,
    received: u64,
}

impl<'a> Rank<'a> {
    pub(super) fn new(iface: AnyIface, number: usize, part: &'a Part) -> Self {
        let (peers, heard, pattern) = (HashMap::new(), HashSet::new(), Pattern::new(&part.spec, 0));
        let book = Book { number, part, peers, heard, quota: 0, awaited: 0, pattern, buffer: Vec::new() };
        Self { iface, book }
    }

    pub(super) fn connect(&mut self, hub: usize, address: &[u8]) -> Result<()> {
        if hub != self.book.number {
            let ep = self.iface.connect(address).with_context(|| format!("cannot connect to rank {hub}"))?;
            self.book.peers.entry(ep).or_default().rank = Some(hub);
        }
        Ok(())
    }

    pub(super) fn exchange(&mut self, count: u64) -> Result<()> {
        let Self { iface, book } = self;
        book.quota += count;
        book.awaited = book.peers.values().filter(|peer| peer.received != book.quota).count();
        Vec::from_iter(book.peers.keys().copied()).into_iter().try_for_each(|ep| book.send(iface, ep))
    }

    /// Does all that is due, and readies its fd for sleep.
    pub(super) fn work(&mut self) -> Result<()> {
        loop {
            let mut outcome = Ok(());
            let work = self.iface.progress(|tx, event| {
                if outcome.is_ok() {
                    outcome = self.book.handle(tx, event);
                }
            });
            outcome?;
            if work == 0 && self.iface.arm() {
                return Ok(());
            }
        }
    }

    pub(super) fn is_done(&self) -> bool {
        let Book { number, part, heard, awaited, .. } = &self.book;
        heard.len() == part.graph.peers_of(*number) && *awaited == 0
    }

    pub(super) fn carrier(&self) -> &Attributes {
        self.book.peers.keys().next().map_or(self.iface.attributes(), |&ep| self.iface.attributes_of(ep))
    }
}

impl AsFd for Rank<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.iface.as_fd()
    }
}

impl Book<'_> {
    fn handle(&mut self, tx: &mut impl Tx, event: Event<'_>) -> Result<()> {
        match event {
            Event::Connected(ep) | Event::Writable(ep) => self.send(tx, ep),
            Event::Message(message @ Message { id: GREETING, .. }) => self.hear_greeting(message),
            Event::Message(message) => self.check(message),
            Event::Closed(ep) => bail!("{} hung up", self.name(ep)),
            Event::Failed(ep, why) => bail!("the endpoint to {} failed: {why}", self.name(ep)),
            _ => Ok(()),
        }
    }

    /// Sends what `ep` is owed, as far as there is room.
    fn send(&mut self, tx: &mut impl Tx, ep: Ep) -> Result<()> {
        match self.try_send(tx, ep) {
            Ok(()) | Err(Error::WouldBlock) => Ok(()),
            Err(why) => bail!("cannot send to {}: {why}", self.name(ep)),
        }
    }

    fn try_send(&mut self, tx: &mut impl Tx, ep: Ep) -> Result<(), Error> {
        let peer = self.peers.entry(ep).or_default();
        if !peer.is_greeted {
            tx.am_short(ep, GREETING, &(self.number as u64).to_le_bytes())?;
            peer.is_greeted = true;
        }
        while let Some(rank) = peer.rank.filter(|_| peer.sent < self.quota) {
            self.buffer.resize(self.part.spec.size(), 0);
            self.pattern.fill(operation(self.number, rank, peer.sent), &mut self.buffer);
            tx.am_short(ep, DATA, &self.buffer)?;
            peer.sent += 1;
        }
        Ok(())
    }

    fn hear_greeting(&mut self, Message { ep, payload, .. }: Message<'_>) -> Result<()> {
        let number =
            payload.to_vec().try_into().map(u64::from_le_bytes).ok().context("a greeting is malformed")?;
        let rank = number as usize;
        let called = *self.peers.entry(ep).or_default().rank.get_or_insert(rank);
        ensure!(called == rank, "rank {rank} greets on the endpoint to rank {called}");
        ensure!(rank < self.part.graph.ranks && self.heard.insert(rank), "rank {rank} greets out of turn");
        Ok(())
    }

    fn check(&mut self, Message { ep, payload, .. }: Message<'_>) -> Result<()> {
        let Some(Traffic { rank: Some(rank), received, .. }) = self.peers.get_mut(&ep) else {
            bail!("a message came before the greeting");
        };
        let (len, size) = (payload.len(), self.part.spec.size());
        ensure!(len == size, "message {received} of rank {rank} has {len} bytes, not {size}");
        self.buffer.resize(size, 0);
        payload.copy_to(&mut self.buffer);
        (self.pattern.check(operation(*rank, self.number, *received), &self.buffer))
            .with_context(|| format!("message {received} of rank {rank}"))?;
        *received += 1;
        // A peer that is ahead in this step is left out of the count when this rank begins it.
        self.awaited -= usize::from(*received == self.quota);
        Ok(())
    }

    fn name(&self, ep: Ep) -> String {
        self.peers.get(&ep).and_then(|peer| peer.rank).map_or_else(|| "a caller".to_owned(), super::name)
    }
}

/// Gives each direction of each pair its own bytes. Those from rank 0 to rank 1 are operations 0, 1, 2 and so on.
fn operation(from: usize, to: usize, count: u64) -> u64 {
    count ^ ((from as u64) << 48) ^ (((to ^ 1) as u64) << 32)
}
