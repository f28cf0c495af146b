//! After the greeting, each side sends the ring that it will write. Once it has met the peer by the card in
//! the other ring, it sends its doorbell. So either both sides connect, or neither does.

use uct_core::{Ep, Error, Result};

use super::Line;
use super::doorbell::Doorbell;
use super::estate::Lent;
use super::outbox::{Outbox, Outlet};
use crate::backend::Backend;
use crate::ring::{Budget, Consumer, FIRST_PAGE, Introduction, MAX_SIZE, Producer};
use crate::shm::{Mapping, SharedFile};

#[derive(Debug)]
pub(super) struct Handshake<B: Backend> {
    pub(super) ep: Ep,
    pub(super) peer_process: u64,
    pub(super) line: Line,
    /// Each is present once its file has been sent or received.
    producer: Option<Producer>,
    sent_doorbell: bool,
    consumer: Option<(Consumer, usize, B::Peer)>,
    doorbell: Option<Doorbell>,
    pub(super) peer_gone: bool,
}

impl<B: Backend> Handshake<B> {
    pub(super) fn new(ep: Ep, peer_process: u64, line: Line) -> Self {
        let (producer, consumer, doorbell) = (None, None, None);
        Self { ep, peer_process, line, producer, sent_doorbell: false, consumer, doorbell, peer_gone: false }
    }

    /// Whether a send was refused. No fd says when to try again.
    pub(super) fn must_retry(&self) -> bool {
        self.producer.is_none() || (self.consumer.is_some() && !self.sent_doorbell)
    }

    /// Takes every step that can be taken now, and returns whether that was the last.
    pub(super) fn advance(&mut self, our_doorbell: &SharedFile, outbox: &mut Outbox<B>) -> Result<bool> {
        let unless_refused = |error| if error == Error::WouldBlock { Ok(()) } else { Err(error) };
        let heard = self.line.listen();
        // The ring goes first, so that a peer that cannot be met finds its own reason.
        if self.producer.is_none() && heard.is_ok() {
            self.send_ring(outbox).or_else(unless_refused)?;
        }
        self.receive(&mut outbox.backend)?;
        self.peer_gone |= !heard?;
        if self.producer.is_some() && self.must_retry() {
            self.line.send_file(our_doorbell).map(|()| self.sent_doorbell = true).or_else(unless_refused)?;
        }
        match self.sent_doorbell && self.doorbell.is_some() {
            false if self.peer_gone => Err(Error::PeerDied),
            done => Ok(done),
        }
    }

    fn receive(&mut self, backend: &mut B) -> Result<()> {
        if self.consumer.is_none()
            && let Some(file) = self.line.take_file().transpose()?
        {
            if file.len() > 2 * MAX_SIZE {
                return Err(Error::Protocol("its ring is too large"));
            }
            let (consumer, Introduction { bell, card }) = Consumer::new(Mapping::new(&file, FIRST_PAGE)?)?;
            self.consumer = Some((consumer, bell, backend.meet(&self.line, card)?));
        }
        if self.doorbell.is_none()
            && let Some(file) = self.line.take_file().transpose()?
        {
            self.doorbell = Some(Doorbell::open(&file)?);
        }
        Ok(())
    }

    /// A refused ring is made anew, so that a waiting handshake holds no fd for it.
    fn send_ring(&mut self, Outbox { budget, backend, .. }: &mut Outbox<B>) -> Result<()> {
        let file = SharedFile::create("uct-ring", budget.file_len(), FIRST_PAGE)?;
        file.seal(true)?;
        let introduction = Introduction { bell: self.ep.index(), card: backend.card() };
        let producer = Producer::new(Mapping::new(&file, FIRST_PAGE)?, introduction, budget);
        if let Err(error) = self.line.send_file(&file) {
            producer.retire(budget);
            return Err(error);
        }
        self.producer = Some(producer);
        Ok(())
    }

    /// Both ends of the connection, if the handshake was completed.
    pub(super) fn finish(self, budget: &mut Budget) -> Option<(Outlet<B>, Consumer)> {
        match (self.producer?, self.consumer, self.doorbell) {
            (ring, Some((consumer, bell, peer)), Some(doorbell)) if self.sent_doorbell => Some((
                Outlet { ring, line: self.line, doorbell, bell, lent: Lent::default(), peer },
                consumer,
            )),
            (ring, ..) => {
                ring.retire(budget);
                None
            }
        }
    }
}
