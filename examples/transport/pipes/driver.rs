//! The half that sets endpoints up, polls and sleeps.

use std::collections::BTreeMap;
use std::sync::Arc;

use uct::transport::{Core, Driver, Host, Signal};
use uct::ucs::os::PrivateFd;
use uct::{Ep, Result};

use super::inbound::Inbound;
use super::link::{Outbound, PipeLink};
use super::os::{self, Alarm, Pipe};

pub(crate) struct PipeDriver {
    alarm: Alarm,
    /// By the index of the endpoint, once the peer has offered its pipe.
    inbound: BTreeMap<usize, Inbound>,
}

impl PipeDriver {
    pub(super) fn new(core: &mut Core) -> Result<Self> {
        let alarm = Alarm::new()?;
        core.switchboard.watch(&alarm)?;
        Ok(Self { alarm, inbound: BTreeMap::new() })
    }

    fn offer_pipe(core: &mut Core, ep: Ep, socket: Arc<PrivateFd>) -> Result<()> {
        let pipe = Pipe::new()?;
        pipe.offer(&socket)?;
        core.link::<PipeLink>().outbound.insert(ep.index(), Outbound { pipe, socket });
        Ok(())
    }

    /// Only now is the endpoint established: it has all its fds, so no shortage can end it later.
    fn take_pipe(&mut self, core: &mut Core, ep: Ep) -> Result<()> {
        // From here on the pipes tell all, a death included.
        core.switchboard.mute(ep);
        let Some(outbound) = core.link::<PipeLink>().outbound.get(&ep.index()) else { return Ok(()) };
        let pipe = os::receive_pipe(&outbound.socket)?;
        self.alarm.watch(&outbound.pipe.write_end, ep)?;
        self.alarm.watch(&pipe, ep)?;
        self.inbound.insert(ep.index(), Inbound::new(ep, pipe, outbound.socket.clone()));
        core.establish(ep);
        Ok(())
    }

    fn hear_alarm(&mut self) {
        self.alarm.silence(|index| _ = self.inbound.entry(index).and_modify(|it| it.may_have_more = true));
    }
}

impl Driver for PipeDriver {
    fn signal(&mut self, core: &mut Core, signal: Signal) {
        let (ep, step) = match signal {
            Signal::Opened { ep, socket, .. } => (ep, Self::offer_pipe(core, ep, socket)),
            Signal::Readable(ep) => (ep, self.take_pipe(core, ep)),
            Signal::Device => return self.hear_alarm(),
            _ => return,
        };
        if let Err(why) = step {
            // The peer sees only a hang-up, so this side must tell its user why.
            core.reveal(ep);
            core.end(ep, Err(why));
        }
    }

    fn poll(&mut self, host: &mut Host<'_>) -> usize {
        self.hear_alarm();
        self.inbound.values_mut().map(|inbound| inbound.poll(host)).sum()
    }

    fn resume(&mut self, _: &mut Core, ep: Ep) {
        self.inbound.entry(ep.index()).and_modify(|inbound| inbound.is_held = false);
    }

    fn detach(&mut self, core: &mut Core, ep: Ep) {
        core.link::<PipeLink>().outbound.remove(&ep.index());
        if let Some(inbound) = self.inbound.remove(&ep.index()) {
            // Closing it would not be enough, as the peer has this end open too.
            self.alarm.unwatch(&inbound.pipe);
        }
    }

    fn arm(&mut self, _: &mut Core) -> bool {
        !self.inbound.values().any(Inbound::has_work)
    }
}
