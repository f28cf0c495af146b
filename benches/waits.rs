//! What waiting costs, beside a Unix socket: `cargo bench --bench waits`. Each side is a thread with an iface of its own.

mod pair;

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use pair::{block_on, both, ifaces, in_turn, open, pin};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use uct::tag::{Filter, Tagged};
use uct::tokio::{AsyncIface, AsyncTagged};
use uct::{Buffer, Event, Iface, IfaceExt, Tx};

const TRIPS: u32 = 3000;

fn main() {
    compare("async, active messages on auto", async_messages, async_socket);
    compare("async, tagged messages on auto", async_tagged, async_socket);
    for transport in ["posix", "tcp"] {
        let name = format!("4 ranks on one CPU, {transport}");
        compare(&name, || crowded(|| blocking_tagged(transport)), || crowded(blocking_socket));
    }
    println!(
        "a quiet tcp peer beside a busy posix one: noticed after {:.1?} at the 50th, 90th and 99th percentile",
        quiet_peer()
    );
}

/// Runs the two in turn, and prints the medians.
fn compare(name: &str, ours: impl Fn() -> Duration, socket: impl Fn() -> Duration) {
    let [ours, socket, ratio] = in_turn(|| ours() / TRIPS, || socket() / TRIPS);
    println!("{name}: round trip of {ours:.1} µs, Unix socket {socket:.1} µs, {ratio:.2} times as long");
}

/// Two pairs at once, all on one CPU.
fn crowded(pair: impl Fn() -> Duration + Sync) -> Duration {
    let start = Barrier::new(2);
    thread::scope(|threads| {
        let pair = || {
            pin(0);
            start.wait();
            pair()
        };
        [(); 2].map(|()| threads.spawn(pair)).map(|thread| thread.join().unwrap()).into_iter().max().unwrap()
    })
}

/// Times the trips after a first one. A step sends if it is given true, and else receives.
async fn trips(leads: bool, mut step: impl AsyncFnMut(bool)) -> Duration {
    let mut start = Instant::now();
    for trip in 0..=TRIPS {
        step(leads).await;
        step(!leads).await;
        if trip == 0 {
            start = Instant::now();
        }
    }
    start.elapsed()
}

fn async_messages() -> Duration {
    both(ifaces("auto"), |(iface, peer), leads| {
        block_on(async {
            let ep = AsyncIface::new(iface).unwrap().connect(&peer).await.unwrap();
            let step = async |sends| {
                if sends { ep.send(0, &[0; 8]).await } else { ep.recv().await.map(drop) }.unwrap()
            };
            trips(leads, step).await
        })
    })
}

fn async_tagged() -> Duration {
    both(ifaces("auto"), |(iface, peer), leads| {
        block_on(async {
            let tagged = AsyncTagged::new(iface.into()).unwrap();
            let (ep, mut memory) =
                (tagged.connect(&peer).await.unwrap(), Some(Buffer::from(vec![0; 8]).into()));
            let step = async |sends| {
                let buffer: uct::Local = memory.take().unwrap();
                memory = Some(match sends {
                    true => tagged.send(ep, 0, buffer).await.unwrap(),
                    false => tagged.recv(Filter::ANY, buffer).await.unwrap().1,
                });
            };
            trips(leads, step).await
        })
    })
}

fn async_socket() -> Duration {
    both(UnixStream::pair().unwrap().into(), |socket, leads| {
        block_on(async {
            socket.set_nonblocking(true).unwrap();
            let mut socket = tokio::net::UnixStream::from_std(socket).unwrap();
            let step = async |sends| {
                if sends {
                    socket.write_all(&[0; 8]).await
                } else {
                    socket.read_exact(&mut [0; 8]).await.map(drop)
                }
                .unwrap();
            };
            trips(leads, step).await
        })
    })
}

fn blocking_tagged(transport: &str) -> Duration {
    both(ifaces(transport), |(iface, peer), leads| {
        let mut tagged = Tagged::from(iface);
        let ep = tagged.connect(&peer).unwrap();
        block_on(trips(leads, async |sends| match sends {
            true => tagged.send_blocking(ep, 0, &[0; 8]).unwrap(),
            false => _ = tagged.recv_blocking(Filter::ANY, &mut [0; 8]).unwrap(),
        }))
    })
}

fn blocking_socket() -> Duration {
    both(UnixStream::pair().unwrap().into(), |mut socket, leads| {
        block_on(trips(leads, async |sends| {
            if sends { socket.write_all(&[0; 8]) } else { socket.read_exact(&mut [0; 8]) }.unwrap()
        }))
    })
}

/// A server takes a flood on `posix`, and a message on `tcp` once a millisecond. One thread plays both clients.
fn quiet_peer() -> [Duration; 3] {
    const TIMED: u8 = 1;
    const COUNT: usize = 3000;
    let (server, epoch, delays) = (open("auto"), Instant::now(), Mutex::new(Vec::new()));
    let address = server.address().to_vec();
    both([None, Some(server)], |server, _| {
        if let Some(mut server) = server {
            let mut open_endpoints = 2;
            while open_endpoints > 0 {
                server.progress(|_, event| match event {
                    Event::Message(message) if message.id == TIMED => {
                        let sent = u64::from_le_bytes(message.payload.to_vec().try_into().unwrap());
                        delays.lock().unwrap().push(epoch.elapsed() - Duration::from_nanos(sent));
                    }
                    Event::Closed(_) | Event::Failed(..) => open_endpoints -= 1,
                    _ => {}
                });
            }
            return Duration::ZERO;
        }
        let [mut busy, mut quiet] = ["posix", "tcp"].map(open).map(|mut iface| {
            let ep = iface.connect(&address).unwrap();
            let mut send = move |id, word: u64| {
                iface.retry(|it| it.am_short(ep, id, &word.to_le_bytes()), |_, _| {}).unwrap()
            };
            send(0, 0);
            send
        });
        for _ in 0..COUNT {
            let start = Instant::now();
            while start.elapsed() < Duration::from_millis(1) {
                (0..100).for_each(|_| busy(0, 0));
            }
            quiet(TIMED, epoch.elapsed().as_nanos() as u64);
        }
        Duration::ZERO
    });
    let mut delays = delays.into_inner().unwrap();
    delays.sort_unstable();
    [50, 90, 99].map(|rank| delays[COUNT * rank / 100])
}
