//! The registration cache test.

use std::ptr::NonNull;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use uct::Settings;
use uct::ucs::alloc::{self, Allocation, Method};
use uct::ucs::settings::{Count, Size};
use uct_ib::rcache::{Access, Budget, Cache, Registrar, Request};
use uct_ib::settings::{RCACHE_MAX_BYTES, RCACHE_MAX_ENTRIES};

use super::measure::{Laps, Shape, Workload};
use crate::spec::Spec;

const REGION: usize = 64 << 10;
/// A gap keeps the regions apart.
const STRIDE: usize = 2 * REGION;

/// Registers nothing. Its key is the address, for `--verify` to check.
struct Idle;

impl Registrar for Idle {
    type Handle = usize;

    fn register(&self, bytes: NonNull<[u8]>, _: Access) -> uct::Result<usize> {
        Ok(bytes.addr().get())
    }

    fn deregister(&self, _: usize) -> uct::Result<()> {
        Ok(())
    }

    fn key(&self, address: &usize) -> u64 {
        *address as u64
    }
}

/// Gets and releases of random regions, which are all cached.
pub(super) struct Hits {
    // Declared first, as its entries must end before the memory.
    cache: Cache<Idle>,
    memory: Allocation,
    regions: u64,
    verify: bool,
}

impl Hits {
    pub(super) fn new(spec: &Spec) -> Result<Self> {
        let regions = spec.size();
        let memory = alloc::Request::new("perftest", regions * STRIDE).methods(&[Method::Mmap]).allocate()?;
        let settings = Settings::default()
            .with(&RCACHE_MAX_BYTES, Some(Size(usize::MAX)))?
            .with(&RCACHE_MAX_ENTRIES, Some(Count(regions)))?;
        let cache = Cache::new([Idle], &Budget::new(&settings), &settings)?;
        for region in memory.chunks(STRIDE) {
            #[allow(unsafe_code)]
            // SAFETY: the cache is dropped before the memory.
            cache.preregister(unsafe { Request::slice(&region[..REGION]).vouched() })?;
        }
        Ok(Self { cache, memory, regions: regions as u64, verify: spec.verify })
    }

    #[inline(always)]
    fn random_regions(&self, count: u64) -> impl Iterator<Item = &[u8]> {
        let (memory, regions, mut state) = (&*self.memory, self.regions, 1u64);
        (0..count).map(move |_| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            &memory[(((state >> 32) * regions) >> 32) as usize * STRIDE..][..REGION]
        })
    }

    #[inline(never)]
    fn plain(&self, count: u64) -> Result<()> {
        for region in self.random_regions(count) {
            drop(self.cache.get(Request::slice(region))?);
        }
        Ok(())
    }

    fn general(&self, count: u64, laps: &mut Option<Laps>) -> Result<()> {
        laps.iter_mut().for_each(Laps::start);
        for region in self.random_regions(count) {
            let key = self.cache.get(Request::slice(region))?.key(0);
            ensure!(key == Some(region.as_ptr().addr() as u64), "the cache gave the entry of another region");
            laps.iter_mut().for_each(Laps::lap);
        }
        Ok(())
    }
}

impl Workload for Hits {
    fn pass(&mut self, count: u64, laps: &mut Option<Laps>) -> Result<Duration> {
        let start = Instant::now();
        if self.verify || laps.is_some() { self.general(count, laps) } else { self.plain(count) }?;
        let elapsed = start.elapsed();
        ensure!(self.cache.stats().misses == self.regions, "some of the gets were no hits");
        Ok(elapsed)
    }

    fn shape(&self) -> Shape {
        Shape { iterations_per_lap: 1, operations_per_iteration: 1, layout: None, carrier: None }
    }
}
