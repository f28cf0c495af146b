//! The copy kernels for racy memory, against `copy_from_slice` on the same private buffers.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput};
use ucs::alloc::{Allocation, Request};
use ucs::racy::RacyMut;
use ucs::settings::Size;

const LENGTHS: [usize; 8] = [4, 8, 16, 64, 8 << 10, 64 << 10, 1 << 20, 64 << 20];
/// Streaming is for long copies only.
const STREAM_FROM: usize = 64 << 10;

/// Untouched pages would all be the kernel's one page of zeros.
fn touched(len: usize) -> Allocation {
    let mut memory = Request::new("bench", len).allocate().expect("there is memory");
    memory.fill(1);
    memory
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("copies");
    for len in LENGTHS {
        let (source, mut sink) = (touched(len), touched(len));
        let (source, sink) = (&source[..len], &mut sink[..len]);
        group.throughput(Throughput::Bytes(len as u64));
        group.bench_function(BenchmarkId::new("copy_from_slice", Size(len)), |b| {
            b.iter(|| black_box(&mut *sink).copy_from_slice(black_box(source)));
        });
        group.bench_function(BenchmarkId::new("copy_from", Size(len)), |b| {
            b.iter(|| _ = RacyMut::from(black_box(&mut *sink)).copy_from(black_box(source).into()));
        });
        if len >= STREAM_FROM {
            group.bench_function(BenchmarkId::new("stream_from", Size(len)), |b| {
                b.iter(|| _ = RacyMut::from(black_box(&mut *sink)).stream_from(black_box(source).into()));
            });
        }
    }
    group.finish();
    criterion.final_summary();
}
