//! An `rc` iface releases the device and takes it again, under traffic. These need a verbs device.

use std::fs;
use std::time::{Duration, Instant};

use uct_conformance::{Subject, case, numbered, pattern, scaled};
use uct_core::settings::{Entry, NET_DEVICES};
use uct_core::{AtomicOp, Ep, Error, Event, Iface, IfaceExt, Rights, Rkey, Settings, Transport, Tx};
use uct_ib::Rc;
use uct_ib::settings::IB_DEVICE_ATOMICS;

/// Soft-RoCE is not atomic with the CPU, so no other test has it do atomics.
fn settings() -> Settings {
    NET_DEVICES.apply(Settings::default(), "lo").unwrap().with(&IB_DEVICE_ATOMICS, true).unwrap()
}

fn subject() -> Subject {
    Subject::of::<Rc>().settings(settings()).optional(true)
}

/// The open verbs files, and the kilobytes that are pinned.
fn verbs_resources() -> (usize, u64) {
    let links = fs::read_dir("/proc/self/fd").unwrap().filter_map(|fd| fs::read_link(fd.ok()?.path()).ok());
    let files = links.filter(|link| link.to_string_lossy().contains("infiniband")).count();
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let pinned = status.lines().find_map(|line| line.strip_prefix("VmPin:")).unwrap();
    (files, pinned.trim_end_matches("kB").trim().parse().unwrap())
}

/// One end of an endpoint, which checks that numbered messages arrive in order.
struct End {
    iface: Rc,
    ep: Option<Ep>,
    sent: u64,
    received: u64,
    completed: u64,
}

impl End {
    fn open() -> Self {
        Self { iface: Rc::open(None, &settings()).unwrap(), ep: None, sent: 0, received: 0, completed: 0 }
    }

    fn poll(&mut self) {
        self.iface.progress(|_, event| match event {
            Event::Connected(ep) => assert_eq!(self.ep.replace(ep), None),
            Event::Message(message) => {
                assert_eq!(message.payload.to_vec(), numbered(self.received));
                self.received += 1;
            }
            Event::Completed(done) => self.completed += done.result.map(|()| 1).unwrap(),
            Event::Writable(_) => {}
            other => panic!("{other:?}"),
        });
    }

    fn try_send(&mut self) {
        match self.ep.map(|ep| self.iface.am_short(ep, 0, &numbered(self.sent))) {
            Some(Ok(())) => self.sent += 1,
            None | Some(Err(Error::WouldBlock)) => {}
            Some(Err(error)) => panic!("{error}"),
        }
    }
}

/// Progresses both ends until `call` no longer gives `WouldBlock`.
fn retry<T>(ends: &mut [End; 2], mut call: impl FnMut(&mut [End; 2]) -> Result<T, Error>) -> T {
    let deadline = Instant::now() + scaled(Duration::from_secs(10));
    loop {
        match call(ends) {
            Err(Error::WouldBlock) => assert!(Instant::now() < deadline, "it never went on"),
            result => return result.unwrap(),
        }
        ends.iter_mut().for_each(End::poll);
    }
}

fn until(ends: &mut [End; 2], done: impl Fn(&[End; 2]) -> bool) {
    retry(ends, |ends| if done(ends) { Ok(()) } else { Err(Error::WouldBlock) });
}

fn pair() -> [End; 2] {
    let mut ends = [End::open(), End::open()];
    let address = ends[1].iface.address().to_vec();
    ends[0].iface.connect(&address).unwrap();
    ends
}

#[test]
fn a_suspended_process_holds_nothing_and_its_peer_loses_nothing() {
    case!(subject(), |t| {
        let sleeper = t.role(|parent| {
            let mut iface = Rc::open(None, &settings()).unwrap();
            let region = iface.domain().region(4096, Rights::ReadWrite).unwrap();
            parent.send(iface.address());
            parent.send(&region.key());
            let received = std::cell::Cell::new(0);
            let on = |_: &mut uct_core::Sender<'_>, event: Event<'_>| {
                if let Event::Message(message) = event {
                    assert_eq!(message.payload.to_vec(), numbered(received.replace(received.get() + 1)));
                }
            };
            let receive = |iface: &mut Rc, count| {
                let enough =
                    |_: &mut Rc| if received.get() >= count { Ok(()) } else { Err(Error::WouldBlock) };
                iface.retry(enough, on).unwrap();
            };
            for count in [20, 150, 280] {
                receive(&mut iface, count);
                assert!(matches!(verbs_resources(), (1.., 1..)));
                iface.retry(Rc::suspend, on).unwrap();
                assert_eq!(verbs_resources(), (0, 0));
                iface.restore().unwrap();
            }
            receive(&mut iface, 400);
            let mut word = [0; 8];
            region.read(0, &mut word).unwrap();
            assert_eq!(u64::from_ne_bytes(word), 40);
        });
        let (mut node, peer) = (t.node(), sleeper.spawn());
        let ep = node.dial(&peer.recv()).unwrap();
        let rkey = node.imported(ep, &peer.recv()).unwrap();
        for step in 0..40 {
            assert_eq!(node.fetched(rkey, 0, AtomicOp::Add(1_u64)), Ok(step));
            node.send_numbered(ep, step * 10..step * 10 + 10);
        }
        assert_eq!(node.end_of(ep), Ok(()));
        peer.join();
    });
}

#[test]
fn either_side_suspends_at_any_step_and_keys_stay_valid() {
    case!(subject(), |_| {
        let mut ends = pair();
        let mut random = 0x9E37_79B9_7F4A_7C15_u64;
        let mut stir = |ends: &mut [End; 2], steps| {
            for _ in 0..steps {
                random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                let end = &mut ends[(random >> 63) as usize];
                match random >> 40 & 31 {
                    0 | 1 => assert!(matches!(end.iface.suspend(), Ok(()) | Err(Error::WouldBlock))),
                    2..=5 => end.iface.restore().unwrap(),
                    6..=12 => end.try_send(),
                    _ => end.poll(),
                }
            }
            ends.iter_mut().for_each(|end| end.iface.restore().unwrap());
        };
        stir(&mut ends, 60);
        until(&mut ends, |ends| ends.iter().all(|end| end.ep.is_some()));
        let region = ends[1].iface.domain().region(1 << 16, Rights::ReadWrite).unwrap();
        let rkey: Rkey = retry(&mut ends, |[end, _]| end.iface.import(end.ep.unwrap(), &region.key()));
        for round in 1..=6 {
            let mut source = Some(uct_core::Buffer::from(pattern(round, 1 << 16)).into());
            let posted = retry(&mut ends, |[end, _]| {
                end.iface.put_zcopy(rkey, 0, source.take().unwrap(), 0).map_err(|refused| {
                    source = Some(refused.local);
                    refused.error
                })
            });
            assert!(matches!(posted, uct_core::Posted::Pending));
            stir(&mut ends, 250);
            retry(&mut ends, |[_, owner]| owner.iface.suspend());
            ends[1].iface.restore().unwrap();
            until(&mut ends, |[a, b]| (a.completed, a.received, b.received) == (round, b.sent, a.sent));
            let mut bytes = vec![0; 1 << 16];
            region.read(0, &mut bytes).unwrap();
            assert!(bytes == pattern(round, 1 << 16));
        }
        assert!(ends.iter().all(|end| end.received > 0));
    });
}

#[test]
fn a_peer_that_dies_does_not_hold_up_a_suspension() {
    case!(subject(), |t| {
        let victim = t.role(|parent| {
            let mut node = t.node();
            node.dial(&parent.recv()).unwrap();
            node.hear(parent);
        });
        let (mut end, peer) = (End::open(), victim.spawn());
        peer.send(end.iface.address());
        while end.ep.is_none() {
            end.poll();
        }
        peer.stop();
        assert_eq!(end.iface.suspend(), Err(Error::WouldBlock));
        drop(peer);
        let mut failure = None;
        let on = |_: &mut uct_core::Sender<'_>, event: Event<'_>| {
            if let Event::Failed(_, why) = event {
                failure = Some(why);
            }
        };
        end.iface.retry(Rc::suspend, on).unwrap();
        assert_eq!((failure, verbs_resources()), (Some(Error::PeerDied), (0, 0)));
    });
}
