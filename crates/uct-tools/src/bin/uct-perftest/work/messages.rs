//! The active message tests.

use anyhow::Result;
use uct::Transport;

use super::bench::Bench;
use super::inbox::DATA;
use super::mode::Mode;
use crate::spec::{Layout, MAX_IOV_PARTS};

impl<T: Transport> Bench<'_, T> {
    pub(super) fn am_lat<M: Mode>(&mut self, count: u64) -> Result<()> {
        self.ping_pong::<M>(
            count,
            #[inline(always)]
            |bench| bench.send::<M>(),
            #[inline(always)]
            |bench| bench.receive::<M>(1),
        )
    }

    /// The follower acknowledges each half of a window, or without one only the last message.
    pub(super) fn am_bw<M: Mode>(&mut self, mut count: u64) -> Result<()> {
        let window = self.spec.window.unwrap_or(u64::MAX);
        let burst = (window / 2).max(1);
        let mut unacknowledged = 0;
        while count > 0 {
            let messages = count.min(burst);
            if self.role.leads {
                if unacknowledged == window / burst {
                    self.link.await_signal()?;
                    unacknowledged -= 1;
                }
                self.send_many::<M>(messages)?;
                unacknowledged += 1;
            }
            if self.role.follows {
                self.receive_many::<M>(messages)?;
                self.link.signal(0)?;
            }
            count -= messages;
        }
        (0..unacknowledged).try_for_each(|_| self.link.await_signal().map(drop))?;
        self.link.drain()
    }

    #[inline(never)]
    fn send_many<M: Mode>(&mut self, count: u64) -> Result<()> {
        for _ in 0..count {
            self.send::<M>()?;
            self.lap::<M>();
        }
        Ok(())
    }

    #[inline(never)]
    fn receive_many<M: Mode>(&mut self, count: u64) -> Result<()> {
        self.receive::<M>(count)
    }

    #[inline(always)]
    fn receive<M: Mode>(&mut self, count: u64) -> Result<()> {
        self.awaited = self.awaited.saturating_add(count);
        let awaited = self.awaited;
        self.link.until::<M>(|inbox| inbox.received >= awaited)
    }

    #[inline(always)]
    fn send<M: Mode>(&mut self) -> Result<()> {
        let number = self.sent.to_le_bytes();
        if self.verifies::<M>() {
            self.fill_source()?;
        } else {
            let stamp = if M::PLAIN { number.len() } else { self.link.inbox.pattern.stamp };
            self.source[..stamp].copy_from_slice(&number[..stamp]);
        }
        self.sent += 1;

        let layout = self.layout::<M>();
        let (link, source) = (&mut self.link, &*self.source);
        match layout {
            Layout::Short => link.retry::<M, _>(
                #[inline(always)]
                |link| link.iface.am_short(link.ep, DATA, source),
            ),
            Layout::Bcopy => link.retry::<M, _>(
                #[inline(always)]
                |link| link.iface.am_bcopy(link.ep, DATA, source.len(), |packer| packer.push(source)),
            ),
            Layout::Zcopy => {
                let (ep, header) = (link.ep, &source[..self.header]);
                link.post::<M>(|iface, body| iface.am_zcopy(ep, DATA, header, body, 0))
            }
            Layout::Shortiov => {
                let header_and_body = [self.header, source.len() - self.header];
                let lens = if self.spec.parts.len() > 1 { &self.spec.parts[..] } else { &header_and_body };
                let (mut parts, mut rest) = ([&[][..]; MAX_IOV_PARTS], source);
                for (part, &len) in parts.iter_mut().zip(lens) {
                    (*part, rest) = rest.split_at(len);
                }
                link.retry::<M, _>(|link| link.iface.am_iov(link.ep, DATA, &parts[..lens.len()]))
            }
        }
    }

    /// Gives the source the pattern of the next operation, once no earlier one still reads it.
    pub(super) fn fill_source(&mut self) -> Result<()> {
        self.link.inbox.pattern.fill(self.sent, self.source);
        if let Some(local) = &self.regions.local {
            self.link.drain()?;
            local.write(0, self.source)?;
        }
        Ok(())
    }
}
