//! The cost of taking an element from a pool, writing a byte to it and giving it back.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput};
use ucs::pool::{Element, Pool};

const ELEMENT_SIZE: usize = 256;

/// Gets an element for each place in `held`, then hands them all to `release`.
fn round(pool: &mut Pool, held: &mut [Option<Element>], release: impl Fn(&mut Pool, Element)) {
    for place in held.iter_mut() {
        let mut element = pool.get().expect("the pool has room");
        element[0] = 1;
        *place = Some(element);
    }
    for element in held.iter_mut().filter_map(Option::take) {
        release(pool, element);
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("pool");
    for count in [1, 64, 4096] {
        let mut pool = Pool::builder("bench", ELEMENT_SIZE).build().expect("the pool is valid");
        let mut held: Vec<_> = (0..count).map(|_| None).collect();
        group.throughput(Throughput::Elements(count));
        group.bench_function(BenchmarkId::new("get_put", count), |b| {
            b.iter(|| round(black_box(&mut pool), &mut held, Pool::put));
        });
        group.bench_function(BenchmarkId::new("get_drop", count), |b| {
            b.iter(|| round(black_box(&mut pool), &mut held, |_, element| drop(element)));
        });
        let mut boxes = Vec::new();
        group.bench_function(BenchmarkId::new("global_allocator", count), |b| {
            b.iter(|| {
                boxes.extend((0..count).map(|_| {
                    let mut element = Box::<[u8]>::new_uninit_slice(ELEMENT_SIZE);
                    element[0].write(1);
                    black_box(element)
                }));
                boxes.clear();
            });
        });
    }
    group.finish();
    criterion.final_summary();
}
