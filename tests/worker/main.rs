//! What only the worker does: choosing among transports, and what that costs.
#![cfg(all(feature = "self", feature = "posix", feature = "tcp"))]

mod choice;
mod costs;
#[cfg(feature = "rc")]
#[path = "../../uct-ib/tests/double/mod.rs"]
mod double;
#[cfg(feature = "rc")]
mod fallback;
mod hosts;
mod layers;
#[path = "../support/netns.rs"]
mod netns;
mod opening;
#[allow(dead_code, reason = "only the tracing of system calls is used")]
#[path = "../shm/os.rs"]
mod os;
#[path = "../../examples/transport/pipes/mod.rs"]
mod pipes;
#[cfg(all(feature = "rc", feature = "cma"))]
mod progress;
#[cfg(feature = "rc")]
mod rails;
#[path = "../support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use uct::settings::{Entry, NET_DEVICES, TLS};
use uct::{Choice, Ep, Iface, Reason, Settings, Transport, Tx, Worker};
use uct_conformance::{Log, scaled};

fn settings(transports: &str, devices: &str) -> Settings {
    NET_DEVICES.apply(TLS.apply(Settings::default(), transports).unwrap(), devices).unwrap()
}

fn reason<'a>(choice: &'a Choice, transport: &str) -> &'a Reason {
    &choice.passed_over.iter().find(|it| it.0 == transport).expect("it was passed over").1
}

/// Workers that one thread drives, with the events of each.
struct Group<const N: usize> {
    workers: [Worker; N],
    logs: [Log; N],
}

impl<const N: usize> Group<N> {
    fn new(workers: [Worker; N]) -> Self {
        Self { workers, logs: [(); N].map(|()| Log::default()) }
    }

    fn on_loopback(transports: [&str; N]) -> Self {
        Self::new(transports.map(|list| Worker::open(None, &settings(list, "lo")).unwrap()))
    }

    fn connect(&mut self, from: usize, to: usize) -> Ep {
        let address = self.workers[to].address().to_vec();
        self.workers[from].connect(&address).unwrap()
    }

    #[track_caller]
    fn until<T>(&mut self, mut find: impl FnMut(&mut [Log; N]) -> Option<T>) -> T {
        let deadline = Instant::now() + scaled(Duration::from_secs(30));
        loop {
            if let Some(found) = find(&mut self.logs) {
                return found;
            }
            assert!(Instant::now() < deadline, "it did not come: {:?}", self.logs);
            for (worker, log) in self.workers.iter_mut().zip(&mut self.logs) {
                worker.progress(|_, event| log.record(event));
            }
        }
    }

    /// Connects two, checks that a message gets there and back, and returns the choice of each.
    #[track_caller]
    fn talk(&mut self, from: usize, to: usize) -> [Choice; 2] {
        let ep = self.connect(from, to);
        self.until(|logs| logs[from].connected.contains(&ep).then_some(()));
        self.workers[from].am_short(ep, 1, b"there").unwrap();
        let there = self.until(|logs| logs[to].messages.pop_front());
        self.workers[to].am_short(there.ep, 2, b"back").unwrap();
        let back = self.until(|logs| logs[from].messages.pop_front());
        assert_eq!((&there.bytes[..], &back.bytes[..], back.ep), (&b"there"[..], &b"back"[..], ep));
        [self.workers[from].choice(ep).unwrap(), self.workers[to].choice(there.ep).unwrap()]
    }
}
