//! The cost of matching an exact tag, by the number of receives that are posted.
//!
//! One operation sends an empty message through `self` to a posted receive, and posts that receive again.
//! Its tag is a random one among the newest 100 receives, or among all, which then no longer fit in the cache.

use criterion::{BenchmarkId, Criterion};
use uct::{Buffer, Iface, Loopback, Settings, Transport};
use uct_tag::{Event, Filter, Tagged};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("exact_tag");
    for (posted, in_use) in [(100, 100), (100_000, 100), (100_000_u64, 100_000)] {
        let settings = Settings::default();
        let mut tagged = Tagged::new(Loopback::open(None, &settings)?, &settings);
        let address = tagged.iface().address().to_vec();
        let ep = tagged.connect(&address)?;
        while !matches!(tagged.poll(), Some(Event::Connected(_))) {}
        for tag in 0..posted {
            let _ = tagged.recv(Filter::tag(tag), Buffer::from(Vec::new()), tag)?;
        }
        let mut random = 1_u64;
        group.bench_function(BenchmarkId::new(format!("{posted}_posted"), format!("{in_use}_in_use")), |b| {
            b.iter(|| {
                random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                let tag = posted - 1 - (((random >> 32) * in_use) >> 32);
                tagged.send_blocking(ep, tag, &[]).expect("the endpoint is up");
                loop {
                    if let Some(Event::Received(received)) = tagged.poll() {
                        assert_eq!(received.token, tag);
                        break tagged.recv(Filter::tag(tag), received.local, tag).expect("there is room");
                    }
                }
            });
        });
    }
    group.finish();
    criterion.final_summary();
    Ok(())
}
