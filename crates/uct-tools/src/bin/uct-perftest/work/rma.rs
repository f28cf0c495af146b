//! The put and get tests. With `--verify` the sides take turns, so that each operation can be checked.

use anyhow::Result;
use uct::{Region, Rkey, Status, Tx};

use super::bench::Bench;
use super::link::Link;
use super::mode::{General, Mode};
use crate::spec::Layout;

impl Bench<'_> {
    #[inline(always)]
    pub(super) fn put<M: Mode>(&mut self, rkey: Rkey) -> Result<()> {
        let layout = self.layout::<M>();
        let (link, source) = (&mut self.link, &*self.source);
        match layout {
            Layout::Zcopy => link.post::<M>(|iface, local| iface.put_zcopy(rkey, 0, local, 0)),
            Layout::Bcopy => link.retry::<M, _>(
                #[inline(always)]
                |link| link.iface.put_bcopy(rkey, 0, source.len(), |packer| packer.push(source)),
            ),
            _ => link.retry::<M, _>(
                #[inline(always)]
                |link| link.iface.put_short(rkey, 0, source),
            ),
        }
    }

    #[inline(always)]
    pub(super) fn get<M: Mode>(&mut self, rkey: Rkey) -> Result<()> {
        let status = match self.layout::<M>() {
            Layout::Zcopy => return self.link.post::<M>(|iface, local| iface.get_zcopy(rkey, 0, local, 0)),
            Layout::Bcopy => self.link.retry::<M, _>(
                #[inline(always)]
                |Link { iface, inbox, .. }| {
                    iface.get_bcopy(rkey, 0, inbox.sink.len(), 0, |payload| _ = payload.copy_to(inbox.sink))
                },
            ),
            _ => self.link.retry::<M, _>(
                #[inline(always)]
                |link| link.iface.get_short(rkey, 0, link.inbox.sink, 0),
            ),
        };
        if status? == Status::Pending {
            self.link.inbox.pending += 1;
            self.link.throttle(self.spec.outstanding)?;
        }
        Ok(())
    }

    /// Each side watches the last byte of its region, which counts the puts.
    pub(super) fn put_lat<M: Mode>(&mut self, count: u64) -> Result<()> {
        let (rkey, last, one_sided) = (self.remote()?, self.source.len() - 1, self.is_one_sided());
        let last_in_local = self.regions.entries.place_of(last);
        let send = |bench: &mut Self| {
            bench.sent += 1;
            bench.source[last] = bench.sent as u8;
            if let Some(local) = &bench.regions.local {
                local.write(last_in_local, &bench.source[last..])?;
            }
            bench.put::<M>(rkey)
        };
        self.ping_pong::<M>(count, send, |bench| {
            bench.awaited += 1;
            let awaited = [bench.awaited as u8];
            bench.watch(one_sided, |region| {
                let mut mark = [0];
                region.read(last, &mut mark)?;
                Ok(mark == awaited)
            })
        })
    }

    /// Waits until this side's region is `ready`.
    #[inline(always)]
    pub(super) fn watch(
        &mut self,
        one_sided: bool,
        mut ready: impl FnMut(&Region) -> Result<bool>,
    ) -> Result<()> {
        let region = self.regions.own()?;
        let mut looks = 0_u8;
        while !ready(region)? {
            looks = looks.wrapping_add(1);
            if one_sided && looks != 0 { self.link.pause() } else { self.link.step::<General>() }?;
        }
        Ok(())
    }

    pub(super) fn put_lat_verified(&mut self, count: u64) -> Result<()> {
        let send = |bench: &mut Self| bench.put_pattern().and_then(|()| bench.link.signal(0));
        self.ping_pong::<General>(count, send, |bench| {
            bench.link.await_signal().and_then(|_| bench.check_region())
        })
    }

    pub(super) fn put_bw_verified(&mut self, count: u64) -> Result<()> {
        for _ in 0..count {
            if self.role.leads {
                self.put_pattern()?;
            }
            self.ask_follower(Self::check_region)?;
            self.lap::<General>();
        }
        Ok(())
    }

    pub(super) fn get_verified(&mut self, count: u64) -> Result<()> {
        for _ in 0..count {
            self.ask_follower(Self::fill_region)?;
            if self.role.leads {
                self.get::<General>(self.remote()?)?;
                self.link.drain()?;
                if let Some(local) = &self.regions.local {
                    self.regions.entries.read(local, 0, self.link.inbox.sink)?;
                }
                self.check_sink()?;
                self.lap::<General>();
            }
        }
        Ok(())
    }

    fn put_pattern(&mut self) -> Result<()> {
        self.fill_source()?;
        self.sent += 1;
        self.put::<General>(self.remote()?)?;
        self.link.flush()
    }

    fn fill_region(&mut self) -> Result<()> {
        self.link.inbox.pattern.fill(self.sent, self.source);
        self.sent += 1;
        Ok(self.regions.own()?.write(0, self.source)?)
    }

    fn check_region(&mut self) -> Result<()> {
        self.regions.own()?.read(0, self.link.inbox.sink)?;
        self.check_sink()
    }

    fn check_sink(&mut self) -> Result<()> {
        self.awaited += 1;
        self.link.inbox.pattern.check(self.awaited - 1, self.link.inbox.sink)
    }
}
