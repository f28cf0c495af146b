//! One side of a test over a transport, and the order of its passes.
//!
//! A test is written once, as steps that each belong to the leader or to the follower. A loopback test takes
//! both roles, and so runs every step in turn.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use uct::ucs::alloc::Allocation;
use uct::{Region, Rkey, Tx};

use super::Role;
use super::entries::Entries;
use super::link::Link;
use super::measure::{Laps, Shape, Workload};
use super::mode::{Bcopy, General, Mode, Short, Zcopy};
use super::team::Member;
use crate::spec::{Family, Layout, Spec, Test};

/// The memory beside the source and the sink, as far as the test has it.
pub(super) struct Regions {
    /// What the peer accesses.
    pub(super) own: Option<Region>,
    /// What this side accesses.
    pub(super) remote: Option<Rkey>,
    /// The private memory of zcopy calls.
    pub(super) local: Option<Region>,
    /// That of `shortiov`, if its entries lie apart.
    pub(super) spread: Option<Allocation>,
    /// Where the entries lie in either.
    pub(super) entries: Entries,
}

pub(super) struct Bench<'a> {
    pub(super) link: Link<'a>,
    pub(super) spec: &'a Spec,
    pub(super) role: Role,
    pub(super) header: usize,
    pub(super) source: &'a mut [u8],
    pub(super) regions: Regions,
    /// The operations that this side has started and awaited, where a test numbers them.
    pub(super) sent: u64,
    pub(super) awaited: u64,
    /// What the peer's word and this side's own should hold, in a test of atomics.
    pub(super) remote_word: u64,
    pub(super) own_word: u64,
    layout: Layout,
    laps: Option<Laps>,
}

impl<'a> Bench<'a> {
    pub(super) fn new(
        link: Link<'a>,
        spec: &'a Spec,
        role: Role,
        layout: Layout,
        header: usize,
        source: &'a mut [u8],
        regions: Regions,
    ) -> Self {
        let (sent, awaited, remote_word, own_word) = (0, 0, 0, 0);
        Self {
            link,
            spec,
            role,
            header,
            source,
            regions,
            sent,
            awaited,
            remote_word,
            own_word,
            layout,
            laps: None,
        }
    }

    /// The leader can have the last reply while the follower still needs its `progress` to complete that.
    fn end_pass(&mut self) -> Result<()> {
        if self.spec.test.is_ping_pong() { self.meet() } else { Ok(()) }
    }

    /// A barrier.
    pub(super) fn meet(&mut self) -> Result<()> {
        self.ask_follower(|_| Ok(()))
    }

    /// Has the follower do `step` once the leader has come this far, while the leader waits.
    pub(super) fn ask_follower(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.role.leads {
            self.link.signal(0)?;
        }
        if self.role.follows {
            if self.is_bystander() { self.link.sleep_until_signal() } else { self.link.await_signal() }?;
            step(self)?;
            self.link.signal(0)?;
        }
        if self.role.leads {
            self.link.await_signal()?;
        }
        Ok(())
    }

    /// Whether operations reach this side's region without its `progress`.
    pub(super) fn is_one_sided(&self) -> bool {
        let features = self.link.iface.attributes_of(self.link.ep).features;
        self.spec.test.one_sided_feature().is_some_and(|feature| features.contains(feature))
    }

    /// Whether this side has nothing to do until the end of a pass.
    fn is_bystander(&self) -> bool {
        !self.role.leads && self.is_one_sided() && !self.spec.test.is_ping_pong() && !self.spec.verify
    }

    fn run(&mut self, count: u64) -> Result<()> {
        let odd_stamp = self.spec.test.family() == Family::Message && self.link.inbox.pattern.stamp < 8;
        match self.layout {
            _ if self.spec.verify || self.spec.skips_payload || self.laps.is_some() || odd_stamp => {
                self.run_as::<General>(count)
            }
            Layout::Short => self.run_as::<Short>(count),
            Layout::Bcopy => self.run_as::<Bcopy>(count),
            Layout::Zcopy => self.run_as::<Zcopy>(count),
            Layout::Shortiov => self.run_as::<General>(count),
        }
    }

    fn run_as<M: Mode>(&mut self, count: u64) -> Result<()> {
        match self.spec.test {
            Test::AmLat => self.am_lat::<M>(count),
            Test::AmBw => self.am_bw::<M>(count),
            Test::PutLat if self.spec.verify => self.put_lat_verified(count),
            Test::PutLat => self.put_lat::<M>(count),
            Test::PutBw if self.spec.verify => self.put_bw_verified(count),
            Test::PutBw => self.stream::<M>(count, Self::put::<M>),
            Test::Get | Test::GetBw if self.spec.verify => self.get_verified(count),
            Test::Get | Test::GetBw => self.stream::<M>(count, Self::get::<M>),
            Test::AddLat | Test::AddMr | Test::Fadd | Test::Swap | Test::Cswap if M::PLAIN => {
                self.atomics::<Short>(count)
            }
            Test::AddLat | Test::AddMr | Test::Fadd | Test::Swap | Test::Cswap => {
                self.atomics::<General>(count)
            }
            Test::TagLat
            | Test::TagBw
            | Test::TagSyncLat
            | Test::TagSyncBw
            | Test::StreamLat
            | Test::StreamBw => {
                bail!("tagged tests have their own bench")
            }
            Test::Mpool | Test::RcacheHit => bail!("this test uses no transport"),
            Test::Alltoall | Test::Alltoone => bail!("this test runs in a crowd"),
        }
    }

    /// The leader repeats `operation` on the follower's region; then come a flush and a barrier.
    #[inline(never)]
    pub(super) fn stream<M: Mode>(
        &mut self,
        mut count: u64,
        mut operation: impl FnMut(&mut Self, Rkey) -> Result<()>,
    ) -> Result<()> {
        if self.role.leads {
            let rkey = self.remote()?;
            // Operations that finish at once never progress, and would not notice the peer's death.
            let between_polls = ((1 << 28) / (self.spec.size() as u64 + 256)).max(1);
            while count > 0 {
                let stretch = count.min(between_polls);
                for _ in 0..stretch {
                    operation(self, rkey)?;
                    self.lap::<M>();
                }
                count -= stretch;
                self.link.poll::<General>()?;
            }
            self.link.flush()?;
        }
        self.meet()
    }

    /// Round trips: the leader does `send`, and the follower answers in kind after `receive`.
    #[inline(never)]
    pub(super) fn ping_pong<M: Mode>(
        &mut self,
        count: u64,
        mut send: impl FnMut(&mut Self) -> Result<()>,
        mut receive: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let Role { leads, follows } = self.role;
        for _ in 0..count {
            if leads {
                send(self)?;
            }
            if follows {
                receive(self)?;
                send(self)?;
            }
            if leads {
                receive(self)?;
                self.lap::<M>();
            }
        }
        self.link.drain()
    }

    #[inline(always)]
    pub(super) fn lap<M: Mode>(&mut self) {
        if !M::PLAIN {
            self.laps.iter_mut().for_each(Laps::lap);
        }
    }

    #[inline(always)]
    pub(super) fn layout<M: Mode>(&self) -> Layout {
        M::LAYOUT.unwrap_or(self.layout)
    }

    #[inline(always)]
    pub(super) fn verifies<M: Mode>(&self) -> bool {
        !M::PLAIN && self.spec.verify
    }

    pub(super) fn remote(&self) -> Result<Rkey> {
        self.regions.remote.context("this side has imported no region")
    }
}

impl Regions {
    #[inline]
    pub(super) fn own(&self) -> Result<&Region> {
        self.own.as_ref().context("this side has no region")
    }
}

impl Member for Bench<'_> {
    fn follow(&mut self) -> Result<()> {
        while let count @ 1.. = self.link.await_signal()? {
            self.link.signal(0)?;
            self.run(count)?;
            self.end_pass()?;
        }
        Ok(())
    }

    fn dismiss(&mut self) -> Result<()> {
        self.link.signal(0)
    }
}

impl Workload for Bench<'_> {
    fn pass(&mut self, count: u64, laps: &mut Option<Laps>) -> Result<Duration> {
        self.link.signal(count)?;
        self.link.await_signal()?;
        self.laps = laps.take();
        self.laps.iter_mut().for_each(Laps::start);
        let start = Instant::now();
        self.run(count)?;
        let elapsed = start.elapsed();
        *laps = self.laps.take();
        self.end_pass().map(|()| elapsed)
    }

    fn shape(&self) -> Shape {
        Shape::over(self.link.iface.attributes_of(self.link.ep), self.spec.test, Some(self.layout))
    }
}
