//! Two workers with two RDMA ports each, and `tcp` on loopback.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use uct::settings::{Entry, RCACHE_MAX_BYTES};
use uct::tag::{Filter, Tagged};
use uct::{AtomicOp, Ep, Iface, IfaceExt, Region, Rights, Rkey, Transport, Tx, Worker};
use uct_conformance::{pattern, scaled};

use crate::settings;

pub(super) const LONG: usize = 2 << 20;
/// The region has a counter, and then room for a long transfer.
pub(super) const DATA: u64 = 8;

/// The ports, and their cables.
pub(super) trait Fabric {
    fn ports(&self) -> [&'static str; 2];
    fn set_cut(&self, port: usize, is_cut: bool);
    /// About how many bytes have gone through a port.
    fn carried(&self, port: usize) -> usize;
}

pub(super) struct Scene<'a> {
    pub(super) fabric: &'a dyn Fabric,
    pub(super) client: Tagged<Worker>,
    pub(super) ep: Ep,
    pub(super) rkey: Rkey,
    pub(super) region: &'a Region,
    /// The server progresses only while it holds this.
    pub(super) server_turn: &'a Mutex<()>,
    rounds: u64,
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn echo(mut server: Tagged<Worker>, turn: &Mutex<()>, is_over: &AtomicBool) {
    while !is_over.load(Relaxed) {
        thread::sleep(Duration::from_micros(100));
        let Ok(_turn) = turn.lock() else { return };
        while server.progress() > 0 {}
        if server.probe(Filter::ANY).is_some() {
            let (envelope, bytes) = server.recv_vec(Filter::ANY).unwrap();
            server.send_blocking(envelope.from, 0, &bytes).unwrap();
        }
    }
}

/// Plays `scenario` between a client and a server that sends each tagged message back, once both ports are in use.
pub(super) fn play(fabric: &dyn Fabric, transports: &str, scenario: impl FnOnce(&mut Scene<'_>)) {
    let devices = format!("lo,{}", fabric.ports().join(","));
    // Whatever this user may lock.
    let settings = RCACHE_MAX_BYTES.apply(settings(transports, &devices), "1G").unwrap();
    let [server, mut client] = [(); 2].map(|()| Tagged::from(Worker::open(None, &settings).unwrap()));
    let region = server.domain().region(DATA as usize + LONG, Rights::ReadWrite).unwrap();
    let (ep, turn, is_over) =
        (client.connect(server.address()).unwrap(), Mutex::new(()), AtomicBool::new(false));
    thread::scope(|threads| {
        threads.spawn(|| echo(server, &turn, &is_over));
        let _over = SetOnDrop(&is_over);
        let rkey = client.import_blocking(ep, &region.key(), |_, _| {}).unwrap();
        let mut scene = Scene { fabric, client, ep, rkey, region: &region, server_turn: &turn, rounds: 0 };
        scene.await_both_ports();
        scenario(&mut scene);
    });
}

impl Scene<'_> {
    pub(super) fn way(&self) -> String {
        let attributes = self.client.attributes_of(self.ep);
        format!("{} on {}", attributes.transport, attributes.device)
    }

    pub(super) fn linger(&mut self, time: Duration) {
        let end = Instant::now() + time;
        while Instant::now() < end {
            if self.client.progress() == 0 {
                self.client.wait(Some(Duration::from_millis(1))).unwrap();
            }
        }
    }

    #[track_caller]
    pub(super) fn await_both_ports(&mut self) {
        let (start, both) = (Instant::now(), format!("rc on {}", self.fabric.ports().join(",")));
        while self.way() != both {
            assert!(start.elapsed() < scaled(Duration::from_secs(10)), "it is {}", self.way());
            self.linger(Duration::from_millis(5));
        }
        // The other rails, and the grants on them, are then there too.
        self.linger(scaled(Duration::from_millis(50)));
    }

    #[track_caller]
    pub(super) fn assert_region_has(&self, bytes: &[u8]) {
        let mut held = vec![0; bytes.len()];
        self.region.read(DATA as usize, &mut held).unwrap();
        assert!(held == bytes, "the region has other bytes");
    }

    /// Puts and gets `len` bytes, and then a few.
    #[track_caller]
    pub(super) fn put_and_get(&mut self, len: usize) {
        self.rounds += 1;
        let (mut bytes, mut got, rkey) = (pattern(self.rounds, len), vec![0; len], self.rkey);
        self.client.put_blocking(rkey, DATA, &bytes, |_, _| {}).unwrap();
        for round in 0..20 {
            bytes[..8].fill(round);
            self.client.retry(|tx| tx.put_short(rkey, DATA, &bytes[..8]), |_, _| {}).unwrap();
        }
        self.client.retry(|tx| tx.fence(rkey.ep()), |_, _| {}).unwrap();
        for len in [8, len] {
            self.client.get_blocking(rkey, DATA, &mut got[..len], |_, _| {}).unwrap();
            assert!(got[..len] == bytes[..len], "a get brought other bytes");
        }
        self.assert_region_has(&bytes);
    }

    /// Counts once more in the region.
    #[track_caller]
    pub(super) fn count(&mut self) {
        let before = self.region.atomic(0, AtomicOp::Add(0_u64)).unwrap();
        assert_eq!(
            self.client.atomic_fetch_blocking(self.rkey, 0, AtomicOp::Add(1_u64), |_, _| {}),
            Ok(before)
        );
        self.client.flush_blocking(self.ep, |_, _| {}).unwrap();
        assert_eq!(self.region.atomic(0, AtomicOp::Add(0_u64)), Ok(before + 1));
    }

    #[track_caller]
    pub(super) fn echo(&mut self, len: usize) {
        self.rounds += 1;
        let bytes = pattern(self.rounds, len);
        self.client.send_blocking(self.ep, 0, &bytes).unwrap();
        assert!(self.client.recv_vec(Filter::ANY).unwrap().1 == bytes, "the echo has other bytes");
    }

    #[track_caller]
    pub(super) fn do_everything(&mut self) {
        self.put_and_get(LONG);
        self.count();
        [8, 8 << 10, LONG].into_iter().for_each(|len| self.echo(len));
    }
}
