//! One of the processes that exchange traffic. It sleeps on the ifaces' fds with no timeout, so a lost wake-up is a
//! hang.

mod barrage;
mod calls;
mod conversation;
mod desk;
mod peer;

use std::cell::RefCell;
use std::fs::File;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::{hint, io, mem, thread};

use anyhow::{Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Signal, set_parent_process_death_signal};
use uct::settings::{CMA_ANY_PTRACER, Entry, NET_DEVICES};
use uct::{Iface, SetupError, Tx};
use uct_tag::Tagged;

use self::calls::Calls;
use self::desk::Desk;
use self::peer::Peer;
use crate::Defect;
use crate::control::{Channel, Id, Order, Report, Survey};
use crate::usage::Usage;

pub(crate) const LOOPBACK: &str = "lo";

/// Why a conversation ended early.
#[derive(Debug)]
enum Failure {
    /// Right if the peer was killed.
    Call(uct::Error),
    /// Never right.
    Fault(String),
}

impl From<uct::Error> for Failure {
    fn from(error: uct::Error) -> Self {
        Self::Call(error)
    }
}

impl From<SetupError> for Failure {
    fn from(error: SetupError) -> Self {
        Self::Fault(error.to_string())
    }
}

struct Member<'a> {
    id: Id,
    defect: Option<Defect>,
    supervisor: &'a Channel,
    desk: Rc<RefCell<Desk>>,
    peers: Vec<Peer>,
}

/// Opens a plain iface and a tagged one. They keep to `devices`, and survive their peers.
pub(crate) fn open(transport: &str, devices: &str) -> Result<(uct::AnyIface, Tagged<uct::AnyIface>)> {
    let settings = NET_DEVICES.apply(uct_tag::settings::from_env()?, devices)?;
    let settings = settings.with(&CMA_ANY_PTRACER, true)?;
    let open = || uct::open_with(transport, None, &settings);
    Ok((open()?, Tagged::new(open()?, &settings)))
}

pub(crate) fn run() -> Result<()> {
    // A stopped member would not notice that its supervisor has gone.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let supervisor = Channel(io::stdin().as_fd().try_clone_to_owned()?);
    let Some(Order::Open { id, transport, devices, defect }) = supervisor.receive()? else {
        bail!("no order to open")
    };
    let fault = |error: anyhow::Error| supervisor.send(&Report::Fault(format!("{error:#}")));
    let (plain, tagged) = match open(&transport, &devices) {
        Ok(ifaces) => ifaces,
        Err(error) => return fault(error),
    };
    supervisor.send(&Report::Opened([plain.address().to_vec(), tagged.iface().address().to_vec()]))?;
    let desk = Rc::new(RefCell::new(Desk::new(plain, tagged)));
    let mut member = Member { id, defect, supervisor: &supervisor, desk, peers: Vec::new() };
    let outcome = member.serve().or_else(fault);
    // To close now would make the peers report faults of their own, ahead of this one.
    while supervisor.receive::<Order>()?.is_some() {}
    outcome
}

impl Member<'_> {
    fn serve(&mut self) -> Result<()> {
        loop {
            self.desk.borrow_mut().progress();
            self.advance()?;
            if self.sleep()? {
                let Some(order) = self.supervisor.receive()? else { return Ok(()) };
                self.obey(order)?;
            }
        }
    }

    fn advance(&mut self) -> Result<()> {
        let mut index = 0;
        while let Some(peer) = self.peers.get_mut(index) {
            if peer.advance(self.supervisor)? {
                index += 1;
            } else {
                self.peers.swap_remove(index);
                self.misbehave()?;
            }
        }
        let needs = |ep| self.peers.iter().any(|peer| [peer.calls.plain, peer.calls.tagged].contains(&ep));
        self.desk.borrow_mut().sweep(needs);
        Ok(())
    }

    /// Returns whether an order waits.
    fn sleep(&self) -> Result<bool> {
        let desk = &mut *self.desk.borrow_mut();
        let is_idle = desk.plain.arm() && desk.tagged.arm();
        if !is_idle {
            // The work may be to wait for a peer, and there are fewer cores than members.
            thread::yield_now();
        }
        let mut fds = [self.supervisor.as_fd(), desk.plain.as_fd(), desk.tagged.as_fd()]
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        poll(&mut fds, (!is_idle).then_some(&Timespec::default()))?;
        Ok(!fds[0].revents().is_empty())
    }

    fn obey(&mut self, order: Order) -> Result<()> {
        match order {
            Order::Open { .. } => bail!("a second order to open"),
            Order::Connect(id, [plain, tagged]) => {
                let desk = &mut *self.desk.borrow_mut();
                let (plain, tagged) = (desk.plain.connect(&plain)?, desk.tagged.connect(&tagged)?);
                self.peers.push(Peer::new(id, Calls { desk: self.desk.clone(), plain, tagged }));
            }
            Order::Converse { seed, traffic } => {
                let lies = self.defect == Some(Defect::WrongByte);
                self.peers.iter_mut().for_each(|peer| peer.converse(self.id, seed, traffic, lies));
            }
            Order::Measure => {
                ensure!(
                    self.desk.borrow().outcomes.is_empty(),
                    "an operation completed that was not pending"
                );
                self.supervisor.send(&Report::Measured(Usage::of_this_process()?))?;
            }
            Order::Survey => self.supervisor.send(&Report::Surveyed(self.survey()))?,
        }
        Ok(())
    }

    fn survey(&self) -> Survey {
        let desk = &mut *self.desk.borrow_mut();
        let devices = self.peers.iter().flat_map(|Peer { calls, .. }| {
            [desk.plain.attributes_of(calls.plain), desk.tagged.iface().attributes_of(calls.tagged)]
        });
        Survey { devices: devices.map(|it| it.device.clone()).collect(), stall: mem::take(&mut desk.stall) }
    }

    /// Does what a library might do wrong at a peer's death.
    fn misbehave(&self) -> Result<()> {
        match self.defect {
            None | Some(Defect::WrongByte) => {}
            Some(Defect::Hang) => loop {
                thread::park();
            },
            Some(Defect::Hangup) => {
                self.peers.iter().for_each(|peer| _ = self.desk.borrow_mut().plain.close(peer.calls.plain));
            }
            Some(Defect::FdLeak) => mem::forget(File::open("/dev/null")?),
            Some(Defect::MappingLeak) => {
                mem::forget(uct::open("posix")?.domain().region(1, uct::Rights::Read)?);
            }
            Some(Defect::HeapLeak) => _ = hint::black_box(Box::leak(Box::new(0_u8))),
        }
        Ok(())
    }
}
