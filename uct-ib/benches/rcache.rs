//! The cost of the registration cache itself: a hit, a miss and an invalidation, with a device that does nothing.

#![allow(unsafe_code)]

use std::hint::black_box;
use std::ptr::{self, NonNull};
use std::sync::Barrier;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, SamplingMode};
use ucs::settings::{Count, Size};
use uct_core::{Result, Settings};
use uct_ib::rcache::{Access, Budget, Cache, Registrar, Request, invalidate};
use uct_ib::settings::{RCACHE_MAX_BYTES, RCACHE_MAX_ENTRIES};

const REGION: usize = 64 << 10;
/// Regions that are invalidated, and then registered again, between readings of the clock.
const BATCH: usize = 100;

struct Idle;

impl Registrar for Idle {
    type Handle = ();

    fn register(&self, _: NonNull<[u8]>, _: Access) -> Result<()> {
        Ok(())
    }

    fn deregister(&self, (): ()) -> Result<()> {
        Ok(())
    }

    fn key(&self, (): &()) -> u64 {
        0
    }
}

/// A cache of separate regions, whose addresses nobody follows.
struct Regions {
    cache: Cache<Idle>,
    count: usize,
}

impl Regions {
    fn new(count: usize) -> Self {
        let settings = Settings::default().with(&RCACHE_MAX_BYTES, Some(Size(usize::MAX)));
        let settings =
            settings.and_then(|it| it.with(&RCACHE_MAX_ENTRIES, Some(Count(count)))).expect("in range");
        let cache = Cache::new([Idle], &Budget::new(&settings), &settings).expect("the budget is ours");
        let regions = Self { cache, count };
        (0..count).for_each(|index| regions.get(index));
        regions
    }

    fn bytes(index: usize) -> NonNull<[u8]> {
        let start = NonNull::new(ptr::without_provenance_mut((2 * index + 1) * REGION)).expect("not null");
        NonNull::slice_from_raw_parts(start, REGION)
    }

    #[inline(always)]
    fn get(&self, index: usize) {
        // SAFETY: the device touches no memory.
        let request = unsafe { Request::new(Self::bytes(index), Access::LOCAL_WRITE).vouched() };
        drop(self.cache.get(request).expect("there is room"));
    }

    fn hits(&self, thread: usize, iterations: u64) -> Duration {
        let (mut random, start) = (thread as u64, Instant::now());
        for _ in 0..iterations {
            random = random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            self.get((((random >> 32) * self.count as u64) >> 32) as usize);
        }
        start.elapsed()
    }

    /// The times of the invalidations and of the misses. Each of two threads has its own scattered half.
    fn churn(&self, thread: usize, iterations: u64) -> [Duration; 2] {
        const PRIME: usize = 618_041;
        let mut indices = (0..).map(|step: usize| step * PRIME % (self.count / 2) * 2 + thread);
        let (batches, mut times) = (iterations.div_ceil(BATCH as u64), [Duration::ZERO; 2]);
        for _ in 0..batches {
            let batch: Vec<_> = indices.by_ref().take(BATCH).collect();
            let start = Instant::now();
            for &index in &batch {
                invalidate(Self::bytes(index).as_ptr());
                // Any lookup applies the notice and deregisters.
                black_box(self.cache.find(Request::slice(&[0])));
            }
            let middle = Instant::now();
            batch.iter().for_each(|&index| self.get(index));
            times = [times[0] + (middle - start), times[1] + middle.elapsed()];
        }
        times.map(|time| time.mul_f64(iterations as f64 / (batches * BATCH as u64) as f64))
    }
}

/// The mean time that `threads` take to do `work`, each and at once.
fn on_threads(threads: usize, work: impl Fn(usize) -> Duration + Sync) -> Duration {
    let (barrier, work) = (&Barrier::new(threads), &work);
    std::thread::scope(|scope| {
        let run = |thread| {
            scope.spawn(move || {
                barrier.wait();
                work(thread)
            })
        };
        let running: Vec<_> = (0..threads).map(run).collect();
        running.into_iter().map(|thread| thread.join().expect("no panic")).sum::<Duration>() / threads as u32
    })
}

fn main() {
    type Work = fn(&Regions, usize, u64) -> Duration;
    let works: [(&str, Work); 3] = [
        ("hit", Regions::hits),
        ("invalidation", |regions, thread, iterations| regions.churn(thread, iterations)[0]),
        ("miss", |regions, thread, iterations| regions.churn(thread, iterations)[1]),
    ];
    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("rcache");
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    for count in [1_000, 100_000, 1_000_000] {
        let regions = Regions::new(count);
        for ((name, work), threads) in works.into_iter().flat_map(|work| [(work, 1), (work, 2)]) {
            group.bench_function(BenchmarkId::new(format!("{name}/{threads}_threads"), count), |b| {
                b.iter_custom(|iterations| on_threads(threads, |thread| work(&regions, thread, iterations)));
            });
        }
    }
    group.finish();
    criterion.final_summary();
}
