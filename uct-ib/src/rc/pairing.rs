//! Brings an endpoint's queue pair up, and down and up again around a suspension.
//!
//! Each side sends its address, and says that it is ready once it has connected to the other's. Then each sends a
//! packet, and the round is up once both have said that theirs was acknowledged. To suspend, each lets its work
//! complete and says how many sends that made; with all of those received, the queue pair can go, and the next
//! round begins.

use std::collections::HashMap;

use uct_core::{Error, Result};

use super::credits::{MAX_CREDITS, MIN_CREDITS};
use super::link::RcLink;
use super::receive::Device;
use super::send_queue::{DEPTH, Work};
use super::side_channel::{Frame, Heard, Refusal, SideChannel};
use crate::verbs::{Patience, Qp, QpAddress};

/// Frames from one peer in one `progress`.
const MAX_FRAMES: usize = 256;
/// Above what a peer can have granted at once, unless `UCT_MAX_IMPORTS` is raised sixteenfold.
const MAX_NEW_KEYS: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Unconnected,
    /// We have said that we are ready.
    Connected,
    Probing,
    /// We have said that our packet was acknowledged, so the peer may be sending.
    Reached,
    Up,
    Draining,
    Quiet,
}

#[derive(Debug)]
pub(super) struct Pairing {
    pub(super) side: SideChannel,
    patience: Patience,
    phase: Phase,
    round: u64,
    their_round: u64,
    their_address: Option<(u64, QpAddress)>,
    /// With the credits that they give.
    they_are_ready: Option<(u64, usize)>,
    they_have_reached: Option<u64>,
    refusal: Option<Refusal>,
    they_stop: bool,
    their_sends: Option<u64>,
    stale_keys: bool,
    pub(super) goodbye: Option<u64>,
}

impl Pairing {
    pub(super) fn new(side: SideChannel, patience: Patience) -> Self {
        Self {
            side,
            patience,
            phase: Phase::Unconnected,
            round: 0,
            their_round: 0,
            their_address: None,
            they_are_ready: None,
            they_have_reached: None,
            refusal: None,
            they_stop: false,
            their_sends: None,
            stale_keys: false,
            goodbye: None,
        }
    }

    pub(super) fn is_up(&self) -> bool {
        self.phase == Phase::Up
    }

    pub(super) fn has_been_up(&self) -> bool {
        matches!(self.phase, Phase::Up | Phase::Draining | Phase::Quiet)
    }

    pub(super) fn is_probing(&self) -> bool {
        self.phase == Phase::Probing
    }

    /// Whether completions, and not only frames, can move it on.
    pub(super) fn awaits_completions(&self) -> bool {
        matches!(self.phase, Phase::Probing | Phase::Draining | Phase::Quiet)
    }

    /// Reads what has come, and returns whether the peer is still there.
    pub(super) fn listen(&mut self, new_keys: &mut HashMap<[u64; 2], u32>) -> Result<bool> {
        for _ in 0..MAX_FRAMES {
            match self.side.hear()? {
                Heard::Nothing => break,
                Heard::HungUp => return Ok(false),
                Heard::Frame(Frame::Address { round, address }) => {
                    self.their_address = Some((round, QpAddress::from_bytes(&address)?));
                    self.their_round = round;
                }
                Heard::Frame(Frame::Ready { round, credits }) => {
                    if !(MIN_CREDITS as u64..=MAX_CREDITS as u64).contains(&credits) {
                        return Err(Error::Protocol("it gave too few or too many credits"));
                    }
                    self.they_are_ready = Some((round, credits as usize));
                }
                Heard::Frame(Frame::Reached { round }) => self.they_have_reached = Some(round),
                Heard::Frame(Frame::Skip { round }) => self.their_round = round,
                Heard::Frame(Frame::Stop) => self.they_stop = true,
                Heard::Frame(Frame::Quiet { sends }) => {
                    // The peer sends every key anew after this.
                    self.their_sends = Some(sends);
                    self.stale_keys = true;
                }
                Heard::Frame(Frame::Key { grant, key }) => {
                    if std::mem::take(&mut self.stale_keys) {
                        new_keys.clear();
                    }
                    if new_keys.len() == MAX_NEW_KEYS {
                        return Err(Error::Protocol("it renewed more keys than it can have granted"));
                    }
                    new_keys.insert(grant, key);
                }
                Heard::Frame(Frame::Goodbye { sends }) => self.goodbye = Some(sends),
                Heard::Frame(Frame::Refusal(why)) => self.refusal = Some(why),
            }
        }
        Ok(true)
    }

    /// Takes every step that it can. Without a `device`, this side is suspending. `received` counts the
    /// peer's sends.
    pub(super) fn advance(
        &mut self,
        link: &mut RcLink,
        index: usize,
        device: Option<&Device>,
        received: u64,
    ) -> Result<()> {
        loop {
            let was = (self.phase, self.round);
            match self.phase {
                Phase::Unconnected | Phase::Connected if self.their_round > self.round => {
                    self.begin_round(self.their_round, link, index);
                }
                Phase::Unconnected => self.connect(link, index, device)?,
                Phase::Connected => {
                    if let Some((_, credits)) = self.they_are_ready.filter(|&(round, _)| round == self.round)
                    {
                        link.outbound[index].take_credits(credits);
                        link.push(index, Work::probe(None));
                        self.phase = Phase::Probing;
                    }
                }
                Phase::Probing if link.drain(index) => {
                    self.side.say(Frame::Reached { round: self.round });
                    self.phase = Phase::Reached;
                }
                Phase::Reached if self.they_have_reached == Some(self.round) => {
                    (self.phase, link.outbound[index].is_up) = (Phase::Up, true);
                    link.owe_credits(index, 0);
                }
                Phase::Up if device.is_none() || self.they_stop => {
                    self.side.say(Frame::Stop);
                    (self.phase, link.outbound[index].is_up) = (Phase::Draining, false);
                }
                Phase::Draining if link.drain(index) => {
                    self.side.say(Frame::Quiet { sends: link.outbound[index].sends });
                    self.phase = Phase::Quiet;
                }
                Phase::Quiet if self.their_sends == Some(received) => {
                    (self.they_stop, self.their_sends) = (false, None);
                    self.begin_round(self.round.saturating_add(1), link, index);
                }
                _ => {}
            }
            if (self.phase, self.round) == was {
                // It comes last, since this side can often say better why the two cannot talk.
                return self.refusal.map_or(Ok(()), |why| Err(why.error()));
            }
        }
    }

    fn begin_round(&mut self, round: u64, link: &mut RcLink, index: usize) {
        link.disconnect(index);
        (self.phase, self.round) = (Phase::Unconnected, round);
    }

    fn connect(&mut self, link: &mut RcLink, index: usize, device: Option<&Device>) -> Result<()> {
        let outbound = &mut link.outbound[index];
        let qp = match (&mut outbound.queue.qp, device) {
            (None, None) => return Ok(()),
            (Some(_), None) => {
                self.begin_round(self.round.saturating_add(1), link, index);
                self.side.say(Frame::Skip { round: self.round });
                return Ok(());
            }
            (Some(qp), Some(_)) => qp,
            (none, Some(device)) => {
                let qp =
                    none.insert(link.domain.make_queue(|| Qp::new(&device.cq, Some(&device.srq), DEPTH))?);
                self.side.say(Frame::Address { round: self.round, address: qp.address().to_bytes() });
                qp
            }
        };
        if let Some((_, address)) = self.their_address.as_ref().filter(|(round, _)| *round == self.round) {
            qp.connect(address, self.patience)?;
            link.renew_grants(index, |grant, key| self.side.say(Frame::Key { grant, key }))?;
            self.side
                .say(Frame::Ready { round: self.round, credits: link.outbound[index].their_credits as u64 });
            self.phase = Phase::Connected;
        }
        Ok(())
    }
}
