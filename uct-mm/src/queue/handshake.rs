//! After the greeting, each side sends the ring that it will write. Once it has met the peer by the cards in
//! the other ring, it notes which back ends work and sends its doorbell. So either both sides connect, or neither does.

use uct_core::{Ep, Error, Result};

use super::ControlSocket;
use super::doorbell::Doorbell;
use super::link::{Outbound, ShmLink};
use super::retained::Lent;
use crate::backend::{Peer, Slot};
use crate::ring::{Budget, Consumer, FIRST_PAGE, Introduction, MAX_SIZE, Producer};
use crate::shm::{Mapping, SharedFile};

#[derive(Debug)]
pub(super) struct Handshake {
    pub(super) ep: Ep,
    transport: Slot,
    pub(super) socket: ControlSocket,
    /// Each is present once its file has been sent or received.
    producer: Option<Producer>,
    sent_doorbell: bool,
    met: Option<Met>,
    doorbell: Option<Doorbell>,
    pub(super) peer_gone: bool,
}

/// What has come of the peer's ring.
#[derive(Debug)]
struct Met {
    consumer: Consumer,
    bell: usize,
    we_reach: u64,
    their_words: Option<Mapping>,
}

impl Handshake {
    pub(super) fn new(ep: Ep, transport: Slot, socket: ControlSocket) -> Self {
        Self {
            ep,
            transport,
            socket,
            producer: None,
            sent_doorbell: false,
            met: None,
            doorbell: None,
            peer_gone: false,
        }
    }

    /// Whether a send was refused. No fd says when to try again.
    pub(super) fn must_retry(&self) -> bool {
        self.producer.is_none() || (self.met.is_some() && !self.sent_doorbell)
    }

    /// Takes every step that can be taken now, and returns whether that was the last.
    pub(super) fn advance(&mut self, our_doorbell: &SharedFile, link: &mut ShmLink) -> Result<bool> {
        let unless_refused = |error| if error == Error::WouldBlock { Ok(()) } else { Err(error) };
        let heard = self.socket.listen();
        // The ring goes first, so that a peer that cannot be met finds its own reason.
        if self.producer.is_none() && heard.is_ok() {
            self.send_ring(link).or_else(unless_refused)?;
        }
        match self.receive(link) {
            // A peer that has refused may since have ended, and taken with it what its cards name.
            Err(Error::PeerDied) => {
                return heard.and_then(|_| self.socket.listen()).and(Err(Error::PeerDied));
            }
            received => received?,
        }
        self.peer_gone |= !heard?;
        if let (Some(producer), Some(met), false) = (&self.producer, &self.met, self.sent_doorbell) {
            producer.note_reach(met.we_reach);
            self.socket
                .send_file(our_doorbell)
                .map(|()| self.sent_doorbell = true)
                .or_else(unless_refused)?;
        }
        match self.sent_doorbell && self.doorbell.is_some() {
            false if self.peer_gone => Err(Error::PeerDied),
            done => Ok(done),
        }
    }

    fn receive(&mut self, link: &mut ShmLink) -> Result<()> {
        if self.met.is_none()
            && let Some(file) = self.socket.take_file().transpose()?
        {
            self.met = Some(self.meet(&file, link)?);
        }
        if self.doorbell.is_none()
            && let Some(file) = self.socket.take_file().transpose()?
        {
            self.doorbell = Some(Doorbell::open(&file)?);
        }
        Ok(())
    }

    /// Only the back end of the endpoint's own transport has to work.
    fn meet(&mut self, ring: &SharedFile, link: &mut ShmLink) -> Result<Met> {
        if ring.len() > 2 * MAX_SIZE {
            return Err(Error::Protocol("its ring is too large"));
        }
        let (consumer, Introduction { bell, cards }) = Consumer::new(Mapping::new(ring, FIRST_PAGE)?)?;
        let mut we_reach = 0;
        for ((slot, backend), card) in Slot::ALL.into_iter().zip(&mut link.backends).zip(cards) {
            let peer = Peer { ep: self.ep, socket: &mut self.socket, is_ours: slot == self.transport };
            let lacking = Err(Error::Protocol("its ring lacks the transport that was agreed on"));
            match backend.as_mut().zip(card).map_or(lacking, |(backend, card)| backend.meet(peer, card)) {
                Ok(()) => we_reach |= slot.bit(),
                Err(error) if slot == self.transport => return Err(error),
                Err(_) => {}
            }
        }
        let their_words =
            (we_reach & Slot::Cma.bit() != 0).then(|| Mapping::new(ring, FIRST_PAGE)).transpose()?;
        Ok(Met { consumer, bell, we_reach, their_words })
    }

    /// A refused ring is made anew, so that a waiting handshake holds no fd for it.
    fn send_ring(&mut self, ShmLink { budget, backends, .. }: &mut ShmLink) -> Result<()> {
        let file = SharedFile::create("uct-ring", budget.file_len(), FIRST_PAGE)?;
        file.seal(true)?;
        let cards = backends.each_ref().map(|backend| backend.as_ref().map(|backend| backend.card()));
        let producer = Producer::new(
            Mapping::new(&file, FIRST_PAGE)?,
            Introduction { bell: self.ep.index(), cards },
            budget,
        );
        if let Err(error) = self.socket.send_file(&file) {
            producer.retire(budget);
            return Err(error);
        }
        self.producer = Some(producer);
        Ok(())
    }

    /// Both ends of the connection, if the handshake was completed.
    pub(super) fn finish(self, budget: &mut Budget) -> Option<(Outbound, Consumer)> {
        match (self.producer?, self.met, self.doorbell) {
            (ring, Some(Met { consumer, bell, we_reach, their_words }), Some(doorbell))
                if self.sent_doorbell =>
            {
                let (socket, transport, it_reaches) = (self.socket, self.transport, consumer.reach());
                let their_words = their_words.filter(|_| it_reaches & Slot::Cma.bit() != 0);
                let lent = Lent::default();
                Some((
                    Outbound {
                        ring,
                        socket,
                        doorbell,
                        bell,
                        lent,
                        transport,
                        we_reach,
                        it_reaches,
                        their_words,
                    },
                    consumer,
                ))
            }
            (ring, ..) => {
                ring.retire(budget);
                None
            }
        }
    }
}

#[cfg(all(test, feature = "posix"))]
mod tests {
    use std::os::unix::net::UnixStream;
    use std::sync::Arc;

    use ucs::os::PrivateFd;
    use uct_core::transport::{Block, Grant, Reach};
    use uct_core::{Iface, Settings, Transport};

    use super::*;
    use crate::backend::{Backend, Card};
    use crate::shm::SpareMappings;

    /// Finds what every back end finds of a peer that has ended.
    #[derive(Debug)]
    struct FindsNobody;

    impl Backend for FindsNobody {
        fn meet(&mut self, _: Peer<'_>, _: Card) -> Result<()> {
            Err(Error::PeerDied)
        }

        fn grant(&mut self, _: Peer<'_>, _: &Arc<Block>) -> Result<Option<Grant>> {
            Ok(None)
        }

        fn attach(&mut self, _: Peer<'_>, _: Grant, _: usize, _: bool) -> Result<Reach> {
            Err(Error::PeerDied)
        }
    }

    #[test]
    fn a_refusal_is_reported_although_the_peer_has_ended_since() {
        let mut iface = crate::Posix::open(None, &Settings::default()).unwrap();
        let address = iface.address().to_vec();
        let (ep, doorbell) = (iface.connect(&address).unwrap(), Arc::new(Doorbell::create().unwrap().1));
        let mut link =
            ShmLink::new(Budget::new(1 << 20, 1 << 20), SpareMappings::new(doorbell.clone()).unwrap());
        link.backends[Slot::Posix as usize] = Some(Box::new(FindsNobody));
        let [mut ours, mut theirs] = <[_; 2]>::from(UnixStream::pair().unwrap()).map(|socket| {
            socket.set_nonblocking(true).unwrap();
            let socket = PrivateFd::open(|| Ok::<_, ()>(socket.into())).unwrap();
            Handshake::new(ep, Slot::Posix, ControlSocket::new(socket.into()))
        });
        assert_eq!(theirs.advance(&doorbell, &mut link), Ok(false));
        theirs.socket.refuse(Error::Unreachable("it is of another user"));
        drop(theirs);
        let error = ours.advance(&doorbell, &mut link).unwrap_err();
        assert!(error.to_string().contains("namespaces or permissions"), "{error}");
    }
}
