//! The state that a worker shares with its handlers.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use ucs::os::Process;

use super::flushes::Flushes;
use super::handshake::Handshake;
use super::lanes::{Lane, Lanes, Seated, Wire, with_type};
use super::open::Opened;
use super::pace::Pace;
use super::routes::{Route, Routes};
use super::{Choice, Reason};
use crate::{Attributes, Domain, Ep, Error, Iface, Result};

/// Work for the next `progress`. Each gives at most one event, so a handler's panic loses no other.
pub(super) enum Chore {
    Writable(Ep),
    Dial(Ep),
    ShakeHands(Wire),
}

pub(super) struct Hub {
    pub(super) lanes: Lanes,
    pub(super) routes: Routes,
    pub(super) pace: Pace,
    pub(super) flushes: Flushes,
    /// By the endpoint of the wire, which is unique among all lanes.
    pub(super) handshakes: HashMap<Ep, Handshake>,
    pub(super) chores: VecDeque<Chore>,
    pub(super) id: u64,
    pub(super) process: Process,
    pub(super) opened: Vec<Opened>,
    pub(super) left_out: Vec<(Lane, Arc<str>)>,
    pub(super) attributes: Attributes,
    pub(super) domain: Arc<dyn Domain>,
}

impl Hub {
    pub(super) fn check_process(&self) -> Result<()> {
        if self.process.is_current() { Ok(()) } else { Err(Error::Forked) }
    }

    /// The endpoint that a user's call names.
    pub(super) fn route(&mut self, ep: Ep) -> Result<&mut Route> {
        self.check_process()?;
        self.routes.get_mut(ep).ok_or(Error::StaleEp)
    }

    pub(super) fn is_connected(&self, ep: Ep) -> Result<bool> {
        self.check_process()?;
        let route = self.routes.get(ep).ok_or(Error::StaleEp)?;
        let Some(Wire { lane, ep }) = self.routes.wire(ep) else {
            return if route.is_closing { Err(Error::Closed) } else { Ok(false) };
        };
        with_type!(lane, T => T::seated(&self.lanes).ok_or(Error::StaleEp)?.is_connected(ep), Err(Error::StaleEp))
    }

    /// Why nothing can be sent on `ep`, which has no wire.
    #[cold]
    pub(super) fn refusal(&mut self, ep: Ep) -> Error {
        match self.route(ep) {
            Ok(route) if route.is_closing => Error::Closed,
            Ok(route) => {
                route.is_blocked = true;
                Error::WouldBlock
            }
            Err(error) => error,
        }
    }

    /// The same, for a key that was imported on it.
    #[cold]
    pub(super) fn key_refusal(&mut self, _: Ep) -> Error {
        self.check_process().err().unwrap_or(Error::StaleRkey)
    }

    pub(super) fn put_off(&mut self, chore: Chore) {
        self.chores.push_back(chore);
        self.pace.sweep_next_time();
    }

    /// Forgets `ep`, and wakes what waited for it.
    pub(super) fn end(&mut self, ep: Ep) {
        let Some(route) = self.routes.remove(ep) else { return };
        let spares = route.spares.into_iter().map(Chore::ShakeHands);
        spares.chain(route.successor.map(Chore::Dial)).for_each(|chore| self.put_off(chore));
    }

    pub(super) fn opened(&self, lane: Lane) -> Option<&Opened> {
        self.opened.iter().find(|it| it.lane == lane)
    }

    #[inline]
    pub(super) fn attributes_of(&self, ep: Ep) -> &Attributes {
        let opened = self.routes.wire(ep).and_then(|wire| self.opened(wire.lane));
        opened.map_or(&self.attributes, |it| &it.attributes)
    }

    pub(super) fn choice(&self, ep: Ep) -> Result<Choice> {
        self.check_process()?;
        let route = self.routes.get(ep).ok_or(Error::StaleEp)?;
        let chosen = self.routes.wire(ep).map(|wire| wire.lane);
        let reason = |lane| {
            if let Some((_, why)) = self.left_out.iter().find(|it| it.0 == lane) {
                Some(Reason::NotOpen(why.clone()))
            } else if lane == Lane::Loopback && route.peer != self.id {
                Some(Reason::OnlyItself)
            } else {
                let noted = route.passed_over.iter().find(|it| it.0 == lane);
                noted.map(|(_, why)| why.clone()).or(chosen.map(|_| Reason::PeerChose))
            }
        };
        let others = Lane::ALL.into_iter().filter(|&lane| Some(lane) != chosen);
        Ok(Choice {
            attributes: chosen.and_then(|lane| self.opened(lane)).map(|it| it.attributes.clone()),
            passed_over: others.filter_map(|lane| Some((lane.name(), reason(lane)?))).collect(),
        })
    }
}
