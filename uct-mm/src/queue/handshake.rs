//! After the greeting, each side sends the ring that it will write, and its doorbell.

use uct_core::{Ep, Error, Result};

use super::Line;
use super::doorbell::Doorbell;
use super::outbox::Outlet;
use crate::ring::{Budget, Consumer, FIRST_PAGE, MAX_SIZE, Producer};
use crate::shm::{Mapping, SharedFile};

#[derive(Debug)]
pub(super) struct Handshake {
    pub(super) ep: Ep,
    pub(super) peer_process: u64,
    pub(super) line: Line,
    /// Each is present once its file has been sent or received.
    producer: Option<Producer>,
    sent_doorbell: bool,
    consumer: Option<(Consumer, usize)>,
    doorbell: Option<Doorbell>,
    pub(super) peer_gone: bool,
}

impl Handshake {
    pub(super) fn new(ep: Ep, peer_process: u64, line: Line) -> Self {
        let (producer, consumer, doorbell) = (None, None, None);
        Self { ep, peer_process, line, producer, sent_doorbell: false, consumer, doorbell, peer_gone: false }
    }

    /// Whether a send was refused. No fd says when to try again.
    pub(super) fn must_retry(&self) -> bool {
        !self.sent_doorbell
    }

    /// Takes every step that can be taken now, and returns whether that was the last.
    pub(super) fn advance(&mut self, our_doorbell: &SharedFile, budget: &mut Budget) -> Result<bool> {
        self.peer_gone |= !self.line.listen()?;
        self.receive()?;
        match self.send(our_doorbell, budget) {
            Ok(()) if self.doorbell.is_some() => Ok(true),
            Ok(()) | Err(Error::WouldBlock) if self.peer_gone => Err(Error::PeerDied),
            Ok(()) | Err(Error::WouldBlock) => Ok(false),
            Err(error) => Err(error),
        }
    }

    fn receive(&mut self) -> Result<()> {
        if self.consumer.is_none()
            && let Some(file) = self.line.take_file().transpose()?
        {
            if file.len() > 2 * MAX_SIZE {
                return Err(Error::Protocol("its ring is too large"));
            }
            self.consumer = Some(Consumer::new(Mapping::new(&file, FIRST_PAGE)?)?);
        }
        if self.doorbell.is_none()
            && let Some(file) = self.line.take_file().transpose()?
        {
            self.doorbell = Some(Doorbell::open(&file)?);
        }
        Ok(())
    }

    fn send(&mut self, our_doorbell: &SharedFile, budget: &mut Budget) -> Result<()> {
        if self.producer.is_none() {
            // A refused ring is made anew, so that a waiting handshake holds no fd for it.
            let file = SharedFile::create("uct-ring", budget.file_len(), FIRST_PAGE)?;
            file.seal(true)?;
            let producer = Producer::new(Mapping::new(&file, FIRST_PAGE)?, self.ep.index(), budget);
            if let Err(error) = self.line.send_file(&file) {
                producer.retire(budget);
                return Err(error);
            }
            self.producer = Some(producer);
        }
        if !self.sent_doorbell {
            self.line.send_file(our_doorbell)?;
            self.sent_doorbell = true;
        }
        Ok(())
    }

    /// Both ends of the connection, if the handshake was completed.
    pub(super) fn finish(self, budget: &mut Budget) -> Option<(Outlet, Consumer)> {
        match (self.producer?, self.consumer, self.doorbell) {
            (ring, Some((consumer, bell)), Some(doorbell)) if self.sent_doorbell => {
                Some((Outlet { ring, line: self.line, doorbell, bell }, consumer))
            }
            (ring, ..) => {
                ring.retire(budget);
                None
            }
        }
    }
}
