//! Every call reaches the transport from an iface and from its sender, and allocates nothing on the way.

mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::Duration;

use uct::{
    AnyIface, AtomicOp, Buffer, Ep, Error, Event, Iface, IfaceExt, Local, Posted, Region, Rights, Status, Tx,
};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[allow(unsafe_code)]
// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(block, layout) }
    }
}

/// What the handler saw.
#[derive(Default)]
struct Log {
    messages: Vec<(u8, Vec<u8>)>,
    /// Where the latest message arrived.
    arrival: Option<Ep>,
    /// The bytes and the value of the latest completion.
    completed: Option<(Vec<u8>, Option<u64>)>,
    closed: Vec<Ep>,
}

impl Log {
    fn record(&mut self, event: Event<'_>) {
        match event {
            Event::Message(message) => {
                self.messages.push((message.id, message.payload.to_vec()));
                self.arrival = Some(message.ep);
            }
            Event::Completed(done) => {
                done.result.unwrap();
                let bytes = done.local.map(bytes_of).or(done.payload.map(|payload| payload.to_vec()));
                self.completed = Some((bytes.unwrap_or_default(), done.value));
            }
            Event::Closed(ep) => self.closed.push(ep),
            Event::Failed(_, why) => panic!("{why}"),
            _ => {}
        }
    }
}

/// An iface that is connected to itself.
struct Rig {
    iface: AnyIface,
    ep: Ep,
    through_sender: bool,
    log: Log,
}

/// Makes a call on the iface or on its sender, until it does not give `WouldBlock`.
macro_rules! call {
    ($rig:ident, |$tx:ident| $call:expr) => {
        $rig.iface.retry(
            |$tx| if $rig.through_sender { $tx.batch(|$tx| $call) } else { $call },
            |_, event| $rig.log.record(event),
        )
    };
}

impl Rig {
    fn until(&mut self, done: impl Fn(&Log) -> bool) {
        while !done(&self.log) {
            assert!(self.iface.wait(Some(Duration::from_secs(20))).unwrap());
            self.iface.progress(|_, event| self.log.record(event));
        }
    }

    fn completion(&mut self) -> (Vec<u8>, Option<u64>) {
        self.until(|log| log.completed.is_some());
        self.log.completed.take().unwrap()
    }

    /// The bytes of an operation that is done, and so has filled `at_once`, or else those of its completion.
    fn finish(&mut self, status: Status, at_once: &[u8]) -> Vec<u8> {
        if status == Status::Done { at_once.to_vec() } else { self.completion().0 }
    }

    fn finish_zcopy(&mut self, posted: Posted) -> Vec<u8> {
        if let Posted::Done(local) = posted { bytes_of(local) } else { self.completion().0 }
    }
}

fn local(bytes: &[u8]) -> Local {
    Buffer::from(bytes.to_vec()).into()
}

fn bytes_of(local: Local) -> Vec<u8> {
    local.into_buffer().unwrap().into_vec()
}

fn on_every_way(test: impl Fn(Rig)) {
    let _limit = support::time_limit(120);
    for name in support::usable_transports() {
        for through_sender in [false, true] {
            println!("{name}, through the sender: {through_sender}");
            let mut iface = uct::open(name).unwrap();
            assert!(format!("{iface:?}").contains(name));
            assert_eq!(iface.batch(|tx| tx.attributes().transport), name);
            let address = iface.address().to_vec();
            let ep = iface.connect(&address).unwrap();
            test(Rig { iface, ep, through_sender, log: Log::default() });
        }
    }
}

#[test]
fn messages() {
    on_every_way(|mut rig| {
        let ep = rig.ep;
        call!(rig, |tx| tx.am_short(ep, 1, b"short")).unwrap();
        call!(rig, |tx| tx.am_iov(ep, 2, &[b"i", b"ov"])).unwrap();
        call!(rig, |tx| tx.am_bcopy(ep, 3, 64, |packer| packer.push(b"bcopy"))).unwrap();
        let posted = call!(rig, |tx| Ok(tx.am_zcopy(ep, 4, b"z", local(b"copy"), 0)?)).unwrap();
        assert_eq!(rig.finish_zcopy(posted), b"copy");
        rig.until(|log| log.messages.len() == 4);
        let sent = [(1, "short"), (2, "iov"), (3, "bcopy"), (4, "zcopy")];
        assert_eq!(rig.log.messages, sent.map(|(id, text)| (id, text.into())));
    });
}

#[test]
fn pause_resume_and_close() {
    on_every_way(|mut rig| {
        let ep = rig.ep;
        // A connection to itself may give an iface a second endpoint, on which the messages arrive.
        call!(rig, |tx| tx.am_short(ep, 1, b"first")).unwrap();
        rig.until(|log| log.arrival.is_some());
        let arrival = rig.log.arrival.unwrap();
        rig.log.messages.clear();

        call!(rig, |tx| tx.pause(arrival)).unwrap();
        call!(rig, |tx| tx.am_short(ep, 1, b"held")).unwrap();
        (0..100).for_each(|_| _ = rig.iface.progress(|_, event| rig.log.record(event)));
        assert_eq!(rig.log.messages, []);
        call!(rig, |tx| tx.resume(arrival)).unwrap();
        rig.until(|log| log.messages.len() == 1);
        call!(rig, |tx| tx.close(ep)).unwrap();
        rig.until(|log| log.closed.contains(&ep));
        assert_eq!(call!(rig, |tx| tx.am_short(ep, 1, b"late")), Err(Error::StaleEp));
    });
}

#[test]
fn puts_gets_and_atomics() {
    on_every_way(|mut rig| {
        let own = call!(rig, |tx| Ok(tx.domain().region(64, Rights::ReadWrite))).unwrap().unwrap();
        for region in [own, Region::new(vec![0; 64], Rights::ReadWrite)] {
            let ep = rig.ep;
            let rkey = call!(rig, |tx| tx.import(ep, &region.key())).unwrap();

            call!(rig, |tx| tx.put_short(rkey, 8, b"ab")).unwrap();
            call!(rig, |tx| tx.put_bcopy(rkey, 10, 2, |packer| packer.push(b"cd"))).unwrap();
            let posted = call!(rig, |tx| Ok(tx.put_zcopy(rkey, 12, local(b"ef"), 0)?)).unwrap();
            assert_eq!(rig.finish_zcopy(posted), b"ef");
            let status = call!(rig, |tx| tx.flush(ep, 0)).unwrap();
            rig.finish(status, &[]);

            let mut sink = [0; 3];
            let status = call!(rig, |tx| tx.get_short(rkey, 8, &mut sink, 0)).unwrap();
            assert_eq!(rig.finish(status, &sink), b"abc");
            let status =
                call!(rig, |tx| tx.get_bcopy(rkey, 9, 3, 0, |got| _ = got.copy_to(&mut sink))).unwrap();
            assert_eq!(rig.finish(status, &sink), b"bcd");
            let posted = call!(rig, |tx| Ok(tx.get_zcopy(rkey, 11, local(b"..."), 0)?)).unwrap();
            assert_eq!(rig.finish_zcopy(posted), b"def");

            call!(rig, |tx| tx.atomic(rkey, 0, AtomicOp::Add(5_u64))).unwrap();
            call!(rig, |tx| tx.fence(ep)).unwrap();
            call!(rig, |tx| tx.atomic(rkey, 0, AtomicOp::Xor(1_u64))).unwrap();
            call!(rig, |tx| tx.fence_all()).unwrap();
            let old = call!(rig, |tx| tx.atomic_fetch(rkey, 0, AtomicOp::Swap(9_u64), 0)).unwrap();
            assert_eq!(old.or_else(|| rig.completion().1), Some(4));
            let status = call!(rig, |tx| tx.flush_all(0)).unwrap();
            rig.finish(status, &[]);
            assert_eq!(region.atomic(0, AtomicOp::Or(0_u64)), Ok(9));

            call!(rig, |tx| tx.release(rkey)).unwrap();
            assert_eq!(call!(rig, |tx| tx.put_short(rkey, 0, b"late")), Err(Error::StaleRkey));
        }
    });
}

#[test]
fn a_round_trip_allocates_nothing() {
    on_every_way(|mut rig| {
        let mut allocations_in = |rounds| {
            let (before, ep) = (ALLOCATIONS.get(), rig.ep);
            for round in 0..rounds {
                // The closures capture, so a box of one would allocate.
                call!(rig, |tx| tx.am_bcopy(ep, 1, 8, |packer| packer.push(&u64::to_le_bytes(round))))
                    .unwrap();
                let mut answered = false;
                while !answered {
                    rig.iface.progress(|tx, event| match event {
                        Event::Message(ping) if ping.id == 1 => {
                            tx.am_bcopy(ep, 2, 8, |packer| packer.push_from(ping.payload)).unwrap();
                        }
                        Event::Message(_) => answered = true,
                        _ => {}
                    });
                }
            }
            ALLOCATIONS.get() - before
        };
        // Queues may grow at first.
        allocations_in(10_000);
        assert_eq!(allocations_in(10_000), 0);
    });
}
