//! The cost of a message through a ring when one thread plays both sides, so that no cache line changes cores.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput};
use ucs::settings::Size;
use uct::{Error, Event, Iface, Posix, Settings, Transport, Tx};

const BURST: u64 = 16;

fn main() {
    let open = || Posix::open(None, &Settings::default()).expect("posix opens");
    let (mut sender, mut receiver) = (open(), open());
    let ep = sender.connect(receiver.address()).expect("the address is valid");

    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("ring");
    group.throughput(Throughput::Elements(BURST));
    for len in [8, 64, 1 << 10, 8 << 10, 64 << 10] {
        let (source, mut sink) = (vec![1; len], vec![0; len]);
        group.bench_function(BenchmarkId::new("send_and_receive", Size(len)), |b| {
            b.iter(|| {
                let (mut sent, mut received) = (0, 0);
                while received < BURST {
                    while sent < BURST {
                        match sender.am_short(ep, 0, black_box(&source)) {
                            Ok(()) => sent += 1,
                            Err(Error::WouldBlock) => {
                                sender.progress(|_, _| {});
                                break;
                            }
                            Err(error) => panic!("{error}"),
                        }
                    }
                    receiver.progress(|_, event| {
                        if let Event::Message(message) = event {
                            message.payload.copy_to(black_box(&mut sink));
                            received += 1;
                        }
                    });
                }
            });
        });
    }
    group.bench_function("idle_progress", |b| {
        b.iter(|| (0..BURST).map(|_| receiver.progress(|_, _| {})).sum::<usize>());
    });
    group.finish();
    criterion.final_summary();
}
