//! The active message tests.

use anyhow::Result;
use uct::{Iface, Tx};

use super::bench::{Bench, Regions};
use super::inbox::{DATA, UNREAD};
use super::link::Link;
use super::mode::Mode;
use super::pattern::Pattern;
use crate::spec::{Layout, MAX_IOV_PARTS};

impl Bench<'_> {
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
                match self.spec.batch {
                    Some(batch) => self.send_batches::<M>(messages, batch)?,
                    None => self.send_many::<M>(messages)?,
                }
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
    fn send_batches<M: Mode>(&mut self, count: u64, batch: u64) -> Result<()> {
        let (end, verifies, id) = (self.sent + count, self.verifies::<M>(), self.id::<M>());
        while self.sent < end {
            let (sent, source) = (&mut self.sent, &mut *self.source);
            let batch_end = end.min(*sent + batch);
            self.link.retry::<M, _>(|Link { iface, ep, inbox, .. }| {
                iface.batch(|tx| {
                    while *sent < batch_end {
                        number::<M>(*sent, source, &inbox.pattern, verifies);
                        tx.am_short(*ep, id, source)?;
                        *sent += 1;
                    }
                    Ok(())
                })
            })?;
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
        if self.verifies::<M>() {
            self.fill_source()?;
        } else {
            number::<M>(self.sent, self.source, &self.link.inbox.pattern, false);
        }
        self.sent += 1;

        let (layout, id) = (self.layout::<M>(), self.id::<M>());
        let (link, source) = (&mut self.link, &*self.source);
        match layout {
            Layout::Short => link.retry::<M, _>(
                #[inline(always)]
                |link| link.iface.am_short(link.ep, id, source),
            ),
            Layout::Bcopy => link.retry::<M, _>(
                #[inline(always)]
                |link| link.iface.am_bcopy(link.ep, id, source.len(), |packer| packer.push(source)),
            ),
            Layout::Zcopy => {
                let (ep, header) = (link.ep, &source[..self.header]);
                link.post::<M>(|iface, body| iface.am_zcopy(ep, id, header, body, 0))
            }
            Layout::Shortiov => {
                let mut parts = [&[][..]; MAX_IOV_PARTS];
                let Regions { spread, entries, .. } = &mut self.regions;
                let count = self.spec.parts.len().max(2);
                if self.spec.parts.len() == 1 {
                    (parts[0], parts[1]) = source.split_at(self.header);
                } else {
                    let changed = if self.spec.verify { source.len() } else { link.inbox.pattern.stamp };
                    spread.iter_mut().for_each(|spread| entries.scatter(&source[..changed], spread));
                    let memory = spread.as_deref().unwrap_or(source);
                    parts.iter_mut().zip(entries.places()).for_each(|(part, place)| *part = &memory[place]);
                }
                link.retry::<M, _>(|link| link.iface.am_iov(link.ep, id, &parts[..count]))
            }
        }
    }

    #[inline(always)]
    fn id<M: Mode>(&self) -> u8 {
        if !M::PLAIN && self.spec.skips_payload { UNREAD } else { DATA }
    }

    /// Gives the source the pattern of the next operation, once no earlier one still reads it.
    pub(super) fn fill_source(&mut self) -> Result<()> {
        self.link.inbox.pattern.fill(self.sent, self.source);
        if let Some(local) = &self.regions.local {
            self.link.drain()?;
            self.regions.entries.write(self.source, local, 0)?;
        }
        Ok(())
    }
}

/// Marks `source` as the message of this number: in its first bytes, or in `all` of them.
#[inline(always)]
fn number<M: Mode>(number: u64, source: &mut [u8], pattern: &Pattern, all: bool) {
    if all {
        return pattern.fill(number, source);
    }
    let stamp = if M::PLAIN { 8 } else { pattern.stamp };
    source[..stamp].copy_from_slice(&number.to_le_bytes()[..stamp]);
}
