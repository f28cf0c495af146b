//! The half that connects, polls and sleeps.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use uct_core::transport::{
    Core, Driver, Handler, Host, Identity, Link, Signal, Switchboard, open_address, seal_address,
};
use uct_core::ucs::os::{PrivateFd, random_id};
use uct_core::{Ep, Error, Result, Settings};

use super::inlet::Inlet;
use super::link::{Outlet, PipeLink};
use super::os::{self, Alarm, Pipe};

pub(crate) struct PipeDriver {
    /// Gives each endpoint a socket, over which the two sides swap pipes. Its fd is the iface's.
    board: Switchboard,
    alarm: Alarm,
    /// Kept between polls, since the alarm is among them and would otherwise allocate.
    signals: Vec<Signal>,
    /// These two go by the index of the endpoint, which moves from the first to the second.
    meetings: BTreeMap<usize, Meeting>,
    inlets: BTreeMap<usize, Inlet>,
    address: Vec<u8>,
}

/// An endpoint that has offered its pipe, and waits for the peer's.
struct Meeting {
    outlet: Outlet,
    peer_process: u64,
}

impl PipeDriver {
    pub(super) fn new(settings: &Settings) -> Result<Self> {
        let name = random_id();
        let mut board = Switchboard::new(vec![os::listen(name)?], settings)?;
        let alarm = Alarm::new()?;
        board.watch(&alarm)?;
        let body = [&board.identity().to_bytes()[..], &name.to_le_bytes()].concat();
        let address = seal_address(PipeLink::NAME, &body);
        Ok(Self {
            board,
            alarm,
            signals: Vec::new(),
            meetings: BTreeMap::new(),
            inlets: BTreeMap::new(),
            address,
        })
    }

    fn meet_peers(&mut self, core: &mut Core<PipeLink>) -> usize {
        let mut signals = std::mem::take(&mut self.signals);
        let work = self.board.poll(core, &mut signals);
        for signal in signals.drain(..) {
            let (ep, step) = match signal {
                Signal::Opened { ep, socket, peer_process, .. } => {
                    (ep, self.offer_pipe(ep, socket, peer_process))
                }
                Signal::Readable(ep) => (ep, self.take_pipe(core, ep)),
                _ => continue,
            };
            if let Err(why) = step {
                // So the user hears of it even if it was the peer that called.
                core.claim(ep);
                core.end(ep, Err(why));
            }
        }
        self.signals = signals;
        work
    }

    fn offer_pipe(&mut self, ep: Ep, socket: Arc<PrivateFd>, peer_process: u64) -> Result<()> {
        let pipe = Pipe::new()?;
        pipe.offer(&socket)?;
        self.meetings.insert(ep.index(), Meeting { outlet: Outlet { pipe, socket }, peer_process });
        Ok(())
    }

    /// Only now is the endpoint established: it has all its fds, so no shortage can end it later.
    fn take_pipe(&mut self, core: &mut Core<PipeLink>, ep: Ep) -> Result<()> {
        let Some(Meeting { outlet, peer_process }) = self.meetings.remove(&ep.index()) else { return Ok(()) };
        // From here on the pipes tell all, a death included.
        self.board.mute(ep);
        let pipe = os::receive_pipe(&outlet.socket)?;
        self.alarm.watch(&outlet.pipe.write_end, ep)?;
        self.alarm.watch(&pipe, ep)?;
        self.inlets.insert(ep.index(), Inlet::new(ep, pipe, outlet.socket.clone()));
        core.establish(ep, peer_process, outlet);
        Ok(())
    }
}

impl Driver for PipeDriver {
    type Link = PipeLink;

    fn address(&self) -> &[u8] {
        &self.address
    }

    fn connect(&mut self, core: &mut Core<PipeLink>, address: &[u8]) -> Result<Ep> {
        let mut body = open_address(PipeLink::NAME, address)?;
        let peer = Identity::read(&mut body).map_err(Error::BadAddress)?;
        let name = body.u64().map_err(Error::BadAddress)?;
        self.board.connect(core, peer, vec![os::place(name)?.into()])
    }

    fn poll(&mut self, host: &mut Host<'_, PipeLink, impl Handler<PipeLink>>) -> usize {
        self.alarm.silence(|index| {
            if let Some(inlet) = self.inlets.get_mut(&index) {
                inlet.may_have_more = true;
            }
        });
        let met = if self.board.is_due() { self.meet_peers(host.core) } else { 0 };
        met + self.inlets.values_mut().map(|inlet| inlet.poll(host)).sum::<usize>()
    }

    fn resume(&mut self, ep: Ep) {
        if let Some(inlet) = self.inlets.get_mut(&ep.index()) {
            inlet.is_held = false;
        }
    }

    fn detach(&mut self, _: &mut PipeLink, ep: Ep, _: Option<Outlet>) {
        self.board.forget(ep);
        self.meetings.remove(&ep.index());
        if let Some(inlet) = self.inlets.remove(&ep.index()) {
            // Closing it would not be enough, as the peer has this end open too.
            self.alarm.unwatch(&inlet.pipe);
        }
    }

    fn arm(&mut self, _: &mut Core<PipeLink>) -> bool {
        self.board.arm(None);
        !self.inlets.values().any(Inlet::has_work)
    }
}

impl AsFd for PipeDriver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.board.as_fd()
    }
}
