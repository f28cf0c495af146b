//! An endpoint, and the ways to wait on it.

use std::time::Duration;

use anyhow::{Result, bail};
use uct::{AnyIface, Ep, Error, Iface, Local, Posted, Refused, Status, Tx};

use super::inbox::{Inbox, SIGNAL, explain};
use super::mode::{General, Mode};
use crate::control::{Control, PeerGone};

/// A side that spins looks at the control connection this seldom.
const SPINS: u32 = 1 << 18;
const LONGEST_SLEEP: Duration = Duration::from_millis(200);

/// What a side does when `progress` finds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Idle {
    Spin,
    Yield,
    Sleep,
}

pub(super) struct Link<'a> {
    pub(super) iface: AnyIface,
    pub(super) ep: Ep,
    pub(super) inbox: Inbox<'a>,
    control: Option<&'a Control>,
    idle: Idle,
    spins_left: u32,
}

impl<'a> Link<'a> {
    pub(super) fn new(
        iface: AnyIface,
        ep: Ep,
        inbox: Inbox<'a>,
        control: Option<&'a Control>,
        idle: Idle,
    ) -> Self {
        Self { iface, ep, inbox, control, idle, spins_left: 0 }
    }

    /// Progresses once, and returns whether there was work.
    #[inline(always)]
    pub(super) fn poll<M: Mode>(&mut self) -> Result<bool> {
        let inbox = &mut self.inbox;
        let work = self.iface.progress(
            #[inline(always)]
            |_, event| inbox.handle::<M>(event),
        );
        if inbox.fault.is_some() {
            return inbox.fault.take().map_or(Ok(true), Err);
        }
        Ok(work > 0)
    }

    /// Progresses until `done`.
    #[inline(always)]
    pub(super) fn until<M: Mode>(&mut self, done: impl Fn(&Inbox<'_>) -> bool) -> Result<()> {
        while !done(&self.inbox) {
            if !self.poll::<M>()? {
                self.pause()?;
            }
        }
        Ok(())
    }

    /// One turn of a wait, for where its speed matters less than the size of the loop around it.
    #[inline(never)]
    pub(super) fn step<M: Mode>(&mut self) -> Result<()> {
        if self.poll::<M>()? { Ok(()) } else { self.pause() }
    }

    /// Repeats `call` until there is room for it.
    #[inline(always)]
    pub(super) fn retry<M: Mode, R>(
        &mut self,
        mut call: impl FnMut(&mut Self) -> Result<R, Error>,
    ) -> Result<R> {
        loop {
            match call(self) {
                Ok(value) => return Ok(value),
                Err(Error::WouldBlock) => self.blocked::<M>()?,
                Err(error) => return Err(explain(error)),
            }
        }
    }

    #[cold]
    fn blocked<M: Mode>(&mut self) -> Result<()> {
        self.step::<M>()
    }

    /// Makes a zcopy call on spare memory, once there is some.
    #[inline(always)]
    pub(super) fn post<M: Mode>(
        &mut self,
        mut call: impl FnMut(&mut AnyIface, Local) -> Result<Posted, Refused>,
    ) -> Result<()> {
        self.retry::<M, _>(|Self { iface, inbox, .. }| {
            match call(iface, inbox.spare.pop().ok_or(Error::WouldBlock)?) {
                Ok(Posted::Done(local)) => inbox.spare.push(local),
                Ok(Posted::Pending) => inbox.pending += 1,
                Err(Refused { error, local }) => {
                    inbox.spare.push(local);
                    return Err(error);
                }
            }
            Ok(())
        })
    }

    /// Waits until fewer than `limit` operations are pending.
    #[inline(always)]
    pub(super) fn throttle(&mut self, limit: usize) -> Result<()> {
        while self.inbox.pending >= limit {
            self.step::<General>()?;
        }
        Ok(())
    }

    pub(super) fn drain(&mut self) -> Result<()> {
        self.throttle(1)
    }

    /// Waits until all that was sent has reached the other side.
    pub(super) fn flush(&mut self) -> Result<()> {
        let status = self.retry::<General, _>(|link| link.iface.flush(link.ep, 0))?;
        self.inbox.pending += usize::from(status == Status::Pending);
        self.drain()
    }

    #[inline(never)]
    pub(super) fn signal(&mut self, number: u64) -> Result<()> {
        self.retry::<General, _>(|link| link.iface.am_short(link.ep, SIGNAL, &number.to_le_bytes()))
    }

    pub(super) fn await_signal(&mut self) -> Result<u64> {
        while self.inbox.signals == 0 {
            self.step::<General>()?;
        }
        self.inbox.signals -= 1;
        Ok(self.inbox.signal)
    }

    /// Waits asleep, which leaves a shared core to the other side.
    pub(super) fn sleep_until_signal(&mut self) -> Result<u64> {
        let usual = std::mem::replace(&mut self.idle, Idle::Sleep);
        self.spins_left = 0;
        let signal = self.await_signal();
        self.idle = usual;
        signal
    }

    #[inline(always)]
    pub(super) fn pause(&mut self) -> Result<()> {
        if self.spins_left == 0 {
            return self.rest();
        }
        self.spins_left -= 1;
        std::hint::spin_loop();
        Ok(())
    }

    #[cold]
    fn rest(&mut self) -> Result<()> {
        let look_up = match self.idle {
            Idle::Spin => {
                self.spins_left = SPINS;
                true
            }
            Idle::Yield => {
                std::thread::yield_now();
                true
            }
            Idle::Sleep => !self.iface.wait(Some(LONGEST_SLEEP))?,
        };
        if look_up && self.control.is_some_and(Control::has_given_up) {
            bail!(PeerGone::HungUp);
        }
        Ok(())
    }
}
