//! The byte stream beside tokio's Unix socket, and lists beside one block: `cargo bench --bench services`.

mod pair;

use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use pair::{block_on, both, ifaces, in_turn};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use uct::prelude::*;
use uct::tag::Tagged;
use uct::tokio::AsyncIface;
use uct::{Region, Worker};

const BLOCK: u64 = 16 << 10;
const BLOCKS: u64 = 1000;

#[derive(Clone, Copy, Debug)]
enum Traffic {
    /// Of 64 bytes.
    RoundTrips,
    /// Of 1 MiB.
    Writes,
}

fn main() {
    for traffic in [Traffic::RoundTrips, Traffic::Writes] {
        let [socket, ours, ratio] = in_turn(|| on_socket(traffic), || on_stream(traffic));
        println!("stream, {traffic:?}: {ours:.1} µs, Unix socket {socket:.1} µs, {ratio:.2} times as fast");
    }
    // Every second block, in an order that no prefetcher follows.
    let scattered: Vec<_> =
        (0..BLOCKS).map(|at| at * 387 % BLOCKS * 2 * BLOCK).map(|at| at..at + BLOCK).collect();
    for (transport, is_mapped) in [("auto", true), ("auto", false), ("posix", false), ("tcp", false)] {
        for puts in [false, true] {
            let time = |ranges| transfers(transport, is_mapped, puts, ranges);
            let [block, list, ratio] = in_turn(|| time(None), || time(Some(&scattered)));
            let (call, memory) =
                (if puts { "put" } else { "get" }, if is_mapped { "mapped" } else { "private" });
            println!(
                "{call} on {transport}, {memory}: list {list:.0} µs, one block {block:.0} µs, {ratio:.2} times as fast"
            );
        }
    }
}

/// The time of one round trip or write, after a tenth as many that are not timed.
async fn exchange(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    traffic: Traffic,
    leads: bool,
) -> Duration {
    let (len, count, answer) = match traffic {
        Traffic::RoundTrips => (64, 5000, 64),
        Traffic::Writes => (1 << 20, 300, 0),
    };
    let (mut bytes, mut start) = (vec![1; len], Instant::now());
    for count in [count / 10, count] {
        start = Instant::now();
        for left in (0..count).rev() {
            // The last write is acknowledged.
            let answer = answer.max(usize::from(left == 0));
            if leads {
                stream.write_all(&bytes).await.unwrap();
                stream.read_exact(&mut bytes[..answer]).await.unwrap();
            } else {
                stream.read_exact(&mut bytes).await.unwrap();
                stream.write_all(&bytes[..answer]).await.unwrap();
            }
        }
    }
    start.elapsed() / count
}

fn on_stream(traffic: Traffic) -> Duration {
    both(ifaces("auto"), |(iface, peer), leads| {
        block_on(async {
            let endpoint = AsyncIface::new(iface).unwrap().connect(&peer).await.unwrap();
            exchange(endpoint.stream(), traffic, leads).await
        })
    })
}

fn on_socket(traffic: Traffic) -> Duration {
    both(UnixStream::pair().unwrap().into(), |socket, leads| {
        socket.set_nonblocking(true).unwrap();
        block_on(async { exchange(tokio::net::UnixStream::from_std(socket).unwrap(), traffic, leads).await })
    })
}

/// The time of one put or get of these ranges, or of one block as long.
fn transfers(transport: &str, is_mapped: bool, puts: bool, ranges: Option<&[Range<u64>]>) -> Duration {
    const COUNT: u32 = 10;
    let len = (BLOCKS * BLOCK) as usize;
    both(ifaces(transport), |(iface, peer): (Worker, _), leads| {
        let mut tagged = Tagged::from(iface);
        let ep = tagged.connect(&peer).unwrap();
        if !leads {
            let region = match is_mapped {
                true => tagged.domain().region(2 * len, Rights::ReadWrite).unwrap(),
                false => Region::new(vec![1; 2 * len], Rights::ReadWrite),
            };
            tagged.send_blocking(ep, 0, &region.key()).unwrap();
            tagged.recv_vec(Filter::ANY).unwrap();
            return Duration::ZERO;
        }
        let key = tagged.recv_vec(Filter::ANY).unwrap().1;
        let (rkey, mut local) = (tagged.import_blocking(ep, &key, |_, _| {}).unwrap(), vec![2_u8; len]);
        let mut transfer = || match (ranges, puts) {
            (Some(ranges), true) => tagged.put_list(rkey, ranges, &local),
            (Some(ranges), false) => tagged.get_list(rkey, ranges, &mut local),
            (None, true) => tagged.put_values(rkey, 0, &local),
            (None, false) => tagged.get_values(rkey, 0, &mut local),
        };
        (0..2).try_for_each(|_| transfer()).unwrap();
        let start = Instant::now();
        (0..COUNT).try_for_each(|_| transfer()).unwrap();
        let time = start.elapsed() / COUNT;
        tagged.send_blocking(ep, 0, b"done").unwrap();
        time
    })
}
